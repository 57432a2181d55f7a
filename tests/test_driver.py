"""A Driver's roles, as users of raytf expect them, and without raytf's flaws."""

import copy
import json
import os
import re
import sys
import time

import pytest

import oarlock as sgd
from support.in_task import announce, die, sleep, wait_for
from support.launcher import EXAMPLES
from support.owner import small

README_JOB = {
    role: {"cores": 2, "memory": 2, "gpu": 2, "instances": 1} for role in ("ps", "worker", "chief")
}


def test_readme_job(owner, monkeypatch):
    def process(args):
        names = ["ROLE_NAME", "ROLE_INDEX", "TF_GRPC_REUSE_PORT", "CUDA_VISIBLE_DEVICES"]
        if sgd.role() != "ps":
            wait_for("ps-has-run")
        announce("ps-has-run")
        return args, json.loads(os.environ["TF_CONFIG"]), *(os.environ[name] for name in names)

    monkeypatch.setenv("OARLOCK_GPUS", "0,1,2,3,4,5")
    resources = copy.deepcopy(README_JOB)
    cluster = owner.driver(resources, event_log="logs", resources_reserved_timeout=10)
    results = cluster.start(model_process=process, args=None)
    assert resources == README_JOB
    assert set(results) == {"chief-0", "worker-0", "ps-0"}
    devices = []
    for role in "chief", "worker":
        args, config, *variables, visible = results[f"{role}-0"]
        assert (args, variables) == (None, [role, "0", "true"])
        assert set(config) == {"cluster", "task"}
        assert set(config["cluster"]) == set(README_JOB)
        assert config["task"] == {"type": role, "index": 0}
        devices += visible.split(",")
    assert len(set(devices)) == 4


def test_missing_gpus_are_an_error(owner, monkeypatch):
    monkeypatch.setenv("OARLOCK_GPUS", "0")
    with pytest.raises(ValueError, match="need 6 GPUs"):
        owner.driver(README_JOB)


def test_server_that_never_returns_is_stopped_and_master_is_waited_for(owner):
    def process(args):
        if sgd.role() == "ps":
            sleep()
        if sgd.role() == "master":
            wait_for("worker-is-done")
        announce("worker-is-done")
        return f"{args} {sgd.role()} {sgd.role_index()}"

    cluster = owner.driver({"ps": small(2), "worker": small(), "master": small()})
    for word in "first", "second":
        assert cluster.start(process, word) == {
            "master-0": f"{word} master 0",
            "worker-0": f"{word} worker 0",
            "ps-0": None,
            "ps-1": None,
        }


def test_evaluator_is_told_and_waited_for(owner):
    def process(_args):
        while sgd.role() == "evaluator" and not sgd.should_stop():
            time.sleep(0.01)
        return sgd.role()

    results = owner.driver({"evaluator": small(), "reader": small()}).start(process)
    assert results == {"evaluator-0": "evaluator", "reader-0": "reader"}


def test_fractions_text_and_zero_instances_mean_what_they_say(owner, oarlock):
    cluster = owner.driver(
        {"worker": {"cores": "0.5", "memory": 1, "instances": "1"}, "ps": small(0)}
    )
    assert list(cluster.start(lambda _args: None)) == ["worker-0"]
    (role,) = oarlock.describe(cluster.name)["spec"]["roles"]
    assert (role["resources"]["cpus"], role["resources"]["memory"]) == (0.5, 2**30)


@pytest.mark.parametrize(
    ("kind", "words"),
    [(KeyError, "key"), (RuntimeError, "ps-0 .* SIGKILL")],
    ids=["exception", "death"],
)
def test_failure_in_any_task_is_raised_with_no_retry(owner, oarlock, kind, words):
    def process(args):
        if sgd.role() == "ps":
            {}["key"] if args == "KeyError" else die()
        sleep()

    cluster = owner.driver({"ps": small(), "worker": small()})
    with pytest.raises(kind, match=words):
        cluster.start(process, kind.__name__)
    assert len(oarlock.describe(cluster.name)["attempts"]) == 1


@pytest.mark.parametrize(
    ("resources", "kind", "words"),
    [
        ({}, ValueError, "at least one role"),
        (["worker"], TypeError, "dict of roles"),
        ({"worker": 2}, TypeError, "role's name to a dict"),
        ({"worker": {"cores": 1}}, ValueError, "cores, memory, instances"),
        ({"worker": small(gpus=1)}, ValueError, "may have gpu"),
        ({"worker": small(cores="many")}, ValueError, "'many' is not a number"),
        ({"worker": small(cores=None)}, TypeError, "must be a number"),
        ({"worker": small(0)}, ValueError, "zero tasks"),
        ({"chief": small(2)}, ValueError, "at most one chief"),
        ({"a/b": small()}, ValueError, "not a valid name"),
    ],
)
def test_wrong_resources(owner, oarlock, resources, kind, words):
    with pytest.raises(kind, match=words):
        owner.driver(resources)
    assert oarlock.jobs() == []


def test_wrong_calls_of_start(owner):
    with owner.driver({"worker": small()}) as cluster, pytest.raises(ValueError, match="one arg"):
        cluster.start(lambda: None)
    with pytest.raises(RuntimeError, match="shut down"):
        cluster.start(lambda _args: None)


def test_driver_example_ends_though_its_workers_only_serve(oarlock):
    result = oarlock.spawn(sys.executable, EXAMPLES / "driver.py").wait()
    assert result.returncode == 0
    slope, offset = map(float, re.search(r"y = (\S+) x \+ (\S+)", result.stdout).groups())
    assert (slope, offset) == pytest.approx((5, 10), abs=0.2)

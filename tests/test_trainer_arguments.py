"""A Trainer's arguments and life cycle, and what it refuses before launching anything."""

import functools
import os
import sys
import threading
from types import SimpleNamespace

import pytest

import oarlock as sgd
from oarlock._owner.settings import with_defaults
from support.owner import run_script


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ({"backend": "horovod"}, ValueError, "'torch', 'tensorflow'"),
        ({"backend": 3}, TypeError, "'torch', 'tensorflow'"),
        ({"num_workers": 0}, ValueError, "num_workers must be from 1"),
        ({"num_workers": 1.5}, TypeError, "whole number"),
        ({"use_gpu": "yes"}, TypeError, "True or False"),
        ({"use_gpu": True, "resources_per_worker": {"GPU": 0}}, ValueError, "use_gpu"),
        ({"resources_per_worker": {"GPU": 1}}, ValueError, "use_gpu"),
        ({"resources_per_worker": {"CPU": -1}}, ValueError, "number from 0"),
        ({"resources_per_worker": {"CPU": None}}, TypeError, "must be a number"),
        ({"resources_per_worker": 2}, TypeError, "must be a dict"),
        ({"max_retries": -2}, ValueError, "max_retries must be from -1"),
        ({"logdir": 3}, TypeError, "logdir must be a path"),
        ({"grace": "soon"}, ValueError, "such as 30, 90s"),
        ({"name": "../up"}, ValueError, "not a valid name"),
        ({"cold_start": "no"}, TypeError, "True or False"),
        ({"graze": 3}, TypeError, "did you mean grace"),
        ({"workers": 3}, TypeError, "the job options are"),
    ],
)
def test_wrong_argument_of_trainer(arguments, kind, words):
    with pytest.raises(kind, match=words):
        sgd.Trainer(**{"backend": "torch"} | arguments)


@pytest.mark.parametrize(
    ("helper", "name", "value", "kind"),
    [
        (sgd.CheckpointStrategy, "num_to_keep", -1, ValueError),
        (sgd.CheckpointStrategy, "num_to_keep", "2", TypeError),
        (sgd.CheckpointStrategy, "checkpoint_score_order", "lowest", ValueError),
        (sgd.JsonLoggerCallback, "workers_to_log", [], ValueError),
        (sgd.JsonLoggerCallback, "workers_to_log", "all", TypeError),
        (sgd.TBXLoggerCallback, "worker_to_log", -1, ValueError),
        (sgd.TorchConfig, "timeout_s", 0, ValueError),
    ],
)
def test_wrong_argument_of_a_helper(helper, name, value, kind):
    with pytest.raises(kind, match=name):
        helper(**{name: value})


def test_wrong_arguments_of_run_launch_nothing(owner, oarlock):
    def generator():
        yield

    trainer = owner.trainer()
    for arguments, kind, words in [
        ({"train_func": lambda a, b: None}, ValueError, "no argument, or one"),
        ({"train_func": "train"}, TypeError, "must be a function"),
        ({"train_func": generator}, TypeError, "plain function"),
        ({"callbacks": sgd.SGDCallback()}, TypeError, "must be a list"),
        ({"callbacks": [sgd.JsonLoggerCallback]}, TypeError, "handle_result"),
        ({"checkpoint": 3}, TypeError, "a dict, a path"),
        ({"checkpoint_strategy": 3}, TypeError, "CheckpointStrategy"),
    ]:
        with pytest.raises(kind, match=words):
            trainer.run(**{"train_func": lambda: None} | arguments)
    assert oarlock.describe(trainer.name)["attempts"] == []


def test_what_cannot_be_pickled_is_named_before_launch(owner, oarlock):
    guard = SimpleNamespace(size=3, lock=threading.Lock())

    def helper():
        return guard.size

    class Model:
        stream = (number for number in range(3))

    trainer = owner.trainer()
    for function, config, name in [
        (lambda: helper(), None, r"helper\(\)'s variable guard\.lock"),
        (lambda: Model(), None, r"Model\.stream"),
        (functools.partial(print, end=guard), None, r"train_func\.keywords\['end'\]\.lock"),
        (lambda config: None, {"fine": 1, "all": [1, guard]}, r"config\['all'\]\[1\]\.lock"),
    ]:
        with pytest.raises(TypeError, match=f"{name} cannot be pickled"):
            trainer.run(function, config)
    assert oarlock.describe(trainer.name)["attempts"] == []
    assert list(trainer.logdir.iterdir()) == []
    with pytest.raises(TypeError, match=r"guard\.lock cannot be pickled"):
        owner.trainer(hook=helper)


def test_run_needs_a_start_and_start_works_again_after_shutdown(owner, oarlock):
    trainer = sgd.Trainer("tensorflow")
    for _ in range(2):
        with pytest.raises(RuntimeError, match="not started"):
            trainer.run(lambda: 1)
        with trainer:
            with pytest.raises(RuntimeError, match="already started"):
                trainer.start()
            assert trainer.run(lambda: 1) == [1]
        assert not oarlock.processes()
    trainer.shutdown()
    assert [job["state"] for job in oarlock.jobs()] == ["succeeded"] * 2


def test_job_is_listed_like_any_other(owner, oarlock):
    trainer = owner.trainer(name="mine")
    trainer.run(lambda: print("from", sgd.world_rank()))
    assert [(job["name"], job["state"]) for job in oarlock.jobs()] == [("mine", "running")]
    assert "from 1" in oarlock.logs("mine-worker-1")
    with pytest.raises(ValueError, match="mine"):
        owner.trainer(name="mine")


def test_job_options_are_keywords(owner, oarlock, monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    trainer = owner.trainer(1, env={"SIZE": 3, "TOKEN": None}, cold_start=True, grace=None)
    assert trainer.run(lambda: (os.environ["SIZE"], os.environ["TOKEN"])) == [("3", "secret")]
    assert oarlock.describe(trainer.name)["start"] == "cold"


def test_resource_that_only_a_cluster_has_is_refused_locally(owner):
    with pytest.raises(ValueError, match="'TPU' exists only on a Ray cluster"):
        owner.trainer(resources_per_worker={"TPU": 1})


def test_engine_follows_the_callers_ray(owner, monkeypatch):
    local = {"python": sys.executable}
    assert dict(with_defaults([])) == local
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    assert dict(with_defaults([])) == {"engine": "ray", "address": "127.0.0.1:1"}
    context = SimpleNamespace(gcs_address="127.0.0.1:2")
    ray = SimpleNamespace(is_initialized=lambda: True, get_runtime_context=lambda: context)
    monkeypatch.setitem(sys.modules, "ray", ray)
    assert dict(with_defaults([])) == {"engine": "ray", "address": "127.0.0.1:2"}
    assert dict(with_defaults([("engine", "local")])) == local | {"engine": "local"}


def test_dropped_trainer_ends_its_job(owner, oarlock):
    trainer = sgd.Trainer("tensorflow")
    trainer.start()
    trainer.run(lambda: 1)
    del trainer
    assert not oarlock.processes()


def test_script_that_never_shuts_down_and_forks_ends_cleanly(oarlock):
    result = run_script(
        oarlock,
        """
        import os, sys
        import oarlock
        trainer = oarlock.Trainer("tensorflow", resources_per_worker={"CPU": 0.5})
        trainer.start()
        if os.fork() == 0:
            sys.exit()
        os.wait()
        print(trainer.run(lambda: 1))
        """,
    )
    assert (result.stdout, result.stderr) == ("[1]\n", "")
    assert [job["state"] for job in oarlock.jobs()] == ["succeeded"]


def test_importing_is_light(oarlock):
    run_script(
        oarlock,
        """
        import sys
        import oarlock
        assert "cloudpickle" not in sys.modules
        for name in oarlock.__all__:
            getattr(oarlock, name)
        oarlock.Trainer("torch")
        assert not {"numpy", "ray", "tensorflow", "torch"} & set(sys.modules)
        """,
    )

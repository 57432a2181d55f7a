"""Roles, ranks and the variables that tasks are given."""

import json
import os

import pytest

from support.programs import environments

CORES = len(os.sched_getaffinity(0))
FOUR_GPUS = {"OARLOCK_GPUS": "0,1,2,3"}


def values(tasks, variable):
    return {task: environment.get(variable) for task, environment in tasks.items()}


@pytest.fixture
def tasks_of_all_roles(oarlock):
    """Each task waits for the others to print, as the ps would otherwise be stopped first."""
    script = oarlock.write(
        "train.py",
        """
        import glob, json, os, time
        print(json.dumps(dict(os.environ)))
        open(os.environ["OARLOCK_TASK"] + ".printed", "w").close()
        while len(glob.glob("*.printed")) < 5:
            time.sleep(0.005)
        """,
    )
    roles = ["-w", 2, "-p", 1, "--role", "chief=1", "--role", "evaluator=1"]
    return oarlock.run(*roles, script).json_by_task()


def test_lead_is_ranked_first_and_services_are_not_ranked(tasks_of_all_roles):
    tasks = tasks_of_all_roles
    assert values(tasks, "RANK") == {
        "chief-0": "0",
        "worker-0": "1",
        "worker-1": "2",
        "ps-0": None,
        "evaluator-0": None,
    }
    expected = {"WORLD_SIZE": "3", "ROLE_NAME": "worker", "ROLE_RANK": "1", "ROLE_WORLD_SIZE": "2"}
    assert {name: tasks["worker-1"][name] for name in expected} == expected
    assert values(tasks, "OARLOCK_TASK") == {task: task for task in tasks}


def test_only_the_evaluators_own_config_lists_it(tasks_of_all_roles):
    texts = values(tasks_of_all_roles, "TF_CONFIG")
    assert texts == values(tasks_of_all_roles, "DISTRIBUTED_CONFIG")
    configs = {task: json.loads(text) for task, text in texts.items()}
    for task, config in configs.items():
        assert task == "{type}-{index:d}".format(**config["task"])

    whole = configs.pop("evaluator-0")["cluster"]
    counts = {role: len(addresses) for role, addresses in whole.items()}
    assert counts == {"chief": 1, "worker": 2, "ps": 1, "evaluator": 1}
    assert len({address for role in whole.values() for address in role}) == 5
    del whole["evaluator"]
    assert [config["cluster"] for config in configs.values()] == [whole] * 4


def test_workers_alone_have_no_lead_role(oarlock):
    config = json.loads(environments(oarlock, "-w", 2)["worker-1"]["TF_CONFIG"])
    assert list(config["cluster"]) == ["worker"]


def test_master_leads_like_a_chief(oarlock):
    tasks = environments(oarlock, "-w", 1, "--role", "master=1")
    assert values(tasks, "RANK") == {"master-0": "0", "worker-0": "1"}


def test_any_other_role_is_ranked(oarlock):
    tasks = environments(oarlock, "--role", "actor=2", "--role", "learner=1")
    assert values(tasks, "RANK") == {"actor-0": "0", "actor-1": "1", "learner-0": "2"}


def test_bare_role_labels_the_workers(oarlock):
    tasks = environments(oarlock, "--nproc-per-node", 2, "--role", "trainer")
    assert [task["ROLE_NAME"] for task in tasks.values()] == ["trainer", "trainer"]


def test_nproc_per_node_counts_the_machine(oarlock):
    assert len(environments(oarlock, "--nproc-per-node", "cpu")) == CORES
    assert len(environments(oarlock, "--nproc-per-node", "gpu", env=FOUR_GPUS)) == 4
    assert len(environments(oarlock, "--nproc-per-node", "auto", env=FOUR_GPUS)) == 4


@pytest.mark.parametrize(
    ("options", "threads"),
    [
        (["-w", 1], CORES),
        (["-w", 2], max(1, CORES // 2)),
        (["-w", CORES + 1], 1),
        (["-w", 1, "-c", 0.3], 1),
        (["-w", 1, "-c", CORES - 0.5], CORES),
        (["-w", 2, "-c", CORES], max(1, CORES // 2)),
        (["-w", 1, "-g", 1], 1),
    ],
)
def test_threads_per_task(oarlock, options, threads):
    tasks = environments(oarlock, *options, env=FOUR_GPUS)
    assert set(values(tasks, "OMP_NUM_THREADS").values()) == {str(threads)}


def test_users_thread_count_wins(oarlock):
    inherited = environments(oarlock, "-w", 2, env={"OMP_NUM_THREADS": "7"})
    given = environments(oarlock, "-w", 2, "--env", "OMP_NUM_THREADS=5")
    assert inherited["worker-1"]["OMP_NUM_THREADS"] == "7"
    assert given["worker-1"]["OMP_NUM_THREADS"] == "5"


def test_accelerate_is_told_to_use_the_cpu_only_without_gpus(oarlock):
    without = environments(oarlock, env={"OARLOCK_GPUS": ""})["worker-0"]
    assert without["ACCELERATE_USE_CPU"].lower() in ("1", "true")
    assert "ACCELERATE_USE_CPU" not in environments(oarlock, env=FOUR_GPUS)["worker-0"]


@pytest.mark.parametrize(
    ("options", "visible"),
    [
        ("--nproc-per-node 2 -g 1", {"worker-0": "0,1", "worker-1": "0,1"}),
        ("--nproc-per-node 2 -g 2 --gpu-visibility task", {"worker-0": "0,1", "worker-1": "2,3"}),
        (
            "--role chief=1 --role worker=2,gpus=1",
            {"chief-0": "", "worker-0": "0", "worker-1": "1"},
        ),
        ("--role worker=2,gpus=1 --gpu-visibility job", {"worker-0": "0,1", "worker-1": "0,1"}),
        ("--nproc-per-node 2", {"worker-0": None, "worker-1": None}),
    ],
)
def test_visible_gpus(oarlock, options, visible):
    tasks = environments(oarlock, *options.split(), env=FOUR_GPUS)
    assert values(tasks, "CUDA_VISIBLE_DEVICES") == visible


def test_users_visible_gpus_are_left_alone_without_the_gpus_option(oarlock):
    tasks = environments(oarlock, env={"CUDA_VISIBLE_DEVICES": "3,1"})
    assert tasks["worker-0"]["CUDA_VISIBLE_DEVICES"] == "3,1"


def test_only_values_given_with_env_are_recorded(oarlock):
    script = oarlock.write(
        "train.py",
        """
        import os
        print([len(os.environ[name]) for name in ("GIVEN", "NAMED", "INHERITED")])
        """,
    )
    private = {"NAMED": "named-value", "INHERITED": "inherited-value"}
    result = oarlock.run("--env", "GIVEN=given=value", "--env", "NAMED", script, env=private)
    assert result.lines("worker-0") == ["[11, 11, 15]"]

    stored = b"".join(path.read_bytes() for path in oarlock.home.rglob("*") if path.is_file())
    assert b"given=value" in stored
    assert b"NAMED" in stored
    assert b"named-value" not in stored
    assert b"inherited-value" not in stored

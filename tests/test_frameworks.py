"""Unchanged programs of other frameworks: the examples, and how their jobs fail."""

import re
import signal

import pytest

from support.launcher import EXAMPLES
from support.programs import environments
from support.records import cause_of, tasks_of

# tests/frameworks.mk fills these.
MODEL = EXAMPLES.parent / ".venv/models/all-MiniLM-L6-v2"
OLD = EXAMPLES.parent / ".venv/old"

JAX = ["--framework", "jax"]
MXNET = ["--python", OLD / "mxnet/bin/python", "--framework", "mxnet", "--role", "scheduler=1"]

# What `srun oarlock run` leaves to every task, and frameworks read. It must not mislead them.
ONE_SLURM_TASK = {
    "SLURM_JOB_ID": "7",
    "SLURM_JOB_NAME": "train",
    "SLURM_STEP_NODELIST": "localhost",
    "SLURM_NTASKS": "1",
    "SLURM_PROCID": "0",
    "SLURM_LOCALID": "0",
    "SLURM_NODEID": "0",
}


def example(framework):
    return EXAMPLES / f"frameworks/with_{framework}.py"


def printed(result, label, ranks=2):
    """What each rank printed after `label: `."""
    texts = ["\n".join(result.lines(f"worker-{rank}")) for rank in range(ranks)]
    return [re.search(rf"^{label}: (.*)$", text, re.MULTILINE)[1] for text in texts]


def assert_one_good_model(result, ranks=2):
    """Ranks that read different data have the same weights only if they trained together."""
    assert len(set(printed(result, "weights", ranks))) == 1
    assert float(printed(result, "held-out accuracy")[0].rstrip("%")) > 85


@pytest.mark.parametrize(
    ("framework", "arguments", "steps_alone"),
    [("lightning", [], 96), ("accelerate", [], 96), ("transformers", [MODEL], 24)],
    ids=["lightning", "accelerate", "transformers"],
)
def test_framework_splits_the_data_and_trains_one_model(oarlock, framework, arguments, steps_alone):
    command = "-n", "job", "--nproc-per-node", 2, example(framework), *arguments
    result = oarlock.run(*command, env=ONE_SLURM_TASK)
    assert printed(result, "steps") == [str(steps_alone // 2)] * 2
    assert_one_good_model(result)
    job = oarlock.describe("job")
    assert job["start"] == "warm", job["start_reason"]
    assert framework in job["start_reason"]


@pytest.mark.parametrize(
    ("framework", "options"),
    [
        pytest.param("jax", JAX, id="jax"),
        pytest.param("keras", [*JAX, "--env", "KERAS_BACKEND=jax"], id="keras-jax"),
        pytest.param(
            "keras", ["--env", "KERAS_BACKEND=torch"], id="keras-torch", marks=pytest.mark.slow
        ),
    ],
)
def test_ranks_with_data_of_their_own_train_one_model(oarlock, framework, options):
    assert_one_good_model(oarlock.run("-w", 2, *options, example(framework), env=ONE_SLURM_TASK))


def test_jax_trains_across_hosts(hosts):
    assert_one_good_model(hosts.run(*JAX, example("jax")), ranks=3)


def test_no_other_job_is_given_the_variables_of_jax_or_mxnet(oarlock):
    for variables in environments(oarlock, "-w", 1, "--role", "scheduler=1").values():
        assert not [name for name in variables if name.startswith(("JAX_", "OMPI_", "DMLC_"))]


@pytest.mark.parametrize(
    ("options", "visible", "numbers"),
    [([], "6,7", "0,1"), (["--gpu-visibility", "job"], "4,5,6,7", "2,3")],
    ids=["own", "job"],
)
def test_jax_is_told_which_visible_gpus_are_its_own(oarlock, options, visible, numbers):
    devices = {"OARLOCK_GPUS": "4,5,6,7"}
    second = environments(oarlock, "-w", 2, "-g", 2, *JAX, *options, env=devices)["worker-1"]
    assert (second["CUDA_VISIBLE_DEVICES"], second["JAX_LOCAL_DEVICE_IDS"]) == (visible, numbers)


JAX_FAILURE = """
    import os, time
    import jax
    from jax.experimental import multihost_utils

    jax.distributed.initialize()
    multihost_utils.sync_global_devices("start")
    if jax.process_index() == {rank}:
        {failure}
    {survivor}
"""


def test_term_stops_jax_without_waiting_for_the_grace(oarlock):
    program = JAX_FAILURE.format(rank=1, failure="raise ValueError", survivor="time.sleep(600)")
    oarlock.run("-n", "job", "-w", 2, *JAX, oarlock.write("train.py", program), code=1)
    job = oarlock.describe("job")
    assert cause_of(job)["task"] == "worker-1"
    assert tasks_of(job)["worker-0"]["exit"]["signal"] == signal.SIGTERM


@pytest.mark.parametrize("rank", [0, 1])
def test_jax_rank_that_leaves_is_blamed_and_not_its_victim(oarlock, rank):
    survivor = 'multihost_utils.sync_global_devices("end")'
    program = JAX_FAILURE.format(rank=rank, failure="os._exit(3)", survivor=survivor)
    oarlock.run("-n", "job", "-w", 2, *JAX, oarlock.write("train.py", program), code=3)
    assert cause_of(oarlock.describe("job"))["task"] == f"worker-{rank}"


def test_a_program_that_asks_still_has_jaxs_preemption_service(oarlock):
    program = """
        import itertools, os, signal
        import jax
        from jax.experimental import multihost_utils

        jax.distributed.initialize()
        for step in itertools.count():
            if multihost_utils.reached_preemption_sync_point(step):
                break
            multihost_utils.sync_global_devices("step")
            if step == 2 and jax.process_index() == 1:
                os.kill(os.getpid(), signal.SIGTERM)
        print(f"stopped at: {step}")
    """
    result = oarlock.run("-w", 2, *JAX, oarlock.write("train.py", program))
    first, second = printed(result, "stopped at")
    assert first == second


@pytest.mark.slow
@pytest.mark.parametrize("servers", [["--role", "server=2"], ["-p", 1]], ids=["server", "ps"])
def test_mxnet_workers_train_through_servers(oarlock, servers):
    result = oarlock.run(*MXNET, *servers, "-w", 3, example("mxnet"))
    assert sorted(printed(result, "worker", ranks=3)) == ["0 of 3", "1 of 3", "2 of 3"]
    assert_one_good_model(result, ranks=3)


@pytest.mark.slow
def test_mxnet_trains_across_hosts(hosts):
    result = hosts.run(*MXNET, "--role", "server=2", "--role", "worker=3", example("mxnet"))
    assert_one_good_model(result, ranks=3)


@pytest.mark.slow
def test_mxnet_gang_is_formed_afresh_after_a_kill(oarlock):
    program = """
        import os
        import mxnet as mx

        store = mx.kv.create("dist_sync")
        total = mx.nd.zeros(1)
        store.init("total", total)
        if os.environ["RANK"] == "1" and os.environ["OARLOCK_ATTEMPT"] == "0":
            os.kill(os.getpid(), 9)
        store.pushpull("total", mx.nd.ones(1) + store.rank, out=total)
        print(f"total: {total.asscalar()}")
    """
    options = "-n", "job", "--role", "server=1", "-w", 2, "--max-restarts", 1
    result = oarlock.run(*MXNET, *options, oarlock.write("train.py", program))
    assert printed(result, "total") == ["3.0", "3.0"]
    assert cause_of(oarlock.describe("job"), attempt=0)["task"] == "worker-1"


@pytest.mark.slow
def test_estimator_with_every_role(oarlock):
    roles = "--role", "chief=1", "-p", 1, "-w", 2, "--role", "evaluator=1"
    python = OLD / "estimator/bin/python"
    result = oarlock.run("--python", python, *roles, "--job-dir", "model", example("estimator"))
    scores = r"^\[evaluator-0\] .* accuracy = (\S+), global_step = (\d+), .* trainers = (\S+)$"
    accuracy, step, trainers = map(float, re.findall(scores, result.stderr, re.MULTILINE)[-1])
    assert accuracy > 0.85
    assert step >= 600
    assert trainers == 3

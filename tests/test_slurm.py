"""Under a real Slurm, on three machines with no disk in common."""

import pytest

from support.programs import (
    PRINT_ENVIRONMENT,
    SUMMING,
    YIELDING,
    assert_summing_resumed,
    common_last_line,
)
from support.sites import HostsSite
from support.slurm import AS_USER, start_slurm

SRUN = (*AS_USER, "srun", "-N", 3, "--ntasks-per-node=1", "--kill-on-bad-exit=0", "--wait=0")


@pytest.fixture
def front():
    with HostsSite() as site:
        start_slurm(site.hosts)
        yield site.front


def test_srun_needs_no_options_for_nodes_ranks_or_the_endpoint(front):
    script = front.write("train.py", PRINT_ENVIRONMENT)
    result = front.spawn(*SRUN, "oarlock", "run", "--nproc-per-node", 2, script).wait()
    assert result.returncode == 0
    tasks = [result.json_by_task()[f"worker-{rank}"] for rank in range(6)]
    assert [task["SLURMD_NODENAME"] for task in tasks] == [f"node{n // 2}" for n in range(6)]
    assert {(task["WORLD_SIZE"], task["MASTER_ADDR"]) for task in tasks} == {("6", "10.77.0.1")}
    assert not any("OARLOCK_SECRET" in task for task in tasks)

    # Two of srun's tasks on one machine are two hosts, and the job's exit code is srun's.
    program = ("--no-python", "sh", "-c", 'echo "$WORLD_SIZE"; exit $((RANK * 5))')
    result = front.spawn(*AS_USER, "srun", "-N", 1, "-n", 2, "oarlock", "run", *program).wait()
    assert (result.returncode, result.lines("worker-1")) == (5, ["2"])


def test_job_that_slurm_stops_is_resumed(front):
    command = (*SRUN, "oarlock", "run", "-n", "job", "--resume", front.write("train.py", SUMMING))
    job = front.spawn(*command)
    job.wait_for("paused", 3)
    assert front.spawn(*AS_USER, "scancel", "--signal=TERM", "1.0").wait().returncode == 0
    assert job.wait().returncode == 143
    assert_summing_resumed(front.spawn(*command).wait(), 3)


def test_slurms_warning_signal_makes_the_ranks_save_the_same_step(front):
    command = (*SRUN, "oarlock", "run", "-n", "job", "--resume", front.write("train.py", YIELDING))
    job = front.spawn(*command)
    job.wait_for("training", 3)
    assert front.spawn(*AS_USER, "scancel", "--signal=USR1", "1.0").wait().returncode == 0
    result = job.wait()
    assert (result.returncode, front.describe("job")["state"]) == (138, "preempted")
    step = common_last_line(result, 3, "stopped at step ")
    assert common_last_line(front.spawn(*command).wait(), 3, "resumed from step ") == step

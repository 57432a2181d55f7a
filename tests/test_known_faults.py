"""Faults that users of other launchers have met, where they cross several parts of Oarlock."""

from pathlib import Path

import oarlock as sgd
from support.inside_the_loop import run_with_small_disk, values_of, write_script
from support.processes import running
from support.programs import announce, write_gang_script
from support.records import cause_of
from support.submitting import finish


def test_failed_role_frees_the_resources_for_the_next_job(oarlock):
    script = write_gang_script(
        oarlock,
        """
        import gang, sys
        print("ready")
        if gang.task == "ps-0":
            gang.wait_for("queued")
            sys.exit(1)
        gang.sleep()
        """,
    )
    gpu = {"OARLOCK_GPUS": "0"}
    first = oarlock.start("-n", "first", "--role", "chief=1,gpus=1", "-p", 1, script, env=gpu)
    first.wait_for("ready", 2)
    second = oarlock.start("-g", 1, "--no-python", "true", env=gpu)
    second.wait_for("held by first")
    announce(oarlock, "queued")
    assert (first.wait().returncode, second.wait().returncode) == (1, 0)


def test_collectives_carry_more_than_dev_shm_holds(oarlock):
    script = oarlock.write(
        "train.py",
        """
        import torch
        import torch.distributed as dist
        dist.init_process_group("oarlock")
        values = torch.ones(2**21)
        dist.all_reduce(values)
        with open("/proc/self/maps") as maps:
            print(values.unique().tolist(), any("oarlock-collective" in line for line in maps))
        dist.destroy_process_group()
        """,
    )
    result = run_with_small_disk(oarlock, Path("/dev/shm"), "64k", "-w", 2, script)
    assert result.returncode == 0
    assert result.lines("worker-0") == result.lines("worker-1") == ["[2.0] True"]


def test_task_that_overfills_dev_shm_is_told_so(oarlock):
    script = oarlock.write(
        "train.py",
        """
        import mmap
        with open("/dev/shm/batch", "w+b") as file:
            file.truncate(2**20)
            mmap.mmap(file.fileno(), 0).write(bytes(2**20))
        """,
    )
    result = run_with_small_disk(oarlock, Path("/dev/shm"), "64k", script)
    assert "SIGBUS (a bus error often means that /dev/shm is full)" in result.stderr


def test_rank_zero_reports_alone_and_then_both_reduce(owner):
    def train():
        import torch

        total = torch.ones(())
        for _ in range(3):
            if sgd.world_rank() == 0:
                sgd.report(total=total)
            torch.distributed.all_reduce(total)

    rounds = owner.trainer(backend="torch").run_iterator(train)
    assert [[report["total"] for report in reports] for reports in rounds] == [[1], [2], [4]]


def test_five_rows_in_batches_of_two_with_a_reduction_in_every_step(oarlock):
    script = """
        import torch
        import torch.distributed as dist
        dist.init_process_group("gloo")
        for batch in oarlock.data.range(5).get_shard("train").iter_batches(batch_size=2):
            counts = torch.bincount(torch.from_numpy(batch["value"]), minlength=5)
            dist.all_reduce(counts)
            oarlock.report(counts=counts.tolist())
        dist.destroy_process_group()
    """
    oarlock.run("-n", "job", "-w", 2, write_script(oarlock, script))
    steps = values_of(oarlock, "counts")
    assert [sum(counts) for counts in zip(*steps, strict=True)] == [1] * 5
    assert values_of(oarlock, "counts", "--rank", 1) == steps


def test_host_with_a_new_agent_has_the_jobs_attempt_number(hosts):
    script = hosts.front.write(
        "train.py",
        """
        import os, signal
        print("attempt", attempt := os.environ["TORCHELASTIC_RESTART_COUNT"])
        if attempt == "0":
            signal.pause()
        """,
    )
    job = hosts.start("-n", "job", "--max-restarts", 1, script)
    job.wait_for("attempt 0\n", 3)
    (agent,) = running("remote-agent", hosts.hosts[2].processes())
    agent.kill()
    result = hosts.finish(job)
    assert cause_of(hosts.front.describe("job"), 0)["host"] == "node2"
    for rank in range(3):
        assert result.lines(f"worker-{rank}") == ["attempt 0", "attempt 1"]


def test_script_submitted_from_another_folder_imports_its_sibling(oarlock):
    oarlock.write("../project/sibling.py", "VALUE = 7")
    oarlock.write("sibling.py", "VALUE = 'from the working folder'")
    oarlock.write("../project/train.py", "import sibling; print(sibling.VALUE)")
    name = finish(oarlock, "../project/train.py")
    assert oarlock.logs(f"{name}-worker-0") == "7\n"

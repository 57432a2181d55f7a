"""The memory through which a save passes."""

import os
import signal
from collections import ChainMap
from contextlib import suppress
from pathlib import Path

import psutil

from oarlock import read_checkpoint
from support.inside_the_loop import (
    checkpoint_paths,
    checkpoints_of,
    run_script,
    run_with_small_disk,
    write_script,
)
from support.processes import facts_of
from support.programs import announce
from support.waiting import wait_until

MIB = 2**20


def test_array_changed_between_saves_that_outrun_the_disk(oarlock):
    script = """
        import numpy as np
        weights = np.zeros(2**21)
        for step in range(8):
            weights[:] = step
            oarlock.save_checkpoint(weights=weights)
        weights[:] = -1
    """
    run_script(oarlock, script)
    saved = [read_checkpoint(path)["weights"] for path in checkpoint_paths(oarlock)]
    assert [(weights.min(), weights.max()) for weights in saved] == [(n, n) for n in range(8)]


def test_save_that_returned_survives_its_task_and_nothing_is_pruned_before_the_commit(oarlock):
    script = """
        oarlock.save_checkpoint(step=1)
        print(oarlock.wait_for_checkpoint())
        gang.wait_for("frozen")
        oarlock.save_checkpoint(step=2, weights=bytes(2**25))
        gang.announce("returned")
        die()
    """
    job = oarlock.start("-n", "job", "--keep", 1, write_script(oarlock, script))
    job.wait_for("checkpoint_000001")
    # Only the controller commits, so stopping it is as slow a writer as there can be.
    job.signal(signal.SIGSTOP)
    try:
        announce(oarlock, "frozen")
        wait_until((oarlock.cwd / "returned.0").exists, "the save to return")
        assert [read_checkpoint(path)["step"] for path in checkpoint_paths(oarlock)] == [1]
    finally:
        job.signal(signal.SIGCONT)
    assert job.wait().returncode == 128 + signal.SIGKILL
    assert [read_checkpoint(path)["step"] for path in checkpoint_paths(oarlock)] == [2]


def test_state_may_be_larger_than_dev_shm(oarlock):
    script = """
        print(os.statvfs("/dev/shm").f_blocks * os.statvfs("/dev/shm").f_frsize)
        oarlock.save_checkpoint(weights=b"x" * 2**23)
        assert oarlock.load_checkpoint() == {"weights": b"x" * 2**23}
    """
    result = run_with_small_disk(oarlock, Path("/dev/shm"), "64k", write_script(oarlock, script))
    assert (result.returncode, result.lines("worker-0")) == (0, ["65536"])


def shared_memory_of(process):
    """Bytes by inode, of every page whether or not anyone has it mapped."""
    sizes = {}
    for link in Path(f"/proc/{process.pid}/fd").glob("*"):
        # The controller opens and closes files meanwhile, as it prunes.
        with suppress(FileNotFoundError):
            if os.readlink(link).startswith("/memfd:"):
                status = link.stat()
                sizes[status.st_ino] = status.st_blocks * 512
    return sizes


def memory_of(job):
    """The job's shared memory, and that with its private memory, in MiB."""
    controller = psutil.Process(job.process.pid)
    infos = facts_of([controller, *controller.children(recursive=True)], psutil.Process.memory_info)
    shared = sum(ChainMap(*map(shared_memory_of, infos)).values())
    return shared / MIB, (shared + sum(info.rss - info.shared for info in infos.values())) / MIB


def test_saves_take_one_copy_while_the_disk_keeps_up_and_never_more_than_two(oarlock):
    script = """
        def pause(stage):
            oarlock.wait_for_checkpoint()
            print(stage)
            gang.wait_for(stage)

        weights = b"x" * 2**25
        pause("before")
        for _ in range(3):
            oarlock.save_checkpoint(weights=weights)
            oarlock.wait_for_checkpoint()
        pause("leisurely")
        for _ in range(8):
            oarlock.save_checkpoint(weights=weights)
        pause("hurried")
    """
    job = oarlock.start("-n", "job", "--keep", 1, write_script(oarlock, script))
    memory = []
    for stage in "before", "leisurely", "hurried":
        job.wait_for(stage)
        memory.append(memory_of(job))
        announce(oarlock, stage)
    assert job.wait().returncode == 0
    (_, before), (shared, leisurely), (_, hurried) = memory
    assert shared >= 32
    assert leisurely - before < 32 + 8
    assert hurried - before < 64 + 8
    assert checkpoints_of(oarlock)[-1]["number"] == 11

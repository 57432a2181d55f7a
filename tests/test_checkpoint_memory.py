"""`--persist-every`, and loads that use the agent's memory in place."""

import signal

import pytest

from oarlock import read_checkpoint
from support.inside_the_loop import checkpoint_paths, job_folder, run_script, write_script
from support.waiting import wait_until

HOURLY = "--persist-every", "1h"


def steps_kept(oarlock):
    return [read_checkpoint(path)["step"] for path in checkpoint_paths(oarlock)]


def test_only_the_first_save_and_the_newest_at_a_fault_a_wait_and_the_end_are_written(oarlock):
    script = """
        state = oarlock.load_checkpoint()
        print(state)
        for step in range(state["step"] + 1 if state else 1, 101):
            oarlock.save_checkpoint(step=step)
            if step == 70:
                print(oarlock.read_checkpoint(oarlock.wait_for_checkpoint()))
            if step == 40:
                die()
    """
    result = run_script(oarlock, script, *HOURLY)
    assert result.lines("worker-0") == ["None", "{'step': 40}", "{'step': 70}"]
    assert steps_kept(oarlock) == [1, 40, 70, 100]
    assert len(list((job_folder(oarlock) / "checkpoints").iterdir())) == 4


@pytest.mark.parametrize(
    ("step", "all_ranks"), [("step", False), ("oarlock.per_rank(step)", True)], ids=["lone", "all"]
)
def test_export_at_the_end_does_not_cost_the_last_state(oarlock, step, all_ranks):
    script = f"""
        for step in range(1, 6):
            oarlock.save_checkpoint(step={step})
        if {all_ranks} or gang.rank == 0:
            with oarlock.checkpoint_dir(all_ranks={all_ranks}) as folder:
                (folder / "export").write_text("weights")
    """
    run_script(oarlock, script, "-w", 2, *HOURLY)
    *_, state, export = checkpoint_paths(oarlock)
    assert read_checkpoint(state, rank=0)["step"] == 5
    assert (read_checkpoint(export) / "export").exists()


def test_save_is_written_when_its_time_comes_though_no_other_follows(oarlock):
    script = "for step in 1, 2: oarlock.save_checkpoint(step=step)\ngang.sleep()"
    job = oarlock.start("-n", "job", "--persist-every", 0.5, write_script(oarlock, script))
    wait_until((job_folder(oarlock) / "checkpoints/checkpoint_000002").exists, "the second")
    job.signal(signal.SIGINT)
    job.wait()
    assert steps_kept(oarlock) == [1, 2]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["preempted", "cancelled"])
def test_newest_is_written_when_the_job_is_stopped(oarlock, number):
    script = "for step in 1, 2, 3: oarlock.save_checkpoint(step=step)\nprint('saved'); gang.sleep()"
    job = oarlock.start("-n", "job", *HOURLY, write_script(oarlock, script))
    job.wait_for("saved")
    job.signal(number)
    job.wait()
    assert steps_kept(oarlock) == [1, 3]


def test_rank_that_is_far_ahead_keeps_its_part_of_the_newest_whole_save(oarlock):
    script = """
        state = oarlock.load_checkpoint()
        if state:
            sys.exit(print(state["step"]))
        gang.rank and gang.wait_for("ahead")
        for step in range(1, 3 if gang.rank else 6):
            oarlock.save_checkpoint(step=oarlock.per_rank(step))
        gang.announce("ahead")
        die() if gang.rank else gang.sleep()
    """
    result = run_script(oarlock, script, "-w", 2, *HOURLY)
    assert result.lines("worker-0") == result.lines("worker-1") == ["2"]
    assert not list(job_folder(oarlock).glob("checkpoints/.pending-*"))


def test_saves_that_wait_for_a_commit_are_bounded(oarlock):
    script = """
        print("ready")
        gang.wait_for("frozen")
        for step in range(1, 21):
            oarlock.save_checkpoint(step=step)
            gang.announce(f"saved-{step}")
    """
    job = oarlock.start("-n", "job", write_script(oarlock, script))
    job.wait_for("ready")
    job.signal(signal.SIGSTOP)
    try:
        (oarlock.cwd / "frozen.0").touch()
        wait_until((oarlock.cwd / "saved-4.0").exists, "four saves")
        with pytest.raises(AssertionError):
            wait_until((oarlock.cwd / "saved-5.0").exists, "a fifth", timeout=0.5)
    finally:
        job.signal(signal.SIGCONT)
    assert job.wait().returncode == 0
    assert steps_kept(oarlock) == list(range(1, 21))


def test_restart_shares_one_copy_that_later_saves_and_other_ranks_never_change(oarlock):
    script = """
        import numpy as np
        import psutil

        def private_memory():
            return psutil.Process().memory_info().rss - psutil.Process().memory_info().shared

        before = private_memory()
        state = oarlock.load_checkpoint()
        if state is None:
            oarlock.save_checkpoint(weights=np.ones(2**23))
            gang.sleep() if gang.rank else die()
        weights = state["weights"]
        print(weights.sum() == 2**23, private_memory() - before < 2**24)
        if gang.rank == 0:
            gang.wait_for("loaded")
            weights[:10] = 5
            for _ in range(3):
                oarlock.save_checkpoint(weights=np.zeros(2**23))
                oarlock.wait_for_checkpoint()
        gang.announce("loaded" if gang.rank else "saved")
        gang.wait_for("saved")
        print(weights.sum() - 2**23)
    """
    result = run_script(oarlock, script, "-w", 2)
    assert result.lines("worker-0") == ["True True", "40.0"]
    assert result.lines("worker-1") == ["True True", "0.0"]

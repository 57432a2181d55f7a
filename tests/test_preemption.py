"""TERM and USR1: the ranks agree on a step, save, and the job can be resumed."""

import os
import signal
import sys
import threading

import pytest

import oarlock as sgd
from support.programs import YIELDING, announce, common_last_line, write_gang_script
from support.records import tasks_of
from support.waiting import wait_until

ENDLESS_GRACE = ("--grace", "1h")

REDUCING = """
    import torch, torch.distributed as dist
    import oarlock

    dist.init_process_group("gloo")
    state = oarlock.load_checkpoint_shard()
    print(f"from step {state and state['step']}")
    step = 0
    while state is None:
        dist.all_reduce(torch.ones(4))
        step += 1
        if oarlock.should_stop():
            oarlock.save_checkpoint_shard(step=step)
            print(f"stopped at step {step}")
            break
        if step == 3:
            print("training")
    dist.destroy_process_group()
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1], ids=["TERM", "USR1"])
def test_ranks_that_are_not_in_step_stop_at_the_same_call(oarlock, number):
    job = oarlock.start("-n", "job", "-w", 4, *ENDLESS_GRACE, oarlock.write("train.py", YIELDING))
    job.wait_for("training", 4)
    job.signal(number)
    result = job.wait()
    assert result.returncode == 128 + number
    assert "job job was preempted" in result.stderr
    assert [job["state"] for job in oarlock.jobs()] == ["preempted"]
    step = common_last_line(result, 4, "stopped at step ")
    oarlock.cli("jobs", "resume", "job")
    oarlock.cli("jobs", "wait", "job")
    assert oarlock.logs("job").count(f"resumed from step {step}\n") == 4


def test_ranks_that_call_as_fast_as_they_can_agree(oarlock):
    program = """
        import oarlock
        calls = 1
        print(oarlock.should_stop())
        while not oarlock.should_stop():
            calls += 1
        print("calls:", calls)
    """
    job = oarlock.start("-w", 3, *ENDLESS_GRACE, oarlock.write("train.py", program))
    job.wait_for("False", 3)
    job.signal(signal.SIGTERM)
    assert int(common_last_line(job.wait(), 3, "calls: ")) > 0


def test_signal_to_one_host_stops_ranks_that_reduce_at_the_same_step(hosts):
    options = ("-n", "job", "--resume", *ENDLESS_GRACE, hosts.front.write("train.py", REDUCING))
    job = hosts.start(*options)
    job.wait_for("training", 3)
    hosts.others[1].signal(signal.SIGTERM)
    step = common_last_line(hosts.finish(job, 143), 3, "stopped at step ")
    assert common_last_line(hosts.run(*options), 3, "from step ") == step


SLOW_SAVE = """
    import gang, oarlock
    oarlock.should_stop()
    print("training")
    while not oarlock.should_stop():
        gang.time.sleep(0.01)
    if gang.rank == 1:
        raise SystemExit(3)
    print("saving")
    gang.wait_for("saved")
    oarlock.save_checkpoint(step=1)
"""


def start_slow_save(oarlock, *options):
    job = oarlock.start("-n", "job", "-w", 2, *options, write_gang_script(oarlock, SLOW_SAVE))
    job.wait_for("training", 2)
    job.signal(signal.SIGUSR1)
    return job


def test_slow_save_outlasts_a_second_signal_and_the_other_ranks_exit(oarlock):
    job = start_slow_save(oarlock, *ENDLESS_GRACE)
    job.wait_for("saving")
    job.signal(signal.SIGTERM)
    wait_until(lambda: tasks_of(oarlock.describe("job"))["worker-1"]["exit"], "rank 1 to exit")
    announce(oarlock, "saved")
    assert job.wait().returncode == 128 + signal.SIGUSR1
    assert sgd.read_checkpoint(oarlock.home / "jobs" / "job") == {"step": 1}


def test_tasks_are_signalled_once_the_grace_is_over(oarlock):
    result = start_slow_save(oarlock, "--grace", 0.5).wait()
    assert "still running after the --grace" in result.stderr
    assert oarlock.describe("job")["state"] == "preempted"


def test_ctrl_c_cuts_the_saving_short(oarlock):
    job = start_slow_save(oarlock, *ENDLESS_GRACE)
    job.wait_for("saving")
    job.signal(signal.SIGINT)
    job.wait()
    assert tasks_of(oarlock.describe("job"))["worker-0"]["exit"]["signal"] == signal.SIGTERM


def test_servers_outlast_the_ranks_and_the_evaluator_is_told(oarlock):
    program = """
        import signal, sys, time
        import oarlock
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("got TERM")))
        oarlock.should_stop()
        print("ready")
        while not oarlock.should_stop():
            time.sleep(0.01)
        print("told")
    """
    roles = ("-w", 1, "-p", 1, "--role", "evaluator=1")
    job = oarlock.start(*roles, *ENDLESS_GRACE, oarlock.write("train.py", program))
    job.wait_for("ready", 3)
    job.signal(signal.SIGTERM)
    result = job.wait()
    last = {task: result.lines(f"{task}-0")[-1] for task in ("worker", "evaluator", "ps")}
    assert last == {"worker": "told", "evaluator": "told", "ps": "got TERM"}


def test_preempted_trainer_raises_and_has_its_checkpoint(owner, oarlock):
    def train():
        import pathlib
        import time

        step = 0
        while not sgd.should_stop():
            step += 1
            pathlib.Path("training").touch()
            time.sleep(0.01)
        sgd.save_checkpoint(step=step)

    def preempt():
        wait_until((oarlock.cwd / "training").exists, "the loop")
        os.kill(oarlock.describe("job")["controller_pid"], signal.SIGTERM)

    trainer = owner.trainer(2, name="job")
    thread = threading.Thread(target=preempt)
    thread.start()
    with pytest.raises(sgd.JobError, match="preempted"):
        trainer.run(train)
    thread.join()
    assert trainer.latest_checkpoint["step"] > 0


@pytest.mark.parametrize(
    ("number", "waiting"),
    [
        (signal.SIGTERM, "trainer.run(train)"),
        (signal.SIGUSR1, "trainer.run(train)"),
        (
            signal.SIGTERM,
            "next(trainer.run_iterator(train)), print('left', flush=True), time.sleep(3600)",
        ),
    ],
    ids=["TERM", "USR1", "between-rounds"],
)
def test_signal_to_a_trainers_script_ends_it_once_the_workers_have_saved(oarlock, number, waiting):
    program = f"""
        import time
        import oarlock

        def train():
            oarlock.should_stop()
            oarlock.report(step=1)
            print("training")
            while not oarlock.should_stop():
                time.sleep(0.01)
            oarlock.save_checkpoint(saved=True)

        trainer = oarlock.Trainer("tensorflow", 2, name="job")
        trainer.start()
        try:
            {waiting}
        except oarlock.JobError:
            print("went on")
    """
    script = oarlock.spawn(sys.executable, oarlock.write("owner.py", program))
    script.wait_for("left" if "iterator" in waiting else "training")
    script.signal(number)
    result = script.wait()
    assert (result.returncode, "went on" in result.stdout) == (-number, False)
    assert oarlock.describe("job")["state"] == "preempted"
    (saved,) = oarlock.home.glob("jobs/job/**/checkpoint_000001")
    assert sgd.read_checkpoint(saved) == {"saved": True}


def test_trainer_leaves_its_programs_signals_as_it_found_them(owner):
    def own(*_):
        pass

    previous = signal.signal(signal.SIGUSR1, own)
    try:
        iterator = owner.trainer(1).run_iterator(lambda: None)
        assert signal.getsignal(signal.SIGUSR1) is own
        iterator.get_final_results(force=True)
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    finally:
        signal.signal(signal.SIGUSR1, previous)

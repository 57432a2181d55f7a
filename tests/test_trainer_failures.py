"""Deaths, exceptions, restarts and interrupts under a Trainer."""

import os
import signal
import sys
import threading

import pytest

import oarlock as sgd
from support.in_task import die, restarts, sleep, wait_for
from support.owner import Recorder, start_script
from support.records import agent_pid_of


@pytest.mark.parametrize("killed_after", [1, 2])
def test_kill_with_no_checkpoint_reruns_from_the_top(owner, killed_after):
    def train():
        for index in range(2):
            sgd.report(index=index)
            if restarts() == 0 and index + 1 == killed_after:
                wait_for(f"round-{killed_after}")
                die() if sgd.world_rank() == 0 else sleep()
        return 1

    trainer, recorder = owner.trainer(), Recorder()
    assert trainer.run(train, callbacks=[recorder]) == [1, 1]
    iterations = [numbers[0] for numbers in recorder.values("_training_iteration")]
    assert iterations == [*range(1, killed_after + 1), 1, 2]
    assert trainer.run(lambda: restarts()) == [0, 0]


@pytest.mark.parametrize("killed_in", [0, 1])
def test_kill_between_a_report_and_its_save_repeats_that_epoch(owner, killed_in):
    def train():
        first = (sgd.load_checkpoint() or {"epoch": 0})["epoch"]
        for epoch in range(first, 2):
            sgd.report(epoch=epoch)
            if restarts() == 0 and epoch == killed_in:
                wait_for(f"round-{epoch + 1}")
                die() if sgd.world_rank() == 0 else sleep()
            sgd.save_checkpoint(epoch=epoch + 1)
        return first

    trainer, recorder = owner.trainer(), Recorder()
    assert trainer.run(train, callbacks=[recorder]) == [killed_in, killed_in]
    assert len(recorder.rounds) == 3
    assert trainer.latest_checkpoint == {"epoch": 2}


def test_exit_in_place_of_returning_is_a_death(owner):
    def train():
        sgd.report(index=0)
        sgd.report(index=1)
        if restarts() == 0 and sgd.world_rank() == 0:
            sys.exit(0)
        return restarts()

    assert owner.trainer().run(train) == [1, 1]


@pytest.mark.parametrize(("max_retries", "attempts"), [(None, 4), (0, 1), (2, 3)])
def test_restarts_are_used_up(owner, oarlock, max_retries, attempts):
    trainer = owner.trainer(max_retries=max_retries)
    for runs in 1, 2:
        with pytest.raises(RuntimeError, match=r"worker-1 .* was killed by SIGKILL"):
            trainer.run(lambda: die() if sgd.world_rank() == 1 else sleep())
        assert len(oarlock.describe(trainer.name)["attempts"]) == runs * attempts


def test_retries_can_be_unlimited(owner):
    assert owner.trainer(1, max_retries=-1).run(lambda: restarts() == 6 or die()) == [True]


def test_by_default_a_run_that_saves_between_faults_goes_on(owner):
    def train():
        done = (sgd.load_checkpoint() or {"done": 0})["done"]
        if done < 6:
            sgd.save_checkpoint(done=done + 1)
            die()
        return restarts()

    assert owner.trainer(1).run(train) == [6]


def test_exception_is_raised_as_its_own_class_and_not_retried(owner, oarlock):
    def train():
        sgd.report(index=0)
        sgd.report(index=1)
        raise NotImplementedError("not written yet")

    trainer = owner.trainer()
    with pytest.raises(NotImplementedError) as caught:
        trainer.run(train)
    assert str(caught.value) == "not written yet"
    assert isinstance(caught.value.__cause__, sgd.JobError)
    assert f'File "{__file__}"' in str(caught.value.__cause__)
    assert 'raise NotImplementedError("not written yet")' in str(caught.value.__cause__)
    assert len(oarlock.describe(trainer.name)["attempts"]) == 1
    assert trainer.run(lambda: 1) == [1, 1]


def test_exception_is_retried_on_request(owner):
    def train():
        state = sgd.load_checkpoint()
        for step in range(state["iter"] + 1 if state else 0, 4):
            if step == 2 and not state:
                raise ValueError("only the first time")
            sgd.save_checkpoint(iter=step)
            sgd.report(step=step)

    trainer, recorder = owner.trainer(1, retry_exceptions=True), Recorder()
    trainer.run(train, callbacks=[recorder])
    assert recorder.values("step") == [[0], [1], [2], [3]]
    assert trainer.latest_checkpoint == {"iter": 3}


def test_exceptions_that_pickle_badly_keep_their_class_and_message(owner):
    class TwoPartError(Exception):
        def __init__(self, code, reason):
            super().__init__(f"{code}: {reason}")
            self.code = code

    class RewordingError(Exception):
        def __init__(self, name):
            super().__init__(f"no {name}")

    class LockedError(Exception):
        def __init__(self):
            super().__init__("locked")
            self.lock, self.code = threading.Lock(), 7

    def train(config):
        raise config["kind"](*config["arguments"])

    trainer = owner.trainer(1)
    for kind, arguments, message, code in [
        (TwoPartError, (7, "bad"), "7: bad", 7),
        (RewordingError, ("luck",), "no luck", None),
        (LockedError, (), "locked", 7),
        (FileNotFoundError, (2, "gone", "a.txt"), "[Errno 2] gone: 'a.txt'", None),
    ]:
        with pytest.raises(kind) as caught:
            trainer.run(train, {"kind": kind, "arguments": arguments})
        assert (str(caught.value), getattr(caught.value, "code", None)) == (message, code)


def test_exception_that_only_the_worker_can_import_keeps_its_name_and_base(owner, oarlock):
    oarlock.write("private/errors.py", "class RemoteError(LookupError): pass")

    def train():
        sys.path.append("private")
        raise __import__("errors").RemoteError("far away")

    with pytest.raises(LookupError, match="far away") as caught:
        owner.trainer(1).run(train)
    assert type(caught.value).__name__ == "RemoteError"


def test_killed_agent_is_a_fault_like_any_other(owner, oarlock):
    def train():
        sgd.report(restarts=restarts())
        return restarts() or sleep()

    trainer = owner.trainer()
    iterator = trainer.run_iterator(train)
    next(iterator)
    os.kill(agent_pid_of(oarlock.describe(trainer.name)), signal.SIGKILL)
    assert iterator.get_final_results(force=True) == [1, 1]


def test_killed_controller_fails_the_run_and_the_trainer_can_start_again(owner, oarlock):
    trainer = owner.trainer()
    iterator = trainer.run_iterator(lambda: (sgd.report(), sleep()))
    next(iterator)
    os.kill(oarlock.describe(trainer.name)["controller_pid"], signal.SIGKILL)
    with pytest.raises(sgd.JobError, match="controller is gone"):
        next(iterator)
    trainer.start()
    assert trainer.run(lambda: 1) == [1, 1]


INTERRUPTED = """
    import signal, sys, time
    import oarlock

    def train(config):
        if config["stubborn"]:
            signal.signal(signal.SIGTERM, lambda *_: print("ignoring it"))
        print("ready")
        time.sleep(600)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with oarlock.Trainer("tensorflow", 2, grace=600) as trainer:
        try:
            trainer.run(train, {"stubborn": "stubborn" in sys.argv})
        except KeyboardInterrupt:
            print("afterwards", trainer.run(lambda: oarlock.world_rank()))
"""


def test_interrupt_stops_the_run_and_leaves_the_trainer_usable(oarlock):
    script = start_script(oarlock, INTERRUPTED)
    script.wait_for("ready", 2)
    os.killpg(script.process.pid, signal.SIGINT)
    assert "afterwards [0, 1]" in script.wait().stdout


def test_second_interrupt_skips_the_grace(oarlock):
    script = start_script(oarlock, INTERRUPTED, "stubborn")
    script.wait_for("ready", 2)
    script.signal(signal.SIGINT)
    script.wait_for("ignoring it", 2)
    script.signal(signal.SIGINT)
    assert "afterwards [0, 1]" in script.wait().stdout


def test_job_ends_with_its_killed_owner(oarlock):
    script = start_script(oarlock, INTERRUPTED)
    script.wait_for("ready", 2)
    script.signal(signal.SIGKILL)
    oarlock.wait_until_no_process_is_left()
    assert [job["state"] for job in oarlock.jobs()] == ["cancelled"]

"""The queue between the jobs of one machine, which here has one CPU."""

import os
import signal
from pathlib import Path

import pytest

import oarlock as sgd
from support.owner import small
from support.programs import environments

# Holds its place until the file that is its argument exists.
HOLD = ["--no-python", "sh", "-c", 'echo holding; until [ -e "$0" ]; do sleep 0.05; done']


@pytest.fixture(autouse=True)
def one_cpu():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    yield
    os.sched_setaffinity(0, cores)


def start(oarlock, name, *options, expect, env=None):
    command = oarlock.start("-n", name, *options, *HOLD, f"release-{name}", env=env)
    command.wait_for(expect)
    return command


def release(oarlock, name, command):
    (oarlock.cwd / f"release-{name}").touch()
    assert command.wait().returncode == 0


def test_gang_that_does_not_fit_starts_no_task(oarlock):
    first = start(oarlock, "first", "-c", 0.5, expect="holding")
    second = start(oarlock, "second", "-w", 2, "-c", 0.5, expect="held by first")
    job = oarlock.describe("second")
    assert (job["state"], job["attempts"]) == ("reserving", [])
    release(oarlock, "first", first)
    second.wait_for("holding", 2)
    release(oarlock, "second", second)


def test_small_job_does_not_pass_a_large_one_that_came_first(oarlock):
    first = start(oarlock, "first", "-c", 0.5, expect="holding")
    large = start(oarlock, "large", "-c", 1, expect="waiting")
    tiny = start(oarlock, "tiny", "-c", 0.1, expect="job large is ahead")
    release(oarlock, "first", first)
    large.wait_for("holding")
    tiny.wait_for("held by large")
    assert "holding" not in tiny.stdout
    release(oarlock, "large", large)
    release(oarlock, "tiny", tiny)


def test_job_that_declares_nothing_starts_at_once(oarlock):
    first = start(oarlock, "first", "-c", 1, expect="holding")
    assert "waiting" not in oarlock.run("-w", 2, "--no-python", "true").stderr
    release(oarlock, "first", first)


def test_timeout_says_what_was_missing_and_withdraws_the_request(oarlock, owner):
    first = start(oarlock, "first", "-c", 0.75, expect="holding")
    missing = "0.25 of 1 are free (held by first)"
    result = oarlock.run("-c", 1, "--reserve-timeout", 0.2, "--no-python", "true", code=1)
    assert "no room was found within 0.2 s: it needs 1 CPU" in result.stderr
    assert missing in result.stderr
    for name in "resources_reserved_timeout", "resources_allocation_timeout":
        with pytest.raises(sgd.JobError, match=r"no room was found .*held by first"):
            owner.driver({"worker": small(cores=1)}, **{name: 0.2})
    with pytest.raises(sgd.JobError, match="no room was found"):
        owner.trainer(1, reserve_timeout=0)
    assert "waiting" not in oarlock.run("-c", 0.25, "--no-python", "true").stderr
    release(oarlock, "first", first)


def test_dead_job_frees_its_place_whether_it_held_or_waited(oarlock):
    first = start(oarlock, "first", "-c", 1, expect="holding")
    second = start(oarlock, "second", "-c", 1, expect="held by first")
    third = start(oarlock, "third", "-c", 1, expect="job second is ahead")
    second.signal(signal.SIGKILL)
    third.wait_for("held by first")
    first.signal(signal.SIGKILL)
    third.wait_for("holding")
    release(oarlock, "third", third)


def test_interrupt_takes_a_job_out_of_the_queue(oarlock):
    first = start(oarlock, "first", "-c", 1, expect="holding")
    second = start(oarlock, "second", "-c", 1, expect="waiting")
    second.signal(signal.SIGINT)
    assert second.wait().returncode == 130
    assert oarlock.describe("second")["state"] == "cancelled"
    release(oarlock, "first", first)


def test_trainer_holds_its_place_between_runs_and_never_waits_for_its_own_process(oarlock, owner):
    first = owner.trainer(1, name="first")
    first.run(lambda: None)
    other = start(oarlock, "other", "-c", 1, expect="held by first")
    second = owner.trainer(1, reserve_timeout=30)
    assert second.run(lambda: 1) == [1]
    first.shutdown()
    second.shutdown()
    other.wait_for("holding")
    release(oarlock, "other", other)


@pytest.mark.parametrize("excess", [("-c", 64), ("--memory", "512T")], ids=["cpus", "memory"])
def test_job_that_is_larger_than_the_machine_runs_alone(oarlock, excess):
    first = start(oarlock, "first", "-c", 0.1, expect="holding")
    large = start(oarlock, "large", *excess, expect="held by first")
    release(oarlock, "first", first)
    large.wait_for("holding")
    assert "so it runs alone on what there is" in large.stderr
    last = start(oarlock, "last", "-c", 0.1, expect="held by large")
    release(oarlock, "large", large)
    release(oarlock, "last", last)


def test_jobs_get_different_gpus_and_wait_for_them(oarlock):
    gpus = {"OARLOCK_GPUS": "0,1,2"}
    first = start(oarlock, "first", "-g", 1, expect="holding", env=gpus)
    tasks = environments(oarlock, "-w", 2, "-g", 1, env=gpus)
    assert [task["CUDA_VISIBLE_DEVICES"] for task in tasks.values()] == ["1,2"] * 2
    second = start(oarlock, "second", "-g", 3, expect="too few GPUs are free", env=gpus)
    release(oarlock, "first", first)
    release(oarlock, "second", second)


def test_trainers_workers_share_gpus_by_fractions(owner, monkeypatch):
    monkeypatch.setenv("OARLOCK_GPUS", "0,1")
    trainer = owner.trainer(3, use_gpu=True, resources_per_worker={"CPU": 0.1, "GPU": 0.5})
    assert trainer.run(lambda: os.environ["CUDA_VISIBLE_DEVICES"]) == ["0", "0", "1"]
    with pytest.raises(sgd.JobError, match="held by another job of the same process"):
        owner.trainer(1, use_gpu=True)
    with pytest.raises(ValueError, match="need 3 GPUs"):
        owner.trainer(3, use_gpu=True)


def test_twenty_competing_jobs_never_hold_more_than_there_is(oarlock):
    script = 'echo "$0" >> ledger; sleep 0.1; echo "-$0" >> ledger'
    commands = []
    for number in range(20):
        percent, workers = (10, 25, 50)[number % 3], 1 + number % 2
        options = "-w", workers, "-c", percent / 100
        commands.append(oarlock.start(*options, "--no-python", "sh", "-c", script, percent))
    assert [command.wait().returncode for command in commands] == [0] * 20
    changes = [int(line) for line in Path(oarlock.cwd, "ledger").read_text().split()]
    assert len(changes) == 2 * 30
    assert max(sum(changes[:count]) for count in range(len(changes))) <= 100
    assert any("waiting" in command.stderr for command in commands)

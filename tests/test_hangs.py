"""Jobs that make no progress, and ranks that are slow."""

import json
import os
import signal

import pytest

from oarlock import JobError
from support.programs import SLEEP, announce, write_gang_script
from support.records import cause_of, tasks_of
from support.waiting import wait_until

ONE_RANK_STAYS_AWAY = """
    import datetime, time
    import torch, torch.distributed as dist
    import gang

    def load_a_batch():
        print("ready")
        gang.wait_for("go")

    dist.init_process_group("{backend}")
    dist.barrier()
    if gang.rank == 1:
        load_a_batch()
    dist.group.WORLD.set_timeout(datetime.timedelta(seconds={timeout}))
    dist.all_reduce(torch.ones(4))
    print("reduced")
"""


def stacks_of(front):
    return json.loads(front.cli("jobs", "stacks", "job", "--json").stdout)


def wait_for_stacks(front, condition):
    def matching():
        stacks = stacks_of(front)
        return condition(stacks) and stacks

    return wait_until(matching, "the stacks")


def grouping(stacks):
    return [(group["tasks"], group["stack"]["activity"]) for group in stacks["groups"]]


@pytest.mark.parametrize(("backend", "start"), [("gloo", ()), ("oarlock", ("--cold-start",))])
def test_stacks_name_the_rank_that_is_not_in_the_collective(oarlock, backend, start):
    script = write_gang_script(oarlock, ONE_RANK_STAYS_AWAY.format(backend=backend, timeout=600))
    job = oarlock.start("-n", "job", "-w", 3, *start, script)
    job.wait_for("ready")

    def others_are_reducing(stacks):
        last = stacks["groups"][-1]
        return len(last["tasks"]) == 2 and "in all_reduce" in last["stack"]["main_thread"]

    stacks = wait_for_stacks(oarlock, others_are_reducing)
    assert stacks["suspect"] == "worker-1"
    assert grouping(stacks)[1] == (["worker-0", "worker-2"], "in_collective")
    text = oarlock.cli("jobs", "stacks", "job").stdout
    assert "worker-1 is the only rank that is not in a collective" in text
    assert text.index("in <module>") < text.index("in load_a_batch") < text.index("in all_reduce")

    announce(oarlock, "go")
    result = job.wait()
    assert (result.returncode, result.stdout.count("reduced")) == (0, 3)
    assert "load_a_batch" in oarlock.cli("jobs", "stacks", "job").stdout


def test_rank_that_a_collective_timed_out_on_is_blamed_with_its_stack(oarlock):
    script = write_gang_script(oarlock, ONE_RANK_STAYS_AWAY.format(backend="gloo", timeout=0.2))
    result = oarlock.run("-n", "job", "-w", 2, script, code=124)
    assert "worker-1 (rank 1 on " in result.stderr
    assert "worker-0 timed out waiting for it" in result.stderr
    assert "in load_a_batch" in cause_of(oarlock.describe("job"))["detail"]


def test_hang_timeout_catches_a_finally_that_blocks_and_shows_every_thread(oarlock):
    script = oarlock.write(
        "train.py",
        """
        import threading

        def prefetch():
            threading.Event().wait()

        def clean_up():
            thread.join()

        thread = threading.Thread(target=prefetch)
        try:
            thread.start()
            print("training")
            raise ValueError
        finally:
            clean_up()
        """,
    )
    result = oarlock.run("-n", "job", "--hang-timeout", 3, script, code=124)
    assert "no output, report or save for 3" in result.stderr
    assert result.stderr.index("in clean_up") < result.stderr.index("in prefetch")
    assert cause_of(oarlock.describe("job"))["kind"] == "hang"


def test_stopped_rank_is_recognised_and_the_gang_restarts(oarlock):
    script = write_gang_script(
        oarlock,
        """
        import os, signal
        import gang, oarlock
        if oarlock.load_checkpoint() is None:
            oarlock.save_checkpoint(step=1)
            if gang.rank == 1:
                os.kill(os.getpid(), signal.SIGSTOP)
            gang.sleep()
        """,
    )
    result = oarlock.run("-n", "job", "-w", 2, "--hang-timeout", 4, script)
    assert "succeeded after 1 restart" in result.stderr
    cause = cause_of(oarlock.describe("job"), 0)
    assert (cause["kind"], cause["task"]) == ("hang", "worker-1")
    assert "worker-1 is stopped" in cause["detail"]


def test_clock_stands_still_at_a_debuggers_prompt(oarlock):
    script = oarlock.write("train.py", "breakpoint()\nprint('went', 'on')")
    terminal = oarlock.start_on_terminal("-n", "job", "--hang-timeout", 3, script)
    terminal.wait_for("(Pdb)")
    saved = oarlock.home / "jobs" / "job" / "stacks.json"
    wait_until(saved.exists, "the timeout to pass")
    assert "worker-0 is in a debugger" in saved.read_text()
    terminal.type("continue\n")
    terminal.wait_for("went on")
    assert terminal.wait() == 0


def test_stacks_of_a_busy_task_and_of_another_program(oarlock):
    busy = oarlock.write("busy.py", "print('ready')\nwhile True: 3 ** 100000")
    job = oarlock.start("-n", "job", busy)
    job.wait_for("ready")
    stacks = wait_for_stacks(oarlock, lambda found: grouping(found) == [(["worker-0"], "running")])
    assert "busy.py" in stacks["groups"][0]["stack"]["main_thread"]
    job.signal(signal.SIGINT)
    job.wait()

    oarlock.cli("jobs", "delete", "job")
    job = oarlock.start("-n", "job", "-w", 2, "--no-python", "sh", "-c", "echo ready; sleep 600; :")
    job.wait_for("ready", 2)
    pid = wait_until(lambda: tasks_of(oarlock.describe("job"))["worker-1"]["pid"], "its pid")
    os.kill(pid, signal.SIGSTOP)
    wait_for_stacks(oarlock, lambda found: found["verdict"].startswith("worker-1 is stopped"))
    wait_for_stacks(oarlock, lambda found: "process sleep: asleep" in str(found))
    job.signal(signal.SIGINT)
    assert job.wait().returncode == 130


def test_stacks_are_never_written_to_a_file_of_the_programs(oarlock):
    script = write_gang_script(
        oarlock,
        """
        import os
        import gang
        os.closerange(3, 64)
        files = [open("results", "a") for _ in range(8)]
        print("ready")
        gang.wait_for("go")
        """,
    )
    job = oarlock.start("-n", "job", script)
    job.wait_for("ready")
    assert "process python" in str(stacks_of(oarlock))
    announce(oarlock, "go")
    assert job.wait().returncode == 0
    assert (oarlock.cwd / "results").read_text() == ""


def test_stacks_of_a_job_with_none_say_so(oarlock):
    oarlock.run("-n", "job", "--no-python", "true")
    assert "no stacks" in oarlock.cli("jobs", "stacks", "job", code=1).stderr


def test_stacks_from_several_hosts_are_grouped(hosts):
    job = hosts.start("-n", "job", hosts.front.write("train.py", SLEEP))
    job.wait_for("ready", 3)
    alike = [(["worker-0", "worker-1", "worker-2"], "waiting")]
    assert wait_for_stacks(hosts.front, lambda found: grouping(found) == alike)["suspect"] is None
    job.signal(signal.SIGINT)
    hosts.finish(job, 130)


def test_trainer_raises_for_a_hang_and_stays_usable(owner):
    def hang_forever():
        import threading

        threading.Event().wait()

    trainer = owner.trainer(1, hang_timeout=4, max_retries=0)
    with pytest.raises(JobError, match=r"(?s)hung.*hang_forever"):
        trainer.run(hang_forever)
    assert trainer.run(lambda: 1) == [1]


@pytest.mark.parametrize(
    ("each_step", "evidence"),
    [("dist.all_reduce(torch.ones(1))", "in collectives"), ("oarlock.report(loss=1)", "reports")],
)
def test_describe_points_out_a_slow_rank(oarlock, each_step, evidence):
    script = write_gang_script(
        oarlock,
        f"""
        import time
        import torch, torch.distributed as dist
        import gang, oarlock
        dist.init_process_group("oarlock")
        print("ready")
        while True:
            time.sleep(0.1 if gang.rank == 1 else 0.01)
            {each_step}
        """,
    )
    job = oarlock.start("-n", "job", "-w", 3, script)
    job.wait_for("ready", 3)
    wait_until(lambda: oarlock.describe("job")["attempts"][0]["straggler"], "a slow rank")
    job.signal(signal.SIGINT)
    job.wait()
    (line,) = (
        line
        for line in oarlock.cli("jobs", "describe", "job").stdout.splitlines()
        if "Slower" in line
    )
    assert "worker-1" in line
    assert evidence in line

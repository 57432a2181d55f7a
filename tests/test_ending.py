"""When a job is over, and how it is stopped."""

import signal

import pytest

from support.processes import is_alive
from support.programs import SLEEP, announce, write_gang_script
from support.records import tasks_of
from support.waiting import wait_until

# Far longer than any wait in these tests, so a job that ends has not sat through its grace.
ENDLESS_GRACE = ["--grace", 600]

OUTLIVE_TERM = """
    import signal, time
    signal.signal(signal.SIGTERM, lambda *_: print("got TERM"))
    print("ready")
    time.sleep(600)
"""


def wait_for_exit(oarlock, task):
    pid = wait_until(lambda: tasks_of(oarlock.describe("job"))[task]["pid"], f"{task} to start")
    wait_until(lambda: not is_alive(pid), f"{task} to exit")


def test_job_waits_for_every_ranked_task(oarlock):
    script = write_gang_script(
        oarlock,
        """
        import gang
        print("ready")
        if gang.rank == 1:
            gang.wait_for("lead-gone")
            print("finished")
        """,
    )
    job = oarlock.start("-n", "job", "-w", 2, script)
    job.wait_for("ready", count=2)
    wait_for_exit(oarlock, "worker-0")
    announce(oarlock, "lead-gone")
    result = job.wait()
    assert (result.returncode, result.lines("worker-1")) == (0, ["ready", "finished"])


def test_until_lead_stops_the_other_tasks(oarlock):
    script = write_gang_script(oarlock, "import gang; gang.task == 'chief-0' or gang.sleep()")
    oarlock.run("-n", "job", "--role", "chief=1", "-w", 2, "--until", "lead", script)
    assert oarlock.describe("job")["state"] == "succeeded"


@pytest.mark.parametrize("on_term", ["signal.SIG_DFL", "signal.SIG_IGN", "lambda *_: sys.exit(9)"])
def test_ps_is_stopped_and_its_exit_does_not_matter(oarlock, on_term):
    script = write_gang_script(
        oarlock,
        f"""
        import gang, signal, sys
        if gang.task == "ps-0":
            signal.signal(signal.SIGTERM, {on_term})
            gang.announce("serving")
            gang.sleep()
        gang.wait_for("serving")
        """,
    )
    oarlock.run("-n", "job", "--role", "chief=1", "-w", 1, "-p", 1, "--grace", 0.5, script)
    assert oarlock.describe("job")["state"] == "succeeded"


def test_evaluator_is_given_time_after_training(oarlock):
    script = write_gang_script(
        oarlock,
        """
        import gang, time
        print("ready")
        if gang.task == "evaluator-0":
            gang.wait_for("chief-gone")
            time.sleep(0.5)
            print("evaluated")
        """,
    )
    job = oarlock.start(
        "-n", "job", "--role", "chief=1", "--role", "evaluator=1", "--grace", 0.1, script
    )
    job.wait_for("ready", count=2)
    wait_for_exit(oarlock, "chief-0")
    announce(oarlock, "chief-gone")
    result = job.wait()
    assert (result.returncode, result.lines("evaluator-0")) == (0, ["ready", "evaluated"])


@pytest.mark.parametrize(
    ("number", "code", "state"),
    [(signal.SIGINT, 130, "cancelled"), (signal.SIGTERM, 143, "preempted")],
)
def test_signal_stops_the_tasks_gently(oarlock, number, code, state):
    script = oarlock.write(
        "train.py",
        """
        import signal, time
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        print("ready")
        signal.sigwait([signal.SIGTERM])
        time.sleep(0.2)
        print("cleaned up")
        """,
    )
    job = oarlock.start("-n", "job", "-w", 2, "--max-restarts", 3, *ENDLESS_GRACE, script)
    job.wait_for("ready", count=2)
    job.signal(number)
    result = job.wait()
    assert (result.returncode, result.stdout.count("cleaned up")) == (code, 2)
    assert not oarlock.processes()
    record = oarlock.describe("job")
    assert (record["state"], record["exit_code"], len(record["attempts"])) == (state, code, 1)


def test_task_that_outlives_the_grace_is_killed(oarlock):
    job = oarlock.start("-n", "job", "--grace", 0.3, oarlock.write("train.py", OUTLIVE_TERM))
    job.wait_for("ready")
    job.signal(signal.SIGINT)
    assert job.wait().returncode == 130
    assert not is_alive(tasks_of(oarlock.describe("job"))["worker-0"]["pid"])


def test_second_ctrl_c_skips_the_grace(oarlock):
    script = oarlock.write("train.py", OUTLIVE_TERM)
    terminal = oarlock.start_on_terminal("-w", 2, *ENDLESS_GRACE, script)
    terminal.wait_for("ready", count=2)
    terminal.type("\x03")
    terminal.wait_for("got TERM", count=2)
    terminal.type("\x03")
    assert terminal.wait() == 130
    assert "KeyboardInterrupt" not in terminal.screen


def test_term_reaches_the_whole_process_tree(oarlock):
    child = oarlock.write("child.py", OUTLIVE_TERM)
    wrapper = f"trap : TERM; setsid python {child} & python {child} & wait; wait"
    job = oarlock.start(*ENDLESS_GRACE, "--no-python", "sh", "-c", wrapper)
    job.wait_for("ready", count=2)
    job.signal(signal.SIGINT)
    job.wait_for("got TERM", count=2)
    job.signal(signal.SIGINT)
    assert job.wait().returncode == 130


def test_flood_of_output_does_not_delay_a_stop(oarlock):
    job = oarlock.start("-w", 2, "--no-python", "sh", "-c", "echo ready; exec seq 30000000")
    job.wait_for("ready")
    job.signal(signal.SIGINT)
    result = job.wait()
    assert result.returncode == 130
    assert "30000000" not in result.stdout


def test_job_of_services_alone_runs_until_cancelled_and_shows_its_addresses(oarlock):
    job = oarlock.start("-n", "job", "--role", "ps=2", oarlock.write("serve.py", SLEEP))
    job.wait_for("ready", count=2)
    for address in oarlock.describe("job")["cluster"]["ps"]:
        job.wait_for(address)
    job.signal(signal.SIGINT)
    assert job.wait().returncode == 130

"""Which failure is blamed, and how it is reported."""

import signal
import socket

import pytest

from support.programs import write_gang_script
from support.records import cause_of

LOST_PEER = "[gloo/transport/tcp/pair.cc:534] Connection closed by peer [127.0.0.1]:4321"


def headline(result):
    (line,) = (line for line in result.stderr.splitlines() if "job job failed" in line)
    return line


def run_failing(oarlock, text, *options, code):
    return oarlock.run("-n", "job", *options, write_gang_script(oarlock, text), code=code)


def test_exception_is_reported_once_with_task_rank_host_and_logs(oarlock):
    script = """
        import gang
        def step():
            raise ValueError("bo" + "om")
        step() if gang.task == "worker-0" else gang.sleep()
    """
    result = run_failing(oarlock, script, "--role", "chief=1", "-w", 1, code=1)
    for word in "worker-0", "rank 1", socket.gethostname(), "ValueError: boom":
        assert word in headline(result)
    assert result.stderr.count("Traceback") == result.stderr.count("in step") == 1
    assert result.stdout == ""

    job = oarlock.describe("job")
    assert (job["state"], job["exit_code"], cause_of(job)["task"]) == ("failed", 1, "worker-0")
    assert job["folder"] in result.stderr.splitlines()[-1]
    assert "ValueError: boom" in oarlock.logs("job-worker-0")


@pytest.mark.parametrize(
    ("ending", "code", "words"),
    [
        ("sys.exit(3)", 3, "code 3"),
        ("os._exit(255)", 255, "code 255"),
        ("os.kill(os.getpid(), signal.SIGKILL)", 137, "SIGKILL"),
        ("os.kill(os.getpid(), signal.SIGTERM)", 143, "SIGTERM"),
        ("ctypes.string_at(0)", 139, "SIGSEGV"),
        ("os.abort()", 134, "SIGABRT"),
    ],
)
def test_job_exits_with_the_root_causes_code(oarlock, ending, code, words):
    script = f"""
        import ctypes, gang, os, signal, sys
        {ending} if gang.rank == 1 else gang.sleep()
    """
    result = run_failing(oarlock, script, "-w", 2, code=code)
    assert "worker-1" in headline(result)
    assert words in headline(result)
    assert "out of memory" not in headline(result)


def test_bus_error_mentions_shared_memory(oarlock):
    script = "import os, signal; os.kill(os.getpid(), signal.SIGBUS)"
    assert "/dev/shm" in run_failing(oarlock, script, code=128 + signal.SIGBUS).stderr


@pytest.mark.parametrize("failing", ["chief-0", "ps-0", "evaluator-0"])
def test_failure_of_any_role_stops_all_roles(oarlock, failing):
    script = f"import gang, sys; sys.exit(4) if gang.task == '{failing}' else gang.sleep()"
    roles = ["--role", "chief=1", "--role", "evaluator=1", "-p", 1, "-w", 1]
    assert failing in headline(run_failing(oarlock, script, *roles, code=4))


def test_task_that_ignores_term_is_killed_and_not_blamed(oarlock):
    script = """
        import gang, signal, sys
        if gang.rank == 0:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            gang.announce("deaf")
            gang.sleep()
        gang.wait_for("deaf")
        sys.exit(1)
    """
    assert "worker-1" in headline(run_failing(oarlock, script, "-w", 2, "--grace", 0.3, code=1))


def test_error_raised_while_being_stopped_is_not_blamed(oarlock):
    script = """
        import gang, os, signal, sys
        if gang.rank == 0:
            signal.signal(signal.SIGTERM, lambda *_: os.abort())
            gang.announce("fragile")
            gang.sleep()
        gang.wait_for("fragile")
        sys.exit(5)
    """
    assert "worker-1" in headline(run_failing(oarlock, script, "-w", 2, code=5))


def test_exception_counts_when_raised_though_a_thread_keeps_the_process(oarlock):
    script = """
        import gang, threading
        threading.Thread(target=gang.sleep).start()
        raise KeyError("stuck")
    """
    assert "KeyError" in headline(run_failing(oarlock, script, code=1))


def test_handled_errors_do_not_fail_the_job(oarlock):
    script = oarlock.write(
        "train.py",
        """
        import multiprocessing, os, subprocess, sys, threading
        subprocess.run([sys.executable, "-c", "raise ValueError('in a subprocess')"])
        def fail(where):
            raise ValueError(where)
        for start in threading.Thread, multiprocessing.get_context("fork").Process:
            helper = start(target=fail, args=["in a " + start.__name__])
            helper.start()
            helper.join()
        if os.fork() == 0:
            fail("in a fork")
        os.wait()
        """,
    )
    stderr = oarlock.run(script).stderr
    for where in "subprocess", "Thread", "ForkProcess", "fork":
        assert f"[worker-0] ValueError: in a {where}\n" in stderr


@pytest.mark.parametrize(
    ("ending", "code"), [("raise ValueError('real')", 1), ("os.kill(os.getpid(), 9)", 137)]
)
def test_victim_that_fails_first_is_an_effect(oarlock, ending, code):
    script = f"""
        import atexit, gang, os, time
        if gang.rank == 0:
            gang.wait_for("started")
            atexit.register(gang.announce, "victim-gone")
            raise RuntimeError({LOST_PEER!r})
        gang.announce("started")
        gang.wait_for("victim-gone")
        time.sleep(0.5)
        {ending}
    """
    result = run_failing(oarlock, script, "-w", 2, code=code)
    assert "worker-1" in headline(result)
    assert "worker-0" in result.stderr.partition("Effects:")[2]


def test_lost_peer_error_is_the_cause_when_nothing_else_fails(oarlock):
    script = f"""
        import gang
        if gang.rank == 0:
            raise RuntimeError({LOST_PEER!r})
        gang.sleep()
    """
    assert "closed by peer" in run_failing(oarlock, script, "-w", 2, code=1).stderr


def test_syntax_error_is_reported(oarlock):
    result = run_failing(oarlock, "def broken(:", "-w", 2, code=1)
    assert "SyntaxError" in headline(result)
    assert result.stderr.count("def broken(:") == 1


def test_error_that_is_not_text_is_still_recorded(oarlock):
    script = r"raise ValueError(b'caf\xe9'.decode(errors='surrogateescape') + ' \0 ' + 'x' * 10**6)"
    run_failing(oarlock, script, code=1)
    assert "ValueError" in cause_of(oarlock.describe("job"))["summary"]


def test_exit_message_is_shown(oarlock):
    assert "no data" in run_failing(oarlock, "raise SystemExit('no data')", code=1).stderr

"""Nothing is left behind, whichever process of a job is killed."""

import os
import signal

import psutil
import pytest

from support.processes import facts_of, is_alive
from support.programs import announce, write_gang_script
from support.records import agent_pid_of, cause_of, tasks_of
from support.waiting import wait_until

# NumPy is imported so that there is a warm interpreter.
SPAWN_AND_WAIT = """
    import numpy
    import gang, subprocess
    subprocess.Popen(["sleep", "600"])
    subprocess.run(["sh", "-c", "setsid sleep 600 &"])
    print("ready", gang.attempt)
    gang.wait_for("finish")
"""

both_starts = pytest.mark.parametrize("start", ["warm", "cold"])


def start_job(oarlock, start, *options):
    """Returns the command and its record once two tasks, with two descendants each, are running."""
    how = {"warm": ["--preload", "numpy"], "cold": ["--cold-start"]}[start]
    script = write_gang_script(oarlock, SPAWN_AND_WAIT)
    command = oarlock.start("-n", "job", "-w", 2, *how, *options, script)
    command.wait_for("ready 0", count=2)
    wait_until(
        lambda: all(task["pid"] for task in tasks_of(oarlock.describe("job")).values()),
        "the record to name the tasks' processes",
    )
    job = oarlock.describe("job")
    assert job["start"] == start, job["start_reason"]
    return command, job


def warm_interpreter_pid_of(job):
    tasks = {task["pid"] for task in tasks_of(job).values()}
    names = facts_of(psutil.Process(agent_pid_of(job)).children(), psutil.Process.name)
    (pid,) = {child.pid for child, name in names.items() if "python" in name} - tasks
    return pid


@both_starts
def test_successful_job_leaves_no_descendants(oarlock, start):
    command, _ = start_job(oarlock, start)
    announce(oarlock, "finish")
    assert command.wait().returncode == 0
    assert not oarlock.processes()


@both_starts
def test_killed_task_fails_the_job(oarlock, start):
    command, job = start_job(oarlock, start)
    os.kill(tasks_of(job)["worker-1"]["pid"], signal.SIGKILL)
    assert command.wait().returncode == 128 + signal.SIGKILL
    assert not oarlock.processes()

    job = oarlock.describe("job")
    assert cause_of(job)["task"] == "worker-1"
    assert tasks_of(job)["worker-1"]["exit"]["signal"] == signal.SIGKILL


def test_killed_warm_interpreter_harms_neither_the_tasks_nor_a_restart(oarlock):
    command, job = start_job(oarlock, "warm", "--max-restarts", 1)
    interpreter = warm_interpreter_pid_of(job)
    os.kill(interpreter, signal.SIGKILL)
    wait_until(lambda: not psutil.pid_exists(interpreter), "the interpreter to be reaped")
    assert all(is_alive(task["pid"]) for task in tasks_of(job).values())

    os.kill(tasks_of(job)["worker-1"]["pid"], signal.SIGKILL)
    command.wait_for("ready 1", count=2)
    announce(oarlock, "finish", attempt=1)
    assert command.wait().returncode == 0
    assert cause_of(oarlock.describe("job"), attempt=0)["task"] == "worker-1"


@both_starts
def test_killed_agent_fails_the_job_as_a_lost_host(oarlock, start):
    command, job = start_job(oarlock, start)
    os.kill(agent_pid_of(job), signal.SIGKILL)
    result = command.wait()
    assert result.returncode != 0
    assert "lost" in result.stderr
    assert not oarlock.processes()
    assert oarlock.describe("job")["state"] == "failed"


@both_starts
def test_killed_agent_is_replaced_under_max_restarts(oarlock, start):
    command, job = start_job(oarlock, start, "--max-restarts", 1)
    first_attempt = [p.pid for p in oarlock.processes() if p.pid != job["controller_pid"]]
    os.kill(agent_pid_of(job), signal.SIGKILL)
    command.wait_for("ready 1", count=2)
    assert not any(map(is_alive, first_attempt))
    announce(oarlock, "finish", attempt=1)
    assert command.wait().returncode == 0


@both_starts
def test_killed_controller_ends_the_job(oarlock, start):
    command, job = start_job(oarlock, start)
    os.kill(job["controller_pid"], signal.SIGKILL)
    assert command.wait().returncode == -signal.SIGKILL
    oarlock.wait_until_no_process_is_left()
    assert [job["state"] for job in oarlock.jobs()] == ["lost"]


@both_starts
def test_killing_the_launchers_process_group_ends_the_job(oarlock, start):
    command, _ = start_job(oarlock, start)
    os.killpg(command.process.pid, signal.SIGKILL)
    command.wait()
    oarlock.wait_until_no_process_is_left()


def test_hangup_ends_the_job(oarlock):
    command, _ = start_job(oarlock, "cold")
    command.signal(signal.SIGHUP)
    assert command.wait().returncode != 0
    oarlock.wait_until_no_process_is_left()


def test_stopped_task_is_still_ended(oarlock):
    command, job = start_job(oarlock, "cold", "--grace", 0.3)
    os.kill(tasks_of(job)["worker-0"]["pid"], signal.SIGSTOP)
    command.signal(signal.SIGINT)
    assert command.wait().returncode == 130
    assert not oarlock.processes()


@pytest.mark.parametrize("processes", [2, 3, 5])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["TERM", "KILL"])
def test_launcher_is_signalled_while_the_job_starts(oarlock, number, processes):
    script = write_gang_script(oarlock, SPAWN_AND_WAIT)
    command = oarlock.start("-w", 8, "--preload", "numpy", script)
    wait_until(lambda: len(oarlock.processes()) >= processes, f"{processes} processes")
    command.signal(number)
    assert command.wait().returncode != 0
    oarlock.wait_until_no_process_is_left()

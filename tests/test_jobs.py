"""`oarlock jobs list`, `describe` and `logs`, and the job folder."""

import stat

import psutil

from support.programs import announce, write_gang_script
from support.records import agent_pid_of, tasks_of
from support.waiting import wait_until


def test_list_is_empty_at_first(oarlock):
    assert oarlock.jobs() == []


def test_list_shows_each_jobs_state(oarlock):
    oarlock.run("-n", "good", "--no-python", "true")
    oarlock.run("-n", "bad", "--no-python", "false", code=1)
    states = {"good": "succeeded", "bad": "failed"}
    assert {job["name"]: job["state"] for job in oarlock.jobs()} == states
    rows = [line.split() for line in oarlock.cli("jobs", "list").stdout.splitlines()]
    for name, state in states.items():
        assert any(name in row and state in row for row in rows)


def test_unnamed_jobs_get_different_names(oarlock):
    commands = [oarlock.start("--no-python", "true") for _ in range(8)]
    assert [command.wait().returncode for command in commands] == [0] * 8
    assert len({job["name"] for job in oarlock.jobs()}) == 8


def test_one_of_several_jobs_gets_a_contested_name(oarlock):
    commands = [oarlock.start("-n", "same", "--no-python", "true") for _ in range(4)]
    assert sorted(command.wait().returncode for command in commands) == [0, 2, 2, 2]
    assert oarlock.describe("same")["state"] == "succeeded"


def test_describe_and_logs_follow_a_running_job(oarlock):
    script = write_gang_script(
        oarlock, "import gang, os; print('pid', os.getpid()); gang.wait_for('finish')"
    )
    command = oarlock.start("-n", "job", "-w", 2, script)
    command.wait_for("pid ", count=2)
    wait_until(lambda: tasks_of(oarlock.describe("job"))["worker-1"]["pid"], "the task's pid")

    job = oarlock.describe("job")
    assert (job["format"], job["name"], job["state"]) == (1, "job", "running")
    assert job["controller_pid"] == command.process.pid
    assert psutil.Process(agent_pid_of(job)).ppid() == command.process.pid
    task = tasks_of(job)["worker-1"]
    assert (task["rank"], task["address"], task["exit"]) == (1, job["cluster"]["worker"][1], None)
    wait_until(lambda: oarlock.logs("job-worker-1") == f"pid {task['pid']}\n", "the task's log")

    announce(oarlock, "finish")
    command.wait()
    job = oarlock.describe("job")
    assert (job["state"], job["exit_code"]) == ("succeeded", 0)
    assert [task["exit"]["code"] for task in tasks_of(job).values()] == [0, 0]


def test_describe_shows_the_cause_as_text(oarlock):
    oarlock.run("-n", "job", oarlock.write("train.py", "raise ValueError('boom')"), code=1)
    text = oarlock.cli("jobs", "describe", "job").stdout
    for word in "failed", "worker-0", "ValueError: boom":
        assert word in text


def test_logs_of_a_job_and_of_a_task(oarlock):
    program = ["--no-python", "sh", "-c", "echo out $RANK; echo err $RANK >&2"]
    oarlock.run("-n", "my-worker-job", "-w", 2, *program)
    assert sorted(oarlock.logs("my-worker-job-worker-1").splitlines()) == ["err 1", "out 1"]
    assert sorted(oarlock.logs("my-worker-job").splitlines()) == [
        f"[worker-{rank}] {stream} {rank}" for rank in (0, 1) for stream in ("err", "out")
    ]


def test_logs_are_kept_for_each_attempt(oarlock):
    script = write_gang_script(oarlock, "import gang; print('try', gang.attempt); exit(1)")
    oarlock.run("-n", "job", "--max-restarts", 1, script, code=1)
    assert oarlock.logs("job-worker-0", "--attempt", 0) == "try 0\n"
    assert oarlock.logs("job-worker-0", "--attempt", 1) == "try 1\n"
    assert "try 1\n" in oarlock.logs("job-worker-0")


def test_job_folder_is_private(oarlock):
    oarlock.run("-n", "job", "--no-python", "true")
    folder = oarlock.home / "jobs/job"
    assert oarlock.describe("job")["folder"] == str(folder)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_damaged_job_does_not_hide_the_others(oarlock):
    for name in "damaged", "whole":
        oarlock.run("-n", name, "--no-python", "true")
    for path in (oarlock.home / "jobs/damaged").iterdir():
        if path.is_file():
            path.write_text("{")
    assert "whole" in [job["name"] for job in oarlock.jobs()]
    result = oarlock.cli("jobs", "describe", "damaged", code=None)
    assert result.returncode in (1, 2)
    assert "damaged" in result.stderr

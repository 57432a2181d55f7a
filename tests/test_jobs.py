"""The `oarlock jobs` commands, and the job folder."""

import json
import stat

import psutil
import pytest

from support.launcher import BINARY
from support.programs import SLEEP, announce, write_gang_script
from support.records import agent_pid_of, tasks_of
from support.submitting import COUNT, finish, submit, wait, wait_for_log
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
    oarlock.cli("jobs", "delete", "damaged")
    assert oarlock.cli("jobs", "list").stderr == ""


def listed(oarlock, *filters):
    return json.loads(oarlock.cli("jobs", "list", "--json", *filters).stdout)


def test_list_filters(oarlock):
    oarlock.run("-n", "a1", "--labels", "team=x", "--no-python", "true")
    oarlock.run("-n", "a2", "--labels", "team=y", "--no-python", "false", code=1)
    oarlock.run("-n", "b1", "--no-python", "true")
    for filters, names in {
        "a*": "a1 a2",
        "--state failed,lost": "a2",
        "--label team": "a1 a2",
        "--label team=x": "a1",
        "--state succeeded --limit 1": "b1",
        "--since 1h": "a1 a2 b1",
        "--since 0s": "",
    }.items():
        assert [job["name"] for job in listed(oarlock, *filters.split())] == names.split(), filters
    assert "succeeded" in oarlock.cli("jobs", "list", "--state", "done", code=2).stderr


def test_list_shows_tasks_by_the_names_that_logs_takes(oarlock):
    script = write_gang_script(oarlock, "import gang; exit(3) if gang.rank == 1 else gang.sleep()")
    wait(oarlock, submit(oarlock, "-n", "job", "-w", 2, script), code=3)
    (job,) = listed(oarlock, "--tasks")
    states = {task["name"]: task["state"] for task in job["task_list"]}
    assert states == {"job-worker-0": "stopped", "job-worker-1": "failed"}
    assert "job-worker-1  failed" in oarlock.cli("jobs", "list", "--tasks").stdout


def test_tail_counts_each_tasks_lines_across_attempts(oarlock):
    program = ["--no-python", "sh", "-c", "seq 100000; printf end"]
    for _ in range(2):
        oarlock.run("-n", "job", "--resume", *program)
    assert oarlock.logs("job-worker-0", "--tail", 2) == "100000\nend"
    assert oarlock.logs("job", "--tail", 1) == "[worker-0] end\n"
    assert oarlock.logs("job", "--tail", 0) == ""
    assert oarlock.logs("job", "--tail", 100_002).startswith("[worker-0] end\n[worker-0] 1\n")
    assert "no attempt 2" in oarlock.cli("jobs", "logs", "job", "--attempt", 2, code=2).stderr


def test_follow_crosses_a_restart_and_ends_with_the_job(oarlock):
    text = "import gang; print('try', gang.attempt); gang.wait_for('go'); exit(1 - gang.attempt)"
    submit(oarlock, "-n", "job", "--max-restarts", 1, write_gang_script(oarlock, text))
    follower = oarlock.spawn(BINARY, "jobs", "logs", "-f", "job-worker-0")
    for attempt in 0, 1:
        follower.wait_for(f"try {attempt}")
        announce(oarlock, "go", attempt)
    assert follower.wait().stdout == "try 0\ntry 1\n"
    events = json.loads(oarlock.cli("jobs", "events", "job", "--json").stdout)
    assert any("restart" in event["message"] for event in events)
    assert events[-1]["message"] in oarlock.cli("jobs", "events", "job").stdout


def test_cancel_stops_a_job_and_accepts_one_that_has_ended(oarlock):
    submit(oarlock, "-n", "job", "-w", 2, oarlock.write("sleep.py", SLEEP))
    assert "running" in oarlock.cli("jobs", "delete", "job", "--force", code=2).stderr
    oarlock.cli("jobs", "cancel", "job")
    assert oarlock.describe("job")["state"] == "cancelled"
    wait(oarlock, "job", code=130)
    assert "already" in oarlock.cli("jobs", "cancel", "job").stderr


def test_forced_cancel_skips_the_grace(oarlock):
    program = ["--program", "sh", "--", "-c", "trap '' TERM; echo ready; sleep 600"]
    submit(oarlock, "-n", "job", "--grace", "1h", *program)
    wait_for_log(oarlock, "job", "ready")
    oarlock.cli("jobs", "cancel", "job", "--force")
    assert oarlock.describe("job")["state"] == "cancelled"


def test_delete_needs_force_for_checkpoints_and_spares_the_job_dir(oarlock):
    kept = oarlock.write("out/model", "weights")
    finish(oarlock, "-n", "plain", "--program", "true")
    finish(oarlock, "-n", "job", "--job-dir", "out", oarlock.write("count.py", COUNT), "--", 1)
    (oarlock.home / "jobs/job/link").symlink_to(kept.parent)
    assert "--force" in oarlock.cli("jobs", "delete", "plain", "job", code=2).stderr
    assert len(oarlock.jobs()) == 2
    oarlock.cli("jobs", "delete", "plain", "job", "--force")
    assert list((oarlock.home / "jobs").iterdir()) == []
    assert kept.read_text() == "weights"


@pytest.mark.parametrize(
    "command", ["describe", "logs", "events", "wait", "cancel", "resume", "delete"]
)
def test_unknown_names_suggest_the_nearest_and_paths_are_no_names(oarlock, command):
    oarlock.run("-n", "census", "--no-python", "true")
    assert "census" in oarlock.cli("jobs", command, "cencus", code=2).stderr
    for path in "..", "../jobs/census", oarlock.home / "jobs/census", "":
        oarlock.cli("jobs", command, path, code=2)
    assert f"oarlock jobs {command} digits" in oarlock.cli("jobs", command, "--help").stdout


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("jo", "jobs"),
        ("jobs de", "describe delete"),
        ("jobs logs cen", "census"),
        ("jobs submit --scale", "--scale-tier"),
        ("run --max-r", "--max-restarts"),
    ],
)
def test_bash_completion(oarlock, typed, offered):
    oarlock.run("-n", "census", "--no-python", "true")
    script = """
        source <(oarlock completion bash)
        COMP_WORDS=(oarlock "$@") COMP_CWORD=$#
        _oarlock
        echo "${COMPREPLY[@]}"
        """
    assert oarlock.spawn("bash", "-c", script, "-", *typed.split()).wait().stdout == f"{offered}\n"

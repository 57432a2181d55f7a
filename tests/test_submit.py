"""`oarlock jobs submit` and `resume`: detaching, arguments, and the code as submitted."""

import json
import os
import shutil
import signal

import pytest

from support.command import Terminal
from support.launcher import BINARY
from support.programs import SLEEP, announce, write_gang_script
from support.submitting import (
    COUNT,
    SHOW,
    finish,
    output,
    refusal,
    shown,
    submit,
    wait,
    wait_for_log,
)
from support.waiting import wait_until

AWKWARD = ["two words", "it's", '"quoted"', "$HOME", "`id`", "", "--", "-n", "a\nb", "é;*", "\\"]


def test_command_substitution_returns_while_the_job_runs(oarlock):
    write_gang_script(oarlock, "import gang; gang.wait_for('finish')")
    line = 'echo "<$(oarlock jobs submit -n job train.py 7>&1)>"'
    assert oarlock.spawn("sh", "-c", line).wait().stdout == "<job>\n"
    assert oarlock.describe("job")["state"] in ("reserving", "running")
    announce(oarlock, "finish")
    wait(oarlock, "job")


def test_job_survives_its_terminal(oarlock):
    write_gang_script(oarlock, "import gang; gang.wait_for('finish'); print('alive')")
    line = "oarlock jobs submit -n job train.py; exec sleep 600"
    terminal = Terminal(["sh", "-c", line], cwd=oarlock.cwd, env=oarlock.env)
    terminal.wait_for("submitted job")
    terminal.close()
    assert terminal.process.wait() == -signal.SIGHUP
    announce(oarlock, "finish")
    wait(oarlock, "job")
    assert oarlock.logs("job-worker-0") == "alive\n"


def test_arguments_arrive_untouched(oarlock):
    finish(oarlock, "-n", "job", oarlock.write("show.py", SHOW), "--", *AWKWARD)
    assert shown(oarlock, "job-worker-0")["args"] == AWKWARD


def test_arguments_as_one_string_are_split_but_not_expanded(oarlock):
    text = r"""--a 'b c' "$HOME \"d\"" e\ f '' *"""
    finish(oarlock, "-n", "job", oarlock.write("show.py", SHOW), "-a", text)
    assert shown(oarlock, "job-worker-0")["args"] == ["--a", "b c", '$HOME "d"', "e f", "", "*"]


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ([], "no program"),
        (["missing.py"], "missing.py"),
        (["train.py", "extra"], "after --"),
        (["train.py", "-a", "x", "--", "y"], "not both"),
        (["train.py", "-a", "'open"], "not closed"),
        (["train.py", "-n", "../outside"], "../outside"),
        (["train.py", "--wokers", 2], "--workers"),
        (["training"], "name"),
    ],
)
def test_mistakes_are_refused(oarlock, args, said):
    oarlock.write("train.py", "")
    assert said in refusal(oarlock, *args)


def test_json_names_the_job(oarlock):
    job = json.loads(submit(oarlock, "--json", "-w", 2, "--program", "true"))
    assert (job["tasks"], job["folder"]) == (2, str(oarlock.home / "jobs" / job["name"]))
    wait(oarlock, job["name"])


def test_one_submission_of_a_name_wins(oarlock):
    words = [BINARY, "jobs", "submit", "-n", "same", "--program", "echo", "--"]
    commands = [oarlock.spawn(*words, index) for index in range(4)]
    codes = [command.wait().returncode for command in commands]
    assert sorted(codes) == [0, 2, 2, 2]
    wait(oarlock, "same")
    assert oarlock.logs("same-worker-0") == f"{codes.index(0)}\n"


@pytest.mark.parametrize(("flag", "code"), [("--stream-logs", 1), ("-W", 7)])
def test_waiting_flags_end_with_a_failed_job(oarlock, flag, code):
    script = oarlock.write("train.py", "print('hello'); exit(7)")
    result = oarlock.cli("jobs", "submit", flag, script, code=code)
    assert ("[worker-0] hello" in result.stdout) == (flag == "--stream-logs")
    assert "failed" in result.stderr


def test_interrupting_the_stream_leaves_the_job_running(oarlock):
    write_gang_script(oarlock, "import gang; print('ready'); gang.wait_for('finish')")
    command = oarlock.spawn(BINARY, "jobs", "submit", "-n", "job", "--stream-logs", "train.py")
    command.wait_for("ready")
    os.killpg(command.process.pid, signal.SIGINT)
    command.wait()
    announce(oarlock, "finish")
    wait(oarlock, "job")


def test_lost_job_resumes_with_the_code_as_submitted(oarlock):
    script = oarlock.write("src/count.py", COUNT)
    submit(oarlock, "-n", "job", script, "--", 2, "stay")
    wait_for_log(oarlock, "job", "ready")
    os.kill(oarlock.describe("job")["controller_pid"], signal.SIGKILL)
    assert "lost" in wait(oarlock, "job", code=1).stderr
    oarlock.wait_until_no_process_is_left()
    assert oarlock.jobs()[0]["state"] == "lost"

    shutil.rmtree(script.parent)
    oarlock.cli("jobs", "resume", "job", "-W", "-w", 2, "--", 3)
    assert oarlock.logs("job-worker-1") == "from 2\n"
    assert oarlock.describe("job")["state"] == "succeeded"


def test_resume_keeps_options_and_folder_and_needs_the_secret_again(oarlock):
    script = oarlock.write("train.py", "import os; print(*map(os.getenv, 'AB'), os.getcwd())")
    finish(oarlock, "-n", "job", "--env", "A=1", "--env", "B", script, env={"B": "hidden"})
    assert "hidden" not in (oarlock.home / "jobs/job/job.json").read_text()
    assert "--env B" in oarlock.cli("jobs", "resume", "job", code=2).stderr
    elsewhere = ["env", "-C", "/", BINARY, "jobs", "resume", "job", "-W"]
    assert oarlock.spawn(*elsewhere, env={"B": "new"}).wait().returncode == 0
    assert oarlock.logs("job-worker-0", "--attempt", 1) == f"1 new {oarlock.cwd}\n"


def test_resume_refuses_a_running_job_and_a_new_name(oarlock):
    submit(oarlock, "-n", "job", oarlock.write("sleep.py", SLEEP))
    assert "running" in oarlock.cli("jobs", "resume", "job", code=2).stderr
    oarlock.cli("jobs", "cancel", "job")
    assert "keeps its name" in oarlock.cli("jobs", "resume", "job", "-n", "new", code=2).stderr


def test_resume_with_a_script_takes_the_new_code(oarlock):
    assert output(oarlock, "-n", "job", oarlock.write("train.py", "print('old')")) == "old\n"
    oarlock.write("train.py", "print('new')")
    oarlock.cli("jobs", "resume", "job", "-W", "--script", "train.py")
    assert oarlock.logs("job-worker-0") == "old\nnew\n"


def test_time_limit_cancels_the_job(oarlock):
    submit(oarlock, "-n", "job", "--time-limit", "0.1s", "--program", "sleep", "--", 600)
    wait_until(lambda: oarlock.describe("job")["state"] == "cancelled", "the time limit")

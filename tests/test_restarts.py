"""Restarting the gang after a failure."""

import pytest

from support.programs import write_gang_script
from support.records import cause_of

FAILURES = {
    "exception": "raise ValueError",
    "exit": "sys.exit(3)",
    "signal": "os.kill(os.getpid(), 9)",
}


@pytest.mark.parametrize("failure", FAILURES.values(), ids=FAILURES)
def test_whole_gang_restarts_after_any_failure(oarlock, failure):
    script = write_gang_script(
        oarlock,
        f"""
        import gang, os, sys
        print("attempt", gang.attempt, "of", os.environ["TORCHELASTIC_MAX_RESTARTS"])
        gang.announce(f"printed-{{gang.rank}}")
        if gang.attempt < 2:
            if gang.rank == 0:
                gang.sleep()
            gang.wait_for("printed-0")
            {failure}
        """,
    )
    result = oarlock.run("-n", "job", "-w", 2, "--max-restarts", 2, script)
    attempts = [f"attempt {number} of 2" for number in range(3)]
    assert result.lines("worker-0") == result.lines("worker-1") == attempts

    job = oarlock.describe("job")
    assert job["state"] == "succeeded"
    assert [attempt["number"] for attempt in job["attempts"]] == [0, 1, 2]
    assert [cause_of(job, number)["task"] for number in (0, 1)] == ["worker-1"] * 2
    assert job["attempts"][2]["failure"] is None


@pytest.mark.parametrize("options", [[], ["--max-restarts", 0]], ids=["default", "zero"])
@pytest.mark.parametrize("failure", FAILURES.values(), ids=FAILURES)
def test_script_without_checkpoints_is_not_restarted_unasked(oarlock, options, failure):
    script = oarlock.write("train.py", f"import os, sys\nprint('started')\n{failure}")
    result = oarlock.run(*options, script, code=None)
    assert result.returncode != 0
    assert result.lines("worker-0") == ["started"]


def test_job_fails_with_the_last_cause_when_restarts_run_out(oarlock):
    script = write_gang_script(oarlock, "import gang, sys; sys.exit(10 + gang.attempt)")
    oarlock.run("-n", "job", "--max-restarts", 3, script, code=13)
    assert len(oarlock.describe("job")["attempts"]) == 4


def test_bad_import_gives_one_traceback_on_the_last_screen(oarlock):
    script = oarlock.write("train.py", "import no_such_library")
    result = oarlock.run("-w", 4, "--max-restarts", 10, script, code=1)
    assert result.stderr.count("Traceback") == 1
    last_screen = "\n".join(result.stderr.splitlines()[-24:])
    assert "Traceback" in last_screen
    assert "No module named 'no_such_library'" in last_screen


def test_every_descendant_is_gone_before_the_next_attempt(oarlock):
    script = write_gang_script(
        oarlock,
        """
        import gang, os, pathlib, subprocess, sys
        pids = pathlib.Path("pids")
        if gang.attempt == 0:
            sleepers = '''
                trap '' TERM
                sleep 600 & echo $!
                setsid sleep 600 & echo $!
            '''
            subprocess.run(["sh", "-c", sleepers], stdout=pids.open("w"))
            sys.exit(1)
        print([os.path.exists(f"/proc/{pid}") for pid in pids.read_text().split()])
        """,
    )
    result = oarlock.run("--max-restarts", 1, "--grace", 0.3, script)
    assert result.lines("worker-0") == ["[False, False]"]

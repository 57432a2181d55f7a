"""Tasks' output on the terminal and in the logs, and standard input."""

import re
import signal

from support.launcher import BINARY
from support.programs import announce, write_gang_script


def test_output_goes_to_the_matching_stream_behind_a_prefix(oarlock):
    result = oarlock.run("-w", 2, "--no-python", "sh", "-c", "echo out; echo err >&2")
    assert sorted(result.stdout.splitlines()) == ["[worker-0] out", "[worker-1] out"]
    assert {"[worker-0] err", "[worker-1] err"} <= set(result.stderr.splitlines())
    assert "] out" not in result.stderr


def test_flood_is_kept_whole_and_in_order(oarlock):
    oarlock.run("-n", "flood", "-w", 3, "--no-python", "seq", 200_000)
    expected = [str(number) for number in range(1, 200_001)]
    for task in range(3):
        assert oarlock.logs(f"flood-worker-{task}").splitlines() == expected


def test_slow_reader_loses_nothing(oarlock):
    pipeline = f"{BINARY} run -w 2 --no-python seq 100000 | (sleep 1; cat)"
    result = oarlock.spawn("sh", "-c", pipeline).wait()
    # A line that arrives in two parts may be shown as two, if the other task prints in between.
    expected = "".join(str(number) for number in range(1, 100_001))
    assert ["".join(result.lines(f"worker-{rank}")) == expected for rank in range(2)] == [True] * 2


def test_lines_of_different_tasks_never_run_together(oarlock):
    script = write_gang_script(
        oarlock,
        """
        import gang, os
        for _ in range(500):
            for _ in range(10):
                os.write(1, "abcd"[gang.rank].encode() * 7)
            os.write(1, b"\\n")
        """,
    )
    result = oarlock.run("-w", 4, script)
    shown = [result.lines(f"worker-{rank}") for rank in range(4)]
    assert ["".join(lines) for lines in shown] == [letter * 35_000 for letter in "abcd"]
    assert sum(map(len, shown)) == len(result.stdout.splitlines())


def test_line_of_a_task_that_is_held_up_is_not_cut_by_anothers(oarlock):
    """Rank 0 stays runnable, as when it waits for a core, for longer than a prompt is held."""
    script = write_gang_script(
        oarlock,
        """
        import gang, os, time
        if gang.rank == 0:
            gang.wait_for("chatting")
            os.write(1, b"loss ")
            start = time.monotonic()
            while time.monotonic() < start + 0.2:
                pass
            os.write(1, b"0.5\\n")
            gang.announce("done")
        while not os.path.exists("done.0"):
            print("chatter")
            gang.announce("chatting")
            time.sleep(0.01)
        """,
    )
    assert oarlock.run("-w", 2, script).lines("worker-0") == ["loss 0.5"]


def test_partial_line_shows_while_the_task_runs(oarlock):
    script = write_gang_script(
        oarlock,
        """
        import gang
        if gang.rank == 0:
            print("progress 50%", end="")
        gang.wait_for("seen")
        if gang.rank == 1:
            print("another line")
        """,
    )
    job = oarlock.start("-w", 2, script)
    job.wait_for("[worker-0] progress 50%")
    announce(oarlock, "seen")
    assert job.wait().stdout.splitlines() == ["[worker-0] progress 50%", "[worker-1] another line"]


def test_last_words_are_kept_when_a_task_dies_abruptly(oarlock):
    script = oarlock.write(
        "train.py",
        """
        import os, signal, sys
        print("whole line", file=sys.stderr)
        print("no newline", end="", file=sys.stderr)
        os.kill(os.getpid(), signal.SIGKILL)
        """,
    )
    result = oarlock.run("-n", "abrupt", script, code=128 + signal.SIGKILL)
    assert oarlock.logs("abrupt-worker-0").startswith("whole line\nno newline")
    assert re.search(r"no newline\n(.*\n)*oarlock: .*SIGKILL", result.stderr)


def test_log_keeps_bytes_that_are_not_text(oarlock):
    script = oarlock.write("train.py", "import os; os.write(1, bytes(range(256)) * 4096)")
    oarlock.run("-n", "binary", script)
    log = oarlock.home / "jobs/binary/logs/attempt-0/worker-0.log"
    assert log.read_bytes() == bytes(range(256)) * 4096


def test_job_ends_cleanly_when_its_reader_goes_away(oarlock):
    pipeline = f"{BINARY} run -n piped --no-python seq 300000 | head -n 1"
    assert oarlock.spawn("sh", "-c", pipeline).wait().stdout == "[worker-0] 1\n"
    assert oarlock.describe("piped")["state"] not in ("running", "lost")


def test_only_rank_zero_gets_standard_input(oarlock):
    script = oarlock.write("train.py", "import sys; print(repr(sys.stdin.read()))")
    result = oarlock.run("-w", 2, script, input="one\ntwo\n")
    assert result.lines("worker-0") == [repr("one\ntwo\n")]
    assert result.lines("worker-1") == [repr("")]


def test_debugger_in_rank_zero_continues_and_quits(oarlock):
    script = write_gang_script(
        oarlock,
        """
        import gang
        for step in range(2):
            if gang.rank == 0:
                breakpoint()
                print("after step", step)
        gang.sleep()
        """,
    )
    terminal = oarlock.start_on_terminal("-w", 2, script)
    terminal.wait_for("(Pdb) ")
    terminal.type("p 6000 + 789\n")
    terminal.wait_for("6789")
    terminal.type("continue\n")
    terminal.wait_for("after step 0")
    terminal.wait_for("(Pdb) ", count=3)
    terminal.type("quit\n")
    assert terminal.wait() == 1
    assert "BdbQuit" in terminal.screen

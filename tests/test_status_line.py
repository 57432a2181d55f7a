"""The live line that `oarlock run` keeps at the foot of a terminal."""

import re

from support.inside_the_loop import write_script
from support.programs import announce
from support.waiting import wait_until

TRAIN = """
    for step in range(1, 6):
        oarlock.report(step=step * 10, loss=gang.rank + 1 / step, **{"long" * 30: 1, "a\\nb": 2})
        oarlock.save_checkpoint(step=step)
        oarlock.wait_for_checkpoint()
    print("trained")
    gang.wait_for("seen")
    print("done")
"""
ERASE = "\r\033[K"


def statuses(terminal):
    return re.findall(r"\033\[7m(.*?)\033\[0m", terminal.screen, re.DOTALL)


def test_line_shows_rank_zeros_progress_and_leaves_no_trace(oarlock):
    terminal = oarlock.start_on_terminal("-w", 2, write_script(oarlock, TRAIN))
    latest = r"running \| step 50 \| [\d.]+ steps/s \| checkpoint 5 \| loss 0\.2 \| a\?b 2"
    wait_until(lambda: any(re.fullmatch(latest, line) for line in statuses(terminal)), "the line")
    announce(oarlock, "seen")
    assert terminal.wait() == 0

    assert all(len(line) < 80 for line in statuses(terminal))
    left = [line.rpartition(ERASE)[2] for line in terminal.screen.split("\n")]
    assert not any("\033" in line for line in left)
    assert {"[worker-0] trained", "[worker-0] done", "[worker-1] done"} <= set(left)


def test_dumb_terminal_and_file_get_no_line(oarlock):
    script = write_script(oarlock, TRAIN + "    time.sleep(0.3)")
    announce(oarlock, "seen")
    terminal = oarlock.start_on_terminal(script, env={"TERM": "dumb"})
    assert terminal.wait() == 0
    result = oarlock.run(script)
    assert "\033" not in terminal.screen + result.stdout + result.stderr


def test_line_does_not_overwrite_a_progress_bar(oarlock):
    script = """
        print("50%", end="")
        for step in range(30):
            oarlock.report(loss=step)
            time.sleep(0.01)
        print(" 100%")
    """
    terminal = oarlock.start_on_terminal(write_script(oarlock, script))
    assert terminal.wait() == 0
    assert "[worker-0] 50% 100%\n" in terminal.screen

"""Completion in zsh and fish, as each shell itself does it."""

import pytest

from support.command import Terminal

CASES = pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("jo", "jobs"),
        ("jobs desc", "describe"),
        ("jobs logs ", "census"),
        ("run -w 2 --max-res", "--max-restarts"),
        ("run tra", "train.py"),
    ],
)


@pytest.fixture(autouse=True)
def job_and_script(oarlock):
    oarlock.env["HOME"] = str(oarlock.cwd.parent)
    oarlock.run("-n", "census", "--no-python", "true")
    oarlock.write("train.py", "")


@CASES
def test_fish(oarlock, typed, offered):
    script = "oarlock completion fish | source; complete --do-complete $argv[1]"
    result = oarlock.spawn("fish", "--no-config", "-c", script, f"oarlock {typed}").wait()
    assert (offered in result.stdout.split(), result.stderr) == (True, "")


@CASES
def test_zsh(oarlock, typed, offered):
    # The line is printed, in place of being run, once Tab has done its work.
    oarlock.write(
        "../.zshrc",
        """
        autoload -U compinit; compinit -u -D
        source <(oarlock completion zsh)
        show() { print -r -- "<${BUFFER% }>"; exit }
        zle -N accept-line show
        PS1="ready "
        """,
    )
    terminal = Terminal(["zsh", "--no-globalrcs"], cwd=oarlock.cwd, env=oarlock.env)
    try:
        terminal.wait_for("ready ")
        terminal.type(f"oarlock {typed}\t\r")
        terminal.wait()
        assert f"<oarlock {typed[: typed.rfind(' ') + 1]}{offered}>" in terminal.screen
    finally:
        terminal.process.kill()
        terminal.close()

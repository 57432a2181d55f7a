"""Whole commands, timed from start to end."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from harness import Comparison, Figures, medians, timed
from job import TIMEOUT


class Shell:
    """Runs commands in one scratch folder, and drops their output."""

    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)

    def run(self, *command: object) -> None:
        # With a pipe to wait on, `timeout` does not make Python poll.
        ended = subprocess.run(
            [str(word) for word in command],
            cwd=self.folder,
            env=os.environ | {"OARLOCK_HOME": str(self.folder), "TMPDIR": str(self.folder)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            timeout=TIMEOUT,
        )
        if ended.returncode != 0:
            raise RuntimeError(f"{command} failed:\n{ended.stderr[-4000:]}")

    def timed(self, *command: object) -> Callable[[], Figures]:
        return timed(self.run, *command)

    def compare(
        self, repeats: int, what: str, ours: list[object], peer: str, theirs: list[object]
    ) -> Comparison:
        costs = medians(what, repeats, self.timed(*ours), self.timed(*theirs))
        return Comparison(what, "ms", costs[0]["ms"], peer, costs[1]["ms"])

"""A launcher's command, run in a scratch folder and watched from outside."""

import contextlib
import os
import re
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

OARLOCK = [str(Path(sys.executable).with_name("oarlock")), "run"]
TIMEOUT = 180
MIB = 2**20


class Job:
    def __init__(self, process: subprocess.Popen[bytes], started: float) -> None:
        self._process = process
        self._started = started
        self._unread = ""

    def elapsed(self) -> float:
        """Seconds since the command was given."""
        return time.perf_counter() - self._started

    def expect(self, pattern: str) -> re.Match[str]:
        """Waits for the next match in the output, and skips what precedes it."""
        while not (match := re.search(pattern, self._unread)):
            if not self._read():
                raise RuntimeError(f"{self._process.args} never printed {pattern!r}:\n{self._tail}")
        self._unread = self._unread[match.end() :]
        return match

    def finish(self) -> None:
        while self._read():
            pass
        if self._process.wait() != 0:
            raise RuntimeError(f"{self._process.args} failed:\n{self._tail}")

    def launcher_memory(self) -> float:
        """Resident MiB of torchrun's process, or of Oarlock's controller and agent."""
        launcher = psutil.Process(self._process.pid)
        agents = [child for child in launcher.children() if child.name().startswith("oarlock")]
        return sum(process.memory_info().rss for process in [launcher, *agents]) / MIB

    def total_memory(self) -> float:
        """MiB of every process, the warm interpreter included. A shared page counts once."""
        launcher = psutil.Process(self._process.pid)
        processes = [launcher, *launcher.children(recursive=True)]
        return sum(process.memory_full_info().pss for process in processes) / MIB

    @property
    def _tail(self) -> str:
        return self._unread[-4000:]

    def _read(self) -> bool:
        """False at the end of the output."""
        output = self._process.stdout.fileno()
        if not select.select([output], [], [], max(0, TIMEOUT - self.elapsed()))[0]:
            raise TimeoutError(f"{self._process.args} hung:\n{self._tail}")
        chunk = os.read(output, 1 << 16)
        self._unread += chunk.decode(errors="replace")
        return bool(chunk)


@contextlib.contextmanager
def running(command: Sequence[object], place: str = "", **variables: str) -> Iterator[Job]:
    """Starts the command, and stops it on leaving. `place` is by default a new folder."""
    with contextlib.nullcontext(place) if place else tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        process = subprocess.Popen(
            [str(word) for word in command],
            cwd=folder,
            env=os.environ | {"OARLOCK_HOME": folder, "TMPDIR": folder} | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        try:
            yield Job(process, started)
        finally:
            process.terminate()
            process.communicate(timeout=TIMEOUT)

"""The `oarlock jobs` commands: submitting, listing many jobs, and the tail of a large log."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import NEARLY, Comparison, Figures, medians, timed
from job import MIB, OARLOCK, TIMEOUT


class Home:
    """A scratch OARLOCK_HOME that starts with one finished job, named `first`."""

    def __init__(self, folder: Path) -> None:
        self.work = folder / "work"
        self.work.mkdir(parents=True)
        self._folder = folder
        (self.work / "train.py").write_text("print('done')\n")
        self.submit("-n", "first")

    def jobs(self, *words: str) -> str:
        variables = {"OARLOCK_HOME": str(self._folder), "PIP_NO_INDEX": "1"}
        return subprocess.run(
            [OARLOCK[0], "jobs", *words],
            cwd=self.work,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            check=True,
            timeout=TIMEOUT,
        ).stdout

    def submit(self, *options: str) -> Figures:
        started = time.perf_counter()
        name = self.jobs("submit", *options, "train.py").strip()
        returned = time.perf_counter()
        self.jobs("wait", name)
        return {"ms": 1000 * (returned - started), "to end": time.perf_counter() - started}

    def fill(self, count: int) -> None:
        first = self._folder / "jobs/first"
        for index in range(1, count):
            copy = first.with_name(f"job-{index}")
            copy.mkdir()
            for name in "job.json", "lock":
                shutil.copy(first / name, copy)
        if len(self.jobs("list").splitlines()) != count + 1:
            raise RuntimeError(f"`jobs list` does not show all {count} jobs")

    def grow_log(self, mebibytes: int) -> None:
        block = (b"x" * 63 + b"\n") * (MIB // 64)
        with open(self._folder / "jobs/first/logs/attempt-0/worker-0.log", "wb") as log:
            for _ in range(mebibytes):
                log.write(block)
            os.fsync(log.fileno())

    def forget_environments(self) -> None:
        shutil.rmtree(self._folder / "environments", ignore_errors=True)


def _commands(scratch: Path, repeats: int) -> Iterator[Comparison]:
    empty, thousand, many = (Home(scratch / name) for name in ("empty", "thousand", "many"))
    thousand.fill(1000)
    many.fill(10_000)
    ray, submit, short, long = (
        figures["ms"]
        for figures in medians(
            "submit and list",
            repeats,
            timed(subprocess.check_call, [sys.executable, "-c", "import ray"]),
            empty.submit,
            timed(thousand.jobs, "list"),
            timed(many.jobs, "list"),
        )
    )
    yield Comparison("submit returns", "ms", submit, "*import ray*", ray, 1)
    yield Comparison("list 1,000 jobs", "ms", short, "*import ray*", ray, 1)
    yield Comparison("list 10,000 jobs", "ms", long, "*ten lists of 1,000*", 10 * short, NEARLY)


def _tail(scratch: Path, repeats: int) -> Comparison:
    homes = Home(scratch / "small"), Home(scratch / "large")
    for home, mebibytes in zip(homes, (1, 1024), strict=True):
        home.grow_log(mebibytes)
    tails = (timed(home.jobs, "logs", "first", "--tail", "100") for home in homes)
    small, large = medians("logs --tail", 10 * repeats, *tails)
    return Comparison("logs --tail of 1 GiB", "ms", large["ms"], "*of 1 MiB*", small["ms"], NEARLY)


def _requirements(scratch: Path, repeats: int) -> Comparison:
    home = Home(scratch / "requirements")
    with zipfile.ZipFile(home.work / "empty-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(
            "empty-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: empty\nVersion: 1"
        )
        wheel.writestr("empty-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("empty-1.dist-info/RECORD", "")
    (home.work / "requirements.txt").write_text("./empty-1-py3-none-any.whl\n")
    again = partial(home.submit, "--requirements", "requirements.txt")

    def afresh() -> Figures:
        home.forget_environments()
        return again()

    first, second = (each["to end"] for each in medians("requirements", repeats, afresh, again))
    return Comparison("second job with the same requirements", "s", second, "*the first*", first)


def measure(repeats: int) -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as folder:
        yield from _commands(Path(folder), repeats)
        yield _tail(Path(folder), repeats)
        yield _requirements(Path(folder), repeats)

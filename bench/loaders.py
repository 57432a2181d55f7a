"""Prepared loaders beside bare ones, and their resume beside torchdata's."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import Comparison, Figures, medians
from job import OARLOCK, running

PROGRAM = Path(__file__).with_name("programs") / "loading.py"
RESUME = "resume at batch 100,000"


def measure(repeats: int) -> Iterator[Comparison]:
    def run() -> Figures:
        with (
            tempfile.TemporaryDirectory() as home,
            running([*OARLOCK, PROGRAM], OARLOCK_HOME=home) as job,
        ):
            figures: Figures = json.loads(job.expect(r"figures (.*)\n")[1])
            job.finish()
        return figures

    (figures,) = medians("loaders", repeats, run)
    for what in (name for name in figures if f"{name}, peer" in figures):
        ours, theirs = figures[what], figures[f"{what}, peer"]
        if what == RESUME:
            yield Comparison(what, "ms", ours, "StatefulDataLoader", theirs, 2)
        else:
            yield Comparison(what, "us/batch", ours, "*the bare loader*", theirs, 0.97)

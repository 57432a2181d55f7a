"""What every benchmark shares: interleaved repeats, medians and the table of results."""

import os
import platform
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import psutil

Figures = dict[str, float]

REPORTED_PACKAGES = ("torch", "tensorflow", "ray", "pyarrow")
# Growth within this factor of the ideal is noise.
NEARLY = 0.8


@dataclass(frozen=True)
class Comparison:
    """Two costs, so lower is better. The target is the least acceptable `theirs / ours`.

    A peer in asterisks is a yardstick, not a rival: a physical floor, or Oarlock at another size.
    """

    what: str
    unit: str
    ours: float
    peer: str
    theirs: float
    target: float | None = None

    def cells(self) -> list[str]:
        ratio = self.theirs / self.ours
        verdict = ""
        if self.target is not None:
            verdict = f"{self.target:g}x, {'met' if ratio >= self.target else '**missed**'}"
        ours, theirs = (f"{_rounded(cost)} {self.unit}" for cost in (self.ours, self.theirs))
        return [self.what, ours, self.peer, theirs, f"{ratio:.{1 if ratio >= 1 else 2}f}x", verdict]


def medians(what: str, repeats: int, *contenders: Callable[[], Figures]) -> list[Figures]:
    """Each contender's median figures. They take turns, so drift in the machine hits all alike."""
    print(f"measuring {what}", file=sys.stderr)
    rounds = [[contender() for contender in contenders] for _ in range(repeats)]
    return [
        {name: statistics.median(run[name] for run in runs) for name in runs[0]}
        for runs in zip(*rounds, strict=True)
    ]


def timed(action: Callable[..., object], *arguments: object) -> Callable[[], Figures]:
    """A contender whose one figure is "ms"."""

    def contender() -> Figures:
        started = time.perf_counter()
        action(*arguments)
        return {"ms": 1000 * (time.perf_counter() - started)}

    return contender


def format_table(comparisons: Iterable[Comparison]) -> str:
    header = ["Measure", "Oarlock", "Against", "Its figure", "Ratio", "Target"]
    rows = [header, ["---"] * len(header), *(comparison.cells() for comparison in comparisons)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    distributions = metadata.packages_distributions()
    versions = ", ".join(
        f"{package} {metadata.version(distributions[package][0])}" for package in REPORTED_PACKAGES
    )
    kernel = platform.release().partition("-")[0]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Linux {kernel}.\n"
        f"Python {platform.python_version()}, {versions}."
    )


def _rounded(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"

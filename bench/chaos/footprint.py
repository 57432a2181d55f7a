"""What a long-lived process holds, sampled between faults."""

import re
import statistics
from dataclasses import dataclass, field
from pathlib import Path

import psutil

MOST_GROWTH_MIB = 1
# A sample may fall in the middle of a save, which holds a few descriptors and threads.
MOST_MORE_HANDLES = 8


@dataclass
class Footprint:
    name: str
    process: psutil.Process
    mebibytes: list[float] = field(default_factory=list)
    handles: list[int] = field(default_factory=list)

    def sample(self) -> None:
        """Pages of the program's own file are left out: they come in as code first runs."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        sizes = re.findall(r"^Rss(?:Anon|Shmem):\s*(\d+) kB", status, re.MULTILINE)
        self.mebibytes.append(sum(map(int, sizes)) / 1024)
        self.handles.append(self.process.num_fds() + self.process.num_threads())

    def check_that_it_is_flat(self) -> None:
        early, late = early_and_late(self.mebibytes)
        assert late - early <= MOST_GROWTH_MIB, f"{self.name} grew, in MiB: {self.mebibytes}"
        early, late = early_and_late(self.handles)
        assert late - early <= MOST_MORE_HANDLES, f"{self.name} leaks handles: {self.handles}"


def early_and_late(samples: list[float]) -> tuple[float, float]:
    """The medians of the first and the last quarter."""
    count = max(len(samples) // 4, 1)
    return statistics.median(samples[:count]), statistics.median(samples[-count:])

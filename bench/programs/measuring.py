"""What the programs that time saves, reports and collectives share."""

import json
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path


def milliseconds(work: Callable[[], object]) -> float:
    """Freeing what `work` returns is not counted."""
    started = time.perf_counter()
    _result = work()
    return (time.perf_counter() - started) * 1000


def microseconds_a_call(call: Callable[[], object], burst: int, runs: int) -> float:
    """The median of several bursts."""

    def work() -> None:
        for _ in range(burst):
            call()

    return statistics.median(milliseconds(work) for _ in range(runs)) * 1000 / burst


def burst_for(size: int) -> int:
    """How many all-reduces of so many bytes to time together."""
    return min(max(2**24 // size, 1), 200)


def best_load(load: Callable[[], object], uncached: Path | None = None) -> float:
    """The better of two, since a virtual machine is slow to give out memory for the first time."""
    times = []
    for _ in range(2):
        if uncached:
            drop_from_cache(uncached)
        times.append(milliseconds(load))
    return min(times)


def drop_from_cache(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def publish(figures: dict[str, float]) -> None:
    print("figures", json.dumps(figures), flush=True)

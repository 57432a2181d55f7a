"""Progress while a rank is killed every ten seconds, and what reports and saves cost with no fault.

A rate is given as the time for each step that was kept, so work done twice counts against it.
"""

import math
import os
import signal
from collections.abc import Iterator
from functools import partial

from checkpoints import figures_of
from harness import Comparison, Figures, medians
from job import OARLOCK, Job, running
from launch import PROGRAMS, TORCHRUN, TORCHRUN_VARIABLES

WORKERS = 4
PERIOD = 10
KILLS = 3
WARM_UP_STEPS = 35
LOOP = ["--nproc-per-node", WORKERS, "--max-restarts", KILLS, PROGRAMS / "goodput_loop.py"]


def measure(repeats: int) -> Iterator[Comparison]:
    ours = [*OARLOCK, "--keep", 2, *LOOP]
    batch_size = figures_of(*ours, "calibrate")["batch size"]
    what = f"DDP, {WORKERS} workers, 20 MB saved every 10 steps"
    calm, oarlock, torchrun = medians(
        f"{what}, batches of {batch_size}",
        repeats,
        partial(figures_of, *ours, "overhead", batch_size),
        partial(time_progress, [*ours, "oarlock", batch_size]),
        partial(time_progress, [*TORCHRUN, *LOOP, "torch", batch_size]),
    )
    yield Comparison(
        f"{what}: a step", "ms", calm["with"], "*no reports or saves*", calm["without"], 0.971
    )
    stormy = f"{what}: a step, with a kill every {PERIOD} s"
    yield Comparison(stormy, "ms", oarlock["killed"], "*no kills*", oarlock["calm"], 0.9)
    yield Comparison(stormy, "ms", oarlock["killed"], "torchrun", torchrun["killed"], 2)
    yield from compare_saving_always(repeats, batch_size)


def compare_saving_always(repeats: int, batch_size: float) -> Iterator[Comparison]:
    what = f"the same, saved to memory at every step: a step, with a kill every {PERIOD} s"
    always, bare = medians(
        what,
        repeats,
        partial(time_progress, [*OARLOCK, "--persist-every", "1m", *LOOP, "always", batch_size]),
        partial(time_progress, [*OARLOCK, *LOOP, "bare", batch_size], kills=0),
    )
    yield Comparison(what, "ms", always["killed"], "*no kills*", always["calm"])
    yield Comparison(
        what, "ms", always["killed"], "*no kills, reports or saves*", bare["calm"], 0.98
    )


class Progress:
    """Follows what the loop prints."""

    def __init__(self, job: Job) -> None:
        self.job, self.step, self.pids = job, 0, {}

    def await_step(self) -> None:
        while (match := self.job.expect(r"rank (\d+) has pid (\d+)\n|step (\d+)\n"))[1]:
            self.pids[int(match[1])] = int(match[2])
        self.step = int(match[3])

    def time_period(self) -> tuple[float, int]:
        """The seconds that passed, and the steps gained."""
        started, first = self.job.elapsed(), self.step
        while self.job.elapsed() < started + PERIOD:
            self.await_step()
        return self.job.elapsed() - started, self.step - first


def time_progress(command: list[object], kills: int = KILLS) -> Figures:
    with running(command, **TORCHRUN_VARIABLES) as job:
        progress = Progress(job)
        while progress.step < WARM_UP_STEPS:
            progress.await_step()
        periods = {"calm": [progress.time_period()], "killed": []}
        for kill in range(kills):
            victim = progress.pids[rank := (kill + 1) % WORKERS]
            os.kill(victim, signal.SIGKILL)
            periods["killed"].append(progress.time_period())
            if progress.pids[rank] == victim:
                raise RuntimeError(f"{command} went on without a restart")
    return {name: milliseconds_a_step(each) for name, each in periods.items() if each}


def milliseconds_a_step(periods: list[tuple[float, int]]) -> float:
    """A launcher that restarts too slowly to reach the next save gains nothing."""
    seconds, steps = map(sum, zip(*periods, strict=True))
    return 1000 * seconds / steps if steps > 0 else math.inf

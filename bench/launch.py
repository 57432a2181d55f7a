"""Starting and recovering: beside torchrun, warm beside cold, and from 100 tasks to 1,000."""

import os
import signal
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import Comparison, Figures, medians
from job import OARLOCK, running

PROGRAMS = Path(__file__).resolve().with_name("programs")

# torchrun at its best: static rendezvous, polling ten times as often as by default, and a new store
# for each attempt, without which its restarts often hang.
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--monitor-interval", "0.01"]
TORCHRUN_VARIABLES = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}

TARGET_WORKERS = 4
FIRST_STEP, RECOVERY = "command to first step", "SIGKILL of a rank to next step"
LAUNCHER_MEMORY, TOTAL_MEMORY = "memory of the launcher (RSS)", "memory of the whole job (PSS)"
WHOLE_RUN = "whole run of `--no-python true`"
UNITS = {FIRST_STEP: "s", RECOVERY: "s", LAUNCHER_MEMORY: "MiB", TOTAL_MEMORY: "MiB"}
TARGETS = {FIRST_STEP: 2.5, RECOVERY: 20, LAUNCHER_MEMORY: 10}


def measure(repeats: int) -> Iterator[Comparison]:
    for workers in 2, TARGET_WORKERS, 8:
        yield from compare_ddp(workers, repeats)
    yield compare_trivial_run(repeats)
    yield from compare_tensorflow(repeats)
    yield from compare_scales(repeats)


def compare_ddp(workers: int, repeats: int) -> Iterator[Comparison]:
    what = f"DDP, {workers} workers"
    arguments = ["--nproc-per-node", workers, "--max-restarts", 1, PROGRAMS / "ddp.py"]
    ours, theirs = medians(
        what,
        repeats,
        partial(start_and_recover, OARLOCK + arguments),
        partial(start_and_recover, TORCHRUN + arguments),
    )
    targets = TARGETS if workers == TARGET_WORKERS else {}
    for name, unit in UNITS.items():
        yield Comparison(
            f"{what}: {name}", unit, ours[name], "torchrun", theirs[name], targets.get(name)
        )


def compare_trivial_run(repeats: int) -> Comparison:
    what = f"{TARGET_WORKERS} workers: {WHOLE_RUN}"
    ours, theirs = medians(
        what,
        repeats,
        partial(run_trivial_tasks, OARLOCK, TARGET_WORKERS),
        partial(run_trivial_tasks, TORCHRUN, TARGET_WORKERS),
    )
    return Comparison(what, "s", ours[WHOLE_RUN], "torchrun", theirs[WHOLE_RUN], target=20)


def compare_tensorflow(repeats: int) -> Iterator[Comparison]:
    what = "TensorFlow, 2 workers"
    arguments = ["--workers", 2, "--max-restarts", 1, PROGRAMS / "mirrored.py"]
    warm, cold = medians(
        what,
        repeats,
        partial(start_and_recover, [*OARLOCK, *arguments]),
        partial(start_and_recover, [*OARLOCK, "--cold-start", *arguments]),
    )
    for name in FIRST_STEP, RECOVERY:
        yield Comparison(f"{what}: {name}", "s", warm[name], "*`--cold-start`*", cold[name])


def compare_scales(repeats: int) -> Iterator[Comparison]:
    """A ratio of 1 or more means that the cost grows no faster than the count."""

    def costs(tasks: int) -> Figures:
        return run_trivial_tasks(OARLOCK, tasks) | hold_idle_tasks(tasks)

    few, many = medians("100 and 1,000 tasks", repeats, partial(costs, 100), partial(costs, 1000))
    for name, unit in (WHOLE_RUN, "s"), (LAUNCHER_MEMORY, "MiB"):
        yield Comparison(
            f"1,000 tasks: {name}", unit, many[name], "*10 x 100 tasks*", 10 * few[name], target=1
        )


def start_and_recover(command: list[object]) -> Figures:
    """Times a program that logs as those in `programs` do, and kills its rank 1 in mid-training."""
    with running(command, **TORCHRUN_VARIABLES) as job:
        victim = int(job.expect(r"rank 1 has pid (\d+)\n")[1])
        job.expect("step 1:")
        figures = {FIRST_STEP: job.elapsed()}
        job.expect("step 20:")
        figures |= {LAUNCHER_MEMORY: job.launcher_memory(), TOTAL_MEMORY: job.total_memory()}

        killed = job.elapsed()
        os.kill(victim, signal.SIGKILL)
        job.expect("step 1:")
        return figures | {RECOVERY: job.elapsed() - killed}


def run_trivial_tasks(launcher: list[str], tasks: int) -> Figures:
    with running([*launcher, "--nproc-per-node", tasks, "--no-python", "true"]) as job:
        job.finish()
        return {WHOLE_RUN: job.elapsed()}


def hold_idle_tasks(tasks: int) -> Figures:
    idle = ["--no-python", "sh", "-c", "echo ready; exec sleep 600"]
    with running([*OARLOCK, "--nproc-per-node", tasks, *idle]) as job:
        for _ in range(tasks):
            job.expect("ready\n")
        return {LAUNCHER_MEMORY: job.launcher_memory()}

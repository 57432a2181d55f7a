"""The `ray` engine beside Ray Train, both on one Ray node that is already running.

Each clock starts in a program that has imported PyTorch. Ray Train's starts after `ray.init`, while
Oarlock's includes making its own connection to the cluster.
"""

import sys
from collections.abc import Iterator
from functools import partial

from harness import Comparison, Figures, medians
from job import running
from ray_cluster import ray_cluster
from trainer import FIRST_STEP, PROGRAM, RECOVERY, WORKERS, start_and_recover, with_ray

TARGETS = {FIRST_STEP: 4, RECOVERY: 20}


def measure(repeats: int) -> Iterator[Comparison]:
    what = f"DDP on Ray, {WORKERS} workers"
    with ray_cluster(cpus=WORKERS) as variables:
        contenders = (partial(with_oarlock, variables), partial(with_ray, variables))
        ours, theirs = medians(what, repeats, *contenders)
    for name, target in TARGETS.items():
        yield Comparison(f"{what}: {name}", "s", ours[name], "Ray Train", theirs[name], target)


def with_oarlock(variables: dict[str, str]) -> Figures:
    # RAY_ADDRESS is among the variables, and is all that it takes to choose the engine.
    with running([sys.executable, PROGRAM, "oarlock"], **variables) as job:
        figures = start_and_recover(job)
        job.finish()
        return figures

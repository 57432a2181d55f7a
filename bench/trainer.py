"""Launching a function from Python, beside Ray Train on a cluster that is already running."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import Comparison, Figures, medians
from job import Job, running
from ray_cluster import ray_cluster

PROGRAM = Path(__file__).resolve().with_name("programs") / "train_function.py"
WORKERS = 4
FIRST_STEP, RECOVERY = "making the trainer to first step", "SIGKILL of a rank to next step"
SECOND_RUN = "second `run` to first step"
TARGETS = {FIRST_STEP: 8, RECOVERY: 50}


def measure(repeats: int) -> Iterator[Comparison]:
    what = f"DDP, {WORKERS} workers"
    with ray_cluster(cpus=WORKERS) as variables:
        ours, theirs = medians(what, repeats, with_oarlock, partial(with_ray, variables))
    for name, target in TARGETS.items():
        yield Comparison(f"{what}: {name}", "s", ours[name], "Ray Train", theirs[name], target)
    yield Comparison(
        f"{what}: {SECOND_RUN}", "s", ours[SECOND_RUN], "*the first*", ours[FIRST_STEP], target=10
    )


def with_oarlock() -> Figures:
    with running([sys.executable, PROGRAM, "oarlock"], RAY_ADDRESS="") as job:
        figures = start_and_recover(job) | {SECOND_RUN: start_again(job)}
        job.finish()
        return figures


def with_ray(variables: dict[str, str]) -> Figures:
    # Ray would hold back a line that resembles an earlier one.
    with running([sys.executable, PROGRAM, "ray"], **variables, RAY_DEDUP_LOGS="0") as job:
        figures = start_and_recover(job)
        job.finish()
        return figures


def start_and_recover(job: Job) -> Figures:
    launched = moment(job, "launched")
    # Ray shows a line twice, and those of different workers in any order.
    news: dict[str, str] = {}
    while len(news) < 2:
        event, value = job.expect(r"(first step at|kill pid) (\S+);").groups()
        news[event] = value
    killed = time.monotonic()
    os.kill(int(news["kill pid"]), signal.SIGKILL)
    return {
        FIRST_STEP: float(news["first step at"]) - launched,
        RECOVERY: moment(job, "next step") - killed,
    }


def start_again(job: Job) -> float:
    launched = moment(job, "launched")
    return moment(job, "next step") - launched


def moment(job: Job, event: str) -> float:
    return float(job.expect(rf"{event} at (\S+);")[1])

"""The cost of the controller's decisions, from 1,000 tasks to 10,000."""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import Comparison, Figures, medians

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build" / "release"

# Ordered maps and caches that a larger gang outgrows add a little; anything quadratic gives 0.1.
ABOUT_LINEAR = 0.75


def measure(repeats: int) -> Iterator[Comparison]:
    build()
    few, many = medians(
        "1,000 and 10,000 simulated tasks", repeats, partial(cost, 1000), partial(cost, 10_000)
    )
    yield Comparison(
        "10,000 tasks on 1,250 hosts: report, save, fail, restart, finish",
        "s",
        many["seconds"],
        "*10 x 1,000 tasks on 125 hosts*",
        10 * few["seconds"],
        target=ABOUT_LINEAR,
    )


def build() -> None:
    options = ["-GNinja", "-DCMAKE_BUILD_TYPE=Release", "-DOARLOCK_TESTS=ON"]
    for arguments in (
        ["-S", str(ROOT), "-B", str(BUILD), *options, f"-DPython_EXECUTABLE={sys.executable}"],
        ["--build", str(BUILD), "--target", "simulation_bench"],
    ):
        subprocess.run(["cmake", *arguments], check=True, stdout=sys.stderr)


def cost(tasks: int) -> Figures:
    output = subprocess.check_output([BUILD / "simulation_bench", str(tasks)])
    return {"seconds": json.loads(output)["seconds"]}

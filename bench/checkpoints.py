"""Saving, loading and reporting, beside PyTorch's own ways and a plain log file."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import Comparison, Figures, medians
from job import OARLOCK, running

PROGRAMS = Path(__file__).resolve().with_name("programs")

ASYNC_SAVE = "`async_save`, reused shared-memory stager"
TORCH_SAVE = "`torch.save` and fsync"
# What each state is, its MiB and tensors, and the target for its pause.
STATES = [("1 GiB in 256 tensors", 1024, 256, 2), ("64 MiB in 2,000 tensors", 64, 2000, 15)]


def measure(repeats: int) -> Iterator[Comparison]:
    for state in STATES:
        yield from compare_saves(repeats, *state)
    yield from compare_restart_memory(repeats)
    yield from compare_loops(repeats)
    yield from compare_reports(repeats)
    yield from compare_cpp(repeats)


def compare_saves(
    repeats: int, what: str, mebibytes: int, tensors: int, pause_target: float
) -> Iterator[Comparison]:
    size = [mebibytes, tensors]
    ours, theirs = medians(
        what,
        repeats,
        partial(figures_of, *OARLOCK, "--keep", 1, PROGRAMS / "save_with_oarlock.py", *size),
        partial(figures_of, sys.executable, PROGRAMS / "save_with_torch.py", *size),
    )
    for name, peer, target in [
        ("pause in a save", ASYNC_SAVE, pause_target),
        ("pause in the first save", ASYNC_SAVE, None),
        ("time until durable", TORCH_SAVE, 1),
        ("load after a restart", "`torch.load`, file cached", 4),
        ("load after a restart, and a read of every byte", "`torch.load`, with `mmap=True`", None),
        ("load from a cached file", "`torch.load`", 1),
        ("load from the disk", "`torch.load`", 1),
    ]:
        yield Comparison(f"{what}: {name}", "ms", ours[name], peer, theirs[name], target)
    yield Comparison(
        f"{what}: memory added by saves without a break",
        "MiB",
        ours["memory"],
        "*two copies*",
        2 * mebibytes,
    )


def compare_restart_memory(repeats: int) -> Iterator[Comparison]:
    what = "private memory that 4 ranks add by loading 256 MiB after a restart"
    (costs,) = medians(
        what, repeats, partial(figures_of, *OARLOCK, "-w", 4, PROGRAMS / "restart_memory.py")
    )
    yield Comparison(what, "MiB", costs["memory"], "*one copy*", 256, 1)


def compare_loops(repeats: int) -> Iterator[Comparison]:
    what = "a loop that saves 64 MiB ten times, until all is durable"
    (loops,) = medians(
        what, repeats, partial(figures_of, *OARLOCK, "--keep", 1, PROGRAMS / "saving_loop.py")
    )
    ours = loops.pop("oarlock")
    for peer, theirs in loops.items():
        yield Comparison(what, "ms", ours, peer, theirs)


def compare_reports(repeats: int) -> Iterator[Comparison]:
    (costs,) = medians("reports", repeats, partial(figures_of, *OARLOCK, PROGRAMS / "reporting.py"))
    peer = "`json.dumps` and a flushed write"
    yield Comparison("one report of two numbers", "ns", costs["report"], peer, costs["log"], 2)
    yield Comparison("the same, in a flood of 300,000", "ns", costs["flood"], peer, costs["log"])


def build_program(name: str, folder: Path) -> Path:
    cmake_dir = subprocess.check_output([OARLOCK[0], "--cmake-dir"], text=True).strip()
    package = Path(cmake_dir).parents[2]
    sources = [PROGRAMS / f"{name}.cpp", package / "lib/liboarlock.a"]
    flags = ["-std=c++20", "-O2", "-pthread", f"-I{package}/include"]
    subprocess.run(["c++", *flags, *sources, "-o", folder / name], check=True)
    return folder / name


def compare_cpp(repeats: int) -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as folder:
        program = build_program("worker", Path(folder))
        (costs,) = medians(
            "the C++ API",
            repeats,
            partial(figures_of, *OARLOCK, "--keep", 1, "--no-python", program),
        )
    yield Comparison(
        "C++: one report of two numbers", "ns", costs["report"], "a flushed line", costs["log"]
    )
    yield Comparison(
        "C++: pause in a save of 256 MiB", "ms", costs["save"], "*`memcpy`*", costs["memcpy"]
    )


def figures_of(*command: object, **variables: str) -> Figures:
    """Runs a program that prints its figures as JSON, after the word `figures`."""
    with running(command, **variables) as job:
        figures = json.loads(job.expect(r"figures (\{.*\})\n")[1])
        job.finish()
    return figures

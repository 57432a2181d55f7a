"""Checks that the preloaded interpreter holds nothing that a fork would break or share."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from . import ColdStartError

# The allocator that pyarrow bundles turns its background thread off in a forked child.
_THREADS_SAFE_TO_LOSE = frozenset({"jemalloc_bg_thd"})
_STATELESS_DEVICES = frozenset({"/dev/null", "/dev/random", "/dev/urandom"})


def open_descriptors() -> dict[str, str]:
    targets = {}
    for number in os.listdir("/proc/self/fd"):
        # One of them was the listing's own.
        with contextlib.suppress(FileNotFoundError):
            targets[number] = os.readlink(f"/proc/self/fd/{number}")
    return targets


def check_fork_safety(descriptors_before: dict[str, str]) -> None:
    """A library that has touched a GPU shows here, by the driver's descriptors and threads."""
    for number, target in open_descriptors().items():
        if descriptors_before.get(number) != target and target not in _STATELESS_DEVICES:
            raise ColdStartError(f"preloading left {target} open, which tasks cannot share")

    # OpenBLAS starts a pool at import but stops it before a fork, so count after one.
    child = os.fork()
    if child == 0:
        os._exit(0)
    os.waitpid(child, 0)
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            name = (thread / "comm").read_text().strip()
            if int(thread.name) != os.getpid() and name not in _THREADS_SAFE_TO_LOSE:
                raise ColdStartError(f"preloading started a thread ({name}) that a fork would lose")

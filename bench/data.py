"""Shuffled batches on two ranks, beside DataLoader and a hand-written `index_select`."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from harness import Comparison, Figures, medians
from job import OARLOCK, running

PROGRAM = Path(__file__).with_name("programs") / "reading.py"
PEERS = {"dataloader": "DataLoader", "select": "index_select"}


@dataclass(frozen=True)
class Rows:
    name: str
    shape: tuple[int, ...]
    dtype: str
    batch_sizes: tuple[int, ...]


MAIN = Rows("1M rows of 16 floats", (10**6, 16), "float32", (32, 1024))
OTHERS = (
    Rows("10M rows of 16 floats", (10**7, 16), "float32", (1024,)),
    Rows("50k rows of 1,024 floats", (50_000, 1024), "float32", (256,)),
    Rows("2k images of 3x224x224 bytes", (2000, 3, 224, 224), "uint8", (32,)),
)
TARGETS = {("dataloader", 32): 10, ("dataloader", 1024): 40, ("select", 1024): 1}


def measure(repeats: int) -> Iterator[Comparison]:
    yield from _compare(MAIN, repeats)
    # These have no target, and one run of each keeps the area short.
    for rows in OTHERS:
        yield from _compare(rows, 1)


def _compare(rows: Rows, repeats: int) -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as folder:
        path, home = Path(folder, "rows.npz"), Path(folder, "home")
        np.savez(path, x=np.ones(rows.shape, rows.dtype), y=np.ones((rows.shape[0], 1), "float32"))

        def read(reader: str, sizes: tuple[int, ...] = rows.batch_sizes) -> Figures:
            command = [*OARLOCK, "-w", 2, PROGRAM, reader, path, *sizes]
            with running(command, OARLOCK_HOME=str(home)) as job:
                figures = json.loads(job.expect(r"figures (.*)\n")[1])
                job.finish()
            return figures

        def read_cold() -> Figures:
            shutil.rmtree(home, ignore_errors=True)
            return read("oarlock", ())

        readers = [partial(read, reader) for reader in ("oarlock", *PEERS)]
        cold, ours, *theirs = medians(rows.name, repeats, read_cold, *readers)

    for size in rows.batch_sizes:
        for (reader, peer), figures in zip(PEERS.items(), theirs, strict=True):
            target = TARGETS.get((reader, size)) if rows is MAIN else None
            what = f"{rows.name}, batch {size}"
            yield Comparison(what, "ns/row", ours[str(size)], peer, figures[str(size)], target)
    for cache, figures in ("cold", cold), ("warm", ours):
        what = f"{rows.name}: first batch, {cache} cache"
        yield Comparison(what, "ms", figures["first"], "DataLoader", theirs[0]["first"])

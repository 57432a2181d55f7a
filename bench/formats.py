"""The first shuffled batch from files that are not yet in the cache, on two ranks.

The peer is what a script does without Oarlock: each rank reads all the files into arrays.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from checkpoints import PROGRAMS
from harness import NEARLY, Comparison, Figures, medians
from job import OARLOCK, running


@dataclass(frozen=True)
class Case:
    name: str
    format: str
    rows: int
    numbers: int = 16
    strings: int = 0
    files: int = 1


TEXT = Case("Parquet, 1M rows with two strings", "parquet", 10**6, numbers=1, strings=2)
LONG = Case("CSV, 500k rows of 16 numbers", "csv", 500_000)
TENTH = Case("CSV, 50k rows of 16 numbers", "csv", 50_000)
CASES = (
    Case("Parquet, 1M rows of 16 numbers", "parquet", 10**6),
    Case("Parquet, 20k rows of 1,000 columns", "parquet", 20_000, numbers=1000),
    Case("Parquet, 1,000 small files", "parquet", 100_000, files=1000),
    TEXT,
    TENTH,
    LONG,
    Case("CSV, 5k rows of 1,000 columns", "csv", 5000, numbers=1000),
    Case("CSV, 1,000 small files", "csv", 100_000, files=1000),
    Case("CSV, 500k rows with two strings", "csv", 500_000, numbers=1, strings=2),
    Case("JSON lines, 200k rows of 16 numbers", "jsonl", 200_000),
    Case("JSON lines, 1,000 small files", "jsonl", 100_000, files=1000),
    Case("NumPy, 1,000 small files", "npy", 100_000, files=1000),
)


def measure(repeats: int) -> Iterator[Comparison]:
    ours = {}
    with tempfile.TemporaryDirectory() as scratch:
        folders = [write(case, Path(scratch, str(index))) for index, case in enumerate(CASES)]
        for case, folder in zip(CASES, folders, strict=True):
            readers = (partial(read, case, folder, reader) for reader in ("oarlock", "peer"))
            ours[case], theirs = medians(case.name, repeats, *readers)
            peer = "NumPy" if case.format == "npy" else "pyarrow"
            yield Comparison(case.name, "ms", ours[case]["first"], peer, theirs["first"])
            if case is TEXT:
                what = f"{case.name}: later batches of 256"
                yield Comparison(what, "ns/row", ours[case]["later"], peer, theirs["later"])
            if case is LONG:
                what = f"{case.name}: peak memory of a rank"
                yield Comparison(what, "MiB", ours[case]["memory"], peer, theirs["memory"])
    tenths = 10 * ours[TENTH]["first"]
    yield Comparison(LONG.name, "ms", ours[LONG]["first"], "*10 x 50k rows*", tenths, NEARLY)


def read(case: Case, folder: Path, reader: str) -> Figures:
    """The worse of the two ranks, since only one of Oarlock's decodes."""
    with running([*OARLOCK, "-w", 2, PROGRAMS / "decoding.py", case.format, folder, reader]) as job:
        ranks = [json.loads(job.expect(r"figures (.*)\n")[1]) for _ in range(2)]
        job.finish()
    return {name: max(figures[name] for figures in ranks) for name in ranks[0]}


def write(case: Case, folder: Path) -> Path:
    print(f"writing {case.name}", file=sys.stderr)
    random = np.random.default_rng(0)
    numbers = random.integers(-(10**5), 10**5, (case.numbers, case.rows)) / 1000
    columns = {f"x{index}": values for index, values in enumerate(numbers)}
    phrases = pa.array(
        [f"phrase {index} " + "word " * (index % 20) + "end" for index in range(10**5)]
    )
    for index in range(case.strings):
        columns[f"text{index}"] = phrases.take(random.integers(len(phrases), size=case.rows))
    table, step = pa.table(columns), case.rows // case.files
    folder.mkdir()
    for start in range(0, case.rows, step):
        part, path = table.slice(start, step), folder / f"{start:09}.{case.format}"
        if case.format == "parquet":
            pyarrow.parquet.write_table(part, path)
        elif case.format == "csv":
            pyarrow.csv.write_csv(part, path)
        elif case.format == "jsonl":
            part.to_pandas().to_json(path, orient="records", lines=True)
        else:
            np.save(path, numbers[:, start : start + step].T.copy())
    return folder

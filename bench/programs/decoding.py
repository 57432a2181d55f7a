"""Times shuffled batches of a folder on each rank: python decoding.py FORMAT FOLDER READER"""

import itertools
import resource
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

# pyarrow would import pandas part-way, for both readers alike.
import pandas  # noqa: F401
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet
from measuring import publish

import oarlock
import oarlock.data

BATCH = 256
Batches = Iterator[dict[str, np.ndarray]]


def with_oarlock(format: str, folder: str) -> Batches:
    reader = {"jsonl": "json", "npy": "numpy"}.get(format, format)
    rows = getattr(oarlock.data, f"read_{reader}")(folder).random_shuffle_each_window()
    return iter(rows.get_shard("rows").iter_batches(batch_size=BATCH))


def with_peer(format: str, folder: str) -> Batches:
    """Each rank has a core, so threads would only add to pyarrow's time."""
    files = sorted(Path(folder).iterdir())
    if format == "npy":
        columns = {"value": np.concatenate([np.load(file) for file in files])}
    else:
        table = pa.concat_tables(map(READ_ONE[format], files))
        columns = {name: table[name].to_numpy() for name in table.column_names}
    order = np.random.default_rng(0).permutation(len(next(iter(columns.values()))))
    order = order[oarlock.world_rank() :: oarlock.world_size()]
    for start in range(0, len(order), BATCH):
        chosen = order[start : start + BATCH]
        yield {name: values[chosen] for name, values in columns.items()}


READ_ONE = {
    "parquet": lambda file: pyarrow.parquet.ParquetFile(file).read(use_threads=False),
    "csv": lambda file: pyarrow.csv.read_csv(file, pyarrow.csv.ReadOptions(use_threads=False)),
    "jsonl": lambda file: pyarrow.json.read_json(file, pyarrow.json.ReadOptions(use_threads=False)),
}


def main() -> None:
    format, folder, reader = sys.argv[1:]
    started = time.perf_counter()
    batches = {"oarlock": with_oarlock, "peer": with_peer}[reader](format, folder)
    next(batches)
    first = time.perf_counter()
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    count = sum(1 for _ in itertools.islice(batches, 1000))
    later = (time.perf_counter() - first) / (count * BATCH)
    publish({"first": (first - started) * 1000, "later": later * 1e9, "memory": memory})


if __name__ == "__main__":
    main()

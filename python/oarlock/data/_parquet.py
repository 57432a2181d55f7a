"""Reads Parquet a few pages at a time."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from oarlock.data._arrow import block_of, by_row, chosen_columns
from oarlock.data._cache import Progress
from oarlock.data._sources import Input, Options
from oarlock.data._table import BLOCK_BYTES, Block


def decode(inputs: list[Input], options: Options, _progress: Progress) -> Iterator[Block]:
    for file in inputs:
        try:
            # Without a buffer, a whole row group would be read at once.
            with pq.ParquetFile(file.path, buffer_size=64 << 10, pre_buffer=False) as parquet:
                yield from _blocks(parquet, options, file.name)
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{file.name} cannot be read as Parquet: {error}") from None


def _blocks(parquet: Any, options: Options, origin: str) -> Iterator[Block]:
    # pandas stores an index that has no name as a column.
    names = [name for name in parquet.schema_arrow.names if not name.startswith("__index_level_")]
    columns = chosen_columns(names, options, origin)
    # The sizes on file say little about rows that were stored through a dictionary.
    sample = next(parquet.iter_batches(16, columns=columns, use_threads=False), None)
    if sample is None:
        return
    step = max(1, min(65536, BLOCK_BYTES * sample.num_rows // max(1, sample.nbytes)))
    start = 0
    for batch in parquet.iter_batches(step, columns=columns, use_threads=False):
        yield block_of(batch, options, origin, by_row(origin, start))
        start += batch.num_rows

"""Reads Parquet a few pages at a time."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from oarlock.data._arrow import Part, blocks_of_parts, by_row, chosen_columns
from oarlock.data._cache import Progress
from oarlock.data._sources import Input, Options
from oarlock.data._table import BLOCK_BYTES, Block, block_bytes
from oarlock.data._threads import decoders, in_order

_MOST_ROWS = 65536
_FILES_A_THREAD = 16


def decode(inputs: list[Input], options: Options, _progress: Progress) -> Iterator[Block]:
    starts = range(0, len(inputs), _FILES_A_THREAD)
    groups = (_parts(inputs[start : start + _FILES_A_THREAD], options) for start in starts)
    with _more_threads():
        parts = itertools.chain.from_iterable(in_order(_read_ahead, groups, decoders()))
        yield from blocks_of_parts(parts, options)


def _read_ahead(parts: Iterator[Part]) -> Iterator[Part]:
    """By about a block, which is all that a few small files hold."""
    first, size = [], 0
    while size < BLOCK_BYTES and (part := next(parts, None)):
        first.append(part)
        size += part.batch.get_total_buffer_size()
    return itertools.chain(first, parts)


@contextlib.contextmanager
def _more_threads() -> Iterator[None]:
    """pyarrow goes by OMP_NUM_THREADS, which is this task's share of the cores."""
    usual = pa.cpu_count()
    pa.set_cpu_count(decoders())
    try:
        yield
    finally:
        pa.set_cpu_count(usual)


def _parts(inputs: list[Input], options: Options) -> Iterator[Part]:
    schema, columns, step = pa.schema([]), [], None
    for file in inputs:
        try:
            # Without a buffer, a whole row group would be read at once.
            with pq.ParquetFile(
                file.path, buffer_size=64 << 10, pre_buffer=False, page_checksum_verification=True
            ) as parquet:
                if (found := parquet.schema_arrow) != schema:
                    # pandas stores an index that has no name as a column.
                    names = [name for name in found.names if not name.startswith("__index_level_")]
                    schema, columns = found, chosen_columns(names, options, file.name)
                    step = _step_by_types(schema, columns)
                start = 0
                for batch in parquet.iter_batches(
                    step or _step_by_sample(parquet, columns),
                    columns=None if columns == schema.names else columns,
                    use_threads=len(columns) > 1 and os.path.getsize(file.path) > BLOCK_BYTES,
                ):
                    yield Part(batch, file.name, by_row(file.name, start))
                    start += batch.num_rows
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{file.name} cannot be read as Parquet: {error}") from None


def _step_by_types(schema: Any, columns: list[str]) -> int | None:
    """The rows of a block, if no column takes over 8 bytes a row."""
    if all(pa.types.is_primitive(schema.field(name).type) for name in columns):
        return _step(columns, 8 * len(columns))
    return None


def _step_by_sample(parquet: Any, columns: list[str]) -> int:
    # The sizes on file say little about rows that were stored through a dictionary.
    sample = next(parquet.iter_batches(16, columns=columns, use_threads=False), None)
    return _step(columns, sample.nbytes // sample.num_rows if sample else 1)


def _step(columns: list[str], row_bytes: int) -> int:
    return max(1, min(_MOST_ROWS, block_bytes(len(columns)) // max(1, row_bytes)))

"""Turns Arrow's columns into blocks, and refuses what would not come back as it went in."""

import bisect
import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oarlock.data._checks import require_columns, require_distinct
from oarlock.data._sources import Input, Options
from oarlock.data._table import BLOCK_BYTES, Array, Block, Strings, block_bytes

# Says where a row is, for an error: "a.csv, line 7".
Locate = Callable[[int], str]

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
_STRING_IDS = {kind.id for kind in (*_TEXT, *_BYTES, pa.binary(1))}


class Part(NamedTuple):
    batch: Any
    origin: str
    locate: Locate


class _RowError(Exception):
    def __init__(self, row: int, problem: str) -> None:
        self.row, self.problem = row, problem


@contextlib.contextmanager
def opened(file: Input) -> Iterator[Any]:
    """Decompresses by the file's extension."""
    try:
        with pa.input_stream(file.path) as stream:
            yield stream
    except OSError as error:
        # What pyarrow raises for a damaged or truncated archive names no file.
        raise ValueError(f"{file.name} cannot be read: {error}") from None


def first_true(mask: Any) -> int:
    """-1 if there is none."""
    return int(pc.index(mask, True).as_py())


def first_fault(rows: int, read_first: Callable[[int], object]) -> int:
    """The row that makes reading fail, given a way to read that many from the start."""

    def fails(row: int) -> bool:
        try:
            read_first(row + 1)
        except pa.ArrowInvalid:
            return True
        return False

    return bisect.bisect_left(range(rows), True, key=fails)


def chosen_columns(names: list[str], options: Options, origin: str) -> list[str]:
    chosen = set(options.columns or names)
    require_distinct([name for name in names if name in chosen], origin)
    named = [*(options.columns or ()), *options.fill_missing, *options.column_types]
    require_columns(named, names, origin)
    return options.columns or names


def block_of(batch: Any, options: Options, origin: str, locate: Locate) -> Block:
    columns = {}
    for name in chosen_columns(batch.schema.names, options, origin):
        values = batch.column(name)
        if isinstance(values, pa.ChunkedArray):
            values = values.combine_chunks()
        if isinstance(values, pa.DictionaryArray):
            values = values.dictionary_decode()
        try:
            if values.null_count and name in options.fill_missing:
                values = _filled(values, options.fill_missing[name])
            if values.null_count:
                raise _RowError(
                    first_true(values.is_null()),
                    f"has no value; give it one, pass fill_missing={{{name!r}: ...}}, or leave it "
                    "out with columns=[...]",
                )
            columns[name] = _stored(values)
        except _RowError as error:
            raise ValueError(f"{locate(error.row)}: column {name!r} {error.problem}") from None
    return Block(columns, origin)


def blocks_of_parts(parts: Iterable[Part], options: Options) -> Iterator[Block]:
    """Joins small batches, as from small files, since each column of a block costs a few calls."""
    waiting: list[Part] = []
    size = 0
    for part in parts:
        if waiting and not part.batch.schema.equals(waiting[0].batch.schema):
            yield from _joined(waiting, options)
            waiting, size = [], 0
        waiting.append(part)
        size += part.batch.get_total_buffer_size()
        if 4 * size >= BLOCK_BYTES:
            yield from _joined(waiting, options)
            waiting, size = [], 0
    yield from _joined(waiting, options)


def _joined(parts: list[Part], options: Options) -> list[Block]:
    if len(parts) > 1:
        # Taken one by one, they give an error that names the right file and row.
        with contextlib.suppress(ValueError):
            table = pa.Table.from_batches([part.batch for part in parts])
            return [block_of(table, options, parts[0].origin, parts[0].locate)]
    return [block_of(part.batch, options, part.origin, part.locate) for part in parts]


def blocks_of_table(table: Any, options: Options, origin: str) -> Iterator[Block]:
    step = max(1, block_bytes(table.num_columns) * table.num_rows // max(1, table.nbytes))
    for start in range(0, table.num_rows, step):
        yield block_of(table.slice(start, step), options, origin, by_row(origin, start))


def by_row(origin: str, start: int) -> Locate:
    return lambda row: f"{origin}, row {start + row}"


def _filled(values: Any, filler: object) -> Any:
    try:
        if pa.types.is_null(values.type):
            return pa.repeat(filler, len(values))
        return values.fill_null(pa.scalar(filler).cast(values.type))
    except pa.ArrowException:
        raise _RowError(
            first_true(values.is_null()), f"is {values.type}, and cannot be filled with {filler!r}"
        ) from None


def _stored(values: Any) -> Array | Strings:
    kind = values.type
    if kind.id not in _STRING_IDS:
        return _numbers(values)
    values = values.cast(pa.large_binary())
    _, offsets, data = values.buffers()
    ends = np.frombuffer(offsets, np.int64)[values.offset :][: len(values) + 1]
    joined = memoryview(data)[ends[0] : ends[-1]] if data else b""
    return Strings("string" if kind in _TEXT else "bytes", np.diff(ends), joined)


def _numbers(values: Any) -> Array:
    kind = values.type
    if values.null_count:
        raise _RowError(first_true(values.is_null()), "lacks a value within its array")
    if isinstance(kind, pa.FixedShapeTensorType):
        _numbers(values.storage)
        return np.asarray(values.to_numpy_ndarray())
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return np.asarray(values.to_numpy(zero_copy_only=False))
    if not isinstance(kind, _LISTS):
        raise _RowError(
            0,
            f"holds {kind}, where numbers, strings, bytes and arrays of numbers are supported; "
            "convert it, or leave it out with columns=[...]",
        )
    lengths = values.value_lengths().to_numpy()
    length = int(lengths[0]) if len(lengths) else 0
    if (lengths != length).any():
        row = int((lengths != length).argmax())
        raise _RowError(
            row, f"has {lengths[row]} values, and earlier rows {length}; pad them to one shape"
        )
    try:
        inner = _numbers(values.flatten())
    except _RowError as error:
        raise _RowError(error.row // max(1, length), error.problem) from None
    return inner.reshape(len(values), length, *inner.shape[1:])

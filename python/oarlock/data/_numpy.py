"""Turns arrays, NumPy's files and Python's own values into blocks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.data._cache import Progress
from oarlock.data._checks import require_columns
from oarlock.data._npy import read_in_parts
from oarlock.data._sources import Input, Options
from oarlock.data._table import BLOCK_BYTES, Array, Block, Strings

# The name of the only column, where the data gives none.
VALUE = "value"


def decode(inputs: list[Input], options: Options, _progress: Progress) -> Iterator[Block]:
    for file in inputs:
        for loaded in read_in_parts(file, options.columns):
            arrays = named_arrays(loaded, file.name)
            require_columns(options.columns or (), arrays, file.name)
            chosen = {name: arrays[name] for name in options.columns or arrays}
            yield from blocks_of(chosen, file.name)


def named_arrays(data: Any, origin: str) -> dict[str, Array]:
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    arrays = {}
    for key, values in data.items() if isinstance(data, Mapping) else [(VALUE, data)]:
        name = str(key)
        if type(values) is not np.ndarray and np.ma.is_masked(values):
            raise ValueError(f"column {name!r} of {origin} has masked values; fill them first")
        is_list = isinstance(values, list | tuple)
        array = array_of(values, name, origin) if is_list else np.asarray(values)
        if array.dtype.kind == "O" and array.ndim == 1 and not is_list:
            array = array_of(array.tolist(), name, origin)
        is_number = array.dtype.kind in "biuf" and array.dtype.itemsize <= 8
        if array.ndim == 0 or not (is_number or (array.dtype.kind in "OSUT" and array.ndim == 1)):
            raise ValueError(
                f"column {name!r} of {origin} is {array.dtype} of shape {array.shape}; a column "
                "has a number, a string, bytes or an array of numbers in each row"
            )
        arrays[name] = array
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) != 1:
        raise ValueError(f"{origin} must have columns of one length, not {lengths}")
    return arrays


def array_of(values: Sequence[Any], name: str, origin: str) -> Array:
    """NumPy by itself would turn a mixture of numbers and strings into strings."""
    first = _nature_of(values[0]) if values else None
    for index, value in enumerate(values):
        nature = _nature_of(value)
        if nature is None:
            what = "is missing" if value is None else f"is {value!r:.60}, which cannot be stored"
            raise ValueError(f"{origin}, row {index}: the value of {name!r} {what}")
        if nature != first:
            raise ValueError(f"{origin}, row {index}: {name!r} is {nature}, but {first} in row 0")
    return np.array(values, dtype=object if first in ("a string", "bytes") else None)


def _nature_of(value: Any) -> str | None:
    if isinstance(value, str | bytes):
        return "a string" if isinstance(value, str) else "bytes"
    if isinstance(value, float) or (isinstance(value, int) and -(2**63) <= value < 2**63):
        return "a number"
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    if array.dtype.kind not in "biuf" or isinstance(value, int):
        return None
    return f"an array of shape {array.shape}" if array.ndim else "a number"


def blocks_of(arrays: dict[str, Array], origin: str) -> Iterator[Block]:
    rows = len(next(iter(arrays.values())))
    step = max(1, BLOCK_BYTES // max(1, sum(array[:1].nbytes for array in arrays.values())))
    for start in range(0, rows, step):
        parts = {name: _stored(array[start : start + step]) for name, array in arrays.items()}
        yield Block(parts, origin)


def counting_blocks(rows: int) -> Iterator[Block]:
    step = BLOCK_BYTES // 8
    for start in range(0, rows, step):
        yield Block({VALUE: np.arange(start, min(start + step, rows), dtype=np.int64)}, "range")


def _stored(array: Array) -> Array | Strings:
    if array.dtype.kind in "biuf":
        return array
    values = array.tolist()
    is_text = isinstance(values[0], str)
    if is_text:
        values = [value.encode() for value in values]
    lengths = np.fromiter(map(len, values), np.int64)
    return Strings("string" if is_text else "bytes", lengths, b"".join(values))

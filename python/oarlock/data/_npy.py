"""Reads NumPy's files some rows at a time, which `np.load` cannot do for a .npz."""

import contextlib
import functools
import io
import math
import zipfile
import zlib
from collections.abc import Iterator
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from oarlock.data._sources import Input
from oarlock.data._table import BLOCK_BYTES, Array

_VERSION_1 = np.lib.format.magic(1, 0)


def read_in_parts(file: Input, columns: list[str] | None) -> Iterator[Array | dict[str, Array]]:
    """An array for each part of a .npy, and a dict of them for each part of a .npz."""
    try:
        with open(file.path, "rb") as stream:
            if stream.peek(2).startswith(b"PK"):
                yield from _parts_of_archive(stream, columns)
            elif not stream.peek().startswith(np.lib.format.MAGIC_PREFIX):
                raise ValueError("it is no .npy or .npz file; use a pattern that leaves it out")
            elif (rows := _Rows.of(stream)) is not None:
                yield from (part for (part,) in _side_by_side([rows]))
            else:
                yield np.load(file.path, mmap_mode="r")
    except (EOFError, ValueError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{file.name} cannot be read as NumPy arrays: {error}") from None


class _Rows:
    def __init__(self, stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._stream, self._shape, self._dtype = stream, shape[1:], dtype
        self.count = shape[0]
        self.row_bytes = math.prod(self._shape) * dtype.itemsize

    @classmethod
    def of(cls, stream: IO[bytes]) -> "_Rows | None":
        """None unless the stream holds plain rows, one after another."""
        if stream.read(len(_VERSION_1)) != _VERSION_1:
            return None
        size = stream.read(2)
        shape, is_by_column, dtype = _header(size + stream.read(int.from_bytes(size, "little")))
        is_plain = shape and min(shape) > 0 and dtype.itemsize and not dtype.hasobject
        return cls(stream, shape, dtype) if is_plain and not is_by_column else None

    def take(self, count: int) -> Array:
        contents = self._stream.read(count * self.row_bytes)
        if len(contents) < count * self.row_bytes:
            raise EOFError("it ends too soon")
        return np.frombuffer(contents, self._dtype).reshape(count, *self._shape)


@functools.lru_cache(maxsize=256)
def _header(text: bytes) -> Any:
    """Parsing one takes longer than reading a small file."""
    return np.lib.format.read_array_header_1_0(io.BytesIO(text))


def _side_by_side(arrays: list[_Rows]) -> Iterator[list[Array]]:
    count, step = arrays[0].count, max(1, BLOCK_BYTES // sum(rows.row_bytes for rows in arrays))
    for start in range(0, count, step):
        yield [rows.take(min(step, count - start)) for rows in arrays]


def _parts_of_archive(stream: IO[bytes], columns: list[str] | None) -> Iterator[dict[str, Array]]:
    with np.load(stream) as archive, contextlib.ExitStack() as stack:
        members = dict(zip(archive.files, archive.zip.namelist(), strict=True))
        names = [name for name in members if name in (columns or [name])] or list(members)
        found = [_Rows.of(stack.enter_context(archive.zip.open(members[name]))) for name in names]
        arrays = [rows for rows in found if rows is not None]
        if len(arrays) == len(names) and len({rows.count for rows in arrays}) == 1:
            yield from (dict(zip(names, part, strict=True)) for part in _side_by_side(arrays))
        else:
            yield {name: archive[name] for name in names}

"""The file that a dataset is decoded into. docs/formats.md describes it."""

import json
import math
import os
import struct
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from oarlock import _core
from oarlock.data._checks import require_columns
from oarlock.data._threads import in_order

FORMAT = 1
# What a decoder aims to hold at a time.
BLOCK_BYTES = 2 << 20
_MAGIC = b"OARLOCKT"
_ENDING = struct.Struct("<Q8s")

Array = np.ndarray[Any, Any]


def block_bytes(columns: int) -> int:
    """More for a wide table, since each column of each block costs a few calls."""
    return min(max(BLOCK_BYTES, columns << 14), 16 * BLOCK_BYTES)


@dataclass(frozen=True)
class Strings:
    kind: str
    lengths: Array
    joined: bytes | memoryview

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def nbytes(self) -> int:
        return self.lengths.nbytes + len(self.joined)


@dataclass(frozen=True)
class Block:
    """Some rows, column by column, and the file that they came from."""

    columns: dict[str, Array | Strings]
    origin: str

    @property
    def rows(self) -> int:
        return len(next(iter(self.columns.values())))


@dataclass(frozen=True)
class Column:
    # A NumPy type such as "float32", or "string" or "bytes".
    type: str
    shape: tuple[int, ...]
    offset: int

    @property
    def is_number(self) -> bool:
        return self.type not in ("string", "bytes")

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def end(self) -> int:
        return self.offset + (self.width * np.dtype(self.type).itemsize if self.is_number else 16)

    def __str__(self) -> str:
        return f"{self.type} of shape {self.shape}" if self.shape else self.type


class DamagedTableError(ValueError):
    pass


class Table:
    """Stays readable if its file is removed."""

    def __init__(self, file: BinaryIO) -> None:
        try:
            end = file.seek(-_ENDING.size, os.SEEK_END)
            start, magic = _ENDING.unpack(file.read())
            file.seek(start)
            footer = json.loads(file.read(end - start)) if magic == _MAGIC else {}
        except (OSError, OverflowError, ValueError):
            footer = {}
        if footer.get("format") != FORMAT:
            raise DamagedTableError(f"{file.name} is not a table of format {FORMAT}")
        self._footer_start = start
        self.rows: int = footer["rows"]
        self.checksum: str = footer["xxh3"]
        self.columns = {
            name: Column(column["type"], tuple(column["shape"]), column["offset"])
            for name, column in footer["columns"].items()
        }
        self.records = _core.Table(file.fileno(), self.rows, footer["record_size"])

    def matches_checksum(self, file: BinaryIO) -> bool:
        found = _core.RunningChecksum()
        for start in range(0, self._footer_start, BLOCK_BYTES):
            found.add(os.pread(file.fileno(), min(BLOCK_BYTES, self._footer_start - start), start))
        return found.result() == self.checksum


def write_table(blocks: Iterable[Block], file: BinaryIO, folder: Path, limit: float) -> None:
    """Strings wait in `folder`. Refuses to write more than `limit` bytes."""
    with tempfile.TemporaryFile(dir=folder) as heap:
        writer = _Writer(file, heap, limit)
        # One thread writes while this one decodes.
        for _ in in_order(writer.add, _in_groups(blocks), threads=1):
            pass
        writer.finish()


def _in_groups(blocks: Iterable[Block]) -> Iterator[list[Block]]:
    """Handing a small block to another thread would cost more than writing it."""
    group, size = [], 0
    for block in blocks:
        group.append(block)
        size += sum(values.nbytes for values in block.columns.values())
        if 2 * size >= BLOCK_BYTES:
            yield group
            group, size = [], 0
    yield group


class _Writer:
    def __init__(self, file: BinaryIO, heap: BinaryIO, limit: float) -> None:
        self._file, self._heap, self._limit = file, heap, limit
        self._checksum = _core.RunningChecksum()
        self._columns: dict[str, Column] = {}
        self._first_origin = ""
        self._last_form: object = None
        self._rows = self._record_size = 0

    def add(self, blocks: list[Block]) -> None:
        for block in blocks:
            self._check(block)
            records = np.empty(block.rows * self._record_size, np.uint8)
            fields = [self._field(block.columns[name]) for name in self._columns]
            _core.interleave(fields, block.rows, records)
            self._write(records.data)
            self._rows += block.rows
            if self._file.tell() + self._heap.tell() > self._limit:
                raise ValueError(
                    f"at {block.origin}, the decoded rows outgrew the cache's "
                    f"{_core.format_bytes(int(self._limit))}; set OARLOCK_DATA_CACHE to a larger "
                    "size, such as 500G, or read fewer columns"
                )

    def finish(self) -> None:
        self._heap.seek(0)
        while piece := self._heap.read(BLOCK_BYTES):
            self._write(piece)
        footer = {
            "format": FORMAT,
            "rows": self._rows,
            "record_size": self._record_size,
            "xxh3": self._checksum.result(),
            "columns": {name: vars(column) for name, column in self._columns.items()},
        }
        self._file.write(json.dumps(footer).encode() + _ENDING.pack(self._file.tell(), _MAGIC))
        self._file.flush()

    def _check(self, block: Block) -> None:
        if not self._columns:
            self._columns, self._first_origin = _lay_out(block), block.origin
            self._record_size = max(column.end for column in self._columns.values())
        form = {
            name: values.kind if isinstance(values, Strings) else (values.dtype, values.shape[1:])
            for name, values in block.columns.items()
        }
        if form != self._last_form:
            _require_alike(block, self._columns, self._first_origin)
            self._last_form = form

    def _field(self, values: Array | Strings) -> Array:
        if not isinstance(values, Strings):
            return np.ascontiguousarray(values, values.dtype.newbyteorder("="))
        starts = self._heap.tell() + np.cumsum(values.lengths, dtype=np.int64) - values.lengths
        self._heap.write(values.joined)
        return np.stack([starts, values.lengths], axis=1)

    def _write(self, contents: bytes | memoryview) -> None:
        self._checksum.add(contents)
        self._file.write(contents)


def _describe(values: Array | Strings) -> tuple[str, tuple[int, ...]]:
    return (
        (values.kind, ()) if isinstance(values, Strings) else (values.dtype.name, values.shape[1:])
    )


def _lay_out(block: Block) -> dict[str, Column]:
    if not block.columns:
        raise ValueError(f"{block.origin} has no columns")
    columns, offset = {}, 0
    for name, values in block.columns.items():
        columns[name] = Column(*_describe(values), offset)
        offset = columns[name].end
    return columns


def _require_alike(block: Block, columns: dict[str, Column], first_origin: str) -> None:
    require_columns(columns, block.columns, f"{block.origin}, unlike {first_origin},")
    require_columns(block.columns, columns, f"{first_origin}, unlike {block.origin},")
    for name, column in columns.items():
        found = Column(*_describe(block.columns[name]), column.offset)
        if found != column:
            raise ValueError(
                f"column {name!r} is {column} in {first_origin}, but {found} in {block.origin}; "
                "make them agree, or leave it out with columns=[...]"
            )

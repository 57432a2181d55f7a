"""The file that a dataset is decoded into. docs/formats.md describes it."""

import dataclasses
import json
import math
import os
import shutil
import struct
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from oarlock import _core
from oarlock.data._checks import require_columns

FORMAT = 1
# What a decoder aims to hold at a time.
BLOCK_BYTES = 2 << 20
_MAGIC = b"OARLOCKT"
_ENDING = struct.Struct("<Q8s")

Array = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Strings:
    kind: str
    lengths: Array
    joined: bytes

    def __len__(self) -> int:
        return len(self.lengths)


@dataclass(frozen=True)
class Block:
    """Some rows, column by column, and the file that they came from."""

    columns: dict[str, Array | Strings]
    origin: str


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
        self.rows: int = footer["rows"]
        self.checksum: str = footer["xxh3"]
        self.columns = {
            name: Column(column["type"], tuple(column["shape"]), column["offset"])
            for name, column in footer["columns"].items()
        }
        self.records = _core.Table(file.fileno(), self.rows, footer["record_size"])


def write_table(blocks: Iterable[Block], file: BinaryIO, folder: Path, limit: float) -> None:
    """Strings wait in `folder`. Refuses to write more than `limit` bytes."""
    columns: dict[str, Column] = {}
    first_origin, rows, record_size = "", 0, 0
    with tempfile.TemporaryFile(dir=folder) as heap:
        for block in blocks:
            if not columns:
                columns, first_origin = _lay_out(block), block.origin
                record_size = max(column.end for column in columns.values())
            _require_alike(block, columns, first_origin)
            records = _interleave(block, columns, record_size, heap)
            file.write(records.data)
            rows += len(records)
            if file.tell() + heap.tell() > limit:
                raise ValueError(
                    f"at {block.origin}, the decoded rows outgrew the cache's "
                    f"{_core.format_bytes(int(limit))}; set OARLOCK_DATA_CACHE to a larger size, "
                    "such as 500G, or read fewer columns"
                )
        heap.seek(0)
        shutil.copyfileobj(heap, file)
    file.flush()
    start = file.tell()
    footer = {
        "format": FORMAT,
        "rows": rows,
        "record_size": record_size,
        "xxh3": _core.checksum_of_file(file.fileno()),
        "columns": {name: dataclasses.asdict(column) for name, column in columns.items()},
    }
    file.write(json.dumps(footer).encode() + _ENDING.pack(start, _MAGIC))
    file.flush()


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


def _interleave(block: Block, columns: dict[str, Column], size: int, heap: BinaryIO) -> Array:
    count = len(next(iter(block.columns.values())))
    records = np.empty((count, size), np.uint8)
    for name, column in columns.items():
        values, place = block.columns[name], records[:, column.offset : column.end]
        if isinstance(values, Strings):
            extents = place.view(np.int64)
            extents[:, 0] = heap.tell() + np.cumsum(values.lengths, dtype=np.int64) - values.lengths
            extents[:, 1] = values.lengths
            heap.write(values.joined)
        else:
            place.view(column.type)[:] = values.reshape(count, column.width)
    return records

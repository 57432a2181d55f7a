"""Reads JSON: an object on each line, or one array of objects."""

import io
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.json

from oarlock.data._arrow import block_of, chosen_columns, first_fault
from oarlock.data._cache import Progress
from oarlock.data._sources import Input, Options
from oarlock.data._table import BLOCK_BYTES, Block


@dataclass(frozen=True)
class _Chunk:
    origin: str
    unit: str
    numbers: list[int]
    lines: list[str]

    def locate(self, row: int) -> str:
        return f"{self.origin}, {self.unit} {self.numbers[min(row, len(self.numbers) - 1)]}"

    def parse(self, schema: Any = None) -> Any:
        try:
            return _parse(self.lines, schema)
        except pa.ArrowInvalid as error:
            # pyarrow names the row of only some faults.
            row = first_fault(len(self.lines), lambda count: _parse(self.lines[:count], schema))
            cause = re.sub(r"^JSON parse error: |\.?( in row \d+)?$", "", str(error))
            raise ValueError(
                f"{self.locate(row)}: {cause}; each {self.unit} must be one JSON object, with the "
                "same kinds of value as the others"
            ) from None


def _parse(lines: list[str], schema: Any) -> Any:
    text = "\n".join(lines).encode()
    return pyarrow.json.read_json(
        pa.BufferReader(text),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
        pyarrow.json.ParseOptions(schema, None, "ignore" if schema else "infer"),
    )


def decode(inputs: list[Input], options: Options, progress: Progress) -> Iterator[Block]:
    # Whether a column is whole numbers is known only at the end of the last file.
    types: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for chunk in _chunks(inputs):
        progress.show(f"finding types, now at {chunk.locate(0)}")
        for field in chunk.parse().schema:
            if options.columns and field.name not in options.columns:
                continue
            # pyarrow takes a string that looks like a date for one.
            kind = pa.string() if pa.types.is_timestamp(field.type) else field.type
            known = types.get(field.name, kind)
            origin = origins.setdefault(field.name, chunk.origin)
            try:
                both = [pa.schema({field.name: known}), pa.schema({field.name: kind})]
                types[field.name] = pa.unify_schemas(both, promote_options="permissive").types[0]
            except pa.ArrowException:
                raise ValueError(
                    f"column {field.name!r} is {known} in {origin}, but {kind} from "
                    f"{chunk.locate(0)}; make them agree, or leave it out with columns=[...]"
                ) from None
    chosen_columns(list(types), options, inputs[0].name)
    for chunk in _chunks(inputs):
        yield block_of(chunk.parse(pa.schema(types)), options, chunk.origin, chunk.locate)


def _chunks(inputs: list[Input]) -> Iterator[_Chunk]:
    for file in inputs:
        try:
            with io.TextIOWrapper(pa.input_stream(str(file.path)), "utf-8-sig") as text:
                yield from _chunks_of(text, file.name)
        except json.JSONDecodeError as error:
            raise ValueError(f"{file.name}, line {error.lineno}: {error.msg}") from None
        except UnicodeDecodeError as error:
            raise ValueError(f"{file.name} is not UTF-8 ({error.reason}); save it so") from None


def _chunks_of(text: io.TextIOWrapper, origin: str) -> Iterator[_Chunk]:
    lines: Iterator[tuple[int, str]] = (item for item in enumerate(text, 1) if item[1].strip())
    number, first = next(lines, (1, ""))
    unit = "item" if first.lstrip().startswith("[") else "line"
    if unit == "item":
        lines = enumerate(map(json.dumps, json.loads("\n" * (number - 1) + first + text.read())), 1)
    elif first:
        lines = itertools.chain([(number, first)], lines)
    chunk, size = _Chunk(origin, unit, [], []), 0
    for number, line in lines:
        chunk.numbers.append(number)
        chunk.lines.append(line)
        size += len(line)
        if size >= BLOCK_BYTES:
            yield chunk
            chunk, size = _Chunk(origin, unit, [], []), 0
    if chunk.lines:
        yield chunk

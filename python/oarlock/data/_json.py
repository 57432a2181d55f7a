"""Reads JSON: an object on each line, or one array of objects."""

import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from oarlock.data._arrow import Part, block_of, blocks_of_parts, chosen_columns, first_fault, opened
from oarlock.data._cache import Progress
from oarlock.data._sources import Input, Options
from oarlock.data._table import BLOCK_BYTES, Block
from oarlock.data._threads import decoders, in_order


@dataclass(frozen=True)
class _Chunk:
    origin: str
    unit: str
    first_number: int
    # Blank ones too.
    lines: list[str]

    def locate(self, row: int) -> str:
        numbered = enumerate(self.lines, self.first_number)
        numbers = [number for number, line in numbered if line.strip()]
        return f"{self.origin}, {self.unit} {numbers[min(row, len(numbers) - 1)]}"

    def refuse_rounded_integers(self, table: Any) -> None:
        """pyarrow makes floats of a whole column for one integer that int64 cannot hold."""
        for name, values in zip(table.schema.names, table.columns, strict=True):
            if values.type != pa.float64() or not (np.abs(values.to_numpy()) >= 2.0**63).any():
                continue
            for row, line in enumerate(filter(str.strip, self.lines)):
                value = json.loads(line).get(name)
                if isinstance(value, int) and not -(2**63) <= value < 2**63:
                    raise ValueError(
                        f"{self.locate(row)}: column {name!r} has {value}, which does not fit "
                        "int64; write it as a string, or leave it out with columns=[...]"
                    )

    def parse(self, schema: Any = None) -> Any:
        try:
            return _parse(self.lines, schema)
        except pa.ArrowInvalid as error:
            # pyarrow names the row of only some faults.
            lines = [line for line in self.lines if line.strip()]
            row = first_fault(len(lines), lambda count: _parse(lines[:count], schema))
            cause = re.sub(r"^JSON parse error: |\.?( in row \d+)?$", "", str(error))
            raise ValueError(
                f"{self.locate(row)}: {cause}; each {self.unit} must be one JSON object, with the "
                "same kinds of value as the others"
            ) from None


def _parse(lines: list[str], schema: Any, other_fields: str = "ignore") -> Any:
    text = "".join(lines).encode()
    return pyarrow.json.read_json(
        pa.BufferReader(text),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
        pyarrow.json.ParseOptions(schema, None, other_fields if schema else "infer"),
    )


def decode(inputs: list[Input], options: Options, progress: Progress) -> Iterator[Block]:
    # Whether a column is whole numbers is known only at the end of the last file.
    schema = _schema_of(_chunks(inputs), options, progress, inputs[0].name)
    for chunk in _chunks(inputs):
        table = chunk.parse(schema)
        chunk.refuse_rounded_integers(table)
        yield block_of(table, options, chunk.origin, chunk.locate)


def decode_by_guess(inputs: list[Input], options: Options, progress: Progress) -> Iterator[Block]:
    schema = _schema_of(itertools.islice(_chunks(inputs), 1), options, progress, inputs[0].name)

    def parse(chunk: _Chunk) -> list[Part]:
        table = _parse(chunk.lines, schema, "ignore" if options.columns else "error")
        chunk.refuse_rounded_integers(table)
        return [Part(batch, chunk.origin, chunk.locate) for batch in table.to_batches()]

    parts = itertools.chain.from_iterable(in_order(parse, _chunks(inputs), decoders()))
    yield from blocks_of_parts(parts, options)


def _schema_of(chunks: Iterable[_Chunk], options: Options, progress: Progress, owner: str) -> Any:
    types: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for chunk in chunks:
        progress.show(f"finding types, now in {chunk.origin}")
        for field in chunk.parse().schema:
            if options.columns and field.name not in options.columns:
                continue
            # pyarrow takes a string that looks like a date for one.
            kind = pa.string() if pa.types.is_timestamp(field.type) else field.type
            known = types.setdefault(field.name, kind)
            origin = origins.setdefault(field.name, chunk.origin)
            if kind == known:
                continue
            try:
                both = [pa.schema({field.name: known}), pa.schema({field.name: kind})]
                types[field.name] = pa.unify_schemas(both, promote_options="permissive").types[0]
            except pa.ArrowException:
                raise ValueError(
                    f"column {field.name!r} is {known} in {origin}, but {kind} from "
                    f"{chunk.locate(0)}; make them agree, or leave it out with columns=[...]"
                ) from None
    chosen_columns(list(types), options, owner)
    return pa.schema(types)


def _chunks(inputs: list[Input]) -> Iterator[_Chunk]:
    for file in inputs:
        try:
            with opened(file) as stream, io.TextIOWrapper(stream, "utf-8-sig") as text:
                yield from _chunks_of(text, file.name)
        except json.JSONDecodeError as error:
            raise ValueError(f"{file.name}, line {error.lineno}: {error.msg}") from None
        except UnicodeDecodeError as error:
            raise ValueError(f"{file.name} is not UTF-8 ({error.reason}); save it so") from None


def _chunks_of(text: io.TextIOWrapper, origin: str) -> Iterator[_Chunk]:
    number, first = next((item for item in enumerate(text, 1) if item[1].strip()), (1, ""))
    unit = "item" if first.lstrip().startswith("[") else "line"
    rest: IO[str] = text
    if unit == "item":
        items = json.loads("\n" * (number - 1) + first + text.read())
        rest = io.StringIO("".join(f"{json.dumps(item)}\n" for item in items))
        number, first = 1, rest.readline()
    lines = [first, *rest.readlines(BLOCK_BYTES)]
    while lines:
        if any(map(str.strip, lines)):
            yield _Chunk(origin, unit, number, lines)
        number += len(lines)
        lines = rest.readlines(BLOCK_BYTES)

"""Gives the cells of CSV files their types, judging by all the rows of all the files."""

import contextlib
import dataclasses
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oarlock.data._arrow import Locate, Part, block_of, blocks_of_parts, chosen_columns, first_fault
from oarlock.data._cache import Progress
from oarlock.data._csv_text import MISSING, CsvFile, replaced
from oarlock.data._sources import Input, Options
from oarlock.data._table import Block
from oarlock.data._threads import in_order

_TRUTHS = ["true", "True", "TRUE", "false", "False", "FALSE"]
# Also numbers as a spreadsheet shows them, which must be refused and not pass for text.
_LIKE_A_NUMBER = (
    r"^['(]?[-+\x{2212}]?[$€£¥]? ?[.,]?\d[\d.,' \x{a0}\x{202f}]*([eE][-+]?\d+)? ?[%$€£)-]?$"
)
_GUESSING_ROWS = 100


def decode(inputs: list[Input], options: Options, progress: Progress) -> Iterator[Block]:
    files = [CsvFile(file, options) for file in inputs]
    censuses: dict[str, _Census] = {}
    for file in files:
        for batch, _ in file.batches({}):
            progress.show(f"finding types, now in {file.name}")
            names = chosen_columns(file.columns, options, file.name)
            _count(censuses, batch, names, file.name, options)
    types = {name: census.verdict(name) for name, census in censuses.items()}
    types |= options.column_types
    for file in files:
        for batch, locate in file.batches({}):
            columns = {
                name: _typed(batch.column(name), name, types[name], options, locate)
                for name in options.columns or file.columns
            }
            yield block_of(pa.record_batch(columns), options, file.name, locate)


def decode_by_guess(inputs: list[Input], options: Options, _progress: Progress) -> Iterator[Block]:
    """pyarrow converts the numbers as it reads them. Only the other columns need a census."""
    first = CsvFile(inputs[0], options)
    cells = first.first_cells(_GUESSING_ROWS)
    types = {
        name: options.column_types.get(name) or _guess(cells.get(name, ()), options.decimal)
        for name in chosen_columns(first.columns, options, first.name)
    }
    others = {name: kind for name, kind in types.items() if kind in ("string", "bool")}
    numbers = {name: kind for name, kind in types.items() if name not in others}
    censuses: dict[str, _Census] = {}

    def read() -> Iterator[Part]:
        for file in (CsvFile(each, options) for each in inputs):
            if file.columns != first.columns:
                raise ValueError("the files have other columns, or another order")
            yield from (Part(batch, file.name, locate) for batch, locate in file.batches(numbers))

    def type_others(part: Part) -> Part:
        _count(censuses, part.batch, others, part.origin, options)
        typed = {
            name: _typed(part.batch.column(name), name, kind, options, part.locate)
            for name, kind in others.items()
        }
        return part._replace(batch=replaced(part.batch, typed))

    parts = in_order(type_others, read(), threads=1) if others else read()
    for block in blocks_of_parts(parts, dataclasses.replace(options, columns=list(types))):
        # pyarrow does not trim a cell such as " nan" before it looks among the missing.
        if any(np.isnan(np.asarray(block.columns[name])).any() for name in numbers):
            raise ValueError("a cell may be missing")
        yield block
    if any(census.verdict(name) != types[name] for name, census in censuses.items()):
        raise ValueError("most cells are of another type than the first ones")


def _guess(cells: Iterable[str], decimal: str) -> str:
    """Says float64 only given a cell that is not whole, which rules int64 out."""
    present = set(map(str.strip, cells)).difference(MISSING)
    text = "\n".join(present)
    if re.search(rf"^[-+]?(\d*[{decimal}]\d+|\d+([{decimal}]\d+)?[eE][-+]?\d+)$", text, re.M):
        return "float64"
    if re.search(r"^-?\d+$", text, re.M):
        return "int64"
    return "bool" if present.intersection(_TRUTHS) else "string"


def _count(
    censuses: dict[str, "_Census"], batch: Any, names: Iterable[str], origin: str, options: Options
) -> None:
    for name in names:
        if name not in options.column_types:
            censuses.setdefault(name, _Census()).add(batch.column(name), options, origin)


@dataclass
class _Census:
    cells: int = 0
    numbers: int = 0
    truths: int = 0
    are_whole: bool = True
    # Whether each file has any number.
    by_file: dict[str, bool] = field(default_factory=dict)

    def add(self, cells: Any, options: Options, origin: str) -> None:
        cells = _as_numerals(cells, options).drop_null()
        numbers = len(cells)
        if _cast(cells, "int64") is None:
            if self.are_whole:
                self.are_whole = pc.match_substring_regex(cells, r"^-?\d+$").false_count == 0
            if _cast(cells, "float64") is None:
                numbers = pc.match_substring_regex(cells, _LIKE_A_NUMBER).true_count
                self.truths += _among(cells, _TRUTHS).true_count
        self.cells += len(cells)
        self.numbers += numbers
        if len(cells):
            self.by_file[origin] = self.by_file.get(origin, False) or numbers > 0

    def verdict(self, name: str) -> str:
        """Goes by the majority, so that a stray cell is reported and does not make text of all."""
        origins = {has_numbers: origin for origin, has_numbers in self.by_file.items()}
        if len(origins) > 1 and 10 * self.numbers >= self.cells:
            raise ValueError(
                f"column {name!r} has numbers in {origins[True]}, but none in {origins[False]}; "
                f"make them agree, or pass column_types={{{name!r}: 'string'}}"
            )
        if 2 * self.truths > self.cells:
            return "bool"
        if 2 * self.numbers < self.cells:
            return "string"
        return "int64" if self.are_whole and self.cells else "float64"


def _without(cells: Any, missing: list[str]) -> Any:
    is_missing = _among(cells, missing)
    return pc.if_else(is_missing, None, cells) if is_missing.true_count else cells


def _among(cells: Any, words: list[str]) -> Any:
    """Lengths are far cheaper to compare than long cells are to hash."""
    is_short = pc.less_equal(pc.binary_length(cells), max(map(len, words)))
    return pc.is_in(cells, pa.array(words)) if is_short.true_count else is_short


def _as_numerals(cells: Any, options: Options) -> Any:
    cells = _without(pc.utf8_trim_whitespace(cells), MISSING)
    if options.decimal != ".":
        # A point is then no decimal mark, and must not be read as one.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "'"), options.decimal, ".")
    return pc.utf8_ltrim(cells, "+")


def _cast(cells: Any, kind: str) -> Any:
    """None if some cell is not of that kind."""
    with contextlib.suppress(pa.ArrowInvalid):
        # A cast that fails is slow, as it describes every bad cell.
        cells[:8].cast(kind)
        return cells.cast(kind)
    return None


def _typed(cells: Any, name: str, kind: str, options: Options, locate: Locate) -> Any:
    if kind == "string":
        return _without(pc.utf8_trim_whitespace(cells), [""])
    numerals = _as_numerals(cells, options)
    if (typed := _cast(numerals, kind)) is not None:
        return typed
    row = first_fault(len(cells), lambda count: numerals[:count].cast(kind))
    raise ValueError(
        f"{locate(row)}: column {name!r} has {cells[row].as_py()!r:.60}, which is not a plain "
        f"{'true or false' if kind == 'bool' else f'number that fits {kind}'}; correct it, pass "
        f"decimal=',' for decimal commas, or column_types={{{name!r}: 'string'}} for text"
    )

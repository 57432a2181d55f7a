"""Gives the cells of CSV files their types, judging by all the rows of all the files."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from oarlock.data._arrow import Locate, block_of, chosen_columns, first_fault
from oarlock.data._cache import Progress
from oarlock.data._csv_text import CsvFile
from oarlock.data._sources import Input, Options
from oarlock.data._table import Block

_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "NaN", "nan", "-nan"]
_TRUTHS = ["true", "True", "TRUE", "false", "False", "FALSE"]
# Also numbers as a spreadsheet shows them, which must be refused and not pass for text.
_LIKE_A_NUMBER = (
    r"^['(]?[-+\x{2212}]?[$€£¥]? ?[.,]?\d[\d.,' \x{a0}\x{202f}]*([eE][-+]?\d+)? ?[%$€£)-]?$"
)


def decode(inputs: list[Input], options: Options, progress: Progress) -> Iterator[Block]:
    files = [CsvFile(file, options) for file in inputs]
    censuses: dict[str, _Census] = {}
    for file in files:
        for batch, _ in file.batches():
            progress.show(f"finding types, now in {file.name}")
            for name in chosen_columns(file.columns, options, file.name):
                if name not in options.column_types:
                    censuses.setdefault(name, _Census()).add(batch.column(name), options, file.name)
    types = {name: census.verdict(name) for name, census in censuses.items()}
    types |= options.column_types
    for file in files:
        for batch, locate in file.batches():
            columns = {
                name: _typed(batch.column(name), name, types[name], options, locate)
                for name in options.columns or file.columns
            }
            yield block_of(pa.record_batch(columns), options, file.name, locate)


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
            self.are_whole &= pc.match_substring_regex(cells, r"^-?\d+$").false_count == 0
            if _cast(cells, "float64") is None:
                numbers = pc.match_substring_regex(cells, _LIKE_A_NUMBER).true_count
                self.truths += pc.is_in(cells, pa.array(_TRUTHS)).true_count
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
    return pc.if_else(pc.is_in(cells, pa.array(missing)), None, cells)


def _as_numerals(cells: Any, options: Options) -> Any:
    cells = _without(pc.utf8_trim_whitespace(cells), _MISSING)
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

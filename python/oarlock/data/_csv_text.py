"""Finds the header and the cells of a CSV file, as text."""

import contextlib
import csv
import functools
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from oarlock.data._arrow import Locate
from oarlock.data._checks import require_distinct
from oarlock.data._sources import Input, Options

_DELIMITERS = ",;\t|"
# No row may be longer.
_BLOCK_BYTES = 1 << 20
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def _spans_lines(column: Any) -> bool:
    return any(pc.match_substring(column, end).true_count for end in "\r\n")


def _unquoted(column: Any) -> Any:
    """pyarrow takes a quote that follows a space for text."""
    if not pc.starts_with(column, " ").true_count:
        return column
    return pc.replace_substring_regex(column, r'^ +"([^"]*)"\s*$', r"\1")


class CsvFile:
    """pyarrow reads the cells. Only the header, and the line of a fault, are found in Python."""

    def __init__(self, file: Input, options: Options) -> None:
        self.name = file.name
        self._path = str(file.path)
        self._options = options
        self._skipped = options.skip_rows
        self._delimiter = options.delimiter or ","
        header = self._find_header()
        # A delimiter at the end of each line, or a spreadsheet's empty column, leaves no name.
        self._labels = [name or f"(column {index})" for index, name in enumerate(header, 1)]
        self.columns = [name for name in header if name]
        require_distinct(self._labels, self.name)

    def batches(self) -> Iterator[tuple[Any, Locate]]:
        """Leaves out rows that have nothing in any cell, unless there is only one column."""
        start = 0
        quotes_checked = False
        for batch in self._read():
            if not quotes_checked and any(map(_spans_lines, batch.columns)):
                # pyarrow lets a stray quote swallow all the rows up to the next one.
                quotes_checked = True
                for _ in self._records(strict=True):
                    pass
            batch = pa.record_batch(list(map(_unquoted, batch.columns)), batch.schema.names)
            trimmed = [pc.utf8_trim_whitespace(column) for column in batch.columns]
            filled = [pc.not_equal(column, "") for column in trimmed]
            kept = functools.reduce(pc.or_, filled) if len(filled) > 1 else None
            for label, mask in zip(self._labels, filled, strict=True):
                if label not in self.columns and not self._options.columns and mask.true_count:
                    raise ValueError(
                        f"{self.name}, line {self._skipped}: {label[1:-1]} has values but no name; "
                        "name it, leave it out with columns=[...], or pass skip_rows=N if this "
                        "line is a title"
                    )
            if kept is not None and kept.false_count:
                batch = batch.filter(kept)
            if batch.num_rows:
                yield batch, functools.partial(self._locate, start)
            start += batch.num_rows

    def _read(self) -> Iterator[Any]:
        if not self._labels:
            return
        try:
            with pa.input_stream(self._path) as stream:
                yield from pyarrow.csv.open_csv(
                    stream,
                    pyarrow.csv.ReadOptions(
                        use_threads=False,
                        block_size=_BLOCK_BYTES,
                        skip_rows=self._skipped,
                        column_names=self._labels,
                        encoding=self._options.encoding,
                    ),
                    pyarrow.csv.ParseOptions(
                        delimiter=self._delimiter,
                        newlines_in_values=True,
                        ignore_empty_lines=len(self._labels) > 1,
                        invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
                    ),
                    pyarrow.csv.ConvertOptions(
                        column_types=dict.fromkeys(self._labels, pa.string())
                    ),
                )
        except (pa.ArrowInvalid, UnicodeError) as error:
            self._explain(error)

    def _find_header(self) -> list[str]:
        for number, line in enumerate(self._lines(), self._skipped + 1):
            if re.match(r'\s*(\[\s*)?\{\s*"', line):
                raise ValueError(f"{self.name}, line {number}: this is JSON; use read_json()")
            if hint := re.fullmatch(r"sep=(.)", line.strip(' "\r\n')):
                self._delimiter = self._options.delimiter or hint[1]
            elif line.strip(f" \r\n{_DELIMITERS}"):
                unquoted = re.sub(r'"[^"]*"', "", line)
                likeliest = max(self._delimiter + _DELIMITERS, key=unquoted.count)
                self._delimiter = self._options.delimiter or likeliest
                self._skipped = number - 1
                break
        else:
            return []
        if self._options.column_names:
            return self._options.column_names
        reader = csv.reader(self._lines(), delimiter=self._delimiter, skipinitialspace=True)
        try:
            header = [name.strip() for name in next(reader)]
        except csv.Error as error:
            raise ValueError(f"{self.name}, line {self._skipped + 1}: {error}") from None
        self._skipped += reader.line_num
        # pandas numbers columns that have no names.
        counted = [str(index) for index in range(len(header))]
        numbers = [name for name in header if _NUMBER.fullmatch(name) and name not in counted]
        if numbers and not self._options.columns:
            raise ValueError(
                f"{self.name}, line {self._skipped}: the header has the number {numbers[0]} for a "
                "name; pass column_names=[...] if the file has no header, or list the names in "
                "columns=[...] if they are right"
            )
        return header

    def _lines(self) -> Iterator[str]:
        encoding = self._options.encoding
        stream = pa.input_stream(self._path)
        with io.TextIOWrapper(stream, encoding, "surrogateescape", newline="") as text:
            for number, line in itertools.islice(enumerate(text, 1), self._skipped, None):
                if re.search("[\0\udc80-\udcff]", line):
                    raise ValueError(
                        f"{self.name}, line {number}: this is not {encoding} text; save it as "
                        "UTF-8, or pass its encoding, such as encoding='cp1252' or 'utf-16'"
                    )
                yield line.removeprefix("\ufeff")

    def _records(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        csv.field_size_limit(max(csv.field_size_limit(), _BLOCK_BYTES))
        reader = csv.reader(self._lines(), delimiter=self._delimiter, strict=strict)
        line = self._skipped + 1
        try:
            for cells in reader:
                if len(self._labels) == 1 or any(cell.strip() for cell in cells):
                    yield line, cells
                line = self._skipped + reader.line_num + 1
        except csv.Error as error:
            raise ValueError(
                f"{self.name}, line {line}: {error}; look for a quote that is not closed"
            ) from None

    def _locate(self, start: int, row: int) -> str:
        with contextlib.suppress(StopIteration):
            return (
                f"{self.name}, line {next(itertools.islice(self._records(), start + row, None))[0]}"
            )
        return self.name

    def _explain(self, error: Exception) -> None:
        """Returns only if the file has no rows, which pyarrow counts as an error."""
        has_rows = False
        for line, cells in self._records():
            has_rows = True
            if len(cells) != len(self._labels):
                raise ValueError(
                    f"{self.name}, line {line}: {len(cells)} cells, where the header has "
                    f"{len(self._labels)}; quote values that hold {self._delimiter!r}, or pass "
                    "skip_rows=N if there is a title above the header"
                ) from None
        if has_rows:
            raise ValueError(f"{self.name} cannot be read as CSV: {error}") from None

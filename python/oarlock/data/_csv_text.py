"""Finds the header and the cells of a CSV file, as text."""

import contextlib
import csv
import functools
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from oarlock.data._arrow import Locate, opened
from oarlock.data._checks import require_distinct
from oarlock.data._sources import Input, Options
from oarlock.data._table import block_bytes

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "NaN", "nan", "-nan"]
_DELIMITERS = ",;\t|"
# A row may be this long.
_BLOCK_BYTES = 1 << 20
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def _spans_lines(column: Any) -> bool:
    """For a column as it was read, whose last buffer is its cells end to end."""
    text = bytes(column.buffers()[-1] or b"")
    return b"\n" in text or b"\r" in text


def _unquoted(column: Any) -> Any:
    """pyarrow takes a quote that follows a space for text."""
    if not pc.starts_with(column, " ").true_count:
        return column
    return pc.replace_substring_regex(column, r'^ +"([^"]*)"\s*$', r"\1")


def replaced(batch: Any, columns: dict[str, Any]) -> Any:
    if not columns:
        return batch
    return pa.record_batch(dict(zip(batch.schema.names, batch.columns, strict=True)) | columns)


def _is_filled(column: Any) -> Any:
    return pc.not_equal(pc.utf8_trim_whitespace(column), "")


def _without_empty_rows(batch: Any) -> Any:
    if batch.num_columns == 1:
        return batch
    kept = _is_filled(batch.column(0))
    for column in batch.columns[1:]:
        if not kept.false_count:
            return batch
        kept = pc.or_(kept, _is_filled(column))
    return batch.filter(kept)


def _may_have_empty_rows(batch: Any, numbers: Iterable[str]) -> bool:
    """As a number, an empty cell cannot be told from "NA"."""
    if any(batch.column(name).null_count == 0 for name in numbers):
        return False
    valid = functools.reduce(pc.or_, (batch.column(name).is_valid() for name in numbers))
    return bool(valid.false_count)


@functools.lru_cache(maxsize=1)
def _conversion(types: tuple[tuple[str, str], ...], decimal: str) -> Any:
    return pyarrow.csv.ConvertOptions(
        column_types=dict(types), null_values=MISSING, decimal_point=decimal
    )


class CsvFile:
    """pyarrow reads the cells. Only the header, and the line of a fault, are found in Python."""

    def __init__(self, file: Input, options: Options) -> None:
        self.name = file.name
        self._file = file
        self._options = options
        self._skipped = options.skip_rows
        self._delimiter = options.delimiter or ","
        header = self._find_header()
        # A delimiter at the end of each line, or a spreadsheet's empty column, leaves no name.
        self._labels = [name or f"(column {index})" for index, name in enumerate(header, 1)]
        self.columns = [name for name in header if name]
        self._nameless = sorted(set(self._labels) - set(self.columns))
        require_distinct(self._labels, self.name)

    def first_cells(self, rows: int) -> dict[str, tuple[str, ...]]:
        records = [cells for _, cells in itertools.islice(self._records(), rows)]
        return dict(zip(self._labels, zip(*records, strict=True), strict=False))

    def batches(self, numbers: Mapping[str, str]) -> Iterator[tuple[Any, Locate]]:
        """Leaves out rows that have nothing in any cell, unless there is only one column.

        The columns in `numbers` come in those types, or there is an error. The others are text.
        """
        start = 0
        quotes_checked = False
        texts = [label for label in self._labels if label not in numbers]
        for batch in self._read(numbers):
            if not quotes_checked and any(_spans_lines(batch.column(label)) for label in texts):
                # pyarrow lets a stray quote swallow all the rows up to the next one.
                quotes_checked = True
                for _ in self._records(strict=True):
                    pass
            batch = replaced(batch, {label: _unquoted(batch.column(label)) for label in texts})
            self._refuse_nameless(batch)
            if not numbers:
                batch = _without_empty_rows(batch)
            elif _may_have_empty_rows(batch, numbers):
                raise ValueError("a row has no numbers")
            if batch.num_rows:
                yield batch, functools.partial(self._locate, start)
            start += batch.num_rows

    def _refuse_nameless(self, batch: Any) -> None:
        for label in () if self._options.columns else self._nameless:
            if _is_filled(batch.column(label)).true_count:
                raise ValueError(
                    f"{self.name}, line {self._skipped}: {label[1:-1]} has values but no name; "
                    "name it, leave it out with columns=[...], or pass skip_rows=N if this "
                    "line is a title"
                )

    def _read(self, numbers: Mapping[str, str]) -> Iterator[Any]:
        if not self._labels:
            return
        types = tuple((label, numbers.get(label, "string")) for label in self._labels)
        try:
            with opened(self._file) as stream:
                yield from pyarrow.csv.open_csv(
                    stream,
                    pyarrow.csv.ReadOptions(
                        use_threads=False,
                        block_size=max(_BLOCK_BYTES, block_bytes(len(types)) // 2),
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
                    _conversion(types, self._options.decimal),
                )
        except (pa.ArrowInvalid, UnicodeError) as error:
            if numbers:
                raise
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
        counted = set(map(str, range(len(header))))
        numbers = [name for name in filter(_NUMBER.fullmatch, header) if name not in counted]
        if numbers and not self._options.columns:
            raise ValueError(
                f"{self.name}, line {self._skipped}: the header has the number {numbers[0]} for a "
                "name; pass column_names=[...] if the file has no header, or list the names in "
                "columns=[...] if they are right"
            )
        return header

    def _lines(self) -> Iterator[str]:
        encoding = self._options.encoding
        with (
            opened(self._file) as stream,
            io.TextIOWrapper(stream, encoding, "surrogateescape", newline="") as text,
        ):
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

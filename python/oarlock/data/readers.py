"""The ways to make a dataset."""

import codecs
import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from oarlock.data import _numpy
from oarlock.data._checks import column_list, require_columns, require_distinct, whole_number
from oarlock.data._extras import require
from oarlock.data._files import is_url
from oarlock.data._sources import Files, Memory, Options
from oarlock.data.dataset import Dataset

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]
Columns = Iterable[str] | None
Fillers = Mapping[str, Any] | None

_CSV_TYPES = (
    *("string", "bool", "float32", "float64"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)


def read_parquet(paths: Paths, *, columns: Columns = None, fill_missing: Fillers = None) -> Dataset:
    """`paths` are files, folders, patterns or fsspec URLs.

    A missing value is an error, unless `fill_missing` has one for its column.
    """
    return read_files(paths, "parquet", _options(columns, fill_missing))


def read_json(paths: Paths, *, columns: Columns = None, fill_missing: Fillers = None) -> Dataset:
    """Each file has an object on each line, or one array of objects."""
    return read_files(paths, "json", _options(columns, fill_missing))


def read_numpy(paths: Paths, *, columns: Columns = None) -> Dataset:
    """A .npy file is the column "value". A .npz file has a column for each array."""
    return read_files(paths, "numpy", _options(columns, None))


def read_csv(
    paths: Paths,
    *,
    columns: Columns = None,
    fill_missing: Fillers = None,
    column_types: Mapping[str, str] | None = None,
    column_names: Columns = None,
    delimiter: str | None = None,
    decimal: str = ".",
    encoding: str = "utf-8",
    skip_rows: int = 0,
) -> Dataset:
    """`column_names` is for files with no header, and `skip_rows` for lines above it."""
    for name, kind in (column_types or {}).items():
        if kind not in _CSV_TYPES:
            raise ValueError(
                f"column_types[{name!r}] must be one of {', '.join(_CSV_TYPES)}, not {kind!r}"
            )
    if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii()):
        raise ValueError(f"delimiter must be one ASCII character, not {delimiter!r}")
    if decimal not in (".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    options = _options(
        columns,
        fill_missing,
        column_types=dict(column_types or {}),
        column_names=None if column_names is None else column_list("column_names", column_names),
        delimiter=delimiter,
        decimal=decimal,
        encoding=codecs.lookup(encoding).name,
        skip_rows=whole_number("skip_rows", skip_rows),
    )
    return read_files(paths, "csv", options)


def from_numpy(arrays: Any) -> Dataset:
    """One array, which is the column "value", or a dict of them. Rows lie along the first axis."""
    return _from_arrays(arrays, "from_numpy()")


def from_items(items: Iterable[Any]) -> Dataset:
    """Dicts with the same keys, or single values, which are the column "value"."""
    rows = [item if isinstance(item, Mapping) else {_numpy.VALUE: item} for item in items]
    if not rows:
        raise ValueError("from_items() was given no items")
    for index, row in enumerate(rows):
        if row.keys() != rows[0].keys():
            require_columns(map(str, rows[0]), [*map(str, row)], f"item {index}, unlike item 0,")
            require_columns(map(str, row), [*map(str, rows[0])], f"item 0, unlike item {index},")
    return _from_arrays({name: [row[name] for row in rows] for name in rows[0]}, "from_items()")


def from_arrow(table: Any, *, columns: Columns = None, fill_missing: Fillers = None) -> Dataset:
    """A pyarrow Table or RecordBatch."""
    pyarrow = require("pyarrow", "from_arrow()")
    if not isinstance(table, pyarrow.Table | pyarrow.RecordBatch):
        raise TypeError(f"from_arrow() takes a pyarrow Table, not {type(table).__name__}")
    return _from_table(table, _options(columns, fill_missing), "from_arrow()")


def from_pandas(frame: Any, *, columns: Columns = None, fill_missing: Fillers = None) -> Dataset:
    """A DataFrame, without its index. NaN is a missing value, as it is in pandas."""
    pyarrow = require("pyarrow", "from_pandas()")
    if not hasattr(frame, "iloc") or frame.ndim != 2:
        raise TypeError(f"from_pandas() takes a DataFrame, not {type(frame).__name__}")
    options = _options(columns, fill_missing)
    frame = frame.rename(columns=str)
    require_columns(options.columns or (), list(frame.columns), "from_pandas()")
    table = pyarrow.Table.from_pandas(frame, preserve_index=False, columns=options.columns)
    return _from_table(table, options, "from_pandas()")


def range(count: int) -> Dataset:
    """The numbers from 0 to count - 1, as the column "value"."""
    count = whole_number("count", count, least=1)
    return Dataset(Memory(count, partial(_numpy.counting_blocks, count)))


def read_files(paths: Paths, format: str | None, options: Options) -> Dataset:
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    patterns = [os.fsdecode(path) for path in listed]
    if len(set(map(is_url, patterns))) != 1:
        raise ValueError(f"paths must be one or more local paths, or else URLs, not {patterns}")
    if is_url(patterns[0]):
        require("fsspec", f"reading {patterns[0]}")
        return Dataset(Files(patterns, format, options))
    files = Files([os.path.abspath(os.path.expanduser(path)) for path in patterns], format, options)
    # A mistyped path fails here, and not once a gang has started.
    files.find()
    return Dataset(files)


def _options(columns: Columns, fill_missing: Fillers, **for_csv: Any) -> Options:
    if not isinstance(fill_missing, Mapping | None):
        raise TypeError(f"fill_missing must be a dict such as {{'age': 0}}, not {fill_missing!r}")
    names = None if columns is None else column_list("columns", columns)
    require_distinct(names or (), "columns")
    return Options(names, dict(fill_missing or {}), **for_csv)


def _from_arrays(data: Any, origin: str) -> Dataset:
    arrays = _numpy.named_arrays(data, origin)
    rows = len(next(iter(arrays.values())))
    return Dataset(Memory(rows, partial(_numpy.blocks_of, arrays, origin)))


def _from_table(table: Any, options: Options, origin: str) -> Dataset:
    from oarlock.data._arrow import blocks_of_table

    return Dataset(Memory(table.num_rows, partial(blocks_of_table, table, options, origin)))

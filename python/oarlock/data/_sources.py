"""Where a dataset's rows come from, and how each kind of source becomes a table."""

import importlib
import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from oarlock import _core
from oarlock.data._cache import Entry, Progress, cache_folder, key_of
from oarlock.data._extras import require
from oarlock.data._files import File, find_files, on_disk
from oarlock.data._table import Block, Table, write_table

_FORMATS = {
    **dict.fromkeys([".csv", ".tsv"], "csv"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json"),
    **dict.fromkeys([".npy", ".npz"], "numpy"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
}


class WrongGuessError(Exception):
    """The types of the first rows do not suit the rest, or something else needs a closer look."""


@dataclass(frozen=True)
class Input:
    """A file on this machine's disk, and what the user calls it."""

    path: str
    name: str

    def version(self) -> tuple[int, int, int]:
        status = os.stat(self.path)
        return status.st_ino, status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class Options:
    columns: list[str] | None = None
    fill_missing: Mapping[str, Any] = field(default_factory=dict)
    # The rest are for CSV.
    column_types: Mapping[str, str] = field(default_factory=dict)
    column_names: list[str] | None = None
    delimiter: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    skip_rows: int = 0


@dataclass(frozen=True)
class Files:
    patterns: list[str]
    # None to go by the files' extension.
    format: str | None = None
    options: Options = field(default_factory=Options)

    def find(self) -> list[File]:
        return [file for pattern in self.patterns for file in find_files(pattern)]

    def count(self) -> int:
        return self.open().rows

    def open(self) -> Table:
        files = self.find()
        recipe = (self.format or _format_of(files), self.options)
        entry = Entry(key_of(recipe, [(file.name, file.stamp) for file in files]))
        if table := entry.by_stamps():
            return table
        with entry.locked() as scratch:
            if table := entry.by_stamps():
                return table
            progress = Progress(self.patterns[0])
            inputs = []
            for file, path in zip(files, on_disk(files, scratch), strict=True):
                inputs.append(Input(path, file.name))
                progress.show(f"reading file {len(inputs)} of {len(files)}")
            versions = [file.version() for file in inputs]
            key = key_of(recipe, _core.digest_of_files([file.path for file in inputs]))

            def decode(may_guess: bool) -> Iterator[Block]:
                yield from _decode(*recipe, inputs, progress, may_guess)
                # The table would otherwise be kept under the name of other contents.
                for file, version in zip(inputs, versions, strict=True):
                    if file.version() != version:
                        raise ValueError(f"{file.name} changed while it was being read; try again")

            try:
                table = entry.by_content(key, partial(decode, may_guess=True))
            except WrongGuessError:
                table = None
            table = table or entry.by_content(key, partial(decode, may_guess=False))
            if all(file.stamp is not None for file in files):
                entry.remember_stamps(key)
            return table


@dataclass(frozen=True, eq=False)
class Memory:
    rows: int
    blocks: Callable[[], Iterable[Block]]

    def count(self) -> int:
        return self.rows

    def open(self) -> Table:
        with tempfile.TemporaryFile(dir=cache_folder()) as file:
            write_table(self.blocks(), file, cache_folder(), math.inf)
            return Table(file)


@dataclass(frozen=True)
class Written:
    """What was in the memory of the job's owner."""

    path: Path

    def count(self) -> int:
        return self.open().rows

    def open(self) -> Table:
        with self.path.open("rb") as file:
            return Table(file)


Source = Files | Memory | Written


def _format_of(files: list[File]) -> str:
    first: dict[str, str] = {}
    for file in files:
        suffixes = [part for part in Path(file.plain_name.lower()).suffixes if part in _FORMATS]
        if not suffixes:
            raise ValueError(
                f"cannot tell the format of {file.name}, which ends in none of "
                f"{', '.join(_FORMATS)}; rename it, or use a pattern that leaves it out"
            )
        first.setdefault(_FORMATS[suffixes[-1]], file.name)
    if len(first) > 1:
        raise ValueError(
            f"{' and '.join(first.values())} differ in format; use a pattern such as '*.parquet'"
        )
    return next(iter(first))


def _decode(
    format: str, options: Options, inputs: list[Input], progress: Progress, may_guess: bool
) -> Iterator[Block]:
    if format != "numpy":
        require("pyarrow", f"reading {inputs[0].name}")
    decoder = importlib.import_module(f"oarlock.data._{format}")
    # Text has no types of its own. Guessing them saves a pass over the files; it gives the table
    # that `decode` would, or an error, which `decode` then words properly or gets past.
    guesses = may_guess and hasattr(decoder, "decode_by_guess")
    decode = decoder.decode_by_guess if guesses else decoder.decode
    rows = 0
    try:
        for block in decode(inputs, options, progress):
            yield block
            rows += block.rows
            progress.show(f"{rows:,} rows, now in {block.origin}")
    except ValueError as error:
        if guesses:
            raise WrongGuessError from error
        raise
    if rows == 0:
        raise ValueError(f"{', '.join(file.name for file in inputs[:3])} has no rows")

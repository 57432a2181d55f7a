"""Imports a library while recording what the import reads and changes."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from .libraries import top_level
from .rank_readers import RANK_VARIABLES, known_reader
from .steps import ImportLibrary


@dataclass
class Recording:
    """What one import did that a program could notice."""

    step: ImportLibrary
    modules: dict[str, ModuleType] = field(default_factory=dict)
    # Top-level modules that it looked for, whether or not they exist.
    sought: set[str] = field(default_factory=set)
    variables_read: set[str] = field(default_factory=set)
    # Their reads of a rank are not among `variables_read`, since each task repeats them.
    rank_readers: set[tuple[str, str]] = field(default_factory=set)
    variables_changed: dict[str, str | None] = field(default_factory=dict)
    filters_prepended: list[Any] = field(default_factory=list)
    filters_appended: list[Any] = field(default_factory=list)
    output: dict[int, bytes] = field(default_factory=dict)
    error: BaseException | None = None


def record_import(step: ImportLibrary) -> Recording:
    recording = Recording(step)
    modules, variables, filters = set(sys.modules), dict(os.environ), list(warnings.filters)
    printed = {descriptor: os.fstat(descriptor).st_size for descriptor in (1, 2)}
    with _noting_reads(recording), _noting_searches(recording.sought):
        try:
            _run(step)
        except BaseException as error:
            recording.error = error

    recording.modules = {
        name: module for name, module in sys.modules.items() if name not in modules
    }
    recording.variables_changed = {
        name: os.environ.get(name)
        for name in variables.keys() | os.environ.keys()
        if os.environ.get(name) != variables.get(name)
    }
    # A filter that is added again is a new object, so identity also catches those that moved.
    old = set(map(id, filters))
    added = recording.filters_prepended
    for entry in warnings.filters:
        if id(entry) in old:
            added = recording.filters_appended
        else:
            added.append(entry)
    recording.output = printed_since(printed)
    return recording


def printed_since(offsets: dict[int, int]) -> dict[int, bytes]:
    """The warm interpreter's output goes to files, which can be read back."""
    return {
        descriptor: Path(f"/proc/self/fd/{descriptor}").read_bytes()[offset:]
        for descriptor, offset in offsets.items()
    }


def replay(output: dict[int, bytes]) -> None:
    for descriptor, text in output.items():
        while text:
            text = text[os.write(descriptor, text) :]


def _run(step: ImportLibrary) -> None:
    """Runs the import as if from the program's own line, which is where warnings point."""
    statement = "__import__(module)"
    if step.names:
        statement = f"from {step.module} import {', '.join(step.names)}"
    code = compile("\n" * (step.line - 1) + statement, step.path, "exec")
    exec(code, {"__name__": step.importer, "module": step.module})


@contextmanager
def _noting_reads(recording: Recording) -> Iterator[None]:
    # Patched on the class, so that `os.environb` and references taken earlier are covered too.
    environ: Any = type(os.environ)
    get_item = environ.__getitem__

    def noting_get_item(self: object, name: str | bytes) -> Any:
        text = os.fsdecode(name)
        if text in RANK_VARIABLES and (reader := known_reader(sys._getframe(1))):
            recording.rank_readers.add(reader)
        else:
            recording.variables_read.add(text)
        return get_item(self, name)

    environ.__getitem__ = noting_get_item
    try:
        yield
    finally:
        environ.__getitem__ = get_item


@contextmanager
def _noting_searches(names: set[str]) -> Iterator[None]:
    class Finder:
        def find_spec(
            self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
        ) -> None:
            names.add(top_level(name))

    finder = Finder()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)

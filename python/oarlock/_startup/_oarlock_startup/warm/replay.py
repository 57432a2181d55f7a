"""Repeats in a task what an import did, at the moment when the program makes that import."""

import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

from .hooks import IMPORTLIB_FILE

# The file in which the warm interpreter's import statements seem to be.
STATEMENT_FILE = "<preload>"


def extend_list(live: list[Any], before: list[Any]) -> Callable[[], None]:
    """For `sys.path` or the warnings filters, to which an import has added at either end."""
    # A filter that is added again is a new object, so identity also catches those that moved.
    old = set(map(id, before))
    split = next((index for index, entry in enumerate(live) if id(entry) in old), len(live))
    first, last = live[:split], [entry for entry in live[split:] if id(entry) not in old]
    is_path = live is sys.path

    def extend() -> None:
        entries: Any = sys.path if is_path else warnings.filters
        kept = [entry for entry in entries if entry not in first]
        entries[:] = first + kept + [entry for entry in last if entry not in kept]
        warnings._filters_mutated()  # type: ignore[attr-defined]

    return extend


def warn_again(shown: warnings.WarningMessage) -> Callable[[], None]:
    """The program's own filters then decide what becomes of it."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename != shown.filename:
        frame = frame.f_back
    namespace = frame.f_globals if frame else {}

    def warn() -> None:
        file, line, module = shown.filename, shown.lineno, namespace.get("__name__", "")
        if file == STATEMENT_FILE:
            importer = importing_frame()
            file, line = importer.f_code.co_filename, importer.f_lineno
            module = importer.f_globals.get("__name__", "")
        warnings.warn_explicit(shown.message, shown.category, file, line, module, _shown)

    return warn


_shown: dict[Any, Any] = {}


def importing_frame() -> FrameType:
    """The frame that has called into importlib, which has called this."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename != IMPORTLIB_FILE:
        frame = frame.f_back
    while frame.f_back and frame.f_code.co_filename == IMPORTLIB_FILE:
        frame = frame.f_back
    return frame

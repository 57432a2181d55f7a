"""Ends a task without tearing its libraries down, which takes PyTorch half a second.

Threads are joined, exit handlers run, files are flushed and the program's own objects are
finalised, as at any exit.
"""

import atexit
import contextlib
import ctypes
import gc
import io
import os
import sys
import threading
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from oarlock._call import is_installed

_BUFFERED_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
_DEFINITIONS = (ModuleType, FunctionType, type)


def leave_quickly(code: int) -> None:
    """Takes effect once Python has printed any traceback and joined the threads."""
    atexit.register(_leave, code)


def _leave(code: int) -> NoReturn:
    atexit.unregister(_leave)
    # The warm interpreter's objects stay out of the collector's sight.
    atexit.unregister(gc.unfreeze)
    try:
        atexit._run_exitfuncs()
        _finalise_own_objects()
        for stream in sys.stdout, sys.stderr:
            _flush(stream)
        ctypes.CDLL(None).fflush(None)
    finally:
        os._exit(code)


def _finalise_own_objects() -> None:
    # Daemon threads run on, and will find their variables gone.
    threading.excepthook = lambda _failure: None
    for namespace in _own_namespaces():
        for name in reversed(list(namespace)):
            if not name.startswith("__") and not issubclass(type(namespace[name]), _DEFINITIONS):
                del namespace[name]
    # The collector may close a file's descriptor before it flushes the buffer above it.
    for file in [item for item in gc.get_objects() if issubclass(type(item), _BUFFERED_FILES)]:
        _flush(file)
    gc.collect()


def _own_namespaces() -> list[dict[str, Any]]:
    """The globals of the user's functions. Those that came as code belong to no module."""
    namespaces = {
        id(item.__globals__): item.__globals__
        for item in gc.get_objects()
        if type(item) is FunctionType
    }
    return [namespace for namespace in namespaces.values() if _is_own(namespace)]


def _is_own(namespace: dict[str, Any]) -> bool:
    name, file = namespace.get("__name__"), namespace.get("__file__")
    if str(name).partition(".")[0] == "oarlock":
        return False
    return name == "__main__" or (isinstance(file, str) and not is_installed(file))


def _flush(file: Any) -> None:
    # It may be closed, or be anything at all that the program put in a stream's place.
    with contextlib.suppress(Exception):
        if file.writable():
            file.flush()

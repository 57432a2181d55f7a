"""Calls into the library in src/warm, whose main.cpp lists the calls."""

from __future__ import annotations

import ctypes
import os
import sys
from importlib.util import find_spec
from types import FunctionType, ModuleType

_SEPARATOR = "\x1f"
_ENCODING = sys.getfilesystemencoding(), "surrogateescape"
_library = ctypes.PyDLL(os.path.join(os.path.dirname(__file__), "../../../lib/warm_start.so"))
_call = _library.oarlock_warm_call
_call.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_void_p
_call.restype = ctypes.py_object


def call(*words: str) -> list[str]:
    request = "\0".join((*words, "")).encode(*_ENCODING)
    status, *answer, _ = _call(request, len(request), _make_bytes).decode(*_ENCODING).split("\0")
    if status:
        raise ImportError(status)
    return answer  # type: ignore[no-any-return]


_make_bytes = ctypes.pythonapi.PyBytes_FromStringAndSize


def flag(condition: object) -> str:
    return "yes" if condition else ""


def update() -> None:
    """Tells the library what only Python can see of the process."""
    # The observer's stand-in for the list must not take this for a library's reading.
    words = list.copy(sys.argv) if isinstance(sys.argv, list) else sys.argv
    arguments = "".join(f"{word}{_SEPARATOR}" for word in words[1:])
    call("update", arguments, *map(str, sys.path))


def assign(assignment: str) -> None:
    """Carries out NAME=value, or unsets NAME. Three names stand for other things than variables."""
    name, has_value, value = assignment.partition("=")
    if name == "/folder":
        if os.path.isdir(value):
            os.chdir(value)
    elif name == "/arguments":
        sys.argv[1:] = value.split(_SEPARATOR)[:-1]
    elif name == "/path":
        own = [folder for folder in sys.path if not call("holds_libraries", folder)]
        sys.path[:] = own + value.split(_SEPARATOR)[:-1]
    elif has_value:
        os.environ[name] = value
    elif os.environ.pop(name, None) is None:
        os.unsetenv(name)


def top_level(module: str) -> str:
    return module.partition(".")[0]


def locate(name: str) -> str | None:
    """The file or folder of a top-level module: empty if it has none, and None if it is missing."""
    if name in sys.modules:
        spec = getattr(sys.modules[name], "__spec__", None)
    elif (spec := find_spec(name)) is None:
        return None
    if spec is not None and spec.has_location:
        return str(spec.origin)
    return next(iter(getattr(spec, "submodule_search_locations", None) or []), "")


def is_own(module: str) -> bool:
    """As opposed to a module of an installed library."""
    return bool(call("is_own", top_level(module), locate(top_level(module)) or ""))


def home_of(value: object) -> str:
    """The module that defines a function or a class. A wrapper's `__module__` is not its own."""
    if type(value) is FunctionType:
        return str(value.__globals__.get("__name__"))
    if issubclass(type(value), (type, ModuleType)):
        return str(vars(value).get("__module__" if isinstance(value, type) else "__name__"))
    return ""

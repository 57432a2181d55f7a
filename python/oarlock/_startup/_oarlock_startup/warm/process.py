"""What an import can depend on in this process, as the probe in src/probe shows it."""

import ctypes
import functools
import os
import sys
from collections.abc import Iterable, Mapping

from .places import installed_folders

Variables = Mapping[str, str]

# These are treated as variables too. No real one has such a name.
FOLDER, ARGUMENTS, PATH = "=folder", "=arguments", "=path"

_probe = ctypes.PyDLL(None)
_probe.oarlock_digest_files.restype = ctypes.c_uint64
record_events = _probe.oarlock_record
_log = ctypes.c_void_p()


def take_events() -> list[str]:
    """Each is a letter for its kind, and then a name or a path."""
    size = _probe.oarlock_take_events(ctypes.byref(_log))
    if size < 0:
        raise MemoryError("an import did too much to keep track of")
    return os.fsdecode(ctypes.string_at(_log, size - 1)).split("\0") if size else []


def pack_paths(paths: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))


def digest_files(packed_paths: bytes) -> int:
    return int(_probe.oarlock_digest_files(packed_paths, ctypes.c_size_t(len(packed_paths))))


def current_variables() -> Variables:
    """Includes those that were set past `os.environ`. The same object while nothing changes."""
    buffer = ctypes.create_string_buffer(_probe.oarlock_copy_variables(None, ctypes.c_size_t(0)))
    _probe.oarlock_copy_variables(buffer, ctypes.c_size_t(len(buffer)))
    folder = os.readlink("/proc/self/cwd")
    return _variables(buffer.raw, folder, tuple(map(str, sys.argv[1:])), tuple(sys.path))


@functools.lru_cache(maxsize=1)
def _variables(
    entries: bytes, folder: str, arguments: tuple[str, ...], path: tuple[str, ...]
) -> Variables:
    pairs = (entry.partition("=")[::2] for entry in os.fsdecode(entries).split("\0") if entry)
    return dict(pairs) | {
        FOLDER: folder,
        ARGUMENTS: "".join(f"{argument}\0" for argument in arguments),
        PATH: "\0".join(installed_folders(path)),
    }


def differences(old: Variables, new: Variables) -> dict[str, str | None]:
    return {name: new.get(name) for name, _ in old.items() ^ new.items()}


def set_variable(name: str, value: str | None) -> None:
    if name == FOLDER and value is not None:
        if os.path.isdir(value):
            os.chdir(value)
    elif name == ARGUMENTS and value is not None:
        sys.argv[1:] = value.split("\0")[:-1]
    elif name == PATH and value is not None:
        installed = installed_folders(sys.path)
        sys.path[:] = [entry for entry in sys.path if entry not in installed] + value.split("\0")
    elif value is not None:
        os.environ[name] = value
    elif os.environ.pop(name, None) is None:
        os.unsetenv(name)

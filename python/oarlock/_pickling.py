"""Pickles what travels between a job's owner and its tasks, and says what cannot travel."""

import functools
import inspect
import io
import marshal
import math
import mmap
import os
import pickle
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import IO, Any

import cloudpickle

_LEAST_MAPPED_BYTES = 1 << 20
# A mapping holds a descriptor, and the owner may keep the results of any number of runs.
_LEAST_MAPPED_REPLY_BYTES = 64 << 20
_START = struct.Struct("<Q")


@dataclass(frozen=True)
class Parcel:
    """A pickled value, and what went into it."""

    data: bytes
    # The memory of large arrays, which is not copied until it is written.
    buffers: list[memoryview]
    # The classes and functions of the main script or notebook, which travel as code.
    definitions: list[Any]
    code: list[CodeType]
    # The modules that unpickling imports, in order, and the functions that it refers to.
    modules: list[str]
    functions: list[FunctionType]

    def write(self, path: Path) -> None:
        with path.open("wb") as file:
            file.write(self.data)
            _append_buffers(file, self.buffers)


def _append_buffers(file: IO[bytes], buffers: list[memoryview]) -> None:
    """Each begins on a page. Where they all lie comes last."""
    extents = []
    for buffer in buffers:
        extents.append((file.seek(-file.tell() % mmap.PAGESIZE, os.SEEK_CUR), len(buffer)))
        file.write(buffer)
    start = file.tell()
    pickle.dump(extents, file)
    file.write(_START.pack(start))


def _map_buffers(file: IO[bytes]) -> list[memoryview]:
    """Leaves the file at its start. Readers share the pages until one writes to them."""
    file.seek(-_START.size, os.SEEK_END)
    file.seek(*_START.unpack(file.read()))
    extents = pickle.load(file)
    file.seek(0)
    if not extents:
        return []
    mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    return [mapped[start : start + size] for start, size in extents]


def pack(value: object, name: str) -> Parcel:
    """`name` is what the user calls the value, for the TypeError if it cannot be pickled."""
    file = io.BytesIO()
    pickler = _NotingPickler(file)
    try:
        pickler.dump(value)
    except Exception as error:
        raise _explain(value, name, error) from error
    definitions = list(pickler.definitions)
    # The pickler remembers what it wrote, so these are references into the value.
    pickler.dump(definitions)
    modules = [name for name in pickler.modules if name != "__main__"]
    return Parcel(
        file.getvalue(), pickler.buffers, definitions, pickler.code, modules, pickler.functions
    )


def unpack(file: IO[bytes]) -> tuple[Any, list[Any]]:
    """Returns a parcel's value and its definitions."""
    unpickler = pickle.Unpickler(file, buffers=_map_buffers(file))
    return unpickler.load(), unpickler.load()


def dump_reply(value: object, name: str, definitions: Sequence[Any], file: IO[bytes]) -> None:
    """Refers to the owner's `definitions` by number: a copy would overwrite its class's methods."""
    pickler = _ReplyPickler(file, definitions)
    try:
        pickler.dump(value)
        _append_buffers(file, pickler.buffers)
    except OSError:
        raise
    except Exception as error:
        raise _explain(value, name, error) from error


def load_reply(file: IO[bytes], definitions: Sequence[Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) == (__name__, _OwnersDefinition.__name__):
                return definitions.__getitem__
            return super().find_class(module, name)

    return Unpickler(file, buffers=_map_buffers(file)).load()


class _OwnersDefinition:
    """Names, in a reply, the call that looks a definition up by its number."""


def _stays_inside(least: float, outside: list[memoryview], buffer: pickle.PickleBuffer) -> bool:
    if buffer.raw().nbytes < least:
        return True
    outside.append(buffer.raw())
    return False


class _NotingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: IO[bytes]) -> None:
        self.buffers: list[memoryview] = []
        keep_inside = functools.partial(_stays_inside, _LEAST_MAPPED_BYTES, self.buffers)
        super().__init__(file, buffer_callback=keep_inside)
        self.definitions: list[Any] = []
        self.code: list[CodeType] = []
        self.modules: dict[str, None] = {}
        self.functions: list[FunctionType] = []

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is CodeType:
            self.code.append(value)
            # cloudpickle may drop the file's name, without which a traceback shows no lines.
            return marshal.loads, (marshal.dumps(value),)
        reduced = super().reducer_override(value)
        if issubclass(kind, ModuleType):
            self.modules[value.__name__] = None
        elif kind is FunctionType or issubclass(kind, type):
            self.functions += [value] * (kind is FunctionType)
            if reduced is NotImplemented:
                self.modules[value.__module__ or "builtins"] = None
            elif value.__module__ != "builtins":
                self.definitions.append(value)
        return reduced


class _ReplyPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: IO[bytes], definitions: Sequence[Any]) -> None:
        self.buffers: list[memoryview] = []
        least = math.inf if isinstance(file, io.BytesIO) else _LEAST_MAPPED_REPLY_BYTES
        super().__init__(
            file, buffer_callback=functools.partial(_stays_inside, least, self.buffers)
        )
        self._numbers = {id(definition): number for number, definition in enumerate(definitions)}

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._numbers:
            return _OwnersDefinition, (self._numbers[id(value)],)
        return super().reducer_override(value)


def _explain(value: object, name: str, error: Exception) -> TypeError:
    """Follows the parts that cannot be pickled down to the innermost."""
    seen = {id(value): value}
    # A structure that is too deep fails at every level, and no part of it is to blame.
    while not isinstance(error, RecursionError):
        for part_name, part in _parts(value, name):
            if id(part) not in seen and (part_error := _try_to_pickle(part)):
                seen[id(part)] = part
                value, name, error = part, part_name, part_error
                break
        else:
            break
    return TypeError(
        f"{name} cannot be pickled, so it cannot be sent to another process: {error}. "
        "Make such an object in the process that uses it"
    )


def _try_to_pickle(value: object) -> Exception | None:
    try:
        cloudpickle.dumps(value)
    except Exception as error:
        return error
    return None


def _parts(value: object, name: str) -> Iterator[tuple[str, object]]:
    if isinstance(value, FunctionType):
        yield from _variables_of(value)
    elif isinstance(value, MethodType):
        yield f"the object of {value.__qualname__}(), self", value.__self__
        yield name, value.__func__
    elif isinstance(value, functools.partial):
        yield from (
            (f"{name}.{part}", getattr(value, part)) for part in ("func", "args", "keywords")
        )
    elif isinstance(value, dict):
        yield from ((f"{name}[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"{name}[{index}]", item) for index, item in enumerate(value))
    elif isinstance(value, type):
        # A class's own descriptors are never pickled with it.
        for key, item in vars(value).items():
            if key != "_abc_impl" and not inspect.isdatadescriptor(item):
                yield f"{value.__qualname__}.{key}", item
        yield from ((base.__qualname__, base) for base in value.__bases__)
    else:
        yield from ((f"{name}.{key}", item) for key, item in getattr(value, "__dict__", {}).items())
        yield type(value).__qualname__, type(value)


def _variables_of(function: Callable[..., object]) -> Iterator[tuple[str, object]]:
    code = function.__code__
    variables = {
        name: function.__globals__[name]
        for inner in nested_code(code)
        for name in inner.co_names
        if name in function.__globals__
    }
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            variables[name] = cell.cell_contents
        except ValueError:
            continue
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.default is not parameter.empty:
            variables[name] = parameter.default
    for name, value in variables.items():
        yield f"{function.__name__}()'s variable {name}", value


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of every function and class that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)

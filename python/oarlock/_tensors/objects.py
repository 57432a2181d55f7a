"""Pickles the objects of one state, so that they share what they shared, and without tensors."""

import io
import operator
import pickle
import sys
from collections import deque
from collections.abc import Callable
from functools import cache, reduce
from types import FunctionType, ModuleType
from typing import Any

from . import PerRank, exporters, loaded_adapters


def tensor_at(index: int) -> object:
    """Stands in a pickle for one of its tensors. ObjectUnpickler never lets it be called."""
    raise pickle.UnpicklingError("this pickle's tensors are elsewhere in its checkpoint")


def finish_tensor(tensor: Any, facts: tuple[dict[str, object], str]) -> None:
    """Pickles name this. As with torch.load, a model that was on a GPU goes back to it."""
    attributes, device = facts
    vars(tensor).update(attributes)
    if device.startswith("cuda") and sys.modules["torch"].cuda.is_available():
        tensor.data = tensor.data.to(device)


def _facts_of(tensor: Any) -> tuple[dict[str, object], str] | None:
    if type(tensor).__module__ not in ("torch", "torch.nn.parameter"):
        return None
    return (vars(tensor), str(tensor.device)) if vars(tensor) or tensor.is_cuda else None


def _is_taken_whole(kind: Any) -> bool:
    """NumPy's scalars are many and small. TensorFlow's own pickles keep names, and hold arrays."""
    if kind.__module__ == "numpy":
        return bool(kind.__name__ == "ndarray")
    return kind is PerRank or (
        any(exporters(kind)) and not kind.__module__.startswith("tensorflow")
    )


def _has_a_name(definition: Any) -> bool:
    try:
        module = sys.modules[definition.__module__]
        return reduce(getattr, definition.__qualname__.split("."), module) is definition
    except (AttributeError, KeyError):
        return False


def _paths_in(root: object) -> dict[int, str]:
    """The keys and attributes that lead to each thing in an object, by the thing's id.

    Ranks must name a sharded tensor alike, and their dicts need not be in the same order.
    """
    paths, waiting = {id(root): ""}, deque([root])
    while waiting:
        holder: Any = waiting.popleft()
        entries: list[tuple[Any, Any]] = []
        if isinstance(holder, dict | list | tuple):
            entries += holder.items() if isinstance(holder, dict) else enumerate(holder)
        if not isinstance(holder, type | ModuleType) and not any(exporters(holder.__class__)):
            entries += getattr(holder, "__dict__", {}).items()
        for place, (key, inner) in enumerate(entries):
            if id(inner) not in paths and not isinstance(inner, str | int | float | None):
                is_plain = isinstance(key, str | int) and str(key).isprintable()
                name = key if is_plain else f"({place})"
                paths[id(inner)] = f"{paths[id(holder)]}.{name}".removeprefix(".")
                waiting.append(inner)
    return paths


@cache
def _pickler_type(by_value: bool) -> Any:
    base: Any = pickle.Pickler
    if by_value:
        from cloudpickle import Pickler as base  # type: ignore[no-redef]

    class Pickler(base):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            reduced = self.reduce_tensor(value)
            # By name where possible: cloudpickle would bring a script's class back as a lookalike.
            is_named = isinstance(value, type | FunctionType) and _has_a_name(value)
            if reduced is NotImplemented and by_value and not is_named:
                return super().reducer_override(value)
            return reduced

    return Pickler


class ObjectPickler:
    def __init__(self, by_value: bool, takes_sharded: bool) -> None:
        """With `takes_sharded` the values are one rank's own, so a sharded one may be pickled."""
        self._by_value = by_value
        self._takes_sharded = takes_sharded
        self._adapters = loaded_adapters()
        self._file = io.BytesIO()
        self._pickler = _pickler_type(by_value)(self._file, pickle.HIGHEST_PROTOCOL)

    def dump(self, value: object, key: str, take: Callable[[object, str], bool]) -> bytes | None:
        """`take` stores a tensor, if it can, by name or in turn. None asks for a try by value."""
        taken = 0
        paths = cache(lambda: _paths_in(value))

        def name_of(tensor: object) -> str:
            is_sharded = any(adapter.is_sharded(tensor) for adapter in self._adapters)
            return paths().get(id(tensor), "") if is_sharded and not self._takes_sharded else ""

        def reduce_tensor(inner: Any) -> Any:
            nonlocal taken
            kind: Any = type(inner)
            if kind is PerRank and self._takes_sharded:
                return operator.getitem, ((inner.value,), 0)
            if _is_taken_whole(kind) and take(inner, name_of(inner)):
                taken += 1
                return tensor_at, (taken - 1,), _facts_of(inner), None, None, finish_tensor
            return self._reduce_other(inner)

        self._file.seek(0)
        self._file.truncate()
        self._pickler.reduce_tensor = reduce_tensor
        try:
            self._pickler.dump(value)
        except Exception as error:
            if not self._by_value:
                return None
            if str(error).startswith("cannot save"):
                raise
            problem = f"cannot save '{key}', of type {type(value).__name__}: {error}"
            raise TypeError(problem) from error
        finally:
            del self._pickler.reduce_tensor
        return self._file.getvalue()

    def seen(self) -> dict[int, object]:
        """Has the id of everything that has been pickled."""
        return dict(self._pickler.memo.copy())

    def _reduce_other(self, value: Any) -> Any:
        for adapter in self._adapters:
            if not self._takes_sharded and adapter.is_sharded(value):
                raise TypeError(
                    f"a {type(value).__name__} is sharded in a way that save_checkpoint() cannot "
                    "follow; use save_checkpoint_shard() or checkpoint_dir()"
                )
            if hasattr(adapter, "reduce_storage") and (reduced := adapter.reduce_storage(value)):
                return reduced
        return NotImplemented


class ObjectUnpickler(pickle.Unpickler):
    """Takes a state's pickles in the order in which they were made."""

    def __init__(self) -> None:
        self._file = io.BytesIO()
        self._tensors: list[object] = []
        super().__init__(self._file)

    def load_object(self, pickled: memoryview, tensors: list[object]) -> object:
        self._file.seek(0)
        self._file.truncate()
        self._file.write(pickled)
        self._file.seek(0)
        # In place, since the first pickle that needs the list's method keeps it for the others.
        self._tensors[:] = tensors
        return self.load()

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, tensor_at.__name__):
            return self._tensors.__getitem__
        return super().find_class(module, name)

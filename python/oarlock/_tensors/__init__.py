"""Turns the frameworks' tensors into plain memory, and back.

No framework is imported for a save: a value can only be of a type whose library is loaded.
"""

import math
import pickle
import sys
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from importlib import import_module
from numbers import Real
from types import ModuleType
from typing import Any

from oarlock._core import CheckpointError

__all__ = ["OrderedDict", "export", "pickled", "reportable", "restore", "score"]

Details = dict[str, Any]
# Memory that speaks DLPack or the buffer protocol, or (shape, strides, identity, copy_to) for
# memory that does not; what to restore it as; and anything else that restoring needs.
Exported = tuple[Any, str, Details | None]

_LIBRARIES = ("torch", "numpy", "tensorflow", "jax")
_MOST_REPORTED_ELEMENTS = 1_000_000


@cache
def _adapter(library: str) -> ModuleType:
    if library not in _LIBRARIES:
        raise CheckpointError(f"the checkpoint holds tensors of an unknown library: {library}")
    return import_module(f"{__name__}._{library}")


def _loaded_adapters() -> list[ModuleType]:
    return [_adapter(library) for library in _LIBRARIES if sys.modules.get(library)]


@lru_cache(maxsize=256)
def _exporter(kind: type) -> Callable[[Any], Exported | None] | None:
    return next((one.export for one in _loaded_adapters() if one.handles(kind)), None)


def export(value: Any) -> Exported | None:
    """None for what must be pickled."""
    exporter = _exporter(value.__class__)
    return exporter(value) if exporter else None


def restore(memory: memoryview, dtype: str, shape: list[int], details: Details) -> object:
    """If the details have an `order` of axes, the memory is already in that order."""
    return _adapter(details["as"].partition(".")[0]).restore(memory, dtype, shape, details)


def undoing(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def pickled(value: object, key: str, is_shard: bool) -> bytes:
    if not is_shard and any(one.is_sharded(value) for one in _loaded_adapters()):
        raise TypeError(
            f"cannot save '{key}': it is sharded, and save_checkpoint() keeps only what rank 0"
            " holds; use save_checkpoint_shard() or checkpoint_dir()"
        )
    # By name where possible: cloudpickle would bring a script's own class back as a lookalike.
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except Exception:
        import cloudpickle
    try:
        return bytes(cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL))
    except Exception as error:
        raise TypeError(f"cannot save '{key}', of type {type(value).__name__}: {error}") from error


def _elements(value: Any) -> Any:
    """The contents of an array of any framework, as Python numbers and lists."""
    return value.tolist() if hasattr(value, "tolist") else value.numpy().tolist()


def score(value: Any) -> float | None:
    """The number by which a top-level entry of a state can rank its checkpoint."""
    if _exporter(value.__class__) and export(value) and value.shape == ():
        value = _elements(value)
    try:
        return float(value) if isinstance(value, Real) else None
    except (OverflowError, TypeError):
        return None


def reportable(value: Any, key: str) -> object:
    """A plain equivalent of a value that is none of Python's own numbers, strings or containers."""
    try:
        return _plain(value)
    except Exception as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"cannot report '{key}', of type {type(value).__name__}: {error}") from None


def _plain(value: Any) -> object:
    kind = type(value)
    if hasattr(kind, "tolist") or hasattr(kind, "numpy"):
        if math.prod(getattr(value, "shape", ())) > _MOST_REPORTED_ELEMENTS:
            raise ValueError("it has over a million elements")
        elements = _elements(value)
        # NumPy's long double has no Python equivalent, and gives itself back.
        if type(elements) is not kind:
            return elements
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(kind, "__float__"):
        return float(value)
    raise TypeError("report numbers, strings, tensors, and lists and dicts of these")

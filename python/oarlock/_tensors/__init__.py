"""Turns the frameworks' tensors into plain memory, and back.

No framework is imported for a save: a value can only be of a type whose library is loaded.
"""

import math
import sys
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from importlib import import_module
from numbers import Real
from types import ModuleType
from typing import Any

from oarlock._core import CheckpointError
from oarlock._per_rank import PerRank

__all__ = ["OrderedDict", "PerRank", "exporters", "may_shard", "reportable", "restore", "score"]

Details = dict[str, Any]
# Memory that speaks DLPack or the buffer protocol, or (shape, strides, identity, copy_to, GPU) for
# memory that does not; what to restore it as; and anything else that restoring needs.
Exported = tuple[Any, str, Details | None]
# For a sharded tensor: at least one (memory, place_json(), whether to keep it); the same two; and
# whether this rank is the first of its mesh. Text says why it cannot be saved.
ExportedPieces = tuple[list[tuple[Any, str, bool]], str, Details | None, bool] | str
Exporters = tuple[
    Callable[[Any], Exported | None] | None, Callable[[Any], ExportedPieces | None] | None
]

_LIBRARIES = ("torch", "numpy", "tensorflow", "jax")
_MOST_REPORTED_ELEMENTS = 1_000_000


@cache
def _adapter(library: str) -> ModuleType:
    if library not in _LIBRARIES:
        raise CheckpointError(f"the checkpoint holds tensors of an unknown library: {library}")
    return import_module(f"{__name__}._{library}")


def loaded_adapters() -> list[ModuleType]:
    return [_adapter(library) for library in _LIBRARIES if sys.modules.get(library)]


@lru_cache(maxsize=256)
def exporters(kind: type) -> Exporters:
    """What exports values of a type whole, and what in pieces. Either may give None for a value."""
    return next(filter(any, (one.exporters(kind) for one in loaded_adapters())), (None, None))


def may_shard() -> bool:
    """Whether a state could hold anything that ranks other than 0 must save."""
    if PerRank.any_made or "torch.distributed.tensor" in sys.modules:
        return True
    # Asking for the number of processes would start JAX's backend.
    distributed = sys.modules.get("jax.distributed")
    return distributed is not None and getattr(distributed, "is_initialized", lambda: True)()


def place_json(whole: Sequence[int], at: Sequence[int]) -> str:
    return f'"whole":{list(whole)},"at":{list(at)}'


def restore(memory: memoryview, dtype: str, shape: list[int], details: Details) -> object:
    """If the details have an `order` of axes, the memory is already in that order."""
    return _adapter(details["as"].partition(".")[0]).restore(memory, dtype, shape, details)


def undoing(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _elements(value: Any) -> Any:
    """The contents of an array of any framework, as Python numbers and lists."""
    return value.tolist() if hasattr(value, "tolist") else value.numpy().tolist()


def score(value: Any) -> float | None:
    """The number by which a top-level entry of a state can rank its checkpoint."""
    export, _ = exporters(value.__class__)
    if export and value.shape == () and export(value):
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

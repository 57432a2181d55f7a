from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock._core import CheckpointError, UnreadTensor

from . import Details, Exported, Exporters, undoing

if TYPE_CHECKING:
    from .into import Filler

_CODES = {
    "BOOL": "?",
    "U8": "u1",
    "I8": "i1",
    "U16": "u2",
    "I16": "i2",
    "U32": "u4",
    "I32": "i4",
    "U64": "u8",
    "I64": "i8",
    "F16": "f2",
    "F32": "f4",
    "F64": "f8",
}
_PLAIN = frozenset(np.dtype(code) for code in _CODES.values())
# The types that JAX and TensorFlow add to NumPy, through ml_dtypes.
_ADDED = {"BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}
_STORED = {name: stored for stored, name in _ADDED.items()}


def exporters(kind: type) -> Exporters:
    is_scalar = issubclass(kind, np.generic) and kind.__module__ == "numpy"
    return export if kind is np.ndarray or is_scalar else None, None


def is_sharded(value: object) -> bool:
    return False


def export(value: Any) -> Exported | None:
    return export_as(np.asarray(value), "numpy" if type(value) is np.ndarray else "numpy.scalar")


def export_as(array: Any, kind: str) -> Exported | None:
    dtype = array.dtype
    if not array.flags.aligned:
        array = array.copy()
    if dtype in _PLAIN:
        return array, kind, None
    if dtype.name in _STORED:
        return array.view(f"u{dtype.itemsize}"), kind, {"stored": _STORED[dtype.name]}
    if dtype.kind not in "iufcmMSU" or dtype.itemsize == 0 or np.dtype(dtype.str) != dtype:
        return None
    as_bytes = np.ascontiguousarray(array).reshape(-1).view("u1")
    return as_bytes.reshape(*array.shape, dtype.itemsize), kind, {"dtype": dtype.str}


def _dtype_of(stored: str, details: Details) -> Any:
    if "dtype" in details:
        return details["dtype"]
    if stored not in _ADDED:
        return _CODES[stored]
    import ml_dtypes

    return getattr(ml_dtypes, _ADDED[stored])


def restore(memory: memoryview, stored: str, shape: list[int], details: Details) -> Any:
    dtype = _dtype_of(stored, details)
    if "dtype" in details:
        shape = shape[:-1]
    # frombuffer, unlike the constructor, refuses to take bytes for pointers to objects.
    array = np.frombuffer(memory, dtype).reshape(shape)
    if order := details.get("order"):
        array = array.reshape([shape[axis] for axis in order]).transpose(undoing(order))
    return array[()] if details["as"] == "numpy.scalar" else array


def read_block(filler: "Filler", saved: Any, at: Sequence[int], shape: Sequence[int]) -> Any:
    """A new array that holds a block of a saved tensor."""
    from .into import block_of

    if not isinstance(saved, UnreadTensor):
        ranges = (slice(start, start + size) for start, size in zip(at, shape, strict=True))
        index: Any = (*ranges, ...)
        return np.array(np.asarray(saved)[index])
    stored, stored_shape = saved.describe()
    dtype = np.dtype(_dtype_of(stored, saved.details))
    if dtype.hasobject or ("dtype" in saved.details and dtype.itemsize != stored_shape[-1]):
        raise CheckpointError("the checkpoint's structure is malformed")
    block = np.empty(shape, dtype)
    filler.read([block_of(saved, at, shape, block.ctypes.data)])
    return block


def fills(target: object) -> bool:
    return isinstance(target, np.ndarray)


def plan_filling(filler: "Filler", target: Any, saved: Any, path: str) -> Any:
    from .into import require_shape, shape_of

    require_shape(path, shape_of(saved, path), target.shape)
    at = [0] * target.ndim
    filler.steps.append(lambda: np.copyto(target, read_block(filler, saved, at, target.shape)))
    return target

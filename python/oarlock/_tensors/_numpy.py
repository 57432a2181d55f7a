from typing import Any

import numpy as np

from . import Details, Exported, undoing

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


def handles(kind: type) -> bool:
    return kind is np.ndarray or (issubclass(kind, np.generic) and kind.__module__ == "numpy")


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


def restore(memory: memoryview, stored: str, shape: list[int], details: Details) -> Any:
    if "dtype" in details:
        dtype, shape = details["dtype"], shape[:-1]
    elif stored in _ADDED:
        import ml_dtypes

        dtype = getattr(ml_dtypes, _ADDED[stored])
    else:
        dtype = _CODES[stored]
    # frombuffer, unlike the constructor, refuses to take bytes for pointers to objects.
    array = np.frombuffer(memory, dtype).reshape(shape)
    if order := details.get("order"):
        array = array.reshape([shape[axis] for axis in order]).transpose(undoing(order))
    return array[()] if details["as"] == "numpy.scalar" else array

from typing import Any

import numpy as np
import tensorflow as tf

from . import Details, Exported, _numpy


def handles(kind: type) -> bool:
    return issubclass(kind, tf.Tensor | tf.Variable)


def is_sharded(value: object) -> bool:
    return any(kind.__name__ == "ShardedVariable" for kind in type(value).__mro__)


def export(value: Any) -> Exported | None:
    if not (value.dtype.is_numeric or value.dtype.is_bool) or value.dtype.is_quantized:
        return None
    if isinstance(value, tf.Tensor):
        return _numpy.export_as(_as_array(value), "tensorflow")
    exported = _numpy.export_as(_as_array(tf.convert_to_tensor(value)), "tensorflow.Variable")
    if exported is None:
        return None
    array, kind, details = exported
    return array, kind, {**(details or {}), "trainable": bool(value.trainable)}


def _as_array(tensor: Any) -> Any:
    # A bfloat16 scalar's `__array__` gives no array, which NumPy refuses. `numpy()` copies.
    return np.asarray(tensor if tensor.shape.rank else tensor.numpy())


def restore(memory: memoryview, stored: str, shape: list[int], details: Details) -> object:
    array = _numpy.restore(memory, stored, shape, details)
    if details["as"] == "tensorflow.Variable":
        return tf.Variable(array, trainable=details["trainable"])
    return tf.convert_to_tensor(array)

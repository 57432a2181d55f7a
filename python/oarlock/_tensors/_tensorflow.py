from typing import Any

import numpy as np
import tensorflow as tf

from . import Details, Exported, Exporters, _numpy


def exporters(kind: type) -> Exporters:
    return export if issubclass(kind, tf.Tensor | tf.Variable) else None, None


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


def fills(target: object) -> bool:
    return isinstance(target, tf.Variable)


def plan_filling(filler: Any, target: Any, saved: Any, path: str) -> Any:
    from .into import require_shape, shape_of

    shape = list(target.shape)
    require_shape(path, shape_of(saved, path), shape)
    at = [0] * len(shape)
    filler.steps.append(lambda: target.assign(_numpy.read_block(filler, saved, at, shape)))
    return target

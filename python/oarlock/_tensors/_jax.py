from typing import Any

import jax
import numpy as np

from . import Details, Exported, _numpy


def handles(kind: type) -> bool:
    return issubclass(kind, jax.Array)


def is_sharded(value: Any) -> bool:
    return isinstance(value, jax.Array) and not (
        value.is_fully_addressable or value.is_fully_replicated
    )


def export(array: Any) -> Exported | None:
    if is_sharded(array) or jax.dtypes.issubdtype(array.dtype, jax.dtypes.extended):
        return None
    if not array.weak_type:
        return _numpy.export_as(np.asarray(array), "jax")
    # A weak type changes how arithmetic rounds, and only a scalar can be given one again.
    return None if array.shape else _numpy.export_as(np.asarray(array), "jax.weak")


def restore(memory: memoryview, stored: str, shape: list[int], details: Details) -> object:
    array = _numpy.restore(memory, stored, shape, details)
    return jax.numpy.asarray(array.item()) if details["as"] == "jax.weak" else jax.device_put(array)

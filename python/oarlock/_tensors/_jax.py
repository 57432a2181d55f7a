from typing import Any

import jax
import numpy as np

from . import Details, Exported, _numpy


def handles(kind: type) -> bool:
    return issubclass(kind, jax.Array)


def is_sharded(value: Any) -> bool:
    return isinstance(value, jax.Array) and not (value.is_fully_addressable or value.is_fully_replicated)


def export(array: Any) -> Exported | None:
    if is_sharded(array) or jax.dtypes.issubdtype(array.dtype, jax.dtypes.extended):
        return None
    return _numpy.export_as(np.asarray(array), "jax")


def restore(memory: memoryview, stored: str, shape: list[int], details: Details) -> object:
    return jax.device_put(_numpy.restore(memory, stored, shape, details))

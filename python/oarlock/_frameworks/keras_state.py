"""The variables of a Keras model and of all its optimizers, and what its callbacks remember."""

import copy
from typing import Any

import keras
import numpy as np

from oarlock import _core

# A callback turns this one's sign at its first epoch, and a restarted one does so again.
_NOT_KEPT = {"min_delta", "params"}


def describe_variables(model: Any) -> dict[str, Any]:
    """Call it on every rank, since reading a distributed variable may be a collective."""
    index_of = {id(variable): index for index, variable in enumerate(model.variables)}
    others = {
        path: {
            "built_for": [index_of.get(id(one)) for one in optimizer._trainable_variables],
            "values": values_of(optimizer.variables),
        }
        for path, optimizer in _other_optimizers(model).items()
        if optimizer.built
    }
    return {"variables": values_of(_main_variables(model)), "optimizers": others}


def restore_variables(model: Any, state: dict[str, Any]) -> None:
    is_unbuilt = model.optimizer is not None and not model.optimizer.built
    if is_unbuilt and len(_main_variables(model)) != len(state["variables"]):
        model.optimizer.build(model.trainable_variables)
    assign(_main_variables(model), state["variables"])
    optimizers = _other_optimizers(model)
    for path, saved in state.get("optimizers", {}).items():
        if path not in optimizers:
            raise _core.CheckpointError(f"the checkpoint is of a model with an optimizer {path}")
        if not optimizers[path].built:
            optimizers[path].build([model.variables[index] for index in saved["built_for"]])
        assign(optimizers[path].variables, saved["values"])


def values_of(variables: list[Any]) -> list[Any]:
    return [np.array(variable.numpy()) for variable in variables]


def assign(variables: list[Any], values: list[Any]) -> None:
    if [tuple(one.shape) for one in variables] != [one.shape for one in values]:
        raise _core.CheckpointError(
            "the checkpoint is of another model or optimizer: its variables differ in shape"
        )
    for variable, value in zip(variables, values, strict=True):
        # The loaded array may be shared with the checkpoint's memory.
        variable.assign(np.array(value))


def _main_variables(model: Any) -> list[Any]:
    of_optimizer = [] if model.optimizer is None else model.optimizer.variables
    return [*model.trainable_variables, *model.non_trainable_variables, *of_optimizer]


def _other_optimizers(model: Any) -> dict[str, Any]:
    """Those in the attributes of the model and its layers, and in their lists and dicts."""
    found: dict[str, Any] = {}
    for number, layer in enumerate(model._flatten_layers()):
        for name, value in vars(layer).items():
            is_several = isinstance(value, list | tuple | dict)
            inner = value.values() if isinstance(value, dict) else value if is_several else [value]
            for index, one in enumerate(inner):
                is_known = one is model.optimizer or any(one is seen for seen in found.values())
                if isinstance(one, keras.optimizers.Optimizer) and not is_known:
                    found[f"{number}/{name}/{index}"] = one
    return found


class CallbackStates:
    """The plain attributes that have changed since training began, such as a count of patience."""

    def __init__(self, callbacks: list[Any]) -> None:
        self._callbacks: dict[str, Any] = {}
        for callback in callbacks:
            name = type(callback).__name__
            if not isinstance(callback, keras.callbacks.ProgbarLogger):
                number = sum(key.partition(" ")[0] == name for key in self._callbacks)
                self._callbacks[f"{name} {number}"] = callback
        self._first = {key: copy.deepcopy(_plain(one)) for key, one in self._callbacks.items()}

    def describe(self) -> dict[str, dict[str, Any]]:
        return {
            key: {
                name: value
                for name, value in _plain(callback).items()
                if name not in self._first[key] or not _equal(value, self._first[key][name])
            }
            for key, callback in self._callbacks.items()
        }

    def restore(self, described: dict[str, dict[str, Any]]) -> None:
        for key, callback in self._callbacks.items():
            vars(callback).update(copy.deepcopy(described.get(key, {})))


def _plain(callback: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(callback).items()
        if name not in _NOT_KEPT and _is_plain(value)
    }


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    if type(value) is dict:
        return all(map(_is_plain, [*value, *value.values()]))
    if isinstance(value, np.ndarray | np.generic):
        return bool(value.dtype != object)
    return value is None or type(value) in (bool, int, float, str)


def _equal(one: Any, other: Any) -> bool:
    if type(one) is not type(other):
        return False
    if isinstance(one, dict):
        return list(one) == list(other) and _equal(list(one.values()), list(other.values()))
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_equal, one, other))
    return bool(np.array_equal(one, other))

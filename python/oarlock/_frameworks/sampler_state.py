"""What a loader and its samplers remember from one pass to the next."""

import ast
import math
import operator
import sys
from typing import Any

import torch

from oarlock.torch._held_generators import is_generator, put_state, state_of
from oarlock.torch._orders import nested_samplers


class SamplerState:
    """Their generators, and the numbers and lists of numbers in them that have changed."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader
        self._dataset = getattr(loader, "dataset", None)
        self._first = self._plain_values()

    def describe(self) -> dict[str, Any]:
        described = {
            key: {"value": text}
            for key, text in self._plain_values().items()
            if key.endswith(".epoch") or self._first.get(key) != text
        }
        for key, part, name in _attributes(self._parts()):
            if is_generator(value := vars(part)[name]):
                described[key] = {"generator": state_of(value)}
        return described

    def restore(self, described: dict[str, Any]) -> None:
        # What the description leaves out was as at first, and a pass may have changed it since.
        reset = {
            key: {"value": self._first[key]}
            for key, text in self._plain_values().items()
            if self._first.get(key, text) != text and not key.endswith(".epoch")
        }
        _restore(self._parts(), reset | described)

    def _parts(self) -> list[Any]:
        if not isinstance(self._loader, torch.utils.data.DataLoader):
            return [self._loader]
        is_stream = isinstance(self._dataset, torch.utils.data.IterableDataset)
        return [*nested_samplers(self._loader), *[self._dataset] * is_stream]

    def _plain_values(self) -> dict[str, str]:
        values = {}
        for key, part, name in _attributes(self._parts()):
            value = vars(part)[name]
            # A stream may hold its rows, and a DataLoader has nothing of this kind.
            is_small = isinstance(value, int | float)
            if isinstance(part, torch.utils.data.DataLoader) or value is self._dataset:
                continue
            if is_small or not (part is self._dataset or part is self._loader):
                try:
                    values[key] = repr(_plain(value))
                except TypeError:
                    continue
        return values


def restore_copy(sampler: Any, described: dict[str, Any]) -> None:
    """Also for a sampler that was set up for another number of ranks."""
    parts = list(nested_samplers(sampler))
    for key, part, name in _attributes(parts):
        if name == "generator" and isinstance(part.generator, torch.Generator | None):
            # Accelerate gives a sampler one only where there are several ranks.
            part.generator = torch.Generator() if key in described else None
    _restore(parts, described)


def _restore(parts: list[Any], described: dict[str, Any]) -> None:
    for key, part, name in _attributes(parts):
        saved, value = described.get(key, {}), vars(part)[name]
        if "generator" in saved and is_generator(value):
            put_state(value, saved["generator"])
        elif "value" in saved:
            plain = ast.literal_eval(saved["value"])
            if isinstance(value, torch.Tensor):
                plain = torch.tensor(plain, dtype=value.dtype)
            elif hasattr(value, "dtype"):
                plain = sys.modules["numpy"].array(plain, value.dtype)[()]
            vars(part)[name] = plain


def _attributes(parts: list[Any]) -> list[tuple[str, Any, str]]:
    return [
        (f"{type(part).__name__}.{name}", part, name)
        for part in parts
        for name in getattr(part, "__dict__", ())
    ]


def _plain(value: Any) -> Any:
    """Raises `TypeError` unless it is made of numbers. A list of floats is taken for weights."""
    if isinstance(value, bool) or (type(value) is float and math.isfinite(value)):
        return value
    return _whole_numbers(value)


def _whole_numbers(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_whole_numbers, value))
    if type(value) is dict and all(type(key) in (int, str) for key in value):
        return {key: _whole_numbers(one) for key, one in value.items()}
    if getattr(value, "ndim", 0) > 0 and "int" in str(getattr(value, "dtype", "")):
        return value.tolist()
    return operator.index(value)

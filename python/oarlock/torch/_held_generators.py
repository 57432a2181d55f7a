"""Random generators that a sampler or a dataset holds in its attributes."""

import random
import sys
from collections.abc import Iterable
from typing import Any

import torch

from oarlock._generators import tensor_as_text, tensor_from, with_arrays, with_arrays_as_text

# The attributes through which datasets and transforms usually wrap each other.
_WRAPPED = "dataset", "datasets", "transform", "transforms"


def is_generator(value: Any) -> bool:
    numpy: Any = sys.modules.get("numpy.random")
    kinds = (numpy.RandomState, numpy.Generator) if numpy else ()
    return isinstance(value, (torch.Generator, random.Random, *kinds)) and not isinstance(
        value, random.SystemRandom
    )


def generators_in(holders: Iterable[Any]) -> list[Any]:
    values = (value for holder in holders for value in getattr(holder, "__dict__", {}).values())
    return list(filter(is_generator, values))


def generators_of_dataset(dataset: Any, collate: Any = None) -> list[Any]:
    holders = [dataset, collate]
    for holder in holders:
        for name in _WRAPPED:
            inner: Any = getattr(holder, "__dict__", {}).get(name)
            # A list under `dataset` is the rows themselves.
            is_several = isinstance(inner, list | tuple) and name != "dataset"
            for one in inner if is_several else [inner]:
                if hasattr(one, "__dict__") and not any(one is known for known in holders):
                    holders.append(one)
    return generators_in(holders)


def seed_each(generators: list[Any], seed: int) -> None:
    for own, generator in enumerate(generators, seed):
        if isinstance(generator, torch.Generator):
            generator.manual_seed(own)
        elif isinstance(generator, random.Random):
            generator.seed(own)
        elif hasattr(generator, "bit_generator"):
            generator.bit_generator.state = type(generator.bit_generator)(own).state
        else:
            generator.seed(own & 0xFFFFFFFF)


def state_of(generator: Any) -> Any:
    """As values that JSON can hold."""
    if isinstance(generator, torch.Generator):
        return tensor_as_text(generator.get_state())
    if isinstance(generator, random.Random):
        return generator.getstate()
    if hasattr(generator, "bit_generator"):
        return with_arrays_as_text(generator.bit_generator.state)
    return with_arrays_as_text(generator.get_state(legacy=False))


def put_state(generator: Any, state: Any) -> None:
    if isinstance(generator, torch.Generator):
        generator.set_state(tensor_from(state))
    elif isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    elif hasattr(generator, "bit_generator"):
        generator.bit_generator.state = with_arrays(state)
    else:
        generator.set_state(with_arrays(state))

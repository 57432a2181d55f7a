"""Times a function on two workers with a large argument or result: python large_calls.py RUNNER"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from measuring import milliseconds, publish

Runner = Callable[[Callable[[Any], Any], dict[str, Any]], list[Any]]
ELEMENTS = 2**25


@contextlib.contextmanager
def with_oarlock() -> Iterator[Runner]:
    from oarlock import Trainer

    # This backend forms no process group, which Ray's tasks do not either.
    with Trainer("tensorflow", num_workers=2) as trainer:
        yield trainer.run


@contextlib.contextmanager
def with_ray() -> Iterator[Runner]:
    import ray

    def run(function: Callable[[Any], Any], config: dict[str, Any]) -> list[Any]:
        stored, remote = ray.put(config), ray.remote(function)
        return ray.get([remote.remote(stored) for _ in range(2)])

    with ray.init(address=os.environ["RAY_ADDRESS"]):
        yield run


# What arrives is read through, since a mapped array has cost nothing until then.
CALLS = {
    "a 256 MiB array to 2 workers": (
        lambda config: config["array"].sum(),
        {"array": np.ones(ELEMENTS)},
    ),
    "a 256 MiB array from each of 2 workers": (lambda _config: np.ones(ELEMENTS), {}),
    "a dict of 500,000 strings to 2 workers": (
        lambda config: len(config),
        {f"key{index}": f"value{index}" for index in range(500_000)},
    ),
}

with {"oarlock": with_oarlock, "ray": with_ray}[sys.argv[1]]() as run:

    def call(what: str) -> list[Any]:
        return [np.sum(result) for result in run(*CALLS[what])]

    publish({what: min(milliseconds(lambda w=what: call(w)) for _ in range(2)) for what in CALLS})

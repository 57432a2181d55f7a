"""Lets calls that release the GIL use the cores of the ranks that are waiting for them."""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from oarlock import _core

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each holds a block or two of memory.
_MOST_DECODERS = 4


def decoders() -> int:
    return min(_core.usable_cores(), _MOST_DECODERS)


def in_order(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """Takes items only as threads come free, unlike `Executor.map`. No thread is left after it."""
    with ThreadPoolExecutor(threads) as pool:
        started: collections.deque[Future[Result]] = collections.deque()
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) > threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()

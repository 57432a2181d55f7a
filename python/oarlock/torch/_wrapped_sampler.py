"""A loader's pass over a sampler that wraps a `ShardSampler`, such as one that repeats it."""

import collections
from collections.abc import Iterator
from typing import Any

from oarlock import _core
from oarlock.data._passes import Reading
from oarlock.torch._indexed import IndexedBatches
from oarlock.torch._orders import Ticket, cursors_order, seed_of_pass


class WrappedReading(Reading[Any]):
    """Notes how many of the inner sampler's batches went into each of the outer one's."""

    def __init__(self, outer: Any, inner: Any, batches: IndexedBatches) -> None:
        current = _core.Pass(inner.cursor, inner.batch_size, inner.drop_last, None)
        super().__init__(inner.cursor, current, _batches)
        self.outer, self.inner, self.batches = outer, inner, batches
        self.undelivered: collections.deque[int] = collections.deque()

    def deliver(self) -> None:
        for _ in range(self.undelivered.popleft() if self.undelivered else 0):
            super().deliver()


class _Lent:
    """Each iteration gives the next epoch of one pass, however far behind the loop is."""

    def __init__(self, current: _core.Pass, seed: int) -> None:
        self._current, self._seed = current, seed
        self.taken: list[Ticket] = []

    def __iter__(self) -> Iterator[list[int]]:
        for ticket in cursors_order(self._current, self._seed):
            self.taken.append(ticket)
            yield ticket[0]


def _batches(reading: Any) -> Iterator[Any]:
    of_pass = seed_of_pass(reading.current, reading.inner.seed)
    return reading.batches.read(_tickets(reading), of_pass, reading.is_ahead)  # type: ignore[no-any-return]


def _tickets(reading: WrappedReading) -> Iterator[Ticket]:
    lent = _Lent(reading.current, reading.inner.seed)
    outer = None
    while True:
        reading.inner.lent = lent
        try:
            outer = outer or iter(reading.outer)
            indexes = next(outer)
        except StopIteration:
            return
        finally:
            reading.inner.lent = None
        if not lent.taken:
            raise ValueError(
                f"{type(reading.outer).__name__} gave a batch without taking one from its "
                "ShardSampler just then, so no checkpoint could say which rows were read; use "
                "oarlock.torch.prepare_data_loader in place of the ShardSampler"
            )
        reading.undelivered.append(len(lent.taken))
        _, of_pass, place = lent.taken[0]
        lent.taken.clear()
        yield indexes, of_pass, place

"""Loads and collates the rows of a batch, with draws that depend on nothing but those rows."""

import random
import sys
from collections.abc import Callable
from typing import Any

import torch

from oarlock import _generators
from oarlock._generators import NUMPY, PYTHON, TORCH, set_seed
from oarlock.torch._held_generators import generators_of_dataset, seed_each
from oarlock.torch._orders import Ticket

_MASK = 2**63 - 1


class Fetcher:
    """As a `DataLoader` does it, in the loop's own process and with the loop's generators."""

    def __init__(self, dataset: Any, collate: Callable[[Any], Any], is_batched: bool) -> None:
        self.dataset = dataset
        self._collate = collate
        self._is_batched = is_batched
        self._held = generators_of_dataset(dataset, collate)

    def __getitem__(self, ticket: Ticket) -> Any:
        self._seed_held(ticket)
        return self._collate(self._load(ticket[0]))

    def _seed_held(self, ticket: Ticket) -> None:
        if self._held:
            seed_each(self._held, _mix(ticket[1], ticket[2]))

    def _load(self, indexes: Any) -> Any:
        dataset = self.dataset
        if not self._is_batched:
            return dataset[indexes]
        if load_many := getattr(dataset, "__getitems__", None):
            return load_many(indexes)
        return [dataset[index] for index in indexes]


class SeededFetcher(Fetcher):
    """Seeds the global generators for each row, and again for collating.

    Seeding all three takes longer than loading a cheap row. So each is only watched until it is
    first drawn from, and that batch is then loaded again.
    """

    def __init__(self, dataset: Any, collate: Callable[[Any], Any], is_batched: bool) -> None:
        super().__init__(dataset, collate, is_batched)
        self._for_rows: list[str] = []
        self._for_collating: list[str] = []
        self._watch: _Watch | None = None
        self._private = _generators.Private(0)

    def fetch_among_other_draws(self, ticket: Ticket) -> Any:
        """For the loop's own process, whose generators it leaves as they were."""
        with self._private:
            return self[ticket]

    def __getitem__(self, ticket: Ticket) -> Any:
        if self._watch is None:
            self._watch = _Watch()
        indexes, of_pass, place = ticket
        if not (self._for_rows or self._for_collating):
            # One look is enough until something draws.
            batch = super().__getitem__(ticket)
            if not self._watch.drawn_from([]):
                return batch
            self._watch = _Watch()
        while True:
            self._seed_held(ticket)
            rows = self._load_seeded(ticket) if self._for_rows else self._load(indexes)
            if drawn := self._watch.drawn_from(self._for_rows):
                self._for_rows += drawn
                continue
            seeded = [*self._for_rows, *self._for_collating]
            for name in seeded:
                set_seed(name, _mix(of_pass, ~place))
            batch = self._collate(rows)
            drawn = self._watch.drawn_from(seeded)
            self._for_collating += drawn
            for name in self._for_collating:
                self._watch.catch_up(name)
            if not drawn:
                return batch

    def _load_seeded(self, ticket: Ticket) -> Any:
        indexes, of_pass, place = ticket
        rows = []
        for offset, index in enumerate(indexes if self._is_batched else [indexes]):
            seed = _mix(of_pass + (index if isinstance(index, int) else 0), place + offset)
            for name in self._for_rows:
                set_seed(name, seed)
            rows.append(self._load([index] if self._is_batched else index))
        if not self._is_batched:
            return rows[0]
        if all(isinstance(one, list) for one in rows):
            return [row for one in rows for row in one]
        # `__getitems__` has made the batch in a form of its own, which cannot be joined.
        return self._load(indexes)


class _Watch:
    """Sees whether a generator has been drawn from, more cheaply than by reading its state.

    A twin of each is kept in step with it, and one draw from both shows whether they still are.
    """

    def __init__(self) -> None:
        self._python = random.Random()
        self._numpy: Any = None
        self._torch: Any = None
        for name in _generators.imported():
            self.catch_up(name)

    def catch_up(self, name: str) -> None:
        if name == PYTHON:
            self._python.setstate(random.getstate())
        elif name == TORCH:
            self._torch = torch.get_rng_state()
        else:
            self._numpy = self._numpy or sys.modules[NUMPY].RandomState(0)
            self._numpy.set_state(sys.modules[NUMPY].get_state())

    def drawn_from(self, known: list[str]) -> list[str]:
        drawn = []
        if PYTHON not in known and random.random() != self._python.random():
            drawn.append(PYTHON)
        if TORCH not in known and not torch.equal(torch.get_rng_state(), self._torch):
            drawn.append(TORCH)
        if NUMPY not in known and NUMPY in sys.modules and self._is_numpy_ahead():
            drawn.append(NUMPY)
        return drawn

    def _is_numpy_ahead(self) -> bool:
        return self._numpy is None or sys.modules[NUMPY].random() != self._numpy.random()


def _mix(seed: int, place: int) -> int:
    """Cheaper than a checksum, and no two nearby inputs give related seeds."""
    value = (seed * 0x9E3779B97F4A7C15 + place) & _MASK
    value = (value ^ value >> 31) * 0xBF58476D1CE4E5B9 & _MASK
    value = (value ^ value >> 29) * 0x94D049BB133111EB & _MASK
    return value ^ value >> 32

"""The batches of an iterable dataset, which resumes by its `state_dict` or else by skipping."""

import ast
import collections
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from oarlock import _core, _generators, _rank_state
from oarlock._generators import derive_seed
from oarlock.data._passes import Reading
from oarlock.torch._orders import SameOnEveryRank, digest_of, seed_of_pass
from oarlock.torch._workers import Workers, pinned

# How many rows a worker has read from its copy of the dataset, and that copy's state as text.
Place = tuple[int, str | None]


class StreamFetcher:
    """Reads one copy of the dataset. Every rank reads all its rows, and keeps its own share."""

    def __init__(self, loader: Any, rank: int, ranks: int) -> None:
        self.dataset = loader.dataset
        self._collate = loader.collate_fn
        self._size, self._drop_last = loader.batch_size, loader.drop_last
        self._rank, self._ranks = rank, ranks
        self._is_stateful = _has_exact_state(loader.dataset)
        self._first_state = self.dataset.state_dict() if self._is_stateful else None

    def start(self, epoch: int, seed: int, place: Place) -> None:
        """Call this and `next_batch` with generators that nothing else draws from."""
        self.rows, state = place
        self._seed = seed
        if hasattr(self.dataset, "set_epoch"):
            self.dataset.set_epoch(epoch)
        if state is not None and self._is_stateful:
            self.dataset.load_state_dict(ast.literal_eval(state))
        self._seed_generators()
        self._iterator = iter(self.dataset)
        self._must_rewind = state is not None and self._is_stateful
        if not self._must_rewind:
            self._skip(self.rows)

    def next_batch(self) -> tuple[Any, list[Any]] | None:
        """This rank's batch and the rows of all ranks, or None at the end."""
        wanted = (self._size or 1) * self._ranks
        if self._is_stateful:
            self._seed_generators()
        rows = list(itertools.islice(self._iterator, wanted))
        if not rows or (self._drop_last and len(rows) < wanted):
            return None
        self.rows += len(rows)
        _, first, count = _core.next_step(len(rows), self._rank, self._ranks, wanted, False)
        # If too few rows are left to go round, some ranks repeat one.
        own = rows[first : first + count] or [rows[self._rank % len(rows)]]
        return own if self._size else own[0], rows

    def collate(self, rows: Any) -> Any:
        return self._collate(rows)

    def state(self) -> str | None:
        return repr(self.dataset.state_dict()) if self._is_stateful else None

    def _seed_generators(self) -> None:
        seed = derive_seed(self._seed, self.rows if self._is_stateful else 0)
        for name in _generators.imported():
            _generators.set_seed(name, seed)

    def _skip(self, count: int) -> None:
        collections.deque(itertools.islice(self._iterator, count), maxlen=0)

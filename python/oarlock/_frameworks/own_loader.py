"""Resumes a loader that a framework has set up, in that loader's own order.

A pass is repeated from the generators that it began with, and what the loop has had is skipped.
"""

import collections
import itertools
from collections.abc import Callable, Iterator, Sized
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from oarlock import _core, _generators
from oarlock._frameworks.patches import Patches
from oarlock._frameworks.places import (
    CursorPlace,
    Place,
    State,
    StatefulPlace,
    refuse_other_ranks,
)
from oarlock._frameworks.sampler_state import SamplerState, restore_copy
from oarlock._generators import derive_seed, read_privately
from oarlock.data._passes import Reader
from oarlock.torch._indexed import IndexedBatches
from oarlock.torch._orders import Ticket, copy_of, split_to_go_round
from oarlock.torch.sampler import reader_of, shard_sampler_in

# For a number of ranks, a batch sampler that gives the batches of them all, step by step.
WholeOrder = Callable[[int], Any]


def place_in(
    loader: Any,
    is_ahead: Callable[[], bool],
    share: tuple[int, int] = (0, 1),
    whole_order: WholeOrder | None = None,
) -> Place:
    """`share` is this rank and the number of ranks, among those that have rows of their own."""
    if isinstance(loader, Reader):
        return CursorPlace(loader, is_ahead)
    if shard_sampler_in(loader) is not None:
        return CursorPlace(reader_of(loader), is_ahead)
    if is_indexed(loader):
        return IndexedPlace(loader, is_ahead, share, whole_order)
    if hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict"):
        return StatefulPlace(loader, is_ahead)
    kind = IteratorPlace if isinstance(loader, Iterator) else StreamPlace
    return kind(loader, lambda: iter(loader), share)


def is_indexed(loader: Any) -> bool:
    """Whether its batches are what its dataset and its sampler make, and nothing else."""
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
        return False
    is_plain = type(loader).__iter__.__module__.partition(".")[0] in ("torch", "torchdata")
    return is_plain and not hasattr(loader.dataset, "state_dict")


def keep_passes_apart(loader: Any) -> None:
    """For a validation loader, whose persistent workers would carry their generators from one pass
    to the next, where no checkpoint has them."""
    if not isinstance(loader, DataLoader) or not loader.persistent_workers:
        return
    if not is_indexed(loader):
        vars(loader)["persistent_workers"] = False
    elif "_oarlock_iter" not in vars(loader) and shard_sampler_in(loader) is None:
        place = IndexedPlace(loader, lambda: False, (_core.world_rank(), 1), None)
        Patches().divert_iteration(loader, lambda _: place.iterate())


class _RepeatedPlace(Place):
    def __init__(self, loader: Any, share: tuple[int, int]) -> None:
        self._loader = loader
        self._samplers = SamplerState(loader)
        self._rank, self._ranks = share
        # What a batch counts for in `done`: its rows, if those are fixed.
        self._size: int = _batch_size_of(loader) or 1
        # The open pass: what it began with, and what all ranks have had of it.
        self._pass: State | None = None
        self._is_resumed = False

    def iterate(self) -> Iterator[Any]:
        resumed, self._is_resumed = self._is_resumed, False
        if not resumed or self._pass is None:
            self._pass = self._new_pass()
            return self._begin(self._pass)
        with _generators.Preserved():
            self._go_to_start(self._pass)
            return self._begin(self._pass)

    def deliver(self) -> None:
        if self._pass is not None:
            self._pass["done"] += self._size * self._ranks

    def end(self) -> None:
        self._pass = None

    def describe(self) -> State:
        if self._pass is None:
            return {"samplers": self._samplers.describe()}
        if not self._can_be_divided_anew():
            _core.keep_number_of_ranks()
        return {"pass": dict(self._pass)}

    def resume(self, own: State | None, first: State, ranks: int) -> None:
        has_same_ranks = ranks == _core.world_size()
        state = own if own is not None and has_same_ranks else first
        if "pass" not in state:
            return self._samplers.restore(state.get("samplers", {}))
        self._pass, self._is_resumed = dict(state["pass"]), True
        if not has_same_ranks or self._pass["size"] != self._size:
            if not self._can_be_divided_anew():
                raise refuse_other_ranks(ranks, "a loader whose rows each rank finds by itself")
            self._pass["is_divided_anew"] = True
        return None

    def resume_at(self, batches: int) -> None:
        done = batches * self._size * self._ranks
        self._pass = self._new_pass() | {"generators": {}, "samplers": {}, "done": done}
        self._is_resumed = batches > 0

    def _new_pass(self) -> State:
        return {
            "generators": _generators.describe(),
            "samplers": self._samplers.describe(),
            "ranks": self._ranks,
            "size": self._size,
            "done": 0,
            "is_divided_anew": False,
        }

    def _go_to_start(self, current: State) -> None:
        _generators.restore(current["generators"])
        self._samplers.restore(current["samplers"])

    def _begin(self, current: State) -> Iterator[Any]:
        """Must make its draws from the global generators before it returns."""
        raise NotImplementedError

    def _can_be_divided_anew(self) -> bool:
        raise NotImplementedError


class IndexedPlace(_RepeatedPlace):
    """Skips without loading a row, and on other ranks divides what is left of the pass."""

    def __init__(
        self,
        loader: Any,
        is_ahead: Callable[[], bool],
        share: tuple[int, int],
        whole_order: WholeOrder | None,
    ) -> None:
        super().__init__(loader, share)
        self._is_ahead, self._whole_order = is_ahead, whole_order
        self._batches: IndexedBatches | None = None

    def batches_left(self) -> int | None:
        if self._pass is None or not isinstance(self._loader._index_sampler, Sized):
            return None
        if self._pass["is_divided_anew"]:
            return len(self._rest(self._pass))
        return max(len(self._loader) - self._pass["done"] // (self._size * self._ranks), 0)

    def _can_be_divided_anew(self) -> bool:
        return self._whole_order is not None

    def _begin(self, current: State) -> Iterator[Any]:
        rest = self._rest(current) if current["is_divided_anew"] else None
        if rest is not None:
            self._go_to_start(current)
        seed, order = _begin_order(self._loader._index_sampler, self._loader.generator)
        skipped = current["done"] // (self._size * self._ranks)
        if rest is not None:
            # So that the samplers are left as a whole pass leaves them.
            collections.deque(order, maxlen=0)
            order = iter(rest)
        else:
            order = itertools.islice(order, skipped, None)
        seed = derive_seed(seed, self._rank)
        tickets: Iterator[Ticket] = (
            (indexes, seed, number << 24) for number, indexes in enumerate(order, skipped)
        )
        # Made late, since a framework may yet set the loader's `worker_init_fn`.
        self._batches = self._batches or IndexedBatches(self._loader)
        return self._batches.read(tickets, seed, self._is_ahead())

    def _rest(self, current: State) -> list[list[Any]]:
        """This rank's share of what the ranks that began the pass would still have had."""
        assert self._whole_order is not None
        with _generators.Preserved():
            self._go_to_start(current)
            sampler = copy_of(self._whole_order(current["ranks"]), self._loader.dataset)
            restore_copy(sampler, current["samplers"])
            batches = list(map(list, _begin_order(sampler, self._loader.generator)[1]))
        drop_last = getattr(sampler, "drop_last", False)
        if _batch_size_of(self._loader):
            rows = list(itertools.chain.from_iterable(batches))[current["done"] :]
            return list(_share_of_rows(rows, self._rank, self._ranks, self._size, drop_last))
        starts = range(current["done"], len(batches), self._ranks)
        steps = [batches[at : at + self._ranks] for at in starts]
        if steps and len(steps[-1]) < self._ranks and drop_last:
            steps.pop()
        elif steps:
            split_to_go_round(steps[-1], self._ranks)
        return [step[self._rank % len(step)] for step in steps]


class StreamPlace(_RepeatedPlace):
    """Skips by reading. With `reads_for_all`, each step takes a batch for every rank from it."""

    def __init__(
        self,
        loader: Any,
        begin: Callable[[], Iterator[Any]],
        share: tuple[int, int],
        reads_for_all: bool = False,
    ) -> None:
        super().__init__(loader, share)
        self._iterate = begin
        self._reads_for_all = reads_for_all
        if isinstance(loader, DataLoader):
            # No checkpoint has what workers would carry from one pass to the next.
            vars(loader)["persistent_workers"] = False

    def resume(self, own: State | None, first: State, ranks: int) -> None:
        super().resume(own, first, ranks)
        if self._pass is not None and self._pass["size"] != self._size:
            raise refuse_other_ranks(ranks, "a stream")

    def _can_be_divided_anew(self) -> bool:
        return self._reads_for_all

    def _begin(self, current: State) -> Iterator[Any]:
        seed = _generators.seed_from_states()
        skipped = current["done"] // (self._size * (1 if self._reads_for_all else self._ranks))
        return read_privately(self._iterate(), seed, skipped)


class IteratorPlace(StreamPlace):
    """In a generator, of which each epoch takes the next batches. It is all one pass."""

    _batches: Iterator[Any] | None = None
    _undelivered = 0

    def iterate(self) -> Iterator[Any]:
        self._batches = self._batches or super().iterate()
        for batch in self._batches:
            self._undelivered += 1
            yield batch

    def deliver(self) -> None:
        self._undelivered -= 1
        super().deliver()

    def end(self) -> None:
        # The framework drops what it has read ahead.
        while self._undelivered > 0:
            self.deliver()


def _share_of_rows(
    rows: list[Any], rank: int, ranks: int, size: int, drop_last: bool
) -> Iterator[list[Any]]:
    """No batch is larger than `size`. If too few rows are left to go round, some ranks repeat one,
    as they do in the frameworks' own samplers."""
    at = 0
    while left := len(rows) - at:
        total, first, count = _core.next_step(
            min(left, ranks) if size == 1 else left, rank, ranks, size, drop_last
        )
        if total == 0 and drop_last:
            return
        if total == 0:
            total, first, count = left, rank % left, 1
        yield rows[at + first : at + first + count]
        at += total


def _begin_order(sampler: Any, generator: Any) -> tuple[int, Iterator[Any]]:
    """Draws as a `DataLoader` does up to its first batch, and privately from there on."""
    order = iter(sampler)
    seed = int(torch.empty((), dtype=torch.int64).random_(generator=generator).item())
    first = list(itertools.islice(order, 1))
    return seed, itertools.chain(first, read_privately(order, seed))


def _batch_size_of(loader: Any) -> int | None:
    if not isinstance(loader, DataLoader):
        return None
    batches = loader.batch_sampler
    # Accelerate wraps the program's batch sampler in one that picks this rank's batches.
    inner = getattr(batches, "batch_sampler", batches)
    if type(inner) is not torch.utils.data.BatchSampler:
        return None
    ranks = batches.num_processes if getattr(batches, "split_batches", False) else 1
    return int(inner.batch_size // ranks)

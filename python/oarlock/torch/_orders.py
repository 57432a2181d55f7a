"""Which rows make each of a rank's batches, for a dataset that is read by index."""

import collections
import copy
import itertools
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import torch

from oarlock import _core
from oarlock._generators import Private, derive_seed
from oarlock.torch._held_generators import generators_in, seed_each

# A batch's indexes, its pass's seed, and the place of its first row in the epoch.
Ticket = tuple[Any, int, int]

# So many rows are drawn from a sampler at once, since swapping the generators takes time.
_ROWS_AT_ONCE = 4096
# A sampler that claims to be longer is taken to have no end.
_LONGEST_EPOCH = 2**28


def seed_of_pass(current: _core.Pass, seed: int) -> int:
    return derive_seed(seed, current.ahead.epoch, current.variant)


def cursors_order(current: _core.Pass, seed: int) -> Iterator[Ticket]:
    """The cursor's own, which can begin anywhere at no cost."""
    of_pass = seed_of_pass(current, seed)
    while current.take():
        yield current.rows, of_pass, current.place


def nested_samplers(sampler: Any) -> Iterator[Any]:
    """The sampler, and those that it wraps."""
    yield sampler
    for name in "batch_sampler", "sampler":
        inner = getattr(sampler, name, None)
        if inner is not None and inner is not sampler:
            yield from nested_samplers(inner)


class RepeatableSampler:
    """Gives a sampler's items for any epoch, the same on every rank and in every attempt."""

    def __init__(self, sampler: Any, dataset: Any) -> None:
        self.sampler = sampler
        self._dataset = dataset
        self._epochs_passed = 0

    def copy_for(self, epoch: int, seed: int, of_pass: int) -> Any:
        """A pass changes only its own copy, so that peeks and restarts leave no trace."""
        parts = list(nested_samplers(self.sampler))
        # Such a sampler may count its epochs, or shuffle a list in place, as it is iterated.
        may_remember = not any(hasattr(part, "set_epoch") for part in parts) and any(
            type(part).__module__.split(".")[0] not in ("torch", "builtins", "accelerate")
            for part in parts
        )
        while may_remember and self._epochs_passed < epoch and _has_end(self.sampler):
            of_epoch = derive_seed(seed, self._epochs_passed, 0)
            _seed_generators_of(self.sampler, of_epoch)
            with Private(of_epoch):
                collections.deque(itertools.islice(self.sampler, len(self.sampler) + 1), maxlen=0)
            self._epochs_passed += 1
        own = copy_of(self.sampler, self._dataset)
        for part in nested_samplers(own):
            if hasattr(part, "set_epoch"):
                part.set_epoch(epoch)
        _seed_generators_of(own, of_pass)
        return own


def copy_of(sampler: Any, dataset: Any) -> Any:
    """It shares nothing with the sampler but its datasets."""
    if isinstance(sampler, list | tuple | range):
        return sampler
    shared = {id(dataset): dataset}
    for part in nested_samplers(sampler):
        for value in getattr(part, "__dict__", {}).values():
            if isinstance(value, torch.utils.data.Dataset) or hasattr(value, "column_names"):
                shared[id(value)] = value
    try:
        return copy.deepcopy(sampler, shared)
    except TypeError as error:
        raise TypeError(
            f"a restart must repeat the sampler, but it cannot be copied ({error}); keep "
            "iterators and open files in its __iter__, and not in its attributes"
        ) from error


def items_of(sampler: Iterable[Any], of_pass: int, skip: int, at_once: int) -> Iterator[Any]:
    private = Private(of_pass)
    with private:
        iterator = itertools.islice(sampler, skip, None)
    while True:
        with private:
            items = list(itertools.islice(iterator, at_once))
        yield from items
        if len(items) < at_once:
            return


class RowsOrder:
    """Divides a sampler's rows as a shard's are divided."""

    def __init__(
        self, sampler: RepeatableSampler, cursor: _core.Cursor, size: int, drop_last: bool
    ) -> None:
        self._sampler = sampler
        self._check = SameOnEveryRank(cursor)
        self._plan = cursor.rank, cursor.ranks, size, drop_last

    def count(self, done: int = 0) -> int:
        _, ranks, size, drop_last = self._plan
        left = len(self._sampler.sampler) - done
        return max(_core.count_batches(left, ranks, size, drop_last), left > 0 and not drop_last)

    def __call__(self, current: _core.Pass, seed: int) -> Iterator[Ticket]:
        rank, ranks, size, drop_last = self._plan
        start, of_pass = current.ahead, seed_of_pass(current, seed)
        own = self._sampler.copy_for(start.epoch, seed, of_pass)
        items, place = items_of(own, of_pass, start.rows, _ROWS_AT_ONCE), start.rows
        # The plan needs to see past a step only as far as one row for each rank.
        rows = list(itertools.islice(items, (size + 1) * ranks))
        self._check(of_pass, place, rows)
        while rows:
            total, first, count = _core.next_step(len(rows), *self._plan)
            if total == 0 and drop_last:
                break
            if total == 0:
                # Too few rows are left to go round, so some ranks repeat one.
                total, first, count = len(rows), rank % len(rows), 1
            current.count_batch(total)
            yield rows[first : first + count], of_pass, place + first
            place += total
            rows[:total] = []
            rows += itertools.islice(items, total)
        current.count_end()


class BatchesOrder:
    """Deals whole batches to the ranks in turn. Unless they `are_lists`, each is one index."""

    def __init__(self, sampler: RepeatableSampler, cursor: _core.Cursor, are_lists: bool) -> None:
        self._sampler = sampler
        self._check = SameOnEveryRank(cursor)
        self._rank, self._ranks = cursor.rank, cursor.ranks
        self._are_lists = are_lists
        self._drop_last = getattr(sampler.sampler, "drop_last", False)

    def count(self, done: int = 0) -> int:
        left = len(self._sampler.sampler) - done
        return left // self._ranks if self._drop_last else -(-left // self._ranks)

    def __call__(self, current: _core.Pass, seed: int) -> Iterator[Ticket]:
        start, of_pass = current.ahead, seed_of_pass(current, seed)
        own = self._sampler.copy_for(start.epoch, seed, of_pass)
        if self._are_lists:
            items = items_of(_Lists(own, start.rows), of_pass, 0, _ROWS_AT_ONCE // 16)
        else:
            items = items_of(own, of_pass, start.rows, _ROWS_AT_ONCE)
        place = start.rows
        while dealt := list(itertools.islice(items, self._ranks)):
            if place == start.rows:
                self._check(of_pass, place, dealt)
            count = len(dealt)
            if count < self._ranks and self._drop_last:
                break
            if self._are_lists:
                split_to_go_round(dealt, self._ranks)
            turn = self._rank % len(dealt)
            current.count_batch(count)
            yield dealt[turn], of_pass, (place + turn) << 24
            place += count
        current.count_end()


def split_to_go_round(batches: list[list[Any]], ranks: int) -> None:
    """Halves the largest of an epoch's last batches until each rank has one, if they can be."""
    while len(batches) < ranks and max(map(len, batches)) > 1:
        at = batches.index(max(batches, key=len))
        half = len(batches[at]) // 2
        batches[at : at + 1] = batches[at][:half], batches[at][half:]


class _Lists:
    """A batch sampler's batches from one on, as copies: some yield one list again and again."""

    def __init__(self, sampler: Iterable[Any], skip: int) -> None:
        self._sampler, self._skip = sampler, skip

    def __iter__(self) -> Iterator[list[Any]]:
        return map(list, itertools.islice(self._sampler, self._skip, None))


class SameOnEveryRank:
    """Has the job compare the first rows that the ranks find, since each takes a share of them."""

    def __init__(self, cursor: _core.Cursor) -> None:
        self._cursor = cursor
        self._checks_left = 3 if cursor.ranks > 1 else 0

    def __call__(self, of_pass: int, place: int, rows: Any) -> None:
        if self._checks_left:
            self.compare(of_pass, place, digest_of(rows))

    def compare(self, of_pass: int, place: int, digest: str) -> None:
        if self._checks_left:
            self._checks_left -= 1
            self._cursor.compare_with_other_ranks(f"from row {place} of pass {of_pass:x}", digest)


def digest_of(value: Any) -> str:
    """Of the plain values and arrays in it. Any other object counts only by its type."""
    if isinstance(value, dict):
        return _core.checksum("".join(sorted(map(digest_of, value.values()))))
    if isinstance(value, list | tuple):
        return _core.checksum("".join(map(digest_of, value)))
    if hasattr(value, "flatten") and hasattr(value, "tolist"):
        return digest_of(value.flatten()[:256].tolist())
    is_plain = isinstance(value, str | bytes | int | float)
    return _core.checksum(ascii(value) if is_plain else type(value).__name__)


def _has_end(sampler: Any) -> bool:
    try:
        return isinstance(sampler, Sized) and len(sampler) <= _LONGEST_EPOCH
    except (TypeError, OverflowError, NotImplementedError):
        return False


def _seed_generators_of(sampler: Any, seed: int) -> None:
    seed_each(generators_in(nested_samplers(sampler)), seed)

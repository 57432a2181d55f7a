"""What every resumable reader shares: a pass, and the count of the batches that reach the loop."""

import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, Self, TypeVar

from oarlock import _core, _generators, _rank_state
from oarlock.data import _uses

Batch = TypeVar("Batch")
Other = TypeVar("Other")

_open: "weakref.WeakSet[Reading[Any]]" = weakref.WeakSet()


class Reading(Generic[Batch]):
    """Takes batches from a pass. None counts as read until `deliver` is called for it.

    Each iteration gives what is left of one epoch.
    """

    def __init__(
        self,
        cursor: _core.Cursor,
        current: _core.Pass,
        read: "Callable[[Reading[Batch]], Iterator[Batch]]",
    ) -> None:
        self.cursor = cursor
        self.current = current
        self._read = read
        # Whether batches may be taken before the loop has had the last.
        self.is_ahead = False
        # Why a save could not know which batches the loop has had.
        self.doubt: str | None = None
        # Where the loop runs.
        self.thread: threading.Thread | None = None
        self.watch: _uses.Watch | None = None
        _open.add(self)

    def __iter__(self) -> Iterator[Batch]:
        return self._read(self)

    def pass_through(self, step: Callable[[Iterable[Any]], Iterable[Any]]) -> None:
        """`step` is called with the batches of each epoch, and must give one for each."""
        read = self._read
        self._read = lambda own: iter(step(_Again(read, own)))

    def deliver(self) -> None:
        self.current.deliver()

    def take_notes(self, notes: dict[str, Any]) -> None:
        """Adds what a restart needs besides the cursor's position."""

    def close(self) -> None:
        _open.discard(self)
        self.current.close()


class Delivery(Generic[Batch]):
    """The loop's iterator. It is no generator, so that a loop may go on after a batch raises."""

    def __init__(self, reading: Reading[Batch], owner: Any, is_loops_own: bool = True) -> None:
        self._reading = reading
        self._is_loops_own = is_loops_own
        self._owner = owner
        # A checkpoint may still be loaded between `iter` and the first batch.
        self._iterator: Iterator[Batch] | None = None
        # The generators around the first batch of a pass that a restart expects to be a peek.
        self._before_peek: dict[str, Any] | None = None
        self._after_peek: dict[str, Any] | None = None
        # Until it has seen enough of the pass.
        self._watch: _uses.Watch | None = None

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._owner)

    def __next__(self) -> Batch:
        if self._iterator is None:
            return self._first()
        try:
            batch = next(self._iterator)
        except StopIteration:
            self._end()
            raise
        except Exception:
            self._reading.deliver()
            raise
        self._reading.deliver()
        if self._watch is not None and not self._watch.note_batch():
            self._watch = None
        return batch

    def __del__(self) -> None:
        # The checkpoint's generators are from after the peek, so it must not draw again.
        is_peek = self._before_peek is not None and self._reading.current.may_be_peek
        if is_peek and self._before_peek and self._after_peek == _generators.describe():
            _generators.restore(self._before_peek)
        # A prefetcher's thread may keep the reading alive.
        self._reading.close()
        if self._reading.watch is not None:
            self._reading.watch.end(is_spent=False)

    def _first(self) -> Batch:
        reading = self._reading
        if self._is_loops_own:
            reading.thread = threading.current_thread()
            reading.watch = _uses.Watch(reading.cursor, reading.current, reading.is_ahead)
            self._watch = reading.watch
        # Asking this begins the pass.
        is_part_way = reading.current.ahead.rows > 0
        if not reading.current.may_be_peek:
            self._iterator = iter(reading)
            return next(self)
        self._before_peek = _generators.describe()
        # An epoch that was saved at its last batch has none left for the peek.
        self._iterator = (
            first_that_has_any(reading, _peek(reading)) if is_part_way else iter(reading)
        )
        batch = next(self)
        self._after_peek = _generators.describe()
        return batch

    def _end(self) -> None:
        self._iterator = iter(())
        self._reading.current.deliver_rest()
        self._reading.close()
        if self._reading.watch is not None:
            self._reading.watch.end(is_spent=True)


def _peek(reading: Iterable[Batch]) -> Iterator[Batch]:
    """The first batch of a pass that must go no further."""
    for batch in reading:
        yield batch
        raise _core.CheckpointError(
            "the attempt that saved had peeked at this data between its load and its loop, and "
            "this one has not, so the loop would train an epoch too many; make that peek in every "
            "attempt, or call set_epoch(epoch) before each pass"
        )


def first_that_has_any(reading: Iterable[Batch], following: Iterable[Batch]) -> Iterator[Batch]:
    """What is left of the epoch or, if that is nothing, what follows it."""
    iterator = iter(reading)
    for batch in iterator:
        yield batch
        yield from iterator
        return
    yield from following


class Reader(Generic[Batch]):
    """Batches that can be iterated again. Only a resume begins part-way through them."""

    def begin(self) -> Reading[Batch]:
        raise NotImplementedError

    def batches_left(self) -> int | None:
        """What the next pass will give, if that is known."""
        return None

    def __iter__(self) -> Iterator[Batch]:
        return Delivery(self.begin(), self)

    def through(self, prefetch: Callable[[Iterable[Batch]], Iterable[Other]]) -> "Reader[Other]":
        """Reads through something that takes batches ahead of the loop, and gives one for each.

        `prefetch` is called with the batches of each pass. Only what it hands on counts as read.
        """
        return _Prefetched(self, prefetch)


class _Prefetched(Reader[Other]):
    def __init__(self, source: Any, prefetch: Callable[[Iterable[Any]], Iterable[Other]]) -> None:
        self._source = source
        self._prefetch = prefetch

    def __len__(self) -> int:
        return len(self._source)

    def begin(self) -> Reading[Other]:
        reading: Reading[Other] = self._source.begin()
        reading.is_ahead = True
        reading.pass_through(self._prefetch)
        return reading


class _Again:
    def __init__(self, read: Callable[[Any], Iterator[Any]], reading: Reading[Any]) -> None:
        self._read = read
        self._reading = reading

    def __iter__(self) -> Iterator[Any]:
        return self._read(self._reading)


def accelerates_loader() -> Any:
    """The loader that Accelerate is iterating, or None."""
    state = sys.modules.get("accelerate.state")
    return state.GradientState().active_dataloader if state else None


def _take_notes(notes: dict[str, Any]) -> None:
    here = threading.current_thread()
    notes.pop(_uses.NOTE, None)
    for reading in list(_open):
        if reading.thread not in (None, here, threading.main_thread()):
            raise _core.CheckpointError(
                "another thread is taking batches, so a restart would skip those that it holds; "
                "read with `for batch in batches.through(prefetcher)`"
            )
        if reading.doubt:
            raise _core.CheckpointError(reading.doubt)
        if reading.watch is not None:
            reading.watch.take_notes(notes)
        reading.take_notes(notes)
    _uses.note_save()


_rank_state.note_takers.append(_take_notes)

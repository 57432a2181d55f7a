"""A shard as a `tf.data.Dataset`, whose batches count as read once they leave its last step."""

import functools
import weakref
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from oarlock.data._passes import Delivery, Reader, Reading, first_that_has_any

_SOURCE = "_oarlock_source"
_READS_AHEAD = {"_PrefetchDataset", "_ParallelMapDataset"}
_GIVES_ONE_FOR_EACH = _READS_AHEAD | {
    "_MapDataset",
    "_OptionsDataset",
    "_RepeatDataset",
    "_TakeDataset",
    "_AssertCardinalityDataset",
}
_HOLDS_BATCHES = _READS_AHEAD | {"_ShuffleDataset"}


class Source:
    """Feeds TensorFlow, which calls it on a thread of its own at the start of each pass."""

    def __init__(self, batches: Reader[Any]) -> None:
        self.batches = batches
        # Whoever sets this delivers its batches. Without one, they count as they are taken.
        self.reading: Reading[Any] | None = None
        # Whether Keras's callback has set it.
        self.is_keras_counting = False
        # `repeat` ends if its first pass is empty, as one that was saved at its last batch is.
        self.is_repeated = False
        # Whether the newest iterator keeps batches from the loop.
        self.is_held_up = False
        self._busy: weakref.WeakSet[Reading[Any]] = weakref.WeakSet()

    def __call__(self) -> Iterator[Any]:
        reading = self.reading
        if reading is not None and reading not in self._busy:
            return self._read_ahead(reading)
        reading = self.batches.begin()
        if self.is_held_up:
            reading.doubt = (
                "this tf.data pipeline holds batches of a shard that the loop has not had, and a "
                "restart would skip them; save between passes, or apply the pipeline's steps in "
                "iter_batches().through(...)"
            )
        return Delivery(reading, self.batches, is_loops_own=False)

    def _read_ahead(self, reading: Reading[Any]) -> Iterator[Any]:
        self._busy.add(reading)
        try:
            yield from first_that_has_any(reading, reading) if self.is_repeated else reading
        finally:
            self._busy.discard(reading)


def dataset_of(batches: Reader[Any], signature: Any) -> Any:
    _watch_iterators()
    source = Source(batches)
    options = tf.data.Options()
    # The rows are already divided, and only a prefetch that can be seen can be allowed for.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    options.experimental_optimization.inject_prefetch = False
    dataset = tf.data.Dataset.from_generator(source, output_signature=signature)
    dataset = dataset.with_options(options)
    setattr(dataset, _SOURCE, source)
    return dataset


def countable_source(dataset: Any) -> Source | None:
    """The shard that a pipeline reads, if each of its batches comes out as one element."""
    found = list(_sources_of(dataset, set()))
    return found[0][0] if len(found) == 1 and found[0][1] <= _GIVES_ONE_FOR_EACH else None


def reads_a_shard(dataset: Any) -> bool:
    return any(_sources_of(dataset, set()))


def _sources_of(dataset: Any, steps: set[str]) -> Iterator[tuple[Source, set[str]]]:
    if (source := getattr(dataset, _SOURCE, None)) is not None:
        yield source, steps
        return
    for earlier in getattr(dataset, "_inputs", list)():
        yield from _sources_of(earlier, steps | {type(dataset).__name__})


@functools.cache
def _watch_iterators() -> None:
    """TensorFlow tells a generator nothing of what becomes of its batches."""
    original = tf.data.Dataset.__iter__

    @functools.wraps(original)
    def watched(dataset: Any) -> Any:
        iterator = original(dataset)
        for source, steps in _sources_of(dataset, set()):
            source.is_held_up = bool(steps & _HOLDS_BATCHES)
            source.is_repeated = "_RepeatDataset" in steps
        counted = countable_source(dataset)
        if counted is not None and not counted.is_keras_counting and tf.executing_eagerly():
            _count_elements(iterator, counted)
        return iterator

    tf.data.Dataset.__iter__ = tf.autograph.experimental.do_not_convert(watched)


def _count_elements(iterator: Any, source: Source) -> None:
    reference = weakref.ref(iterator)
    reading: Reading[Any] | None = None

    def close(ended: Reading[Any]) -> None:
        if source.reading is ended:
            source.reading = None
        ended.close()

    def next_element() -> Any:
        nonlocal reading
        owner: Any = reference()
        if not tf.executing_eagerly():
            return type(owner)._next_internal(owner)
        if reading is None:
            reading = source.batches.begin()
            weakref.finalize(owner, close, reading)
        source.reading = reading
        try:
            element = type(owner)._next_internal(owner)
        except tf.errors.OutOfRangeError:
            close(reading)
            raise
        reading.deliver()
        return element

    iterator._next_internal = next_element

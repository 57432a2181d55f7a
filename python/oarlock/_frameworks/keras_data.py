"""Brings the data of Keras's `fit` to where a checkpoint left it, whatever kind it is."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import keras

from oarlock import _generators
from oarlock._generators import Private, derive_seed

# The first and the last batch of a step, and the iterator that its batches are to be taken from.
Step = tuple[int, int, Any]
# What these adapters give depends on the epoch's number alone.
_DRAW_NOTHING = "ArrayDataAdapter", "TFDatasetAdapter"


class FitData:
    """`epochs` is Keras's `EpochIterator`, and `steps_of` begins an epoch of it."""

    def __init__(self, epochs: Any, steps_of: Callable[[Any], Iterator[Step]]) -> None:
        self._epochs, self._steps_of = epochs, steps_of
        adapter = epochs.data_adapter
        self._is_tensorflow = keras.config.backend() == "tensorflow"
        self._may_draw = type(adapter).__name__ not in _DRAW_NOTHING
        self._seed = _generators.seed_from_states()
        # TensorFlow reads on threads of its own, whose draws cannot be kept apart. These are the
        # generators that its iterator began with.
        self._began_with: dict[str, Any] = {}
        self._epochs_done = 0
        self._private = Private(0)
        # Why a restart could not find its place within an epoch.
        self.obstacle: str | None = None
        self._shard: Any = None
        self.reads_a_shard = False
        for hook in ("on_epoch_begin", "on_epoch_end") * self._may_draw:
            setattr(adapter, hook, functools.partial(self._between_epochs, getattr(adapter, hook)))
        if type(adapter).__name__ == "TFDatasetAdapter":
            self._look_at_pipeline(adapter._dataset)

    def describe(self) -> dict[str, Any]:
        return {
            "seed": self._seed,
            "began_with": self._began_with,
            "epochs": self._epochs_done,
            "length": self._epochs._num_batches,
        }

    def resume(self, described: dict[str, Any], batches: int) -> None:
        """Goes over the earlier epochs, which reads their batches only if Keras counts them out."""
        self._seed, self._began_with = described["seed"], described["began_with"]
        if self.reads_a_shard:
            self._epochs_done = described["epochs"]
            return
        goes_on = self._epochs.steps_per_epoch is not None
        began_with = described["began_with"]
        with _generators.Preserved():
            if goes_on:
                _generators.restore(began_with)
            while self._epochs_done < described["epochs"]:
                self._pass_over(goes_on)
            after = _generators.describe()
        self._epochs._num_batches = described["length"]
        if began_with and (goes_on or batches > 0):
            _generators.restore(after if goes_on else began_with)

    def steps(self, skipped: int = 0) -> Iterator[Step]:
        """One epoch, from batch `skipped` on."""
        is_new = self._epochs._current_iterator is None or self._epochs.steps_per_epoch is None
        if is_new and self._is_tensorflow and self._may_draw:
            self._began_with = _generators.describe()
        if self._shard is not None:
            self._begin_shard(is_new)
        if is_new:
            self._private = Private(derive_seed(self._seed, self._epochs_done))
        steps = self._steps_of(self._epochs)
        self._epochs_done += 1
        is_private = self._may_draw and not self._is_tensorflow
        if is_private:
            # Apart from the batches' draws, so that they do not depend on how many were read.
            steps = _Privately(steps, Private(derive_seed(self._seed, self._epochs_done, "steps")))
        for first, last, batches in steps:
            if is_private:
                batches = _Privately(batches, self._private)
            if first >= skipped:
                yield first, last, batches
                self._deliver(last - first + 1)
            elif not self.reads_a_shard:
                self.take(batches)

    def describe_within_epoch(self) -> dict[str, Any]:
        return {**self.describe(), "epochs": self._epochs_done - 1}

    def take(self, batches: Any) -> list[Any]:
        """The batches of one step."""
        # On JAX they come as one.
        count = 1 if keras.config.backend() == "jax" else self._epochs.steps_per_execution
        return list(itertools.islice(batches, count))

    def end_epoch(self) -> None:
        is_over = self._epochs.steps_per_epoch is None or self._epochs._current_iterator is None
        if is_over:
            self.close()

    def close(self) -> None:
        if self._shard is not None:
            if self._shard.reading is not None:
                self._shard.reading.close()
            self._shard.reading, self._shard.is_keras_counting = None, False

    def _between_epochs(self, hook: Callable[[], None]) -> None:
        """A `PyDataset` usually shuffles here."""
        with Private(derive_seed(self._seed, self._epochs_done, hook.__name__)):
            hook()

    def _pass_over(self, whole: bool) -> None:
        with self._epochs.catch_stop_iteration():
            for first, _, batches in self.steps():
                # An iterator may not have begun until it has given a batch.
                if (whole or first == 0) and not self.take(batches):
                    raise StopIteration
                if not whole and self._epochs.data_adapter.num_batches is None:
                    raise StopIteration

    def _begin_shard(self, is_new: bool) -> None:
        # The length that Keras has learnt may be that of an epoch which was begun on other ranks.
        self._epochs._num_batches = self._epochs.data_adapter.num_batches
        if is_new:
            self.close()
            self._shard.reading = self._shard.batches.begin()
            self._shard.is_keras_counting = True

    def _deliver(self, batches: int) -> None:
        if self._shard is not None:
            for _ in range(batches):
                self._shard.reading.deliver()

    def _look_at_pipeline(self, dataset: Any) -> None:
        from oarlock.data import _tf_data

        self._shard = _tf_data.countable_source(dataset)
        self.reads_a_shard = _tf_data.reads_a_shard(dataset)
        if self.reads_a_shard and self._shard is None:
            self.obstacle = "the pipeline joins, drops or mixes the batches of its shard"
        steps = collections.deque([dataset])
        while steps:
            step = steps.popleft()
            steps += getattr(step, "_inputs", list)()
            if type(step).__name__ == "_ShuffleDataset" and not (step._seed or step._seed2):
                self.obstacle = "the pipeline shuffles with no seed"


class _Privately:
    def __init__(self, batches: Iterator[Any], private: Private) -> None:
        self._batches, self._private = batches, private

    def __iter__(self) -> "_Privately":
        return self

    def __next__(self) -> Any:
        with self._private:
            return next(self._batches)

"""A description of some rows and their order. Nothing is read until it is needed."""

import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

from oarlock import _core
from oarlock.data._checks import seed_from, whole_number
from oarlock.data._ranks import own_group
from oarlock.data._sources import Source
from oarlock.data.shard import DatasetShard

Selection = tuple[int, int, int | None]


@dataclass(frozen=True)
class _Cut:
    """A place among the rows: a number of them, plus a fraction of all."""

    rows: int = 0
    fraction: Fraction = Fraction(0)

    def among(self, count: int) -> int:
        return min(count, max(0, self.rows + math.floor(self.fraction * count)))


_START, _END = _Cut(), _Cut(fraction=Fraction(1))


@dataclass(frozen=True, eq=False)
class Dataset:
    """Made by `read_parquet`, `from_numpy` and their like. Each method returns a new one."""

    source: Source
    steps: tuple[tuple[_Cut, _Cut, int | None], ...] = ()
    epoch_seed: int | None = None
    epochs: int | None = None

    def count(self) -> int:
        """The rows of one epoch. Files are decoded, unless the cache has them."""
        return self._selections(self.source.count())[-1][1]

    def random_shuffle(self, *, seed: int | None = None) -> "Dataset":
        """Shuffles once, so every epoch has the same order. The default seed is 0."""
        return self._then(_START, _END, seed_from(seed))

    def random_shuffle_each_window(self, *, seed: int | None = None) -> "Dataset":
        """Gives each epoch an order of its own, over all rows. The default seed is 0."""
        return dataclasses.replace(self, epoch_seed=seed_from(seed))

    def repeat(self, times: int | None = None) -> "Dataset":
        """Ends `iter_datasets` after `times` epochs. Without that it never ends."""
        epochs = None if times is None else whole_number("times", times, least=1)
        return dataclasses.replace(self, epochs=epochs)

    def split_at_indices(self, indices: Iterable[int]) -> list["Dataset"]:
        """The rows before the first index, those between each two, and those after the last."""
        places = [whole_number("each of indices", index) for index in indices]
        if not places or places != sorted(places):
            raise ValueError(f"indices must be one or more numbers in rising order, not {places}")
        return self._split([_Cut(place) for place in places])

    def train_test_split(
        self, test_size: int | float, *, shuffle: bool = False, seed: int | None = None
    ) -> tuple["Dataset", "Dataset"]:
        """The second has the last `test_size` rows, or that fraction of them, rounded up."""
        if not isinstance(test_size, float):
            cut = _Cut(-whole_number("test_size", test_size, least=1), Fraction(1))
        elif 0 < test_size < 1:
            cut = _Cut(fraction=1 - Fraction(str(test_size)))
        else:
            raise ValueError(f"test_size must be a count, or between 0 and 1, not {test_size}")
        if seed is not None and not shuffle:
            raise ValueError("seed has no effect without shuffle=True")
        train, test = (self.random_shuffle(seed=seed) if shuffle else self)._split([cut])
        return train, test

    def get_shard(self, name: str, *, split: bool = True, even: bool = True) -> DatasetShard:
        """This task's share, where every rank builds the same dataset for itself.

        Checkpoints keep its position under `name`. The rest is as for `get_dataset_shard`.
        """
        _core.check_name(name)
        # Outside a job, this fails before anything is decoded.
        _core.world_size()
        table = self.source.open()
        selections = self._selections(table.rows)
        group = own_group(split)
        cursor = _core.open_cursor(
            name, table.checksum, selections, self.epoch_seed, split, even, group
        )
        return DatasetShard(table, cursor, selections[-1][1], self.epochs)

    def _then(self, start: _Cut, stop: _Cut, seed: int | None) -> "Dataset":
        return dataclasses.replace(self, steps=(*self.steps, (start, stop, seed)))

    def _split(self, cuts: list[_Cut]) -> list["Dataset"]:
        if self.epoch_seed is not None:
            raise ValueError(
                "split before random_shuffle_each_window(), or rows would change sides every "
                "epoch; random_shuffle() shuffles once"
            )
        return [self._then(start, stop, None) for start, stop in pairwise([_START, *cuts, _END])]

    def _selections(self, rows: int) -> list[Selection]:
        selections: list[Selection] = [(0, rows, None)]
        for start, stop, seed in self.steps:
            first = start.among(rows)
            rows = stop.among(rows) - first
            selections.append((first, rows, seed))
        return selections

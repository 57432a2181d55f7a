"""Exact, resumable shards for data that a `DataLoader` loads."""

import functools
from collections.abc import Iterable, Iterator, Sized
from typing import Any

from torch.utils.data.dataloader import DataLoader, _BaseDataLoaderIter

from oarlock import _core
from oarlock.data._checks import LARGEST_BATCH, seed_from, whole_number
from oarlock.data._passes import Reader, Reading, accelerates_loader
from oarlock.data._ranks import own_group
from oarlock.data._uses import note_epoch_named
from oarlock.torch._orders import cursors_order, nested_samplers


class ShardSampler(Reader[list[int]]):
    """A `batch_sampler` that gives this rank its share of `data`, or of that many rows.

    Each pass is an epoch, with an order of its own if `shuffle`. Checkpoints keep its position
    under `name`. `split` and `even` are as for `get_dataset_shard`, and `group` as for
    `prepare_data_loader`.
    """

    def __init__(
        self,
        data: Sized | int,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        drop_last: bool = False,
        name: str = "sampler",
        split: bool = True,
        even: bool = True,
        group: Any = None,
    ) -> None:
        rows = len(data) if isinstance(data, Sized) else whole_number("data", data)
        self.batch_size = whole_number("batch_size", batch_size, least=1, most=LARGEST_BATCH)
        self.drop_last = bool(drop_last)
        if seed is not None and not shuffle:
            raise ValueError("seed has no effect without shuffle=True")
        _core.check_name(name)
        self.seed = seed_from(seed)
        order = [(0, rows, None)], self.seed if shuffle else None
        self.cursor = _core.open_cursor(name, "rows", *order, split, even, own_group(split, group))
        # Set while a loader asks a sampler that wraps this one for a batch.
        self.lent: Iterable[list[int]] | None = None
        _watch_loaders()

    @property
    def batching(self) -> tuple[int, bool]:
        return self.batch_size, self.drop_last

    @property
    def epoch(self) -> int:
        """Counted from 0, and across restarts."""
        return self.cursor.epoch

    def set_epoch(self, epoch: int) -> None:
        """Never needed. Naming the current epoch changes nothing, even part-way through it."""
        note_epoch_named(self.cursor)
        self.cursor.go_to_epoch(whole_number("epoch", epoch), self.drop_last)

    def __len__(self) -> int:
        """The batches of a whole epoch."""
        return self.cursor.count_batches(self.epoch, *self.batching)

    def __iter__(self) -> Iterator[list[int]]:
        return super().__iter__() if self.lent is None else iter(self.lent)

    def begin(self) -> Reading[list[int]]:
        _refuse_accelerate(self)
        return Reading(self.cursor, _core.Pass(self.cursor, *self.batching, None), _rows_of)


def _rows_of(reading: Reading[list[int]]) -> Iterator[list[int]]:
    return (ticket[0] for ticket in cursors_order(reading.current, 0))


def shard_sampler_in(loader: Any) -> ShardSampler | None:
    """The one that the loader reads, itself or through a sampler that wraps it."""
    parts = nested_samplers(getattr(loader, "_index_sampler", None))
    return next((part for part in parts if isinstance(part, ShardSampler)), None)


def reader_of(loader: Any) -> Reader[Any]:
    """For a loader that has a `ShardSampler`."""
    from oarlock.torch.loader import prepare_data_loader

    reader = vars(loader).get("_oarlock_reader") or prepare_data_loader(loader, True, False)
    if loader.persistent_workers:
        loader._oarlock_reader = reader
    return reader


def _refuse_accelerate(sampler: ShardSampler) -> None:
    if any(part is sampler for part in nested_samplers(accelerates_loader())):
        raise ValueError(
            "Accelerate would divide these rows again, and read ahead of the loop; leave this "
            "loader out of prepare(), and move its batches to accelerator.device yourself"
        )


@functools.cache
def _watch_loaders() -> None:
    """PyTorch tells a sampler nothing of which batches have reached the loop."""
    iterate, begin = DataLoader.__iter__, _BaseDataLoaderIter.__init__

    @functools.wraps(iterate)
    def iterate_with_sampler(loader: Any) -> Any:
        sampler = shard_sampler_in(loader)
        if sampler is None:
            return iterate(loader)
        _refuse_accelerate(sampler)
        return iter(reader_of(loader))

    @functools.wraps(begin)
    def begin_unless_lossy(iterator: Any, loader: Any) -> None:
        if loader.num_workers > 0 and shard_sampler_in(loader) is not None:
            raise ValueError(
                f"ShardSampler cannot tell which rows {type(iterator).__name__} has handed to the "
                "loop; use torch.utils.data.DataLoader, or num_workers=0"
            )
        begin(iterator, loader)

    DataLoader.__iter__ = iterate_with_sampler
    _BaseDataLoaderIter.__init__ = begin_unless_lossy

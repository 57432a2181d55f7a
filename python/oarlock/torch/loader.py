"""An ordinary `DataLoader`, divided among the ranks and resumed at its next batch."""

from collections.abc import Callable, Iterator, Sized
from typing import Any

import torch
from torch.utils import data
from torch.utils._pytree import tree_map

from oarlock import _core
from oarlock._generators import derive_seed
from oarlock.data._checks import seed_from, whole_number
from oarlock.data._passes import Reader, Reading
from oarlock.data._ranks import own_group
from oarlock.data._uses import note_epoch_named
from oarlock.torch import _orders
from oarlock.torch._indexed import IndexedBatches
from oarlock.torch._streams import Stream, StreamReading
from oarlock.torch._wrapped_sampler import WrappedReading
from oarlock.torch.model import get_device
from oarlock.torch.sampler import ShardSampler, shard_sampler_in


class PreparedLoader(Reader[Any]):
    """What `prepare_data_loader` returns. Other attributes are those of the loader."""

    def __init__(self, loader: Any, cursor: _core.Cursor, device: Any) -> None:
        self._loader = loader
        self._cursor = cursor
        self._device = device

    @property
    def epoch(self) -> int:
        """Counted from 0, and across restarts."""
        return self._cursor.epoch

    def set_epoch(self, epoch: int) -> None:
        """Never needed. Naming the current epoch changes nothing, even part-way through it."""
        note_epoch_named(self._cursor)
        self._cursor.go_to_epoch(whole_number("epoch", epoch), self._loader.drop_last)

    @property
    def sampler(self) -> "_SamplerStandIn":
        return _SamplerStandIn(self, self._loader, self._cursor.ranks)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name.endswith("state_dict"):
            raise AttributeError(name)
        return getattr(self._loader, name)

    def begin(self) -> Reading[Any]:
        reading = self._begin()
        if self._device is not None:
            reading.pass_through(lambda batches: map(self._on_device, batches))
        return reading

    def _begin(self) -> Reading[Any]:
        raise NotImplementedError

    def _on_device(self, batch: Any) -> Any:
        def move(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return value.to(self._device, non_blocking=True)
            # Such as the encodings of Transformers.
            return value.to(self._device) if hasattr(value, "to") else value

        return tree_map(move, batch)


class _SamplerStandIn:
    """What programs that were written for a `DistributedSampler` ask of it."""

    def __init__(self, prepared: PreparedLoader, loader: Any, ranks: int) -> None:
        self.set_epoch = prepared.set_epoch
        self._sampler = loader.sampler
        self._ranks = 1 if hasattr(loader.sampler, "num_replicas") else ranks

    def __len__(self) -> int:
        return -(-len(self._sampler) // self._ranks)


class _Indexed(PreparedLoader):
    def __init__(
        self,
        loader: Any,
        cursor: _core.Cursor,
        device: Any,
        seed: int,
        batching: tuple[int, bool],
        order: _orders.RowsOrder | _orders.BatchesOrder | None = None,
    ) -> None:
        """With no `order`, the cursor has its own."""
        super().__init__(loader, cursor, device)
        self._seed, self._batching, self._order = seed, batching, order
        self._batches = IndexedBatches(loader)

    def __len__(self) -> int:
        if self._order is None:
            return self._cursor.count_batches(self.epoch, *self._batching)
        return self._order.count()

    def batches_left(self) -> int | None:
        if self._order is None:
            return self._cursor.count_batches_left(*self._batching)
        is_sized = isinstance(self._loader._index_sampler, Sized)
        return self._order.count(self._cursor.position.rows) if is_sized else None

    def _begin(self) -> Reading[Any]:
        return Reading(self._cursor, _core.Pass(self._cursor, *self._batching, None), self._read)

    def _read(self, reading: Reading[Any]) -> Iterator[Any]:
        tickets = (self._order or _orders.cursors_order)(reading.current, self._seed)
        of_pass = _orders.seed_of_pass(reading.current, self._seed)
        return self._batches.read(tickets, of_pass, reading.is_ahead)


class _Wrapped(PreparedLoader):
    def __init__(self, loader: Any, sampler: ShardSampler, device: Any) -> None:
        super().__init__(loader, sampler.cursor, device)
        self._sampler = sampler
        self._batches = IndexedBatches(loader)

    def __len__(self) -> int:
        return len(self._loader._index_sampler)

    def _begin(self) -> Reading[Any]:
        return WrappedReading(self._loader._index_sampler, self._sampler, self._batches)


class _Streamed(PreparedLoader):
    def __init__(self, loader: Any, stream: Stream, device: Any) -> None:
        super().__init__(loader, stream.cursor, device)
        self._stream = stream

    def __len__(self) -> int:
        loader = self._loader
        step = (loader.batch_size or 1) * self._cursor.ranks
        return len(loader.dataset) // step if loader.drop_last else -(-len(loader.dataset) // step)

    def _begin(self) -> Reading[Any]:
        return StreamReading(self._stream)


def prepare_data_loader(
    data_loader: Any,
    add_dist_sampler: bool = True,
    move_to_device: bool = True,
    auto_transfer: bool = True,
    *,
    group: Any = None,
    name: str | None = None,
    seed: int | None = None,
    split: bool = True,
) -> PreparedLoader:
    """Gives this rank its share of the loader's batches, and has checkpoints keep the place.

    `group` is a process group or one dimension of a mesh, whose ranks divide the rows. With
    `split=False`, or Ray Train's `add_dist_sampler=False`, each rank gets all of its own loader.
    `seed` decides the order and the draws of the workers. `auto_transfer` has no effect.
    """
    loader = data_loader
    if isinstance(loader, PreparedLoader):
        return loader
    if not isinstance(loader, data.DataLoader):
        raise TypeError(f"prepare_data_loader() takes a DataLoader, not {type(loader).__name__}")
    if hasattr(loader, "base_dataloader"):
        raise ValueError(
            "Accelerate has already divided this loader; resume it with oarlock.accelerate.epochs()"
        )
    if name is not None:
        _core.check_name(name)
    device = get_device() if move_to_device and torch.cuda.is_available() else None
    if (sampler := shard_sampler_in(loader)) is not None:
        if loader._index_sampler is not sampler or type(sampler) is not ShardSampler:
            return _Wrapped(loader, sampler, device)
        return _Indexed(loader, sampler.cursor, device, sampler.seed, sampler.batching)

    rows, split = _row_sampler(loader), split and add_dist_sampler
    is_distributed = type(rows) is data.DistributedSampler
    # Any other sampler that knows of the ranks has taken this one's share already.
    is_divided = not is_distributed and any(
        getattr(part, "num_replicas", 1) != 1 for part in _orders.nested_samplers(loader)
    )
    split = is_distributed or (split and not is_divided)
    ranks = own_group(split, group)
    if is_distributed and group is None:
        ranks = rows.rank, rows.num_replicas
    if seed is None:
        generator: Any = loader.generator or getattr(rows, "generator", None)
        is_seeded = isinstance(generator, torch.Generator) and split
        seed = rows.seed if is_distributed else generator.initial_seed() if is_seeded else None
    common = seed_from(seed)
    own = common if split or is_divided else derive_seed(common, _core.world_rank())

    def open_cursor(contents: str, count: int | None = None, shuffle: bool = False) -> _core.Cursor:
        selections = [] if count is None else [(0, count, None)]
        epoch_seed = common if shuffle else None
        return _core.open_cursor(name or "", contents, selections, epoch_seed, split, True, ranks)

    if isinstance(loader.dataset, data.IterableDataset):
        kind = type(loader.dataset).__name__
        cursor = open_cursor(f"{kind}, {loader.num_workers} workers ~{common}")
        return _Streamed(loader, Stream(loader, cursor, own, split), device)
    count = len(loader.dataset) if split and _is_plain(rows, loader.dataset) else 0
    if count and count >= (ranks[1] if ranks else _core.world_size()):
        shuffle = rows.shuffle if is_distributed else type(rows) is data.RandomSampler
        batching = loader.batch_sampler.batch_size, loader.batch_sampler.drop_last
        return _Indexed(loader, open_cursor("rows", count, shuffle), device, own, batching)
    return _in_samplers_order(loader, open_cursor, device, (common, own), split)


def _row_sampler(loader: Any) -> Any:
    """The sampler whose rows the loader puts into batches of one size, if it has one."""
    is_plain = type(loader.batch_sampler) is data.BatchSampler
    return loader.batch_sampler.sampler if is_plain else None


def _is_plain(rows: Any, dataset: Any) -> bool:
    """Whether it gives each row once, so that an order that needs no memory can stand for it."""
    if type(rows) is data.DistributedSampler:
        return len(rows.dataset) == len(dataset)
    if type(rows) is data.RandomSampler and rows.replacement:
        return False
    is_known = type(rows) in (data.RandomSampler, data.SequentialSampler)
    return is_known and len(rows) == len(rows.data_source) == len(dataset)


def _in_samplers_order(
    loader: Any,
    open_cursor: Callable[[str], _core.Cursor],
    device: Any,
    seeds: tuple[int, int],
    split: bool,
) -> PreparedLoader:
    rows = _row_sampler(loader)
    source = loader._index_sampler if rows is None else rows
    if type(source) is data.DistributedSampler:
        source = data.DistributedSampler(source.dataset, 1, 0, source.shuffle, source.seed)
    # A checkpoint has one rank's position, so it cannot depend on a length that ranks differ in.
    size = len(loader.dataset) if split and isinstance(loader.dataset, Sized) else ""
    cursor = open_cursor(f"{type(source).__name__} {size} ~{seeds[0]}")
    sampler = _orders.RepeatableSampler(source, loader.dataset)
    order: _orders.RowsOrder | _orders.BatchesOrder
    if rows is None:
        order = _orders.BatchesOrder(sampler, cursor, are_lists=loader.batch_sampler is not None)
    else:
        batches = loader.batch_sampler
        order = _orders.RowsOrder(sampler, cursor, batches.batch_size, batches.drop_last)
    return _Indexed(loader, cursor, device, seeds[1], (1, False), order)

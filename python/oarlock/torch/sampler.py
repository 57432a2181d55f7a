"""Exact, resumable shards for data that a `DataLoader` loads."""

import inspect
import weakref
from collections.abc import Iterator, Sized
from typing import Any

from torch.utils.data.dataloader import _BaseDataLoaderIter, _MultiProcessingDataLoaderIter

from oarlock import _core
from oarlock.data._callers import Purpose, begin_training_pass, purpose_of
from oarlock.data._checks import LARGEST_BATCH, seed_from, whole_number

_by_name: "weakref.WeakValueDictionary[str, ShardSampler]" = weakref.WeakValueDictionary()


class ShardSampler:
    """A `batch_sampler` that gives this rank its share of `data`, or of that many rows.

    Each full pass is an epoch, with an order of its own if `shuffle`. Checkpoints keep its position
    under `name`. `split` and `even` are as for `get_dataset_shard`.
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
    ) -> None:
        rows = len(data) if isinstance(data, Sized) else whole_number("data", data)
        self.batch_size = whole_number("batch_size", batch_size, least=1, most=LARGEST_BATCH)
        self.drop_last = bool(drop_last)
        if seed is not None and not shuffle:
            raise ValueError("seed has no effect without shuffle=True")
        _core.check_name(name)
        if name in _by_name:
            raise ValueError(
                f"there is already a ShardSampler named {name!r}, and a checkpoint keeps one "
                "position for each name; use that one again, or pass another name="
            )
        epoch_seed = seed_from(seed) if shuffle else None
        self._cursor = _core.open_cursor(name, "rows", [(0, rows, None)], epoch_seed, split, even)
        _by_name[name] = self

    @property
    def epoch(self) -> int:
        """Counted from 0, and across restarts."""
        return self._cursor.epoch

    def set_epoch(self, epoch: int) -> None:
        """Needed only to give up the rest of an epoch. Naming the current one changes nothing."""
        self._cursor.go_to_epoch(whole_number("epoch", epoch), self.drop_last)

    def __len__(self) -> int:
        """The batches of a whole epoch."""
        return self._cursor.count_batches(self.epoch, self.batch_size, self.drop_last)

    def __iter__(self) -> Iterator[list[int]]:
        purpose = purpose_of(inspect.currentframe())
        if purpose is Purpose.GLANCE:
            return _batches_of(self._pass_over(self._cursor.rewound()))
        begin_training_pass(self._cursor, purpose)
        loader = _loader_with_workers()
        if loader is None:
            return _batches_of(self._pass_over(self._cursor))
        # Such a loader asks far ahead, so it gets a cursor of its own.
        _count_deliveries(loader, self._pass_over(self._cursor))
        return _batches_of(self._pass_over(self._cursor.branch(self.epoch)))

    def _pass_over(self, cursor: _core.Cursor) -> _core.Pass:
        return _core.Pass(cursor, cursor.epoch, self.batch_size, self.drop_last)


def _batches_of(current: _core.Pass) -> Iterator[list[int]]:
    while current.advance():
        yield current.rows


def _loader_with_workers() -> Any:
    """PyTorch tells a sampler nothing of who reads it, so this looks among the callers."""
    frame = inspect.currentframe()
    while frame is not None:
        is_pytorchs = frame.f_globals.get("__name__") == _MultiProcessingDataLoaderIter.__module__
        caller: Any = frame.f_locals.get("self") if is_pytorchs else None
        if isinstance(caller, _MultiProcessingDataLoaderIter):
            return caller
        if isinstance(caller, _BaseDataLoaderIter) and caller._num_workers > 0:
            # Such as torchdata's. A resume would skip the rows that it had fetched ahead.
            raise ValueError(
                f"ShardSampler cannot tell which rows {type(caller).__name__} has handed to the "
                "loop; use torch.utils.data.DataLoader, or num_workers=0"
            )
        frame = frame.f_back
    return None


def _count_deliveries(loader: Any, delivered: _core.Pass) -> None:
    """Advances `delivered` as the loop gets each batch."""
    # A strong reference would keep the workers alive after a `break`.
    reference = weakref.ref(loader)
    counted = 0

    def next_data() -> Any:
        nonlocal counted
        current: Any = reference()
        if not getattr(current, "_in_order", True):
            raise ValueError("ShardSampler needs in_order=True to know which rows were read")
        try:
            batch = type(current)._next_data(current)
        except StopIteration:
            while delivered.advance():
                pass
            raise
        # By more than one if the loop has gone on after a batch that raised.
        while counted < current._rcvd_idx:
            delivered.advance()
            counted += 1
        return batch

    loader._next_data = next_data

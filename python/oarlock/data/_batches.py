"""Gathers the rows of each batch into fresh arrays."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from oarlock import _core
from oarlock.data._passes import Reader, Reading, accelerates_loader
from oarlock.data._table import Array, Column, Table
from oarlock.data._uses import note_epoch_named

Batch = TypeVar("Batch")
# A cursor, and the epoch to read from it unless that is its next.
Place = tuple[_core.Cursor, int | None]


@dataclass(frozen=True)
class Layout:
    """An array, each row of which is these columns end to end."""

    columns: Sequence[Column]
    type: str
    shape: tuple[int, ...]


def can_gather(columns: Sequence[Column], kind: str) -> bool:
    return all(_core.converts(_element(column.type), _element(kind)) for column in columns)


def _element(kind: str) -> str:
    return np.dtype(kind).str[1:]


class Batches(Reader[Batch]):
    """Can be iterated again, and `len` is the number of batches in a whole epoch."""

    def __init__(
        self,
        table: Table,
        find_place: Callable[[], Place],
        batching: tuple[int, bool],
        layouts: Sequence[Layout],
        finish: Callable[[list[Array], _core.Pass], Batch],
    ) -> None:
        self._records = table.records
        self._find_place = find_place
        self._batching = batching
        self._finish = finish
        self._forms = [(layout.shape, np.dtype(layout.type)) for layout in layouts]
        self._outputs = _core.Outputs()
        for layout in layouts:
            fields = [(part.offset, _element(part.type), part.width) for part in layout.columns]
            self._outputs.add(_element(layout.type), fields)

    def __len__(self) -> int:
        cursor, epoch = self._find_place()
        return cursor.count_batches(cursor.epoch if epoch is None else epoch, *self._batching)

    def batches_left(self) -> int:
        return self._find_place()[0].count_batches_left(*self._batching)

    def begin(self) -> Reading[Batch]:
        _refuse_lossy_readers()
        cursor, epoch = self._find_place()
        if epoch is not None:
            note_epoch_named(cursor)
        return Reading(cursor, _core.Pass(cursor, *self._batching, epoch), self._read)

    def _read(self, reading: Reading[Batch]) -> Iterator[Batch]:
        current = reading.current
        while count := current.take():
            arrays = [np.empty((count, *shape), dtype) for shape, dtype in self._forms]
            self._records.gather(current, self._outputs, arrays)
            yield self._finish(arrays, current)


def _refuse_lossy_readers() -> None:
    data = sys.modules.get("torch.utils.data")
    if data is None:
        return
    if data.get_worker_info() is not None:
        raise ValueError(
            "each of a DataLoader's workers would read all of this shard, and no checkpoint would "
            "know how far; read it in the loop itself, or use oarlock.torch.prepare_data_loader"
        )
    if isinstance(getattr(accelerates_loader(), "dataset", None), data.IterableDataset):
        raise ValueError(
            "Accelerate would divide these rows again, and read ahead of the loop; leave this "
            "loader out of prepare(), and move its batches to accelerator.device yourself"
        )

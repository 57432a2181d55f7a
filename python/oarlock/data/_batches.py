"""Gathers the rows of each batch into fresh arrays."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from oarlock import _core
from oarlock.data._callers import Purpose, begin_training_pass, purpose_of
from oarlock.data._table import Array, Column, Table

Batch = TypeVar("Batch")
# A cursor, and the epoch to read from it.
Place = tuple[_core.Cursor, int]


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


class Batches(Generic[Batch]):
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
        return cursor.count_batches(epoch, *self._batching)

    def __iter__(self) -> Iterator[Batch]:
        return self.read_for(purpose_of(inspect.currentframe()))

    def read_for(self, purpose: Purpose) -> Iterator[Batch]:
        cursor, _ = self._find_place()
        if purpose is Purpose.GLANCE:
            return self._read((cursor.rewound(), 0))
        begin_training_pass(cursor, purpose)
        return self._read(None)

    def _read(self, place: Place | None) -> Iterator[Batch]:
        # A checkpoint may be loaded between `iter` and the first batch.
        place = place or self._find_place()
        current = _core.Pass(*place, *self._batching)
        while count := current.advance():
            arrays = [np.empty((count, *shape), dtype) for shape, dtype in self._forms]
            self._records.gather(current, self._outputs, arrays)
            yield self._finish(arrays, current)

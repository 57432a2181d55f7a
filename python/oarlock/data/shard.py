"""What a training loop reads its batches from."""

from collections.abc import Iterable, Iterator
from typing import Any, Unpack

import numpy as np

from oarlock import _core
from oarlock.data._batches import Batches, Layout, Place
from oarlock.data._checks import LARGEST_BATCH, column_list, require_columns, whole_number
from oarlock.data._table import Array, Table
from oarlock.data._tensors import Assembler, TensorColumns, plan_groups


class _Reader:
    def __init__(self, table: Table, cursor: _core.Cursor) -> None:
        self._table = table
        self._cursor = cursor

    @property
    def epoch(self) -> int:
        """Counted from 0, and across restarts."""
        return self._cursor.epoch

    def iter_batches(
        self,
        *,
        batch_size: int = 256,
        columns: Iterable[str] | None = None,
        drop_last: bool = False,
    ) -> Batches[dict[str, Array]]:
        """Dicts of NumPy arrays. Strings and bytes come as arrays of objects."""
        table = self._table
        names = list(table.columns) if columns is None else column_list("columns", columns)
        require_columns(names, table.columns, "the dataset")
        chosen = {name: table.columns[name] for name in names}

        def finish(arrays: list[Array], current: _core.Pass) -> dict[str, Array]:
            numbers, strings = iter(arrays), table.records.gather_strings
            return {
                name: next(numbers)
                if column.is_number
                else _objects(strings(current, column.offset, column.type == "string"))
                for name, column in chosen.items()
            }

        layouts = [Layout([one], one.type, one.shape) for one in chosen.values() if one.is_number]
        return Batches(table, self._place, _batching(batch_size, drop_last), layouts, finish)

    def to_torch(
        self, *, batch_size: int = 1, drop_last: bool = False, **columns: Unpack[TensorColumns]
    ) -> Batches[tuple[Any, Any]]:
        """Pairs of one (N, features) tensor and an (N, 1) label, or None with no `label_column`.

        `feature_columns` are all the others by default. A lone column of arrays keeps its shape.
        `label_column_dtype` is a type. `feature_column_dtypes` is one, a list, or a dict by column.
        """
        import torch

        groups = plan_groups(self._table, columns)
        assembler, wrap, has_label = Assembler(groups, torch), torch.from_numpy, len(groups) > 1

        def finish(arrays: list[Array], _current: _core.Pass) -> tuple[Any, Any]:
            if assembler.is_direct:
                return wrap(arrays[0]), wrap(arrays[1]) if has_label else None
            tensors = assembler.assemble(arrays)
            return tensors[0], tensors[1] if has_label else None

        batching = _batching(batch_size, drop_last)
        return Batches(self._table, self._place, batching, assembler.layouts, finish)

    def to_tf(
        self, *, batch_size: int = 1, drop_last: bool = False, **columns: Unpack[TensorColumns]
    ) -> Any:
        """A `tf.data.Dataset` shaped as for `to_torch`, of features alone if there is no label."""
        import tensorflow as tf

        from oarlock.data._tf_data import dataset_of

        groups = plan_groups(self._table, columns)
        assembler = Assembler(groups, np)

        def unless_alone(parts: list[Any]) -> Any:
            return tuple(parts) if len(groups) > 1 else parts[0]

        batches = Batches(
            self._table,
            self._place,
            _batching(batch_size, drop_last),
            assembler.layouts,
            lambda arrays, _current: unless_alone(assembler.assemble(arrays)),
        )
        specs = [
            tf.TensorSpec((None, *group.shape), kind)
            for group, kind in zip(groups, assembler.types, strict=True)
        ]
        return dataset_of(batches, unless_alone(specs))

    def _place(self) -> Place:
        return self._cursor, None


class Epoch(_Reader):
    """This task's share of one epoch. Once it is over, reading it again repeats it."""

    def __init__(self, table: Table, cursor: _core.Cursor) -> None:
        super().__init__(table, cursor)
        self._number, self._jumps = cursor.epoch, cursor.jumps

    @property
    def epoch(self) -> int:
        # A checkpoint that has been loaded since decides which epoch this is.
        if self._jumps != self._cursor.jumps:
            self._number, self._jumps = self._cursor.epoch, self._cursor.jumps
        return self._number

    def _place(self) -> Place:
        return self._cursor, self.epoch


class DatasetShard(_Reader):
    """This task's share of a dataset. Each pass over its batches is one epoch."""

    def __init__(self, table: Table, cursor: _core.Cursor, rows: int, epochs: int | None) -> None:
        super().__init__(table, cursor)
        self._rows = rows
        self._epochs = epochs

    def count(self) -> int:
        """The rows of one epoch, over all ranks."""
        return self._rows

    def iter_datasets(self) -> Iterator[Epoch]:
        """What is left of the current epoch, and then each later one."""
        cursor = self._cursor
        while self._epochs is None or cursor.epoch < self._epochs:
            number, jumps = cursor.epoch, cursor.jumps
            yield Epoch(self._table, cursor)
            if (cursor.epoch, cursor.jumps) == (number, jumps):
                cursor.go_to_epoch(number + 1, False)


def _objects(strings: list[str | bytes]) -> Array:
    """`np.array` would first look for a shape inside each."""
    return np.fromiter(strings, object, len(strings))


def _batching(size: int, drop_last: bool) -> tuple[int, bool]:
    return whole_number("batch_size", size, least=1, most=LARGEST_BATCH), bool(drop_last)

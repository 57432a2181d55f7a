"""Plans a batch of features and a label, and hands it to a framework."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from oarlock.data._batches import Layout, can_gather
from oarlock.data._checks import column_list, require_columns
from oarlock.data._table import Array, Column, Table

_NUMPY_TYPES = {"bool", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@dataclass(frozen=True)
class Group:
    """The columns of one tensor, and the name of the type that each is to be given."""

    columns: list[Column]
    types: list[str]

    @property
    def shape(self) -> tuple[int, ...]:
        if len(self.columns) == 1 and self.columns[0].shape:
            return self.columns[0].shape
        return (sum(column.width for column in self.columns),)

    def in_one_gather(self, joined: str) -> Layout | None:
        """None if a column must first pass through another type, or C++ cannot convert it."""
        pairs = zip(self.columns, self.types, strict=True)
        is_direct = all(kind in (column.type, joined) for column, kind in pairs)
        if is_direct and joined in _NUMPY_TYPES and can_gather(self.columns, joined):
            return Layout(self.columns, joined, self.shape)
        return None

    def column_by_column(self) -> list[Layout]:
        return [Layout([column], column.type, (column.width,)) for column in self.columns]


class TensorColumns(TypedDict, total=False):
    label_column: str | None
    feature_columns: Iterable[str] | None
    label_column_dtype: Any
    feature_column_dtypes: Any


def plan_groups(table: Table, chosen: TensorColumns) -> list[Group]:
    """The features, and then the label if there is one."""
    known = ["batch_size", "drop_last", *TensorColumns.__annotations__]
    if unknown := chosen.keys() - known:
        raise TypeError(f"there is no option {min(unknown)!r}; there are {', '.join(known)}")
    label, features = chosen.get("label_column"), chosen.get("feature_columns")
    label_type, feature_types = (
        chosen.get("label_column_dtype"),
        chosen.get("feature_column_dtypes"),
    )
    if not isinstance(label, str | None):
        raise TypeError(f"label_column must be a column's name, not {label!r}")
    if features is None:
        features = [name for name in table.columns if name != label]
    names = column_list("feature_columns", features)
    require_columns([*names, *([] if label is None else [label])], table.columns, "the dataset")
    if isinstance(feature_types, Mapping):
        require_columns(feature_types, names, "feature_columns")
        feature_types = [feature_types.get(name) for name in names]
    elif isinstance(feature_types, str) or not isinstance(feature_types, Sequence):
        feature_types = [feature_types] * len(names)
    elif len(feature_types) != len(names):
        raise ValueError(
            f"feature_column_dtypes has {len(feature_types)} types for {len(names)} columns"
        )
    groups = [_group(table, names, feature_types)]
    return groups if label is None else [*groups, _group(table, [label], [label_type])]


def _group(table: Table, names: list[str], types: Sequence[Any]) -> Group:
    for name in names:
        if not table.columns[name].is_number:
            raise ValueError(
                f"column {name!r} is {table.columns[name]}, which cannot go into a tensor; leave "
                "it out with feature_columns=[...], or use iter_batches()"
            )
    columns = [table.columns[name] for name in names]
    pairs = zip(columns, types, strict=True)
    return Group(columns, [column.type if kind is None else _name(kind) for column, kind in pairs])


def _name(dtype: Any) -> str:
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    return str(np.dtype(getattr(dtype, "as_numpy_dtype", dtype)).name)


class Assembler:
    """Makes one tensor for each group from the arrays of `layouts`.

    `library` is NumPy or PyTorch, which agree on every call that is made here.
    """

    def __init__(self, groups: list[Group], library: Any) -> None:
        self.layouts: list[Layout] = []
        self.types = []
        self._library = library
        self._recipes: list[tuple[tuple[int, ...], list[Any]]] = []
        for group in groups:
            types = [getattr(library, kind, kind) for kind in group.types]
            self.types.append(functools.reduce(library.promote_types, types))
            layout = group.in_one_gather(_name(self.types[-1]))
            self.layouts += [layout] if layout else group.column_by_column()
            self._recipes.append((group.shape, [None] if layout else types))
        self.is_direct = all(types[0] is None for _, types in self._recipes)

    def assemble(self, arrays: list[Array]) -> list[Any]:
        library, remaining = self._library, iter(arrays)
        tensors = []
        for shape, types in self._recipes:
            parts = [library.asarray(next(remaining), dtype=kind) for kind in types]
            joined = parts[0] if len(parts) == 1 else library.concatenate(parts, axis=1)
            tensors.append(joined.reshape(len(joined), *shape))
        return tensors

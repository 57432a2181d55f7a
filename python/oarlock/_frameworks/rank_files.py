"""A file for each rank, beside the framework's own in a checkpoint's folder."""

from pathlib import Path
from typing import Any, NamedTuple

import torch

import oarlock
from oarlock import _rank_state

PATTERN = "oarlock-rank-*.pt"


class Saved(NamedTuple):
    # This rank's is None if the gang has grown.
    own: dict[str, Any] | None
    first: dict[str, Any]
    ranks: int


def write(folder: Path, state: dict[str, Any]) -> None:
    torch.save({**state, "ranks": oarlock.world_size()}, _path(folder, oarlock.world_rank()))


def read(folder: Path) -> Saved | None:
    """None for a checkpoint that has none, as those of release 0.1.0."""

    def of(rank: int) -> Any:
        if not _path(folder, rank).exists():
            return None
        is_trusted = _rank_state.loaded.is_trusted
        return torch.load(_path(folder, rank), map_location="cpu", weights_only=not is_trusted)

    first = of(0)
    if first is None:
        return None
    return Saved(of(oarlock.world_rank()) if oarlock.world_rank() else first, first, first["ranks"])


def _path(folder: Path, rank: int) -> Path:
    return folder / PATTERN.replace("*", str(rank))

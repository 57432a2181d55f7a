"""Where a rank's part of a DTensor lies in the whole."""

import itertools
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from . import place_json


class Piece(NamedTuple):
    at: tuple[int, ...]
    json: str
    # Cuts it from the rank's part. None if it is all of that.
    spans: tuple[slice, ...] | None


class Place(NamedTuple):
    shape: tuple[int, ...]
    # There is always one. Fused weights, such as a gate's and its projection's, have several.
    pieces: list[Piece]
    is_empty: bool
    # It has elements, and no rank before this one along the mesh's axes has the same.
    is_kept: bool
    leads_mesh: bool


def _chunk(whole: range, parts: int, own: int) -> range:
    """Cuts as torch.chunk does, so the last parts may be short or empty."""
    size = -(-len(whole) // parts)
    return whole[own * size : (own + 1) * size]


def _select(runs: list[range], wanted: range) -> Iterator[range]:
    """What lies at those positions, if the runs are laid end to end."""
    start = 0
    for run in runs:
        if found := run[max(wanted.start - start, 0) : max(wanted.stop - start, 0)]:
            yield found
        start += len(run)


def _runs_along(spec: Any, axis: int, coordinate: list[int]) -> list[tuple[int, slice]]:
    """Each unbroken run that this rank has: its offset in the whole, and its span in the part.

    PyTorch's own function gives only the first offset, which is wrong for a strided shard.
    """
    runs = [range(spec.shape[axis])]
    for placement, parts, own in zip(spec.placements, spec.mesh.shape, coordinate, strict=True):
        if placement.is_replicate() or placement.dim % len(spec.shape) != axis:
            continue
        held, groups = range(sum(map(len, runs))), int(getattr(placement, "split_factor", 1))
        wanted = [_chunk(_chunk(held, groups, group), parts, own) for group in range(groups)]
        runs = [found for one in wanted for found in _select(runs, one)]
    ends = itertools.accumulate(map(len, runs))
    placed = [(run.start, slice(end - len(run), end)) for run, end in zip(runs, ends, strict=True)]
    return placed or [(0, slice(0, 0))]


@lru_cache(maxsize=4096)
def place_of(spec: Any) -> Place | str:
    """Text says why it has no place."""
    if any(placement.is_partial() for placement in spec.placements):
        return "each rank holds a term of its sum (it is Partial); redistribute it first"
    for placement in spec.placements:
        if type(placement).__name__ not in ("Replicate", "Shard", "_StridedShard"):
            return f"its placement, {placement!r}, is of an unknown kind; redistribute it first"
    coordinate = spec.mesh.get_coordinate()
    if coordinate is None:
        nowhere = (0,) * len(spec.shape)
        piece = Piece(nowhere, place_json(spec.shape, nowhere), None)
        return Place(nowhere, [piece], True, False, False)
    runs = [_runs_along(spec, axis, coordinate) for axis in range(len(spec.shape))]
    is_one_piece = all(len(along_axis) == 1 for along_axis in runs)
    pieces = []
    for corner in itertools.product(*runs):
        at, spans = tuple(at for at, _ in corner), tuple(span for _, span in corner)
        pieces.append(Piece(at, place_json(spec.shape, at), None if is_one_piece else spans))
    shape = tuple(along_axis[-1][1].stop for along_axis in runs)
    along = zip(coordinate, spec.placements, strict=True)
    is_first = not any(own and placement.is_replicate() for own, placement in along)
    return Place(shape, pieces, not all(shape), is_first and all(shape), not any(coordinate))


def local_part(tensor: Any) -> tuple[Any, Place] | str:
    """Text says why it has none."""
    place, local = place_of(tensor._spec), tensor._local_tensor
    if isinstance(place, str):
        return place
    if local.shape != place.shape and not place.is_empty:
        return (
            f"this rank holds {list(local.shape)} of it, where its placements give "
            f"{list(place.shape)}"
        )
    return local, place

"""Where a rank's part of a DTensor lies in the whole."""

from functools import lru_cache
from typing import Any, NamedTuple

from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

from . import place_json


class Place(NamedTuple):
    at: tuple[int, ...]
    shape: tuple[int, ...]
    json: str
    # It has elements, and no rank before this one along the mesh's axes has the same.
    is_kept: bool
    leads_mesh: bool


@lru_cache(maxsize=4096)
def place_of(spec: Any) -> Place | str:
    """Text says why it has no place."""
    if any(placement.is_partial() for placement in spec.placements):
        return "each rank holds a term of its sum (it is Partial); redistribute it first"
    coordinate = spec.mesh.get_coordinate()
    if coordinate is None:
        nowhere = (0,) * len(spec.shape)
        return Place(nowhere, nowhere, place_json(spec.shape, nowhere), False, False)
    shape, at = compute_local_shape_and_global_offset(spec.shape, spec.mesh, spec.placements)
    along = zip(coordinate, spec.placements, strict=True)
    is_first = not any(index and placement.is_replicate() for index, placement in along)
    leads = not any(coordinate)
    return Place(
        tuple(at), tuple(shape), place_json(spec.shape, at), is_first and all(shape), leads
    )


def local_part(tensor: Any) -> tuple[Any, Place] | str:
    """Text says why it has none."""
    place, local = place_of(tensor._spec), tensor._local_tensor
    if isinstance(place, str):
        return place
    if local.shape != place.shape and all(place.shape) and tensor._spec.mesh.get_coordinate():
        return (
            f"this rank holds {list(local.shape)} of it, where its placements give "
            f"{list(place.shape)}"
        )
    return local, place

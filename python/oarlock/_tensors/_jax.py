from typing import Any

import jax
import numpy as np

from oarlock._core import CheckpointError

from . import Details, Exported, ExportedPieces, Exporters, _numpy, place_json


def exporters(kind: type) -> Exporters:
    return (export, export_pieces) if issubclass(kind, jax.Array) else (None, None)


def is_sharded(value: Any) -> bool:
    return isinstance(value, jax.Array) and not (
        value.is_fully_addressable or value.is_fully_replicated
    )


def export(array: Any) -> Exported | None:
    if is_sharded(array) or jax.dtypes.issubdtype(array.dtype, jax.dtypes.extended):
        return None
    if not array.weak_type:
        return _numpy.export_as(np.asarray(array), "jax")
    # A weak type changes how arithmetic rounds, and only a scalar can be given one again.
    return None if array.shape else _numpy.export_as(np.asarray(array), "jax.weak")


def export_pieces(array: Any) -> ExportedPieces | None:
    """None for an array that this process has all of."""
    if not is_sharded(array):
        return None
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.extended):
        return "it is an array of keys that spans processes; save jax.random.key_data() of it"
    kept = [one for one in array.addressable_shards if one.replica_id == 0 and one.data.size]
    for shard in kept:
        shard.data.copy_to_host_async()
    blocks = [(np.asarray(one.data), [span.start or 0 for span in one.index]) for one in kept]
    pieces = []
    # A process that keeps none of it still says what the array is.
    for block, at in blocks or [(np.empty([0] * array.ndim, array.dtype), [0] * array.ndim)]:
        if (exported := _numpy.export_as(block, "jax")) is None:
            return f"its type, {array.dtype}, cannot be stored in pieces"
        memory, kind, details = exported
        more = memory.shape[array.ndim :]
        pieces.append((memory, place_json(array.shape + more, at + [0] * len(more)), bool(kept)))
    return pieces, kind, details, False


def fills(target: object) -> bool:
    return isinstance(target, jax.Array | jax.ShapeDtypeStruct) or _is_custom_tree(target)


def _is_custom_tree(value: object) -> bool:
    is_plain = isinstance(value, dict | list | tuple | None)
    return not is_plain and not jax.tree_util.all_leaves([value])


def _named_leaves(tree: Any) -> tuple[dict[tuple[str, ...], Any], Any]:
    """A field, a key and an index have the same name if they are spelt alike."""
    leaves, structure = jax.tree_util.tree_flatten_with_path(tree)
    return {tuple(str(key).strip(".[]'") for key in keys): one for keys, one in leaves}, structure


def _plan_tree(filler: Any, target: Any, saved: Any, path: str) -> Any:
    """By name, since a dict's leaves are in sorted order and a class's in that of its fields."""
    (leaves, structure), (saved_leaves, _) = _named_leaves(target), _named_leaves(saved)
    filled = []
    for keys, leaf in leaves.items():
        name = ".".join([path, *keys])
        if keys not in saved_leaves:
            raise CheckpointError(f"the checkpoint has no '{name}'")
        filled.append(filler.plan(leaf, saved_leaves[keys], name))
    return structure.unflatten(filled)


def plan_filling(filler: Any, target: Any, saved: Any, path: str) -> Any:
    """An array cannot be changed, so this makes another with the same sharding."""
    from .into import require_shape, shape_of, whole

    if _is_custom_tree(target):
        return _plan_tree(filler, target, saved, path)
    require_shape(path, shape_of(saved, path), target.shape)
    if jax.dtypes.issubdtype(target.dtype, jax.dtypes.extended):
        return whole(saved)
    # One that was never placed must stay free to follow the arrays that it is used with.
    if target.sharding is None or not getattr(target, "committed", True):
        value = jax.numpy.asarray(whole(saved))
        return value if value.dtype == target.dtype else value.astype(target.dtype)

    def read(index: tuple[slice, ...]) -> Any:
        spans = [range(size)[span] for span, size in zip(index, target.shape, strict=True)]
        at, shape = [span.start for span in spans], [len(span) for span in spans]
        return _numpy.read_block(filler, saved, at, shape).astype(target.dtype, copy=False)

    return jax.make_array_from_callback(target.shape, target.sharding, read, dtype=target.dtype)


def restore(memory: memoryview, stored: str, shape: list[int], details: Details) -> object:
    array = _numpy.restore(memory, stored, shape, details)
    return jax.numpy.asarray(array.item()) if details["as"] == "jax.weak" else jax.device_put(array)

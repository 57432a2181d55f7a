"""Which processes divide a dataset between them."""

import sys
from typing import Any

from oarlock import _core


def own_group(split: bool, group: Any = None) -> tuple[int, int] | None:
    """This process's place in `group` and its size, or None if the job's ranks divide the rows."""
    if group is not None and not split:
        raise ValueError(
            "group= says which ranks divide the rows, so it cannot go with split=False"
        )
    dist: Any = sys.modules.get("torch.distributed")
    if group is None:
        is_up = split and dist is not None and dist.is_available() and dist.is_initialized()
        # A task that has started ranks of its own, as with `mp.spawn`.
        has_more = is_up and dist.get_world_size() > _core.world_size()
        return (dist.get_rank(), dist.get_world_size()) if has_more else None
    if hasattr(group, "mesh_dim_names"):
        if group.ndim != 1:
            raise ValueError('group= takes one dimension of a mesh, such as mesh["dp"]')
        return group.get_local_rank(), group.size()
    if dist is None or not isinstance(group, dist.ProcessGroup):
        raise TypeError(
            f"group must be a process group that this rank is in, or a mesh, not {group!r}"
        )
    return dist.get_rank(group), dist.get_world_size(group)

"""Oarlock runs a training program as a gang of processes, and keeps it running."""

from oarlock._checkpoint_dir import checkpoint_dir
from oarlock._core import (
    CheckpointError,
    __version__,
    in_job,
    load_checkpoint,
    load_checkpoint_dir,
    load_checkpoint_shard,
    local_rank,
    read_checkpoint,
    report,
    role,
    role_index,
    save_checkpoint,
    save_checkpoint_shard,
    should_stop,
    wait_for_checkpoint,
    world_rank,
    world_size,
)

__all__ = [
    "CheckpointError",
    "__version__",
    "checkpoint_dir",
    "in_job",
    "load_checkpoint",
    "load_checkpoint_dir",
    "load_checkpoint_shard",
    "local_rank",
    "read_checkpoint",
    "report",
    "role",
    "role_index",
    "save_checkpoint",
    "save_checkpoint_shard",
    "should_stop",
    "wait_for_checkpoint",
    "world_rank",
    "world_size",
]

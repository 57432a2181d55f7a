"""Oarlock runs a training program as a gang of processes, and keeps it running."""

import copyreg
import importlib

from oarlock import _core, _rank_state
from oarlock._checkpoint_dir import checkpoint_dir, commit_after
from oarlock._core import (
    CheckpointError,
    __version__,
    in_job,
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
from oarlock._per_rank import per_rank
from oarlock._stage import stage

load_checkpoint = _rank_state.noted(_core.load_checkpoint)
load_checkpoint_dir = _rank_state.noted(_core.load_checkpoint_dir)
load_checkpoint_shard = _rank_state.noted(_core.load_checkpoint_shard)

# By name, as any function is. After `from oarlock import report`, a pickled function holds it.
copyreg.pickle(type(report), lambda function: function.__qualname__)

# Every task imports this package, and few of them launch jobs, so these load on first use.
_LAZY = {
    "CheckpointStrategy": "trainer",
    "Driver": "driver",
    "JobError": "_errors",
    "JsonLoggerCallback": "callbacks",
    "SGDCallback": "callbacks",
    "TBXLoggerCallback": "callbacks",
    "TensorflowConfig": "_backends",
    "TorchConfig": "_backends",
    "Trainer": "trainer",
    "get_dataset_shard": "data._delivery",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from oarlock import callbacks
    from oarlock import data as data
    from oarlock._backends import TensorflowConfig, TorchConfig
    from oarlock._errors import JobError
    from oarlock.callbacks import JsonLoggerCallback, SGDCallback, TBXLoggerCallback
    from oarlock.data._delivery import get_dataset_shard as get_dataset_shard
    from oarlock.driver import Driver
    from oarlock.trainer import CheckpointStrategy, Trainer
else:

    def __getattr__(name: str) -> object:
        if name in ("callbacks", "data", "torch"):
            return importlib.import_module(f"oarlock.{name}")
        if name not in _LAZY:
            raise AttributeError(f"module 'oarlock' has no attribute {name!r}")
        return getattr(importlib.import_module(f"oarlock.{_LAZY[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, *_LAZY})


# Without the names that need the `data` extra, so that `import *` works on any installation.
__all__ = [
    "CheckpointError",
    "CheckpointStrategy",
    "Driver",
    "JobError",
    "JsonLoggerCallback",
    "SGDCallback",
    "TBXLoggerCallback",
    "TensorflowConfig",
    "TorchConfig",
    "Trainer",
    "__version__",
    "callbacks",
    "checkpoint_dir",
    "commit_after",
    "in_job",
    "load_checkpoint",
    "load_checkpoint_dir",
    "load_checkpoint_shard",
    "local_rank",
    "per_rank",
    "read_checkpoint",
    "report",
    "role",
    "role_index",
    "save_checkpoint",
    "save_checkpoint_shard",
    "should_stop",
    "stage",
    "wait_for_checkpoint",
    "world_rank",
    "world_size",
]

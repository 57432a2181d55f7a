"""Puts a model on this rank's device, and makes it train with the other ranks."""

from typing import Any

import torch
import torch.distributed as dist

from oarlock import _core


def get_device() -> Any:
    """This rank's GPU, or the CPU if it has none."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    # With --gpus, a task sees only its own.
    return torch.device("cuda", max(_core.local_rank(), 0) % torch.cuda.device_count())


def prepare_model(
    model: Any,
    move_to_device: Any = True,
    parallel_strategy: str | None = "ddp",
    parallel_strategy_kwargs: dict[str, Any] | None = None,
) -> Any:
    """Moves `model` to `get_device()` or the device given, and wraps it if there are several ranks.

    `parallel_strategy` is "ddp", "fsdp" or None. The process group is made if there is none.
    """
    if parallel_strategy not in ("ddp", "fsdp", None):
        raise ValueError(
            f"parallel_strategy must be 'ddp', 'fsdp' or None, not {parallel_strategy!r}"
        )
    device = get_device() if isinstance(move_to_device, bool) else torch.device(move_to_device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if move_to_device is not False:
        model = model.to(device)
    if parallel_strategy is None or _core.world_size() == 1:
        return model
    if not dist.is_initialized():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    options = dict(parallel_strategy_kwargs or {})
    if parallel_strategy == "fsdp":
        from torch.distributed.fsdp import fully_shard

        return fully_shard(model, **options)
    return torch.nn.parallel.DistributedDataParallel(model, **options)

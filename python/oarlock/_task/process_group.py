"""PyTorch's default process group, formed around the function."""

import contextlib
import datetime
from collections.abc import Iterator

from oarlock import _core
from oarlock._backends import TorchConfig

# Never released. A DistributedDataParallel model that is a group's last owner joins Gloo's threads
# while it holds the GIL, which they may need, and PyTorch 2.13 then deadlocks.
_groups: list[object] = []


@contextlib.contextmanager
def process_group(config: TorchConfig | None) -> Iterator[None]:
    if config is None:
        yield
        return

    import torch
    import torch.distributed as dist

    on_gpu = "nccl" in (config.backend or "")
    if on_gpu:
        torch.cuda.set_device(_core.local_rank() % max(1, torch.cuda.device_count()))
    dist.init_process_group(config.backend, timeout=datetime.timedelta(seconds=config.timeout_s))
    _groups.append(dist.group.WORLD)
    # Rank 0 serves the store, and could return while the others still need it to connect.
    dist.barrier()
    yield
    if on_gpu:
        # Its peers may be waiting for collectives that this rank has only queued.
        torch.cuda.synchronize()

"""Saves 256 MiB, dies, and finds what the host's memory grows by when every rank loads it."""

import os
import signal

import psutil
import torch.distributed as dist
from measuring import publish
from torch_saves import make_state

import oarlock


def private_mebibytes() -> float:
    """What this process has that no file and no shared memory holds."""
    memory = psutil.Process().memory_info()
    return (memory.rss - memory.shared) / 2**20


dist.init_process_group("gloo")
before = private_mebibytes()
state = oarlock.load_checkpoint()
if state is None:
    oarlock.save_checkpoint(model=make_state(256, 64))
    dist.barrier()
    os.kill(os.getpid(), signal.SIGKILL)
for tensor in state["model"].values():
    tensor.sum()
added = [0.0] * dist.get_world_size()
dist.all_gather_object(added, private_mebibytes() - before)
if dist.get_rank() == 0:
    publish({"memory": sum(added)})
dist.destroy_process_group()

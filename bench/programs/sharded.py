"""`save` times saves of 128 MiB in 1,024 DTensors. `load` times loads of them on other ranks.

A figure is the slowest rank's, and the best of several tries.
"""

import sys
from collections.abc import Callable

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from measuring import milliseconds, publish
from torch.distributed.tensor import DTensor, Shard, distribute_tensor, init_device_mesh
from torch_saves import AsyncCheckpointerType, AsyncSaver

import oarlock

TENSORS, SHAPE = 1024, (128, 256)


def best(work: Callable[[], object], settle: Callable[[], object] = lambda: None) -> float:
    times = []
    for _ in range(5):
        dist.barrier()
        taken = torch.tensor(milliseconds(work))
        settle()
        dist.all_reduce(taken, dist.ReduceOp.MAX)
        times.append(taken.item())
    return min(times)


def time_saves(state: dict[str, DTensor], folder: str) -> dict[str, float]:
    # As from state_dict(), each save gets new tensor objects.
    states = iter([{key: one.detach() for key, one in state.items()} for _ in range(15)])
    figures = {
        "pause": best(
            lambda: oarlock.save_checkpoint(model=next(states)), oarlock.wait_for_checkpoint
        )
    }
    pauses = []
    for kind in AsyncCheckpointerType:
        saver = AsyncSaver(f"{folder}-{kind.name}", kind)
        pauses.append(best(lambda: saver.save(next(states)), saver.wait))  # noqa: B023
    dcp.save(state, checkpoint_id=folder)
    held = [one.to_local() for one in state.values()]
    target = torch.zeros(len(held), *held[0].shape)
    return figures | {
        "async pause": min(pauses),
        "copy": best(lambda: torch.stack(held, out=target)),
    }


def time_loads(state: dict[str, DTensor], folder: str) -> dict[str, float]:
    return {
        "load": best(lambda: oarlock.load_checkpoint(into={"model": state})),
        "dcp load": best(lambda: dcp.load(state, checkpoint_id=folder)),
    }


def main(mode: str, folder: str) -> None:
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    state = {
        f"layers.{index}.weight": distribute_tensor(
            torch.full(SHAPE, float(index)), mesh, [Shard(0)], src_data_rank=None
        )
        for index in range(TENSORS)
    }
    figures = (time_saves if mode == "save" else time_loads)(state, folder)
    if dist.get_rank() == 0:
        publish(figures)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main(*sys.argv[1:])
    dist.destroy_process_group()

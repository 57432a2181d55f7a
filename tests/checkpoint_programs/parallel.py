"""Trains two layers in each of the ways that are named, from the job's checkpoint if it has one.

Each way's model and optimizer are checked against the whole values that were saved with them.
"""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

import oarlock


def build(way: str) -> nn.Module:
    size = dist.get_world_size()
    layers = {name: nn.Sequential(nn.Linear(8, 12), nn.BatchNorm1d(12)) for name in ("a", "b")}
    model = nn.ModuleDict(layers)
    if way == "fsdp":
        mesh = init_device_mesh("cpu", (size,))
    elif way != "whole":
        grid = init_device_mesh("cpu", (2, size // 2), mesh_dim_names=("outer", "inner"))
        mesh = grid if way == "hsdp" else grid["inner"]
    if way == "pipeline":
        del model["ba"[grid.get_local_rank("outer")]]
    for layer in model.values():
        if way == "tensor":
            parallelize_module(layer[0], grid["outer"], ColwiseParallel(output_layouts=Replicate()))
            fully_shard(layer[0], mesh=mesh)
        elif way != "whole":
            fully_shard(layer, mesh=mesh)
    return model


def step(model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    batch = torch.arange(32.0).view(4, 8).sin()
    sum(layer(batch).pow(3).sum() for layer in model.values()).backward()
    optimizer.step()
    optimizer.zero_grad()


def whole_values(model: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, list[float]]:
    values = dict(model.state_dict())
    for name, parameter in model.named_parameters():
        values |= {f"{name}.{key}": one for key, one in optimizer.state[parameter].items()}
    return {
        name: (one.full_tensor() if isinstance(one, DTensor) else one).tolist()
        for name, one in values.items()
    }


def main(ways: list[str]) -> None:
    for way in ways:
        torch.manual_seed(len(way))
        model = build(way)
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.1, foreach=False)
        state = oarlock.load_checkpoint(into={"model": model, "optimizer": optimizer}, newest=True)
        if state:
            found = whole_values(model, optimizer)
            assert found == {name: state["expected"][name] for name in found}
        print(way, "from", state and state["way"])
        step(model, optimizer)
        expected = whole_values(model, optimizer)
        weights, moments = get_state_dict(model, optimizer)
        oarlock.save_checkpoint(way=way, model=weights, optimizer=moments, expected=expected)
    dist.barrier()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main(sys.argv[1:])
    dist.destroy_process_group()

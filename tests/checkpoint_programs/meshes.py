"""`save SEED COUNT` saves tensors on random meshes. `load SEED COUNT` fills them on other ones.

Neither needs a collective, so the process group is PyTorch's fake one, and any mesh is cheap.
"""

import math
import random
import sys

import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, DTensor, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing._internal.distributed.fake_pg import FakeStore

import oarlock

DTYPES = [torch.float32, torch.bfloat16, torch.int64, torch.uint8, torch.complex64]


def wholes(seed: int, count: int) -> dict[str, torch.Tensor]:
    dice = random.Random(seed)
    tensors = {}
    for index in range(count):
        shape = [dice.choice([0, 1, 2, 3, 3, 5, 7, 8]) for _ in range(dice.randrange(4))]
        values = (torch.arange(math.prod(shape)) + index) % 251
        # Those named "s" may be saved in strides, as fused weights are. Any may be loaded so.
        tensors[f"{'st'[index % 3 > 0]}{index}"] = values.view(shape).to(dice.choice(DTYPES))
    return tensors


def random_mesh(dice: random.Random) -> DeviceMesh:
    """It may leave ranks out, and has the rest in any order."""
    size = dist.get_world_size()
    ranks = dice.sample(range(size), dice.choice([size, size, dice.randint(1, size)]))
    rows = dice.choice([n for n in range(1, len(ranks) + 1) if len(ranks) % n == 0])
    return DeviceMesh("cpu", torch.tensor(ranks).view(dice.choice([[-1], [rows, -1]])))


def spread(whole: torch.Tensor, mesh: DeviceMesh, dice: random.Random, strided: bool) -> DTensor:
    """PyTorch's own placements cut it, and leave uneven and empty pieces."""
    # PyTorch gives a scalar another shape on the ranks that its mesh leaves out.
    if whole.dim() == 0:
        mesh = DeviceMesh("cpu", torch.arange(dist.get_world_size()))
    choices = [Replicate(), *map(Shard, range(whole.dim()))]
    if strided:
        choices += [_StridedShard(n, split_factor=dice.choice([2, 3])) for n in range(whole.dim())]
    placements = [dice.choice(choices) for _ in range(mesh.ndim)]
    is_transposed = dice.random() < 0.3
    local = whole if mesh.get_coordinate() else whole.new_empty(0)
    for placement, index, parts in zip(
        placements, mesh.get_coordinate() or [], mesh.shape, strict=False
    ):
        if not placement.is_replicate():
            local = placement._split_tensor(local, parts, with_padding=False)[0][index]
    local = local.clone(memory_format=torch.contiguous_format)
    if is_transposed and local.dim() > 1:
        local = local.mT.contiguous().mT
    return DTensor.from_local(local, mesh, placements, shape=whole.shape, stride=whole.stride())


def main(mode: str, seed: int, count: int) -> None:
    rank, size = oarlock.world_rank(), oarlock.world_size()
    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=size)
    dice = random.Random(f"{mode} {seed} {size}")
    meshes = [random_mesh(dice) for _ in range(8)]
    tensors = {
        key: spread(one, dice.choice(meshes), dice, strided=mode == "load" or key[0] == "s")
        for key, one in wholes(seed, count).items()
    }
    if mode == "save":
        oarlock.save_checkpoint(tensors=tensors, rank=oarlock.per_rank(rank))
    expected = {key: one.to_local().clone() for key, one in tensors.items()}
    for one in tensors.values():
        one._local_tensor.fill_(255)
    state = oarlock.load_checkpoint(into={"tensors": tensors})
    wrong = [key for key, one in tensors.items() if not one._local_tensor.equal(expected[key])]
    print("wrong", wrong, "own", state["rank"])


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))

"""Trains with DistributedDataParallel in several ways, on both backends, and prints the weights."""

import contextlib
import hashlib
import json

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn.parallel import DistributedDataParallel


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(20, 300), nn.BatchNorm1d(300), nn.Linear(300, 300))
        self.heads = nn.ModuleList([nn.Linear(300, 4), nn.Linear(300, 4)])

    def forward(self, batch, heads):
        hidden = self.body(batch)
        return sum(self.heads[head](hidden) for head in heads)


def train(way, group, bucket_mb=0.01):
    rank = dist.get_rank()
    torch.manual_seed(rank)
    model = DistributedDataParallel(
        Model(),
        process_group=group,
        bucket_cap_mb=bucket_mb,
        find_unused_parameters=way in ("unused", "join"),
    )
    if way == "hook":
        model.register_comm_hook(group, default_hooks.fp16_compress_hook)
    if way == "chained hook":
        state = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2)
        model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with model.join() if way == "join" else contextlib.nullcontext():
        for step in range(6 + 2 * rank if way == "join" else 6):
            heads = [(step + rank) % 2] if way == "unused" else [0, 1]
            syncs = way != "no_sync" or step % 2 == 1
            with contextlib.nullcontext() if syncs else model.no_sync():
                model(torch.randn(8, 20), heads).square().mean().backward()
            if syncs:
                optimizer.step()
                optimizer.zero_grad()
    weights = nn.utils.parameters_to_vector(model.parameters()).detach()
    return hashlib.sha256(weights.numpy()).hexdigest()


dist.init_process_group("gloo")
ours, gloo = dist.new_group(backend="oarlock"), dist.new_group()
digests = {
    way: [train(way, group) for group in (ours, ours, gloo)]
    for way in ("plain", "unused", "no_sync", "join", "hook")
}
# Its callbacks make further calls, which Gloo keeps in order only if there is one bucket.
digests["chained hook"] = [train("chained hook", group, 25) for group in (ours, ours, gloo)]
digests["many chains"] = [train("chained hook", ours) for _ in range(2)]
print(json.dumps(digests))
dist.barrier()
dist.destroy_process_group()

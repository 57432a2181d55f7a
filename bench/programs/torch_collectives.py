"""Times both backends. Each argument is a size in bytes to all-reduce, or a model to train."""

import sys
from functools import partial

import torch
import torch.distributed as dist
from measuring import burst_for, microseconds_a_call, publish
from torch import nn


def perceptron():
    layers = [nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)]
    return layers, (64, 784)


def convolutional_network():
    layers = [nn.Conv2d(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 3), nn.ReLU()]
    return [*layers, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(800, 10)], (64, 1, 28, 28)


def transformer():
    layers = [nn.TransformerEncoderLayer(128, 4, 512, batch_first=True) for _ in range(2)]
    return [*layers, nn.Flatten(), nn.Linear(32 * 128, 10)], (16, 32, 128)


def time_steps(name, group):
    layers, shape = globals()[name.replace(" ", "_")]()
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers), process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch, labels = torch.randn(shape), torch.randint(10, shape[:1])

    def step():
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch), labels).backward()
        optimizer.step()

    return microseconds_a_call(step, burst=3, runs=40 // group.size() + 1)


def time_all_reduce(size, group):
    call = partial(dist.all_reduce, torch.zeros(size // 4), group=group)
    return microseconds_a_call(call, max(1, burst_for(size) // group.size() ** 2 * 2), runs=7)


dist.init_process_group("gloo")
groups = {backend: dist.new_group(backend=backend) for backend in ("oarlock", "gloo")}
figures = {
    f"{backend} {what}": time_all_reduce(int(what), group)
    if what.isdigit()
    else time_steps(what, group)
    for what in sys.argv[1:]
    for backend, group in groups.items()
}
if dist.get_rank() == 0:
    publish(figures)
dist.barrier()
dist.destroy_process_group()

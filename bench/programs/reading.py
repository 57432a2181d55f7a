"""Times shuffled batches of a .npz file on each rank: python reading.py READER FILE BATCH..."""

import itertools
import sys
import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from measuring import publish
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import oarlock
import oarlock.data

Epochs = Callable[[int], Iterable[tuple[torch.Tensor, torch.Tensor]]]
# Whole epochs of the slower readers would take minutes.
SECONDS = 1.0


def with_oarlock(path: str) -> Epochs:
    shard = oarlock.data.read_numpy(path).random_shuffle_each_window().get_shard("rows")
    return lambda size: shard.to_torch(label_column="y", batch_size=size)


def load(path: str) -> TensorDataset:
    with np.load(path) as arrays:
        return TensorDataset(torch.from_numpy(arrays["x"]), torch.from_numpy(arrays["y"]))


def with_dataloader(path: str) -> Epochs:
    rows = load(path)
    sampler = DistributedSampler(rows, oarlock.world_size(), oarlock.world_rank())
    return lambda size: DataLoader(rows, size, sampler=sampler)


def with_index_select(path: str) -> Epochs:
    x, y = load(path).tensors

    def epoch(size: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        order = torch.randperm(len(x))[oarlock.world_rank() :: oarlock.world_size()].contiguous()
        for start in range(0, len(order), size):
            chosen = order[start : start + size]
            yield x.index_select(0, chosen), y.index_select(0, chosen)

    return epoch


def nanoseconds_per_row(epochs: Epochs, size: int) -> float:
    """From the first batch on, which spares the peers their first shuffle."""
    batches = itertools.chain.from_iterable(epochs(size) for _ in itertools.count())
    next(batches)
    rows, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < SECONDS:
        rows += sum(x.shape[0] for x, _ in itertools.islice(batches, 16))
    return elapsed / rows * 1e9


def main() -> None:
    reader, path, *sizes = sys.argv[1:]
    started = time.perf_counter()
    epochs = READERS[reader](path)
    next(iter(epochs(32)))
    figures = {"first": (time.perf_counter() - started) * 1000}
    figures |= {size: nanoseconds_per_row(epochs, int(size)) for size in sizes}
    if oarlock.world_rank() == 0:
        publish(figures)


READERS = {"oarlock": with_oarlock, "dataloader": with_dataloader, "select": with_index_select}

if __name__ == "__main__":
    main()

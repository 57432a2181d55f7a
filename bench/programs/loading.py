"""Times prepared and bare loaders in turn, and a resume far into an epoch."""

import collections
import itertools
import random
import time
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from measuring import publish
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset
from torchdata.stateful_dataloader import StatefulDataLoader

import oarlock
from oarlock.torch import prepare_data_loader

BATCH, PASSES, RESUME_AT = 32, 5, 100_000
CHEAP = TensorDataset(torch.ones(BATCH * 600, 16))


class Augmented(Dataset):
    image = torch.rand(3, 72, 72)

    def __len__(self) -> int:
        return BATCH * 60

    def __getitem__(self, _: int) -> torch.Tensor:
        top, left = random.randrange(8), random.randrange(8)
        crop = self.image[:, top : top + 64, left : left + 64]
        return (crop.flip(2) if random.random() < 0.5 else crop) + torch.randn(3, 64, 64)


class Stream(IterableDataset):
    def __iter__(self) -> Iterator[Any]:
        return (CHEAP[row] for row in range(len(CHEAP)))


class Numbers(Dataset):
    loaded = 0

    def __len__(self) -> int:
        return BATCH * 2 * RESUME_AT

    def __getitem__(self, row: int) -> int:
        Numbers.loaded += 1
        return row


def microseconds_per_batch(loader: Iterable[Any]) -> float:
    started = time.perf_counter()
    count = sum(1 for _ in loader)
    return (time.perf_counter() - started) / count * 1e6


def compare(name: str, dataset: Any, **options: Any) -> dict[str, float]:
    with oarlock.stage(name):
        bare = DataLoader(dataset, BATCH, **options)
        pair = prepare_data_loader(DataLoader(dataset, BATCH, **options)), bare
        passes = [list(map(microseconds_per_batch, pair)) for _ in range(PASSES)]
    ours, theirs = map(min, zip(*passes, strict=True))
    return {name: ours, f"{name}, peer": theirs}


def time_resumes() -> tuple[float, float]:
    def skip(batches: Iterator[Any]) -> None:
        collections.deque(itertools.islice(batches, RESUME_AT), maxlen=0)

    options = {"batch_size": BATCH, "shuffle": True, "collate_fn": list}
    batches = iter(prepare_data_loader(DataLoader(Numbers(), **options)))
    skip(batches)
    oarlock.save_checkpoint()
    oarlock.wait_for_checkpoint()
    del batches
    Numbers.loaded, started = 0, time.perf_counter()
    oarlock.load_checkpoint(newest=True)
    next(iter(prepare_data_loader(DataLoader(Numbers(), **options))))
    ours = time.perf_counter() - started
    assert Numbers.loaded == BATCH

    peer = StatefulDataLoader(Numbers(), **options)
    skip(iter(peer))
    state, started = peer.state_dict(), time.perf_counter()
    peer = StatefulDataLoader(Numbers(), **options)
    peer.load_state_dict(state)
    next(iter(peer))
    return ours * 1000, (time.perf_counter() - started) * 1000


def main() -> None:
    torch.set_num_threads(1)
    worker = {"num_workers": 1, "persistent_workers": True}
    figures = compare("cheap rows", CHEAP, shuffle=True)
    figures |= compare("cheap rows, a worker", CHEAP, shuffle=True, **worker)
    figures |= compare("augmented rows", Augmented(), shuffle=True)
    figures |= compare("augmented rows, a worker", Augmented(), shuffle=True, **worker)
    figures |= compare("a stream of cheap rows", Stream())
    figures |= compare("a stream of cheap rows, a worker", Stream(), **worker)
    name = f"resume at batch {RESUME_AT:,}"
    figures[name], figures[f"{name}, peer"] = time_resumes()
    publish(figures)


if __name__ == "__main__":
    main()

"""Each kind of PyTorch loader, over rows that are augmented at random, and a model with dropout."""

import io
import random
import tarfile
from pathlib import Path

import torch
from torch.utils import data
from trials import BATCH, ROWS, draw

import oarlock
import oarlock.torch


def augment(row):
    return {"row": row, "noise": sum(draw())}


class Rows(data.Dataset):
    def __len__(self):
        return ROWS

    def __getitem__(self, row):
        return augment(row)


class Buckets:
    """Remembers earlier epochs, as it shuffles in place."""

    def __init__(self):
        self.batches = [list(range(at, at + BATCH)) for at in range(0, ROWS, BATCH)]
        self.generator = random.Random(0)

    def __len__(self):
        return len(self.batches)

    def __iter__(self):
        self.generator.shuffle(self.batches)
        return iter(self.batches)


def own_rows():
    worker = data.get_worker_info()
    return range(ROWS)[worker.id :: worker.num_workers] if worker else range(ROWS)


class Stream(data.IterableDataset):
    def __iter__(self):
        rows = list(own_rows())
        while rows:
            yield augment(rows.pop(random.randrange(len(rows))))


class StatefulStream(data.IterableDataset):
    def __init__(self):
        self.start = self.next = 0

    def __iter__(self):
        self.next, self.start = self.start, 0
        for row in own_rows()[self.next :]:
            self.next += 1
            yield augment(row)

    def state_dict(self):
        return {"next": self.next}

    def load_state_dict(self, state):
        self.start = state["next"]


def of_datasets(shuffled):
    import datasets

    rows = datasets.Dataset.from_dict({"row": range(ROWS)}).to_iterable_dataset(num_shards=2)
    rows = rows.shuffle(seed=1, buffer_size=4) if shuffled else rows
    return rows.map(lambda one: augment(one["row"]))


def of_webdataset():
    import webdataset

    path = Path(f"rows-{oarlock.world_rank()}.tar")
    with tarfile.open(path, "w") as archive:
        for row in range(ROWS):
            member = tarfile.TarInfo(f"{row}.txt")
            member.size = 1
            archive.addfile(member, io.BytesIO(b"x"))
    samples = webdataset.WebDataset(str(path), shardshuffle=False, nodesplitter=None)
    return samples.shuffle(4, seed=1).map(lambda sample: augment(int(sample["__key__"])))


def with_sampler(**options):
    sampler = oarlock.torch.ShardSampler(ROWS, BATCH, shuffle=True)
    return data.DataLoader(Rows(), batch_sampler=sampler, **options)


WORKERS = {"num_workers": 2, "multiprocessing_context": "fork"}
LOADERS = {
    "shuffled": lambda: data.DataLoader(Rows(), BATCH, shuffle=True),
    "workers": lambda: data.DataLoader(Rows(), BATCH, shuffle=True, **WORKERS),
    "persistent": lambda: data.DataLoader(
        Rows(), BATCH, shuffle=True, persistent_workers=True, **WORKERS
    ),
    "weighted": lambda: data.DataLoader(
        Rows(), BATCH, sampler=data.WeightedRandomSampler(range(1, ROWS + 1), ROWS, False)
    ),
    "bucketed": lambda: data.DataLoader(Rows(), batch_sampler=Buckets()),
    "stream": lambda: data.DataLoader(Stream(), BATCH),
    "stream-workers": lambda: data.DataLoader(Stream(), BATCH, **WORKERS),
    "stateful": lambda: data.DataLoader(StatefulStream(), BATCH),
    "stateful-workers": lambda: data.DataLoader(StatefulStream(), BATCH, **WORKERS),
    "datasets": lambda: data.DataLoader(of_datasets(shuffled=False), BATCH, **WORKERS),
    "datasets-shuffled": lambda: data.DataLoader(of_datasets(shuffled=True), BATCH),
    "webdataset": lambda: data.DataLoader(of_webdataset(), BATCH),
    "sampler": with_sampler,
    "sampler-workers": lambda: with_sampler(**WORKERS),
}


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(1, 4), torch.nn.Dropout(0.3), torch.nn.Linear(4, 1)
        )

    def forward(self, row, noise):
        return (self.layers((row + noise).float().sin()[:, None]) - 1).square().mean()


def bits_of(model):
    whole = [getattr(one, "full_tensor", lambda one=one: one)() for one in model.parameters()]
    return torch.cat([one.detach().flatten() for one in whole]).tolist()

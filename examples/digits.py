"""Trains a classifier of handwritten digits with DistributedDataParallel.

    oarlock run --nproc-per-node 2 examples/digits.py

Nothing here is particular to Oarlock: the script runs the same under torchrun.
"""

import argparse

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--batch-size", type=int, default=32, help="for each rank")
    parser.add_argument("--learning-rate", type=float, default=5e-3)
    return parser.parse_args()


def load_datasets() -> tuple[TensorDataset, TensorDataset]:
    """The training and held-out sets, with pixels scaled to [0, 1]."""
    pixels, digits = load_digits(return_X_y=True)
    images, labels = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits)
    train, held_out = train_test_split(
        range(len(digits)), test_size=0.2, stratify=digits, random_state=0
    )
    return (
        TensorDataset(images[train], labels[train]),
        TensorDataset(images[held_out], labels[held_out]),
    )


def train_epoch(model: nn.Module, optimizer: torch.optim.Optimizer, batches: DataLoader) -> float:
    """Returns the mean loss over the batches of all ranks."""
    total = torch.zeros(())
    for images, labels in batches:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        total += loss.detach()
    dist.all_reduce(total)
    return total.item() / (len(batches) * dist.get_world_size())


@torch.no_grad()
def accuracy(model: nn.Module, dataset: TensorDataset) -> float:
    """Each rank scores its share with its own copy of the model."""
    images, labels = dataset[dist.get_rank() :: dist.get_world_size()]
    correct = (model(images).argmax(dim=1) == labels).sum()
    dist.all_reduce(correct)
    return correct.item() / len(dataset)


def train_and_score(arguments: argparse.Namespace) -> None:
    torch.manual_seed(0)
    train, held_out = load_datasets()
    sampler = DistributedSampler(train)
    batches = DataLoader(train, batch_size=arguments.batch_size, sampler=sampler)
    print(f"rank {dist.get_rank()} trains on {len(sampler)} of {len(train)} images")

    network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    model = DistributedDataParallel(network)
    optimizer = torch.optim.Adam(model.parameters(), lr=arguments.learning_rate)
    for epoch in range(1, arguments.epochs + 1):
        sampler.set_epoch(epoch)
        loss = train_epoch(model, optimizer, batches)
        if dist.get_rank() == 0 and epoch % 5 == 0:
            print(f"epoch {epoch}: loss {loss:.4f}")

    score = accuracy(network, held_out)
    if dist.get_rank() == 0:
        print(f"held-out accuracy: {score:.1%}")


def main() -> None:
    arguments = parse_arguments()
    dist.init_process_group("gloo")
    train_and_score(arguments)
    # The model must be gone by now. As the group's last owner it would join Gloo's threads while
    # holding the GIL, which they need to release a tensor, and PyTorch 2.13 would deadlock.
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

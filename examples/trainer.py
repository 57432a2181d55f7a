"""Trains a classifier of handwritten digits from Python, and keeps its best checkpoint.

    python examples/trainer.py --workers 2

Kill a worker meanwhile, and the gang goes on from the last epoch that it saved.
"""

import argparse
from typing import Any

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import oarlock


def train(config: dict[str, Any]) -> None:
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(network.parameters(), lr=5e-3)
    state = oarlock.load_checkpoint()
    if state:
        network.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])

    # The Trainer has already formed the process group.
    model = DistributedDataParallel(network)
    epochs = oarlock.get_dataset_shard("train").iter_datasets()
    held_out = oarlock.get_dataset_shard("held_out", split=False)
    for epoch in range(state["epoch"] if state else 0, config["epochs"]):
        for images, labels in next(epochs).to_torch(label_column="digit", batch_size=32):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels[:, 0]).backward()
            optimizer.step()

        [(images, labels)] = held_out.to_torch(label_column="digit", batch_size=held_out.count())
        accuracy = (network(images).argmax(dim=1) == labels[:, 0]).float().mean().item()
        oarlock.report(epoch=epoch + 1, accuracy=accuracy)
        oarlock.save_checkpoint(
            epoch=epoch + 1,
            accuracy=accuracy,
            model=network.state_dict(),
            optimizer=optimizer.state_dict(),
        )


class Progress(oarlock.SGDCallback):
    def handle_result(self, results: oarlock.callbacks.Round, **info: Any) -> None:
        print(f"epoch {results[0]['epoch']}: accuracy {results[0]['accuracy']:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=20)
    arguments = parser.parse_args()

    pixels, digits = load_digits(return_X_y=True)
    rows = oarlock.data.from_numpy({"pixels": pixels.astype("float32") / 16, "digit": digits})
    training, held_out = rows.train_test_split(0.2, shuffle=True)
    dataset = {"train": training.random_shuffle_each_window(seed=0), "held_out": held_out}
    config = {"epochs": arguments.epochs}

    with oarlock.Trainer("torch", num_workers=arguments.workers) as trainer:
        strategy = oarlock.CheckpointStrategy(num_to_keep=1, checkpoint_score_attribute="accuracy")
        trainer.run(train, config, [Progress()], dataset, checkpoint_strategy=strategy)

    best = oarlock.read_checkpoint(trainer.best_checkpoint_path)
    print(f"best accuracy: {best['accuracy']:.1%}, in {trainer.best_checkpoint_path}")


if __name__ == "__main__":
    main()

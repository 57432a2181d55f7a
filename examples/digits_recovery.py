"""Trains the classifier of `digits.py` on shards, with checkpoints, and survives a killed rank.

    oarlock run --nproc-per-node 2 examples/digits_recovery.py --kill-in-epoch 10

Because the script loads and saves checkpoints, Oarlock restarts it after a fault without being
asked, and the training goes on from the last epoch that ended.
"""

import argparse
import os
import signal

import torch
import torch.distributed as dist
from digits import accuracy, load_datasets
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import oarlock
import oarlock.data


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--kill-in-epoch", type=int, help="SIGKILL the last rank then, once")
    return parser.parse_args()


def kill_last_rank_once() -> None:
    is_first_attempt = os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
    if is_first_attempt and oarlock.world_rank() == oarlock.world_size() - 1:
        print("sending SIGKILL to this rank")
        os.kill(os.getpid(), signal.SIGKILL)


def train_epoch(
    model: nn.Module, optimizer: torch.optim.Optimizer, shard: oarlock.data.DatasetShard
) -> float:
    """Returns the mean loss over the rows of all ranks, each of which is seen exactly once."""
    total = torch.zeros(())
    for images, labels in shard.to_torch(label_column="digit", batch_size=32):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels[:, 0])
        loss.backward()
        optimizer.step()
        total += loss.detach() * len(images)
    dist.all_reduce(total)
    return total.item() / shard.count()


def train_and_score(arguments: argparse.Namespace) -> None:
    torch.manual_seed(0)
    train, held_out = load_datasets()
    rows = oarlock.data.from_numpy({"pixels": train.tensors[0], "digit": train.tensors[1]})
    shard = rows.random_shuffle_each_window(seed=0).get_shard("train")
    network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    model = DistributedDataParallel(network)
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)

    # This also restores the shard's position, so each epoch has the order that it would have had.
    state = oarlock.load_checkpoint()
    if state:
        network.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        print(f"going on after epoch {state['epoch']}")

    for epoch in range(state["epoch"] + 1 if state else 1, arguments.epochs + 1):
        loss = train_epoch(model, optimizer, shard)
        if epoch == arguments.kill_in_epoch:
            kill_last_rank_once()
        oarlock.report(loss=loss, accuracy=accuracy(network, held_out))
        oarlock.save_checkpoint(
            epoch=epoch, model=network.state_dict(), optimizer=optimizer.state_dict()
        )
        if oarlock.world_rank() == 0 and epoch % 5 == 0:
            print(f"epoch {epoch}: loss {loss:.4f}")

    score = accuracy(network, held_out)
    if oarlock.world_rank() == 0:
        print(f"held-out accuracy: {score:.1%}")


def main() -> None:
    arguments = parse_arguments()
    dist.init_process_group("gloo")
    train_and_score(arguments)
    # The model must be gone by now; `digits.py` says why.
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

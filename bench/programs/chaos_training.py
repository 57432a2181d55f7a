"""DDP on shards with checkpoints. It trains for --steps, or until a file named ~/finish exists."""

import argparse
import hashlib
import json
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import oarlock

STEPS_PER_SAVE = 5
# The unbroken run has to repeat every step, so the other makes no more of them than it needs.
PAUSE = 0.02


def is_told_to_finish() -> bool:
    told = torch.tensor(Path("~/finish").expanduser().exists())
    dist.broadcast(told, 0)
    return bool(told)


def train(steps: int | None) -> None:
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(16, 256), nn.Tanh(), nn.Linear(256, 1))
    model = DistributedDataParallel(network)
    optimizer = torch.optim.Adam(network.parameters())
    shard = oarlock.get_dataset_shard("train", shuffle_seed=0)
    # Training forgets old mistakes as it converges. A chain of hashes does not.
    step, history = 0, b""
    if state := oarlock.load_checkpoint_shard():
        network.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        step, history = state["step"], state["history"]
    first_save = step + STEPS_PER_SAVE

    while True:
        for features, labels in shard.to_torch(label_column="y", batch_size=8):
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(features), labels)
            loss.backward()
            optimizer.step()
            step += 1
            weights = nn.utils.parameters_to_vector(network.parameters()).detach()
            seen = features.numpy().tobytes() + weights.numpy().tobytes()
            history = hashlib.sha256(history + seen).digest()
            oarlock.report(number=step, loss=loss)
            if steps is None:
                time.sleep(PAUSE)
            if step % STEPS_PER_SAVE:
                continue
            if step == steps or (steps is None and is_told_to_finish()):
                print(json.dumps({"steps": step, "history": history.hex()}))
                return
            oarlock.save_checkpoint_shard(
                step=step,
                history=history,
                model=network.state_dict(),
                optimizer=optimizer.state_dict(),
            )
            if step == first_save:
                oarlock.wait_for_checkpoint()
                print(f"training as process {os.getpid()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int)
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    train(arguments.steps)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

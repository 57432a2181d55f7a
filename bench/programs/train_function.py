"""One training function, launched by Oarlock's Trainer or by Ray Train.

Lines carry the machine's monotonic clock, so the time that a launcher takes to show them is not
counted. The function trains until a rank is killed; its next start takes one step and returns.
"""

import itertools
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

WORKERS = 4


def train(config: dict[str, str]) -> None:
    has_trained = Path(config["marker"]).exists()
    model = DistributedDataParallel(
        nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    )
    optimizer = torch.optim.Adam(model.parameters())
    for step in itertools.count(1):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(torch.randn(32, 64)), torch.randint(10, (32,))).backward()
        optimizer.step()
        if dist.get_rank() == 0 and step == 1:
            print(f"{'next' if has_trained else 'first'} step at {time.monotonic()};", flush=True)
        if has_trained:
            return
        if dist.get_rank() == 1 and step == 20:
            Path(config["marker"]).touch()
            print(f"kill pid {os.getpid()};", flush=True)


def with_oarlock(config: dict[str, str]) -> None:
    from oarlock import Trainer

    print(f"launched at {time.monotonic()};", flush=True)
    with Trainer("torch", num_workers=WORKERS) as trainer:
        trainer.run(train, config)
        print(f"launched at {time.monotonic()};", flush=True)
        trainer.run(train, config)


def with_ray(config: dict[str, str]) -> None:
    import ray
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    ray.init(address=os.environ["RAY_ADDRESS"])
    print(f"launched at {time.monotonic()};", flush=True)
    TorchTrainer(
        train,
        train_loop_config=config,
        scaling_config=ScalingConfig(num_workers=WORKERS),
        run_config=RunConfig(storage_path=os.getcwd(), failure_config=FailureConfig(1)),
    ).fit()


if __name__ == "__main__":
    launch = {"oarlock": with_oarlock, "ray": with_ray}[sys.argv[1]]
    launch({"marker": os.path.abspath("has-trained")})

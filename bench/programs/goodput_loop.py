"""A DDP loop with steps of about 50 ms and 20 MB of state, which it saves after every tenth.

`oarlock` and `torch` train for ever, and keep their reports and checkpoints in those two ways.
`always` is `oarlock` with a save at every step, and `bare` keeps nothing.
`overhead` times stretches with Oarlock's calls and without, in turn. All of these take a batch
size, which `calibrate` finds.
"""

import itertools
import json
import os
import statistics
import sys
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from measuring import milliseconds, publish
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import oarlock

WIDTH, LAYERS = 640, 4
STEP_MILLISECONDS = 50
STEPS_PER_SAVE = 10
STRETCHES = 16


class WithOarlock:
    def __init__(self, steps_per_save: int = STEPS_PER_SAVE) -> None:
        self.steps_per_save = steps_per_save

    def report(self, loss: torch.Tensor) -> None:
        oarlock.report(loss=loss)

    def save(self, state: dict) -> None:
        oarlock.save_checkpoint(**state)

    def load(self) -> dict | None:
        return oarlock.load_checkpoint()


class WithTorch:
    """At its fastest: it does not wait for the disk, so a save outlives a rank but not the host."""

    path = Path("state.pt")
    steps_per_save = STEPS_PER_SAVE

    def __init__(self) -> None:
        self._log = Path(f"reports.{dist.get_rank()}").open("a", buffering=1)  # noqa: SIM115

    def report(self, loss: torch.Tensor) -> None:
        print(json.dumps({"loss": loss.item()}), file=self._log)

    def save(self, state: dict) -> None:
        if dist.get_rank() == 0:
            torch.save(state, "draft.pt")
            os.replace("draft.pt", self.path)

    def load(self) -> dict | None:
        return torch.load(self.path) if self.path.exists() else None


class Training:
    def __init__(self, batch_size: int) -> None:
        torch.manual_seed(0)
        self.network = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)))
        self.model = DistributedDataParallel(self.network, gradient_as_bucket_view=True)
        self.optimizer = torch.optim.Adam(self.network.parameters(), lr=1e-5, fused=True)
        self.batch = torch.randn(batch_size, WIDTH)
        self.steps = 0

    def step(self, keeper: WithOarlock | WithTorch | None) -> None:
        if keeper and self.steps and self.steps % keeper.steps_per_save == 0:
            model, optimizer = self.network.state_dict(), self.optimizer.state_dict()
            keeper.save({"steps": self.steps, "model": model, "optimizer": optimizer})
        self.optimizer.zero_grad(set_to_none=False)
        loss = nn.functional.mse_loss(self.model(self.batch), self.batch)
        loss.backward()
        self.optimizer.step()
        self.steps += 1
        if keeper:
            keeper.report(loss.detach())

    def restore(self, state: dict) -> None:
        self.network.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.steps = state["steps"]


def train_for_ever(batch_size: int, keeper: WithOarlock | WithTorch | None) -> None:
    say(f"rank {dist.get_rank()} has pid {os.getpid()}")
    training = Training(batch_size)
    if state := keeper and keeper.load():
        training.restore(state)
    while True:
        training.step(keeper)
        if dist.get_rank() == 0:
            say(f"step {training.steps}")


def time_overhead(batch_size: int) -> None:
    """A stretch begins with its save, so the writing in the background falls inside it."""
    training, keeper = Training(batch_size), WithOarlock()

    def stretch(keeper: WithOarlock | None) -> None:
        for _ in range(STEPS_PER_SAVE):
            training.step(keeper)
        if keeper and dist.get_rank() == 0:
            oarlock.wait_for_checkpoint()

    for each in None, keeper, keeper:
        stretch(each)
    times = {keeper: [], None: []}
    for _, each in itertools.product(range(STRETCHES), times):
        times[each].append(milliseconds(partial(stretch, each)) / STEPS_PER_SAVE)
    if dist.get_rank() == 0:
        publish({"with": statistics.mean(times[keeper]), "without": statistics.mean(times[None])})


def calibrate() -> None:
    def step_time(batch_size: int) -> float:
        step = partial(Training(batch_size).step, None)
        return statistics.median(milliseconds(step) for _ in range(15))

    sizes = 8, 256
    line = statistics.linear_regression([step_time(size) for size in sizes], sizes)
    if dist.get_rank() == 0:
        publish({"batch size": max(round(line.intercept + line.slope * STEP_MILLISECONDS), 1)})


def say(text: str) -> None:
    """In one write, since torchrun's ranks share a pipe."""
    os.write(1, f"{text}\n".encode())


def main() -> None:
    dist.init_process_group("gloo")
    mode = sys.argv[1]
    if mode == "calibrate":
        calibrate()
    elif mode == "overhead":
        time_overhead(int(sys.argv[2]))
    else:
        keepers = {"oarlock": WithOarlock, "always": partial(WithOarlock, 1), "torch": WithTorch}
        train_for_ever(int(sys.argv[2]), None if mode == "bare" else keepers[mode]())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

"""Times one training loop with each way of saving, background work and the last write included."""

from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from measuring import milliseconds, publish
from torch_saves import AsyncCheckpointerType, AsyncSaver, State, make_state, save_durably

import oarlock

SAVES = 10
STEPS_PER_SAVE = 100


def time_loop(save: Callable[[State], object], wait: Callable[[], object] = lambda: None) -> float:
    state = make_state(64, 200)
    model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(4)))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batch = torch.rand(64, 256)

    def train(saves: int) -> None:
        for _ in range(saves):
            for _ in range(STEPS_PER_SAVE):
                optimizer.zero_grad()
                model(batch).square().mean().backward()
                optimizer.step()
            save(state)
        wait()

    train(1)
    return milliseconds(lambda: train(SAVES))


def main() -> None:
    dist.init_process_group("gloo")
    figures = {
        "*the loop with no saves*": time_loop(lambda state: None),
        "oarlock": time_loop(
            lambda state: oarlock.save_checkpoint(model=state), oarlock.wait_for_checkpoint
        ),
        "`torch.save` and fsync": time_loop(lambda state: save_durably(state, Path("state.pt"))),
    }
    for writer in AsyncCheckpointerType:
        saver = AsyncSaver(writer.value, writer)
        figures[f"`async_save` with a {writer.value}"] = time_loop(saver.save, saver.wait)
        saver.close()
    publish(figures)


if __name__ == "__main__":
    main()

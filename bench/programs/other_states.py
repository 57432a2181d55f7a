"""Times saves and loads of the named state, by Oarlock and by PyTorch."""

import sys
from pathlib import Path

import torch
from measuring import best_load, milliseconds, publish
from torch_saves import AsyncCheckpointerType, AsyncSaver, save_durably

import oarlock


def one_tensor() -> dict[str, object]:
    return {"embedding": torch.ones(2**20, 64)}


def strided() -> dict[str, object]:
    kernel = torch.ones(256, 256, 4, 4).to(memory_format=torch.channels_last)
    state = {f"conv{index}": kernel.clone() for index in range(16)}
    return state | {f"linear{index}": torch.ones(1024, 1024).T for index in range(16)}


def adam() -> dict[str, object]:
    weights = [torch.ones(16, requires_grad=True) for _ in range(3000)]
    for weight in weights:
        weight.grad = torch.ones(16)
    optimizer = torch.optim.Adam(weights)
    optimizer.step()
    return {"optimizer": optimizer.state_dict()}


def plain() -> dict[str, object]:
    return {
        "losses": [1 / step for step in range(1, 100_001)],
        "vocabulary": {f"word{index}": index for index in range(100_000)},
    }


# By the first word of a state's name.
MAKERS = {"one": one_tensor, "128": strided, "Adam's": adam, "300,000": plain}

make = MAKERS[sys.argv[1].split()[0]]
state, file = make(), Path("state.pt")
runs: list[dict[str, float]] = []
for _ in range(3):
    pause = milliseconds(lambda: oarlock.save_checkpoint(**state))
    durable = pause + milliseconds(oarlock.wait_for_checkpoint)
    file.unlink(missing_ok=True)
    torch_pause = milliseconds(lambda: torch.save(state, file))
    file.unlink()
    runs.append(
        {
            "pause": pause,
            "durable": durable,
            "torch pause": torch_pause,
            "torch durable": milliseconds(lambda: save_durably(state, file)),
        }
    )
figures = {name: min(run[name] for run in runs) for name in runs[0]}
if make in (one_tensor, strided):
    saver, pauses = AsyncSaver("async", AsyncCheckpointerType.THREAD), []
    for _ in range(3):
        pauses.append(milliseconds(lambda: saver.save(state)))
        saver.wait()
    saver.close()
    figures["async pause"] = min(pauses)
path = oarlock.wait_for_checkpoint()
figures["load"] = best_load(lambda: oarlock.read_checkpoint(path))
figures["torch load"] = best_load(lambda: torch.load(file, weights_only=False))
publish(figures)

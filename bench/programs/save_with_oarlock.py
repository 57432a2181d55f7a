"""Times Oarlock's saves of a state of MIB mebibytes in TENSORS tensors, dies, and times loads."""

import os
import signal
import sys
from functools import partial

import psutil
from measuring import best_load, milliseconds, publish
from torch_saves import make_state, read_through

import oarlock


def own_memory() -> float:
    """Resident MiB, which includes the save buffers that this process has filled."""
    return psutil.Process().memory_info().rss / 2**20


def time_saves() -> None:
    state = make_state(*map(int, sys.argv[1:]))
    before = own_memory()
    pauses, durable = [], []
    for _ in range(3):
        pauses.append(milliseconds(lambda: oarlock.save_checkpoint(model=state)))
        durable.append(pauses[-1] + milliseconds(oarlock.wait_for_checkpoint))
    for _ in range(2):
        oarlock.save_checkpoint(model=state)
    figures = {
        "pause in the first save": pauses[0],
        "pause in a save": min(pauses[1:]),
        "time until durable": min(durable[1:]),
        "memory": own_memory() - before,
    }
    oarlock.save_checkpoint(model=state, figures=figures)


def time_loads() -> dict[str, float]:
    restarted = best_load(oarlock.load_checkpoint)
    used = best_load(lambda: read_through(oarlock.load_checkpoint()["model"]))
    path = oarlock.wait_for_checkpoint()
    read = partial(oarlock.read_checkpoint, path)
    return oarlock.load_checkpoint()["figures"] | {
        "load after a restart": restarted,
        "load after a restart, and a read of every byte": used,
        "load from the disk": best_load(read, uncached=path / "state.safetensors"),
        "load from a cached file": best_load(read),
    }


if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    oarlock.load_checkpoint()
    time_saves()
    os.kill(os.getpid(), signal.SIGKILL)
publish(time_loads())

"""Times PyTorch's saves and loads of a state of MIB mebibytes in TENSORS tensors."""

import sys
from pathlib import Path

import torch
from measuring import best_load, milliseconds, publish
from torch_saves import AsyncCheckpointerType, AsyncSaver, make_state, read_through, save_durably

state = make_state(*map(int, sys.argv[1:]))
saver = AsyncSaver("async", AsyncCheckpointerType.THREAD)
pauses = []
for _ in range(3):
    pauses.append(milliseconds(lambda: saver.save(state)))
    saver.wait()
saver.close()

files = [Path("first.pt"), Path("second.pt")]
durable = [milliseconds(lambda file=file: save_durably(state, file)) for file in files]
cached = best_load(lambda: torch.load(files[0]))
publish(
    {
        "pause in the first save": pauses[0],
        "pause in a save": min(pauses[1:]),
        "time until durable": min(durable),
        "load after a restart": cached,
        "load after a restart, and a read of every byte": best_load(
            lambda: read_through(torch.load(files[0], mmap=True))
        ),
        "load from a cached file": cached,
        "load from the disk": best_load(lambda: torch.load(files[0]), uncached=files[0]),
    }
)

"""Lets GPUs copy into a save's buffer side by side, with one wait for each at the end."""

import contextlib
from collections.abc import Collection
from typing import Any

import torch

# cudaHostRegisterPortable: pinned for every device.
_PORTABLE = 1
# So that a state which grows a little need not be pinned again. A buffer is whole units.
_UNIT = 1 << 20

# By slot: its address, the bytes asked for, whether they are pinned, and what keeps them mapped.
_slots: dict[int, tuple[int, int, bool, object]] = {}


def pin(slot: int, address: int, size: int, owner: object, gpus: Collection[Any]) -> None:
    """If the memory cannot be pinned, the copies still work, one after another."""
    runtime = torch.cuda.cudart()
    known_address, known_size, is_pinned, _ = _slots.get(slot, (0, 0, False, None))
    if address == known_address and size <= known_size:
        return
    size += -size % _UNIT
    # The runtime would otherwise make a context on GPU 0, which may be another rank's.
    with torch.cuda.device(next(iter(gpus))):
        if is_pinned:
            runtime.cudaHostUnregister(known_address)
        is_pinned = int(runtime.cudaHostRegister(address, size, _PORTABLE)) == 0
        if not is_pinned:
            # The runtime reports the error again at the next launch, so that must be this one.
            with contextlib.suppress(RuntimeError):
                torch.ones(1, device=next(iter(gpus)))
    _slots[slot] = address, size, is_pinned, owner


def wait(gpus: Collection[Any]) -> None:
    for gpu in gpus:
        torch.cuda.current_stream(gpu).synchronize()

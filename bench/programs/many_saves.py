"""Times a checkpoint of many small files, and many small checkpoints, each until durable."""

import os
import subprocess
from pathlib import Path

import torch
from measuring import milliseconds, publish
from torch_saves import save_durably

import oarlock

FILES, SAVES = 1000, 500
STATE = {"weight": torch.ones(1000)}


def fill(folder: Path) -> list[Path]:
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{index}.bin" for index in range(FILES)]
    for path in paths:
        path.write_bytes(bytes(2000))
    return paths


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def folder() -> None:
    with oarlock.checkpoint_dir() as path:
        fill(path)
    oarlock.wait_for_checkpoint()


def folder_by_fsync() -> None:
    for path in [*fill(Path("by-fsync")), Path("by-fsync")]:
        flush(path)


def folder_by_syncfs() -> None:
    fill(Path("by-syncfs"))
    subprocess.run(["sync", "--file-system", "."], check=True)


def saves() -> None:
    for _ in range(SAVES):
        oarlock.save_checkpoint(**STATE)
    oarlock.wait_for_checkpoint()


def torch_saves() -> None:
    for index in range(SAVES):
        save_durably(STATE, Path("draft"))
        os.rename("draft", f"{index}.pt")
        flush(Path())


ways = (folder, folder_by_fsync, folder_by_syncfs, saves, torch_saves)
subprocess.run(["sync", "--file-system", "."], check=True)
publish({way.__name__.replace("_", " "): milliseconds(way) for way in ways})

"""A state to save, and PyTorch's ways of saving it, each at its best."""

import os
import resource
import shutil
from concurrent.futures import Future
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType

State = dict[str, torch.Tensor]


def make_state(mebibytes: int, tensors: int) -> State:
    elements = mebibytes * 2**20 // 4 // tensors
    pattern = torch.rand(elements)
    return {f"layers.{index}.weight": pattern + index for index in range(tensors)}


def read_through(state: State) -> State:
    """A load that only maps its memory pays for the pages here."""
    for tensor in state.values():
        tensor.sum()
    return state


def save_durably(state: State, path: Path) -> None:
    with path.open("wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())


class AsyncSaver:
    """Staging ends before `save` returns, so the state may change at once, as with Oarlock."""

    def __init__(self, folder: str, writer: AsyncCheckpointerType) -> None:
        # Each tensor in shared memory holds a descriptor.
        _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
        self._folder = folder
        self._writer = writer
        self._upload: Future[object] | None = None
        self._stager = DefaultStager(
            StagingOptions(
                use_pinned_memory=False,
                use_shared_memory=True,
                use_async_staging=False,
                use_non_blocking_copy=False,
            )
        )

    def save(self, state: State) -> None:
        # The stager has one buffer, which the last upload may still be reading.
        self.wait()
        self._upload = dcp.async_save(
            state,
            checkpoint_id=self._folder,
            async_stager=self._stager,
            async_checkpointer_type=self._writer,
        )

    def wait(self) -> None:
        if self._upload:
            self._upload.result()

    def close(self) -> None:
        self.wait()
        self._stager.close()
        shutil.rmtree(self._folder)

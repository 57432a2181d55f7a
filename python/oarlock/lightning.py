"""Reports, checkpoints and preemption for a Lightning `Trainer`."""

import signal
import threading
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import AsyncCheckpointIO

import oarlock
from oarlock import _core
from oarlock._callback_checks import check_one_gang, check_resumed, this_job

_FILE = "lightning.ckpt"


def last_checkpoint() -> Path | None:
    """For `trainer.fit(..., ckpt_path=)`. None on a fresh start."""
    folder = oarlock.load_checkpoint_dir()
    return None if folder is None else folder / _FILE


def _keep_own_paths(strategy: Any) -> None:
    """Sharded strategies give rank 0's path to every rank, whose host may not have that folder."""
    broadcast = strategy.broadcast

    def broadcast_but_paths(value: Any, *arguments: Any, **keywords: Any) -> Any:
        received = broadcast(value, *arguments, **keywords)
        is_ours = isinstance(value, str | Path) and Path(value).name == _FILE
        return value if is_ours else received

    strategy.broadcast = broadcast_but_paths


def _commit_after_writing(writer: AsyncCheckpointIO) -> None:
    def raise_its_error() -> None:
        if writer._error:
            raise writer._error

    # It has one thread, so this runs after the write. A rank that writes nothing has none.
    if writer._executor is not None:
        oarlock.commit_after(writer._executor.submit(raise_its_error))


class OarlockCallback(Checkpoint):  # type: ignore[misc]
    """Reports what the module logs, saves after each epoch, and saves and exits when told to stop.

    With `save_every_n_steps` it saves within epochs too.
    """

    def __init__(self, *, save_every_n_steps: int | None = None) -> None:
        if save_every_n_steps is not None and save_every_n_steps < 1:
            raise ValueError(f"save_every_n_steps must be at least 1, not {save_every_n_steps}")
        self._save_every = save_every_n_steps
        self._last_step = 0
        self._has_saved = False
        self._stopped_in: str | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"stopped_in": self._stopped_in}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._stopped_in = state_dict["stopped_in"]

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._term_handler = signal.getsignal(signal.SIGTERM)
        if trainer.world_size > 1 and "broadcast" not in vars(trainer.strategy):
            _keep_own_paths(trainer.strategy)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        check_one_gang(trainer.world_size, "Trainer(devices=, num_nodes=) must multiply to that")
        if not self._has_saved:
            newest = last_checkpoint()
            check_resumed(
                newest is None or str(newest) == str(trainer.ckpt_path),
                "fit(..., ckpt_path=oarlock.lightning.last_checkpoint())",
            )
            trainer.should_stop |= self._stopped_in == this_job()
        self._last_step = trainer.global_step
        # Lightning's handler starts a broadcast that the other ranks do not expect, and then exits
        # with code 0, as if training had finished.
        if self._term_handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._term_handler)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        # Gradients that are still accumulating would not be in a checkpoint.
        previous, self._last_step = self._last_step, trainer.global_step
        if previous == self._last_step:
            return

        def is_due(interval: int | None) -> bool:
            return bool(interval and previous // interval != self._last_step // interval)

        # After the last batch, the end of the epoch does all this, with validation's metrics.
        if trainer.is_last_batch:
            return
        stopping = oarlock.should_stop()
        saving = stopping or is_due(self._save_every)
        if saving or is_due(trainer.log_every_n_steps):
            self._report(trainer)
        if saving:
            self._save(trainer)
        if stopping:
            raise SystemExit

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._report(trainer)
        _core.end_used_up_epochs()
        self._save(trainer)
        if oarlock.should_stop():
            raise SystemExit

    def _report(self, trainer: Trainer) -> None:
        position = {"epoch": trainer.current_epoch, "step": trainer.global_step}
        oarlock.report({**trainer.callback_metrics, **position})

    def _save(self, trainer: Trainer) -> None:
        self._stopped_in = this_job() if trainer.should_stop else None
        with oarlock.checkpoint_dir() as folder:
            trainer.save_checkpoint(folder / _FILE, weights_only=False)
            if isinstance(writer := trainer.strategy.checkpoint_io, AsyncCheckpointIO):
                _commit_after_writing(writer)
        self._has_saved = True

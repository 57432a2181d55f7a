"""Reports, checkpoints and preemption for a `Trainer` of `lightning` or `pytorch_lightning`."""

import functools
import importlib.util
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import oarlock
from oarlock import _rank_state
from oarlock._frameworks import checks
from oarlock._frameworks.lightning_loaders import module_of
from oarlock._frameworks.lightning_loop import FitLoop
from oarlock._frameworks.patches import Patches

_FILE = "lightning.ckpt"
_PACKAGES = "lightning.pytorch", "pytorch_lightning"


def last_checkpoint() -> Path | None:
    """For `trainer.fit(..., ckpt_path=)`. None on a fresh start."""
    folder = checks.find_checkpoint()
    return None if folder is None else folder / _FILE


def _base_classes() -> tuple[type, ...]:
    """Each package takes only callbacks that derive from its own."""
    names = [name for name in _PACKAGES if name in sys.modules]
    names = names or [_PACKAGES[importlib.util.find_spec("lightning") is None]]
    return tuple(importlib.import_module(f"{name}.callbacks").Checkpoint for name in names)


@functools.cache
def _derived_from(kind: Any, bases: tuple[type, ...]) -> type:
    missing = [base for base in bases if not issubclass(kind, base)]
    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    return type(kind.__name__, (kind, *missing), names) if missing else kind


class OarlockCallback(*_base_classes()):  # type: ignore[misc]
    """Reports what the module logs, saves after each epoch, and saves and exits when told to stop.

    With `save_every_n_steps` it saves within epochs too.
    """

    def __new__(cls, *_: Any, **__: Any) -> "OarlockCallback":
        kind: Any = cls
        return object.__new__(_derived_from(kind, _base_classes()))

    def __init__(self, *, save_every_n_steps: int | None = None) -> None:
        checks.check_interval(save_every_n_steps)
        self._save_every = save_every_n_steps
        self._patches = Patches()
        self._last_step = 0
        self._before_step: dict[str, Any] = {}
        self._stopped_in: str | None = None

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Only checkpoints of release 0.1.0 have one."""
        self._stopped_in = state_dict["stopped_in"]

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._trainer = trainer
        self._patches.undo()
        self._patches.wrap(trainer._checkpoint_connector, "resume_start", self._open)
        if trainer.world_size > 1:
            self._patches.wrap(trainer.strategy, "broadcast", _broadcast_but_paths)
        if stage == "fit":
            checks.check_first_run()
            self._term_handler = signal.getsignal(signal.SIGTERM)
            self._loop = FitLoop(trainer, self._patches, self._after_batch, self._after_epoch)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._patches.undo()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._patches.undo()

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        checks.check_one_gang(
            trainer.world_size, "Trainer(devices=, num_nodes=) must multiply to that"
        )
        # This also undoes what Lightning's looks at the loaders have done to their positions.
        newest = last_checkpoint()
        checks.check_resumed(
            newest is None or str(newest) == str(trainer.ckpt_path),
            "fit(..., ckpt_path=oarlock.lightning.last_checkpoint())",
        )
        trainer.should_stop |= self._stopped_in == checks.this_job()
        self._last_step = trainer.global_step
        # Lightning's handler starts a broadcast that the other ranks do not expect, and then exits
        # with code 0, as if training had finished.
        if self._term_handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._term_handler)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        checks.note_run()

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        self._before_step = dict(trainer._logger_connector._callback_metrics)

    def _open(
        self, original: Callable[..., None], path: Any = None, weights_only: Any = None
    ) -> None:
        is_ours = path is not None and Path(path).name == _FILE
        if is_ours and weights_only is None and _rank_state.loaded.is_trusted:
            # Hyperparameters may be any objects.
            weights_only = False
        original(path, weights_only=weights_only)
        if is_ours and self._trainer.state.fn == "fit":
            self._loop.read(Path(path).parent)

    def _after_batch(self) -> None:
        trainer = self._trainer
        # Gradients that are still accumulating would not be in a checkpoint.
        previous, self._last_step = self._last_step, trainer.global_step
        # A tuner trains with callbacks of its own. After the last batch, the epoch's end saves.
        if previous == self._last_step or self._is_left_out() or trainer.fit_loop.epoch_loop.done:
            return

        def is_due(interval: int | None) -> bool:
            return bool(interval and previous // interval != self._last_step // interval)

        stopping = oarlock.should_stop()
        if is_due(self._save_every) or is_due(trainer.log_every_n_steps):
            self._report(trainer.current_epoch)
        if is_due(self._save_every) or stopping:
            self._save(trainer.current_epoch)
        if stopping:
            raise SystemExit

    def _after_epoch(self) -> None:
        if self._is_left_out():
            return
        self._report(self._trainer.current_epoch - 1)
        self._save(self._trainer.current_epoch - 1)
        if oarlock.should_stop():
            raise SystemExit

    def _is_left_out(self) -> bool:
        return self not in self._trainer.callbacks

    def _metrics(self) -> dict[str, Any]:
        return self._trainer._logger_connector._callback_metrics  # type: ignore[no-any-return]

    def _report(self, epoch: int) -> None:
        oarlock.report({**self._metrics(), "epoch": epoch, "step": self._trainer.global_step})

    def _save(self, epoch: int) -> None:
        trainer = self._trainer
        # What was logged before this step is the score of other weights.
        scores = {
            name: float(value)
            for name, value in self._metrics().items()
            if value is not self._before_step.get(name) and value.numel() == 1
        }
        position = {"epoch": epoch, "step": trainer.global_step}
        with oarlock.checkpoint_dir(scores=scores | position) as folder:
            self._loop.save(folder)
            trainer.save_checkpoint(folder / _FILE, weights_only=False)
            writer = trainer.strategy.checkpoint_io
            if isinstance(writer, module_of(trainer, "plugins.io").AsyncCheckpointIO):
                _commit_after_writing(writer)
        checks.note_run()


def _broadcast_but_paths(original: Callable[..., Any], value: Any, *rest: Any, **named: Any) -> Any:
    """Sharded strategies give rank 0's path to every rank, whose host may not have that folder."""
    received = original(value, *rest, **named)
    return value if isinstance(value, str | Path) and Path(value).name == _FILE else received


def _commit_after_writing(writer: Any) -> None:
    def raise_its_error() -> None:
        if writer._error:
            raise writer._error

    # It has one thread, so this runs after the write. A rank that writes nothing has none.
    if writer._executor is not None:
        oarlock.commit_after(writer._executor.submit(raise_its_error))

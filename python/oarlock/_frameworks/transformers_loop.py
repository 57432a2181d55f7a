"""Makes a Transformers `Trainer` go on from the batch after its checkpoint, on any ranks.

By itself it works out the place from the step, which is right only for a loader with a length and
for the batch that it began with.
"""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from transformers.trainer_callback import ExportableState, TrainerState

from oarlock import _core, _rank_state
from oarlock._frameworks import rank_files
from oarlock._frameworks.accelerate_loader import place_in_any
from oarlock._frameworks.checks import this_job
from oarlock._frameworks.own_loader import keep_passes_apart
from oarlock._frameworks.patches import Patches
from oarlock._frameworks.places import Place, follow

Method = Callable[..., Any]
# What the trainer's next logs are made from.
_SUMS = "_total_loss_scalar", "_globalstep_last_logged", "_initial_global_step", "current_flos"


class TrainerLoop:
    """Lasts for one call of `train`."""

    def __init__(self, trainer: Any, checkpoint: str | None) -> None:
        self._trainer = trainer
        self._checkpoint = checkpoint
        self._saved = rank_files.read(Path(checkpoint)) if checkpoint else None
        self._place = Place()
        # The epoch that is under way or next, and the optimizer's steps in it.
        self._epoch = self._steps = 0
        self._has_batches = True
        self._is_ending_epoch = False
        self._is_resuming = checkpoint is not None
        self._last_step: tuple[Any, Any] = None, None
        self._patches = patches = Patches()
        patches.wrap(trainer, "set_initial_training_values", self._plan)
        patches.wrap(trainer, "_init_training_state", self._find_start)
        patches.wrap(trainer, "_run_epoch", self._run_epoch)
        patches.wrap(trainer, "_maybe_log_save_evaluate", self._log_save_evaluate)
        patches.wrap(trainer, "get_eval_dataloader", _get_eval_loader)
        patches.set(trainer, "get_resumed_dataloader", lambda loader, _: loader)
        if self._saved is not None:
            patches.set(trainer, "_load_rng_state", lambda _: None)

    def close(self) -> None:
        self._patches.undo()

    def begin(self) -> None:
        """Called once the trainer has set itself up, just before its first epoch."""
        trainer, saved = self._trainer, self._saved
        if self._checkpoint is None:
            return
        _restore_callbacks(trainer)
        trainer.control._new_step()
        if saved is None:
            return
        own = saved.own or saved.first
        vars(trainer).update(own["sums"])
        trainer._tr_loss += own["loss"].to(trainer._tr_loss)
        self._last_step = tuple(own["last_step"])
        if _rank_state.loaded.is_own:
            self._patches.set(trainer.args, "eval_on_start", False)
        _rank_state.loaded.restore_generators()

    def note_step(self) -> None:
        self._steps += 1

    def note_end_of_epoch(self, is_stopping: bool) -> None:
        self._is_ending_epoch = True
        # A run that is given more steps goes on within the epoch in which this one stopped.
        if not is_stopping or self._is_spent():
            self._place.end()
            self._epoch, self._steps, self._has_batches = self._epoch + 1, 0, True

    def save(self, folder: Path, has_stopped: bool) -> None:
        trainer = self._trainer
        if trainer.is_deepspeed_enabled:
            _core.keep_number_of_ranks()
        is_spent = self._steps > 0 and self._is_spent()
        if is_spent:
            self._place.end()
        state = {
            "loader": self._place.describe(),
            "epoch": self._epoch,
            "steps": self._steps,
            "is_spent": is_spent,
            "has_ended_epoch": self._is_ending_epoch,
            "stopped_in": this_job() if has_stopped else None,
            "first_batch": self._first_batch,
            "sums": {name: getattr(trainer, name) for name in _SUMS},
            "loss": trainer._tr_loss.detach().cpu(),
            "last_step": [None if one is None else float(one) for one in self._last_step],
        }
        rank_files.write(folder, state)

    def _is_spent(self) -> bool:
        return not self._has_batches or getattr(self._place, "is_spent", False)

    def _plan(self, original: Method, args: Any, loader: Any) -> Any:
        trainer, saved = self._trainer, self._saved
        self._place = place_in_any(loader, trainer.accelerator, self._patches)
        # The global batch that the run began with, and the settings that gave it.
        settings = [args.train_batch_size, args.gradient_accumulation_steps]
        self._first_batch = [trainer.get_total_train_batch_size(args), *settings]
        if saved is None:
            return original(args, loader)
        if saved.first["first_batch"][1:] == settings:
            self._first_batch = saved.first["first_batch"]
            self._keep_global_batch(args, self._first_batch[0])
        self._epoch, self._steps = saved.first["epoch"], saved.first["steps"]
        self._has_batches = not saved.first["is_spent"]
        if not args.ignore_data_skip:
            self._place.resume(
                saved.own and saved.own["loader"], saved.first["loader"], saved.ranks
            )
        return self._with_steps_that_are_left(args, loader, list(original(args, loader)))

    def _keep_global_batch(self, args: Any, wanted: int) -> None:
        of_one_pass = (
            self._trainer.get_total_train_batch_size(args) // args.gradient_accumulation_steps
        )
        if wanted % of_one_pass == 0:
            self._patches.set(args, "gradient_accumulation_steps", wanted // of_one_pass)

    def _with_steps_that_are_left(self, args: Any, loader: Any, plan: list[Any]) -> list[Any]:
        """The steps so far may have had another global batch than those to come."""
        if not _has_length(loader):
            return plan
        step = TrainerState.load_from_json(f"{self._checkpoint}/trainer_state.json").global_step
        per_epoch = plan[1]
        left = self._batches_left(plan[5], args.gradient_accumulation_steps)
        at_end_of_epoch = step + math.ceil(left / args.gradient_accumulation_steps)
        if args.max_steps > 0:
            plan[0] = self._epoch + 1 + max(math.ceil((plan[6] - at_end_of_epoch) / per_epoch), 0)
        else:
            plan[6] += at_end_of_epoch - (self._epoch + 1) * per_epoch
        return plan

    def _batches_left(self, length: int, accumulation: int) -> int:
        if not self._has_batches:
            return 0
        left = self._place.batches_left() if self._steps > 0 else None
        return max(length - self._steps * accumulation, 0) if left is None else left

    def _find_start(self, original: Method, *arguments: Any, **keywords: Any) -> tuple[int, int]:
        epoch, batches = original(*arguments, **keywords)
        if self._saved is None:
            self._epoch = epoch
            self._steps = batches // self._trainer.args.gradient_accumulation_steps
            self._place.resume_at(batches)
        return self._epoch, batches

    def _run_epoch(self, original: Method, **plan: Any) -> None:
        trainer, loader = self._trainer, plan["train_dataloader"]
        plan["train_dataloader"] = _Followed(loader, self._batches)
        self._is_ending_epoch = False
        if self._is_resuming and not self._plan_resumed_epoch(plan, loader):
            trainer.control.should_training_stop = True
            return
        self._is_resuming = False
        original(**plan)

    def _plan_resumed_epoch(self, plan: dict[str, Any], loader: Any) -> bool:
        """Returns false if training had ended."""
        trainer = self._trainer
        accumulation = trainer.args.gradient_accumulation_steps
        saved = self._saved.first if self._saved else self._as_release_0_1_0_left_it()
        is_over = saved["stopped_in"] == this_job()
        is_over |= trainer.state.global_step >= trainer.state.max_steps
        if is_over and saved["has_ended_epoch"]:
            return False
        done = plan["steps_trained_in_current_epoch"] = self._steps * accumulation
        if self._saved and self._steps > 0:
            # With it, the trainer would not count the steps that the epoch has had.
            self._patches.set(trainer.args, "ignore_data_skip", False)
            if _has_length(loader):
                length = done + self._batches_left(plan["steps_in_epoch"], accumulation)
                plan["steps_in_epoch"] = length
                plan["num_update_steps_per_epoch"] = math.ceil(length / accumulation)
            _rank_state.loaded.restore_generators()
        # What is due at the end of the epoch still happens.
        if is_over or not self._has_batches:
            plan["num_update_steps_per_epoch"] = 0
        trainer.control.should_training_stop = is_over
        return True

    def _as_release_0_1_0_left_it(self) -> dict[str, Any]:
        mark = Path(self._checkpoint or "", "stopped_in")
        return {"stopped_in": mark.read_text() if mark.exists() else None, "has_ended_epoch": True}

    def _batches(self) -> Iterator[Any]:
        yield from follow(self._place)
        self._has_batches = False

    def _log_save_evaluate(
        self, original: Method, loss: Any, norm: Any, *rest: Any, learning_rate: Any = None
    ) -> Any:
        # An epoch that was resumed at its end logs those of the step before the checkpoint.
        if learning_rate is None:
            norm, learning_rate = self._last_step
        self._last_step = norm, learning_rate
        return original(loss, norm, *rest, learning_rate=learning_rate)


class _Followed:
    """The loader, but for its iterator."""

    def __init__(self, loader: Any, batches: Callable[[], Iterator[Any]]) -> None:
        self._loader, self._batches = loader, batches

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __iter__(self) -> Iterator[Any]:
        return self._batches()


def _has_length(loader: Any) -> bool:
    try:
        return len(loader) is not None
    except TypeError:
        return False


def _get_eval_loader(original: Method, *arguments: Any, **keywords: Any) -> Any:
    loader = original(*arguments, **keywords)
    keep_passes_apart(getattr(loader, "base_dataloader", loader))
    return loader


def _restore_callbacks(trainer: Any) -> None:
    """Such as the patience of early stopping. The trainer does so only if it is told to."""
    for name, saved in trainer.state.stateful_callbacks.items():
        callbacks = [
            callback
            for callback in trainer.callback_handler.callbacks
            if type(callback).__name__ == name and isinstance(callback, ExportableState)
        ]
        # Where several have one class, each save adds their states to a list.
        states = saved[-len(callbacks) :] if isinstance(saved, list) else [saved]
        for callback, state in zip(callbacks, states, strict=False):
            vars(callback).update(state.get("attributes", {}))

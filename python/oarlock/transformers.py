"""Reports, checkpoints and preemption for a Transformers `Trainer`."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

import oarlock
from oarlock import _core
from oarlock._callback_checks import check_one_gang, check_resumed, this_job

_STATE = "trainer_state.json"
# What a checkpoint may hold beside the trainer's own files.
_BEST_MODEL = "best"
_STOPPED_IN = "stopped_in"


def last_checkpoint() -> str | None:
    """For `trainer.train(resume_from_checkpoint=)`. None on a fresh start."""
    folder = oarlock.load_checkpoint_dir()
    if folder is None:
        return None
    _put_best_model_back(folder)
    return str(folder)


class OarlockCallback(TrainerCallback):  # type: ignore[misc]
    """Reports what the trainer logs, keeps what it saves, and saves and exits when told to stop."""

    def __init__(self) -> None:
        self._stopping = False
        self._had_finished = False

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        check_one_gang(args.world_size, "on a CPU, set TrainingArguments(use_cpu=True)")
        if args.save_only_model:
            raise ValueError("save_only_model=True leaves out the optimizer, which a restart needs")
        _core.limit_checkpoints(max(args.save_total_limit or 0, 0))
        newest = oarlock.load_checkpoint_dir()
        if newest is None:
            return
        check_resumed(
            TrainerState.load_from_json(newest / _STATE).global_step == state.global_step,
            "train(resume_from_checkpoint=oarlock.transformers.last_checkpoint())",
        )
        mark = newest / _STOPPED_IN
        stopped_early = mark.exists() and mark.read_text() == this_job()
        self._had_finished = stopped_early or state.global_step >= state.max_steps

    def on_log(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        logs: dict[str, Any],
        **_: Any,
    ) -> None:
        oarlock.report({**logs, "step": state.global_step})

    def on_epoch_begin(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        model: Any,
        **_: Any,
    ) -> None:
        # The trainer takes a step before it asks whether to stop, so that step is undone.
        if self._had_finished:
            weights = {name: one.to("cpu", copy=True) for name, one in model.state_dict().items()}
            self._final = weights, state.global_step, state.epoch

    def on_step_end(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        model: Any,
        **_: Any,
    ) -> None:
        if self._had_finished:
            weights, state.global_step, state.epoch = self._final
            model.load_state_dict(weights)
            _stop_quietly(control)
        elif not (state.epoch.is_integer() or control.should_training_stop):
            # Otherwise the epoch ends next, and its evaluation must not be left out.
            self._save_if_told_to_stop(control)

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if self._had_finished:
            _stop_quietly(control)
        else:
            self._save_if_told_to_stop(control)

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        written = Path(args.output_dir, f"checkpoint-{state.global_step}")
        # Each rank adds files of its own, such as its generators' state.
        args.distributed_state.wait_for_everyone()
        # A host that sees rank 0's files shares its disk, so rank 0 copies for both.
        has_own_disk = not (written / _STATE).exists()
        with oarlock.checkpoint_dir() as folder:
            if args.should_save or (args.local_process_index == 0 and has_own_disk):
                shutil.copytree(written, folder, dirs_exist_ok=True)
            best = Path(state.best_model_checkpoint or written)
            if args.should_save and args.load_best_model_at_end and best != written:
                _copy_model(best, folder / _BEST_MODEL)
            if control.should_training_stop and state.global_step < state.max_steps:
                (folder / _STOPPED_IN).write_text(this_job())
        if self._stopping:
            raise SystemExit

    def _save_if_told_to_stop(self, control: TrainerControl) -> None:
        self._stopping = oarlock.should_stop()
        if self._stopping:
            control.should_log = control.should_save = True


def _stop_quietly(control: TrainerControl) -> None:
    control.should_training_stop = True
    control.should_log = control.should_evaluate = control.should_save = False


def _put_best_model_back(checkpoint: Path) -> None:
    """Another machine has no `output_dir`, and the trainer would end with its last weights."""
    state = TrainerState.load_from_json(checkpoint / _STATE)
    if state.best_model_checkpoint is None:
        return
    best = Path(state.best_model_checkpoint)
    source = checkpoint if state.best_global_step == state.global_step else checkpoint / _BEST_MODEL
    if best.exists() or not source.exists():
        return
    best.parent.mkdir(parents=True, exist_ok=True)
    # Ranks that share a disk race to do this, and the folder must appear whole.
    with tempfile.TemporaryDirectory(dir=best.parent) as drafts:
        draft = _copy_model(source, Path(drafts, best.name))
        try:
            draft.rename(best)
        except OSError:
            if not best.exists():
                raise


def _copy_model(source: Path, target: Path) -> Path:
    rest = shutil.ignore_patterns("optimizer*", "rng_state*", _BEST_MODEL, _STOPPED_IN)
    shutil.copytree(source, target, ignore=rest)
    return target

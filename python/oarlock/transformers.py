"""Reports, checkpoints and preemption for a Transformers `Trainer`."""

import functools
import shutil
import tempfile
from pathlib import Path
from typing import Any

from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

import oarlock
from oarlock import _core
from oarlock._frameworks import checks, rank_files
from oarlock._frameworks.transformers_loop import TrainerLoop

_STATE = "trainer_state.json"
# What a checkpoint may hold beside the trainer's own files.
_BEST_MODEL = "best"


def last_checkpoint() -> str | None:
    """For `trainer.train(resume_from_checkpoint=)`. None on a fresh start."""
    folder = checks.find_checkpoint()
    if folder is None:
        return None
    _put_best_model_back(folder)
    return str(folder)


class OarlockCallback(TrainerCallback):  # type: ignore[misc]
    """Reports what the trainer logs, keeps what it saves, and saves and exits when told to stop."""

    def __init__(self) -> None:
        self._loop: TrainerLoop | None = None
        self._stopping = False
        # What has been logged at the newest step.
        self._scores: dict[str, float] = {}

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        checks.check_one_gang(args.world_size, "on a CPU, set TrainingArguments(use_cpu=True)")
        if args.save_only_model:
            raise ValueError("save_only_model=True leaves out the optimizer, which a restart needs")
        if self._loop is None:
            raise ValueError(
                "this Trainer has a training loop that the callback cannot resume; it needs that "
                "of transformers.Trainer, in a version that has Trainer._run_epoch"
            )
        _core.limit_checkpoints(max(args.save_total_limit or 0, 0))
        if (newest := checks.find_checkpoint()) is not None:
            checks.check_resumed(
                TrainerState.load_from_json(newest / _STATE).global_step == state.global_step,
                "train(resume_from_checkpoint=oarlock.transformers.last_checkpoint())",
            )
        self._loop.begin()

    def on_log(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        logs: dict[str, Any],
        **_: Any,
    ) -> None:
        oarlock.report({**logs, "step": state.global_step})
        self._scores |= {name: one for name, one in logs.items() if isinstance(one, int | float)}

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        assert self._loop is not None
        self._loop.note_step()
        self._scores = {}
        # Otherwise the epoch ends next, and that is a better place.
        if not (state.epoch.is_integer() or control.should_training_stop):
            self._save_if_told_to_stop(control)

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        assert self._loop is not None
        self._loop.note_end_of_epoch(control.should_training_stop)
        self._save_if_told_to_stop(control)

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        assert self._loop is not None
        written = Path(args.output_dir, f"checkpoint-{state.global_step}")
        # Each rank adds files of its own, such as its generators' state.
        args.distributed_state.wait_for_everyone()
        # A host that sees rank 0's files shares its disk, so rank 0 copies for both.
        has_own_disk = not (written / _STATE).exists()
        with oarlock.checkpoint_dir(scores={**self._scores, "step": state.global_step}) as folder:
            if args.should_save or (args.local_process_index == 0 and has_own_disk):
                shutil.copytree(written, folder, dirs_exist_ok=True)
            best = Path(state.best_model_checkpoint or written)
            if args.should_save and args.load_best_model_at_end and best != written:
                _copy_model(best, folder / _BEST_MODEL)
            stopped_early = control.should_training_stop and state.global_step < state.max_steps
            self._loop.save(folder, stopped_early)
        checks.note_run()
        if self._stopping:
            raise SystemExit

    def on_train_end(self, *_: Any, **__: Any) -> None:
        checks.note_run()

    def _save_if_told_to_stop(self, control: TrainerControl) -> None:
        self._stopping = oarlock.should_stop()
        control.should_save |= self._stopping


def _follow_training_loops() -> None:
    """A callback is never given its trainer."""
    original = Trainer._inner_training_loop

    @functools.wraps(original)
    def train(trainer: Any, *arguments: Any, **keywords: Any) -> Any:
        callbacks = trainer.callback_handler.callbacks
        callback = next((one for one in callbacks if isinstance(one, OarlockCallback)), None)
        if callback is None or not hasattr(trainer, "_run_epoch"):
            return original(trainer, *arguments, **keywords)
        checks.check_first_run()
        callback._loop = loop = TrainerLoop(trainer, keywords.get("resume_from_checkpoint"))
        try:
            return original(trainer, *arguments, **keywords)
        finally:
            loop.close()
            callback._loop = None

    Trainer._inner_training_loop = train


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
    rest = "optimizer*", "rng_state*", "stopped_in", _BEST_MODEL, rank_files.PATTERN
    shutil.copytree(source, target, ignore=shutil.ignore_patterns(*rest))
    return target


_follow_training_loops()

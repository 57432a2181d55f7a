"""Reports, checkpoints and preemption for a Transformers `Trainer`."""

import shutil
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

import oarlock
from oarlock._callback_checks import check_one_gang, check_resumed


def last_checkpoint() -> str | None:
    """For `trainer.train(resume_from_checkpoint=)`. None on a fresh start."""
    folder = oarlock.load_checkpoint_dir()
    return None if folder is None else str(folder)


class OarlockCallback(TrainerCallback):  # type: ignore[misc]
    """Reports what the trainer logs, keeps what it saves, and saves and exits when told to stop."""

    def __init__(self) -> None:
        self._stopping = False

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        check_one_gang(args.world_size, "on a CPU, set TrainingArguments(use_cpu=True)")
        if args.save_only_model:
            raise ValueError("save_only_model=True leaves out the optimizer, which a restart needs")
        newest = last_checkpoint()
        check_resumed(
            newest is None
            or TrainerState.load_from_json(f"{newest}/trainer_state.json").global_step
            == state.global_step,
            "train(resume_from_checkpoint=oarlock.transformers.last_checkpoint())",
        )

    def on_log(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        logs: dict[str, Any],
        **_: Any,
    ) -> None:
        oarlock.report({**logs, "step": state.global_step})

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._stopping = oarlock.should_stop()
        if self._stopping:
            control.should_log = control.should_save = True

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        written = Path(args.output_dir, f"checkpoint-{state.global_step}")
        # Each rank adds files of its own, such as its generators' state.
        args.distributed_state.wait_for_everyone()
        # A host that sees rank 0's files shares its disk, so rank 0 copies for both.
        has_own_disk = not (written / "trainer_state.json").exists()
        with oarlock.checkpoint_dir() as folder:
            if args.should_save or (args.local_process_index == 0 and has_own_disk):
                shutil.copytree(written, folder, dirs_exist_ok=True)
        if self._stopping:
            raise SystemExit

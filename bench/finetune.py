"""A real project's start and recovery beside torchrun: the LoRA fine-tune in examples/finetune."""

import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import Comparison, Figures, medians
from job import OARLOCK, Job, running
from launch import TORCHRUN, TORCHRUN_VARIABLES

SCRIPT = Path(__file__).resolve().parents[1] / "examples/finetune/train.py"
MODEL = Path(sys.prefix, "models/all-MiniLM-L6-v2")
RANKS = 4
ARGUMENTS = ["--nproc-per-node", RANKS, "--max-restarts", 1, SCRIPT, f"model.name={MODEL}"]
ENDLESS = "train.steps=1000000"
VARIABLES = TORCHRUN_VARIABLES | {"HF_HUB_OFFLINE": "1"}
# By then the warm interpreter has caught up with what the first attempt has imported.
SECONDS_OF_TRAINING = 6

FIRST_LAUNCH, RECOVERY = "first launch ever, to the first step", "SIGKILL of a rank to next step"
IMPORTED = "SIGKILL of a rank until every rank is past its imports"
NEXT_LAUNCH = "next launch with `--keep-warm`, to the first step"


def measure(repeats: int) -> Iterator[Comparison]:
    what = f"LoRA fine-tune, {RANKS} workers"
    ours, kept, theirs = medians(
        what,
        repeats,
        partial(start_and_recover, OARLOCK),
        launch_again,
        partial(start_and_recover, TORCHRUN),
    )
    for name, figure, peers, target in [
        (RECOVERY, ours[RECOVERY], theirs[RECOVERY], 40),
        (IMPORTED, ours[IMPORTED], theirs[IMPORTED], None),
        (FIRST_LAUNCH, ours[FIRST_LAUNCH], theirs[FIRST_LAUNCH], 2.5),
        (NEXT_LAUNCH, kept[NEXT_LAUNCH], theirs[FIRST_LAUNCH], 20),
    ]:
        yield Comparison(f"{what}: {name}", "s", figure, "torchrun", peers, target)


def start_and_recover(launcher: list[str]) -> Figures:
    with running([*launcher, *ARGUMENTS, ENDLESS], **VARIABLES) as job:
        victim = int(job.expect(r"rank 1 has pid (\d+)")[1])
        figures = {FIRST_LAUNCH: time_of_first_step(job)}
        time.sleep(SECONDS_OF_TRAINING)
        killed = job.elapsed()
        os.kill(victim, signal.SIGKILL)
        for _ in range(RANKS):
            job.expect("has pid")
        figures[IMPORTED] = job.elapsed() - killed
        return figures | {RECOVERY: time_of_first_step(job) - killed}


def launch_again() -> Figures:
    """The second launch has another learning rate, as after an edit."""
    with tempfile.TemporaryDirectory() as folder:

        def launch(keep_warm: str, learning_rate: float) -> float:
            Path(folder, "adapter.pt").unlink(missing_ok=True)
            command = [*OARLOCK, "--keep-warm", keep_warm, *ARGUMENTS]
            command.append(f"train.learning_rate={learning_rate}")
            with running(command, folder, **VARIABLES) as job:
                seconds = time_of_first_step(job)
                job.finish()
            return seconds

        launch("1m", 0.01)
        time.sleep(SECONDS_OF_TRAINING)
        return {NEXT_LAUNCH: launch("0s", 0.02)}


def time_of_first_step(job: Job) -> float:
    job.expect("began at step")
    return job.elapsed()

"""The mistakes that would let a framework's callback save or resume the wrong thing."""

import os
from pathlib import Path

import oarlock
from oarlock import _core, _generators

_stages_run: set[str] = set()


def this_job() -> str:
    """Marks a checkpoint at which training stopped early. Only another job trains on from it."""
    return os.environ["OARLOCK_JOB"]


def check_one_gang(processes: int, remedy: str) -> None:
    """Ranks that train apart would all be resumed from rank 0's weights."""
    if processes != oarlock.world_size():
        raise ValueError(
            f"the framework trains on {processes} of the job's {oarlock.world_size()} ranks, so "
            f"they would not train together; {remedy}"
        )


def check_resumed(resumed: bool, call: str) -> None:
    if not resumed:
        raise ValueError(
            f"the job has a checkpoint, and training did not start from it; call {call}"
        )


def check_first_run() -> None:
    if has_run():
        raise ValueError(
            "a training run has already had these checkpoints, and a second would go on from its "
            "end; put each in `with oarlock.stage(name):`, or leave the callback out of it"
        )


def find_checkpoint() -> Path | None:
    """Leaves the generators alone, since the framework has yet to set up, as it did in the first
    attempt. They are restored where its loop goes on."""
    with _generators.Preserved():
        return oarlock.load_checkpoint_dir(newest=has_run())


def note_run() -> None:
    _stages_run.add(_core.current_stage())


def has_run() -> bool:
    """Whether a callback has saved, or has seen training end, in the current stage."""
    return _core.current_stage() in _stages_run


def check_interval(save_every_n_steps: int | None) -> None:
    if save_every_n_steps is not None and save_every_n_steps < 1:
        raise ValueError(f"save_every_n_steps must be at least 1, not {save_every_n_steps}")

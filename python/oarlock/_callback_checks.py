"""The mistakes that would let a framework's callback save or resume the wrong thing."""

import os

import oarlock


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
            f"the job has a checkpoint, and training did not start from it; call {call}. "
            "A job's checkpoints follow one training run, so leave the callback out of any other"
        )

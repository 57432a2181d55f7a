"""Parts of a program that train, save and resume apart from each other."""

from collections.abc import Iterator
from contextlib import contextmanager

from oarlock import _core, _rank_state


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Gives the block its own checkpoints, reports and places in the data.

    Every rank must enter it, and no other stage of the program may have the same name.
    """
    if not isinstance(name, str):
        raise TypeError(f"a stage's name must be a string, not {name!r}")
    # Outside a job, this raises as every other call does.
    _core.world_size()
    _core.enter_stage(name)
    try:
        with _rank_state.set_aside():
            yield
    finally:
        _core.leave_stage()

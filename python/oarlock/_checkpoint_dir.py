from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from oarlock import _core


@contextmanager
def checkpoint_dir(*, all_ranks: bool = True) -> Iterator[Path]:
    """An empty folder whose files, with every other rank's, become a checkpoint after the block.

    Every rank must enter the block, unless `all_ranks` is false. If it raises, nothing is kept.
    """
    slot, path = _core.begin_folder(all_ranks)
    try:
        yield path
    except BaseException:
        _core.end_folder(slot, False)
        raise
    _core.end_folder(slot, True)

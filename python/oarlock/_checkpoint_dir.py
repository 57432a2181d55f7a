"""Checkpoints whose files the program writes itself."""

import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from oarlock import _core, _rank_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_futures: "ContextVar[list[Any]]" = ContextVar("futures")


@contextmanager
def checkpoint_dir(
    *, all_ranks: bool = True, scores: Mapping[str, float] | None = None
) -> Iterator[Path]:
    """An empty folder whose files, with every other rank's, become a checkpoint after the block.

    Every rank must enter the block, unless `all_ranks` is false. If it raises, nothing is kept.
    The files must be written and closed by its end, unless `commit_after` is called in it.
    `scores` are the checkpoint's own numbers, in place of those that were reported.
    """
    told = None
    if scores is not None:
        told = {name: float(score) for name, score in scores.items() if math.isfinite(score)}
    save = _core.FolderSave(all_ranks)
    futures: list[Any] = []
    token = _futures.set(futures)
    try:
        yield save.path
        rank_state = _rank_state.capture()
    except BaseException:
        save.abandon()
        raise
    finally:
        _futures.reset(token)
    if not futures:
        return save.end(rank_state, told)
    save.end_unfinished(rank_state, told)
    # Not a daemon, so that a program which ends now waits for it.
    threading.Thread(target=_finish, args=(save, futures), daemon=False).start()


def commit_after(future: "Any") -> None:
    """In a `checkpoint_dir` block, says that the files are whole once `future.result()` returns.

    The block still ends at once. If the future raises, the next save or wait does.
    """
    # What dcp.async_save returns if it also stages in the background.
    future = getattr(future, "upload_completion", future)
    if not callable(getattr(future, "result", None)):
        raise TypeError(f"commit_after() takes a future, not {future!r}")
    if (futures := _futures.get(None)) is None:
        raise RuntimeError("call commit_after() inside a `with oarlock.checkpoint_dir()` block")
    futures.append(future)


def _finish(save: _core.FolderSave, futures: "list[Any]") -> None:
    failure = None
    for future in futures:
        try:
            future.result()
        # PyTorch's CheckpointException is not an Exception.
        except BaseException as error:
            failure = f"its writer raised {type(error).__name__}: {error}"
    save.finish(failure)

"""Callbacks, which a `Trainer` calls in the caller's process with what the workers report."""

import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from oarlock import _core

__all__ = ["JsonLoggerCallback", "Round", "SGDCallback", "TBXLoggerCallback"]

_NOT_PLOTTED = frozenset({"_pid", "_time_total_s", "_timestamp", "_training_iteration"})


class Round(list[dict[str, Any]]):
    """One report from each of `ranks`: every rank that reports, or one with `lockstep=False`."""

    def __init__(self, reports: Iterable[dict[str, Any]], ranks: Iterable[int]) -> None:
        super().__init__(reports)
        self.ranks = list(ranks)


class SGDCallback:
    """Override any of the methods. An exception in one stops the run, and `run` raises it."""

    def start_training(self, logdir: str, **info: Any) -> None:
        """`logdir` is the run's own folder."""

    def handle_result(self, results: Round, **info: Any) -> None:
        """Called with each round, including those that a restart repeats."""

    def finish_training(self, error: bool = False, **info: Any) -> None:
        """Called once the tasks have ended, however they did."""


class JsonLoggerCallback(SGDCallback):
    """Keeps an array of rounds in a file, by default in the run's folder.

    `workers_to_log` is a rank, a list of ranks, or None for all.
    """

    def __init__(
        self,
        logdir: str | os.PathLike[str] | None = None,
        filename: str = "results.json",
        workers_to_log: int | Iterable[int] | None = 0,
    ) -> None:
        self._logdir = None if logdir is None else Path(logdir)
        self._filename = filename
        self._ranks = None
        if workers_to_log is not None:
            ranks = workers_to_log if isinstance(workers_to_log, Iterable) else [workers_to_log]
            self._ranks = [_checked_rank("workers_to_log", rank) for rank in ranks]
            if not self._ranks:
                raise ValueError("workers_to_log is empty; give a rank, a list of them, or None")
        self.log_path: Path | None = None

    def start_training(self, logdir: str, **info: Any) -> None:
        self.log_path = Path(self._logdir or logdir, self._filename).absolute()
        self.log_path.parent.mkdir(parents=True, exist_ok=True)
        self.log_path.write_text("[]")

    def handle_result(self, results: Sequence[dict[str, Any]], **info: Any) -> None:
        assert self.log_path is not None
        reports = _reports_of(results, self._ranks)
        if not reports:
            return
        # Only the closing bracket is written over, so the file is whole after every round.
        with self.log_path.open("r+b") as file:
            is_first = file.seek(-1, os.SEEK_END) == 1
            file.write(f"{'' if is_first else ','}\n{json.dumps(reports)}]".encode())


class TBXLoggerCallback(SGDCallback):
    """Writes one rank's reports for TensorBoard, by default in the run's folder."""

    def __init__(
        self, logdir: str | os.PathLike[str] | None = None, worker_to_log: int = 0
    ) -> None:
        self._logdir = None if logdir is None else Path(logdir)
        self._rank = _checked_rank("worker_to_log", worker_to_log)
        self._file: _core.EventFile | None = None
        self.logdir = self._logdir

    def start_training(self, logdir: str, **info: Any) -> None:
        self.logdir = Path(self._logdir or logdir)
        self.logdir.mkdir(parents=True, exist_ok=True)
        self._file = _core.EventFile(self.logdir)

    def handle_result(self, results: Sequence[dict[str, Any]], **info: Any) -> None:
        assert self._file is not None
        for report in _reports_of(results, [self._rank]):
            plotted = {key: value for key, value in report.items() if key not in _NOT_PLOTTED}
            self._file.add(report["_training_iteration"], {"ray/sgd": _without_nan(plotted)})

    def finish_training(self, error: bool = False, **info: Any) -> None:
        self._file = None


def _checked_rank(name: str, rank: object) -> int:
    if not isinstance(rank, int) or isinstance(rank, bool):
        raise TypeError(f"{name} takes ranks, which are whole numbers, not {rank!r}")
    if rank < 0:
        raise ValueError(f"{name} takes ranks, which are 0 or more, not {rank}")
    return rank


def _reports_of(results: Sequence[dict[str, Any]], ranks: list[int] | None) -> list[dict[str, Any]]:
    if ranks is None:
        return list(results)
    # Another callback may pass on a plain list.
    present = results.ranks if isinstance(results, Round) else range(len(results))
    by_rank = dict(zip(present, results, strict=True))
    return [by_rank[rank] for rank in ranks if rank in by_rank]


def _without_nan(metrics: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _without_nan(value) if isinstance(value, dict) else value
        for key, value in metrics.items()
        if not (isinstance(value, float) and math.isnan(value))
    }

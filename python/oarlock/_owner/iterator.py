"""A `Trainer`'s run, round by round."""

import time
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from oarlock._errors import JobError
from oarlock._owner.checkpoints import RunCheckpoints
from oarlock._owner.run import Run
from oarlock.callbacks import Round

Result = TypeVar("Result")


class TrainingIterator(Iterator[Round], Generic[Result]):
    """Yields the rounds of a run that has started. A failure is raised from the iteration."""

    def __init__(self, run: Run, checkpoints: RunCheckpoints) -> None:
        self._run = run
        self._checkpoints = checkpoints
        self._finished = False
        self._results: list[Result] | None = None

    def __next__(self) -> Round:
        try:
            round_ = self._next_round()
        except StopIteration as error:
            raise JobError("the training function raised StopIteration") from error
        if round_ is None:
            raise StopIteration
        return round_

    def is_finished(self) -> bool:
        return self._finished

    def get_final_results(self, force: bool = False) -> list[Result] | None:
        """Each worker's result, or None while rounds remain. `force` waits, and skips those."""
        while force and self._next_round() is not None:
            pass
        return self._results

    def close(self) -> None:
        """Stops the run, if it is still going."""
        if not self._finished:
            self._finished = True
            try:
                self._run.close()
            finally:
                self._checkpoints.finish()

    def _next_round(self) -> Round | None:
        if self._finished:
            return None
        try:
            self._run.wait()
            if self._run.rounds:
                ranks, reports = self._run.rounds.popleft()
                if self._run.spec.detailed_metrics:
                    _add_dates(reports)
                return Round(reports, ranks)
            self._results = list(self._run.results().values())
        except BaseException:
            self.close()
            raise
        self.close()
        return None


def _add_dates(reports: list[dict[str, Any]]) -> None:
    date = time.strftime("%Y-%m-%d_%H-%M-%S")
    for report in reports:
        report.setdefault("_date", date)

"""A `Trainer`'s view of checkpoints: which to keep, which to start from, which a run left."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from oarlock import _core
from oarlock._owner.run import Run
from oarlock._owner.settings import Settings

GivenCheckpoint = Mapping[str, Any] | str | os.PathLike[str] | None


@dataclass(frozen=True)
class CheckpointStrategy:
    """Keeps the best `num_to_keep` checkpoints and the newest; None keeps all, and 0 none on disk.

    The score is a number in the saved state, or in the last report before the save.
    """

    num_to_keep: int | None = None
    checkpoint_score_attribute: str = "_timestamp"
    checkpoint_score_order: Literal["max", "min"] = "max"

    def __post_init__(self) -> None:
        count, attribute = self.num_to_keep, self.checkpoint_score_attribute
        if count is not None and type(count) is not int:
            raise TypeError(f"num_to_keep must be a whole number or None, not {count!r}")
        if count is not None and count < 0:
            raise ValueError(f"num_to_keep must be None (all), or 0 or more, not {count}")
        if not isinstance(attribute, str) or not attribute:
            raise TypeError(f"checkpoint_score_attribute must be a name, not {attribute!r}")
        if (order := self.checkpoint_score_order) not in ("max", "min"):
            raise ValueError(f"checkpoint_score_order must be 'max' or 'min', not {order!r}")


class RunCheckpoints:
    def __init__(self, given: GivenCheckpoint, strategy: CheckpointStrategy | None) -> None:
        if not isinstance(given, Mapping | str | os.PathLike | None):
            raise TypeError(f"checkpoint must be a dict, a path or a job's name, not {given!r}")
        if not isinstance(strategy, CheckpointStrategy | None):
            raise TypeError(f"checkpoint_strategy must be a CheckpointStrategy, not {strategy!r}")
        self._given = given
        self._strategy = strategy
        self._run: Run | None = None
        # The newest state that has been read, and from where.
        self._state: Any = dict(given) if isinstance(given, Mapping) else None
        self._state_path: Path | None = None

    def settings(self) -> Settings:
        settings: Settings = []
        if isinstance(self._given, str | os.PathLike):
            settings.append(("from-checkpoint", os.fspath(self._given)))
        if strategy := self._strategy:
            best = f"{strategy.checkpoint_score_attribute}:{strategy.checkpoint_score_order}"
            if strategy.num_to_keep is None:
                settings += [("keep", "all"), ("keep-best", best)]
            elif strategy.num_to_keep == 0:
                # A restart still needs one, until the run ends.
                settings += [("keep", "1"), ("keep-best", "_timestamp:max")]
            else:
                settings.append(("keep-best", f"{best}:{strategy.num_to_keep}"))
        return settings

    def attach(self, run: Run) -> None:
        self._run = run
        if isinstance(self._given, Mapping):
            written = _core.write_checkpoint(run.spec.call_folder / "given", self._state)
            run.spec.from_checkpoint, run.spec.trust = str(written), True

    def finish(self) -> None:
        """Called once the run has ended."""
        if self._run and self._strategy and self._strategy.num_to_keep == 0 and self.latest_path:
            self.latest_state()
            _core.remove_checkpoint(self.latest_path)
            self._run = None

    @property
    def latest_path(self) -> Path | None:
        return self._run.latest_checkpoint if self._run else None

    @property
    def best_path(self) -> Path | None:
        return self._run.best_checkpoint if self._run else None

    def latest_state(self) -> Any:
        path = self.latest_path
        if path is None and self._state is None and self._run and self._run.spec.from_checkpoint:
            path = Path(self._run.spec.from_checkpoint)
        if path is not None and path != self._state_path:
            # The run wrote it, or was allowed to start from it.
            self._state, self._state_path = _core.read_checkpoint(path, trust=True), path
        return self._state

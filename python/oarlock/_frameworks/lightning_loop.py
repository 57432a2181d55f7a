"""Gives Lightning's `fit` two points at which nothing is half done, and goes on from either.

They are after a batch with its validation, and after an epoch with its schedulers. No callback is
called at those, and from the points that have one Lightning skips or repeats some of that work.
"""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from oarlock import _core, _rank_state
from oarlock._frameworks import rank_files
from oarlock._frameworks.checks import this_job
from oarlock._frameworks.lightning_loaders import TrainingLoaders, module_of
from oarlock._frameworks.lightning_metrics import EpochMetrics
from oarlock._frameworks.patches import Patches

Method = Callable[..., Any]


class FitLoop:
    """Lasts for one call of `fit`."""

    def __init__(
        self,
        trainer: Any,
        patches: Patches,
        after_batch: Callable[[], None],
        after_epoch: Callable[[], None],
    ) -> None:
        self._trainer = trainer
        self._after_batch, self._after_epoch = after_batch, after_epoch
        self._loaders = TrainingLoaders(trainer, patches)
        self._metrics = EpochMetrics(trainer, patches)
        self._saved: rank_files.Saved | None = None
        self._is_within_resumed_epoch = False
        self._validation = trainer.fit_loop.epoch_loop.val_loop
        patches.wrap(trainer.fit_loop, "run", self._run)
        patches.wrap(trainer.fit_loop, "on_run_start", self._start)
        patches.wrap(trainer.fit_loop, "on_advance_end", self._end_epoch)
        patches.wrap(trainer.fit_loop.epoch_loop, "on_run_start", self._start_epoch)
        patches.wrap(trainer.fit_loop.epoch_loop, "on_advance_end", self._end_batch)
        patches.wrap(self._validation, "on_run_end", self._end_validation)

    def read(self, folder: Path) -> None:
        self._saved = self._loaders.saved = rank_files.read(folder)

    def save(self, folder: Path) -> None:
        trainer = self._trainer
        if "deepspeed" in type(trainer.strategy).__name__.lower():
            _core.keep_number_of_ranks()
        state = {
            "is_within_epoch": self._loaders.is_epoch_open,
            "loaders": self._loaders.describe(),
            "metrics": self._metrics.describe(),
            "stopped_in": this_job() if trainer.should_stop else None,
        }
        rank_files.write(folder, state)

    def _run(self, original: Method) -> None:
        fit_loop = self._trainer.fit_loop
        fit_loop.setup_data()
        if self._saved is not None and fit_loop.skip:
            # The last save was before the end of training, where averaged weights take their place.
            fit_loop.on_run_start()
            fit_loop.on_run_end()
            return
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "You're resuming from a checkpoint that ended")
            original()

    def _start(self, original: Method) -> None:
        trainer, saved = self._trainer, self._saved
        original()
        self._loaders.resume()
        if saved is None:
            return
        self._metrics.resume(saved.own and saved.own["metrics"], saved.first["metrics"])
        trainer.should_stop |= saved.first["stopped_in"] == this_job()
        # While this is set, Lightning leaves out the step of a plateau scheduler.
        trainer.fit_loop._restarting = False
        if saved.first["is_within_epoch"]:
            self._is_within_resumed_epoch = True
            self._prepare_resumed_epoch(saved)
        else:
            trainer.fit_loop.epoch_loop.restarting = False
            trainer.fit_loop.epoch_loop.reset_restart_stage()
        _rank_state.loaded.restore_generators()

    def _prepare_resumed_epoch(self, saved: rank_files.Saved) -> None:
        trainer = self._trainer
        done = self._loaders.batches_done()
        if done is not None:
            progress = trainer.fit_loop.epoch_loop.batch_progress.current
            progress.reset()
            progress.increment_by(min(done, trainer.fit_loop.max_batches))
        # These set an epoch up in a way that no checkpoint has, and can do so twice.
        callbacks = module_of(trainer, "callbacks")
        kinds = (
            callbacks.GradientAccumulationScheduler,
            callbacks.StochasticWeightAveraging,
            callbacks.ProgressBar,
        )
        for callback in trainer.callbacks:
            if isinstance(callback, kinds):
                callback.on_train_epoch_start(trainer, trainer.lightning_module)

    def _start_epoch(self, original: Method, fetcher: Any) -> None:
        epoch_loop = self._trainer.fit_loop.epoch_loop
        original(fetcher)
        if self._is_within_resumed_epoch:
            self._is_within_resumed_epoch = False
            epoch_loop.restarting = False
            _rank_state.loaded.restore_generators()
        self._loaders.is_epoch_open = True
        iter(fetcher)
        fetcher.fetched += epoch_loop.batch_progress.current.ready

    def _end_batch(self, original: Method, fetcher: Any) -> None:
        original(fetcher)
        self._after_batch()

    def _end_epoch(self, original: Method) -> None:
        self._loaders.end_epoch()
        original()
        self._metrics.end_epoch()
        self._after_epoch()

    def _end_validation(self, original: Method) -> Any:
        # Lightning keeps its iterators, and a checkpoint would take their passes for unfinished.
        if (iterators := self._validation._combined_loader._iterator) is not None:
            iterators.reset()
        return original()

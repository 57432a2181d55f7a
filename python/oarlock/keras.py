"""Reports, checkpoints and preemption for Keras's `fit`, on any backend."""

from typing import Any

from keras import Variable
from keras.callbacks import Callback

import oarlock
from oarlock import _core
from oarlock._callback_checks import this_job


class OarlockCallback(Callback):  # type: ignore[misc]
    """Resumes `fit`, reports and saves after each epoch, and saves and exits when told to stop."""

    _has_served_a_fit = False

    def on_train_begin(self, logs: Any = None) -> None:
        if OarlockCallback._has_served_a_fit:
            raise ValueError(
                "a job's checkpoints follow one call of fit(); leave the callback out of any other"
            )
        OarlockCallback._has_served_a_fit = True
        model = self.model
        if not model.built:
            raise ValueError(
                "a model must be built before fit() for a restart to load its weights; "
                "start it with keras.Input, or call it on a batch"
            )
        self._has_trained = False
        if state := oarlock.load_checkpoint():
            self._resume(state)
        self._note_start_of_epoch()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    # A hook at the end of the batch would make Keras wait for the device at every step.
    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if oarlock.should_stop():
            # The epoch will begin again, and a scheduler will then change the rate again.
            self._start_of_data.go_back()
            if self._first_rate is not None:
                self.model.optimizer.learning_rate = self._first_rate
            self._save(next_epoch=self._epoch)
            raise SystemExit

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        oarlock.report({**(logs or {}), "epoch": epoch})
        _core.end_used_up_epochs()
        self._note_start_of_epoch()
        self._has_trained = True
        if epoch + 1 < self.params["epochs"] and not self.model.stop_training:
            self._save(next_epoch=epoch + 1)

    def on_train_end(self, logs: Any = None) -> None:
        # The last epoch's save comes after EarlyStopping has put the best weights back.
        if self._has_trained:
            self._save(next_epoch=self._epoch + 1)

    def _note_start_of_epoch(self) -> None:
        self._start_of_data = _core.Bookmark()
        rate = getattr(self.model.optimizer, "learning_rate", None)
        self._first_rate = rate.numpy() if isinstance(rate, Variable) else None

    def _resume(self, state: dict[str, Any]) -> None:
        model = self.model
        if model.optimizer is not None and not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        variables = self._variables()
        if [tuple(one.shape) for one in variables] != [one.shape for one in state["variables"]]:
            raise oarlock.CheckpointError(
                "the checkpoint is of another model or optimizer: its variables differ in shape"
            )
        for variable, value in zip(variables, state["variables"], strict=True):
            variable.assign(value)
        has_ended = state["stopped_in"] == this_job()
        # Keras has no public way; its own BackupAndRestore sets this too.
        model._initial_epoch = self.params["epochs"] if has_ended else state["epoch"]

    def _variables(self) -> list[Any]:
        model = self.model
        of_optimizer = [] if model.optimizer is None else model.optimizer.variables
        return [*model.trainable_variables, *model.non_trainable_variables, *of_optimizer]

    def _save(self, next_epoch: int) -> None:
        # On every rank, since reading a distributed variable may be a collective.
        values = [variable.numpy() for variable in self._variables()]
        stopped_in = this_job() if self.model.stop_training else None
        oarlock.save_checkpoint(epoch=next_epoch, variables=values, stopped_in=stopped_in)

"""Reports, checkpoints and preemption for Keras's `fit`, on any backend."""

from typing import Any

from keras.callbacks import Callback

import oarlock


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
        state = oarlock.load_checkpoint()
        if state is None:
            return
        if model.optimizer is not None and not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        variables = self._variables()
        if [tuple(one.shape) for one in variables] != [one.shape for one in state["variables"]]:
            raise oarlock.CheckpointError(
                "the checkpoint is of another model or optimizer: its variables differ in shape"
            )
        for variable, value in zip(variables, state["variables"], strict=True):
            variable.assign(value)
        # Keras has no public way; its own BackupAndRestore sets this too.
        model._initial_epoch = state["epoch"]

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    # A hook at the end of the batch would make Keras wait for the device at every step.
    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if oarlock.should_stop():
            self._save(next_epoch=self._epoch)
            raise SystemExit

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        oarlock.report({**(logs or {}), "epoch": epoch})
        self._save(next_epoch=epoch + 1)

    def _variables(self) -> list[Any]:
        model = self.model
        of_optimizer = [] if model.optimizer is None else model.optimizer.variables
        return [*model.trainable_variables, *model.non_trainable_variables, *of_optimizer]

    def _save(self, next_epoch: int) -> None:
        # On every rank, since reading a distributed variable may be a collective.
        values = [variable.numpy() for variable in self._variables()]
        oarlock.save_checkpoint(epoch=next_epoch, variables=values)

"""Reports, checkpoints and preemption for Keras's `fit`, on any backend."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras.src.trainers.epoch_iterator import EpochIterator

import oarlock
from oarlock import _core, _rank_state
from oarlock._frameworks import checks, keras_state
from oarlock._frameworks.keras_data import FitData, Step
from oarlock._frameworks.patches import Patches

# The callback whose epoch has begun, until Keras asks for that epoch's steps.
_awaiting_steps: "list[OarlockCallback]" = []


class OarlockCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Resumes `fit`, reports and saves after each epoch, and saves and exits when told to stop.

    With `save_every_n_steps` it saves within epochs too.
    """

    def __init__(self, *, save_every_n_steps: int | None = None) -> None:
        super().__init__()
        checks.check_interval(save_every_n_steps)
        self._save_every = save_every_n_steps

    def _begin(self, callbacks: Any) -> None:
        """Each of these three is called after the hooks of all the callbacks."""
        model = self.model
        checks.check_first_run()
        checks.check_one_gang(
            _ranks_that_train(self._model),
            "use keras.distribution, or on TensorFlow a loop of your own under a strategy",
        )
        if not model.built:
            raise ValueError(
                "a model must be built before fit() for a restart to load its weights; "
                "start it with keras.Input, or call it on a batch"
            )
        self._others = keras_state.CallbackStates(
            [one for one in callbacks.callbacks if one is not self]
        )
        self._data: FitData | None = None
        self._step = 0
        # The values of a resumed epoch's metrics, until its first step.
        self._metrics: list[Any] | None = None
        self._patches = patches = Patches()
        patches.wrap(callbacks, "on_epoch_begin", self._begin_epoch)
        patches.wrap(callbacks, "on_epoch_end", self._end_epoch)
        self._resumed = state = oarlock.load_checkpoint()
        if state is None:
            return
        self._restore(state)
        self._step = state.get("step", 0)
        model.stop_training = state["stopped_in"] == checks.this_job()
        # Keras has no public way; its own BackupAndRestore sets this too.
        model._initial_epoch = self.params["epochs"] if model.stop_training else state["epoch"]

    def _begin_epoch(self, original: Callable[..., None], epoch: int, logs: Any = None) -> None:
        original(epoch, logs)
        self._epoch = epoch
        self.model._initial_epoch = None
        _awaiting_steps[:] = [self]

    def _end_epoch(self, original: Callable[..., None], epoch: int, logs: Any = None) -> None:
        original(epoch, logs)
        assert self._data is not None
        self._data.end_epoch()
        # Later callbacks have added to the same dict.
        logs = self._logged
        oarlock.report({**logs, "epoch": epoch})
        scores = {name: one for name, one in logs.items() if isinstance(one, int | float)}
        self._save(scores, epoch + 1, 0, self._data.describe())
        if oarlock.should_stop():
            raise SystemExit

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._logged = {} if logs is None else logs

    def on_train_end(self, logs: Any = None) -> None:
        self._patches.undo()
        checks.note_run()
        self.model._initial_epoch = None
        if self._data is not None:
            self._data.close()

    def _steps(self, epochs: Any, steps_of: Callable[[Any], Iterator[Step]]) -> Iterator[Step]:
        skipped = 0
        if self._data is None:
            self._data = FitData(epochs, steps_of)
            if self._data.obstacle and self._save_every:
                raise ValueError(
                    f"a restart could not go on within an epoch, since {self._data.obstacle}; "
                    "change that, or leave out save_every_n_steps"
                )
            skipped = self._resume_epoch(self._data)
        saved_at = self._step
        for first, last, batches in self._data.steps(skipped):
            if self._metrics is not None:
                batches = self._restore_metrics(self._metrics, self._data.take(batches))
            stopping = oarlock.should_stop()
            every = self._save_every
            is_due = every is not None and self._step // every > saved_at // every
            if stopping and (first == skipped or self._data.obstacle):
                # The newest checkpoint is as near as a restart can get.
                raise SystemExit
            # Only these show that the epoch has another step. If not, its end saves.
            if (stopping or is_due) and (taken := self._data.take(batches)):
                self._save({}, self._epoch, first, self._data.describe_within_epoch())
                if stopping:
                    raise SystemExit
                saved_at, batches = self._step, iter(taken)
            yield first, last, batches
            self._step += last - first + 1

    def _resume_epoch(self, data: FitData) -> int:
        """Returns how many of its batches the checkpoint has had."""
        state, self._resumed = self._resumed, None
        if state is None or "ranks" not in state:
            return 0
        own = state["own"] or state["first"]
        if state["batch"] > 0:
            if state["ranks"] != oarlock.world_size() and not data.reads_a_shard:
                raise oarlock.CheckpointError(
                    f"the checkpoint is from the middle of an epoch of {state['ranks']} ranks, "
                    "whose data cannot be divided anew; resume with as many"
                )
            # The callbacks have begun the epoch a second time.
            self._restore(state)
            self._metrics = own["metrics"]
            _rank_state.loaded.restore_generators()
        data.resume(own["data"], state["batch"])
        return int(state["batch"])

    def _restore_metrics(self, values: list[Any], batches: list[Any]) -> Iterator[Any]:
        model, self._metrics = self.model, None
        if len(model.metrics_variables) != len(values):
            # On TensorFlow, the first step would make them.
            model._symbolic_build(data_batch=batches[0])
        keras_state.assign(model.metrics_variables, values)
        return iter(batches)

    def _restore(self, state: dict[str, Any]) -> None:
        keras_state.restore_variables(self.model, state)
        self._others.restore(state.get("callbacks", {}))

    def _save(self, scores: dict[str, Any], epoch: int, batch: int, data: dict[str, Any]) -> None:
        model = self.model
        assert self._data is not None
        if batch > 0 and not self._data.reads_a_shard:
            _core.keep_number_of_ranks()
        own = {"data": data, "metrics": keras_state.values_of(model.metrics_variables)}
        common = {
            **keras_state.describe_variables(model),
            "epoch": epoch,
            "step": self._step,
            "batch": batch,
            "ranks": oarlock.world_size(),
            # For a rank that a gang has grown by.
            "first": copy.deepcopy(own),
            "callbacks": self._others.describe(),
            "stopped_in": checks.this_job() if model.stop_training else None,
        }
        state = scores | common if oarlock.world_rank() == 0 else {}
        oarlock.save_checkpoint(**state, own=oarlock.per_rank(own))
        checks.note_run()


def _ranks_that_train(model: Any) -> int:
    if keras.config.backend() == "tensorflow":
        is_together = model.distribute_strategy.num_replicas_in_sync >= oarlock.world_size()
        is_together &= getattr(model.distribute_strategy, "cluster_resolver", None) is not None
    else:
        modules = model.modules() if keras.config.backend() == "torch" else []
        is_together = keras.distribution.distribution() is not None or any(
            type(module).__name__ == "DistributedDataParallel" for module in modules
        )
    if keras.config.backend() == "jax":
        import jax

        is_together &= jax.process_count() == oarlock.world_size()
    return oarlock.world_size() if is_together else 1


def _follow_fits() -> None:
    """A callback is given neither the other callbacks nor the data."""
    begin, steps_of = keras.callbacks.CallbackList.on_train_begin, EpochIterator._enumerate_iterator

    @functools.wraps(begin)
    def begin_training(callbacks: Any, logs: Any = None) -> None:
        begin(callbacks, logs)
        for callback in callbacks.callbacks:
            if isinstance(callback, OarlockCallback):
                callback._begin(callbacks)

    @functools.wraps(steps_of)
    def steps(epochs: Any) -> Any:
        return (
            _awaiting_steps.pop()._steps(epochs, steps_of) if _awaiting_steps else steps_of(epochs)
        )

    keras.callbacks.CallbackList.on_train_begin = begin_training
    EpochIterator._enumerate_iterator = steps


_follow_fits()

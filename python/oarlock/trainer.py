"""Runs one training function on a gang of workers."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from oarlock import _core
from oarlock._backends import TensorflowConfig, TorchConfig
from oarlock._owner.checkpoints import CheckpointStrategy, GivenCheckpoint, RunCheckpoints
from oarlock._owner.iterator import Result, TrainingIterator
from oarlock._owner.job import Job
from oarlock._owner.run import Call, Run, accepts
from oarlock._owner.settings import Settings, settings_from, text_of, with_defaults
from oarlock._pickling import Parcel, pack
from oarlock.callbacks import SGDCallback

if TYPE_CHECKING:
    from oarlock.data._delivery import Given

__all__ = ["CheckpointStrategy", "Trainer", "TrainingIterator"]

Backend = TorchConfig | TensorflowConfig
TrainingFunction = Callable[[], Result] | Callable[[Any], Result]

_BACKENDS: dict[str, Backend] = {"torch": TorchConfig(), "tensorflow": TensorflowConfig()}
_CALLBACK_METHODS = ("start_training", "handle_result", "finish_training")
_DETAILED_METRICS = "SGD_RESULT_ENABLE_DETAILED_AUTOFILLED_METRICS"
_LARGEST_COUNT = 2**31 - 1


class Trainer:
    """A gang of workers, reserved from `start` to `shutdown`, or for a `with` block.

    A worker takes one CPU, and one GPU with `use_gpu`; `resources_per_worker` overrides "CPU" and
    "GPU". A fault restarts the gang from its newest checkpoint, `max_retries` times in a run (-1
    for no limit), or by default until three restarts in a row have saved nothing. An exception does
    so only with `retry_exceptions`. Other keywords are the options of `oarlock run`.
    """

    def __init__(
        self,
        backend: str | Backend,
        num_workers: int = 1,
        use_gpu: bool = False,
        resources_per_worker: Mapping[str, float] | None = None,
        logdir: str | os.PathLike[str] | None = None,
        max_retries: int | None = None,
        *,
        retry_exceptions: bool = False,
        lockstep: bool = True,
        **options: object,
    ) -> None:
        config = _backend_named(backend)
        _check_count("num_workers", num_workers, least=1)
        if max_retries is not None:
            _check_count("max_retries", max_retries, least=-1)
        _check_switches(use_gpu=use_gpu, retry_exceptions=retry_exceptions, lockstep=lockstep)
        if not isinstance(logdir, str | os.PathLike | None):
            raise TypeError(f"logdir must be a path or None, not {logdir!r}")

        self._settings = [("workers", str(num_workers)), *_resources(resources_per_worker, use_gpu)]
        self._process_group = None
        if isinstance(config, TorchConfig):
            name = config.backend or ("nccl" if use_gpu else "gloo")
            self._process_group = dataclasses.replace(config, backend=name)
            if config.backend is None and not use_gpu and options.get("collectives") is None:
                self._settings.append(("collectives", "shm"))
        else:
            self._settings.append(("gpu-visibility", "task"))
        self._settings += settings_from(options, withheld=["resource"])
        _core.check_settings(with_defaults(self._settings))

        self._logdir = None if logdir is None else Path(logdir).expanduser().absolute()
        self._max_retries = _LARGEST_COUNT if max_retries == -1 else max_retries
        self._retry_exceptions = retry_exceptions
        self._lockstep = lockstep
        self._job: Job | None = None
        self._hook: Parcel | None = None
        self._iterator: TrainingIterator[Any] | None = None
        self._checkpoints = RunCheckpoints(None, None)
        self._run_folder: Path | None = None

    def start(self, initialization_hook: Callable[[], object] | None = None) -> None:
        """Returns once the workers are reserved. Each task calls the hook before anything else."""
        if self._is_started:
            raise RuntimeError("this Trainer is already started; call shutdown() first")
        self._hook = None
        if initialization_hook is not None:
            if not accepts(initialization_hook, "initialization_hook", 0):
                raise ValueError("initialization_hook must take no arguments")
            self._hook = pack(initialization_hook, "initialization_hook")
        title = f"Trainer {'torch' if self._process_group else 'tensorflow'}"
        self._job = Job(self._settings, title, self._logdir)

    def run(
        self,
        train_func: TrainingFunction[Result],
        config: object = None,
        callbacks: Iterable[SGDCallback] | None = None,
        dataset: "Given | None" = None,
        *,
        checkpoint: GivenCheckpoint = None,
        checkpoint_strategy: CheckpointStrategy | None = None,
        lockstep: bool | None = None,
    ) -> list[Result]:
        """Calls the function on each worker, and returns their results in rank order.

        It takes no argument, or its own copy of `config`. `dataset` is one, or a dict of them, for
        `get_dataset_shard`. `checkpoint` is a state, a checkpoint's path or a job's name. A
        worker's exception is raised here as its own class, and any other failure as JobError.
        That, an interrupt or a callback's exception ends only this run.
        """
        callbacks = _checked_callbacks(callbacks)
        run, iterator = self._prepare(
            train_func, config, dataset, checkpoint, checkpoint_strategy, lockstep
        )
        results: list[Result] | None = None
        with contextlib.ExitStack() as finishing:
            try:
                for callback in callbacks:
                    callback.start_training(logdir=str(run.spec.folder))
                    finishing.callback(
                        lambda started: started.finish_training(error=results is None), callback
                    )
                run.start()
                for reports in iterator:
                    for callback in callbacks:
                        callback.handle_result(reports)
                results = iterator.get_final_results()
            finally:
                iterator.close()
        if results is None:
            raise RuntimeError("the run was stopped by another call to this Trainer")
        return results

    def run_iterator(
        self,
        train_func: TrainingFunction[Result],
        config: object = None,
        dataset: "Given | None" = None,
        *,
        checkpoint: GivenCheckpoint = None,
        checkpoint_strategy: CheckpointStrategy | None = None,
        lockstep: bool | None = None,
    ) -> TrainingIterator[Result]:
        """Starts a run as `run` does, and yields its rounds. The next run stops it."""
        run, iterator = self._prepare(
            train_func, config, dataset, checkpoint, checkpoint_strategy, lockstep
        )
        run.start()
        return iterator

    def shutdown(self) -> None:
        """Ends the job and frees what it reserved. `start` then begins another."""
        try:
            if self._iterator is not None:
                self._iterator.close()
        finally:
            if self._job is not None:
                self._job.close()

    def __enter__(self) -> Self:
        if not self._is_started:
            self.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self.shutdown()

    @property
    def name(self) -> str | None:
        """The job's name, for `oarlock jobs`."""
        return self._job.handle.name if self._job else None

    @property
    def tensorboard_url(self) -> str | None:
        return self._job.events.tensorboard_url if self._job else None

    @property
    def logdir(self) -> Path | None:
        """Holds run_001, run_002 and so on. By default it is in the job's folder."""
        return self._logdir or (self._job.handle.logdir if self._job else None)

    @property
    def latest_run_dir(self) -> Path | None:
        return self._run_folder

    @property
    def latest_checkpoint_dir(self) -> Path | None:
        """The folder of all the latest run's checkpoints."""
        return self._run_folder / "checkpoints" if self._run_folder else None

    @property
    def latest_checkpoint(self) -> Any:
        """What the latest run saved last, or else started from, as `read_checkpoint` gives it."""
        return self._checkpoints.latest_state()

    @property
    def latest_checkpoint_path(self) -> Path | None:
        return self._checkpoints.latest_path

    @property
    def best_checkpoint_path(self) -> Path | None:
        """Known once the run has ended. With no `checkpoint_strategy`, the newest is the best."""
        return self._checkpoints.best_path

    @property
    def _is_started(self) -> bool:
        return self._job is not None and self._job.close.alive and not self._job.events.have_ended

    def _prepare(
        self,
        function: TrainingFunction[Result],
        config: object,
        dataset: "Given | None",
        checkpoint: GivenCheckpoint,
        strategy: CheckpointStrategy | None,
        lockstep: bool | None,
    ) -> tuple[Run, TrainingIterator[Result]]:
        if self._job is None or not self._is_started:
            raise RuntimeError("this Trainer is not started; call start(), or use a `with` block")
        lockstep = self._lockstep if lockstep is None else lockstep
        _check_switches(lockstep=lockstep)
        if strategy is None and dict(self._settings).keys().isdisjoint({"keep", "keep-best"}):
            strategy = CheckpointStrategy()
        checkpoints = RunCheckpoints(checkpoint, strategy)
        argument = None
        if accepts(function, "train_func", 1):
            argument = pack({} if config is None else config, "config")
        elif not accepts(function, "train_func", 0):
            raise ValueError("train_func must take no argument, or one, which is given `config`")
        call = Call(
            pack(function, "train_func"), argument, self._hook, self._process_group, dataset
        )

        if self._iterator is not None:
            self._iterator.close()
        run = Run(self._job, call, checkpoints.settings())
        checkpoints.attach(run)
        run.spec.delivery = "rounds" if lockstep else "each"
        run.spec.max_retries = self._max_retries
        run.spec.retry_exceptions = self._retry_exceptions
        run.spec.detailed_metrics = os.environ.get(_DETAILED_METRICS, "0") not in ("", "0")
        self._checkpoints, self._run_folder = checkpoints, run.spec.folder
        self._iterator = TrainingIterator(run, checkpoints)
        return run, self._iterator


def _backend_named(backend: str | Backend) -> Backend:
    if isinstance(backend, Backend):
        return backend
    allowed = "backend must be 'torch', 'tensorflow', a TorchConfig or a TensorflowConfig"
    if not isinstance(backend, str):
        raise TypeError(f"{allowed}, not {backend!r}")
    if backend not in _BACKENDS:
        raise ValueError(f"{allowed}, not {backend!r}")
    return _BACKENDS[backend]


def _resources(wanted: Mapping[str, float] | None, use_gpu: bool) -> Settings:
    if not isinstance(wanted, Mapping | None):
        raise TypeError(f"resources_per_worker must be a dict such as {{'CPU': 2}}, not {wanted!r}")
    amounts = {"CPU": 1, "GPU": int(use_gpu), **(wanted or {})}
    texts = {key: text_of(f"resources_per_worker[{key!r}]", item) for key, item in amounts.items()}
    settings = [("cpus", texts.pop("CPU")), ("gpus", texts.pop("GPU"))]
    if (amounts["GPU"] not in (0, "0")) != use_gpu:
        raise ValueError(
            f"resources_per_worker asks for {amounts['GPU']} GPUs, but use_gpu is {use_gpu}; "
            "ask for more than 0 with use_gpu=True, and for none without"
        )
    if "memory" in texts:
        settings.append(("memory", f"{texts.pop('memory')}B"))
    return settings + [("resource", f"{key}={text}") for key, text in texts.items()]


def _check_count(name: str, value: int, least: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not least <= value <= _LARGEST_COUNT:
        raise ValueError(f"{name} must be from {least} to {_LARGEST_COUNT}, not {value}")


def _check_switches(**switches: bool) -> None:
    for name, value in switches.items():
        if not isinstance(value, bool):
            raise TypeError(f"{name} must be True or False, not {value!r}")


def _checked_callbacks(callbacks: Iterable[SGDCallback] | None) -> list[SGDCallback]:
    if not isinstance(callbacks, Iterable | None):
        raise TypeError(f"callbacks must be a list, not {callbacks!r}")
    checked = list(callbacks or ())
    for callback in checked:
        if isinstance(callback, type) or not all(hasattr(callback, m) for m in _CALLBACK_METHODS):
            raise TypeError(
                f"each callback must be an object with the methods {', '.join(_CALLBACK_METHODS)}, "
                f"as an SGDCallback is, not {callback!r}"
            )
    return checked

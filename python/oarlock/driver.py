"""Runs one function in every task of a cluster of named roles."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

from oarlock._owner.job import Job
from oarlock._owner.run import Call, Run, accepts
from oarlock._owner.settings import settings_from, text_of
from oarlock._pickling import pack

if TYPE_CHECKING:
    from oarlock.data._delivery import Given

_REQUIRED_KEYS = ("cores", "memory", "instances")


class Driver:
    """A reserved cluster, from `Driver.build`. It lasts until `shutdown`, or this process's end."""

    def __init__(self, job: Job) -> None:
        self._job = job

    @classmethod
    def build(
        cls,
        resources: Mapping[str, Mapping[str, float | str]],
        event_log: str | os.PathLike[str] | None = None,
        resources_reserved_timeout: float | None = None,
        *,
        resources_allocation_timeout: float | None = None,
        **options: object,
    ) -> Self:
        """Returns once every task has its place, and raises JobError after the timeout, in seconds.

        `resources` gives each role's `instances`, and for each of those `cores`, `memory` in GiB,
        and optionally `gpu`. With `event_log`, TensorBoard serves that folder. Other keywords are
        the options of `oarlock run`.
        """
        if not isinstance(resources, Mapping):
            raise TypeError(f"resources must be a dict of roles, not {resources!r}")
        if not resources:
            raise ValueError("resources is empty; give at least one role, such as 'worker'")
        timeouts = {resources_reserved_timeout, resources_allocation_timeout} - {None}
        if len(timeouts) > 1:
            raise ValueError(
                "resources_reserved_timeout and resources_allocation_timeout are one setting; "
                "give only one"
            )
        own = {"event_log": event_log, "reserve_timeout": next(iter(timeouts), None)}
        settings = [("role", _describe_role(name, wanted)) for name, wanted in resources.items()]
        settings += settings_from(own | options)
        return cls(Job(settings, f"Driver {', '.join(resources)}", logdir=None))

    @property
    def name(self) -> str:
        """The job's name, for `oarlock jobs`."""
        return self._job.handle.name

    @property
    def tensorboard_url(self) -> str | None:
        return self._job.events.tensorboard_url

    def start(
        self,
        model_process: Callable[[Any], object],
        args: object = None,
        dataset: "Given | None" = None,
    ) -> dict[str, Any]:
        """Calls `model_process(args)` in every task, and waits until training is over.

        Returns each task's result by name, with None for a server that had to be stopped. A failure
        is raised, and is not retried. `dataset` is one, or a dict of them, for `get_dataset_shard`.
        """
        if not self._job.close.alive:
            raise RuntimeError("this Driver has been shut down; build another")
        if not accepts(model_process, "model_process", 1):
            raise ValueError("model_process must take one argument, which is given `args`")
        call = Call(pack(model_process, "model_process"), pack(args, "args"), dataset=dataset)
        run = Run(self._job, call, [])
        run.spec.delivery = "none"
        run.spec.max_retries = 0
        try:
            run.start()
            run.wait()
            return run.results()
        finally:
            run.close()

    def shutdown(self) -> None:
        """Ends the job, with its TensorBoard, and frees what it reserved."""
        self._job.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.shutdown()


def _describe_role(name: str, wanted: Mapping[str, float | str]) -> str:
    if not isinstance(name, str) or not isinstance(wanted, Mapping):
        raise TypeError(f"resources must map a role's name to a dict, not {name!r} to {wanted!r}")
    if not set(_REQUIRED_KEYS) <= wanted.keys() <= {*_REQUIRED_KEYS, "gpu"}:
        raise ValueError(
            f"resources[{name!r}] must have the keys {', '.join(_REQUIRED_KEYS)}, and may have "
            f"gpu; it has {', '.join(map(str, wanted)) or 'none'}"
        )
    texts = {key: text_of(f"resources[{name!r}][{key!r}]", value) for key, value in wanted.items()}
    role = f"{name}={texts['instances']},cpus={texts['cores']},gpus={texts.get('gpu', 0)}"
    return role if wanted["memory"] in (0, "0") else f"{role},memory={texts['memory']}G"

"""One call of a function in every task of a job."""

import collections
import contextlib
import inspect
import pickle
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oarlock import _call
from oarlock._backends import TorchConfig
from oarlock._errors import JobError
from oarlock._owner.job import Job
from oarlock._owner.preemption import PreemptionRelay
from oarlock._owner.settings import Settings
from oarlock._owner.sources import leading_sources
from oarlock._pickling import Parcel, load_reply

if TYPE_CHECKING:
    from oarlock.data._delivery import Given


@dataclass(frozen=True)
class Call:
    function: Parcel
    argument: Parcel | None
    hook: Parcel | None = None
    process_group: TorchConfig | None = None
    dataset: "Given | None" = None


def accepts(function: Callable[..., object], name: str, count: int) -> bool:
    """Whether it can be called with `count` arguments. Refuses what a task could not run."""
    if not callable(function):
        raise TypeError(f"{name} must be a function, not {function!r}")
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise TypeError(f"{name} must be a plain function: calling this one would not run its body")
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:
        # Some built-in functions do not say.
        pass
    return True


class Run:
    """Made ready to start, so that `spec` can still be changed."""

    def __init__(self, job: Job, call: Call, settings: Settings) -> None:
        self.rounds: collections.deque[tuple[list[int], list[dict[str, Any]]]] = collections.deque()
        self.latest_checkpoint: Path | None = None
        self.best_checkpoint: Path | None = None
        self._job = job
        # There once the run has started.
        self._relay: PreemptionRelay | None = None
        self._ending: dict[str, Any] | None = None
        self.spec = job.handle.plan_run(settings)
        if call.dataset is not None:
            # It needs NumPy, which a run with no dataset does not.
            from oarlock.data._delivery import send

            try:
                send(call.dataset, self.spec)
            except BaseException:
                self.close()
                raise

        # In the order in which a task loads them, which numbers their definitions.
        parts = {
            _call.HOOK_FILE: call.hook,
            _call.FUNCTION_FILE: call.function,
            _call.ARGUMENT_FILE: call.argument,
        }
        parcels = {name: parcel for name, parcel in parts.items() if parcel is not None}
        self._definitions = [item for parcel in parcels.values() for item in parcel.definitions]
        code = [piece for parcel in parcels.values() for piece in parcel.code]
        setup = _call.Setup(_call.Surroundings.of_caller(code), call.process_group)
        (self.spec.call_folder / _call.SETUP_FILE).write_bytes(pickle.dumps(setup))
        for name, parcel in parcels.items():
            parcel.write(self.spec.call_folder / name)

        sources = leading_sources(
            setup,
            [call.hook] if call.hook else [],
            [parcel for parcel in (call.function, call.argument) if parcel],
            reads_data=call.dataset is not None,
        )
        names = [function.__qualname__ for function in call.function.functions[:1]]
        self.spec.describe_function(" ".join([*sys.argv[:1], *names]), sources, sys.argv[1:])

    @property
    def has_ended(self) -> bool:
        return self._ending is not None

    def start(self) -> None:
        self._job.events.listener = self._hear
        self._relay = PreemptionRelay(self._job)
        self._job.handle.start_run(self.spec)

    def wait(self) -> None:
        """Returns when there is a round to take, or the run has ended."""
        self._job.events.follow_until(lambda: self.rounds or self.has_ended)

    def results(self) -> dict[str, Any]:
        """Each task's result, in rank order, once the run has ended. Raises if it failed."""
        assert self._ending is not None
        outcome, report = self._ending["outcome"], self._ending["report"].strip()
        if outcome["state"] == "succeeded":
            return {task: self._reply(task, "result") for task in outcome["tasks"]}
        if outcome["state"] != "failed":
            run = f"run {self.spec.number} of job {self._job.handle.name}"
            raise JobError(f"{run} was {outcome['state']}")
        cause = outcome["failure"]["cause"]
        raised = cause["kind"] in ("error", "lost_peer") and self._reply(cause["task"], "raised")
        if raised:
            raise raised.rebuild(self._definitions) from JobError(report)
        raise JobError(report)

    def close(self) -> None:
        """Stops the run if it is still going, and removes the call and its replies."""
        events = self._job.events
        if self._relay is not None:
            with contextlib.closing(self._relay):
                events.stop_and_follow(self._job.handle.cancel_run, lambda: self.has_ended)
        if events.listener == self._hear:
            events.listener = None
        self.rounds.clear()
        shutil.rmtree(self.spec.call_folder, ignore_errors=True)

    def _hear(self, kind: str, content: Any) -> None:
        if kind == "round":
            self.rounds.append(content)
        elif kind == "checkpoint":
            self.latest_checkpoint = Path(content["path"])
        elif kind == "run_ended":
            if best := content["outcome"]["best_checkpoint"]:
                self.best_checkpoint = Path(best)
            self._ending = content

    def _reply(self, task: str, kind: _call.ReplyKind) -> Any:
        """None from a task that left none, such as a server that was stopped."""
        assert self._ending is not None
        attempt = self._ending["outcome"]["attempt"]
        path = _call.reply_file(self.spec.call_folder, attempt, task, kind)
        if not path.exists():
            return None
        with path.open("rb") as file:
            return load_reply(file, self._definitions)

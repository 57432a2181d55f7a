"""The handle that torch.distributed returns for a collective."""

import threading
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from oarlock import _core

# Tensors with gaps or in another order, each with the plain copy that the collective writes.
StandIns = Sequence[tuple[torch.Tensor, torch.Tensor]]

_settling = threading.Lock()


class Work(dist.Work):  # type: ignore[misc]
    # How many calls the group had taken, this one included, and how many when its future was made.
    number = 0
    number_at_future = 0
    _done = False
    _error: Exception | None = None
    _future: Any = None
    _trigger: Any = None

    def __init__(
        self,
        queue: Any,
        progress: _core.Progress,
        outputs: list[torch.Tensor],
        inputs: object,
        stand_ins: StandIns,
    ) -> None:
        super().__init__()
        self.progress = progress
        self._queue = queue
        self._outputs = outputs
        # `progress` has only their addresses.
        self._inputs = inputs
        self._stand_ins = stand_ins
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def finish(self, error: Exception | None) -> None:
        """Runs the future's callbacks."""
        if self._done:
            return
        if self._stand_ins and error is None:
            error = self._copy_back()
        with _settling:
            self._error = error
            self._done = True
            self._unfinished.release()
            trigger, self._trigger = self._trigger, None
        if trigger is not None:
            trigger.set_result(None)

    def _copy_back(self) -> Exception | None:
        try:
            # Autograd does not see what Gloo writes either.
            with torch.inference_mode():
                for tensor, stand_in in self._stand_ins:
                    tensor.data.copy_(stand_in)
        except RuntimeError as error:
            return error
        return None

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not self._done:
            self._queue.catch_up(self.number)
            if not self._unfinished.acquire(timeout=timeout.total_seconds() if timeout else -1):
                raise RuntimeError(f"oarlock collective: timed out after {timeout} in wait()")
            self._unfinished.release()
        if self._error is not None:
            raise self._error
        return True

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._outputs

    def is_completed(self) -> bool:
        return self._done

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> Exception | None:
        return self._error

    def get_future(self) -> Any:
        if self._future is not None:
            return self._future
        self.number_at_future = self._queue.taken
        trigger = torch.futures.Future()
        # An exception set from Python reaches C++ as a value, which DDP takes for a tensor. Only
        # a callback that raises makes a future fail in earnest.
        self._future = trigger.then(lambda _: self.result())
        with _settling:
            if not self._done:
                self._trigger = trigger
                return self._future
        trigger.set_result(None)
        return self._future


class Both(dist.Work):  # type: ignore[misc]
    """Two barriers as one."""

    def __init__(self, *works: dist.Work) -> None:
        super().__init__()
        self._works = works

    def wait(self, timeout: timedelta | None = None) -> bool:
        return all(work.wait(timeout or timedelta()) for work in self._works)

    def is_completed(self) -> bool:
        return all(work.is_completed() for work in self._works)

    def get_future(self) -> Any:
        futures = [work.get_future() for work in self._works]
        return torch.futures.collect_all(futures).then(lambda both: both.value()[0].value())

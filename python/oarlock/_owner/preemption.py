"""Docker, Kubernetes and `timeout` signal only the program that they started: the job's owner."""

import os
import signal
import threading
from types import FrameType

from oarlock._owner.job import Job


class PreemptionRelay:
    """Passes on a signal that would end this program, which then ends once its tasks have saved."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._relaying_process: int | None = os.getpid()
        self._received: int | None = None
        for number in _signals_handled_by(signal.SIG_DFL):
            signal.signal(number, self._relay)

    def close(self) -> None:
        self._relaying_process = None
        for number in _signals_handled_by(self._relay):
            signal.signal(number, signal.SIG_DFL)
        if self._received is not None:
            self._job.close()
            os.kill(os.getpid(), self._received)

    def _relay(self, number: int, _frame: FrameType | None) -> None:
        if self._relaying_process == os.getpid():
            self._received = self._received or number
            self._job.handle.preempt(number)
            # The program may have left a run's iterator, and never come back to it.
            if not (events := self._job.events).is_being_followed:
                events.follow_until(lambda: events.have_ended)
                self.close()
        else:
            # In a forked child, or closed by a thread that could not remove this handler.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)


def _signals_handled_by(handler: object) -> list[signal.Signals]:
    """None outside the main thread, which alone may set handlers."""
    if threading.current_thread() is not threading.main_thread():
        return []
    return [one for one in (signal.SIGTERM, signal.SIGUSR1) if signal.getsignal(one) == handler]

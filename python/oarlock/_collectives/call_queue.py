"""Takes a group's calls in order: on the caller's thread if it can, else on the group's own."""

import atexit
import os
import sys
import threading
from collections import deque
from queue import SimpleQueue

from oarlock import _core
from oarlock._collectives.work import Work

# A signal that another thread receives does not wake this one, and Python must get to handle it.
_NAP_MS = 200


class CallQueue:
    """One thread at a time drives the calls. The group's thread starts when it is first needed.

    That thread also runs the callbacks of futures. Calls made from one run there and then, ahead of
    any that the program made after asking for the future. That is the order on a rank whose call
    finished at once, so the ranks agree however they are timed.
    """

    def __init__(self, group: _core.Group) -> None:
        self.group = group
        self.taken = 0
        self._waiting: deque[Work] = deque()
        self._lock = threading.Lock()
        self._driven = False
        self._orders: SimpleQueue[bool] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._thread_id: int | None = None
        self._ahead_of_callbacks = 0
        self._pid = os.getpid()

    def submit(self, work: Work, may_block: bool) -> Work:
        if threading.get_ident() == self._thread_id:
            self.catch_up(self._ahead_of_callbacks)
            self._advance(work, True)
            return work
        drives = False
        try:
            with self._lock:
                work.number = self.taken = self.taken + 1
                drives, self._driven = not self._driven, True
                self._waiting.append(work)
            if drives and self._advance(work, may_block):
                self._waiting.popleft()
        finally:
            # After Ctrl-C too: the peers count on the call being finished.
            if drives and self._has_more():
                self._hand_over()
        return work

    def catch_up(self, number: int) -> None:
        """Lets a callback wait for a call that only its own thread can run."""
        if threading.get_ident() == self._thread_id:
            while self._waiting and self._waiting[0].number <= number:
                self._run_next()

    def stop_thread(self) -> None:
        """Finishes the calls that wait, as Gloo does."""
        if self._thread is None or os.getpid() != self._pid:
            return
        # The peers of a rank that is failing may never come.
        if self._driven and (sys.exception() is not None or hasattr(sys, "last_value")):
            self.group.leave()
        self._orders.put(False)
        self._thread.join()
        self._thread = None
        atexit.unregister(self.stop_thread)

    def _advance(self, work: Work, may_block: bool) -> bool:
        error = None
        try:
            while not self.group.advance(work.progress, _NAP_MS if may_block else 0):
                if not may_block:
                    return False
        except _core.CollectiveError as failure:
            error = failure
        if threading.get_ident() == self._thread_id:
            outer = self._ahead_of_callbacks
            self._ahead_of_callbacks = work.number_at_future
            work.finish(error)
            self._ahead_of_callbacks = outer
        else:
            work.finish(error)
        return True

    def _has_more(self) -> bool:
        """If not, the caller no longer drives."""
        with self._lock:
            self._driven = bool(self._waiting)
            return self._driven

    def _hand_over(self) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="oarlock-group", daemon=True)
            self._thread.start()
            # A thread that is in C++ when the interpreter ends aborts the process.
            atexit.register(self.stop_thread)
        self._orders.put(True)

    def _serve(self) -> None:
        self._thread_id = threading.get_ident()
        while self._orders.get():
            while self._has_more():
                self._run_next()
        self._thread_id = None

    def _run_next(self) -> None:
        self._advance(self._waiting.popleft(), True)

"""A job that this process owns, from its reservation to its end."""

import codecs
import collections
import itertools
import json
import os
import sys
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from oarlock import _core
from oarlock._errors import JobError
from oarlock._owner.settings import Settings, with_defaults
from oarlock._program import oarlock_program

Listener = Callable[[str, Any], None]


class Job:
    """Returns once the gang is reserved. The job ends with this object, if not before."""

    def __init__(self, settings: Settings, title: str, logdir: Path | None) -> None:
        self.handle = _core.Job(
            oarlock_program(), with_defaults(settings), title, str(logdir or "")
        )
        self.events = Events(self.handle)
        self.close = weakref.finalize(self, self.events.follow_to_the_end)
        try:
            self.events.follow_until(lambda: self.events.is_reserved)
        except BaseException:
            self.close()
            raise


class Events:
    """Shows the job's output, and passes its other events to the run in progress."""

    def __init__(self, handle: _core.Job) -> None:
        self.listener: Listener | None = None
        self.is_reserved = False
        self.tensorboard_url: str | None = None
        self._handle = handle
        self._owner = os.getpid()
        self._final_report: str | None = None
        self._received: collections.deque[tuple[str, Any]] = collections.deque()
        self.is_being_followed = False
        self._following = threading.RLock()
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {"out": decoder("replace"), "err": decoder("replace")}

    @property
    def have_ended(self) -> bool:
        return self._final_report is not None

    def follow_until(self, condition: Callable[[], object]) -> None:
        """Raises JobError if the job ends first."""
        while True:
            with self._following:
                if condition():
                    return
                if self._final_report is not None:
                    raise JobError(
                        self._final_report.strip() or f"job {self._handle.name} has ended"
                    )
                try:
                    self.is_being_followed = True
                    self._take_one()
                finally:
                    self.is_being_followed = False

    def stop_and_follow(self, stop: Callable[[], None], condition: Callable[[], object]) -> None:
        """An interrupt meanwhile asks again, which skips the grace, and is raised at the end."""
        interrupt = None
        while not (self.have_ended or condition()):
            try:
                stop()
                self.follow_until(lambda: self.have_ended or condition())
            except KeyboardInterrupt as error:
                interrupt = error
        if interrupt is not None:
            raise interrupt

    def follow_to_the_end(self) -> None:
        if os.getpid() == self._owner:
            self.stop_and_follow(self._handle.close, lambda: False)

    def _take_one(self) -> None:
        if not self._received:
            try:
                # With no bytecode between receiving and keeping, an interrupt loses no event.
                self._received.extend(itertools.islice(iter(self._handle.next_event, None), 1))
            except RuntimeError as error:
                if os.getpid() != self._owner:
                    raise
                self._received.append(("job_ended", json.dumps({"report": str(error)})))
        kind, content = self._received[0]
        if kind in self._decoders:
            self._received.popleft()
            _show(kind, self._decoders[kind].decode(content))
            return
        if kind != "round":
            content = json.loads(content)
        if kind == "reserved":
            self.is_reserved, self.tensorboard_url = True, content["tensorboard_url"] or None
        elif kind == "job_ended":
            self._final_report, self.tensorboard_url = content["report"], None
        elif self.listener is not None:
            self.listener(kind, content)
        self._received.popleft()


def _show(kind: str, text: str) -> None:
    # Looked up each time, since notebooks and `redirect_stdout` replace the streams.
    stream = sys.stdout if kind == "out" else sys.stderr
    encoding = getattr(stream, "encoding", None) or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding), end="", file=stream, flush=True)

"""Stands in a task's way to importlib: hands over what is preloaded, and records the rest."""

import _imp
import atexit
import opcode
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from importlib import _bootstrap
from typing import Any

from ..agent_link import AgentLink
from ..wire import Message
from . import places, process
from .graph import Conflict
from .held_imports import HeldImports
from .hooks import part_of_importlib
from .replay import importing_frame

# For this long, not counting its imports, a program is recorded and may be started again.
_START_UP_SECONDS = 30
_IMPORT_INSTRUCTIONS = {opcode.opmap["IMPORT_NAME"], opcode.opmap["IMPORT_FROM"]}


class _Progress(threading.local):
    # Whether this thread is inside an import that is being recorded, and one that is being timed.
    recording = False
    timing = False


class TaskImports:
    def __init__(
        self,
        held: HeldImports,
        plan: Message,
        unknown: frozenset[str],
        on_import: Callable[[], None],
    ) -> None:
        """`unknown` are the variables that the warm interpreter does not have."""
        self._held, self._plan, self._unknown, self._on_import = held, plan, unknown, on_import
        self._agent, self._pid = AgentLink(), os.getpid()
        self._start = process.current_variables()
        self._deadline = time.monotonic() + _START_UP_SECONDS
        self._progress = _Progress()
        self._unsent: list[Message] = []
        self._not_preloaded: dict[str, Message] = {}
        self._load = _bootstrap._find_and_load  # type: ignore[attr-defined]
        _bootstrap._find_and_load = self._find_and_load  # type: ignore[attr-defined]
        atexit.register(lambda: self._send(finished=not hasattr(sys, "last_value")))

    def end_start_up(self) -> None:
        """For when the program has done something that cannot be done again."""
        self._deadline = 0

    @part_of_importlib
    def _find_and_load(self, name: str, import_: Any) -> Any:
        if name in sys.modules:
            return self._load(name, import_)
        progress = self._progress
        is_starting = time.monotonic() < self._deadline and os.getpid() == self._pid
        is_recorded = is_starting and not progress.recording
        if not (is_recorded or self._held.find(name)) or places.is_own(name):
            return self._load(name, import_)
        entry = self._describe(name)
        if self._take(entry, is_starting):
            self._unsent += [entry] * is_recorded
            return sys.modules[name]
        if not is_recorded:
            return self._load(name, import_)

        # What an excluded module imports may still be preloaded, so that is recorded in its place.
        progress.recording = name not in self._plan["excluded"]
        is_timed, progress.timing = not progress.timing, True
        started = time.monotonic(), time.thread_time()
        try:
            module = self._load(name, import_)
            self._unsent += [entry] * progress.recording
        finally:
            progress.recording, progress.timing = False, not is_timed
        if is_timed:
            self._deadline += time.monotonic() - started[0]
            self._note_not_preloaded(name, time.thread_time() - started[1])
        return module

    def _describe(self, name: str) -> Message:
        changes = process.differences(self._start, process.current_variables())
        variables = {name: value for name, value in changes.items() if name not in self._unknown}
        return {"module": name, "variables": variables, "by_statement": _is_by_statement()}

    def _take(self, entry: Message, is_starting: bool) -> bool:
        # Unlike a lock of its own, this one is released in a forked child.
        _imp.acquire_lock()
        try:
            while node := self._held.find(entry["module"]):
                conflict = self._held.take(node, strict=is_starting and entry["by_statement"])
                if conflict is None:
                    self._on_import()
                    return True
                if is_starting or not self._held.give_up(conflict, node):
                    self._start_again(entry, conflict)
            return False
        finally:
            _imp.release_lock()

    def _start_again(self, entry: Message, conflict: Conflict) -> None:
        message = {
            "type": "import_conflict",
            "imports": [*self._unsent, entry],
            "module": conflict.node.name,
            "reason": str(conflict),
            "variables": sorted(conflict.variables),
        }
        if not self._agent.tell(message):
            raise ImportError(f"{conflict}, but it was preloaded; run the job with --cold-start")
        while True:
            signal.pause()

    def _note_not_preloaded(self, name: str, seconds: float) -> None:
        library = places.top_level(name)
        reason = self._plan["excluded"].get(name)
        if reason is None and self._plan["is_limit"]:
            reason = "the program changed what it depends on; restarts will preload it"
        elif reason is None:
            reason = (
                "it does not lead the program; restarts and later launches will preload it, "
                f"and so would --preload {name}"
            )
        entry = self._not_preloaded.setdefault(library, {"library": library, "cpu_time": 0})
        if seconds >= entry["cpu_time"]:
            entry["reason"] = reason
        entry["cpu_time"] += seconds
        self._send()

    def _send(self, *, finished: bool = False) -> None:
        imports, self._unsent = self._unsent, []
        slow = [entry for entry in self._not_preloaded.values() if entry["cpu_time"] >= 0.01]
        self._agent.tell(
            {"type": "imported", "imports": imports, "not_preloaded": slow, "finished": finished}
        )
        # A task holds no descriptor that a cold one would not.
        self._agent.close()


def _is_by_statement() -> bool:
    """Whether the program itself is importing, as opposed to calling a library that does."""
    frame: Any = importing_frame()
    through_library = False
    while frame is not None:
        name = str(frame.f_globals.get("__name__"))
        if (
            name == "__main__"
            or name.startswith("oarlock.")
            or not (
                places.is_standard(name)
                or places.is_installed(frame.f_code.co_filename)
                or name.startswith("_oarlock")
            )
        ):
            return (
                not through_library or frame.f_code.co_code[frame.f_lasti] in _IMPORT_INSTRUCTIONS
            )
        through_library |= not places.is_standard(name)
        frame = frame.f_back
    return False

"""Turns a fresh fork into a task, and gives it the preloaded modules as it imports them."""

import _imp
import atexit
import io
import opcode
import sys
import threading
from collections.abc import Callable
from importlib import _bootstrap
from types import CodeType
from typing import Any

from . import core, held, settings
from .core import call, flag, home_of, top_level
from .hooks import part_of_importlib
from .replay import importing_frame

_IMPORT_INSTRUCTIONS = {opcode.opmap["IMPORT_NAME"], opcode.opmap["IMPORT_FROM"]}


def become_task(variables: list[str], on_import: Callable[[], None]) -> None:
    # Python 3.11 leaves the parent's thread id here after a fork.
    threading.main_thread()._set_native_id()  # type: ignore[attr-defined]
    for assignment in variables:
        core.assign(assignment)
    for descriptor, stream in enumerate((sys.__stdin__, sys.__stdout__, sys.__stderr__)):
        _reopen(stream, descriptor)
    core.update()
    call("begin_task")
    atexit.register(lambda: call("exit", flag(not hasattr(sys, "last_value"))))
    # A program may mend a standard module for a library's sake before it imports anything else.
    settings.watch(["collections", "inspect"])
    settings.remember()
    load = _bootstrap._find_and_load  # type: ignore[attr-defined]
    under_way: list[str] = []

    @part_of_importlib
    def find_and_load(name: str, import_: Any) -> Any:
        if name in sys.modules or not call("is_of_interest", name):
            return load(name, import_)
        core.update()
        if core.is_own(name):
            return load(name, import_)
        program = _code_with_the_statement()
        if not under_way:
            settings.note_changes()
        call("begin_import", name, flag(program))
        under_way.append(name)
        try:
            _take(name)
            on_import()
            return load(name, import_)
        finally:
            under_way.remove(name)
            call("end_import", flag(name in sys.modules))
            if not under_way:
                settings.watch(program.co_names if program else ())
                settings.remember()

    _bootstrap._find_and_load = find_and_load  # type: ignore[attr-defined]


def _take(name: str) -> None:
    # Unlike a lock of our own, this one is released in a forked child.
    _imp.acquire_lock()
    try:
        while part := call("next_part", name):
            modules = {module: held.modules[module] for module in part[2:]}
            if conflict := _conflict(modules, int(part[0]), part[1].split()):
                call("reject", *conflict)
                continue
            sys.modules.update(modules)
            for effect in call("take_part", name):
                {"o": _print, "v": core.assign, "p": _run_effect}[effect[0]](effect[1:])
            core.update()
    finally:
        _imp.release_lock()


def _print(number: str) -> None:
    call("print", number)


def _run_effect(number: str) -> None:
    held.effects[int(number)]()


def _conflict(modules: dict[str, Any], number: int, doubtful: list[str]) -> tuple[str, str] | None:
    """A module that the task must not take, and why."""
    for (lender, name), (value, borrowers) in held.borrowed[number].items():
        now = getattr(sys.modules.get(lender), "__dict__", {}).get(name, value)
        # One library's patch of another came about in the warm interpreter too.
        if now is not value and home_of(now) not in held.modules:
            for module in borrowers.intersection(modules):
                return module, f"uses {lender}.{name}, which the program replaced"
    others = [name for name in doubtful if core.locate(name) != held.places.get(name)]
    others += [
        name for name in modules if sys.modules.get(name, modules[name]) is not modules[name]
    ]
    return (others[0], "finds another module of that name in the program") if others else None


def _code_with_the_statement() -> CodeType | None:
    """None unless the program itself is importing, as opposed to calling a library that does."""
    frame: Any = importing_frame()
    through_library = False
    while frame is not None:
        name = top_level(str(frame.f_globals.get("__name__")))
        if name not in sys.stdlib_module_names and name != "_oarlock_startup":
            if name in ("__main__", "oarlock") or not call(
                "is_installed", frame.f_code.co_filename
            ):
                instruction = frame.f_code.co_code[frame.f_lasti]
                is_statement = not through_library or instruction in _IMPORT_INSTRUCTIONS
                return frame.f_code if is_statement else None
            through_library = True
        frame = frame.f_back
    return None


class _Input(io.FileIO):
    """A program that has used up some of its input cannot be started again."""

    def readall(self) -> bytes:
        call("end_start_up")
        return super().readall()

    def readinto(self, buffer: Any) -> int | None:
        call("end_start_up")
        return super().readinto(buffer)


def _reopen(stream: Any, descriptor: int) -> None:
    """A stream remembers whether it can seek. Log handlers hold it, so it changes in place."""
    raw = (io.FileIO if descriptor else _Input)(descriptor, "wb" if descriptor else "rb", False)
    raw.name = stream.name
    io.TextIOWrapper.__init__(
        stream,
        raw if descriptor else io.BufferedReader(raw),
        stream.encoding,
        stream.errors,
        newline="\n",
        line_buffering=stream.line_buffering,
        write_through=stream.write_through,
    )

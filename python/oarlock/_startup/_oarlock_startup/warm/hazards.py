"""Finds what imports do to Python's own state that forks must not share."""

import atexit
import ctypes
import functools
import os
import random
import signal
import sys
import tempfile
import weakref
from collections.abc import Callable
from typing import Any

from . import held, renewals, settings
from .core import call
from .draws import renewals_of

_PROGRAMS_SIGNALS = signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2


class Hazards:
    def __init__(self, current: Callable[[], str]) -> None:
        """`current` names the module that is being imported, if any is."""
        self._current = current
        self._generators: dict[int, tuple[str, random.Random, object]] = {}
        self._draws: dict[bytes, str] = {}
        self._folders: list[tuple[str, Any]] = []
        self._state: dict[str, object] = {}

    def stand_ins(self) -> list[tuple[object, str, object]]:
        def noting(real: Any, note: Callable[..., object]) -> Any:
            @functools.wraps(real)
            def stand_in(*arguments: Any, **options: Any) -> Any:
                result = real(*arguments, **options)
                if self._current():
                    note(result, *arguments, **options)
                return result

            return stand_in

        notes: list[tuple[object, str, Callable[..., object]]] = [
            (os, "urandom", self._note_draw),
            (random, "_urandom", self._note_draw),
            (random.Random, "seed", self._note_seed),
            (tempfile, "mkdtemp", lambda made, *_, **__: call("temporary", os.fsdecode(made))),
            (tempfile, "_mkstemp_inner", lambda made, *_: call("temporary", os.fsdecode(made[1]))),
            (tempfile.TemporaryDirectory, "__init__", self._note_folder),
            (atexit, "register", lambda *_, **__: call("exit_handler")),
            (weakref.finalize, "__init__", lambda *_, **__: call("exit_handler")),
        ]
        return [(owner, name, noting(getattr(owner, name), note)) for owner, name, note in notes]

    def look(self) -> None:
        """Called whenever the imports pass from one library to another."""
        module, state = self._current(), _shared_state()
        for cause, value in self._state.items():
            if module and module not in renewals.OF_MODULES and state.get(cause, value) != value:
                call("library_hazard", module, cause)
        self._state = state

    def settle(self) -> None:
        """Has the tasks renew what they can."""
        traced = renewals_of(self._draws)
        for drawn, module in self._draws.items():
            if drawn in traced:
                held.add_effect(traced[drawn], module)
            else:
                call("hazard", module, "draws random bytes, which every task would share")
        for module, generator, state in self._generators.values():
            if generator.getstate() != state and module not in renewals.OF_MODULES:
                call("hazard", module, "draws random numbers, which every task would share")
            held.add_effect(functools.partial(random.Random.seed, generator), module)
        for module, folder in self._folders:
            # A name that has been read may have been copied anywhere.
            if not hasattr(folder, "_name_was_read") and folder._finalizer.alive:
                folder.cleanup()
                held.add_effect(functools.partial(renewals.renew_folder, folder), module)
            folder.__class__ = tempfile.TemporaryDirectory
        call("settle")

    def _note_draw(self, drawn: bytes, *_: object) -> None:
        if self._current() not in renewals.OF_MODULES:
            # A copy, so that the module's own has no reference of ours.
            self._draws[bytes(bytearray(drawn))] = self._current()

    def _note_seed(self, _: None, generator: Any, a: object = None, *__: Any, **___: Any) -> None:
        self._generators.pop(id(generator), None)
        # The names of temporary files come from a generator that notices a fork by itself.
        if a is None and sys._getframe(3).f_globals is not vars(tempfile):
            self._generators[id(generator)] = self._current(), generator, generator.getstate()

    def _note_folder(self, _: None, folder: Any, *arguments: Any, **options: Any) -> None:
        if folder.__class__ is tempfile.TemporaryDirectory:
            vars(folder)["_made_with"] = arguments, options
            folder.__class__ = _WatchedFolder
            self._folders.append((self._current(), folder))


class _WatchedFolder(tempfile.TemporaryDirectory[str]):
    def __getattribute__(self, name: str) -> Any:
        if name == "name":
            self._name_was_read = True
        return super().__getattribute__(name)


def _shared_state() -> dict[str, object]:
    """What a program sets for itself, by what an import has done if it changes."""
    state: dict[str, object] = {
        "uses the generator of `random`": random.getstate(),
        "changes the working folder": os.readlink("/proc/self/cwd"),
        "replaces a standard stream": (id(sys.stdout), id(sys.stderr)),
        "handles a signal": [*map(signal.getsignal, _PROGRAMS_SIGNALS)],
    }
    state |= {f"changes a setting of {name}": now for name, now in settings.of_libraries().items()}
    if processes := _loaded("multiprocessing"):
        state["fixes how multiprocessing starts"] = processes.get_start_method(allow_none=True)
    if logging := _loaded("logging"):
        state["configures the root logger"] = list(logging.root.handlers), logging.root.level
    if generator := _loaded("numpy.random.mtrand"):
        _, key, *position = generator.get_state()
        state["uses NumPy's generator"] = key.tobytes(), position
    if torch := _loaded("torch.random") and _loaded("torch"):
        seen = torch.default_generator.get_state()
        state["uses PyTorch's generator"] = ctypes.string_at(seen.data_ptr(), seen.numel())
    return state


def _loaded(name: str) -> Any:
    """A module that is half imported may crash if it is used."""
    module = sys.modules.get(name)
    return None if getattr(getattr(module, "__spec__", None), "_initializing", True) else module

"""Finds what imports do that forks must not share."""

import atexit
import contextlib
import ctypes
import functools
import os
import random
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from . import renewals
from .draws import renewals_of
from .graph import Node
from .places import top_level

# The allocator that pyarrow bundles turns its background thread off in a forked child.
_THREADS_SAFE_TO_LOSE = {"jemalloc_bg_thd"}
_STATELESS_DEVICES = {"/dev/null", "/dev/random", "/dev/urandom"}
_ADVICE = "import it only where it is needed"


class Hazards:
    def __init__(self, current: Callable[[], Node | None]) -> None:
        # Why each of these modules must be imported in each task.
        self.found: dict[Node, str] = {}
        self._current = current
        # Each descriptor, thread and temporary file, with the module that was loading when it came.
        self._descriptors: dict[tuple[str, str], Node | None] = {}
        self._threads: dict[str, Node | None] = {}
        self._temporary: dict[str, Node] = {}
        self._made: dict[str, Node] = {}
        self._with_exit_handlers: set[Node] = set()
        self._generators: dict[int, tuple[Node, random.Random, object]] = {}
        self._draws: dict[bytes, Node] = {}
        self._folders: list[tuple[Node, Any]] = []
        self._state: dict[str, object] = {}

    def add(self, node: Node | None, cause: str, advice: str = _ADVICE) -> None:
        if node is not None:
            self.found.setdefault(node, f"importing {node.name} {cause}; {advice}")

    def note_made(self, node: Node, path: str) -> None:
        self._made[path] = node

    def stand_ins(self) -> list[tuple[object, str, object]]:
        def noting(real: Any, note: Callable[..., None]) -> Any:
            @functools.wraps(real)
            def stand_in(*arguments: Any, **options: Any) -> Any:
                result = real(*arguments, **options)
                if node := self._current():
                    note(node, result, *arguments, **options)
                return result

            return stand_in

        notes: list[tuple[object, str, Callable[..., None]]] = [
            (os, "urandom", self._note_entropy),
            (random, "_urandom", self._note_entropy),
            (random.Random, "seed", self._note_seed),
            (tempfile, "mkdtemp", self._note_temporary),
            (tempfile, "_mkstemp_inner", self._note_temporary),
            (tempfile.TemporaryDirectory, "__init__", self._note_folder),
            (atexit, "register", self._note_exit_handler),
            (weakref.finalize, "__init__", self._note_exit_handler),
        ]
        return [(owner, name, noting(getattr(owner, name), note)) for owner, name, note in notes]

    def look(self) -> None:
        """Called whenever the imports pass from one library to another."""
        node = self._current()
        for entry in _open_descriptors():
            self._descriptors.setdefault(entry, node)
        for thread in os.listdir("/proc/self/task"):
            self._threads.setdefault(thread, node)
        state = _shared_state()
        for cause, value in self._state.items():
            if state.get(cause, value) != value and not (node and renewals.has_renewal(node.name)):
                self._add_library(node, cause)
        self._state = state

    def settle(self, nodes: Iterable[Node]) -> None:
        """Keeps those hazards that still stand, and has the tasks renew what they can."""
        for number, target in _open_descriptors():
            if target not in _STATELESS_DEVICES:
                self._add_library(self._descriptors.get((number, target)), f"leaves {target} open")
        # OpenBLAS starts a pool at import but stops it before a fork, so count after one.
        if (child := os.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
        for thread, node in self._threads.items():
            with contextlib.suppress(OSError), open(f"/proc/self/task/{thread}/comm") as file:
                if file.read().strip() not in _THREADS_SAFE_TO_LOSE:
                    self._add_library(node, "starts a thread, which a fork would lose")
        self._settle_draws(nodes)
        self._settle_files()

    def remove_temporary_files(self) -> None:
        for path in self._temporary:
            with contextlib.suppress(OSError):
                (shutil.rmtree if os.path.isdir(path) else os.remove)(path)

    def _settle_draws(self, nodes: Iterable[Node]) -> None:
        traced = renewals_of(self._draws, nodes)
        for drawn, node in self._draws.items():
            if drawn in traced:
                node.origin.effects.append((node, traced[drawn]))
            else:
                self.add(node, "draws random bytes, which every task would share")
        for node, generator, state in self._generators.values():
            if generator.getstate() != state and not renewals.has_renewal(node.name):
                self.add(node, "draws random numbers, which every task would share")
            renewal = functools.partial(renewals.renew_generator, generator)
            node.origin.effects.append((node, renewal))
        self._draws, self._generators = {}, {}

    def _settle_files(self) -> None:
        for node, folder in self._folders:
            # A name that has been read may have been copied anywhere.
            if not hasattr(folder, "_name_was_read") and folder._finalizer.alive:
                folder.cleanup()
                node.origin.effects.append((node, functools.partial(renewals.renew_folder, folder)))
            folder.__class__ = tempfile.TemporaryDirectory
        removed = {
            path: node for path, node in self._made.items() if node in self._with_exit_handlers
        }
        for path, node in (removed | self._temporary).items():
            if os.path.exists(path):
                self.add(node, f"makes {path}, which every task would share")
        self._folders, self._made = [], {}

    def _add_library(self, node: Node | None, cause: str) -> None:
        """For what is known only to have happened in one stretch of a library's modules."""
        self.add(node, cause)
        for other in node.origin.nodes if node else []:
            if node and top_level(other.name) == top_level(node.name):
                self.found.setdefault(other, self.found[node])

    def _note_entropy(self, node: Node, drawn: bytes, *_: object) -> None:
        if not renewals.has_renewal(node.name):
            # A copy, so that the module's own has no reference of ours.
            self._draws[bytes(bytearray(drawn))] = node

    def _note_seed(
        self, node: Node, _: None, generator: random.Random, a: object = None, **__: object
    ) -> None:
        self._generators.pop(id(generator), None)
        # The names of temporary files come from a generator that notices a fork by itself.
        if a is None and sys._getframe(3).f_globals is not vars(tempfile):
            self._generators[id(generator)] = node, generator, generator.getstate()

    def _note_temporary(self, node: Node, made: Any, *_: object, **__: object) -> None:
        self._temporary[os.fsdecode(made[1] if isinstance(made, tuple) else made)] = node

    def _note_folder(
        self, node: Node, _: None, folder: Any, *arguments: Any, **options: Any
    ) -> None:
        if type(folder) is tempfile.TemporaryDirectory:
            folder._made_with, folder.__class__ = (arguments, options), _WatchedFolder
            self._folders.append((node, folder))

    def _note_exit_handler(self, node: Node, *_: object, **__: object) -> None:
        self._with_exit_handlers.add(node)


class _WatchedFolder(tempfile.TemporaryDirectory[str]):
    def __getattribute__(self, name: str) -> Any:
        if name == "name":
            self._name_was_read = True
        return super().__getattribute__(name)


def _open_descriptors() -> list[tuple[str, str]]:
    found = []
    for number in os.listdir("/proc/self/fd"):
        # One of them was the listing's own.
        with contextlib.suppress(FileNotFoundError):
            found.append((number, os.readlink(f"/proc/self/fd/{number}")))
    return found


def _shared_state() -> dict[str, object]:
    """What a program sets for itself, by what an import has done if it changes."""
    state: dict[str, object] = {
        "uses the generator of `random`": random.getstate(),
        "changes the working folder": os.readlink("/proc/self/cwd"),
        "replaces a standard stream": (id(sys.stdout), id(sys.stderr)),
    }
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

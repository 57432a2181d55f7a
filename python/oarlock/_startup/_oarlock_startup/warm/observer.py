"""Makes the imports that the library asks for, and tells it what Python can see of them."""

import builtins
import contextlib
import importlib.util
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from importlib import _bootstrap
from importlib.machinery import ExtensionFileLoader
from threading import get_ident
from typing import Any

from . import core, held, renewals, settings
from .core import call, flag, top_level
from .hazards import Hazards
from .hooks import part_of_importlib, replaced
from .namespaces import Namespaces
from .replay import STATEMENT_FILE, extend_list, warn_again


class _SkippedError(BaseException):
    """Ends an import that has reached a module which must not be preloaded."""


def preload() -> None:
    filters = warnings.filters[:]
    # Every warning is kept, for the program's own filters to judge.
    warnings.resetwarnings()
    held.show()
    _Observer().take_steps()
    held.hide()
    warnings.resetwarnings()
    warnings.filters.extend(filters)  # type: ignore[attr-defined]


class _Observer:
    def __init__(self) -> None:
        # The imports that are under way, each with the names of the modules that it has asked for.
        self._stack: list[tuple[str, set[str]]] = []
        self._hazards = Hazards(lambda: self._stack[-1][0] if self._stack else "")
        self._namespaces = Namespaces()
        self._lists: list[tuple[Any, list[Any]]] = []
        # For each library whose import is under way, all that its modules have asked for.
        self._used: list[set[str]] = []
        self._failed: list[str] = []
        self._holders_of_streams = 0

    def take_steps(self) -> None:
        with contextlib.ExitStack() as stack:
            for owner, name, stand_in in [*self._stand_ins(), *self._hazards.stand_ins()]:
                stack.enter_context(replaced(owner, name, stand_in))
            while self._take_step(*call("next_step")):
                core.update()
        self._namespaces.find_patches()
        self._hazards.settle()

    def _take_step(self, module: str, names: str, *assignments: str) -> bool:
        for assignment in assignments:
            core.assign(assignment)
        code = compile(f"__import__({module!r}, fromlist={names.split()})", STATEMENT_FILE, "exec")
        # A module that fails is a hazard, and the task will meet any other error for itself.
        with contextlib.suppress(BaseException):
            exec(code, {"__name__": "__main__"})
            # A lazy module loads its parts only now.
            for name in names.split():
                getattr(sys.modules[module], name, None)
        return bool(module)

    def _stand_ins(self) -> list[tuple[object, str, object]]:
        real_import, real_load = builtins.__import__, _bootstrap._find_and_load  # type: ignore[attr-defined]
        real_find = importlib.util.find_spec
        environ: Any = type(os.environ)
        get_item, iterate = environ.__getitem__, environ.__iter__
        stack, thread, note_import = self._stack, get_ident(), self._namespaces.note_import

        @part_of_importlib
        def import_statement(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            module = real_import(name, globals, locals, fromlist, level)
            if stack:
                note_import(stack[-1][1], name, module, fromlist)
            return module

        @part_of_importlib
        def find_and_load(name: str, import_: Any) -> Any:
            if stack:
                stack[-1][1].add(name)
            if name in sys.modules or get_ident() != thread:
                return real_load(name, import_)
            leave = self._enter(name)
            try:
                module = real_load(name, import_)
            except BaseException as error:
                leave(error)
                raise
            leave(None)
            return module

        def find_spec(name: str, package: str | None = None) -> object:
            spec = real_find(name, package)
            # The program may have put a module of that name on its path.
            if spec is None and stack and name.isidentifier() and name not in sys.modules:
                self._enter(name)(ModuleNotFoundError())
            return spec

        def read_variable(variables: object, name: str | bytes) -> Any:
            if stack and (renewal := renewals.for_reader(name, sys._getframe(1))):
                held.add_effect(renewal)
            elif stack and isinstance(name, str | bytes):
                call("read", os.fsdecode(name))
            return get_item(variables, name)

        def read_any_variable(variables: object) -> object:
            call("read", "")
            return iterate(variables)

        def show_warning(shown: warnings.WarningMessage) -> None:
            if stack:
                held.add_effect(warn_again(shown))

        class Arguments(list[str]):
            def __getitem__(self, index: Any) -> Any:
                if index != 0:
                    call("read", "/arguments")
                return super().__getitem__(index)

            def __iter__(self) -> Iterator[str]:
                call("read", "/arguments")
                return super().__iter__()

            def __contains__(self, word: object) -> bool:
                return word in self[:]

        return [
            (builtins, "__import__", import_statement),
            (_bootstrap, "_find_and_load", find_and_load),
            (importlib.util, "find_spec", find_spec),
            (environ, "__getitem__", read_variable),
            (environ, "__iter__", read_any_variable),
            (sys, "argv", Arguments(sys.argv)),
            (warnings, "_showwarnmsg_impl", show_warning),
        ]

    def _enter(self, name: str) -> Callable[[BaseException | None], None]:
        parent, _, child = name.rpartition(".")
        if not self._stack:
            core.update()
            self._lists = [(live, list(live)) for live in (sys.path, warnings.filters)]
        stays = bool(self._stack) and top_level(self._stack[-1][0]) == top_level(name)
        # A module with a renewal is judged apart from the rest of its library.
        is_boundary = not stays or name in renewals.OF_MODULES
        self._note_changes(is_boundary)
        place = "" if parent else held.places.setdefault(name, core.locate(name))
        if not call("enter", name, place or ""):
            raise _SkippedError
        if not self._stack:
            self._namespaces.begin_outermost()
        self._stack.append((name, {parent}))
        self._used += [set()] * (not stays)
        shadowed = getattr(sys.modules.get(parent), "__dict__", {}).get(child, held.MISSING)

        def leave(error: BaseException | None) -> None:
            self._note_changes(is_boundary)
            module = None if error else sys.modules.get(name)
            if module is not None and name not in held.modules:
                held.modules[name] = module
                self._namespaces.note_loaded(name, module)
                if renew := renewals.OF_MODULES.get(name):
                    held.add_effect(lambda: renew(module))
                # `from scipy import stats` would find the attribute, and import nothing.
                if parent in sys.modules and all(parent != entry[0] for entry in self._stack):
                    held.add_patch(name, sys.modules[parent], child, shadowed, module)
            self._used[-1] |= self._stack[-1][1]
            if not stays:
                self._namespaces.note_assignments(name, self._used.pop())
            if error:
                self._note_failure(name, error)
            if len(self._stack) == 1:
                core.update()
                self._failed.clear()
            loader = getattr(module, "__dict__", {}).get("__loader__")
            is_native = isinstance(loader, ExtensionFileLoader)
            call("leave", flag(module is not None), flag(is_native), *self._stack.pop()[1])
            if not self._stack:
                self._namespaces.end_outermost()

        return leave

    def _note_failure(self, module: str, error: BaseException) -> None:
        self._failed.append(module)
        cause = f"fails ahead of the program, with {error!r}"
        is_only_missing = isinstance(error, ModuleNotFoundError | _SkippedError)
        if len(self._stack) > 1:
            # The importer may go on without it, where the program would have mended it.
            if not is_only_missing:
                call("read_settings", settings.ANY_MODULE)
        elif not is_only_missing:
            call("hazard", module, cause)
        # Its submodules refer to what is left of it.
        for failed in self._failed if len(self._stack) == 1 else []:
            if any(name.startswith(f"{failed}.") for name in held.modules):
                call("hazard", failed, cause)

    def _note_changes(self, is_boundary: bool) -> None:
        holders = sys.getrefcount(sys.stdout) + sys.getrefcount(sys.stderr)
        if holders > self._holders_of_streams:
            call("read_settings", settings.STREAMS)
        self._holders_of_streams = holders
        for live, seen in self._lists:
            if live != seen and self._stack:
                held.add_effect(extend_list(live, seen))
                seen[:] = live
                core.update()
        if is_boundary:
            self._hazards.look()

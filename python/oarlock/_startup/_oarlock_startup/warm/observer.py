"""Imports libraries, and notes in the graph what each module depended on and did."""

import builtins
import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from importlib import _bootstrap
from typing import Any

from . import places, process, renewals
from .graph import MISSING, Graph, Node, Patch, Statement
from .hazards import Hazards
from .hooks import part_of_importlib, replaced
from .namespaces import Namespaces
from .replay import STATEMENT_FILE, extend_list, warn_again, write_output

_VOLATILE_FOLDERS = ("/proc/", "/sys/", "/dev/")


class SkippedError(BaseException):
    """Ends an import that has reached a module which must not be preloaded."""


class Observer:
    def __init__(self, graph: Graph) -> None:
        self.hazards = Hazards(self._current)
        self.excluded: dict[str, str] = {}
        self.library_files: set[str] = set()
        self._graph = graph
        self._namespaces = Namespaces(graph)
        # The imports that are under way. A package's is above that of the module which needs it.
        self._stack: list[Node] = []
        self._thread = 0
        self._lists: list[tuple[list[Any], list[Any]]] = []
        self._printed = [0, 0]
        self._variables: process.Variables = {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for owner, name, stand_in in [*self._stand_ins(), *self.hazards.stand_ins()]:
                stack.enter_context(replaced(owner, name, stand_in))
            self._namespaces.begin()
            yield
        self._namespaces.find_patches()

    def run(self, module: str, names: tuple[str, ...], unknown: set[str]) -> Statement:
        """Runs `from module import names`."""
        statements = self._graph.statements
        statement = Statement(len(statements), process.current_variables(), unknown)
        statements.append(statement)
        self._variables = statement.variables_before
        self._lists = [(live, list(live)) for live in (sys.path, warnings.filters)]  # type: ignore[list-item]
        self._printed = [os.lseek(descriptor, 0, os.SEEK_CUR) for descriptor in (1, 2)]
        self._thread = _bootstrap._thread.get_ident()  # type: ignore[attr-defined]
        self.hazards.look()
        process.record_events(True)
        code = compile(f"__import__({module!r}, fromlist={names!r})", STATEMENT_FILE, "exec")
        # A module that fails is a hazard, and the task will meet any other error for itself.
        with contextlib.suppress(BaseException):
            exec(code, {"__name__": "__main__"})
            for name in names:
                getattr(sys.modules[module], name, None)
        process.record_events(False)
        self._thread = 0
        statement.variables_after = process.current_variables()
        if statement.nodes:
            self._namespaces.note_statement(statement)
        return statement

    def _current(self) -> Node | None:
        return self._stack[-1] if self._stack else None

    def _stand_ins(self) -> list[tuple[object, str, object]]:
        real_import, real_load = builtins.__import__, _bootstrap._find_and_load  # type: ignore[attr-defined]
        environ: Any = type(os.environ)
        get_item, iterate = environ.__getitem__, environ.__iter__
        note_read, nodes, stack = self._note_read, self._graph.nodes, self._stack
        get_thread = _bootstrap._thread.get_ident  # type: ignore[attr-defined]

        @part_of_importlib
        def import_statement(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            module = real_import(name, globals, locals, fromlist, level)
            if stack:
                self._namespaces.note_import(stack[-1], name, module, fromlist)
            return module

        @part_of_importlib
        def find_and_load(name: str, import_: Any) -> Any:
            if get_thread() != self._thread or name in sys.modules:
                if stack and name in nodes:
                    stack[-1].needs.add(nodes[name])
                return real_load(name, import_)
            finish = self._begin(name)
            try:
                module = real_load(name, import_)
            except BaseException as error:
                finish(error)
                raise
            finish(None)
            return module

        def read_variable(variables: object, name: str | bytes) -> Any:
            if renewal := renewals.for_reader(name, sys._getframe(1)):
                self._add_effect(renewal)
            else:
                note_read(os.fsdecode(name))
            return get_item(variables, name)

        def read_all_variables(variables: object) -> Any:
            note_read(None)
            return iterate(variables)

        class Arguments(list[str]):
            def __getitem__(self, index: Any) -> Any:
                if index != 0 and sys._getframe(1).f_globals is not vars(process):
                    note_read(process.ARGUMENTS)
                return super().__getitem__(index)

            def __iter__(self) -> Iterator[str]:
                return iter(self[:])

            def __contains__(self, word: object) -> bool:
                return word in self[:]

        return [
            (builtins, "__import__", import_statement),
            (_bootstrap, "_find_and_load", find_and_load),
            (environ, "__getitem__", read_variable),
            (environ, "__iter__", read_all_variables),
            (sys, "argv", Arguments(sys.argv)),
            (warnings, "_showwarnmsg_impl", lambda shown: self._add_effect(warn_again(shown))),
        ]

    def _begin(self, name: str) -> Callable[[BaseException | None], None]:
        importer, graph = self._current(), self._graph
        if importer is None and name in self.excluded:
            raise SkippedError
        parent, _, child = name.rpartition(".")
        stays = importer is not None and places.top_level(importer.name) == places.top_level(name)
        # A module with a renewal is judged apart from the rest of its library.
        enters_library = not stays or renewals.has_renewal(name)
        self._note_changes(enters_library)
        if name not in graph.nodes:
            graph.nodes[name] = Node(name, graph.statements[-1], importer, self._variables)
            graph.statements[-1].nodes.append(graph.nodes[name])
        node = graph.nodes[name]
        if importer is not None:
            importer.needs.add(node)
        if not parent:
            place = graph.places[name] = places.locate(name)
            if name in places.own_packages or (place and not places.is_installed(place)):
                self.hazards.found[node] = f"it imports your own {os.path.relpath(place or name)}"
                raise SkippedError
        self._stack.append(node)
        shadowed = getattr(sys.modules.get(parent), "__dict__", {}).get(child, MISSING)

        def finish(error: BaseException | None) -> None:
            self._note_changes(enters_library)
            if parent in graph.nodes:
                node.needs.add(graph.nodes[parent])
            if node.module is None and error is None:
                node.module = sys.modules.get(name)
                self._namespaces.note_loaded(node)
                if renewal := renewals.for_module(node):
                    self._add_effect(renewal)
                # `from scipy import stats` would find the attribute, and import nothing.
                if parent and (parent not in graph.nodes or graph.nodes[parent].module is not None):
                    graph.patches.append(
                        (node, Patch(sys.modules[parent], child, shadowed, node.module))
                    )
            elif (
                importer is None
                and error
                and not isinstance(error, ModuleNotFoundError | SkippedError)
            ):
                self.hazards.add(node, f"fails ahead of the program, with {error!r}")
            self._stack.pop()

        return finish

    def _note_read(self, variable: str | None) -> None:
        if self._stack:
            self._graph.statements[-1].readers.setdefault(variable, set()).add(self._stack[-1])

    def _add_effect(self, effect: Callable[[], object]) -> None:
        statement = self._graph.statements[-1]
        if statement.nodes:
            statement.effects.append((self._current() or statement.nodes[-1], effect))

    def _note_changes(self, between_libraries: bool) -> None:
        """Puts what has happened since the last call down to the module that is being imported."""
        node = self._current()
        for event in process.take_events():
            kind, text = event[0], event[1:]
            if kind in "fm":
                self._note_file(node, text, made=kind == "m")
            elif kind == "c":
                self._variables = process.current_variables()
                value = self._variables.get(text)
                self._add_effect(functools.partial(process.set_variable, text, value))
            else:
                self._note_read({"r": text, "w": process.FOLDER, "a": None}[kind])
        for live, seen in self._lists:
            if live != seen:
                self._add_effect(extend_list(live, seen))
                seen[:] = live
        for descriptor, start in enumerate(self._printed, 1):
            if (end := os.lseek(descriptor, 0, os.SEEK_CUR)) > start:
                output = os.pread(descriptor, end - start, start)
                self._add_effect(functools.partial(write_output, descriptor, output))
                self._printed[descriptor - 1] = end
        if between_libraries:
            self.hazards.look()

    def _note_file(self, node: Node | None, path: str, *, made: bool) -> None:
        if (
            node is None
            or ".pyc" in path
            or "__pycache__" in path
            or path.startswith(_VOLATILE_FOLDERS)
        ):
            return
        if made:
            self.hazards.note_made(node, path)
        elif places.is_installed(path):
            self.library_files.add(path)
        elif path not in sys.path:
            self._graph.statements[-1].files.setdefault(node, set()).add(path)

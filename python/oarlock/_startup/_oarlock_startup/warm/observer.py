"""Imports libraries, and notes in the graph what each module depended on and did."""

import builtins
import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from importlib import _bootstrap
from threading import get_ident
from typing import Any

from . import places, process, renewals
from .graph import MISSING, Graph, Node, Patch, Import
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
        self._unknown: set[str] = set()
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

    def run(self, module: str, names: tuple[str, ...], unknown: set[str]) -> list[Import]:
        """Runs `from module import names`, without the program's values of `unknown` variables."""
        count, self._unknown, self._thread = len(self._graph.imports), unknown, get_ident()
        code = compile(f"__import__({module!r}, fromlist={names!r})", STATEMENT_FILE, "exec")
        # A module that fails is a hazard, and the task will meet any other error for itself.
        with contextlib.suppress(BaseException):
            exec(code, {"__name__": "__main__"})
            # A lazy module loads its parts only now.
            for name in names:
                getattr(sys.modules[module], name, None)
        self._thread = 0
        return self._graph.imports[count:]

    def _begin_outermost(self) -> None:
        imports, self._variables = self._graph.imports, process.current_variables()
        imports.append(Import(len(imports), self._variables, self._unknown))
        self._lists = [(live, list(live)) for live in (sys.path, warnings.filters)]  # type: ignore[list-item]
        self._printed = [os.lseek(descriptor, 0, os.SEEK_CUR) for descriptor in (1, 2)]
        process.record_events(True)

    def _end_outermost(self, root: Node) -> None:
        process.record_events(False)
        origin = root.origin
        origin.root, origin.variables_after = root, process.current_variables()
        self._namespaces.add_aliases(root)
        origin.summarise()

    def _current(self) -> Node | None:
        return self._stack[-1] if self._stack else None

    def _stand_ins(self) -> list[tuple[object, str, object]]:
        real_import, real_load = builtins.__import__, _bootstrap._find_and_load  # type: ignore[attr-defined]
        environ: Any = type(os.environ)
        get_item, iterate = environ.__getitem__, environ.__iter__
        note_read, nodes, stack = self._note_read, self._graph.nodes, self._stack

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
            if get_ident() != self._thread or name in sys.modules:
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
        parent, _, child = name.rpartition(".")
        if importer is None:
            if name in self.excluded:
                raise SkippedError
            self._begin_outermost()
        stays = importer is not None and places.top_level(importer.name) == places.top_level(name)
        # A module with a renewal is judged apart from the rest of its library.
        enters_library = not stays or renewals.has_renewal(name)
        self._note_changes(enters_library)
        origin, node = graph.imports[-1], graph.nodes.get(name)
        if node is None or node.origin is not origin:
            node = graph.nodes[name] = Node(name, origin, importer, self._variables)
            origin.nodes.add(node)
        if importer is not None:
            importer.needs.add(node)
        if name in self.excluded:
            self.hazards.found[node] = self.excluded[name]
        if not parent:
            place = graph.places[name] = places.locate(name)
            if name in places.own_packages or (place and not places.is_installed(place)):
                self.hazards.found[node] = f"it imports your own {os.path.relpath(place or name)}"
                raise SkippedError
        self._stack.append(node)
        shadowed = getattr(sys.modules.get(parent), "__dict__", {}).get(child, MISSING)

        def finish(error: BaseException | None) -> None:
            self._note_changes(enters_library)
            if package := graph.nodes.get(parent):
                node.needs.add(package)
            if node.module is None and error is None:
                node.module = sys.modules.get(name)
                self._namespaces.note_loaded(node)
                if renewal := renewals.for_module(node):
                    self._add_effect(renewal)
                # `from scipy import stats` would find the attribute, and import nothing.
                if parent and (package is None or package.module is not None):
                    graph.add_patch(node, Patch(sys.modules[parent], child, shadowed, node.module))
            self._stack.pop()
            if importer is None:
                self._end_outermost(node)
                if not isinstance(error, ModuleNotFoundError | SkippedError | None):
                    self.hazards.add(node, f"fails ahead of the program, with {error!r}")

        return finish

    def _note_read(self, variable: str | None) -> None:
        if self._stack:
            self._graph.imports[-1].readers.setdefault(variable, set()).add(self._stack[-1])

    def _add_effect(self, effect: Callable[[], object]) -> None:
        if self._stack:
            self._graph.imports[-1].effects.append((self._stack[-1], effect))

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
            self._graph.imports[-1].files.setdefault(node, set()).add(path)

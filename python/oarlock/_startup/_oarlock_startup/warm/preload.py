"""Brings the warm interpreter into line with the agent's plan."""

import atexit
import contextlib
import gc
import hashlib
import os
import sys
import warnings
from collections.abc import Iterator, Set

from ..wire import Message
from . import places, process
from .graph import Graph, Node, Import, dependents, needed_for
from .leading import Head, read_head
from .observer import Observer

# Stands in a record for the value of a secret.
_UNRECORDED = "\0"


class Preloader:
    def __init__(self, task_variables: frozenset[str], hook_modules: set[str]) -> None:
        self.graph = Graph(task_variables)
        self.plan: Message = {}
        # Of the files outside the libraries that each module looked at.
        self.file_digests: dict[Node, tuple[bytes, int]] = {}
        self._hook_modules = hook_modules
        self._observer = Observer(self.graph)
        self._target = sys.orig_argv[-len(sys.argv)]
        self._head = Head()
        self._head_version: object = None
        self._request: object = None
        self._libraries: dict[str, None] = {}
        self._library_files = b""
        self._library_version: object = None
        if sys.argv[0] == "-m" and places.top_level(self._target) != "oarlock":
            places.own_packages.add(places.top_level(self._target))

    def prepare(self, request: Message) -> Message:
        """Returns the answer to the agent."""
        program, earlier_head = request["program"], self._head
        sys.orig_argv[len(sys.orig_argv) - len(sys.argv) + 1 :] = program["arguments"]
        sys.argv[1:] = program["arguments"]
        with _program_path():
            if name := next(filter(self._is_shadowed, self._hook_modules), None):
                reason = f"your own {name} has the name of a module that preloading needs"
                return {"type": "preload_refused", "reason": reason}
            digest = self._read_head(program)
            self.plan = request["plan"]
            if self.plan["digest"] != digest:
                self.plan = {"digest": digest, "imports": [], "excluded": {}, "is_limit": False}
            stale = {"type": "stale", "digest": digest}
            # What the import of a library did cannot all be undone when the program drops it.
            # One function of many may simply not need it.
            now = _settings_by_import(self._head)
            has_dropped = any(
                now.get(module, settings if program["sources"] else None) != settings
                for module, settings in _settings_by_import(earlier_head).items()
            )
            if has_dropped or self._has_files_changed(request["is_new_job"]):
                return stale
            if self._request != (self.plan, program):
                self._request = self.plan, program
                if not self._is_as_planned():
                    return stale
                self._preload(program["preload"])
                if self._observer.hazards.found:
                    return stale | self._exclusions()
        # A task then notices only what its own program has changed.
        self.file_digests = self._digest_other_files()
        return {"type": "preloaded", "digest": digest, "libraries": list(self._libraries)}

    def remove_temporary_files(self) -> None:
        self._observer.hazards.remove_temporary_files()

    def _is_shadowed(self, name: str) -> bool:
        files = (
            os.path.join(folder, name)
            for folder in sys.path
            if not places.installed_folders([folder])
        )
        return any(
            os.path.exists(f"{file}.py") or os.path.exists(f"{file}/__init__.py") for file in files
        )

    def _read_head(self, program: Message) -> str:
        def version() -> object:
            return program, process.digest_files(process.pack_paths(self._head.files))

        if self._head_version != version():
            self._head = read_head(self._target, program["sources"], self.graph.task_variables)
            self._head_version = version()
        defaults = [
            name in os.environ for at in self._head.imports for name, _, only in at.settings if only
        ]
        facts = self._head.imports, defaults, _installed_names()
        return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]

    def _has_files_changed(self, is_new_job: bool) -> bool:
        version = process.digest_files(self._library_files), _installed_names()
        if self._library_version not in (None, version):
            return True
        return is_new_job and self.file_digests != self._digest_other_files()

    def _digest_other_files(self) -> dict[Node, tuple[bytes, int]]:
        files = (item for origin in self.graph.imports for item in origin.files.items())
        packed = {node: process.pack_paths(paths) for node, paths in files}
        return {node: (paths, process.digest_files(paths)) for node, paths in packed.items()}

    def _is_as_planned(self) -> bool:
        """Whether the tasks could take what is already here."""
        graph, start = self.graph, process.current_variables()
        done: set[Node | Import] = set()
        for entry in self.plan["imports"]:
            node, strict = graph.nodes.get(entry["module"]), entry["by_statement"]
            for origin, nodes in needed_for(node, done) if node else []:
                done.update(nodes)
                wanted = _wanted_variables(start, entry, origin.variables_before)
                if graph.variable_conflict(origin, nodes, wanted, strict=strict):
                    return False
                if graph.reader_of(set(entry["varying"]), origin, nodes, strict=strict):
                    return False
        arguments = {
            origin.variables_before[process.ARGUMENTS]
            for origin in graph.imports
            if process.ARGUMENTS in origin.readers
        }
        is_excluded = graph.nodes.keys() & self.plan["excluded"].keys()
        return arguments <= {start[process.ARGUMENTS]} and not is_excluded

    def _preload(self, named: list[str]) -> None:
        graph, start, filters = self.graph, process.current_variables(), warnings.filters[:]
        self._observer.excluded = self.plan["excluded"]
        self._libraries = {}
        graph.show()
        # Every warning is kept, for the program's own filters to judge.
        warnings.resetwarnings()
        with self._observer.watching():
            for entry in self.plan["imports"]:
                if entry["module"] not in sys.modules:
                    _adopt(_wanted_variables(start, entry, start))
                secrets = {name for name, at in entry["variables"].items() if at == _UNRECORDED}
                for origin in self._import(entry["module"], secrets=secrets):
                    self._require_known(origin, {*entry["varying"]}, entry["by_statement"])
            if not self.plan["is_limit"]:
                self._preload_guesses(named)
        self._observer.hazards.settle(graph.nodes.values())
        _adopt(start)
        warnings.resetwarnings()
        warnings.filters.extend(filters)  # type: ignore[attr-defined]
        graph.hide()
        self._library_files = process.pack_paths(self._observer.library_files)
        self._library_version = process.digest_files(self._library_files), _installed_names()
        # A task's collections then skip the preloaded objects, and so do not copy their pages.
        gc.freeze()
        # Or what they refer to, `__main__` included, would never be finalised.
        atexit.unregister(gc.unfreeze)
        atexit.register(gc.unfreeze)

    def _preload_guesses(self, named: list[str]) -> None:
        for leading in self._head.imports:
            for name, value, only_if_unset in leading.settings:
                if not (only_if_unset and name in os.environ):
                    process.set_variable(name, value)
            self._import(leading.module, leading.names)
        for module in named:
            self._import(module, shown=module)
        for library, part, unsettled in self._head.lazy_parts:
            if library in sys.modules and f"{part}?" not in self.plan["excluded"]:
                for origin in self._import(part, shown=part):
                    if not unsettled.isdisjoint(origin.readers):
                        # Only the guess is excluded: a task will show what to import it with.
                        self._observer.hazards.found[Node(f"{part}?", origin, None, {})] = ""

    def _import(
        self,
        module: str,
        names: tuple[str, ...] = (),
        secrets: Set[str] = frozenset(),
        shown: str = "",
    ) -> list[Import]:
        is_needed = (names or module not in sys.modules) and not places.is_own(module)
        imports = self._observer.run(module, names, set(secrets)) if is_needed else []
        for origin in imports:
            unknown = self.graph.task_variables - origin.variables_before.keys() | secrets
            self._require_known(origin, set(unknown), strict=False)
        if module in sys.modules and not places.is_standard(module) and module[0] != "_":
            self._libraries[shown or places.top_level(module)] = None
        return imports

    def _require_known(self, origin: Import, unknown: set[str], strict: bool) -> None:
        nodes = set(origin.nodes)
        while conflict := self.graph.reader_of(unknown, origin, nodes, strict=strict):
            cause = f"{conflict.cause}, which is not known ahead of each task"
            if conflict.variables.isdisjoint(self.graph.task_variables):
                self._observer.hazards.add(conflict.node, cause, "set that with --env")
            self._observer.hazards.add(conflict.node, cause)
            nodes.remove(conflict.node)

    def _exclusions(self) -> Message:
        graph, start = self.graph, process.current_variables()
        nodes = [node for origin in graph.imports for node in origin.nodes]
        excluded = dependents(self._observer.hazards.found, nodes)
        instead = [
            {"module": node.name, "variables": process.differences(start, node.variables)}
            for node in graph.nodes.values()
            if node.module is not None
            and node not in excluded
            and (node.importer is None or node.importer in excluded)
        ]
        return {"excluded": {node.name: why for node, why in excluded.items()}, "instead": instead}


@contextlib.contextmanager
def _program_path() -> Iterator[None]:
    """Python adds the program's folder only when it starts to run it."""
    path = list(sys.path)
    sys.path[:0] = [] if sys.flags.safe_path else [places.program_folder()]
    try:
        yield
    finally:
        sys.path[:] = path


def _settings_by_import(head: Head) -> dict[str, tuple[object, ...]]:
    settings: tuple[object, ...] = ()
    found: dict[str, tuple[object, ...]] = {}
    for leading in head.imports:
        settings += leading.settings
        found.setdefault(places.top_level(leading.module), settings)
    return found


def _installed_names() -> list[list[str]]:
    folders = places.installed_folders(sys.path)
    return [sorted(set(places.entries(folder)) - {"__pycache__"}) for folder in folders]


def _wanted_variables(
    start: process.Variables, entry: Message, known: process.Variables
) -> process.Variables:
    """A secret has the value that is `known`, if any."""
    changes = {
        name: known.get(name) if value == _UNRECORDED else value
        for name, value in entry["variables"].items()
    }
    return {name: value for name, value in {**start, **changes}.items() if value is not None}


def _adopt(variables: process.Variables) -> None:
    for name, value in process.differences(process.current_variables(), variables).items():
        process.set_variable(name, value)

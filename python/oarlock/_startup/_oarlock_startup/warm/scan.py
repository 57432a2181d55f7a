"""Walks a program from its first line to find the imports that may be done ahead of it."""

from __future__ import annotations

import ast
import os
import site
import sys
from collections.abc import Collection
from dataclasses import dataclass

from . import ColdStartError, harmless, libraries
from .expressions import attribute
from .libraries import top_level
from .sources import Source, Sources, absolute_module
from .statements import MissingModuleError, Walker
from .steps import ImportLibrary, Step
from .values import Known, Named, NotKnownHarmlessError, Scope, Value


@dataclass(frozen=True)
class Program:
    """`python TARGET`, or `python -m TARGET`."""

    target: str
    is_module: bool


@dataclass(frozen=True)
class Scan:
    steps: list[Step]
    # What ended the walk, or None if it reached the end of the program.
    stop: NotKnownHarmlessError | None
    sources: Sources
    # The modules that the walk entered, and the main one even if it did not.
    modules: list[Scope]


def scan(program: Program, vouched: Collection[str], task_variables: Collection[str]) -> Scan:
    """Raises ColdStartError if the main program cannot be read."""
    scanner = _Scanner(vouched, task_variables)
    customizers = scanner.find_customizers()
    main = scanner.find_main(program)
    stop = None
    try:
        for scope in customizers:
            scanner.run_module(scope)
        if main.package:
            scanner.import_module(main.package, ImportLibrary(main.package, importer="runpy"))
        scanner.run_module(main)
    except NotKnownHarmlessError as error:
        stop = error
        stop.place = stop.place or program.target
    except RecursionError as error:
        raise ColdStartError("the program nests deeper than the scan follows") from error
    modules = [main, *customizers, *scanner.modules.values()]
    return Scan(scanner.steps, stop, scanner.sources, modules)


def is_library(name: str, sources: Sources, vouched: Collection[str]) -> bool:
    listed = name in libraries.TESTED or name in map(top_level, vouched)
    return listed and name not in libraries.NEVER and not sources.is_own(name)


def is_standard(name: str, sources: Sources) -> bool:
    return name in sys.stdlib_module_names and not sources.is_own(name)


class _Scanner(Walker):
    def __init__(self, vouched: Collection[str], task_variables: Collection[str]) -> None:
        super().__init__(Sources(), task_variables)
        self.modules: dict[str, Scope] = {}
        self._vouched = vouched

    def find_customizers(self) -> list[Scope]:
        """These run in each task ahead of the program. The distribution's own is harmless."""
        names = ["sitecustomize", "usercustomize"] if site.ENABLE_USER_SITE else ["sitecustomize"]
        standard_folder = os.path.dirname(os.__file__)
        return [
            _module_scope(name, "", self.sources.parse(path))
            for name in names
            if (path := self.sources.file_on_search_path(name))
            and os.path.dirname(path) != standard_folder
        ]

    def find_main(self, program: Program) -> Scope:
        if not program.is_module:
            self._add_first_folder(os.path.dirname(os.path.realpath(program.target)))
            path = os.path.join(os.getcwd(), program.target)
            return _module_scope("__main__", "", self.sources.parse(path))
        self._add_first_folder(os.getcwd())
        name = program.target
        spec = self.sources.find(name)
        if spec is not None and spec.submodule_search_locations is not None:
            name += ".__main__"
            spec = self.sources.find(name)
        if spec is None or spec.origin is None:
            raise ColdStartError(f"there is no module named {name}")
        package = name.rpartition(".")[0]
        return _module_scope("__main__", package, self.sources.parse(spec.origin))

    def run_module(self, scope: Scope) -> None:
        if scope.source is not None:
            self.run(scope.source.tree.body, scope)

    def run_import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        assert scope.source is not None
        place = scope.module, scope.source.path, node.lineno, self.catching_import_errors
        if isinstance(node, ast.Import):
            for alias in node.names:
                module = self.import_module(alias.name, ImportLibrary(alias.name, (), *place))
                if alias.asname is None:
                    first = top_level(alias.name)
                    self.bind(first, self.modules.get(first, Named(first)), scope)
                else:
                    self.bind(alias.asname, module, scope)
            return

        try:
            name = absolute_module(node, scope.package)
        except ImportError:
            raise MissingModuleError("imports from outside its package") from None
        members = tuple(alias.name for alias in node.names)
        step = ImportLibrary(name, members, *place)
        module = self.import_module(name, step)
        for alias in node.names:
            if alias.name == "*":
                for member, value in (
                    list(module.names.items()) if isinstance(module, Scope) else ()
                ):
                    if not member.startswith("_"):
                        self.bind(member, value, scope)
                continue
            if isinstance(module, Scope) and alias.name not in module.names:
                self._import_own(f"{name}.{alias.name}", missing_is_certain=False)
            self.bind(alias.asname or alias.name, attribute(module, alias.name), scope)

    def import_module(self, name: str, as_step: ImportLibrary) -> Value:
        first = top_level(name)
        if first in self.modules:
            return self._import_own(name)
        if self.sources.find(first) is None:
            raise MissingModuleError(f"imports the missing module {first}")
        if is_standard(first, self.sources):
            if first in harmless.ACTIVE_STANDARD_MODULES:
                raise NotKnownHarmlessError(f"imports {first}")
            return Named(name)
        if is_library(first, self.sources, self._vouched):
            self.require_certain(f"imports {name}")
            self.steps.append(as_step)
            return Named(name)
        if self.sources.is_installed(first) and not self.sources.is_own(first):
            stop = NotKnownHarmlessError(f"imports {first}")
            if first not in libraries.NEVER:
                stop.advice = (
                    f", and it is not on the tested list (--preload {first} vouches for it)"
                )
            raise stop
        return self._import_own(name)

    def _import_own(self, name: str, *, missing_is_certain: bool = True) -> Scope:
        parent_name, _, last_name = name.rpartition(".")
        parent = self._import_own(parent_name) if parent_name else None
        if name in self.modules:
            return self.modules[name]
        spec = self.sources.find(name)
        if spec is None:
            # A name that the scan did not see bound may still exist, through `import *`.
            kind = MissingModuleError if missing_is_certain else NotKnownHarmlessError
            raise kind(f"imports {name}, which the scan cannot find,")
        try:
            source = self.sources.parse(spec.origin) if spec.origin else None
        except ColdStartError as error:
            raise NotKnownHarmlessError(f"imports {name} ({error})") from error
        package = parent_name if spec.submodule_search_locations is None else name
        scope = self.modules[name] = _module_scope(name, package, source)
        self.run_module(scope)
        if parent is not None:
            parent.names[last_name] = scope
        return scope

    def _add_first_folder(self, folder: str) -> None:
        if not sys.flags.safe_path:
            self.sources.add_folder(folder, 0)


def _module_scope(name: str, package: str, source: Source | None) -> Scope:
    scope = Scope(name, package, source)
    scope.names["__name__"] = Known(name)
    if source is not None:
        scope.names["__file__"] = Known(source.path)
    return scope

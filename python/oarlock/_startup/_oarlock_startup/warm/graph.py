"""The preloaded modules: what each needs, what its import depended on, and what that did."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from .process import ARGUMENTS, FOLDER, PATH, Variables, differences

MISSING: Any = object()
_SHOWN = {ARGUMENTS: "sys.argv", FOLDER: "the working folder"}


@dataclass(eq=False, slots=True)
class Node:
    name: str
    origin: Import
    # The module whose import first led to this one.
    importer: Node | None
    # As they were when its import began.
    variables: Variables
    # Nothing if the import failed.
    module: Any = None
    needs: set[Node] = field(default_factory=set)


@dataclass(eq=False)
class Import:
    """One import that no other led to, with all the modules that it loaded."""

    number: int
    variables_before: Variables
    # Those that it was not given the program's value of.
    unknown: set[str]
    variables_after: Variables = field(default_factory=dict)
    nodes: set[Node] = field(default_factory=set)
    # The modules that read each variable. Under None, those that could have read any.
    readers: dict[str | None, set[Node]] = field(default_factory=dict)
    # Files other than the libraries' own, by the module that looked at them.
    files: dict[Node, set[str]] = field(default_factory=dict)
    # The functions and classes of earlier modules that these modules keep a reference to.
    borrowed: dict[tuple[str, str], tuple[Any, list[Node]]] = field(default_factory=dict)
    # What a task does when it takes each module, in the order of the imports.
    effects: list[tuple[Node, Callable[[], object]]] = field(default_factory=list)
    # These three let a task take it whole without touching, and so copying, each node's page.
    root: Node | None = None
    modules: dict[str, Any] = field(default_factory=dict)
    needs: dict[Import, set[Node]] = field(default_factory=dict)

    def summarise(self) -> None:
        """Puts the modules in a cold start's order, the reverse of that in which they end."""
        names = {node.name for node in self.nodes if node.module is not None}
        self.modules = {name: module for name, module in sys.modules.items() if name in names}
        for needed in set().union(*[node.needs for node in self.nodes]) - self.nodes:
            self.needs.setdefault(needed.origin, set()).add(needed)


@dataclass(frozen=True)
class Patch:
    """An attribute that the import of one module set on another, or on a class."""

    owner: Any
    name: str
    old: Any
    new: Any

    def apply(self) -> None:
        self._set(self.new)

    def undo(self) -> None:
        self._set(self.old)

    def _set(self, value: Any) -> None:
        if isinstance(self.owner, type):
            type.__setattr__(self.owner, self.name, value)
        elif value is MISSING:
            vars(self.owner).pop(self.name, None)
        else:
            vars(self.owner)[self.name] = value


@dataclass(frozen=True)
class Conflict:
    """A reason why a task must not take a module."""

    node: Node
    cause: str
    variables: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return f"importing {self.node.name} {self.cause}"


@dataclass
class Graph:
    task_variables: frozenset[str]
    nodes: dict[str, Node] = field(default_factory=dict)
    imports: list[Import] = field(default_factory=list)
    patches: list[Patch] = field(default_factory=list)
    # Where each top-level module was found, or None.
    places: dict[str, str | None] = field(default_factory=dict)

    def add_patch(self, maker: Node, patch: Patch) -> None:
        self.patches.append(patch)
        maker.origin.effects.append((maker, patch.apply))

    def show(self) -> None:
        for origin in self.imports:
            sys.modules.update(origin.modules)
        for patch in self.patches:
            patch.apply()

    def hide(self) -> None:
        """Makes it look as if nothing had been imported."""
        for patch in reversed(self.patches):
            patch.undo()
        for name in self.nodes:
            sys.modules.pop(name, None)

    def variable_conflict(
        self, origin: Import, nodes: set[Node], variables: Variables, *, strict: bool
    ) -> Conflict | None:
        """Only if `strict` does a module that could have read any variable depend on them all."""
        changed = {
            name
            for name, value in differences(origin.variables_before, variables).items()
            if value != origin.variables_after.get(name)
        }
        return self.reader_of(changed, origin, nodes, strict=strict)

    def reader_of(
        self, names: set[str], origin: Import, nodes: set[Node], *, strict: bool
    ) -> Conflict | None:
        ordinary = names - self.task_variables - origin.unknown - {ARGUMENTS, FOLDER, PATH}
        for name in [*sorted(names), None] if strict and ordinary else sorted(names):
            if readers := origin.readers.get(name, set()) & nodes:
                cause = f"reads {_SHOWN.get(name, name)}" if name else f"can read {min(ordinary)}"
                node = min(readers, key=lambda reader: reader.name)
                return Conflict(node, cause, frozenset([name] if name else ordinary))
        return None


def needed_for(wanted: Node, done: set[Node | Import]) -> list[tuple[Import, set[Node]]]:
    """The module and all that it needs, by import and in order, less what is `done`."""
    parts: dict[Import, set[Node]] = {}
    for node in (waiting := [wanted]):
        origin = node.origin
        if origin in done or node in done or node in parts.setdefault(origin, set()):
            continue
        if node is origin.root:
            parts[origin] = origin.nodes
            waiting += [n for other, ns in origin.needs.items() if other not in done for n in ns]
        else:
            parts[origin].add(node)
            waiting += node.needs
    return sorted(parts.items(), key=lambda part: part[0].number)


def dependents(culprits: dict[Node, str], among: Iterable[Node]) -> dict[Node, str]:
    """The culprits and all that need them, each with the reason of its culprit."""
    needed_by: dict[Node, list[Node]] = {}
    for node in among:
        for needed in node.needs:
            needed_by.setdefault(needed, []).append(node)
    found = dict(culprits)
    for node in (waiting := list(culprits)):
        for dependent in needed_by.get(node, []):
            if dependent not in found:
                found[dependent] = found[node]
                waiting.append(dependent)
    return found

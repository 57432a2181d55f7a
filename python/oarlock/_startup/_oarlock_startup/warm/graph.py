"""The preloaded modules: what each needs, what its import depended on, and what that did."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from .process import ARGUMENTS, FOLDER, PATH, Variables, differences

MISSING: Any = object()
_SHOWN_VARIABLES = {ARGUMENTS: "sys.argv", FOLDER: "the working folder"}


@dataclass(eq=False, slots=True)
class Node:
    name: str
    statement: Statement
    # The module whose import first led to this one.
    importer: Node | None
    # As they were when its import began.
    variables: Variables
    # Nothing if the import failed.
    module: Any = None
    needs: set[Node] = field(default_factory=set)


@dataclass(eq=False)
class Statement:
    """One import that the warm interpreter made, with all the modules that it loaded."""

    number: int
    variables_before: Variables
    # Those that it was not given the program's value of.
    unknown: set[str]
    variables_after: Variables = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    # The modules that read each variable. Under None, those that could have read any.
    readers: dict[str | None, set[Node]] = field(default_factory=dict)
    # Files other than the libraries' own, by the module that looked at them.
    files: dict[Node, set[str]] = field(default_factory=dict)
    # The functions and classes of earlier modules that these modules keep a reference to.
    borrowed: dict[tuple[str, str], tuple[Any, list[Node]]] = field(default_factory=dict)
    # What a task does when it takes each module, in the order of the imports.
    effects: list[tuple[Node, Callable[[], object]]] = field(default_factory=list)

    def show(self, nodes: set[Node]) -> None:
        """In the order of a cold start, whose reverse is that in which Python finalises them."""
        loaded = (node for node in self.nodes if node in nodes and node.module is not None)
        sys.modules.update({node.name: node.module for node in loaded})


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
    statements: list[Statement] = field(default_factory=list)
    patches: list[tuple[Node, Patch]] = field(default_factory=list)
    # Where each top-level module was found, or None.
    places: dict[str, str | None] = field(default_factory=dict)

    def hide(self) -> None:
        """Makes it look as if nothing had been imported."""
        for _, patch in reversed(self.patches):
            patch.undo()
        for name in self.nodes:
            sys.modules.pop(name, None)

    def variable_conflict(
        self, statement: Statement, nodes: set[Node], variables: Variables, *, strict: bool
    ) -> Conflict | None:
        """Only if `strict` does a module that could have read any variable depend on them all."""
        changed = {
            name
            for name, value in differences(statement.variables_before, variables).items()
            if value != statement.variables_after.get(name)
        }
        return self.reader_of(changed, statement, nodes, strict=strict)

    def reader_of(
        self, names: set[str], statement: Statement, nodes: set[Node], *, strict: bool
    ) -> Conflict | None:
        ordinary = names - self.task_variables - statement.unknown - {ARGUMENTS, FOLDER, PATH}
        for name in [
            *sorted(names & statement.readers.keys()),
            *[None] * (strict and bool(ordinary)),
        ]:
            if readers := statement.readers.get(name, set()) & nodes:
                shown = _SHOWN_VARIABLES.get(name or "", name)
                cause = f"reads {shown}" if name else f"can read {min(ordinary)}"
                node = min(readers, key=statement.nodes.index)
                return Conflict(node, cause, frozenset([name] if name else ordinary))
        return None


def closure(node: Node, done: set[Node]) -> set[Node]:
    """The module and all that it needs, less those that are `done`."""
    found, newest = {node} - done, {node} - done
    while newest:
        newest = set().union(*[node.needs for node in newest]) - done - found
        found |= newest
    return found


def statements_of(nodes: set[Node]) -> list[Statement]:
    return sorted({node.statement for node in nodes}, key=lambda statement: statement.number)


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

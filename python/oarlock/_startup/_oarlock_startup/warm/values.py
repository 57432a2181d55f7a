"""What the scan knows about a value, without running the code that makes it."""

from __future__ import annotations

import ast
import builtins
from dataclasses import dataclass, field
from typing import Any

from .sources import Source


class NotKnownHarmlessError(Exception):
    """The scan has met code that might change what a later import does."""

    def __init__(self, action: str) -> None:
        super().__init__(action)
        self.place = ""
        self.advice = ""


@dataclass(frozen=True)
class Known:
    """An immutable value that is the same in every task."""

    value: Any


@dataclass(frozen=True)
class Named:
    """Something from the standard library or a listed library, by its dotted name."""

    name: str


@dataclass(frozen=True)
class Data:
    """A value made by harmless code, about which nothing more is known."""


@dataclass(eq=False)
class Scope:
    """The names of a module, class body or call. As a value, it is one of the user's modules."""

    module: str
    package: str
    source: Source | None
    outer: Scope | None = None
    names: dict[str, Value] = field(default_factory=dict)

    def nested(self) -> Scope:
        return Scope(self.module, self.package, self.source, outer=self)

    def look_up(self, name: str) -> Value:
        if name in self.names:
            return self.names[name]
        if self.outer is not None:
            return self.outer.look_up(name)
        builtin = getattr(builtins, name, None)
        if isinstance(builtin, type) and issubclass(builtin, BaseException):
            return Known(builtin)
        return Named(name)


@dataclass(frozen=True)
class Function:
    node: ast.FunctionDef | ast.Lambda
    scope: Scope


@dataclass(frozen=True)
class Class:
    """One of the user's classes. `constructors` is None if a library's code would run too."""

    constructors: tuple[Function, ...] | None


Value = Known | Named | Data | Scope | Function | Class

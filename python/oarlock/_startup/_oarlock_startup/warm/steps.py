"""What a program is known to do, in order, on its way to its heavy imports."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class SetVariable:
    name: str
    value: str
    only_if_unset: bool
    node: ast.AST


@dataclass(frozen=True)
class FilterWarnings:
    """A call of `warnings.<function>`."""

    function: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


@dataclass(frozen=True)
class ImportLibrary:
    """`from module import names`, or `import module`, at `path:line` in the module `importer`."""

    module: str
    names: tuple[str, ...] = ()
    importer: str = "__main__"
    path: str = "<preload>"
    line: int = 1
    may_fail: bool = False


Step = SetVariable | FilterWarnings | ImportLibrary

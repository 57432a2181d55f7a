"""Reads all of the program's reachable source, to judge the libraries' lazily loaded parts.

Those are imported at some unknown later time, so order says nothing here: any mention counts.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from . import ColdStartError
from .libraries import top_level
from .scan import Scan, is_library, is_standard
from .sources import Source, absolute_module

_ENVIRON = ("environ", "environb")
_READING_METHODS = ("get", "copy", "items", "keys", "values")
_READING_FUNCTIONS = ("dict", "len", "list", "print", "sorted")


@dataclass
class Survey:
    words: set[str] = field(default_factory=set)
    # Each place that may change the environment, with the variable, or None if that is computed.
    writes: list[tuple[ast.AST, str | None]] = field(default_factory=list)
    complete: bool = True


def survey(scanned: Scan, vouched: Collection[str]) -> Survey:
    result = Survey()
    sources = scanned.sources
    waiting = [(scope.source, scope.package) for scope in scanned.modules if scope.source]
    seen_files: set[str] = set()
    seen_modules: set[str] = set()
    while waiting:
        source, package = waiting.pop()
        if source.path in seen_files:
            continue
        seen_files.add(source.path)
        result.writes += _environment_writes(source)
        result.words.update(_words(source))
        for name in _imported_modules(source, package) - seen_modules:
            seen_modules.add(name)
            first = top_level(name)
            if is_standard(first, sources) or is_library(first, sources, vouched):
                continue
            if sources.is_installed(first) and not sources.is_own(first):
                continue
            spec = sources.find(name)
            if spec is None or spec.origin is None or not spec.origin.endswith(".py"):
                continue
            is_package = spec.submodule_search_locations is not None
            try:
                found = sources.parse(spec.origin)
            except ColdStartError:
                result.complete = False
            else:
                waiting.append((found, name if is_package else name.rpartition(".")[0]))
    return result


def _words(source: Source) -> Iterator[str]:
    for node in ast.walk(source.tree):
        match node:
            case ast.Attribute(attr=name) | ast.alias(name) | ast.ImportFrom(str(name)):
                yield from name.split(".")


def _imported_modules(source: Source, package: str) -> set[str]:
    names: list[str] = []
    for node in ast.walk(source.tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            try:
                module = absolute_module(node, package)
            except ImportError:
                continue
            names += [f"{module}.{alias.name}" for alias in node.names]
    return {name.rsplit(".", cut)[0] for name in names for cut in range(name.count(".") + 1)}


def _environment_writes(source: Source) -> Iterator[tuple[ast.AST, str | None]]:
    parents = {
        child: node for node in ast.walk(source.tree) for child in ast.iter_child_nodes(node)
    }
    for node, parent in parents.items():
        match node:
            case ast.alias(name, str()) if name in _ENVIRON:
                yield node, None
            case ast.Name(name) | ast.Attribute(attr=name) if name in _ENVIRON:
                for key in _keys_written(parent, parents.get(parent)):
                    yield parent, _literal(key)
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), arguments):
                if name in ("putenv", "unsetenv") and arguments:
                    yield node, _literal(arguments[0])
                elif name == "load_dotenv":
                    yield node, None


def _keys_written(use: ast.AST, outer: ast.AST | None) -> list[ast.expr | None]:
    """The keys that one use of `os.environ` may change. None stands for any."""
    match use, outer:
        case ((ast.Subscript(ctx=ast.Load()) | ast.Compare() | ast.For() | ast.comprehension()), _):
            return []
        case ((ast.Dict() | ast.FormattedValue()), _):
            return []
        case ast.Call(ast.Name(function)), _ if function in _READING_FUNCTIONS:
            return []
        case ast.Attribute(attr=method), _ if method in _READING_METHODS:
            return []
        case ast.Subscript(slice=key), _:
            return [key]
        case ast.Attribute(attr="setdefault" | "pop"), ast.Call(args=[key, *_]):
            return [key]
        case ast.Attribute(attr="update"), ast.Call(args=[ast.Dict(keys)], keywords=[]):
            return keys
        case ast.Attribute(attr="update"), ast.Call(args=[], keywords=keywords):
            return [ast.Constant(keyword.arg) for keyword in keywords]
    return [None]


def _literal(key: ast.expr | None) -> str | None:
    return key.value if isinstance(key, ast.Constant) and isinstance(key.value, str) else None

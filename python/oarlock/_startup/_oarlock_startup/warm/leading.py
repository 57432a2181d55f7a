"""Finds the imports that lead a program, for a launch that has no record to go by.

This is only a guess. Each task checks what it is given, so a wrong one costs time and nothing else.
"""

import ast
import contextlib
import os
import pathlib
import re
import site
import sys
import typing
import warnings
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from types import SimpleNamespace
from typing import Any

from . import core
from .core import call, flag, top_level

_MOST_SOURCE_BYTES = 4 << 20
_KNOWN_MODULES = {"os": os, "os.path": os.path, "pathlib": pathlib, "sys": sys, "typing": typing}
_PURE_CALLS = {"Path", "absolute", "abspath", "dirname", "join", "realpath", "resolve", "str"}
_UNSETTLING_CALLS = {"chdir", "load_dotenv", "putenv", "unsetenv"}
# A library, the part of it that takes seconds to load on first use, and the words that foretell it.
_LAZY_PARTS = [
    ("torch", "torch._dynamo", r"\b(optim|DistributedDataParallel|compile|checkpoint|fsdp)\b"),
    ("tensorflow", "keras", r"\bkeras\b"),
]

Names = dict[str, Any]


class _Opaque:
    """Anything of a library's, or a class: a call of it may do anything."""

    def __getattr__(self, name: str) -> "_Opaque":
        return self


@dataclass
class _Function:
    body: list[ast.stmt]
    names: Names


def read_head(target: str, sources: list[str]) -> None:
    """`sources` are pieces of a function that the program goes on to call."""
    reader, path = _Reader(), list(sys.path)
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(RecursionError):
        reader.read_program(target, sources)
    sys.path[:] = path
    core.update()
    text = "\n".join(reader.texts)
    written = re.findall(r"""environ(?:\[|\.setdefault\()["'](\w+)["'](?:,|\] *=[^=])""", text)
    for library, part, signs in _LAZY_PARTS:
        if re.search(signs, text):
            call("head_lazy_part", library, part, *written)


class _Reader:
    def __init__(self) -> None:
        self.texts: list[str] = []
        self._modules: dict[str, Names] = {}
        self._functions_read: set[int] = set()
        # What comes after a statement that might change an import is read only for its words.
        self._stopped = False
        self._certain = True
        self._passes_calls = False

    def read_program(self, target: str, sources: list[str]) -> None:
        for name in ["sitecustomize", "usercustomize"][: 2 if site.ENABLE_USER_SITE else 1]:
            self._read_module(name, self._find(name))
        if sys.argv[0] != "-m":
            self._read_module("__main__", os.path.abspath(target))
        elif not sources:
            package = target if self._find(f"{target}.__main__") else target.rpartition(".")[0]
            if package:
                self._import(package, ())
            file = self._find(f"{target}.__main__") or self._find(target)
            self._read_module("__main__", file, package)
        self._passes_calls = True
        names: Names = dict(_KNOWN_MODULES)
        for source in sources:
            for statement in (body := self._parse(source.encode()) or []):
                if isinstance(statement, ast.FunctionDef):
                    body = statement.body
            self._read(body, names)

    def _find(self, name: str) -> str | None:
        folders: Any = sys.path
        for part in name.split("."):
            if not folders or (spec := PathFinder.find_spec(part, folders)) is None:
                return None
            inside = [os.path.join(folder, part) for folder in folders]
            folders = inside if spec.submodule_search_locations is not None else None
        return spec.origin if spec else None

    def _parse(self, source: bytes) -> list[ast.stmt] | None:
        self.texts.append(source.decode("latin-1"))
        try:
            return ast.parse(source).body
        except (SyntaxError, ValueError):
            return None

    def _read_module(self, name: str, file: str | None, package: str = "") -> None:
        names = self._modules[name] = {"__name__": name, "__file__": file, "__package__": package}
        # Reading a pipe would take the program away from the tasks.
        if not file or not os.path.isfile(file) or not os.access(file, os.R_OK):
            return
        call("head_file", file)
        if sum(map(len, self.texts)) + os.path.getsize(file) <= _MOST_SOURCE_BYTES:
            # A module's own lines end soon. The script's, after a call of a library, are training.
            passed, self._passes_calls = self._passes_calls, name != "__main__"
            if (body := self._parse(pathlib.Path(file).read_bytes())) is None:
                call("head_is_broken")
            self._read(body or [], names)
            self._passes_calls = passed

    def _import(self, module: str, members: tuple[str, ...]) -> Any:
        if core.locate(top_level(module)) is None:
            raise ModuleNotFoundError(module)
        if not core.is_own(module):
            if top_level(module) in sys.stdlib_module_names:
                return _KNOWN_MODULES.get(module)
            if self._certain and not self._stopped:
                call("head_import", module, *members)
            return _Opaque()
        parts = module.split(".")
        own = [".".join(parts[: count + 1]) for count in range(len(parts))]
        for name in own + [f"{module}.{member}" for member in members]:
            if name not in self._modules and (file := self._find(name)):
                package = name if file.endswith("__init__.py") else name.rpartition(".")[0]
                self._read_module(name, file, package)
        return SimpleNamespace(**self._modules.get(module, {}))

    def _read(self, body: list[ast.stmt], names: Names, *, certain: bool = True) -> bool:
        """Returns False if the body ends at the import of a module that is missing."""
        was_certain, self._certain = self._certain, self._certain and certain
        try:
            for statement in body:
                self._read_statement(statement, names)
        except ImportError:
            return False
        finally:
            self._certain = was_certain
        return True

    def _read_statement(self, statement: ast.stmt, names: Names) -> None:
        match statement:
            case ast.Import(aliases):
                for alias in aliases:
                    module, first = self._import(alias.name, ()), top_level(alias.name)
                    names[alias.asname or first] = _KNOWN_MODULES.get(alias.asname or first, module)
            case ast.ImportFrom(name, aliases, level):
                name = resolve_name("." * level + (name or ""), names.get("__package__"))
                module = self._import(name, tuple(alias.name for alias in aliases))
                for alias in aliases:
                    names[alias.asname or alias.name] = getattr(module, alias.name, None)
            case ast.FunctionDef(name=name, body=body):
                names[name] = _Function(body, names)
            case ast.ClassDef(name=name):
                names[name] = None if statement.decorator_list else _Opaque()
            case ast.If(test, body, orelse) if isinstance(known := _value(test, names), bool):
                self._read(body if known else orelse, names)
            case ast.If() | ast.For() | ast.While():
                self._read(statement.body + statement.orelse, names, certain=False)
            case ast.With(body=body):
                self._read(body, names)
            case ast.Try(body, handlers, orelse):
                handler = handlers[0].body if handlers else []
                self._read(orelse if self._read(body, names) else handler, names)
            case _:
                for node in ast.walk(statement):
                    if isinstance(node, ast.Call):
                        self._read_call(node, names)
                if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
                    targets = getattr(statement, "targets", None) or [statement.target]  # type: ignore[union-attr]
                    self._assign(targets[0], _value(statement.value, names), names)

    def _assign(self, target: ast.expr, value: Any, names: Names) -> None:
        if isinstance(target, ast.Name):
            names[target.id] = value if self._certain else None
        elif isinstance(target, ast.Subscript) and _value(target.value, names) is os.environ:
            self._set(_value(target.slice, names), value)

    def _set(self, name: Any, value: Any, only_if_unset: bool = False) -> None:
        if isinstance(name, str) and call("is_unknown", name):
            return
        self._stopped |= not (self._certain and isinstance(name, str) and isinstance(value, str))
        if not self._stopped:
            call("head_setting", name, value, flag(only_if_unset))

    def _read_call(self, node: ast.Call, names: Names) -> None:
        function, called = _value(node.func, names), _name_called(node)
        owner = getattr(function, "__self__", None)
        values = [_value(argument, names) for argument in node.args] or [{}]
        if owner is os.environ and called in ("pop", "setdefault"):
            self._set(values[0], values[-1] if called != "pop" else None, only_if_unset=True)
        elif owner is os.environ and called == "update":
            given = values[0] if isinstance(values[0], dict) else {None: None}
            given |= {keyword.arg: _value(keyword.value, names) for keyword in node.keywords}
            for name, value in given.items():
                self._set(name, value)
        elif owner is sys.path and called in ("append", "insert") and isinstance(values[-1], str):
            sys.path.insert(0 if called == "insert" else len(sys.path), values[-1])
            self._stopped |= bool(call("holds_libraries", values[-1]))
        elif isinstance(function, _Function) and id(function) not in self._functions_read:
            self._functions_read.add(id(function))
            self._read(function.body, dict(function.names))
        elif called in _UNSETTLING_CALLS or isinstance(function, _Opaque):
            self._stopped |= called in _UNSETTLING_CALLS or not self._passes_calls


def _name_called(node: ast.Call) -> str | None:
    return getattr(node.func, "attr", getattr(node.func, "id", None))


def _value(expression: ast.expr, names: Names) -> Any:
    """That of a constant, a path or a name that is known. None for anything else."""
    for node in ast.walk(expression):
        is_impure = isinstance(node, ast.Call) and _name_called(node) not in _PURE_CALLS
        if is_impure or isinstance(node, ast.Mult | ast.Pow | ast.LShift | ast.comprehension):
            return None
        if isinstance(node, ast.Name) and names.get(node.id, node.id == "str" or None) is None:
            return None
    try:
        code = compile(ast.Expression(expression), "<head>", "eval")
        return eval(code, {"__builtins__": {"str": str}}, names)
    except Exception:
        return None

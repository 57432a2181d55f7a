"""Follows expressions, and raises NotKnownHarmlessError at the first that might matter."""

from __future__ import annotations

import ast
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any

from . import harmless
from .sources import Sources
from .steps import FilterWarnings, SetVariable, Step
from .values import Class, Data, Function, Known, Named, NotKnownHarmlessError, Scope, Value

_KNOWN_NAMES = {"typing.TYPE_CHECKING": False, "os.pardir": os.pardir, "os.sep": os.sep}
_LOG_LEVEL_SETTERS = ("basicConfig", "setLevel")
_DEBUG_LEVEL = ("DEBUG", "NOTSET")


class Evaluator(ABC):
    def __init__(self, sources: Sources, task_variables: Collection[str]) -> None:
        self.steps: list[Step] = []
        self.sources = sources
        # False inside code that may or may not run.
        self.certain = True
        # Methods are trusted by name, until one of the user's classes has one of that name.
        self.trusted_methods = set(harmless.METHODS)
        self._task_variables = task_variables

    @abstractmethod
    def call_function(
        self, function: Function, arguments: list[Value], keywords: dict[str, Value]
    ) -> Value: ...

    @contextmanager
    def uncertain(self) -> Iterator[None]:
        before, self.certain = self.certain, False
        try:
            yield
        finally:
            self.certain = before

    def require_certain(self, action: str) -> None:
        if not self.certain:
            raise NotKnownHarmlessError(f"{action} conditionally")

    def set_variable(
        self, name: Value, value: Value, node: ast.AST, *, only_if_unset: bool = False
    ) -> None:
        match name, value:
            # Preloading fails if a library reads one of these, so their values cannot matter.
            case Known(str(text)), _ if text in self._task_variables:
                pass
            case Known(str(text)), Known(str(setting)):
                self.require_certain(f"sets {text}")
                self.steps.append(SetVariable(text, setting, only_if_unset, node))
            case Known(str(text)), _:
                raise NotKnownHarmlessError(f"sets {text} to a computed value")
            case _:
                raise NotKnownHarmlessError("sets a computed environment variable")

    def evaluate(self, node: ast.expr, scope: Scope) -> Value:
        match node:
            case ast.Constant(constant):
                return Known(constant)
            case ast.Name(name):
                return scope.look_up(name)
            case ast.Attribute(owner, name):
                return attribute(self.evaluate(owner, scope), name)
            case ast.Call():
                return self._evaluate_call(node, scope)
            case ast.Lambda():
                return Function(node, scope)
            case ast.Compare(left, operators, rights):
                return _compare(operators[0], [self.evaluate(n, scope) for n in (left, *rights)])
            case ast.UnaryOp(ast.Not(), operand):
                value = self.evaluate(operand, scope)
                return Known(not value.value) if isinstance(value, Known) else Data()
            case ast.BinOp(left, operator, right):
                return _combine(self.as_data(left, scope), operator, self.as_data(right, scope))
            case ast.Subscript(owner, index):
                return _item(self.evaluate(owner, scope), self.evaluate(index, scope))
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                scope = scope.nested()
                for loop in node.generators:
                    for target in ast.walk(loop.target):
                        if isinstance(target, ast.Name):
                            scope.names[target.id] = Data()
            case ast.NamedExpr() | ast.Await() | ast.Yield() | ast.YieldFrom():
                raise NotKnownHarmlessError(f"evaluates `{excerpt(node)}`")
        with self.uncertain():
            self._evaluate_parts(node, scope)
        return Data()

    def as_data(self, node: ast.expr, scope: Scope) -> Value:
        """Evaluates something that goes where the scan cannot follow it."""
        return self.let_go(self.evaluate(node, scope))

    def let_go(self, value: Value) -> Value:
        if isinstance(value, Named) and value.name in harmless.INTERPRETER_STATE:
            raise NotKnownHarmlessError(f"passes {value.name} on")
        return value

    def call(
        self, callee: Value, arguments: list[Value], keywords: dict[str, Value], node: ast.expr
    ) -> Value:
        match callee:
            case Function():
                return self.call_function(callee, arguments, keywords)
            case Class(constructors) if constructors is not None:
                with self.uncertain():
                    for constructor in constructors:
                        self.call_function(constructor, [Data(), *arguments], keywords)
                return Data()
            case Known(type()):
                return Data()
            case Named("os.environ.setdefault") if len(arguments) == 2:
                self.set_variable(arguments[0], arguments[1], node, only_if_unset=True)
                return Data()
            case Named("sys.path.insert" | "sys.path.append"):
                self._extend_search_path(arguments)
                return Data()
            case Named(name) if name in harmless.WARNING_FILTERS:
                self._filter_warnings(name, arguments, keywords)
                return Data()
            case Named("open") if _only_reads([*arguments[1:2], keywords.get("mode", Known("r"))]):
                return Data()
            case Named(name) if name in harmless.FUNCTIONS:
                self._pass_to_harmless_code([*arguments, *keywords.values()])
                known = _known(arguments)
                if name in harmless.COMPUTED_FUNCTIONS and known is not None and not keywords:
                    return _computed(harmless.COMPUTED_FUNCTIONS[name], known)
                return Data()
        raise NotKnownHarmlessError(f"calls {excerpt(node)}")

    def _evaluate_parts(self, node: ast.AST, scope: Scope) -> None:
        for part in ast.iter_child_nodes(node):
            if not isinstance(part, ast.expr):
                self._evaluate_parts(part, scope)
            else:
                self.as_data(part, scope)

    def _evaluate_call(self, node: ast.Call, scope: Scope) -> Value:
        owner: Value | None = None
        method = ""
        if isinstance(node.func, ast.Attribute):
            owner, method = self.evaluate(node.func.value, scope), node.func.attr
            callee = attribute(owner, method)
        else:
            callee = self.evaluate(node.func, scope)

        match callee, node.args, node.keywords:
            case Named("os.environ.update"), [ast.Dict(keys, values)], []:
                for key, value in zip(keys, values, strict=True):
                    name = self.evaluate(key, scope) if key else Data()
                    self.set_variable(name, self.evaluate(value, scope), node.func)
                return Data()
        if ast.unparse(node.func).endswith(_LOG_LEVEL_SETTERS) and _mentions_debug_level(node):
            # Libraries log at this level while they are imported.
            raise NotKnownHarmlessError("turns on debug logging")

        arguments = [self.evaluate(argument, scope) for argument in node.args]
        keywords = {item.arg or "**": self.evaluate(item.value, scope) for item in node.keywords}
        if any(isinstance(argument, ast.Starred) for argument in node.args):
            arguments = [Data() for _ in map(self.let_go, arguments)]
        if isinstance(owner, Known | Data) and method in self.trusted_methods:
            self._pass_to_harmless_code([*arguments, *keywords.values()])
            match owner, _known(arguments):
                case Known(PurePath() as path), list(known) if (
                    method in harmless.COMPUTED_PATH_METHODS
                ):
                    return _computed(getattr(path, method), known)
            return Data()
        return self.call(callee, arguments, keywords, node.func)

    def _pass_to_harmless_code(self, arguments: list[Value]) -> None:
        """Such code may call what it is given, as argparse does with `type=`."""
        for argument in arguments:
            self.let_go(argument)
            if isinstance(argument, Function):
                with self.uncertain():
                    self.call_function(argument, [], {})

    def _extend_search_path(self, arguments: list[Value]) -> None:
        self.require_certain("changes sys.path")
        match _known(arguments):
            case [str(folder)]:
                self.sources.add_folder(folder, len(self.sources.search_path))
            case [int(position), str(folder)]:
                self.sources.add_folder(folder, position)
            case _:
                raise NotKnownHarmlessError("adds a computed folder to sys.path")

    def _filter_warnings(
        self, function: str, arguments: list[Value], keywords: dict[str, Value]
    ) -> None:
        self.require_certain("filters warnings")
        positional, named = _known(arguments), _known(list(keywords.values()))
        if positional is None or named is None:
            raise NotKnownHarmlessError("sets a computed warnings filter")
        self.steps.append(
            FilterWarnings(
                function.removeprefix("warnings."),
                tuple(positional),
                dict(zip(keywords, named, strict=True)),
            )
        )


def attribute(owner: Value, name: str) -> Value:
    match owner:
        case Named(prefix):
            dotted = f"{prefix}.{name}"
            return Known(_KNOWN_NAMES[dotted]) if dotted in _KNOWN_NAMES else Named(dotted)
        case Scope():
            return owner.names.get(name, Named(f"{owner.module}.{name}"))
        case Known(PurePath() as path) if name in harmless.COMPUTED_PATH_ATTRIBUTES:
            return Known(getattr(path, name))
    return Data()


def excerpt(node: ast.AST) -> str:
    line = ast.unparse(node).partition("\n")[0]
    return line if len(line) <= 60 else line[:57] + "..."


def _known(values: list[Value]) -> list[Any] | None:
    known = [value.value for value in values if isinstance(value, Known)]
    return known if len(known) == len(values) else None


def _computed(function: Any, arguments: list[Any]) -> Value:
    try:
        return Known(function(*arguments))
    except (TypeError, ValueError, LookupError, OSError):
        return Data()


def _compare(operator: ast.cmpop, operands: list[Value]) -> Value:
    match operator, operands:
        case ast.Eq() | ast.NotEq(), [Known(left), Known(right)]:
            return Known((left == right) == isinstance(operator, ast.Eq))
    return Data()


def _combine(left: Value, operator: ast.operator, right: Value) -> Value:
    match left, operator, right:
        case Known(str(start)), ast.Add(), Known(str(end)):
            return Known(start + end)
        case Known(PurePath() as folder), ast.Div(), Known(str(name)):
            return Known(folder / name)
    return Data()


def _item(owner: Value, index: Value) -> Value:
    match owner, index:
        case Named("sys.modules"), _:
            raise NotKnownHarmlessError("reads sys.modules")
        case Known(sequence), Known(int(position)):
            return _computed(lambda: sequence[position], [])
    return Data()


def _only_reads(modes: list[Value]) -> bool:
    return all(mode in (Known("r"), Known("rb"), Known("rt")) for mode in modes)


def _mentions_debug_level(node: ast.Call) -> bool:
    text = ast.unparse(node)
    return any(level in text for level in _DEBUG_LEVEL)

"""Follows statements in the order that Python would run them."""

from __future__ import annotations

import ast
from abc import abstractmethod
from collections.abc import Collection

from . import harmless
from .expressions import Evaluator, excerpt
from .sources import Sources, shown
from .values import Class, Data, Function, Known, Named, NotKnownHarmlessError, Scope, Value

_MOST_STATEMENTS = 50_000
_DEEPEST_CALL = 20
_CATCH_IMPORT_ERROR = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")


class MissingModuleError(NotKnownHarmlessError):
    """The program's import will fail, which is harmless if the program catches it."""


class _Returned(Exception):
    """Unwinds the walk of a call."""

    def __init__(self, value: Value) -> None:
        self.value = value


class Walker(Evaluator):
    def __init__(self, sources: Sources, task_variables: Collection[str]) -> None:
        super().__init__(sources, task_variables)
        self.catching_import_errors = False
        self._statements_left = _MOST_STATEMENTS
        self._call_depth = 0
        # Set by a `return` that may have run, for the rest of its call.
        self._may_have_returned = False

    @abstractmethod
    def run_import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None: ...

    def run(self, body: list[ast.stmt], scope: Scope) -> None:
        for node in body:
            try:
                self._statements_left -= 1
                if self._statements_left < 0:
                    raise NotKnownHarmlessError("runs more code than the scan follows")
                self.certain = self.certain and not self._may_have_returned
                self._run_statement(node, scope)
            except NotKnownHarmlessError as stop:
                if not stop.place and scope.source is not None:
                    stop.place = f"{shown(scope.source.path)}:{node.lineno}"
                raise

    def bind(self, name: str, value: Value, scope: Scope) -> None:
        if not self.certain and scope.names.get(name) != value:
            # Either value may be the real one, so neither can be relied on.
            if name in scope.names:
                self.let_go(scope.names[name])
                self.let_go(value)
                value = Data()
            elif isinstance(value, Known):
                value = Data()
        scope.names[name] = value

    def call_function(
        self, function: Function, arguments: list[Value], keywords: dict[str, Value]
    ) -> Value:
        if self._call_depth == _DEEPEST_CALL:
            raise NotKnownHarmlessError("nests calls deeper than the scan follows")
        scope = self._scope_of_call(function, arguments, keywords)
        before = self.certain, self._may_have_returned
        self._call_depth += 1
        try:
            if isinstance(function.node, ast.Lambda):
                return self.evaluate(function.node.body, scope)
            if _is_generator(function.node):
                raise NotKnownHarmlessError(f"calls the generator {function.node.name}")
            self.run(function.node.body, scope)
            return Data()
        except _Returned as returned:
            return returned.value
        finally:
            self._call_depth -= 1
            self.certain, self._may_have_returned = before

    def _scope_of_call(
        self, function: Function, arguments: list[Value], keywords: dict[str, Value]
    ) -> Scope:
        signature = function.node.args
        scope = function.scope.nested()
        scope.names = {n.arg: Data() for n in ast.walk(signature) if isinstance(n, ast.arg)}
        positional = [parameter.arg for parameter in signature.posonlyargs + signature.args]
        scope.names.update(zip(positional, arguments, strict=False))
        for surplus in arguments[len(positional) :]:
            self.let_go(surplus)
        for name, value in keywords.items():
            scope.names[name] = value if name in scope.names else self.let_go(value)
        return scope

    def _run_statement(self, node: ast.stmt, scope: Scope) -> None:
        match node:
            case ast.Import() | ast.ImportFrom():
                self.run_import(node, scope)
            case ast.Expr(value):
                self.evaluate(value, scope)
            case ast.Assign(targets, value):
                result = self.evaluate(value, scope)
                for target in targets:
                    self._assign(target, result, scope)
            case ast.AnnAssign(target, _, value):
                if value is not None:
                    self._assign(target, self.evaluate(value, scope), scope)
            case ast.AugAssign(target, _, value):
                self.as_data(target, scope)
                self.as_data(value, scope)
                self._assign(target, Data(), scope)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                for default in filter(None, [*node.args.defaults, *node.args.kw_defaults]):
                    self.as_data(default, scope)
                defined = Function(node, scope) if isinstance(node, ast.FunctionDef) else Data()
                self.bind(node.name, self._decorate(defined, node.decorator_list, scope), scope)
            case ast.ClassDef():
                self._define_class(node, scope)
            case ast.If(test, body, otherwise):
                condition = self.evaluate(test, scope)
                if isinstance(condition, Known):
                    self.run(body if condition.value else otherwise, scope)
                else:
                    self._run_uncertain(body + otherwise, scope)
            case ast.For(target, items, body, otherwise):
                self.as_data(items, scope)
                with self.uncertain():
                    self._assign(target, Data(), scope)
                    # Twice, so that each name has the values that it can have on a later round.
                    self.run(body + body + otherwise, scope)
            case ast.With(items, body):
                for item in items:
                    if self.evaluate(item.context_expr, scope) != Data() or not _is_open(item):
                        raise NotKnownHarmlessError(f"enters {excerpt(item.context_expr)}")
                    if item.optional_vars is not None:
                        self._assign(item.optional_vars, Data(), scope)
                self.run(body, scope)
            case ast.Try():
                self._run_try(node, scope)
            case ast.Return(value):
                result = Known(None) if value is None else self.evaluate(value, scope)
                if self.certain:
                    raise _Returned(result)
                self.let_go(result)
                self._may_have_returned = True
            case ast.Assert() | ast.Raise():
                with self.uncertain():
                    for part in ast.iter_child_nodes(node):
                        if isinstance(part, ast.expr):
                            self.evaluate(part, scope)
            case ast.Pass() | ast.Break() | ast.Continue():
                pass
            case _:
                raise NotKnownHarmlessError(f"runs `{excerpt(node)}`")

    def _run_uncertain(self, body: list[ast.stmt], scope: Scope) -> None:
        with self.uncertain():
            self.run(body, scope)

    def _assign(self, target: ast.expr, value: Value, scope: Scope) -> None:
        match target:
            case ast.Name(name):
                self.bind(name, value, scope)
            case ast.Tuple(parts) | ast.List(parts):
                for part in parts:
                    self._assign(part, Data(), scope)
            case ast.Subscript(owner, key) if self.evaluate(owner, scope) == Named("os.environ"):
                self.set_variable(self.evaluate(key, scope), value, target)
            case ast.Subscript(owner) | ast.Attribute(owner) if (
                self.evaluate(owner, scope) == Data()
            ):
                self.evaluate(target, scope)
                self.let_go(value)
            case _:
                raise NotKnownHarmlessError(f"assigns to {excerpt(target)}")

    def _decorate(self, defined: Value, decorators: list[ast.expr], scope: Scope) -> Value:
        for node in reversed(decorators):
            decorator = self.evaluate(node, scope)
            match node.func if isinstance(node, ast.Call) else node:
                case ast.Attribute(attr="getter" | "setter" | "deleter"):
                    continue
                case named:
                    origin = self.evaluate(named, scope)
            if not (isinstance(origin, Named) and origin.name in harmless.FUNCTIONS):
                defined = self.call(decorator, [defined], {}, node)
            elif isinstance(defined, Function):
                # A cache, for one, decides whether the body runs at all.
                defined = Data()
        return defined

    def _define_class(self, node: ast.ClassDef, scope: Scope) -> None:
        bases = [self.evaluate(base, scope) for base in node.bases]
        if any(self.evaluate(item.value, scope) != Named("abc.ABCMeta") for item in node.keywords):
            raise NotKnownHarmlessError(f"defines {node.name} with a metaclass or class options")
        body = scope.nested()
        self.run(node.body, body)
        if "__init_subclass__" in body.names:
            raise NotKnownHarmlessError(f"defines {node.name}.__init_subclass__")
        self.trusted_methods -= body.names.keys()
        methods = [body.names[name] for name in _CONSTRUCTORS if name in body.names]
        constructors = tuple(Function(m.node, scope) for m in methods if isinstance(m, Function))
        plain = len(constructors) == len(methods) and all(
            isinstance(base, Known)
            or base == Class(())
            or (isinstance(base, Named) and base.name in harmless.PLAIN_BASES)
            for base in bases
        )
        defined = Class(constructors if plain else None)
        self.bind(node.name, self._decorate(defined, node.decorator_list, scope), scope)

    def _run_try(self, node: ast.Try, scope: Scope) -> None:
        on_import_error = next(filter(_catches_import_error, node.handlers), None)
        names_before, steps_before = dict(scope.names), len(self.steps)
        was_catching = self.catching_import_errors
        self.catching_import_errors = was_catching or on_import_error is not None
        try:
            self.run(node.body, scope)
        except MissingModuleError:
            if on_import_error is None:
                raise
            rest = on_import_error.body
        except _Returned:
            raise NotKnownHarmlessError("returns from inside `try`") from None
        else:
            rest = node.orelse
            if node.handlers and not all(map(_fails_only_by_import, node.body)):
                if len(self.steps) > steps_before:
                    raise NotKnownHarmlessError("may leave a `try` block early")
                for name, value in scope.names.items():
                    if isinstance(value, Known) and names_before.get(name) != value:
                        scope.names[name] = Data()
                for block in [handler.body for handler in node.handlers] + [rest]:
                    self._run_uncertain(block, scope)
                rest = []
        finally:
            self.catching_import_errors = was_catching
        self.run(rest + node.finalbody, scope)


def _catches_import_error(handler: ast.ExceptHandler) -> bool:
    return handler.type is None or any(
        isinstance(node, ast.Name) and node.id in _CATCH_IMPORT_ERROR
        for node in ast.walk(handler.type)
    )


def _fails_only_by_import(node: ast.stmt) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom) or (
        isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)
    )


def _is_generator(node: ast.FunctionDef) -> bool:
    return any(isinstance(part, ast.Yield | ast.YieldFrom) for part in ast.walk(node))


def _is_open(item: ast.withitem) -> bool:
    match item.context_expr:
        case ast.Call(ast.Name("open")):
            return True
    return False

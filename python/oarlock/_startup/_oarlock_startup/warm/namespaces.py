"""Notes how modules reach into each other: what they import, keep references to, and replace."""

import operator
import sys
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from .graph import MISSING, Graph, Node, Patch
from .places import top_level


class Namespaces:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._known_names: set[str] = set()
        # Modules that make attributes on demand, and may keep them.
        self._lazy: set[str] = set()
        # Each module and class, with its library and its attributes when its import ended.
        self._snapshots: list[tuple[Any, str, tuple[str, ...], tuple[Any, ...]]] = []

    def begin(self) -> None:
        self._known_names = set(sys.modules)
        for node in self._graph.nodes.values():
            self._take_snapshots(node)

    def note_import(self, importer: Node, name: str, module: Any, members: Any) -> None:
        nodes = self._graph.nodes
        namespace = _namespace(module)
        if members:
            name = namespace.get("__name__", name)
            for member in members:
                if (child := nodes.get(f"{name}.{member}")) and child.module is not None:
                    importer.needs.add(child)
                elif name in self._lazy and (home := nodes.get(_home(namespace.get(member)))):
                    importer.needs.add(home)
        if name in nodes:
            importer.needs.add(nodes[name])

    def note_loaded(self, node: Node) -> None:
        if "__getattr__" in _namespace(node.module) or hasattr(type(node.module), "__getattr__"):
            self._lazy.add(node.name)
        self._take_snapshots(node)

    def add_aliases(self, root: Node) -> None:
        """Adds the modules that an import put straight into `sys.modules`."""
        nodes, origin = self._graph.nodes, root.origin
        added = sys.modules.keys() - self._known_names
        self._known_names |= added
        for name in sorted(added):
            if name not in nodes or nodes[name].module is None:
                parent = nodes.get(name.rpartition(".")[0], root)
                maker = parent if parent.origin is origin else root
                alias = Node(name, origin, maker, maker.variables, sys.modules[name], {maker})
                nodes[name] = alias
                origin.nodes.add(alias)
                maker.needs.add(alias)

    def find_patches(self) -> None:
        """A task must not see what a library that it never imports has done to another."""
        nodes = self._graph.nodes
        for owner, library, names, values in self._snapshots:
            namespace = vars(owner)
            if len(namespace) == len(values) and all(map(operator.is_, namespace.values(), values)):
                continue
            before = dict(zip(names, values, strict=True))
            is_lazy = not isinstance(owner, type) and namespace.get("__name__") in self._lazy
            for name, new in list(namespace.items()):
                old = before.get(name, MISSING)
                if new is old or (maker := nodes.get(_home(new))) is None:
                    continue
                if (
                    is_lazy
                    if old is MISSING
                    else top_level(maker.name) != library and callable(old)
                ):
                    self._graph.add_patch(maker, Patch(owner, name, old, new))
        self._snapshots = []

    def _take_snapshots(self, node: Node) -> None:
        if not isinstance(node.module, ModuleType):
            return
        owners: list[Any] = [node.module]
        for value in list(vars(node.module).values()):
            if type(value) in (FunctionType, BuiltinFunctionType):
                self._note_borrowed(node, value)
            elif issubclass(type(value), type):
                is_own = vars(value).get("__module__") == node.name
                owners += [value] * is_own
                for kind in value.__bases__ if is_own else [value]:
                    self._note_borrowed(node, kind)
        library = top_level(node.name)
        for owner in owners:
            self._snapshots.append(
                (owner, library, tuple(vars(owner)), tuple(vars(owner).values()))
            )

    def _note_borrowed(self, node: Node, value: Any) -> None:
        home = getattr(value, "__module__", None)
        # A program may replace it in any of the packages that pass it on.
        while isinstance(home, str) and home:
            lender = self._graph.nodes.get(home)
            if lender is None or lender.origin.number >= node.origin.number:
                return
            if _namespace(lender.module).get(value.__name__) is value:
                node.origin.borrowed.setdefault((home, value.__name__), (value, []))[1].append(node)
            home = home.rpartition(".")[0]


def _namespace(module: Any) -> dict[str, Any]:
    return vars(module) if isinstance(module, ModuleType) else {}


def _home(value: Any) -> str:
    """The module that defines a function or a class. A wrapper's `__module__` is not its own."""
    if type(value) is FunctionType:
        return str(value.__globals__.get("__name__"))
    if issubclass(type(value), type | ModuleType):
        return str(vars(value).get("__module__" if isinstance(value, type) else "__name__"))
    return ""

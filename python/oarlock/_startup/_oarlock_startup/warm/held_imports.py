"""Hands preloaded modules over to a task, if what their imports depended on is as it was."""

import os
import sys
from dataclasses import replace
from importlib.machinery import ExtensionFileLoader
from typing import Any

from . import places, process
from .graph import Conflict, Graph, Node, Import, dependents, needed_for


class HeldImports:
    def __init__(self, graph: Graph, file_digests: dict[Node, tuple[bytes, int]]) -> None:
        self._graph = graph
        self._file_digests = file_digests
        # The modules that are no longer held, and the imports of which none is.
        self._done: set[Node | Import] = set()

    def find(self, name: str) -> Node | None:
        node = self._graph.nodes.get(name)
        is_held = node and node.module is not None and self._done.isdisjoint([node, node.origin])
        return node if is_held else None

    def take(self, wanted: Node, *, strict: bool) -> Conflict | None:
        for origin, nodes in needed_for(wanted, self._done):
            modules = origin.modules
            if nodes is not origin.nodes:
                names = {node.name for node in nodes}
                modules = {name: module for name, module in modules.items() if name in names}
            if conflict := self._conflict(origin, nodes, modules, strict):
                return conflict
            effects = [
                effect
                for node, effect in origin.effects
                if node in nodes and node not in self._done
            ]
            self._done.update([origin] if nodes is origin.nodes else nodes)
            sys.modules.update(modules)
            for effect in effects:
                effect()
        return None

    def give_up(self, conflict: Conflict, wanted: Node) -> bool:
        """Leaves the module, and what needs it, to be imported anew. Native code cannot be."""
        if _is_native(conflict.node):
            return False
        among = [node for _, nodes in needed_for(wanted, self._done) for node in nodes]
        for node in dependents({conflict.node: ""}, among):
            node.origin.root = None
            if _is_native(node):
                node.needs = set()
            else:
                self._done.add(node)
        return True

    def _conflict(
        self, origin: Import, nodes: set[Node], modules: dict[str, Any], strict: bool
    ) -> Conflict | None:
        graph, variables = self._graph, process.current_variables()
        if conflict := graph.variable_conflict(origin, nodes, variables, strict=strict):
            return replace(conflict, cause=f"{conflict.cause}, which the program changed")
        for node in nodes.intersection(self._file_digests):
            paths, digest = self._file_digests[node]
            if process.digest_files(paths) != digest:
                return Conflict(node, "looks at a file that the program changed")
        for (module, name), (value, borrowers) in origin.borrowed.items():
            if getattr(sys.modules.get(module), "__dict__", {}).get(name, value) is not value:
                for node in nodes.intersection(borrowers):
                    return Conflict(node, f"uses {module}.{name}, which the program replaced")
        for name in sys.modules.keys() & modules.keys():
            if sys.modules[name] is not modules[name] and graph.nodes[name] not in self._done:
                return Conflict(graph.nodes[name], "finds another module of that name")
        for name in graph.places.keys() & _doubtful_names(origin, variables):
            if graph.nodes[name] in nodes and places.locate(name) != graph.places[name]:
                return Conflict(graph.nodes[name], "finds another module of that name")
        return None


def _doubtful_names(origin: Import, variables: process.Variables) -> set[str]:
    """The top-level modules that the program's search path may lead elsewhere for."""
    then, now = (known[process.PATH].split("\0") for known in (origin.variables_before, variables))
    unchanged = {
        folder for folder, other in zip(then[::-1], now[::-1], strict=False) if folder == other
    }
    folders = {*map(os.fspath, sys.path), *then} - unchanged
    return {places.top_level(name) for folder in folders for name in places.entries(folder)}


def _is_native(node: Node) -> bool:
    return isinstance(getattr(node.module, "__loader__", None), ExtensionFileLoader)

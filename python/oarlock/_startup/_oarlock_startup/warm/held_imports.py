"""Hands preloaded modules over to a task, if what their imports depended on is as it was."""

import os
import sys
from importlib.machinery import ExtensionFileLoader

from . import places, process
from .graph import Conflict, Graph, Node, Patch, Statement, closure, dependents, statements_of


class HeldImports:
    def __init__(self, graph: Graph, file_digests: dict[Node, tuple[bytes, int]]) -> None:
        self._graph = graph
        self._file_digests = file_digests
        self._taken: set[Node] = set()
        self._patches: dict[Node, list[Patch]] = {}
        for node, patch in graph.patches:
            self._patches.setdefault(node, []).append(patch)
        self._folders = places.installed_folders(sys.path)

    def find(self, name: str) -> Node | None:
        node = self._graph.nodes.get(name)
        return node if node and node.module is not None and node not in self._taken else None

    def take(self, node: Node, *, strict: bool) -> Conflict | None:
        nodes = closure(node, self._taken)
        for statement in statements_of(nodes):
            part = {node for node in nodes if node.statement is statement}
            if conflict := self._conflict(statement, part, strict):
                return conflict
            self._taken |= part
            statement.show(part)
            for patched in self._patches.keys() & part:
                for patch in self._patches[patched]:
                    patch.apply()
            for source, effect in statement.effects:
                if source in part:
                    effect()
        return None

    def give_up(self, conflict: Conflict, wanted: Node) -> bool:
        """Leaves the module, and what needs it, to be imported anew. Native code cannot be."""
        if _is_native(conflict.node):
            return False
        for node in dependents({conflict.node: ""}, closure(wanted, self._taken)):
            if _is_native(node):
                node.needs = set()
            else:
                self._taken.add(node)
        return True

    def _conflict(self, statement: Statement, nodes: set[Node], strict: bool) -> Conflict | None:
        variables = process.current_variables()
        if conflict := self._graph.variable_conflict(statement, nodes, variables, strict=strict):
            return Conflict(
                conflict.node, f"{conflict.cause}, which the program changed", conflict.variables
            )
        for node in self._file_digests.keys() & nodes:
            paths, digest = self._file_digests[node]
            if process.digest_files(paths) != digest:
                return Conflict(node, "looks at a file that the program changed")
        for (module, name), (value, borrowers) in statement.borrowed.items():
            lender = sys.modules.get(module)
            if (
                lender
                and vars(lender).get(name, value) is not value
                and not nodes.isdisjoint(borrowers)
            ):
                node = next(node for node in borrowers if node in nodes)
                return Conflict(node, f"uses {module}.{name}, which the program replaced")
        doubtful = self._doubtful_names(statement, variables)
        for node in nodes:
            if sys.modules.get(node.name, node.module) is not node.module or (
                node.name in doubtful
                and places.locate(node.name) != self._graph.places.get(node.name)
            ):
                return Conflict(node, "finds another module of that name in the program")
        return None

    def _doubtful_names(self, statement: Statement, variables: process.Variables) -> set[str]:
        """The top-level modules that the program's search path may lead elsewhere for."""
        if variables[process.PATH] != statement.variables_before[process.PATH]:
            return set(self._graph.places)
        installed = places.installed_folders(sys.path)
        own = [folder for folder in sys.path if folder not in installed]
        return {
            places.top_level(name) for folder in own for name in places.entries(os.fspath(folder))
        }


def _is_native(node: Node) -> bool:
    return isinstance(getattr(node.module, "__loader__", None), ExtensionFileLoader)

"""Finds what an import made of the random bytes that it drew, so that a task can draw its own."""

import gc
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any

from .graph import Node

Renewal = Callable[[], object]


def renewals_of(draws: dict[bytes, Node], nodes: Iterable[Node]) -> dict[bytes, Renewal]:
    """Leaves out a draw that cannot be traced to everything that holds it."""
    found: dict[bytes, Renewal] = {}
    modules = {id(node.module): node.module for node in nodes if draws}
    namespaces = [vars(module) for module in modules.values() if isinstance(module, ModuleType)]
    for drawn, node in draws.items():
        if len(drawn) == 16 and (renewal := _of_identifier(drawn, node, namespaces)):
            found[drawn] = renewal
    if seeds := {int.from_bytes(drawn): drawn for drawn in draws.keys() - found.keys()}:
        for generator in _numpy_generators():
            entropy = getattr(generator.seed_seq, "entropy", None)
            if isinstance(entropy, int) and entropy in seeds:
                # Values that it has already given would be the same in every task.
                if repr(generator.state) == repr(type(generator)(entropy).state):
                    found[seeds[entropy]] = generator.__init__
    return found


def _numpy_generators() -> list[Any]:
    if (module := sys.modules.get("numpy.random.bit_generator")) is None:
        return []
    kinds = set(module.BitGenerator.__subclasses__())
    return [item for item in gc.get_objects() if type(item) in kinds]


def _of_identifier(drawn: bytes, node: Node, namespaces: list[dict[str, Any]]) -> Renewal | None:
    """For a `uuid4()` or a token that the module keeps in a variable, alone or inside a string."""
    own = getattr(node.module, "__dict__", {})
    slots: list[tuple[dict[str, Any], str]] = []
    for name in set(_names_holding(drawn, own)):
        # One reference is that of this call.
        holders, identity = sys.getrefcount(own[name]) - 1, id(own[name])
        found = [
            (names, key)
            for names in (namespaces if holders > 1 else [own])
            if identity in map(id, names.values())
            for key in names
            if id(names[key]) == identity
        ]
        # Any other holder, such as a table that has it for a key, would keep the old value.
        if len(found) < holders:
            return None
        slots += found

    def renew() -> None:
        for old, new in zip(_forms(drawn), _forms(os.urandom(16)), strict=False):
            for names, key in slots:
                if type(names[key]) is type(old) is str:
                    names[key] = names[key].replace(old, new)
                elif type(names[key]) is type(old) and names[key] == old:
                    names[key] = new

    return renew if slots else None


def _forms(drawn: bytes) -> list[object]:
    forms: list[object] = [drawn, drawn.hex()]
    if uuid := sys.modules.get("uuid"):
        identifier = uuid.UUID(bytes=drawn, version=4)
        forms += [identifier, identifier.hex, str(identifier)]
    return forms


def _names_holding(drawn: bytes, namespace: dict[str, Any]) -> Iterator[str]:
    for form in _forms(drawn):
        for name, value in namespace.items():
            if type(value) is type(form) and (
                form in value if type(form) is str else form == value
            ):
                yield name

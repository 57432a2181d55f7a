"""Finds what an import made of the random bytes that it drew, so that a task can draw its own."""

import gc
import os
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from . import held

Renewal = Callable[[], object]


def renewals_of(draws: dict[bytes, str]) -> dict[bytes, Renewal]:
    """Takes each draw with its module. Leaves out one that cannot be traced to all that hold it."""
    found: dict[bytes, Renewal] = {}
    for drawn, module in draws.items():
        if len(drawn) == 16 and (renewal := _of_identifier(drawn, held.modules.get(module))):
            found[drawn] = renewal
    if seeds := {int.from_bytes(drawn): drawn for drawn in draws.keys() - found.keys()}:
        for generator in _numpy_generators():
            entropy: Any = getattr(generator.seed_seq, "entropy", None)
            is_drawn = isinstance(entropy, int) and entropy in seeds
            # Values that it has already given would be the same in every task.
            if is_drawn and repr(generator.state) == repr(type(generator)(entropy).state):
                found[seeds[entropy]] = generator.__init__
    return found


def _numpy_generators() -> list[Any]:
    if (module := sys.modules.get("numpy.random.bit_generator")) is None:
        return []
    kinds = set(module.BitGenerator.__subclasses__())
    return [item for item in gc.get_objects() if type(item) in kinds]


def _of_identifier(drawn: bytes, module: object) -> Renewal | None:
    """For a `uuid4()` or a token that the module keeps in a variable, alone or inside a string."""
    own = getattr(module, "__dict__", {})
    slots: list[tuple[dict[str, Any], str]] = []
    for name in set(_names_holding(drawn, own)):
        # One reference is that of this call.
        holders, identity = sys.getrefcount(own[name]) - 1, id(own[name])
        modules = {id(at): at for at in held.modules.values()}.values() if holders > 1 else [module]
        found = [
            (names, key)
            for names in (vars(at) for at in modules if isinstance(at, ModuleType))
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


def _forms(drawn: bytes) -> list[Any]:
    forms: list[Any] = [drawn, drawn.hex()]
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

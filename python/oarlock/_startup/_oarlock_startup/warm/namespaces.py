"""Notes how modules reach into each other: what they import, keep references to, and replace."""

import operator
import sys
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from . import held
from .core import call, home_of, top_level


class Namespaces:
    def __init__(self) -> None:
        self._earlier: set[str] = set()
        # Modules that make attributes on demand, and may keep them.
        self._lazy: set[str] = set()
        # Each module and class, with its module's name and its attributes when that import ended.
        self._snapshots: list[tuple[Any, str, tuple[str, ...], tuple[Any, ...]]] = []
        # Each module's attributes, as they were when an import last used it.
        self._last_seen: dict[str, dict[str, Any]] = {}
        for name, module in held.modules.items():
            self.note_loaded(name, module)

    def begin_outermost(self) -> None:
        self._earlier = set(sys.modules)
        held.borrowed.append({})

    def end_outermost(self) -> None:
        """Adds the modules that the import put straight into `sys.modules`."""
        for name in sorted(sys.modules.keys() - self._earlier - held.modules.keys()):
            held.modules[name] = sys.modules[name]
            call("alias", name)

    def note_import(self, needs: set[str], name: str, module: Any, members: Any) -> None:
        if members and isinstance(module, ModuleType):
            name = module.__name__
            for member in members:
                if f"{name}.{member}" in held.modules:
                    needs.add(f"{name}.{member}")
                elif name in self._lazy:
                    needs.add(home_of(vars(module).get(member)))
        needs.add(name)

    def note_loaded(self, name: str, module: Any) -> None:
        if not issubclass(type(module), ModuleType):
            return
        if "__getattr__" in vars(module) or hasattr(type(module), "__getattr__"):
            self._lazy.add(name)
        self._last_seen[name] = dict(vars(module))
        owners: list[Any] = [module]
        for value in list(vars(module).values()):
            if type(value) in (FunctionType, BuiltinFunctionType):
                self._note_borrowed(name, value)
            elif issubclass(type(value), type):
                is_own = vars(value).get("__module__") == name
                owners += [value] * is_own
                for kind in value.__bases__ if is_own else [value]:
                    self._note_borrowed(name, kind)
        for owner in owners:
            self._snapshots.append((owner, name, tuple(vars(owner)), tuple(vars(owner).values())))

    def find_patches(self) -> None:
        """A task must not see what a library that it never imports has done to another."""
        # The copies go, since `draws` counts the references to a module's values.
        self._last_seen.clear()
        while self._snapshots:
            owner, module, names, values = self._snapshots.pop()
            namespace = vars(owner)
            if len(namespace) == len(values) and all(map(operator.is_, namespace.values(), values)):
                continue
            before = dict(zip(names, values, strict=True))
            for name, new in list(namespace.items()):
                old, maker = before.get(name, held.MISSING), home_of(new)
                is_cached = (
                    old is held.MISSING and module in self._lazy and owner is held.modules[module]
                )
                is_patch = callable(old) and top_level(maker) != top_level(module)
                if new is not old and maker in held.modules and (is_cached or is_patch):
                    held.add_patch(maker, owner, name, old, new)

    def note_assignments(self, module: str, used: set[str]) -> None:
        """Called when the imports leave a library, with the modules that it has asked for."""
        for other in used.union(map(top_level, used)).intersection(self._last_seen):
            owner, before = held.modules[other], self._last_seen[other]
            if all(map(operator.is_, vars(owner).values(), before.values())):
                continue
            self._last_seen[other] = dict(vars(owner))
            is_foreign = top_level(other) not in (top_level(module), *sys.stdlib_module_names)
            for name, old in before.items():
                new = vars(owner).get(name, old)
                # A part that loads later may wrap its library's functions, as `torch._dynamo` does.
                is_wrapped = callable(old) and other in self._earlier
                if new is not old and (is_wrapped or (is_foreign and not name.startswith("_"))):
                    held.add_patch(module, owner, name, old, new)

    def _note_borrowed(self, borrower: str, value: Any) -> None:
        home, name = getattr(value, "__module__", None), value.__name__
        # The observer's stand-ins only pass calls on, once they have been taken away.
        if top_level(home_of(value)) == top_level(__name__):
            return
        # A program may replace it in any of the packages that pass it on.
        while isinstance(home, str) and home and self._can_be_reached_first(home, borrower):
            if getattr(sys.modules.get(home), "__dict__", {}).get(name) is value:
                held.borrowed[-1].setdefault((home, name), (value, set()))[1].add(borrower)
            home = home.rpartition(".")[0]

    def _can_be_reached_first(self, lender: str, borrower: str) -> bool:
        """A library's own modules that load together are taken together."""
        return lender in self._earlier or top_level(lender) != top_level(borrower)

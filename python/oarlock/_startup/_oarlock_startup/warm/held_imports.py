"""Keeps preloaded modules out of sight until the program imports them.

What an import printed, and the variables and warnings filters that it set, then take effect at the
same point in the program as they would cold. Only code that the scan found harmless runs meanwhile.
"""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .libraries import top_level
from .recording import Recording, replay


class _Held:
    """The result of one import statement, taken out of `sys.modules`."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.modules = {
            name: module
            for name, module in recording.modules.items()
            if top_level(name) not in sys.stdlib_module_names and name != "__mp_main__"
        }
        # `from scipy import stats` would find the attribute and import nothing.
        self._attributes: list[tuple[dict[str, Any], str, ModuleType]] = []
        for name, module in self.modules.items():
            sys.modules.pop(name, None)
            parent, _, child = name.rpartition(".")
            if parent not in self.modules:
                namespace = getattr(sys.modules.get(parent), "__dict__", {})
                if child in namespace and namespace[child] is module:
                    self._attributes.append((namespace, child, namespace.pop(child)))

    def release(self) -> None:
        sys.modules.update(self.modules)
        for namespace, name, module in self._attributes:
            namespace[name] = module
        for name, value in self.recording.variables_changed.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        first, last = self.recording.filters_prepended, self.recording.filters_appended
        kept = [entry for entry in warnings.filters if entry not in first]
        set_warning_filters(first + kept + [entry for entry in last if entry not in kept])
        replay(self.recording.output)


class HeldImports:
    """The finder and loader of the held modules.

    `extras` were imported after `imports` without the program asking, so they have no moment of
    their own. They are released with the last of `imports`, before any unscanned code can run.
    """

    def __init__(
        self, imports: list[Recording], extras: list[Recording], on_import: Callable[[], None]
    ) -> None:
        # Newest first, so that each module's parent is still in sys.modules when it is hidden.
        self._extras = [_Held(recording) for recording in reversed(extras)][::-1]
        held = [_Held(recording) for recording in reversed(imports)][::-1]
        self._imports = [entry for entry in held if entry.modules]
        self._on_import = on_import

    def hand_over(self) -> None:
        """Called in each task, once it has its own environment and output."""
        sys.meta_path.insert(0, self)
        self._release(0)

    def modules(self) -> dict[str, ModuleType]:
        return {
            name: module
            for entry in self._imports + self._extras
            for name, module in entry.modules.items()
        }

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not any(name in entry.modules for entry in self._imports + self._extras):
            return None
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes an empty module, and returns whatever has replaced it in `sys.modules`."""

    def exec_module(self, module: ModuleType) -> None:
        holders = (n for n, held in enumerate(self._imports, 1) if module.__name__ in held.modules)
        self._release(next(holders, len(self._imports)))

    def _release(self, count: int) -> None:
        released, self._imports = self._imports[:count], self._imports[count:]
        if not self._imports:
            released, self._extras = released + self._extras, []
            sys.meta_path.remove(self)
        for entry in released:
            entry.release()
        self._on_import()


def set_warning_filters(filters: list[Any]) -> None:
    # Resetting is the public way to make Python forget which warnings it has already shown.
    warnings.resetwarnings()
    warnings.filters.extend(filters)  # type: ignore[attr-defined]

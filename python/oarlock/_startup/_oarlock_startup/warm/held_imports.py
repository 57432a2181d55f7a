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
from .rank_readers import renew_rank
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
        # If not, the statement finds all that it needs without a finder: a cached attribute, say.
        step = recording.step
        present = getattr(sys.modules.get(step.module), "__dict__", {})
        self.will_be_sought = step.module in self.modules or any(
            f"{step.module}.{name}" in self.modules and name not in present for name in step.names
        )

    def release(self) -> None:
        sys.modules.update(self.modules)
        for namespace, name, module in self._attributes:
            namespace[name] = module
        for name, value in self.recording.variables_changed.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        # After a failed import, the reader may be gone.
        for reader in self.recording.rank_readers:
            if reader[0] in self.modules:
                renew_rank(reader)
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
        held = [_Held(recording) for recording in reversed(imports + extras)][::-1]
        self.modules = {name: module for entry in held for name, module in entry.modules.items()}
        # Each group is released at once, and the first when the task starts.
        self._groups: list[list[_Held]] = [[]]
        for index, entry in enumerate(held):
            if index < len(imports) and entry.will_be_sought:
                self._groups.append([])
            self._groups[-1].append(entry)
        self._on_import = on_import

    def hand_over(self) -> None:
        """Called in each task, once it has its own environment and output."""
        sys.meta_path.insert(0, self)
        self._release(1)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self) if self._groups_up_to(name) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes an empty module, and returns whatever has replaced it in `sys.modules`."""

    def exec_module(self, module: ModuleType) -> None:
        self._release(self._groups_up_to(module.__name__))

    def _groups_up_to(self, name: str) -> int:
        for count, group in enumerate(self._groups, 1):
            if any(name in entry.modules for entry in group):
                return count
        return 0

    def _release(self, count: int) -> None:
        released, self._groups = self._groups[:count], self._groups[count:]
        if not self._groups:
            sys.meta_path.remove(self)
        for group in released:
            for entry in group:
                entry.release()
        self._on_import()


def set_warning_filters(filters: list[Any]) -> None:
    # Resetting is the public way to make Python forget which warnings it has already shown.
    warnings.resetwarnings()
    warnings.filters.extend(filters)  # type: ignore[attr-defined]

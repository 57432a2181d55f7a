"""Runs a function once the program has imported a given module."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class ImportWatch:
    """A finder for `sys.meta_path` that finds nothing of its own."""

    def __init__(self) -> None:
        self._waiting: dict[str, Callable[[ModuleType], None]] = {}

    def after_import(self, name: str, action: Callable[[ModuleType], None]) -> None:
        self._waiting[name] = action

    def notice(self, name: str) -> None:
        if name in self._waiting:
            self._waiting.pop(name)(sys.modules[name])

    def notice_loaded_modules(self) -> None:
        """For modules that entered `sys.modules` without passing this finder."""
        for name in [name for name in self._waiting if name in sys.modules]:
            # One that is still being imported has passed it, and is noticed when it ends.
            if not getattr(getattr(sys.modules[name], "__spec__", None), "_initializing", False):
                self.notice(name)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._waiting:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _NoticingLoader(spec, self)  # type: ignore[assignment]
                return spec
        return None


class _NoticingLoader:
    """Stands in for a module's loader, and gives its place back before the module runs."""

    def __init__(self, spec: ModuleSpec, watch: ImportWatch) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._watch = watch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._watch.notice(self._spec.name)

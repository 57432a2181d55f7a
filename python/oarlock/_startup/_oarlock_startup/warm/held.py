"""The preloaded modules, and the other Python objects that go with them."""

import sys
from collections.abc import Callable
from typing import Any

from .core import call

MISSING: Any = object()

modules: dict[str, Any] = {}
# Where each top-level module was found.
places: dict[str, str | None] = {}
# For each outermost import, the functions and classes of other modules that its own keep a
# reference to: by the lender and the name, the object and the borrowers.
borrowed: list[dict[tuple[str, str], tuple[Any, set[str]]]] = []
effects: list[Callable[[], object]] = []
_patches: list[tuple[Any, str, Any, Any]] = []


def add_effect(effect: Callable[[], object], module: str = "") -> None:
    """A task calls it when it takes the module, by default the one that is being imported."""
    call("effect", module, str(len(effects)))
    effects.append(effect)


def add_patch(module: str, owner: Any, name: str, old: Any, new: Any) -> None:
    """The attribute has its new value only in a task that has taken the module."""
    _patches.append((owner, name, old, new))
    add_effect(lambda: _set(owner, name, new), module)


def show() -> None:
    sys.modules.update(modules)
    for owner, name, _, new in _patches:
        _set(owner, name, new)


def hide() -> None:
    for owner, name, old, _ in reversed(_patches):
        _set(owner, name, old)
    for name in modules:
        # Cython's extensions share types through these, whichever of them is imported first.
        if not name.startswith(("_cython_", "cython_runtime")):
            sys.modules.pop(name, None)


def _set(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, type):
        type.__setattr__(owner, name, value)
    elif value is MISSING:
        vars(owner).pop(name, None)
    else:
        vars(owner)[name] = value

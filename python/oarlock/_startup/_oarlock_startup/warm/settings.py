"""Notices a program that changes a library between its imports, which a later one might see."""

import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from . import core
from .core import call, home_of, top_level

# These two are treated as modules whose settings an import can read.
STREAMS, ANY_MODULE = "the standard streams", "any module"

# Settings that a call changes, and that decide what other libraries build as they are imported.
_OF_LIBRARIES: dict[str, Callable[[Any], object]] = {
    "jax": lambda jax: (jax.config.jax_enable_x64, jax.config.jax_default_prng_impl),
    "keras": lambda keras: (keras.backend.floatx(), keras.backend.image_data_format()),
    # A default device is a mode on this stack.
    "torch": lambda torch: (torch.get_default_dtype(), torch._C._len_torch_function_stack()),
}

_words: set[str] = set()
_attributes: dict[str, dict[str, Any]] = {}
_settings: dict[str, object] = {}
_changed: set[str] = set()
_is_own = functools.cache(core.is_own)


def of_libraries() -> dict[str, object]:
    found = {}
    for library, read in _OF_LIBRARIES.items():
        # It may be missing, or of another version. One that is half imported may crash if used.
        with contextlib.suppress(KeyError, AttributeError):
            if not sys.modules[library].__spec__._initializing:  # type: ignore[union-attr]
                found[library] = read(sys.modules[library])
    return found


def watch(names: Iterable[str]) -> None:
    """Takes the names that the program's code uses, since it can reach modules only by those."""
    _words.update(word for name in names for word in name.split("."))


def remember() -> None:
    """Called when an import ends, since what it has changed is not the program's doing."""
    modules = [word for word in list(_words) if word in sys.modules and not _is_own(word)]
    for module in modules:
        namespace = _attributes[module] = dict(_namespace(module))
        inner = (f"{module}.{word}" for word in _words & namespace.keys())
        modules += filter(sys.modules.__contains__, inner)
    _settings.update(of_libraries())


def note_changes() -> None:
    _changed.update(name for name, now in of_libraries().items() if _settings.get(name, now) != now)
    for module, before in list(_attributes.items()):
        _changed.update(_changes_in(module, before))
    is_redirected = sys.stdout is not sys.__stdout__ or sys.stderr is not sys.__stderr__
    call("changed_by_program", *_changed, *[STREAMS] * is_redirected)


def _namespace(module: str) -> dict[str, Any]:
    return getattr(sys.modules.get(module), "__dict__", {})


def _changes_in(module: str, before: dict[str, Any]) -> list[str]:
    now = _namespace(module)
    if len(now) == len(before) and all(map(operator.is_, now.values(), before.values())):
        return []
    # A private name is a library's own cache.
    assigned = {
        name: value
        for name, value in list(now.items())
        if before.get(name, now) is not value
        and not name.startswith("_")
        and not issubclass(type(value), ModuleType)
    }
    if top_level(module) in sys.stdlib_module_names:
        return [ANY_MODULE] if assigned.keys() - before.keys() else []
    is_lazy = "__getattr__" in now or hasattr(type(sys.modules.get(module)), "__getattr__")
    if assigned.keys() & before.keys() or (assigned and not is_lazy):
        return [module, ANY_MODULE]
    # A lazy module keeps what it has loaded, but that is never one of Python's own types.
    return [ANY_MODULE] if "builtins" in map(home_of, assigned.values()) else []

"""Notices a program that changes a library between its imports, which a later one might see."""

import contextlib
import operator
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .core import call, top_level

# Settings that a call changes, and that decide what other libraries build as they are imported.
_OF_LIBRARIES: dict[str, Callable[[Any], object]] = {
    "jax": lambda jax: dict(jax.config.values),
    "keras": lambda keras: (keras.backend.floatx(), keras.backend.image_data_format()),
    # A default device is a mode on this stack.
    "torch": lambda torch: (torch.get_default_dtype(), torch._C._len_torch_function_stack()),
}

_attributes: dict[str, dict[str, Any]] = {}
_settings: dict[str, object] = {}


def watch(module: str) -> None:
    """For a module that the program has imported by name, and so can assign to."""
    while module and top_level(module) not in sys.stdlib_module_names:
        _attributes.setdefault(module, {})
        module = module.rpartition(".")[0]


def remember() -> None:
    """Called when an import ends, since what it has changed is not the program's doing."""
    for module in list(_attributes):
        _attributes[module] = dict(_namespace(module))
    _settings.update(_current_settings())


def note_changes() -> None:
    changed = [name for name, now in _current_settings().items() if _settings.get(name, now) != now]
    changed += [name for name, before in list(_attributes.items()) if _is_assigned(name, before)]
    if changed:
        call("changed_by_program", *changed)


def _namespace(module: str) -> dict[str, Any]:
    return getattr(sys.modules.get(module), "__dict__", {})


def _is_assigned(module: str, before: dict[str, Any]) -> bool:
    now = _namespace(module)
    if len(now) == len(before) and all(map(operator.is_, now.values(), before.values())):
        return False
    # A lazy module keeps what it has loaded, and a private name is a library's own cache.
    is_lazy = "__getattr__" in now or hasattr(type(sys.modules.get(module)), "__getattr__")
    return any(
        before[name] is not value if name in before else not is_lazy
        for name, value in list(now.items())
        if not name.startswith("_") and not issubclass(type(value), ModuleType)
    )


def _current_settings() -> dict[str, object]:
    found = {}
    for library, read in _OF_LIBRARIES.items():
        # It may be missing, half imported, or of another version.
        with contextlib.suppress(KeyError, AttributeError):
            found[library] = read(sys.modules[library])
    return found

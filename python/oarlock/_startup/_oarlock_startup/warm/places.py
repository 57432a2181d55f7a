"""Tells installed libraries from the user's own code, by where they lie."""

import functools
import importlib.util
import os
import sys
from collections.abc import Iterable

_STANDARD_FOLDER = os.path.dirname(os.__file__)
# The packages that are the program, wherever they lie, as under `-m`.
own_packages: set[str] = set()


def top_level(module: str) -> str:
    return module.partition(".")[0]


def is_standard(module: str) -> bool:
    return top_level(module) in sys.stdlib_module_names


def program_folder() -> str:
    """What Python puts first on the search path."""
    if sys.argv[0] == "-m":
        return os.getcwd()
    return os.path.dirname(os.path.realpath(sys.argv[0]))


_PROGRAM_FOLDERS = {"", ".", os.getcwd(), program_folder()}


@functools.cache
def _is_installed_folder(folder: str) -> bool:
    if not {"site-packages", "dist-packages"}.isdisjoint(folder.split(os.sep)):
        return True
    return f"{folder}/".startswith(f"{_STANDARD_FOLDER}/") or (
        folder not in _PROGRAM_FOLDERS and any(n.endswith(".dist-info") for n in entries(folder))
    )


def installed_folders(path: Iterable[str]) -> list[str]:
    return [folder for folder in path if isinstance(folder, str) and _is_installed_folder(folder)]


def is_installed(file: str) -> bool:
    return "/site-packages/" in file or file.startswith(_prefixes(tuple(sys.path)))


@functools.lru_cache(maxsize=1)
def _prefixes(path: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(os.path.join(os.path.abspath(folder), "") for folder in installed_folders(path))


def entries(folder: str) -> list[str]:
    try:
        return os.listdir(folder or ".")
    except OSError:
        return []


def locate(name: str) -> str | None:
    """The file or folder of a top-level module: empty if it has none, and None if it is missing."""
    if name in sys.modules:
        spec = getattr(sys.modules[name], "__spec__", None)
    elif (spec := importlib.util.find_spec(name)) is None:
        return None
    if spec is not None and spec.has_location:
        return str(spec.origin)
    return next(iter(getattr(spec, "submodule_search_locations", None) or []), "")


def is_own(name: str) -> bool:
    place = locate(top_level(name))
    return top_level(name) in own_packages or bool(place and not is_installed(place))

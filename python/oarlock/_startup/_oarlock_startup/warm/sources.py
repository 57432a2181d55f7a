"""Finds and parses the program's own modules as Python would, without running any of them."""

from __future__ import annotations

import ast
import glob
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.machinery import FrozenImporter, ModuleSpec, PathFinder

from . import ColdStartError

_MOST_SOURCE_BYTES = 4 * 1024 * 1024
_INSTALL_FOLDERS = frozenset({"site-packages", "dist-packages"})


@dataclass(frozen=True)
class Source:
    path: str
    tree: ast.Module


class Sources:
    """The search path that the program will have, and every file read from it so far."""

    def __init__(self) -> None:
        self.search_path = list(sys.path)
        # Folders of the user's own code, as opposed to installed libraries.
        self.own_folders = [
            os.path.abspath(folder)
            for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep)
            if folder and not glob.glob("*.dist-info", root_dir=folder)
        ]
        self._parsed: dict[str, Source] = {}
        self._versions: dict[str, tuple[int, ...] | None] = {}
        self._bytes_read = 0

    def add_folder(self, folder: str, position: int) -> None:
        self.search_path.insert(position, os.path.abspath(folder))
        self.own_folders.append(os.path.abspath(folder))

    def find(self, name: str) -> ModuleSpec | None:
        parent, _, child = name.rpartition(".")
        if parent:
            package = self.find(parent)
            folders = package.submodule_search_locations if package else None
            # By its last name alone: a namespace package would look for its parent in sys.modules.
            return PathFinder.find_spec(child, list(folders)) if folders else None
        if not _is_built_in(name) and (spec := PathFinder.find_spec(name, self.search_path)):
            if spec.submodule_search_locations is not None:
                spec.submodule_search_locations = _portions(name, spec, self.search_path)
            return spec
        # Editable installs bring finders of their own.
        return None if name == "__main__" else importlib.util.find_spec(name)

    def file_on_search_path(self, name: str) -> str | None:
        spec = PathFinder.find_spec(name, self.search_path)
        return spec.origin if spec else None

    def is_own(self, name: str) -> bool:
        """Whether a top-level module comes from one of the user's folders."""
        spec = self.find(name)
        return spec is not None and any(
            os.path.dirname(place) in self.own_folders for place in _places(spec)
        )

    def is_installed(self, name: str) -> bool:
        spec = self.find(name)
        return spec is not None and any(
            _INSTALL_FOLDERS.intersection(place.split(os.sep)) for place in _places(spec)
        )

    def own_names(self) -> set[str]:
        """Every name that a module in one of the user's folders could have, and some more."""
        return {
            entry.partition(".")[0]
            for folder in self.own_folders
            if os.path.isdir(folder) and os.access(folder, os.R_OK)
            for entry in os.listdir(folder)
        }

    def shadowing_file(self, imported: Iterable[str]) -> str | None:
        """The user's file that a cold start would load in place of one of these modules."""
        for name in sorted(self.own_names().intersection(imported)):
            if self.is_own(name) and (spec := self.find(name)):
                return _places(spec)[0]
        return None

    def parse(self, path: str) -> Source:
        if path not in self._parsed:
            self._versions[path] = _version(path)
            self._parsed[path] = Source(path, self._read_tree(path))
        return self._parsed[path]

    def changed(self) -> bool:
        return any(_version(path) != version for path, version in self._versions.items())

    def _read_tree(self, path: str) -> ast.Module:
        # Reading a pipe would take the program away from the tasks.
        if not os.path.isfile(path) or path.endswith((".pyc", ".so")):
            raise ColdStartError(f"{shown(path)} is not a Python source file")
        self._bytes_read += os.path.getsize(path)
        if self._bytes_read > _MOST_SOURCE_BYTES:
            raise ColdStartError(f"the program is too large to scan, at {shown(path)}")
        try:
            with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
                return ast.parse(file.read(), path)
        except (OSError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise ColdStartError(f"{shown(path)} cannot be parsed: {error}") from error


def shown(path: str) -> str:
    relative = os.path.relpath(path)
    return path if relative.startswith(os.pardir) else relative


def absolute_module(node: ast.ImportFrom, package: str) -> str:
    """The module that a `from` import names. Raises ImportError if it climbs out of `package`."""
    return importlib.util.resolve_name("." * node.level + (node.module or ""), package)


def _is_built_in(name: str) -> bool:
    return name in sys.builtin_module_names or FrozenImporter.find_spec(name) is not None


def _portions(name: str, spec: ModuleSpec, search_path: list[str]) -> list[str]:
    """A package's folders as a plain list; a namespace package's own list follows `sys.path`."""
    if spec.origin is not None:
        return [os.path.dirname(spec.origin)]
    return [path for folder in search_path if os.path.isdir(path := os.path.join(folder, name))]


def _places(spec: ModuleSpec) -> list[str]:
    return list(spec.submodule_search_locations or [spec.origin or ""])


def _version(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

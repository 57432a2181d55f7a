"""Finds a dataset's files, here or at a URL."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oarlock import _core
from oarlock.data._extras import require

# What the different stores call a sign that a file has changed.
_VERSION_KEYS = ("ETag", "etag", "md5Hash", "mtime", "LastModified", "last_modified", "updated")
# A file could be written again within one tick of its file system's clock.
_SETTLING_SECONDS = 2


@dataclass(frozen=True)
class File:
    name: str
    # Changes whenever the contents do. None where that cannot be relied on.
    stamp: object
    store: Any = None
    path_in_store: str = ""

    def on_disk(self, scratch: Path, index: int) -> Path:
        if self.store is None:
            return Path(self.name)
        path = scratch / _core.name_in_order(index, Path(self.path_in_store))
        self.store.get_file(self.path_in_store, str(path))
        return path


def is_url(path: str) -> bool:
    return "://" in path


def find_files(pattern: str) -> list[File]:
    if is_url(pattern):
        return _find_remote(pattern)
    return [File(str(path), _stamp_of(path)) for path in _core.list_files(pattern)]


def _stamp_of(path: Path) -> object:
    status = os.stat(path)
    if time.time() - status.st_ctime < _SETTLING_SECONDS:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _find_remote(url: str) -> list[File]:
    store, root = require("fsspec", f"reading {url}").core.url_to_fs(url)
    found: dict[str, dict[str, Any]] = {}
    for match in [root] if store.exists(root) else store.glob(root):
        if store.isfile(match):
            found[match] = store.info(match)
            continue
        for path, details in store.find(match, detail=True).items():
            parts = path.removeprefix(match).split("/")
            if not any(part.startswith((".", "_")) for part in parts):
                found[path] = details
    if not found:
        raise ValueError(f"there is no file at {url}")
    files = []
    # Part by part, as local paths are sorted.
    for path in sorted(found, key=lambda path: path.split("/")):
        version = [str(found[path][key]) for key in _VERSION_KEYS if found[path].get(key)]
        stamp = (url, found[path].get("size"), version) if version else None
        files.append(File(store.unstrip_protocol(path), stamp, store, path))
    return files

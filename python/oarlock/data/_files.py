"""Finds a dataset's files, here or at a URL."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oarlock import _core
from oarlock.data._extras import require
from oarlock.data._threads import in_order

# What the different stores call a sign that a file has changed.
_VERSION_KEYS = ("ETag", "etag", "md5Hash", "mtime", "LastModified", "last_modified", "updated")
# A file could be written again within one tick of its file system's clock.
_SETTLING_SECONDS = 2
_MOST_DOWNLOADS = 16


@dataclass(frozen=True)
class File:
    name: str
    # Changes whenever the contents do. None where that cannot be relied on.
    stamp: object
    store: Any = None
    path_in_store: str = ""

    @property
    def plain_name(self) -> str:
        """Without the query of a web address, such as a signature, which hides the extension."""
        is_web = self.name.startswith(("http://", "https://"))
        return self.name.partition("?")[0] if is_web else self.name


def on_disk(files: list[File], scratch: Path) -> Iterator[str]:
    """The files' paths, after downloading those at a URL into `scratch`."""
    if files[0].store is None:
        return (file.name for file in files)

    def download(index: int) -> str:
        file = files[index]
        path = str(scratch / _core.name_in_order(index, Path(file.plain_name)))
        file.store.get_file(file.path_in_store, path)
        return path

    # The other stores, such as FTP, may have one connection that threads cannot share.
    are_async = all(file.store.async_impl for file in files)
    return in_order(download, range(len(files)), _MOST_DOWNLOADS if are_async else 1)


def is_url(path: str) -> bool:
    return "://" in path


def find_files(pattern: str) -> list[File]:
    if is_url(pattern):
        return _find_remote(pattern)
    return [File(_as_text(path), _stamp_of(path)) for path in _core.list_files(_as_text(pattern))]


def _as_text(path: str) -> str:
    try:
        path.encode()
    except UnicodeEncodeError:
        raise ValueError(f"the name {os.fsencode(path)!r} is not UTF-8; rename it") from None
    return path


def _stamp_of(path: str) -> object:
    status = os.stat(path)
    if time.time() - status.st_ctime < _SETTLING_SECONDS:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _find_remote(url: str) -> list[File]:
    store, root = require("fsspec", f"reading {url}").core.url_to_fs(url)
    # fsspec keeps one store for the whole process, and with it the listings of earlier calls.
    store.invalidate_cache()
    found: dict[str, dict[str, Any]] = {}
    matches = {root: store.info(root)} if store.exists(root) else store.glob(root, detail=True)
    for match, details in matches.items():
        if details["type"] != "directory" and not match.endswith("/"):
            found[match] = details
            continue
        for path, inner in store.find(match, detail=True).items():
            parts = path.removeprefix(match).split("/")
            # S3's console marks a folder with an empty object whose name ends in a slash.
            is_file = inner["type"] != "directory" and not path.endswith("/")
            if is_file and not any(part.startswith((".", "_")) for part in parts):
                found[path] = inner
    if not found:
        raise ValueError(f"there is no file at {url}")
    files = []
    # Part by part, as local paths are sorted.
    for path in sorted(found, key=lambda path: path.split("/")):
        version = [str(found[path][key]) for key in _VERSION_KEYS if found[path].get(key)]
        written = found[path].get("mtime")
        is_fresh = isinstance(written, int | float) and time.time() - written < _SETTLING_SECONDS
        stamp = (url, found[path].get("size"), version) if version and not is_fresh else None
        files.append(File(store.unstrip_protocol(path), stamp, store, path))
    return files

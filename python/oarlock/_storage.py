"""fsspec for the `oarlock` program, which runs this and decides what goes where."""

import contextlib
import os
import posixpath
import shutil
import signal
import socket
import sys
from pathlib import Path
from typing import Any

from oarlock._startup._oarlock_startup import wire


def _open(url: str) -> tuple[Any, str]:
    try:
        import fsspec
    except ImportError:
        raise RuntimeError("a URL needs fsspec; `pip install 'oarlock[storage]'`") from None
    # To fsspec "::" chains file systems, but here it is part of a file's name.
    start, colons, rest = url.partition("::")
    storage, path = fsspec.core.url_to_fs(start)
    storage.invalidate_cache()
    return storage, path + colons + rest


def download(url: str, destination: str) -> None:
    storage, path = _open(url)
    storage.get_file(path, destination)
    with open(destination, "rb") as file:
        os.fsync(file.fileno())


def download_if_there(url: str, destination: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        download(url, destination)


# `exists`, `isfile`, `find` and `walk` take any error, a refused login too, for "nothing there".
# A job would then start afresh, so only `ls` and `info` are asked.
def _is_file(storage: Any, path: str) -> bool:
    try:
        return bool(storage.info(path)["type"] == "file")
    except (FileNotFoundError, NotADirectoryError):
        return False


def _entries(storage: Any, path: str) -> list[dict[str, Any]]:
    try:
        listed = storage.ls(path, detail=True)
    except FileNotFoundError:
        return []
    return [entry for entry in listed if entry["name"].rstrip("/") != path.rstrip("/")]


def existing(url: str) -> list[str]:
    return [url] if _is_file(*_open(url)) else []


def folders_in(url: str) -> list[str]:
    folders = (entry["name"] for entry in _entries(*_open(url)) if entry["type"] != "file")
    return [posixpath.basename(folder.rstrip("/")) for folder in folders]


def read(url: str) -> list[str]:
    """The file's text, if there is one."""
    storage, path = _open(url)
    return [storage.cat_file(path).decode(errors="replace")] if _is_file(storage, path) else []


def upload(folder: str, url: str, *names: str) -> None:
    storage, path = _open(url)
    # Links keep the files alive if the folder is pruned meanwhile. The name is always the same,
    # so that those of an upload that was killed do not stay for good.
    snapshot = Path(folder).with_name(".upload")
    shutil.rmtree(snapshot, ignore_errors=True)
    snapshot.mkdir()
    try:
        for index, name in enumerate(names):
            os.link(Path(folder, name), snapshot / str(index))
        for index, name in enumerate(names):
            target = posixpath.join(path, name)
            # An object store has no folders, and asking for one would make a mistyped bucket.
            if not storage.async_impl:
                storage.makedirs(posixpath.dirname(target), exist_ok=True)
            storage.put_file(str(snapshot / str(index)), target)
    finally:
        shutil.rmtree(snapshot)


def remove(url: str) -> None:
    """A file, or a folder with all that it holds."""
    _remove(*_open(url))


def _remove(storage: Any, path: str) -> None:
    # Most stores' `rm` takes a path for a pattern, so "lr[12]" would remove "lr1" instead.
    if _is_file(storage, path):
        try:
            storage.rm_file(path)
        except NotImplementedError:
            # Those that are older than `rm_file`, such as s3fs 0.4, take no patterns.
            storage.rm(path)
        return
    for entry in _entries(storage, path):
        _remove(storage, entry["name"])
    # In an object store the folder has gone with its last file.
    if not storage.async_impl:
        with contextlib.suppress(FileNotFoundError):
            storage.rmdir(path)


def _serve(program: socket.socket) -> None:
    calls: dict[str, Any] = {
        call.__name__: call
        for call in (download, download_if_there, existing, folders_in, read, upload, remove)
    }
    while True:
        (name, *arguments), _ = wire.receive(program)
        try:
            answer = calls[name](*arguments) or []
        except Exception as error:
            answer = f"{type(error).__name__}: {error}"
        wire.send(program, answer)


if __name__ == "__main__":
    # A scheduler signals every process of a job, whose last checkpoint is then still to be sent.
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(EOFError):
        _serve(socket.socket(fileno=int(sys.argv[1])))

"""fsspec for the `oarlock` program, which runs this and decides what goes where."""

import contextlib
import os
import posixpath
import signal
import socket
import sys
import tempfile
from pathlib import Path
from typing import Any

from oarlock import _frames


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


def existing(url: str) -> list[str]:
    storage, path = _open(url)
    return [url] if storage.isfile(path) else []


def folders_with(url: str, name: str) -> list[str]:
    storage, path = _open(url)
    try:
        files = storage.find(path, maxdepth=2)
    except FileNotFoundError:
        return []
    parts = (posixpath.relpath(file, path).split("/") for file in files)
    return [part[0] for part in parts if part[1:] == [name]]


def upload(folder: str, url: str, *names: str) -> None:
    """The last file marks the folder as whole. If it is there already, so are the others."""
    storage, path = _open(url)
    marker = posixpath.join(path, names[-1])
    # Links keep the files alive if the folder is pruned meanwhile.
    with tempfile.TemporaryDirectory(prefix=".upload-", dir=Path(folder).parent) as snapshot:
        for index, name in enumerate(names):
            os.link(Path(folder, name), Path(snapshot, str(index)))
        if storage.isfile(marker):
            if storage.cat_file(marker) == Path(snapshot, str(len(names) - 1)).read_bytes():
                return
            storage.rm_file(marker)
        for index, name in enumerate(names):
            target = posixpath.join(path, name)
            # An object store has no folders, and asking for one would make a mistyped bucket.
            if not storage.async_impl:
                storage.makedirs(posixpath.dirname(target), exist_ok=True)
            storage.put_file(os.path.join(snapshot, str(index)), target)


def remove(url: str, marker: str) -> None:
    storage, path = _open(url)
    with contextlib.suppress(FileNotFoundError):
        storage.rm_file(posixpath.join(path, marker))
        storage.rm(path, recursive=True)


def _serve(program: socket.socket) -> None:
    calls: dict[str, Any] = {
        call.__name__: call
        for call in (download, download_if_there, existing, folders_with, upload, remove)
    }
    while request := _frames.receive(program):
        name, *arguments = request
        try:
            answer = calls[name](*arguments) or []
        except Exception as error:
            answer = f"{type(error).__name__}: {error}"
        program.sendall(_frames.pack(answer))


if __name__ == "__main__":
    # A scheduler signals every process of a job, whose last checkpoint is then still to be sent.
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    _serve(socket.socket(fileno=int(sys.argv[1])))

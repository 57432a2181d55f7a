"""fsspec for the `oarlock` program, which runs this and decides what goes where."""

import contextlib
import os
import posixpath
import select
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from oarlock._startup._oarlock_startup import wire

# S3 takes 10,000 parts, so a file may have 640 GB.
_PART_BYTES = 64 << 20
_UPLOADS_AT_ONCE = 8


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


# `exists`, `isfile`, `find` and `walk` take any error, a refused login too, for "nothing there".
# A job would then start afresh, so only `ls` and `info` are asked.
def _size(storage: Any, path: str) -> int | None:
    try:
        info = storage.info(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return int(info["size"]) if info["type"] == "file" else None


def _entries(storage: Any, path: str) -> list[str]:
    try:
        listed = storage.ls(path, detail=True)
    except FileNotFoundError:
        return []
    names = (entry["name"].rstrip("/") for entry in listed)
    return [name for name in names if name != path.rstrip("/")]


def _make_parent(storage: Any, path: str) -> None:
    # An object store has no folders, and asking for one would make a mistyped bucket.
    if not storage.async_impl:
        storage.makedirs(posixpath.dirname(path), exist_ok=True)


def _flush(path: str) -> None:
    with open(path, "rb") as file:
        os.fsync(file.fileno())


def _draft_for(storage: Any, path: str) -> str:
    """An object appears whole or not at all, but a file on a disk needs a rename for that."""
    _make_parent(storage, path)
    return f"{path}.draft" if "file" in storage.protocol else path


def _put_in_place(draft: str, path: str) -> None:
    if draft != path:
        _flush(draft)
        os.rename(draft, path)


def download(url: str, destination: str) -> list[str]:
    """Answers with nothing if there is no such file."""
    storage, path = _open(url)
    try:
        storage.get_file(path, destination)
    except FileNotFoundError:
        return []
    _flush(destination)
    return [destination]


def entries(url: str) -> list[str]:
    return [posixpath.basename(name) for name in _entries(*_open(url))]


def size(url: str) -> list[str]:
    found = _size(*_open(url))
    return [] if found is None else [str(found)]


def read(url: str) -> list[str]:
    """The file's text, if there is one."""
    storage, path = _open(url)
    return [] if _size(storage, path) is None else [storage.cat_file(path).decode(errors="replace")]


def upload(folder: str, url: str, *names: str) -> None:
    storage, path = _open(url)

    def put(name: str) -> None:
        target = posixpath.join(path, name)
        draft = _draft_for(storage, target)
        storage.put_file(str(Path(folder, name)), draft)
        _put_in_place(draft, target)

    # Only the stores that are built on asyncio promise to be safe on several threads.
    with ThreadPoolExecutor(_UPLOADS_AT_ONCE if storage.async_impl else 1) as pool:
        list(pool.map(put, names))


def move(source_url: str, target_url: str) -> None:
    """The store copies the bytes itself."""
    storage, source = _open(source_url)
    _, target = _open(target_url)
    if _size(storage, source) is None and _size(storage, target) is not None:
        return
    _make_parent(storage, target)
    if "file" in storage.protocol:
        os.rename(source, target)
        return
    try:
        storage.cp_file(source, target)
    except NotImplementedError:
        # Those that are older than `cp_file`, such as s3fs 0.4, take no patterns.
        storage.copy(source, target)
    _remove(storage, source)


def remove(url: str) -> None:
    """A file, or a folder with all that it holds."""
    _remove(*_open(url))


def _remove(storage: Any, path: str) -> None:
    # Most stores' `rm` takes a path for a pattern, so "lr[12]" would remove "lr1" instead.
    if _size(storage, path) is not None:
        try:
            storage.rm_file(path)
        except NotImplementedError:
            storage.rm(path)
        return
    for entry in _entries(storage, path):
        _remove(storage, entry)
    # In an object store the folder has gone with its last file.
    if not storage.async_impl:
        with contextlib.suppress(FileNotFoundError):
            storage.rmdir(path)


class _Writer:
    """Writes one file at a time, from bytes that follow each request."""

    def __init__(self, program: socket.socket) -> None:
        self._program = program

    def begin(self, url: str) -> None:
        storage, self._path = _open(url)
        self._draft = _draft_for(storage, self._path)
        self._file = storage.open(self._draft, "wb", block_size=_PART_BYTES)

    def append(self, count: str) -> None:
        rest = memoryview(data := bytearray(int(count)))
        while rest:
            rest = rest[self._program.recv_into(rest) :]
        self._file.write(data)

    def finish(self) -> None:
        self._file.close()
        _put_in_place(self._draft, self._path)


def _serve(program: socket.socket) -> None:
    writer = _Writer(program)
    offered: list[Any] = [download, entries, size, read, upload, move, remove]
    calls = {call.__name__: call for call in (*offered, writer.begin, writer.append, writer.finish)}
    while True:
        (name, *arguments), _ = wire.receive(program)
        try:
            answer = calls[name](*arguments) or []
        except Exception as error:
            answer = f"{type(error).__name__}: {error}"
        wire.send(program, answer)


def _end_with(program: socket.socket) -> None:
    """Leaves at once, even if the store is not answering, and closes no half-written file."""
    watch = select.poll()
    watch.register(program, select.POLLRDHUP)
    watch.poll()
    os._exit(0)


if __name__ == "__main__":
    # A scheduler signals every process of a job, whose last checkpoint is then still to be sent.
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    connection = socket.socket(fileno=int(sys.argv[1]))
    threading.Thread(target=_end_with, args=[connection], daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(connection)
    os._exit(0)

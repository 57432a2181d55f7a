"""Decoded datasets, kept by content for all of a host's ranks and jobs."""

import contextlib
import fcntl
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from oarlock import _core
from oarlock.data._table import FORMAT, Block, DamagedTableError, Table, write_table

_DEFAULT_SIZE = "50G"
_QUIET_SECONDS = 2


def cache_folder() -> Path:
    folder = _core.home() / "datasets"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def key_of(*parts: object) -> str:
    return _core.checksum(ascii((FORMAT, _core.__version__, parts)))


class Progress:
    """Silent for work that ends soon."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._due = time.monotonic() + _QUIET_SECONDS

    def show(self, state: str) -> None:
        if time.monotonic() >= self._due:
            print(f"oarlock: decoding {self._subject}: {state}", file=sys.stderr)
            self._due = time.monotonic() + _QUIET_SECONDS


class Entry:
    """Found by the files' sizes and times, which saves reading them, or else by their content."""

    def __init__(self, stamp_key: str) -> None:
        self._folder = cache_folder()
        self._limit = _size_limit()
        self._link = self._folder / f"{stamp_key}.link"
        # A fixed set of locks, since removing a lock's file would let two processes hold it.
        self._lock = self._folder / f"{stamp_key[:2]}.lock"
        self._scratch = self._lock.with_suffix(".draft")

    def by_stamps(self) -> Table | None:
        return _open(self._link)

    @contextlib.contextmanager
    def locked(self) -> Iterator[Path]:
        """Yields an empty folder for downloads and drafts."""
        with self._lock.open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            shutil.rmtree(self._scratch, ignore_errors=True)
            self._scratch.mkdir()
            try:
                yield self._scratch
            finally:
                shutil.rmtree(self._scratch, ignore_errors=True)

    def by_content(self, key: str, decode: Callable[[], Iterable[Block]]) -> Table:
        path = self._folder / f"{key}.table"
        if table := _open(path):
            return table
        draft = self._scratch / "table"
        with draft.open("w+b") as file:
            write_table(decode(), file, self._scratch, self._limit)
            table = Table(file)
        draft.rename(path)
        _vouch_for(path)
        _trim(self._folder, self._limit, spared=path)
        return table

    def remember_stamps(self, content_key: str) -> None:
        self._link.unlink(missing_ok=True)
        self._link.symlink_to(f"{content_key}.table")


def _size_limit() -> int:
    try:
        return _core.parse_bytes(os.environ.get("OARLOCK_DATA_CACHE") or _DEFAULT_SIZE)
    except ValueError as error:
        raise ValueError(f"OARLOCK_DATA_CACHE: {error}") from None


def _voucher(table: Path) -> Path:
    """Tables are not flushed, so one from before the machine last started must be checked."""
    return table.with_suffix(f".{_core.boot_id()}.link")


def _vouch_for(table: Path) -> None:
    with contextlib.suppress(FileExistsError):
        _voucher(table).symlink_to(table.name)


def _open(path: Path) -> Table | None:
    path = path.resolve()
    try:
        with path.open("rb") as file:
            # The time of last use decides what goes first.
            os.utime(file.fileno())
            table = Table(file)
            if not _voucher(path).is_symlink():
                if not table.matches_checksum(file):
                    return None
                _vouch_for(path)
            return table
    except (FileNotFoundError, DamagedTableError):
        return None


def _trim(folder: Path, limit: int, spared: Path) -> None:
    tables = []
    for path in folder.glob("*.table"):
        # Another process may be trimming too.
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            tables.append((status.st_mtime_ns, status.st_size, path))
    total = sum(size for _, size, _ in tables)
    for _, size, path in sorted(tables):
        if total > limit and path != spared:
            path.unlink(missing_ok=True)
            total -= size
    for link in folder.glob("*.link"):
        if not link.exists():
            link.unlink(missing_ok=True)
    for draft in folder.glob("*.draft"):
        with draft.with_suffix(".lock").open("ab") as lock, contextlib.suppress(BlockingIOError):
            # Free only if the process that was writing it has died.
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(draft, ignore_errors=True)

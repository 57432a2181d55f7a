"""Lists what archives and folders hold, and finds what pip would mishandle. Prints JSON."""

from __future__ import annotations

import ast
import json
import posixpath
import sys
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

_MOST_MEMBERS = 200_000
_LARGEST_SETUP_FILE = 1 << 20

# A name, where it leads if it is a link, and a way to read its start.
Member = tuple[str, str, Callable[[], bytes]]


def _members(path: Path) -> Iterator[Member]:
    def start_of(open_member: Callable[[], IO[bytes] | None]) -> bytes:
        file = open_member()
        return file.read(_LARGEST_SETUP_FILE) if file else b""

    if path.is_dir():
        for file in filter(Path.is_file, path.rglob("*")):
            yield f"./{file.relative_to(path)}", "", file.read_bytes
    elif path.suffix in (".whl", ".zip"):
        with zipfile.ZipFile(path) as zipped:
            for name in zipped.namelist():
                yield name, "", partial(start_of, partial(zipped.open, name))
    else:
        with tarfile.open(path) as tarred:
            for entry in tarred:
                folder = posixpath.dirname(entry.name) if entry.issym() else ""
                link = posixpath.join(folder, entry.linkname) if entry.linkname else ""
                yield entry.name, link, partial(start_of, partial(tarred.extractfile, entry))


def _escapes(name: str) -> bool:
    """pip drops an archive's top folder, so a name may not climb out of that either."""
    top, _, within = name.partition("/")
    return name.startswith("/") or ".." in (top, posixpath.normpath(within).split("/")[0])


def _names_links(setup_py: bytes) -> bool:
    return any(
        isinstance(node, ast.keyword)
        and node.arg == "dependency_links"
        and getattr(node.value, "elts", None) != []
        for node in ast.walk(ast.parse(setup_py))
    )


def _problem(name: str, link: str, read: Callable[[], bytes]) -> str | None:
    if _escapes(name) or _escapes(link):
        return f"its member {name} reaches outside it"
    _, _, within = name.partition("/")
    if not link and (
        (within == "setup.py" and _names_links(read()))
        or (within == "setup.cfg" and b"dependency_links" in read())
    ):
        return (
            f"its {within} has dependency_links, which pip ignores; write each dependency as"
            " 'NAME @ URL' in install_requires"
        )
    return None


def _importable(files: set[str], is_wheel: bool) -> Iterator[str]:
    """Only a build would tell where a project's imports start: any folder that is no package."""
    for file in files:
        parts = file.removesuffix(".py").split("/")
        for start in [0] if is_wheel else range(1, len(parts)):
            if "/".join([*parts[:start], "__init__.py"]) in files and start > 1:
                break
            yield ".".join(parts[start:])


def _look_at(path: Path) -> dict[str, object]:
    files = set()
    try:
        for count, (name, link, read) in enumerate(_members(path)):
            problem = _problem(name, link, read)
            if problem or count >= _MOST_MEMBERS:
                return {"problem": problem or f"it has over {_MOST_MEMBERS} members"}
            if name.endswith(".py"):
                files.add(name)
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile):
        return {"problem": "it is not a source archive, a wheel or a project's folder"}
    except SyntaxError as error:
        return {"problem": f"its setup.py is not valid Python 3: {error}"}
    return {"modules": sorted(_importable(files, path.suffix == ".whl"))}


if __name__ == "__main__":
    print(json.dumps([_look_at(Path(argument)) for argument in sys.argv[1:]]))

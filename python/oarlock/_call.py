"""The files through which a job's owner gives its tasks a call, and gets their replies."""

import linecache
import os
import site
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Literal

from oarlock._backends import TorchConfig

SETUP_FILE = "setup"
HOOK_FILE = "hook"
FUNCTION_FILE = "function"
ARGUMENT_FILE = "argument"

ReplyKind = Literal["result", "raised"]


def reply_file(folder: Path, attempt: int, task: str, kind: ReplyKind) -> Path:
    """An agent on another host carries back the files that start with the attempt and the task."""
    return folder / f"{attempt}-{task}.{kind}"


def is_installed(path: str) -> bool:
    """Whether the path lies in the standard library or among this interpreter's packages."""
    standard = os.path.dirname(os.__file__)
    return f"{path}/".startswith((f"{standard}/", f"{site.USER_SITE}/")) or any(
        f"/{name}/" in f"{path}/" for name in ("site-packages", "dist-packages")
    )


@dataclass(frozen=True)
class Surroundings:
    """What makes a task look like its caller to the code that it runs."""

    folder: str
    argv: list[str]
    # The caller's own entries of sys.path, around its interpreter's. A task's may be another.
    path_before: list[str]
    path_after: list[str]
    # The lines of code that is in no file, such as a notebook's cells.
    sources: dict[str, list[str]]

    @classmethod
    def of_caller(cls, code: Iterable[CodeType]) -> "Surroundings":
        path = [os.fspath(entry) for entry in sys.path]
        first = next((index for index, entry in enumerate(path) if is_installed(entry)), len(path))
        files = {piece.co_filename for piece in code}
        return cls(
            folder=os.getcwd(),
            argv=list(sys.argv),
            path_before=path[:first],
            path_after=[entry for entry in path[first:] if not is_installed(entry)],
            sources={name: linecache.getlines(name) for name in files if not os.path.exists(name)},
        )

    def adopt(self) -> None:
        # `python -m` put the working folder first, where the caller may not have it.
        own_path = sys.path if sys.flags.safe_path else sys.path[1:]
        if os.path.isdir(self.folder):
            os.chdir(self.folder)
        else:
            # On another host the working folder is the copy of the caller's code.
            own_path = [os.getcwd(), *own_path]
        sys.path[:] = dict.fromkeys([*self.path_before, *own_path, *self.path_after])
        sys.argv[:] = self.argv
        for name, lines in self.sources.items():
            linecache.cache[name] = (sum(map(len, lines)), None, lines, name)


@dataclass(frozen=True)
class Setup:
    surroundings: Surroundings
    process_group: TorchConfig | None

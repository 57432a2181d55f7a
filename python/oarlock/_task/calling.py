"""Loads the owner's function, calls it, and leaves a reply."""

import contextlib
import os
import pickle
import sys
from pathlib import Path
from typing import Any

from oarlock import _core
from oarlock._call import (
    ARGUMENT_FILE,
    FUNCTION_FILE,
    HOOK_FILE,
    SETUP_FILE,
    ReplyKind,
    Setup,
    reply_file,
)
from oarlock._exceptions import CarriedException
from oarlock._pickling import dump_reply, unpack
from oarlock._task.leaving import leave_quickly
from oarlock._task.process_group import process_group


def make_the_call() -> None:
    call = _Call(_core.call_folder())
    pid = os.getpid()
    try:
        result = call.make()
        # A child that the function forked may come back this way too.
        if os.getpid() != pid:
            return
        call.reply("result", result)
    except Exception as error:
        if os.getpid() == pid:
            # On a full disk the failure report must still name the first error.
            with contextlib.suppress(OSError):
                call.reply("raised", CarriedException.of(error, call.definitions))
            leave_quickly(1)
        raise
    _core.returned()
    leave_quickly(0)


class _Call:
    def __init__(self, folder: Path) -> None:
        self.definitions: list[Any] = []
        self._folder = folder
        self._attempt = int(os.environ["OARLOCK_ATTEMPT"])
        self._task = os.environ["OARLOCK_TASK"]

    def make(self) -> object:
        setup: Setup = pickle.loads((self._folder / SETUP_FILE).read_bytes())
        setup.surroundings.adopt()
        # Loading the function imports its libraries, which the hook may want to configure first.
        for hook in self._load(HOOK_FILE):
            hook()
        with process_group(setup.process_group):
            (function,) = self._load(FUNCTION_FILE)
            return function(*self._load(ARGUMENT_FILE))

    def reply(self, kind: ReplyKind, value: object) -> None:
        # A service may be stopped at any moment, and must not leave half of a reply.
        path = reply_file(self._folder, self._attempt, self._task, kind)
        draft = path.with_name(f"draft-{path.name}")
        with draft.open("wb") as file:
            dump_reply(value, kind, self.definitions, file)
        draft.rename(path)

    def _load(self, name: str) -> list[Any]:
        """The file's value, or nothing if the call has no such part."""
        path = self._folder / name
        if not path.exists():
            return []
        with path.open("rb") as file:
            value, definitions = unpack(file)
        self.definitions += definitions
        # Plain pickle, as in torch.save() or multiprocessing, finds them by name.
        for definition in definitions:
            if definition.__module__ == "__main__" and definition.__qualname__.isidentifier():
                setattr(sys.modules["__main__"], definition.__qualname__, definition)
        return [value]

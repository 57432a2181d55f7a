"""What every save keeps for each rank that makes the call: its generators, and its loaders' notes.

It is one line of JSON, so loading it runs no code.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from oarlock import _core, _generators

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, ParamSpec, TypeVar

    Arguments = ParamSpec("Arguments")
    Result = TypeVar("Result")


class Loaded:
    """What the current stage's last load found."""

    def __init__(self, own: bool = False, trusted: bool = False) -> None:
        self.is_own = own
        self.is_trusted = trusted
        # This rank's notes, and those of the lowest rank that kept any.
        self.notes: dict[str, Any] = {}
        self.first_notes: dict[str, Any] = {}
        self.generators: dict[str, Any] | None = None
        # For a rank that kept no generators.
        self.new_seed: tuple[list[str], int] | None = None
        # Whether there was a load, even one that found nothing, and how data has been read since.
        self.was_asked_for = False
        self.uses: dict[int, Any] = {}

    def restore_generators(self) -> None:
        """A framework calls this again where its loop goes on, since its set-up may have drawn."""
        if self.generators is not None:
            _generators.restore(self.generators)
        elif self.new_seed is not None:
            _generators.reseed(*self.new_seed)


loaded = Loaded()
# Each is called at every save, and may add notes or raise.
note_takers: "list[Callable[[dict[str, Any]], None]]" = []


def capture() -> str:
    import json

    # Those of loaders that the program has yet to make again are passed on.
    notes = dict(loaded.notes)
    for take_notes in note_takers:
        take_notes(notes)
    return json.dumps({"generators": _generators.describe(), "notes": notes})


def restore(lines: list[str], number: int, own: bool, trusted: bool) -> None:
    """`lines` are by rank, and `number` is the checkpoint's."""
    import json

    global loaded
    loaded = Loaded(own, trusted)
    rank = _core.world_rank()
    first = json.loads(next(filter(None, lines), '{"generators": {}, "notes": {}}'))
    mine = json.loads(lines[rank]) if rank < len(lines) and lines[rank] else None
    loaded.first_notes = first["notes"]
    loaded.notes = mine["notes"] if mine else {}
    if own and mine:
        loaded.generators = mine["generators"]
    elif own:
        source = first["generators"] or _generators.describe()
        loaded.new_seed = list(source), _generators.derive_seed(source, number, rank)
    loaded.restore_generators()


def noted(load: "Callable[Arguments, Result]") -> "Callable[Arguments, Result]":
    """The same load, after which passes count as those that a restart would make again."""

    @functools.wraps(load)
    def load_and_note(*arguments: "Arguments.args", **named: "Arguments.kwargs") -> "Result":
        found = load(*arguments, **named)
        loaded.was_asked_for, loaded.uses = True, {}
        return found

    # It is pickled by this name.
    load_and_note.__module__ = "oarlock"
    return load_and_note


@contextmanager
def set_aside() -> Iterator[None]:
    global loaded
    outer, loaded = loaded, Loaded()
    try:
        yield
    finally:
        loaded = outer

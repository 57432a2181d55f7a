"""Which passes a PyTorch loop trains on, so that what a restart would get wrong can be refused.

Autograd numbers its nodes in each thread. That shows, at no cost, whether the loop has trained
between two batches.
"""

import sys
import threading
from dataclasses import dataclass
from typing import Any

from oarlock import _core, _rank_state

NOTE = "training passes"
_OTHER_PASS = (
    "the loader that the loop trains on is also read by a pass that trains nothing, and after a "
    "restart that pass would take the loop's place in the data; give it a loader with a name= of "
    "its own, or move it ahead of the load or the save that it follows"
)
_READS_AHEAD = (
    "something takes batches ahead of the training loop, so a restart would skip those that it "
    "holds; read with `for batch in batches.through(prefetcher)`, or with `through(iter)` if the "
    "loop itself leaves its first batches out"
)


@dataclass
class _Use:
    """How a cursor has been read since the load. An idle pass is one that trained nothing."""

    # Held so that no other cursor gets its id.
    cursor: _core.Cursor
    # The idle passes before the first that trained, which a restart would make again.
    leading: int | None = None
    # Those since the load or the last save, or None if a pass has trained since.
    idle: int | None = 0
    # Whether the program names its epochs, so that no idle pass can shift them.
    is_told: bool = False
    # None until a pass has shown it.
    reads_ahead: bool | None = None
    is_refused: bool = False

    def raise_refusal(self) -> None:
        if self.is_refused and _rank_state.loaded.was_asked_for:
            raise _core.CheckpointError(_OTHER_PASS)


def _use_of(cursor: _core.Cursor) -> _Use:
    use: _Use = _rank_state.loaded.uses.setdefault(id(cursor), _Use(cursor))
    return use


def note_epoch_named(cursor: _core.Cursor) -> None:
    _use_of(cursor).is_told = True


def note_save() -> None:
    for use in list(_rank_state.loaded.uses.values()):
        use.raise_refusal()
        use.idle = 0


def shows_reading_ahead(groups: list[int]) -> bool:
    """Takes how many batches a pass gave before each of the first three times that it trained."""
    return groups[0] > groups[1] == groups[2]


class Watch:
    """Follows one pass, from just before its first batch."""

    def __init__(self, cursor: _core.Cursor, current: _core.Pass, is_ahead: bool) -> None:
        self._loaded, self._use = _rank_state.loaded, _use_of(cursor)
        self._use.raise_refusal()
        self._thread = threading.get_ident()
        self._is_outermost, self._is_ahead = current.slot == 0, is_ahead
        self._is_resumed = self._is_outermost and current.ahead.rows > 0
        self._idle_before = self._use.idle
        self._counts_as_training = False
        self._nodes = _count_nodes()
        # The batches before each of the first three times that the loop trained, and those since.
        self._groups: list[int] = []
        self._taken = 0
        self._has_ended = False

    def note_batch(self) -> bool:
        """Returns whether there is more to learn from this pass."""
        self._look()
        self._taken += 1
        return len(self._groups) < 3

    def take_notes(self, notes: dict[str, Any]) -> None:
        self._look()
        if not self._groups or not self._loaded.was_asked_for:
            return
        if self._use.reads_ahead and not self._is_ahead:
            raise _core.CheckpointError(_READS_AHEAD)
        if self._counts_as_training and self._use.leading:
            raise _core.CheckpointError(_OTHER_PASS)
        if self._is_outermost and self._loaded is _rank_state.loaded:
            notes[NOTE] = {**notes.get(NOTE, {}), self._use.cursor.name: max(self._groups)}

    def end(self, is_spent: bool) -> None:
        if self._has_ended:
            return
        self._look()
        use, self._has_ended = self._use, True
        if self._groups or not self._is_outermost or (self._taken < 2 and not is_spent):
            return
        if not self._is_resumed:
            use.idle = None if use.idle is None else use.idle + 1
        elif self._loaded is _rank_state.loaded and self._loaded.is_own:
            # A loop that takes several batches for each step may not have come to its step yet.
            at_once = self._loaded.first_notes.get(NOTE, {}).get(use.cursor.name)
            if at_once is not None and self._taken >= max(at_once, 2):
                use.is_refused = True
                if is_spent:
                    raise _core.CheckpointError(_OTHER_PASS)
            use.leading, use.idle = 0, None

    def _look(self) -> None:
        if threading.get_ident() != self._thread:
            return
        before, self._nodes = self._nodes, _count_nodes()
        groups, use = self._groups, self._use
        if before != self._nodes and self._taken and len(groups) < 3:
            groups.append(self._taken)
            self._taken = 0
            if len(groups) == 3 and use.reads_ahead is not False:
                use.reads_ahead = shows_reading_ahead(groups)
        # A peek may build a graph too.
        is_training = bool(groups) and (sum(groups) + self._taken > 1 or self._is_resumed)
        if is_training and self._is_outermost and not self._counts_as_training:
            self._counts_as_training = True
            if use.leading is None:
                use.leading = self._idle_before or 0
            elif self._idle_before not in (None, use.leading) and not use.is_told:
                # A restart from the last save would have given this pass another epoch's order.
                use.is_refused = True
        if self._counts_as_training:
            use.idle = None


def _count_nodes() -> int:
    autograd = sys.modules.get("torch.autograd")
    count = getattr(autograd, "_get_sequence_nr", None)
    return count() if count else 0

"""How far a framework's loop has got in the loader that it was given."""

import copy
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from oarlock import _core, _generators
from oarlock.data._passes import Reader, Reading

State = dict[str, Any]


class Place:
    """The framework reads through `iterate`, and each batch that it trains on is delivered."""

    def iterate(self) -> Iterator[Any]:
        """Begins a pass, or goes on with the one that was resumed."""
        raise NotImplementedError

    def deliver(self) -> None:
        pass

    def end(self) -> None:
        """The pass is over, whether or not it had more."""

    def describe(self) -> State:
        return {}

    def resume(self, own: State | None, first: State, ranks: int) -> None:
        """Takes what this rank and rank 0 described, and the number of ranks that saved."""

    def resume_at(self, batches: int) -> None:
        """For a checkpoint that says only how many batches each rank has had."""

    def batches_left(self) -> int | None:
        """Of the pass that was resumed, if that is known."""
        return None


def follow(place: Place, is_ahead: Callable[[], bool] = lambda: False) -> Iterator[Any]:
    """One pass. A reader that `is_ahead` hands a batch to the loop as it takes the next."""
    lags, has_one = is_ahead(), False
    for batch in place.iterate():
        if has_one or not lags:
            place.deliver()
        has_one = True
        yield batch
    if has_one and lags:
        place.deliver()
    place.end()


def refuse_other_ranks(ranks: int, what: str) -> _core.CheckpointError:
    return _core.CheckpointError(
        f"the checkpoint is from the middle of a pass over {what}, which cannot be divided anew; "
        f"resume with the number of ranks ({ranks}) and the batch size that saved it"
    )


class CursorPlace(Place):
    """In one of Oarlock's own readers, whose position every checkpoint keeps."""

    def __init__(self, reader: Reader[Any], is_ahead: Callable[[], bool]) -> None:
        self._reader, self._is_ahead = reader, is_ahead
        self._reading: Reading[Any] | None = None

    def iterate(self) -> Iterator[Any]:
        self.end()
        self._reading = self._reader.begin()
        self._reading.is_ahead = self._is_ahead()
        return iter(self._reading)

    def deliver(self) -> None:
        if self._reading is not None:
            self._reading.deliver()

    def end(self) -> None:
        if self._reading is not None:
            self._reading.close()
        self._reading = None

    def batches_left(self) -> int | None:
        return self._reader.batches_left()


class StatefulPlace(Place):
    """In a loader that has a `state_dict`, which may differ by rank."""

    def __init__(self, loader: Any, is_ahead: Callable[[], bool]) -> None:
        self._loader, self._is_ahead = loader, is_ahead
        self._is_open = False
        self._before_last_taken: Any = None
        self._resumed: str | None = None

    def iterate(self) -> Iterator[Any]:
        resumed, self._resumed, self._is_open = self._resumed, None, True
        if resumed == "within":
            # The checkpoint's generators are from after whatever beginning a pass draws.
            with _generators.Preserved():
                batches = iter(self._loader)
        else:
            batches = iter(self._loader)
        if resumed == "between":
            # Its state may be that of a pass with nothing left.
            first = list(itertools.islice(batches, 1))
            batches = itertools.chain(first, batches) if first else iter(self._loader)
        return self._noting_states(batches) if self._is_ahead() else batches

    def _noting_states(self, batches: Iterator[Any]) -> Iterator[Any]:
        for batch in batches:
            yield batch
            self._before_last_taken = copy.deepcopy(self._loader.state_dict())

    def end(self) -> None:
        self._is_open = False

    def describe(self) -> State:
        if _core.world_size() > 1:
            _core.keep_number_of_ranks()
        is_behind = self._is_open and self._is_ahead()
        state = self._before_last_taken if is_behind else self._loader.state_dict()
        return {"state": state, "is_open": self._is_open}

    def resume(self, own: State | None, first: State, ranks: int) -> None:
        if own is None or ranks != _core.world_size():
            if first["is_open"]:
                raise refuse_other_ranks(ranks, "a loader with a state for each rank")
            return
        self._loader.load_state_dict(own["state"])
        self._resumed = "within" if own["is_open"] else "between"

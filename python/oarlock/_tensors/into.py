"""Fills a program's own modules, optimizers and tensors from a checkpoint."""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

from oarlock._core import CheckpointError, UnreadTensor

from . import loaded_adapters

# A tensor, the offsets and shape of a block of it, and the address of row-major memory for that.
Block = tuple[UnreadTensor, Sequence[int], Sequence[int], int]


def check(into: object) -> None:
    """Called on a fresh start too, so that a mistake does not wait for the first restart."""
    if not isinstance(into, Mapping):
        raise TypeError(
            f"into must be a dict, such as {{'model': model}}, not {type(into).__name__}"
        )
    for key, target in into.items():
        if not (
            _is_stateful(target) or isinstance(target, dict | list | tuple) or _adapter(target)
        ):
            raise TypeError(
                f"into[{key!r}], of type {type(target).__name__}, cannot be filled; pass a module, "
                "an optimizer, tensors or anything with load_state_dict(), and take other values "
                "from the state that is returned"
            )


def fill(
    state: dict[Any, Any], into: Mapping[Any, Any], read: Callable[[list[Block]], None]
) -> Any:
    """Returns the state, with each of `into`'s values in place of what was saved."""
    filler = Filler(into, read)
    filled = {
        key: filler.plan(target, saved_under(state, key, ""), str(key))
        for key, target in into.items()
    }
    filler.carry_out()
    return {key: filled[key] if key in filled else whole(value) for key, value in state.items()}


def saved_under(saved: Any, key: Any, path: str) -> Any:
    if isinstance(saved, Mapping) and key in saved:
        return saved[key]
    held = f"it has {_some_of(saved)}" if isinstance(saved, Mapping) else "it is not a dict"
    raise CheckpointError(f"the checkpoint{path and f' under {path!r}'} has no {key!r}; {held}")


def require_shape(path: str, saved: Sequence[int], wanted: Sequence[int]) -> None:
    if tuple(saved) != tuple(wanted):
        raise CheckpointError(
            f"'{path}' was saved with the shape {list(saved)}, and cannot fill {list(wanted)}"
        )


def shape_of(saved: Any, path: str) -> list[int]:
    if isinstance(saved, UnreadTensor):
        _, shape = saved.describe()
        return shape[:-1] if "dtype" in saved.details else shape
    if not hasattr(saved, "shape"):
        raise CheckpointError(f"'{path}' was saved as a {type(saved).__name__}, not as a tensor")
    return list(saved.shape)


def block_of(saved: UnreadTensor, at: Sequence[int], shape: Sequence[int], address: int) -> Block:
    if "dtype" not in saved.details:
        return saved, at, shape, address
    # It is stored as bytes, with one more axis.
    return saved, [*at, 0], [*shape, saved.describe()[1][-1]], address


def whole(value: Any) -> Any:
    """Reads every tensor in a value. Lists, dicts and sets stay the objects that they are."""
    if isinstance(value, UnreadTensor):
        return value.load()
    if type(value) in (tuple, frozenset):
        return type(value)(map(whole, value))
    # A pickled object has no unread tensors, and neither has a container that it refers to.
    if not _has_unread(value, set()):
        return value
    if isinstance(value, list):
        value[:] = map(whole, value)
    else:
        items = [whole(item) for item in (value.items() if isinstance(value, dict) else value)]
        value.clear()
        value.update(items)
    return value


def _has_unread(value: Any, seen: set[int]) -> bool:
    if not isinstance(value, dict | list | set | tuple | frozenset):
        return isinstance(value, UnreadTensor)
    if id(value) in seen:
        return False
    seen.add(id(value))
    inside = [*value, *value.values()] if isinstance(value, dict) else value
    return any(_has_unread(item, seen) for item in inside)


class Filler:
    """Changes nothing until every key and shape has been found to fit."""

    def __init__(self, into: Mapping[Any, Any], read: Callable[[list[Block]], None]) -> None:
        self.into = into
        self.read = read
        # These are read together, on several threads, and then the steps are taken in order.
        self.blocks: list[Block] = []
        self.steps: list[Callable[[], object]] = []

    def plan(self, target: Any, saved: Any, path: str) -> Any:
        """Returns what takes the target's place: itself, if it can be changed."""
        if _is_stateful(target) and _is_stateful(saved):
            saved = saved.state_dict()
        if adapter := _adapter(target):
            return adapter.plan_filling(self, target, saved, path)
        if _is_stateful(target):
            self.steps.append(lambda: target.load_state_dict(whole(saved)))
            return target
        if isinstance(target, MutableMapping):
            return self._plan_dict(target, saved, path)
        if isinstance(target, list | tuple):
            return self._plan_sequence(target, saved, path)
        return whole(saved)

    def carry_out(self) -> None:
        self.read(self.blocks)
        for step in self.steps:
            step()

    def _plan_dict(self, target: MutableMapping[Any, Any], saved: Any, path: str) -> Any:
        values = {
            key: self.plan(item, saved_under(saved, key, path), f"{path}.{key}")
            for key, item in target.items()
        }
        # One with nothing to fill, such as a fresh optimizer's state, asks for all that there is.
        if not _holds_targets(target):
            if not isinstance(saved, Mapping):
                raise CheckpointError(f"'{path}' was not saved as a dict")
            values = dict(whole(saved))
        # Not the target's own update(), which for a Counter adds.
        self.steps.append(lambda: MutableMapping.update(target, values))
        return target

    def _plan_sequence(self, target: list[Any] | tuple[Any, ...], saved: Any, path: str) -> Any:
        if not _holds_targets(target):
            values = whole(saved)
        elif isinstance(saved, list | tuple) and len(saved) == len(target):
            pairs = enumerate(zip(target, saved, strict=True))
            values = [self.plan(one, other, f"{path}.{index}") for index, (one, other) in pairs]
            if isinstance(target, tuple):
                return getattr(target, "_make", tuple)(values)
        else:
            raise CheckpointError(f"'{path}' was not saved as a list of {len(target)} values")
        if not (isinstance(target, list) and isinstance(values, list)):
            return values
        self.steps.append(lambda: target.__setitem__(slice(None), values))
        return target


def _is_stateful(value: object) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def _adapter(target: object) -> Any:
    return next((adapter for adapter in loaded_adapters() if adapter.fills(target)), None)


def _holds_targets(value: object) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_holds_targets, value.values() if isinstance(value, Mapping) else value))
    return _is_stateful(value) or _adapter(value) is not None


def _some_of(saved: Mapping[Any, Any]) -> str:
    keys = [repr(key) for key in saved]
    return ", ".join(keys[:6]) + (", ..." if len(keys) > 6 else "") or "nothing"

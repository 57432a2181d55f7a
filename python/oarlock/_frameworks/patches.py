"""Hooks for the points of a framework's loop at which it calls no callback."""

import functools
from collections.abc import Callable
from typing import Any

_ABSENT = object()


class Patches:
    """Replaces methods of single objects, until `undo`."""

    def __init__(self) -> None:
        self._made: list[tuple[Any, str, Any]] = []

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """`wrapper` gets the original method, and then the call's arguments."""
        self.set(owner, name, functools.partial(wrapper, getattr(owner, name)))

    def set(self, owner: Any, name: str, value: Any) -> None:
        self._made.append((owner, name, vars(owner).get(name, _ABSENT)))
        vars(owner)[name] = value

    def divert_iteration(self, owner: Any, wrapper: Callable[..., Any]) -> None:
        """The same as `wrap` for `__iter__`, which Python looks up only in the class."""
        kind = type(owner)
        if "_oarlock_plain_iter" not in vars(kind):
            plain = kind._oarlock_plain_iter = kind.__iter__

            @functools.wraps(plain)
            def iterate(one: Any) -> Any:
                diverted = vars(one).get("_oarlock_iter") if type(one) is kind else None
                return plain(one) if diverted is None else diverted()

            kind.__iter__ = iterate
        original = functools.partial(kind._oarlock_plain_iter, owner)
        self.set(owner, "_oarlock_iter", functools.partial(wrapper, original))

    def undo(self) -> None:
        while self._made:
            owner, name, before = self._made.pop()
            if before is _ABSENT:
                del vars(owner)[name]
            else:
                vars(owner)[name] = before

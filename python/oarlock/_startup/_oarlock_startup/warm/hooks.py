"""Stand-ins for functions of the interpreter's."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

IMPORTLIB_FILE = "<frozen importlib._bootstrap>"


def part_of_importlib(function: Function) -> Function:
    """Python then leaves the function out of tracebacks, and of the place that a warning names."""
    function.__code__ = function.__code__.replace(co_filename=IMPORTLIB_FILE)
    return function


@contextlib.contextmanager
def replaced(owner: object, name: str, stand_in: object) -> Iterator[None]:
    """If a library has wrapped the stand-in meanwhile it stays, so it must go on working."""
    original = getattr(owner, name)
    setattr(owner, name, stand_in)
    try:
        yield
    finally:
        if getattr(owner, name) is stand_in:
            setattr(owner, name, original)

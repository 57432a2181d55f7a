"""Checks of arguments that several calls take."""

import difflib
import operator
from collections.abc import Collection, Iterable

LARGEST_BATCH = 2**31 - 1


def whole_number(name: str, value: int, least: int = 0, most: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not least <= value <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {value}")
    return operator.index(value)


def seed_from(seed: int | None) -> int:
    """Never a random one: every rank, and a run that resumes, must arrive at the same order."""
    return 0 if seed is None else whole_number("seed", seed, most=2**64 - 1)


def column_list(name: str, columns: str | Iterable[str]) -> list[str]:
    names = [columns] if isinstance(columns, str) else list(columns)
    if not names or not all(isinstance(column, str) for column in names):
        raise ValueError(f"{name} must name one column or more, not {columns!r}")
    return names


def require_columns(wanted: Iterable[str], known: Collection[str], owner: str) -> None:
    present = set(known)
    for name in wanted:
        if name not in present:
            guesses = difflib.get_close_matches(name, known, n=1)
            guess = f" (did you mean {guesses[0]!r}?)" if guesses else ""
            listed = ", ".join(list(known)[:20]) + (", ..." if len(known) > 20 else "")
            raise ValueError(f"{owner} has no column {name!r}{guess}; it has: {listed}")


def require_distinct(names: Iterable[str], owner: str) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ValueError(f"{owner} has two columns named {name!r}; rename one")
        seen.add(name)

"""Joins the states of pipeline stages, which hold different keys."""

from functools import reduce
from typing import Any


def merge(states: list[Any]) -> Any:
    """Dicts get the keys of all. Of other values the first state's is kept."""
    return reduce(_join, states)


def _join(first: Any, other: Any) -> Any:
    if not (isinstance(first, dict) and isinstance(other, dict)):
        return first
    for key, value in other.items():
        if key not in first:
            first[key] = value
        elif isinstance(key, str) and key == "param_groups":
            _join_groups(first[key], value)
        else:
            _join(first[key], value)
    return first


def _join_groups(groups: Any, others: Any) -> None:
    """An optimizer's groups list the names of their parameters, and each stage has its own."""
    if not (isinstance(groups, list) and isinstance(others, list)):
        return
    for other in filter(_names_parameters, others):
        known = {name for group in filter(_names_parameters, groups) for name in group["params"]}
        if known.issuperset(other["params"]):
            continue
        alike = (group for group in groups if _settings(group) == _settings(other))
        if (group := next(alike, None)) is None:
            groups.append(other)
        else:
            group["params"] += [name for name in other["params"] if name not in known]


def _names_parameters(group: Any) -> bool:
    names = group.get("params") if isinstance(group, dict) else None
    return isinstance(names, list) and all(isinstance(name, str) for name in names)


def _settings(group: Any) -> str | None:
    """As text, since a setting may be a tensor."""
    return repr({**group, "params": None}) if _names_parameters(group) else None

"""Turns keywords into the command line's options."""

import difflib
import os
import sys
from collections.abc import Collection, Iterator, Mapping

from oarlock import _core

Settings = list[tuple[str, str]]

# Each front has its own arguments for what tasks there are, and a job of theirs is never resumed.
_NEVER_KEYWORDS = {"cpus", "gpus", "nproc_per_node", "ps", "resume", "role", "workers"}


def settings_from(options: Mapping[str, object], withheld: Collection[str] = ()) -> Settings:
    takes_value = {name.replace("-", "_"): value for name, value in _core.job_options()}
    allowed = sorted(takes_value.keys() - _NEVER_KEYWORDS - set(withheld))
    settings: Settings = []
    for keyword, value in options.items():
        if keyword not in allowed:
            guesses = difflib.get_close_matches(keyword, allowed, n=1)
            guess = f" (did you mean {guesses[0]}?)" if guesses else ""
            raise TypeError(
                f"unexpected keyword {keyword!r}{guess}; the job options are: {', '.join(allowed)}"
            )
        option = keyword.replace("_", "-")
        if takes_value[keyword]:
            settings += [(option, text) for text in _texts(keyword, value)]
        elif not isinstance(value, bool | None):
            raise TypeError(f"{keyword} must be True or False, not {value!r}")
        elif value:
            settings.append((option, "true"))
    return settings


def with_defaults(settings: Settings) -> Settings:
    """Adds where the job runs, which depends on the state of this process."""
    chosen = dict(settings)
    ray = sys.modules.get("ray")
    if ray is not None and ray.is_initialized():
        address = ray.get_runtime_context().gcs_address
    else:
        address = os.environ.get("RAY_ADDRESS")
    defaults = {"python": sys.executable}
    if chosen.get("engine", "ray" if address or "address" in chosen else "local") == "ray":
        defaults = {"engine": "ray"} | ({"address": address} if address else {})
    return [*((name, value) for name, value in defaults.items() if name not in chosen), *settings]


def text_of(name: str, value: object) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, bool) or not (isinstance(value, str) or hasattr(value, "__float__")):
        raise TypeError(f"{name} must be a number or a string, not {value!r}")
    return str(value)


def _texts(keyword: str, value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield str(key) if item is None else f"{key}={text_of(f'{keyword}[{key!r}]', item)}"
    elif isinstance(value, list | tuple):
        yield from (text_of(f"each of {keyword}", item) for item in value)
    elif value is not None:
        yield text_of(keyword, value)

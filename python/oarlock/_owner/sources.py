"""Writes out a call as pieces of source, in which a warm interpreter finds its leading imports."""

import contextlib
import inspect
import textwrap

from oarlock._call import Setup, is_installed
from oarlock._pickling import Parcel


def leading_sources(
    setup: Setup, hook: list[Parcel], call: list[Parcel], *, reads_data: bool
) -> list[str]:
    """In the order in which a task gets to them."""
    path = setup.surroundings
    return [
        *(f"sys.path.insert(0, {folder!r})" for folder in reversed(path.path_before)),
        *(f"sys.path.append({folder!r})" for folder in path.path_after),
        "import oarlock._task.calling",
        *_sources(hook),
        *["import torch.distributed, torch.optim"] * (setup.process_group is not None),
        *_sources(call),
        *["import oarlock.data"] * reads_data,
    ]


def _sources(parcels: list[Parcel]) -> list[str]:
    sources = [f"import {module}" for parcel in parcels for module in parcel.modules]
    for function in (function for parcel in parcels for function in parcel.functions):
        if not is_installed(function.__code__.co_filename):
            sources.append(f"__package__ = {function.__globals__.get('__package__')!r}")
            # Code that was typed at a prompt has no source.
            with contextlib.suppress(OSError):
                sources.append(textwrap.dedent(inspect.getsource(function)))
    return sources

"""Forms the groups of the "oarlock" backend."""

import hashlib
import inspect
import os
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from oarlock import _core
from oarlock._collectives.group import SharedMemoryGroup, with_gloo

NAME = "oarlock"
# Registered under a name of its own, since PyTorch would take NAME for Gloo's and make that.
_PLUGIN = "oarlock_shared_memory"


class _NameThatPassesForGloo(str):
    """PyTorch and libraries allow some calls, such as `monitored_barrier`, only under "gloo"."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return other in (NAME, "gloo")

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (NAME,)


def new_group(make: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Stands in for `make`, the function with which PyTorch forms every group."""
    call = inspect.signature(make).bind(*arguments, **keywords)
    asked = call.arguments["backend"]
    # A group that uses another backend for some device, NCCL say, is left to PyTorch.
    call.arguments["backend"] = as_gloo = dist.Backend(asked.replace(NAME, "gloo"))
    config = c10d.BackendConfig(as_gloo)
    if set(config.get_device_backend_map().values()) != {"gloo"} or not _has_the_hooks():
        return make(*call.args, **call.kwargs)

    devices = dist.Backend.backend_capability["gloo"]
    dist.Backend.register_backend(_PLUGIN, _create, extended_api=True, devices=devices)
    dist.Backend.OARLOCK = _NameThatPassesForGloo(NAME)
    call.arguments["backend"] = _PLUGIN
    try:
        group, store = make(*call.args, **call.kwargs)
    finally:
        # While any plugin is registered, PyTorch gives a "cpu:gloo" group no default backend.
        del dist.Backend._plugins[_PLUGIN.upper()]
    if group in c10d._world.pg_map:
        c10d._world.pg_map[group] = (NAME if NAME in asked else asked, store)
        c10d._world.pg_backend_config[group] = str(config)
    return group, store


def _has_the_hooks() -> bool:
    return (
        all(hasattr(dist.ProcessGroup, name) for name in ("_set_default_backend", "shutdown"))
        # This level wraps each backend in checks that a group written in Python would miss.
        and dist.get_debug_level() != dist.DebugLevel.DETAIL
    )


def _create(request: Any, _options: object) -> dist.ProcessGroup:
    rank, size = request.group_rank, request.group_size
    name = _agree_on_name(request.store, rank, size)
    # Before Gloo connects, so that no rank has its group until the agent knows every member.
    world_ranks = request.global_ranks_in_group or list(range(size))
    memory = None if name is None else _core.Group(name, rank, world_ranks)

    gloo = dist.ProcessGroupGloo(request.store, rank, size, timeout=request.timeout)
    gloo.options.global_ranks_in_group = request.global_ranks_in_group
    gloo.options.group_name = request.group_id
    gloo._set_sequence_number_for_group()
    if memory is None:
        return with_gloo(dist.ProcessGroup(request.store, rank, size), gloo)
    return SharedMemoryGroup(request.store, gloo, memory)


def _agree_on_name(store: dist.Store, rank: int, size: int) -> str | None:
    """A name that no other group has, or None unless all ranks have the same agent."""
    # A store may outlive its group, and PyTorch then gives the next one the same keys.
    generation = (store.add("oarlock/arrivals", 1) - 1) // size
    keys = [f"oarlock/{generation}/{member}" for member in range(size)]
    agent = hashlib.sha256(os.environ["OARLOCK_AGENT"].encode()).hexdigest()
    store.set(keys[rank], f"{agent} {os.urandom(16).hex()}")
    offers: list[list[str]] = [offer.decode().split() for offer in store.multi_get(keys)]
    return offers[0][1] if all(theirs == agent for theirs, _ in offers) else None

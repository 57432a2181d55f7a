"""Fills PyTorch's tensors, modules and optimizers."""

from typing import Any

import torch

from oarlock._core import CheckpointError, UnreadTensor

from ._torch import dtype_of, is_dtensor_type
from .into import Filler, block_of, require_shape, saved_under, shape_of, whole

# What DDP, torch.compile and activation checkpointing add to names. get_state_dict() leaves it out.
_WRAPPERS = frozenset({"module", "_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"})


def plan_filling(filler: Filler, target: Any, saved: Any, path: str) -> Any:
    if isinstance(target, torch.nn.Module):
        _plan_module(filler, target, saved, path)
    elif isinstance(target, torch.optim.Optimizer):
        _plan_optimizer(filler, target, saved, path)
    else:
        _plan_tensor(filler, target, saved, path)
    return target


def _plan_tensor(filler: Filler, target: Any, saved: Any, path: str) -> None:
    require_shape(path, shape_of(saved, path), target.shape)
    if not is_dtensor_type(type(target)):
        return _plan_block(filler, target, (0,) * target.dim(), saved, path)
    from ._dtensor import local_part

    if isinstance(part := local_part(target), str):
        raise CheckpointError(f"cannot fill '{path}': {part}")
    local, place = part
    for at, _, spans in [] if place.is_empty else place.pieces:
        _plan_block(filler, local if spans is None else local.detach()[spans], at, saved, path)
    return None


def _plan_block(filler: Filler, local: Any, at: tuple[int, ...], saved: Any, path: str) -> None:
    """Fills `local` with the block of its shape that lies at those offsets."""
    if local.is_meta:
        raise CheckpointError(f"cannot fill '{path}', which has no memory; call to_empty() first")
    if isinstance(saved, UnreadTensor) and _takes_bytes(local, _saved_dtype(saved)):
        filler.blocks.append(block_of(saved, at, local.shape, local.data_ptr()))
        filler.steps.append(lambda: torch.autograd.graph.increment_version(local))
        return

    # One at a time, so that a state on a GPU never has a whole copy on the host.
    @torch.no_grad()  # type: ignore[untyped-decorator]
    def copy() -> None:
        if isinstance(saved, UnreadTensor):
            block = torch.empty(local.shape, dtype=_saved_dtype(saved), device="cpu")
            filler.read([block_of(saved, at, local.shape, block.data_ptr())])
        else:
            block = torch.as_tensor(saved)
            for axis, start in enumerate(at):
                block = block.narrow(axis, start, local.shape[axis])
        local.copy_(block)

    filler.steps.append(copy)


def _saved_dtype(saved: Any) -> Any:
    if isinstance(saved, UnreadTensor):
        return dtype_of(saved.describe()[0], saved.details)
    return saved.dtype


def _takes_bytes(tensor: Any, dtype: Any) -> bool:
    return bool(
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.is_cpu
        and tensor.dtype == dtype
        and tensor.layout is torch.strided
        and tensor.is_contiguous()
        and not (tensor.is_conj() or tensor.is_neg())
    )


def _unwrapped(name: Any) -> str:
    return ".".join(word for word in str(name).split(".") if word not in _WRAPPERS)


def _plan_module(filler: Filler, module: Any, saved: Any, path: str) -> None:
    values = module.state_dict()
    if isinstance(saved, dict) and not values.keys() <= saved.keys():
        by_name = {_unwrapped(name): value for name, value in saved.items()}
        if len(by_name) == len(saved):
            saved = {
                name: by_name[key] for name in values if (key := _unwrapped(name)) in by_name
            } or saved
    for name, value in values.items():
        stored = saved_under(saved, name, path)
        # Extra state, and a lazy layer's tensors, are for the module itself to take.
        is_ready = isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value)
        if is_ready and not name.endswith("_extra_state"):
            _plan_tensor(filler, value, stored, f"{path}.{name}")
        else:
            values[name] = whole(stored)
    # The entries may be copies that a hook has made. Those that are not, copy onto themselves.
    filler.steps.append(lambda: module.load_state_dict(values))


def _plan_optimizer(filler: Filler, optimizer: Any, saved: Any, path: str) -> None:
    moments = saved_under(saved, "state", path)
    saved_groups = whole(saved_under(saved, "param_groups", path))
    if any(isinstance(key, str) for group in saved_groups for key in group["params"]):
        saved_groups = _groups_by_name(filler, optimizer, saved_groups, path)
    sizes, saved_sizes = (
        [len(group["params"]) for group in groups]
        for groups in (optimizer.param_groups, saved_groups)
    )
    if sizes != saved_sizes:
        raise CheckpointError(
            f"'{path}' was saved with groups of {saved_sizes} parameters, and now has {sizes}"
        )
    state = {}
    for group, saved_group in zip(optimizer.param_groups, saved_groups, strict=True):
        for parameter, key in zip(group["params"], saved_group["params"], strict=True):
            if key in moments:
                state[key] = {
                    name: _plan_moment(filler, parameter, name, value, f"{path}.state.{key}.{name}")
                    for name, value in moments[key].items()
                }
    rest = {key: whole(saved[key]) for key in saved.keys() - {"state", "param_groups"}}
    loaded = {**rest, "state": state, "param_groups": saved_groups}
    filler.steps.append(lambda: optimizer.load_state_dict(loaded))


def _plan_moment(filler: Filler, parameter: Any, name: str, saved: Any, path: str) -> Any:
    """One with its parameter's shape is laid out as the parameter now is. Others come whole."""
    is_tensor = isinstance(saved, UnreadTensor | torch.Tensor)
    if not is_tensor or name == "step" or shape_of(saved, path) != list(parameter.shape):
        if isinstance(saved, UnreadTensor) and "pieces" in saved.details:
            return _replicated(saved.load(), parameter)
        return whole(saved)
    moment = torch.empty_like(parameter, dtype=_saved_dtype(saved), requires_grad=False)
    _plan_tensor(filler, moment, saved, path)
    return moment


def _replicated(tensor: Any, parameter: Any) -> Any:
    """A DTensor cannot meet a plain tensor in the optimizer's arithmetic."""
    if not is_dtensor_type(type(parameter)):
        return tensor
    return type(parameter).from_local(tensor, parameter.device_mesh, run_check=False)


def _groups_by_name(filler: Filler, optimizer: Any, saved_groups: Any, path: str) -> list[Any]:
    """For a state from get_state_dict(), of which a pipeline stage wants only a part."""
    names = {
        parameter: _unwrapped(name)
        for module in _modules_in(list(filler.into.values()))
        for name, parameter in module.named_parameters()
    }
    saved = {_unwrapped(name): (name, group) for group in saved_groups for name in group["params"]}
    groups = []
    for index, group in enumerate(optimizer.param_groups):
        found = []
        for parameter in group["params"]:
            if parameter not in names:
                raise CheckpointError(
                    f"'{path}' was saved by its parameters' names, so `into` needs their module too"
                )
            found.append(saved_under(saved, names[parameter], path))
        settings = found[0][1] if found else saved_groups[min(index, len(saved_groups) - 1)]
        settings = {key: value for key, value in settings.items() if key != "param_names"}
        groups.append({**settings, "params": [name for name, _ in found]})
    return groups


def _modules_in(value: Any) -> list[Any]:
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [module for item in items for module in _modules_in(item)]
    return [value] if isinstance(value, torch.nn.Module) else []

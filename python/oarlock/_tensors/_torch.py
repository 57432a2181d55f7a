from functools import partial
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack

from oarlock._core import CheckpointError

from . import Details, Exported, ExportedPieces, Exporters, place_json, undoing

_DTYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "I8": torch.int8,
    "I16": torch.int16,
    "I32": torch.int32,
    "I64": torch.int64,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
}
# DLPack carries these in every release of PyTorch.
_PLAIN = frozenset(_DTYPES.values())
_DTYPES |= {
    "U16": torch.uint16,
    "U32": torch.uint32,
    "U64": torch.uint64,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_GRAD = {"requires_grad": True}
# C++ then describes a tensor with no capsule.
_HAS_EXCHANGE = (
    type(getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)).__name__ == "PyCapsule"
)


def is_dtensor_type(kind: type) -> bool:
    return any(one.__name__ == "DTensor" for one in kind.__mro__)


def exporters(kind: type) -> Exporters:
    if kind is torch.Tensor or kind is torch.nn.Parameter:
        return export, None
    if not is_dtensor_type(kind):
        return None, None
    from ._dtensor import local_part

    return None, partial(_export_pieces, local_part)


def is_sharded(value: object) -> bool:
    return any(kind.__name__ in ("DTensor", "ShardedTensor") for kind in type(value).__mro__)


def export(tensor: Any) -> Exported | None:
    if tensor.layout is not torch.strided or tensor.is_nested:
        return None
    kind = "torch" if type(tensor) is torch.Tensor else "torch.Parameter"
    details = _GRAD if tensor.requires_grad else None
    if tensor.is_cpu and tensor.dtype in _PLAIN and not tensor.is_neg():
        return tensor if _HAS_EXCHANGE else to_dlpack(tensor), kind, details
    if tensor.is_quantized or tensor.is_meta:
        return None
    return _deferred(tensor, kind, dict(details or {}))


def _export_pieces(local_part: Any, tensor: Any) -> ExportedPieces:
    if isinstance(part := local_part(tensor), str):
        return part
    local, (_, pieces, is_empty, is_kept, leads_mesh) = part
    kind = "torch.Parameter" if getattr(tensor, "_is_param", False) else "torch"
    details = _GRAD if tensor.requires_grad else None
    is_plain = (
        type(local) is torch.Tensor
        and local.is_cpu
        and local.dtype in _PLAIN
        and not local.is_neg()
    )
    if not is_plain and local.is_meta:
        return "it is on the meta device, and has no values"
    exported = []
    for at, place, spans in pieces:
        memory = local if spans is None or is_empty else local.detach()[spans]
        if not is_plain:
            memory, _, details = _deferred(memory, kind, dict(details or {}))
            if local.dtype not in _NAMES:
                place = place_json([*tensor.shape, local.element_size()], [*at, 0])
        elif not _HAS_EXCHANGE:
            memory = to_dlpack(memory)
        exported.append((memory, place, is_kept))
    return exported, kind, details, leads_mesh


def _gpu_of(tensor: Any) -> Any:
    return tensor.device if tensor.is_cuda else None


def _deferred(tensor: Any, kind: str, details: Details) -> Exported:
    """PyTorch copies it straight into the save's buffer, so a GPU tensor needs no second copy."""
    gpu = _gpu_of(tensor)

    def copy_to(memory: memoryview) -> None:
        source = tensor.detach()
        if source.dtype not in _NAMES:
            # It is stored among the bytes, at an address that need not suit its own type.
            packed = source.resolve_conj().resolve_neg().contiguous()
            source = packed.as_strided([packed.numel()], [1]).view(torch.uint8)
        target = torch.frombuffer(memory, dtype=source.dtype).view(source.shape)
        target.copy_(source, non_blocking=gpu is not None)

    shape, strides = list(tensor.shape), list(tensor.stride())
    details["stored"] = _NAMES.get(tensor.dtype, "U8")
    if tensor.dtype not in _NAMES:
        details["dtype"] = str(tensor.dtype).removeprefix("torch.")
        shape, strides = [*shape, tensor.element_size()], []
    # A subclass that only wraps other tensors has no address.
    address = tensor.data_ptr() if type(tensor) in (torch.Tensor, torch.nn.Parameter) else 0
    place = f"{tensor.device} {address} {tensor.shape} {tensor.stride()} {tensor.dtype}"
    identity = f"{place} {tensor.is_conj()} {tensor.is_neg()}" if address else ""
    return (shape, strides, identity, copy_to, gpu), kind, details


def reduce_storage(value: Any) -> Any:
    """A subclass's memory, as a tensor of bytes. PyTorch's own pickle loses the newer types."""
    if isinstance(value, torch.storage.TypedStorage):
        untyped, dtype = value._untyped_storage, value.dtype
    elif isinstance(value, torch.UntypedStorage):
        untyped, dtype = value, torch.uint8
    else:
        return None
    as_bytes = torch.empty(0, dtype=torch.uint8, device=untyped.device).set_(untyped)
    return storage_of, (as_bytes, dtype, str(untyped.device))


def storage_of(as_bytes: Any, dtype: Any, device: str) -> Any:
    """Pickles name this. An object may say where its memory is, so that goes back to its device."""
    moved = as_bytes.to(device if torch.cuda.is_available() else "cpu")
    return torch.storage.TypedStorage(
        wrap_storage=moved.untyped_storage(), dtype=dtype, _internal=True
    )


def fills(target: object) -> bool:
    return isinstance(target, torch.Tensor | torch.nn.Module | torch.optim.Optimizer)


def plan_filling(filler: Any, target: Any, saved: Any, path: str) -> Any:
    from . import _torch_into

    return _torch_into.plan_filling(filler, target, saved, path)


def dtype_of(stored: str, details: Details) -> Any:
    if "dtype" not in details:
        return _DTYPES[stored]
    if not isinstance(dtype := vars(torch).get(details["dtype"]), torch.dtype):
        raise CheckpointError(f"PyTorch has no type {details['dtype']!r}")
    return dtype


def restore(memory: memoryview, stored: str, shape: list[int], details: Details) -> object:
    dtype = dtype_of(stored, details)
    if "dtype" in details:
        shape = shape[:-1]
    if memory:
        tensor = torch.frombuffer(memory, dtype=dtype).view(shape)
    else:
        tensor = torch.empty(shape, dtype=dtype, device="cpu")
    if order := details.get("order"):
        # Fused optimizers need their moments laid out as the parameters are.
        tensor = tensor.view([shape[axis] for axis in order]).permute(undoing(order))
    if details["as"] == "torch.Parameter":
        return torch.nn.Parameter(tensor, requires_grad="requires_grad" in details)
    return tensor.detach().requires_grad_() if "requires_grad" in details else tensor

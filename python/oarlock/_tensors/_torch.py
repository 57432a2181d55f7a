from typing import Any

import torch
from torch.utils.dlpack import to_dlpack

from . import Details, Exported, undoing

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


def handles(kind: type) -> bool:
    return kind is torch.Tensor or kind is torch.nn.Parameter


def is_sharded(value: object) -> bool:
    return any(kind.__name__ in ("DTensor", "ShardedTensor") for kind in type(value).__mro__)


def export(tensor: Any) -> Exported | None:
    if tensor.layout is not torch.strided or tensor.is_nested:
        return None
    kind = "torch" if type(tensor) is torch.Tensor else "torch.Parameter"
    details = _GRAD if tensor.requires_grad else None
    if tensor.is_cpu and tensor.dtype in _PLAIN and not tensor.is_neg():
        return to_dlpack(tensor), kind, details
    if tensor.is_quantized or tensor.is_meta:
        return None
    return _deferred(tensor, kind, dict(details or {}))


def _deferred(tensor: Any, kind: str, details: Details) -> Exported:
    """PyTorch copies it straight into the save's buffer, so a GPU tensor needs no second copy."""

    def copy_to(memory: memoryview) -> None:
        source = tensor.detach()
        if source.dtype not in _NAMES:
            # It is stored among the bytes, at an address that need not suit its own type.
            packed = source.resolve_conj().resolve_neg().contiguous()
            source = packed.as_strided([packed.numel()], [1]).view(torch.uint8)
        torch.frombuffer(memory, dtype=source.dtype).view(source.shape).copy_(source)

    shape, strides = list(tensor.shape), list(tensor.stride())
    details["stored"] = _NAMES.get(tensor.dtype, "U8")
    if tensor.dtype not in _NAMES:
        details["dtype"] = str(tensor.dtype).removeprefix("torch.")
        shape, strides = [*shape, tensor.element_size()], []
    place = f"{tensor.device} {tensor.data_ptr()} {tensor.stride()} {tensor.dtype}"
    identity = f"{place} {tensor.is_conj()} {tensor.is_neg()}" if tensor.data_ptr() else ""
    return (shape, strides, identity, copy_to), kind, details


def restore(memory: memoryview, stored: str, shape: list[int], details: Details) -> object:
    dtype = _DTYPES[stored]
    if "dtype" in details:
        dtype, shape = vars(torch)[details["dtype"]], shape[:-1]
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

"""A process group that sends dense CPU tensors through shared memory, and the rest to Gloo."""

import functools
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import AllgatherOptions

from oarlock import _core
from oarlock._collectives.call_queue import CallQueue
from oarlock._collectives.work import Both, Work
from oarlock._core import Element, Operation, Reduction

_ELEMENTS = {getattr(torch, element.name): element for element in Element}
_REDUCTIONS = {
    (dtype, int(getattr(dist.ReduceOp, reduction.name))): reduction
    for dtype, element in _ELEMENTS.items()
    for reduction in Reduction
    if _core.can_reduce(element, reduction)
}
_PLAIN_DISPATCH = Tensor.__torch_dispatch__
_MILLISECOND = timedelta(milliseconds=1)
_NO_TIME = timedelta()

Method = Callable[..., Any]


def _is_dense(tensor: Tensor) -> bool:
    """Ranks must take the same path, so this asks nothing that may differ, such as strides."""
    return bool(
        tensor.is_cpu
        and tensor.dtype in _ELEMENTS
        and tensor.layout is torch.strided
        and type(tensor).__torch_dispatch__ is _PLAIN_DISPATCH
    )


def _reduction(tensor: Tensor, options: Any) -> Reduction | None:
    return _REDUCTIONS.get((tensor.dtype, int(options.reduceOp.op)))


def _in_any_form(options_type: type) -> Callable[[Method], Method]:
    """PyTorch's own method takes shorter forms of a call, and calls back with the full one."""

    def decorate(method: Method) -> Method:
        @functools.wraps(method)
        def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
            if arguments and type(arguments[-1]) is options_type and not keywords:
                return method(self, *arguments)
            if type(keywords.get("opts")) is options_type and len(keywords) == 1:
                return method(self, *arguments, keywords["opts"])
            return getattr(dist.ProcessGroup, method.__name__)(self, *arguments, **keywords)

        return call

    return decorate


def _left_to_gloo(name: str) -> Method:
    def call(self: "SharedMemoryGroup", *arguments: Any, **keywords: Any) -> Any:
        return getattr(self._through_gloo(), name)(*arguments, **keywords)

    return call


def with_gloo(group: dist.ProcessGroup, gloo: Any) -> dist.ProcessGroup:
    kind = dist.ProcessGroup.BackendType.GLOO
    group._set_default_backend(kind)
    for device in dist.Backend.backend_capability["gloo"]:
        group._register_backend(torch.device(device), kind, gloo)
    return group


class SharedMemoryGroup(dist.ProcessGroup):  # type: ignore[misc]
    """What is not overridden reaches Gloo, which is registered as the backend."""

    def __init__(self, store: dist.Store, gloo: Any, group: _core.Group) -> None:
        # PyTorch gives a subclass no store, so a plain group serves the calls that need one.
        super().__init__(gloo.rank(), gloo.size())
        with_gloo(self, gloo)
        self._plain = with_gloo(dist.ProcessGroup(store, gloo.rank(), gloo.size()), gloo)
        self._gloo_options = gloo.options
        self._gloo_may_be_busy = False
        self._size: int = gloo.size()
        self._queue = CallQueue(group)

    @_in_any_form(dist.AllreduceOptions)
    def allreduce(self, tensors: list[Tensor], opts: Any) -> dist.Work:
        if len(tensors) == 1 and _is_dense(tensors[0]):
            reduction = _reduction(tensors[0], opts)
            if reduction is not None:
                return self._start(Operation.all_reduce, opts, tensors[0], (), reduction)
        return self._through_gloo().allreduce(tensors, opts)

    @_in_any_form(dist.BroadcastOptions)
    def broadcast(self, tensors: list[Tensor], opts: Any) -> dist.Work:
        valid = opts.rootTensor == 0 and 0 <= opts.rootRank < self._size
        if valid and len(tensors) == 1 and _is_dense(tensors[0]):
            return self._start(Operation.broadcast, opts, tensors[0], root=opts.rootRank)
        return self._through_gloo().broadcast(tensors, opts)

    @_in_any_form(AllgatherOptions)
    def allgather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any) -> dist.Work:
        if len(outputs) == len(inputs) == 1 and self._is_one_each(outputs[0], inputs[0]):
            return self._start(Operation.all_gather, opts, inputs[0], outputs[0])
        return self._through_gloo().allgather(outputs, inputs, opts)

    @_in_any_form(dist.ReduceScatterOptions)
    def reduce_scatter(
        self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any
    ) -> dist.Work:
        if len(outputs) == len(inputs) == 1 and self._is_one_each(inputs[0], outputs[0]):
            reduction = _reduction(outputs[0], opts)
            if reduction is not None:
                return self._start(Operation.reduce_scatter, opts, outputs[0], inputs[0], reduction)
        return self._through_gloo().reduce_scatter(outputs, inputs, opts)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> dist.Work:
        opts = opts or AllgatherOptions()
        if self._holds_one_each(output, input):
            return self._start(Operation.all_gather, opts, input, [output])
        return self._through_gloo()._allgather_base(output, input, opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> dist.Work:
        opts = opts or dist.ReduceScatterOptions()
        reduction = _reduction(output, opts)
        if reduction is not None and self._holds_one_each(input, output):
            return self._start(Operation.reduce_scatter, opts, output, [input], reduction)
        return self._through_gloo()._reduce_scatter_base(output, input, opts)

    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single

    @_in_any_form(dist.BarrierOptions)
    def barrier(self, opts: Any) -> dist.Work:
        nothing = torch.empty(0, dtype=torch.uint8, device="cpu")
        work = self._start(Operation.barrier, opts, nothing)
        if not self._gloo_may_be_busy:
            return work
        # A barrier also waits for the group's earlier collectives, and only Gloo knows its own.
        self._gloo_may_be_busy = False
        return Both(work, self._plain.barrier(opts))

    reduce = _left_to_gloo("reduce")
    gather = _left_to_gloo("gather")
    scatter = _left_to_gloo("scatter")
    alltoall = _left_to_gloo("alltoall")
    alltoall_base = all_to_all_single = _left_to_gloo("alltoall_base")
    allreduce_coalesced = _left_to_gloo("allreduce_coalesced")
    allgather_coalesced = _left_to_gloo("allgather_coalesced")
    all_gather_single_coalesced = _left_to_gloo("all_gather_single_coalesced")
    reduce_scatter_single_coalesced = _left_to_gloo("reduce_scatter_single_coalesced")
    split_group = _left_to_gloo("split_group")
    merge_remote_group = _left_to_gloo("merge_remote_group")

    def get_group_store(self) -> dist.Store:
        return self._plain.get_group_store()

    def shutdown(self) -> None:
        self._queue.stop_thread()
        self._plain.shutdown()

    def abort(self) -> None:
        self._queue.group.leave()
        self._plain.abort()

    def _through_gloo(self) -> dist.ProcessGroup:
        self._gloo_may_be_busy = True
        return self._plain

    def _is_one_each(self, parts: list[Tensor], like: Tensor) -> bool:
        return (
            len(parts) == self._size
            and _is_dense(like)
            and all(_is_dense(p) and (p.dtype, p.shape) == (like.dtype, like.shape) for p in parts)
        )

    def _holds_one_each(self, whole: Tensor, like: Tensor) -> bool:
        return bool(
            _is_dense(whole)
            and _is_dense(like)
            and (whole.dtype, whole.numel()) == (like.dtype, like.numel() * self._size)
        )

    def _start(
        self,
        operation: Operation,
        options: Any,
        tensor: Tensor,
        parts: Sequence[Tensor] = (),
        reduction: Reduction = Reduction.SUM,
        root: int = 0,
    ) -> Work:
        """`parts` are a tensor for each rank, or one that holds them all."""
        gathers = operation is Operation.all_gather
        stand_ins: list[tuple[Tensor, Tensor]] = []
        data = _in_order(tensor, None if gathers else stand_ins)
        size = data.nbytes
        addresses = []
        ordered_parts = []
        for part in parts:
            ordered_parts.append(_in_order(part, stand_ins if gathers else None))
            first = ordered_parts[-1].data_ptr()
            addresses += [first + index * size for index in range(self._size // len(parts))]
        timeout = options.timeout
        if timeout <= _NO_TIME:
            timeout = self._gloo_options._timeout
        progress = self._queue.group.prepare(
            operation,
            _ELEMENTS[data.dtype],
            reduction,
            root,
            size,
            data.data_ptr(),
            addresses,
            timeout // _MILLISECOND,
        )
        outputs = list(parts) if gathers else [tensor]
        work = Work(self._queue, progress, outputs, (data, ordered_parts), stand_ins)
        return self._queue.submit(work, not getattr(options, "asyncOp", True))


def _in_order(tensor: Tensor, stand_ins: list[tuple[Tensor, Tensor]] | None) -> Tensor:
    """The tensor's values in row-major order. A copy that is to be written is noted."""
    if tensor.is_contiguous() and not tensor.is_neg():
        return tensor
    copy = tensor.detach().clone(memory_format=torch.contiguous_format)
    if stand_ins is not None:
        stand_ins.append((tensor, copy))
    return copy

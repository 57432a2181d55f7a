"""Makes the same calls on a shared-memory group and on a Gloo one, and compares the results."""

import itertools
import math
import warnings

import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
COMMON = [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX]
BITWISE = [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]
LAYOUTS = ["plain", "gaps", "transposed"]


def all_reduce(data, parts, whole, op, **how):
    return dist.all_reduce(data, op, **how)


def broadcast(data, parts, whole, op, **how):
    return dist.broadcast(data, group_src=len(parts) - 1, **how)


def all_gather(data, parts, whole, op, **how):
    return dist.all_gather(parts, data, **how)


def all_gather_single(data, parts, whole, op, **how):
    return dist.all_gather_single(whole, data, **how)


def reduce_scatter(data, parts, whole, op, **how):
    return dist.reduce_scatter(data, parts, op, **how)


def reduce_scatter_single(data, parts, whole, op, **how):
    return dist.reduce_scatter_single(data, whole, op, **how)


REDUCING = [all_reduce, reduce_scatter, reduce_scatter_single]
MOVING = [broadcast, all_gather, all_gather_single]


def values(shape, dtype):
    """Integers overflow, while floats stay exact in whatever order they are reduced."""
    if dtype in FLOATS:
        return torch.randint(-3, 4, shape).to(dtype)
    return (
        torch.randint(0, 2, shape).bool()
        if dtype is torch.bool
        else torch.empty(shape, dtype=dtype).random_(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    )


def laid_out(tensor, layout):
    if layout == "gaps":
        return torch.stack([tensor, tensor], dim=-1)[..., 0]
    return tensor.t().contiguous().t() if layout == "transposed" else tensor.clone()


def compare(ours, gloo, call, op, dtype, shape, layout, async_op):
    size = ours.size()
    given = [values(shape, dtype) for _ in range(size + 1)]
    given.append(values((size * shape[0], shape[1]), dtype))
    # Gloo ignores strides, and has no int16.
    expected = [
        tensor.to(torch.int32 if dtype is torch.int16 else dtype, copy=True) for tensor in given
    ]
    found = [laid_out(tensor, layout) for tensor in given]
    work = call(found[0], found[1:-1], found[-1], op, group=ours, async_op=async_op)
    if math.prod(shape):
        call(expected[0], expected[1:-1], expected[-1], op, group=gloo)
    if async_op:
        work.get_future().wait()
        assert work.is_completed()
    case = (call.__name__, op, dtype, shape, layout, async_op)
    assert not ours._gloo_may_be_busy, case
    for mine, theirs in zip(found, expected, strict=True):
        # Gloo's sum of booleans leaves bytes above 1.
        right = theirs.view(torch.uint8) != 0 if dtype is torch.bool else theirs.to(dtype)
        assert torch.equal(mine, right), case


def compare_everything(ours, gloo):
    shapes = [(1, 1), (67, 3), (0, 3), (31, 5), (211, 331)]
    # Ranks differ in layout and in waiting. Seven is prime to the other cycles, so all meet.
    manners = itertools.cycle([*itertools.product(LAYOUTS, [False, True]), ("plain", False)])
    for _ in range(ours.rank()):
        next(manners)
    shape = itertools.cycle(shapes)
    for dtype in FLOATS + INTEGERS:
        ops = [*COMMON, ReduceOp.AVG] if dtype in FLOATS else COMMON + BITWISE
        for call, op in [*itertools.product(REDUCING, ops), *itertools.product(MOVING, [None])]:
            for _ in range(3 if ours.size() == 2 else 1):
                compare(ours, gloo, call, op, dtype, next(shape), *next(manners))


def compare_large(ours, gloo):
    for call in REDUCING + MOVING:
        compare(ours, gloo, call, ReduceOp.SUM, torch.float32, (200_003, 3), "plain", True)


def compare_rounding(ours, gloo):
    """With two ranks there is one order, so every bit must agree, for any value."""
    for dtype, op in itertools.product(FLOATS, [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.AVG]):
        patterns = torch.cat([torch.randperm(2**16) for _ in range(4)]).to(torch.int16)
        mine, theirs = patterns.view(dtype).clone(), patterns.view(dtype).clone()
        dist.all_reduce(mine, op, ours)
        dist.all_reduce(theirs, op, gloo)
        torch.testing.assert_close(mine, theirs, rtol=0, atol=0, equal_nan=True)


def check_same_bits(ours, gloo):
    """Sums that round come out in the order of the ranks, whatever the algorithm."""
    for count in (100, 300_001):
        data = torch.randn(count)
        everyones = [torch.empty(count) for _ in range(ours.size())]
        dist.all_gather(everyones, data, gloo)
        dist.all_reduce(data, group=ours)
        assert torch.equal(data, sum(everyones))


def pair_of_groups(ranks):
    return dist.new_group(ranks, backend="oarlock"), dist.new_group(ranks, backend="gloo")


warnings.simplefilter("ignore", FutureWarning)
dist.init_process_group("oarlock")
rank, size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(rank)
groups = dist.group.WORLD, dist.new_group(backend="gloo")
compare_everything(*groups)
compare_large(*groups)
check_same_bits(*groups)
if size == 2:
    compare_rounding(*groups)
if size > 2:
    # The first two work at once, and the third overlaps both.
    for ranks, pair in [
        (ranks, pair_of_groups(ranks))
        for ranks in (list(range(0, size, 2)), list(range(1, size, 2)), [1, 2])
    ]:
        if rank in ranks:
            compare_large(*pair)
dist.barrier()
dist.destroy_process_group()
print("agreed")

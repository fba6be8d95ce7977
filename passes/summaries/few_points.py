"""Gathers and scatters by a sort's order, of which only a few points matter."""

import math
from dataclasses import replace

from shardwright.analysis.constants import uniform_number
from shardwright.errors import require
from shardwright.ir.indexed_access import (
    IndexedAccess,
    build_access,
    forget_index_promises,
    indexed_access,
)
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import ELEMENTWISE, body, has_attr, ints_attr, pad_widths, producer, users
from shardwright.ir.strided_boxes import StridedBox, slice_window, take
from shardwright.ir.types import Shape, element_type, is_integer, rank, shape
from shardwright.passes.summaries.written_points import WRITES, at_written_points, permutation
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.monoid import SUM, monoid_of

_BROADCAST, _RESHAPE = "stablehlo.broadcast_in_dim", "stablehlo.reshape"
_ADD, _PAD, _REVERSE = "stablehlo.add", "stablehlo.pad", "stablehlo.reverse"
_MAY_BE_SPARSE = (_ADD, _PAD, _REVERSE, *WRITES)
_DENSE = "its updates are not a few points among zeros"
_LONGEST_CHAIN = 6
_DEEPEST_SUM = 3
_FEW = 4
"""At most one point in so many is needed."""


@pattern("gather_few_sorted", "stablehlo.slice", group="sw-normalize")
def gather_few_sorted(op: Op, rw: Rewriter) -> None:
    """Look up only the points that are kept, so that only the end of the sort is needed.

    Before: `x[argsort(keys)][:k]`, as in `compress` and `extract`

    After: `x[argsort(keys)[:k]]`
    """
    gather = require(producer(op.operands[0], "stablehlo.gather"), "it slices no gather")
    require(users(gather.result) == [op], "more of the gather is read")
    require(not has_attr(gather, "sdy.sharding"), "the gather has a stated sharding")
    indices = _few_indices(rw, indexed_access(gather), slice_window(op))
    rw.replace(op, rw.clone_like(gather, [gather.operands[0], indices], [shape(op.result)]).result)


@pattern("scatter_few_sorted", "stablehlo.scatter", group="sw-normalize")
def scatter_few_sorted(op: Op, rw: Rewriter) -> None:
    """Add only the points that are not zeros, as in the gradient of `sort(x)[:k]` or `median(x)`.

    Before: `zeros.at[argsort(keys)].add(pad(y, (0, n - k)))`

    After: `zeros.at[argsort(keys)[:k]].add(y)`
    """
    require(len(op.results) == 1, "it has several results")
    x, _, updates = op.operands
    require(producer(updates, *_MAY_BE_SPARSE), _DENSE)
    require(monoid_of(body(op)) == SUM, "the padding is no zero to add")
    require(_absorbs_zero(x), "adding the padding may turn -0.0 into 0.0")
    rw.replace(op, _add_few(rw, op, x, updates, _DEEPEST_SUM))


def _add_few(rw: Rewriter, op: Op, x: Value, updates: Value, depth: int) -> Value:
    """What the scatter `op` would make of `x` and `updates`."""
    access = indexed_access(op)
    step = require(producer(updates, *_MAY_BE_SPARSE), _DENSE)
    if step.name == _ADD and depth:
        permutation(access)  # so each element meets one point, and no sum is reordered
        pairs = zip((x, rw.full(shape(x), 0, element_type(x))), step.operands, strict=True)
        return rw.elementwise("add", *(_add_few(rw, op, *pair, depth - 1) for pair in pairs))
    if step.name in WRITES:
        require(uniform_number(step.operands[0]) == 0, _DENSE)
        access, points = at_written_points(rw, access, step)
        _require_few(shape(points), access)
    else:
        points, box = _unpadded(rw, step)
        access = replace(access, indices=_few_indices(rw, access, box))
    made = build_access(rw, op, replace(access, operand=x))
    made.operands[2] = points
    forget_index_promises(made)  # a place may be written twice
    return made.result


def _unpadded(rw: Rewriter, op: Op) -> tuple[Value, StridedBox]:
    """What a pad, or the reversal of one, holds apart from its zeros, and where."""
    flipped = ints_attr(op, "dimensions") if op.name == _REVERSE else ()
    pad = require(producer(op.operands[0] if flipped else op.result, _PAD), _DENSE)
    (part, fill), widths = pad.operands, pad_widths(pad)
    require(SUM.is_identity(fill), "the padding is no zero to add")
    require(all(min(each) >= 0 and not each[2] for each in widths), "the pad trims or spreads")
    lows = (high if dim in flipped else low for dim, (low, high, _) in enumerate(widths))
    box = tuple(range(low, low + n) for low, n in zip(lows, shape(part), strict=True))
    return rw.reverse(part, flipped), box


def _require_few(points: Shape, access: IndexedAccess) -> None:
    is_few = 0 < _FEW * math.prod(points) <= math.prod(access.data_shape)
    require(is_few, "many of its points are needed")


def _absorbs_zero(x: Value) -> bool:
    if is_integer(element_type(x)):
        return True
    number = uniform_number(x)
    return number is not None and number == 0 and "-" not in str(number)


def _few_indices(rw: Rewriter, access: IndexedAccess, box: StridedBox) -> Value:
    """The indices of the points in `box` of the data."""
    require(_is_sorted_order(access.indices, _LONGEST_CHAIN), "its indices come from no sort")
    cut = {dim for dim, n in enumerate(access.data_shape) if len(box[dim]) < n}
    points = set(access.batch_dims.values()) - set(access.batching_dims.values())
    require(cut <= points, "more than its points are cut")
    _require_few(tuple(map(len, box)), access)
    wanted = (
        box[access.batch_dims[dim]] if dim in access.batch_dims else range(extent)
        for dim, extent in enumerate(shape(access.indices))
    )
    return _window(rw, access.indices, tuple(wanted), _LONGEST_CHAIN)


def _step(value: Value) -> Op | None:
    """What makes `value`, if a window of it is that operation on windows of its operands."""
    op = producer(value)
    if op is None or has_attr(op, "sdy.sharding"):
        return None
    adds_dim = op.name == _RESHAPE and shape(value) == (*shape(op.operands[0]), 1)
    return op if adds_dim or op.name == _BROADCAST or op.name in ELEMENTWISE else None


def _is_sorted_order(value: Value, depth: int) -> bool:
    if depth and (op := _step(value)) is not None:
        return any(_is_sorted_order(x, depth - 1) for x in op.operands)
    reverse = producer(value, _REVERSE)
    return producer(reverse.operands[0] if reverse else value, "stablehlo.sort") is not None


def _window(rw: Rewriter, value: Value, box: StridedBox, depth: int) -> Value:
    if not depth or (op := _step(value)) is None:
        return take(rw, value, box)
    inner = box[:-1] if op.name == _RESHAPE else box
    if op.name == _BROADCAST:
        pairs = zip(ints_attr(op, "broadcast_dimensions"), shape(op.operands[0]), strict=True)
        inner = tuple(box[dim] if extent > 1 else range(1) for dim, extent in pairs)
    parts = [_window(rw, x, inner, depth - 1) if rank(x) else x for x in op.operands]
    return rw.clone_like(op, parts, [tuple(map(len, box))]).result

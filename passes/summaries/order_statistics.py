"""A sort of which only a few places are read, as in a median or a quantile."""

import math
from typing import NamedTuple

from shardwright.analysis.constants import uniform_number
from shardwright.errors import require
from shardwright.ir.indexed_access import GATHER, indexed_access
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import ELEMENTWISE, body, has_attr, ints_attr, producer
from shardwright.ir.strided_boxes import slice_window
from shardwright.ir.types import element_type, is_integer, rank, scalar_type, shape
from shardwright.passes.summaries.joint_reads import JointReads
from shardwright.passes.summaries.radix_select import RadixSelect
from shardwright.passes.summaries.sharded_sort import ShardedSort, readers, sorted_dim
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.index_expr import IndexExpr, clamped
from shardwright.spmd.monoid import SUM, monoid_of

_SORT, _SLICE, _DYNAMIC_SLICE = "stablehlo.sort", "stablehlo.slice", "stablehlo.dynamic_slice"
_MANY = "more than a few places of it are read"


class _Read(NamedTuple):
    """An operation that takes the same few places from every row of a result, or a few of each."""

    op: Op
    result: int
    is_reversed: bool
    order: list[int]
    """The dimensions of what it gives. Those that number the rows come first."""


@pattern("select_across_shards", _SORT, group="sw-whole-axis", benefit=2)
def select_across_shards(op: Op, rw: Rewriter) -> None:
    """Find the few elements that are read by counting, so that nothing is sorted or moved.

    Before: `median(x)`, `quantile(x, q)` or `sort(x)[k]` along a sharded dimension

    After: for each bit of the answer, one sum of how many elements lie below a guess
    """
    reads = require(_reads(op) or None, "it is not read")
    sort, dims = ShardedSort(op, rw), shape(op.operands[0])
    rows = (*dims[: sort.dim], *dims[sort.dim + 1 :])
    counts = [math.prod(shape(read.op.result)) // math.prod(rows) for read in reads]
    select = RadixSelect(sort, sum(counts), {read.result for read in reads}, rw.run.machine)
    places = [x for read in reads for x in list(read.op.operands)[1:]]
    early = JointReads([read.op for read in reads]).made_earlier(rw, places)
    ranks = [
        rw.reshape(rw.transpose(_ranks(rw, read, sort, early), read.order), (*rows, count))
        for read, count in zip(reads, counts, strict=True)
    ]
    found = sort.region(sum(counts), (), sort.extent, select.emit, rw.concatenate(ranks, len(rows)))
    last = [*(dim for dim in range(len(dims)) if dim != sort.dim), sort.dim]
    for number, read in enumerate(reads):
        part = rw.transpose(found[read.result], last)
        part = rw.slice_dim(part, len(rows), sum(counts[:number]), sum(counts[: number + 1]))
        part = rw.reshape(part, [shape(read.op.result)[dim] for dim in read.order])
        back = [read.order.index(dim) for dim in range(len(read.order))]
        rw.replace_uses(read.op.result, rw.transpose(part, back))
    rw.erase_if_dead([read.op for read in reads])
    rw.estimate_shardings()


def _reads(op: Op) -> list[_Read]:
    dim, found = sorted_dim(op), []
    for read, source, number, is_reversed in readers(op):
        rows = _row_dims(read, dim)
        require(source not in list(read.operands)[1:], _MANY)
        require(read.block == op.block, "it is read inside a loop or a branch")
        require(all(shape(read.result)), "nothing of it is read")
        order = [*rows, *(d for d in range(rank(read.result)) if d not in rows)]
        found.append(_Read(read, number, is_reversed, order))
    return found


def _row_dims(read: Op, dim: int) -> list[int]:
    """Where the dimensions other than `dim` end up. Each must be read whole."""
    require(read.name in (_SLICE, _DYNAMIC_SLICE, GATHER), _MANY)
    whole = shape(read.operands[0])
    places = {other: other for other in range(len(whole))}
    if read.name == GATHER:
        access = indexed_access(read)
        require(access.indexed_dims == (dim,), "its rows are indexed too")
        places = access.window_dims | access.batching_dims
    rows = [places.get(other) for other in range(len(whole)) if other != dim]
    extents = [None if each is None else shape(read.result)[each] for each in rows]
    require(extents == [*whole[:dim], *whole[dim + 1 :]], "only some of its rows are read")
    return [each for each in rows if each is not None]


def _ranks(rw: Rewriter, read: _Read, sort: ShardedSort, early: dict[Value, Value]) -> Value:
    """For each element that `read` gives, its place in the sorted row."""
    op, dims, dim, i32 = read.op, shape(read.op.result), sort.dim, scalar_type("i32")
    indices = [early[x] for x in list(op.operands)[1:]]
    if op.name == _SLICE:
        taken = slice_window(op)[dim]
        ranks = IndexExpr(rw, rw.iota(dims, dim)) * taken.step + taken.start
    elif op.name == _DYNAMIC_SLICE:
        ranks = clamped(rw, indices[dim], 0, sort.extent - dims[dim], i32).along(dims, dim)
    else:
        access = indexed_access(op)
        starts = rw.reshape(indices[0], [dims[d] for d in access.batch_dims.values()])
        starts = clamped(rw, starts, 0, sort.extent - access.sizes[dim], i32).value
        ranks = IndexExpr(rw, rw.broadcast(starts, dims, list(access.batch_dims.values())))
        ranks = ranks.along(dims, access.window_dims[dim]) if dim in access.window_dims else ranks
    return (-ranks + (sort.extent - 1) if read.is_reversed else ranks).value


@pattern("sum_unsorted", "stablehlo.reduce", group="sw-normalize", exact=False, needs=_SORT)
def sum_unsorted(op: Op, rw: Rewriter) -> None:
    """Count in the operand of a sort, so that less of its result is needed.

    Other sums of floats keep their order, which may be why they were sorted.

    Before: `sum(f(sort(x)))`, as where `nanquantile` counts the numbers

    After: `sum(f(x))`
    """
    require(len(op.results) == 1 and monoid_of(body(op)) == SUM, "it is no sum")
    steps, value = list[Op](), op.operands[0]
    while (step := producer(value)) is not None and step.name in ELEMENTWISE:
        varying = {x for x in step.operands if uniform_number(x) is None}
        require(len(varying) == 1 and not has_attr(step, "sdy.sharding"), "it sums no sort")
        steps.append(step)
        [value] = varying
    sort = require(producer(value, _SORT), "it sums no sort")
    require(sorted_dim(sort) in ints_attr(op, "dimensions"), "it keeps the sorted dimension")
    terms = [value, *(step.result for step in steps)]
    is_count = is_integer(element_type(op.result)) or any(map(_is_flag, terms))
    require(is_count, "it adds floats in their sorted order")
    mapping = {value: sort.operands[list(sort.results).index(value)]}
    for step in reversed(steps):
        rw.clone(step, mapping)
    rw.replace(op, rw.clone(op, mapping).result)


def _is_flag(value: Value) -> bool:
    return bool(element_type(value) == scalar_type("i1"))

"""A scatter by a sort's order, whose updates are zeros but for points that are found at run time.

The gradient of a median writes two numbers among zeros, and scatters all of that back:

    order    3 0 5 1 4 2
    updates  0 0 a b 0 0     so only `a` goes to 5, and `b` to 1

The order is then read at the places that were written, as the sorted values were.
"""

from dataclasses import replace

from shardwright.errors import require
from shardwright.ir.builder import Builder
from shardwright.ir.indexed_access import (
    SCATTER,
    IndexedAccess,
    build_gather,
    dropped_index,
    indexed_access,
)
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import body, ints_attr, producer
from shardwright.ir.types import element_type, rank, shape
from shardwright.passes.summaries.sharded_sort import counts_along, sorted_dim
from shardwright.spmd.index_expr import clamped, index_type
from shardwright.spmd.monoid import SUM, monoid_of

WRITES = (SCATTER, "stablehlo.dynamic_update_slice")
_BROADCAST = "stablehlo.broadcast_in_dim"


def permutation(access: IndexedAccess) -> Value:
    """The `argsort` that the indices are. Declines unless it permutes each row of the operand."""
    order, reason = access.indices, "its indices are not the order that a sort gives"
    if op := producer(order, _BROADCAST, "stablehlo.reshape"):
        placed = list(ints_attr(op, "broadcast_dimensions", ()))
        require(placed == sorted(placed), reason)
        order = op.operands[0]
    sort = require(producer(order, "stablehlo.sort"), reason)
    dim, positions = sorted_dim(sort), sort.operands[list(sort.results).index(order)]
    require(counts_along(positions, dim), reason)
    require(shape(order) == access.data_shape and len(access.indexed_dims) == 1, reason)
    rows = {*access.batching_dims.values()}
    require(not access.window_dims and rows == {*range(rank(order))} - {dim}, reason)
    return order


def at_written_points(b: Builder, access: IndexedAccess, write: Op) -> tuple[IndexedAccess, Value]:
    """The access of a scatter whose updates `write` makes, and the updates, without the zeros."""
    order = permutation(access)
    if write.name == SCATTER:
        points, inner = write.operands[2], replace(indexed_access(write), operand=order)
        is_sum = len(write.results) == 1 and monoid_of(body(write)) == SUM
        require(is_sum and element_type(points) == element_type(write.result), "it sums no points")
        places, indices = inner.window_dims | inner.batching_dims, _read_or_dropped(b, inner)
    else:
        _, points, *starts = write.operands
        places = {dim: dim for dim in range(rank(points))}
        indices = b.dynamic_slice(order, starts, shape(points))
    for dim in access.batching_dims.values():
        is_whole = dim in places and shape(points)[places[dim]] == shape(order)[dim]
        require(is_whole, "only some of its rows are written")
    few = replace(
        access,
        indices=indices,
        vector_dim=None,
        batch_dims={dim: dim for dim in range(rank(points))},
        batching_dims={dim: places[to] for dim, to in access.batching_dims.items()},
    )
    return few, points


def _read_or_dropped(b: Builder, access: IndexedAccess) -> Value:
    """A point that the first scatter drops must be dropped by the second, but a gather clamps."""
    require(len(access.indexed_dims) == 1, "its points have several indices")
    [dim], dims, places = access.indexed_dims, access.data_shape, list(access.batch_dims.values())
    limit = shape(access.operand)[dim] - access.sizes[dim] + 1
    starts = b.reshape(access.indices, [dims[place] for place in places])
    is_inside = clamped(b, starts, -1, limit, index_type([limit + 1])).within(limit)
    dropped = b.broadcast(dropped_index(b, element_type(access.operand)), dims)
    return b.select(b.broadcast(is_inside, dims, places), build_gather(b, access), dropped)

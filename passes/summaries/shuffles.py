"""Rows that are put in an order which is known only at run time."""

import math

from shardwright.analysis.forward_slice import is_returned_whole
from shardwright.errors import require
from shardwright.ir.indexed_access import INDEXING, indexed_access
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import captured_values
from shardwright.ir.sharding import (
    Sharding,
    replicated,
    shard_count,
)
from shardwright.ir.types import rank, shape, size_in_bytes
from shardwright.ops import splits
from shardwright.ops.choices import block_bytes
from shardwright.ops.registry import rule_for
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.rewrite.sharded import require_sharded
from shardwright.spmd.lowering import kernel_region


# This runs after `sw-partition`, which serves indices that stay near their own positions.
@pattern("shuffle_by_columns", INDEXING, group="sw-partial-sums")
def shuffle_by_columns(op: Op, rw: Rewriter) -> None:
    """Shuffle sharded rows while each device holds some columns of all of them.

    Before: `x[order]` or its gradient, with one index for each row, which gathers `x`

    After: an all-to-all to columns, the same indexing of those, and an all-to-all back
    """
    access, x = indexed_access(op), op.operands[0]
    require(len(op.results) == 1 and len(access.indexed_dims) == 1, "it does not index rows")
    [dim], indices = access.indexed_dims, op.operands[1]
    points = math.prod(shape(indices))
    is_shuffle = points == shape(x)[dim] and access.data_shape == shape(x)
    require(is_shuffle and access.sizes[dim] == 1, "it does not have one index for each row")
    require(not captured_values(op), "its body uses values from outside")
    rows = require_sharded(rw, op, x, *list(op.operands)[2:])
    count = shard_count(rows.dims[dim])
    require(count > 1, "the rows are not sharded")
    require(not is_returned_whole(op.result, x, rw.sharding), "the result is wanted whole")
    rule = require(rule_for(op), "it has no rule")

    def given(value: Value) -> Sharding:
        return replicated(rows.mesh, rank(value)) if value == indices else rows

    moves = splits.moved(op, rule.factors(op), given)
    split = require(next(moves, None), "no other dimension has room for the axes of the rows")
    lowering = rule.local(op, given, split, is_stock=False)
    sent = 2 * block_bytes(x, lowering.results[0]) + size_in_bytes(indices)
    require(sent < count * block_bytes(x, rows), "a gather of so few blocks moves no more")
    [made] = kernel_region(rw, lowering, [op.result.type])
    rw.replace(op, rw.constrain(made, rows))
    rw.estimate_shardings()

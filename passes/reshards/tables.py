"""A small sharded table, from which every device reads the same many entries."""

from shardwright.errors import require
from shardwright.ir.indexed_access import indexed_access
from shardwright.ir.mlir import Op
from shardwright.ir.sharding import overlap, replicated
from shardwright.ir.types import rank, size_in_bytes
from shardwright.ops.choices import block_bytes, is_generated
from shardwright.ops.rule import axes_of
from shardwright.passes.reshards.direct import NAME, can_be_sent
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.rewrite.sharded import require_sharded
from shardwright.spmd.lowering import kernel_region
from shardwright.spmd.reshard import reshard

_LEAST_RATIO = 8
"""Of the result to the table. At 2, a step of a small transformer is 6% slower on CPUs."""
_FEW = "its result is not much larger than the table"


@pattern("gather_small_table", "stablehlo.gather", group=NAME)
def gather_small_table(op: Op, rw: Rewriter) -> None:
    """Gather a table whole, where XLA would all-reduce a larger array of its entries.

    Before: `x[i]`, for a sharded `x` and far more indices than entries, which all devices have

    After: `all_gather(x)[i]`
    """
    access = indexed_access(op)
    table = access.operand
    # The whole sizes rule out most gathers, and need no propagation.
    require(_LEAST_RATIO * size_in_bytes(table) <= size_in_bytes(op.result), _FEW)
    start = require_sharded(rw, op, table)
    cut = [dim for dim in access.indexed_dims if start.dims[dim]]
    require(bool(cut) and not is_generated(table), "no sharded dimension is indexed")
    result = rw.sharding(op.result) or replicated(start.mesh, rank(op.result))
    for lying in filter(None, (result, rw.sharding(access.indices))):
        require(not overlap(lying.axes, axes_of(start, cut)), "devices read different entries")
    end = start.with_axes(dict.fromkeys(cut, ()))
    require(_LEAST_RATIO * block_bytes(table, end) <= block_bytes(op.result, result), _FEW)
    require(can_be_sent(table), "the table cannot be sent")
    [op.operands[0]] = kernel_region(rw, reshard(table, start, end), [table.type])
    rw.run.shardings().assume(op.operands[0], end)
    rw.modified(op)

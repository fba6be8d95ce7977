"""A `lax.scan` with `unroll=` along a sharded dimension, as in a TPU's tridiagonal solve.

JAX reshapes the rows to `[trips, unroll]`. Unless the devices divide the trips, Shardy gives that
up, and every device runs the whole sweep.
"""

from shardwright.analysis.carries import Carry, carries
from shardwright.errors import require
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import producer, users
from shardwright.ir.sharding import Sharding, shard_count
from shardwright.ir.types import rank, shape
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.rewrite.sharded import require_sharded

_RESHAPE = "stablehlo.reshape"


@pattern(
    "unrolled_sweep_by_columns", "stablehlo.while", group="sw-whole-axis", exact=False, benefit=0
)
def unrolled_sweep_by_columns(op: Op, rw: Rewriter) -> None:
    """Give each device some columns of all the rows that an unrolled scan reads.

    Before: `scan(f, init, x[1:], unroll=32)` with sharded rows, which gathers `x`

    After: the same scan of `reshard(x[1:], P(None, "d"))`
    """
    stacks = [(each.slot, made) for each in carries(op) if (made := _stacking(each))]
    require(bool(stacks), "it is no unrolled scan")
    moved = {slot: _by_columns(rw, made) for slot, made in stacks}
    require(any(moved.values()), "no rows lose their sharding, or they have no columns to split")
    for slot, made in stacks:
        if (columns := moved[slot]) is not None:
            rows = rw.constrain(made.operands[0], columns)
            op.operands[slot] = rw.reshape(rows, shape(made.result))
    rw.modified(op)
    rw.erase_if_dead([made for _, made in stacks])
    rw.run.changed()


def _stacking(carry: Carry) -> Op | None:
    """The reshape of rows into a stack, if each trip takes a layer and reads it row by row."""
    made = producer(carry.initial, _RESHAPE)
    if made is None or not carry.is_invariant or rank(made.result) < 3:
        return None
    layers = _made_by(carry.current, "stablehlo.dynamic_slice")
    reads = [read for layer in layers for rows in _made_by(layer, _RESHAPE) for read in users(rows)]
    by_rows = all(op.name == "stablehlo.slice" and shape(op.result)[:1] == (1,) for op in reads)
    splits_rows = shape(made.operands[0])[1:] == shape(made.result)[2:]
    return made if splits_rows and len(reads) > 1 and by_rows else None


def _made_by(value: Value, name: str) -> list[Value]:
    return [op.result for op in users(value) if op.name == name]


def _by_columns(rw: Rewriter, stacking: Op) -> Sharding | None:
    x, kept = stacking.operands[0], rw.sharding(stacking.result)
    if not ((given := rw.sharding(x)) and given.dims[0]) or (kept and kept.dims[0]):
        return None
    given = require_sharded(rw, stacking, x)
    for dim in range(1, rank(x)):
        if shape(x)[dim] >= shard_count(axes := given.dims[dim] + given.dims[0]):
            return given.with_axes({0: (), dim: axes})
    return None

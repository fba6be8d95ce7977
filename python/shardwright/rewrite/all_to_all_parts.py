"""Cutting the parts of an all-to-all so that XLA:CPU compiles one kernel for all of them.

XLA sends a slice to each device, and fuses the array's maker into each slice. It compiles equal
kernels only once, but a slice's start is part of its kernel. Behind a barrier it is an argument:

    all_to_all(x, split=1, concat=0)

becomes, with parts of 4 columns,

    parts = [dynamic_slice(x, (0, start)) for start in barrier(-1, 4, 8)]
    all_to_all(concatenate(parts, 0), split=0, concat=0)

A start of -1 is clamped to 0. A true 0 would share an argument with the start of the rows, and so
make a second kernel. Nothing follows the exchange, since XLA would fuse even a reshape with the
concatenation that it ends in, and take several times as long to compile that.
"""

from shardwright.ir.builder import Builder, i64
from shardwright.ir.manual import is_per_device
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import int_attr, producer
from shardwright.ir.types import rank, shape, with_extent
from shardwright.rewrite.run import Run

_FEWEST_PARTS = 3


def share_kernels_of_parts(run: Run) -> None:
    """Where XLA still partitions an array, it would gather it for a slice at an unknown start."""
    builder = Builder()
    for op in [op for name, op in run.named_operations() if name == "stablehlo.all_to_all"]:
        if _has_many_kernels(op) and is_per_device(op, run.module):
            builder.move_before(op)
            op.result.replace_all_uses_with(_exchange_parts(builder, op))
            op.erase()
            run.changed()


def _has_many_kernels(op: Op) -> bool:
    x, count = op.operands[0], int_attr(op, "split_count")
    if len(op.operands) > 1 or count < _FEWEST_PARTS or not all(n > 0 for n in shape(x)):
        return False
    joined = producer(x, "stablehlo.concatenate")
    return joined is None or int_attr(joined, "dimension") != int_attr(op, "split_dimension")


def _exchange_parts(b: Builder, op: Op) -> Value:
    x, count = op.operands[0], int_attr(op, "split_count")
    split, join = int_attr(op, "split_dimension"), int_attr(op, "concat_dimension")
    part = with_extent(shape(x), split, shape(x)[split] // count)
    parts = []
    for index in range(count):
        start = b.barrier(b.index(index * part[split] or -1))
        starts = [start if dim == split else 0 for dim in range(rank(x))]
        parts.append(b.dynamic_slice(x, starts, part))
    exchange = b.clone_like(op, [b.concatenate(parts, join)], [shape(op.result)])
    exchange.attributes["split_dimension"] = i64(join)
    return exchange.result

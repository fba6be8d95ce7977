"""Cutting the parts of an all-to-all so that XLA:CPU compiles one kernel for all of them.

XLA sends a slice to each device, and fuses the array's maker into each slice. It compiles equal
kernels only once, but a slice's start is part of its kernel. Behind a barrier it is an argument:

    all_to_all(x, split=1, concat=0)

becomes, with parts of 4 columns,

    parts = [dynamic_slice(x, (0, start)) for start in barrier(0, 4, 8)]
    merge(all_to_all(stack(parts), split=0, concat=0), into=0)
"""

from collections.abc import Iterable

from shardwright.ir.builder import Builder, i64
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import int_attr, producer
from shardwright.ir.types import rank, shape, with_extent
from shardwright.rewrite.run import Run

_FEWEST_PARTS = 3


def share_kernels_of_parts(run: Run, left_to_xla: Iterable[Op]) -> None:
    """Where XLA still partitions an array, it would gather it for a slice at an unknown start."""
    found = [op for name, op in run.named_operations() if name == "stablehlo.all_to_all"]
    builder, partitioned = Builder(), set(left_to_xla if found else ())
    for op in found:
        if _has_many_kernels(op) and op not in partitioned:
            builder.move_before(op)
            op.result.replace_all_uses_with(_exchange_stacked(builder, op))
            op.erase()
            run.changed()


def _has_many_kernels(op: Op) -> bool:
    x, count = op.operands[0], int_attr(op, "split_count")
    if len(op.operands) > 1 or count < _FEWEST_PARTS or not all(n > 0 for n in shape(x)):
        return False
    joined = producer(x, "stablehlo.concatenate")
    return joined is None or int_attr(joined, "dimension") != int_attr(op, "split_dimension")


def _exchange_stacked(b: Builder, op: Op) -> Value:
    x, count = op.operands[0], int_attr(op, "split_count")
    split, join = int_attr(op, "split_dimension"), int_attr(op, "concat_dimension")
    part = with_extent(shape(x), split, shape(x)[split] // count)
    parts = []
    for index in range(count):
        start = b.barrier(b.index(index * part[split]))
        starts = [start if dim == split else 0 for dim in range(rank(x))]
        parts.append(b.reshape(b.dynamic_slice(x, starts, part), (1, *part)))
    stack = b.concatenate(parts, 0)
    exchange = b.clone_like(op, [stack], [shape(stack)])
    exchange.attributes["split_dimension"] = exchange.attributes["concat_dimension"] = i64(0)
    order = list(range(1, rank(stack)))
    order.insert(join, 0)
    return b.reshape(b.transpose(exchange.result, order), shape(op.result))

"""Reductions whose initial value is not neutral, of arrays that a pass may have put together.

XLA takes every initial value for neutral. It reduces each piece of a concatenation from that
value, and drops the value for a piece of one element. So `reduce(x[:, [5, 0]], 50, max)` would
lose its 50 once the gather has become two slices. A window that covers a block and its halo fares
the same. A barrier hides the pieces.
"""

from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Op, Value, ir
from shardwright.ir.ops import body, producer, walk
from shardwright.rewrite.run import Run
from shardwright.spmd.monoid import monoid_of

_BARRIER = "stablehlo.optimization_barrier"
_STARTING = ("stablehlo.reduce", "stablehlo.reduce_window")


def guard_initial_values(run: Run) -> None:
    builder = Builder()
    for op in walk(run.module.operation):
        if op.name in _STARTING and _is_exposed(op):
            builder.move_before(op)
            x = op.operands[0]
            op.operands[0] = builder.barrier(x)
            run.changed()


def _is_exposed(op: Op) -> bool:
    monoid = monoid_of(body(op))
    if monoid is None or monoid.is_identity(_outside_regions(op.operands[1])):
        return False
    return not producer(op.operands[0], _BARRIER)


def _outside_regions(value: Value) -> Value:
    while producer(value) is None and value.owner.owner.operation.name == "sdy.manual_computation":
        value = value.owner.owner.operands[ir.BlockArgument(value).arg_number]
    return value

"""Reductions whose initial value is not neutral, of arrays that a pass may have put together.

XLA takes every initial value for neutral. It reduces each piece of a concatenation from that
value, and drops the value for a piece of one element. So `reduce(x[:, [5, 0]], 50, max)` would
lose its 50 once the gather has become two slices. A window that covers a block and its halo fares
the same. A barrier hides the pieces.
"""

from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Op, Value, ir
from shardwright.ir.ops import body, producer, walk
from shardwright.ir.types import element_type
from shardwright.ops.window_dims import set_padding, window_dims
from shardwright.rewrite.run import Run
from shardwright.spmd.monoid import Monoid, monoid_of

_BARRIER = "stablehlo.optimization_barrier"
_WINDOW = "stablehlo.reduce_window"
_STARTING = ("stablehlo.reduce", _WINDOW)


def guard_initial_values(run: Run) -> None:
    builder = Builder()
    for op in walk(run.module.operation):
        monoid = monoid_of(body(op)) if op.name in _STARTING else None
        if monoid is None or monoid.is_identity(_outside_regions(op.operands[1])):
            continue
        builder.move_before(op)
        x = _with_neutral_padding(builder, op, monoid) if op.name == _WINDOW else op.operands[0]
        if not producer(x, _BARRIER):
            op.operands[0] = builder.barrier(x)
            run.changed()


def _with_neutral_padding(builder: Builder, op: Op, monoid: Monoid) -> Value:
    """The operand, with the padding that this takes from the window.

    On one device XLA skips the padding, but across devices it fills it with the initial value. So
    the last sum of `reduce_window([2, 3], 10, add, window=2, padding=(0, 1))` is 13 or 23.
    """
    x, windows = op.operands[0], window_dims(op)
    is_padded = [window.low > 0 or window.high > 0 for window in windows]
    # Without its padding and holes, XLA would take a window of one element for a slice.
    is_single = all(window.access.window == 1 for window in windows)
    if not any(is_padded) or is_single or monoid.is_idempotent:
        return x
    if monoid.identity(element_type(x)) is None:
        return x
    pairs = list(zip(windows, is_padded, strict=True))
    set_padding(op, [w._replace(low=0, high=0, dilation=1) if moves else w for w, moves in pairs])
    widths = ((w.low, w.high, w.dilation - 1) if moves else (0, 0, 0) for w, moves in pairs)
    return builder.pad(x, monoid.constant(builder, element_type(x)), *zip(*widths, strict=True))


def _outside_regions(value: Value) -> Value:
    while producer(value) is None and value.owner.owner.operation.name == "sdy.manual_computation":
        value = value.owner.owner.operands[ir.BlockArgument(value).arg_number]
    return value

"""Chains of updates to a float8 array, on which XLA:CPU's compile time is exponential.

An update along a sharded dimension becomes `where(is_mine, update(x), x)`, which reads `x` twice.
XLA fuses a float8 chain of those into one kernel. Jaxlib 0.12 emits `x` anew at each read.
"""

from collections import Counter

from shardwright.ir.builder import Builder
from shardwright.ir.ops import producer
from shardwright.ir.types import element_type
from shardwright.ops.run_time_window import UPDATE
from shardwright.rewrite.run import Run
from shardwright.spmd.bits import is_float8

_HARMLESS_CHAIN = 2


def unchain_float8_updates(run: Run) -> None:
    """Put a barrier before each update of a computed array, in blocks that have several."""
    found = (op for name, op in run.named_operations() if name == UPDATE)
    updates = [op for op in found if is_float8(element_type(op.result))]
    counts, builder = Counter(op.block for op in updates), Builder()
    for op in updates:
        source = producer(op.operands[0])
        is_computed = source is not None and source.name != "stablehlo.optimization_barrier"
        if is_computed and counts[op.block] > _HARMLESS_CHAIN:
            builder.move_before(op)
            op.operands[0] = builder.barrier(op.operands[0])
            run.changed()

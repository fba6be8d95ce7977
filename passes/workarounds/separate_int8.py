"""Keeping 8-bit integer arithmetic out of the kernels in which it would saturate."""

from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Value
from shardwright.ir.ops import producer, users, walk
from shardwright.ir.types import element_type, is_static_tensor, rank
from shardwright.rewrite.registry import NoOptions, module_pass
from shardwright.rewrite.run import Run
from shardwright.xla.known_bugs import SEPARATE_INT8

_BARRIER = "stablehlo.optimization_barrier"
_REDUCTIONS = ("stablehlo.reduce", "stablehlo.reduce_window", "stablehlo.dot_general")


@module_pass(SEPARATE_INT8)
def separate_int8(run: Run, options: NoOptions) -> None:
    """Store 8-bit integers before they are reduced or converted, and after they are reduced.

    On CPUs, XLA fuses a reduction with the arithmetic around it into a library's kernel. There,
    100 + 100 is 127 and not -56, and casts round. The audit runs this pass where it sees such a
    fusion. It has no effect with jaxlib 0.10, which fuses across barriers.

    Before: `(a + b).max(1)` in `int8`

    After: `optimization_barrier(optimization_barrier(a + b).max(1))`
    """
    builder = Builder()
    for op in walk(run.module.operation):
        if op.name in _REDUCTIONS:
            values = [*op.operands, *op.results]
        else:
            values = list(op.operands) if op.name == "stablehlo.convert" else []
        for x in dict.fromkeys(values):
            if _is_int8_array(x) and _store(builder, x):
                run.statistics[SEPARATE_INT8] += 1
                run.changed()


def _is_int8_array(x: Value) -> bool:
    return is_static_tensor(x) and rank(x) > 0 and str(element_type(x)) in ("i8", "ui8")


def _store(builder: Builder, x: Value) -> bool:
    """Put a barrier between `x` and all its users, unless it is stored already."""
    source = producer(x)
    if source is None or any(op.name == _BARRIER for op in (source, *users(x))):
        return False
    builder.move_after(source)
    stored = builder.barrier(x)
    x.replace_all_uses_except(stored, stored.owner.operation)
    return True

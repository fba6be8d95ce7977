"""Moving float8 as integers. XLA:CPU moves it as float16, which changes the bits of a NaN.

A region also cuts and joins arrays that the original leaves alone, as around a loop of no trips.
"""

from collections.abc import Sequence

from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Block, Op, Value
from shardwright.ir.ops import CONTROL_FLOW, blocks_of, operations, use_sites
from shardwright.ir.types import element_type, scalar_type, shape, tensor
from shardwright.spmd.bits import bitcast, is_float8

_MOVES = frozenset(
    f"stablehlo.{name}"
    for name in "concatenate dynamic_slice dynamic_update_slice pad reverse select slice".split()
)


def move_float8_as_bits(block: Block, results: Sequence[Value]) -> list[Value]:
    """Returns what stands for `results`, which no operation uses yet."""
    floats = {}
    for op in operations(block):
        if op.name in _MOVES and is_float8(element_type(op.result)):
            floats[op.result] = _on_bits(op)
        elif op.name in CONTROL_FLOW:
            for inner in blocks_of(op):
                move_float8_as_bits(inner, ())
    return [floats.get(value, value) for value in results]


def _on_bits(op: Op) -> Value:
    b, word = Builder(location=op.location), scalar_type("ui8")
    element, uses = element_type(op.result), use_sites(op.result)
    b.move_before(op)
    for index, x in enumerate(op.operands):
        op.operands[index] = bitcast(b, x, word) if element_type(x) == element else x
    op.result.set_type(tensor(shape(op.result), word))
    b.move_after(op)
    floats = bitcast(b, op.result, element)
    for user, index in uses:
        user.operands[index] = floats
    return floats

"""Sorts. Along a sharded dimension, the axes move to another dimension for a while."""

from collections.abc import Iterator

from shardwright.ir.mlir import Op
from shardwright.ir.ops import has_attr, int_attr
from shardwright.ir.types import shape
from shardwright.ops import splits
from shardwright.ops.factors import PARALLEL
from shardwright.ops.registry import rule
from shardwright.ops.rule import OpRule
from shardwright.spmd.lowering import Given, Lowering

_COMPARISON, _SWAP = 128, 32
"""In vector operations. On a CPU, a step of a sort takes about 4 ns, and 1 ns for each array."""


def sort_arithmetic(arrays: int, extent: int) -> int:
    """For each element of a row."""
    return (_COMPARISON + _SWAP * arrays) * extent.bit_length()


@rule("stablehlo.sort")
class Sort(OpRule):
    seeks_layout = True
    xla_moves_constants = True

    def arithmetic(self, op: Op) -> int:
        dim = int_attr(op, "dimension") if has_attr(op, "dimension") else -1
        return sort_arithmetic(len(op.operands), shape(op.operands[0])[dim])

    def lowerings(self, op: Op, given: Given) -> Iterator[Lowering]:
        """XLA moves the axes too, where there is room for them."""
        factors = self.factors(op)
        in_place = splits.as_given(op, [f for f in factors if f.kind is PARALLEL], given)
        for split in (*splits.moved(op, factors, given), *in_place):
            yield self.without_messages(op, given, split, is_stock=True)

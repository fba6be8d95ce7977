"""`optimization_barrier`, which passes its operands on, all at the same moment."""

from collections.abc import Iterable, Iterator, Sequence

from shardwright.ir.builder import FENCE, Builder
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import has_attr
from shardwright.ir.types import Shape, shape
from shardwright.ops.factors import PARALLEL, Factor, Factors
from shardwright.ops.registry import rule
from shardwright.ops.rule import OpRule
from shardwright.spmd.lowering import Given, Lowering


@rule("stablehlo.optimization_barrier")
class Barrier(OpRule):
    may_beat_xla = False
    has_access = False

    def factors(self, op: Op) -> Factors:
        found = []
        for number, operand in enumerate(op.operands):
            for dim, size in enumerate(shape(operand)):
                dims = tuple(dim if k == number else None for k in range(len(op.operands)))
                found.append(Factor(kind=PARALLEL, size=size, operands=dims, results=dims))
        return tuple(found)

    def build(
        self,
        builder: Builder,
        op: Op,
        operands: Sequence[Value],
        shapes: Sequence[Shape],
        factors: Iterable[Factor],
    ) -> list[Value]:
        if has_attr(op, FENCE):
            return list(operands)
        return super().build(builder, op, operands, shapes, factors)

    def lowerings(self, op: Op, given: Given) -> Iterator[Lowering]:
        split = {
            factor: given(operand).dims[dim]
            for factor in self.factors(op)
            for operand, dim in zip(op.operands, factor.operands, strict=True)
            if dim is not None
        }
        yield self.local(op, given, split, is_stock=True)

"""Operations whose every result element depends on the same element of each operand."""

from collections.abc import Iterator, Sequence

from shardwright.geometry.boxes import identity
from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import ELEMENTWISE
from shardwright.ir.sharding import Sharding
from shardwright.ir.types import Shape, element_type, is_integer, shape
from shardwright.ops.access import Array, Mapped, operands_of
from shardwright.ops.factors import Factors, same_dims
from shardwright.ops.registry import rule
from shardwright.ops.rule import OpRule, Target
from shardwright.ops.scaling import is_mixed_precision, is_tame, keeps_sums
from shardwright.spmd.lowering import Given, Lowering
from shardwright.spmd.monoid import SUM, Monoid


@rule(*ELEMENTWISE)
class Elementwise(OpRule):
    """Most operations are of this kind, so it spells out what the defaults would derive."""

    may_beat_xla = False
    is_self_contained = True

    def factors(self, op: Op) -> Factors:
        return same_dims(op)

    def access(self, op: Op, sharding: Sharding, target: Target) -> Sequence[Array]:
        def emit(builder: Builder, operands: Sequence[Value], box: Shape) -> Value:
            return builder.clone_like(op, operands, [box]).result

        name, operands = op.name, operands_of(op)
        mapped = Mapped(
            name=name,
            shape=shape(op.result),
            element=element_type(op.result),
            operands=operands,
            indices=tuple(identity(len(operand.shape)) for operand in operands),
            emit=emit,
            key=(name, *op.attributes.items()) if len(op.attributes) else name,
            is_commutative=name == "stablehlo.add",
        )
        return [mapped]

    def linear_operands(self, op: Op, index: int, monoid: Monoid) -> tuple[int, ...]:
        name, operands = op.name.removeprefix("stablehlo."), op.operands
        if name == "select":
            return (1, 2)
        if name == monoid.name or (monoid == SUM and name in ("negate", "subtract")):
            return tuple(range(len(operands)))
        if monoid != SUM:
            return ()
        if name == "divide":
            is_exact = not is_integer(element_type(op.result))
            return (0,) if is_exact and is_tame(operands[1], divides=True) else ()
        if name == "multiply":
            return (index,) if is_tame(operands[1 - index]) else ()
        if name != "convert":
            return ()
        passes = keeps_sums(operands[0], op.result) or is_mixed_precision(operands[0], op.result)
        return (0,) if passes else ()

    def lowerings(self, op: Op, given: Given) -> Iterator[Lowering]:
        return iter(())


@rule("stablehlo.bitcast_convert")
class Bitcast(OpRule):
    """Between types of different widths, it adds or removes a last dimension."""

    may_beat_xla = False

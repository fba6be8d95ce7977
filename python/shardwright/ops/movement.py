"""Operations that only put the elements of their operands in other places, all known in advance."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from shardwright.geometry.boxes import AffineAccess, IndexMap, identity
from shardwright.ir.builder import i64_array
from shardwright.ir.mlir import Op
from shardwright.ir.ops import CONSTRAINTS, ints_attr, pad_widths
from shardwright.ir.sharding import Sharding, shard_count
from shardwright.ir.types import rank, shape, with_extent
from shardwright.ops import splits
from shardwright.ops.access import Array, Operand, Patched, indexed, operands_of, padded
from shardwright.ops.factors import SHIFTED, Factor, Factors, is_mapped, same_dims
from shardwright.ops.registry import rule
from shardwright.ops.rule import OpRule, Target
from shardwright.spmd.lowering import Given, Lowering
from shardwright.spmd.monoid import Monoid


class Movement(OpRule):
    rearranges = is_self_contained = True

    def array(self, op: Op) -> Array:
        raise NotImplementedError

    def moved_dims(self, op: Op) -> Iterable[int]:
        return ()

    def factors(self, op: Op) -> Factors:
        return same_dims(op, dict.fromkeys(self.moved_dims(op), SHIFTED))

    def access(self, op: Op, sharding: Sharding, target: Target) -> Sequence[Array]:
        return [self.array(op)]

    def linear_operands(self, op: Op, index: int, monoid: Monoid) -> tuple[int, ...]:
        return tuple(range(len(op.operands)))

    def lowerings(self, op: Op, given: Given) -> Iterator[Lowering]:
        """It may also run as an operand lies, so that a slice is taken before it is sent."""
        for split in splits.as_given(op, [f for f in self.factors(op) if is_mapped(op, f)], given):
            lowering = self.without_messages(op, given, split, is_stock=True)
            is_stock = lowering.results[0] == given(op.result) or self.xla_moves_last(op, given)
            yield replace(lowering, is_stock=is_stock)


class Shift(Movement):
    """It moves the elements of one array, each within its own dimensions."""


def view(op: Op, indices: IndexMap) -> Patched:
    """The first operand, read through `indices`."""
    return indexed(Operand(0, shape(op.operands[0])), shape(op.result), indices)


def resized_dims(before: Sequence[int], after: Sequence[int]) -> list[int]:
    return [dim for dim, (m, n) in enumerate(zip(before, after, strict=True)) if m != n]


def set_entry(op: Op, name: str, dim: int, number: int) -> None:
    """Change one number of an attribute that has one for each dimension."""
    op.attributes[name] = i64_array(with_extent(ints_attr(op, name), dim, number))


@rule(*CONSTRAINTS)
class Constraint(Movement):
    may_beat_xla = False

    def linear_operands(self, op: Op, index: int, monoid: Monoid) -> tuple[int, ...]:
        return (0,) if op.name == "sdy.sharding_constraint" else ()

    def array(self, op: Op) -> Array:
        return view(op, identity(rank(op.result)))


@rule("stablehlo.transpose")
class Transpose(Movement):
    may_beat_xla = False
    factors = OpRule.factors

    def array(self, op: Op) -> Array:
        order = ints_attr(op, "permutation")
        return view(op, tuple(AffineAccess(order.index(dim)) for dim in range(len(order))))


@rule("stablehlo.broadcast_in_dim")
class Broadcast(Movement):
    may_beat_xla = False

    def factors(self, op: Op) -> Factors:
        if not rank(op.operands[0]):
            return same_dims(op)
        return tuple(f for f in OpRule.factors(self, op) if f.results[0] is not None)

    def array(self, op: Op) -> Array:
        pairs = zip(shape(op.operands[0]), ints_attr(op, "broadcast_dimensions"), strict=True)
        after = shape(op.result)
        return view(op, tuple(AffineAccess(to if after[to] == n else None) for n, to in pairs))


@rule("stablehlo.slice")
class Slice(Shift):
    def moved_dims(self, op: Op) -> Iterable[int]:
        return resized_dims(shape(op.operands[0]), shape(op.result))

    def xla_moves_last(self, op: Op, given: Given) -> bool:
        """XLA slices on whichever sharding has more blocks, and on the result's in a tie."""
        before, after = (shard_count(given(x).axes) for x in (op.operands[0], op.result))
        return before > after

    def array(self, op: Op) -> Array:
        steps = ints_attr(op, "strides"), ints_attr(op, "start_indices"), shape(op.result)
        # The stride of a single element means nothing, and would only distort its layout.
        indices = (
            AffineAccess(dim, stride if extent > 1 else 1, start)
            for dim, (stride, start, extent) in enumerate(zip(*steps, strict=True))
        )
        return view(op, tuple(indices))

    def resize(self, op: Op, factors: Iterable[Factor]) -> None:
        for dim in (factor.results[0] or 0 for factor in factors):
            set_entry(op, "limit_indices", dim, shape(op.result)[dim])
            set_entry(op, "strides", dim, 1)


@rule("stablehlo.reverse")
class Reverse(Shift):
    def moved_dims(self, op: Op) -> Iterable[int]:
        return ints_attr(op, "dimensions")

    def array(self, op: Op) -> Array:
        flipped = ints_attr(op, "dimensions")
        indices = (
            AffineAccess(dim, -1, n - 1) if dim in flipped and n > 1 else AffineAccess(dim)
            for dim, n in enumerate(shape(op.result))
        )
        return view(op, tuple(indices))


@rule("stablehlo.pad")
class Pad(Shift):
    def moved_dims(self, op: Op) -> Iterable[int]:
        return [dim for dim, widths in enumerate(pad_widths(op)) if any(widths)]

    def linear_operands(self, op: Op, index: int, monoid: Monoid) -> tuple[int, ...]:
        return (0,) if monoid.is_identity(op.operands[1]) else ()

    def array(self, op: Op) -> Array:
        source, fill = operands_of(op)
        return padded(source, fill, pad_widths(op))

"""What shardwright knows about one family of operations.

A rule lists what is valid. It never chooses, compares costs or builds a region.
"""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from shardwright.geometry.boxes import AffineAccess, IndexMap
from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Op, Value
from shardwright.ir.sharding import Axes, Mesh, Sharding, shard_count
from shardwright.ir.types import Shape, element_type, shape
from shardwright.ops import splits
from shardwright.ops.access import Array, Mapped, operands_of
from shardwright.ops.factors import PARALLEL, Factor, Factors, is_mapped, shardings_of
from shardwright.ops.shardy import shardy_factors
from shardwright.spmd.cost import Machine
from shardwright.spmd.device import Device, Shard
from shardwright.spmd.lowering import Given, Lowering, Need
from shardwright.spmd.monoid import Monoid


@dataclass(frozen=True, kw_only=True)
class Target:
    """What code is being made for."""

    mesh: Mesh
    machine: Machine
    exact: bool


class OpRule:
    """The defaults suit an operation that Shardy describes, and whose attributes name no extent."""

    has_access = True
    """False if it must run once, on whole blocks, even where all its factors are parallel."""
    rearranges = False
    """Whether its results only hold elements of its operands."""
    in_place = False
    """Whether it updates its first operand."""
    may_beat_xla = True
    """False if XLA partitions it as well as we do, so that it is no reason to look for regions."""
    xla_moves_constants = False
    """Whether XLA reshards even an operand that each device could make, such as an iota."""
    is_self_contained = False
    """Whether its lowerings follow from the operation's `structure` and shardings alone."""
    seeks_layout = False
    """Whether it takes whole lines or matrices, so that `sw-layouts` looks for a spare factor."""

    def factors(self, op: Op) -> Factors:
        """Raises `Decline` if nothing is known about this member of the family."""
        return shardy_factors(op)

    def xla_splits(self, op: Op, factor: Factor) -> bool:
        """Whether stock XLA keeps `factor` sharded, where that is valid. If not, it gathers."""
        return True

    def can_map(self, op: Op, given: Given) -> bool:
        """Whether to use `access` on these shardings. If not, `op` runs once, on whole blocks."""
        return self.has_access

    def xla_moves_last(self, op: Op, given: Given) -> bool:
        """Whether XLA may run `op` as its operand lies, and reshard only the result."""
        return True

    def check_target(self, op: Op, given: Given, machine: Machine) -> None:
        """Raises `Decline` where `op` is best left to the compiler for `machine`."""

    def arithmetic(self, op: Op) -> int:
        """Operations for each element of the first result."""
        return 1

    def resize(self, op: Op, factors: Iterable[Factor]) -> None:
        """Update the attributes of `op`, whose values have new extents along parallel `factors`."""

    def build(
        self,
        builder: Builder,
        op: Op,
        operands: Sequence[Value],
        shapes: Sequence[Shape],
        factors: Iterable[Factor],
    ) -> list[Value]:
        """`op` on `operands` that are parts of its own along `factors`."""
        copy = builder.clone_like(op, operands, shapes)
        self.resize(copy, factors)
        return list(copy.results)

    def linear_operands(self, op: Op, index: int, monoid: Monoid) -> tuple[int, ...]:
        """The operands that may be partial results together with operand `index`.

        If those are each combined from parts by `monoid`, so is the result, from `op` of the parts.
        """
        return ()

    def access(self, op: Op, sharding: Sharding, target: Target) -> Sequence[Array]:
        """The results as index arithmetic, if the first has `sharding`."""
        return self.mapped(op, [factor for factor in self.factors(op) if is_mapped(op, factor)])

    def mapped(self, op: Op, factors: Sequence[Factor]) -> list[Mapped]:
        """The results, computed by `build` on any box along the parallel `factors`."""

        def emit(number: int, builder: Builder, operands: Sequence[Value], box: Shape) -> Value:
            shapes = [list(shape(result)) for result in op.results]
            for factor in factors:
                for dims, dim in zip(shapes, factor.results, strict=True):
                    dims[dim or 0] = box[factor.results[number] or 0]
            return self.build(builder, op, operands, list(map(tuple, shapes)), factors)[number]

        return [
            Mapped(
                name=op.name,
                shape=shape(result),
                element=element_type(result),
                operands=operands_of(op),
                indices=_index_maps(op, factors, number),
                emit=functools.partial(emit, number),
                arithmetic=self.arithmetic(op),
                in_place=self.in_place,
            )
            for number, result in enumerate(op.results)
        ]

    def lowerings(self, op: Op, given: Given) -> Iterator[Lowering]:
        """By default: gather what cannot stay sharded, or move its axes to a parallel factor."""
        factors = self.factors(op)
        kept = [f for f in factors if f.kind is PARALLEL and self.xla_splits(op, f)]
        for split in splits.as_given(op, kept, given):
            yield self.without_messages(op, given, split, is_stock=True)
        for split in splits.moved(op, factors, given):
            yield self.without_messages(op, given, split, is_stock=False)

    def without_messages(
        self, op: Op, given: Given, split: splits.Split, *, is_stock: bool
    ) -> Lowering:
        """`local`, but mapped where it can be, so that halos may be fetched ahead of it."""
        lowering = self.local(op, given, split, is_stock=is_stock)
        can_map = self.has_access and all(is_mapped(op, factor) for factor in split)
        return replace(lowering, emit=None) if can_map else lowering

    def local(self, op: Op, given: Given, split: splits.Split, *, is_stock: bool) -> Lowering:
        """Each device runs `op` on its blocks."""
        shardings = shardings_of(op, given(op.results[0]).mesh, split.items())
        count = len(op.operands)

        def emit(device: Device, shards: Sequence[Shard]) -> list[Value]:
            pairs = zip(shardings[count:], op.results, strict=True)
            shapes = [sharding.local_shape(shape(result)) for sharding, result in pairs]
            parallel = [factor for factor in split if factor.kind is PARALLEL]
            return self.build(device.builder, op, [s.block for s in shards], shapes, parallel)

        return Lowering(
            operands=needs_of(op.operands, shardings[:count]),
            results=tuple(shardings[count:]),
            emit=emit,
            is_stock=is_stock,
        )


def needs_of(values: Iterable[Value], shardings: Iterable[Sharding]) -> tuple[Need, ...]:
    return tuple(Need(*pair) for pair in zip(values, shardings, strict=True))


def axes_of(sharding: Sharding, dims: Iterable[int]) -> Axes:
    return tuple(axis for dim in dims for axis in sharding.dims[dim])


def local_arithmetic(rule: OpRule, op: Op, lowering: Lowering) -> int:
    """What the busiest device computes, if the work is shared along every axis in use."""
    shardings = (*(need.sharding for need in lowering.operands), *lowering.results)
    devices = shard_count({axis for sharding in shardings for axis in sharding.axes})
    return rule.arithmetic(op) * math.prod(shape(op.results[0])) // devices


def _index_maps(op: Op, factors: Sequence[Factor], result: int) -> tuple[IndexMap, ...]:
    maps = []
    for number, operand in enumerate(op.operands):
        indices = [AffineAccess(None, window=extent) for extent in shape(operand)]
        for factor in factors:
            if (dim := factor.operands[number]) is not None:
                minor = shape(operand)[dim] // factor.size
                indices[dim] = AffineAccess(factor.results[result], minor, 0, minor)
        maps.append(tuple(indices))
    return tuple(maps)

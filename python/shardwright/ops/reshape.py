"""Reshapes, which move nothing as long as each device's block stays one run of the flat array."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from shardwright.geometry.boxes import AffineAccess
from shardwright.ir.mlir import Op
from shardwright.ir.sharding import Sharding
from shardwright.ir.types import Shape, shape
from shardwright.ops import splits
from shardwright.ops.access import Array
from shardwright.ops.factors import PARALLEL, Factor, Factors
from shardwright.ops.movement import view
from shardwright.ops.registry import rule
from shardwright.ops.rule import OpRule, Target, needs_of
from shardwright.spmd.lowering import Given, Lowering
from shardwright.spmd.monoid import Monoid


@rule("stablehlo.reshape")
class Reshape(OpRule):
    may_beat_xla = False
    is_self_contained = True

    def factors(self, op: Op) -> Factors:
        return _factors(shape(op.operands[0]), shape(op.result))

    def access(self, op: Op, sharding: Sharding, target: Target) -> Sequence[Array]:
        before, after = shape(op.operands[0]), shape(op.result)
        if [n for n in before if n > 1] != [n for n in after if n > 1]:
            return super().access(op, sharding, target)
        kept = iter(dim for dim, n in enumerate(after) if n > 1)
        return [view(op, tuple(AffineAccess(next(kept) if n > 1 else None) for n in before))]

    def linear_operands(self, op: Op, index: int, monoid: Monoid) -> tuple[int, ...]:
        return (0,)

    def lowerings(self, op: Op, given: Given) -> Iterator[Lowering]:
        """Only those that keep the operand as it lies. XLA knows many ways to move one."""
        x, start, end = op.operands[0], given(op.operands[0]), given(op.result)
        for split in splits.as_given(op, self.factors(op), given):
            if (lowering := self.local(op, given, split, is_stock=True)).operands[
                0
            ].sharding == start:
                yield lowering
        runs = _flat_runs(shape(x), start)
        if runs is not None and runs == _flat_runs(shape(op.result), end):
            block = end.local_shape(shape(op.result))
            yield replace(
                self.local(op, given, {}, is_stock=True),
                operands=needs_of([x], [start]),
                results=(end,),
                emit=lambda device, shards: [device.builder.reshape(shards[0].block, block)],
            )


@functools.lru_cache(maxsize=4096)
def _factors(before: Shape, after: Shape) -> Factors:
    """Two dimensions with equally many elements ahead of them share their major part.

    In `[6, 8] -> [4, 12]`, the 6 and the 4 share a factor of 2: the halves of the array.
    Shardy's rule differs between releases, and keeps dimensions of size 1 apart.
    """
    found: dict[int, Factor] = {}
    for dim, extent in enumerate(before):
        ahead = math.prod(before[:dim])
        if fitting := [i for i in range(len(after)) if math.prod(after[:i]) == ahead]:
            to = fitting[0 if extent == 1 else -1]
            size = math.gcd(extent, after[to])
            if size > 1 or (extent == 1 and to not in found):
                found[to] = Factor(kind=PARALLEL, size=size, operands=(dim,), results=(to,))
    return tuple(found.values())


def _flat_runs(whole: Shape, sharding: Sharding) -> list[tuple[int, int, int]] | None:
    """How the devices split the flat array: (elements between shards, shards, devices between).

    On 8 devices, `[64@x]` and `[2@x:(1)2, 32@x:(2)4]` both give `[(8, 8, 1)]`.
    """
    if not sharding.divides(whole):
        return None
    runs: list[tuple[int, int, int]] = []
    for dim, axes in enumerate(sharding.dims):
        span = math.prod(whole[dim:])
        for axis in axes:
            count = axis.size
            if runs and (runs[-1][0], runs[-1][2]) == (span, axis.stride * axis.size):
                count *= runs.pop()[1]
            span //= axis.size
            runs.append((span, count, axis.stride))
    return runs

"""Matrix products."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from shardwright.errors import require
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import ELEMENTWISE, has_attr, producer
from shardwright.ir.sharding import Sharding
from shardwright.ir.types import element_type, rank, shape
from shardwright.ops import splits
from shardwright.ops.access import Array, Mapped
from shardwright.ops.choices import is_generated, reshards
from shardwright.ops.factors import PARALLEL, REDUCTION, Factors
from shardwright.ops.linearity import LinearStep, steps_from
from shardwright.ops.registry import rule
from shardwright.ops.rule import OpRule, Target
from shardwright.ops.scaling import is_tame, keeps_sums
from shardwright.ops.shardy import shardy_factors
from shardwright.spmd.device import Device, Shard, reduction_transfer
from shardwright.spmd.lowering import Given, Lowering
from shardwright.spmd.monoid import SUM, Monoid
from shardwright.spmd.split_reductions import accumulates_narrowly, parts_may_overflow

_KEEP_MATRIX = ELEMENTWISE | {"stablehlo.transpose"}
_NEAR = 4


@rule("stablehlo.dot_general")
class Dot(OpRule):
    may_beat_xla = False
    seeks_layout = True

    def factors(self, op: Op) -> Factors:
        return shardy_factors(op, SUM)

    def access(self, op: Op, sharding: Sharding, target: Target) -> Sequence[Array]:
        """XLA copies the operands of a batched product anyway, so padding them costs nothing."""
        [product] = super().access(op, sharding, target)
        assert isinstance(product, Mapped)
        fuses = target.machine.fuses_products
        is_batched = any(f.kind is PARALLEL and None not in f.operands for f in self.factors(op))
        return [replace(product, fuses=fuses, is_padded=is_batched and not fuses)]

    def arithmetic(self, op: Op) -> int:
        return 2 * math.prod(f.size for f in self.factors(op) if f.kind is REDUCTION)

    def linear_operands(self, op: Op, index: int, monoid: Monoid) -> tuple[int, ...]:
        # An algorithm rounds the operands to a type of its own.
        is_plain = monoid == SUM and not has_attr(op, "algorithm")
        is_linear = is_plain and is_tame(op.operands[1 - index])
        return (index,) if is_linear and keeps_sums(op.operands[index], op.result) else ()

    def lowerings(self, op: Op, given: Given) -> Iterator[Lowering]:
        """XLA's own: sum the products of the blocks, or gather an operand first, as FSDP does."""
        factors = self.factors(op)
        summed = [s for s in splits.as_given(op, factors, given) if any(f.monoid for f in s)]
        sums = [lowering for split in summed for lowering in self._summed(op, given, split)]
        yield from sums
        if any(_can_wait(op, lowering, given) for lowering in sums):
            return
        for split in splits.as_given(op, [f for f in factors if f.kind is PARALLEL], given):
            yield self.local(op, given, split, is_stock=True)

    def _summed(self, op: Op, given: Given, split: splits.Split) -> Iterator[Lowering]:
        local, element = self.local(op, given, split, is_stock=True), element_type(op.result)
        summed = [factor for factor in split if factor.kind is REDUCTION]
        axes = tuple(axis for factor in summed for axis in split[factor])
        [partial], wanted, whole = local.results, given(op.result), shape(op.result)
        has_zero = all(SUM.identity(element_type(v)) is not None for v in (*op.operands, op.result))
        is_narrow = parts_may_overflow(SUM, element) or accumulates_narrowly(op)
        require(has_zero and not is_narrow, f"a part could overflow {element}")

        def summing(dim: int | None) -> Lowering:
            def emit(device: Device, shards: Sequence[Shard]) -> list[Value]:
                # Both sides are masked, since zero times whatever the padding holds may be NaN.
                masked = []
                for side, shard in enumerate(shards):
                    zero = SUM.constant(device.builder, element_type(shard.block))
                    dims = [factor.operands[side] or 0 for factor in summed]
                    masked.append(shard._replace(block=device.fill_padding(shard, dims, zero)))
                assert local.emit is not None
                [part] = local.emit(device, masked)
                if dim is None:
                    return [device.all_reduce(SUM, part, axes)]
                return [device.reduce_scatter(SUM, part, axes, dim)]

            block, scatters = partial.local_shape(whole), dim is not None
            return replace(
                local,
                results=(partial if dim is None else partial.with_axes({dim: wanted.dims[dim]}),),
                transfers=(reduction_transfer(SUM, element, block, axes, scatters),),
                emit=emit,
                exact=SUM.is_exact(element),
            )

        yield summing(None)
        for dim, have in enumerate(partial.dims):
            if wanted.dims[dim] == have + axes and wanted.divides(whole):
                yield summing(dim)


def _can_wait(op: Op, summed: Lowering, given: Given) -> bool:
    """Whether only the all-reduce communicates, and a loop does nothing but accumulate its result.

    One all-reduce after the loop then serves every trip, which no gather of the operands beats.
    """
    if any(reshards(op, summed, given)) or summed.transfers[0].kind != "all-reduce":
        return False
    carry = _carry_after(op.result)
    return carry is not None and carry == _carry_after(carry.outputs[1])


def _carry_after(value: Value) -> LinearStep | None:
    """The carry that `value` ends in, if it has only one use at each of a few linear steps."""
    for _ in range(_NEAR):
        steps = [step for _, _, step in steps_from(value, SUM)]
        if len(steps) != 1 or (step := steps[0]) is None:
            break
        if step.is_carry:
            return step
        [value] = step.outputs
    return None


def is_gram_product(op: Op) -> bool:
    """`x @ x.T` gathers all of `x` if its rows are sharded, and sums little if its columns are."""
    return op.name == "stablehlo.dot_general" and len(set(map(_unscaled, op.operands))) == 1


def _unscaled(value: Value) -> Value:
    """`value` before the transposes and the arithmetic with scalars that lead to it."""
    for _ in range(_NEAR):
        if (op := producer(value)) is None or op.name not in _KEEP_MATRIX:
            break
        arrays = [x for x in op.operands if rank(x) and not is_generated(x)]
        if len(arrays) != 1:
            break
        [value] = arrays
    return value

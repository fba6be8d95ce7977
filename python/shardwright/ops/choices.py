"""All the ways to run one operation on given shardings, and what each costs."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from shardwright.errors import Decline
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import producer
from shardwright.ir.sharding import Sharding, shard_count
from shardwright.ir.types import element_bytes, element_type, rank, shape, size_in_bytes
from shardwright.ops.factors import SHIFTED, is_mapped, shardings_of
from shardwright.ops.registry import named_lowerings_of
from shardwright.ops.rule import OpRule, Target, local_arithmetic, needs_of
from shardwright.spmd.cost import Bandwidths, LocalWork, Transfer
from shardwright.spmd.lowering import Given, Lowering
from shardwright.spmd.repeats import Repeats
from shardwright.spmd.reshard import needs_reshard, reshard

GENERATORS = ("stablehlo.constant", "sdy.constant", "stablehlo.iota")


class Reshard(NamedTuple):
    value: Value
    start: Sharding
    end: Sharding

    @property
    def transfers(self) -> tuple[Transfer, ...]:
        return reshard(*self).transfers


def is_generated(value: Value) -> bool:
    """Shardy copies such a value for each user, so its own sharding says nothing."""
    op = producer(value, *GENERATORS, "stablehlo.broadcast_in_dim")
    return op is not None and (op.name in GENERATORS or rank(op.operands[0]) == 0)


def must_move(value: Value, have: Sharding, want: Sharding) -> bool:
    return have is not want and needs_reshard(shape(value), have, want) and not is_generated(value)


def block_bytes(value: Value, sharding: Sharding) -> int:
    return math.prod(sharding.local_shape(shape(value))) * element_bytes(element_type(value))


def mapped_lowering(op: Op, rule: OpRule, given: Given) -> Lowering | None:
    """`op` by its `access`, if that covers every dimension that is sharded."""
    if not rule.can_map(op, given):
        return None
    wanted, factors = given(op.results[0]), [f for f in rule.factors(op) if is_mapped(op, f)]
    for place, value in enumerate((*op.operands, op.results[0])):
        if any(dims := given(value).dims):
            covered = [factor.dims[place] for factor in factors]
            loose = [dim for dim, axes in enumerate(dims) if axes and dim not in covered]
            if loose and any(shape(value)[dim] > 1 for dim in loose) and not is_generated(value):
                return None
    split = {f: axes for f in factors if (axes := wanted.dims[f.results[0] or 0])}
    shardings, count = shardings_of(op, wanted.mesh, split.items()), len(op.operands)
    is_stock = all(rule.xla_splits(op, factor) for factor in split)
    shifted = [f.results[0] or 0 for f in factors if f.kind is SHIFTED]
    if rule.rearranges and count and shifted:
        # Shardy leaves a slice unsharded where it is too thin to split. The planner fetches it.
        x, have, result = op.operands[0], given(op.operands[0]), shape(op.result)
        thin = {
            d: have.dims[d]
            for d in shifted
            if result[d] < min(shard_count(have.dims[d]), shape(x)[d])
        }
        if thin and not needs_reshard(shape(x), have, shardings[0].with_axes(thin)):
            shardings[0] = have
            is_stock &= rule.xla_moves_last(op, given)
    return Lowering(
        operands=needs_of(op.operands, shardings[:count]),
        results=(wanted, *shardings[count + 1 :]),
        emit=None,
        is_stock=is_stock,
    )


def all_lowerings(op: Op, rule: OpRule, given: Given, links: Bandwidths | None) -> list[Lowering]:
    """The mapped one comes first. If XLA too needs no message for it, the rule adds none."""
    mapped = mapped_lowering(op, rule, given)
    found = [*filter(None, [mapped]), *named_lowerings_of(op, given, links)]
    if mapped is None or not mapped.is_stock or any(reshards(op, mapped, given)):
        with contextlib.suppress(Decline):
            found.extend(rule.lowerings(op, given))
    return found


def looked_through(op: Op, lowering: Lowering) -> list[Value]:
    """The arrays among the operands that `lowering` does without, such as a roll's doubled one."""
    needed = {need.value for need in lowering.operands}
    return [operand for operand in op.operands if operand not in needed and rank(operand)]


def reshards(op: Op, lowering: Lowering, given: Given) -> Iterator[Reshard]:
    """Those that bring the operands to the lowering, and its results to where they are wanted."""
    for need in lowering.operands:
        if must_move(need.value, have := given(need.value), need.sharding):
            yield Reshard(need.value, have, need.sharding)
    for result, sharding in zip(op.results, lowering.results, strict=True):
        if (want := given(result)) is not sharding and needs_reshard(shape(result), sharding, want):
            yield Reshard(result, sharding, want)


def needless_reshards(op: Op, rule: OpRule, lowering: Lowering, given: Given) -> list[Reshard]:
    """Those that XLA adds to `reshards`, if it runs `op` as `lowering` does."""
    generated = (n for n in lowering.operands if rule.xla_moves_constants and is_generated(n.value))
    lying = given(op.results[0])
    moves = (Reshard(need.value, lying, need.sharding) for need in generated if rank(need.value))
    return [moved for moved in moves if needs_reshard(shape(moved.value), *moved[1:])]


class Pricer:
    """Times for a whole call, on a machine that is scaled to the `values` at hand."""

    def __init__(self, target: Target, repeats: Repeats, values: Iterable[Value]) -> None:
        self.machine = target.machine.for_blocks_of(
            max(map(size_in_bytes, values)) // target.mesh.size
        )
        self.repeats = repeats

    def reshard(self, moved: Reshard) -> int:
        sent = reshard(*moved, self.machine.bandwidths).transfers
        # Rounds of permutes cut up a block and join one, as an all-to-all does.
        slabs = [each.bytes for each in sent if each.kind == "collective-permute"]
        packing = LocalWork(copies=2 * sum(slabs) * (len(slabs) > 1))
        once = sum(map(self.machine.price, sent)) + self.machine.price(packing)
        return self.repeats.moves(moved.value) * once

    def lowering(self, op: Op, rule: OpRule, lowering: Lowering) -> int:
        """Without its reshards."""
        written = 0 if rule.in_place else sum(map(block_bytes, op.results, lowering.results))
        work = LocalWork(local_arithmetic(rule, op, lowering), written)
        once = self.machine.price(work) + sum(map(self.machine.price, lowering.transfers))
        once -= sum(map(self.machine.price, lowering.skippable)) // 2
        return once * self.repeats.fresh(op.results[0])

    def alone(self, op: Op, rule: OpRule, lowering: Lowering, given: Given) -> int:
        """With its reshards, as if no other operation shared them."""
        moves = dict.fromkeys(reshards(op, lowering, given))
        return self.lowering(op, rule, lowering) + sum(map(self.reshard, moves))

"""Rolling a sharded dimension by a run-time amount.

JAX spells it as a dynamic slice of the array concatenated with itself.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from shardwright.analysis.carries import initial_if_invariant
from shardwright.analysis.value_numbering import are_equal
from shardwright.errors import require
from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import int_attr, is_constant, producer
from shardwright.ir.sharding import Axes, missing, shard_count
from shardwright.ir.types import element_bytes, element_type, shape, with_extent
from shardwright.ops.registry import named_lowering
from shardwright.ops.rule import needs_of
from shardwright.ops.run_time_window import SLICE
from shardwright.spmd.cost import Transfer
from shardwright.spmd.device import Device, Shard
from shardwright.spmd.index_expr import IndexExpr, clamped_start, window_dim
from shardwright.spmd.lowering import Given, Lowering


@named_lowering("roll_across_shards", SLICE, group="sw-whole-axis", benefit=2)
def roll_across_shards(op: Op, given: Given) -> Iterator[Lowering]:
    """Roll by passing blocks on: once for the remainder, then once for each set bit of the rest.

    Where the result is needed whole, or many rolls share the operand, gather that once instead.

    Before: `dynamic_slice(concatenate([x, x]), [t], [n])`, which gathers both copies

    After: at most `1 + log2(devices)` permutes of one block
    """
    x, dim = require(as_roll(op), "it is not a roll")
    start, sharding = op.operands[1 + dim], given(x)
    require(not is_constant(start), "the amount is a constant")
    axes = require(sharding.dims[dim] or None, "the rolled dimension is not sharded")
    block, scalar = sharding.local_shape(shape(x)), sharding.with_dims(())
    plane = math.prod(block) // block[dim] * element_bytes(element_type(x))
    lengths = [block[dim]] * (1 + len(_distances(axes)))
    lengths += [
        hi - lo for lo, hi, by in _wrapped_parts(shape(x)[dim], axes) if by % shard_count(axes)
    ]
    transfers = tuple(Transfer.over("collective-permute", axes, n * plane) for n in lengths)
    yield Lowering(
        operands=needs_of([x, start], [sharding, scalar]),
        results=(sharding,),
        transfers=transfers,
        skippable=transfers[1 : 1 + len(_distances(axes))],
        emit=lambda device, shards: [_rotated(device, shards[0], shards[1].block, dim)],
    )

    def from_whole(device: Device, shards: Sequence[Shard]) -> list[Value]:
        b, (whole, amount) = device.builder, (shard.block for shard in shards)
        doubled, extent = b.concatenate([whole, whole], dim), shape(x)[dim]
        begin = clamped_start(b, amount, shape(doubled), dim, extent)
        return [window_dim(b, doubled, dim, begin, extent)]

    gathered = sharding.with_axes({dim: ()})
    needs = needs_of([x, start], [gathered, scalar])
    yield Lowering(operands=needs, results=(gathered,), emit=from_whole)


def as_roll(op: Op, *, captures: bool = False) -> tuple[Value, int] | None:
    """The array that `op` rolls, and along which dimension.

    With `captures` it may lie before a loop, where JAX doubles it once for a gradient.
    """
    operand = op.operands[0]
    while captures and (initial := initial_if_invariant(operand)) is not None:
        operand = initial
    double = producer(operand, "stablehlo.concatenate") if op.name == SLICE else None
    if double is None or len(double.operands) != 2 or not are_equal(*double.operands):
        return None
    x = double.operands[0]
    return (x, int_attr(double, "dimension")) if x.type == op.result.type else None


def _distances(axes: Axes) -> list[int]:
    return [1 << bit for bit in range((shard_count(axes) - 1).bit_length())]


def _wrapped_parts(extent: int, axes: Axes) -> list[tuple[int, int, int]]:
    """An uneven split's padding is rolled too, so what wrapped around lies that much further on.

    Each part is a range of a block, and how many devices further that block is.
    """
    if not (gap := missing(extent, axes)):
        return []
    size = (extent + gap) // shard_count(axes)
    distance, rest = divmod(gap, size)
    return [(rest, size, distance), (0, rest, distance + 1)][: 1 + bool(rest)]


def _rotated(device: Device, shard: Shard, start: Value, dim: int) -> Value:
    """This device's block of `x[(arange(n) + start) % n]`."""
    b, block, axes, extent = device.builder, shard.block, shard.sharding.dims[dim], shard.whole[dim]
    count, size = shard_count(axes), shape(block)[dim]

    def ahead(x: Value, distance: int) -> Value:
        pairs = [((number + distance) % count, number) for number in range(count)]
        return device.permute(x, axes, pairs) if distance % count else x

    amount = clamped_start(b, start, with_extent(shard.whole, dim, 2 * extent), dim, extent)
    rolled = window_dim(b, b.concatenate([block, ahead(block, 1)], dim), dim, amount % size, size)
    blocks = amount // size % count
    for distance in _distances(axes):
        rolled = _only_if(b, blocks // distance % 2, rolled, partial(ahead, distance=distance))
    if not (wrapped := _wrapped_parts(extent, axes)):
        return rolled
    parts = [ahead(b.slice_dim(rolled, dim, lo, hi), by) for lo, hi, by in wrapped]
    direct = (device.first_index(shard, dim) + amount).along(shape(block), dim) < extent
    return b.select(direct, rolled, b.concatenate(parts, dim))


def _only_if(builder: Builder, bit: IndexExpr, x: Value, change: Callable[[Value], Value]) -> Value:
    """`change(x)` if `bit` is 1, else `x`. All devices agree, so it may hold a collective."""
    op = builder.create("stablehlo.if", [bit >= 1], [x.type], regions=2)
    for region in (0, 1):
        with builder.inside(builder.add_block(op, [], region)):
            builder.create("stablehlo.return", [x if region else change(x)], [])
    return op.result

"""An array cut into long parts along a sharded dimension, as the gradient of a concatenation is."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shardwright.errors import require
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import CONSTRAINTS, ELEMENTWISE, operations, users
from shardwright.ir.sharding import shard_count
from shardwright.ir.strided_boxes import as_slice
from shardwright.ir.types import shape
from shardwright.ops.movement import resized_dims
from shardwright.passes.reshards.direct import can_be_sent
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.rewrite.sharded import require_sharded
from shardwright.spmd.device import Device, Shard
from shardwright.spmd.fixed_order import in_fixed_order
from shardwright.spmd.lowering import kernel_region

_AT_REST = {"func.return", *CONSTRAINTS} | {
    f"stablehlo.{name}" for name in ("dot_general", "return", "while")
}
_MOST_FOLLOWERS = 64


@pattern("split_across_shards", "stablehlo.slice", group="sw-whole-axis")
def split_across_shards(op: Op, rw: Rewriter) -> None:
    """Send the parts of a split in the same messages, so that each element travels once.

    Before: `a, b = split(x, 2)` along a sharded dimension, where XLA moves each half on its own

    After: two `collective_permute`s, which bring each device its block of `a` and of `b`
    """
    x, cut = op.operands[0], resized_dims(shape(op.operands[0]), shape(op.result))
    require(len(cut) == 1 and can_be_sent(x), "it does not cut exactly one dimension")
    [dim], whole = cut, shape(x)

    def rows(part: Op) -> range:
        return as_slice(part.result)[1][dim]

    def is_part(user: Op) -> bool:
        is_sibling = user.name == op.name and user.block == op.block and not rw.run.is_frozen(user)
        is_along = is_sibling and resized_dims(whole, shape(user.result)) == cut
        return is_along and rows(user).step == 1 and 0 < 4 * len(rows(user)) <= 3 * whole[dim]

    require(rows(op).start == 0 and is_part(op), "it is not the first part of a split")
    moves_on = "a part is moved again, which the partitioner plans as a whole"
    require(_come_to_rest([op]), moves_on)  # a stencil ends here, before its many slices are read
    parts = sorted(filter(is_part, users(x)), key=lambda part: rows(part).start)
    starts, stops = ([getattr(rows(part), end) for part in parts] for end in ("start", "stop"))
    is_split = [0, *stops] == [*starts, whole[dim]]
    require(is_split, "it is not one of several long parts that make up its operand")
    require(_come_to_rest(parts), moves_on)
    sharding = require_sharded(rw, op, x)
    devices = shard_count(sharding.dims[dim])
    require(devices > 1, "the dimension is not sharded")
    require(all(rw.sharding(part.result) == sharding for part in parts), "a part lies otherwise")
    sizes = [-(-len(rows(part)) // devices) for part in parts]
    require(sum(sizes) * devices == whole[dim], "the devices do not divide its parts")

    runs = [
        (0, start + number * size, size)
        for number in range(devices)
        for start, size in zip(starts, sizes, strict=True)
    ]
    dealt = in_fixed_order(x, sharding, dim, [(x, True)], np.array(runs), rivals_shifts=False)

    def emit(device: Device, shards: Sequence[Shard]) -> list[Value]:
        assert dealt.emit is not None
        [block], b = dealt.emit(device, shards), device.builder
        bounds = zip(starts, stops, strict=True)
        return [b.slice_dim(block, dim, lo // devices, hi // devices) for lo, hi in bounds]

    rw.move_before(next(each for each in operations(op.block) if each in parts))
    lowering = replace(dealt, results=(sharding,) * len(parts), emit=emit)
    made = kernel_region(rw, lowering, [part.result.type for part in parts])
    for part, new in zip(parts, made, strict=True):
        rw.replace(part, new)


def _come_to_rest(parts: Sequence[Op]) -> bool:
    """Whether the parts, or what is made of them element by element, are wanted in even blocks.

    The halves of a roll are not: they are joined again, and each travels only once as it is.
    """
    found = list(parts)
    for op in found:
        for user in users(op.result):
            if user.name in ELEMENTWISE and len(found) < _MOST_FOLLOWERS:
                found += [user] * (user not in found)
            elif user.name not in _AT_REST:
                return False
    return True

"""A sharded vector that holds a few fields, as the state of an ODE solver does.

On 8 devices, no sharding of `y.reshape(3, n, n)` has the blocks of `y`, and so XLA gathers it. The
devices should share each field instead, as in `[3, n@8, n]`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shardwright.errors import require
from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Op, Value
from shardwright.ir.sharding import Sharding, shard_count, split_along
from shardwright.ir.types import element_type, rank, shape
from shardwright.passes.reshards.direct import NAME, can_be_sent
from shardwright.passes.unflatten.parts import Parts
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.rewrite.sharded import require_sharded
from shardwright.spmd.bits import is_float8, on_bits
from shardwright.spmd.device import Device, Shard
from shardwright.spmd.fixed_order import in_fixed_order
from shardwright.spmd.lowering import Need, kernel_region

_FEW = 4
"""Fields for each device. More are rows, for `reshape_uneven_rows`."""
_MOST_RUNS = 1 << 14
"""Each device's share of each field is an entry in a table."""


class Fields(NamedTuple):
    parts: Parts
    vector: Sharding

    def placed(self, b: Builder, x: Value, parts: Parts, *, is_flat: bool) -> Value:
        """`x`, with the axes of the vector on its flat dimension, or on each of its fields."""
        if (parts.extents, parts.shards) != (self.parts.extents, self.parts.shards):
            return x
        dim = parts.dim if is_flat else parts.dim + 1
        lying = split_along(self.vector.mesh, rank(x), dim, self.vector.axes)
        return b.constrain(x, lying, closed=False)


def fields_of(rw: Rewriter, grid: Value, flat: Value) -> Fields | None:
    """For the two sides of a reshape. None also if `grid` has a sharding of that kind already."""
    vector = rw.sharding(flat) if rank(flat) == 1 < rank(grid) else None
    if vector is None or not vector.axes or vector.unreduced:
        return None
    own, (count, *field), shards = rw.sharding(grid), shape(grid), shard_count(vector.axes)
    if own is not None and shard_count(own.axes) >= shards and not own.dims[0]:
        return None
    if not 1 < count < _FEW * shards or count % shards == 0 or field[0] % shards:
        return None
    return Fields(Parts(0, shape(grid), (1, shards, *[1] * len(field[1:]))), vector)


@pattern("reshape_fields", "stablehlo.reshape", group=NAME)
def reshape_fields(op: Op, rw: Rewriter) -> None:
    """Send each element once, between a sharded vector and the sharded fields that make it up.

    Before: `f32[3, 64@8].ravel()`, wanted as `f32[192@8]`, for which XLA gathers it

    After: three `collective_permute`s, each with a third of a block
    """
    x, other = op.operands[0], "it is not between a sharded vector and its sharded fields"
    flat, grid = sorted((x, op.result), key=rank)
    added = rank(grid) - rank(flat)
    dim = next((dim for dim, n in enumerate(shape(flat)) if n != shape(grid)[dim]), -1)
    is_merge = shape(flat)[dim + 1 :] == shape(grid)[dim + 1 + added :]
    require(added > 0 and dim >= 0 and is_merge and can_be_sent(x), other)
    vector = require_sharded(rw, op, flat)
    axes, count = vector.dims[dim], shape(grid)[dim]
    shared = ((), axes, *[()] * (added - 1))
    fields = vector.with_dims((*vector.dims[:dim], *shared, *vector.dims[dim + 1 :]))
    require(bool(axes) and rw.sharding(grid) == fields, other)
    devices = shard_count(axes)
    require(count % devices != 0, "XLA needs only one all-to-all")
    require(shape(grid)[dim + 1] % devices == 0, "the devices do not divide a field")
    require(count * devices <= _MOST_RUNS, "it has too many fields")

    # With 3 fields on 2 devices, the shares 0 1 2 | 3 4 5 become 0 2 4 | 1 3 5, or the reverse.
    share, table = shape(flat)[dim] // (count * devices), (count, devices)
    order = np.arange(count * devices).reshape(table if x == flat else table[::-1]).T.ravel()
    runs = np.stack([0 * order, order * share, np.full_like(order, share)], 1)
    dealt = in_fixed_order(flat, vector, dim, [(flat, True)], runs, rivals_shifts=False)
    start, end = (vector, fields) if x == flat else (fields, vector)

    def emit(device: Device, shards: Sequence[Shard]) -> list[Value]:
        def deal(block: Value) -> Value:
            assert dealt.emit is not None
            return dealt.emit(device, [Shard(block, vector, shape(flat))])[0]

        b = device.builder
        own = b.reshape(shards[0].block, vector.local_shape(shape(flat)))
        block = on_bits(b, own, deal) if is_float8(element_type(own)) else deal(own)
        return [b.reshape(block, end.local_shape(shape(op.result)))]

    lowering = replace(dealt, operands=(Need(value=x, sharding=start),), results=(end,), emit=emit)
    rw.replace(op, *kernel_region(rw, lowering, [op.result.type]))

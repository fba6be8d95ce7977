"""A sharded vector that holds a few fields, as the state of an ODE solver does.

On 8 devices, no sharding of `y.reshape(3, n, n)` has the blocks of `y`, and so XLA gathers it. The
devices should share each field instead, as in `[3, n@8, n]`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shardwright.errors import require
from shardwright.geometry.boxes import ceil_div
from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Op, Value
from shardwright.ir.sharding import Axes, Mesh, shard_count, split_along
from shardwright.ir.types import element_type, rank, shape, size_in_bytes, with_extent
from shardwright.passes.reshards.direct import NAME, can_be_sent
from shardwright.passes.unflatten.parts import Parts
from shardwright.passes.unflatten.uneven_rows import MOST_GROWTH
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.rewrite.sharded import require_sharded
from shardwright.spmd.bits import is_float8, on_bits
from shardwright.spmd.device import Device, Shard
from shardwright.spmd.fixed_order import in_fixed_order
from shardwright.spmd.lowering import Need, kernel_region

_FEW = 4
"""Fields for each device. More are rows, of which each device takes some."""
_MOST_RUNS = 1 << 14
"""Each device's share of each field is an entry in a table."""


class Fields(NamedTuple):
    """How a vector should be held: each field split over its axes, or else each device's rows."""

    parts: Parts
    mesh: Mesh
    axes: Axes
    toll: float
    """What a conversion costs, with a message for each field, as a share of XLA's reshape."""

    def placed(self, b: Builder, x: Value, parts: Parts, *, is_flat: bool) -> Value:
        """`x`, with the axes on its flat dimension, or on the part that is to have them."""
        if (parts.extents, parts.shards) != (self.parts.extents, self.parts.shards):
            return x
        dim = parts.dim + (0 if is_flat else parts.shards.index(shard_count(self.axes)))
        return b.constrain(x, split_along(self.mesh, rank(x), dim, self.axes), closed=False)


def fields_of(rw: Rewriter, grid: Value, flat: Value) -> Fields | None:
    """For the two sides of a reshape, unless Shardy gives `grid` a good sharding by itself."""
    added = rank(grid) - rank(flat)
    if added < 1 or not rank(flat) or shape(flat)[1:] != shape(grid)[1 + added :]:
        return None
    vector, extents = rw.sharding(flat), shape(grid)[: 1 + added]
    if vector is None or not vector.dims[0] or vector.unreduced or extents[0] == 1:
        return None
    count, shards, own = extents[0], shard_count(vector.dims[0]), rw.sharding(grid)
    kept = [shard_count(axes) for axes in own.dims[: 1 + added]] if own else [1]
    is_gathered = math.prod(kept) < shards
    # In [2@2, n@4] nothing is gathered, but fields that act on each other lie far apart.
    if count % shards == 0 or not (is_gathered or (rank(flat) == 1 and 1 < kept[0] < shards)):
        return None
    part = next((part for part, extent in enumerate(extents) if extent % shards == 0), 0)
    if part and count < _FEW * shards:
        link = rw.run.machine.link
        waiting = 2 * count * link.latency * link.bandwidth / 1000 / size_in_bytes(flat)
        toll = min(2 * math.prod(kept) / shards + waiting, 1) if is_gathered else 1
    elif ceil_div(count, shards) * shards <= MOST_GROWTH * count:
        part, toll = 0, 1
    else:
        return None
    parts = Parts(0, extents, with_extent((1,) * len(extents), part, shards))
    return Fields(parts, vector.mesh, vector.dims[0], toll)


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
    axes, fields = vector.dims[dim], require(rw.sharding(grid), other)
    at = require(
        next((at for at in range(dim + 1, dim + 1 + added) if fields.dims[at]), None), other
    )
    shared = [axes * (place == at) for place in range(dim, dim + 1 + added)]
    require(
        fields == vector.with_dims((*vector.dims[:dim], *shared, *vector.dims[dim + 1 :])), other
    )
    devices, count = shard_count(axes), math.prod(shape(grid)[dim:at])
    require(shape(grid)[dim] % devices != 0, "XLA needs only one all-to-all")
    require(shape(grid)[at] % devices == 0, "the devices do not divide a field")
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

"""A sharded vector that holds a few fields, as the state of an ODE solver does.

On 8 devices, no sharding of `y.reshape(3, n, n)` has the blocks of `y`, and so XLA gathers it. The
devices should share each field instead, as in `[3, n@8, n]`.
"""

import math
from typing import NamedTuple

from shardwright.geometry.boxes import ceil_div
from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Value
from shardwright.ir.sharding import Axes, Mesh, shard_count, split_along
from shardwright.ir.types import rank, shape, size_in_bytes, with_extent
from shardwright.passes.unflatten.parts import Parts
from shardwright.passes.unflatten.uneven_rows import MOST_GROWTH
from shardwright.rewrite.rewriter import Rewriter

_FEW = 4
"""Fields for each device. More are rows, of which each device takes some."""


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

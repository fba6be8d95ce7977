"""A reshape between a sharded vector and a stack of fields, each of which is sharded."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shardwright.errors import require
from shardwright.ir.mlir import Op, Value
from shardwright.ir.sharding import shard_count
from shardwright.ir.types import element_type, rank, shape
from shardwright.passes.reshards.direct import NAME, can_be_sent
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.rewrite.sharded import require_sharded
from shardwright.spmd.bits import is_float8, on_bits
from shardwright.spmd.device import Device, Shard
from shardwright.spmd.fixed_order import in_fixed_order
from shardwright.spmd.lowering import Need, kernel_region

_MOST_RUNS = 1 << 14
"""Each device's share of each field is an entry in a table."""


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
    parts = range(dim, dim + 1 + added)
    at = require(next((at for at in parts[1:] if fields.dims[at]), None), other)
    lying = (*vector.dims[:dim], *(axes * (k == at) for k in parts), *vector.dims[dim + 1 :])
    require(fields == vector.with_dims(lying), other)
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

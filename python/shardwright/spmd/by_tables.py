"""Messages whose rows each device packs by its own line of a table."""

from collections.abc import Sequence

import numpy as np

from shardwright.geometry.row_tables import Message, Table
from shardwright.ir.indexed_access import take_along
from shardwright.ir.mlir import Value
from shardwright.ir.sharding import Axes
from shardwright.spmd.cost import Transfer
from shardwright.spmd.device import Device


def own_line(device: Device, axes: Axes, table: Table) -> Value:
    """This device's index of the first dimension of `table`."""
    b, rest = device.builder, table.shape[1:]
    starts = [device.shard_index(axes), *[0] * len(rest)]
    return b.reshape(b.dynamic_slice(b.constant(table.astype(np.int32)), starts, [1, *rest]), rest)


def with_received(
    device: Device, axes: Axes, own: Value, dim: int, messages: Sequence[Message]
) -> Value:
    """`own`, followed along `dim` by what each message brings."""
    b, parts = device.builder, [own]
    for pairs, packing in messages:
        sent = take_along(b, own, own_line(device, axes, packing), dim)
        parts.append(_send(device, axes, sent, dim, pairs))
    return b.concatenate(parts, dim)


def sent_back(device: Device, axes: Axes, x: Value, dim: int, messages: Sequence[Message]) -> Value:
    """Each message's part of `x` goes the other way, and arrives in the order of its packing."""
    b, parts, end = device.builder, [], 0
    for pairs, packing in messages:
        part = b.slice_dim(x, dim, end, end := end + packing.shape[1])
        parts.append(_send(device, axes, part, dim, pairs and [pair[::-1] for pair in pairs]))
    return b.concatenate(parts, dim)


def transfers_of(axes: Axes, messages: Sequence[Message], row_bytes: int) -> tuple[Transfer, ...]:
    return tuple(
        Transfer.over(
            "collective-permute" if pairs else "all-to-all", axes, row_bytes * packing.shape[1]
        )
        for pairs, packing in messages
    )


def _send(
    device: Device, axes: Axes, x: Value, dim: int, pairs: Sequence[tuple[int, int]] | None
) -> Value:
    return device.permute(x, axes, pairs) if pairs else device.all_to_all(x, axes, dim, dim)

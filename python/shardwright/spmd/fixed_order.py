"""Putting the rows of sharded arrays in an order that is known in advance, each sent once."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardwright.errors import require
from shardwright.geometry.boxes import replaced, whole
from shardwright.geometry.deliveries import Piece
from shardwright.geometry.row_tables import Source, Table, Tables, tiles_of
from shardwright.ir.indexed_access import take_along
from shardwright.ir.mlir import Value
from shardwright.ir.sharding import Axes, Sharding, shard_count
from shardwright.ir.types import Shape, element_bytes, element_type, shape, with_extent
from shardwright.spmd.bits import is_float8
from shardwright.spmd.by_tables import own_line, transfers_of, with_received
from shardwright.spmd.cost import Transfer
from shardwright.spmd.delivery import MOST_ROUNDS, Delivery, plan_delivery
from shardwright.spmd.device import Device, Shard
from shardwright.spmd.lowering import Lowering, Need
from shardwright.spmd.moves import MESSAGES_PER_BLOCK, block_size

_MOST_BLOCKS = 3
"""The room that all messages together may take, where parcels differ in size."""


@dataclass(frozen=True, eq=False)
class _ByTables:
    """Like a `Delivery`, for parcels that are many stretches of `tile` rows along `dim`."""

    axes: Axes
    block: Shape
    dim: int
    tile: int
    tables: Tables

    def transfers(self, element_size: int) -> tuple[Transfer, ...]:
        size = element_size * math.prod(with_extent(self.block, self.dim, self.tile))
        return transfers_of(self.axes, self.tables.messages, size)

    def emit(self, device: Device, sources: Sequence[Value]) -> Value:
        b, dim = device.builder, self.dim

        def tiled(x: Value) -> Value:
            dims = shape(x)
            return b.reshape(x, (*dims[:dim], dims[dim] // self.tile, self.tile, *dims[dim + 1 :]))

        own = b.concatenate(list(map(tiled, sources)), dim)
        held = with_received(device, self.axes, own, dim, self.tables.messages)
        order = own_line(device, self.axes, self.tables.unpacking)
        return b.reshape(take_along(b, held, order, dim), self.block)


def in_fixed_order(
    result: Value,
    wanted: Sharding,
    dim: int,
    sources: Sequence[tuple[Value, bool]],
    runs: Table,
    rivals_shifts: bool,
) -> Lowering:
    """`result` is made of `runs` along `dim`: each a source's number, a first row and a length.

    A source is split along `dim` as the result is, or else whole. With `rivals_shifts`, this
    declines unless it beats one message for each distance between devices.
    """
    axes, block = wanted.dims[dim], wanted.local_shape(shape(result))
    extents = tuple((shape(x)[dim], is_split) for x, is_split in sources)
    plan = _plan(axes, block, dim, extents, runs.astype(np.int64).tobytes(), rivals_shifts)
    plan = require(plan, "sending its rows straight to their places gains nothing")
    element = element_type(result)
    if isinstance(plan, Delivery) and is_float8(element):
        require(len(plan.rounds) > 1, "it only permutes whole blocks of 8-bit floats")

    def emit(device: Device, shards: Sequence[Shard]) -> list[Value]:
        return [plan.emit(device, [shard.block for shard in shards])]

    unsplit = wanted.without(axes)
    return Lowering(
        operands=tuple(Need(value=x, sharding=wanted if own else unsplit) for x, own in sources),
        results=(wanted,),
        transfers=plan.transfers(element_bytes(element)),
        emit=emit,
    )


@functools.lru_cache(maxsize=64)
def _plan(
    axes: Axes,
    block: Shape,
    dim: int,
    extents: tuple[tuple[int, bool], ...],
    packed_runs: bytes,
    rivals_shifts: bool,
) -> Delivery | _ByTables | None:
    """Boxes come first among equals, since they are copied without a table."""
    runs, devices = np.frombuffer(packed_runs, np.int64).reshape(-1, 3), shard_count(axes)
    sources = [Source(block_size(n, axes) if is_split else n, is_split) for n, is_split in extents]
    tiles = tiles_of(runs, sources, block[dim], devices)
    if tiles is None or not (shifts := tiles.shifts()):
        return None
    row = math.prod(block) // block[dim]
    found = (tiles.in_rounds(MOST_ROUNDS), tiles.at_once(_MOST_BLOCKS * tiles.wanted))
    plans: list[Delivery | _ByTables | None] = [
        _in_boxes(axes, block, dim, extents, runs),
        *(each and _ByTables(axes, block, dim, tiles.rows, each) for each in found),
    ]

    def lengths(plan: Delivery | _ByTables) -> list[int]:
        return [transfer.bytes // row for transfer in plan.transfers(1)]

    def price(sent: Sequence[int]) -> int:
        return MESSAGES_PER_BLOCK * sum(sent) + len(sent) * block[dim]

    # An array that is repeated may be less to gather than its copies are to send.
    room = min(_MOST_BLOCKS * block[dim], sum(n for n, is_split in extents if is_split) - 1)
    fitting = (plan for plan in plans if plan and sum(lengths(plan)) <= room)
    best = min(fitting, key=lambda plan: price(lengths(plan)), default=None)
    if best and rivals_shifts and price(lengths(best)) >= price([n * tiles.rows for n in shifts]):
        return None
    return best


def _in_boxes(
    axes: Axes, block: Shape, dim: int, extents: Sequence[tuple[int, bool]], runs: Table
) -> Delivery | None:
    if len(runs) > MOST_ROUNDS * shard_count(axes):
        return None
    pieces, at, nowhere = [], 0, ((),) * len(block)
    for source, first, length in runs.tolist():
        box = replaced(whole(block), dim, (at, at := at + length))
        pieces.append(Piece(box, source, with_extent((0,) * len(block), dim, first)))
    split = replaced(nowhere, dim, axes)
    arrays = [(with_extent(block, dim, n), split if own else nowhere) for n, own in extents]
    return plan_delivery(axes, pieces, arrays, (with_extent(block, dim, at), split))

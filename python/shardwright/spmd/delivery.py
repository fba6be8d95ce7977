"""Sending boxes of sharded arrays straight to the devices that want them, each element once."""

import functools
import math
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np

from shardwright.geometry.deliveries import Grid, Parcel, Piece, Round, schedule
from shardwright.ir.mlir import Value
from shardwright.ir.sharding import Axes, shard_count
from shardwright.ir.types import Shape, element_type, shape
from shardwright.spmd.cost import Transfer
from shardwright.spmd.device import Device
from shardwright.spmd.index_expr import IndexExpr

MOST_ROUNDS = 16
"""Each is a message, and some dozen operations to compile."""
_MOST_CHOICES = 4
"""A slot that picks its slab reads every slab that it may be given."""


@dataclass(frozen=True)
class Delivery:
    """Rounds of `collective_permute` among the devices along `axes`, which fill a `block`."""

    axes: Axes
    block: Shape
    rounds: tuple[Round, ...]

    def transfers(self, element_size: int) -> tuple[Transfer, ...]:
        sent = (math.prod(each.slab) * element_size for each in self.rounds if each.is_remote)
        return tuple(Transfer.over("collective-permute", self.axes, size) for size in sent)

    def emit(self, device: Device, sources: Sequence[Value]) -> Value:
        """The block of the result, given the blocks of the sources."""
        return _Courier(device, self, sources).result()


def plan_delivery(
    axes: Axes,
    pieces: Sequence[Piece],
    sources: Sequence[tuple[Shape, Sequence[Axes]]],
    result: tuple[Shape, Sequence[Axes]],
) -> Delivery | None:
    """Each array is a shape, and the axes that split each dimension. None if it takes too long."""
    grids = tuple(_grid(axes, whole, tuple(dims)) for whole, dims in (*sources, result))
    rounds = schedule(tuple(pieces), grids[:-1], grids[-1], MOST_ROUNDS)
    return None if rounds is None else Delivery(axes, grids[-1].block, rounds)


@functools.lru_cache(maxsize=256)
def _grid(axes: Axes, whole: Shape, dims: tuple[Axes, ...]) -> Grid:
    positions = np.indices([axis.size for axis in axes]).reshape(len(axes), shard_count(axes))
    block, corners = [], []
    for extent, split in zip(whole, dims, strict=True):
        shard = np.zeros(shard_count(axes), np.int64)
        for axis in split:
            shard = shard * axis.size + positions[axes.index(axis)]
        block.append(-(-extent // shard_count(split)))
        corners.append((shard * block[-1]).tolist())
    return Grid(tuple(block), tuple(zip(*corners, strict=True)))


_Slot = dict[int, int]
"""For each device, the round that fills one part of its block."""


def _slots(delivery: Delivery) -> tuple[int, list[_Slot]] | None:
    """If every block is a row of whole slabs: the dimension of that row, and its slots."""
    block, sizes = delivery.block, {p.size for each in delivery.rounds for p in each.parcels}
    cut = [(dim, size[dim]) for size in sizes for dim, n in enumerate(block) if size[dim] != n]
    if len(sizes) != 1 or len(cut) != 1:
        return None
    [(dim, step)] = cut
    slots = defaultdict[int, _Slot](dict)
    for turn, each in enumerate(delivery.rounds):
        for parcel in each.parcels:
            slots[parcel.target[dim]][parcel.receiver] = turn
    row = [slots[at] for at in range(0, block[dim], step)]
    is_full = all(len(slot) == shard_count(delivery.axes) for slot in row)
    is_simple = all(len(set(slot.values())) <= _MOST_CHOICES for slot in row)
    return (dim, row) if is_full and is_simple else None


class _Courier:
    """All devices run one program, so each looks its offsets up in tables.

    A parcel lies at the start of its round's slab. Where it is smaller, the rest is masked.
    """

    def __init__(self, device: Device, delivery: Delivery, sources: Sequence[Value]) -> None:
        self._device, self._delivery, self._sources = device, delivery, sources
        self._count = shard_count(delivery.axes)
        self._me = device.shard_index(delivery.axes)
        self._tables: dict[tuple[int, ...], Value] = {}

    def result(self) -> Value:
        b, delivery = self._device.builder, self._delivery
        if found := _slots(delivery):
            return self._joined(*found)
        room = delivery.block
        for each in delivery.rounds:
            room = _reach(room, [parcel.target for parcel in each.parcels], each.slab)
        block = b.full(room, 0, element_type(self._sources[0]))
        for each in delivery.rounds:
            block = self._unpacked(each, self._received(each), block)
        return b.slice(block, [0] * len(room), delivery.block)

    def _joined(self, dim: int, slots: Sequence[_Slot]) -> Value:
        """Where XLA fuses updates into their reader, it tests the index of every element."""
        b, slabs = self._device.builder, list(map(self._received, self._delivery.rounds))
        parts = []
        for slot in slots:
            first, *others = sorted(set(slot.values()))
            part = slabs[first]
            for turn in others:
                takers = [device for device, own in slot.items() if own == turn]
                part = b.select(self._is_among(takers), slabs[turn], part)
            parts.append(part)
        return b.concatenate(parts, dim)

    def _received(self, turn: Round) -> Value:
        slab = self._packed(turn)
        pairs = [(parcel.sender, parcel.receiver) for parcel in turn.parcels]
        return self._device.permute(slab, self._delivery.axes, pairs) if turn.is_remote else slab

    def _packed(self, turn: Round) -> Value:
        b, slab = self._device.builder, None
        for source in sorted({parcel.source for parcel in turn.parcels}):
            starts = {p.sender: p.start for p in turn.parcels if p.source == source}
            x = self._sources[source]
            for dim, extent in enumerate(_reach(shape(x), list(starts.values()), turn.slab)):
                x = b.pad_dim(x, dim, 0, extent - shape(x)[dim])
            cut = b.dynamic_slice(x, self._points(starts), turn.slab)
            if slab is not None:
                cut = b.select(self._is_among(starts), cut, slab)
            slab = cut
        assert slab is not None
        return slab

    def _unpacked(self, turn: Round, slab: Value, block: Value) -> Value:
        b = self._device.builder
        parcels: dict[int, Parcel] = {parcel.receiver: parcel for parcel in turn.parcels}
        targets = self._points({device: parcel.target for device, parcel in parcels.items()})
        masks = []
        if len(parcels) < self._count:
            masks.append(self._is_among(parcels))
        lengths = self._points({device: parcel.size for device, parcel in parcels.items()})
        for dim, length in enumerate(lengths):
            if not isinstance(length, int):
                masks.append(IndexExpr(b, b.iota(turn.slab, dim)) < IndexExpr(b, length))
        old = b.dynamic_slice(block, targets, turn.slab) if masks else slab
        for mask in masks:
            slab = b.select(mask, slab, old)
        return slab if turn.slab == shape(block) else b.update(block, slab, targets)

    def _points(self, points: dict[int, Shape]) -> list[Value | int]:
        """Each coordinate of this device's point. A device that has none takes another's."""
        other = next(iter(points.values()))
        columns = zip(*(points.get(device, other) for device in range(self._count)), strict=True)
        return [c[0] if len(set(c)) == 1 else self._looked_up(c).value for c in columns]

    def _is_among(self, devices: Container[int]) -> Value:
        return self._looked_up([int(device in devices) for device in range(self._count)]) >= 1

    def _looked_up(self, numbers: Sequence[int]) -> IndexExpr:
        b, key = self._device.builder, tuple(numbers)
        if key not in self._tables:
            table = b.constant(np.array(numbers, np.int32))
            self._tables[key] = b.reshape(b.dynamic_slice(table, [self._me], [1]), ())
        return IndexExpr(b, self._tables[key])


def _reach(least: Shape, corners: Sequence[Shape], slab: Shape) -> Shape:
    """How large an array must be to hold `slab` at each of `corners`."""
    farthest = map(max, zip(*corners, strict=True))
    return tuple(max(n, at + size) for n, at, size in zip(least, farthest, slab, strict=True))

"""A result whose rows are rows of some sources, in an order that is known in advance.

Rows that stay together form tiles. All that one device owes another is one parcel, which the
sender packs by a table and the receiver unpacks by another.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.geometry.deliveries import Parcel, coloured

Table = NDArray[np.int64]
_MOST_TILES = 1 << 20


class Source(NamedTuple):
    block: int
    """The rows that each device holds."""
    is_split: bool
    """If not, each device holds them all."""


class Message(NamedTuple):
    pairs: tuple[tuple[int, int], ...] | None
    """The senders and receivers of a permute. None stands for an all-to-all."""
    packing: Table
    """For each device, the tiles that it sends, numbered through its blocks of all the sources."""


class Tables(NamedTuple):
    messages: tuple[Message, ...]
    unpacking: Table
    """For each device, the tiles of its result, numbered through the sources and the messages."""

    @property
    def width(self) -> int:
        """The tiles of all messages together."""
        return sum(each.packing.shape[1] for each in self.messages)


@dataclass(frozen=True, eq=False)
class Tiles:
    """For each tile of the result, who has it, where among their tiles, and who wants it."""

    rows: int
    """In each tile."""
    devices: int
    held: int
    wanted: int
    """How many tiles each device has of the sources, and gets of the result."""
    sender: Table
    place: Table
    receiver: Table

    @cached_property
    def _pairs(self) -> tuple[Table, Table, Table, Table]:
        """The tiles that travel, sorted by pair. For each pair: its sender, receiver and count."""
        travels = np.flatnonzero(self.sender != self.receiver)
        codes = self.sender[travels] * self.devices + self.receiver[travels]
        distinct, counts = np.unique(codes, return_counts=True)
        senders, receivers = np.divmod(distinct, self.devices)
        return travels[np.argsort(codes, kind="stable")], senders, receivers, counts

    def shifts(self) -> list[int]:
        """The tiles of each message, if there were one for each distance between devices."""
        _, senders, receivers, counts = self._pairs
        most = np.zeros(self.devices, np.int64)
        np.maximum.at(most, (receivers - senders) % self.devices, counts)
        return [int(count) for count in most if count]

    def in_rounds(self, most: int) -> Tables | None:
        """By permutes. None if that takes over `most`."""
        _, senders, receivers, counts = self._pairs
        if max(np.bincount(ends, minlength=1).max() for ends in (senders, receivers)) > most:
            return None
        # A parcel's `source` is the number of its pair.
        listed = zip(senders.tolist(), receivers.tolist(), counts.tolist(), strict=True)
        rounds = coloured([Parcel(s, r, k, (), (), (n,)) for k, (s, r, n) in enumerate(listed)])
        offsets, messages, total = np.zeros_like(counts), [], 0
        for each in rounds:
            offsets[[parcel.source for parcel in each.parcels]] = total
            pairs = tuple((parcel.sender, parcel.receiver) for parcel in each.parcels)
            messages.append((pairs, total, total := total + each.slab[0]))
        packing, unpacking = self._tables(offsets, offsets, total)
        return Tables(tuple(Message(p, packing[:, lo:hi]) for p, lo, hi in messages), unpacking)

    def at_once(self, most: int) -> Tables | None:
        """By an all-to-all, with room for the largest parcel. None if that is over `most` tiles."""
        _, senders, receivers, counts = self._pairs
        room = int(counts.max(initial=0))
        if not 0 < room * self.devices <= most:
            return None
        packing, unpacking = self._tables(receivers * room, senders * room, room * self.devices)
        return Tables((Message(None, packing),), unpacking)

    def _tables(self, packed_at: Table, arrives_at: Table, width: int) -> tuple[Table, Table]:
        """Given where each pair's parcel begins in what is sent, and in what is received."""
        tiles, _, _, counts = self._pairs
        pair = np.repeat(np.arange(len(counts)), counts)
        within = np.arange(len(tiles)) - (np.cumsum(counts) - counts)[pair]
        packing = np.zeros((self.devices, width), np.int64)
        packing[self.sender[tiles], packed_at[pair] + within] = self.place[tiles]
        unpacking = np.zeros(self.devices * self.wanted, np.int64)
        unpacking[: len(self.place)] = self.place
        unpacking[tiles] = self.held + arrives_at[pair] + within
        return packing, unpacking.reshape(self.devices, self.wanted)


def tiles_of(runs: Table, sources: Sequence[Source], block: int, devices: int) -> Tiles | None:
    """Each run is a source, a first row and a length. None if there are too many tiles."""
    rows = math.gcd(int(np.gcd.reduce(runs[:, 1:], None)), block, *(s.block for s in sources))
    number, first, length = runs[:, 0], runs[:, 1] // rows, runs[:, 2] // rows
    if (count := int(length.sum())) > _MOST_TILES:
        return None
    source, tiles = np.repeat(number, length), np.arange(count)
    index = tiles + np.repeat(first - (np.cumsum(length) - length), length)
    held = np.array([each.block // rows for each in sources])
    owner, place = np.divmod(index, held[source])
    receiver = tiles // (block // rows)
    sender = np.where(np.array([each.is_split for each in sources])[source], owner, receiver)
    place += (np.cumsum(held) - held)[source]
    return Tiles(rows, devices, int(held.sum()), block // rows, sender, place, receiver)


def runs_of(source: int, rows: Table) -> Table:
    """The stretches in which `rows` count up by one."""
    begins = np.flatnonzero(np.diff(rows, prepend=rows[0] - 2) != 1)
    lengths = np.diff(begins, append=len(rows))
    return np.stack([np.full_like(begins, source), rows[begins], lengths], axis=1)

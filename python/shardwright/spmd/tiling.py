"""A dimension cut into groups that overlap by a halo, in plain StableHLO.

With 12 elements in 3 groups and a window from -1 to 5, `windows` makes this array:

    11 |  0  1  2  3 |  4
     3 |  4  5  6  7 |  8
     7 |  8  9 10 11 |  0

Its rows are sharded as the dimension was. The outer columns are thin slices that are rolled by one
row, so only they travel. Work within a window is then local, whoever partitions it.
"""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from shardwright.geometry.boxes import ceil_div
from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Value
from shardwright.ir.types import element_type, rank, shape, with_extent
from shardwright.spmd import products_with_zero as codes
from shardwright.spmd.monoid import MAX, SUM, Monoid


@dataclass(frozen=True)
class Tiling:
    extent: int
    groups: int
    low: int
    high: int
    """Each window runs from `low` to `high`, counted from its group's start, modulo `period`."""
    fixed: tuple[int, ...] = ()
    """Further indices, in order, which every window holds after its own."""
    core: tuple[int, int] | None = None
    """If given, all but this part of a window only ever has the weight 0 or NaN. So it travels in
    one byte for each element."""

    @classmethod
    def plain(cls, extent: int, groups: int) -> "Tiling":
        return cls(extent, groups, 0, ceil_div(extent, groups))

    @property
    def step(self) -> int:
        return ceil_div(self.extent, self.groups)

    @property
    def period(self) -> int:
        """The extent, padded to fill the last group."""
        return self.step * self.groups

    @property
    def width(self) -> int:
        return self.high - self.low + len(self.fixed)

    @property
    def halo(self) -> int:
        """How many elements of a window are not its group's own."""
        return self.width - max(min(self.high, self.step) - max(self.low, 0), 0)

    def pieces(self) -> Iterator[tuple[int, int, int]]:
        """The distance of each group that a window meets, and the part of that group."""
        for distance in range(self.low // self.step, ceil_div(self.high, self.step)):
            start = distance * self.step
            yield distance, max(self.low - start, 0), min(self.high - start, self.step)

    def around(self, start: int, width: int) -> "Tiling":
        """The windows from `start`, less the whole periods that keep them from their groups."""
        low = start - (start + (width - self.step + self.period) // 2) // self.period * self.period
        return Tiling(self.extent, self.groups, low, low + width)

    def joined(self, other: "Tiling") -> "Tiling":
        """The windows that hold both."""
        low, high = min(self.low, other.low), max(self.high, other.high)
        fixed, core = tuple(sorted({*self.fixed, *other.fixed})), None
        # A window that is longer than the period would hold an element both in and beyond its core.
        if high - low <= self.period and all(x.core or not x.fixed for x in (self, other)):
            lows, highs = zip(*(x.core or (x.low, x.high) for x in (self, other)), strict=True)
            core = min(lows), max(highs)
        return replace(self, low=low, high=high, fixed=fixed, core=core)

    def _slabs(self, is_coded: bool) -> Iterator[tuple[int, int, int, bool]]:
        """The `pieces`, cut where the core ends, and whether each travels as codes."""
        for distance, start, stop in self.pieces():
            if not (distance and is_coded and self.core):
                yield distance, start, stop, False
                continue
            low, high = (min(max(end - distance * self.step, start), stop) for end in self.core)
            for a, z in itertools.pairwise(sorted({start, low, high, stop})):
                yield distance, a, z, not low <= a < high

    def indices(self) -> NDArray[np.int64]:
        """What the windows hold, if there are no `fixed` indices."""
        starts = self.step * np.arange(self.groups)[:, None]
        return (starts + np.arange(self.low, self.high)) % self.period

    def windows(self, b: Builder, x: Value, dim: int, fill: Value | None = None) -> Value:
        """`x` with two dimensions in place of `dim`: the group, and the place in its window."""
        before, after = shape(x)[:dim], shape(x)[dim + 1 :]
        padded = x
        if self.period > self.extent:
            fill = b.constant(0, element_type(x)) if fill is None else fill
            none = (0,) * rank(x)
            padded = b.pad(x, fill, none, with_extent(none, dim, self.period - self.extent))
        groups = b.reshape(padded, (*before, self.groups, self.step, *after))
        parts = [
            _sent(b, b.slice_dim(groups, dim + 1, start, stop), dim, -distance, is_coded)
            for distance, start, stop, is_coded in self._slabs(codes.are_smaller(element_type(x)))
        ]
        for start, stop in self.fixed_runs():
            dims = (*before, self.groups, stop - start, *after)
            placed = [d + (d >= dim) for d in range(rank(x))]
            parts.append(b.broadcast(b.slice_dim(x, dim, start, stop), dims, placed))
        return b.concatenate(parts, dim + 1)

    def merge(self, b: Builder, x: Value, dim: int) -> Value:
        """The inverse of `windows`, for groups without a halo."""
        flat = b.reshape(x, (*shape(x)[:dim], self.period, *shape(x)[dim + 2 :]))
        return b.slice_dim(flat, dim, 0, self.extent)

    def fold(self, b: Builder, x: Value, dim: int, monoid: Monoid, identity: Value) -> Value:
        """The transpose of `windows`: each element combines all its copies."""

        def placed(part: Value, at: int, start: int, extent: int) -> Value:
            none = (0,) * rank(part)
            after = with_extent(none, at, extent - start - shape(part)[at])
            return b.pad(part, identity, with_extent(none, at, start), after)

        parts, taken, element = [], 0, element_type(x)
        has_codes = monoid == SUM and self.core is not None and codes.are_smaller(element)
        for distance, start, stop, is_coded in self._slabs(has_codes):
            part = b.slice_dim(x, dim + 1, taken, taken := taken + stop - start)
            parts.append(placed(_sent(b, part, dim, distance, is_coded), dim + 1, start, self.step))
        for start, stop in self.fixed_runs():
            part = b.slice_dim(x, dim + 1, taken, taken := taken + stop - start)
            if has_codes:
                part = codes.decode(
                    b, self._over_groups(b, codes.encode(b, part), dim, MAX), element
                )
            else:
                part = self._over_groups(b, part, dim, monoid)
            owner, offset = divmod(start, self.step)
            part = placed(b.slice_dim(part, dim, owner, owner + 1), dim, owner, self.groups)
            parts.append(placed(part, dim + 1, offset, self.step))
        return self.merge(b, functools.reduce(functools.partial(monoid.combine, b), parts), dim)

    def _over_groups(self, b: Builder, x: Value, dim: int, monoid: Monoid) -> Value:
        """What all groups hold, combined, in each of them."""
        if self.groups == 2:  # this needs no all-reduce, and so rides along with the halos
            return monoid.combine(b, x, _rolled(b, x, dim, 1))
        total = b.reduce(monoid.name, x, monoid.constant(b, element_type(x)), [dim])
        return b.broadcast(total, shape(x), [d for d in range(rank(x)) if d != dim])

    def fixed_runs(self) -> Iterator[tuple[int, int]]:
        """Each lies within one group."""
        starts = [i for i in self.fixed if i - 1 not in self.fixed or not i % self.step]
        stops = [i + 1 for i in self.fixed if i + 1 not in self.fixed or not (i + 1) % self.step]
        return zip(starts, stops, strict=True)


def _sent(b: Builder, x: Value, dim: int, by: int, is_coded: bool) -> Value:
    if not is_coded:
        return _rolled(b, x, dim, by)
    return codes.decode(b, _rolled(b, codes.encode(b, x), dim, by), element_type(x))


def _rolled(b: Builder, x: Value, dim: int, by: int) -> Value:
    extent = shape(x)[dim]
    if not (cut := -by % extent):
        return x
    return b.concatenate([b.slice_dim(x, dim, cut, extent), b.slice_dim(x, dim, 0, cut)], dim)

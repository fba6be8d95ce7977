"""Arrays of which each iteration of a map reaches only a window near its own position.

In 8 iterations on 2 devices, `dynamic_slice(x, [4 * i - 2], [6])` reads from -2 to 16 on the first
device and from 14 to 32 on the second. So each needs its block of 16, and a halo of 2.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardwright.analysis.carries import Carry, unconstrained
from shardwright.analysis.constants import uniform_number
from shardwright.analysis.integers import Integers
from shardwright.analysis.scalars import Scalars
from shardwright.analysis.trips import in_each_trip
from shardwright.errors import require
from shardwright.geometry.boxes import ceil_div
from shardwright.ir.builder import Builder
from shardwright.ir.indexed_access import GATHER, indexed_access
from shardwright.ir.mlir import Op, Type, Value
from shardwright.ir.ops import is_constant, producer, terminator, use_sites
from shardwright.ir.sharding import Axes, Sharding, shard_count
from shardwright.ir.types import element_type, rank, shape, size_in_bytes, with_extent
from shardwright.ops.movement import resized_dims
from shardwright.ops.run_time_window import SLICE, UPDATE, window_sizes, window_starts
from shardwright.passes.loops.maps import ReductionCarry, RowMap, uses_in, windows_of
from shardwright.rewrite.reach import Indices, covering_arc
from shardwright.spmd.index_expr import IndexExpr, clamped_start
from shardwright.spmd.monoid import SUM
from shardwright.spmd.split_reductions import accumulator
from shardwright.spmd.tiling import Tiling


@dataclass(frozen=True, eq=False)
class WindowedOperand:
    inner: Value
    outer: Value
    dim: int
    tiling: Tiling
    accesses: Sequence[Op]
    written: Carry | None = None
    is_total: bool = False
    """If so, each access is an update of zeros, and is added to it."""

    @property
    def element(self) -> Type:
        given = element_type(self.outer)
        return accumulator(SUM, given) if self.is_total else given

    @property
    def local_shape(self) -> tuple[int, ...]:
        return with_extent(shape(self.outer), self.dim, self.tiling.width)

    @property
    def grouped_shape(self) -> tuple[int, ...]:
        """Of all devices' blocks and halos."""
        dims = self.local_shape
        return (*dims[: self.dim], self.tiling.groups, *dims[self.dim :])

    def localize(self, b: Builder, copies: dict[Value, Value], device: Value) -> None:
        """Make a copy of the loop's body count from the start of the halo of `device`."""
        tiling, total = self.tiling, copies[self.inner]
        for op in self.accesses:
            copy = copies[op.result].owner.operation
            starts, sizes, whole = window_starts(copy), window_sizes(op), shape(self.outer)
            with b.before(copy):
                own = [clamped_start(b, x, whole, d, sizes[d]) for d, x in enumerate(starts)]
                ahead = own[self.dim] - IndexExpr(b, device) * tiling.step + tiling.period
                own[self.dim] = (ahead + -tiling.low % tiling.period) % tiling.period
            for place, start in enumerate(own, len(copy.operands) - len(own)):
                copy.operands[place] = start.value
            if self.is_total:
                old = b.dynamic_slice(total, window_starts(copy), sizes)
                term = b.convert(copy.operands[1], element_type(total))
                total = b.update(total, b.elementwise("add", old, term), window_starts(copy))
        if self.written and self.is_total:
            copies[self.written.next] = total

    def joined(self, b: Builder, groups: Value) -> Value:
        """The loop's result, from what all devices made."""
        if not self.is_total:
            return self.tiling.merge(b, groups, self.dim)
        wide = element_type(groups)
        sums = self.tiling.fold(b, groups, self.dim, SUM, SUM.constant(b, wide))
        total = b.elementwise("add", b.convert(self.outer, wide), sums)
        return b.convert(total, element_type(self.outer))


def swept_operands(found: RowMap) -> Iterator[tuple[Value, int]]:
    """The arrays that the iterations go through piece by piece, each with that dimension."""
    carried = {carry.current: carry.initial for carry in found.windowed}
    for inner, outer in (found.shared | carried).items():
        for op, index in uses_in(found.loop, inner):
            if index or op.name not in (SLICE, GATHER):
                continue
            if op.name == SLICE:
                sizes, starts = window_sizes(op), window_starts(op)
                dims = [dim for dim, start in enumerate(starts) if not is_constant(start)]
            else:
                sizes, dims = (access := indexed_access(op)).sizes, list(access.indexed_dims)
            if 2 * size_in_bytes(op.result) * found.counted.trips >= size_in_bytes(outer):
                yield from ((outer, dim) for dim in dims if 4 * sizes[dim] <= shape(outer)[dim])


def with_windows(
    found: RowMap, axes: Axes, shardings: Mapping[Value, Sharding], known: Integers
) -> tuple[RowMap, list[WindowedOperand]]:
    """Take the arrays that a halo serves out of what `found` shares, and out of its totals."""
    places = _Places(found, shard_count(axes), known)
    windows = []
    for inner, outer in found.shared.items():
        lying = shardings[outer].dims if outer in shardings else ()
        if axes in lying and (reads := windows_of(found.loop, inner, None)):
            windows += places.operand(inner, outer, reads, [lying.index(axes)])
    for carry in found.windowed:
        accesses = windows_of(found.loop, carry.current, carry)
        own = places.operand(carry.current, carry.initial, accesses)
        is_own = any(not each.tiling.halo and places.are_apart(each) for each in own)
        require(is_own, "its iterations do not each write a window of their own block")
        windows.append(replace(own[0], written=carry))
    totals = []
    for total in found.totals:
        carry = total.carry
        near = places.operand(carry.current, carry.initial, _window_terms(total))
        windows += [replace(each, written=carry, is_total=True) for each in near]
        totals += [] if near else [total]
    taken = {each.inner for each in windows}
    return replace(
        places.found,
        shared={inner: outer for inner, outer in found.shared.items() if inner not in taken},
        windowed=[each.written for each in windows if each.written],
        totals=totals,
    ), windows


class _Places:
    """Where each trip's windows lie, and which device runs it."""

    def __init__(self, found: RowMap, groups: int, known: Integers) -> None:
        self.found, self._groups, self._known = found, groups, known
        self._is_ordered = bool(found.tables)

    @functools.cached_property
    def _scalars(self) -> Scalars:
        read = (
            table for table in self.found.tables if rank(table.outer) == 1 and not table.written
        )
        starts = {
            op.result: numbers[table.rows.start :: table.rows.step][: len(table.rows)]
            for table in read
            if (numbers := self._known.array(table.outer)) is not None
            for op in table.accesses
        }
        return in_each_trip(self.found.counted, starts)

    def operand(
        self, inner: Value, outer: Value, accesses: Sequence[Op], dims: Sequence[int] | None = None
    ) -> list[WindowedOperand]:
        """One, if a thin halo along one of `dims` holds all that `accesses` reach."""
        if not accesses or math.prod(shape(outer)) == 0:
            return []
        for dim in resized_dims(shape(outer), window_sizes(accesses[0])) if dims is None else dims:
            if (runs := self._runs(accesses, dim)) and (tiling := self._tiling(outer, dim, *runs)):
                return [WindowedOperand(inner, outer, dim, tiling, accesses)]
        return []

    def are_apart(self, operand: WindowedOperand) -> bool:
        """Whether no two trips meet the same element, so that their order does not matter."""
        starts, sizes = require(self._runs(operand.accesses, operand.dim), "its starts are unknown")
        first, stop = starts.min(0), (starts + sizes).max(0)
        return bool((stop[:-1] <= first[1:]).all() or (stop[1:] <= first[:-1]).all())

    def _runs(self, accesses: Sequence[Op], dim: int) -> tuple[Indices, Indices] | None:
        """The starts for each access and trip, and the sizes as a column."""
        rows, sizes = [], [window_sizes(op)[dim] for op in accesses]
        for op, size in zip(accesses, sizes, strict=True):
            starts = self._scalars(window_starts(op)[dim])
            if starts is None or not starts.ndim or max(shape(op.operands[0])) >= 1 << 28:
                return None
            rows.append(starts.astype(float).clip(0, shape(op.operands[0])[dim] - size))
        return np.array(rows, np.int64), np.array(sizes)[:, None]

    def _tiling(self, outer: Value, dim: int, starts: Indices, sizes: Indices) -> Tiling | None:
        found, plain = self.found, Tiling.plain(shape(outer)[dim], self._groups)
        if not self._is_ordered:  # a gradient's loop runs backwards
            found = replace(found, is_backward=bool(np.sign(np.diff(starts[0])).sum() < 0))
        rows = found.rows.start + found.rows.step * np.arange(len(found.rows))
        offsets = starts - rows // ceil_div(found.extent, self._groups) * plain.step
        tiling = plain.around(*covering_arc(offsets, sizes, plain.period))
        tiling = replace(tiling, low=min(tiling.low, 0), high=max(tiling.high, plain.step))
        if tiling.halo > min(plain.step, (plain.period - plain.step) // 2):
            return None
        self.found, self._is_ordered = found, True
        return tiling


def _window_terms(total: ReductionCarry) -> list[Op]:
    """The updates of zeros that are added to `total`, if nothing else is, as in a gradient."""
    end, found = terminator(total.carry.current.owner), []
    pending = [total.carry.next] if total.monoid == SUM else []
    for value in pending:
        op = producer(value)
        if value == total.carry.current:
            continue
        if op is None or op.block != end.block or len(use_sites(value)) > 1:
            return []
        if op.name in ("stablehlo.add", "sdy.sharding_constraint"):
            pending += op.operands
        elif op.name == UPDATE and uniform_number(unconstrained(op.operands[0])) == 0:
            found.append(op)
        else:
            return []
    return found

"""A whole sort of a sharded dimension, after Leighton's columnsort.

Each of the p devices sorts its block, and deals it out in turn like cards. All hands then hold
nearly the same share of small elements: of those below any value, each block gives one hand at
most one more than another. So once the hands are sorted and read across, row by row, no element is
over p * (p - 1) places from its own. A sort of each block with a halo that wide ends the work.

    blocks   [5 1 7 3] [2 0 4 6]      sorted   [1 3 5 7] [0 2 4 6]
    dealt    [1 5 0 4] [3 7 2 6]      sorted   [0 1 4 5] [2 3 6 7]
    across   [0 2 1 3] [4 6 5 7]      mended   [0 1 2 3] [4 5 6 7]

The traffic is the same whatever the values are.
"""

from collections.abc import Sequence

from shardwright.errors import require
from shardwright.ir.mlir import Op, Value
from shardwright.ir.types import rank, shape
from shardwright.passes.summaries.sharded_sort import POSITION_BYTES, ShardedSort
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.device import Device
from shardwright.spmd.index_expr import IndexExpr, window_dim


@pattern("sort_across_shards", "stablehlo.sort", group="sw-whole-axis")
def sort_across_shards(op: Op, rw: Rewriter) -> None:
    """Sort a sharded dimension in four messages, with no other dimension to move its axes to.

    The sort is stable. A shuffle of a vector is such a sort.

    Before: `sort(x.ravel())`, which gathers `x`

    After: a sort of each block, two all-to-alls with a sort between, and a sort with a halo
    """
    sort = ShardedSort(op, rw)
    require(not sort.has_room, "its axes can move to another dimension")
    plan = ColumnSort(sort)
    sent = plan.sent * (sort.element_bytes + POSITION_BYTES)
    require(sent < sort.extent * sort.element_bytes, "a gather of so few blocks moves no more")
    rw.replace(op, *sort.region(sort.extent, sort.axes, sort.extent, plan.emit))
    rw.estimate_shardings()


class ColumnSort:
    def __init__(self, sort: ShardedSort) -> None:
        self._sort, count = sort, sort.devices
        self._hand = -(-sort.block // count)
        self.held = self._hand * count
        """A block, padded so that it can be dealt out."""
        self._wanted = -(-sort.extent // count)
        self.after = count * (count - 1)
        self.before = self.after + (count - 1) * (self.held - self._wanted)
        """The padding ends up last, so the result's blocks begin earlier than those held."""
        self.sent = 2 * self.held + self.before + self.after
        """The elements of a row that a device receives."""

    def emit(self, device: Device, rows: list[Value]) -> list[Value]:
        b, sort, last = device.builder, self._sort, rank(rows[0]) - 1
        extra, none = [0] * last + [self.held - sort.block], [0] * (last + 1)
        *arrays, positions = rows
        rows = [b.pad_dim(x, last, 0, extra[-1]) for x in arrays]
        rows.append(b.pad(positions, b.index(sort.extent), none, extra))
        rows = device.together(sort.sort(b, rows), lambda x: self._deal(device, x))
        rows = device.together(sort.sort(b, rows), lambda x: self._read_across(device, x))
        before, after = self._halo(device, rows, -self.before), self._halo(device, rows, self.after)
        pieces = zip(*before[::-1], rows, *after, strict=True)
        rows = sort.sort(b, [b.concatenate(each, last) for each in pieces])
        me = IndexExpr(b, device.shard_index(sort.axes))
        start = me * (self._wanted - self.held) + self.before
        return [window_dim(b, x, last, start, self._wanted) for x in rows]

    def _deal(self, device: Device, x: Value) -> Value:
        b, last = device.builder, rank(x) - 1
        rounds = b.reshape(x, (*shape(x)[:last], self._hand, self._sort.devices))
        hands = b.transpose(rounds, [*range(last), last + 1, last])
        return b.reshape(device.all_to_all(hands, self._sort.axes, last, last), shape(x))

    def _read_across(self, device: Device, x: Value) -> Value:
        b, last = device.builder, rank(x) - 1
        parts = b.reshape(x, (*shape(x)[:last], self._sort.devices, self._hand))
        hands = device.all_to_all(parts, self._sort.axes, last, last)
        return b.reshape(b.transpose(hands, [*range(last), last + 1, last]), shape(x))

    def _halo(self, device: Device, rows: Sequence[Value], width: int) -> list[list[Value]]:
        """The pieces after the block, or before it if `width` is negative, nearest first."""
        count, found = self._sort.devices, []
        for hops, done in enumerate(range(0, abs(width), self.held), 1):
            size = min(abs(width) - done, self.held)
            start, distance = (0, hops) if width > 0 else (self.held - size, -hops)
            edge = [device.builder.slice_dim(x, rank(x) - 1, start, start + size) for x in rows]
            pairs = [(d + distance, d) for d in range(count) if 0 <= d + distance < count]
            found.append(self._received(device, edge, pairs, distance))
        return found

    def _received(
        self, device: Device, edge: list[Value], pairs: list[tuple[int, int]], distance: int
    ) -> list[Value]:
        """Beyond the ends of the row there is padding."""
        b, sort = device.builder, self._sort
        *arrays, positions = device.together(edge, lambda x: device.permute(x, sort.axes, pairs))
        exists = (IndexExpr(b, device.shard_index(sort.axes)) + distance).within(sort.devices)
        padding = b.broadcast(b.index(sort.extent if distance > 0 else -1), shape(positions))
        return [*arrays, b.select(exists, positions, padding)]

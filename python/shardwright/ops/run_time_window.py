"""Windows of dynamic slices and updates, and where one meets a device's block."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardwright.errors import require
from shardwright.ir.indexed_access import clamped_starts
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import is_constant, literal
from shardwright.ir.sharding import Axes, Sharding, shard_count
from shardwright.ir.types import Shape, element_type, shape
from shardwright.ops.factors import SHIFTED, WHOLE, Factors, same_dims
from shardwright.ops.movement import resized_dims
from shardwright.ops.rule import needs_of
from shardwright.spmd.device import Device, Shard
from shardwright.spmd.index_expr import IndexExpr, clamped_start, window_dim
from shardwright.spmd.lowering import Need

SLICE, UPDATE = "stablehlo.dynamic_slice", "stablehlo.dynamic_update_slice"
_LEAST_PARTS = 4


def literal_starts(op: Op) -> list[int] | None:
    """The clamped starts of a dynamic slice or update, if all that matter are constants."""
    starts = clamped_starts(op, lambda v: None if (known := literal(v)) is None else int(known))
    return None if None in starts else [start or 0 for start in starts]


def window_sizes(op: Op) -> Shape:
    return shape(op.result if op.name == SLICE else op.operands[1])


def window_starts(op: Op) -> list[Value]:
    return list(op.operands)[1 + (op.name == UPDATE) :]


def is_shift(size: int, slack: int, axes: Axes = ()) -> bool:
    """Whether a halo serves a window whose start may vary by `slack`, if `axes` split it."""
    return slack * max(shard_count(axes), _LEAST_PARTS) <= size


def window_factors(op: Op) -> Factors:
    """Along a dimension that the window covers, any start is clamped to zero."""
    extents, sizes, starts = shape(op.operands[0]), window_sizes(op), literal_starts(op)
    kinds = {}
    for dim in resized_dims(extents, sizes):
        is_near = op.name == SLICE and is_shift(sizes[dim], extents[dim] - sizes[dim])
        kinds[dim] = SHIFTED if is_near or starts is not None else WHOLE
    return same_dims(op, kinds)


@dataclass(frozen=True, kw_only=True)
class RunTimeWindow:
    array: Value
    sharding: Sharding
    starts: list[Value]
    sizes: Shape
    cut: list[int]
    """The sharded dimensions that it covers only in part."""

    @property
    def is_point(self) -> bool:
        return all(self.sizes[dim] == 1 for dim in self.cut)

    @property
    def needs(self) -> tuple[Need, ...]:
        """What a device needs to find its `Overlap`."""
        scalars = [self.sharding.with_dims(())] * len(self.starts)
        return needs_of([self.array, *self.starts], [self.sharding, *scalars])


def run_time_window(op: Op, sharding: Sharding) -> RunTimeWindow:
    """Declines unless the window of `op` has a run-time start, and cuts a sharded dimension."""
    x, starts, sizes = op.operands[0], window_starts(op), window_sizes(op)
    partial = resized_dims(shape(x), sizes)
    require(not all(is_constant(starts[dim]) for dim in partial), "no start is run-time")
    cut = [dim for dim in partial if sharding.dims[dim]]
    require(bool(cut), "no run-time start is in a sharded dimension")
    return RunTimeWindow(array=x, sharding=sharding, starts=starts, sizes=sizes, cut=cut)


class Overlap:
    """A box of a device's block, of fixed size, that holds all the block shares with a window.

    Take blocks of 6, and a window of 4 from index 5. Device 0's box is [2, 6), the nearest that
    fits: it begins 3 before the window. Device 1's is [6, 10), which begins 1 after.
    """

    def __init__(self, device: Device, window: RunTimeWindow, shards: Sequence[Shard]) -> None:
        """`shards` begins with those of `window.needs`."""
        self.builder, self.window = device.builder, window
        block, whole = shards[0].block, shards[0].whole
        self.dims = [min(pair) for pair in zip(window.sizes, shape(block), strict=True)]
        self.starts: list[Value] = []
        self._shifts: dict[int, IndexExpr] = {}
        """Where the box begins, counted from the start of the window."""
        for dim, size in enumerate(window.sizes):
            begin = clamped_start(self.builder, shards[1 + dim].block, whole, dim, size)
            if dim in window.cut:
                relative = begin - device.first_index(shards[0], dim)
                begin = relative.clamp(0, shape(block)[dim] - self.dims[dim])
                self._shifts[dim] = begin - relative
            self.starts.append(begin.value)
        self.box = self.builder.dynamic_slice(block, self.starts, self.dims)

    def to_window(self, box: Value) -> Value:
        """The window, with zeros where other devices hold it."""
        for dim, shift in self._shifts.items():
            box = self._shifted(box, dim, -shift, self.window.sizes[dim])
        return box

    def from_window(self, window: Value) -> Value:
        """The box. It is arbitrary outside the window."""
        for dim, shift in self._shifts.items():
            if self.window.sizes[dim] > 1:
                window = self._shifted(window, dim, shift, self.dims[dim])
        return window

    def overwritten(self, box: Value) -> Value:
        """`box` inside the window, and what the block holds outside it."""
        for dim, shift in self._shifts.items():
            inside = shift.along(self.dims, dim).within(self.window.sizes[dim])
            box = self.builder.select(inside, box, self.box)
        return box

    def _shifted(self, x: Value, dim: int, start: IndexExpr, size: int) -> Value:
        """`x[start : start + size]` along `dim`, with zeros outside of `x`."""
        b = self.builder
        if size == shape(x)[dim] == 1:
            return b.select(start.within(1), x, b.full(shape(x), 0, element_type(x)))
        return window_dim(b, b.pad_dim(x, dim, size, size), dim, start + size, size)

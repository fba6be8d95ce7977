"""Rolls, slices and updates whose run-time start stays within a few cells.

Each becomes a dynamic slice of an array that is only those few cells longer than its result, which
the partitioner reads from a halo. With `t` from -1 to 2:

    roll(x, -t)  =  dynamic_slice(concatenate([x[-1:], x, x[:2]]), [t + 1], [n])
"""

from collections.abc import Mapping

import numpy as np

from shardwright.analysis.bounds import Bounds, Cases, as_range
from shardwright.analysis.forward_slice import is_returned_whole
from shardwright.errors import Decline, require
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import CONSTRAINTS, is_constant, users
from shardwright.ir.sharding import Sharding
from shardwright.ir.strided_boxes import take
from shardwright.ir.types import element_type, rank, shape
from shardwright.ops.movement import resized_dims
from shardwright.ops.roll import as_roll
from shardwright.ops.run_time_window import SLICE, UPDATE, is_shift, window_sizes, window_starts
from shardwright.rewrite.driver import GroupOptions, apply_patterns
from shardwright.rewrite.known_integers import integers
from shardwright.rewrite.reach import covering_arc
from shardwright.rewrite.registry import module_pass, pattern, registry
from shardwright.rewrite.rewriter import Rewriter
from shardwright.rewrite.run import Run
from shardwright.rewrite.sharded import require_sharded
from shardwright.spmd.index_expr import IndexExpr, clamped_start

_ROLL_GRADIENT = "roll_gradient_to_roll"
_FAR = "its start is not known to stay within a few cells"


@module_pass("sw-shifts", "Turn rolls and windows that move by a few cells into reads of a halo.")
def shift_within_halos(run: Run, options: GroupOptions) -> None:
    # The gradient of a roll may be sharded only once the roll is.
    patterns = [registry().patterns[_ROLL_GRADIENT], *registry().group("sw-shifts")]
    run.gains += apply_patterns(run, patterns)


@pattern("dynamic_slice_from_halo", SLICE, group="sw-shifts")
def dynamic_slice_from_halo(op: Op, rw: Rewriter) -> None:
    """Roll or slice within a halo, where the amount is known to vary by less than a block.

    Before: `roll(x, clip(t, -2, 2))`, or `dynamic_slice(pad(x, 2), [t], [n])`, which gathers `x`

    After: a dynamic slice of each device's block, with two more elements on each side
    """
    rolled = as_roll(op, captures=True)
    x, sizes = rolled[0] if rolled else op.operands[0], shape(op.result)
    window, lying = _Window(op, rw, x), rw.sharding(op.result)
    is_settled = lying is not None and window.sharding.covers(lying)
    is_settled |= any(user.name in CONSTRAINTS for user in users(op.result))
    require(not is_returned_whole(op.result, x, rw.sharding), "every device needs the whole result")
    if rolled:
        source = window.wrap(x, rolled[1])
    else:
        source = window.narrow(x)
        require(source != x or not is_settled, "it is as short as its window allows")
    made = rw.dynamic_slice(source, window.placed(window.starts), sizes)
    rw.replace(op, rw.constrain(made, window.sharding, closed=False))
    rw.estimate_shardings()


@pattern("dynamic_update_from_halo", UPDATE, group="sw-shifts")
def dynamic_update_from_halo(op: Op, rw: Rewriter) -> None:
    """Shift a sharded update to its place, where that is known to vary by less than a block.

    Before: `dynamic_update_slice(x, y, [t])` with `x` four longer, which gathers `y`

    After: `where(in the window, dynamic_slice(pad(y, 4), [4 - t], [n]), x)`
    """
    x, y = op.operands[0], op.operands[1]
    window = _Window(op, rw, y)
    part, sizes = window.narrow(x), shape(y)
    slacks = [shape(part)[d] - sizes[d] if d in window.dims else 0 for d in range(rank(x))]
    dims = [size + slack for size, slack in zip(sizes, slacks, strict=True)]
    is_cut = tuple(dims) != shape(part)
    require(part == x or not is_cut, "it also cuts a dimension that is not sharded")
    starts = {dim: window.starts.pop(dim) for dim in window.dims}
    outer = window.placed(window.starts)
    inner = window.placed({dim: -start + slacks[dim] for dim, start in starts.items()})
    padded = rw.pad(y, rw.constant(0, element_type(y)), slacks, slacks)
    made = rw.constrain(rw.dynamic_slice(padded, inner, dims), window.sharding, closed=False)
    old = rw.dynamic_slice(part, outer, dims) if is_cut else part
    for dim, start in starts.items():
        made = rw.select((-start).along(dims, dim).within(sizes[dim]), made, old)
    if made.type != x.type:
        made = rw.update(x, made, outer if is_cut else window.lows)
    rw.replace(op, made)
    rw.estimate_shardings()


class _Window:
    """That of a dynamic slice or update, along the sharded dimensions of the array that `moves`."""

    def __init__(self, op: Op, rw: Rewriter, moves: Value) -> None:
        self._rw, self._given = rw, window_starts(op)
        self._whole, self._sizes = shape(op.operands[0]), window_sizes(op)
        cut = resized_dims(self._whole, self._sizes)
        loose = [d for d in cut if is_shift(self._sizes[d], 1) and not is_constant(self._given[d])]
        require(bool(loose), "it has no long window at a run-time start")
        self.sharding: Sharding = require_sharded(rw, op, moves)
        self.dims = [dim for dim in cut if self.sharding.dims[dim]]
        require(not set(loose).isdisjoint(self.dims), "no run-time start is in a sharded dimension")
        self._bounds = Bounds(integers(rw))
        self.lows = [0] * len(self._whole)
        """Where the part that `narrow` takes begins."""
        self.starts = {
            dim: clamped_start(rw, self._given[dim], self._whole, dim, self._sizes[dim])
            for dim in cut
        }
        """Within what `narrow` or `wrap` gave."""

    def placed(self, starts: Mapping[int, IndexExpr]) -> list[Value | int]:
        return [starts[dim].value if dim in starts else 0 for dim in range(len(self._whole))]

    def narrow(self, x: Value) -> Value:
        """The part of `x` that the window can meet."""
        box = list(map(range, self._whole))
        for dim in self.dims:
            found = as_range(self._bounds.of(self._given[dim], ()))
            size, last = self._sizes[dim], self._whole[dim] - self._sizes[dim]
            low, high = (int(np.clip(end[0], 0, last)) for end in (found.low, found.high))
            require(is_shift(size, high - low, self.sharding.dims[dim]), _FAR)
            box[dim], self.lows[dim] = range(low, high + size), low
            self.starts[dim] -= low
        return take(self._rw, x, box)

    def wrap(self, x: Value, dim: int) -> Value:
        """`x`, continued around its ends for as far as the roll can reach."""
        rw, size = self._rw, self._sizes[dim]
        found = self._bounds.of(self._given[dim], ())
        if not isinstance(found, Cases):
            raise Decline(_FAR)
        low, width = covering_arc(found.numbers.astype(float).clip(0, size).astype(int), 1, size)
        require(is_shift(size, width - 1, self.sharding.dims[dim]), _FAR)
        self.starts[dim] = (self.starts[dim] + (size - low)) % size
        stop = low + width - 1 + size
        runs = [(max(low - at, 0), min(stop - at, size)) for at in range(0, stop, size)]
        return rw.concatenate([rw.slice_dim(x, dim, *run) for run in runs], dim)

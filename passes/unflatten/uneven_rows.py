"""A reshape into rows, or out of rows, that the mesh axes do not divide.

On 8 devices, 8,760 hours lie in blocks of 1,095. As 365 days, they lie in blocks of 46 days, which
are 1,104 hours. Shardy sees no factor that the two shapes share, and so XLA gathers the array.

    hours   |0 .. 1095|1095 .. 2190|  ...  |7665 .. 8760|
    days    |0  ..  1104|1104  ..  2208|  ...  |7728 .. 8760, and padding to 8832|

Padding the hours to 8,832 moves the borders, with a halo. They then make 368 days where they lie.
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from shardwright.errors import require
from shardwright.geometry.boxes import ceil_div
from shardwright.ir.manual import regions_around
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import CONSTRAINTS, producer, use_sites, users
from shardwright.ir.sharding import Axes, Mesh, Sharding, shard_count, split_along
from shardwright.ir.types import Shape, rank, shape
from shardwright.passes.unflatten.by_rows import staying_sharded
from shardwright.passes.unflatten.flow import Flow, Link, factor_at, may_change, move_to_definition
from shardwright.passes.unflatten.parts import Parts, regrouped_dims
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter

_RESHAPE = "stablehlo.reshape"
_SHIFTS = ("stablehlo.concatenate", "stablehlo.pad", "stablehlo.slice")
_MOST_MOVED = 0.75
"""Of the bytes that the gather moves. The halo costs a message, and a copy of each block."""
MOST_GROWTH = 1.5
"""Of a block. With 3 rows on 8 devices it is 2.7, and the halos take longer than the gather."""


@dataclass(frozen=True)
class _Rows:
    """Adjacent dimensions, of which the first counts the rows and is sharded."""

    dim: int
    extents: Shape
    shards: int

    @property
    def count(self) -> int:
        return self.extents[0]

    @property
    def padding(self) -> int:
        return -self.count % self.shards

    @property
    def block(self) -> int:
        return ceil_div(self.count, self.shards) * math.prod(self.extents[1:])


class _Group(NamedTuple):
    """The same elements before and after a reshape."""

    old: _Rows
    new: _Rows

    @property
    def kept(self) -> int:
        """Over how many devices Shardy still splits the result."""
        return math.gcd(self.old.count, self.new.count, self.old.shards)

    @property
    def halo(self) -> int:
        """How far the last border between two blocks moves."""
        return abs(self.new.block - self.old.block) * (self.old.shards - 1)


class _Plan(NamedTuple):
    group: _Group
    axes: Axes
    ends: dict[Value, int]
    """The arrays in which the rows first divide evenly again, each with their dimension."""


@pattern("reshape_uneven_rows", _RESHAPE, group="sw-unflatten", exact=False, benefit=-2)
def reshape_uneven_rows(op: Op, rw: Rewriter) -> None:
    """Keep an array sharded through a reshape, although the axes do not divide its rows.

    What follows is then shared among the devices, and so are its floating-point sums.

    Before: `x.reshape(365, 24).mean(1)` for `f32[8760@8]`, which gathers `x`

    After: `pad(x, (0, 72)).reshape(368, 24)[:365].mean(1)`, which needs a halo
    """
    require(all(shape(op.result)), "it has no elements")
    require(may_change(rw, op), "it has a stated sharding")
    require(not regions_around(op), "it is inside a manual region")
    start = require(rw.sharding(op.operands[0]), "its operand is not sharded")
    found = (_group(op, dim, shard_count(axes)) for dim, axes in enumerate(start.dims) if axes)
    changed = [group for group in found if group and group.old.extents != group.new.extents]
    uneven = [
        _Group(old, new)
        for old, new in changed
        if (old.padding or new.padding)
        if not any(start.dims[old.dim + 1 : old.dim + len(old.extents)])
    ]
    require(bool(uneven) and not start.unreduced, "it cuts no rows that the axes do not divide")
    require(len(changed) > 1 or not _is_left_to_xla(rw, op, start, *changed), "XLA does the same")
    uneven = [group for group in uneven if group.new.block <= MOST_GROWTH * group.old.block]
    require(bool(uneven), "it has too few rows for the devices")
    plans = [plan for g in uneven if (plan := _plan(rw, op, g, start.dims[g.old.dim]))]
    require(bool(plans), "the axes do not divide its rows, and what follows would gather them")

    x = _reshaped(rw, op, [plan.group for plan in plans])
    for group, axes, _ in plans:
        x = rw.constrain(x, split_along(start.mesh, rank(x), group.new.dim, axes), closed=False)
    for _, axes, ends in plans:
        for value, dim in ends.items():
            _pin(rw, value, start.mesh, dim, axes)
    rw.replace(op, x)
    rw.estimate_shardings()


def _group(op: Op, dim: int, shards: int) -> _Group | None:
    """The one that `dim` of the operand leads, if any."""
    before, after = shape(op.operands[0]), shape(op.result)
    new, old = regrouped_dims(after, before, dim)
    if before[dim] == 1 or old[0] != dim:
        return None
    return _Group(
        _Rows(dim, before[dim : old[-1] + 1], shards),
        _Rows(new[0], after[new[0] : new[-1] + 1], shards),
    )


def _is_left_to_xla(rw: Rewriter, op: Op, start: Sharding, group: _Group) -> bool:
    """It has a halo for one split or merge. Beside a shift, `sw-partition` sends both at once."""
    (old, new), end = group, rw.sharding(op.result)
    beside = filter(None, [producer(op.operands[0]), *users(op.result)])
    return (
        end is not None
        and end.dims[new.dim] == start.dims[old.dim]
        and max(old.count, new.count) % min(old.count, new.count) == 0
        and group.kept == 1  # otherwise Shardy may settle for that part of the axes
        and group.halo <= min(old.block, new.block)
        and not any(each.name in _SHIFTS for each in beside)
    )


def _plan(rw: Rewriter, op: Op, group: _Group, axes: Axes) -> _Plan | None:
    """None unless the halos, and what is gathered later on, are less than XLA gathers now."""
    (old, new), ends = group, dict[Value, int]()
    gathered = math.prod(old.extents) / group.kept
    moved = min(group.halo, new.block) / gathered
    if new.padding:
        first = Link(op=op, defines={op.result: Parts(new.dim, (new.count,), (new.shards,))})
        flow = Flow(rw, first, functools.partial(_link, ends), exact=False)
        left = {x for x, uses in flow.exits() for user, _ in uses if not _keeps(rw, user, axes)}
        later = sum(math.prod(shape(x)) for x in left)
        moved = 2 * moved + later / math.prod(shape(op.result))
    return _Plan(group, axes, ends) if moved <= _MOST_MOVED else None


def _keeps(rw: Rewriter, op: Op, axes: Axes) -> bool:
    """Whether `op` is a constraint that asks for a split over `axes`."""
    wanted = rw.sharding(op.results[0]) if op.name in CONSTRAINTS else None
    return wanted is not None and axes in wanted.dims


def _link(ends: dict[Value, int], op: Op, place: int, mark: Parts) -> Link[Parts] | None:
    """Follows the rows for as long as the axes do not divide them."""
    [shards] = mark.shards
    if op.name == _RESHAPE and factor_at(op, place, mark.dim) is None:
        if place or (group := _group(op, mark.dim, shards)) is None:
            return None
        uneven = {op.result: mark.at(group.new.dim)} if group.new.padding else {}
        return Link(op=op, reads={(op, 0): mark}, defines=uneven)
    if (link := staying_sharded(op, place, mark)) is None:
        is_argmax = op.name == "stablehlo.reduce" and len(op.results) > 1
        if is_argmax:  # XLA gathers the best of each block
            return Link(op=op, reads={(op, index): mark for index in range(len(op.results))})
        return None
    even = {x: m.dim for x, m in link.defines.items() if shape(x)[m.dim] % shards == 0}
    ends |= even
    return replace(link, defines={x: m for x, m in link.defines.items() if x not in even})


def _reshaped(rw: Rewriter, op: Op, groups: list[_Group]) -> Value:
    x, padded = op.operands[0], list(shape(op.result))
    for old, new in reversed(groups):
        ahead, behind = shape(x)[: old.dim], shape(x)[old.dim + len(old.extents) :]
        have, need = old.block * old.shards, new.block * new.shards
        x = rw.reshape(rw.pad_dim(x, old.dim, 0, old.padding), (*ahead, have, *behind))
        x = rw.slice_dim(x, old.dim, 0, min(have, need))
        x = rw.pad_dim(x, old.dim, 0, max(need - have, 0))
        padded[new.dim] += new.padding
    return rw.slice(rw.reshape(x, padded), [0] * len(padded), shape(op.result))


def _pin(rw: Rewriter, value: Value, mesh: Mesh, dim: int, axes: Axes) -> None:
    """Shardy follows slices last, so a later product would give the axes to another dimension."""
    if uses := use_sites(value):
        move_to_definition(rw, value, uses[0][0])
        pinned = rw.constrain(value, split_along(mesh, rank(value), dim, axes), closed=False)
        for user, index in uses:
            user.operands[index] = pinned

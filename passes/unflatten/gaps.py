"""A gap after each block of a dimension, so that more axes can split it evenly.

264 columns on `y=8` lie in blocks of 33. On `(y, x)`, with `x=8`, they would lie in blocks of 5,
which straddle the old ones, so no all-to-all over `x` gets them there. Blocks of 40 nest.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

from shardwright.errors import Decline, require
from shardwright.ir.indexed_access import INDEXING, indexed_access
from shardwright.ir.manual import regions_around
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import ELEMENTWISE, ancestors, int_attr, producer
from shardwright.ir.sharding import Sharding, read_meshes, replicated, shard_count
from shardwright.ir.types import element_type, rank, shape, tensor, with_extent
from shardwright.ops import splits
from shardwright.ops.factors import PARALLEL, Factor
from shardwright.ops.registry import known_factors, resize, rule_for
from shardwright.passes.unflatten.flow import (
    WHILE,
    Flow,
    Link,
    factor_at,
    finish,
    is_generated,
    link_along,
    may_change,
    move_to_definition,
    rewrite_links,
)
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.index_expr import IndexExpr, index_type

_SWEEP = "stablehlo.dynamic_slice"
_ROOTS = (
    "stablehlo.sort",
    "stablehlo.custom_call",
    "stablehlo.triangular_solve",
    *INDEXING,
    _SWEEP,
)
_LIGHT = {*_ROOTS, *ELEMENTWISE, "stablehlo.dynamic_update_slice", "stablehlo.reduce"}
_LONGEST_FILL = 8
_FEW = 4
"""Between so few devices, a reshard delivers the parts of straddling blocks one by one."""


@dataclass(frozen=True)
class Gaps:
    dim: int
    blocks: int
    length: int
    """Of each block."""
    room: int
    """Of each block with its gap."""

    def at(self, dim: int) -> Self:
        return replace(self, dim=dim)

    def holds(self, shards: int) -> bool:
        return self.blocks % shards == 0


@pattern("space_out_blocks", _ROOTS, group="sw-unflatten")
def space_out_blocks(op: Op, rw: Rewriter) -> None:
    """Pad each block of the lines that a sort, solve, shuffle or sweep treats independently.

    The axes of the other dimension can then move there with one all-to-all.

    Before: `sort(x, 0)` for `f32[264@x,264@y]` on 8 x 8 devices, which gathers along `x`

    After: the same for `f32[264@x,320@y]`
    """
    is_large = (
        mesh.size > 2 * _FEW and mesh.axes[1:] for mesh in read_meshes(rw.run.module).values()
    )
    require(any(is_large), "no mesh has two axes and enough devices")
    require(may_change(rw, op) and not regions_around(op), "its sharding is given")
    sweep = {op.parent.operation} if op.name == _SWEEP else set()
    require(all(loop.name == WHILE for loop in sweep), "it is no step of a loop")
    if op.name in INDEXING:
        access = indexed_access(op)
        is_whole = 2 * math.prod(access.data_shape) >= math.prod(shape(access.operand))
        require(is_whole, "it has few points")
    factor, gaps = _crowded_factor(op, rw)
    first = _linked(op, factor, gaps)
    flows = (_Around(rw, first, sweep, takes_more) for takes_more in (True, False))
    flow = require(
        next((each for each in flows if each.fills_loops), None), "its loop mixes the lines"
    )
    _space_out(rw, flow)


def _crowded_factor(op: Op, rw: Rewriter) -> tuple[Factor, Gaps]:
    """The factor that should take the loose axes of `op`, if no other can without gaps."""
    require(bool(factors := known_factors(op)), "it has no rule")
    known = {x: sharding for x in op.operands if (sharding := rw.sharding(x)) and sharding.axes}
    require(bool(known), "no operand is sharded")
    x, lying = max(known.items(), key=lambda pair: len(pair[1].axes))
    require(not lying.unreduced, "it works on partial sums")

    def given(value: Value) -> Sharding:
        return lying if value == x else replicated(lying.mesh, rank(value))

    found, place = [], list(op.operands).index(x)
    for split in splits.moved(op, factors, given):
        for factor, axes in split.items():
            blocks = shard_count(lying.dims[dim := factor.operands[place] or 0])
            if (more := shard_count(axes) // blocks) > 1:
                length, rest = divmod(factor.size, blocks)
                require(blocks > 1 and length % more > 0, "its blocks can be split as they are")
                if more > _FEW and not rest and factor_at(op, place, dim) == factor:
                    found.append((factor, Gaps(dim, blocks, length, length + -length % more)))
    if not found:
        raise Decline("gaps would let no axes move that a gather is much dearer for")
    return min(found, key=lambda pair: pair[1].room / pair[1].length)


class _Around(Flow[Gaps]):
    """Light work that follows takes the gaps too, as do `loops` and maybe those next to them."""

    def __init__(self, rw: Rewriter, first: Link[Gaps], loops: set[Op], takes_more: bool) -> None:
        self._loops, self._takes_more = set(loops), takes_more
        super().__init__(rw, first, self._light_link, exact=True)

    @property
    def fills_loops(self) -> bool:
        users = (user for _, uses in self.exits() for user, _ in uses)
        return all(self._loops.isdisjoint(ancestors(user)) for user in users)

    def _carry(self, op: Op, slot: int, mark: Gaps) -> None:
        if op in self._loops or (self._takes_more and op.name == WHILE):
            self._loops.add(op)
            super()._carry(op, slot, mark)

    def _light_link(self, op: Op, place: int, gaps: Gaps) -> Link[Gaps] | None:
        rule, factor = rule_for(op), factor_at(op, place, gaps.dim)
        if rule is None or factor is None or factor.kind is not PARALLEL:
            return None
        is_light = op.name in _LIGHT or rule.rearranges or op.name == "stablehlo.reshape"
        is_near = place < len(op.operands) or op.parent.operation in self._loops
        return _linked(op, factor, gaps) if is_light and (is_near or _is_filled(op)) else None


def _is_filled(op: Op, depth: int = _LONGEST_FILL) -> bool:
    """Whether it makes an array from scalars alone, as the bands of a solve often are."""
    makers = (producer(x) for x in op.operands if rank(x))
    return all(depth and each is not None and _is_filled(each, depth - 1) for each in makers)


def _linked(op: Op, factor: Factor, gaps: Gaps) -> Link[Gaps]:
    return link_along(op, factor, gaps, lambda rw, marks: resize(op, [factor]))


def _space_out(rw: Rewriter, flow: Flow[Gaps]) -> None:
    entries, exits = list(flow.entries()), list(flow.exits())
    for value, gaps in flow.held.items():
        dims = with_extent(shape(value), gaps.dim, gaps.blocks * gaps.room)
        value.set_type(tensor(dims, element_type(value)))
    for value, uses in exits:
        move_to_definition(rw, value, uses[0][0])
        closed = _with_blocks(rw, value, flow.held[value], flow.held[value].length)
        for user, index in uses:
            user.operands[index] = closed
    made: dict[tuple[Value, Gaps], Value] = {}
    for (user, index), gaps in entries:
        if (key := (value := user.operands[index], gaps)) not in made:
            move_to_definition(rw, value, user)
            other = flow.held.get(value)
            closed = _with_blocks(rw, value, other, other.length) if other else value
            made[key] = _opened(rw, closed, gaps)
        user.operands[index] = made[key]
    rewrite_links(rw, flow.links)
    rw.run.shardings().invalidate(flow.held)
    rw.erase_if_dead([op for value, _ in made if (op := producer(value))])
    finish(rw)


def _opened(rw: Rewriter, x: Value, gaps: Gaps) -> Value:
    """What each device can make is made again: XLA may gather it for the reshapes."""
    op, dims = producer(x), with_extent(shape(x), gaps.dim, gaps.blocks * gaps.room)
    if op is None or not is_generated(x):
        return _with_blocks(rw, x, gaps, gaps.room)
    if op.name != "stablehlo.iota" or int_attr(op, "iota_dimension") != gaps.dim:
        return rw.clone_like(op, list(op.operands), [dims]).result
    place = IndexExpr(rw, rw.iota(dims, gaps.dim, index_type(dims)))
    index = place // gaps.room * gaps.length + place % gaps.room
    return rw.convert(index.value, element_type(x))


def _with_blocks(rw: Rewriter, x: Value, gaps: Gaps, length: int) -> Value:
    """`x`, with each block padded or trimmed to `length`."""
    dim, dims = gaps.dim, shape(x)
    have = dims[dim] // gaps.blocks
    blocks = rw.reshape(x, (*dims[:dim], gaps.blocks, have, *dims[dim + 1 :]))
    blocks = rw.slice_dim(blocks, dim + 1, 0, min(have, length))
    blocks = rw.pad_dim(blocks, dim + 1, 0, max(length - have, 0))
    return rw.reshape(blocks, with_extent(dims, dim, gaps.blocks * length))

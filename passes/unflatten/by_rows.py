"""A reshape that has to stay, done where each device holds whole rows."""

from shardwright.errors import require
from shardwright.ir.entry import is_public
from shardwright.ir.manual import regions_around
from shardwright.ir.mlir import Op, Value
from shardwright.ir.sharding import replicated, shard_count, signature_sharding
from shardwright.ir.types import rank, shape
from shardwright.ops.factors import SHIFTED
from shardwright.ops.registry import known_factors
from shardwright.passes.unflatten.flow import (
    Flow,
    Link,
    buried_in,
    factor_at,
    is_separable,
    link_along,
    may_change,
)
from shardwright.passes.unflatten.parts import Parts, merges, regrouped_dims
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter

_RESHAPE = "stablehlo.reshape"
_TALL = 8


@pattern("reshape_by_rows", _RESHAPE, group="sw-unflatten", benefit=0)
def reshape_by_rows(op: Op, rw: Rewriter) -> None:
    """Move the axes to the first of the dimensions that a reshape merges, and so keep them all.

    Before: `return x.ravel()` for `f32[8@x,8@y]`, which gathers along `y` to give `f32[64@x]`

    After: one all-to-all to `f32[8@(x,y),8]`, which gives `f32[64@(x,y)]`
    """
    _by_rows(op, rw, exact=True)


@pattern("reshape_by_rows_in_sums", _RESHAPE, group="sw-unflatten", exact=False, benefit=-1)
def reshape_by_rows_in_sums(op: Op, rw: Rewriter) -> None:
    """Do as `reshape_by_rows`, also where that spreads a floating-point sum over more devices.

    Before: `(diff(x.ravel()) ** 2).sum()` for `f32[8@x,8@y]`, which gathers along `y`

    After: one all-to-all, a halo and an all-reduce
    """
    _by_rows(op, rw, exact=False)


def _by_rows(op: Op, rw: Rewriter, exact: bool) -> None:
    grid, flat = op.operands[0], op.result
    require(merges(shape(grid), shape(flat)), "it merges no dimensions")
    require(may_change(rw, op), "it has a stated sharding")
    require(not regions_around(op), "it is inside a manual region")
    sharding = require(rw.sharding(grid), "its operand is not sharded")
    parts = require(next(buried_in(rw, grid, flat), None), "it buries no sharded dimension")
    (first, *minor), (to, *rest) = regrouped_dims(shape(grid), shape(flat), parts.dim)
    axes = tuple(axis for dim in (first, *minor) for axis in sharding.dims[dim])
    is_even = not any(n % shard_count(axes) for n in (shape(grid)[first], shape(flat)[to]))
    require(is_even, "the axes do not divide its rows")

    after = rw.sharding(flat) or replicated(sharding.mesh, rank(flat))
    require(after.dims[to] != axes, "XLA does the same")
    is_wanted = {axis for dim in (to, *rest) for axis in after.dims[dim]} >= {*axes}
    flow = Flow(rw, Link(op=op, defines={flat: parts.at(to)}), staying_sharded, exact)
    ends = [use for _, uses in flow.exits() for use in uses]
    require(
        is_wanted or all(_is_free_result(*use) for use in ends),
        "a later operation may need the merged dimension whole",
    )
    gathered = shard_count(axes) // shard_count(sharding.dims[first])
    comes_back = is_wanted or not ends
    require(gathered > 2 or not comes_back, "going there and back moves as much as the gather")

    rows = replicated(sharding.mesh, rank(grid)).with_axes({first: axes})
    reshaped = rw.reshape(rw.constrain(grid, rows, closed=False), shape(flat))
    rows = replicated(sharding.mesh, rank(flat)).with_axes({to: axes})
    rw.replace(op, rw.constrain(reshaped, rows, closed=False))


def staying_sharded(op: Op, place: int, mark: Parts) -> Link[Parts] | None:
    """Links that change nothing. They only tell how far the dimension needs no gather."""
    if op.name == _RESHAPE and factor_at(op, place, mark.dim) is None:
        return Link(op=op, reads={(op, 0): mark} if place == 0 else {})
    for factor in (each for each in known_factors(op) if each.dims[place] == mark.dim):
        if factor.kind is SHIFTED or op.name == "stablehlo.fft" or is_separable(op, factor):
            return link_along(op, factor, mark, lambda rw, marks: None)
    if op.name == "stablehlo.custom_call" and place == 0 and _is_tall(op.operands[0], mark.dim):
        return Link(op=op, reads={(op, 0): mark}, rounds=True)
    return None


def _is_tall(matrix: Value, dim: int) -> bool:
    """`sw-whole-axis` factorises those by rows."""
    return dim == rank(matrix) - 2 and shape(matrix)[dim] > _TALL * shape(matrix)[-1]


def _is_free_result(user: Op, index: int) -> bool:
    function = user.parent.operation
    if user.name != "func.return" or not is_public(function):
        return False
    return signature_sharding(function, "res_attrs", index) is None

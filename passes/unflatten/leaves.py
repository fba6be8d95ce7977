"""Keeping apart the arrays that are joined into one vector, by `ravel_pytree` or by hand."""

import functools

from shardwright.errors import Decline, require
from shardwright.ir.manual import regions_around
from shardwright.ir.mlir import Op, Value
from shardwright.ir.types import rank, shape
from shardwright.passes.unflatten.borders import cuts_from_use, may_join_fields, written_dim
from shardwright.passes.unflatten.flow import Flow, buried_in, may_change
from shardwright.passes.unflatten.leaf_links import CONCATENATE, RESHAPE, UPDATE, grid_of, leaf_link
from shardwright.passes.unflatten.pieces import Cuts, Pieces
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter

_JOINS = (CONCATENATE, UPDATE, RESHAPE)
_MOST_COPIES = 4096
"""Each operation is repeated for each leaf."""


@pattern("keep_leaves_apart", _JOINS, group="sw-leaves")
def keep_leaves_apart(op: Op, rw: Rewriter) -> None:
    """Work on each of the sharded arrays that are joined into one vector, through loops too.

    Before: `y = 2 * concatenate([u.ravel(), v.ravel()])`, and then `y[:n]` and `y[n:]`

    After: `2 * u.ravel()` and `2 * v.ravel()`
    """
    _keep_apart(op, rw, exact=True)


@pattern("keep_leaves_apart_in_sums", _JOINS, group="sw-leaves", exact=False, benefit=2)
def keep_leaves_apart_in_sums(op: Op, rw: Rewriter) -> None:
    """Do as `keep_leaves_apart`, and go on through floating-point sums over the joined dimension.

    Before: `concatenate([u.ravel(), v.ravel()]).sum()`

    After: `u.ravel().sum() + v.ravel().sum()`
    """
    _keep_apart(op, rw, exact=False)


def _keep_apart(op: Op, rw: Rewriter, exact: bool) -> None:
    dim = written_dim(op)
    joins_grids = op.name == CONCATENATE and any(grid_of(leaf, dim) for leaf in op.operands)
    require(joins_grids or may_join_fields(op, dim), "it joins no flattened or long arrays")
    require(all(all(shape(x)) for x in op.operands), "it has an empty operand")
    require(may_change(rw, op), "it has a stated sharding")
    require(not regions_around(op), "it is inside a manual region")
    if joins_grids:
        cuts = Cuts(dim, tuple(shape(leaf)[dim] for leaf in op.operands))
        require(len(cuts.sizes) > 1, "it joins nothing")
        is_flat = rank(op.result) == 1 or any(_is_buried(rw, leaf, dim) for leaf in op.operands)
        fused = "it fuses dimensions that stay sharded, which `sw-projections` interleaves"
        require(is_flat, fused)
    else:
        cuts = cuts_from_use(rw, op, dim)
    pieces = Pieces(rw)
    link = functools.partial(leaf_link, rw, pieces)
    first = require(link(op, len(op.operands), cuts), "it joins other arrays")
    require(first.saves > 0 or not joins_grids, "the arrays are not sharded")
    # All the joins of one flow get the same answer until something changes.
    refused = rw.memo(keep_leaves_apart if exact else keep_leaves_apart_in_sums)
    state = rw.run.revision, rw.run.statistics.total()
    if (known := refused.get(op.result)) is not None and known[:2] == (state, cuts):
        raise Decline(known[2])
    flow = Flow(rw, first, link, exact)
    if (reason := _obstacle(flow, cuts, exact)) is not None:
        refused.update((value, (state, mark, reason)) for value, mark in flow.held.items())
        raise Decline(reason)
    pieces.rebuild(flow)


def _obstacle(flow: Flow[Cuts], cuts: Cuts, exact: bool) -> str | None:
    if not (exact or any(link.rounds for link in flow.links)):
        return "it is not followed by a floating-point sum"
    if flow.gain() <= 0:
        return flow.obstacle()
    if len(flow.links) * len(cuts.sizes) > _MOST_COPIES:
        return "too many operations would be repeated for each array"
    return None


def _is_buried(rw: Rewriter, leaf: Value, dim: int) -> bool:
    grid, _ = grid_of(leaf, dim) or (leaf, ())
    return any(parts and parts.dim == dim for parts in buried_in(rw, grid, leaf))

"""A scatter whose updates are several lists of entries, one after another."""

from dataclasses import replace

from shardwright.analysis.carries import unconstrained
from shardwright.errors import require
from shardwright.ir.indexed_access import SCATTER, build_access, indexed_access
from shardwright.ir.mlir import Op
from shardwright.ir.ops import int_attr, producer
from shardwright.ir.types import shape
from shardwright.passes.reach.entries import gathers_behind
from shardwright.passes.reach.lookups import UNKNOWN
from shardwright.passes.reach.siblings import splittable_monoid
from shardwright.rewrite.known_integers import integers
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter

_MOST_PARTS = 8


@pattern("scatter_parts_in_turn", SCATTER, group="sw-normalize", benefit=0)
def scatter_parts_in_turn(op: Op, rw: Rewriter) -> None:
    """Scatter the parts of concatenated updates one by one, so that each stays where it is made.

    Before: `x.at[TABLE].add(concatenate([flux, -flux]))`, where `flux` is gathered from shards

    After: `x.at[TABLE[:n]].add(flux).at[TABLE[n:]].add(-flux)`
    """
    access, reason = indexed_access(op), "its updates are not a few lists of entries"
    joined = require(producer(unconstrained(op.operands[-1]), "stablehlo.concatenate"), reason)
    dim, parts = int_attr(joined, "dimension"), list(joined.operands)
    carriers = [carrier for carrier, to in access.batch_dims.items() if to == dim]
    require(bool(carriers) and not access.batching_dims and len(parts) <= _MOST_PARTS, reason)
    # A stack of parts is a short dimension beside that of the entries.
    require(all(shape(part)[dim] >= max(2, *shape(part)) for part in parts), reason)
    splittable_monoid(op)
    require(integers(rw).array(access.indices) is not None, UNKNOWN)
    are_gathered = (next(gathers_behind(part, dim, rw, set()), None) for part in parts)
    require(any(are_gathered), "its updates are not gathered from a sharded array")
    total, end = access.operand, 0
    for part in parts:
        indices = rw.slice_dim(access.indices, carriers[0], end, end := end + shape(part)[dim])
        copy = build_access(rw, op, replace(access, operand=total, indices=indices))
        copy.operands[2], total = part, copy.result
    rw.replace(op, total)

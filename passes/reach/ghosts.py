"""Gathers and scatters by a fixed table, as on an unstructured mesh: only ghost rows travel."""

from shardwright.analysis.forward_slice import is_returned_whole
from shardwright.errors import require
from shardwright.ir.indexed_access import (
    GATHER,
    SCATTER,
)
from shardwright.ir.manual import manual_region
from shardwright.ir.mlir import Op, Value
from shardwright.ir.types import shape, with_extent
from shardwright.passes.reach.entries import Entries
from shardwright.passes.reach.exchange import Exchange
from shardwright.passes.reach.lookups import (
    UNKNOWN,
    Lookup,
    lookup_of,
    sets_once,
    split_scatter,
)
from shardwright.passes.reach.siblings import in_order, later_gathers, splittable_monoid, sum_around
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter

_LEAST_BLOCK = 64
"""Rows. A smaller result that nothing shards, such as a histogram, is cheap to all-reduce."""


@pattern("gather_ghost_rows", GATHER, group="sw-indexing", benefit=3, exact=False)
def gather_ghost_rows(op: Op, rw: Rewriter) -> None:
    """Give each device a block of a fixed table's entries, and fetch the rows that those name.

    All such gathers from one array share the messages. Later sums over the entries are split.

    Before: `u[CELLS]`, for which every device sums a whole result

    After: `concatenate([block, ghosts])[LOCAL_CELLS]`
    """
    x, exchange = op.operands[0], Exchange(_readable(op, rw), rw)
    first = exchange.lookups[op]
    is_reordering = first.count <= first.extent and 2 * exchange.ghosts.most > first.block
    require(not is_reordering, "it only moves rows, and many go to other devices")
    for other in later_gathers(op):
        exchange.join(other, _readable)
    lookups = list(exchange.lookups.values())
    outputs = [(each.data.type, each.split_data) for each in lookups]
    results = manual_region(rw, [(x, first.grid)], outputs, lambda own: exchange.gather(own[0]))
    for each, made in zip(lookups, results, strict=True):
        rw.replace(each.op, made)
    rw.estimate_shardings()


@pattern("scatter_ghost_rows", SCATTER, group="sw-indexing", benefit=3, exact=False)
def scatter_ghost_rows(op: Op, rw: Rewriter) -> None:
    """Scatter each device's entries of a fixed table, and send the ghost rows to their owners.

    Scatters that are added up share the messages.

    Before: `zeros(n).at[CELLS].add(y)`, which all-reduces the whole result

    After: a scatter into a block and its ghosts, which are then added to their owners' blocks
    """
    splittable_monoid(op)
    exchange = Exchange(_writable(op, rw), rw)
    found = exchange.lookups
    terms = sum_around(op, rw, found, lambda other: exchange.join(other, _writable))
    first, lookups = found[op], [found[each] for each in in_order(found)]

    def write(updates: list[Value]) -> list[Value]:
        blank = rw.broadcast(terms.identity(rw), exchange.held_shape)
        return [exchange.scatter(blank, list(zip(lookups, updates, strict=True)))]

    rw.move_before(terms.root)
    inputs = [(each.data, each.split_data) for each in lookups]
    [total] = manual_region(rw, inputs, [(op.result.type, first.grid)], write)
    terms.replace(rw, total)
    rw.estimate_shardings()


@pattern("set_ghost_rows", SCATTER, group="sw-indexing", benefit=3)
def set_ghost_rows(op: Op, rw: Rewriter) -> None:
    """Do as `scatter_ghost_rows` for a scatter that sets, if it sets no element twice.

    Before: `u.at[MASK].set(y)` with a sharded `y`, which gathers `y`

    After: a scatter into a block and its ghosts, which are then set in their owners' blocks
    """
    lookup = _writable(op, rw)
    require(sets_once(op, rw), "it is not known to set each element at most once")
    exchange, access = Exchange(lookup, rw), lookup.access
    sets_rows = lookup.merged(access.sizes) == with_extent(
        lookup.merged(shape(op.result)), lookup.dim, 1
    )
    is_plain = sets_rows and len(access.indexed_dims) == len(lookup.dims)
    require(is_plain or not exchange.plan.messages, "it sets parts of other devices' rows")

    def write(blocks: list[Value]) -> list[Value]:
        own = rw.reshape(blocks[0], lookup.block_shape)
        held = rw.pad_dim(own, lookup.dim, 0, exchange.plan.width)
        return [exchange.scatter(held, [(lookup, blocks[1])])]

    inputs = [(access.operand, lookup.grid), (lookup.data, lookup.split_data)]
    rw.replace(op, *manual_region(rw, inputs, [(op.result.type, lookup.grid)], write))
    rw.estimate_shardings()


def _readable(op: Op, rw: Rewriter) -> Lookup:
    lookup = lookup_of(op, rw)
    require(lookup.is_known, UNKNOWN)
    if not lookup.is_split:
        is_whole = is_returned_whole(op.result, op.operands[0], rw.sharding)
        require(not is_whole, "every device needs the whole result")
        Entries(lookup, rw)
    return lookup


def _writable(op: Op, rw: Rewriter) -> Lookup:
    lookup = split_scatter(op, rw)
    require(not lookup.is_new or lookup.block >= _LEAST_BLOCK, "its result is small")
    return lookup

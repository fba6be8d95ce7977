"""Sorting the cells or the edges of a mesh, so that each device gets those near its own nodes."""

import contextlib
import functools
import operator
from collections.abc import Container, Sequence

import numpy as np

from shardwright.analysis.carries import initial_if_invariant
from shardwright.analysis.integers import Integers
from shardwright.errors import Decline, require
from shardwright.geometry.entry_orders import Order, breadth_first, by_owner, in_blocks
from shardwright.geometry.ghost_rows import Ghosts
from shardwright.ir.indexed_access import GATHER, INDEXING, forget_index_promises, take_along
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import ints_attr, producer
from shardwright.ir.sharding import shard_count
from shardwright.ir.types import element_type, is_bool, rank, set_extent, shape, with_extent
from shardwright.ops.any_order import repeats_along
from shardwright.ops.fixed_gather import known_rows
from shardwright.ops.registry import resize
from shardwright.passes.reach.entries import Entries, Input, closed_entries, making_factor
from shardwright.passes.reach.lookups import (
    UNKNOWN,
    Lookup,
    is_listed,
    lookup_of,
    require_no_halo,
)
from shardwright.passes.reach.siblings import later_gathers
from shardwright.rewrite.known_integers import integers
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter

_FEW, _LEAST_GAIN = 64, 2
_DEEPEST = 50


@pattern("sort_entries_by_owner", GATHER, group="sw-indexing", benefit=4, exact=False)
def sort_entries_by_owner(op: Op, rw: Rewriter) -> None:
    """Put the entries of fixed tables in the order of the rows that they name, in equal blocks.

    Each device's block of entries then names mostly its own rows. Fillers, which no scatter
    writes, spare XLA the masks of uneven blocks.

    Before: `segment_sum(WEIGHTS * u[COLUMNS], ROWS)`, with the entries in any order

    After: `segment_sum(WEIGHTS[ORDER] * u[COLUMNS[ORDER]], ROWS[ORDER])`
    """
    first, seen = lookup_of(op, rw), set[Op]()
    require(first.is_known, UNKNOWN)
    # The later gathers from the same array come first, since this one's exchange will serve them.
    for other in later_gathers(op):
        with contextlib.suppress(Decline):
            require(other not in seen and not rw.run.is_frozen(other), "it is settled")
            _reorder(rw, *_plan(lookup_of(other, rw), rw, seen))
            return rw.revisit([op])
    _reorder(rw, *_plan(first, rw, seen))


def _plan(first: Lookup, rw: Rewriter, seen: set[Op]) -> tuple[Entries, Order]:
    require(first.is_known, UNKNOWN)
    entries = closed_entries(first, rw)
    seen.update(entries.lookups)
    order = _best_order([each for each in entries.lookups.values() if each.is_known], entries.count)
    require_no_halo(first, _ghost_count([first], order), rw)
    return entries, order


def _reorder(rw: Rewriter, entries: Entries, order: Order) -> None:
    reordered = _Reordered(rw, order, entries.factors)
    made = {each: _new_input(rw, entries, each, reordered) for each in entries.inputs}
    nothings = _identities(rw, entries) if order.is_filler.any() else {}
    for each, value in made.items():
        each.op.operands[each.place] = value
    for value, dim in entries.dims.items():
        set_extent(value, dim, reordered.extent(shape(value)[dim]))
    for each, nothing in nothings.items():
        _mask(rw, each, nothing, order)
    for follower, factor in entries.factors.items():
        resize(follower, [factor])
        if follower.name in INDEXING:
            forget_index_promises(follower)
        rw.modified(follower)
    rw.erase_if_dead(reordered.originals)
    rw.memo(Integers).clear()
    rw.estimate_shardings()


def _best_order(lookups: Sequence[Lookup], count: int) -> Order:
    # By the rows that are written, among equals, which suits the caches too.
    key = max(lookups, key=lambda each: (each.extent, not each.access.clamps))
    devices, block = shard_count(key.axes), key.block
    given = best = in_blocks(np.arange(count), devices)
    before = after = _ghost_count(lookups, given)
    writes_ghosts = not key.access.clamps and _ghost_count([key], given) > 0
    if _FEW * before > block or writes_ghosts:
        best = by_owner(key.rows.reshape(count, -1), block, devices)
        after = _ghost_count(lookups, best)
        # Sparing the scatter its message is worth more ghosts, but fewer than would undo this.
        if writes_ghosts and 2 * after <= 3 * before and not _ghost_count([key], best):
            return best
    if after > _LEAST_GAIN * block:
        # The rows are in no useful order. Entries that share rows then at least fetch each once.
        rows = [each.rows.reshape(count, -1) for each in lookups if each.block == block]
        best = in_blocks(breadth_first(np.concatenate(rows, axis=1), devices * block), devices)
        after = _ghost_count(lookups, best)
    if _LEAST_GAIN * after < before and 2 * after <= key.extent:
        return best
    is_uneven = len(given.entries) > count and not key.access.clamps and is_listed(key)
    require(is_uneven, "sorting its entries would gain little")
    return given


def _ghost_count(lookups: Sequence[Lookup], order: Order) -> int:
    """The most that a device has in any one array."""
    by_block: dict[int, list[Ghosts]] = {}
    for each in lookups:
        items = order.of_items(each.access.data_shape[each.data_dim])
        by_block.setdefault(each.block, []).append(each.ghosts(items.entries))
    return max(functools.reduce(operator.or_, some).most for some in by_block.values())


def _drops_fillers(entries: Entries, op: Op) -> bool:
    found = entries.lookups.get(op)
    return found is not None and found.is_known and not found.access.clamps


def _new_input(rw: Rewriter, entries: Entries, use: Input, reordered: "_Reordered") -> Value:
    value = use.op.operands[use.place]
    if not (use.place == 1 and _drops_fillers(entries, use.op)):
        return reordered.of(value, use.dim)
    access, items = entries.lookups[use.op].access, reordered.order.of_items(shape(value)[use.dim])
    far = max(shape(access.operand))
    table = known_rows(access, integers(rw)).reshape(shape(value)).clip(-far, far)
    table = table.take(items.entries, use.dim).astype(np.int32)
    np.moveaxis(table, use.dim, 0)[items.is_filler] = -far
    reordered.originals += filter(None, [producer(value)])
    rw.move_before(use.op)
    return rw.constant(table)


def _identities(rw: Rewriter, entries: Entries) -> dict[Input, Value]:
    """What stands for a filler in each operand of a reduction that would count it."""
    found = {}
    for op, factor in entries.factors.items():
        if (monoid := factor.monoid) is not None and not _drops_fillers(entries, op):
            rw.move_before(op)
            for place, dim in enumerate(factor.operands):
                if dim is not None and not (op.name in INDEXING and place == 1):
                    element = element_type(op.operands[place])
                    found[Input(op, place, dim)] = monoid.constant(rw, element)
    return found


def _mask(rw: Rewriter, use: Input, nothing: Value, order: Order) -> None:
    dims = shape(value := use.op.operands[use.place])
    rw.move_before(use.op)
    flags = order.is_filler.repeat(dims[use.dim] // len(order.entries)).astype(np.int8)
    is_filler = rw.compare(
        "NE", listed := rw.constant(flags), rw.full(flags.shape, 0, element_type(listed))
    )
    mask = rw.broadcast(is_filler, dims, [use.dim])
    use.op.operands[use.place] = rw.select(mask, rw.broadcast(nothing, dims), value)


class _Reordered:
    """Values with their entries in another order, each made where its original is.

    Work that every device would do for all entries is repeated on reordered operands, so that each
    device can do its part.
    """

    def __init__(self, rw: Rewriter, order: Order, followers: Container[Op]) -> None:
        """The `followers` are about to change, and so cannot be repeated."""
        self._rw, self.order, self._followers = rw, order, followers
        self._made: dict[tuple[Value, int], Value] = {}
        self.originals: list[Op] = []

    def extent(self, old: int) -> int:
        return old // self.order.length * len(self.order.entries)

    def of(self, value: Value, dim: int, depth: int = 0) -> Value:
        if (value, dim) not in self._made:
            self._made[value, dim] = self._make(value, dim, depth)
            self.originals += filter(None, [producer(value)])
        return self._made[value, dim]

    def _make(self, value: Value, dim: int, depth: int) -> Value:
        rw, op, old = self._rw, producer(value), shape(value)[dim]
        dims = with_extent(shape(value), dim, self.extent(old))
        if (initial := initial_if_invariant(value)) is not None:
            return self.of(initial, dim, depth)
        rw.move_to_definition(value)
        spread = producer(value, "stablehlo.broadcast_in_dim")
        if spread and dim not in ints_attr(spread, "broadcast_dimensions"):
            return rw.clone_like(spread, list(spread.operands), [dims]).result
        if repeats_along(value, dim):
            return rw.broadcast(rw.slice_dim(value, dim, 0, 1), dims, range(rank(value)))
        items = self.order.of_items(old).entries
        table = None if is_bool(element_type(value)) else integers(rw).array(value)
        if table is not None:
            return rw.constant(table.take(items, dim), element_type(value))
        factor = None if depth > _DEEPEST or op in self._followers else making_factor(value, dim)
        if op is not None and factor is not None and factor.size % self.order.length == 0:
            pairs = zip(op.operands, factor.operands, strict=True)
            operands = [x if at is None else self.of(x, at, depth + 1) for x, at in pairs]
            rw.move_after(op)
            resize(copy := rw.clone_like(op, operands, [dims]), [factor])
            forget_index_promises(copy)
            return copy.result
        if self.order.only_fills:
            return rw.pad_dim(value, dim, 0, dims[dim] - old)
        return take_along(rw, value, rw.constant(items.astype(np.int32)), dim)

"""Sorting the cells or the edges of a mesh, so that each device gets those near its own nodes."""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from shardwright.analysis.carries import carry_of
from shardwright.analysis.integers import Integers
from shardwright.errors import require
from shardwright.geometry.ghost_rows import Ghosts, breadth_first
from shardwright.geometry.row_tables import Table
from shardwright.ir.indexed_access import GATHER, INDEXING, forget_index_promises, take_along
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import producer
from shardwright.ir.types import element_type, is_bool, shape
from shardwright.ops.any_order import repeats_along
from shardwright.passes.reach.entries import closed_entries, making_factor
from shardwright.passes.reach.lookups import UNKNOWN, Lookup, lookup_of
from shardwright.rewrite.known_integers import integers
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter

_FEW, _LEAST_GAIN = 8, 2
_DEEPEST = 50


@pattern("sort_entries_by_owner", GATHER, group="sw-indexing", benefit=4, exact=False)
def sort_entries_by_owner(op: Op, rw: Rewriter) -> None:
    """Put the entries of fixed tables in the order of the rows that they name.

    Each device's block of entries then names mostly its own rows.

    Before: `segment_sum(WEIGHTS * u[COLUMNS], ROWS)`, with the entries in any order

    After: `segment_sum(WEIGHTS[ORDER] * u[COLUMNS[ORDER]], ROWS[ORDER])`
    """
    first = lookup_of(op, rw)
    require(first.is_known, UNKNOWN)
    entries = closed_entries(first, rw)
    order = _best_order([each for each in entries.lookups.values() if each.is_known], entries.count)
    reordered = _Reordered(rw, order)
    inputs = [
        (each, reordered.of(each.op.operands[each.place], each.dim)) for each in entries.inputs
    ]
    for each, value in inputs:
        each.op.operands[each.place] = value
    for each in entries.factors:
        if each.name in INDEXING:
            forget_index_promises(each)
        rw.modified(each)
    rw.erase_if_dead(reordered.originals)
    rw.memo(Integers).clear()
    rw.estimate_shardings()


def _best_order(lookups: Sequence[Lookup], count: int) -> Table:
    # By the rows that are written, if there are any, which suits the caches too.
    key = next((each for each in lookups if not each.access.clamps), lookups[0])
    before = _ghost_count(lookups, np.arange(count))
    require(_FEW * before > key.block, "its entries name mostly their devices' own rows")
    order = np.argsort(key.rows().reshape(count, -1).max(1), kind="stable")
    if (after := _ghost_count(lookups, order)) > _LEAST_GAIN * key.block:
        # The rows are in no useful order. Entries that share rows then at least fetch each once.
        rows = [each.rows().reshape(count, -1) for each in lookups if each.extent == key.extent]
        order = breadth_first(np.concatenate(rows, axis=1), key.extent)
        after = _ghost_count(lookups, order)
    require(_LEAST_GAIN * after < before, "sorting its entries would gain little")
    require(2 * after <= key.extent, "its entries name distant rows in any order")
    return order


def _ghost_count(lookups: Sequence[Lookup], order: Table) -> int:
    """The most that a device has in any one array."""
    by_extent: dict[int, list[Ghosts]] = {}
    for each in lookups:
        items = _of_items(order, each.access.data_shape[each.data_dim])
        by_extent.setdefault(each.extent, []).append(each.ghosts(items))
    return max(functools.reduce(operator.or_, some).most for some in by_extent.values())


def _of_items(order: Table, extent: int) -> Table:
    """The order [1, 0] of two entries is the order [3, 4, 5, 0, 1, 2] of their six items."""
    return np.arange(extent).reshape(len(order), -1)[order].ravel()


class _Reordered:
    """Values with their entries in another order, each made where its original is.

    Work that every device would do for all entries is repeated on reordered operands, so that each
    device can do its part.
    """

    def __init__(self, rw: Rewriter, order: Table) -> None:
        self._rw, self._order = rw, order
        self._made: dict[tuple[Value, int], Value] = {}
        self.originals: list[Op] = []

    def of(self, value: Value, dim: int, depth: int = 0) -> Value:
        if (value, dim) not in self._made:
            self._made[value, dim] = self._make(value, dim, depth)
            self.originals += filter(None, [producer(value)])
        return self._made[value, dim]

    def _make(self, value: Value, dim: int, depth: int) -> Value:
        rw, op = self._rw, producer(value)
        if repeats_along(value, dim):
            return value
        if (carry := carry_of(value)) is not None and carry.is_invariant:
            return self.of(carry.initial, dim, depth)
        items = _of_items(self._order, shape(value)[dim])
        table = None if is_bool(element_type(value)) else integers(rw).array(value)
        factor = making_factor(value, dim) if table is None and depth < _DEEPEST else None
        if op is not None and factor is not None and factor.size % len(self._order) == 0:
            pairs = zip(op.operands, factor.operands, strict=True)
            operands = [x if at is None else self.of(x, at, depth + 1) for x, at in pairs]
            rw.move_after(op)
            copy = rw.clone_like(op, operands, [shape(value)])
            forget_index_promises(copy)
            return copy.result
        rw.move_to_definition(value)
        if table is not None:
            return rw.constant(table.take(items, dim), element_type(value))
        return take_along(rw, value, rw.constant(items.astype(np.int32)), dim)

"""Gathers and scatters by a fixed table, as on an unstructured mesh: only ghost rows travel."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from shardwright.analysis.forward_slice import is_returned_whole
from shardwright.errors import Decline, require
from shardwright.geometry.ghost_rows import Ghosts
from shardwright.geometry.row_tables import Tables
from shardwright.ir.indexed_access import (
    GATHER,
    SCATTER,
    IndexedAccess,
    build_access,
    forget_index_promises,
)
from shardwright.ir.manual import manual_region
from shardwright.ir.mlir import Op, Value
from shardwright.ir.types import element_bytes, element_type, rank, shape, with_extent
from shardwright.passes.reach.entries import Entries
from shardwright.passes.reach.lookups import (
    UNKNOWN,
    Lookup,
    lookup_of,
    require_no_formula,
    split_scatter,
)
from shardwright.passes.reach.siblings import in_order, later_gathers, splittable_monoid, sum_around
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.by_tables import own_line, sent_back, transfers_of, with_received
from shardwright.spmd.delivery import MOST_ROUNDS
from shardwright.spmd.device import Device

_LEAST_BLOCK = 64
"""Rows. A smaller result that nothing shards, such as a histogram, is cheap to all-reduce."""


@pattern("gather_ghost_rows", GATHER, group="sw-indexing", benefit=3, exact=False)
def gather_ghost_rows(op: Op, rw: Rewriter) -> None:
    """Give each device a block of a fixed table's entries, and fetch the rows that those name.

    All such gathers from one array share the messages. Later sums over the entries are split.

    Before: `u[CELLS]`, for which every device sums a whole result

    After: `concatenate([block, ghosts])[LOCAL_CELLS]`
    """
    x, exchange = op.operands[0], _Exchange(_readable(op, rw), rw)
    first = exchange.lookups[op]
    is_reordering = first.count <= first.extent and 2 * exchange.ghosts.most > first.block
    require(not is_reordering, "it only moves rows, and many go to other devices")
    for other in later_gathers(op):
        exchange.join(other, _readable)
    lookups, device = list(exchange.lookups.values()), Device(rw, first.grid.mesh)

    def read(blocks: list[Value]) -> list[Value]:
        held = with_received(device, first.axes, blocks[0], first.dim, exchange.plan.messages)
        return [exchange.local_copy(device, each, held).result for each in lookups]

    outputs = [(each.data.type, each.split_data) for each in lookups]
    results = manual_region(rw, [(x, first.grid)], outputs, read)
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
    exchange = _Exchange(_writable(op, rw), rw)
    found = exchange.lookups
    terms = sum_around(op, rw, found, lambda other: exchange.join(other, _writable))
    first, lookups = found[op], [found[each] for each in in_order(found)]
    device, dim, plan = Device(rw, first.grid.mesh), first.dim, exchange.plan
    block = first.grid.local_shape(shape(op.result))

    def write(updates: list[Value]) -> list[Value]:
        end = block[dim] + plan.width
        total = rw.broadcast(terms.identity(rw), with_extent(block, dim, end))
        for each, data in zip(lookups, updates, strict=True):
            copy = exchange.local_copy(device, each, total)
            copy.operands[2], total = data, copy.result
        if not plan.messages:
            return [total]
        ghosts = rw.slice_dim(total, dim, block[dim], end)
        arrived = sent_back(device, first.axes, ghosts, dim, plan.messages)
        rows = np.concatenate([each.packing for each in plan.messages], axis=1)
        own = rw.slice_dim(total, dim, 0, block[dim])
        return [_combine_rows(rw, op, own, dim, own_line(device, first.axes, rows), arrived)]

    rw.move_before(terms.root)
    inputs = [(each.data, each.split_data) for each in lookups]
    [total] = manual_region(rw, inputs, [(op.result.type, first.grid)], write)
    terms.replace(rw, total)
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


class _Exchange:
    """The ghosts of some gathers from one array, or of some scatters into one."""

    def __init__(self, first: Lookup, rw: Rewriter) -> None:
        self._first, self._rw = first, rw
        self.lookups = {first.op: first}
        self.ghosts = first.ghosts()
        self.plan = self._best_plan(self.ghosts)
        require_no_formula(first, rw)

    def join(self, op: Op, view: Callable[[Op, Rewriter], Lookup]) -> bool:
        with contextlib.suppress(Decline):
            require(op not in self.lookups and not self._rw.run.is_frozen(op), "it is settled")
            other = view(op, self._rw)
            require(other.is_like(self._first), "it is split in another way")
            self.plan = self._best_plan(ghosts := self.ghosts | other.ghosts())
            self.ghosts, self.lookups[op] = ghosts, other
        return op in self.lookups

    def _best_plan(self, ghosts: Ghosts) -> Tables:
        first, price = self._first, self._rw.run.machine.price
        row = with_extent(first.grid.local_shape(shape(first.access.operand)), first.dim, 1)
        size = math.prod(row) * element_bytes(element_type(first.data))
        most = (ghosts.period - ghosts.block) // 2
        best = min(
            ghosts.plans(MOST_ROUNDS, most) if ghosts.most <= most else (),
            key=lambda plan: sum(map(price, transfers_of(first.axes, plan.messages, size))),
            default=None,
        )
        return require(best, "a device needs over half of the rows that the others hold")

    def local_copy(self, device: Device, lookup: Lookup, held: Value) -> Op:
        """The gather or scatter of one device's entries, on its block and ghosts."""
        access, rw = lookup.access, self._rw
        table = lookup.local_starts(self.ghosts.local(lookup.dealt_rows(), self.plan))
        local = replace(
            access,
            operand=held,
            indices=own_line(device, lookup.axes, table),
            data_shape=lookup.split_data.local_shape(access.data_shape),
            sizes=lookup.grid.local_shape(access.sizes),
        )
        forget_index_promises(copy := build_access(rw, lookup.op, local))
        return copy


def _combine_rows(rw: Rewriter, like: Op, x: Value, dim: int, rows: Value, updates: Value) -> Value:
    """`x.at[rows].add(updates)` along `dim`, with the body of `like`."""
    access = IndexedAccess(
        operand=x,
        indices=rows,
        data_shape=shape(updates),
        clamps=False,
        sizes=with_extent(shape(x), dim, 1),
        vector_dim=None,
        indexed_dims=(dim,),
        batch_dims={0: dim},
        window_dims={d: d for d in range(rank(x)) if d != dim},
        batching_dims={},
    )
    forget_index_promises(copy := build_access(rw, like, access))
    copy.operands[2] = updates
    return copy.result

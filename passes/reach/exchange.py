"""The messages that bring ghost rows, and the gathers and scatters that work on them."""

import contextlib
import math
from collections.abc import Callable, Sequence

import numpy as np

from shardwright.errors import Decline, require
from shardwright.geometry.ghost_rows import Ghosts
from shardwright.geometry.row_tables import Tables
from shardwright.ir.indexed_access import (
    IndexedAccess,
    build_access,
    forget_index_promises,
)
from shardwright.ir.mlir import Op, Value
from shardwright.ir.types import Shape, element_bytes, element_type, rank, shape, with_extent
from shardwright.passes.reach.lookups import (
    Lookup,
    require_no_halo,
)
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.by_tables import own_line, sent_back, transfers_of, with_received
from shardwright.spmd.delivery import MOST_ROUNDS
from shardwright.spmd.device import Device

_LARGEST_PACKING = 1 << 24
"""Every device stores what all of them pack."""


class Exchange:
    """The ghosts of some gathers from one array, or of some scatters into one."""

    def __init__(self, first: Lookup, rw: Rewriter) -> None:
        self._first, self._rw, self._device = first, rw, Device(rw, first.grid.mesh)
        self.lookups = {first.op: first}
        self.ghosts = first.ghosts()
        self.plan = self._best_plan(self.ghosts)
        require_no_halo(first, self.ghosts.most, rw)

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
        row = with_extent(first.block_shape, first.dim, 1)
        size = math.prod(row) * element_bytes(element_type(first.data))
        most = min((ghosts.period - ghosts.block) // 2, _LARGEST_PACKING // ghosts.devices)
        best = min(
            ghosts.plans(MOST_ROUNDS, most) if ghosts.most <= most else (),
            key=lambda plan: sum(map(price, transfers_of(first.axes, plan.messages, size))),
            default=None,
        )
        return require(best, "a device needs too many of the rows that the others hold")

    @property
    def held_shape(self) -> Shape:
        """Of a block with its ghosts."""
        first = self._first
        return with_extent(first.block_shape, first.dim, first.block + self.plan.width)

    def gather(self, block: Value) -> list[Value]:
        """What each of the gathers gives for this device's entries."""
        first, own = self._first, self._rw.reshape(block, self._first.block_shape)
        held = with_received(self._device, first.axes, own, first.dim, self.plan.messages)
        return [self._local_copy(each, held).result for each in self.lookups.values()]

    def scatter(self, held: Value, updates: Sequence[tuple[Lookup, Value]]) -> Value:
        """This device's block, after its own updates and those of its rows on other devices."""
        rw, first, messages = self._rw, self._first, self.plan.messages
        for each, data in updates:
            copy = self._local_copy(each, held)
            copy.operands[2], held = data, copy.result
        own = rw.slice_dim(held, first.dim, 0, first.block)
        if messages:
            ghosts = rw.slice_dim(held, first.dim, first.block, self.held_shape[first.dim])
            arrived = sent_back(self._device, first.axes, ghosts, first.dim, messages)
            packing = np.concatenate([each.packing for each in messages], axis=1)
            rows = own_line(self._device, first.axes, packing)
            own = _combine_rows(rw, first.op, own, first.dim, rows, arrived)
        return rw.reshape(own, first.grid.local_shape(shape(first.access.operand)))

    def _local_copy(self, lookup: Lookup, held: Value) -> Op:
        table = lookup.local_starts(self.ghosts.local(lookup.dealt_rows(), self.plan))
        local = lookup.on_blocks(held, own_line(self._device, lookup.axes, table))
        forget_index_promises(copy := build_access(self._rw, lookup.op, local))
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

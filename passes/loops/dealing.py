"""Tables of microbatches, and dealing their rows so that no row leaves its device.

Two devices hold rows `0 1 2 3 4 5 | 6 7 8 9 a b`. Three microbatches of them are:

    as written    0 1 2 3      dealt    0 1 | 6 7
                  4 5 6 7               2 3 | 8 9
                  8 9 a b               4 5 | a b
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from shardwright.analysis.constants import uniform_number
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import ELEMENTWISE, ints_attr, producer, use_sites
from shardwright.ir.sharding import (
    Axes,
    Mesh,
    read_meshes,
    read_sharding,
    shard_count,
    sharding_attr,
    split_along,
)
from shardwright.ir.types import rank, shape
from shardwright.ops.factors import PARALLEL, Factor
from shardwright.ops.registry import known_factors
from shardwright.passes.loops.batches import move_dim
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.split_reductions import monoid_of_reduction

_RESHAPE, _CONSTRAINT = "stablehlo.reshape", "sdy.sharding_constraint"
_KEEP_PLACES = ELEMENTWISE | {
    _CONSTRAINT,
    *(f"stablehlo.{name}" for name in ("broadcast_in_dim", "pad", "slice", "transpose")),
}
_DEEPEST = 6


class Table(NamedTuple):
    """`trip` is the dimension that a loop runs over, and `row` that of a microbatch's rows."""

    value: Value
    trip: int
    row: int


class Cut(NamedTuple):
    """A table that was made by splitting dimension `dim` of `source`."""

    table: Table
    source: Value
    dim: int


def find_cut(value: Value, trip: int, depth: int = _DEEPEST) -> Cut | None:
    """Look for the `x.reshape(n, -1, ...)` that `value` comes from."""
    if (op := producer(value)) is None or not depth or not all(shape(value)):
        return None
    if op.name == _RESHAPE:
        if uniform_number(value) is not None:  # dealing leaves it as it is, to be found again
            return None
        source, ahead = op.operands[0], math.prod(shape(value)[:trip])
        dims = [d for d in range(rank(source)) if math.prod(shape(source)[:d]) == ahead]
        is_split = dims and trip + 1 < rank(value)
        return Cut(Table(value, trip, trip + 1), source, dims[-1]) if is_split else None
    if (trips := _factor_to(op, trip)) is None:
        return None
    for index, dim in enumerate(trips.operands):
        if dim is not None and (cut := find_cut(op.operands[index], dim, depth - 1)):
            rows = _factor_from(op, index, cut.table.row)
            if rows is not None and (row := rows.results[0]) is not None:
                return cut._replace(table=Table(value, trip, row))
    return None


def _kept_factors(op: Op) -> list[Factor]:
    factors = known_factors(op) if op.name in _KEEP_PLACES else ()
    return [factor for factor in factors if factor.kind is PARALLEL]


def _factor_to(op: Op, dim: int) -> Factor | None:
    return next((factor for factor in _kept_factors(op) if factor.results[0] == dim), None)


def _factor_from(op: Op, index: int, dim: int) -> Factor | None:
    return next((factor for factor in _kept_factors(op) if factor.operands[index] == dim), None)


@dataclass(frozen=True)
class Dealer:
    rw: Rewriter
    mesh: Mesh
    axes: Axes

    def deal(self, table: Table, depth: int = _DEEPEST) -> Value:
        """Rows are dealt where they were cut, since no sharding may describe the cut itself."""
        rw, (value, _, row) = self.rw, table
        if uniform_number(value) is not None:
            return value
        op = producer(value)
        if op is not None and depth and (dealt := self._deal_operands(op, table, depth)):
            return dealt
        value, first = _side_by_side(rw, table)
        blocks = self._reshape(value, _split(shape(value), first, shard_count(self.axes)), first)
        dealt = self._reshape(self._swap(blocks, first, first + 1), shape(value), first + 1)
        sharding = split_along(self.mesh, rank(dealt), first + 1, self.axes)
        return move_dim(rw, rw.constrain(dealt, sharding, closed=False), first + 1, row)

    def _deal_operands(self, op: Op, table: Table, depth: int) -> Value | None:
        trips, rows = _factor_to(op, table.trip), _factor_to(op, table.row)
        if trips is None or rows is None:
            return None
        places = list(zip(op.operands, trips.operands, rows.operands, strict=True))
        if any((trip is None) != (row is None) for _, trip, row in places):
            return None
        operands = [
            x if trip is None or row is None else self.deal(Table(x, trip, row), depth - 1)
            for x, trip, row in places
        ]
        copy = self.rw.clone_like(op, operands, [shape(op.result)])
        if op.name == _CONSTRAINT:
            stated = read_sharding(op.attributes["sharding"], read_meshes(self.rw.run.module))
            moved = stated.without(self.axes).with_axes({table.row: self.axes})
            copy.attributes["sharding"] = sharding_attr(moved, closed=False)
        return copy.result

    def collect(self, table: Table) -> None:
        """Give the users of a dealt table its rows in their old order, unless they do not mind."""
        rw, (value, trip, row) = self.rw, table
        uses, waiting = use_sites(value), []
        for user, index in uses:
            if user.name == "stablehlo.transpose":
                order = ints_attr(user, "permutation")
                self.collect(Table(user.result, order.index(trip), order.index(row)))
            elif not _reduces_both(user, table):
                waiting.append((user, index))
        if not waiting:
            return
        rw.move_after(value.owner.operation)
        dealt, first = _side_by_side(rw, table)
        dims = list(_split(shape(dealt), first, shard_count(self.axes)))
        dims[first : first + 2] = dims[first + 1], dims[first]
        blocks = self._swap(self._reshape(dealt, tuple(dims), first + 1), first, first)
        whole = move_dim(rw, rw.hlo("reshape", [blocks], dealt.type), first + 1, row)
        for user, index in waiting:
            is_merged = user.name == _RESHAPE and row == trip + 1
            user.operands[index] = blocks if is_merged else whole
            rw.modified(user)

    def _reshape(self, value: Value, dims: tuple[int, ...], split: int) -> Value:
        while (op := producer(value, _RESHAPE)) is not None and shape(value) != dims:
            value = op.operands[0]
        return self._assumed(self.rw.reshape(value, dims), split)

    def _swap(self, value: Value, first: int, split: int) -> Value:
        order = list(range(rank(value)))
        order[first : first + 2] = first + 1, first
        op = producer(value, "stablehlo.transpose")
        if op is not None and list(ints_attr(op, "permutation")) == order:
            return op.operands[0]
        return self._assumed(self.rw.transpose(value, order), split)

    def _assumed(self, value: Value, dim: int) -> Value:
        """The next loop can then be dealt without another propagation."""
        if producer(value) in self.rw.built:
            sharding = split_along(self.mesh, rank(value), dim, self.axes)
            self.rw.run.shardings().assume(value, sharding)
        return value


def _side_by_side(rw: Rewriter, table: Table) -> tuple[Value, int]:
    """The table with its rows right after its trips, and the dimension of its trips."""
    first = table.trip - (table.row < table.trip)
    return move_dim(rw, table.value, table.row, first + 1), first


def _split(dims: tuple[int, ...], first: int, shards: int) -> tuple[int, ...]:
    """`(trips, rows)` becomes `(shards, trips, rows // shards)`."""
    return (*dims[:first], shards, dims[first], dims[first + 1] // shards, *dims[first + 2 :])


def _reduces_both(op: Op, table: Table) -> bool:
    if op.name != "stablehlo.reduce" or monoid_of_reduction(op) is None:
        return False
    return {table.trip, table.row} <= set(ints_attr(op, "dimensions"))

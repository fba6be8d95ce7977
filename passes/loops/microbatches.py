"""Gradient accumulation and chunked losses: loops over `x.reshape(n, -1, ...)`.

Each microbatch lies on a few devices, so XLA gathers it. These patterns split every microbatch over
all devices, and keep their number, which is what saves the memory.
"""

import math

from shardwright.analysis.constants import uniform_number
from shardwright.errors import Decline, require
from shardwright.ir.manual import regions_around
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import (
    ELEMENTWISE,
    ints_attr,
    producer,
)
from shardwright.ir.sharding import Axes, are_whole, overlap, shard_count, split_along
from shardwright.ir.types import rank, shape, size_in_bytes
from shardwright.ops.linearity import steps_from
from shardwright.passes.loops.accumulation import NO_TOTAL, accumulates, require_training
from shardwright.passes.loops.annotations import forget_shardings_in, replace_invariant
from shardwright.passes.loops.batch_dims import BatchDims
from shardwright.passes.loops.dealing import Cut, Dealer, Table, find_cut
from shardwright.passes.loops.flow import has_product
from shardwright.passes.loops.independence import exchangeable_rows
from shardwright.passes.loops.maps import RowMap, ScannedOperand, as_map
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.cost import LocalWork
from shardwright.spmd.monoid import Monoid
from shardwright.spmd.split_reductions import monoid_of_reduction

_WHILE = "stablehlo.while"

Cuts = dict[ScannedOperand, Cut]


@pattern("deal_microbatches", _WHILE, group="sw-regroup", benefit=3, exact=False)
def deal_microbatches(op: Op, rw: Rewriter) -> None:
    """Let each device cut its own rows into microbatches, where the sum over them is the same.

    Before: `for batch in x.reshape(4, -1): total += f(batch).sum(0)`, with `x` gathered

    After: `for batch in x_block.reshape(4, -1): part += f(batch).sum(0)`
    """
    found = as_map(op)
    require(len(found.rows) == found.extent, "it does not visit every microbatch")
    cuts, dealer = _sharded(_cuts(found), rw)
    shards = shard_count(dealer.axes)
    read = _row_tables(found, cuts, shards)
    rows, stacks = exchangeable_rows(found, shards, {t.inner: read[t].row for t in read})
    require(bool(stacks) or accumulates(op) or _has_split_weights(found, dealer), NO_TOTAL)
    for table, monoid in stacks.items():
        is_totalled = table.written and _is_totalled(table.written.result, table.dim, monoid)
        require(bool(is_totalled), "the sum over each microbatch is used on its own")
    if found.extent % shards == 0:
        share = max(map(size_in_bytes, (op.results[0] for op in _work(rows))), default=0) // shards
        price = rw.run.machine.price
        is_thin = price(LocalWork(copies=share)) < price(LocalWork(launches=1))
        require(not is_thin, "its microbatches are small, and each device has whole ones")

    _replace_tables(op, rw, {table: dealer.deal(place) for table, place in read.items()})
    for table in found.tables:
        if table.written and table.inner in rows.dims:
            dealer.collect(Table(table.written.result, table.dim, rows.dims[table.inner]))


@pattern("spread_microbatches", _WHILE, group="sw-regroup", benefit=2, exact=False)
def spread_microbatches(op: Op, rw: Rewriter) -> None:
    """Split each microbatch over all devices, where its rows must stay together.

    They must for batch statistics, dropout, a loss that is divided by a count of tokens, a running
    mean, or an update of the weights after each microbatch.

    Before: `for batch in x.reshape(4, -1): total += f(batch)`, with `x` gathered

    After: `for batch in reshard(x.reshape(4, -1), P(None, "d")): total += f(batch)`
    """
    require(accumulates(op) or has_product(op), NO_TOTAL)
    found = as_map(op, recurrences=True)
    cuts = _cuts(found)
    require_training(op, [(table.inner, d) for table, cut in cuts.items() for d in _row_dims(cut)])
    cuts, dealer = _sharded(cuts, rw, may_be_unrolled=True)
    if found.extent % shard_count(dealer.axes) == 0:
        require(not _is_map(op), "each device has whole microbatches")
    spread = {}
    for table, (value, _, row) in ((table, cut.table) for table, cut in cuts.items()):
        if not _states_rows(rw, value, row, dealer.axes):
            sharding = split_along(dealer.mesh, rank(value), row, dealer.axes)
            spread[table] = rw.constrain(value, sharding, closed=False)
            rw.run.shardings().assume(spread[table], sharding)
    require(bool(spread), "its microbatches are split already")
    _replace_tables(op, rw, spread)


def _states_rows(rw: Rewriter, value: Value, dim: int, axes: Axes) -> bool:
    sharding = rw.sharding(value) if producer(value, "sdy.sharding_constraint") else None
    return sharding is not None and set(axes) <= set(sharding.dims[dim])


def _work(rows: BatchDims) -> list[Op]:
    """What a trip computes, as opposed to the tables that it writes."""
    return [op for op in rows.factors if op.name != "stablehlo.dynamic_update_slice"]


def _has_split_weights(found: RowMap, dealer: Dealer) -> bool:
    """As in inference under FSDP. The patterns for maps need whole weights, or whole batches."""
    if found.extent % shard_count(dealer.axes) == 0 or not has_product(found.loop):
        return False
    shardings = filter(None, map(dealer.rw.sharding, found.shared.values()))
    return any(overlap(sharding.axes, dealer.axes) for sharding in shardings)


def _is_map(loop: Op) -> bool:
    try:
        return bool(as_map(loop, windows=True))
    except Decline:
        return False


def _row_dims(cut: Cut) -> list[int]:
    """A `scan` with `unroll=2` makes `(trips, 2, rows)`, so the rows may come one later."""
    value, _, row = cut.table
    sizes, extent = shape(value)[row - 1 : row + 2], shape(cut.source)[cut.dim]
    is_unrolled = producer(value, "stablehlo.reshape") and math.prod(sizes) == extent
    return [row, row + 1] if is_unrolled and len(sizes) == 3 else [row]


def _cuts(found: RowMap) -> Cuts:
    read = (table for table in found.tables if not table.written)
    cuts = {table: cut for table in read if (cut := find_cut(table.outer, table.dim))}
    require(bool(cuts) and found.extent > 1, "it does not run over microbatches")
    require(not regions_around(found.loop), "it is inside a manual region")
    return cuts


def _sharded(cuts: Cuts, rw: Rewriter, may_be_unrolled: bool = False) -> tuple[Cuts, Dealer]:
    """The tables that were cut from rows that are sharded like those of the largest."""
    split = {t: s for t, cut in cuts.items() if (s := rw.sharding(cut.source)) and s.dims[cut.dim]}
    largest = max(split, key=lambda table: size_in_bytes(table.outer), default=None)
    largest = require(largest, "its microbatches are not cut from sharded rows")
    mesh, axes = split[largest].mesh, split[largest].dims[cuts[largest].dim]
    require(are_whole(axes), "its rows are split by part of an axis")
    require(not any(sharding.unreduced for sharding in split.values()), "it has unreduced values")
    cuts = {t: cuts[t] for t, s in split.items() if (s.mesh, s.dims[cuts[t].dim]) == (mesh, axes)}
    for table, cut in cuts.items():
        (value, trip, row), source, dim = cut
        dims, count = _row_dims(cut) if may_be_unrolled else [row], shard_count(axes)
        even = (d for d in dims if math.gcd(shape(value)[d], shape(source)[dim]) % count == 0)
        row = require(next(even, None), "the devices cannot share a microbatch equally")
        cuts[table] = cut._replace(table=Table(value, trip, row))
        require(not _trims(source, dim), "it leaves a remainder of rows")
    return cuts, Dealer(rw, mesh, axes)


def _trims(value: Value, dim: int) -> bool:
    op = producer(value, "stablehlo.slice")
    return op is not None and shape(op.operands[0])[dim] != shape(value)[dim]


def _row_tables(found: RowMap, cuts: Cuts, shards: int) -> dict[ScannedOperand, Table]:
    """The tables that differ between trips. Any dimension that passes the proof can be the rows."""
    tables = {table: cut.table for table, cut in cuts.items()}
    counts = {shape(table.value)[table.row] for table in tables.values()}
    alike = BatchDims(shards)
    for table in found.tables:
        if table.written or table in tables or alike.is_uniform(table.outer, table.dim):
            continue
        dims = (d for d, n in enumerate(shape(table.outer)) if d != table.dim and n in counts)
        row = require(next(dims, None), "each microbatch has an operand of its own")
        tables[table] = Table(table.outer, table.dim, row)
    return tables


def _is_totalled(stack: Value, dim: int, monoid: Monoid) -> bool:
    """Whether the sums in `stack` are only added up along `dim`, perhaps after scaling them."""
    for op, index, step in steps_from(stack, monoid):
        if op.name == "stablehlo.reduce":
            if monoid_of_reduction(op) != monoid or dim not in ints_attr(op, "dimensions"):
                return False
        elif step is None or op.name not in ELEMENTWISE:
            return False
        else:
            others = (value for place, value in enumerate(op.operands) if place != index)
            is_scaled = all(uniform_number(value) is not None for value in others)
            if not (is_scaled and _is_totalled(op.result, dim, monoid)):
                return False
    return True


def _replace_tables(loop: Op, rw: Rewriter, tables: dict[ScannedOperand, Value]) -> None:
    for table, new in tables.items():
        replace_invariant(loop, rw, table.inner, new)
    forget_shardings_in(loop, rw)
    rw.erase_if_dead([op for table in tables if (op := producer(table.outer)) is not None])
    rw.modified(loop)

"""A map over batches of rows, whose batches do not line up with the devices' blocks."""

from shardwright.analysis.constants import uniform_number
from shardwright.analysis.loops import trip_count
from shardwright.errors import require
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import body, operations, users, walk
from shardwright.ir.sharding import are_whole, overlap
from shardwright.ir.types import element_type, rank, shape
from shardwright.passes.loops.annotations import loop_shardings, split_constraints
from shardwright.passes.loops.batch_dims import BatchDims
from shardwright.passes.loops.batches import (
    Regrouping,
    RowSlice,
    as_row_slice,
    batched_rows,
    layout_of,
    move_dim,
)
from shardwright.passes.loops.independence import independent_rows
from shardwright.passes.loops.joins import Joins, join_all, pieces
from shardwright.passes.loops.lockstep import mask_rows, real_reductions
from shardwright.passes.loops.manual_axes import require_safe_to_reshard
from shardwright.passes.loops.maps import RowMap, as_map, final_values, repeat
from shardwright.passes.loops.remainder import find_remainder, keep_remainder_local, localise
from shardwright.passes.loops.traffic import REORDERS, MapInterface
from shardwright.rewrite.rewriter import Rewriter


def regroup(loop: Op, rw: Rewriter, exact: bool) -> None:
    """Make every batch of rows from all devices, so that the body is data-parallel."""
    if trip_count(loop) == 1:
        return _regroup_only_batch(loop, rw, exact)
    found = as_map(loop)
    read = [table for table in found.tables if table.dim == 0 and not table.is_overwritten]
    batched = {table.inner: cut for table in read if (cut := batched_rows(table.outer))}
    layout, sources = layout_of([cut for cut, _ in batched.values()], found.extent, rw)
    count, axes = layout.limit, layout.axes

    shardings = loop_shardings(loop, rw)
    require_safe_to_reshard(walk(loop))
    if layout.is_aligned and are_whole(axes):
        others = any(sharding.without(axes).axes for sharding in shardings.values())
        require(others, "its batches are in line already")
    fits = all(t.dim == 0 and rank(t.inner) > 1 and t.inner != t.outer for t in found.tables)
    require(fits and len(found.rows) == found.extent, "it does not visit every batch")
    rows = independent_rows(found, count, {inner: dim for inner, (_, dim) in batched.items()})

    in_place = {inner: cut for inner, (cut, _) in batched.items() if cut.place == layout.place}
    for value in [*found.shared.values(), *(t.outer for t in read if t.inner not in in_place)]:
        is_split = value in shardings and overlap(shardings[value].axes, axes)
        require(
            not is_split or uniform_number(value) is not None, "an operand is split like its rows"
        )
    require(not (exact and found.reorders_floats), REORDERS)
    MapInterface.of(found, [(source, 0) for source in sources], exact).require_saving(rw, axes)

    joins = keep_remainder_local(rw, loop.block, layout, sources, exact)
    join_all(rw, joins, _emit(rw, found, rows, layout, in_place))
    rw.estimate_shardings()


def _regroup_only_batch(loop: Op, rw: Rewriter, exact: bool) -> None:
    """With one trip, the batch is no different from a remainder."""
    cuts = [
        cut[0] for value in loop.operands if (cut := batched_rows(value)) and shape(value)[0] == 1
    ]
    layout, sources = layout_of(cuts, 1, rw)
    require(len(layout.rows) < layout.extent, "its only batch is the whole array")
    require(layout.steps == 1, "its only batch straddles blocks that are longer than it")
    batch = require(
        find_remainder(loop.block, layout, sources), "it combines the rows of its batch"
    )
    require(not (exact and batch.reorders_floats), REORDERS)
    rows = batch.rows
    require_safe_to_reshard(list(rows.factors))
    outputs = [(op.result, dim) for op, _, dim in batch.exits]
    places = (zip(op.operands, factor.operands, strict=True) for op, factor in rows.factors.items())
    shared = [value for pairs in places for value, dim in pairs if dim is None]
    totals = [op.result for op in real_reductions(rows)]
    MapInterface([(v, 0) for v in sources], outputs, shared, totals, exact).require_saving(
        rw, layout.axes
    )

    joins = keep_remainder_local(rw, loop.block, layout, sources, exact)
    join_all(rw, joins, localise(batch, rw))
    rw.estimate_shardings()


def _emit(
    rw: Rewriter, found: RowMap, rows: BatchDims, layout: Regrouping, cuts: dict[Value, RowSlice]
) -> Joins:
    rw.move_before(found.loop)
    values = found.shared | {total.carry.current: total.carry.initial for total in found.totals}
    for table in found.tables:
        dim = rows.dims[table.inner]
        rest = [n for d, n in enumerate(shape(table.outer)) if d not in (0, dim)]
        dims = (layout.steps, layout.batch, *rest)
        if table.is_overwritten:
            batches = rw.full(dims, 0, element_type(table.outer))
        else:
            flat = rw.reshape(move_dim(rw, table.outer, dim, 1), (len(layout.rows), *rest))
            batches = rw.reshape(
                layout.enter(rw, cuts.get(table.inner, as_row_slice(flat, 0))), dims
            )
        values[table.inner] = move_dim(rw, batches, 1, dim)

    rows.resize(rw, layout.batch)
    split_constraints(rows, rw, layout.axes)
    rw.move_before(operations(body(found.loop, 1))[0])
    placeholder = rw.index(0)  # for the new loop's counter
    if len(layout.rows) != layout.steps * layout.batch:
        mask_rows(rows, rw, layout.wanted(rw, placeholder))
    rw.move_before(found.loop)
    loop = repeat(
        rw, found, rw.index(0), rw.index(layout.steps), values, lambda step: step, placeholder
    )

    outputs = list(loop.results)[1:]
    joins: Joins = {}
    reshapes = []
    for index, table in enumerate(table for table in found.tables if table.written):
        dim, old = rows.dims[table.inner], found.outputs[index].result
        flat = layout.leave(rw, move_dim(rw, outputs[index], dim, 1), 0)
        batches = rw.reshape(flat, (found.extent, shape(old)[dim], *shape(flat)[1:]))
        outputs[index] = move_dim(rw, batches, 1, dim)
        # The original batches may not be shardable, so nothing should pass through that shape.
        for user in users(old) if dim == 1 else ():
            if user.name == "stablehlo.reshape":
                rw.replace_uses(user.result, rw.reshape(flat, shape(user.result)))
                reshapes.append(user)
        joins.update((user, 0) for user in users(flat) if pieces(user, 0))
    rw.replace(found.loop, *final_values(rw, found, outputs))
    for user in reshapes:
        rw.erase(user)
    return joins

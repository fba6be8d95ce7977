"""A map over a sharded dimension, which XLA would gather and then run in full on every device."""

from collections.abc import Iterable, Sequence

from shardwright.errors import require
from shardwright.ir.manual import free_axes, manual_region
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import body, terminator, users
from shardwright.ir.sharding import Axes, Mesh, are_whole, replicated, shard_count, split_along
from shardwright.ir.types import element_type, rank, shape, size_in_bytes, tensor, with_extent
from shardwright.passes.loops.annotations import drop_axes, loop_shardings
from shardwright.passes.loops.manual_axes import choose_manual_axes, pin_indexing
from shardwright.passes.loops.map_windows import WindowedOperand, swept_operands, with_windows
from shardwright.passes.loops.maps import RowMap, final_values, repeat
from shardwright.passes.loops.traffic import REORDERS, MapInterface
from shardwright.rewrite.known_integers import integers
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.collectives import reduced_as
from shardwright.spmd.monoid import SUM
from shardwright.spmd.split_reductions import accumulator, reduce_sharded, widen


def loop_over_own_rows(found: RowMap, rw: Rewriter, exact: bool) -> None:
    """Give each device the iterations whose rows it holds. The body may be anything."""
    shardings = loop_shardings(found.loop, rw)

    def split(arrays: Iterable[tuple[Value, int]]) -> list[tuple[Value, int]]:
        return [(x, dim) for x, dim in arrays if x in shardings and shardings[x].dims[dim]]

    inputs = [(table.outer, table.dim) for table in found.tables if not table.is_overwritten]
    swept = split(swept_operands(found))
    largest = max(split(inputs) or swept, key=lambda pair: size_in_bytes(pair[0]), default=None)
    x, dim = require(largest, "the rows that it reads are not sharded")
    mesh, axes = shardings[x].mesh, shardings[x].dims[dim]
    require(bool(split(inputs)) or found.extent >= shard_count(axes), "it has too few iterations")
    require(are_whole(axes), "its rows are split by part of an axis")
    require(not (exact and found.reorders_floats), REORDERS)
    found, windows = with_windows(found, axes, shardings, integers(rw))
    inputs += swept + [(each.outer, each.dim) for each in windows if not each.is_total]
    traffic = MapInterface.of(found, inputs, exact, windows)
    traffic.require_saving(rw, axes)
    manual = choose_manual_axes(found, traffic, rw, shardings, axes)
    results = _emit(rw, found, windows, mesh, axes, manual)
    for (old, along), new in zip(traffic.outputs, results, strict=False):
        if old in shardings:  # XLA may have split it along another dimension
            rw.run.shardings().assume(new, shardings[old].without(axes).with_axes({along: axes}))
    rw.replace(found.loop, *final_values(rw, found, results))
    rw.estimate_shardings()  # the results are sharded now, which a following map must see


def _emit(
    rw: Rewriter,
    found: RowMap,
    windows: Sequence[WindowedOperand],
    mesh: Mesh,
    axes: Axes,
    manual: Axes,
) -> list[Value]:
    shards = shard_count(axes)
    block = -(-found.extent // shards)
    in_step = manual != free_axes(found.loop, mesh)
    layouts = {t.inner: split_along(mesh, rank(t.outer), t.dim, axes) for t in found.tables}
    inputs = {t.inner: (t.outer, layouts[t.inner]) for t in found.tables if not t.is_overwritten}
    inputs |= {name: (v, replicated(mesh, rank(v))) for name, v in found.shared.items()}
    for each in windows:
        layouts[each.inner] = split_along(mesh, rank(each.outer) + 1, each.dim, axes)
        if not each.is_total:
            inputs[each.inner] = each.tiling.windows(rw, each.outer, each.dim), layouts[each.inner]
    # Unlike `partition_id`, this works while other axes are left to Shardy.
    shard_indices = (rw.iota([shards], 0), split_along(mesh, 1, 0, axes))
    outputs = [(t.outer.type, layouts[t.inner]) for t in found.tables if t.written]
    written = [each for each in windows if each.written]
    outputs += [(tensor(each.grouped_shape, each.element), layouts[each.inner]) for each in written]
    for total in found.totals:
        like = total.carry.result
        stacked = tensor((shards, *shape(like)), accumulator(total.monoid, element_type(like)))
        outputs.append((stacked, split_along(mesh, rank(like) + 1, 0, axes)))

    def run_locally(blocks: list[Value]) -> list[Value]:
        values = dict(zip(inputs, blocks, strict=False))
        for table in found.tables:
            if table.is_overwritten:
                dims = with_extent(shape(table.outer), table.dim, block)
                values[table.inner] = rw.full(dims, 0, element_type(table.outer))
        for total in found.totals:
            like = total.carry.current
            wide = accumulator(total.monoid, element_type(like))
            values[like] = total.monoid.full(rw, shape(like), wide)
        for each in windows:
            values[each.inner] = (
                SUM.full(rw, each.local_shape, each.element)
                if each.is_total
                else rw.reshape(values[each.inner], each.local_shape)
            )
        device = rw.reshape(blocks[-1], ())
        offset = rw.elementwise("multiply", device, rw.index(block))

        def finish(copies: dict[Value, Value]) -> None:
            for each in windows:
                each.localize(rw, copies, device)

        def local(row: int) -> Value:
            ahead = rw.elementwise("subtract", rw.index(row), offset)
            return rw.hlo("clamp", [rw.index(0), ahead, rw.index(block)], ahead.type)

        def trip_of(row: Value) -> Value:
            ends = (rw.elementwise("add", offset, row), rw.index(found.rows.start))
            return rw.elementwise("subtract", *ends[:: found.rows.step])

        first, last = sorted((found.rows[0], found.rows[-1]))
        is_ragged = len(found.rows) != shards * block
        start, stop = local(first), local(last + 1)
        ends = (rw.index(0), rw.index(block)) if in_step or not is_ragged else (start, stop)
        loop = repeat(rw, found, *ends, values, trip_of, finish=finish)
        _widen_totals(rw, loop, len(found.totals))
        if in_step and is_ragged:
            _skip_padding(rw, loop, len(found.totals), stop)
        drop_axes(loop, rw, manual)
        if in_step:
            pin_indexing(found.loop, loop, rw, mesh, manual)
        made = zip(list(loop.results)[1:], outputs, strict=True)
        return [rw.reshape(x, layout.local_shape(whole.shape)) for x, (whole, layout) in made]

    results = manual_region(rw, [*inputs.values(), shard_indices], outputs, run_locally, manual)
    for index, each in enumerate(written, len(results) - len(found.totals) - len(written)):
        results[index] = each.joined(rw, results[index])
    for index, total in enumerate(found.totals, len(results) - len(found.totals)):
        parts = results[index]
        if reduced_as(total.monoid, element_type(parts)) is None:
            parts = rw.constrain(parts, replicated(mesh, rank(parts)))
        results[index] = reduce_sharded(rw, total.monoid, parts, [0], total.carry.initial)
    return results


def _widen_totals(rw: Rewriter, loop: Op, totals: int) -> None:
    """Have what adds to each of the last `totals` carries do so in the type of that carry."""
    state, end = list(body(loop, 1).arguments), terminator(body(loop, 1))
    for value in state[len(state) - totals :]:
        while (op := users(value)[0]) != end:
            widen(rw, op, element_type(value))
            value = op.result


def _skip_padding(rw: Rewriter, loop: Op, totals: int, stop: Value) -> None:
    """Keep the rows from `stop` on out of the last `totals` carries."""
    state, end = list(body(loop, 1).arguments), terminator(body(loop, 1))
    with rw.before(end):
        is_real = rw.compare("LT", state[0], stop)
        for slot in range(len(state) - totals, len(state)):
            end.operands[slot] = rw.select(is_real, end.operands[slot], state[slot])

"""Gathers and scatters that work on each device's block and its halo."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from shardwright.analysis.forward_slice import is_returned_whole
from shardwright.errors import Decline, require
from shardwright.ir.indexed_access import (
    GATHER,
    SCATTER,
    IndexedAccess,
    build_access,
    forget_index_promises,
    indexed_access,
)
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import producer
from shardwright.ir.types import element_type, scalar_type, shape
from shardwright.passes.reach.siblings import in_order, later_gathers, splittable_monoid, sum_around
from shardwright.rewrite.reach import IndexBounds, Reach, reaches
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.rewrite.sharded import require_sharded
from shardwright.spmd.index_expr import IndexExpr, clamped
from shardwright.spmd.tiling import Tiling

Reaches = dict[int, Reach]


@pattern("gather_from_halo", GATHER, group="sw-indexing", benefit=2)
def gather_from_halo(op: Op, rw: Rewriter) -> None:
    """Read from a halo, where each index is within a known distance of its own position.

    All such gathers from one array share the halo.

    Before: `x[(arange(n) + clip(k, -2, 2)) % n]`, which gathers `x`

    After: a gather from each device's block, with two more elements on each side
    """
    x, known = op.operands[0], IndexBounds(rw)
    found = {op: reaches(op, rw, known)}
    # With indices that every device has, XLA's sum of masked blocks sends each element once.
    is_summed = not (indices := rw.sharding(op.operands[1])) or not indices.axes
    is_whole = is_summed and is_returned_whole(op.result, x, rw.sharding)
    require(not is_whole, "every device needs the whole result")
    for other in later_gathers(op):
        _join(found, other, rw, known)
    tilings, windows, results = _shared(list(found.values())), x, {}
    with rw.sharing():
        for dim in reversed(tilings):
            windows = tilings[dim].windows(rw, windows, dim)
        windows = _stated(rw, op, windows, found[op])
        for gather in in_order(found):
            rw.move_before(gather)
            access, reach = indexed_access(gather), found[gather]
            made = build_access(rw, gather, _localized(rw, access, windows, reach, tilings)).result
            for dim, tiling in _data_tilings(access, reach).items():
                made = tiling.merge(rw, made, dim)
            results[gather] = made
    for gather, made in results.items():
        rw.replace(gather, made)
    rw.estimate_shardings()


@pattern("scatter_into_halo", SCATTER, group="sw-indexing", benefit=2)
def scatter_into_halo(op: Op, rw: Rewriter) -> None:
    """Write into a halo and send that to its owners: for maxima, minima and sums of integers.

    Before: `x.at[arange(n) + clip(k, -2, 2)].max(y)`, which all-reduces `x`

    After: a scatter into each device's block, with two more elements on each side
    """
    _scatter(op, rw, exact=True)


@pattern("scatter_floats_into_halo", SCATTER, group="sw-indexing", benefit=2, exact=False)
def scatter_floats_into_halo(op: Op, rw: Rewriter) -> None:
    """Do as `scatter_into_halo` for sums of floats. Scatters that are added up share the halo.

    Before: `zeros(n).at[i].add(a) + zeros(n).at[i + 1].add(b)`, with `i` near `arange(n)`

    After: both scatters into one block with a halo, which is then added to its neighbours'
    """
    _scatter(op, rw, exact=False)


def _scatter(op: Op, rw: Rewriter, exact: bool) -> None:
    monoid = splittable_monoid(op)
    reason = "it would reorder floating-point arithmetic" if exact else "it needs no reordering"
    require(monoid.is_exact(element_type(op.result)) == exact, reason)
    known = IndexBounds(rw)
    found = {op: reaches(op, rw, known)}
    terms = sum_around(op, rw, found, lambda other: _join(found, other, rw, known))
    tilings = _shared(list(found.values()))
    rw.move_before(terms.root)
    identity = terms.identity(rw)
    dims: list[int] = []
    for dim, extent in enumerate(shape(op.result)):
        dims += [tilings[dim].groups, tilings[dim].width] if dim in tilings else [extent]
    total = rw.broadcast(identity, dims)
    with rw.sharing():
        for scatter in in_order(found):
            access, updates = indexed_access(scatter), scatter.operands[2]
            for dim, tiling in reversed(_data_tilings(access, found[scatter]).items()):
                updates = tiling.windows(rw, updates, dim)
            copy = build_access(rw, scatter, _localized(rw, access, total, found[scatter], tilings))
            copy.operands[2], total = updates, copy.result
            forget_index_promises(copy)
        total = _stated(rw, op, total, found[op])
        for number, (dim, tiling) in enumerate(tilings.items()):
            # XLA:CPU would store each padded slab of the last fold, and add them for each reader.
            total = rw.barrier(total) if number and rw.run.machine.stores_steps else total
            total = tiling.fold(rw, total, dim, monoid, identity)
    terms.replace(rw, total)
    rw.estimate_shardings()


def _join(found: dict[Op, Reaches], op: Op, rw: Rewriter, known: IndexBounds) -> bool:
    """Add `op` to those that share a halo, unless that would be larger than two."""
    with contextlib.suppress(Decline):
        require(op not in found and not rw.run.is_frozen(op), "it is settled")
        reach, model = reaches(op, rw, known), next(iter(found.values()))
        require(_axes(reach) == _axes(model), "it is split in another way")
        apart = _shared(list(found.values()))
        for dim, tiling in _shared([*found.values(), reach]).items():
            require(tiling.halo <= apart[dim].halo + reach[dim].tiling.halo, "it lies elsewhere")
        found[op] = reach
        return True
    return False


def _axes(reach: Reaches) -> dict[int, object]:
    return {dim: each.axes for dim, each in reach.items()}


def _shared(group: Sequence[Reaches]) -> dict[int, Tiling]:
    """For each dimension in order, the windows that serve all."""
    tilings = {dim: [reach[dim].tiling for reach in group] for dim in sorted(group[0])}
    return {dim: functools.reduce(Tiling.joined, some) for dim, some in tilings.items()}


def _stated(rw: Rewriter, op: Op, windows: Value, reach: Reaches) -> Value:
    """Shardy would not pass a sharding from a scatter's updates to its operand's groups."""
    like = require_sharded(rw, op, *op.operands)
    dims = [()] * len(shape(windows))
    stated = like.with_dims(dims).with_axes({_moved(d, reach): r.axes for d, r in reach.items()})
    return rw.constrain(windows, stated, closed=False)


def _data_tilings(access: IndexedAccess, reach: Reaches) -> dict[int, Tiling]:
    pairs = sorted((access.batch_dims[r.carrier], r.tiling.groups) for r in reach.values())
    return {dim: Tiling.plain(access.data_shape[dim], groups) for dim, groups in pairs}


def _moved(dim: int, split: Mapping[int, object]) -> int:
    """Where `dim`, or its groups, lie once the dimensions in `split` have each become two."""
    return dim + sum(other < dim for other in split)


def _localized(
    rw: Rewriter,
    access: IndexedAccess,
    windows: Value,
    reach: Reaches,
    tilings: Mapping[int, Tiling],
) -> IndexedAccess:
    """The same access into `windows`, with the groups as batching dimensions."""
    indices, vector = _window_indices(rw, access, reach, tilings), access.vector_dim
    data = _data_tilings(access, reach)
    carriers = {dim: data[to] for dim, to in access.batch_dims.items() if to in data}
    for dim in sorted(carriers, reverse=True):
        indices = carriers[dim].windows(rw, indices, dim, rw.index(-1))
    data_shape, sizes = list[int](), list[int]()
    for dim, extent in enumerate(access.data_shape):
        data_shape += [data[dim].groups, data[dim].step] if dim in data else [extent]
    for dim, size in enumerate(access.sizes):
        sizes += [1, size] if dim in reach else [size]

    def inner(dim: int) -> int:
        return _moved(dim, reach) + (dim in reach)

    groups = {
        _moved(d, reach): _moved(access.batch_dims[r.carrier], data) for d, r in reach.items()
    }
    return replace(
        access,
        operand=windows,
        indices=indices,
        data_shape=tuple(data_shape),
        sizes=tuple(sizes),
        vector_dim=None if vector is None else _moved(vector, carriers),
        indexed_dims=tuple(map(inner, access.indexed_dims)),
        batch_dims={
            _moved(dim, carriers) + k: _moved(to, data) + k
            for dim, to in access.batch_dims.items()
            for k in range(1 + (dim in carriers))
        },
        window_dims={inner(dim): _moved(to, data) for dim, to in access.window_dims.items()},
        batching_dims={inner(d): _moved(to, data) for d, to in access.batching_dims.items()}
        | groups,
    )


def _window_indices(
    rw: Rewriter, access: IndexedAccess, reach: Reaches, tilings: Mapping[int, Tiling]
) -> Value:
    """The indices, counted from the start of each one's window. A scatter's -1 is dropped."""
    parts, vector, i32 = [], access.vector_dim, scalar_type("i32")
    for dim, part in zip(access.indexed_dims, _components(rw, access), strict=True):
        size = access.sizes[dim]
        most = shape(access.operand)[dim] - size
        if is_inside := dim in reach and reach[dim].is_inside:
            index = IndexExpr(rw, rw.convert(part, i32))
        else:
            index = clamped(rw, part, *((0, most) if access.clamps else (-1, most + 1)), i32)
        if dim not in reach:
            parts.append(index.value)
            continue
        local = _in_window(index, size, tilings[dim], reach[dim].carrier)
        if not (access.clamps or is_inside):
            dropped = rw.full(shape(part), -1, i32)
            local = rw.select(index.within(most + 1), local, dropped)
        parts.append(local)
    return parts[0] if vector is None else rw.concatenate(parts, vector)


def _components(rw: Rewriter, access: IndexedAccess) -> list[Value]:
    """The indices into each indexed dimension. JAX has usually just joined them."""
    count, vector = len(access.indexed_dims), access.vector_dim
    if vector is None:
        return [access.indices]
    joined = producer(access.indices, "stablehlo.concatenate")
    if joined is not None and [shape(x)[vector] for x in joined.operands] == [1] * count:
        return list(joined.operands)
    return [rw.slice_dim(access.indices, vector, place, place + 1) for place in range(count)]


def _in_window(index: IndexExpr, size: int, tiling: Tiling, carrier: int) -> Value:
    """Where the `size` elements at `index` lie in the window of their position along `carrier`."""
    b, dims = index.builder, shape(index.value)
    position = IndexExpr(b, b.iota(dims, carrier))
    group = position // Tiling.plain(dims[carrier], tiling.groups).step
    ahead = index - (group * tiling.step + tiling.low % tiling.period) % tiling.period
    local = b.select(ahead < 0, (ahead + tiling.period).value, ahead.value)
    own = place = tiling.high - tiling.low
    # What lies beyond the window's own elements can only be among the fixed ones that follow them.
    fixed = None
    for start, stop in tiling.fixed_runs():
        there = (index + (place - start)).value
        fixed = there if fixed is None else b.select(index >= start, there, fixed)
        place += stop - start
    return local if fixed is None else b.select(IndexExpr(b, local) >= own - size + 1, fixed, local)

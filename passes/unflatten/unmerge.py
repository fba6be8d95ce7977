"""Holding a flat dimension as the dimensions that were merged into it."""

import functools
import math
from dataclasses import replace

from shardwright.errors import Decline, require
from shardwright.ir.manual import regions_around
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import has_attr, int_attr, producer
from shardwright.ir.sharding import Axes, Mesh, Sharding
from shardwright.ir.types import Shape, element_type, rank, shape, size_in_bytes, tensor
from shardwright.passes.unflatten import ordered, positions
from shardwright.passes.unflatten.fields import Fields, fields_of
from shardwright.passes.unflatten.flow import (
    Flow,
    Link,
    Linker,
    buried_in,
    factor_at,
    finish,
    is_generated,
    is_held,
    is_separable,
    may_change,
    move_to_definition,
    rewrite_links,
    values,
)
from shardwright.passes.unflatten.parts import (
    Parts,
    buried_parts,
    flat_index,
    merges,
    renumbered,
    unmerged_dims,
)
from shardwright.passes.unflatten.separable import separable_link, sums_in_float32
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter

_RESHAPE = "stablehlo.reshape"
_ALONG: dict[str, tuple[Linker[Parts], ...]] = {
    "chlo.top_k": (ordered.top_k_link,),
    "stablehlo.composite": (ordered.top_k_link,),
    "stablehlo.concatenate": (ordered.roll_link, positions.stack_link),
    "stablehlo.dynamic_slice": (positions.point_link,),
    "stablehlo.dynamic_update_slice": (positions.point_link,),
    "stablehlo.gather": (positions.points_link,),
    "stablehlo.reduce": (ordered.argmax_link,),
    "stablehlo.reduce_window": (ordered.scan_link,),
    "stablehlo.reverse": (ordered.reverse_link,),
    "stablehlo.scatter": (positions.points_link,),
    "stablehlo.slice": (ordered.roll_link, positions.slice_link),
    "stablehlo.sort": (ordered.sort_link,),
}
"""What to try where the flat dimension is no separable factor."""


@pattern("keep_unmerged", _RESHAPE, group="sw-unflatten")
def keep_unmerged(op: Op, rw: Rewriter) -> None:
    """Work on an array as it lies, where a reshape would merge a sharded dimension under another.

    No sharding describes the merged dimension, so XLA gathers it. The rewrite follows it through
    loops and branches too, and is made if it leaves less data to be flattened.

    Before: `tanh(x.reshape(-1, d) @ w).reshape(x.shape)`

    After: `tanh(x @ w)`
    """
    _keep_unmerged(op, rw, exact=True)


@pattern("keep_unmerged_in_sums", _RESHAPE, group="sw-unflatten", exact=False, benefit=2)
def keep_unmerged_in_sums(op: Op, rw: Rewriter) -> None:
    """Do as `keep_unmerged`, and go on through floating-point sums over the merged dimension.

    Before: `x.reshape(-1, d).T @ y.reshape(-1, e)`

    After: `einsum("bsd,bse->de", x, y)`
    """
    _keep_unmerged(op, rw, exact=False)


@pattern("keep_fields_unmerged", _RESHAPE, group="sw-unflatten", exact=False, benefit=-1)
def keep_fields_unmerged(op: Op, rw: Rewriter) -> None:
    """Hold a sharded vector as the stack of its fields, and have all devices share each field.

    Before: `y = f(y.reshape(3, n)).ravel()` in a loop, which gathers `y` in each trip

    After: `y = f(y)` for `f32[3, n@8]`, with one reshape before the loop and one after it
    """
    require(all(shape(op.result)) and not regions_around(op), "it is empty, or in a manual region")
    require(op.result not in rw.memo(_unmerge), "it is needed where a rewrite ends")
    require(may_change(rw, op), "it has a stated sharding")
    fields = require(fields_of(rw, op.result, op.operands[0]), "it cuts no vector into fields")
    link = functools.partial(_field_link, rw)
    flow = Flow(rw, require(link(op, 0, fields.parts), "it merges the fields"), link, exact=False)
    # Whole rows seem to need no conversion, since the vector has the same axes. They need a halo.
    least = size_in_bytes(op.result) * (fields.parts.shards[0] > 1)
    require(flow.gain(fields.toll) > least, "converting the vector would move as much")
    _unmerge(rw, flow, fields)


def _keep_unmerged(op: Op, rw: Rewriter, exact: bool) -> None:
    sides = [(g, 1 - g) for g in (0, 1) if merges(shape(values(op)[g]), shape(values(op)[1 - g]))]
    require(bool(sides), "it neither merges nor splits dimensions")
    require(op.result not in rw.memo(_unmerge), "it is needed where a rewrite ends")
    require(may_change(rw, op), "it has a stated sharding")
    require(not regions_around(op), "it is inside a manual region")
    reason, linker = "it buries no sharded dimension", functools.partial(_link, rw)
    # All reshapes of one flow get the same answer until something changes.
    refused = rw.memo(keep_unmerged if exact else keep_unmerged_in_sums)
    state = rw.run.revision, rw.run.statistics.total()
    for grid, place in sides:
        flat = values(op)[place]
        for parts in buried_in(rw, values(op)[grid], flat):
            if parts is None:
                reason = "its dimensions have no common parts"
            elif (known := refused.get(flat)) is not None and known[:2] == (state, parts):
                reason = known[2]
            elif (first := _reshape_link(rw, op, place, parts)) is not None and first.saves:
                flow = Flow(rw, first, linker, exact)
                if not (exact or any(link.rounds for link in flow.links)):
                    reason = "it is not followed by a floating-point sum"
                elif flow.gain() <= 0:
                    reason = flow.obstacle()
                else:
                    return _unmerge(rw, flow)
                refused.update((value, (state, mark, reason)) for value, mark in flow.held.items())
    raise Decline(reason)


def _field_link(rw: Rewriter, op: Op, place: int, parts: Parts) -> Link[Parts] | None:
    """Shardy's shardings do not show that such a reshape costs anything."""
    link = _link(rw, op, place, parts)
    if link is None or op.name != _RESHAPE or len(link.reads) + len(link.defines) > 1:
        return link
    flat, grid = values(op)[place], values(op)[1 - place]
    return replace(link, saves=size_in_bytes(flat)) if fields_of(rw, grid, flat) else link


def _link(rw: Rewriter, op: Op, place: int, parts: Parts) -> Link[Parts] | None:
    if op.name == _RESHAPE:
        return _reshape_link(rw, op, place, parts)
    factor = factor_at(op, place, parts.dim)
    if factor is not None and (is_separable(op, factor) or sums_in_float32(op, factor)):
        return separable_link(op, factor, parts)
    links = (linker(op, place, parts) for linker in _ALONG.get(op.name, ()))
    return next((link for link in links if link and may_change(rw, link.op)), None)


def _reshape_link(rw: Rewriter, op: Op, place: int, parts: Parts) -> Link[Parts] | None:
    """A reshape is right for any shapes. Its other side is marked if that buries the parts too."""
    flat, other = values(op)[place], values(op)[1 - place]
    if not math.prod(shape(flat)):
        return None
    shards = parts.spread([1] * rank(flat), parts.shards)
    marks, saves = {place: parts}, 0
    for again in buried_parts(parts.shape(shape(flat)), shards, shape(other)):
        if again is None:
            return None
        marks.setdefault(1 - place, again)
    if len(marks) == 1 and (place == 1 or not is_held(rw, flat, parts)):
        is_buried = any(each and each.dim == parts.dim for each in buried_in(rw, other, flat))
        saves = size_in_bytes(flat) * is_buried
    return Link(
        op=op,
        reads={(op, 0): marks[0]} if 0 in marks else {},
        defines={op.result: marks[1]} if 1 in marks else {},
        saves=saves,
    )


def _unmerge(rw: Rewriter, flow: Flow[Parts], fields: Fields | None = None) -> None:
    """Change the types in place, convert at the ends, and let each link mend its operation."""

    def placed(x: Value, parts: Parts, *, is_flat: bool) -> Value:
        return fields.placed(rw, x, parts, is_flat=is_flat) if fields else x

    entries, exits, strays = list(flow.entries()), list(flow.exits()), _strays(rw, flow)
    for op, sharding in strays:
        rw.move_before(op)
        op.operands[0] = rw.constrain(op.operands[0], sharding, closed=False)
    flat = {x: shape(x) for x in (*flow.held, *(op.operands[i] for (op, i), _ in entries))}
    for value, parts in flow.held.items():
        value.set_type(tensor(parts.shape(flat[value]), element_type(value)))
    for value, uses in exits:
        move_to_definition(rw, value, uses[0][0])
        grid = placed(value, flow.held[value], is_flat=False)
        merged = placed(rw.reshape(grid, flat[value]), flow.held[value], is_flat=True)
        for user, index in uses:
            user.operands[index] = merged
    made: dict[tuple[Value, Parts], Value] = {}
    for (user, index), parts in entries:
        if (key := (value := user.operands[index], parts)) not in made:
            move_to_definition(rw, value, user)
            made[key] = placed(_unmerged(rw, value, parts, flat[value]), parts, is_flat=False)
        user.operands[index] = made[key]
    # No new reshape starts another flow, but for those of the rows that a slice meets.
    slices = [link for link in flow.links if link.saves and link.op.name == "stablehlo.slice"]
    rewrite_links(rw, [link for link in flow.links if link not in slices])
    rw.memo(_unmerge).update((op.result, True) for op in rw.built if op.name == _RESHAPE)
    rewrite_links(rw, slices)
    changed = [*filter(None, (producer(value) for value, _ in made)), *(k.op for k in flow.links)]
    for op in [op for op in (*rw.built, *changed) if op.name == _RESHAPE]:
        changed += _fold(op)
    rw.run.shardings().invalidate(flow.held)
    rw.erase_if_dead(changed)
    finish(rw)


def _strays(rw: Rewriter, flow: Flow[Parts]) -> list[tuple[Op, Sharding]]:
    """The reshapes whose operands lie otherwise than the first one's, with where they should lie.

    Where `x` and `x.T` meet in a concatenation, Shardy would leave all that follows replicated.
    """
    first: dict[Shape, tuple[Mesh, tuple[Axes, ...]]] = {}
    found = []
    for op in (link.op for link in flow.links if link.op.name == _RESHAPE and not link.reads):
        grid, parts = op.operands[0], flow.held[op.result]
        if grid in flow.held:
            continue
        sharding, dims = rw.sharding(grid), unmerged_dims(shape(grid), shape(op.result), parts)
        if (
            sharding is None
            or dims is None
            or not any(own := tuple(sharding.dims[d] for d in dims))
        ):
            continue
        mesh, axes = first.setdefault(parts.extents, (sharding.mesh, own))
        if mesh == sharding.mesh and any(a and a != b for a, b in zip(own, axes, strict=True)):
            others = sharding.without(tuple(axis for each in axes for axis in each))
            found.append((op, others.with_axes(dict(zip(dims, axes, strict=True)))))
    return found


def _unmerged(rw: Rewriter, value: Value, parts: Parts, flat: Shape) -> Value:
    op, dims, element = producer(value), parts.shape(flat), element_type(value)
    if op is None or not is_generated(value):
        return rw.reshape(value, dims)
    if op.name != "stablehlo.iota":
        return rw.broadcast(op.operands[0], dims)
    if (dim := int_attr(op, "iota_dimension")) == parts.dim:
        return flat_index(rw, dims, parts, element)
    return rw.iota(dims, renumbered(parts, dim)[0], element)


def _fold(reshape: Op) -> list[Op]:
    """Skip the reshapes before it, which are returned, and itself if it then changes nothing."""
    skipped = []
    while (op := producer(reshape.operands[0], _RESHAPE)) and not has_attr(op, "sdy.sharding"):
        reshape.operands[0] = op.operands[0]
        skipped.append(op)
    if reshape.operands[0].type == reshape.result.type and not has_attr(reshape, "sdy.sharding"):
        reshape.result.replace_all_uses_with(reshape.operands[0])
    return skipped

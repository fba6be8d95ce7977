"""The operations that can work on each leaf of a joined dimension."""

import functools
import itertools

from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import ELEMENTWISE, int_attr, pad_widths, producer
from shardwright.ir.strided_boxes import moved, slice_window, take, with_range
from shardwright.ir.types import element_type, rank, shape, size_in_bytes, with_extent
from shardwright.ops.factors import Factor
from shardwright.ops.linearity import start_operand
from shardwright.ops.registry import rule_for
from shardwright.ops.run_time_window import literal_starts
from shardwright.passes.unflatten.flow import (
    Link,
    factor_at,
    is_generated,
    is_held,
    is_separable,
    link_along,
    redirect,
    values,
)
from shardwright.passes.unflatten.parts import merged_into
from shardwright.passes.unflatten.pieces import Cuts, Pieces
from shardwright.rewrite.rewriter import Rewriter

CONCATENATE, RESHAPE = "stablehlo.concatenate", "stablehlo.reshape"
UPDATE = "stablehlo.dynamic_update_slice"
_LONGEST_CHAIN = 4
"""How many elementwise operations may lie between a reshape and the concatenation."""


def grid_of(leaf: Value, dim: int) -> tuple[Value, list[int]] | None:
    """The array that was flattened into `leaf`, with the dimensions that became `dim`."""
    for _ in range(_LONGEST_CHAIN):
        if (op := producer(leaf)) is not None and op.name in ELEMENTWISE:
            arrays = (x for x in op.operands if shape(x) == shape(leaf) and not is_generated(x))
            leaf = next(arrays, leaf)
    if (op := producer(leaf, RESHAPE)) is None:
        return None
    if _is_stacked(op.operands[0]):
        return None
    dims = merged_into(shape(op.operands[0]), shape(leaf), dim)
    return (op.operands[0], dims) if len(dims) > 1 else None


def _is_stacked(value: Value) -> bool:
    """Whether a loop fills it, as with the batches of a `lax.map`, which `sw-loops` regroups."""
    loop = producer(value, "stablehlo.while")
    return loop is not None and is_generated(loop.operands[list(loop.results).index(value)])


def leaf_link(rw: Rewriter, pieces: Pieces, op: Op, place: int, cuts: Cuts) -> Link[Cuts] | None:
    if (factor := factor_at(op, place, cuts.dim)) is not None and is_separable(op, factor):
        return link_along(op, factor, cuts, lambda *_: _each(rw, pieces, op, factor, cuts))
    if op.name == "stablehlo.slice" and place == 0:
        return _taking(rw, pieces, op, cuts)
    if op.name == UPDATE and place in (0, len(op.operands)):
        return _updating(rw, pieces, op, cuts)
    if op.name == RESHAPE:
        return _regrouping(rw, pieces, op, place, cuts)
    if place < len(op.operands):
        return None
    if op.name == "stablehlo.pad":
        return _padding(pieces, op, cuts)
    return _joining(rw, pieces, op, cuts) if op.name == CONCATENATE else None


def _joining(rw: Rewriter, pieces: Pieces, op: Op, cuts: Cuts) -> Link[Cuts] | None:
    """A leaf may be several operands, as one that ends in a roll is."""
    dim, operands = cuts.dim, list(op.operands)
    borders = list(itertools.accumulate((shape(x)[dim] for x in operands), initial=0))
    if int_attr(op, "dimension") != dim or any(span.stop not in borders for span in cuts.spans):
        return None
    saves = 0
    for leaf in operands:
        grid, dims = grid_of(leaf, dim) or (leaf, [dim])
        is_sharded = (sharding := rw.sharding(grid)) and any(sharding.dims[d] for d in dims)
        if is_sharded or not (is_generated(leaf) or is_held(rw, op.result, cuts)):
            saves += size_in_bytes(leaf)

    def rewrite(rw: Rewriter) -> None:
        places = (slice(borders.index(span.start), borders.index(span.stop)) for span in cuts.spans)
        pieces.define(op.result, [rw.concatenate(list(op.operands)[at], dim) for at in places])

    return Link(op=op, defines={op.result: cuts}, rewrite=rewrite, saves=saves)


def _updating(rw: Rewriter, pieces: Pieces, op: Op, cuts: Cuts) -> Link[Cuts] | None:
    """An update at a known place within one leaf."""
    if (starts := literal_starts(op)) is None or not all(shape(op.operands[1])):
        return None
    written = range(starts[cuts.dim], starts[cuts.dim] + shape(op.operands[1])[cuts.dim])
    if (number := cuts.holding(written)) is None:
        return None

    def rewrite(rw: Rewriter) -> None:
        made, update = pieces.of(op, 0), op.operands[1]
        at = with_extent(starts, cuts.dim, written.start - cuts.spans[number].start)
        is_all = update.type == made[number].type
        made[number] = update if is_all else rw.update(made[number], update, at)
        pieces.define(op.result, made)

    saves = 0 if is_held(rw, op.result, cuts) else size_in_bytes(op.operands[1])
    reads, defines = {(op, 0): cuts}, {op.result: cuts}
    return Link(op=op, reads=reads, defines=defines, rewrite=rewrite, saves=saves)


def _regrouping(rw: Rewriter, pieces: Pieces, op: Op, place: int, cuts: Cuts) -> Link[Cuts] | None:
    """A reshape between a vector and a stack, in which each leaf is whole rows."""
    lengths = [shape(x)[0] if rank(x) else 0 for x in values(op)]
    if cuts.dim or min(map(rank, values(op))) != 1 or not all(shape(op.result)):
        return None
    if any(size * lengths[1 - place] % lengths[place] for size in cuts.sizes):
        return None
    old, new = (Cuts(0, tuple(size * n // lengths[place] for size in cuts.sizes)) for n in lengths)

    def rewrite(rw: Rewriter) -> None:
        shapes = (with_extent(shape(op.result), 0, size) for size in new.sizes)
        pieces.define(op.result, list(map(rw.reshape, pieces.of(op, 0), shapes)))

    is_split = not is_held(rw, op.operands[0], old)
    return Link(
        op=op,
        reads={(op, 0): old},
        defines={op.result: new},
        rewrite=rewrite,
        saves=size_in_bytes(op.result) * (is_split and is_held(rw, op.result, new)),
        rounds=is_split,  # the sums over each field are then shared among more devices
    )


def _taking(rw: Rewriter, pieces: Pieces, op: Op, cuts: Cuts) -> Link[Cuts] | None:
    """A slice that lies within one leaf."""
    window = slice_window(op)
    if (number := cuts.holding(taken := window[cuts.dim])) is None:
        return None
    inner = with_range(window, cuts.dim, moved(taken, -cuts.spans[number].start))

    def rewrite(rw: Rewriter) -> None:
        redirect(op, take(rw, pieces.of(op, 0)[number], inner))

    saves = 0 if is_held(rw, op.operands[0], cuts) else size_in_bytes(op.result)
    return Link(op=op, reads={(op, 0): cuts}, rewrite=rewrite, saves=saves)


def _padding(pieces: Pieces, op: Op, cuts: Cuts) -> Link[Cuts] | None:
    """One leaf among padding, which is the gradient of a slice."""
    widths, dims = pad_widths(op), shape(op.operands[0])
    low, _, interior = widths.pop(cuts.dim)
    own = range(low, low + dims[cuts.dim])
    if interior or any(map(any, widths)) or own not in cuts.spans:
        return None

    def rewrite(rw: Rewriter) -> None:
        leaf, fill = op.operands
        shapes = {span: with_extent(dims, cuts.dim, len(span)) for span in cuts.spans}
        made = [leaf if span == own else rw.broadcast(fill, each) for span, each in shapes.items()]
        pieces.define(op.result, made)

    return Link(op=op, defines={op.result: cuts}, rewrite=rewrite)


def _each(rw: Rewriter, pieces: Pieces, op: Op, factor: Factor, cuts: Cuts) -> None:
    """Run `op` on each leaf. A reduction combines the outcomes, and starts only the first."""
    rule, monoid, start = rule_for(op), factor.monoid, start_operand(op)
    assert rule is not None
    columns = [
        [x] * len(cuts.sizes) if dim is None else pieces.of(op, index)
        for index, (x, dim) in enumerate(zip(op.operands, factor.operands, strict=True))
    ]
    if monoid is not None and start is not None:
        neutral = monoid.full(rw, shape(op.operands[start]), element_type(op.operands[start]))
        columns[start][1:] = [neutral] * (len(cuts.sizes) - 1)
    made = []
    for size, *operands in zip(cuts.sizes, *columns, strict=True):
        pairs = zip(map(shape, op.results), factor.results, strict=True)
        shapes = [dims if dim is None else with_extent(dims, dim, size) for dims, dim in pairs]
        made.append(rule.build(rw, op, operands, shapes, [] if monoid else [factor]))
    if monoid is not None:
        totals = (results[0] for results in made)
        return redirect(op, functools.reduce(functools.partial(monoid.combine, rw), totals))
    for result, *each in zip(op.results, *made, strict=True):
        pieces.define(result, each)

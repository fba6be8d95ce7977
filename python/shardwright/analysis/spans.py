"""Many boxes of an array at once, and where they lie in the operands that it rearranges."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardwright.analysis.carries import carry_at, initial_if_invariant
from shardwright.analysis.loops import counted_loop
from shardwright.analysis.trips import filled_rows, sole_update
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import CONSTRAINTS, int_attr, ints_attr, producer
from shardwright.ir.types import Shape, shape

_MOST_SLICED = 4096


class Span:
    """The indices from `first` to `last` along one dimension, for each box or for all alike.

    A span stands for the index of one element of its box. So a value that is reached twice with
    the same span objects is read at the same element both times.
    """

    def __init__(self, first: ArrayLike, last: ArrayLike) -> None:
        self.first, self.last = (np.atleast_1d(np.asarray(end, np.int64)) for end in (first, last))
        self._mapped: dict[tuple[int, int], Span] = {}

    def mapped(self, stride: int, offset: int) -> "Span":
        if (stride, offset) == (1, 0):
            return self
        if (stride, offset) not in self._mapped:
            ends = [stride * end + offset for end in (self.first, self.last)]
            self._mapped[stride, offset] = Span(*(ends if stride > 0 else ends[::-1]))
        return self._mapped[stride, offset]


Spans = tuple[Span, ...]
Place = tuple[Value, Spans]
ORIGIN = Span(0, 0)


def spans_of(dims: Shape, given: dict[int, Span]) -> Spans:
    """`given`, and all of each other dimension."""
    return tuple(
        ORIGIN if n == 1 else given.get(dim) or Span(0, n - 1) for dim, n in enumerate(dims)
    )


def _at(value: Value, given: dict[int, Span]) -> Place:
    return value, spans_of(shape(value), given)


def sources(value: Value, spans: Spans) -> list[Place] | None:
    """Where the elements of the boxes come from, if `value` only rearranges other arrays."""
    same = dict(enumerate(spans))
    if (op := producer(value)) is None:
        initial = initial_if_invariant(value)
        return None if initial is None else [(initial, spans)]
    match op.name:
        case name if name in CONSTRAINTS:
            return [(op.operands[0], spans)]
        case "stablehlo.optimization_barrier":
            return [(op.operands[list(op.results).index(value)], spans)]
        case "stablehlo.broadcast_in_dim":
            placed = ints_attr(op, "broadcast_dimensions")
            return [_at(op.operands[0], {old: spans[new] for old, new in enumerate(placed)})]
        case "stablehlo.transpose":
            order = ints_attr(op, "permutation")
            return [_at(op.operands[0], dict(zip(order, spans, strict=True)))]
        case "stablehlo.reshape":
            return [_at(op.operands[0], _reshaped(shape(op.operands[0]), shape(value), spans))]
        case "stablehlo.slice":
            steps = zip(
                spans, ints_attr(op, "strides"), ints_attr(op, "start_indices"), strict=True
            )
            return [_at(op.operands[0], dict(enumerate(s.mapped(*how) for s, *how in steps)))]
        case "stablehlo.reverse":
            dims = ints_attr(op, "dimensions")
            flipped = {dim: spans[dim].mapped(-1, shape(value)[dim] - 1) for dim in dims}
            return [_at(op.operands[0], same | flipped)]
        case "stablehlo.concatenate":
            return list(_parts(op, spans))
        case "stablehlo.dynamic_slice":
            return [_window_of(op.operands[0], value, spans)]
        case "stablehlo.while":
            return _stacked(op, list(op.results).index(value), spans)
    return None


def _window_of(other: Value, value: Value, spans: Spans) -> Place:
    """One of the two is a window of the other, at a start that is not known."""
    pairs = enumerate(zip(shape(other), shape(value), strict=True))
    return _at(other, {dim: spans[dim] for dim, (m, n) in pairs if m == n})


def _stacked(loop: Op, slot: int, spans: Spans) -> list[Place] | None:
    """A result that a loop only writes into, as `scan` saves indices for its gradient."""
    carry = carry_at(loop, slot)
    if carry.is_invariant:
        return [(carry.initial, spans)]
    if (update := sole_update(loop, slot)) is None:
        return None
    is_filled = (counted := counted_loop(loop)) and filled_rows(counted, update)
    written = _window_of(update.operands[1], carry.result, spans)
    # Always two, since a single source would make the rows of different trips one element.
    return [written if is_filled else (carry.initial, spans), written]


def _parts(op: Op, spans: Spans) -> Iterator[Place]:
    dim, start = int_attr(op, "dimension"), 0
    for part in op.operands:
        span, extent = spans[dim].mapped(1, -start), shape(part)[dim]
        start += extent
        if extent and ((span.last >= 0) & (span.first < extent)).any():
            if span.first.min() < 0 or span.last.max() >= extent:
                span = Span(span.first.clip(0, extent - 1), span.last.clip(0, extent - 1))
            yield _at(part, dict(enumerate(spans)) | {dim: span})


def _reshaped(old: Shape, new: Shape, spans: Spans) -> dict[int, Span]:
    """`[6, 8] -> [48]` finds 17 at `(2, 1)`, and 17 to 30 within `(2 to 3, 0 to 7)`."""
    found: dict[int, Span] = {}
    for olds, news in _merged_dims(old, new):
        if len(olds) == len(news) == 1:
            found[olds[0]] = spans[news[0]]
            continue
        first = last = np.zeros(1, np.int64)
        for dim in news:
            first, last = first * new[dim] + spans[dim].first, last * new[dim] + spans[dim].last
        for dim in olds:
            step = math.prod(old[d] for d in olds if d > dim)
            low, high = first // step, last // step
            wraps = low // old[dim] != high // old[dim]
            found[dim] = Span(
                np.where(wraps, 0, low % old[dim]), np.where(wraps, old[dim] - 1, high % old[dim])
            )
    return found


def _merged_dims(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of dimensions that hold the same elements before and after a reshape."""
    olds, news = ([dim for dim, n in enumerate(dims) if n > 1] for dims in (old, new))
    while olds:
        mine, theirs = [olds.pop(0)], [news.pop(0)]
        while gap := math.prod(old[d] for d in mine) - math.prod(new[d] for d in theirs):
            theirs.append(news.pop(0)) if gap > 0 else mine.append(olds.pop(0))
        yield mine, theirs


def extremes(table: NDArray[Any], spans: Sequence[Span]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The least and the greatest element of each box. `table` may have extents of 1."""
    spans = [span if n > 1 else ORIGIN for span, n in zip(spans, table.shape, strict=True)]
    moving = [dim for dim, span in enumerate(spans) if max(span.first.size, span.last.size) > 1]
    count = max((max(spans[dim].first.size, spans[dim].last.size) for dim in moving), default=1)
    are_points = all((spans[dim].first == spans[dim].last).all() for dim in moving)
    if not are_points and len(moving) == 1 and table.size == table.shape[moving[0]]:
        line, span = table.ravel(), spans[moving[0]]
        if (line[:-1] <= line[1:]).all():  # as a table of positions is
            return line[span.first], line[span.last]
    if not are_points and count > _MOST_SLICED:
        spans, moving = [Span(span.first.min(), span.last.max()) for span in spans], []
    fixed = tuple(dim for dim in range(table.ndim) if dim not in moving)
    part = table[
        tuple(
            slice(span.first[0], span.last[0] + 1) if dim in fixed else slice(None)
            for dim, span in enumerate(spans)
        )
    ]
    low, high = part.min(fixed), part.max(fixed)
    if not moving:
        return np.atleast_1d(low), np.atleast_1d(high)
    firsts = [np.broadcast_to(spans[dim].first, count) for dim in moving]
    if are_points:
        return low[tuple(firsts)], high[tuple(firsts)]
    stops = [np.broadcast_to(spans[dim].last + 1, count) for dim in moving]
    corners = zip(np.transpose(firsts), np.transpose(stops), strict=True)
    boxes = [tuple(map(slice, *pair)) for pair in corners]
    return np.array([low[box].min() for box in boxes]), np.array([high[box].max() for box in boxes])

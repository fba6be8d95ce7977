"""The boxes of an array that are read, or that are not zero, and how to compute just those."""

from typing import NamedTuple

import numpy as np

from shardwright.analysis.constants import uniform_number
from shardwright.errors import require
from shardwright.ir.mlir import Op, Value, ir
from shardwright.ir.ops import (
    ELEMENTWISE,
    has_attr,
    int_attr,
    ints_attr,
    literal,
    pad_widths,
    producer,
    users,
)
from shardwright.ir.strided_boxes import (
    StridedBox,
    indices_within,
    moved,
    overlap,
    slice_window,
    take,
    with_range,
)
from shardwright.ir.types import element_type, rank, shape
from shardwright.rewrite.known_integers import static_starts
from shardwright.rewrite.rewriter import Rewriter

_PAD, _SLICE, _TRANSPOSE = "stablehlo.pad", "stablehlo.slice", "stablehlo.transpose"
_BROADCAST, _UPDATE = "stablehlo.broadcast_in_dim", "stablehlo.dynamic_update_slice"
_REVERSE = "stablehlo.reverse"
KEEP_ZEROS = [f"stablehlo.{name}" for name in "add complex imag negate real subtract".split()]
_LONGEST_CHAIN, _MOST_PARTS = 40, 3
_SMALLEST_SCALE = 2.0**-32


def slices_read(array: Value) -> dict[Op, StridedBox]:
    """The slices that end all chains of transposes and elementwise steps from complex `array`.

    Each comes with its window in `array`. Declines if anything else reads it.
    """
    found: dict[Op, StridedBox] = {}
    orders = {array: tuple(range(rank(array)))}
    pending = [array]
    while pending:
        value = pending.pop()
        for op in users(value):
            order = orders[value]
            if op.name == _SLICE and isinstance(element_type(value), ir.ComplexType):
                window = slice_window(op)
                require(all(len(part) and part.step == 1 for part in window), "a slice has steps")
                found[op] = tuple(window[order.index(dim)] for dim in range(len(order)))
                continue
            is_plain = op.name in ELEMENTWISE or op.name == _TRANSPOSE
            require(is_plain and not has_attr(op, "sdy.sharding"), "not only slices of it are read")
            if op.name == _TRANSPOSE:
                order = tuple(order[dim] for dim in ints_attr(op, "permutation"))
            pending += [op.result] * (op.result not in orders)
            require(orders.setdefault(op.result, order) == order, "it meets its own transpose")
            require(len(orders) <= _LONGEST_CHAIN, "too much is computed from all of it")
    return found


def support(rw: Rewriter, value: Value, depth: int = 0) -> list[StridedBox]:
    """Boxes outside which `value` is zero."""
    if uniform_number(value) == 0:
        return []
    op, everything = producer(value), [tuple(map(range, shape(value)))]
    if op is None or depth > _LONGEST_CHAIN or has_attr(op, "sdy.sharding"):
        return everything
    operands = list(op.operands)
    depth += 2 * min(len(operands), 2) - 1  # two operands may be one value, and so double the work
    if op.name == _TRANSPOSE:
        order = ints_attr(op, "permutation")
        return [tuple(box[d] for d in order) for box in support(rw, operands[0], depth)]
    if (parts := parts_of(op)) is not None and len(parts) <= _MOST_PARTS:
        boxes = (part.place(box) for part in parts for box in support(rw, part.source, depth))
        return list(dict.fromkeys(filter(all, boxes)))
    if (placed := placement(rw, op)) is not None:
        rest = support(rw, placed[0], depth)
        return everything if rest == [()] else [*rest, placed[2]]
    if op.name == "stablehlo.multiply" and is_plain_scale(operands[0]):
        operands.reverse()
    if op.name in ("stablehlo.multiply", "stablehlo.divide") and is_plain_scale(operands[1]):
        return support(rw, operands[0], depth - 2)
    found: list[StridedBox] = []
    for operand in operands if op.name in KEEP_ZEROS else ():
        if (more := support(rw, operand, depth)) == everything:
            return everything
        found += more
    return list(dict.fromkeys(found)) if op.name in KEEP_ZEROS else everything


class Part(NamedTuple):
    """The positions `taken` of `source`, which may descend, are the box `made` of a result."""

    source: Value
    taken: StridedBox
    made: StridedBox

    def place(self, box: StridedBox) -> StridedBox:
        """Where `box` of the source goes."""
        spans = zip(self.taken, self.made, box, strict=True)
        return tuple(moved(indices_within(t, b.start, b.stop), m.start) for t, m, b in spans)


def parts_of(op: Op) -> list[Part] | None:
    """For a slice, a reversal or a concatenation. JAX mirrors a spectrum with those for GPUs."""
    if op.name not in (_SLICE, _REVERSE, "stablehlo.concatenate"):
        return None
    whole = tuple(map(range, shape(op.result)))
    if op.name == _SLICE:
        return [Part(op.operands[0], slice_window(op), whole)]
    if op.name == _REVERSE:
        flipped = ints_attr(op, "dimensions")
        taken = tuple(part[::-1] if dim in flipped else part for dim, part in enumerate(whole))
        return [Part(op.operands[0], taken, whole)]
    dim, start, parts = int_attr(op, "dimension"), 0, []
    for x in op.operands:
        own = tuple(map(range, shape(x)))
        parts.append(Part(x, own, with_range(own, dim, moved(own[dim], start))))
        start += len(own[dim])
    return parts


def placement(rw: Rewriter, op: Op) -> tuple[Value, Value, StridedBox] | None:
    """For a pad or an update at a known place: the background, what is put on it, and where."""
    if op.name == _PAD and all(min(w) >= 0 and not w[2] for w in pad_widths(op)):
        (part, rest), starts = op.operands, [low for low, _, _ in pad_widths(op)]
    elif op.name == _UPDATE and None not in (known := static_starts(op, rw)):
        rest, part, starts = op.operands[0], op.operands[1], [start or 0 for start in known]
    else:
        return None
    box = tuple(range(start, start + n) for start, n in zip(starts, shape(part), strict=True))
    return (rest, part, box) if all(box) else None


def is_plain_scale(value: Value, depth: int = 0) -> bool:
    """Whether all its elements are constants by which a zero stays zero, as factor or divisor."""
    if (contents := literal(value)) is not None:
        sizes = np.abs(np.asarray(contents).astype(complex))
        return bool(((sizes > _SMALLEST_SCALE) & (sizes < 1 / _SMALLEST_SCALE)).all())
    op = producer(value, _BROADCAST, _UPDATE, "stablehlo.reshape")
    if op is None or depth > _LONGEST_CHAIN:
        return False
    return all(is_plain_scale(x, depth + 2) for x in list(op.operands)[:2])


class Windows:
    """Builds a box of an array from the same box of what it is made of."""

    def __init__(self, rw: Rewriter) -> None:
        self._rw = rw
        self._made: dict[tuple[Value, StridedBox], Value] = {}

    def assume(self, value: Value, box: StridedBox, part: Value) -> None:
        self._made[value, box] = part

    def of(self, value: Value, box: StridedBox, depth: int = 0) -> Value:
        if (found := self._made.get((value, box))) is None:
            found = self._made[value, box] = self._build(value, box, depth + 1)
        return found

    def _build(self, value: Value, box: StridedBox, depth: int) -> Value:
        rw, op, dims = self._rw, producer(value), tuple(map(len, box))
        if not rank(value):
            return rw.broadcast(value, dims)
        if op is None or depth > 2 * _LONGEST_CHAIN or has_attr(op, "sdy.sharding"):
            return take(rw, value, box)
        if op.name == _TRANSPOSE:
            order = ints_attr(op, "permutation")
            inner = tuple(box[order.index(dim)] for dim in range(len(order)))
            return rw.transpose(self.of(op.operands[0], inner, depth), order)
        if op.name == _BROADCAST:
            x, places = op.operands[0], ints_attr(op, "broadcast_dimensions")
            inner = tuple(
                box[d] if n > 1 else range(1) for d, n in zip(places, shape(x), strict=True)
            )
            return rw.broadcast(take(rw, x, inner), dims, places)
        if op.name in ELEMENTWISE:
            parts = [self.of(x, box, depth) if rank(x) else x for x in op.operands]
            return rw.clone_like(op, parts, [dims]).result
        for each in parts_of(op) or ():
            if _holds(each.made, box) and all(abs(part.step) == 1 for part in each.taken):
                spans = zip(each.taken, each.made, box, strict=True)
                read = [t[b.start - m.start : b.stop - m.start] for t, m, b in spans]
                inner = tuple(range(min(part), max(part) + 1) for part in read)
                flipped = [dim for dim, part in enumerate(read) if part.step < 0]
                return rw.reverse(self.of(each.source, inner, depth), flipped)
        if (placed := placement(rw, op)) is not None:
            rest, part, where = placed
            if not overlap(box, where):
                return self.of(rest, box, depth)
            if _holds(where, box):
                pairs = zip(box, where, strict=True)
                return take(rw, part, [moved(mine, -its.start) for mine, its in pairs])
        return take(rw, value, box)


def _holds(outer: StridedBox, inner: StridedBox) -> bool:
    return all(b[0] in a and b[-1] in a for a, b in zip(outer, inner, strict=True))

"""Computing an interior on whole rows, since XLA:CPU tests each element of a row that it pads.

In a block with rows of 8, `u[i, j - 1]` is the element before `u[i, j]` in memory. So the interior
`u[1:-1, :-2] + u[2:, 1:-1]` is computed as `flat[7:-9] + flat[16:]`, which has rows of 8 too. At an
end of a row it reads another row. That spoils only the boundaries, which are written over it.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shardwright.geometry.boxes import Box, Interval, sizes
from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Block, Op, Value
from shardwright.ir.ops import ELEMENTWISE, ints_attr, operations
from shardwright.ir.types import rank, shape
from shardwright.passes.partition.emit.boxes import MaskedBox, corner

_SLICE, _BROADCAST = "stablehlo.slice", "stablehlo.broadcast_in_dim"
_FEWEST_ROWS = 3
_STORED_MULTIPLE = 32
"""`storing.py` folds a stored step into rows, which a prime length would not allow."""
_SIDES = (1, -1, 0)
"""A step grows to such a multiple at its end, or else at its start, or else not at all."""


def on_whole_rows(b: Builder, interior: MaskedBox, block: Box) -> list[MaskedBox] | None:
    """Layers that cover `interior`. The first is as wide as `block`, with anything at its sides.

    None unless it is made by shifts and elementwise operations from arrays of the block's width.
    """
    if len(block) < 2 or interior.box[-1] == block[-1] or sizes(interior.box)[-2] < _FEWEST_ROWS:
        return None
    *outer, (top, _), narrow = interior.box
    *leading, rows, columns = sizes(interior.box)
    width, left = sizes(block)[-1], corner(interior.box, block)[-1]

    assert b.point is not None
    cone = _cone(b.point.block, interior.value)

    def layer(first: int, last: int, is_wide: bool) -> MaskedBox | None:
        start, extent = (first * width - left, width) if is_wide else (first * width, columns)
        wanted = {interior.value: (start, start + (last - first) * extent)}
        plans = (_plan(cone, wanted, width, side) for side in (_SIDES if is_wide else (0,)))
        if (plan := next(filter(None, plans), None)) is None:
            return None
        flat = _flattened(b, plan, width)[interior.value]
        box = (*outer, (top + first, top + last), block[-1] if is_wide else narrow)
        return MaskedBox(b.reshape(flat, (*leading, last - first, extent)), box)

    # A diagonal read of the first or last row would leave the block, so that row stays narrow.
    for first, last in ((0, rows), (1, rows), (0, rows - 1), (1, rows - 1)):
        if (wide := layer(first, last, is_wide=True)) is not None:
            ends = [layer(row, row + 1, False) for row in (0, rows - 1) if not first <= row < last]
            return [wide, *filter(None, ends)] if all(ends) else None
    return None


class _Plan(NamedTuple):
    spans: dict[Value, Interval]
    """The places that are needed. In any array, `[..., i, j]` has the place `i * width + j`."""
    steps: dict[Value, Op]
    """What is computed on merged rows, last first. The other arrays are only reshaped."""


def _cone(block: Block, array: Value) -> list[Op]:
    """The operations behind `array` that can run on merged rows, last first."""
    read, found = {array}, []
    for op in reversed(operations(block)):
        if len(op.results) == 1 and op.result in read and _can_merge_rows(op):
            found.append(op)
            read.update(_arrays_read(op))
    return found


def _plan(
    cone: Sequence[Op], wanted: Mapping[Value, Interval], width: int, side: int
) -> _Plan | None:
    """None if an array lacks a place. A step that is read with shifts grows on one `side`."""
    spans, steps, shifted = dict(wanted), dict[Value, Op](), set[Value]()
    for op in cone:
        if (span := spans.get(op.result)) is None:
            continue
        is_computed = op.name != _SLICE
        if is_computed and _has_places(op.result, span, width):
            continue
        if is_computed and op.result in shifted and (length := span[1] - span[0]) % width:
            extra = side * (-length % _STORED_MULTIPLE)
            span = spans[op.result] = span[0] + min(extra, 0), span[1] + max(extra, 0)
        steps[op.result] = op
        read = _read_by(op, span, width)
        for x in _arrays_read(op):
            if (known := spans.setdefault(x, read)) != read:
                spans[x] = min(read[0], known[0]), max(read[1], known[1])
                shifted.add(x)
    fits = all(x in steps or _has_places(x, span, width) for x, span in spans.items())
    return _Plan(spans, steps) if fits else None


def _flattened(b: Builder, plan: _Plan, width: int) -> dict[Value, Value]:
    spans, steps = plan
    leaves = (x for x in spans if x not in steps)
    flat = {x: b.reshape(x, (*shape(x)[:-2], shape(x)[-2] * width)) for x in leaves}

    def read(x: Value, span: Interval, by: Op) -> Value:
        merged, first = flat[x], spans[x][0] if x in steps else 0
        starts, limits = (0,) * rank(x), shape(x)
        if by.name == _SLICE:
            starts, limits = ints_attr(by, "start_indices"), ints_attr(by, "limit_indices")
        return b.slice(merged, [*starts[:-2], span[0] - first], [*limits[:-2], span[1] - first])

    for result, op in reversed(steps.items()):
        span, arrays = spans[result], _arrays_read(op)
        operands = [
            read(x, _read_by(op, span, width), op) if x in arrays else x for x in op.operands
        ]
        dims = (*shape(result)[:-2], span[1] - span[0])
        made = operands[0] if op.name == _SLICE else b.clone_like(op, operands, [dims]).result
        flat[result] = made
    return flat


def _can_merge_rows(op: Op) -> bool:
    if op.name == _SLICE:
        return set(ints_attr(op, "strides")) == {1}
    if op.name == _BROADCAST:
        return all(dim < rank(op.result) - 2 for dim in ints_attr(op, "broadcast_dimensions"))
    if op.name == "stablehlo.reshape":
        return shape(op.operands[0])[-2:] == shape(op.result)[-2:]
    return op.name in ELEMENTWISE


def _arrays_read(op: Op) -> list[Value]:
    """The operands that have rows."""
    return [] if op.name == _BROADCAST else list(filter(rank, op.operands))


def _has_places(x: Value, span: Interval, width: int) -> bool:
    *_, rows, columns = shape(x)
    return columns == width and span[0] >= 0 and span[1] <= rows * width


def _read_by(op: Op, span: Interval, width: int) -> Interval:
    """The places of an operand that make the places `span` of the result."""
    row, column = ints_attr(op, "start_indices")[-2:] if op.name == _SLICE else (0, 0)
    return span[0] + row * width + column, span[1] + row * width + column

"""Computing an interior in strips, so that a strip stays in the cache through all its steps.

Four steps on a block of 1,000 rows make arrays of 998, 996, 994 and 992 rows, each of which goes to
memory and back. With 928 rows less in every array, the same operations make 64 rows of the result
from 72 of the block. A loop runs them on 16 such strips, of which the last overlaps the one before.
"""

from collections.abc import Sequence
from typing import NamedTuple

from shardwright.geometry.boxes import ceil_div
from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Block, Op, Value
from shardwright.ir.ops import ELEMENTWISE, int_attr, ints_attr, operations, users
from shardwright.ir.types import Shape, element_type, rank, shape, size_in_bytes, with_extent
from shardwright.ops.factors import PARALLEL, Factor
from shardwright.ops.movement import set_entry
from shardwright.ops.registry import known_factors, resize

_ROWS_FOR_EACH_REPEATED = 4
_STRETCH = 4
"""Long rows make a strip at most so many times the size that was asked for."""
_COMPONENTS = 32
"""A dimension this short stacks fields, and is not cut."""
_LOCAL = frozenset(
    f"stablehlo.{name}"
    for name in """broadcast_in_dim concatenate dynamic_update_slice iota optimization_barrier pad
    reshape slice transpose""".split()
)

Rows = tuple[Value, int]
"""An array, and its dimension that the strips cut."""


class Interior(NamedTuple):
    value: Value
    block: Shape
    corner: Sequence[int]
    """Where it lies in its block."""


def in_strips(b: Builder, interiors: Sequence[Interior], strip_bytes: int) -> list[Value] | None:
    """The blocks, with zeros where their boundaries go. None if strips would not pay."""
    extents = [shape(each.value) for each in interiors]
    dim = next((d for d, n in enumerate(extents[0]) if n > _COMPONENTS), None)
    if dim is None or len(set(map(len, extents))) > 1:
        return None
    assert b.point is not None
    steps, leaves = _strip_of(b.point.block, [(each.value, dim) for each in interiors])
    least = min(dims[dim] for dims in extents)
    repeated = max((shape(x)[d] for x, d in leaves), default=least) - least
    fitting = strip_bytes * least // max(size_in_bytes(each.value) for each in interiors)
    rows = max(fitting, _ROWS_FOR_EACH_REPEATED * repeated)
    if not repeated or rows > min(_STRETCH * fitting, least // 2):
        return None
    rows = ceil_div(least, count := least // rows)
    cut = least - rows

    def strip(number: Value, blocks: list[Value]) -> list[Value]:
        start = b.elementwise(
            "minimum", b.elementwise("multiply", number, b.index(rows)), b.index(cut)
        )
        made: dict[Rows, Value] = {}
        for x, d in leaves:
            starts = [start if each == d else 0 for each in range(rank(x))]
            made[x, d] = b.dynamic_slice(x, starts, with_extent(shape(x), d, shape(x)[d] - cut))
        for op, d, factor in steps:
            pairs = zip(op.operands, factor.operands, strict=True)
            operands = [x if at is None else made[x, at] for x, at in pairs]
            dims = with_extent(shape(op.result), d, shape(op.result)[d] - cut)
            made[op.result, d] = (copy := b.clone_like(op, operands, [dims])).result
            if op.name == "stablehlo.slice":
                set_entry(copy, "limit_indices", d, ints_attr(op, "limit_indices")[d] - cut)
            else:
                resize(copy, [factor])
            if (
                op.name in ELEMENTWISE
                and sum(u.name == "stablehlo.slice" for u in users(op.result)) > 1
            ):
                # XLA would compute a step again for each shifted read of the next.
                made[op.result, d] = b.barrier(copy.result)
        written = []
        for each, into in zip(interiors, blocks, strict=True):
            corner: list[Value | int] = [*each.corner]
            corner[dim] = b.elementwise("add", start, b.index(each.corner[dim]))
            written.append(b.update(into, made[each.value, dim], corner))
        return written

    empty = [b.full(each.block, 0, element_type(each.value)) for each in interiors]
    return b.counted_loop(count, empty, strip)


def _strip_of(
    block: Block, results: Sequence[Rows]
) -> tuple[list[tuple[Op, int, Factor]], list[Rows]]:
    """The operations that can run on strips, in order, and the whole arrays that they read."""
    wanted: dict[Value, dict[int, None]] = {}
    for x, dim in results:
        wanted.setdefault(x, {})[dim] = None
    steps = []
    for op in reversed(operations(block)):
        for dim in list(wanted.get(op.results[0], ())) if len(op.results) == 1 else ():
            if (factor := _rows_of(op, dim)) is not None:
                del wanted[op.result][dim]
                steps.append((op, dim, factor))
                for x, at in zip(op.operands, factor.operands, strict=True):
                    if at is not None:
                        wanted.setdefault(x, {})[at] = None
    return steps[::-1], [(x, dim) for x, dims in wanted.items() for dim in dims]


def _rows_of(op: Op, dim: int) -> Factor | None:
    if op.name not in ELEMENTWISE and op.name not in _LOCAL:
        return None
    factor = next((f for f in known_factors(op) if f.results[0] == dim), None)
    if factor is None:
        return None
    if op.name == "stablehlo.iota":
        return factor if int_attr(op, "iota_dimension") != dim else None
    if op.name == "stablehlo.slice":
        return factor if ints_attr(op, "strides")[dim] == 1 else None
    pairs = zip((*op.operands, op.result), factor.dims, strict=True)
    is_plain = all(d is None or shape(x)[d] == factor.size for x, d in pairs)
    return factor if factor.kind is PARALLEL and is_plain else None

"""Two pads, concatenations, reshapes or reversals in a row."""

import math

from shardwright.errors import require
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import int_attr, ints_attr, literal, producer, users
from shardwright.ir.strided_boxes import as_slice, take, with_range
from shardwright.ir.types import shape
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter

_MOST_OPERANDS = 64
"""Without a bound, flattening a chain of n concatenations copies n^2 operands."""


@pattern("pad_pad", "stablehlo.pad", group="sw-normalize")
def pad_pad(op: Op, rw: Rewriter) -> None:
    """Merge two pads with the same fill value.

    Before: `pad(pad(x, 1), 2)`

    After: `pad(x, 3)`
    """
    inner = require(producer(op.operands[0], "stablehlo.pad"), "the operand is not a pad")
    require(_same_bits(op.operands[1], inner.operands[1]), "the fill values may differ")
    require(not any(ints_attr(op, "interior_padding")), "the outer pad has interior padding")
    edges = []
    for name in ("edge_padding_low", "edge_padding_high"):
        pairs = list(zip(ints_attr(inner, name), ints_attr(op, name), strict=True))
        require(all(a >= 0 or b <= 0 for a, b in pairs), "it pads where the inner pad cuts")
        edges.append([a + b for a, b in pairs])
    gaps = ints_attr(inner, "interior_padding")
    # XLA's partitioner aborts on some pads that do both.
    require(not any(gaps) or min(edges[0] + edges[1]) >= 0, "it would both dilate and cut")
    rw.replace(op, rw.pad(inner.operands[0], op.operands[1], edges[0], edges[1], gaps))


def _same_bits(a: Value, b: Value) -> bool:
    x, y = literal(a), literal(b)
    return bool(a == b) or (x is not None and y is not None and x.tobytes() == y.tobytes())


@pattern("concat_flatten", "stablehlo.concatenate", group="sw-normalize", benefit=2)
def concat_flatten(op: Op, rw: Rewriter) -> None:
    """Merge nested concatenations along one dimension, and drop empty operands.

    Before: `concatenate([concatenate([a, b]), empty, c])`

    After: `concatenate([a, b, c])`
    """
    dim, parts = int_attr(op, "dimension"), []
    for operand in op.operands:
        inner = producer(operand, "stablehlo.concatenate")
        nested = inner is not None and int_attr(inner, "dimension") == dim
        if inner is not None and nested and len(users(operand)) == 1:
            parts.extend(inner.operands)
        elif shape(operand)[dim]:
            parts.append(operand)
    require(len(parts) == 1 or parts != list(op.operands), "no operand is nested or empty")
    require(len(parts) <= _MOST_OPERANDS, f"it would have more than {_MOST_OPERANDS} operands")
    rw.replace(op, rw.concatenate(parts or [op.operands[0]], dim))


@pattern("concat_adjacent_slices", "stablehlo.concatenate", group="sw-normalize")
def concat_adjacent_slices(op: Op, rw: Rewriter) -> None:
    """Merge neighbouring operands that are neighbouring slices of one array.

    Before: `concatenate([x[1:3], x[3:6], y])`

    After: `concatenate([x[1:6], y])`
    """
    dim, parts = int_attr(op, "dimension"), [op.operands[0]]
    for operand in list(op.operands)[1:]:
        (x, left), (y, right) = as_slice(parts[-1]), as_slice(operand)
        merged = range(left[dim].start, right[dim].stop)
        if (
            x == y
            and with_range(left, dim, right[dim]) == right
            and (left[dim].step, left[dim].stop, right[dim].step) == (1, right[dim].start, 1)
        ):
            parts[-1] = take(rw, x, with_range(left, dim, merged))
        else:
            parts.append(operand)
    require(len(parts) < len(op.operands), "no operands are neighbouring slices")
    rw.replace(op, rw.concatenate(parts, dim))


@pattern("reshape_of_reshape", "stablehlo.reshape", group="sw-normalize", tidies=True)
def reshape_of_reshape(op: Op, rw: Rewriter) -> None:
    """Merge a reshape with a reshape, or with a broadcast that only adds dimensions of extent 1.

    Before: `x[None].reshape(m, n)`

    After: `x.reshape(m, n)`
    """
    inner = producer(op.operands[0], "stablehlo.reshape", "stablehlo.broadcast_in_dim")
    inner = require(inner, "the operand is not a reshape")
    x, placed = inner.operands[0], list(ints_attr(inner, "broadcast_dimensions", ()))
    same = math.prod(shape(x)) == math.prod(shape(op.result)) and placed == sorted(placed)
    require(same, "the broadcast repeats or reorders elements")
    rw.replace(op, rw.reshape(x, shape(op.result)))


@pattern("reverse_of_reverse", "stablehlo.reverse", group="sw-normalize")
def reverse_of_reverse(op: Op, rw: Rewriter) -> None:
    """Merge two reversals.

    Before: `x[::-1, ::-1][::-1]`

    After: `x[:, ::-1]`
    """
    inner = require(producer(op.operands[0], "stablehlo.reverse"), "the operand is not reversed")
    dims = set(ints_attr(op, "dimensions")) ^ set(ints_attr(inner, "dimensions"))
    rw.replace(op, rw.reverse(inner.operands[0], sorted(dims)))

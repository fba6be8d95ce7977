"""The products that XLA would spoil in a new layout."""

from dataclasses import replace

from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Op, Value, ir, stablehlo
from shardwright.ir.ops import has_attr
from shardwright.ir.types import element_type, rank, shape, size_in_bytes, tensor
from shardwright.spmd.lowering import Lowering, kernel_region

_MUCH_LARGER = 4


def scatters(lowering: Lowering) -> bool:
    return lowering.name is None and any(t.kind == "reduce-scatter" for t in lowering.transfers)


def mend_product(op: Op, lowering: Lowering) -> None:
    """`op` has its operands as `lowering` needs them. It may be erased."""
    builder = Builder()
    builder.move_before(op)
    if scatters(lowering):  # XLA:CPU would all-reduce the whole product, and then slice it
        pairs = zip(lowering.operands, op.operands, strict=True)
        lowering = replace(lowering, operands=tuple(need._replace(value=x) for need, x in pairs))
        [made] = kernel_region(builder, lowering, [op.result.type])
    elif any(_would_transpose(op, lowering, side) for side in (0, 1)):
        made = builder.constrain(_swapped(builder, op, lowering), lowering.results[0])
    else:
        return
    op.result.replace_all_uses_with(made)
    op.erase()


def _would_transpose(op: Op, lowering: Lowering, side: int) -> bool:
    """Whether XLA:CPU would copy a large operand, as it does attention's scores, on this side only.

    It brings all but the plainest products into the form `[batch, m, k] @ [batch, k, n]`. Not
    plain are a batch of one, and several dimensions for `k`, as with groups of query heads.
    """
    n, x, other = _numbers(op), op.operands[side], op.operands[1 - side]
    summed = (n.lhs_contracting_dimensions, n.rhs_contracting_dimensions)[side]
    batch = (n.lhs_batching_dimensions, n.rhs_batching_dimensions)[side]
    block = lowering.operands[side].sharding.local_shape(shape(x))
    long = [dim for dim in range(rank(x)) if block[dim] > 1 and dim not in batch]
    free = [dim for dim in long if dim not in summed]
    ends_on_wrong_kind = 0 < len(free) < len(long) and (long[-1] in free) == (side == 0)
    is_plain = rank(x) == len(batch) + 2 and not any(block[d] == 1 < shape(x)[d] for d in batch)
    return (
        ends_on_wrong_kind
        and not is_plain
        and size_in_bytes(x) >= _MUCH_LARGER * max(map(size_in_bytes, (other, op.result)))
        and not (has_attr(op, "algorithm") or lowering.transfers)
    )


def _swapped(builder: Builder, op: Op, lowering: Lowering) -> Value:
    """The same product as the transpose of that of the operands in the other order."""
    n, (lhs, rhs) = _numbers(op), op.operands
    attributes = {
        "dot_dimension_numbers": stablehlo.DotDimensionNumbers.get(
            n.rhs_batching_dimensions,
            n.lhs_batching_dimensions,
            n.rhs_contracting_dimensions,
            n.lhs_contracting_dimensions,
        )
    }
    if has_attr(op, "precision_config"):
        attributes["precision_config"] = ir.ArrayAttr.get(
            list(op.attributes["precision_config"])[::-1]
        )
    batch, middle = len(n.lhs_batching_dimensions), rank(lhs) - len(n.lhs_contracting_dimensions)
    order = [*range(batch), *range(middle, rank(op.result)), *range(batch, middle)]
    type_ = tensor([shape(op.result)[dim] for dim in order], element_type(op.result))
    product = builder.hlo("dot_general", [rhs, lhs], type_, **attributes)
    [sharding] = lowering.results
    product = builder.constrain(product, sharding.with_dims(sharding.dims[dim] for dim in order))
    return builder.transpose(product, [order.index(dim) for dim in range(len(order))])


def _numbers(op: Op) -> stablehlo.DotDimensionNumbers:
    return stablehlo.DotDimensionNumbers(op.attributes["dot_dimension_numbers"])

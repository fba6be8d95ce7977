"""Operations to which the flat dimension is a factor that can be taken in any order.

Most accept several dimensions in its place, once their attributes are renumbered. The rest, such as
a convolution with its one batch dimension, get it flat again, but in the order of the blocks.
"""

from collections.abc import Callable
from dataclasses import replace

from shardwright.ir.builder import i64, i64_array
from shardwright.ir.chlo import TOP_K
from shardwright.ir.indexed_access import INDEXING, IndexedAccess, build_access, indexed_access
from shardwright.ir.mlir import Op, stablehlo
from shardwright.ir.ops import ELEMENTWISE, has_attr, int_attr, ints_attr
from shardwright.ir.types import element_type, rank, shape, tensor
from shardwright.ops.factors import Factor
from shardwright.passes.unflatten.flow import Link, link_along, redirect, values
from shardwright.passes.unflatten.parts import Parts, by_blocks, from_blocks, renumbered
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.monoid import SUM
from shardwright.spmd.split_reductions import overflows_in_parts, prepare_for_splitting

Marks = list[Parts | None]
Renumbering = Callable[[Rewriter, Op, Marks], None]

_NAME_NO_DIMENSION = ELEMENTWISE | {
    TOP_K,
    *(f"stablehlo.{name}" for name in ("bitcast_convert", "cholesky", "fft", "triangular_solve")),
}
_RENUMBERINGS: dict[str, Renumbering] = {}


def separable_link(op: Op, factor: Factor, parts: Parts) -> Link[Parts] | None:
    pairs = zip(values(op), factor.dims, strict=True)
    is_batch = all(dim is not None or not rank(value) for value, dim in pairs)
    if op.name in _NAME_NO_DIMENSION and is_batch:
        return link_along(op, factor, parts, lambda rw, marks: None)
    if op.name in INDEXING:
        access = indexed_access(op)
        return link_along(op, factor, parts, lambda rw, marks: _access(rw, op, access, marks))
    renumber = _RENUMBERINGS.get(op.name, _in_block_order)
    if renumber is _in_block_order and parts.block is None:
        return None
    return link_along(op, factor, parts, lambda rw, marks: renumber(rw, op, marks))


def sums_in_float32(op: Op, factor: Factor) -> bool:
    """Whether it is a float16 product, whose parts can be held in a type that has room for them."""
    is_plain = op.name == "stablehlo.dot_general" and not has_attr(op, "algorithm")
    return (
        is_plain and factor.monoid == SUM and all(str(element_type(x)) == "f16" for x in values(op))
    )


def _renumbers(*names: str) -> Callable[[Renumbering], Renumbering]:
    def register(function: Renumbering) -> Renumbering:
        _RENUMBERINGS.update((f"stablehlo.{name}", function) for name in names)
        return function

    return register


def _in_block_order(rw: Rewriter, op: Op, marks: Marks) -> None:
    count, pairs = len(op.operands), zip(op.operands, marks, strict=False)
    operands = [by_blocks(rw, x, parts, parts.size) if parts else x for x, parts in pairs]
    copy, results = rw.clone(op, {}), []
    for index, operand in enumerate(operands):
        copy.operands[index] = operand
    for result, parts in zip(copy.results, marks[count:], strict=True):
        if parts:
            result.set_type(tensor(parts.merged(shape(result), parts.size), element_type(result)))
        results.append(from_blocks(rw, result, parts) if parts else result)
    redirect(op, *results)


@_renumbers("reduce", "reverse", "transpose")
def _listed_dims(rw: Rewriter, op: Op, marks: Marks) -> None:
    name = "permutation" if op.name == "stablehlo.transpose" else "dimensions"
    op.attributes[name] = i64_array(renumbered(marks[0], *ints_attr(op, name)))


@_renumbers("concatenate", "sort")
def _one_dim(rw: Rewriter, op: Op, marks: Marks) -> None:
    parts, dim = marks[0], int_attr(op, "dimension") if has_attr(op, "dimension") else -1
    assert parts is not None
    flat_rank = rank(op.operands[0]) - len(parts.extents) + 1
    op.attributes["dimension"] = i64(renumbered(parts, dim % flat_rank)[0])


@_renumbers("broadcast_in_dim")
def _broadcast(rw: Rewriter, op: Op, marks: Marks) -> None:
    """A dimension of one element that is repeated along the flat one goes to its first part."""
    (before, after), placed = marks, []
    for dim in ints_attr(op, "broadcast_dimensions"):
        placed += renumbered(after, dim)[: None if before else 1]
    op.attributes["broadcast_dimensions"] = i64_array(placed)


@_renumbers("slice", "pad")
def _one_number_for_each_dim(rw: Rewriter, op: Op, marks: Marks) -> None:
    parts = marks[0]
    assert parts is not None
    zeros = [0] * len(parts.extents)
    entries = {"start_indices": zeros, "limit_indices": parts.extents, "strides": [1] * len(zeros)}
    if op.name == "stablehlo.pad":
        names = ("edge_padding_low", "edge_padding_high", "interior_padding")
        entries = dict.fromkeys(names, zeros)
    for name, others in entries.items():
        op.attributes[name] = i64_array(parts.spread(ints_attr(op, name), others))


@_renumbers("dynamic_slice", "dynamic_update_slice")
def _run_time_window(rw: Rewriter, op: Op, marks: Marks) -> None:
    (x, *starts), parts = op.operands, marks[0]
    assert parts is not None
    zeros = [0] * len(parts.extents)
    if op.name == "stablehlo.dynamic_slice":
        redirect(op, rw.dynamic_slice(x, parts.spread(starts, zeros), shape(op.result)))
    else:
        redirect(op, rw.update(x, starts[0], parts.spread(starts[1:], zeros)))


@_renumbers("dot_general")
def _dot(rw: Rewriter, op: Op, marks: Marks) -> None:
    old = stablehlo.DotDimensionNumbers(op.attributes["dot_dimension_numbers"])
    lhs, rhs, result = marks
    op.attributes["dot_dimension_numbers"] = stablehlo.DotDimensionNumbers.get(
        renumbered(lhs, *old.lhs_batching_dimensions),
        renumbered(rhs, *old.rhs_batching_dimensions),
        renumbered(lhs, *old.lhs_contracting_dimensions),
        renumbered(rhs, *old.rhs_contracting_dimensions),
    )
    if result is None and overflows_in_parts(op, SUM):
        rw.run.shardings().invalidate([op.result])
        prepare_for_splitting(rw, op, SUM)


def _access(rw: Rewriter, op: Op, old: IndexedAccess, marks: Marks) -> None:
    count = len(op.results)
    operand, indices, data = marks[0], marks[count], marks[count + 1]
    new = renumbered_access(op, old, operand, indices, data)
    if operand is not None:
        sizes = operand.extents if operand.dim in old.window_dims else [1] * len(operand.extents)
        new = replace(new, sizes=operand.spread(old.sizes, sizes))
    redirect(op, *build_access(rw, op, new).results)


def renumbered_access(
    op: Op, old: IndexedAccess, operand: Parts | None, indices: Parts | None, data: Parts | None
) -> IndexedAccess:
    """For the values that `op` has now. A dimension that is not unmerged meets a first part."""

    def pairs(found: dict[int, int], side: Parts | None) -> dict[int, int]:
        each = (
            zip(renumbered(side, a), renumbered(data, b), strict=False) for a, b in found.items()
        )
        return {a: b for some in each for a, b in some}

    return replace(
        old,
        operand=op.operands[0],
        indices=op.operands[len(op.results)],
        data_shape=data.shape(old.data_shape) if data else old.data_shape,
        vector_dim=None if old.vector_dim is None else renumbered(indices, old.vector_dim)[0],
        indexed_dims=tuple(renumbered(operand, dim)[0] for dim in old.indexed_dims),
        batch_dims=pairs(old.batch_dims, indices),
        window_dims=pairs(old.window_dims, operand),
        batching_dims=pairs(old.batching_dims, operand),
    )

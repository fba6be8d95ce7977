"""One view of gathers and scatters, which index an operand in the same way."""

from collections.abc import Callable
from dataclasses import dataclass

from shardwright.ir.builder import Builder, i64_array
from shardwright.ir.mlir import Op, Type, Value, ir, stablehlo
from shardwright.ir.ops import body, ints_attr, terminator
from shardwright.ir.types import Shape, element_type, rank, shape, tensor, with_extent

GATHER, SCATTER = INDEXING = ("stablehlo.gather", "stablehlo.scatter")


@dataclass(frozen=True)
class IndexedAccess:
    """Here, the data is the result of a gather, or the updates of a scatter."""

    operand: Value
    indices: Value
    data_shape: Shape
    clamps: bool
    """A gather moves a window into bounds. A scatter drops a window that sticks out."""
    sizes: Shape
    """The extents of one window of the operand."""
    vector_dim: int | None
    """The dimension of the indices that holds an index vector, unless those are scalars."""
    indexed_dims: tuple[int, ...]
    """The dimension of the operand that each component of an index vector points into."""
    batch_dims: dict[int, int]
    """From each other dimension of the indices to its dimension of the data."""
    window_dims: dict[int, int]
    """From each dimension of the operand that a window keeps to its dimension of the data."""
    batching_dims: dict[int, int]
    """From each dimension of the operand that `vmap` added to its dimension of the data."""


def indexed_access(op: Op) -> IndexedAccess:
    """The view of a `stablehlo.gather` or `stablehlo.scatter`."""
    clamps = op.name == GATHER
    operand, indices = op.operands[0], op.operands[len(op.results)]
    if clamps:
        numbers = stablehlo.GatherDimensionNumbers(op.attributes["dimension_numbers"])
        data, in_data, dropped = op.result, numbers.offset_dims, numbers.collapsed_slice_dims
        indexed, batching = numbers.start_index_map, numbers.operand_batching_dims
        paired = numbers.start_indices_batching_dims
    else:
        numbers = stablehlo.ScatterDimensionNumbers(op.attributes["scatter_dimension_numbers"])
        data, in_data = op.operands[len(op.results) + 1], numbers.update_window_dims
        dropped, indexed = numbers.inserted_window_dims, numbers.scattered_dims_to_operand_dims
        batching, paired = numbers.input_batching_dims, numbers.scatter_indices_batching_dims
    vector_dim = numbers.index_vector_dim
    kept = [dim for dim in range(rank(operand)) if dim not in (*dropped, *batching)]
    window_dims = dict(zip(kept, in_data, strict=True))
    index_dims = [dim for dim in range(rank(indices)) if dim != vector_dim]
    data_dims = [dim for dim in range(rank(data)) if dim not in in_data]
    batch_dims = dict(zip(index_dims, data_dims, strict=True))
    sizes = tuple(shape(data)[window_dims[d]] if d in kept else 1 for d in range(rank(operand)))
    return IndexedAccess(
        operand,
        indices,
        shape(data),
        clamps,
        ints_attr(op, "slice_sizes", sizes),
        vector_dim if vector_dim < rank(indices) else None,
        tuple(indexed),
        batch_dims,
        window_dims,
        {dim: batch_dims[pair] for dim, pair in zip(batching, paired, strict=True)},
    )


def clamped_starts(op: Op, value_of: Callable[[Value], int | None]) -> list[int | None]:
    """The starts of a dynamic slice or update, with None where `value_of` does not know one."""
    x, *starts = op.operands
    sizes = shape(starts.pop(0) if op.name == "stablehlo.dynamic_update_slice" else op.result)
    found: list[int | None] = []
    for start, size, extent in zip(starts, sizes, shape(x), strict=True):
        known = 0 if size == extent else value_of(start)
        found.append(None if known is None else min(max(known, 0), extent - size))
    return found


def dropped_index(builder: Builder, element: Type) -> Value:
    """A scalar for padding the indices of a scatter, which drops what is out of range.

    An operand may be as long as an unsigned type counts, so pad the updates with the identity too.
    """
    return builder.constant((1 << element.width) - 1 if element.is_unsigned else -1, element)


def overwrites(scatter: Op) -> bool:
    """Whether it has one result, whose elements the updates replace."""
    block = body(scatter)
    return list(terminator(block).operands) == [block.arguments[1]]


def forget_index_promises(op: Op) -> None:
    """For a gather or scatter whose indices are padded or reordered."""
    for name in ("indices_are_sorted", "unique_indices"):
        if name in op.attributes:
            op.attributes[name] = ir.BoolAttr.get(False)


def _dimension_numbers(
    access: IndexedAccess,
) -> tuple[list[int], list[int], list[int], list[int], list[int], int]:
    paired = {data_dim: index_dim for index_dim, data_dim in access.batch_dims.items()}
    batching = sorted(access.batching_dims)
    kept = (*access.window_dims, *batching)
    return (
        sorted(access.window_dims.values()),
        [dim for dim in range(rank(access.operand)) if dim not in kept],
        batching,
        [paired[access.batching_dims[dim]] for dim in batching],
        list(access.indexed_dims),
        rank(access.indices) if access.vector_dim is None else access.vector_dim,
    )


def build_gather(builder: Builder, access: IndexedAccess) -> Value:
    """The gather that indexes as `access` says, which may be the view of a scatter."""
    return builder.hlo(
        "gather",
        [access.operand, access.indices],
        tensor(access.data_shape, element_type(access.operand)),
        dimension_numbers=stablehlo.GatherDimensionNumbers.get(*_dimension_numbers(access)),
        slice_sizes=i64_array(access.sizes),
    )


def build_access(builder: Builder, like: Op, access: IndexedAccess) -> Op:
    """A copy of a gather or scatter that indexes as `access` says."""
    numbers, count, operands = _dimension_numbers(access), len(like.results), list(like.operands)
    operands[0], operands[count] = access.operand, access.indices
    dims = access.data_shape if access.clamps else shape(access.operand)
    op = builder.clone_like(like, operands, [dims] * count)
    if access.clamps:
        op.result.set_type(tensor(dims, element_type(access.operand)))
        op.attributes["dimension_numbers"] = stablehlo.GatherDimensionNumbers.get(*numbers)
        op.attributes["slice_sizes"] = i64_array(access.sizes)
    else:
        op.attributes["scatter_dimension_numbers"] = stablehlo.ScatterDimensionNumbers.get(*numbers)
    op.attributes["indices_are_sorted"] = ir.BoolAttr.get(False)
    return op


def take_along(builder: Builder, x: Value, rows: Value, dim: int) -> Value:
    """`jnp.take(x, rows, dim, mode="clip")`, for a vector of `rows`."""
    others = [d for d in range(rank(x)) if d != dim]
    return builder.hlo(
        "gather",
        [x, rows],
        tensor(with_extent(shape(x), dim, shape(rows)[0]), element_type(x)),
        dimension_numbers=stablehlo.GatherDimensionNumbers.get(others, [dim], [], [], [dim], 1),
        slice_sizes=i64_array(with_extent(shape(x), dim, 1)),
    )

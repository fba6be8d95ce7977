"""How the contents of an integer value follow from those of the operands that make it."""

import math
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np

from shardwright.analysis import arithmetic
from shardwright.analysis.arithmetic import ARITHMETIC, Array, wrap
from shardwright.analysis.carries import initial_if_invariant
from shardwright.analysis.integer_contents import (
    LONGEST_VECTOR,
    Contents,
    Pin,
    compact,
    computed,
    pinned,
)
from shardwright.analysis.integer_orders import running_sum, scattered, sorted_result, updated
from shardwright.ir.entry import stated_contents
from shardwright.ir.indexed_access import indexed_access
from shardwright.ir.mlir import Op, Value, ir
from shardwright.ir.ops import (
    CONSTRAINTS,
    body,
    combiner,
    int_attr,
    ints_attr,
    literal,
    producer,
)
from shardwright.ir.types import (
    Shape,
    dtype,
    element_type,
    is_static_tensor,
    rank,
    shape,
    with_extent,
)

Evaluation = Generator[tuple[Value, Pin], Contents, Contents]
"""Asks for the contents of operands. Chains of operations are too long for recursion."""


def evaluate(value: Value, pin: Pin) -> Evaluation:
    if not is_static_tensor(value):
        return Contents((0,))
    stored = dtype(element_type(value))
    if stored is not None and stored.kind in "biu" and all(shape(value)):
        if (source := _same_value(value)) is not None:
            return (yield source, pin)
        if (table := stated_contents(value)) is not None:
            return pinned(computed(table.shape, [], lambda: table), pin)
        if (op := producer(value)) is not None and all(map(is_static_tensor, op.operands)):
            if pin is not None and shape(value)[pin[0]] == 1:
                return (yield value, None)
            if op.name in _RULES and len(op.results) == 1:
                return pinned((yield from _RULES[op.name](op, pin)), pin)
            if op.name in _ON_WHOLE_ARRAYS and (len(op.results) == 1 or op.name == _SORT):
                return pinned((yield from _on_whole_arrays(op, value)), pin)
    return pinned(Contents(shape(value)), pin)


def _same_value(value: Value) -> Value | None:
    """What a sharding constraint or a loop passes on unchanged."""
    if (op := producer(value)) is not None:
        return op.operands[0] if op.name in CONSTRAINTS else None
    return initial_if_invariant(value)


def _each(values: Sequence[Value], pin: Pin) -> Generator[Any, Contents, list[Contents]]:
    found = []
    for value in values:
        found.append((yield value, pin if rank(value) else None))
    return found


def _source(op: Op, pin: Pin) -> Evaluation:
    yield from ()
    if op.name != "stablehlo.iota":
        array = literal(op.result)
        if array is None:
            return Contents(shape(op.result))
        array = compact(array)
        return Contents(array.shape, array)
    dim, element = int_attr(op, "iota_dimension"), element_type(op.result)
    first, count = (pin[1], 1) if pin and pin[0] == dim else (0, shape(op.result)[dim])
    extents = with_extent((1,) * rank(op.result), dim, count)
    return computed(extents, [], lambda: wrap(first + np.arange(count), element).reshape(extents))


def _elementwise(op: Op, pin: Pin) -> Evaluation:
    operands = yield from _each(op.operands, pin)
    if op.name == "stablehlo.select" and (condition := operands[0].scalar) is not None:
        return operands[1 if condition else 2]
    extents = np.broadcast_shapes(*(operand.extents for operand in operands))
    return computed(extents, operands, lambda *arrays: arithmetic.compute(op, arrays))


def _rearranged(op: Op, pin: Pin, targets: dict[int, int]) -> Evaluation:
    """Dimension `d` of the operand becomes `targets[d]`. The others have extent 1."""
    whole = shape(op.operands[0])
    order = sorted((dim for dim in targets if whole[dim] > 1), key=targets.__getitem__)
    inner = next(((dim, pin[1]) for dim in order if targets[dim] == pin[0]), None) if pin else None
    x = yield op.operands[0], inner
    extents = [1] * rank(op.result)
    for dim in order:
        extents[targets[dim]] = x.extents[dim]
    return computed(
        extents, [x], lambda x: np.moveaxis(x, order, range(len(order))).reshape(extents)
    )


def _broadcast(op: Op, pin: Pin) -> Evaluation:
    return _rearranged(op, pin, dict(enumerate(ints_attr(op, "broadcast_dimensions"))))


def _transpose(op: Op, pin: Pin) -> Evaluation:
    return _rearranged(op, pin, {old: new for new, old in enumerate(ints_attr(op, "permutation"))})


def _reshape(op: Op, pin: Pin) -> Evaluation:
    old, new = shape(op.operands[0]), shape(op.result)
    sources, targets = ([dim for dim, n in enumerate(dims) if n > 1] for dims in (old, new))
    if [old[dim] for dim in sources] == [new[dim] for dim in targets]:
        return (yield from _rearranged(op, pin, dict(zip(sources, targets, strict=True))))
    x = yield op.operands[0], None
    if x.is_uniform:
        return computed((1,) * len(new), [x], lambda x: x.reshape((1,) * len(new)))
    return computed(new, [x], lambda x: np.broadcast_to(x, old).reshape(new))


def _cut(x: Contents, parts: Sequence[slice], dims: Shape) -> Contents:
    index = tuple(part if n > 1 else slice(None) for part, n in zip(parts, x.extents, strict=True))
    extents = [min(pair) for pair in zip(dims, x.extents, strict=True)]
    return computed(extents, [x], lambda x: x[index])


def _slice(op: Op, pin: Pin) -> Evaluation:
    bounds = (ints_attr(op, name) for name in ("start_indices", "limit_indices", "strides"))
    parts, dims = [slice(*bound) for bound in zip(*bounds, strict=True)], shape(op.result)
    thin = ((dim, 0) for dim, n in enumerate(shape(op.operands[0])) if n > dims[dim] == 1)
    if (pin := pin or next(thin, None)) is not None:
        pin = pin[0], parts[pin[0]].start + pin[1] * parts[pin[0]].step
    return _cut((yield op.operands[0], pin), parts, dims)


def _dynamic_slice(op: Op, pin: Pin) -> Evaluation:
    x, *starts = yield from _each(op.operands, None)
    dims, parts = shape(op.result), []
    for start, size, extent in zip(starts, dims, shape(op.operands[0]), strict=True):
        if start.scalar is None and size < extent:
            x = Contents(x.extents)
        low = min(max(start.scalar or 0, 0), extent - size)
        parts.append(slice(low, low + size))
    return _cut(x, parts, dims)


def _reverse(op: Op, pin: Pin) -> Evaluation:
    dims = ints_attr(op, "dimensions")
    if pin is not None and pin[0] in dims:
        pin = pin[0], shape(op.result)[pin[0]] - 1 - pin[1]
    x = yield op.operands[0], pin
    return computed(x.extents, [x], lambda x: np.flip(x, dims))


def _concatenate(op: Op, pin: Pin) -> Evaluation:
    dim = int_attr(op, "dimension")
    parts = [part for part in op.operands if shape(part)[dim]]
    if pin is not None and pin[0] == dim:
        at = pin[1]
        for part in parts:
            if at < shape(part)[dim]:
                return (yield part, (dim, at))
            at -= shape(part)[dim]
    found = yield from _each(parts, pin)
    common = np.broadcast_shapes(*(with_extent(part.extents, dim, 1) for part in found))

    def join(*arrays: Array) -> Array:
        shapes = (with_extent(common, dim, shape(part)[dim]) for part in parts)
        return np.concatenate(list(map(np.broadcast_to, arrays, shapes)), dim)

    return computed(with_extent(common, dim, shape(op.result)[dim]), found, join)


def _pad(op: Op, pin: Pin) -> Evaluation:
    dims = shape(op.result)
    if max(shape(op.operands[0]), default=0) > LONGEST_VECTOR:
        return Contents(dims)

    def pad(x: Array, fill: Array) -> Array:
        lows, gaps = ints_attr(op, "edge_padding_low"), ints_attr(op, "interior_padding")
        whole = shape(op.operands[0])
        places = [low + np.arange(n) * (g + 1) for low, g, n in zip(lows, gaps, whole, strict=True)]
        kept = [(place >= 0) & (place < n) for place, n in zip(places, dims, strict=True)]
        result = np.full(dims, fill)
        targets = np.ix_(*(place[keep] for place, keep in zip(places, kept, strict=True)))
        result[targets] = np.broadcast_to(x, whole)[np.ix_(*kept)]
        return result

    return computed(dims, (yield from _each(op.operands, None)), pad)


def _reduce(op: Op, pin: Pin) -> Evaluation:
    x, initial = yield from _each(op.operands, None)
    dims, whole = ints_attr(op, "dimensions"), shape(op.operands[0])
    read = [n if dim in dims else x.extents[dim] for dim, n in enumerate(whole)]
    extents = tuple(n for dim, n in enumerate(x.extents) if dim not in dims)
    if math.prod(read) > LONGEST_VECTOR or element_type(op.result) != element_type(op.operands[0]):
        return Contents(extents)

    def reduce(x: Array, initial: Array) -> Array | None:
        name = combiner(body(op))
        return arithmetic.reduce(name, np.broadcast_to(x, read), initial, dims)

    return computed(extents, [x, initial], reduce)


def _gather(op: Op, pin: Pin) -> Evaluation:
    access, dims = indexed_access(op), shape(op.result)

    def gather(x: Array, indices: Array) -> Array:
        whole, at = shape(access.operand), np.indices(dims, sparse=True)
        indices = np.broadcast_to(indices, shape(access.indices))
        positions = []
        for dim, (extent, size) in enumerate(zip(whole, access.sizes, strict=True)):
            along = access.window_dims.get(dim, access.batching_dims.get(dim))
            position: Any = 0 if along is None else at[along]
            if dim in access.indexed_dims:
                vector: list[Any] = [access.indexed_dims.index(dim)] * indices.ndim
                for index_dim, data_dim in access.batch_dims.items():
                    vector[index_dim] = at[data_dim]
                starts = indices[tuple(vector)].astype(np.float64).clip(0, extent - size)
                position = position + starts.astype(np.int64)
            positions.append(position)
        return np.broadcast_to(np.broadcast_to(x, whole)[tuple(positions)], dims)

    found = yield from _each(op.operands, None)
    return computed(dims, found, gather) if all(access.sizes) else Contents(dims)


def _on_whole_arrays(op: Op, value: Value) -> Evaluation:
    dims, found = shape(value), []
    for operand in op.operands:
        is_short = 0 < math.prod(shape(operand)) <= _LONGEST_ORDER
        if not is_short or (contents := (yield operand, None)).array is None:
            return Contents(dims)
        found.append(np.broadcast_to(contents.array, shape(operand)))
    number = ir.OpResult(value).result_number
    return computed(dims, [], lambda: _ON_WHOLE_ARRAYS[op.name](op, number, *found))


_SORT, _LONGEST_ORDER = "stablehlo.sort", 1 << 18
_ON_WHOLE_ARRAYS: dict[str, Callable[..., Array | None]] = {
    _SORT: sorted_result,
    "stablehlo.dynamic_update_slice": updated,
    "stablehlo.reduce_window": running_sum,
    "stablehlo.scatter": scattered,
}
_RULES: dict[str, Callable[[Op, Pin], Evaluation]] = {
    **dict.fromkeys(ARITHMETIC, _elementwise),
    **dict.fromkeys(("stablehlo.constant", "sdy.constant", "stablehlo.iota"), _source),
    "stablehlo.broadcast_in_dim": _broadcast,
    "stablehlo.concatenate": _concatenate,
    "stablehlo.dynamic_slice": _dynamic_slice,
    "stablehlo.gather": _gather,
    "stablehlo.pad": _pad,
    "stablehlo.reduce": _reduce,
    "stablehlo.reshape": _reshape,
    "stablehlo.reverse": _reverse,
    "stablehlo.slice": _slice,
    "stablehlo.transpose": _transpose,
}

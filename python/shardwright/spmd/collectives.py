"""The collectives inside a manual region, right for every type and combiner on every backend."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.ir.builder import Builder, i64
from shardwright.ir.groups import device_groups
from shardwright.ir.mlir import Attribute, Type, Value, ir, stablehlo
from shardwright.ir.sharding import Axes, Axis, Mesh, shard_count
from shardwright.ir.types import (
    element_bytes,
    element_type,
    is_bool,
    scalar_type,
    shape,
    tensor,
    with_extent,
)
from shardwright.spmd.bits import is_narrow_float, on_bits
from shardwright.spmd.floats import from_key, key_type, to_key
from shardwright.spmd.monoid import AND, MAX, MIN, OR, SUM, XOR, Monoid


class ReductionMessage(NamedTuple):
    kind: str
    """The short name of the StableHLO collective, such as "all_reduce"."""
    result_bytes: int


def reduction_message(
    monoid: Monoid, element: Type, elements: int, devices: int, scatter: bool = False
) -> ReductionMessage:
    """What `Collectives.all_reduce` or `reduce_scatter` sends for an operand of `elements`."""
    if (word := reduced_as(monoid, element)) is None:
        size = elements * element_bytes(element)
        return (
            ReductionMessage("all_to_all", size)
            if scatter
            else ReductionMessage("all_gather", size * devices)
        )
    size = elements * element_bytes(word)
    return (
        ReductionMessage("reduce_scatter", size // devices)
        if scatter
        else ReductionMessage("all_reduce", size)
    )


def reduced_as(monoid: Monoid, element: Type) -> Type | None:
    """The type in which an all-reduce is right on every backend, or None if there is none.

    XLA:CPU's maximum and minimum of floats drop NaN. It has no `xor`, and `and` and `or` only for
    booleans. Libraries of collectives know complex numbers only as pairs, which serves for sums.
    """
    if is_bool(element):
        return scalar_type("ui8") if monoid == XOR else element
    if monoid in (AND, OR, XOR) or (isinstance(element, ir.ComplexType) and monoid != SUM):
        return None
    return (
        key_type(element) if monoid in (MAX, MIN) and isinstance(element, ir.FloatType) else element
    )


def reduce_safely(
    builder: Builder, monoid: Monoid, x: Value, reduce: Callable[[Monoid, Value], Value]
) -> Value:
    """`reduce(monoid, x)`, in the type that `reduced_as` names, if it names one."""
    element = element_type(x)
    word = reduced_as(monoid, element)
    if word is None or word == element:
        return reduce(monoid, x)
    if is_bool(element):
        count = reduce(SUM, builder.convert(x, word))
        parity = builder.elementwise("and", count, builder.full(shape(count), 1, word))
        return builder.convert(parity, element)
    best = reduce(monoid, to_key(builder, x, nan_is_highest=monoid == MAX))
    return from_key(builder, best, element, nan_is_highest=monoid == MAX)


class Collectives:
    """Communication between the devices of a region that is manual along every mesh axis."""

    def __init__(self, builder: Builder, mesh: Mesh) -> None:
        self.builder = builder
        self.mesh = mesh

    def shard_index(self, axes: Axes) -> Value:
        """Which block of a dimension split by `axes` this device holds, as an i32 scalar."""
        b = self.builder
        if not axes:
            return b.index(0)

        def by(name: str, x: Value, number: int) -> Value:
            return b.elementwise(name, x, b.constant(np.uint32(number)))

        # Unsigned, since XLA spells out the rounding of a signed division in each kernel.
        position = b.hlo("partition_id", [], tensor((), scalar_type("ui32")))
        if self.mesh.device_ids:
            positions = b.constant(np.argsort(self.mesh.device_ids).astype(np.uint32))
            position = b.reshape(b.dynamic_slice(positions, [position], [1]), ())
        shard = None
        for axis in _merged(axes):
            index = by("divide", position, axis.stride) if axis.stride > 1 else position
            if axis.stride * axis.size < self.mesh.size:
                index = by("remainder", index, axis.size)
            if shard is not None:
                index = b.elementwise("add", by("multiply", shard, axis.size), index)
            shard = index
        return b.convert(shard, scalar_type("i32"))

    def permute(self, x: Value, axes: Axes, pairs: Iterable[tuple[int, int]]) -> Value:
        """Send `x` from shard to shard. A device that is no pair's target gets zeros."""
        routes = device_groups(self.mesh, axes)[:, np.array(list(pairs))].reshape(-1, 2)
        attributes = {"source_target_pairs": _matrix(routes), "channel_handle": _channel()}
        return self._move("collective_permute", x, shape(x), attributes)

    def all_reduce(self, monoid: Monoid, x: Value, axes: Axes) -> Value:
        b = self.builder
        if reduced_as(monoid, element_type(x)) is None:
            return _fold(b, monoid, self.all_gather(b.reshape(x, (1, *shape(x))), axes, 0), 0)
        return self._reduce("all_reduce", monoid, x, shape(x), self._grouped(axes))

    def reduce_scatter(self, monoid: Monoid, x: Value, axes: Axes, dim: int) -> Value:
        b, count = self.builder, shard_count(axes)
        dims = with_extent(shape(x), dim, shape(x)[dim] // count)
        if reduced_as(monoid, element_type(x)) is None:
            parts = b.reshape(x, (*dims[:dim], count, *dims[dim:]))
            return _fold(b, monoid, self.all_to_all(parts, axes, dim, dim), dim)
        attributes = {**self._grouped(axes), "scatter_dimension": i64(dim)}
        return self._reduce("reduce_scatter", monoid, x, dims, attributes)

    def all_gather(self, x: Value, axes: Axes, dim: int) -> Value:
        dims = with_extent(shape(x), dim, shape(x)[dim] * shard_count(axes))
        attributes = {**self._grouped(axes), "all_gather_dim": i64(dim)}
        return self._move("all_gather", x, dims, attributes)

    def all_to_all(self, x: Value, axes: Axes, split: int, join: int) -> Value:
        """Move `axes` from dimension `join`, which becomes whole, to dimension `split`."""
        count, dims = shard_count(axes), list(shape(x))
        dims[split] //= count
        dims[join] *= count
        attributes = {
            "split_dimension": i64(split),
            "concat_dimension": i64(join),
            "split_count": i64(count),
            "replica_groups": _matrix(device_groups(self.mesh, axes)),
            "channel_handle": _channel(),
        }
        return self._move("all_to_all", x, dims, attributes)

    def _grouped(self, axes: Axes) -> dict[str, Attribute]:
        return {
            "replica_groups": _matrix(device_groups(self.mesh, axes)),
            "channel_handle": _channel(),
            "use_global_device_ids": ir.UnitAttr.get(),
        }

    def _move(
        self, kind: str, x: Value, dims: Sequence[int], attributes: dict[str, Attribute]
    ) -> Value:
        def send(sent: Value) -> Value:
            return self.builder.hlo(kind, [sent], tensor(dims, element_type(sent)), **attributes)

        return on_bits(self.builder, x, send) if is_narrow_float(element_type(x)) else send(x)

    def _reduce(
        self,
        kind: str,
        monoid: Monoid,
        x: Value,
        dims: Sequence[int],
        attributes: dict[str, Attribute],
    ) -> Value:
        def send(how: Monoid, sent: Value) -> Value:
            result = tensor(dims, element_type(sent))
            op = self.builder.create(f"stablehlo.{kind}", [sent], [result], attributes, regions=1)
            self.builder.add_combiner(op, how.name, element_type(sent))
            return op.result

        return reduce_safely(self.builder, monoid, x, send)


def _merged(axes: Axes) -> list[Axis]:
    """Axes that follow each other as they do in the mesh count as one."""
    found: list[Axis] = []
    for axis in axes:
        is_next = found and found[-1].stride == axis.stride * axis.size
        found.append(replace(axis, size=found.pop().size * axis.size) if is_next else axis)
    return found


def _fold(builder: Builder, monoid: Monoid, x: Value, dim: int) -> Value:
    """Reduce `dim` by halving it, which needs no identity."""
    while (count := shape(x)[dim]) > 1:
        half = count // 2
        low, high = (builder.slice_dim(x, dim, start, start + half) for start in (0, half))
        odd = [builder.slice_dim(x, dim, count - 1, count)] if count % 2 else []
        x = builder.concatenate([monoid.combine(builder, low, high), *odd], dim)
    return builder.reshape(x, shape(x)[:dim] + shape(x)[dim + 1 :])


def _matrix(rows: NDArray[Any]) -> Attribute:
    return ir.DenseElementsAttr.get(np.ascontiguousarray(rows, dtype=np.int64))


def _channel() -> Attribute:
    # Without a channel a collective verifies, then aborts the process. One handle serves all.
    return stablehlo.ChannelHandle.get(1, 1)

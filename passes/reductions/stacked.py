"""Parts held along an extra leading dimension, which is split over the devices that hold them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from shardwright.analysis.carries import Carry, carries
from shardwright.analysis.constants import scalar_in, uniform_number
from shardwright.ir.builder import i64, i64_array
from shardwright.ir.indexed_access import dropped_index, forget_index_promises
from shardwright.ir.manual import free_axes, manual_region
from shardwright.ir.mlir import Op, Type, Value, stablehlo
from shardwright.ir.ops import ELEMENTWISE, ancestors, int_attr, ints_attr, producer, users
from shardwright.ir.sharding import (
    Axes,
    Mesh,
    Sharding,
    overlap,
    replicated,
    shard_count,
    shardings_attr,
)
from shardwright.ir.types import element_bytes, element_type, is_static_tensor, rank, shape, tensor
from shardwright.ops.linearity import LinearStep
from shardwright.passes.reductions.defer import read_in_full
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.memory import room_for_whole_arrays
from shardwright.spmd.monoid import Monoid
from shardwright.spmd.split_reductions import accumulator, reduce_sharded, widen


@dataclass(frozen=True)
class Blocks:
    """How a contraction is split when each device computes its part alone."""

    operands: tuple[Sharding, ...]
    result: Sharding


def _adds_to(carry: Carry) -> bool:
    """Unlike an activation or a stack of outputs, a total is read only to make the next total."""
    readers = [op for op in users(carry.current) if op.name != "stablehlo.dynamic_update_slice"]
    return len(readers) == 1 and readers[0].name != "stablehlo.dot_general"


class StackedParts:
    def __init__(
        self, rw: Rewriter, monoid: Monoid, mesh: Mesh, axes: Axes, sources: Mapping[Op, Blocks]
    ) -> None:
        self.rw, self.monoid, self.mesh, self.axes = rw, monoid, mesh, axes
        self.sources = sources
        self.count = shard_count(axes)
        self.largest_source = max(self._size(op.result) for op in sources)
        self._room: dict[Op, bool] = {}

    def _sharding(self, value: Value) -> Sharding:
        return self.rw.sharding(value) or replicated(self.mesh, rank(value))

    def _is_scattered(self, value: Value) -> bool:
        return overlap(self._sharding(value).axes, self.axes)

    def elements(self, value: Value) -> int:
        return math.prod(self._sharding(value).without(self.axes).local_shape(shape(value)))

    def _element(self, like: Value) -> Type:
        return accumulator(self.monoid, element_type(like))

    def _size(self, value: Value) -> int:
        return self.elements(value) * element_bytes(self._element(value))

    def can_split(self, value: Value) -> bool:
        return not self._is_scattered(value) or uniform_number(value) is not None

    def admits(self, step: LinearStep) -> bool:
        output = step.outputs[0]
        if step.op in self.sources:
            return False
        at_hand = (self.can_split(x) or scalar_in(x) is not None for x in step.coefficients)
        if self._sharding(output).mesh != self.mesh or not all(at_hand):
            return False
        if not any(map(self._is_scattered, [output, *step.terms])):
            return True
        # Parts are not scattered, so each device would take on all devices' memory or work.
        if step.op.name == "stablehlo.dot_general" or self._reduces_across_devices(step.op):
            return False
        loops = [op for op in (step.op, *ancestors(step.op)) if op.name == "stablehlo.while"]
        if not loops:
            return self._size(output) <= self.largest_source
        # A stack of layers is worth keeping whole only if an outer loop adds such stacks up.
        is_stacked = step.op.name == "stablehlo.dynamic_update_slice" and len(loops) == 1
        if is_stacked and self._size(output) > self.largest_source:
            return False
        return self._has_room(loops[-1])

    def _reduces_across_devices(self, op: Op) -> bool:
        """Its message would grow as ours shrinks, so the two would overtake each other for ever."""
        if op.name != "stablehlo.reduce":
            return False
        dims = self._sharding(op.operands[0]).without(self.axes).dims
        return any(dims[dim] for dim in ints_attr(op, "dimensions"))

    def _has_room(self, loop: Op) -> bool:
        """Whether the scattered totals that `loop` carries may be whole on every device."""
        if loop not in self._room:
            changing = [carry for carry in carries(loop) if not carry.is_invariant]
            totals = (c.result for c in changing if is_static_tensor(c.result) and _adds_to(c))
            needed = sum(self._size(total) for total in totals if self._is_scattered(total))
            room = room_for_whole_arrays(loop, self.axes, self.rw.sharding, self.rw.run.machine)
            self._room[loop] = needed <= max(room, self.largest_source)
        return self._room[loop]

    def parts_type(self, like: Value) -> Type:
        return tensor((self.count, *shape(like)), self._element(like))

    def _stacked(self, sharding: Sharding) -> Sharding:
        return sharding.with_dims([self.axes, *sharding.without(self.axes).dims])

    def _known(self, like: Value, dims: int) -> Sharding:
        # A loop's carry has changed its type by now, so the rank is told.
        return self.rw.sharding(like) or replicated(self.mesh, dims)

    def _pinned(self, value: Value, sharding: Sharding) -> Value:
        """An attribute, unlike a constraint, goes away with an operation that stays unused."""
        op = producer(value)
        if op is not None and op in self.rw.built and not op.name.startswith("sdy."):
            op.attributes["sdy.sharding"] = shardings_attr([sharding])
        return value

    def _behind(self, value: Value) -> Value:
        """`value` repeated for each part."""
        if (number := uniform_number(value)) is not None:
            return self.rw.full((self.count, *shape(value)), number, element_type(value))
        if (scalar := scalar_in(value)) is not None:
            return self.rw.broadcast(scalar, (self.count, *shape(value)))
        return self.rw.broadcast(value, (self.count, *shape(value)), range(1, rank(value) + 1))

    def start(self, source: Op) -> Value:
        rw, blocks = self.rw, self.sources[source]
        local = blocks.result.local_shape(shape(source.result))

        def compute(operands: list[Value]) -> list[Value]:
            copy = rw.clone_like(source, operands, [local])
            widen(rw, copy, self._element(source.result))
            if is_padded:
                forget_index_promises(copy)
            return [rw.reshape(copy.result, (1, *local))]

        inputs = list(zip(source.operands, blocks.operands, strict=True))
        is_scatter = source.name == "stablehlo.scatter"
        is_padded = is_scatter and not blocks.operands[1].divides(shape(source.operands[1]))
        if is_padded:
            inputs[1] = self._padded_indices(source, *inputs[1]), blocks.operands[1]
        output = (self.parts_type(source.result), self._stacked(blocks.result))
        return manual_region(rw, inputs, [output], compute, free_axes(source, self.mesh))[0]

    def _padded_indices(self, scatter: Op, indices: Value, sharding: Sharding) -> Value:
        extra = [
            -n % shard_count(axes) for n, axes in zip(shape(indices), sharding.dims, strict=True)
        ]
        closed = free_axes(scatter, self.mesh) == self.mesh.axes
        dropped = dropped_index(self.rw, element_type(indices))
        indices = self.rw.constrain(indices, sharding, closed)
        return self.rw.pad(indices, dropped, [0] * len(extra), extra)

    def split(self, whole: Value, like: Value) -> Value:
        rw, parts = self.rw, self.rw.convert(self._behind(whole), self._element(whole))
        if not (self.monoid.is_idempotent or self.monoid.is_identity(whole)):
            dims = shape(parts)
            position = rw.iota(dims, 0)
            first = rw.compare("EQ", position, rw.full(dims, 0, element_type(position)))
            parts = rw.select(first, parts, self.monoid.full(rw, dims, element_type(parts)))
        return self._pinned(parts, self._stacked(self._known(like, rank(whole))))

    def finish(self, parts: Value, like: Value) -> Value:
        whole = reduce_sharded(self.rw, self.monoid, parts, [0])
        return self._pinned(whole, self._known(like, rank(whole)))

    def run(self, op: Op, parts: Mapping[int, Value]) -> Value:
        sharding = self._stacked(self._sharding(op.result))
        operands = [parts.get(index, value) for index, value in enumerate(op.operands)]
        if op.name == "sdy.sharding_constraint":
            return self.rw.constrain(operands[0], sharding)
        if op.name == "stablehlo.convert" and element_type(operands[0]) == self._element(op.result):
            return operands[0]  # XLA may crash on an idle conversion that states a sharding
        if op.name == "stablehlo.dot_general":
            return self._pinned(self._dot(op, operands, side=next(iter(parts))), sharding)
        if op.name.startswith("stablehlo.dynamic_"):
            operands.insert(len(parts), self.rw.constant(0, element_type(op.operands[-1])))
        if op.name in ELEMENTWISE:
            operands = [v if i in parts else self._behind(v) for i, v in enumerate(operands)]
            if op.name == "stablehlo.select" and not rank(op.operands[0]):
                operands[0] = op.operands[0]
        result, narrow = self.parts_type(op.result), element_type(op.result)
        for index, operand in enumerate(operands):
            if index not in parts and element_type(operand) == narrow:
                operands[index] = self.rw.convert(operand, result.element_type)
        if op.name == "stablehlo.reduce":
            dims = [dim + 1 for dim in ints_attr(op, "dimensions")]
            new = self.rw.reduce(self.monoid.name, operands[0], operands[1], dims)
        else:
            new = self.rw.create(op.name, operands, [result], self._attributes(op)).result
        return self._pinned(new, sharding)

    def _attributes(self, op: Op) -> dict[str, object]:
        """The attributes of `op`, with a leading dimension that is taken whole."""
        shifted: dict[str, object] = {}
        firsts = {"start_indices": 0, "strides": 1, "interior_padding": 0}
        firsts |= {"limit_indices": self.count, "slice_sizes": self.count}
        firsts |= {"edge_padding_low": 0, "edge_padding_high": 0}
        for name, first in firsts.items():
            if name in op.attributes:
                shifted[name] = i64_array([first, *ints_attr(op, name)])
        for name, ahead in (
            ("permutation", [0]),
            ("broadcast_dimensions", [0]),
            ("dimensions", []),
        ):
            if name in op.attributes:
                shifted[name] = i64_array([*ahead, *(dim + 1 for dim in ints_attr(op, name))])
        if "dimension" in op.attributes:
            shifted["dimension"] = i64(int_attr(op, "dimension") + 1)
        return shifted

    def _dot(self, op: Op, operands: list[Value], side: int) -> Value:
        """The parts are the first free dimension of one side."""
        numbers = stablehlo.DotDimensionNumbers(op.attributes["dot_dimension_numbers"])
        lists = {
            f"{hand}_{role}_dimensions": [
                dim + (index == side) for dim in getattr(numbers, f"{hand}_{role}_dimensions")
            ]
            for index, hand in enumerate(("lhs", "rhs"))
            for role in ("batching", "contracting")
        }
        batches, summed = len(numbers.lhs_batching_dimensions), numbers.lhs_contracting_dimensions
        place = rank(op.operands[0]) - len(summed) if side else batches
        dims = list(shape(op.result))
        dims.insert(place, self.count)
        dot = self.rw.clone_like(op, operands, [dims])
        read_in_full(dot, side)
        dot.attributes["dot_dimension_numbers"] = stablehlo.DotDimensionNumbers.get(**lists)
        return self.rw.transpose(dot.result, [place, *(d for d in range(len(dims)) if d != place)])

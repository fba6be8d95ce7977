"""Whether running a map on each device's own rows costs less than gathering them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from shardwright.analysis.carries import carry_at
from shardwright.analysis.loops import trip_count
from shardwright.errors import Decline, require
from shardwright.ir.mlir import Attribute, Op, Value
from shardwright.ir.ops import CONSTRAINTS
from shardwright.ir.sharding import (
    Axes,
    closed_dims,
    overlap,
    read_meshes,
    read_sharding,
    shard_count,
    signature_sharding,
)
from shardwright.ir.types import element_bytes, element_type, shape, size_in_bytes
from shardwright.ops.forward_shardings import result_dims
from shardwright.passes.loops.map_windows import WindowedOperand
from shardwright.passes.loops.maps import RowMap, ScannedOperand, as_map
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.cost import Transfer

_GATHER = "all-gather"
REORDERS = "it would reorder a floating-point sum"


@dataclass(frozen=True)
class MapInterface:
    """What a map reads and makes. Values that hold rows come with that dimension."""

    inputs: Sequence[tuple[Value, int]]
    outputs: Sequence[tuple[Value, int]]
    shared: Sequence[Value]
    totals: Sequence[Value]
    exact: bool
    """Whether later loops must keep the order of their sums."""

    @classmethod
    def of(
        cls,
        found: RowMap,
        inputs: Sequence[tuple[Value, int]],
        exact: bool,
        windows: Sequence[WindowedOperand] = (),
    ) -> "MapInterface":
        arrays: list[ScannedOperand | WindowedOperand] = [*found.tables, *windows]
        outputs = [(each.written.result, each.dim) for each in arrays if each.written]
        totals = [total.carry.result for total in found.totals]
        return cls(inputs, outputs, list(found.shared.values()), totals, exact)

    def require_saving(self, rw: Rewriter, axes: Axes) -> None:
        """Decline if working on own rows would move more than XLA does to gather the inputs."""
        reason = "its other operands and its results would cost more than its rows"
        require(self.saving(rw, axes) >= 0, reason)

    def saving(self, rw: Rewriter, axes: Axes, unsplit: bool = False) -> int:
        """In time. With `unsplit`, everything is gathered along other axes first."""

        def size(value: Value) -> int:
            sharding = rw.sharding(value)
            dims = sharding.without(axes).local_shape(shape(value)) if sharding else shape(value)
            return math.prod(dims) * element_bytes(element_type(value))

        def is_split(value: Value, but: int | None = None) -> bool:
            dims = sharding.dims if (sharding := rw.sharding(value)) else ()
            return any(overlap(used, axes) for dim, used in enumerate(dims) if dim != but)

        def from_other_axes(value: Value) -> int:
            return size_in_bytes(value) if size(value) < size_in_bytes(value) else 0

        moved = list(filter(is_split, self.shared))
        # Where XLA leaves shared operands split, it has to reduce each row that it makes of them.
        made = sum(size(value) for value, _ in self.outputs if not is_split(value))
        reduced = min(made, sum(map(size, dict.fromkeys(moved))))
        moved += [value for value, dim in self.inputs if is_split(value, but=dim)]
        for value, dim in self.outputs:
            moved += _needed_whole(rw, value, dim, axes, self.exact)
        gathered = list(dict.fromkeys(value for value, _ in self.inputs if is_split(value)))
        stock = [Transfer.over(_GATHER, axes, size(value)) for value in gathered]
        stock += [Transfer.over(_GATHER, axes, reduced)] if reduced else []
        ours = [Transfer.over(_GATHER, axes, size(value)) for value in dict.fromkeys(moved)]
        if self.totals:  # XLA combines their all-reduces
            ours.append(Transfer.over("all-reduce", axes, sum(map(size, self.totals))))
        if unsplit:
            sizes = list(map(from_other_axes, dict.fromkeys([*self.shared, *self.totals, *moved])))
            sizes += [from_other_axes(value) // shard_count(axes) for value, _ in self.inputs]
            ours += [Transfer.over(_GATHER, (), each) for each in sizes if each]
        block = max(map(size, gathered), default=0) // shard_count(axes)
        price = rw.run.machine.for_blocks_of(block).price
        return sum(map(price, stock)) - sum(map(price, ours))


def _needed_whole(rw: Rewriter, start: Value, dim: int, axes: Axes, exact: bool) -> list[Value]:
    """The values made from the rows of `start` that will be gathered again."""
    meshes = read_meshes(rw.run.module)

    def forbids(attribute: Attribute, dim: int) -> bool:
        stated = read_sharding(attribute, meshes)
        return closed_dims(attribute)[dim] and not overlap(stated.axes, axes)

    def is_split_anyway(value: Value, dim: int) -> bool:
        """Whatever gathers such a value does so without the rewrite too."""
        sharding = rw.run.shardings().get(value)
        return sharding is not None and sharding.dims[dim] == axes

    whole, dims, queue = [], {start: dim}, [start]
    for value in queue:
        for use in value.uses:
            op, index, dim = use.owner.operation, use.operand_number, dims[value]
            if op.name == "stablehlo.while":
                whole += [value] if dim == 0 and _scans_in_order(op, index, exact) else []
            elif (stated := _required_sharding(op, index)) is not None and forbids(stated, dim):
                whole.append(value)
            else:
                for result, placed in result_dims(op, index, dim):
                    if result not in dims and not is_split_anyway(result, placed):
                        dims[result] = placed
                        queue.append(result)
    return whole


def _required_sharding(op: Op, index: int) -> Attribute | None:
    if op.name in CONSTRAINTS:
        return op.attributes["sharding"]
    if op.name == "func.return":
        return signature_sharding(op.parent.operation, "res_attrs", index)
    return None


def _scans_in_order(loop: Op, slot: int, exact: bool) -> bool:
    carry = carry_at(loop, slot)
    if not (carry.is_invariant and trip_count(loop) == shape(carry.initial)[0]):
        return False
    try:
        return as_map(loop, windows=True).reorders_floats and exact
    except Decline:
        return True

"""Reading a window at a position that may be known only at run time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from shardwright.geometry.boxes import AffineAccess, shift
from shardwright.ir.mlir import Op, Value
from shardwright.ir.sharding import Sharding, missing, shard_count
from shardwright.ir.types import element_type, shape
from shardwright.ops.access import Array
from shardwright.ops.factors import PARALLEL, SHIFTED, Factor, Factors
from shardwright.ops.movement import set_entry, view
from shardwright.ops.registry import named_lowering, rule
from shardwright.ops.rule import OpRule, Target, axes_of
from shardwright.ops.run_time_window import (
    SLICE,
    Overlap,
    is_shift,
    literal_starts,
    run_time_window,
    window_factors,
)
from shardwright.spmd.bits import on_bits, require_bits
from shardwright.spmd.cost import Transfer
from shardwright.spmd.device import Device, Shard, merge_transfers, merging
from shardwright.spmd.lowering import Given, Lowering
from shardwright.spmd.monoid import Monoid


@rule(SLICE)
class DynamicSlice(OpRule):
    rearranges = True
    seeks_layout = True

    def factors(self, op: Op) -> Factors:
        return window_factors(op)

    def xla_splits(self, op: Op, factor: Factor) -> bool:
        return factor.kind is PARALLEL or literal_starts(op) is not None

    def can_map(self, op: Op, given: Given) -> bool:
        dims = zip(shape(op.operands[0]), shape(op.result), given(op.result).dims, strict=True)
        shifts = (is_shift(size, extent - size, axes) for extent, size, axes in dims if axes)
        return literal_starts(op) is not None or all(shifts)

    def access(self, op: Op, sharding: Sharding, target: Target) -> Sequence[Array]:
        """A box of `dynamic_slice(x, [t], [n - 4])` is the same slice of a box that is 4 longer.

        Both clamp `t` alike. Peeled, it would need a copy too, and five kernels for one.
        """
        if (starts := literal_starts(op)) is not None:
            return [view(op, shift(starts))]
        factors = self.factors(op)
        sliding = [d for d, f in enumerate(factors) if f.kind is SHIFTED and sharding.dims[d]]
        followed = [f for d, f in enumerate(factors) if f.kind is PARALLEL or d in sliding]
        [array] = self.mapped(op, followed)
        indices = list(array.indices[0])
        for dim in sliding:
            slack = shape(op.operands[0])[dim] - factors[dim].size
            indices[dim] = AffineAccess(dim, window=slack + 1)
        maps = (tuple(indices), *array.indices[1:])
        return [replace(array, indices=maps, is_padded=bool(sliding))]

    def resize(self, op: Op, factors: Iterable[Factor]) -> None:
        for dim in (factor.results[0] or 0 for factor in factors):
            set_entry(op, "slice_sizes", dim, shape(op.result)[dim])

    def linear_operands(self, op: Op, index: int, monoid: Monoid) -> tuple[int, ...]:
        return (0,)


@named_lowering(
    "dynamic_slice_across_shards",
    SLICE,
    group="sw-whole-axis",
    loses="gathering the operand moves no more than its windows would",
)
def dynamic_slice_across_shards(op: Op, given: Given) -> Iterator[Lowering]:
    """Let each device contribute its part of a window, and send only the window.

    The parts are merged as integers, so NaN and -0.0 arrive unchanged.

    Before: `dynamic_slice(x, [t], [w])` along a sharded dimension, which gathers `x`

    After: `all_reduce(the block's part of the window, among zeros)`
    """
    window, element = run_time_window(op, given(op.operands[0])), element_type(op.result)
    require_bits(element)
    sharding, merge = window.sharding, merging(element)
    scattered = [dim for dim in window.cut if given(op.result).dims[dim] == sharding.dims[dim]]
    whole = [dim for dim in window.cut if dim not in scattered]
    reduced = axes_of(sharding, whole)

    def emit(device: Device, shards: Sequence[Shard]) -> list[Value]:
        b, overlap = device.builder, Overlap(device, window, shards)

        def assemble(box: Value) -> Value:
            part = overlap.to_window(box)
            for dim in scattered:
                part = b.pad_dim(part, dim, 0, missing(window.sizes[dim], sharding.dims[dim]))
                part = device.reduce_scatter(merge, part, sharding.dims[dim], dim)
            return device.all_reduce(merge, part, reduced) if reduced else part

        return [on_bits(b, overlap.box, assemble)]

    transfers: list[Transfer] = []
    block = list(sharding.with_axes(dict.fromkeys(window.cut, ())).local_shape(window.sizes))
    for dim in scattered:
        block[dim] += missing(block[dim], sharding.dims[dim])
        transfers += merge_transfers(element, block, sharding.dims[dim], scatter=True)
        block[dim] //= shard_count(sharding.dims[dim])
    transfers += merge_transfers(element, block, reduced) if reduced else ()
    yield Lowering(
        operands=window.needs,
        results=(sharding.with_axes(dict.fromkeys(whole, ())),),
        transfers=tuple(transfers),
        emit=emit,
    )

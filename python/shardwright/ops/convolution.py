"""Convolutions. Grouped ones are also how `vmap` spells one kernel for each sample."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from shardwright.errors import Decline, require
from shardwright.ir.builder import Builder, i64
from shardwright.ir.mlir import Op, Value, stablehlo
from shardwright.ir.ops import int_attr, literal
from shardwright.ir.sharding import Axes, Sharding, overlap, replicated, shard_count
from shardwright.ir.types import element_type, is_integer, rank, scalar_attr, shape
from shardwright.ops.access import Array, Literal, Mapped
from shardwright.ops.conv_to_shifts import summed_shifts
from shardwright.ops.factors import PARALLEL, REDUCTION, SHIFTED, Factor, FactorKind, Factors
from shardwright.ops.registry import named_lowering, rule
from shardwright.ops.rule import Target, needs_of
from shardwright.ops.window import Windowed
from shardwright.ops.window_dims import CONVOLUTION, window_dims
from shardwright.spmd.cost import Machine
from shardwright.spmd.device import Device, Shard, reduction_transfer
from shardwright.spmd.lowering import Given, Lowering
from shardwright.spmd.monoid import SUM
from shardwright.spmd.split_reductions import parts_may_overflow


@rule(CONVOLUTION)
class Convolution(Windowed):
    def factors(self, op: Op) -> Factors:
        """Groups are in no factor: the lowerings below split them, and rewrite their count."""
        n, x = _numbers(op), shape(op.operands[0])

        def factor(
            kind: FactorKind, of_x: int | None, of_kernel: int | None, to: int | None
        ) -> Factor:
            size = shape(op.result)[to] if to is not None else x[of_x or 0]
            monoid = SUM if kind is REDUCTION else None
            return Factor(
                kind=kind, size=size, operands=(of_x, of_kernel), results=(to,), monoid=monoid
            )

        found = [factor(w.kind(x[w.dim]), w.dim, None, w.result_dim) for w in window_dims(op)]
        if plain_batch := int_attr(op, "batch_group_count") == 1:
            found.append(factor(PARALLEL, n.input_batch_dimension, None, n.output_batch_dimension))
        if int_attr(op, "feature_group_count") == 1:
            summed = n.input_feature_dimension, n.kernel_input_feature_dimension
            found.append(factor(REDUCTION, *summed, None))
            if plain_batch:
                outputs = n.kernel_output_feature_dimension, n.output_feature_dimension
                found.append(factor(PARALLEL, None, *outputs))
        return tuple(found)

    def xla_splits(self, op: Op, factor: Factor) -> bool:
        """It splits neither the samples nor the image for groups of several features."""
        return factor.operands[0] is None or not _has_wide_groups(op)

    def can_map(self, op: Op, given: Given) -> bool:
        """XLA skips the holes of a transposed convolution. In a box of `access` they are zeros,
        which an infinite weight would turn into NaN."""
        (x, kernel), holed = op.operands, (w for w in window_dims(op) if w.dilation > 1)
        is_cut = any(given(x).dims[w.dim] or given(op.result).dims[w.result_dim] for w in holed)
        return not is_cut or _is_finite(kernel)

    def check_target(self, op: Op, given: Given, machine: Machine) -> None:
        require(self.can_map(op, given), "it is transposed, and a weight may not be finite")

    def arithmetic(self, op: Op) -> int:
        kernel = shape(op.operands[1])
        return 2 * math.prod(kernel) // kernel[int(_numbers(op).kernel_output_feature_dimension)]

    def access(self, op: Op, sharding: Sharding, target: Target) -> Sequence[Array]:
        """Each boundary of a peeled block would be one more kernel to compile, tune and launch."""
        [whole] = super().access(op, sharding, target)
        assert isinstance(whole, Mapped)
        kernel = shape(op.operands[1])
        taps = math.prod(kernel[dim] for dim in _numbers(op).kernel_spatial_dimensions)
        fuses = target.machine.fuses_products or taps == math.prod(kernel)  # as a sum of shifts
        return [replace(whole, fuses=fuses, is_padded=not fuses)]

    def fills(self, op: Op) -> Sequence[Array]:
        return [Literal(scalar_attr(0, element_type(op.operands[0])))]

    def finish(self, builder: Builder, op: Op, number: int, target: Target) -> Value:
        most_taps = 0 if target.exact else target.machine.max_shifted_taps
        return summed_shifts(builder, op, most_taps) or op.result

    def lowerings(self, op: Op, given: Given) -> Iterator[Lowering]:
        """XLA gathers for the groups that we split, or whose image is sharded."""
        x = op.operands[0]
        shifted = (w.dim for w in window_dims(op) if w.kind(shape(x)[w.dim]) is SHIFTED)
        if not (_has_wide_groups(op) and any(given(x).dims[dim] for dim in shifted)):
            _split_groups(op, given)
        yield self.local(op, given, {}, is_stock=True)


@named_lowering("grouped_convolution_per_shard", CONVOLUTION, group="sw-indexing")
def grouped_convolution_per_shard(op: Op, given: Given) -> Iterator[Lowering]:
    """Convolve each device's own samples and groups.

    Before: a grouped convolution with a sharded batch or sharded groups, which gathers the input

    After: a convolution of the blocks, with the number of groups that a device holds
    """
    lowering = _keeping_nans(op, _split_groups(op, given))
    require(lowering.exact, "it would reorder a sum")
    yield lowering


@named_lowering(
    "grouped_convolution_partial_sums", CONVOLUTION, group="sw-indexing", exact=False, benefit=0
)
def grouped_convolution_partial_sums(op: Op, given: Given) -> Iterator[Lowering]:
    """Sum a grouped kernel's gradient over each device's samples, and then over the devices.

    Before: the gradient of a kernel whose groups and whose samples are both sharded

    After: `all_reduce(convolution of the blocks)`
    """
    yield _keeping_nans(op, _split_groups(op, given))


def _keeping_nans(op: Op, lowering: Lowering) -> Lowering:
    """XLA:CPU multiplies the holes of a transposed convolution only if it has several groups."""
    axes = lowering.results[0].dims[_numbers(op).output_feature_dimension]
    has_one_group = int_attr(op, "feature_group_count") == shard_count(axes) > 1
    if has_one_group and any(window.dilation > 1 for window in window_dims(op)):
        require(_is_finite(op.operands[1]), "it is transposed, and a weight may not be finite")
    return lowering


def _numbers(op: Op) -> stablehlo.ConvDimensionNumbers:
    return stablehlo.ConvDimensionNumbers(op.attributes["dimension_numbers"])


def _is_finite(kernel: Value) -> bool:
    if is_integer(element_type(kernel)):
        return True
    weights = literal(kernel)
    return weights is not None and bool(np.isfinite(weights).all())


def _has_wide_groups(op: Op) -> bool:
    features = shape(op.operands[0])[_numbers(op).input_feature_dimension]
    return int_attr(op, "feature_group_count") not in (1, features)


def _split_groups(op: Op, given: Given) -> Lowering:
    x, y, dims = op.operands[0], op.result, _numbers(op)
    by_batch = int_attr(op, "batch_group_count") > 1
    count_name = "batch_group_count" if by_batch else "feature_group_count"
    count = int_attr(op, count_name)
    require(count > 1, "it has no groups")
    # The groups divide one of the input's two non-spatial dimensions, and leave the other.
    grouped, other = dims.input_feature_dimension, dims.input_batch_dimension
    if by_batch:
        grouped, other = other, grouped

    have, wanted, element = given(x), given(y), element_type(y)
    groups = have.dims[grouped]
    if not groups and count % shard_count(wanted.dims[dims.output_feature_dimension]) == 0:
        groups = wanted.dims[dims.output_feature_dimension]
    require(count % shard_count(groups) == 0, "a group is split between devices")
    samples = have.dims[other]
    summed = samples if by_batch else ()
    require(bool(groups or (samples and not summed)), "neither samples nor groups are sharded")
    if shape(x)[grouped] == count and (by_batch or not groups or _is_filter(op)):
        raise Decline("XLA already partitions a depthwise convolution")
    require(not (summed and parts_may_overflow(SUM, element)), f"a part could overflow {element}")
    require(not overlap(groups, samples), "the shardings conflict")

    def spread(changes: dict[int, Axes]) -> Sharding:
        return replicated(have.mesh, rank(x)).with_axes(changes)

    x_in = spread({grouped: groups, other: samples})
    kernel_in = spread(
        {dims.kernel_output_feature_dimension: groups, dims.kernel_input_feature_dimension: summed}
    )
    kept = () if summed else samples
    y_out = spread({dims.output_feature_dimension: groups, dims.output_batch_dimension: kept})
    require(have.covers(x_in), "a spatial dimension is sharded")
    block = y_out.local_shape(shape(y))

    def emit(device: Device, shards: Sequence[Shard]) -> list[Value]:
        b, blocks = device.builder, [shard.block for shard in shards]
        for side, dim in enumerate((other, dims.kernel_input_feature_dimension) if summed else ()):
            zero = SUM.constant(b, element_type(blocks[side]))
            blocks[side] = device.fill_padding(shards[side], [dim], zero)
        local = b.clone_like(op, blocks, [block])
        local.attributes[count_name] = i64(count // shard_count(groups))
        return [device.all_reduce(SUM, local.result, summed) if summed else local.result]

    return Lowering(
        operands=needs_of(op.operands, [x_in, kernel_in]),
        results=(y_out,),
        transfers=(reduction_transfer(SUM, element, block, summed),) if summed else (),
        emit=emit,
        exact=not summed or is_integer(element),
    )


def _is_filter(op: Op) -> bool:
    """Whether the kernel is small. XLA gets large ones, as in per-sample gradients, wrong."""
    dims = _numbers(op)
    spatial = (dims.input_spatial_dimensions, dims.kernel_spatial_dimensions)
    places = zip([*op.operands, op.result], [*spatial, dims.output_spatial_dimensions], strict=True)
    before, kernel, after = (math.prod(shape(value)[d] for d in at) for value, at in places)
    return 2 * kernel <= before and kernel <= after

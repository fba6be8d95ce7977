"""The shardings in which XLA's partitioner gets an operation right.

They were found by trial, with `python -m fuzz --xla`. `known_bugs.py` lists what goes wrong in the
others. Each list of shardings here has those of the operands, and then those of the results.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from shardwright.ir.indexed_access import GATHER, indexed_access
from shardwright.ir.mlir import Op, stablehlo
from shardwright.ir.ops import has_attr, int_attr
from shardwright.ir.sharding import Axes, Mesh, Sharding, overlap, shard_count
from shardwright.ir.types import element_type, is_integer, shape, size_in_bytes
from shardwright.ops.factors import REDUCTION, Factor
from shardwright.ops.registry import known_factors
from shardwright.ops.window_dims import CONVOLUTION, window_dims
from shardwright.spmd.moves import flat
from shardwright.xla.miscut_dims import (
    displaced_dims,
    displacing_windows,
    early_dims,
    early_windows,
    outreaching_dims,
    overlapping_dims,
    straddling_dims,
)

AS_WRITTEN = "shardwright.split_as_written"
"""Marks a sum that the original splits too. A guard would only cost it bytes."""
_PAD, _PRODUCT = "stablehlo.pad", "stablehlo.dot_general"


def may_be_unsound(op: Op, meshes: Sequence[Mesh]) -> bool:
    """False for most operations, which spares most programs a propagation."""
    if op.name in (GATHER, _PRODUCT):
        axes = max((len(mesh.axes) for mesh in meshes), default=0)
        if op.name == GATHER:
            return axes > 2 and len(indexed_access(op).window_dims) > 1
        return axes > 2 or (axes == 2 and any(map(_is_batch, known_factors(op))))
    if op.name == _PAD and 2 * math.prod(shape(op.operands[0])) < math.prod(shape(op.result)):
        return True
    is_odd = displacing_windows(op) or overlapping_dims(op) or early_windows(op)
    return op.name == CONVOLUTION or bool(is_odd)


def sound_shardings(op: Op, given: Sequence[Sharding]) -> list[Sharding]:
    """`given`, without the axes that are not safe."""
    if op.name == _PRODUCT:
        operands = _without_clashes(op, given[:2]) if len(given[2].mesh.axes) > 2 else given[:2]
        return [*operands, _without_reshard(op, operands, given[2])]
    if op.name == GATHER:
        return [*given[:2], _with_operands_windows(op, given[0], given[2])]
    found, count = list(given), len(op.operands)
    if op.name == CONVOLUTION:
        found = _with_unpadded_window(op, _with_whole_groups(op, found))
    elif straddling_dims(op, found[count]):
        found[0] = found[0].without(found[0].axes)
    for place in range(count, len(found)):
        dims = [*outreaching_dims(op), *overlapping_dims(op), *early_dims(op, found[place])]
        dims += displaced_dims(op, found[0], found[place])
        found[place] = found[place].with_axes(dict.fromkeys(dims, ()))
    return found


def _with_operands_windows(op: Op, operand: Sharding, result: Sharding) -> Sharding:
    """XLA fails on `[_, _, z]` read at `[:, indices]`, if the result is to be `[x, y, _]`."""
    access = indexed_access(op)
    windows = {at: operand.dims[dim] for dim, at in access.window_dims.items()}
    splits_points = any(result.dims[at] for at in access.batch_dims.values())
    if not (splits_points and any(windows.values())):
        return result
    return result.with_axes({at: () for at, axes in windows.items() if not axes})


def _axes_by_factor(op: Op, operands: Sequence[Sharding]) -> dict[Factor, list[Axes]]:
    """What each operand that has the factor splits it along."""

    def axes(factor: Factor) -> list[Axes]:
        pairs = zip(operands, factor.operands, strict=True)
        return [sharding.dims[dim] for sharding, dim in pairs if dim is not None]

    return {factor: axes(factor) for factor in known_factors(op)}


def _without_clashes(op: Op, operands: Sequence[Sharding]) -> list[Sharding]:
    """Gather the smaller operand along an axis that the other uses for another factor.

    XLA does that too. It may pick the wrong devices if the mesh has an axis such as 3 or 6, or if
    the operands also disagree on a factor that they share.
    """
    found, lying = list(operands), _axes_by_factor(op, operands)
    agree = all(_shared_start(axes[0], axes[-1]) in axes for axes in lying.values())
    if agree and found[0].mesh.size.bit_count() == 1:
        return found
    small, large = sorted((0, 1), key=lambda place: size_in_bytes(op.operands[place]))
    for factor in lying:
        if (dim := factor.operands[small]) is not None:
            others = [a for d, a in enumerate(found[large].dims) if d != factor.operands[large]]
            own = found[small].without(flat(others)).dims[dim]
            found[small] = found[small].with_axes({dim: own})
    return found


def _without_reshard(op: Op, operands: Sequence[Sharding], result: Sharding) -> Sharding:
    """XLA may mix up blocks if it both scatters a sum and reshards it.

    So `[x, y] @ [y, _] -> [(x, y), _]` may stay, but `[(z, x), y]` is made as `[_, y]`. On two
    axes, only a batch is at risk.
    """
    lying = _axes_by_factor(op, operands)
    summed = flat([flat(axes) for factor, axes in lying.items() if factor.kind is REDUCTION])
    if not overlap(summed, result.axes):
        return result
    for factor, options in lying.items():
        is_at_risk = len(result.mesh.axes) > 2 or _is_batch(factor)
        if is_at_risk and (dim := factor.results[0]) is not None:
            wanted = result.dims[dim]
            kept = max((_shared_start(wanted, axes) for axes in options), key=len)
            is_scattered = kept in options and set(wanted[len(kept) :]) <= set(summed)
            result = result.with_axes({dim: wanted if is_scattered else kept})
    return result


def _is_batch(factor: Factor) -> bool:
    return None not in factor.dims


def _shared_start(first: Axes, second: Axes) -> Axes:
    pairs = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
    return tuple(axis for axis, _ in pairs)


def _numbers(op: Op) -> stablehlo.ConvDimensionNumbers:
    return stablehlo.ConvDimensionNumbers(op.attributes["dimension_numbers"])


def _group_count(op: Op) -> int:
    return int_attr(op, "feature_group_count") * int_attr(op, "batch_group_count")


def _with_whole_groups(op: Op, given: list[Sharding]) -> list[Sharding]:
    """XLA splits groups rightly only if each has one row, and all three arrays agree on them."""
    if (count := _group_count(op)) == 1:
        return given
    (image, kernel, result), dims = given, _numbers(op)
    by_batch = int_attr(op, "batch_group_count") > 1
    grouped = dims.input_batch_dimension if by_batch else dims.input_feature_dimension
    made, kept = dims.kernel_output_feature_dimension, dims.output_feature_dimension
    axes = image.dims[grouped]
    is_depthwise = shape(op.operands[0])[grouped] == count and count % shard_count(axes) == 0
    axes = axes if is_depthwise and axes == kernel.dims[made] == result.dims[kept] else ()
    # What counts the rows within a group stays whole too.
    if by_batch:
        result = result.with_axes({dims.output_batch_dimension: ()})
    else:
        kernel = kernel.with_axes({dims.kernel_input_feature_dimension: ()})
    pairs = (image, grouped), (kernel, made), (result, kept)
    return [each.with_axes({dim: axes}) for each, dim in pairs]


def _with_unpadded_window(op: Op, given: list[Sharding]) -> list[Sharding]:
    """XLA splits the window as the image is split, if the window is long or the kernel sharded.

    Three taps on two devices get a fourth that is zero, and a NaN under that one spoils a result
    that does not read it.
    """
    if is_integer(element_type(op.result)) or has_attr(op, AS_WRITTEN):
        return given
    (image, kernel, result), dims = given, _numbers(op)
    is_padded = False
    for window in kernel_windows(op):
        dim, own = window.image_dim, window.kernel_dim
        if window.is_padded(image.dims[dim]) or window.is_padded(kernel.dims[own]):
            is_padded |= not window.is_long
            if window.is_long:
                image, kernel = image.with_axes({dim: ()}), kernel.with_axes({own: ()})
    if is_padded:  # only features that both operands split alike are summed without harm
        summed = dims.kernel_input_feature_dimension
        axes = image.dims[dims.input_feature_dimension]
        is_alike = _group_count(op) == 1 and kernel.dims[summed] == axes
        kernel = kernel.without(kernel.axes).with_axes({summed: axes if is_alike else ()})
    return [image, kernel, result]


class KernelWindow(NamedTuple):
    image_dim: int
    kernel_dim: int
    taps: int
    is_long: bool
    """Whether it is longer than the result, as in a kernel's gradient."""

    def is_padded(self, axes: Axes) -> bool:
        """Whether XLA adds taps to split it along `axes`."""
        return self.taps % shard_count(axes) != 0


def kernel_windows(op: Op) -> list[KernelWindow]:
    """Those of a convolution. Other operations have none."""
    if op.name != CONVOLUTION:
        return []
    pairs = zip(window_dims(op), _numbers(op).kernel_spatial_dimensions, strict=True)
    taps, extents = shape(op.operands[1]), shape(op.result)
    return [KernelWindow(w.dim, k, taps[k], taps[k] > extents[w.result_dim]) for w, k in pairs]

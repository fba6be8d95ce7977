"""The dimensions of windows and reshapes that XLA's partitioner cannot split.

`known_bugs.py` lists the symptoms, and `rewrite/legalize.py` steers around them.
"""

import math

from shardwright.geometry.boxes import AffineAccess, ceil_div
from shardwright.ir.mlir import Op
from shardwright.ir.ops import pad_widths
from shardwright.ir.sharding import Sharding, shard_count
from shardwright.ir.types import rank, shape
from shardwright.ops.window_dims import CONVOLUTION, WindowDim, window_dims

_POOL, _POOL_GRADIENT = "stablehlo.reduce_window", "stablehlo.select_and_scatter"


def outreaching_dims(op: Op) -> list[int]:
    """The dimensions of a convolution's result that are shorter than its window, over a dilated
    operand. The gradient of a transposed convolution's kernel has such."""
    windows = window_dims(op) if op.name == CONVOLUTION else []
    dilated = (window for window in windows if window.dilation > 1)
    return [w.result_dim for w in dilated if w.access.window > shape(op.result)[w.result_dim]]


def overlapping_dims(op: Op) -> list[int]:
    """The dimensions in which the gradient of a max pooling has windows of two strides or more.

    The first device then starts at a window before the first, and shifts what it scatters.
    """
    windows = window_dims(op) if op.name == _POOL_GRADIENT else []
    return [w.dim for w in windows if w.access.window >= 2 * w.access.stride]


def early_windows(op: Op) -> list[WindowDim]:
    """Those of a pooling, or of its gradient, that begin in the padding and stop before the end."""
    if op.name not in (_POOL, _POOL_GRADIENT):
        return []
    extents, counts = (
        shape(op.operands[0]),
        shape(op.results[0] if op.name == _POOL else op.operands[1]),
    )

    def stops_early(w: WindowDim) -> bool:
        return w.access.image(0, counts[w.dim])[1] - w.low < extents[w.dim]

    return [w for w in window_dims(op) if w.low > 0 and stops_early(w)]


def early_dims(op: Op, result: Sharding) -> list[int]:
    """The dimensions in which such windows are longer than a block of the operand."""
    block = result.local_shape(shape(op.operands[0])) if (windows := early_windows(op)) else ()
    return [w.dim for w in windows if block[w.dim] < w.access.window]


def displacing_windows(op: Op) -> list[WindowDim]:
    """All the windows of a pooling, convolution or pad, if one `_displaces`."""
    if op.name == "stablehlo.pad":
        windows = [
            WindowDim(dim, AffineAccess(dim), low, high, interior + 1)
            for dim, (low, high, interior) in enumerate(pad_widths(op))
        ]
    else:
        windows = window_dims(op) if op.name in (CONVOLUTION, _POOL) else []
    return windows if any(map(_displaces, windows)) else []


def _displaces(window: WindowDim) -> bool:
    """Whether it puts holes into its operand, or trims its start."""
    return window.dilation > 1 or window.low < 0


def displaced_dims(op: Op, operand: Sharding | None, result: Sharding) -> list[int]:
    """The dimensions with holes or a trimmed start, if XLA may cut blocks from a whole operand.

    It does that where any halo is too wide for it. A pooling or a pad also does it where the
    operand is whole to begin with, while a convolution splits its operand first.
    """
    source, extents = shape(op.operands[0]), shape(op.results[0])
    split = {w: shard_count(result.dims[w.result_dim]) for w in displacing_windows(op)}
    split = {window: devices for window, devices in split.items() if devices > 1}
    displacing = list(filter(_displaces, split))
    is_whole = op.name != CONVOLUTION and any(
        operand is None or shard_count(operand.dims[window.dim]) == 1 for window in displacing
    )
    gathers = any(_has_wide_halo(w, source[w.dim], extents[w.result_dim], split[w]) for w in split)
    return [window.result_dim for window in displacing if is_whole or gathers]


def _has_wide_halo(window: WindowDim, source: int, extent: int, devices: int) -> bool:
    """Whether a device may reach past its neighbour, and with both halos span the operand."""
    held, block = ceil_div(source, devices), ceil_div(extent, devices)
    left = right = 0
    for device in range(devices):
        start, end = window.access.image(device * block, (device + 1) * block)
        left = max(left, device * held - (start - window.low) // window.dilation)
        right = max(right, ceil_div(end - window.low, window.dilation) - (device + 1) * held)
    return max(left, right) >= held and left + right + 2 >= held * (devices - 1)


def straddling_dims(op: Op, result: Sharding) -> list[int]:
    """The dimensions in which a pad puts less than one block of data across two blocks.

    With blocks of 3, two elements after two zeros end device 0's block and begin device 1's. XLA
    joins each block from pieces, and lengthens device 0's zeros to match those of the others.
    """
    found = []
    for dim, (low, _, interior) in enumerate(pad_widths(op) if op.name == "stablehlo.pad" else ()):
        block, length = result.local_shape(shape(op.result))[dim], shape(op.operands[0])[dim]
        if result.dims[dim] and low > 0 and not interior and length < block < low % block + length:
            found.append(dim)
    return found


def split_dims(op: Op) -> list[int]:
    """The dimensions that a reshape to a lower rank makes of the major part of a longer one.

    In `[1, 10, 5] -> [2, 25]`, that is the 2. XLA describes the 10's halo for two dimensions only.
    """
    if op.name != "stablehlo.reshape" or len(new := shape(op.result)) >= rank(op.operands[0]):
        return []
    old = shape(op.operands[0])
    return [
        dim
        for dim, part in enumerate(new)
        for source, whole in enumerate(old)
        if 0 < part < whole and whole % part == 0
        if math.prod(old[:source]) == math.prod(new[:dim])
    ]

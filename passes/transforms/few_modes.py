"""Fourier transforms of which only a few modes matter, as in a Fourier neural operator.

Along a sharded dimension, those modes are a product with a thin matrix, which needs no exchange.
"""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from shardwright.analysis.spectra import transformed_dims
from shardwright.errors import require
from shardwright.ir.mlir import Op, Value, ir
from shardwright.ir.sharding import Sharding
from shardwright.ir.strided_boxes import StridedBox, slice_window, take
from shardwright.ir.types import element_type, rank, shape
from shardwright.ops.fft import FFT, fft_along, fft_kind
from shardwright.ops.long_fft import roots_of_unity
from shardwright.passes.transforms.dense import along
from shardwright.passes.transforms.windows import Windows, slices_read, support
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.rewrite.sharded import require_sharded

Modes = dict[int, list[range]]
"""For each transformed dimension, the runs of frequencies that matter, in order."""

_MOST_MODES, _MOST_RUNS, _MOST_BLOCKS = 64, 6, 2


@pattern("fft_to_few_modes", FFT, group="sw-transforms", exact=False)
def fft_to_few_modes(op: Op, rw: Rewriter) -> None:
    """Compute only the modes that are read. Each device sums over its own part of the signal.

    Before: `rfft2(x)[:4, :4]` with sharded rows, which exchanges all of `x`

    After: `roots[:4] @ rfft(x)[:, :4]`, which sums 16 numbers
    """
    kind, x = fft_kind(op), op.operands[0]
    require(kind != "IRFFT", "its result is no spectrum")
    slices = slices_read(op.result)
    modes = _modes(op, slices.values())
    sharding = require_sharded(rw, op, x)
    dense = _require_few(modes, sharding, op.result)

    for dim in sorted(modes, key=lambda dim: (dim in dense, -dim)):
        is_real = not isinstance(element_type(x), ir.ComplexType)
        if dim in dense or (is_real and dim != rank(x) - 1):
            x = rw.convert(x, element_type(op.result))
        if dim in dense:
            x = along(rw, x, dim, _roots(rw, modes[dim], shape(x)[dim], kind, x), 1)
            sharding = sharding.with_axes({dim: ()})
            x = rw.constrain(x, sharding)
        else:
            x = fft_along(rw, x, kind if dim == rank(x) - 1 else kind.replace("R", ""), [dim])
            x = rw.concatenate([rw.slice_dim(x, dim, r.start, r.stop) for r in modes[dim]], dim)
    parts = {}
    for read, box in slices.items():
        with rw.before(read):
            windows = Windows(rw)
            windows.assume(op.result, box, take(rw, x, _compacted(box, modes)))
            parts[read] = windows.of(read.operands[0], slice_window(read))
    for read, part in parts.items():
        rw.replace_uses(read.result, part)
    rw.erase_if_dead(list(slices))
    rw.run.shardings().invalidate(parts.values())


@pattern("fft_of_few_modes", FFT, group="sw-transforms", exact=False)
def fft_of_few_modes(op: Op, rw: Rewriter) -> None:
    """Skip the modes that are zero. Each device makes its own part of the signal from the others.

    Before: `irfft2(zeros.at[:4, :4].set(modes))` with sharded rows, which exchanges the zeros too

    After: `irfft(pad(roots[:, :4] @ modes))`, with no message
    """
    kind, spectrum, last = fft_kind(op), op.operands[0], rank(op.result) - 1
    require(kind != "RFFT", "its operand is no spectrum")
    boxes = support(rw, spectrum)
    require(tuple(map(range, shape(spectrum))) not in boxes, "its operand may have no zeros")
    modes = _modes(op, boxes)
    sharding = require_sharded(rw, op, op.result, what="result")
    dense = _require_few(modes, sharding, spectrum)
    require(kind != "IRFFT" or len(modes) > 1, "it ignores parts of two modes, which may be NaN")

    x = _joined(rw, Windows(rw), spectrum, tuple(map(range, shape(spectrum))), modes)
    held = sharding.with_axes(dict.fromkeys(dense, ()))
    x = rw.constrain(x, held)
    for dim in sorted(modes, key=lambda dim: (kind == "IRFFT" and dim == last, dim not in dense)):
        length, is_real = shape(op.result)[dim], kind == "IRFFT" and dim == last
        if dim not in dense:
            x = _spread(rw, x, dim, modes[dim], shape(spectrum)[dim])
            x = fft_along(rw, x, kind if is_real else kind.replace("R", ""), [dim], length)
            continue
        roots = _roots(rw, modes[dim], length, kind, x, counts_mirrors=is_real)
        held = held.with_axes({dim: sharding.dims[dim]})
        x = along(rw, x, dim, roots, 0)
        x = rw.constrain(rw.hlo("real", [x], op.result.type) if is_real else x, held)
    rw.replace(op, x)


def _modes(op: Op, boxes: Iterable[StridedBox]) -> Modes:
    """The runs are cut wherever a box begins or ends."""
    boxes, found = list(boxes), {}
    require(bool(boxes), "none of its modes matters")
    for dim in transformed_dims(op):
        ends = sorted({end for box in boxes for end in (box[dim].start, box[dim].stop)})
        runs = itertools.starmap(range, itertools.pairwise(ends))
        found[dim] = [run for run in runs if any(run.start in box[dim] for box in boxes)]
        require(len(found[dim]) <= _MOST_RUNS, "its modes are scattered")
    return found


def _require_few(modes: Modes, sharding: Sharding, spectrum: Value) -> list[int]:
    """The sharded dimensions among those transformed. Every device will hold all their modes."""
    dense = [dim for dim in modes if sharding.dims[dim]]
    require(bool(dense), "no transformed dimension is sharded")
    counts, block = (
        {d: sum(map(len, r)) for d, r in modes.items()},
        sharding.local_shape(shape(spectrum)),
    )
    is_thin = all(counts[dim] <= min(_MOST_MODES, shape(spectrum)[dim] // 2) for dim in dense)
    is_small = math.prod(counts.values()) <= _MOST_BLOCKS * math.prod(block[dim] for dim in modes)
    require(is_thin and is_small, "too many of its modes matter")
    return dense


def _roots(
    rw: Rewriter,
    runs: Sequence[range],
    length: int,
    kind: str,
    like: Value,
    counts_mirrors: bool = False,
) -> Value:
    """The matrix `[mode, position]` of a transform. In a real one, most modes stand for two."""
    frequencies = np.concatenate([np.asarray(run) for run in runs])
    signed = np.where(2 * frequencies > length, frequencies - length, frequencies)
    require(length * int(np.abs(signed).max()) < 1 << 31, "its phases pass 32 bits")
    dims = (len(signed), length)
    each = rw.broadcast(rw.constant(signed.astype(np.int32)), dims, [0])
    turns = rw.elementwise("multiply", each, rw.iota(dims, 1))
    turns = rw.elementwise("remainder", turns, rw.full(dims, length, element_type(turns)))
    weights = np.where(counts_mirrors & (2 * frequencies % length > 0), 2.0, 1.0)
    weights = weights / length if kind.startswith("I") else weights
    scale = rw.broadcast(rw.constant(weights, element_type(like)), dims, [0])
    return rw.elementwise("multiply", scale, roots_of_unity(rw, turns, length, kind, like))


def _compacted(box: StridedBox, modes: Modes) -> StridedBox:
    """Where `box` lies once the other modes are left out."""

    def place(dim: int, part: range) -> range:
        start = sum(len(run) for run in modes[dim] if run.start < part.start)
        return range(start, start + len(part))

    return tuple(place(dim, part) if dim in modes else part for dim, part in enumerate(box))


def _joined(rw: Rewriter, windows: Windows, value: Value, box: StridedBox, modes: Modes) -> Value:
    """The `modes` of `value`, side by side."""
    if not modes:
        return windows.of(value, box)
    (dim, runs), *others = modes.items()
    boxes = ((*box[:dim], run, *box[dim + 1 :]) for run in runs)
    return rw.concatenate([_joined(rw, windows, value, each, dict(others)) for each in boxes], dim)


def _spread(rw: Rewriter, x: Value, dim: int, runs: Sequence[range], extent: int) -> Value:
    """The opposite of leaving out the other modes, along one dimension."""
    parts, taken, end = [], 0, 0
    for run in runs:
        part = rw.slice_dim(x, dim, taken, taken + len(run))
        after = extent - run.stop if run == runs[-1] else 0
        parts.append(rw.pad_dim(part, dim, run.start - end, after))
        taken, end = taken + len(run), run.stop
    return rw.concatenate(parts, dim)

"""How far the indices of a gather or scatter stray from the position of its data."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.analysis.bounds import Bound, Bounds, Cases, as_range
from shardwright.analysis.spans import Place, Span, Spans, spans_of
from shardwright.analysis.weights import Weights
from shardwright.errors import Decline, require
from shardwright.ir.indexed_access import IndexedAccess, indexed_access
from shardwright.ir.mlir import Op
from shardwright.ir.sharding import Axes, overlap, shard_count
from shardwright.ir.types import Shape, rank, shape
from shardwright.rewrite.known_integers import integers
from shardwright.rewrite.rewriter import Rewriter
from shardwright.rewrite.sharded import require_sharded
from shardwright.spmd.tiling import Tiling

_MOST_FIXED, _MOST_NEIGHBORS = 8, 8
_LONGEST = 1 << 22
_MOST_HELD = 1 << 22
"""Numbers. Kept from one gather to the next, the cases of long indices would take gigabytes."""

Indices = NDArray[np.int64]


class Reach(NamedTuple):
    """The data in each group along `carrier` meets only that group's window of the operand."""

    carrier: int
    """A dimension of the indices."""
    tiling: Tiling
    axes: Axes
    is_inside: bool
    """Whether no index needs clamping or dropping."""


class IndexBounds:
    """What is known of indices. The corners of an interpolation share most of that.

    It holds until the module changes.
    """

    def __init__(self, rw: Rewriter) -> None:
        self._integers = integers(rw)
        self._spans: dict[tuple[Shape, int], Spans] = {}
        self._bounds: dict[Hashable, Bounds] = {}

    def spans(self, access: IndexedAccess, dim: int, carrier: int) -> Spans:
        """One box for each position along `carrier`, of the indices into `dim`."""
        if (key := (dims := shape(access.indices), carrier)) not in self._spans:
            positions = np.arange(dims[carrier])
            self._spans[key] = spans_of(dims, {carrier: Span(positions, positions)})
        given = dict(enumerate(self._spans[key]))
        if access.vector_dim is not None:
            given[access.vector_dim] = Span(*[access.indexed_dims.index(dim)] * 2)
        return spans_of(dims, given)

    def assuming(
        self, carrier: int, numbers: Sequence[Place] = (), fractions: Sequence[Place] = ()
    ) -> Bounds:
        if sum(each.held for each in self._bounds.values()) > _MOST_HELD:
            self._bounds.clear()
        key = carrier, frozenset(numbers), frozenset(fractions)
        return self._bounds.setdefault(key, Bounds(self._integers, numbers, fractions))


def reaches(op: Op, rw: Rewriter, known: IndexBounds | None = None) -> dict[int, Reach]:
    """For each sharded dimension of the operand that is indexed. Declines unless all have one."""
    access, known = indexed_access(op), known or IndexBounds(rw)
    whole, taken = shape(access.operand), set(access.batching_dims.values())
    carriers = [
        dim
        for dim, to in access.batch_dims.items()
        if to not in taken and 1 < access.data_shape[to] <= _LONGEST
    ]
    require(bool(carriers), "its indices have no dimension to follow")
    require(max(whole) < 1 << 28, "its operand is too long")
    data = op.result if access.clamps else op.operands[-1]
    grid = rw.sharding(access.operand)
    require_sharded(rw, op, access.operand, *[data] * (not access.clamps))
    lying = found_data.dims if (found_data := rw.sharding(data)) else ((),) * rank(data)
    found: dict[int, Reach] = {}
    for dim in (dim for dim in access.indexed_dims if access.sizes[dim] < whole[dim]):
        own = grid.dims[dim] if grid else ()
        options = []
        for carrier in carriers:
            to = access.batch_dims[carrier]
            # What is scattered into a new array decides how that is sharded.
            is_taken = access.clamps or (grid and overlap(lying[to], grid.axes))
            axes = own or (() if is_taken else lying[to])
            elsewhere = [axis for d, some in enumerate(lying) if d != to for axis in some]
            fits = axes and lying[to] in (axes, ()) and not overlap(axes, tuple(elsewhere))
            if fits and (reach := _reach(op, known, access, dim, carrier, axes)):
                options.append(reach)
        if own or options:
            reason = f"its indices along dimension {dim} are not known to stay near their position"
            found[dim] = require(min(options, key=lambda r: r.tiling.halo, default=None), reason)
            carriers.remove(found[dim].carrier)
    require(bool(found), "no sharded dimension is indexed within a bounded distance")
    is_worthwhile = _halo_size(whole, found) <= math.prod(access.data_shape)
    require(is_worthwhile, "it has fewer points than a halo has")
    return found


def require_far(op: Op, rw: Rewriter, below: float = math.inf) -> None:
    """Decline a gather or scatter that a halo would serve, with fewer elements than `below`."""
    try:
        found = reaches(op, rw)
    except Decline:
        return
    is_larger = _halo_size(shape(op.operands[0]), found) >= below
    require(is_larger, "its indices stay near their position, so a halo serves it")


def _halo_size(whole: Shape, found: dict[int, Reach]) -> int:
    block = math.prod(whole) // math.prod(each.tiling.groups for each in found.values())
    return sum(block * each.tiling.halo // each.tiling.step for each in found.values())


def _reach(
    op: Op, known: IndexBounds, access: IndexedAccess, dim: int, carrier: int, axes: Axes
) -> Reach | None:
    positions, groups = np.arange(shape(access.indices)[carrier]), shard_count(axes)
    spans, bounds = known.spans(access, dim, carrier), known.assuming(carrier)
    extent, size = shape(access.operand)[dim], access.sizes[dim]
    plain = Tiling.plain(extent, groups)
    origins = positions // Tiling.plain(len(positions), groups).step * plain.step

    def windows(assumed: Bounds) -> Tiling | None:
        found = assumed.of(access.indices, spans)
        first, last, is_used = _starts(found, extent - size, access.clamps)
        return _covering(plain, first, last + size - 1, is_used, origins)

    starts = bounds.range(access.indices, spans)
    is_inside = bool(starts.low.min() >= 0 and starts.high.max() <= extent - size)
    weights = Weights(op, spans)
    numbers = list(filter(weights.are_nan, bounds.nans))
    # What a gather reads in the case of NaN is lost. What a scatter writes has to arrive.
    tiling = windows(known.assuming(carrier, numbers) if numbers and access.clamps else bounds)
    if tiling is None or len(tiling.fixed) > _MOST_FIXED:
        return None
    is_thin = 2 * tiling.halo <= plain.period - plain.step
    if not is_thin or len(list(tiling.pieces())) > _MOST_NEIGHBORS:
        return None
    fractions = list(filter(weights.are_zero, bounds.floors))
    if fractions or (numbers and not access.clamps):
        core = windows(known.assuming(carrier, numbers, fractions))
        if core and not core.fixed and tiling.low <= core.low and core.high <= tiling.high:
            tiling = replace(tiling, core=(core.low, core.high))
    return Reach(carrier, tiling, axes, is_inside)


def _starts(found: Bound, most: int, clamps: bool) -> tuple[Indices, Indices, NDArray[np.bool_]]:
    """For each case and position: the least and the greatest start, and whether it counts.

    One column stands for all positions if they are alike. Otherwise a million particles that may
    each be in any of a thousand cells would take gigabytes.
    """
    plain = as_range(found)
    ends = [found.numbers] * 2 if isinstance(found, Cases) else [plain.low[None], plain.high[None]]
    low, high = np.broadcast_arrays(*ends)
    low, high = low.astype(np.float64), high.astype(np.float64)
    is_used = clamps | ((high >= 0) & (low <= most))
    return low.clip(0, most).astype(np.int64), high.clip(0, most).astype(np.int64), is_used


def _covering(
    plain: Tiling, first: Indices, last: Indices, is_used: NDArray[np.bool_], origins: Indices
) -> Tiling | None:
    """The windows that hold all from `first` to `last`. A case that is the same at every position,
    as that of a NaN coordinate is, gets fixed indices."""
    is_fixed = ((first == first[:, :1]) & (last == last[:, :1]) & is_used).all(1)
    moves = is_used & ~is_fixed[:, None]
    if not moves.any() or (last - first)[is_fixed].max(initial=0) >= _MOST_FIXED:
        return None
    runs = zip(first[is_fixed, 0], last[is_fixed, 0] + 1, strict=True)
    fixed = tuple(sorted({index for run in runs for index in range(*run)}))
    offsets, lengths = (first - origins)[moves], (last - first)[moves] + 1
    return replace(plain.around(*covering_arc(offsets, lengths, plain.period)), fixed=fixed)


def covering_arc(offsets: Indices, lengths: Indices | int, period: int) -> tuple[int, int]:
    """The start and width of an arc that holds these runs. It starts after their widest gap."""
    seen, _ = np.unique(offsets % period, return_counts=True)  # this sorts: hashing takes seconds
    start = int(seen[np.argmax((seen - np.roll(seen, 1) - 1) % period)])
    return start, int(((offsets - start) % period + lengths).max())

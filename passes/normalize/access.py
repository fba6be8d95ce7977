"""Cutting a gather or scatter with known indices into strided windows of its operand.

"The data" is the result of a gather, or the updates of a scatter. Along its batch dimensions the
start indices vary; its other dimensions run through one window.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shardwright.analysis.arithmetic import Array
from shardwright.analysis.integer_contents import LONGEST_VECTOR, compact
from shardwright.errors import require
from shardwright.ir.builder import Builder
from shardwright.ir.indexed_access import IndexedAccess
from shardwright.ir.mlir import Value
from shardwright.ir.strided_boxes import StridedBox, take, with_range
from shardwright.ir.types import Shape, element_bytes, element_type, scalar_type, shape
from shardwright.rewrite.known_integers import integers
from shardwright.rewrite.rewriter import Rewriter

MOST_PIECES = 64
CHEAP_PIECES = 8
"""More pieces than this may be slower than indexing, and must pay by saving traffic."""
_SPARSE = 2


@dataclass(frozen=True)
class StridedPiece:
    """A box of the data that is one strided window of the operand."""

    box: StridedBox
    positions: StridedBox
    """In the operand. They may descend, and lie out of bounds. Run-time starts count as 0."""
    data_dims: dict[int, int]
    """The dimension of the data that runs through each dimension of the operand, if one does."""

    @property
    def window(self) -> StridedBox:
        return tuple(part if part.step > 0 else part[::-1] for part in self.positions)

    @property
    def descending(self) -> list[int]:
        return [dim for dim, part in enumerate(self.positions) if part.step < 0 < len(part) - 1]


@dataclass(frozen=True)
class Split:
    dim: int
    parts: list["StridedPiece | Split"]


def pieces(tree: StridedPiece | Split) -> list[StridedPiece]:
    return (
        [tree]
        if isinstance(tree, StridedPiece)
        else [p for part in tree.parts for p in pieces(part)]
    )


class Cutter:
    """Finds the pieces of an access, or declines."""

    def __init__(self, access: IndexedAccess, rw: Rewriter) -> None:
        self.access, self.rw = access, rw
        require(
            all(access.data_shape + access.sizes + shape(access.operand)), "it moves no elements"
        )
        self.run_time: dict[int, int] = {}
        """For each dimension with a run-time start, its component of the index vector."""
        self._left = MOST_PIECES
        starts = [self._starts(dim) for dim in range(len(access.sizes))]
        self.tree = self._cut(tuple(map(range, access.data_shape)), starts)
        self._require_more_than_masking()

    def _starts(self, dim: int) -> Array:
        """The starts along `dim`, in an array that broadcasts to the shape of the data."""
        access = self.access
        extents = [1] * len(access.data_shape)
        if dim in access.batching_dims:
            require(shape(access.operand)[dim] <= LONGEST_VECTOR, _TOO_LONG)
            extents[access.batching_dims[dim]] = -1
            return np.arange(shape(access.operand)[dim]).reshape(extents)
        last = shape(access.operand)[dim] - access.sizes[dim]
        if dim not in access.indexed_dims or (access.clamps and last == 0):
            return np.zeros(extents, np.int64)
        component = access.indexed_dims.index(dim)
        pin = None if access.vector_dim is None else (access.vector_dim, component)
        contents = integers(self.rw).contents(access.indices, pin)
        if contents.array is None:
            require(
                contents.is_uniform, f"its indices into dimension {dim} are known only at run time"
            )
            self.run_time[dim] = component
            return np.zeros(extents, np.int64)
        for index_dim, data_dim in access.batch_dims.items():
            extents[data_dim] = contents.extents[index_dim]
        starts = contents.array.reshape(extents)
        # Far out of bounds is as good as farther, and keeps differences from overflowing.
        if starts.dtype.itemsize == 8:
            starts = starts.clip(0 if starts.dtype.kind == "u" else -(1 << 60), 1 << 60)
        starts = starts.astype(np.int64)
        return compact(starts.clip(0, last)) if access.clamps else starts

    def _cut(self, box: StridedBox, starts: list[Array]) -> StridedPiece | Split:
        for dim in sorted(self.access.batch_dims.values(), key=lambda dim: len(box[dim])):
            runs = list(self._runs(dim, len(box[dim]), starts))
            if len(runs) > 1:
                parts = []
                for run in runs:
                    index = (slice(None),) * dim + (run,)
                    inner = [compact(s[index]) if s.shape[dim] > 1 else s for s in starts]
                    parts.append(self._cut(with_range(box, dim, box[dim][run]), inner))
                return Split(dim, parts)
        self._left -= 1
        require(self._left >= 0, _TOO_MANY)
        positions, data_dims = [], dict(self.access.window_dims)
        for dim, (table, size) in enumerate(zip(starts, self.access.sizes, strict=True)):
            first = int(table.flat[0])
            if table.size > 1:
                step = int(table.flat[1]) - first
                positions.append(range(first, first + step * table.size, step))
                data_dims[dim] = table.shape.index(table.size)
            else:
                positions.append(range(first, first + size))
        return StridedPiece(box, tuple(positions), data_dims)

    def _runs(self, dim: int, length: int, starts: list[Array]) -> Iterator[slice]:
        """Cut a batch dimension into stretches where at most one start moves, in even steps."""
        if self.access.clamps and all(table.shape[dim] == 1 for table in starts):
            yield slice(0, length)
            return
        require(length <= LONGEST_VECTOR, _TOO_LONG)
        # A step between neighbours is coded with its distance and the dimension that it moves. The
        # starts 5 6 7 0 2 4 take steps of 1 1 -7 2 2, whose changes leave the runs 5 6 7 and 0 2 4.
        count = len(starts) + 1
        codes, breaks = np.zeros(length - 1, np.int64), np.zeros(length - 1, bool)
        for moved, table in enumerate(starts):
            if table.shape[dim] > 1:
                steps = np.moveaxis(np.diff(table, axis=dim), dim, 0).reshape(length - 1, -1)
                moves = steps.any(axis=1)
                if table.size > length or self.access.sizes[moved] > 1:
                    breaks |= moves
                else:
                    breaks |= moves & ((codes != 0) | (abs(steps[:, 0]) > 1 << 48))
                    codes += moves * (steps[:, 0] * count + moved + 1)
        if not self.access.clamps:
            breaks |= codes == 0  # a position can be read many times at once, but not written
        changes = np.flatnonzero((codes[1:] != codes[:-1]) | breaks[1:]) + 1
        require(len(changes) <= 2 * MOST_PIECES, _TOO_MANY)
        begin = 0
        while begin < length:
            last = begin
            if begin < length - 1 and not breaks[begin]:
                last = int(next(iter(changes[changes > begin]), length - 1))
                if last == begin + 1 and abs((codes[begin] - 1) // count) > 1:
                    last = begin  # one long step is a jump between runs, not a stride
            yield slice(begin, last + 1)
            begin = last + 1

    def require_sharded(self, cost: str) -> None:
        """Decline a costly rewrite, unless the access reaches across shards."""
        crosses = any(dim in self.access.indexed_dims for dim in self._dims_across_shards())
        require(crosses, f"{cost}, and no indexed dimension is sharded")

    def require_local(self) -> None:
        """For a result that every device needs whole: decline to move runs between shards.

        XLA's one sum of masked blocks sends each element once. Slices would first even out their
        blocks, and then be gathered.
        """
        access, parts = self.access, pieces(self.tree)
        for dim in set(self._dims_across_shards()) & set(access.indexed_dims):
            whole = range(shape(access.operand)[dim])
            moves_runs = any(len(p.positions[dim]) > 1 and p.positions[dim] != whole for p in parts)
            require(not moves_runs, "every device needs the whole result")

    def require_runs(self) -> None:
        """Decline many scattered points, which their owners serve with one access each."""
        access, dims = self.access, self._dims_across_shards()
        if not dims or not set(dims) <= set(access.indexed_dims):
            return
        sharding = self.rw.sharding(access.operand)
        assert sharding is not None
        block = math.prod(sharding.local_shape(shape(access.operand)))
        is_few = _SPARSE * math.prod(access.data_shape) <= block
        are_points = all(len(p.positions[dim]) == 1 for p in pieces(self.tree) for dim in dims)
        require(not (is_few and are_points), "it has scattered points, which their owners serve")

    def counts_through_shards(self) -> bool:
        """Whether an index is `arange` of a sharded dimension, which XLA does not see."""
        whole = [
            dim
            for dim in self.access.indexed_dims
            if all(
                p.positions[dim] == range(shape(self.access.operand)[dim])
                for p in pieces(self.tree)
            )
        ]
        return bool(whole) and not set(whole).isdisjoint(self._dims_across_shards())

    def _require_more_than_masking(self) -> None:
        """XLA masks single positions without moving the operand. A dynamic slice would move it."""
        sizes = self.access.sizes
        if any(sizes[dim] == 1 for dim in self.run_time):
            dims = self._dims_across_shards()
            masks = any(dim in self.run_time for dim in dims) and all(sizes[d] == 1 for d in dims)
            require(not masks, "XLA partitions a single run-time position well")

    def _dims_across_shards(self) -> list[int]:
        """The sharded dimensions of which a window takes only a part."""
        access, run = self.access, self.rw.run
        if run.known_shardings is None and run.obstacle():
            return []
        sharding = self.rw.sharding(access.operand)
        return [
            dim
            for dim, axes in enumerate(sharding.dims if sharding else ())
            if axes
            and access.sizes[dim] < shape(access.operand)[dim]
            and dim not in access.batching_dims
        ]

    def run_time_starts(self) -> dict[int, Value]:
        """Build the run-time starts as scalars, in a type that also holds any static start."""
        access, rw, found = self.access, self.rw, {}
        for dim, component in self.run_time.items():
            at = [component * (d == access.vector_dim) for d in range(len(shape(access.indices)))]
            start = rw.reshape(rw.slice(access.indices, at, [n + 1 for n in at]), ())
            found[dim] = widened(rw, start)
        return found


_TOO_LONG = "it has too many indices to examine"
_TOO_MANY = f"the indices form more than {MOST_PIECES} runs"


def widened(builder: Builder, start: Value) -> Value:
    narrow = element_bytes(element_type(start)) < 4
    return builder.convert(start, scalar_type("i32")) if narrow else start


def read(builder: Builder, x: Value, window: StridedBox, run_time: dict[int, Value]) -> Value:
    """A window of `x`, moved by the run-time starts."""
    if run_time:
        starts = [run_time.get(dim, part[0]) for dim, part in enumerate(window)]
        x = builder.dynamic_slice(x, starts, [part[-1] + 1 - part[0] for part in window])
        window = tuple(range(0, n, part.step) for n, part in zip(shape(x), window, strict=True))
    return take(builder, x, window)


def rearrange(builder: Builder, x: Value, targets: dict[int, int], dims: Sequence[int]) -> Value:
    """Make dimension `d` of `x` dimension `targets[d]` of `dims`. The others have extent 1."""
    old: Shape = shape(x)
    long = [dim for dim, extent in enumerate(old) if extent > 1]
    order = list(range(len(old)))
    for place, dim in zip(long, sorted(long, key=targets.__getitem__), strict=True):
        order[place] = dim
    filled = {targets[dim] for dim in long}
    x = builder.transpose(x, order)
    x = builder.reshape(x, [n if dim in filled else 1 for dim, n in enumerate(dims)])
    return builder.broadcast(x, dims, range(len(dims)))

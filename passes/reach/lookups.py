"""A gather or scatter as a long list of entries, each of which names rows of a sharded array.

In `u[cells]`, with three nodes for each cell of a mesh, the entries are the cells.
"""

import functools
import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from shardwright.analysis.carries import carry_of
from shardwright.analysis.integer_contents import compact
from shardwright.analysis.integers import Integers
from shardwright.errors import Decline, require
from shardwright.geometry.ghost_rows import NO_ROW, Ghosts, dealt
from shardwright.geometry.row_tables import Table
from shardwright.ir.entry import stated_contents
from shardwright.ir.indexed_access import SCATTER, IndexedAccess, indexed_access, overwrites
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import body, captured_values, literal, producer
from shardwright.ir.sharding import Axes, Sharding, overlap, shard_count
from shardwright.ir.types import Shape, element_type, rank, shape
from shardwright.ops.choices import is_generated
from shardwright.ops.fixed_gather import known_rows
from shardwright.ops.rule import axes_of
from shardwright.rewrite.known_integers import integers
from shardwright.rewrite.reach import require_far
from shardwright.rewrite.rewriter import Rewriter
from shardwright.rewrite.sharded import require_sharded
from shardwright.spmd.bits import require_bits

UNKNOWN = "its indices are not known"
_LONGEST_SEARCH, _MOST_PARTS = 64, 8
_OTHERWISE = "its entries are split in another way"
_NO_ROWS = "it does not take single rows of neighbouring sharded dimensions"


@dataclass(frozen=True)
class Lookup:
    op: Op
    access: IndexedAccess
    grid: Sharding
    """Of the array that is indexed."""
    dims: range
    """The sharded dimensions that the entries point into. Together they count as one, whose rows
    are numbered block by block."""
    carrier: int
    """The dimension of the indices that runs through the entries."""
    is_split: bool
    """Whether each device has only a block of the entries."""
    is_new: bool
    """Whether only its updates give a scatter's result a sharding."""
    integers: Integers

    @property
    def dim(self) -> int:
        return self.dims[0]

    @property
    def axes(self) -> Axes:
        return axes_of(self.grid, self.dims)

    @property
    def extent(self) -> int:
        return self.merged(shape(self.access.operand))[self.dim]

    @property
    def block(self) -> int:
        return self.block_shape[self.dim]

    @property
    def block_shape(self) -> Shape:
        return self.merged(self.grid.local_shape(shape(self.access.operand)))

    def merged(self, extents: Shape) -> Shape:
        start, stop = self.dims.start, self.dims.stop
        return (*extents[:start], math.prod(extents[start:stop]), *extents[stop:])

    @property
    def data(self) -> Value:
        return self.op.result if self.access.clamps else self.op.operands[2]

    @property
    def data_dim(self) -> int:
        return self.access.batch_dims[self.carrier]

    @property
    def count(self) -> int:
        """How many rows it names, with repeats."""
        return math.prod(self.access.data_shape[to] for to in self.access.batch_dims.values())

    @property
    def split_data(self) -> Sharding:
        """The sharding of the data, once each device has a block of the entries."""
        dims = {to: self.grid.dims[dim] for dim, to in self.access.window_dims.items()}
        dims[self.data_dim] = self.axes
        return self.grid.with_dims(dims.get(to, ()) for to in range(rank(self.data)))

    @property
    def split_indices(self) -> Sharding:
        dims = range(rank(self.access.indices))
        return self.grid.with_dims(self.axes if dim == self.carrier else () for dim in dims)

    def is_like(self, other: "Lookup") -> bool:
        return (self.grid, self.dims) == (other.grid, other.dims)

    @functools.cached_property
    def _starts(self) -> Table | None:
        """The index vectors, with the entries first and the components last."""
        access = self.access
        try:
            table = known_rows(access, self.integers).reshape(shape(access.indices))
        except Decline:
            return None
        if access.vector_dim is None:
            return np.moveaxis(table, self.carrier, 0)[..., None]
        return np.moveaxis(table, (self.carrier, access.vector_dim), (0, -1))

    @property
    def is_known(self) -> bool:
        return self._starts is not None

    @functools.cached_property
    def rows(self) -> Table:
        """The rows that each entry names. A scatter drops those out of bounds."""
        starts, whole = require(self._starts, UNKNOWN), shape(self.access.operand)
        owner = place = np.zeros((), np.int64)
        is_inside, blocks = np.ones((), bool), self.grid.local_shape(whole)
        for dim in self.dims:
            index = starts[..., self.access.indexed_dims.index(dim)]
            clamped = index.clip(0, whole[dim] - 1)
            is_inside = is_inside & (self.access.clamps or clamped == index)
            shard, offset = np.divmod(clamped, blocks[dim])
            owner = owner * shard_count(self.grid.dims[dim]) + shard
            place = place * blocks[dim] + offset
        return np.where(is_inside, owner * self.block + place, NO_ROW)

    def dealt_rows(self, order: Table | slice = slice(None)) -> Table:
        return dealt(self.rows[order], shard_count(self.axes))

    def ghosts(self, order: Table | slice = slice(None)) -> Ghosts:
        return Ghosts.of(self.dealt_rows(order), self.block)

    def on_blocks(self, operand: Value, indices: Value) -> IndexedAccess:
        """For one device's entries, and an `operand` of merged rows."""
        access, gone = self.access, self.dims[1:]

        def moved(dim: int) -> int:
            return dim - len(gone) * (dim > self.dim)

        return replace(
            access,
            operand=operand,
            indices=indices,
            data_shape=self.split_data.local_shape(access.data_shape),
            sizes=self.merged(self.grid.local_shape(access.sizes)),
            indexed_dims=tuple(moved(dim) for dim in access.indexed_dims if dim not in gone),
            window_dims={moved(dim): to for dim, to in access.window_dims.items()},
        )

    def local_starts(self, rows: Table) -> Table:
        """For each device, the indices for `on_blocks`, with `rows` in place of the global ones."""
        access, longest = self.access, max(shape(self.access.operand))
        table = dealt(require(self._starts, UNKNOWN).clip(-longest, longest), len(rows))
        table[..., access.indexed_dims.index(self.dim)] = rows
        table = table[..., [dim not in self.dims[1:] for dim in access.indexed_dims]]
        if access.vector_dim is None:
            return np.moveaxis(table[..., 0], 1, self.carrier + 1)
        return np.moveaxis(table, (1, -1), (self.carrier + 1, access.vector_dim + 1))


def lookup_of(op: Op, rw: Rewriter, updates: Sharding | None = None) -> Lookup:
    """Declines unless `op` names many rows, and its entries are unsplit or split as those are.

    `updates` is the sharding that those of a scatter are about to get.
    """
    require(len(op.results) == 1, "it has several results")
    access = indexed_access(op)
    whole, data = shape(access.operand), op.result if access.clamps else op.operands[2]
    singles = [dim for dim in access.indexed_dims if access.sizes[dim] == 1 < whole[dim]]
    require(bool(singles and access.batch_dims) and not access.batching_dims, _NO_ROWS)
    require(math.prod(whole[dim] for dim in singles) < 1 << 30, "its operand is too long")
    if updates is None:
        grid = require_sharded(rw, op, access.operand, *[op.result, data] * (not access.clamps))
    else:
        grid = rw.sharding(op.result) or rw.sharding(access.operand) or updates
    require_bits(element_type(data))
    lying = found.dims if (found := updates or rw.sharding(data)) else ((),) * rank(data)
    split = [dim for dim, to in access.batch_dims.items() if lying[to]]
    carrier = max(split or access.batch_dims, key=shape(access.indices).__getitem__)
    along, own = access.batch_dims[carrier], rw.sharding(op.result)
    is_new = not access.clamps and not any(
        each and each.dims[dim] for each in (rw.sharding(access.operand), own) for dim in singles
    )
    if is_new:
        dims = {dim: lying[to] for dim, to in access.window_dims.items()}
        dims[max(singles, key=whole.__getitem__)] = lying[along]
        grid = grid.with_dims(dims.get(dim, ()) for dim in range(len(whole)))
        require(not own or own.covers(grid), _OTHERWISE)
    require(not (access.clamps and is_generated(access.operand)), "each device can make the rows")
    lookup = Lookup(
        op, access, grid, _cut(access, grid), carrier, bool(split), is_new, integers(rw)
    )
    elsewhere = tuple(axis for to, axes in enumerate(lying) if to != along for axis in axes)
    require(split in ([], [carrier]) and lying[along] in ((), lookup.axes), _OTHERWISE)
    require(not overlap(lookup.axes, elsewhere), _OTHERWISE)
    is_long = shape(access.indices)[carrier] >= shard_count(lookup.axes)
    require(is_long and lookup.count > lookup.block, "it has few entries")
    return lookup


def split_scatter(op: Op, rw: Rewriter) -> Lookup:
    """Declines unless each device can scatter its own updates in a manual region."""
    lookup = lookup_of(op, rw)
    require(lookup.is_split, "every device has all the updates")
    require(not captured_values(op), "its body uses values from outside")
    return lookup


def sets_once(op: Op, rw: Rewriter) -> bool:
    """Whether `op` is a scatter that sets known elements, none of them twice."""
    if op.name != SCATTER or len(op.results) != 1 or len((block := body(op)).operations) != 1:
        return False
    access, known = indexed_access(op), integers(rw)
    is_plain = element_type(block.arguments[1]) == element_type(op.result)
    if not is_plain or not overwrites(op) or access.batching_dims:
        return False
    extents = [shape(access.operand)[dim] for dim in access.indexed_dims]
    are_points = extents and all(access.sizes[dim] == 1 for dim in access.indexed_dims)
    if not are_points or known.array(access.indices) is None:
        return False
    table = known_rows(access, known).reshape(shape(access.indices))
    vectors = table if access.vector_dim is None else np.moveaxis(table, access.vector_dim, -1)
    vectors = vectors.reshape(-1, len(extents))
    inside = vectors[((vectors >= 0) & (vectors < extents)).all(1)]
    return bool(np.diff(np.sort(np.ravel_multi_index(tuple(inside.T), extents))).all())


def require_no_halo(lookup: Lookup, ghosts: int, rw: Rewriter) -> None:
    """Decline where a halo does better than so many ghosts.

    With computed indices, it needs no tables. With a grid of indices, it may follow other
    dimensions than the ghosts do, and so be smaller.
    """
    access, devices = lookup.access, shard_count(lookup.axes)
    if not is_listed(lookup):
        require_far(lookup.op, rw)
    elif sum(shape(access.indices)[dim] >= devices for dim in access.batch_dims) > 1:
        require_far(lookup.op, rw, below=ghosts * math.prod(shape(access.operand)) // lookup.extent)


def is_listed(lookup: Lookup) -> bool:
    """Whether the indices are made from a constant with something for each entry."""
    found, length = [lookup.access.indices], shape(lookup.access.indices)[lookup.carrier]
    for value in itertools.islice(found, _LONGEST_SEARCH):
        if (op := producer(value)) is not None:
            found += [x for x in op.operands if x not in found]
        elif (carry := carry_of(value)) is not None:
            found.append(carry.initial)
        table = literal(value) if op else stated_contents(value)
        if table is not None and _MOST_PARTS * compact(table).size >= max(length, 2 * _MOST_PARTS):
            return True
    return False


def _cut(access: IndexedAccess, grid: Sharding) -> range:
    """The sharded dimensions that are indexed. The windows take the others whole."""
    sharded, whole = [dim for dim, axes in enumerate(grid.dims) if axes], shape(access.operand)
    cut = [dim for dim in sharded if dim in access.indexed_dims and dim not in access.window_dims]
    require(bool(cut) and cut[-1] - cut[0] < len(cut), _NO_ROWS)
    for dim in (dim for dim in sharded if dim not in cut):
        is_whole = dim in access.window_dims and access.sizes[dim] == whole[dim]
        require(is_whole and dim not in access.indexed_dims, _NO_ROWS)
    return range(cut[0], cut[-1] + 1)

"""Sorting tokens by their expert on each device, where the program then undoes the sort."""

import dataclasses

from shardwright.analysis.integers import Integers
from shardwright.errors import require
from shardwright.ir.builder import i64
from shardwright.ir.indexed_access import (
    GATHER,
    SCATTER,
    build_access,
    forget_index_promises,
    indexed_access,
)
from shardwright.ir.manual import manual_region
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import is_used, operations, producer
from shardwright.ir.sharding import (
    Axes,
    Mesh,
    Sharding,
    are_whole,
    replicated,
    shard_count,
    split_along,
)
from shardwright.ir.types import element_type, integer_range, rank, shape, tensor
from shardwright.passes.regroup.sorted_groups import GroupMask
from shardwright.passes.regroup.sorted_rows import SORT, SortedRows, ragged_numbers
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.rewrite.sharded import require_sharded
from shardwright.spmd.index_expr import IndexExpr, clamped, index_type


@pattern("sort_own_rows", SORT, group="sw-regroup")
def sort_own_rows(op: Op, rw: Rewriter) -> None:
    """Have each device sort only its own rows, if the order is undone before anything shows it.

    The groups of a `ragged_dot` become those of the device's own rows.

    Before: `ragged_dot(x[order], w, bincount(keys))[argsort(order)]`, for `order = argsort(keys)`

    After: the same on each device's blocks of `x` and `keys`
    """
    _localize(op, rw, exact=True)


@pattern("sort_own_summed_rows", SORT, group="sw-regroup", exact=False, benefit=2)
def sort_own_summed_rows(op: Op, rw: Rewriter) -> None:
    """Also sort locally where the sorted rows are summed, as they are for the experts' gradient.

    Before: `x[order].T @ dy[order]` for each group, which gathers every token

    After: the sum of that product over the devices
    """
    _localize(op, rw, exact=False)


def _localize(op: Op, rw: Rewriter, exact: bool) -> None:
    require(rank(op.operands[0]) == 1, "it does not sort one list")
    counters = (result for x, result in zip(op.operands, op.results, strict=True) if _is_known(x))
    require(any(map(is_used, counters)), "it is no argsort")
    sharding = require_sharded(rw, op, op.operands[0], what="list")
    require(sharding.divides(shape(op.operands[0])), "the list is split unevenly")
    rows = SortedRows(op, shard_count(sharding.axes))
    require(not (exact and rows.rounds), "it would reorder a floating-point sum")
    require(len(rows.local) > 1, "it reorders no sharded rows")
    is_whole = are_whole(sharding.axes)
    require(is_whole or not rows.ragged, "the list is split by a part of an axis")
    _Blocks(rw, rows, sharding.mesh, sharding.axes).rewrite()


def _is_known(value: Value) -> bool:
    return Integers().array(value) is not None


@dataclasses.dataclass
class _Blocks:
    """A dimension is unfolded into devices and their rows, and the devices become a batch.

    Shapes and row numbers stay global, so the work between the sort and its inverse is untouched.
    """

    rw: Rewriter
    rows: SortedRows
    mesh: Mesh
    axes: Axes

    def rewrite(self) -> None:
        rw, rows = self.rw, self.rows
        for op in rows.followers:
            if op.name in (GATHER, SCATTER):
                forget_index_promises(op)
            elif op.name == "stablehlo.dot_general":
                self._pin_rows(op)
        self._keys, masks = rows.sort.results[0], []
        for op in [*rows.followers, *rows.ragged, *rows.local]:
            for index, x in enumerate(op.operands):
                if x in rows.masks:
                    rw.move_before(op)
                    op.operands[index] = self._mask(rows.masks[x])
                    masks.append(x)
        changed = {*rows.local, *rows.ragged}
        made = []
        for op in [op for op in operations(rows.sort.block) if op in changed]:
            rw.move_before(op)
            build = (
                self._sort
                if op.name == SORT
                else self._access
                if op in rows.local
                else self._ragged
            )
            for old, new in zip(op.results, build(op), strict=True):
                rw.replace_uses(old, new)
                self._keys = new if old == self._keys else self._keys
            made.append(op)
        rw.erase_if_dead([*filter(None, map(producer, masks)), *made])

    def _pin_rows(self, product: Op) -> None:
        """Shardy might split a product as FSDP splits its weights, and gather the rows."""
        self.rw.move_before(product)
        for index, x in enumerate(product.operands):
            if (dim := self.rows.sorted.get(x)) is not None:
                wanted = self._along(rank(x), dim)
                product.operands[index] = self.rw.constrain(x, wanted, closed=False)

    def _unfold(self, x: Value, dim: int) -> Value:
        dims, count = shape(x), self.rows.devices
        x = self.rw.reshape(x, (*dims[:dim], count, dims[dim] // count, *dims[dim + 1 :]))
        return self.rw.constrain(x, self._along(rank(x), dim), closed=False)

    def _along(self, dims: int, dim: int) -> Sharding:
        return split_along(self.mesh, dims, dim, self.axes)

    def _sort(self, op: Op) -> list[Value]:
        operands = [self._unfold(x, 0) for x in op.operands]
        copy = self.rw.clone_like(op, operands, list(map(shape, operands)))
        copy.attributes["dimension"] = i64(1)
        return [self.rw.reshape(result, (self.rows.count,)) for result in copy.results]

    def _access(self, op: Op) -> list[Value]:
        rw, old = self.rw, indexed_access(op)
        [dim], data_dim, count = old.indexed_dims, old.batch_dims[0], self.rows.devices
        x, indices = self._unfold(old.operand, dim), self._unfold(old.indices, 0)
        indices = rw.convert(indices, element := index_type(shape(old.operand)))
        first = IndexExpr(rw, rw.iota(shape(indices), 0, element)) * shape(x)[dim + 1]
        data = old.data_shape

        def moved(dims: dict[int, int], split: int) -> dict[int, int]:
            return {a + (a >= split): b + (b >= data_dim) for a, b in dims.items()}

        access = dataclasses.replace(
            old,
            operand=x,
            indices=(IndexExpr(rw, indices) - first).value,
            data_shape=(*data[:data_dim], count, data[data_dim] // count, *data[data_dim + 1 :]),
            sizes=(*old.sizes[:dim], 1, *old.sizes[dim:]),
            vector_dim=None if old.vector_dim is None else old.vector_dim + 1,
            indexed_dims=(dim + 1,),
            batch_dims={0: data_dim} | moved(old.batch_dims, 0),
            window_dims=moved(old.window_dims, dim),
            batching_dims={dim: data_dim},
        )
        updates = None if old.clamps else self._unfold(op.operands[2], data_dim)
        copy = build_access(rw, op, access)
        if updates is not None:
            copy.operands[2] = updates
        return [rw.reshape(copy.result, shape(op.result))]

    def _groups(self, sizes: Value) -> Value:
        """The group of each sorted row. A row that is in none gets the number of groups."""
        most = min(shape(sizes)[0], integer_range(element_type(self._keys))[-1])
        return clamped(self.rw, self._keys, 0, most, index_type(shape(sizes))).value

    def _mask(self, mask: GroupMask) -> Value:
        rw, dims, groups = self.rw, shape(mask.value), self._groups(mask.sizes)
        numbers = rw.iota(dims, mask.group_dim, element_type(groups))
        return rw.compare("EQ", rw.broadcast(groups, dims, [mask.row_dim]), numbers)

    def _ragged(self, op: Op) -> list[Value]:
        """XLA cannot split the rows of a ragged product, so it runs in a manual region."""
        rw, (lhs, rhs, sizes), numbers = self.rw, op.operands, ragged_numbers(op)
        [dim], summed = numbers.lhs_ragged_dimensions, list(numbers.lhs_contracting_dimensions)
        element, whole = element_type(op.result), shape(op.result)
        stack = (self.rows.devices,) if dim in summed else ()
        if stack:
            other = self._along(rank(rhs), numbers.rhs_contracting_dimensions[summed.index(dim)])
            result_dim = 0
        else:
            other = replicated(self.mesh, rank(rhs))
            result_dim = dim - sum(each < dim for each in summed)
        result = self._along(len(stack + whole), result_dim)

        def multiply(blocks: list[Value]) -> list[Value]:
            *operands, groups = blocks
            grid, count = (*shape(sizes), *shape(groups)), element_type(sizes)
            numbers = rw.iota(grid, 0, element_type(groups))
            ones = rw.convert(rw.compare("EQ", rw.broadcast(groups, grid, [1]), numbers), count)
            own = rw.reduce("add", ones, rw.constant(0, count), [1])
            block = result.local_shape(stack + whole)
            return [
                rw.reshape(rw.clone_like(op, [*operands, own], [block[len(stack) :]]).result, block)
            ]

        inputs = [
            (lhs, self._along(rank(lhs), dim)),
            (rhs, other),
            (self._groups(sizes), self._along(1, 0)),
        ]
        manual = tuple(axis for axis in self.mesh.axes if axis in self.axes or axis.size == 1)
        [made] = manual_region(
            rw, inputs, [(tensor(stack + whole, element), result)], multiply, manual
        )
        return [rw.reduce("add", made, rw.constant(0, element), [0]) if stack else made]

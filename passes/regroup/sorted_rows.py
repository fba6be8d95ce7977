"""Proving that a program would give the same results with any other order of its sorted rows.

After `order = argsort(keys)`, a value is *sorted* if its row `i` is a function of `order[i]`, and
a *place* if its element `j` is a function of where row `j` went, as `argsort(order)` is. Rows may
leave the sorted order only through a place, or into a sum or a maximum.

Where such a function depends on no input, it is evaluated with `arange` for `order`. That shows
`x[order // 2]` to read a device's own rows of `x`, once each device sorts only its own keys.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardwright.analysis.arithmetic import Array
from shardwright.analysis.carries import unconstrained
from shardwright.analysis.integer_contents import Contents
from shardwright.analysis.integers import Integers
from shardwright.errors import require
from shardwright.ir.indexed_access import GATHER, SCATTER, IndexedAccess, indexed_access, overwrites
from shardwright.ir.mlir import Op, Value, chlo
from shardwright.ir.ops import (
    CONSTRAINTS,
    ELEMENTWISE,
    body,
    comparison,
    ints_attr,
    operations,
    producer,
    terminator,
    use_sites,
)
from shardwright.ir.types import element_type, is_bool, is_integer, rank, shape
from shardwright.ops.any_order import orderless_factor, repeats_along, rounds_by_order
from shardwright.passes.regroup.sorted_groups import GroupMask, counts_keys, group_mask
from shardwright.spmd.monoid import SUM, monoid_of
from shardwright.spmd.split_reductions import parts_may_overflow

SORT = "stablehlo.sort"
RAGGED_DOT = "chlo.ragged_dot"
_KEEP_PLACES = ELEMENTWISE | {
    *CONSTRAINTS,
    *(f"stablehlo.{n}" for n in ("broadcast_in_dim", "reduce", "reshape")),
}
_NEVER_FOLLOWED = ("stablehlo.custom_call", "stablehlo.convolution")


class SortedRows:
    """Raises `Decline` if the order may show. Each of `devices` is to sort one block."""

    def __init__(self, sort: Op, devices: int) -> None:
        self.sort, self.devices, self.count = sort, devices, shape(sort.operands[0])[0]
        self.sorted: dict[Value, int] = dict.fromkeys(sort.results, 0)
        """With the dimension that runs through the rows."""
        self.places: set[Value] = set()
        self.local: dict[Op, None] = {sort: None}
        """The sorts, gathers and scatters that stay within blocks."""
        self.followers: list[Op] = []
        """The operations that work on sorted rows as they are."""
        self.masks: dict[Value, GroupMask] = {}
        self.ragged: list[Op] = []
        self.rounds = False
        """Whether a floating-point sum gets its terms in another order."""
        self._uniform: set[Value] = set()
        self._tables: dict[Value, Any] = {}
        for operand, result in zip(sort.operands, sort.results, strict=True):
            if (table := Integers().array(operand)) is not None:
                self._assume(result, table)
        self._reached = {user for result in sort.results for user, _ in self._uses(result)}
        for op in operations(sort.block):
            if op in self._reached:
                self._visit(op)
                tracked = (x for x in op.results if x in self.sorted or x in self.places)
                self._reached.update(user for x in tracked for user, _ in self._uses(x))

    def _uses(self, value: Value) -> Iterator[tuple[Op, int]]:
        for user, index in use_sites(value):
            require(user.block == self.sort.block, "a loop or a branch reads the sorted rows")
            yield user, index

    def _assume(self, value: Value, table: Array) -> None:
        self._tables[value] = {None: Contents(table.shape, table)}

    def _table(self, value: Value) -> Array | None:
        """What `value` would be if the sort moved nothing."""
        return Integers(self._tables).array(value)

    def _counts_rows(self, value: Value) -> bool:
        table = self._table(value)
        return table is not None and np.array_equal(table.ravel(), np.arange(self.count))

    def _is_arange(self, value: Value) -> bool:
        """Whatever the order."""
        table = Integers().array(value)
        return table is not None and np.array_equal(table, np.arange(self.count))

    def _add_places(self, value: Value) -> None:
        self.places.add(value)
        self._assume(value, np.arange(self.count))

    def _visit(self, op: Op) -> None:
        if op.name == SORT and rank(op.operands[0]) == 1:
            self._inverse(op)
        elif op.name in (GATHER, SCATTER) and self._is_local_access(op):
            self.local[op] = None
        elif any(x in self.places for x in op.operands):
            self._derive_places(op)
        elif op.name == RAGGED_DOT:
            self._ragged_dot(op)
        else:
            self._follow(op)

    def _inverse(self, op: Op) -> None:
        keys = op.operands[0]
        is_inverse = keys in self.sorted and self._counts_rows(keys) and sorts_ascending(op)
        require(is_inverse, "the sorted rows are sorted again")
        for operand, result in zip(op.operands, op.results, strict=True):
            if operand not in self.sorted:
                require(self._is_arange(operand), "the order is applied to other rows")
                self._add_places(result)
        self.local[op] = None

    def _derive_places(self, op: Op) -> None:
        """Wrapping negative indices and testing bounds are steps of this kind."""
        reason = "it uses the places of the sorted rows as numbers"
        require(op.name in _KEEP_PLACES and len(op.results) == 1, reason)
        arrays = [x for x in op.operands if rank(x)]
        others = (x for x in arrays if x not in self.places and x not in self._uniform)
        require(all(repeats_along(x, dim) for x in others for dim in range(rank(x))), reason)
        table = require(self._table(op.result), reason)
        if table.min() != table.max():
            placed = list(ints_attr(op, "broadcast_dimensions", ()))
            require(table.size == self.count and placed == sorted(placed), reason)
            self.places.add(op.result)
        else:  # it is the same for every place, provided that it saw each on its own
            require(op.name != "stablehlo.reduce" or table.size == self.count, reason)
            self._uniform.add(op.result)

    def _is_local_access(self, op: Op) -> bool:
        access = indexed_access(op)
        if len(op.results) != 1 or not _takes_rows(access, self.count, self.devices):
            return False
        x, indices, [dim] = access.operand, access.indices, access.indexed_dims
        data_dim = access.batch_dims[0]
        if indices in self.places:
            if not self._counts_rows(indices) or shape(x)[dim] != self.count:
                return False
            if access.clamps:
                return self.sorted.get(x) == dim
            # The gradient of unsorting: each row of the result gets one update.
            updates = op.operands[2]
            if not self._is_blank(x, dim) or self._is_tracked(updates):
                return False
            self.sorted[op.result] = dim
            return True
        if self.sorted.get(indices) != 0 or shape(indices)[0] != self.count or self._is_tracked(x):
            return False
        rows, table = shape(x)[dim], self._table(indices)
        if table is None or rows % self.devices:
            return False
        owners = np.arange(self.count) // (self.count // self.devices)
        if not np.array_equal(table.ravel().astype(np.int64) // (rows // self.devices), owners):
            return False
        if access.clamps:
            self.sorted[op.result] = data_dim
            return True
        is_unique = np.diff(np.sort(table, None)).all()  # `unique` hashes, 20 times as slowly
        return self._scatters_back(op, data_dim, bool(is_unique))

    def _scatters_back(self, op: Op, data_dim: int, is_unique: bool) -> bool:
        x, indices, updates = op.operands
        if not self._is_tracked(updates) and rank(x) == 1 and self._is_arange(updates):
            sets = overwrites(op)
            if sets and self._counts_rows(indices) and shape(x) == (self.count,):
                self._add_places(op.result)
                return True
        if not self._is_in_order(updates, data_dim):
            return False
        if not is_unique:
            monoid, element = monoid_of(body(op)), element_type(op.result)
            if monoid is None or parts_may_overflow(monoid, element):
                return False
            self.rounds |= not monoid.is_exact(element)
        return True

    def _is_tracked(self, value: Value) -> bool:
        return value in self.sorted or value in self.places

    def _is_blank(self, value: Value, dim: int) -> bool:
        return not self._is_tracked(value) and repeats_along(value, dim)

    def _is_in_order(self, value: Value, dim: int) -> bool:
        """Whether the rows of `value` along `dim` will move with the sorted ones."""
        if self.sorted.get(value) == dim or self._is_blank(value, dim):
            return True
        mask = group_mask(value)
        if mask is None or mask.row_dim != dim:
            return False
        self._require_groups(mask.sizes)
        self.masks[value] = mask
        return True

    def _require_groups(self, sizes: Value) -> None:
        keys, sorted_keys = self.sort.operands[0], self.sort.results[0]
        is_counted = sorts_ascending(self.sort) and counts_keys(sizes, keys, sorted_keys)
        require(is_counted, "the sizes of the groups are not known to be `bincount` of the keys")

    def _follow(self, op: Op) -> None:
        index, dim = next(
            (i, self.sorted[x]) for i, x in enumerate(op.operands) if x in self.sorted
        )
        reason = f"a {op.name} depends on the order of the sorted rows"
        factor = None if op.name in _NEVER_FOLLOWED else orderless_factor(op, index, dim)
        factor = require(factor, reason)
        for x, at in zip(op.operands, factor.operands, strict=True):
            require(x not in self.sorted if at is None else self._is_in_order(x, at), reason)
        pairs = zip(op.results, factor.results, strict=True)
        self.sorted.update((x, at) for x, at in pairs if at is not None)
        self.rounds |= rounds_by_order(op, factor)
        self.followers.append(op)

    def _ragged_dot(self, op: Op) -> None:
        (lhs, rhs, sizes), reason = op.operands, "a ragged product has other rows or batches"
        numbers = ragged_numbers(op)
        [dim], summed = numbers.lhs_ragged_dimensions, list(numbers.lhs_contracting_dimensions)
        is_plain = rank(sizes) == 1 and not numbers.lhs_batching_dimensions
        require(is_plain and self._is_in_order(lhs, dim), reason)
        if dim in summed:
            require(
                self._is_in_order(rhs, numbers.rhs_contracting_dimensions[summed.index(dim)]),
                reason,
            )
            self.rounds |= not is_integer(element_type(op.result))
            require(not parts_may_overflow(SUM, element_type(op.result)), "a part could overflow")
        else:
            require(not self._is_tracked(rhs), reason)
            self.sorted[op.result] = dim - sum(each < dim for each in summed)
        self._require_groups(sizes)
        self.ragged.append(op)


def ragged_numbers(op: Op) -> Any:
    return chlo.RaggedDotDimensionNumbers(op.attributes["ragged_dot_dimension_numbers"])


def sorts_ascending(op: Op) -> bool:
    """By its first operand, of integers."""
    block = body(op)
    test = producer(unconstrained(terminator(block).operands[0]), "stablehlo.compare")
    if test is None or not is_integer(element := element_type(op.operands[0])) or is_bool(element):
        return False
    return comparison(test) == "LT" and list(test.operands) == list(block.arguments)[:2]


def _takes_rows(access: IndexedAccess, count: int, devices: int) -> bool:
    """Whether `count` indices each name one row, and their first dimension splits into blocks."""
    if len(access.indexed_dims) != 1 or access.batching_dims or 0 not in access.batch_dims:
        return False
    dims = shape(access.indices)
    is_row = access.indexed_dims[0] not in access.window_dims
    return is_row and math.prod(dims) == count and dims[0] % devices == 0

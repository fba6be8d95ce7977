"""Following the entries of a gather through the work that treats each entry alone.

In `u.at[left].add(w * (u[right] - u[left]))`, the values that hold entries are the two gathers,
their difference and the product. The weights and the three lists of indices are the inputs.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

from shardwright.analysis.carries import carry_at, initial_if_invariant
from shardwright.analysis.forward_slice import is_returned_whole
from shardwright.errors import Decline, require
from shardwright.ir.indexed_access import GATHER, INDEXING
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import is_pure, producer, use_sites
from shardwright.ir.sharding import overlap, replicated
from shardwright.ir.types import is_static_tensor, rank, shape
from shardwright.ops.any_order import overflows_by_order
from shardwright.ops.factors import PARALLEL, Factor
from shardwright.ops.registry import factor_through, known_factors, separable_factors
from shardwright.passes.reach.lookups import Lookup, lookup_of, sets_once
from shardwright.rewrite.rewriter import Rewriter


class Input(NamedTuple):
    """An operand that has something for each entry, and is not made from a gather's result."""

    op: Op
    place: int
    dim: int


class Entries:
    """Declines if the work needs the mesh axes of the gathered array for something else."""

    def __init__(self, first: Lookup, rw: Rewriter) -> None:
        self._rw, self._axes, self._mesh = rw, first.axes, first.grid.mesh
        self.count = first.access.data_shape[first.data_dim]
        """After a reshape, a dimension may hold several items of each entry, side by side."""
        self.lookups: dict[Op, Lookup] = {}
        self.is_closed = True
        """Whether all entries end in scatters, in reductions or in `returned`."""
        self.returned: list[Value] = []
        self.factors: dict[Op, Factor] = {}
        self.dims: dict[Value, int] = {}
        """The values that hold entries, and the dimension in which each does."""
        self._searched: set[tuple[Value, int]] = set()
        self._pending: list[tuple[Value, int]] = []
        self._follow(first.op, factor_through(first.op, 1, first.carrier))
        while self._pending:
            self._spread(*self._pending.pop())

    @property
    def inputs(self) -> list[Input]:
        return [
            Input(op, place, dim)
            for op, factor in self.factors.items()
            for place, dim in enumerate(factor.operands)
            if dim is not None and op.operands[place] not in self.dims
        ]

    def _spread(self, value: Value, dim: int) -> None:
        if value in self.dims:
            self.is_closed &= self.dims[value] == dim
            return
        self.dims[value] = dim
        self._searched.add((value, dim))
        self._require_free(value, dim)
        for op, place in use_sites(value):
            if op.name == "stablehlo.while" and (carry := carry_at(op, place)).is_invariant:
                self._pending += [(x, dim) for x in (carry.tested, carry.current, carry.result)]
            elif op.name == "func.return":
                self.returned.append(value)
            elif place == 2 and sets_once(op, self._rw):
                self._follow(op, next((f for f in known_factors(op) if f.operands[2] == dim), None))
                self.is_closed &= op in self.lookups
            elif not _hands_on_unchanged(op, place):
                self._follow(op, factor_through(op, place, dim) if is_pure(op) else None)

    def _follow(self, op: Op, factor: Factor | None) -> None:
        if factor is None or overflows_by_order(op, factor) or self._rw.run.is_frozen(op):
            self.is_closed = False
        elif op in self.factors:
            self.is_closed &= self.factors[op] == factor
        else:
            self.factors[op], self.count = factor, math.gcd(self.count, factor.size)
            made = zip(op.results, factor.results, strict=True)
            self._pending += [(x, dim) for x, dim in made if dim is not None]
            if op.name in INDEXING and factor.operands[0] is None and self._is_lookup(op, factor):
                return
            for x, dim in zip(op.operands, factor.operands, strict=True):
                self._require_free(x, dim)
                if dim is not None:
                    self._find_gathers(x, dim)

    def _is_lookup(self, op: Op, factor: Factor) -> bool:
        updates, data, dim = None, op.operands[-1], factor.operands[-1]
        if op.name != GATHER and dim is not None:
            self._find_gathers(data, dim)
            lying = self._rw.sharding(data) or replicated(self._mesh, rank(data))
            updates = lying.with_axes({dim: self._axes})
        with contextlib.suppress(Decline):
            found = lookup_of(op, self._rw, updates)
            if found.axes == self._axes and found.carrier == factor.operands[1]:
                self.lookups[op] = found
        return op in self.lookups

    def _find_gathers(self, start: Value, dim: int | None) -> None:
        for op, factor in gathers_behind(start, dim, self._rw, self._searched):
            self._follow(op, factor)

    def _require_free(self, value: Value, dim: int | None) -> None:
        if is_static_tensor(value) and (found := self._rw.sharding(value)):
            if any(overlap(axes, self._axes) for at, axes in enumerate(found.dims) if at != dim):
                raise Decline("the work on its entries is sharded in another way")
            self.is_closed &= dim is None or not found.dims[dim]


def closed_entries(first: Lookup, rw: Rewriter, keeps_order: bool = False) -> Entries:
    """Declines unless every device has all the entries, and any may take any of them.

    In their own order, they may also make a result that can be sharded as the gathered array is.
    """
    require(not first.is_split, "its entries are sharded already")
    entries = Entries(first, rw)
    x = first.access.operand
    are_alike = (
        keeps_order and shape(y) == shape(x) and not is_returned_whole(y, x, rw.sharding)
        for y in entries.returned
    )
    require(
        entries.is_closed and all(are_alike), "its entries do not all end in scatters or reductions"
    )
    return entries


def gathers_behind(
    start: Value, at: int | None, rw: Rewriter, searched: set[tuple[Value, int]]
) -> Iterator[tuple[Op, Factor]]:
    """The gathers from sharded arrays whose entries run through dimension `at` of `start`."""
    pending = [(start, at)]
    while pending:
        value, dim = pending.pop()
        if dim is None or (value, dim) in searched:
            continue
        searched.add((value, dim))
        if (initial := initial_if_invariant(value)) is not None:
            pending.append((initial, dim))
        elif (factor := making_factor(value, dim)) is not None:
            op = value.owner.operation
            is_lookup = op.name == GATHER and factor.operands[0] is None
            if is_lookup and (found := rw.sharding(op.operands[0])) and found.axes:
                yield op, factor
            else:
                pending += zip(op.operands, factor.operands, strict=True)


def making_factor(value: Value, dim: int) -> Factor | None:
    """The factor along which the maker of `value` treats each index of `dim` alone."""
    if (op := producer(value)) is None or len(op.results) != 1 or not is_pure(op):
        return None
    parallel = (each for each in separable_factors(op) if each.kind is PARALLEL)
    return next((each for each in parallel if each.results == (dim,)), None)


def _hands_on_unchanged(op: Op, place: int) -> bool:
    if op.name != "stablehlo.return":
        return False
    loop = op.parent.operation
    return loop.name == "stablehlo.while" and carry_at(loop, place).is_invariant

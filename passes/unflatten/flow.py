"""Following one dimension through a program, up and down, as far as its operations allow.

A mark says which dimension of a value is followed, and in what form it is to be held. A link is one
operation that can work on that form. Where the links end, a value has to be converted.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Generic, Protocol, Self, TypeVar

from shardwright.analysis.carries import carry_of
from shardwright.analysis.spectra import Source, nearest_transform, transformed_dims
from shardwright.ir.mlir import Op, Value, ir
from shardwright.ir.ops import (
    CONSTRAINTS,
    ancestors,
    blocks_of,
    has_attr,
    producer,
    terminator,
    use_sites,
)
from shardwright.ir.sharding import shard_count
from shardwright.ir.types import element_type, rank, shape, size_in_bytes
from shardwright.ops.factors import PARALLEL, Factor
from shardwright.ops.registry import known_factors
from shardwright.passes.unflatten.parts import Parts, buried_parts
from shardwright.rewrite.rewriter import Rewriter, is_dead
from shardwright.spmd.bits import is_float8
from shardwright.spmd.collectives import reduced_as
from shardwright.spmd.repeats import Repeats
from shardwright.spmd.split_reductions import accumulates_narrowly, overflows_in_parts

WHILE = "stablehlo.while"
PASS_THROUGH = (WHILE, "stablehlo.optimization_barrier")
"""Each operand becomes one result."""
_CARRIERS = (*PASS_THROUGH, "stablehlo.case", "stablehlo.if")
Use = tuple[Op, int]


class _Mark(Protocol):
    @property
    def dim(self) -> int: ...

    def at(self, dim: int) -> Self:
        """The same form, for another dimension."""

    def holds(self, shards: int) -> bool:
        """Whether a dimension split in so many takes this form without any message."""


Mark = TypeVar("Mark", bound=_Mark)


@dataclass(frozen=True, kw_only=True, eq=False)
class Link(Generic[Mark]):
    op: Op
    slot: int | None = None
    """For a loop, branch or barrier: the one result that this link is about."""
    reads: Mapping[Use, Mark] = field(default_factory=dict)
    defines: Mapping[Value, Mark] = field(default_factory=dict)
    rewrite: Callable[[Rewriter], None] | None = None
    saves: int = 0
    """The size of the array that it then no longer moves. Negative for one that it newly moves."""
    rounds: bool = False
    """Whether it reorders floating-point arithmetic."""


Linker = Callable[[Op, int, Mark], Link[Mark] | None]
"""Gives the link of an operation, from a mark on one of its `values`, or None."""


def values(op: Op) -> list[Value]:
    """In the order of `Factor.dims`."""
    return [*op.operands, *op.results]


class Flow(Generic[Mark]):
    """All links that are connected to `first`. An operation keeps the first that reaches it."""

    def __init__(self, rw: Rewriter, first: Link[Mark], linker: Linker[Mark], exact: bool) -> None:
        self.links: list[Link[Mark]] = []
        self.reads: dict[Use, Mark] = {}
        self.held: dict[Value, Mark] = {}
        self._rw, self._linker, self._exact = rw, linker, exact
        self._linked: set[tuple[Op, int | None]] = set()
        self._add(first)
        for link in self.links:  # which grows
            for value, mark in link.defines.items():
                for user, index in use_sites(value):
                    self._follow_use(user, index, mark)
            for (user, index), mark in link.reads.items():
                self._follow_definition(user.operands[index], mark)

    def entries(self) -> Iterator[tuple[Use, Mark]]:
        """The operands that links want in another form than they are made in."""
        for (user, index), mark in self.reads.items():
            if self.held.get(user.operands[index]) != mark:
                yield (user, index), mark

    def exits(self) -> Iterator[tuple[Value, list[Use]]]:
        """The values that some users need as they were, with those uses."""
        for value in self.held:
            if uses := [use for use in use_sites(value) if use not in self.reads]:
                yield value, uses

    def gain(self, toll: float = 1) -> float:
        """Roughly the bytes that no longer move, less `toll` for each that is converted."""
        repeats, moved = Repeats(self._rw.run.machine), [value for value, _ in self.exits()]
        for (user, index), mark in self.entries():
            value = user.operands[index]
            if value in self.held or not (is_generated(value) or is_held(self._rw, value, mark)):
                moved.append(value)
        saved = sum(link.saves * repeats.of_block(link.op.block) for link in self.links)
        return saved - toll * sum(size_in_bytes(x) * repeats.of_value(x) for x in set(moved))

    def obstacle(self) -> str:
        """Names an operation at which the links end."""
        users = (uses[0][0].name for _, uses in self.exits())
        if (name := next(users, None)) is None:
            return "as much data would have to leave its flat form"
        return "it is returned flat" if name == "func.return" else f"{name} needs it flat"

    def _add(self, link: Link[Mark] | None) -> None:
        if link is None or (link.op, link.slot) in self._linked or (link.rounds and self._exact):
            return
        if any(use in self.reads for use in link.reads):
            return
        self._linked.add((link.op, link.slot))
        self.links.append(link)
        self.reads.update(link.reads)
        self.held.update(link.defines)

    def _follow_use(self, user: Op, index: int, mark: Mark) -> None:
        if (user, index) in self.reads:
            return
        if user.name == "stablehlo.return":
            self._carry(user.parent.operation, index, mark)
        elif user.name in PASS_THROUGH:
            self._carry(user, index, mark)
        else:
            self._link(user, index, mark)

    def _follow_definition(self, value: Value, mark: Mark) -> None:
        if value in self.held or is_generated(value):
            return
        if (op := producer(value)) is None:
            if (carry := carry_of(value)) is not None:
                self._carry(carry.result.owner.operation, carry.slot, mark)
        elif op.name in _CARRIERS:
            self._carry(op, ir.OpResult(value).result_number, mark)
        else:
            self._link(op, len(op.operands) + ir.OpResult(value).result_number, mark)

    def _link(self, op: Op, place: int, mark: Mark) -> None:
        if (op, None) not in self._linked and may_change(self._rw, op):
            self._add(self._linker(op, place, mark))

    def _carry(self, op: Op, slot: int, mark: Mark) -> None:
        if op.name not in _CARRIERS or not may_change(self._rw, op):
            return
        if is_float8(element_type(op.results[slot])):  # even with no trips, it would be cut
            return
        ends, made = list(map(terminator, blocks_of(op))), [op.results[slot]]
        if op.name in PASS_THROUGH:  # a loop's condition returns no carries
            ends, made = [op, *ends[1:]], made + [block.arguments[slot] for block in blocks_of(op)]
        uses = [(end, slot) for end in ends]
        reads, defines = dict.fromkeys(uses, mark), dict.fromkeys(made, mark)
        self._add(Link(op=op, slot=slot, reads=reads, defines=defines))


def may_change(rw: Rewriter, op: Op) -> bool:
    """A sharding that the program states is binding."""
    is_stated = op.name in CONSTRAINTS or any(
        has_attr(op, f"{d}.sharding") for d in ("sdy", "mhlo")
    )
    return not (is_stated or rw.run.is_frozen(op))


def is_held(rw: Rewriter, value: Value, mark: _Mark) -> bool:
    sharding = rw.sharding(value)
    axes = sharding.dims[mark.dim] if sharding and sharding.dims else ()
    return mark.holds(shard_count(axes))


def buried_in(rw: Rewriter, grid: Value, flat: Value) -> Iterator[Parts | None]:
    if (sharding := rw.sharding(grid)) is not None and sharding.axes and not sharding.unreduced:
        shards = list(map(shard_count, sharding.dims))
        spectrum = Source(grid, tuple(range(rank(grid))))
        found = nearest_transform(spectrum)
        count = len(transformed_dims(found[0])) if found and found[1] == spectrum.dims else 0
        if count > 1 and math.prod(shards[-count:]) > 1:
            shards[-1] = math.prod(shards[-count:])  # a spectrum comes to rest transposed
        yield from buried_parts(shape(grid), shards, shape(flat))


def is_generated(value: Value) -> bool:
    """An iota or a repeated scalar, which is made again in any form at no cost."""
    if (op := producer(value, "stablehlo.iota", "stablehlo.broadcast_in_dim")) is None:
        return False
    return op.name == "stablehlo.iota" or not rank(op.operands[0])


def factor_at(op: Op, place: int, dim: int) -> Factor | None:
    """The factor that is all of this dimension, and all of each other one that it runs through."""
    for factor in known_factors(op):
        if factor.dims[place] == dim:
            pairs = zip(values(op), factor.dims, strict=True)
            is_whole = all(at is None or shape(value)[at] == factor.size for value, at in pairs)
            return factor if is_whole else None
    return None


def is_separable(op: Op, factor: Factor) -> bool:
    """Whether `op` may take the indices of `factor` in any grouping, on any devices."""
    if factor.kind is PARALLEL or (monoid := factor.monoid) is None:
        return factor.kind is PARALLEL
    element = element_type(op.results[0])
    if len(op.results) != 1 or monoid.identity(element) is None:
        return False
    terms = op.operands[2 if op.name == "stablehlo.scatter" else 0]
    if len(op.regions) and element_type(terms) != element:
        return False
    is_narrow = overflows_in_parts(op, monoid) or accumulates_narrowly(op)
    return reduced_as(monoid, element) is not None and not is_narrow


def link_along(
    op: Op, factor: Factor, mark: Mark, rewrite: Callable[[Rewriter, list[Mark | None]], None]
) -> Link[Mark]:
    """Marks each dimension of `factor`. `rewrite` is given the marks of the `values`."""
    marks = [None if dim is None else mark.at(dim) for dim in factor.dims]
    count, monoid = len(op.operands), factor.monoid
    results = zip(op.results, marks[count:], strict=True)
    return Link(
        op=op,
        reads={(op, index): each for index, each in enumerate(marks[:count]) if each is not None},
        defines={result: each for result, each in results if each is not None},
        rewrite=lambda rw: rewrite(rw, marks),
        rounds=monoid is not None and not monoid.is_exact(element_type(op.results[0])),
    )


def move_to_definition(rw: Rewriter, value: Value, user: Op) -> None:
    """Build right after `value`, so that all its users can share what is built."""
    rw.move_to_definition(value)
    rw.location = user.location


def rewrite_links(rw: Rewriter, links: Iterable[Link[Mark]]) -> None:
    for link in links:
        if link.rewrite is not None:
            rw.move_before(link.op)
            link.rewrite(rw)


def finish(rw: Rewriter) -> None:
    """Erase what was replaced, which is no longer valid, and estimate the shardings of the rest."""
    dead = [op for op in rw.built if is_dead(op)]
    for op in sorted(dead, key=lambda op: -len(list(ancestors(op)))):  # a loop may go with them
        rw.erase(op)
    rw.estimate_shardings()


def redirect(op: Op, *results: Value) -> None:
    """Have the users of `op` read `results`. It is erased with the rest, once nothing is stale."""
    for old, new in zip(op.results, results, strict=True):
        old.replace_all_uses_with(new)

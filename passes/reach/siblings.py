"""Accesses that can share their messages: gathers from one array, and scatters that are summed."""

import functools
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from shardwright.errors import require
from shardwright.ir.indexed_access import GATHER, SCATTER
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import body, producer, users
from shardwright.ir.types import element_type, is_integer
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.monoid import SUM, Monoid, monoid_of
from shardwright.spmd.split_reductions import parts_may_overflow


class ScatterSum(NamedTuple):
    """In `x.at[i].add(a) + y.at[j].add(b)`, the addition is the root, and `x` and `y` are bases."""

    monoid: Monoid
    root: Op
    bases: list[Value]

    @property
    def keeps_signs(self) -> bool:
        """Whether adding 0.0 could turn a -0.0 that nothing is scattered onto into 0.0."""
        is_float_sum = self.monoid == SUM and not is_integer(element_type(self.root.result))
        return is_float_sum and not any(map(SUM.is_identity, self.bases))

    def identity(self, rw: Rewriter) -> Value:
        element = element_type(self.root.result)
        return rw.constant(-0.0, element) if self.keeps_signs else self.monoid.constant(rw, element)

    def replace(self, rw: Rewriter, total: Value) -> None:
        """`total` holds the updates of all the scatters."""
        terms = [base for base in self.bases if not self.monoid.is_identity(base)]
        combine = functools.partial(self.monoid.combine, rw)
        rw.replace(self.root, functools.reduce(combine, [*terms, total]))


def splittable_monoid(scatter: Op) -> Monoid:
    """Declines unless the updates may be combined in parts."""
    monoid = require(_monoid(scatter), "it does not combine its updates as a reduction does")
    element = element_type(scatter.result)
    require(monoid.identity(element) is not None, f"{element} has no identity")
    require(not parts_may_overflow(monoid, element), f"a part could overflow {element}")
    return monoid


def sum_around(
    first: Op, rw: Rewriter, found: Collection[Op], join: Callable[[Op], bool]
) -> ScatterSum:
    """The sum that `first` is a term of. `join` adds another scatter to `found`, if it can."""
    monoid = splittable_monoid(first)

    def absorbs(op: Op) -> bool:
        if op.block != first.block or rw.run.is_frozen(op):
            return False
        if op.name == SCATTER:
            return op in found or (_monoid(op) == monoid and join(op))
        return bool(op.name == monoid.op_name)

    root = first
    while len(later := users(root.result)) == 1:
        is_term = later[0].name != SCATTER or later[0].operands[0] == root.result
        if not is_term or not absorbs(later[0]):
            break
        root = later[0]
    # A part of the sum that has no scatter stays whole, and so keeps its order.
    tree = [root]
    for op in tree:
        makers = (producer(term) for term in _summands(op) if len(users(term)) == 1)
        tree += [inner for inner in makers if inner is not None and absorbs(inner)]
    bases: dict[Value, list[Value]] = {}
    for op in reversed(tree):
        if op in found or any(term in bases for term in op.operands):
            bases[op.result] = [x for term in _summands(op) for x in bases.get(term, [term])]
    return ScatterSum(monoid, root, bases[root.result])


def later_gathers(op: Op) -> list[Op]:
    """Those in the same block that read the same array as this gather."""
    x = op.operands[0]
    same = (user for user in users(x) if user.name == GATHER and user.operands[0] == x)
    return [user for user in same if user.block == op.block and op.is_before_in_block(user)]


def in_order(ops: Iterable[Op]) -> list[Op]:
    """Of one block."""

    def order(first: Op, second: Op) -> int:
        return -1 if first.is_before_in_block(second) else 1

    return sorted(ops, key=functools.cmp_to_key(order))


def _monoid(scatter: Op) -> Monoid | None:
    is_plain = len(scatter.results) == 1 and all(
        element_type(x) == element_type(scatter.result) for x in body(scatter).arguments
    )
    return monoid_of(body(scatter)) if is_plain else None


def _summands(op: Op) -> list[Value]:
    return list(op.operands)[: 1 if op.name == SCATTER else 2]

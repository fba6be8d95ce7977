"""Finding an operation's rule. One that has none is left to XLA."""

import contextlib
import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from shardwright import ops
from shardwright.errors import Decline, require
from shardwright.ir.chlo import TOP_K, plain_name
from shardwright.ir.mlir import Op
from shardwright.ir.types import is_static_tensor, shape
from shardwright.ops.factors import PARALLEL, Factor, Factors
from shardwright.ops.rule import OpRule
from shardwright.spmd.cost import Bandwidths
from shardwright.spmd.lowering import Given, Lowering

Rule = TypeVar("Rule", bound=type[OpRule])
Lowerer = Callable[..., Iterable[Lowering]]


@dataclass(frozen=True, kw_only=True)
class NamedLowering:
    """Lowerings that users know as a pattern. The fields are those of `pattern`."""

    name: str
    roots: tuple[str, ...]
    group: str
    exact: bool
    benefit: int
    doc: str
    loses: str
    """What to say where XLA's own way is cheaper."""
    lowerer: Lowerer
    weighs_links: bool
    """Whether `lowerer` also takes the machine's `Bandwidths`."""

    def lowerings(self, op: Op, given: Given, links: Bandwidths | None) -> list[Lowering]:
        """Raises `Decline` with the reason if there are none."""
        values = (*op.operands, *op.results)
        require(all(is_static_tensor(x) and all(shape(x)) for x in values), "it has no elements")
        found = self.lowerer(op, given, *[links] * self.weighs_links)
        return [replace(each, name=self.name, exact=self.exact) for each in found]


_RULES: dict[str, OpRule] = {}
_NAMED: list[NamedLowering] = []


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Register a subclass of `OpRule` for the operations called `names`."""

    def register(kind: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, kind()))
        return kind

    return register


def named_lowering(
    name: str,
    *roots: str,
    group: str,
    exact: bool = True,
    benefit: int = 1,
    loses: str = "XLA's own way is no dearer",
    weighs_links: bool = False,
) -> Callable[[Lowerer], Lowerer]:
    """Register a function that yields lowerings or raises `Decline`. It also becomes a pattern."""

    def register(lowerer: Lowerer) -> Lowerer:
        _NAMED.append(
            NamedLowering(
                name=name,
                roots=roots,
                group=group,
                exact=exact,
                benefit=benefit,
                doc=inspect.cleandoc(lowerer.__doc__ or ""),
                loses=loses,
                lowerer=lowerer,
                weighs_links=weighs_links,
            )
        )
        return lowerer

    return register


@functools.cache
def rules() -> dict[str, OpRule]:
    for found in pkgutil.iter_modules(ops.__path__, "shardwright.ops."):
        importlib.import_module(found.name)
    return _RULES


@functools.cache
def named_lowerings() -> list[NamedLowering]:
    rules()
    return sorted(_NAMED, key=lambda named: (-named.benefit, named.name))


def rule_for(op: Op) -> OpRule | None:
    found = rules().get(op.name)
    return rules()[TOP_K] if found is None and plain_name(op) == TOP_K else found


def named_lowerings_of(op: Op, given: Given, links: Bandwidths | None = None) -> list[Lowering]:
    found: list[Lowering] = []
    for named in _named_at(op.name):
        with contextlib.suppress(Decline):
            found += named.lowerings(op, given, links)
    return found


@functools.cache
def _named_at(root: str) -> list[NamedLowering]:
    return [named for named in named_lowerings() if root in named.roots]


def known_factors(op: Op) -> Factors:
    """An operation without a rule has none."""
    found = rule_for(op)
    if (
        found is None
        or not len(op.results)
        or not all(map(is_static_tensor, (*op.operands, *op.results)))
    ):
        return ()
    try:
        return found.factors(op)
    except Decline:
        return ()


def separable_factors(op: Op) -> list[Factor]:
    """The factors of operands along which `op` can run on any subset of the indices.

    They are parallel, or reductions with a monoid.
    """
    separable = (f for f in known_factors(op) if f.kind is PARALLEL or f.monoid is not None)
    return [f for f in separable if any(dim is not None for dim in f.operands)]


def factor_through(op: Op, operand: int, dim: int) -> Factor | None:
    return next((f for f in separable_factors(op) if f.operands[operand] == dim), None)


def resize(op: Op, factors: Iterable[Factor] = ()) -> None:
    """Fit `op` to the new extents that its values have along `factors`, and drop its sharding."""
    if "sdy.sharding" in op.attributes:
        del op.attributes["sdy.sharding"]
    if (found := rule_for(op)) is not None:
        found.resize(op, [factor for factor in factors if factor.kind is PARALLEL])

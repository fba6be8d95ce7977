"""The operations of a search, and the dimensions along which shardings pass between them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shardwright.ir.entry import is_hoisted_constant
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import CONSTRAINTS, blocks_of, body, terminator
from shardwright.ir.sharding import Sharding
from shardwright.ir.types import rank
from shardwright.ops.factors import PARALLEL, is_mapped
from shardwright.ops.rule import OpRule
from shardwright.passes.partition.legality import Legality, Role, handover_places, unchanged_slots

Link = tuple[int | None, ...]
"""For each value of a site, the dimension in which one factor lies, if any."""


class Output(NamedTuple):
    value: Value
    is_open: bool
    """Whether it may be split further than Shardy would, as a result with no stated sharding."""


@dataclass(eq=False, kw_only=True)
class Site:
    """An operation, or the handover of a value to a carry or to the cluster's users."""

    values: Sequence[Value]
    """The operands, and then the results."""
    links: tuple[Link, ...] = ()
    op: Op | None = None
    rule: OpRule | None = None
    output: Output | None = None
    place: tuple[Op, int] | None = None
    """The operand that hands a value to a carry."""
    number: int = 0
    """Its place in the program."""
    names: Sequence[Value] = ()
    """The `Sites.name` of each value."""
    hints: list[Sharding] = field(default_factory=list)
    """Shardy's sharding of each name."""
    free: Sequence[int] = ()
    """The places of the free values."""
    watched: dict[Value, None] = field(default_factory=dict)
    """The names on whose shardings its lowerings depend. A lowering may look past an operand."""


class Sites:
    def __init__(
        self, legality: Legality, roles: Mapping[Op, Role], outputs: Sequence[Output]
    ) -> None:
        self.hint = legality.sharding
        self.all: list[Site] = []
        self.of_op: dict[Op, Site] = {}
        self.makers: dict[Value, Site] = {}
        self.readers: dict[Value, dict[Site, None]] = {}
        """The sites that watch each name, its maker among them."""
        self.movable: set[Value] = set()
        """The names whose shardings may change."""
        self.free_ops: dict[Op, OpRule] = {}
        """Those that make free values. They have no site."""
        self.steps: Counter[Value] = Counter()
        """For a free value, the longest chain of arithmetic that leads to it."""
        self._control_flow: set[Op] = set()
        self._before_loop: dict[Value, Value] = {}
        self._names: dict[Value, Value] = {}
        self._free: dict[Value, bool] = {}
        self._add_all(roles)
        for output in outputs:
            self._add(Site(values=[output.value], output=output))

    def outer(self, value: Value) -> Value:
        """`value`, or what it was before the loops that hand it on unchanged."""
        return self._before_loop.get(value, value)

    def name(self, value: Value) -> Value:
        """One value for all that share a sharding because a loop carries them."""
        return self._names.get(value, value)

    def is_free(self, value: Value) -> bool:
        """Whether each device can make any part of it alone, as of a constant."""
        name = self.name(value)
        if (found := self._free.get(name)) is None:
            found = self._free[name] = not self.hint(name).axes or is_hoisted_constant(name)
        return found

    def is_inside(self, op: Op) -> bool:
        return op in self.of_op or op in self.free_ops or op in self._control_flow

    def around(self, names: Iterable[Value]) -> list[Site]:
        """The sites that watch any of `names`, in order."""
        found = {site for name in names for site in self.readers[name]}
        return sorted(found, key=lambda site: site.number)

    def watch(self, site: Site, name: Value) -> None:
        if name not in site.watched:
            site.watched[name] = self.readers.setdefault(name, {})[site] = None

    def _add_all(self, roles: Mapping[Op, Role]) -> None:
        for op, role in roles.items():
            if role.rule is None:
                self._add_control_flow(op, role)
                continue
            is_free = (role.is_mapped or _is_view(op, role)) and all(map(self.is_free, op.operands))
            self._free.update(dict.fromkeys(op.results, is_free))
            if is_free:
                self.free_ops[op] = role.rule
                steps = max((self.steps[self.name(x)] for x in op.operands), default=0)
                for result in op.results:
                    self.steps[result] = steps + (not role.rule.rearranges)
                continue
            factors = role.rule.factors(op)
            links = tuple(f.dims for f in factors if f.kind is PARALLEL or is_mapped(op, f))
            site = Site(values=[*op.operands, *op.results], links=links, op=op, rule=role.rule)
            self.of_op[op] = self._add(site)
            self.makers.update(dict.fromkeys(op.results, site))
            if not is_pinned(op):
                self.movable.update(op.results)

    def _add_control_flow(self, op: Op, role: Role) -> None:
        self._control_flow.update([op, *map(terminator, blocks_of(op))])
        unchanged, is_loop = unchanged_slots(op), op.name == "stablehlo.while"
        for slot, result in enumerate(op.results):
            arguments = [body(op, region).arguments[slot] for region in (0, 1)] if is_loop else []
            if slot in unchanged:
                outer = self.outer(op.operands[slot])
                self._before_loop.update(dict.fromkeys([*arguments, result], outer))
                self._names.update(dict.fromkeys([*arguments, result], self.name(outer)))
                continue
            self._names.update(dict.fromkeys(arguments, result))
            self._free[result] = False
            if not is_pinned(op):
                self.movable.add(result)
        self._add_all(role.inner)
        for giver, slot in handover_places(op):
            links = tuple((dim, dim) for dim in range(rank(op.results[slot])))
            values = [giver.operands[slot], op.results[slot]]
            self._add(Site(values=values, links=links, place=(giver, slot)))
        decider = terminator(body(op)).operands[0] if is_loop else op.operands[0]
        self._add(Site(values=[decider, decider]))

    def _add(self, site: Site) -> Site:
        site.number = len(self.all)
        self.all.append(site)
        site.names = list(map(self.name, site.values))
        site.hints = list(map(self.hint, site.names))
        site.free = [place for place, name in enumerate(site.names) if self.is_free(name)]
        for name in site.names:
            self.watch(site, name)
        return site


def _is_view(op: Op, role: Role) -> bool:
    """Whether it is light and can be computed anywhere, though Shardy would reshard for it."""
    is_light = role.rule is not None and role.rule.arithmetic(op) == 1 and not is_pinned(op)
    return is_light and role.lowering is not None and role.lowering.emit is None


def is_pinned(op: Op) -> bool:
    """Whether the program states the shardings of its results."""
    return op.name in CONSTRAINTS or "sdy.sharding" in op.attributes

"""The lowerings that a site could take on given shardings, each with its price.

A stencil has hundreds of equal sums and slices. What is worked out for one of them serves the rest.
"""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import structure
from shardwright.ir.sharding import Sharding, replicated, shard_count
from shardwright.ir.types import rank, shape
from shardwright.ops.choices import Pricer, all_lowerings, block_bytes, is_generated, looked_through
from shardwright.ops.factors import SHIFTED
from shardwright.ops.rule import OpRule, Target, needs_of
from shardwright.passes.partition.search.sites import Site, Sites
from shardwright.spmd.cost import LocalWork, Transfer
from shardwright.spmd.lowering import Given, Lowering, Need
from shardwright.xla.baseline import shift_transfers

_FUSED = 4
"""XLA stores the result of about one in so many light operations."""
_THIN, _SHARERS = 4, 8
"""A halo of under a quarter of a block serves about so many shifts of a stencil."""


class Offer(NamedTuple):
    lowering: Lowering | None
    """None for a handover, and where no lowering fits."""
    price: int
    """Without reshards."""
    needs: tuple[tuple[Value, Sharding], ...] = ()
    """Those of the lowering, each by its `Sites.outer`."""
    spared: tuple[Value, ...] = ()
    """The operands that the lowering looks through, likewise."""


class _Template(NamedTuple):
    """A mapped offer without its values, which serves every site of the same kind."""

    operands: tuple[Sharding, ...]
    results: tuple[Sharding, ...]
    is_stock: bool
    price: int

    def offer(self, operands: Sequence[Value], sites: Sites) -> Offer:
        needs = needs_of(operands, self.operands)
        lowering = Lowering(operands=needs, results=self.results, emit=None, is_stock=self.is_stock)
        return Offer(lowering, self.price, _outer_needs(lowering, sites))


_Templates = dict[tuple[Sharding, ...], list[_Template]]


def _outer_needs(lowering: Lowering, sites: Sites) -> tuple[tuple[Value, Sharding], ...]:
    return tuple((sites.outer(need.value), need.sharding) for need in lowering.operands)


def on_the_wire(lowering: Lowering) -> Iterator[Transfer]:
    """Its transfers, where a reduce-scatter counts the parts that a device receives to sum."""
    for sent in lowering.transfers:
        devices = shard_count(a for a in lowering.results[0].axes if a.name in sent.axes)
        parts = max(devices - 1, 1) if sent.kind == "reduce-scatter" else 1
        yield sent._replace(bytes=parts * sent.bytes)


class Offers:
    """`shardings` holds the present one of each name."""

    def __init__(
        self, sites: Sites, shardings: Mapping[Value, Sharding], target: Target, pricer: Pricer
    ) -> None:
        self._sites, self._shardings = sites, shardings
        self._target, self._pricer = target, pricer
        self._of_kind: dict[Hashable, _Templates] = {}
        self._of_site: dict[Site, _Templates] = {}

    def of(self, site: Site) -> list[Offer]:
        op, rule, sites = site.op, site.rule, self._sites
        if op is None or rule is None:
            return [Offer(None, 0)]
        lying = [self._shardings[name] for name in site.names]
        has_moved = lying != site.hints
        for place in site.free if has_moved else ():
            lying[place] = self._refitted(site, rule, site.values[place])
        if not rule.is_self_contained:
            return list(self._make(site, op, rule, self._given(site, rule, lying, has_moved)))
        if (known := self._of_site.get(site)) is None:
            known = self._of_site[site] = self._of_kind.setdefault(self._kind(site, op), {})
        if (templates := known.get(key := tuple(lying))) is None:
            made = list(self._make(site, op, rule, self._given(site, rule, lying, has_moved)))
            lowerings = [(each.lowering, each.price) for each in made if each.lowering]
            if all(lowering.emit is None for lowering, _ in lowerings):
                known[key] = [
                    _Template(tuple(n.sharding for n in x.operands), x.results, x.is_stock, price)
                    for x, price in lowerings
                ]
            return made
        return [each.offer(site.values[: -len(op.results)], sites) for each in templates]

    def _refitted(self, site: Site, rule: OpRule, value: Value) -> Sharding:
        """Of a free value, which Shardy fitted to the old shardings of the others."""
        if rule.in_place and value == site.values[0] and site.op is not None:
            return self._shardings[site.op.results[0]]
        return replicated(self._target.mesh, rank(value))

    def _kind(self, site: Site, op: Op) -> Hashable:
        """All that the offers of a self-contained rule depend on, but for shardings."""
        repeats, result, steps = self._pricer.repeats, op.results[0], self._sites.steps
        free = ((k, steps[site.names[k]]) for k in site.free)
        generated = tuple(map(is_generated, site.values))
        return structure(op), generated, repeats.fresh(result), repeats.changes(result), *free

    def _make(self, site: Site, op: Op, rule: OpRule, given: Given) -> Iterator[Offer]:
        sites = self._sites
        for each in all_lowerings(op, rule, given, self._target.machine.bandwidths):
            if each.exact or not self._target.exact:
                for need in each.operands:  # it may take a value whose sharding it never asked for
                    sites.watch(site, sites.name(need.value))
                is_fused = each.emit is None and rule.arithmetic(op) == 1
                own = self._pricer.lowering(op, rule, each) // (_FUSED if is_fused else 1)
                repeats = self._pricer.repeats.changes(op.results[0])
                own += 0 if is_fused else sum(map(self._making_price, each.operands))
                yield Offer(
                    each,
                    own + repeats * self._unseen_price(op, rule, each),
                    _outer_needs(each, sites),
                    tuple(map(sites.outer, looked_through(op, each))),
                )

    def _given(self, site: Site, rule: OpRule, lying: list[Sharding], has_moved: bool) -> Given:
        sites, own = self._sites, dict(zip(site.values, lying, strict=True))

        def given(value: Value) -> Sharding:
            if (found := own.get(value)) is not None:
                return found
            sites.watch(site, name := sites.name(value))
            is_refitted = has_moved and sites.is_free(value)
            return self._refitted(site, rule, value) if is_refitted else self._shardings[name]

        return given

    def _making_price(self, need: Need) -> int:
        """A computed table is free of messages, but a device that needs all must store all."""
        steps = self._sites.steps[self._sites.name(need.value)]
        if not steps or is_generated(need.value):
            return 0
        elements = math.prod(need.sharding.local_shape(shape(need.value)))
        work = LocalWork(steps * elements, block_bytes(need.value, need.sharding))
        return self._pricer.machine.price(work)

    def _unseen_price(self, op: Op, rule: OpRule, lowering: Lowering) -> int:
        """The bytes of halos, which the planner packs, and the parts that a reduce-scatter sums."""
        sharding, machine = lowering.results[0], self._pricer.machine
        pairs = zip(on_the_wire(lowering), lowering.transfers, strict=True)
        sent = [whole._replace(bytes=whole.bytes - part.bytes) for whole, part in pairs]
        factors = rule.factors(op) if lowering.emit is None else ()
        if any(sharding.dims[f.results[0] or 0] for f in factors if f.kind is SHIFTED):
            thin = block_bytes(op.results[0], sharding) // _THIN
            array = rule.access(op, sharding, self._target)[0]
            for each in shift_transfers(op, array, sharding.dims):
                sent.append(
                    each._replace(bytes=each.bytes // (_SHARERS if each.bytes < thin else 1))
                )
        return sum(machine.price(each) - machine.price(each._replace(bytes=0)) for each in sent)

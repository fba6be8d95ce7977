"""A sharding for each value and a lowering for each site, with their total price."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from shardwright.ir.mlir import Op, Value
from shardwright.ir.sharding import Sharding, replicated, shard_count
from shardwright.ir.types import rank, shape
from shardwright.ops.choices import (
    Pricer,
    Reshard,
    all_lowerings,
    block_bytes,
    is_generated,
    looked_through,
    must_move,
)
from shardwright.ops.factors import SHIFTED
from shardwright.ops.rule import OpRule
from shardwright.passes.partition.legality import Legality
from shardwright.passes.partition.search.sites import Output, Site, Sites
from shardwright.spmd.cost import LocalWork, Transfer
from shardwright.spmd.lowering import Lowering, Need
from shardwright.spmd.reshard import needs_reshard
from shardwright.xla.baseline import shift_transfers

NEVER = 1 << 200
_FUSED = 4
"""XLA stores the result of about one in so many light operations."""
_THIN, _SHARERS = 4, 8
"""A halo of under a quarter of a block serves about so many shifts of a stencil."""


class Offer(NamedTuple):
    lowering: Lowering | None
    """None for a handover."""
    price: int
    """Without reshards."""


class Choice(NamedTuple):
    offer: Offer
    needs: tuple[tuple[Value, Sharding], ...] = ()
    incoming: tuple[Reshard, ...] = ()
    """Those that meet the `needs`. Other sites may share them."""
    outgoing: tuple[Reshard, ...] = ()
    """Those that bring the results to their shardings."""

    @property
    def reshards(self) -> tuple[Reshard, ...]:
        return self.incoming + self.outgoing


class State(NamedTuple):
    """A part of a ledger, to be put back or to be made."""

    shardings: Mapping[Value, Sharding]
    choices: Mapping[Site, Choice]
    live: Set[Site] = frozenset()


def on_the_wire(lowering: Lowering) -> Iterator[Transfer]:
    """Its transfers, where a reduce-scatter counts the parts that a device receives to sum."""
    for sent in lowering.transfers:
        devices = shard_count(a for a in lowering.results[0].axes if a.name in sent.axes)
        parts = max(devices - 1, 1) if sent.kind == "reduce-scatter" else 1
        yield sent._replace(bytes=parts * sent.bytes)


class Ledger:
    """It starts from Shardy's shardings. A site that no live choice reads costs nothing."""

    def __init__(self, legality: Legality, sites: Sites) -> None:
        self.sites, self.total = sites, 0
        self.shardings: dict[Value, Sharding] = {}
        self.choices = dict.fromkeys(sites.all, Choice(Offer(None, 0)))
        self.users: Counter[Site] = Counter()
        self.reshards: Counter[Reshard] = Counter()
        self._target = legality.target
        # Not by the largest array: the scores of attention dwarf all that would ever be sent.
        ends = [site.output.value for site in sites.all if site.output]
        ends += (
            name for name in sites.readers if not (name in sites.makers or sites.is_free(name))
        )
        self._pricer = Pricer(self._target, legality.repeats, ends or sites.readers)
        self._offers: dict[tuple[Site, tuple[Sharding, ...]], list[Offer]] = {}
        self._reshard_prices: dict[Reshard, int] = {}
        for site in sites.all:
            self.choices[site] = self.choose(site)
        for site in sites.all:
            if site.op is None:
                self.users[site] = 1
                self._count(self.choices[site], 1)

    def sharding(self, value: Value) -> Sharding:
        name = self.sites.name(value)
        return self.shardings.get(name) or self.sites.hint(name)

    def output_sharding(self, output: Output) -> Sharding:
        hint, have = self.sites.hint(output.value), self.sharding(output.value)
        is_nameable = have.is_nameable(shape(output.value))
        return have if output.is_open and is_nameable and hint.covers(have) else hint

    def has_moved(self, name: Value) -> bool:
        return name in self.shardings and self.shardings[name] != self.sites.hint(name)

    def price(self, value: Value, start: Sharding, end: Sharding) -> int:
        """Of a reshard, if one is needed."""
        moved = Reshard(value, start, end)
        if (found := self._reshard_prices.get(moved)) is None:
            is_needed = must_move(*moved) and not self.sites.is_free(value)
            found = self._reshard_prices[moved] = self._pricer.reshard(moved) if is_needed else 0
        return found

    def apply(self, state: State) -> State:
        """Returns what undoes it."""
        old = State(
            {name: self.sharding(name) for name in state.shardings},
            {site: self.choices[site] for site in state.choices},
            {site for site in state.choices if self.users[site]},
        )
        self.shardings.update(state.shardings)
        for site, choice in state.choices.items():
            self.set(site, choice)
        return old

    def set(self, site: Site, choice: Choice) -> None:
        old, self.choices[site] = self.choices[site], choice
        if self.users[site] and choice != old:
            self._count(choice, 1)
            self._count(old, -1)

    def choose(
        self, site: Site, shared: Container[Reshard] = (), kept: Sequence[Offer] = ()
    ) -> Choice:
        """The cheapest way to run `site`, be it one that is `kept` from other shardings.

        A reshard that another site needs anyway is free, as are the `shared` ones.
        """
        offers = [*(offer for offer in kept if offer.lowering), *self.offers(site)]
        options = [self.choice(site, offer) for offer in offers]
        if len(options) <= 1:
            return options[0] if options else Choice(Offer(None, NEVER))
        own = self.choices[site].reshards if self.users[site] else ()
        spared, read = set[Value](), set[Value]()
        for option in options:
            lowering = option.offer.lowering
            if site.op and lowering and (through := looked_through(site.op, lowering)):
                spared.update(map(self.sites.outer, through))
                read.update(value for value, _ in option.needs)

        def price(choice: Choice) -> int:
            added = (
                m for m in choice.reshards if m not in shared and self.reshards[m] <= (m in own)
            )
            upkeep = self._upkeep((x for x, _ in choice.needs if x in spared), read)
            return choice.offer.price + sum(self.price(*moved) for moved in added) + upkeep

        return min(options, key=price)

    def choice(self, site: Site, offer: Offer) -> Choice:
        """`offer`, with the reshards that it takes on the present shardings."""
        lowering, outer, outgoing = offer.lowering, self.sites.outer, []
        if site.op is None or lowering is None:
            end = site.output
            want = self.output_sharding(end) if end else self.sharding(site.values[1])
            needs: tuple[tuple[Value, Sharding], ...] = ((outer(site.values[0]), want),)
        else:
            needs = tuple((outer(need.value), need.sharding) for need in lowering.operands)
            for result, made in zip(site.op.results, lowering.results, strict=True):
                if needs_reshard(shape(result), made, want := self.sharding(result)):
                    outgoing.append(Reshard(result, made, want))
        incoming = (
            Reshard(value, have, want)
            for value, want in needs
            if (have := self.sharding(value)).dims != want.dims and self.price(value, have, want)
        )
        return Choice(offer, needs, tuple(dict.fromkeys(incoming)), tuple(outgoing))

    def offers(self, site: Site) -> list[Offer]:
        op, rule = site.op, site.rule
        if op is None or rule is None:
            return [Offer(None, 0)]
        if (found := self._offers.get((site, tuple(map(self.sharding, site.watched))))) is None:
            found = list(self._make_offers(site, op, rule))
            self._offers[site, tuple(map(self.sharding, site.watched))] = found
        return found

    def _make_offers(self, site: Site, op: Op, rule: OpRule) -> Iterator[Offer]:
        has_moved = any(map(self.has_moved, site.names))

        def given(value: Value) -> Sharding:
            self.sites.watch(site, self.sites.name(value))
            if not (has_moved and self.sites.is_free(value)):
                return self.sharding(value)
            # Shardy fitted it to the old shardings of the others.
            if rule.in_place and value == site.values[0]:
                return self.sharding(op.results[0])
            return replicated(self._target.mesh, rank(value))

        for each in all_lowerings(op, rule, given, self._target.machine.bandwidths):
            if each.exact or not self._target.exact:
                for need in each.operands:  # it may take a value whose sharding it never asked for
                    self.sites.watch(site, self.sites.name(need.value))
                is_fused = each.emit is None and rule.arithmetic(op) == 1
                own = self._pricer.lowering(op, rule, each) // (_FUSED if is_fused else 1)
                repeats = self._pricer.repeats.changes(op.results[0])
                own += 0 if is_fused else sum(map(self._making_price, each.operands))
                yield Offer(each, own + repeats * self._unseen_price(op, rule, each))

    def _making_price(self, need: Need) -> int:
        """A computed table is free of messages, but a device that needs all must store all."""
        if not (steps := self.sites.steps[self.sites.name(need.value)]) or is_generated(need.value):
            return 0
        elements = math.prod(need.sharding.local_shape(shape(need.value)))
        work = LocalWork(steps * elements, block_bytes(need.value, need.sharding))
        return self._pricer.machine.price(work)

    def _unseen_price(self, op: Op, rule: OpRule, lowering: Lowering) -> int:
        """The bytes of halos, which the planner packs, and the parts that a reduce-scatter sums."""
        sharding, machine = lowering.results[0], self._pricer.machine
        pairs = zip(on_the_wire(lowering), lowering.transfers, strict=True)
        sent = [whole._replace(bytes=whole.bytes - part.bytes) for whole, part in pairs]
        shifted = (f.results[0] or 0 for f in rule.factors(op) if f.kind is SHIFTED)
        if lowering.emit is None and any(sharding.dims[dim] for dim in shifted):
            thin = block_bytes(op.results[0], sharding) // _THIN
            array = rule.access(op, sharding, self._target)[0]
            for each in shift_transfers(op, array, sharding.dims):
                sent.append(
                    each._replace(bytes=each.bytes // (_SHARERS if each.bytes < thin else 1))
                )
        return sum(machine.price(each) - machine.price(each._replace(bytes=0)) for each in sent)

    def _upkeep(self, values: Iterable[Value], read: Iterable[Value]) -> int:
        """The price of making `values` from those `read`, which another lowering would spare."""
        total, pending, seen, moves = 0, list(values), {*read}, set[Reshard]()
        while pending:
            if (value := pending.pop()) not in seen and (maker := self.sites.makers.get(value)):
                seen.add(value)
                choice = self.choices[maker]
                total += choice.offer.price
                moves.update(choice.reshards)
                pending += (x for x, _ in choice.needs)
        return total + sum(self.price(*moved) for moved in moves)

    def _count(self, first: Choice, sign: int) -> None:
        """Add a live choice to the total, or take it off, with the sites that only it reads."""
        pending, makers = [first], self.sites.makers
        while pending:
            choice = pending.pop()
            self.total += sign * choice.offer.price
            for moved in choice.reshards:
                self.reshards[moved] += sign
                if self.reshards[moved] == (sign > 0):
                    self.total += sign * self.price(*moved)
            for maker in filter(None, (makers.get(value) for value, _ in choice.needs)):
                self.users[maker] += sign
                if self.users[maker] == (sign > 0):
                    pending.append(self.choices[maker])

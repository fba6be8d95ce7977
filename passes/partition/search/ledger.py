"""A sharding for each value and a lowering for each site, with their total price."""

from collections import Counter
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from shardwright.ir.mlir import Value
from shardwright.ir.sharding import Sharding
from shardwright.ir.types import shape
from shardwright.memo import Memo
from shardwright.ops.choices import Pricer, Reshard, is_generated
from shardwright.passes.partition.legality import Legality
from shardwright.passes.partition.search.offers import Offer, Offers
from shardwright.passes.partition.search.sites import Output, Site, Sites
from shardwright.spmd.reshard import needs_reshard

NEVER = 1 << 200
_Prices = Mapping[tuple[Sharding, Sharding], int]
"""Of the reshards of one value, by their start and end."""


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


def _reshard_prices(sites: Sites, pricer: Pricer) -> Mapping[Value, _Prices]:
    """One that is not needed is free. Values of one type that move equally often share theirs."""
    of_kind: dict[Hashable, _Prices] = {}

    def prices(value: Value) -> _Prices:
        is_free = sites.is_free(value) or is_generated(value)

        def price(ends: tuple[Sharding, Sharding]) -> int:
            is_needed = not is_free and needs_reshard(shape(value), *ends)
            return pricer.reshard(Reshard(value, *ends)) if is_needed else 0

        kind = None if is_free else (value.type, pricer.repeats.moves(value))
        return of_kind.setdefault(kind, Memo(price))

    return Memo(prices)


class Ledger:
    """It starts from Shardy's shardings. A site that no live choice reads costs nothing."""

    def __init__(self, legality: Legality, sites: Sites) -> None:
        self.sites, self.total = sites, 0
        self.shardings = Memo(sites.hint)
        """By name."""
        self.choices = dict.fromkeys(sites.all, Choice(Offer(None, 0)))
        self.users = Counter(dict.fromkeys(sites.all, 0))
        self.reshards: Counter[Reshard] = Counter()
        # Not by the largest array: the scores of attention dwarf all that would ever be sent.
        ends = [site.output.value for site in sites.all if site.output]
        ends += (
            name for name in sites.readers if not (name in sites.makers or sites.is_free(name))
        )
        pricer = Pricer(legality.target, legality.repeats, ends or sites.readers)
        self._offers = Offers(sites, self.shardings, legality.target, pricer)
        self._options: dict[tuple[Hashable, ...], list[Choice]] = {}
        self.prices = _reshard_prices(sites, pricer)
        for site in sites.all:
            self.choices[site] = self.choose(site)
        for site in sites.all:
            if site.op is None:
                self.users[site] = 1
                self._count(self.choices[site], 1)

    def sharding(self, value: Value) -> Sharding:
        return self.shardings[self.sites.name(value)]

    def output_sharding(self, output: Output) -> Sharding:
        hint, have = self.sites.hint(output.value), self.sharding(output.value)
        is_nameable = have.is_nameable(shape(output.value))
        return have if output.is_open and is_nameable and hint.covers(have) else hint

    def has_moved(self, name: Value) -> bool:
        return name in self.shardings and self.shardings[name] != self.sites.hint(name)

    def price(self, moved: Reshard) -> int:
        return self.prices[moved.value][moved[1:]]

    def apply(self, state: State) -> State:
        """Returns what undoes it."""
        old = State(
            {name: self.shardings[name] for name in state.shardings},
            {site: self.choices[site] for site in state.choices},
            {site for site in state.choices if self.users[site]},
        )
        self.shardings.update(state.shardings)
        for site, choice in state.choices.items():
            self.set(site, choice)
        return old

    def set(self, site: Site, choice: Choice) -> None:
        old, self.choices[site] = self.choices[site], choice
        if choice is not old and self.users[site]:
            self._count(choice, 1)
            self._count(old, -1)

    def options(self, site: Site) -> list[Choice]:
        """Each offer for `site`, with the reshards that it takes on the present shardings."""
        lying = self.shardings.__getitem__
        if (found := self._options.get((site, *map(lying, site.watched)))) is None:
            found = [self.choice(site, offer) for offer in self._offers.of(site)]
            self._options[site, *map(lying, site.watched)] = found  # it may watch more by now
        return found

    def choose(
        self, site: Site, shared: Container[Reshard] = (), kept: Sequence[Offer] = ()
    ) -> Choice:
        """The cheapest way to run `site`, be it one that is `kept` from other shardings.

        A reshard that another site needs anyway is free, as are the `shared` ones.
        """
        options = self.options(site)
        if kept:
            options = [*(self.choice(site, offer) for offer in kept if offer.lowering), *options]
        if len(options) <= 1:
            return options[0] if options else Choice(Offer(None, NEVER))
        own = self.choices[site].reshards if self.users[site] else ()
        spared = {value for option in options for value in option.offer.spared}
        read = {value for option in options if option.offer.spared for value, _ in option.needs}

        def price(choice: Choice) -> int:
            total = choice.offer.price
            for moved in choice.reshards:
                if moved not in shared and self.reshards.get(moved, 0) <= (moved in own):
                    total += self.price(moved)
            if spared:
                total += self._upkeep((x for x, _ in choice.needs if x in spared), read)
            return total

        return min(options, key=price)

    def choice(self, site: Site, offer: Offer) -> Choice:
        """`offer`, with the reshards that it takes on the present shardings."""
        needs, incoming, outgoing = offer.needs, [], []
        if site.op is None:
            end = site.output
            want = self.output_sharding(end) if end else self.sharding(site.values[1])
            needs = ((self.sites.outer(site.values[0]), want),)
        elif offer.lowering is not None:
            made = offer.lowering.results
            for result, have in zip(site.values[-len(made) :], made, strict=True):
                want = self.shardings[result]
                if have is not want and needs_reshard(shape(result), have, want):
                    outgoing.append(Reshard(result, have, want))
        for value, want in needs:
            have = self.sharding(value)
            if have is not want and self.prices[value][have, want]:
                incoming.append(Reshard(value, have, want))
        return Choice(offer, needs, tuple(dict.fromkeys(incoming)), tuple(outgoing))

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
        return total + sum(map(self.price, moves))

    def _count(self, first: Choice, sign: int) -> None:
        """Add a live choice to the total, or take it off, with the sites that only it reads."""
        pending, makers, users, edge = [first], self.sites.makers, self.users, int(sign > 0)
        for offer, needs, incoming, outgoing in pending:
            self.total += sign * offer.price
            for moved in incoming + outgoing:
                count = self.reshards[moved] = self.reshards.get(moved, 0) + sign
                if count == edge:
                    self.total += sign * self.price(moved)
            for value, _ in needs:
                if (maker := makers.get(value)) is not None:
                    users[maker] += sign
                    if users[maker] == edge:
                        pending.append(self.choices[maker])

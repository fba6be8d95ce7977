"""Choosing the sharding of each value, and the lowering of each operation, by cost.

Only inputs, outputs and the user's constraints are binding. Shardy's other choices are where the
search starts. A move takes a layout that some operation would like, and spreads it through all the
operations that pass it on. A minimum cut then finds the run of them that should take it.

In `ifft2(2 * fft2(x))` on rows, each transform exchanges there and back. The first would like to
end on columns. That spreads through the product to the second, and four exchanges become two.
"""

import functools
from collections.abc import Callable, Container, Mapping, Sequence

from shardwright.errors import require
from shardwright.ir.entry import is_hoisted_constant
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import users
from shardwright.ir.sharding import Sharding
from shardwright.ops.choices import Reshard, must_move
from shardwright.passes.partition.legality import Legality, Role
from shardwright.passes.partition.search.constants import common_sharding, free_shardings, nameable
from shardwright.passes.partition.search.extent import cheapest_extent, decider, owner
from shardwright.passes.partition.search.ledger import Ledger, State
from shardwright.passes.partition.search.offers import Offer
from shardwright.passes.partition.search.proposals import spread, wishes
from shardwright.passes.partition.search.sites import Output, Site, Sites
from shardwright.spmd.lowering import Lowering

__all__ = ["Assignment", "Output", "ShardingSearch"]

_MOST_ROUNDS = 4
_VISITS_PER_SITE, _SPARE_VISITS = 12, 4000
_MOST_SPLIT_DIMS = 4
"""Between layouts that split more, as those of qubits do, the routes take minutes to price."""


class Assignment:
    """Shardy's shardings, and the cheapest lowering of each operation on those."""

    def __init__(self, legality: Legality) -> None:
        self._hint = legality.sharding

    def sharding(self, value: Value) -> Sharding:
        return self._hint(value)

    def output_sharding(self, output: Output) -> Sharding:
        return self._hint(output.value)

    def lowering(self, op: Op, role: Role) -> Lowering | None:
        return role.lowering

    def is_live(self, op: Op) -> bool:
        """False if the lowerings of its users look through it."""
        return True

    def must_move(self, value: Value, want: Sharding) -> bool:
        return must_move(value, self.sharding(value), want)

    @functools.cached_property
    def constants(self) -> dict[Value, Sharding]:
        """The constants that JAX passes as arguments, where they should arrive otherwise split."""
        return {}


class ShardingSearch(Assignment):
    """Moves start at the `seeds`, by default everywhere, and go on where one has been made."""

    def __init__(
        self,
        legality: Legality,
        roles: Mapping[Op, Role],
        outputs: Sequence[Output],
        seeds: Callable[[Op | None], bool] = lambda op: True,
    ) -> None:
        super().__init__(legality)
        self.repeats, self.target = legality.repeats, legality.target
        self.sites = Sites(legality, roles, outputs)
        self.ledger = Ledger(legality, self.sites)
        self.first_choices = {s: c for s, c in self.ledger.choices.items() if self.ledger.users[s]}
        self._due = {site for site in self.sites.all if seeds(site.op)}
        self._visits = _SPARE_VISITS + _VISITS_PER_SITE * len(self.sites.all)
        for _ in range(_MOST_ROUNDS):
            tried = set[object]()
            for site in self.sites.all:
                if site in self._due:
                    self._due.remove(site)
                    self._improve(site, tried)
        # A site may find that its operands are brought back for another anyway.
        for site, first in self.first_choices.items():
            if any(map(self.ledger.has_moved, site.names)):
                now = self.ledger.choices[site]
                self.ledger.set(site, self.ledger.choose(site, kept=[first.offer, now.offer]))

    def sharding(self, value: Value) -> Sharding:
        return self.constants.get(self.sites.name(value)) or self.ledger.sharding(value)

    def output_sharding(self, output: Output) -> Sharding:
        return self.ledger.output_sharding(output)

    def lowering(self, op: Op, role: Role) -> Lowering | None:
        """Declines if none fits, as where a loop's invariant lies otherwise before the loop."""
        if (site := self.sites.of_op.get(op)) is None:
            return None
        lowering = self.ledger.choices[site].offer.lowering
        return require(lowering, f"no lowering of its {op.name} fits the shardings around it")

    def is_live(self, op: Op) -> bool:
        return op not in self.sites.of_op or self.ledger.users[self.sites.of_op[op]] > 0

    def must_move(self, value: Value, want: Sharding) -> bool:
        return not self.sites.is_free(value) and super().must_move(value, want)

    @property
    def has_changed_shardings(self) -> bool:
        return any(map(self.ledger.has_moved, self.ledger.shardings))

    @functools.cached_property
    def constants(self) -> dict[Value, Sharding]:
        sites, found = self.sites, {}
        for value, want in free_shardings(self.ledger).items():
            if is_hoisted_constant(value) and not (hint := self._hint(value)).covers(want):
                is_shared = not all(map(sites.is_inside, users(value)))
                found[value] = nameable(value, common_sharding(want, hint) if is_shared else want)
        return found

    def _improve(self, site: Site, tried: set[object]) -> None:
        """Make the best of the moves that `site` suggests."""
        ledger = self.ledger
        choice = ledger.choices[site]
        lowering = choice.offer.lowering
        is_kernel = lowering is not None and lowering.emit is not None
        if not ledger.users[site] or not (choice.reshards or is_kernel):
            return
        trials: list[tuple[int, State]] = []
        for wish in dict.fromkeys(wishes(ledger, site)):
            is_new = wish not in tried and sum(map(bool, wish[1].dims)) <= _MOST_SPLIT_DIMS
            if is_new and self._visits > 0 and (changes := spread(ledger, *wish)):
                tried.update([wish, *changes.items()])
                if (key := frozenset(changes.items())) not in tried:
                    tried.add(key)
                    trials += self._runs(changes)
        for option in ledger.options(site):
            for moved in option.incoming:
                readers = self.sites.readers[self.sites.name(moved.value)]
                if moved not in tried and not ledger.reshards[moved] and len(readers) > 1:
                    tried.add(moved)
                    trials.append(self._trial({}, list(readers), {moved}))
        total, best = min(trials, key=lambda trial: trial[0], default=(ledger.total, None))
        if best is not None and total < ledger.total:
            old = ledger.apply(best)
            changed = [each for each in best.choices if best.choices[each] != old.choices[each]]
            names = (name for each in changed for name in each.names if name in self.sites.movable)
            self._due.update([site, *changed], *(self.sites.readers[name] for name in names))

    def _runs(self, reached: Mapping[Value, Sharding]) -> list[tuple[int, State]]:
        """The cheapest part of a spread, and all of it, each with the total that it leaves."""
        ledger, sites = self.ledger, self.sites
        changes = {name: new for name, new in reached.items() if name in sites.movable}
        shared = {Reshard(name, ledger.shardings[name], new) for name, new in reached.items()}
        affected = sites.around(changes)
        if not affected:
            return []
        whole = self._trial(changes, affected, shared)
        old = State({}, {site: ledger.choices[site] for site in affected})
        taken = cheapest_extent(ledger, old, whole[1])
        part = {name: new for name, new in changes.items() if owner(ledger, name) in taken}
        if not part or len(part) == len(changes):
            return [whole]
        offers = {
            site: (whole[1] if decider(site) in taken else old).choices[site].offer
            for site in sites.around(part)
        }
        return [self._trial(part, list(offers), offers=offers), whole]

    def _trial(
        self,
        changes: Mapping[Value, Sharding],
        affected: Sequence[Site],
        shared: Container[Reshard] = (),
        offers: Mapping[Site, Offer] | None = None,
    ) -> tuple[int, State]:
        """The total and the choices if `changes` were made. The ledger is left as it was.

        The sites start from their `offers`, so that each sees which reshards the others need.
        """
        ledger, offers = self.ledger, offers or {}
        self._visits -= len(affected)
        old = ledger.apply(State(changes, {site: ledger.choices[site] for site in affected}))
        for site, offer in offers.items():
            ledger.set(site, ledger.choice(site, offer))
        for site in affected:
            ledger.set(site, ledger.choose(site, shared, [offers[site]] if offers else []))
        return ledger.total, ledger.apply(old)

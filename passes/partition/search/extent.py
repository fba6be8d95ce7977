"""How far a new layout should reach: a minimum cut between the sites that take it and the rest.

Say that `a -> b -> c -> d` could all go from rows to columns, and only `c` gains by it, 10. If
resharding the results of `a`, `b` and `c` costs 2, 8 and 4, then `b` and `c` go, for 2 + 4.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping

from shardwright.geometry.min_cut import Network, source_side
from shardwright.ir.mlir import Value
from shardwright.ir.sharding import Sharding
from shardwright.ops.choices import Reshard
from shardwright.passes.partition.search.ledger import NEVER, Choice, Ledger, State
from shardwright.passes.partition.search.sites import Site

_NEW, _OLD = "new", "old"
_Readers = defaultdict[tuple[Value, Sharding], dict[Hashable, None]]


def decider(site: Site) -> Hashable:
    """What stands for `site` in the cut. The handovers to one carry go together."""
    return site if site.op is not None or site.output is not None else site.names[1]


def owner(ledger: Ledger, name: Value) -> Hashable:
    """What decides the sharding of `name`."""
    return ledger.sites.makers.get(name, name)


def cheapest_extent(ledger: Ledger, old: State, new: State) -> set[Hashable]:
    """The fewest deciders that should take their `new` choices. `ledger` is in the `old` state.

    It is exact where a value has one old and one new layout, and else errs on the dear side.
    """
    cut = _Cut()
    live = [site for site in old.choices if ledger.users[site] or site in new.live]
    before, after = _readers(live, old.choices), _readers(live, new.choices)
    inside = Counter(m for s, c in old.choices.items() if ledger.users[s] for m in c.incoming)
    for site in live:
        cut.charge(decider(site), *(_own_price(ledger, s.choices[site]) for s in (old, new)))
    for need in dict.fromkeys([*before, *after]):
        (value, want), name = need, ledger.sites.name(need[0])
        maker = owner(ledger, name) if name in new.shardings else _OLD
        have, prices = ledger.shardings[name], ledger.prices[value]
        stays, moves = prices[have, want], prices[new.shardings.get(name, have), want]
        if not (stays or moves):
            continue
        moved = Reshard(value, have, want)
        is_read_outside = ledger.reshards.get(moved, 0) > inside.get(moved, 0)
        if is_read_outside or not before[need].keys().isdisjoint(after[need]):
            cut.charge(maker, stays, moves)
            continue
        if after[need]:  # paid if any of these readers takes the new layout
            wanted = object()
            cut.charge(wanted, 0, moves)
            cut.link(wanted, maker, stays - moves)
            for reader in after[need]:
                cut.link(reader, wanted, NEVER)
        if before[need]:  # paid unless all of these do
            spared = object()
            cut.charge(spared, stays, 0)
            cut.link(maker, spared, moves - stays)
            for reader in before[need]:
                cut.link(spared, reader, NEVER)
    return source_side(cut.network, [_NEW], _OLD)


class _Cut:
    def __init__(self) -> None:
        self.network: Network = defaultdict(dict)

    def link(self, tail: Hashable, head: Hashable, price: int) -> None:
        """Pay `price` if `tail` is new and `head` is old."""
        if price > 0 and tail != head and tail != _OLD:
            self.network[tail][head] = self.network[tail].get(head, 0) + price

    def charge(self, node: Hashable, if_old: int, if_new: int) -> None:
        if node != _OLD:
            self.link(_NEW, node, if_old - if_new)
            self.link(node, _OLD, if_new - if_old)


def _own_price(ledger: Ledger, choice: Choice) -> int:
    return choice.offer.price + sum(map(ledger.price, choice.outgoing))


def _readers(sites: Iterable[Site], choices: Mapping[Site, Choice]) -> _Readers:
    found: _Readers = defaultdict(dict)
    for site in sites:
        for need in choices[site].needs:
            found[need][decider(site)] = None
    return found

"""Layouts worth trying, and all the values that can take each."""

import functools
import itertools
from collections import deque
from collections.abc import Iterator

from shardwright.ir.mlir import Value
from shardwright.ir.sharding import Axes, Sharding, overlap
from shardwright.ops.choices import block_bytes
from shardwright.ops.dot import is_gram_product
from shardwright.ops.splits import spare_layouts
from shardwright.passes.partition.search.ledger import Ledger
from shardwright.passes.partition.search.sites import Link, Site

Wish = tuple[Value, Sharding]


def wishes(ledger: Ledger, site: Site) -> Iterator[Wish]:
    """The shardings that would spare `site` a message, under any of its lowerings."""
    sites = ledger.sites
    if site.op is not None and site.rule is not None:
        factors, sums = site.rule.factors(site.op), is_gram_product(site.op)
        for value, sharding in spare_layouts(
            site.op, factors, ledger.sharding, sites.is_free, sums
        ):
            yield sites.name(value), sharding
    for offer, needs, _, _ in ledger.options(site):
        yield from ((sites.name(x), want) for x, want in needs)
        if offer.lowering is not None and site.op is not None:
            yield from zip(site.op.results, offer.lowering.results, strict=True)
    for place, name in enumerate(site.names) if ledger.choices[site].reshards else ():
        if not sites.is_free(name):
            yield from _passed_on(ledger, site, place, ledger.shardings[name])


def spread(ledger: Ledger, start: Value, wished: Sharding) -> dict[Value, Sharding]:
    """The values that can follow `start`, through the factors that join them to it.

    No block doubles. Values that cannot move are among them, since one reshard of such a value
    serves all its readers.
    """
    sites = ledger.sites
    room = block_bytes(start, sites.hint(start))
    reached: dict[Value, Sharding] = {}
    pending = deque([(start, wished)])
    while pending:
        name, sharding = pending.popleft()
        if name in reached or sites.is_free(name) or sharding is ledger.shardings[name]:
            continue
        size = block_bytes(name, sharding)
        if size >= 2 * room and size >= 2 * block_bytes(name, sites.hint(name)):
            continue
        reached[name] = sharding
        for site in sites.readers[name]:
            for place, other in enumerate(site.names):
                if other == name:
                    pending += _passed_on(ledger, site, place, sharding)
    return reached


def _passed_on(ledger: Ledger, site: Site, place: int, sharding: Sharding) -> list[Wish]:
    """The shardings of the other values of `site`, if the one at `place` has `sharding`."""
    lying = tuple(map(ledger.shardings.__getitem__, site.names))
    return [(site.names[k], new) for k, new in _followers(site.links, lying, place, sharding)]


@functools.lru_cache(maxsize=4096)
def _followers(
    links: tuple[Link, ...], lying: tuple[Sharding, ...], place: int, sharding: Sharding
) -> list[tuple[int, Sharding]]:
    found = [(link, sharding.dims[d]) for link in links if (d := link[place]) is not None]
    if sum(len(axes) for _, axes in found) < len(sharding.axes):
        return []
    taken, followers = tuple(itertools.chain(*(axes for _, axes in found))), []
    for other, have in enumerate(lying):
        changes: dict[int, Axes] = {d: a for link, a in found if (d := link[other]) is not None}
        if other != place and changes:
            kept = have.with_dims(() if overlap(axes, taken) else axes for axes in have.dims)
            followers.append((other, kept.with_axes(changes)))
    return followers

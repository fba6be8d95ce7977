"""Stating the outcome of a search in the program, so that XLA partitions the operations itself.

Only the exchanges are spelled out, each as a small manual region: XLA may gather for a reshard.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from shardwright.errors import require
from shardwright.ir.builder import Builder
from shardwright.ir.entry import state_argument_sharding
from shardwright.ir.mlir import Location, Module, Op, Value
from shardwright.ir.ops import CONTROL_FLOW, producer, use_sites
from shardwright.ir.sharding import Sharding, shardings_attr
from shardwright.ir.types import shape
from shardwright.ops.choices import Reshard, is_generated
from shardwright.ops.dot import Dot
from shardwright.passes.partition.exchanging import Exchanges
from shardwright.passes.partition.products import mend_product, scatters
from shardwright.passes.partition.search.constants import REDUCE, free_shardings
from shardwright.passes.partition.search.ledger import Choice
from shardwright.passes.partition.search.offers import on_the_wire
from shardwright.passes.partition.search.sites import Site, is_pinned
from shardwright.passes.partition.sharding_search import ShardingSearch
from shardwright.rewrite.shielding import shield_from_folds
from shardwright.spmd.cost import Cost

_LEAST_SAVING = 8
"""XLA's traffic is an estimate, so a layout must save one part in so many."""


def pin_shardings(
    search: ShardingSearch, seeds: Collection[Op], module: Module
) -> list[list[Location]]:
    """State the runs around `seeds` that save traffic, and return where the operations of each are.

    Raises `Decline` if there is none.
    """
    ledger, runs = search.ledger, list[list[Site]]()
    reason = "no other layout is cheaper, with the reshards to it and back"
    for run in _runs(search, seeds):
        before = _traffic(search, search.first_choices, run)
        after = _traffic(search, ledger.choices, filter(ledger.users.__getitem__, run))
        if _LEAST_SAVING * (before.bytes - after.bytes) >= max(before.bytes, 1):
            runs.append(run)
        reason = f"the best other layout takes {after}, and XLA's {before}"
    in_place = [
        s for s in map(search.sites.of_op.get, seeds) if s and _scatters_in_place(search, s)
    ]
    runs += ([site] for site in in_place)
    require(bool(runs), reason)
    places = [[site.op.location for site in run if site.op is not None] for run in runs]
    _state(search, [site for run in runs for site in run], in_place, module)
    return places


def _state(
    search: ShardingSearch, touched: Sequence[Site], in_place: list[Site], module: Module
) -> None:
    ledger, sites = search.ledger, search.sites
    changed = [site for site in touched if not _is_as_before(search, site)] + in_place
    stated, exchanges = _shardings_to_state(search, changed), _exchanges(search, touched)
    products = []
    for site in filter(ledger.users.__getitem__, changed):
        lowering = ledger.choices[site].offer.lowering
        if site.op is not None and lowering is not None and lowering.name is None:
            stated.update(zip(site.op.results, lowering.results, strict=True))
            products += [(site.op, lowering)] * isinstance(site.rule, Dot)

    for constant, sharding in search.constants.items():
        state_argument_sharding(constant, sharding)
    for op in dict.fromkeys(filter(None, map(producer, stated))):
        if not is_pinned(op) and op.name not in CONTROL_FLOW:
            shardings = (stated.get(x) or search.sharding(x) for x in op.results)
            op.attributes["sdy.sharding"] = shardings_attr(shardings)
        # Shardy copies what depends on no argument for each reader, and shards the copy anew.
        if op in sites.free_ops and op.name == REDUCE and op.operands[0] in stated:
            _constrain_operand(op, 0, stated[op.operands[0]])
    exchanges.build()
    # A loop cannot state its own shardings: XLA drops a carry, and then miscounts them.
    for site in touched:
        if site.place is not None and (carried := stated.get(site.names[1])):
            _constrain_operand(*site.place, carried)
    shield_from_folds(dict.fromkeys(filter(None, map(producer, stated))), module)
    for op, lowering in products:
        mend_product(op, lowering)


def _exchanges(search: ShardingSearch, touched: Sequence[Site]) -> Exchanges:
    """A result that is not made where it is expected goes straight to each reader."""
    wanted: dict[tuple[Op, int], Reshard] = {}
    made: dict[Value, Reshard] = {}
    for site in filter(search.ledger.users.__getitem__, touched):
        choice = search.ledger.choices[site]
        if (lowering := choice.offer.lowering) is not None and lowering.name is not None:
            continue  # `sw-partition` plans it, with its reshards
        for moved in choice.incoming:
            wanted.update(dict.fromkeys(_uses(search, site, moved), moved))
        if not _is_as_before(search, site):
            made.update((moved.value, moved) for moved in choice.outgoing)
    # A reader outside the run that needs the same reshard would have XLA send it a second time.
    for moved in dict.fromkeys(wanted.values()):
        for site in search.sites.readers[search.sites.name(moved.value)]:
            choice = search.ledger.choices[site]
            is_plain = choice.offer.lowering is not None and choice.offer.lowering.name is None
            if is_plain and search.ledger.users[site] and moved in choice.incoming:
                wanted.update(dict.fromkeys(_uses(search, site, moved), moved))
    exchanges = Exchanges(search.target.machine.bandwidths)
    expected = {use: moved for moved in made.values() for use in use_sites(moved.value)}
    for (user, index), moved in (expected | wanted).items():
        exchanges.add(moved._replace(start=made.get(moved.value, moved).start), user, index)
    return exchanges


def _runs(search: ShardingSearch, seeds: Iterable[Op]) -> Iterator[list[Site]]:
    """The connected sets of sites that make or read a value with a new sharding."""
    sites, seen = search.sites, set[Site]()
    for start in filter(None, map(sites.of_op.get, seeds)):
        run, pending = set[Site](), [start]
        while pending and start not in seen:
            for name in filter(search.ledger.has_moved, pending.pop().names):
                pending += (site for site in sites.readers[name] if site not in run)
                run.update(sites.readers[name])
        if run:
            seen |= run
            yield sorted(run, key=lambda site: site.number)


def _scatters_in_place(search: ShardingSearch, site: Site) -> bool:
    """Whether a product with a constant had best stay where it is, and scatter its sum."""
    choice = search.ledger.choices[site]
    lowering, is_still = choice.offer.lowering, not any(map(search.ledger.has_moved, site.names))
    is_live = search.ledger.users[site] > 0 and any(map(search.sites.is_free, site.names))
    return is_live and is_still and not choice.reshards and bool(lowering and scatters(lowering))


def _is_as_before(search: ShardingSearch, site: Site) -> bool:
    """Whether it runs as it did, on operands that are brought back to it."""
    ledger, first = search.ledger, search.first_choices.get(site)
    results = site.op.results if site.op is not None else site.names[1:]
    is_same = first is not None and first.needs == ledger.choices[site].needs
    return is_same and not any(map(ledger.has_moved, results))


def _traffic(search: ShardingSearch, choices: Mapping[Site, Choice], sites: Iterable[Site]) -> Cost:
    cost, moves = Cost(), dict[Reshard, None]()
    for site in sites:
        if (choice := choices.get(site)) is None:
            continue
        moves.update(dict.fromkeys(choice.reshards))
        if site.op is not None and (lowering := choice.offer.lowering) is not None:
            for sent in on_the_wire(lowering):
                cost.add(sent, search.repeats.changes(site.op.results[0]))
    for moved in moves:
        for sent in moved.transfers:
            cost.add(sent, search.repeats.moves(moved.value))
    return cost


def _shardings_to_state(search: ShardingSearch, touched: Sequence[Site]) -> dict[Value, Sharding]:
    """Of the values of the `touched` sites, and of the free values that those are made from."""
    sites, free = search.sites, free_shardings(search.ledger, splits_sums=not search.target.exact)
    found: dict[Value, Sharding] = {}
    pending = [name for site in touched for name in site.names]
    while pending:
        name = pending.pop()
        if name in found or not shape(name) or (op := producer(name)) is None or is_generated(name):
            continue
        if op in sites.free_ops and name in free:
            found[name] = free[name]
            pending += map(sites.name, op.operands)
        elif name in sites.movable:
            found[name] = search.sharding(name)
    return found


def _constrain_operand(op: Op, index: int, sharding: Sharding) -> None:
    builder = Builder()
    builder.move_before(op)
    op.operands[index] = builder.constrain(op.operands[index], sharding)


def _uses(search: ShardingSearch, site: Site, moved: Reshard) -> Iterator[tuple[Op, int]]:
    """The operands through which `site` reads a value that it needs moved."""
    sites, value = search.sites, site.values[0]
    if site.op is not None:
        lowering = search.ledger.choices[site].offer.lowering
        needs = zip(site.op.operands, lowering.operands if lowering else (), strict=False)
        for index, (operand, need) in enumerate(needs):
            if (operand, sites.outer(operand), need.sharding) == (need.value, *moved[::2]):
                yield site.op, index
    elif site.place is not None:
        yield site.place
    elif site.output is not None:
        yield from (use for use in use_sites(value) if not sites.is_inside(use[0]))

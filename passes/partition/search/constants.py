"""The shardings of free values: each device makes just the part that its readers want."""

import itertools

from shardwright.ir.mlir import Value
from shardwright.ir.sharding import Axes, Sharding, are_whole, shard_count
from shardwright.ir.types import shape
from shardwright.ops.factors import PARALLEL, is_mapped, shardings_of
from shardwright.ops.splits import fits
from shardwright.passes.partition.search.ledger import Ledger

REDUCE = "stablehlo.reduce"


def free_shardings(ledger: Ledger, splits_sums: bool = False) -> dict[Value, Sharding]:
    """For each free value that is read, the finest sharding that all its readers can slice.

    A table that one product wants by rows and another by columns is replicated. With
    `splits_sums`, a reduction takes a table as the other readers want it, and XLA finishes it.
    """
    sites, found = ledger.sites, dict[Value, Sharding]()

    def want(value: Value, sharding: Sharding) -> None:
        name = sites.name(value)
        found[name] = common_sharding(found.get(name, sharding), sharding)

    for site, choice in ledger.choices.items():
        for value, needed in choice.needs if ledger.users[site] else ():
            if sites.is_free(value):
                want(value, needed)
    for op, rule in reversed(sites.free_ops.items()):
        for place, result in enumerate(op.results):
            if (sharding := found.get(result)) is None:
                continue
            split = [
                (f, axes)
                for f in (rule.factors(op) if sharding.axes else ())
                if f.kind is PARALLEL and is_mapped(op, f)
                if (axes := sharding.dims[f.results[place] or 0]) and fits(op, f, axes)
            ]
            needs = shardings_of(op, sharding.mesh, split)
            for operand, need in zip(op.operands, needs, strict=False):
                if not (splits_sums and op.name == REDUCE and sites.name(operand) in found):
                    want(operand, need)
    return found


def common_sharding(first: Sharding, second: Sharding) -> Sharding:
    def prefix(one: Axes, other: Axes) -> Axes:
        pairs = zip(one, other, strict=False)
        return tuple(a for a, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))

    return first if first is second else first.with_dims(map(prefix, first.dims, second.dims))


def nameable(value: Value, sharding: Sharding) -> Sharding:
    """`sharding`, less what JAX could not give an argument: uneven splits and parts of axes."""
    pairs = zip(sharding.local_shape(shape(value)), shape(value), sharding.dims, strict=True)
    return sharding.with_dims(
        axes if block * shard_count(axes) == n and are_whole(axes) else ()
        for block, n, axes in pairs
    )

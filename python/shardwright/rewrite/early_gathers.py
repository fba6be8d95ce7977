"""Gathering a program's arguments first, where a rewrite would gather what it makes of them.

For a replicated `take(x, (i + 1) % n)`, XLA sends one all-reduce the size of `x`. As a shift it is
quicker, but takes a halo and a gather, which is more bytes. A gather of `x` alone is quicker too,
and no larger. Devices then repeat each other's work, so only the audit can tell whether it pays.
"""

from shardwright.ir.builder import Builder
from shardwright.ir.entry import is_public
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import body, functions, is_used, operations, terminator, use_sites
from shardwright.ir.sharding import Axes, Sharding, read_meshes, read_sharding, signature_sharding
from shardwright.ops.choices import block_bytes
from shardwright.rewrite.run import Run
from shardwright.spmd.cost import Cost


def choose_early_gathers(run: Run, vetoed: Cost, most_bytes: int) -> dict[Value, Sharding]:
    """The arguments, without the axes along which the `vetoed` rewrite of this module gathers.

    Empty if that alone moves over `most_bytes`, or could change the sharding of a result.
    """
    names = {name for kind, axes in vetoed.route_bytes if kind == "all-gather" for name in axes}
    entries = list(filter(is_public, functions(run.module).values()))
    if len(entries) != 1:
        return {}
    [entry], meshes, found = entries, read_meshes(run.module), {}

    def gathered(sharding: Sharding | None) -> Axes:
        return tuple(axis for axis in sharding.axes if axis.name in names) if sharding else ()

    for index, x in enumerate(body(entry).arguments):
        if is_used(x) and (stated := signature_sharding(entry, "arg_attrs", index)):
            sharding = read_sharding(stated, meshes)
            if axes := gathered(sharding):
                found[x] = sharding.without(axes)
    if not found or sum(map(block_bytes, found, found.values())) > most_bytes:
        return {}
    return {} if any(gathered(run.shardings().get(x)) for x in _unstated(entry)) else found


def apply_early_gathers(run: Run) -> None:
    """It counts as a gain, so that the program is also steered around XLA's bugs."""
    builder = Builder()
    for x, sharding in run.early_gathers.items():
        builder.move_before(operations(x.owner)[0])
        uses, whole = use_sites(x), builder.constrain(x, sharding)
        for user, index in uses:
            user.operands[index] = whole
        run.gains += 1
        run.statistics["gather_argument_first"] += 1
        run.changed()
    run.early_gathers = {}


def _unstated(entry: Op) -> list[Value]:
    results = enumerate(terminator(body(entry)).operands)
    return [x for index, x in results if signature_sharding(entry, "res_attrs", index) is None]

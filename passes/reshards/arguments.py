"""Gathering a program's arguments first, where a rewrite would gather what it makes of them."""

from dataclasses import dataclass

from shardwright.ir.builder import Builder
from shardwright.ir.entry import entry_function
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import body, is_used, operations, terminator, use_sites
from shardwright.ir.sharding import Axes, Sharding, read_meshes, read_sharding, signature_sharding
from shardwright.ops.choices import block_bytes
from shardwright.passes.reshards.direct import is_widened
from shardwright.rewrite.presets import GATHER_ARGUMENTS
from shardwright.rewrite.registry import module_pass
from shardwright.rewrite.run import Run


@dataclass(frozen=True)
class Options:
    axes: str = ""
    """The names of mesh axes, with semicolons between them."""
    most_bytes: int | None = None
    """Decline if the gathers would move more for each device."""

    def gathered(self, sharding: Sharding | None) -> Axes:
        names = self.axes.split(";")
        return tuple(axis for axis in sharding.axes if axis.name in names) if sharding else ()


@module_pass(GATHER_ARGUMENTS)
def gather_arguments(run: Run, options: Options) -> None:
    """Gather the arguments along some mesh axes, before anything reads them.

    For a replicated `take(x, (i + 1) % n)`, XLA sends one all-reduce the size of `x`. As a shift it
    is quicker, but takes a halo and a gather, which is more bytes. A gather of `x` alone is quicker
    too, and no larger. Devices then repeat each other's work, so no preset has this pass. The audit
    tries it on a rewrite that fails only the limit on bytes.

    It declines if a result whose sharding is not stated would lose one of those axes.

    Before: `f(x)`, with `x` sharded as `P("x", "y")`

    After: `f(with_sharding_constraint(x, P(None, "y")))`, for `axes=x`
    """
    entry = entry_function(run.module)
    if entry is None or not len(entry.regions[0].blocks) or run.obstacle():
        return
    wanted = _new_shardings(run, entry, options)
    if wanted and (reason := _objection(run, entry, wanted, options)):
        run.refuse(GATHER_ARGUMENTS, entry, reason)
        return
    builder = Builder()
    for x, sharding in wanted.items():
        builder.move_before(operations(x.owner)[0])
        uses, whole = use_sites(x), builder.constrain(x, sharding)
        for user, index in uses:
            user.operands[index] = whole
        run.gains += 1
        run.statistics[GATHER_ARGUMENTS] += 1
        run.changed()


def _new_shardings(run: Run, entry: Op, options: Options) -> dict[Value, Sharding]:
    meshes, found = read_meshes(run.module), {}
    for index, x in enumerate(body(entry).arguments):
        if is_used(x) and (stated := signature_sharding(entry, "arg_attrs", index)):
            sharding = read_sharding(stated, meshes)
            if (axes := options.gathered(sharding)) and not is_widened(x, run.machine):
                found[x] = sharding.without(axes)
    return found


def _objection(run: Run, entry: Op, wanted: dict[Value, Sharding], options: Options) -> str | None:
    size = sum(map(block_bytes, wanted, wanted.values()))
    if options.most_bytes is not None and size > options.most_bytes:
        return f"the gathers would move {size:,} bytes"
    for index, x in enumerate(terminator(body(entry)).operands):
        is_stated = signature_sharding(entry, "res_attrs", index) is not None
        if not is_stated and options.gathered(run.shardings().get(x)):
            return "a result would lose its sharding"
    return None

"""Which axes become manual when a map is run on each device's own rows.

Where the body also uses other axes, those are best left to XLA, in a partly manual region. Where
that is not safe, they become manual too, provided that gathering along them is cheap.
"""

from shardwright.analysis.loops import trip_count
from shardwright.errors import require
from shardwright.ir.manual import free_axes, regions_around
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import use_sites, walk
from shardwright.ir.sharding import Axes, Mesh, Sharding, replicated, shard_count
from shardwright.ir.types import rank
from shardwright.passes.loops.maps import RowMap
from shardwright.passes.loops.traffic import MapInterface
from shardwright.rewrite.rewriter import Rewriter
from shardwright.xla.manual_limits import (
    aborts_if_partly_manual,
    are_safe_for_indexing,
    is_callback,
)


def choose_manual_axes(
    found: RowMap, traffic: MapInterface, rw: Rewriter, shardings: dict[Value, Sharding], axes: Axes
) -> Axes:
    """`axes` split the rows, and `shardings` are those of the loop's values."""
    elsewhere = {v: s.without(axes) for v, s in shardings.items() if s.without(axes).axes}
    every = free_axes(found.loop, next(iter(shardings.values())).mesh)
    if not elsewhere:
        return every
    obstacle = _obstacle(found, elsewhere, shard_count(every) // shard_count(axes))
    if found.windowed and found.extent % shard_count(axes):
        obstacle = "it writes windows for an uneven number of rows"
    if obstacle is None:
        return axes
    # XLA splits the work along the other axes, and the rewrite would along `axes` alone.
    is_slower = any(shard_count(s.axes) > shard_count(axes) for s in elsewhere.values())
    pays = not is_slower and traffic.saving(rw, axes, unsplit=True) >= 0
    require(pays, f"{obstacle}, and uses other axes")
    return every


def _obstacle(found: RowMap, elsewhere: dict[Value, Sharding], devices: int) -> str | None:
    """Why the other axes, which have `devices` devices, cannot be left to XLA."""
    # The body may communicate along them, so all devices must take the same steps.
    if len(found.rows) != found.extent:
        return "it skips rows"
    for op in walk(found.loop):
        is_open_ended = op.name == "stablehlo.while" and trip_count(op) is None
        if is_open_ended or op.name in ("stablehlo.case", "stablehlo.if"):
            return "it branches"
        if is_callback(op):
            return "it has a callback"
        if aborts_if_partly_manual(op):
            split = [elsewhere[v] for v in (*op.operands, *op.results) if v in elsewhere]
            if not are_safe_for_indexing(split, devices):
                return f"it has a {op.name} on which XLA may abort"
    return None


def pin_indexing(old: Op, new: Op, rw: Rewriter, mesh: Mesh, manual: Axes) -> None:
    """Hold the gathers and scatters in `new`, a copy of `old`, to the shardings judged safe."""

    def pinned(value: Value, original: Value) -> Value:
        sharding = rw.sharding(original)
        kept = sharding.without(manual) if sharding and sharding.axes else None
        return rw.constrain(value, kept or replicated(mesh, rank(value)))

    pairs = (list(filter(aborts_if_partly_manual, walk(loop))) for loop in (old, new))
    for original, op in zip(*pairs, strict=True):
        with rw.before(op):
            for index, value in enumerate(original.operands):
                op.operands[index] = pinned(op.operands[index], value)
            rw.move_after(op)
            for result, value in zip(op.results, original.results, strict=True):
                uses, held = use_sites(result), pinned(result, value)
                for user, index in uses:
                    user.operands[index] = held


def require_safe_to_reshard(ops: list[Op]) -> None:
    """Decline to give new shardings to `ops` where the user's own region is partly manual."""
    for op in filter(aborts_if_partly_manual, ops):
        require(not regions_around(op), f"XLA may abort on a {op.name} in a partly manual region")

"""Recognising the modules on which XLA's partitioner may abort, and some on which it cannot."""

from collections.abc import Callable, Mapping

from shardwright.ir.groups import manual_axes
from shardwright.ir.manual import regions_around
from shardwright.ir.mlir import Module, Op, Value
from shardwright.ir.ops import (
    ELEMENTWISE,
    blocks_of,
    body,
    functions,
    operations,
    pad_widths,
    walk,
)
from shardwright.ir.sharding import Mesh, Sharding, read_meshes, replicated, shard_count
from shardwright.ir.types import rank, shape
from shardwright.ops.factors import PARALLEL, is_mapped, shardings_of
from shardwright.ops.registry import known_factors
from shardwright.xla.stand_ins import is_custom_partitioning

_PLAIN = ELEMENTWISE | {"func.return", "sdy.sharding_constraint"}
_PLAIN |= {
    f"stablehlo.{name}"
    for name in """broadcast_in_dim constant dot_general dynamic_slice dynamic_update_slice iota
    reduce reshape return slice transpose""".split()
}
_PLAIN_IF_LOCAL = {f"stablehlo.{name}" for name in ("concatenate", "gather", "scatter")}
_FEW = 100
"""With more, the audit is likelier to change the program, and its compilation would be wasted."""


def encloses_partitioner(original: Module, rewritten: Module) -> bool:
    """Whether a pass has put a `custom_partitioning` call into a manual region.

    XLA then aborts, but not in the helper process, where the call has a stand-in.
    """

    def enclosed(module: Module) -> bool:
        calls = filter(is_custom_partitioning, walk(module.operation))
        return any(map(regions_around, calls))

    return enclosed(rewritten) and not enclosed(original)


def spares_the_partitioner(
    module: Module, shardings: Callable[[], Mapping[Value, Sharding | None]]
) -> bool:
    """Whether XLA gets only a few plain operations to partition, on one mesh of 2^n devices.

    Each abort that is known lies in its partitioner, and needs another operation or another mesh.
    """
    meshes, found = list(read_meshes(module).values()), list(functions(module).values())
    is_one_mesh = len({(mesh.axes, mesh.device_ids) for mesh in meshes}) == 1
    if not is_one_mesh or len(found) != 1 or meshes[0].size.bit_count() != 1:
        return False
    if any(op.name == "stablehlo.custom_call" for op in walk(found[0])):
        return False
    left, count, doubtful = operations(body(found[0])), 0, []
    for op in left:
        if op.name == "sdy.manual_computation":
            if shard_count(manual_axes(op, meshes[0])) < meshes[0].size:
                return False
        elif op.name == "stablehlo.while":
            left += (inner for block in blocks_of(op) for inner in operations(block))
        elif len(op.regions) or any(
            getattr(x.type, "rank", 1) for x in (*op.operands, *op.results)
        ):
            count += 1
            if count > _FEW:
                return False
            if op.name in _PLAIN_IF_LOCAL:
                doubtful.append(op)
            elif op.name not in _PLAIN and not _only_extends(op):
                return False
    return all(_is_local(op, meshes[0], shardings()) for op in doubtful)


def _only_extends(op: Op) -> bool:
    """Whether it is a pad that neither spreads nor trims."""
    is_pad = op.name == "stablehlo.pad"
    return is_pad and all(min(low, high) >= 0 == gap for low, high, gap in pad_widths(op))


def _is_local(op: Op, mesh: Mesh, shardings: Mapping[Value, Sharding | None]) -> bool:
    """Whether each device computes an even block of the results from its blocks of the operands."""
    values = (*op.operands, *op.results)
    have = [shardings[x] or replicated(mesh, rank(x)) for x in values]
    factors = [f for f in known_factors(op) if f.kind is PARALLEL and is_mapped(op, f)]
    split = [(f, have[-1].dims[dim]) for f in factors if (dim := f.results[-1]) is not None]
    return all(
        mine.dims == local.dims and mine.divides(shape(x)) and not mine.unreduced
        for x, mine, local in zip(values, have, shardings_of(op, mesh, split), strict=True)
    )


def spreads_and_trims(op: Op) -> bool:
    """Whether it is a pad with interior padding and a negative edge in one dimension."""
    widths = pad_widths(op) if op.name == "stablehlo.pad" else []
    return any(interior and min(low, high) < 0 for low, high, interior in widths)

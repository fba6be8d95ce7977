"""Gathers and scatters. Single points of a sharded dimension are served by their owners."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from shardwright.errors import require
from shardwright.ir.indexed_access import IndexedAccess, forget_index_promises, indexed_access
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import body
from shardwright.ir.types import element_type, shape
from shardwright.ops import splits
from shardwright.ops.factors import PARALLEL, REDUCTION, Factor, FactorKind, Factors
from shardwright.ops.histogram import histogram
from shardwright.ops.movement import set_entry
from shardwright.ops.registry import rule
from shardwright.ops.rule import OpRule, axes_of
from shardwright.spmd.bits import require_bits
from shardwright.spmd.device import Device, Shard, merge_transfers
from shardwright.spmd.index_expr import clamped, index_type
from shardwright.spmd.lowering import Given, Lowering
from shardwright.spmd.monoid import monoid_of


class Indexing(OpRule):
    def lowerings(self, op: Op, given: Given) -> Iterator[Lowering]:
        """For a few points, which every device is told. XLA has better ways for many."""
        access, grid = indexed_access(op), given(op.operands[0])
        if access.batching_dims and 2 * math.prod(access.data_shape) >= math.prod(
            shape(access.operand)
        ):
            yield from super().lowerings(op, given)  # whole lines, as after a sort, can move
        dims = [dim for dim in access.indexed_dims if grid.dims[dim]]
        require(bool(dims) and all(access.sizes[dim] == 1 for dim in dims), "it reads no points")
        parallel = [factor for factor in self.factors(op) if factor.kind is PARALLEL]
        axes = axes_of(grid, dims)
        split = splits.as_given(op, parallel, lambda value: given(value).without(axes))[0]
        local = self.local(op, given, split, is_stock=True)
        kept = local.operands[0].sharding.with_axes({dim: grid.dims[dim] for dim in dims})
        require(kept == grid, "its windows cut a sharded dimension")
        is_few = math.prod(access.data_shape) <= math.prod(grid.local_shape(shape(access.operand)))
        is_told = all(
            given(need.value).covers(need.sharding) for need in local.operands[len(op.results) :]
        )
        require(is_few or is_told, "it has many points")
        grids = [need._replace(sharding=grid) for need in local.operands[: len(op.results)]]
        local = replace(local, operands=(*grids, *local.operands[len(grids) :]))
        yield self.at_owners(op, local, dims)

    def at_owners(self, op: Op, local: Lowering, dims: Sequence[int]) -> Lowering:
        """`local`, for an operand whose indexed `dims` are sharded too."""
        raise NotImplementedError


@rule("stablehlo.gather")
class Gather(Indexing):
    def factors(self, op: Op) -> Factors:
        """The points are independent, as are the dimensions that a window takes whole."""
        access = indexed_access(op)
        paired = {data_dim: dim for dim, data_dim in access.batching_dims.items()}
        places: list[tuple[int | None, int | None, int]]
        places = [(paired.get(to), dim, to) for dim, to in access.batch_dims.items()]
        places += [(dim, None, to) for dim, to in _whole_windows(access)]
        return tuple(
            Factor(kind=PARALLEL, size=access.data_shape[to], operands=(x, i), results=(to,))
            for x, i, to in places
        )

    def resize(self, op: Op, factors: Iterable[Factor]) -> None:
        for factor in factors:
            if (dim := factor.operands[0]) is not None and factor.operands[1] is None:
                set_entry(op, "slice_sizes", dim, shape(op.operands[0])[dim])
            if factor.operands[1] is not None:  # a part may be padded, or hold other points
                forget_index_promises(op)

    def at_owners(self, op: Op, local: Lowering, dims: Sequence[int]) -> Lowering:
        access, axes = indexed_access(op), axes_of(local.operands[0].sharding, dims)
        require_bits(element_type(op.result))

        def emit(device: Device, shards: Sequence[Shard]) -> list[Value]:
            b, (grid, points) = device.builder, shards
            indices, is_mine = _to_local(device, access, grid, points.block, dims)
            assert local.emit is not None
            [found] = local.emit(device, [grid, points._replace(block=indices)])
            forget_index_promises(found.owner.operation)
            batch = [shape(is_mine)[dim] for dim in access.batch_dims]
            mask = b.broadcast(
                b.reshape(is_mine, batch), shape(found), [*access.batch_dims.values()]
            )
            return [device.from_owner(found, mask, axes)]

        block = local.results[0].local_shape(shape(op.result))
        transfers = merge_transfers(element_type(op.result), block, axes)
        return replace(local, transfers=transfers, emit=emit)


@rule("stablehlo.scatter")
class Scatter(Indexing):
    in_place = True

    def factors(self, op: Op) -> Factors:
        """Shardy leaves the indexed dimensions unmarked, although the indices are global."""
        access, count = indexed_access(op), len(op.results)
        monoid = monoid_of(body(op))

        def factor(kind: FactorKind, x: int | None, indices: int | None, updates: int) -> Factor:
            return Factor(
                kind=kind,
                size=access.data_shape[updates],
                operands=(*[x] * count, indices, *[updates] * count),
                results=(x,) * count,
                monoid=monoid if kind is REDUCTION else None,
            )

        paired = {data_dim: dim for dim, data_dim in access.batching_dims.items()}
        points = (
            factor(PARALLEL if to in paired else REDUCTION, paired.get(to), dim, to)
            for dim, to in access.batch_dims.items()
        )
        windows = (pair for pair in _whole_windows(access) if pair[0] not in access.indexed_dims)
        return (*points, *(factor(PARALLEL, dim, None, to) for dim, to in windows))

    def lowerings(self, op: Op, given: Given) -> Iterator[Lowering]:
        yield from histogram(op, self.factors(op), given)
        yield from super().lowerings(op, given)

    def resize(self, op: Op, factors: Iterable[Factor]) -> None:
        if any(factor.operands[len(op.results)] is not None for factor in factors):
            forget_index_promises(op)

    def at_owners(self, op: Op, local: Lowering, dims: Sequence[int]) -> Lowering:
        """A point that a device does not own is out of its block's bounds, and so is dropped."""
        access, count, grid = indexed_access(op), len(op.results), local.operands[0].sharding

        def emit(device: Device, shards: Sequence[Shard]) -> list[Value]:
            blocks = [shard.block for shard in shards]
            blocks[count], _ = _to_local(device, access, shards[0], blocks[count], dims)
            copy = device.builder.clone_like(op, blocks, [shape(blocks[0])] * count)
            forget_index_promises(copy)
            return list(copy.results)

        return replace(local, results=(grid,) * count, emit=emit)


def _whole_windows(access: IndexedAccess) -> list[tuple[int, int]]:
    extents = shape(access.operand)
    return [
        (dim, to) for dim, to in access.window_dims.items() if access.sizes[dim] == extents[dim]
    ]


def _to_local(
    device: Device, access: IndexedAccess, grid: Shard, indices: Value, dims: Sequence[int]
) -> tuple[Value, Value]:
    """The indices counted from this device's block along `dims`, and whether they lie in it.

    They are first brought near the whole array: into it for a gather, and next to it for a scatter.
    """
    b, element, parts, tests = device.builder, index_type(grid.whole), [], []
    vector_dim = access.vector_dim
    for place, dim in enumerate(access.indexed_dims):
        part = indices if vector_dim is None else b.slice_dim(indices, vector_dim, place, place + 1)
        low, high = (
            (0, grid.whole[dim] - access.sizes[dim]) if access.clamps else (-1, grid.whole[dim])
        )
        index = clamped(b, part, low, high, element)
        if dim in dims:
            index -= device.first_index(grid, dim)
            tests.append(index.within(shape(grid.block)[dim]))
        parts.append(index.value)
    is_mine = functools.reduce(functools.partial(b.elementwise, "and"), tests)
    return parts[0] if vector_dim is None else b.concatenate(parts, vector_dim), is_mine

"""Concatenations. Most only add edges or shift, and the halo planner takes those."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from shardwright.errors import Decline, require
from shardwright.geometry.row_tables import runs_of
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import int_attr, ints_attr, producer, users
from shardwright.ir.sharding import shard_count
from shardwright.ir.strided_boxes import as_slice, take, with_range
from shardwright.ir.types import rank, shape, with_extent
from shardwright.ops.access import Array, Patched, operands_of, placed
from shardwright.ops.choices import is_generated
from shardwright.ops.movement import Movement
from shardwright.ops.registry import named_lowering, rule
from shardwright.ops.roll import as_roll
from shardwright.ops.rule import needs_of
from shardwright.spmd.device import Device, Shard
from shardwright.spmd.fixed_order import in_fixed_order
from shardwright.spmd.lowering import Given, Lowering

_CONCATENATE = "stablehlo.concatenate"
_ONLY_SHIFTS = "it only moves elements to their neighbours"
_FEW_RUNS = 4
"""The halo planner sends so many in one message for each distance."""
_MOST_STRIDED = 1 << 14
"""Each row of a strided part is an entry in a table."""


@rule(_CONCATENATE)
class Concatenate(Movement):
    is_self_contained = False

    def moved_dims(self, op: Op) -> Iterable[int]:
        return [int_attr(op, "dimension")]

    def array(self, op: Op) -> Array:
        dim, patches, start = int_attr(op, "dimension"), [], 0
        for part in operands_of(op):
            patches.append(placed(part, with_extent((0,) * rank(op.result), dim, start)))
            start += part.shape[dim]
        return Patched(shape(op.result), patches)

    def can_map(self, op: Op, given: Given) -> bool:
        try:
            _delivered(op, given)
        except Decline:
            return not _gathers_in_parts(op, given)
        return False

    def lowerings(self, op: Op, given: Given) -> Iterator[Lowering]:
        if self.can_map(op, given):
            yield from super().lowerings(op, given)
        else:
            yield _from_whole_sources(op, given)


@named_lowering("concatenate_across_shards", _CONCATENATE, group="sw-whole-axis")
def concatenate_across_shards(op: Op, given: Given) -> Iterator[Lowering]:
    """Send each part of a concatenation, or of a permutation of blocks, straight to its place.

    Before: `concatenate([a, b])` or `x.reshape(16, -1)[ORDER]` along a sharded dimension

    After: two `collective_permute`s, for each of which a device chooses what to send
    """
    yield _delivered(op, given)


def _delivered(op: Op, given: Given) -> Lowering:
    dim, wanted = int_attr(op, "dimension"), given(op.result)
    axes, extent = wanted.dims[dim], shape(op.result)[dim]
    require(bool(axes), "the dimension is not sharded")
    longest = max(shape(part)[dim] for part in op.operands)
    is_shift = (extent - longest) * min(shard_count(axes), 4) < extent
    require(not is_shift, _ONLY_SHIFTS)
    require(not any(map(as_roll, users(op.result))), "it doubles an array for a run-time roll")

    numbers, runs = dict[Value, int](), []
    for part in op.operands:
        source, rows = _origin(part, dim)
        number = numbers.setdefault(source, len(numbers))
        is_run = rows.step == 1
        runs.append([[number, rows[0], len(rows)]] if is_run else runs_of(number, np.array(rows)))
    sources = [(x, bool(given(x).dims[dim]) and not is_generated(x)) for x in numbers]
    require(2 * longest <= extent or sum(is_split for _, is_split in sources) > 1, _ONLY_SHIFTS)
    is_thin = (is_split and shape(x)[dim] < shard_count(axes) for x, is_split in sources)
    require(not any(is_thin), "a part is too thin to split")
    table = np.concatenate(runs)
    return in_fixed_order(op.result, wanted, dim, sources, table, len(table) <= _FEW_RUNS)


def _gathers_in_parts(op: Op, given: Given) -> bool:
    """Whether many slices, each too thin to be sharded, bring most of a sharded array to all."""
    dim = int_attr(op, "dimension")
    if len(op.operands) <= _FEW_RUNS or given(op.result).dims[dim]:
        return False
    taken = Counter[Value]()
    for source, rows in (_origin(part, dim) for part in op.operands if not given(part).dims[dim]):
        taken[source] += len(rows)
    return any(given(x).dims[dim] and 2 * n > shape(x)[dim] for x, n in taken.items())


def _from_whole_sources(op: Op, given: Given) -> Lowering:
    """About what XLA spends. It also reads past slices, whose gathers would else seem free."""
    dim = int_attr(op, "dimension")
    origins = [_origin(part, dim) for part in op.operands]
    sources = list(dict.fromkeys(source for source, _ in origins))
    whole = given(op.result).with_axes({dim: ()})

    def emit(device: Device, shards: Sequence[Shard]) -> list[Value]:
        b, parts = device.builder, []
        for source, rows in origins:
            x, descends = shards[sources.index(source)].block, rows.step < 0
            window = with_range(tuple(map(range, shape(x))), dim, rows[::-1] if descends else rows)
            parts.append(b.reverse(take(b, x, window), [dim] * descends))
        return [b.concatenate(parts, dim)]

    needs = needs_of(sources, [whole] * len(sources))
    return Lowering(operands=needs, results=(whole,), emit=emit, is_stock=True)


def _origin(part: Value, dim: int) -> tuple[Value, range]:
    """The array that `part` is cut from along `dim` alone, forwards or backwards, and its rows."""
    x, rows = part, range(shape(part)[dim])
    while (op := producer(x, "stablehlo.slice", "stablehlo.reverse")) is not None:
        whole = shape(op.operands[0])
        if op.name == "stablehlo.slice":
            window = as_slice(x)[1][dim]
            is_along = with_extent(whole, dim, len(window)) == shape(x)
        else:
            window, is_along = range(whole[dim])[::-1], ints_attr(op, "dimensions") == (dim,)
        if not is_along or (window.step != 1 and len(rows) > _MOST_STRIDED):
            break
        first, step = window[rows[0]], window.step * rows.step
        x, rows = op.operands[0], range(first, first + step * len(rows), step)
    return x, rows

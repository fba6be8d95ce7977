"""What stock XLA would spend on some operations, estimated without compiling them."""

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from shardwright.geometry.boxes import (
    AffineAccess,
    Box,
    IndexMap,
    Interval,
    ceil_div,
    replaced,
    whole,
)
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import int_attr, ints_attr, producer
from shardwright.ir.sharding import Axes, shard_count
from shardwright.ir.types import Shape, element_bytes, element_type, shape
from shardwright.ops.access import Array, Dilated, Mapped, Operand, Patch, Patched
from shardwright.ops.choices import Reshard, block_bytes, is_generated, needless_reshards, reshards
from shardwright.ops.rule import OpRule, local_arithmetic
from shardwright.ops.run_time_window import UPDATE, literal_starts
from shardwright.ops.window_dims import WindowDim, window_dims
from shardwright.spmd.cost import Cost, LocalWork, Machine, Transfer, Work
from shardwright.spmd.lowering import Given, Lowering
from shardwright.spmd.repeats import Repeats
from shardwright.xla.aborts import spreads_and_trims
from shardwright.xla.miscut_dims import overlapping_dims

_PERMUTE = "collective-permute"
_CUTTING = ("stablehlo.slice", "stablehlo.pad")


class BaselineCost:
    """The least that partitioning one operation at a time, with every value split evenly, sends.

    XLA reaches this for a slice, a pad, a roll, a reversal or a window. For an update it gathers.
    It sends equal values once: `same` tells those. `repeats` knows what it sends before a loop.
    """

    def __init__(
        self, given: Given, repeats: Repeats, same: Callable[[Value], Hashable], machine: Machine
    ) -> None:
        self.is_lower_bound = False
        """Whether XLA is known to send far more, as for most concatenations."""
        self.may_fail = False
        """Whether there is an operation that XLA may abort on, or get wrong."""
        self._given, self._repeats, self._same, self._machine = given, repeats, same, machine
        self._work: dict[Hashable, tuple[Sequence[Work], int]] = {}
        self._uncut: dict[Hashable, Callable[[], Sequence[Work]]] = {}

    @property
    def cost(self) -> Cost:
        return Cost.of((piece, repeats) for work, repeats in self._work.values() for piece in work)

    @property
    def with_whole_rows(self) -> Cost:
        """`cost`, and the elements that XLA sends for a slice only to cut them off."""
        return Cost.of(
            (piece, repeats)
            for key, (work, repeats) in self._work.items()
            for piece in (self._uncut[key]() if key in self._uncut else work)
        )

    def add_shifts(self, op: Op, array: Array) -> None:
        """Count `op`, whose first result `array` reads along sharded dimensions."""
        result, x = op.results[0], op.operands[0]
        pairs = zip(self._given(result).dims, self._given(x).dims, strict=True)
        dims = (
            self._given(result).dims
            if isinstance(array, Mapped)
            else tuple(a or b for a, b in pairs)
        )
        reads = [read for read in _reads(array) if self._is_spread(op.operands[read.operand])]
        if op.name == "stablehlo.select_and_scatter":
            halo = tuple(map(_both_sides, window_dims(op)))
            result = op.operands[1]
            reads = [_Read(0, shape(x), whole(shape(result)), halo)]
            self.is_lower_bound |= bool(_transfers(reads, result, dims))
        elif _is_roll(op) and len(reads) == 2:
            for half in op.operands:
                self._work.pop(self._same(half), None)
            rolled = producer(x.owner.operands[0], "stablehlo.slice")
            self.is_lower_bound |= self._machine.merges_slices and rolled is not None
            reads = _rolled(reads, shape(result), int_attr(op, "dimension"))
        elif op.name in ("stablehlo.concatenate", UPDATE):
            self.is_lower_bound = True
        elif op.name == "stablehlo.convolution":
            self.is_lower_bound |= int_attr(op, "feature_group_count") > 1
        self.may_fail |= spreads_and_trims(op) or any(dims[dim] for dim in overlapping_dims(op))
        sent, key = _transfers(reads, result, dims), self._same(op.results[0])
        if op.name in _CUTTING:
            self._uncut[key] = functools.partial(_transfers, reads, result, dims, cuts=True)
        if op.name == "stablehlo.reverse":  # one message serves all the reversed dimensions
            sent = sorted(sent, key=lambda transfer: transfer.bytes)[-1:]
        elif op.name == UPDATE:
            sent.append(_gather_for_update(op, dims))
        self._work.setdefault(key, (sent, self._repeats.changes(op.results[0])))

    def add_lowering(self, op: Op, rule: OpRule, lowering: Lowering) -> None:
        """Count `op`, which XLA runs as `lowering` does."""
        heavy = local_arithmetic(rule, op, lowering) if rule.arithmetic(op) > 1 else 0
        work: list[Work] = [*lowering.transfers, LocalWork(heavy)]
        self._work[op] = work, self._repeats.changes(op.results[0])
        needless = needless_reshards(op, rule, lowering, self._given)
        for moved in (*reshards(op, lowering, self._given), *needless):
            self.add_reshard(moved)

    def add_reshard(self, moved: Reshard) -> None:
        """Where we need several exchanges, XLA may know a shorter way."""
        sent = moved.transfers
        if len(sent) > 1 and any(transfer.kind != "all-gather" for transfer in sent):
            sent = (sent[-1]._replace(bytes=block_bytes(moved.value, moved.end)),)
        key = self._same(moved.value), moved.start, moved.end
        self._work[key] = sent, self._repeats.moves(moved.value)

    def _is_spread(self, value: Value) -> bool:
        """Whether a device must ask others for the parts of `value` that it does not hold."""
        return any(self._given(value).dims) and not is_generated(value)


def shift_transfers(op: Op, array: Array, dims: tuple[Axes, ...]) -> list[Transfer]:
    """The halos of `op` alone, if all its arrays are split by `dims`."""
    return _transfers(list(_reads(array)), op.results[0], dims)


class _Read(NamedTuple):
    """The `box` of a result reads an operand of shape `source` through `indices`."""

    operand: int
    source: Shape
    box: Box
    indices: IndexMap


def _reads(array: Array) -> Iterator[_Read]:
    if isinstance(array, Patched):
        parts = list(array.patches)
    elif isinstance(array, Mapped):
        parts = [
            Patch(whole(array.shape), *pair)
            for pair in zip(array.operands, array.indices, strict=True)
        ]
    else:
        return
    for box, source, indices in parts:
        while isinstance(source, Patched):  # the first patch of a padded array is the array
            _, source, inner = source.patches[0]
            indices = tuple(_through(indices, index) for index in inner)
        origin = source.source if isinstance(source, Dilated) else source
        if isinstance(origin, Operand):
            yield _Read(origin.number, source.shape, box, indices)


def _through(outer: IndexMap, index: AffineAccess) -> AffineAccess:
    first = index if index.dim is None else outer[index.dim]
    return first._replace(
        stride=index.stride * first.stride, offset=index.stride * first.offset + index.offset
    )


def _transfers(
    reads: Sequence[_Read], result: Value, dims: tuple[Axes, ...], cuts: bool = False
) -> list[Transfer]:
    by_source: dict[tuple[int, Shape], tuple[tuple[Box, IndexMap], ...]] = {}
    for operand, source, box, indices in reads:
        by_source[operand, source] = (*by_source.get((operand, source), ()), (box, indices))
    counts, width = tuple(map(shard_count, dims)), element_bytes(element_type(result))
    return [
        Transfer.over(_PERMUTE, dims[dim], length * width)
        for (_, source), parts in by_source.items()
        for dim, length in _sent_lengths(parts, source, shape(result), counts, cuts)
    ]


def _gather_for_update(op: Op, dims: tuple[Axes, ...]) -> Transfer:
    """XLA gathers the array along each dimension in which the update spans several blocks."""
    spans = zip(
        literal_starts(op) or (), shape(op.operands[1]), shape(op.result), dims, strict=True
    )
    elements = 1
    for start, size, extent, axes in spans:
        block = ceil_div(extent, shard_count(axes))
        elements *= (
            extent if size < extent and start // block != (start + size - 1) // block else block
        )
    return Transfer.over(
        "all-gather", sum(dims, ()), elements * element_bytes(element_type(op.result))
    )


def _both_sides(window: WindowDim) -> AffineAccess:
    """A pooling's gradient also reads the earlier windows that overlap a device's first."""
    overlap = max(window.access.window - window.access.stride, 0)
    return window.access._replace(
        offset=-window.low - overlap, window=window.access.window + overlap
    )


def _is_roll(op: Op) -> bool:
    """The one concatenation that XLA recognises: the two halves of an array, swapped."""
    if op.name != "stablehlo.concatenate" or len(op.operands) != 2:
        return False
    tail, head = (producer(half, "stablehlo.slice") for half in op.operands)
    if tail is None or head is None or tail.operands[0] != head.operands[0]:
        return False
    dim = int_attr(op, "dimension")
    return (
        shape(tail.operands[0]) == shape(op.result)
        and ints_attr(head, "start_indices")[dim] == 0
        and ints_attr(tail, "start_indices")[dim] == shape(head.result)[dim]
    )


def _rolled(halves: Sequence[_Read], array: Shape, dim: int) -> list[_Read]:
    """The halves as reads of the array that they were cut from."""
    tail, head = halves
    moved = replaced(tail.indices, dim, AffineAccess(dim, 1, head.source[dim]))
    return [_Read(0, array, tail.box, moved), _Read(0, array, head.box, head.indices)]


@functools.lru_cache(maxsize=4096)
def _sent_lengths(
    parts: tuple[tuple[Box, IndexMap], ...], source: Shape, result: Shape, counts: Shape, cuts: bool
) -> tuple[tuple[int, int], ...]:
    """The dimension and the elements of each message that brings `parts` of one source.

    A slice or a pad `cuts` each sharded dimension after its exchange, and the others last. So XLA
    sends whole rows for `x[200:216, 96:112]`, and cuts the columns from what has arrived.
    """
    block = tuple(map(ceil_div, result, counts))
    sent: dict[tuple[int, int], int] = {}
    for box, indices in parts:
        wanted = [min(hi - lo, n) for (lo, hi), n in zip(box, block, strict=True)]
        across = list(map(max, wanted, map(ceil_div, source, counts)) if cuts else wanted)
        for index, extent in zip(indices, source, strict=True):
            dim = index.dim
            if dim is None or counts[dim] == 1:
                continue
            for offset, length in _shift(index, box[dim], block[dim], extent, counts[dim]):
                # The two halves of a roll share a route. A window's two sides never do.
                key = dim, offset % counts[dim] if index.window == 1 else offset
                sent[key] = max(sent.get(key, 0), length * math.prod(across) // across[dim])
            across[dim] = wanted[dim] + index.window - 1  # a window's corners ride along
    return tuple((dim, length) for (dim, _), length in sent.items())


def _shift(
    index: AffineAccess, span: Interval, block: int, extent: int, devices: int
) -> tuple[Interval, ...]:
    """For each neighbour's offset, the most elements that a device takes from that neighbour."""
    held = ceil_div(extent, devices)
    longest: dict[int, int] = {}
    for device in range(span[0] // block, ceil_div(span[1], block)):
        lo, hi = index.image(max(span[0], device * block), min(span[1], device * block + block))
        lo, hi = max(lo, 0), min(hi, extent)
        for owner in range(lo // held, ceil_div(hi, held)):
            if owner != device:
                # A reversal pairs each device with another, in one message.
                offset = owner - device if index.stride > 0 else owner + device + 2 - devices
                length = min(hi, owner * held + held) - max(lo, owner * held)
                longest[offset] = max(longest.get(offset, 0), length)
    return tuple(longest.items())

"""A sort of which only the first or last few elements are read."""

from typing import NamedTuple

from shardwright.errors import require
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import ints_attr
from shardwright.ir.types import rank, shape
from shardwright.passes.summaries.sharded_sort import (
    POSITION_BYTES,
    ShardedSort,
    readers,
    sorted_dim,
)
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.device import Device


class _Read(NamedTuple):
    """A slice of a result, or of its reversal."""

    op: Op
    result: int
    is_reversed: bool
    skipped: int
    """How far it starts after the start of what it slices. 0 if it is nearer to that."""
    depth: int
    """How many elements it needs, counted from the nearer end."""

    @property
    def is_high(self) -> bool:
        return bool(self.skipped) != self.is_reversed


def _reads(op: Op) -> list[_Read]:
    dim, found = sorted_dim(op), []
    for read, source, number, is_reversed in readers(op):
        require(read.name == "stablehlo.slice", "more than its ends is read")
        start, limit = (ints_attr(read, f"{end}_indices")[dim] for end in ("start", "limit"))
        rest = shape(source)[dim] - start
        skipped, depth = (start, rest) if rest < limit else (0, limit)
        found.append(_Read(read, number, is_reversed, skipped, max(depth, 1)))
    return found


@pattern("sort_ends_across_shards", "stablehlo.sort", group="sw-whole-axis", benefit=3)
def sort_ends_across_shards(op: Op, rw: Rewriter) -> None:
    """Sort each block, and gather only the ends that may be read. Ties keep their order.

    Before: `sort(x)[-k:]` or `argsort(x)[:k]` along a sharded dimension, which moves all of `x`

    After: `sort(all_gather(sort(block)[-k:]))[-k:]`
    """
    reads = require(_reads(op) or None, "it is not read")
    sort = ShardedSort(op, rw)
    depths = {
        is_high: max(read.depth for read in reads if read.is_high == is_high)
        for is_high in dict.fromkeys(read.is_high for read in reads)
    }
    sent = sum(depths.values()) * (sort.element_bytes + POSITION_BYTES * sort.needs_positions)
    require(sent < sort.block * sort.element_bytes, "the ends would be no smaller than a block")
    ends = {is_high: _end(sort, depth, is_high) for is_high, depth in depths.items()}
    made = [_read_again(rw, read, ends[read.is_high][read.result], sort) for read in reads]
    for read, new in zip(reads, made, strict=True):
        rw.replace(read.op, new)
    rw.estimate_shardings()


def _end(sort: ShardedSort, count: int, is_high: bool) -> list[Value]:
    def work(device: Device, rows: list[Value]) -> list[Value]:
        b, last = device.builder, rank(rows[0]) - 1

        def best(candidates: list[Value]) -> list[Value]:
            start = shape(candidates[0])[last] - count if is_high else 0
            return [b.slice_dim(x, last, start, start + count) for x in sort.sort(b, candidates)]

        return best(device.all_gather_together(best(rows), sort.axes, last))

    padding = -1 if is_high else sort.extent
    return sort.region(count, (), padding if sort.needs_positions else None, work)


def _read_again(rw: Rewriter, read: _Read, end: Value, sort: ShardedSort) -> Value:
    starts, limits, strides = (
        list(ints_attr(read.op, name)) for name in ("start_indices", "limit_indices", "strides")
    )
    missing = sort.extent - shape(end)[sort.dim] if read.skipped else 0
    starts[sort.dim] -= missing
    limits[sort.dim] -= missing
    return rw.slice(rw.reverse(end, [sort.dim] * read.is_reversed), starts, limits, strides)

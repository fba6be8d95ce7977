"""Long lists of indices that may name any row: each device works on a block of the list."""

import contextlib
from dataclasses import replace

from shardwright.errors import Decline, require
from shardwright.ir.indexed_access import GATHER, SCATTER, build_access, forget_index_promises
from shardwright.ir.manual import manual_region
from shardwright.ir.mlir import Op, Value
from shardwright.ir.sharding import missing
from shardwright.ir.types import element_type, shape
from shardwright.passes.reach.entries import closed_entries
from shardwright.passes.reach.lookups import Lookup, lookup_of, split_scatter
from shardwright.passes.reach.siblings import in_order, splittable_monoid, sum_around
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.device import Device, Shard
from shardwright.spmd.lowering import kernel_region
from shardwright.spmd.reshard import reshard


@pattern("split_entries", GATHER, group="sw-indexing", exact=False)
def split_entries(op: Op, rw: Rewriter) -> None:
    """Give each device a block of a long list of indices, and all of the array that they index.

    Before: `segment_sum(f(u[columns]), rows)`, where every device sums `u[columns]` and runs `f`

    After: `psum(segment_sum(f(all_gather(u)[columns[own]]), rows[own]))`
    """
    lookups = closed_entries(lookup_of(op, rw), rw, keeps_order=True).lookups.values()
    gathers = [each for each in lookups if each.access.clamps]
    sent = sum({each.access.operand: each.extent for each in gathers}.values())
    sent += sum(each.extent for each in lookups if not each.access.clamps)
    require(sent < sum(each.count for each in gathers), "its entries are few beside the rows")
    wholes: dict[Value, Value] = {}
    for each in gathers:
        x, indices = each.access.operand, each.access.indices
        rw.move_before(each.op)
        if x not in wholes:
            rw.move_to_definition(x)
            gathered = reshard(x, each.grid, each.grid.without(each.axes))
            [wholes[x]] = kernel_region(rw, gathered, [x.type])
            rw.move_before(each.op)
        each.op.operands[0] = wholes[x]
        each.op.operands[1] = rw.constrain(indices, each.split_indices)
        rw.modified(each.op)
    rw.estimate_shardings()


@pattern("scatter_split_entries", SCATTER, group="sw-indexing", exact=False)
def scatter_split_entries(op: Op, rw: Rewriter) -> None:
    """Scatter each device's entries into one whole array, and reduce-scatter that.

    Before: `u.at[left].add(a).at[right].add(b)`, which all-reduces the whole of `u` twice

    After: `u + reduce_scatter(zeros.at[left[own]].add(a[own]).at[right[own]].add(b[own]))`
    """
    monoid, first = splittable_monoid(op), _long_and_split(op, rw)
    found = {op: first}

    def join(other: Op) -> bool:
        with contextlib.suppress(Decline):
            if (lookup := _long_and_split(other, rw)).is_like(first):
                found[other] = lookup
        return other in found

    terms = sum_around(op, rw, found, join)
    require(len(found) > 1 or len(first.dims) > 1 or terms.keeps_signs, "XLA reduces it as well")
    lookups, device = [found[each] for each in in_order(found)], Device(rw, first.grid.mesh)
    wide = first.grid.without(first.axes)

    def signed(x: Value) -> Value:
        """XLA's sums start from 0.0. Between two negations, one of no terms is -0.0."""
        return rw.elementwise("negate", x) if terms.keeps_signs else x

    def write(blocks: list[Value]) -> list[Value]:
        identity = monoid.constant(rw, element_type(op.result))
        total = rw.broadcast(identity, wide.local_shape(shape(op.result)))
        for each, indices, data in zip(lookups, blocks[::2], blocks[1::2], strict=True):
            sizes = wide.local_shape(each.access.sizes)
            local = replace(each.access, operand=total, indices=indices, sizes=sizes)
            shard = Shard(signed(data), each.split_data, shape(each.data))
            real = device.fill_padding(shard, [each.data_dim], identity)
            forget_index_promises(copy := build_access(rw, each.op, local))
            copy.operands[2], total = real, copy.result
        for dim in first.dims:
            axes = first.grid.dims[dim]
            total = rw.pad_dim(total, dim, 0, missing(shape(total)[dim], axes))
            total = device.reduce_scatter(monoid, total, axes, dim)
        return [signed(total)]

    rw.move_before(terms.root)
    inputs = [
        pair
        for each in lookups
        for pair in ((each.access.indices, each.split_indices), (each.data, each.split_data))
    ]
    [total] = manual_region(rw, inputs, [(op.result.type, first.grid)], write)
    terms.replace(rw, total)
    rw.estimate_shardings()


def _long_and_split(op: Op, rw: Rewriter) -> Lookup:
    lookup = split_scatter(op, rw)
    require(not lookup.is_new, "its result is not sharded")
    require(lookup.count >= lookup.extent, "its entries are few beside the rows")
    return lookup

"""A sort along a sharded dimension, as rows that each device holds a part of.

Each element may travel with its position in the unsorted row. Positions settle ties as a stable
sort does, wherever the elements lie, and stand in for the iota of an `argsort`. A position outside
the row marks padding, which sorts before or after everything else.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from shardwright.errors import require
from shardwright.ir.builder import Builder, i64
from shardwright.ir.manual import manual_region
from shardwright.ir.mlir import Op, Value, ir
from shardwright.ir.ops import (
    body,
    bool_attr,
    captured_values,
    comparison,
    has_attr,
    int_attr,
    ints_attr,
    is_used,
    operations,
    producer,
    users,
)
from shardwright.ir.sharding import Axes, shard_count
from shardwright.ir.types import (
    Shape,
    element_bytes,
    element_type,
    is_integer,
    rank,
    scalar_type,
    shape,
    tensor,
    with_extent,
)
from shardwright.rewrite.rewriter import Rewriter
from shardwright.rewrite.sharded import require_sharded
from shardwright.spmd.bits import require_bits
from shardwright.spmd.device import Device, Shard
from shardwright.spmd.index_expr import IndexExpr

POSITION_BYTES = 4


class Operand(NamedTuple):
    source: Value
    """The operand, before any reversal along the sorted dimension."""
    is_reversed: bool
    is_iota: bool


def sorted_dim(op: Op) -> int:
    return (int_attr(op, "dimension") if has_attr(op, "dimension") else -1) % rank(op.operands[0])


def is_reversal(op: Op | None, dim: int) -> bool:
    is_reverse = op is not None and op.name == "stablehlo.reverse"
    return is_reverse and ints_attr(op, "dimensions") == (dim,)


def readers(sort: Op) -> Iterator[tuple[Op, Value, int, bool]]:
    """Each with what it reads, the number of that result, and whether it reads its reversal."""
    for number, result in enumerate(sort.results):
        for user in users(result):
            is_reversed = is_reversal(user, sorted_dim(sort))
            source = user.result if is_reversed else result
            for read in users(source) if is_reversed else [user]:
                yield read, source, number, is_reversed


def counts_along(value: Value, dim: int) -> bool:
    """Whether it is an iota along `dim`, in a type that holds any position."""
    iota, element = producer(value, "stablehlo.iota"), element_type(value)
    counts = iota is not None and int_attr(iota, "iota_dimension") == dim
    return counts and is_integer(element) and element.width >= 32


def _operand(value: Value, dim: int) -> Operand:
    is_reversed = is_reversal(op := producer(value), dim)
    source = op.operands[0] if op is not None and is_reversed else value
    return Operand(source, is_reversed, counts_along(source, dim))


def _unmerged(value: Value, dim: int) -> Value:
    """What `value` is reshaped from, if that only merges some dimensions into `dim`."""
    if (op := producer(value, "stablehlo.reshape")) is None:
        return value
    parts, dims = shape(op.operands[0]), shape(value)
    end = dim + 1 + len(parts) - len(dims)
    merges = end > dim and parts[:dim] == dims[:dim] and parts[end:] == dims[dim + 1 :]
    return op.operands[0] if merges else value


def _orders_nan(op: Op) -> bool:
    """With a plain `<` on floats, where a NaN ends up depends on the algorithm."""
    return all(
        comparison(step) in ("EQ", "NE")
        or is_integer(element_type(step.operands[0]))
        or (has_attr(step, "compare_type") and "TOTALORDER" in str(step.attributes["compare_type"]))
        for step in operations(body(op))
        if step.name == "stablehlo.compare"
    )


def _settles_ties(op: Op) -> bool:
    """Unless a sort is stable, the algorithm decides the order of what equal keys carry along."""
    carried = (
        result
        for result, compared in zip(op.results, list(body(op).arguments)[::2], strict=True)
        if not is_used(compared)
    )
    return bool_attr(op, "is_stable") or not any(map(is_used, carried))


class ShardedSort:
    """Declines unless the sorted dimension, or one that is merged into it, is sharded."""

    def __init__(self, op: Op, rw: Rewriter) -> None:
        self.op, self._rw, self.dim = op, rw, sorted_dim(op)
        self.extent = shape(op.operands[0])[self.dim]
        self._operands = [_operand(value, self.dim) for value in op.operands]
        self._arrays = [each for each in self._operands if not each.is_iota]
        require(bool(self._arrays), "it sorts only indices")
        first = max(self._arrays, key=lambda each: self._devices_under(each.source))
        self._is_reversed, source = first.is_reversed, _unmerged(first.source, self.dim)
        self._whole = shape(source)
        self._merged = range(self.dim, self.dim + 1 + rank(source) - rank(first.source))
        self._given = given = require_sharded(rw, op, source)
        self.axes: Axes = tuple(axis for dim in self._merged for axis in given.dims[dim])
        require(bool(self.axes), "the sorted dimension is not sharded")
        require(self.extent < 1 << 30, "its positions need over 32 bits")
        require(not captured_values(op), "its comparator uses values from outside")
        require(_orders_nan(op), "its comparator does not order NaN")
        require(_settles_ties(op), "it is not stable, so its ties could come out in another order")
        for value in op.operands:
            require_bits(element_type(value))
        self.sharding = given.with_dims(
            (*given.dims[: self.dim], self.axes, *given.dims[self._merged.stop :])
        )
        self.devices = shard_count(self.axes)
        self.block = math.prod(given.local_shape(self._whole)[dim] for dim in self._merged)
        """How many elements of a row each device holds, padding included."""
        self.element_bytes = sum(element_bytes(element_type(a.source)) for a in self._arrays)

    def _devices_under(self, operand: Value) -> int:
        source = _unmerged(operand, self.dim)
        given, end = self._rw.sharding(source), self.dim + 1 + rank(source) - rank(operand)
        return math.prod(map(shard_count, given.dims[self.dim : end])) if given else 1

    @property
    def is_merged(self) -> bool:
        return len(self._merged) > 1

    @property
    def has_room(self) -> bool:
        """Whether its axes can move to another dimension, where each device sorts whole rows."""
        others = zip(shape(self.op.operands[0]), self.sharding.dims, strict=True)
        return not self.is_merged and any(
            dim != self.dim and extent >= self.devices * shard_count(axes)
            for dim, (extent, axes) in enumerate(others)
        )

    @property
    def needs_positions(self) -> bool:
        """False if the devices' blocks, one after another, are the row and nothing else."""
        is_plain = len(self._arrays) == len(self._operands) and not self._is_reversed
        return not is_plain or self.is_merged or self.block * self.devices != self.extent

    def region(
        self,
        extent: int,
        axes: Axes,
        padding: int | None,
        work: Callable[[Device, list[Value]], list[Value]],
        *shared: Value,
    ) -> list[Value]:
        """Results of `extent` on `axes`, from `work` on rows that run along the last dimension.

        The last row holds the positions, and `padding` for those that are no element. If that is
        None, there are no positions. After those come the `shared` rows, which every device of a
        row holds whole.
        """
        rw, given = self._rw, self._given
        device, count = Device(rw, given.mesh), len(self.sharding.dims)
        order = [*(dim for dim in range(count) if dim != self.dim), self.dim]

        def build(blocks: list[Value]) -> list[Value]:
            blocks, others = blocks[: len(self._arrays)], blocks[len(self._arrays) :]
            dims = shape(blocks[0])
            flat = (*dims[: self.dim], self.block, *dims[self._merged.stop :])
            if padding is not None:
                blocks = [*blocks, self._positions(device, blocks[0], padding)]
            rows = work(
                device, [*(rw.transpose(rw.reshape(x, flat), order) for x in blocks), *others]
            )
            back = [order.index(dim) for dim in range(count)]
            return [rw.transpose(x, back) for x in self._as_operands(rw, rows)]

        inputs = [(self._source(each), given) for each in self._arrays]
        by_rows = self.sharding.with_dims((*(self.sharding.dims[dim] for dim in order[:-1]), ()))
        inputs += [(x, by_rows) for x in shared]
        dims = with_extent(shape(self.op.operands[0]), self.dim, extent)
        wanted = self.sharding.with_axes({self.dim: axes})
        outputs = [(tensor(dims, element_type(x)), wanted) for x in self.op.results]
        return manual_region(rw, inputs, outputs, build)

    def _source(self, operand: Operand) -> Value:
        value = operand.source
        if operand.is_reversed != self._is_reversed:
            value = self._rw.reverse(value, [self.dim])
        parts = _unmerged(value, self.dim)
        return parts if shape(parts) == self._whole else self._rw.reshape(value, self._whole)

    def _positions(self, device: Device, block: Value, padding: int) -> Value:
        b, shard, i32 = device.builder, Shard(block, self._given, self._whole), scalar_type("i32")
        flat = IndexExpr(b, b.full(shape(block), 0, i32))
        for dim in self._merged:
            first = IndexExpr(b, b.convert(device.first_index(shard, dim).value, i32))
            flat = flat * self._whole[dim] + first.along(shape(block), dim)
        flat = -flat + (self.extent - 1) if self._is_reversed else flat
        return device.fill_padding(shard._replace(block=flat.value), self._merged, b.index(padding))

    def _as_operands(self, b: Builder, rows: Sequence[Value]) -> list[Value]:
        """One value for each operand of the sort, with its iotas made from the positions."""
        arrays, found = iter(rows), []
        for source, is_reversed, is_iota in self._operands:
            if is_iota:
                index = IndexExpr(b, rows[-1])
                index = -index + (self.extent - 1) if is_reversed else index
                found.append(b.convert(index.value, element_type(source)))
            else:
                found.append(next(arrays))
        return found

    def sort(self, b: Builder, rows: Sequence[Value]) -> list[Value]:
        dims: Shape = shape(rows[0])
        if len(rows) == len(self._arrays):
            op = b.clone_like(self.op, rows, [dims] * len(rows))
            op.attributes["dimension"] = i64(len(dims) - 1)
            return list(op.results)
        attributes = {"dimension": i64(len(dims) - 1), "is_stable": ir.BoolAttr.get(False)}
        op = b.create("stablehlo.sort", rows, [row.type for row in rows], attributes, regions=1)
        scalars = [tensor((), element_type(row)) for row in rows for _ in range(2)]
        with b.inside(block := b.add_block(op, scalars)):
            arguments = list(block.arguments)
            b.create("stablehlo.return", [self._precedes(b, arguments[::2], arguments[1::2])], [])
        return list(op.results)

    def _precedes(self, b: Builder, left: Sequence[Value], right: Sequence[Value]) -> Value:
        def is_less(first: Sequence[Value], second: Sequence[Value]) -> Value:
            pairs = zip(self._as_operands(b, first), self._as_operands(b, second), strict=True)
            return b.inline(body(self.op), [x for pair in pairs for x in pair])[0]

        are_real = b.elementwise(
            "and", *(IndexExpr(b, side[-1]).within(self.extent) for side in (left, right))
        )
        less = is_less(left, right)
        differ = b.elementwise("and", are_real, b.elementwise("or", less, is_less(right, left)))
        return b.select(differ, less, b.compare("LT", left[-1], right[-1]))

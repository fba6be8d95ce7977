"""The pass that restricts sums and products to the band of a matrix."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from shardwright.analysis.integers import Integers
from shardwright.ir.builder import Builder
from shardwright.ir.manual import regions_around
from shardwright.ir.mlir import Block, Op, Value
from shardwright.ir.ops import body, has_attr, ints_attr, walk
from shardwright.ir.sharding import shard_count
from shardwright.ir.types import element_type, is_static_tensor, rank, shape
from shardwright.ops.factors import PARALLEL, REDUCTION, Factor
from shardwright.ops.registry import known_factors
from shardwright.passes.finite.blocks import DOT, REDUCE, Blocks, View, matrices_under
from shardwright.passes.finite.support import Band, Matrix
from shardwright.passes.finite.zeros import Zeros
from shardwright.rewrite.legalize import erase_dead_operations
from shardwright.rewrite.registry import module_pass
from shardwright.rewrite.run import Run
from shardwright.spmd.monoid import MAX, SUM, Monoid, monoid_of
from shardwright.spmd.split_reductions import parts_may_overflow

_NAME = "sw-bands"
_SHORTEST = 8
_LONGEST = 1 << 24


@dataclass(frozen=True)
class BandOptions:
    finite: bool = False
    """Take `0 * x` for 0, and rewrite. Otherwise it only tells a report what that would save."""


class _Sum(NamedTuple):
    """A product or a reduction, one of whose operands is empty outside a band."""

    op: Op
    monoid: Monoid
    row: Factor
    column: Factor
    band: Band
    shards: int

    def view(self, place: int) -> View:
        value = [*self.op.operands, *self.op.results][place]
        return View(value, self.row.dims[place], self.column.dims[place])


@module_pass(_NAME)
def bands(run: Run, options: BandOptions) -> None:
    """Compute only the band of a matrix that is zero, or masked, away from its diagonal.

    Before: `softmax(where(near, q @ k.T, -1e30)) @ v`, or `weights.T @ x` in `image.resize`

    After: the same for each group of rows, with only the columns near it and a halo of `k` and `v`
    """
    if not options.finite and not run.explain:
        return
    if reason := run.obstacle():
        run.refuse(_NAME, run.module.operation, reason)
        return
    sums = list(_Finder(run).sums())
    if not options.finite:
        for each in sums:
            run.refuse(_NAME, each.op, _advice(each))
        return
    builder = Builder()
    blocks: dict[tuple[Block, Band], Blocks] = {}
    for each in sums:
        builder.move_before(each.op)
        key = each.op.block, each.band
        shared = blocks.setdefault(key, Blocks(builder, each.band, each.shards > 1, run.machine))
        each.op.result.replace_all_uses_with(_on_band(each, shared))
    if sums:
        run.changed()
        erase_dead_operations(run)
        run.statistics[_NAME] += len(sums)
        run.gains += len(sums)


def _advice(found: _Sum) -> str:
    columns = found.band.columns
    text = (
        f'its operand is a band, so with pipeline="finite" it would do '
        f"{columns.extent / columns.width:.1f} times less arithmetic"
    )
    if found.shards > 1:
        others = columns.extent - columns.extent // found.shards
        text += f" and fetch {columns.halo:,} positions from other devices, in place of {others:,}"
    return text


class _Finder:
    def __init__(self, run: Run) -> None:
        self._run, self._zeros = run, Zeros(Integers())
        self._bands: list[Band] = []
        self._banded: set[View] = set()

    def sums(self) -> Iterator[_Sum]:
        for op in walk(self._run.module.operation):
            if op.name not in (DOT, REDUCE) or len(op.results) > 1 or self._run.is_frozen(op):
                continue
            if all(map(is_static_tensor, op.operands)) and not regions_around(op):
                monoid = SUM if op.name == DOT else monoid_of(body(op))
                is_plain = monoid and (op.name == DOT or monoid.is_identity(op.operands[1]))
                if is_plain and monoid in (SUM, MAX) and (found := self._find(op, monoid)):
                    yield found

    def _find(self, op: Op, monoid: Monoid) -> _Sum | None:
        factors = [f for f in known_factors(op) if _SHORTEST <= f.size <= _LONGEST]
        pairs = [
            (place, row, column)
            for column in factors
            for row in factors
            for place in range(1 + (op.name == DOT))
            if column.kind is REDUCTION and row is not column
            if row.operands[place] is not None and (row.kind is PARALLEL or op.name == REDUCE)
        ]
        for place, row, column in pairs:
            matrix = self._matrix(op, monoid, place, row, column)
            if not matrix.has_empty_corners():
                continue
            # A gradient sums over the rows of the forward pass's blocks, and sends the halo back.
            view, turned = View(*matrix[:3]), View(matrix.value, matrix.column, matrix.row)
            if self._banded.isdisjoint(matrices_under(view)):
                is_safe = not parts_may_overflow(monoid, element_type(op.result))
                if is_safe and not self._banded.isdisjoint(matrices_under(turned)):
                    row, column, view = column, row, turned
                    matrix = self._matrix(op, monoid, place, row, column)
            shards = self._shards(op, row, column)
            if (band := matrix.band(shards, self._bands)) is None:
                self._run.refuse(_NAME, op, "its band is too wide")
                continue
            self._banded |= matrices_under(view)
            return _Sum(op, monoid, row, column, band, shards)
        return None

    def _matrix(self, op: Op, monoid: Monoid, place: int, row: Factor, column: Factor) -> Matrix:
        x, test = op.operands[place], self._zeros.are_zero
        if monoid == MAX:
            is_live = self._zeros.logits.has_live_rows(x, ints_attr(op, "dimensions"))
            test = self._zeros.are_masked if is_live else self._zeros.are_lowest
        return Matrix(x, row.operands[place] or 0, column.operands[place] or 0, test)

    def _shards(self, op: Op, *factors: Factor) -> int:
        shardings = map(self._run.shardings().get, (*op.operands, *op.results))
        return math.lcm(
            *(
                shard_count(sharding.dims[dim])
                for place, sharding in enumerate(shardings)
                for factor in factors
                if sharding is not None and (dim := factor.dims[place]) is not None
            )
        )


def _on_band(found: _Sum, blocks: Blocks) -> Value:
    b, op, monoid = blocks.builder, found.op, found.monoid
    operands = []
    for place, x in enumerate(op.operands):
        view = found.view(place)
        operand = blocks.of(view) if rank(x) else x
        for factor, tiling in zip((found.row, found.column), found.band, strict=True):
            dim = factor.operands[place]
            if dim is not None and factor.kind is REDUCTION and tiling.period > tiling.extent:
                is_real = blocks.indices(shape(operand), dim, tiling) < tiling.extent
                operand = b.select(
                    is_real, operand, monoid.full(b, shape(operand), element_type(x))
                )
        operands.append(operand)
    view = found.view(len(operands))
    if op.name == DOT:
        # On the right, a matrix whose last dimension is summed would be transposed first.
        right = found.view(1)
        swaps = right.row is not None and right.column == rank(right.value) - 1
        swaps &= view.column is None and not has_attr(op, "algorithm")
        made = blocks.product(op, operands, blocks.shape(view), swaps)
    else:
        made = blocks.apply(op, operands, blocks.shape(view))
    identity = monoid.constant(b, element_type(made))
    if not (cut := blocks.tilings(view)):
        return b.reduce(monoid.name, made, identity, [0])
    [(dim, tiling)] = cut.items()
    beside = b.transpose(made, [*range(1, dim + 1), 0, *range(dim + 1, rank(made))])
    whole = tiling.fold(b, beside, dim, monoid, identity)
    if view.column is None:
        blocks.note_sum(view._replace(value=whole), made)
    return whole

"""Computing only the band of an array.

An array `[..., rows, ..., columns, ...]` becomes `[groups, ..., step, ..., width, ...]`: each group
of rows with its own window of columns. So `q @ k.T` becomes a batch of small products, of each
group of queries with the keys near it. An array that has only one of the two dimensions is cut
along that, and one with the columns thereby gets a halo.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardwright.analysis.carries import initial_if_invariant, unconstrained
from shardwright.analysis.integer_contents import compact
from shardwright.ir.builder import Builder, i64_array
from shardwright.ir.mlir import Op, Value, ir, stablehlo
from shardwright.ir.ops import ELEMENTWISE, has_attr, int_attr, ints_attr, literal, producer, users
from shardwright.ir.types import (
    Shape,
    element_type,
    is_integer,
    is_static_tensor,
    rank,
    shape,
    size_in_bytes,
    tensor,
)
from shardwright.ops.factors import PARALLEL
from shardwright.ops.registry import known_factors
from shardwright.passes.finite.support import Band
from shardwright.spmd.cost import Machine
from shardwright.spmd.index_expr import IndexExpr
from shardwright.spmd.tiling import Tiling

DOT, REDUCE = "stablehlo.dot_general", "stablehlo.reduce"
_LEAVES = ("stablehlo.iota", "stablehlo.constant", "sdy.constant")
_MOVES = tuple(f"stablehlo.{name}" for name in ("broadcast_in_dim", "reshape", "transpose"))
_DEEPEST = 100


class View(NamedTuple):
    """An array, with its dimensions that are the rows and the columns."""

    value: Value
    row: int | None
    column: int | None


def _origin(value: Value) -> Value:
    """A checkpoint's barrier must keep its floats apart, but need not hide a mask."""
    initial = initial_if_invariant(value := unconstrained(value))
    barrier = producer(value, "stablehlo.optimization_barrier")
    if barrier is not None and is_integer(element_type(value)):
        return _origin(barrier.operands[list(barrier.results).index(value)])
    return value if initial is None else _origin(initial)


def inputs(view: View) -> list[View] | None:
    """The operands of the operation that makes `view`, if that can run on a band."""
    op = producer(_origin(view.value))
    if op is None or len(op.results) > 1 or not all(map(is_static_tensor, op.operands)):
        return None
    if op.name in _LEAVES:
        return []
    if op.name not in (*ELEMENTWISE, *_MOVES, DOT, REDUCE):
        return None
    places: list[Sequence[int | None]] = []
    for dim in (view.row, view.column):
        if dim is None:
            places.append([None] * len(op.operands))
            continue
        extent = shape(op.result)[dim]
        factor = next((f for f in known_factors(op) if f.results[0] == dim), None)
        if factor is None or factor.kind is not PARALLEL or factor.size != extent:
            return None
        pairs = zip(op.operands, factor.operands, strict=True)
        if any(d is not None and shape(x)[d] != extent for x, d in pairs):
            return None
        places.append(factor.operands)
    return list(map(View, op.operands, *places))


def matrices_under(view: View) -> set[View]:
    """`view`, and the arrays with both dimensions that it would be computed from."""
    found, pending = set[View](), [view]
    while pending:
        if None not in (view := pending.pop())[1:] and view not in found:
            found.add(view)
            pending += inputs(view) or ()
    return found


class Blocks:
    """Builds the blocks of arrays for one band. They are shared within one block of operations."""

    def __init__(self, builder: Builder, band: Band, is_sharded: bool, machine: Machine) -> None:
        self.builder, self.band, self.is_sharded = builder, band, is_sharded
        self._stores = machine.stores_steps
        self._made: dict[View, Value] = {}
        self._sizes: dict[View, int] = {}
        self._follows: dict[View, bool] = {}

    def note_sum(self, view: View, blocks: Value) -> None:
        self._made[view], self._follows[view] = blocks, True

    def tilings(self, view: View) -> dict[int, Tiling]:
        return {d: tiling for d, tiling in zip(view[1:], self.band, strict=True) if d is not None}

    def shape(self, view: View) -> Shape:
        cut = self.tilings(view)
        dims = (cut[d].width if d in cut else n for d, n in enumerate(shape(view.value)))
        return (self.band.rows.groups, *dims)

    def of(self, view: View, depth: int = 0) -> Value:
        view = view._replace(value=_origin(view.value))
        if view not in self._made:
            self._made[view] = self._build(view, depth)
        return self._made[view]

    def indices(self, dims: Shape, dim: int, tiling: Tiling) -> IndexExpr:
        """Each element's index along `dim` of the whole array, in blocks of shape `dims`."""
        b = self.builder
        starts = IndexExpr(b, b.iota(dims, 0)) * tiling.step
        index = starts + IndexExpr(b, b.iota(dims, dim + 1))
        return (index + tiling.low % tiling.period) % tiling.period if tiling.halo else index

    def apply(self, op: Op, operands: Sequence[Value], dims: Shape) -> Value:
        """`op`, for each group."""
        b = self.builder
        if op.name == "stablehlo.broadcast_in_dim":
            placed = [dim + 1 for dim in ints_attr(op, "broadcast_dimensions")]
            return b.broadcast(operands[0], dims, [0] * (rank(operands[0]) - len(placed)) + placed)
        if op.name == "stablehlo.transpose":
            return b.transpose(operands[0], [0, *(d + 1 for d in ints_attr(op, "permutation"))])
        if op.name == DOT:
            return self.product(op, operands, dims, swaps=False)
        copy = b.clone_like(op, operands, [dims])
        if op.name == REDUCE:
            copy.attributes["dimensions"] = i64_array([d + 1 for d in ints_attr(op, "dimensions")])
        return copy.result

    def product(self, op: Op, operands: Sequence[Value], dims: Shape, swaps: bool) -> Value:
        """If it `swaps`, the right operand goes first, and the result is transposed back."""
        b, old = self.builder, stablehlo.DotDimensionNumbers(op.attributes["dot_dimension_numbers"])
        step, batches = -1 if swaps else 1, 1 + len(old.lhs_batching_dimensions)
        left = rank(operands[0]) - len(old.lhs_contracting_dimensions)
        free = [range(batches, left), range(left, len(dims))][::step]
        order = [*range(batches), *free[0], *free[1]]
        copy = b.clone_like(op, operands[::step], [[dims[dim] for dim in order]])
        lists = {
            f"{side}_{role}_dimensions": [0] * (role == "batching")
            + [dim + 1 for dim in getattr(old, f"{origin}_{role}_dimensions")]
            for side, origin in zip(("lhs", "rhs"), ("lhs", "rhs")[::step], strict=True)
            for role in ("batching", "contracting")
        }
        copy.attributes["dot_dimension_numbers"] = stablehlo.DotDimensionNumbers.get(**lists)
        if has_attr(op, "precision_config"):
            precisions = list(op.attributes["precision_config"])[::step]
            copy.attributes["precision_config"] = ir.ArrayAttr.get(precisions)
        return b.transpose(copy.result, [order.index(dim) for dim in range(len(dims))])

    def _build(self, view: View, depth: int) -> Value:
        b, x, dims, cut = self.builder, view.value, self.shape(view), self.tilings(view)
        if not cut:
            return b.broadcast(x, dims, range(1, len(dims)))
        op, parts = producer(x), inputs(view) if depth < _DEEPEST else None
        if op is None or parts is None or not self._is_recomputed(view, depth):
            return self._cut(view)
        if op.name == "stablehlo.iota":
            dim = int_attr(op, "iota_dimension")
            index = self.indices(dims, dim, cut[dim]).value if dim in cut else b.iota(dims, dim + 1)
            return b.convert(index, element_type(x))
        if not parts:
            return self._table(view)
        stay = (not rank(part.value) and op.name != DOT for part in parts)
        pairs = zip(parts, stay, strict=True)
        return self.apply(op, [p.value if s else self.of(p, depth + 1) for p, s in pairs], dims)

    def _is_recomputed(self, view: View, depth: int) -> bool:
        """Whether to make its blocks from those of its operands, and not from the whole."""
        if view.column is None:
            return self._follows_sum(view, depth) or not self._cut_size(view, depth)
        return view.row is not None or self._cut_size(view, depth) < size_in_bytes(view.value)

    def _follows_sum(self, view: View, depth: int) -> bool:
        """As the maximum of each row does, which is then never put together."""
        if view not in self._follows:
            is_plain = view.row is not None and not producer(_origin(view.value), DOT, REDUCE)
            parts = inputs(view) if is_plain and depth < _DEEPEST else None
            self._follows[view] = any(self._follows_sum(part, depth + 1) for part in parts or ())
        return self._follows[view]

    def _cut_size(self, view: View, depth: int) -> int:
        """The bytes of the smallest arrays whose halos would serve. What is generated needs none.

        So an image that is enlarged twice gets both halos before the first enlargement.
        """
        if view[1:] == (None, None):
            return 0
        if view not in self._sizes:
            own, x = size_in_bytes(view.value), _origin(view.value)
            parts = inputs(view) if depth < _DEEPEST else None
            under = own if parts is None else sum(self._cut_size(p, depth + 1) for p in parts)
            if under or producer(x, DOT, REDUCE):
                may_repeat = self.is_sharded and len(users(x)) == 1
                under = min(under, own) if under and may_repeat else own
            self._sizes[view] = under
        return self._sizes[view]

    def _table(self, view: View) -> Value:
        if (table := literal(view.value)) is None:
            return self._cut(view)
        table, dims = compact(table), self.shape(view)
        index = list(np.indices((1, *table.shape), sparse=True)[1:])
        for dim, tiling in self.tilings(view).items():
            if table.shape[dim] > 1:
                spread = [n if d in (0, dim + 1) else 1 for d, n in enumerate(dims)]
                index[dim] = tiling.indices().clip(0, tiling.extent - 1).reshape(spread)
        part = self.builder.constant(table[tuple(index)], element_type(view.value))
        return self.builder.broadcast(part, dims, range(len(dims)))

    def _cut(self, view: View) -> Value:
        """From the whole array."""
        b, (dim, tiling), *rest = self.builder, *self.tilings(view).items()
        x, is_minor = view.value, dim == rank(view.value) - 1
        if self.is_sharded and self._stores and is_minor and producer(x, "stablehlo.concatenate"):
            x = b.barrier(x)  # XLA:CPU would join it once for the halos, and again for the rest
        x = tiling.windows(b, x, dim)
        x = b.transpose(x, [dim, *(d for d in range(rank(x)) if d != dim)])
        for dim, tiling in rest:
            starts = self.indices((tiling.groups, tiling.width, 1), 0, tiling).value
            others = [d for d in range(1, rank(x)) if d != dim + 1]
            numbers = stablehlo.GatherDimensionNumbers.get(
                others, [dim + 1], [0], [0], [dim + 1], 2
            )
            sizes = i64_array([n if d in others else 1 for d, n in enumerate(shape(x))])
            result = tensor(self.shape(view), element_type(x))
            x = b.hlo("gather", [x, starts], result, dimension_numbers=numbers, slice_sizes=sizes)
        return x

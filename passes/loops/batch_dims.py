"""Following rows through operations that treat each row alone, and changing their number."""

from collections.abc import Callable, Sequence

from shardwright.analysis.carries import carries, initial_if_invariant
from shardwright.analysis.constants import uniform_number
from shardwright.errors import Decline, require
from shardwright.ir.indexed_access import INDEXING, dropped_index, forget_index_promises
from shardwright.ir.mlir import Block, Op, Value
from shardwright.ir.ops import body, int_attr, is_pure, operations, producer, terminator, users
from shardwright.ir.types import element_type, rank, set_extent, shape, with_extent
from shardwright.ops.factors import Factor
from shardwright.ops.linearity import MOVABLE
from shardwright.ops.registry import factor_through, resize, separable_factors
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.collectives import reduced_as
from shardwright.spmd.monoid import SUM, Monoid
from shardwright.spmd.split_reductions import accumulates_narrowly, overflows_in_parts

_MAX_DEPTH = 50


def _require_splittable(op: Op, monoid: Monoid) -> None:
    """Decline unless other rows may be combined first, and XLA may all-reduce the results."""
    element = element_type(op.result)
    terms = op.operands[2 if op.name == "stablehlo.scatter" else 0]
    known = all(monoid.identity(each) is not None for each in (element, element_type(terms)))
    require(known and reduced_as(monoid, element) is not None, f"{op.name} combines rows")
    require(monoid == SUM or element == element_type(terms), f"{op.name} combines rows")
    reason = f"a sum of other rows could overflow {element}"
    require(not (overflows_in_parts(op, monoid) or accumulates_narrowly(op)), reason)


class BatchDims:
    """The values that hold `count` rows. A dimension may hold several items of each row.

    With 5 rows, `x[5, 3]` holds them in dimension 0, `x.T` in dimension 1, and `x.reshape(15)` has
    three items of each. In `x + ones((5, 3))`, the ones are an unbatched operand: they meet the
    rows without coming from them, and can be resized only because they are uniform.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self.dims: dict[Value, int] = {}
        self.factors: dict[Op, Factor] = {}
        self._needs: dict[tuple[Op, int], int] = {}
        self._uniform: dict[tuple[Value, int], bool] = {}

    def mark(self, value: Value, dim: int) -> None:
        if self.dims.setdefault(value, dim) != dim or shape(value)[dim] % self.count:
            raise Decline("rows are mixed with one another")

    @property
    def reductions(self) -> list[Op]:
        """The operations that combine rows."""
        return [op for op, factor in self.factors.items() if factor.monoid]

    def monoid(self, reduction: Op) -> Monoid:
        found = self.factors[reduction].monoid
        return require(found if found in MOVABLE else None, f"{reduction.name} combines rows")

    def unbatched_operands(self) -> list[tuple[Op, int, int]]:
        """The operands that meet rows and hold none, each with its number and dimension."""
        needs = self._needs.items()
        return [(op, index, d) for (op, index), d in needs if op.operands[index] not in self.dims]

    def follow_block(self, block: Block) -> None:
        for op in operations(block)[:-1]:
            self.follow(op)

    def follow(self, op: Op) -> None:
        """Find where the results of `op` hold the rows of its operands, or decline."""
        if op.name == "stablehlo.while":
            return self._follow_loop(op)
        if op.name in ("stablehlo.case", "stablehlo.if"):
            return self._follow_branches(op)
        held = [(i, self.dims[value]) for i, value in enumerate(op.operands) if value in self.dims]
        if op.name == "stablehlo.optimization_barrier":
            for index, dim in held:
                self.mark(op.results[index], dim)
        elif held:
            factor = factor_through(op, *held[0]) if is_pure(op) else None
            if factor is None or any(factor.operands[index] != dim for index, dim in held):
                raise Decline(f"{op.name} does not treat each row alone")
            self.factors[op] = factor
            if factor.monoid:
                _require_splittable(op, self.monoid(op))
            self._needs.update(((op, i), d) for i, d in enumerate(factor.operands) if d is not None)
            for result, placed in zip(op.results, factor.results, strict=True):
                if placed is not None:
                    self.mark(result, placed)

    def _join(self, uses: list[tuple[Op, int]], names: list[Value]) -> None:
        """The operands in `uses` become `names`, so all hold rows if one does."""
        for value in [*(op.operands[index] for op, index in uses), *names]:
            if (dim := self.dims.get(value)) is not None:
                self._needs.update(dict.fromkeys(uses, dim))
                for name in names:
                    self.mark(name, dim)

    def _follow_loop(self, loop: Op) -> None:
        end, known = terminator(body(loop, 1)), -1
        while known != len(self.dims):
            known = len(self.dims)
            for c in carries(loop):
                self._join([(loop, c.slot), (end, c.slot)], [c.tested, c.current, c.result])
            self.follow_block(body(loop, 0))
            self.follow_block(body(loop, 1))
        require(terminator(body(loop)).operands[0] not in self.dims, "rows decide a condition")

    def _follow_branches(self, op: Op) -> None:
        blocks = [body(op, region) for region in range(len(op.regions))]
        for block in blocks:
            self.follow_block(block)
        for index, result in enumerate(op.results):
            self._join([(terminator(block), index) for block in blocks], [result])

    def is_uniform(self, value: Value, dim: int, depth: int = 0) -> bool:
        """Whether `value` is the same at every index of `dim`."""
        if (value, dim) not in self._uniform:
            found = shape(value)[dim] == 1 or uniform_number(value) is not None
            found = found or (depth < _MAX_DEPTH and self._inherits_uniformity(value, dim, depth))
            self._uniform[value, dim] = found
        return self._uniform[value, dim]

    def _inherits_uniformity(self, value: Value, dim: int, depth: int) -> bool:
        if (op := producer(value)) is None:
            initial = initial_if_invariant(value)
            return initial is not None and self.is_uniform(initial, dim, depth + 1)
        if op.name == "stablehlo.optimization_barrier":
            return self.is_uniform(op.operands[list(op.results).index(value)], dim, depth + 1)
        if op.name == "stablehlo.iota":
            return int_attr(op, "iota_dimension") != dim
        factor = next((factor for factor in separable_factors(op) if dim in factor.results), None)
        if factor is None:
            return bool(op.name == "stablehlo.broadcast_in_dim")
        return all(
            shape(operand)[d] == shape(value)[dim] and self.is_uniform(operand, d, depth + 1)
            for operand, d in zip(op.operands, factor.operands, strict=True)
            if d is not None
        )

    def require_uniform_unbatched(self, but: Sequence[Op] = ()) -> None:
        for op, index, dim in self.unbatched_operands():
            uniform = op in but or self.is_uniform(op.operands[index], dim)
            require(uniform, f"{op.name} depends on the position of a row in its batch")

    def _stretch(self, rw: Rewriter, value: Value, dim: int, count: int) -> Value:
        """A uniform value, for `count` rows."""
        dims = with_extent(shape(value), dim, shape(value)[dim] // self.count * count)
        spread = producer(value, "stablehlo.broadcast_in_dim")
        if spread and not rank(spread.operands[0]) and len(users(value)) == 1:
            set_extent(value, dim, dims[dim])
            return value
        if (number := uniform_number(value)) is not None:
            return rw.full(dims, number, element_type(value))
        return rw.broadcast(rw.slice_dim(value, dim, 0, 1), dims, range(len(dims)))

    def resize(
        self, rw: Rewriter, count: int, fill: Callable[[Value, int], Value] | None = None
    ) -> None:
        """Change the number of rows in place, to others that may be in any order, on any device.

        `fill` resizes unbatched operands that vary.
        """
        for op, index, dim in self.unbatched_operands():
            value = op.operands[index]
            with rw.before(op):
                if fill is None or self.is_uniform(value, dim):
                    op.operands[index] = self._stretch(rw, value, dim, count)
                else:
                    op.operands[index] = fill(value, dim)
        for value, dim in self.dims.items():
            set_extent(value, dim, shape(value)[dim] // self.count * count)
        for op, _ in self._needs:
            resize(op)
        for op, factor in self.factors.items():
            resize(op, [factor])
            if op.name in INDEXING and factor.operands[1] is not None:
                forget_index_promises(op)
        self.count = count

    def mask(self, rw: Rewriter, reduction: Op, valid: Value) -> None:
        """Leave the rows that are not `valid` out of a reduction. Call after `resize`."""
        factor = self.factors[reduction]
        for index, dim in enumerate(factor.operands):
            if dim is not None:
                value = reduction.operands[index]
                element = element_type(value)
                with rw.before(reduction):
                    if (reduction.name, index) == ("stablehlo.scatter", 1):
                        nothing = rw.broadcast(dropped_index(rw, element), shape(value))
                    else:
                        nothing = self.monoid(reduction).full(rw, shape(value), element)
                    mask = self.spread(rw, valid, value, dim)
                    reduction.operands[index] = rw.select(mask, value, nothing)

    def spread(self, rw: Rewriter, flags: Value, like: Value, dim: int) -> Value:
        """One flag for each row, in the shape of `like`."""
        extent = shape(like)[dim]
        if extent != self.count:
            flags = rw.reshape(
                rw.broadcast(flags, [self.count, extent // self.count], [0]), [extent]
            )
        return rw.broadcast(flags, shape(like), [dim])

"""Index arithmetic that a device does at run time."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardwright.analysis.loops import Counter
from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Value, ir
from shardwright.ir.types import element_type, rank, scalar_type, shape, with_extent, wrapped


@dataclass(frozen=True)
class IndexExpr:
    """Integers computed on a device. Python integers and scalars broadcast."""

    builder: Builder
    value: Value

    def _paired(self, other: "IndexExpr | int") -> list[Value]:
        b = self.builder
        right = other.value if isinstance(other, IndexExpr) else b.constant(other, self._element)
        dims = shape(self.value) or shape(right)
        return [x if rank(x) else b.broadcast(x, dims) for x in (self.value, right)]

    @property
    def _element(self) -> ir.Type:
        return element_type(self.value)

    def apply(self, name: str, other: "IndexExpr | int") -> "IndexExpr":
        return IndexExpr(self.builder, self.builder.elementwise(name, *self._paired(other)))

    def __add__(self, other: "IndexExpr | int") -> "IndexExpr":
        return self.apply("add", other)

    def __sub__(self, other: "IndexExpr | int") -> "IndexExpr":
        return self.apply("subtract", other)

    def __neg__(self) -> "IndexExpr":
        return IndexExpr(self.builder, self.builder.elementwise("negate", self.value))

    def __mul__(self, other: int) -> "IndexExpr":
        return self.apply("multiply", other)

    def __floordiv__(self, other: int) -> "IndexExpr":
        return self.apply("divide", other)

    def __mod__(self, other: int) -> "IndexExpr":
        return self.apply("remainder", other)

    def __lt__(self, other: "IndexExpr | int") -> Value:
        return self.builder.compare("LT", *self._paired(other))

    def __ge__(self, other: "IndexExpr | int") -> Value:
        return self.builder.compare("GE", *self._paired(other))

    def clamp(self, low: int, high: int) -> "IndexExpr":
        return self.apply("maximum", low).apply("minimum", high)

    def within(self, limit: int) -> Value:
        return self.builder.elementwise("and", self >= 0, self < limit)

    def along(self, dims: Sequence[int], dim: int) -> "IndexExpr":
        """An array that counts up from this one along `dim`."""
        return IndexExpr(self.builder, self.builder.iota(dims, dim, self._element)) + self


def index_type(dims: Sequence[int]) -> ir.Type:
    """A signed type for sums of a few indices in an array of shape `dims`."""
    return scalar_type("i32" if max(dims) < 1 << 29 else "i64")


def clamped(builder: Builder, index: Value, low: int, high: int, element: ir.Type) -> IndexExpr:
    """An index of any integer type, brought between `low` and `high` as an `element`.

    Widening first and narrowing last keeps 200 in a `ui8`, and 2**32 - 1 in a `ui32`, positive.
    """
    given = element_type(index)
    if given.width < element.width:
        index, given = builder.convert(index, element), element
    inside = IndexExpr(builder, index).clamp(max(low, 0) if given.is_unsigned else low, high)
    return IndexExpr(builder, builder.convert(inside.value, element))


def clamped_start(
    builder: Builder, start: Value, dims: Sequence[int], dim: int, size: int
) -> IndexExpr:
    """Where StableHLO puts a window of `size` elements that is asked to begin at `start`."""
    return clamped(builder, start, 0, dims[dim] - size, index_type(dims))


def counter_in_trip(builder: Builder, counter: Counter, trip: Value, element: ir.Type) -> Value:
    step = wrapped(counter.step, counter.numbers)
    return (IndexExpr(builder, builder.convert(trip, element)) * step + counter.start).value


def window_dim(builder: Builder, x: Value, dim: int, start: IndexExpr, size: int) -> Value:
    """A dynamic slice of one dimension."""
    starts = [start.value if d == dim else 0 for d in range(rank(x))]
    return builder.dynamic_slice(x, starts, with_extent(shape(x), dim, size))

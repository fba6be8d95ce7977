"""Static index arithmetic: the few kinds of array that the halo planner evaluates on any box.

`x[1:] + 1` is `Mapped(add, Patched(x at i + 1), Patched(the scalar 1))`.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from shardwright.geometry.boxes import Box, IndexMap, intersect, shift, subtract, whole
from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Attribute, Op, Type, Value
from shardwright.ir.types import Shape, shape

EmitBox = Callable[[Builder, Sequence[Value], Shape], Value]
"""Computes a box of a given shape from the boxes of the operands that it reads."""


class Operand(NamedTuple):
    number: int
    shape: Shape


class Literal(NamedTuple):
    contents: Attribute

    @property
    def shape(self) -> Shape:
        return tuple(self.contents.type.shape)


class Counting(NamedTuple):
    """Each element is its own index along `dim`."""

    shape: Shape
    element: Type
    dim: int


class Patch(NamedTuple):
    """Inside `box`, the elements are those of `source` that `indices` point at."""

    box: Box
    source: "Array"
    indices: IndexMap


@dataclass(frozen=True, eq=False)
class Patched:
    """Disjoint parts of other arrays: any slice, pad, concatenation, update or broadcast."""

    shape: Shape
    patches: Sequence[Patch]


@dataclass(frozen=True, eq=False)
class Dilated:
    """`source` with `factor - 1` copies of the scalar `fill` between neighbours."""

    shape: Shape
    source: "Array"
    fill: "Array"
    factors: tuple[int, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Mapped:
    """Computed from the elements of `operands` that `indices` point at.

    A dimension that no index follows is always computed whole.
    """

    name: str
    shape: Shape
    element: Type
    operands: Sequence["Array"]
    indices: tuple[IndexMap, ...]
    emit: EmitBox
    key: Hashable = None
    """Arrays with the same operands and the same key, other than None, are equal."""
    arithmetic: int = 1
    """Operations for each element."""
    in_place: bool = False
    """Whether it updates its first operand, which computing it in parts would copy."""
    fuses: bool = True
    """If not, XLA stores its operands and its result, and each part of it is a kernel."""
    is_padded: bool = False
    """Whether it reads each block joined with its halo, however large, and is never peeled."""
    is_commutative: bool = False


Array: TypeAlias = Operand | Literal | Counting | Patched | Dilated | Mapped


def operands_of(op: Op) -> list[Operand]:
    return [Operand(number, shape(value)) for number, value in enumerate(op.operands)]


def indexed(source: Array, dims: Shape, indices: IndexMap) -> Patched:
    return Patched(dims, [Patch(whole(dims), source, indices)])


def placed(part: Array, starts: Sequence[int]) -> Patch:
    box = tuple((start, start + n) for start, n in zip(starts, part.shape, strict=True))
    return Patch(box, part, shift([-start for start in starts]))


def padded(source: Array, fill: Array, widths: Sequence[Sequence[int]]) -> Patched:
    """`widths` has the padding before, after and between the elements of each dimension."""
    factors = tuple(w[2] + 1 if n > 1 else 1 for n, w in zip(source.shape, widths, strict=True))
    if any(factor > 1 for factor in factors):
        spread = tuple((n - 1) * f + 1 for n, f in zip(source.shape, factors, strict=True))
        source = Dilated(spread, source, fill, factors)
    dims = tuple(n + w[0] + w[1] for n, w in zip(source.shape, widths, strict=True))
    inner = placed(source, [w[0] for w in widths])
    patches = [Patch(box, fill, ()) for box in subtract(whole(dims), inner.box)]
    if (visible := intersect(inner.box, whole(dims))) is not None:
        patches.insert(0, inner._replace(box=visible))
    return Patched(dims, patches)

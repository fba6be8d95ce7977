"""Factors, as in Shardy: the loops of an operation, each running through some of its dimensions.

The product `c[i, j] = sum(a[i, k] * b[k, j])` has three. `i` is dimension 0 of `a` and of `c`, and
`j` is dimension 1 of `b` and of `c`: both are parallel. `k` is a reduction.
"""

import enum
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from shardwright.ir.mlir import Op
from shardwright.ir.sharding import Axes, Mesh, Sharding
from shardwright.ir.types import Shape, rank, shape
from shardwright.spmd.monoid import Monoid


class FactorKind(enum.Enum):
    PARALLEL = enum.auto()
    """Any subset of the indices can be computed alone."""
    REDUCTION = enum.auto()
    """The results for subsets are combined by the factor's monoid, if it has one."""
    SHIFTED = enum.auto()
    """Each index reads others at fixed offsets, which the rule's `access` spells out."""
    WHOLE = enum.auto()
    """It needs every index. So does a dimension that is in no factor."""


PARALLEL, REDUCTION, SHIFTED, WHOLE = FactorKind


@dataclass(frozen=True, kw_only=True)
class Factor:
    kind: FactorKind
    size: int
    """A dimension may be a multiple of this, as the 48 of `reshape(6, 8) -> 48` is of 6."""
    operands: tuple[int | None, ...]
    """For each operand, the dimension in which this is the major factor, if any."""
    results: tuple[int | None, ...]
    monoid: Monoid | None = None

    @functools.cached_property
    def dims(self) -> tuple[int | None, ...]:
        return self.operands + self.results

    def __hash__(self) -> int:
        return hash(self.dims)


Factors = tuple[Factor, ...]


def same_dims(op: Op, kinds: Mapping[int, FactorKind] | None = None) -> Factors:
    """Factor `d` is dimension `d` of all values but scalars. It is parallel, unless in `kinds`."""
    results, listed = op.results, tuple(kinds.items()) if kinds else ()
    return _same_dims(shape(results[0]), tuple(map(rank, op.operands)), len(results), listed)


@functools.lru_cache(maxsize=4096)
def _same_dims(
    sizes: Shape,
    ranks: tuple[int, ...],
    results: int,
    kinds: tuple[tuple[int, FactorKind], ...],
) -> Factors:
    return tuple(
        Factor(
            kind=dict(kinds).get(dim, PARALLEL),
            size=size,
            operands=tuple(dim if count else None for count in ranks),
            results=(dim,) * results,
        )
        for dim, size in enumerate(sizes)
    )


def is_mapped(op: Op, factor: Factor) -> bool:
    """Whether the results can be computed on any range of `factor`, with no regard for blocks."""
    if factor.kind is not PARALLEL:
        return factor.kind is SHIFTED
    for result, dim in zip(op.results, factor.results, strict=True):
        if dim is None or result.type.get_dim_size(dim) != factor.size:
            return False
    return True


def shardings_of(op: Op, mesh: Mesh, split: Iterable[tuple[Factor, Axes]]) -> list[Sharding]:
    """The sharding of each operand and then each result, when some factors are `split`."""
    ranks = (*map(rank, op.operands), *map(rank, op.results))
    return list(_shardings(ranks, mesh, *((factor.dims, axes) for factor, axes in split)))


@functools.lru_cache(maxsize=4096)
def _shardings(
    ranks: tuple[int, ...], mesh: Mesh, *split: tuple[tuple[int | None, ...], Axes]
) -> tuple[Sharding, ...]:
    values: Sequence[list[Axes]] = [[()] * count for count in ranks]
    for places, axes in split:
        for dims, dim in zip(values, places, strict=True):
            if dim is not None:
                dims[dim] = axes
    return tuple(Sharding(mesh, tuple(dims)) for dims in values)

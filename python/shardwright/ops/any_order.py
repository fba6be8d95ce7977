"""Operations that do not care in which order a dimension holds its indices."""

from shardwright.analysis.carries import initial_if_invariant
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import CONSTRAINTS, ELEMENTWISE, int_attr, ints_attr, producer
from shardwright.ir.types import element_type, rank, shape
from shardwright.ops.factors import PARALLEL, Factor
from shardwright.ops.registry import separable_factors
from shardwright.spmd.split_reductions import accumulates_narrowly, parts_may_overflow

_BROADCAST = "stablehlo.broadcast_in_dim"
_KEEP_REPEATS = ELEMENTWISE | {*CONSTRAINTS, _BROADCAST, "stablehlo.reshape", "stablehlo.transpose"}
_DEEPEST = 8


def orderless_factors(op: Op) -> list[Factor]:
    """If all the dimensions of one are permuted alike, `op` computes the same, but for rounding."""
    values = [*op.operands, *op.results]
    return [
        f
        for f in separable_factors(op)
        if all(d is None or shape(x)[d] == f.size for x, d in zip(values, f.dims, strict=True))
        and not overflows_by_order(op, f)
    ]


def orderless_factor(op: Op, place: int, dim: int) -> Factor | None:
    """The one through `dim` of one of the operands and results of `op`, counted together."""
    return next((f for f in orderless_factors(op) if f.dims[place] == dim), None)


def overflows_by_order(op: Op, factor: Factor) -> bool:
    """In another order, each device adds up other terms than before."""
    if factor.monoid is None:
        return False
    element = element_type(op.results[0])
    return parts_may_overflow(factor.monoid, element) or accumulates_narrowly(op)


def rounds_by_order(op: Op, factor: Factor) -> bool:
    if factor.kind is PARALLEL or factor.monoid is None:
        return False
    return not factor.monoid.is_exact(element_type(op.results[0]))


def repeats_along(value: Value, dim: int, depth: int = _DEEPEST) -> bool:
    """Whether `value` is known to be the same at every index of `dim`."""
    if not rank(value) or shape(value)[dim] == 1:
        return True
    if not depth:
        return False
    if (op := producer(value)) is None:
        initial = initial_if_invariant(value)
        return initial is not None and repeats_along(initial, dim, depth - 1)
    if op.name in ("stablehlo.constant", "sdy.constant"):
        return bool(getattr(op.attributes["value"], "is_splat", False))
    if op.name == "stablehlo.iota":
        return int_attr(op, "iota_dimension") != dim
    if op.name == _BROADCAST:
        placed = ints_attr(op, "broadcast_dimensions")
        return dim not in placed or repeats_along(op.operands[0], placed.index(dim), depth - 1)
    if op.name not in _KEEP_REPEATS:
        return False
    if (factor := orderless_factor(op, len(op.operands), dim)) is None:
        return False
    pairs = zip(op.operands, factor.operands, strict=True)
    return all(at is None or repeats_along(x, at, depth - 1) for x, at in pairs)

"""Storing what XLA:CPU would otherwise compute again for each shifted read of it.

XLA fuses two steps of `tanh(u[:-2] + u[1:-1] + u[2:])` into one loop, with 1 + 3 `tanh` for each
element, and three steps into one with 1 + 3 + 9. In the original, the message after each step
prevents that. Under a deep halo, a barrier has to.
"""

import math

from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Block, Op, Value
from shardwright.ir.ops import ELEMENTWISE, ints_attr, operations, use_sites, users
from shardwright.ir.types import Shape, shape, size_in_bytes
from shardwright.spmd.cost import LocalWork, Machine

_SLICE = "stablehlo.slice"
_FUSED_MOVES = frozenset(
    f"stablehlo.{name}"
    for name in "concatenate dynamic_slice pad reshape reverse transpose".split()
)
_DIVISIONS = frozenset(f"stablehlo.{name}" for name in "divide remainder rsqrt sqrt".split())
_FUNCTIONS = frozenset(
    f"stablehlo.{name}"
    for name in """atan2 cbrt cosine exp2 exponential exponential_minus_one log log2 log_plus_one
    logistic power sine tan tanh""".split()
) | frozenset(
    f"chlo.{name}"
    for name in """acos acosh asin asinh atan atanh bessel_i1e cosh digamma erf erf_inv erfc lgamma
    polygamma sinh tan zeta""".split()
)
_LONG_ROW, _ENOUGH_ROWS = 4096, 64
_MOST_TERMS = 128
"""So many operations are worth storing on any machine, and counting them all would be slow."""

_Work = dict[Op, int]
"""What a fused loop does for one element of an array. A slice stands for all that it reads."""


def store_repeated_work(block: Block, machine: Machine) -> None:
    """Put a barrier after each array whose repeated work takes longer than storing it."""
    work: dict[Value, _Work] = {}
    for op in operations(block):
        name = op.name
        if name == _SLICE:
            if read := work.get(op.operands[0]):
                work[op.result] = {op: sum(read.values())}
        elif name in ELEMENTWISE or name in _FUSED_MOVES:
            terms = {op: _weight(name)} if name in ELEMENTWISE else {}
            for x in op.operands:
                terms |= work.get(x, {})
            total = sum(terms.values())
            if total and _is_worth_storing(op.result, total, machine):
                _store(op)
            else:
                work[op.result] = terms if len(terms) <= _MOST_TERMS else {op: total}


def _weight(name: str) -> int:
    """In additions."""
    return 32 if name in _FUNCTIONS else 4 if name in _DIVISIONS else 1


def _is_worth_storing(x: Value, work: int, machine: Machine) -> bool:
    slices = [op for op in users(x) if op.name == _SLICE]
    if len(slices) < 2:
        return False
    boxes = {(ints_attr(op, "start_indices"), shape(op.result)) for op in slices}
    repeats = sum(math.prod(dims) for _, dims in boxes) - math.prod(shape(x))
    storing = LocalWork(copies=2 * size_in_bytes(x), launches=1)  # it is read back too
    return machine.price(LocalWork(arithmetic=work * repeats)) > machine.price(storing)


def _store(op: Op) -> None:
    b, x, uses = Builder(), op.result, use_sites(op.result)
    b.move_after(op)
    rows = b.reshape(x, _in_rows(shape(x)))
    stored = b.reshape(b.hlo("optimization_barrier", [rows], rows.type), shape(x))
    for user, index in uses:
        user.operands[index] = stored


def _in_rows(dims: Shape) -> Shape:
    """XLA does not vectorise a last dimension that its threads share unevenly, so it is folded."""
    *outer, length = dims
    if length < _LONG_ROW or math.prod(outer) >= _ENOUGH_ROWS:
        return dims
    rows = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    return (*outer, rows, length // rows)

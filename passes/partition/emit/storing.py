"""Storing the costly work that XLA:CPU would fuse into a loop where it is slow.

XLA fuses two steps of `tanh(u[:-2] + u[1:-1] + u[2:])` into one loop, with 1 + 3 `tanh` for each
element, and three steps into one with 1 + 3 + 9. In the original, the message after each step
prevents that. Under a deep halo, a barrier has to. XLA likewise computes `sin(latitude)` again for
each element that it is broadcast to, does not vectorise a loop whose rows it pads or whose short
rows it joins, and copies each shifted read that goes into a reduction.
"""

import math
from collections.abc import Sequence

from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Block, Op, Value
from shardwright.ir.ops import (
    CONTROL_FLOW,
    ELEMENTWISE,
    blocks_of,
    ints_attr,
    operations,
    use_sites,
    users,
)
from shardwright.ir.types import Shape, shape, size_in_bytes
from shardwright.spmd.cost import LocalWork, Machine

_SLICE, _BROADCAST = "stablehlo.slice", "stablehlo.broadcast_in_dim"
_PAD, _REDUCE, _JOIN = "stablehlo.pad", "stablehlo.reduce", "stablehlo.concatenate"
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
_DIVISION, _FUNCTION = 4, 32
"""As long as so many additions."""
SHORTEST_VECTOR_LOOP, _LANES = 32, 8
_LONG_ROW, _ENOUGH_ROWS = 4096, 64
_MOST_TERMS = 128
"""So many operations are worth storing on any machine, and counting them all would be slow."""

_Work = dict[Op, int]
"""What a fused loop does for one element of an array. A slice stands for all that it reads."""


def store_costly_work(block: Block, machine: Machine) -> None:
    """Put a barrier after each array whose wasted work takes longer than storing it."""
    named = [(op.name, op) for op in operations(block)]
    readers: dict[Value, list[Op]] = {}
    for name, op in named:
        if name in (_SLICE, _BROADCAST, _PAD, _REDUCE):
            readers.setdefault(op.operands[0], []).append(op)
        elif name == _JOIN and _is_fused_on_short_rows(op):
            for x in op.operands:
                readers.setdefault(x, []).append(op)
    work: dict[Value, _Work] = {}
    for name, op in named:
        if name == _SLICE:
            work[op.result] = {op: sum(work.get(op.operands[0], {}).values())}
        elif name in ELEMENTWISE or name in _FUSED_MOVES:
            terms = {op: _weight(name)} if name in ELEMENTWISE else {}
            for x in op.operands:
                terms |= work.get(x, {})
            x = op.result
            if x in readers and _is_worth_storing(x, terms, readers[x], machine):
                _store(op)
            else:
                work[x] = terms if len(terms) <= _MOST_TERMS else {op: sum(terms.values())}
        elif name in CONTROL_FLOW:
            for inner in blocks_of(op):
                store_costly_work(inner, machine)


def _weight(name: str) -> int:
    return _FUNCTION if name in _FUNCTIONS else _DIVISION if name in _DIVISIONS else 1


def _is_worth_storing(x: Value, terms: _Work, readers: Sequence[Op], machine: Machine) -> bool:
    work = sum(terms.values())
    boxes = {(ints_attr(r, "start_indices"), shape(r.result)) for r in readers if r.name == _SLICE}
    slow = sum(_extra_evaluations(r, x) for r in readers) if work >= _FUNCTION else 0
    is_reduced = any(r.name == _REDUCE for r in readers)
    if not work or (len(boxes) < 2 and not slow and not is_reduced):
        return False
    copied = sum(size_in_bytes(op.result) for op in terms if is_reduced and op.name == _SLICE)
    shifted = sum(math.prod(dims) for _, dims in boxes) - math.prod(shape(x))
    wasted = LocalWork(work * (max(shifted, 0) + slow), 2 * copied)
    storing = LocalWork(copies=2 * size_in_bytes(x), launches=1)  # it is read back too
    return machine.price(wasted) > machine.price(storing)


def _is_fused_on_short_rows(join: Op) -> bool:
    """A concatenation that ends a kernel has a loop for each part, and is quick on any rows."""
    fusing = ELEMENTWISE | _FUSED_MOVES | {_SLICE}
    is_short = shape(join.result)[-1] < SHORTEST_VECTOR_LOOP
    return is_short and any(user.name in fusing for user in users(join.result))


def _extra_evaluations(op: Op, x: Value) -> int:
    """What it costs `op` at least to compute `x` itself, in elements of `x`."""
    if op.name == _JOIN:
        return _LANES * math.prod(shape(x))
    if op.name not in (_BROADCAST, _PAD) or not shape(x):
        return 0
    size = math.prod(shape(op.result))
    if op.name == _BROADCAST:
        return size if size > math.prod(shape(x)) else 0
    pairs = enumerate(zip(shape(x), shape(op.result), strict=True))
    last = max((dim for dim, (before, after) in pairs if before != after), default=-1)
    return size if math.prod(shape(x)[last + 1 :]) < SHORTEST_VECTOR_LOOP else 0


def _store(op: Op) -> None:
    b, x, uses = Builder(), op.result, use_sites(op.result)
    b.move_after(op)
    rows = b.reshape(x, _in_rows(shape(x)))
    stored = b.reshape(b.barrier(rows), shape(x))
    for user, index in uses:
        user.operands[index] = stored


def _in_rows(dims: Shape) -> Shape:
    """XLA does not vectorise a last dimension that its threads share unevenly, so it is folded."""
    *outer, length = dims
    if length < _LONG_ROW or math.prod(outer) >= _ENOUGH_ROWS:
        return dims
    rows = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    return (*outer, rows, length // rows)

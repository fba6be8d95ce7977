"""Reversals of a sharded dimension, which send every block, put off until they cancel or shrink.

In `flip(cumsum(2 * flip(x)))`, the first reversal is left out, so `x` is held in mirror image. The
product does not mind, and the sum runs backwards instead. The second reversal then has nothing left
to do.
"""

from typing import NamedTuple

from shardwright.errors import Decline, require
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import CONSTRAINTS, ELEMENTWISE, body, ints_attr, producer, users
from shardwright.ir.types import rank, shape, size_in_bytes
from shardwright.ops.any_order import orderless_factors, overflows_by_order, rounds_by_order
from shardwright.ops.factors import PARALLEL, SHIFTED, Factor
from shardwright.ops.window_dims import CONVOLUTION, set_padding, window_dims
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.rewrite.sharded import require_sharded
from shardwright.spmd.monoid import SUM, monoid_of
from shardwright.xla.sound_shardings import kernel_windows

_REVERSE, _BROADCAST = "stablehlo.reverse", "stablehlo.broadcast_in_dim"
_SLIDING = (CONVOLUTION, "stablehlo.reduce_window")
_BLIND_TO_POSITION = {*ELEMENTWISE, *CONSTRAINTS, _REVERSE, _BROADCAST, *_SLIDING}
_BLIND_TO_POSITION |= {
    f"stablehlo.{name}"
    for name in "concatenate dot_general pad reduce reshape slice sort transpose".split()
}
_MOST_STEPS = 128

Dims = frozenset[int]


@pattern("postpone_reversal", _REVERSE, group="sw-whole-axis")
def postpone_reversal(op: Op, rw: Rewriter) -> None:
    """Work on an array as it lies, where its reversal is later undone or reduced.

    Before: `flip(cummax(flip(x)))`, or `flip(x, 0).max(1)`

    After: `cummax(x, reverse=True)`, or `flip(x.max(1))`
    """
    _Mirror(op, rw, may_reorder=False).build()


@pattern("postpone_reversal_in_sums", _REVERSE, group="sw-whole-axis", exact=False, benefit=2)
def postpone_reversal_in_sums(op: Op, rw: Rewriter) -> None:
    """Work on an array as it lies, and take floating-point sums over it in the other direction.

    Before: `flip(cumsum(flip(x)))`, or `flip(x, 0).sum(0)`

    After: `cumsum(x, reverse=True)`, or `x.sum(0)`
    """
    mirror = _Mirror(op, rw, may_reorder=True)
    require(any(s.reorders for s in mirror.steps.values()), "no floating-point sum runs along it")
    mirror.build()


class _Step(NamedTuple):
    """For each operand and each result of an operation, the dimensions that are mirrored."""

    operands: list[Dims]
    results: list[Dims]
    reorders: bool = False


class _Mirror:
    """The operations after a reversal that can do without it."""

    def __init__(self, first: Op, rw: Rewriter, may_reorder: bool) -> None:
        self._rw, self._first, self._may_reorder = rw, first, may_reorder
        require_sharded(rw, first, first.operands[0])
        require(bool(self._sharded_dims(first)), "it reverses no sharded dimension")
        self.steps: dict[Op, _Step] = {}
        self._mirrored: dict[Value, Dims] = {}
        self._plain: set[Value] = set()
        """What the steps read as it is. It must then stay so."""
        self._waiting: dict[Op, None] = {}
        self._add(first, self._reversal(first))
        # An operand is reversed for a step only once it is clear that it will not come mirrored.
        small = size_in_bytes(first.result) // 2
        savings = [self._saving()]
        while len(self.steps) < _MOST_STEPS and (self._grow(0) or self._grow(small)):
            savings.append(self._saving())
        # The last steps may lose again, as where they broadcast what a reduction made small.
        require(max(savings) > 0, "nothing after it undoes it, or makes the array smaller")
        for op in list(self.steps)[savings.index(max(savings)) + 1 :]:
            del self.steps[op]

    def build(self) -> None:
        rw, known, made = self._rw, self._rw.run.shardings(), dict[Value, Value]()
        heirs: dict[Value, Value] = {}
        for op, step in self.steps.items():
            with rw.before(op):
                inputs = [
                    made[x] if x in self._mirrored else self._reversed(made.get(x, x), dims)
                    for x, dims in zip(op.operands, step.operands, strict=True)
                ]
                results = self._copy(op, step, inputs)
                for old, new, dims in zip(op.results, results, step.results, strict=True):
                    known.setdefault(new, known.get(old))
                    made[old], heirs[old] = new, rw.reverse(new, sorted(dims))
        for old, heir in heirs.items():
            rw.replace_uses(old, heir)
        for op in self.steps:  # none feeds another by now, so none takes another with it
            rw.erase(op)

    def _grow(self, most_bytes: int) -> bool:
        """Add a step, for which operands of up to `most_bytes` may be reversed."""
        for op in self._waiting:
            try:
                step = self._reversal(op) if op.name == _REVERSE else self._step(op, most_bytes)
            except Decline:
                continue
            if self._plain.isdisjoint(op.results):
                self._add(op, step)
                return True
        return False

    def _add(self, op: Op, step: _Step) -> None:
        self.steps[op] = step
        self._waiting.pop(op, None)
        for x, dims in zip(op.operands, step.operands, strict=True):
            if x not in self._mirrored:
                self._plain.update(source for source, _ in _sources(x, dims))
        for result, dims in zip(op.results, step.results, strict=True):
            if dims:
                self._mirrored[result] = dims
                for user in filter(self._may_join, users(result)):
                    # Its other operands may come from reversals that can be put off too.
                    others = filter(None, (producer(x, _REVERSE) for x in user.operands))
                    self._waiting.update(dict.fromkeys([*filter(self._may_join, others), user]))

    def _may_join(self, op: Op) -> bool:
        is_new = op.name in _BLIND_TO_POSITION and op not in self.steps
        return is_new and op.block == self._first.block and not self._rw.run.is_frozen(op)

    def _sharded_dims(self, reversal: Op) -> Dims:
        sharding = self._rw.sharding(reversal.operands[0])
        return Dims(d for d in ints_attr(reversal, "dimensions") if sharding and sharding.dims[d])

    def _reversal(self, op: Op) -> _Step:
        have = self._mirrored.get(op.operands[0], Dims())
        undone = have.intersection(ints_attr(op, "dimensions"))
        return _Step([have], [have ^ (undone | self._sharded_dims(op))])

    def _step(self, op: Op, most_bytes: int) -> _Step:
        have = [self._mirrored.get(x, Dims()) for x in op.operands]
        factors = [
            factor
            for factor in (*orderless_factors(op), *_sliding_factors(op))
            if any(dim in dims for dim, dims in zip(factor.operands, have, strict=True))
        ]
        values, count = [*op.operands, *op.results], len(op.operands)
        wanted = [
            Dims(d for f in factors if (d := f.dims[k]) is not None) for k in range(len(values))
        ]
        for x, dims, mirrored in zip(op.operands, wanted, have, strict=False):
            is_cheap = _bytes_to_reverse(x, dims - mirrored) <= (0 if mirrored else most_bytes)
            require(mirrored <= dims and is_cheap, "an operand does not lie as it is needed")
        reorders = any(rounds_by_order(op, factor) for factor in factors)
        require(self._may_reorder or not reorders, "it would reorder floating-point arithmetic")
        return _Step(wanted[:count], wanted[count:], reorders)

    def _saving(self) -> int:
        """The bytes of the reversals that go, less those of the ones that come."""
        total = 0
        for op, step in self.steps.items():
            if op.name == _REVERSE and step.operands != step.results:
                total += size_in_bytes(op.result)
            for x, dims in zip(op.operands, step.operands, strict=True):
                total -= 0 if x in self._mirrored else _bytes_to_reverse(x, dims)
        left = (x for x in self._mirrored if not all(user in self.steps for user in users(x)))
        return total - sum(map(size_in_bytes, left))

    def _copy(self, op: Op, step: _Step, inputs: list[Value]) -> list[Value]:
        if op.name == _REVERSE:
            left = set(ints_attr(op, "dimensions")) - (step.operands[0] ^ step.results[0])
            return [self._rw.reverse(inputs[0], sorted(left))]
        copy = self._rw.clone(op, {})
        for place, value in enumerate(inputs):
            copy.operands[place] = value
        if op.name in _SLIDING:
            windows = [
                w._replace(low=w.high, high=w.low) if w.dim in step.operands[0] else w
                for w in window_dims(op)
            ]
            set_padding(copy, windows)
        return list(copy.results)

    def _reversed(self, x: Value, dims: Dims) -> Value:
        *spread, (source, dims) = _sources(x, dims)
        made = {source: self._rw.reverse(source, sorted(dims))}
        for value, _ in reversed(spread):
            self._rw.clone(value.owner.operation, made)
        return made[x]


def _sliding_factors(op: Op) -> list[Factor]:
    """Windows that reach the end can as well start there, with the padding and kernel mirrored."""
    if op.name not in _SLIDING or len(op.results) > 1:
        return []
    if (monoid := SUM if op.name == CONVOLUTION else monoid_of(body(op))) is None:
        return []
    taps, found = {w.image_dim: w.kernel_dim for w in kernel_windows(op)}, []
    for w in window_dims(op):
        extent, size = shape(op.operands[0])[w.dim], shape(op.result)[w.result_dim]
        padded = w.low + (extent - 1) * w.dilation + 1 + w.high
        if w.kind(extent) is not PARALLEL and w.access.image(0, size)[1] == padded:
            dims = {"operands": (w.dim, taps.get(w.dim)), "results": (w.result_dim,)}
            found.append(Factor(kind=SHIFTED, size=size, monoid=monoid, **dims))
    return [factor for factor in found if not overflows_by_order(op, factor)]


def _sources(x: Value, dims: Dims) -> list[tuple[Value, Dims]]:
    """`x` and what it is a broadcast of, each with the dimensions to reverse in its place."""
    found = [(x, dims)]
    while dims and (op := producer(x, _BROADCAST, *CONSTRAINTS)):
        x, placed = op.operands[0], ints_attr(op, "broadcast_dimensions", tuple(range(rank(x))))
        dims = Dims(d for d, to in enumerate(placed) if to in dims and shape(x)[d] > 1)
        found.append((x, dims))
    return found


def _bytes_to_reverse(x: Value, dims: Dims) -> int:
    source, dims = _sources(x, dims)[-1]
    return size_in_bytes(source) if dims else 0

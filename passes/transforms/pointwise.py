"""Work that does the same to each element of one array, and so can be done before it is moved."""

import math
from typing import NamedTuple

from shardwright.analysis.constants import uniform_number
from shardwright.analysis.spectra import permutation
from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Block, Op, Value
from shardwright.ir.ops import ELEMENTWISE, has_attr, producer
from shardwright.ir.types import Shape, element_type, rank, shape
from shardwright.passes.transforms.windows import KEEP_ZEROS, is_plain_scale

_TRANSPOSE, _BROADCAST = "stablehlo.transpose", "stablehlo.broadcast_in_dim"
_MULTIPLY, _DIVIDE = "stablehlo.multiply", "stablehlo.divide"
STEPS = ELEMENTWISE | {_TRANSPOSE}
_LONGEST_CHAIN = 8


class Pointwise(NamedTuple):
    source: Value
    dims: tuple[int, ...]
    """For each dimension of the outcome, that of `source`."""
    ops: tuple[Op, ...] = ()
    """In the order that they run."""

    def keeps_zeros(self) -> bool:
        return all(map(_keeps_zeros, self.ops))

    def on(self, builder: Builder, x: Value) -> Value:
        """The same work on `x`, which may have other extents than `source`."""
        made = {self.source: x}
        for op in self.ops:
            x = next(made[each] for each in op.operands if each in made)
            if op.name == _TRANSPOSE:
                x = builder.transpose(x, permutation(op))
            else:
                operands = [
                    made.get(each) or _spread(builder, each, shape(x)) for each in op.operands
                ]
                x = builder.clone_like(op, operands, [shape(x)]).result
            made[op.result] = x
        return x


class Pointwises:
    """Follows values back through the steps in `block`, as far as any of the `stops`."""

    def __init__(self, block: Block, *stops: Value) -> None:
        self._block, self._found = block, {value: _itself(value) for value in stops}

    def of(self, value: Value, depth: int = 0) -> Pointwise:
        if value not in self._found:
            self._found[value] = self._followed(value, depth) or _itself(value)
        return self._found[value]

    def _followed(self, value: Value, depth: int) -> Pointwise | None:
        op = producer(value, *STEPS)
        if op is None or depth > _LONGEST_CHAIN:
            return None
        if op.block != self._block or has_attr(op, "sdy.sharding"):
            return None
        inner = [self.of(x, depth + 1) for x in op.operands if not _is_scalar(x)]
        if len({(each.source, each.dims) for each in inner}) != 1:
            return None
        ops = dict.fromkeys(step for each in inner for step in each.ops)
        dims = tuple(inner[0].dims[dim] for dim in permutation(op))
        return Pointwise(inner[0].source, dims, (*ops, op))


def _itself(value: Value) -> Pointwise:
    return Pointwise(value, tuple(range(rank(value))))


def _single(value: Value) -> Value | None:
    """The one element that `value` repeats."""
    x = spread.operands[0] if (spread := producer(value, _BROADCAST)) else value
    return x if math.prod(shape(x)) == 1 else None


def _is_scalar(value: Value) -> bool:
    return _single(value) is not None or uniform_number(value) is not None


def _spread(builder: Builder, scalar: Value, dims: Shape) -> Value:
    if (single := _single(scalar)) is not None:
        return builder.broadcast(builder.reshape(single, ()), dims)
    return builder.full(dims, uniform_number(scalar), element_type(scalar))


def _keeps_zeros(op: Op) -> bool:
    scalars = [x for x in op.operands if _is_scalar(x)]
    if op.name == _MULTIPLY or (op.name == _DIVIDE and _is_scalar(op.operands[1])):
        return all(map(is_plain_scale, scalars))
    return not scalars and op.name in (*KEEP_ZEROS, _TRANSPOSE, "stablehlo.convert")

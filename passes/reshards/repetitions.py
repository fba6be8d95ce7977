"""Which large arrays are made from small ones alone, by broadcasting them against each other.

In `((p[:, None] - p[None]) ** 2).sum(-1)`, every array from the broadcasts on has two *views* of
`p` under it. One has the rows of `p` along dimension 0, and the other along dimension 1.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import ELEMENTWISE, ints_attr
from shardwright.ir.types import is_static_tensor, rank, shape
from shardwright.ops.choices import GENERATORS
from shardwright.ops.factors import PARALLEL
from shardwright.ops.registry import known_factors

_BROADCAST, _TRANSPOSE = "stablehlo.broadcast_in_dim", "stablehlo.transpose"
VIEWS = (_BROADCAST, _TRANSPOSE, "stablehlo.reshape")
_JOINS = ELEMENTWISE | {"stablehlo.concatenate"}
_LIGHT = _JOINS | {
    f"stablehlo.{name}" for name in "broadcast_in_dim dot_general reduce reshape slice".split()
}
"""Not a transpose: under `k + k.T` each view would lie along both dimensions."""
_MOST_VIEWS = 32


class View(NamedTuple):
    """`value` repeats the elements of `base`."""

    value: Value
    base: Value
    dims: tuple[tuple[int, int], ...]
    """The dimensions of `base` that are longer than one, each with its place in some array."""

    def through(self, places: Mapping[int, int]) -> "View":
        return self._replace(dims=tuple((d, places[at]) for d, at in self.dims if at in places))


class Repetitions:
    def __init__(self, ops: Sequence[tuple[str, Op]]) -> None:
        self.views: dict[Value, View] = {}
        self.under: dict[Value, tuple[View, ...]] = {}
        """A constant, or a scalar that is broadcast, has none."""
        self.readers: list[Op] = []
        """The operations that read an array with a view under it."""
        self.meetings: list[Op] = []
        """Those that join two such arrays, element by element or end to end."""
        for name, op in ops:
            if name in GENERATORS:
                self.under[op.result] = ()
            elif name in _LIGHT or name == _TRANSPOSE:
                self._add(name, op)

    def under_operands(self, op: Op) -> list[View]:
        """The views under all that `op` reads, as they lie in its results."""
        views = (
            view.through(places_of(op, index))
            for index, x in enumerate(op.operands)
            for view in self.under.get(x, ())
        )
        return list(dict.fromkeys(views))

    def _add(self, name: str, op: Op) -> None:
        operands = list(op.operands)
        found = [self.under.get(x) for x in operands]
        if name not in VIEWS and not any(found):
            if None not in found:
                self.under.update(dict.fromkeys(op.results, ()))
            return
        if not all(map(is_static_tensor, [*operands, *op.results])):
            return
        found = [some if rank(x) else () for x, some in zip(operands, found, strict=True)]
        if found == [()]:
            self.under[op.result] = ()
        elif name in VIEWS and (found == [None] or operands[0] in self.views):
            self._add_view(name, op)
        elif name != _TRANSPOSE:
            self.readers.append(op)
            self.meetings += [op] * (name in _JOINS and sum(map(bool, found)) > 1)
            if None not in found:
                self._pass_on(op)

    def _add_view(self, name: str, op: Op) -> None:
        x, result = op.operands[0], op.result
        old, new = ([dim for dim, n in enumerate(shape(y)) if n != 1] for y in (x, result))
        if name == _BROADCAST:
            places = dict(enumerate(ints_attr(op, "broadcast_dimensions")))
        elif name == _TRANSPOSE:
            places = {dim: place for place, dim in enumerate(ints_attr(op, "permutation"))}
        elif [shape(x)[dim] for dim in old] == [shape(result)[dim] for dim in new]:
            places = dict(zip(old, new, strict=True))
        else:
            return
        before = self.views.get(x) or View(x, x, tuple(zip(old, old, strict=True)))
        view = self.views[result] = before.through(places)._replace(value=result)
        if _size(result) > _size(view.base):
            self.under[result] = (view,)

    def _pass_on(self, op: Op) -> None:
        views = self.under_operands(op)
        # Once the pairs are summed up, the result is one more small array.
        if len(views) <= _MOST_VIEWS and all(_size(op.results[0]) > _size(v.base) for v in views):
            self.under.update(dict.fromkeys(op.results, tuple(views)))


def places_of(op: Op, index: int) -> dict[int, int]:
    """The dimension of the results that each dimension of one operand runs through."""
    pairs = ((f.operands[index], f.results[0]) for f in known_factors(op) if f.kind is PARALLEL)
    return {dim: place for dim, place in pairs if dim is not None and place is not None}


def _size(x: Value) -> int:
    return math.prod(shape(x))

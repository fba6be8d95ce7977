"""All-reduces that users write, moved past linear operations and out of loops."""

import functools
import math
from collections.abc import Callable, Mapping

import numpy as np

from shardwright.analysis.uniformity import uniformity
from shardwright.errors import require
from shardwright.ir.manual import free_axes, regions_around
from shardwright.ir.mlir import Op, Type, Value
from shardwright.ir.ops import ancestors, body, terminator, walk
from shardwright.ir.sharding import Mesh
from shardwright.ir.types import element_type, scalar_type, shape, tensor
from shardwright.ops.linearity import MOVABLE, LinearStep
from shardwright.passes.reductions.defer import defer_first, read_in_full
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.rewrite.user_regions import Groups, groups_of, reduce_like, region_mesh
from shardwright.spmd.monoid import SUM, Monoid, monoid_of
from shardwright.spmd.split_reductions import accumulator, widen

_REGION = "sdy.manual_computation"
_ALL_REDUCE = "stablehlo.all_reduce"


@pattern("defer_float_psums", _REGION, group="sw-collectives", exact=False, needs=_ALL_REDUCE)
def defer_float_psums(op: Op, rw: Rewriter) -> None:
    """Merge a region's floating-point `psum`s, and move them past linear operations and loops.

    Before: `psum(a) + psum(b)`

    After: `psum(a + b)`
    """
    _defer(op, rw, "defer_float_psums", floats=True)


@pattern("defer_exact_psums", _REGION, group="sw-collectives", needs=_ALL_REDUCE)
def defer_exact_psums(op: Op, rw: Rewriter) -> None:
    """Do as `defer_float_psums` for integer sums, `pmax` and `pmin`.

    Before: `maximum(pmax(a), pmax(b))`

    After: `pmax(maximum(a, b))`
    """
    _defer(op, rw, "defer_exact_psums", floats=False)


def _defer(region: Op, rw: Rewriter, name: str, floats: bool) -> None:
    require(not regions_around(region), "it is handled with the region around it")
    kinds: dict[tuple[Monoid, Groups, Op], list[Op]] = {}
    for op in walk(region):
        if op.name == _ALL_REDUCE and (groups := groups_of(op, rw)):
            monoid = monoid_of(body(op))
            if monoid in MOVABLE and monoid.is_exact(element_type(op.result)) != floats:
                kinds.setdefault((monoid, groups, regions_around(op)[0]), []).append(op)
    require(bool(kinds), "it has no such all-reduce")
    mesh = region_mesh(region, rw)
    is_uniform = uniformity(rw.run.module, region, mesh)
    makers = [
        (ops, functools.partial(_LocalParts, rw, mesh, monoid, groups, ops[0], is_uniform))
        for (monoid, groups, _), ops in kinds.items()
    ]
    defer_first(region, rw, name, makers)


class _LocalParts:
    """Each device holds its part in place of the whole."""

    def __init__(
        self,
        rw: Rewriter,
        mesh: Mesh,
        monoid: Monoid,
        groups: Groups,
        model: Op,
        is_uniform: Callable[[Value, Groups], bool],
    ) -> None:
        self.rw, self.mesh, self.monoid, self.groups = rw, mesh, monoid, groups
        self.model, self.is_uniform = model, is_uniform
        self.has_ids = not free_axes(model, mesh)

    def elements(self, value: Value) -> int:
        return math.prod(shape(value))

    def can_split(self, value: Value) -> bool:
        is_easy = self.monoid != SUM or self.has_ids or SUM.is_identity(value)
        return is_easy and self.is_uniform(value, self.groups)

    def admits(self, step: LinearStep) -> bool:
        # In or after a loop or branch that devices take differently, an all-reduce could hang.
        # Outside the region, all devices take the same way.
        inside = [op for op in [step.op, *ancestors(step.op)] if regions_around(op)]
        deciders = [value for op in inside for value in _deciders(op)]
        return all(self.is_uniform(value, self.groups) for value in [*step.coefficients, *deciders])

    def _element(self, like: Value) -> Type:
        return accumulator(self.monoid, element_type(like))

    def parts_type(self, like: Value) -> Type:
        return tensor(shape(like), self._element(like))

    def start(self, source: Op) -> Value:
        return self.rw.convert(source.operands[0], self._element(source.result))

    def run(self, op: Op, parts: Mapping[int, Value]) -> Value:
        copy = self.rw.clone(op, {})
        for index, value in parts.items():
            copy.operands[index] = value
        widen(self.rw, copy, self._element(op.result))
        if op.name == "stablehlo.dot_general":
            read_in_full(copy, side=next(iter(parts)))
        return copy.result

    def split(self, whole: Value, like: Value) -> Value:
        rw, is_easy = self.rw, self.monoid != SUM or SUM.is_identity(whole)
        whole = rw.convert(whole, self._element(whole))
        if is_easy:
            return whole
        leads = rw.constant(np.isin(np.arange(self.mesh.size), [g[0] for g in self.groups]))
        partition = rw.hlo("partition_id", [], tensor((), scalar_type("ui32")))
        is_first = rw.reshape(rw.dynamic_slice(leads, [partition], [1]), ())
        return rw.select(is_first, whole, rw.full(shape(whole), 0, element_type(whole)))

    def finish(self, parts: Value, like: Value) -> Value:
        return reduce_like(self.rw, self.model, "all_reduce", parts, shape(parts))


def _deciders(op: Op) -> list[Value]:
    if op.name == "stablehlo.while":
        return [terminator(body(op)).operands[0]]
    return [op.operands[0]] if op.name in ("stablehlo.case", "stablehlo.if") else []

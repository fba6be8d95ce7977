"""Indices that a loop saves for its gradient, although they follow from its counter."""

import math

from shardwright.analysis.carries import initial_if_invariant, unconstrained
from shardwright.analysis.loops import CountedLoop, before_loop, counted_loop
from shardwright.analysis.trips import filled_rows, sole_update
from shardwright.errors import require
from shardwright.ir.mlir import Op, Value, ir
from shardwright.ir.ops import body, is_pure, producer
from shardwright.ir.types import element_type, is_integer, is_static_tensor, shape
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.index_expr import clamped_start, counter_in_trip

_MOST_NUMBERS, _MOST_STEPS = 8, 64
_UNSAVED, _COSTLY = "it reads no index that a loop saved", "it follows from more than a counter"


@pattern("recompute_saved_index", "stablehlo.dynamic_slice", group="sw-normalize")
def recompute_saved_index(op: Op, rw: Rewriter) -> None:
    """Compute an index again in a gradient's loop, so that it can be followed there too.

    Before: `for i: starts[i] = max(4 * i - 2, 0)`, and later `for j: f(x[starts[j]])`

    After: `for j: f(x[max(4 * j - 2, 0)])`
    """
    require(_is_index(op.result), _UNSAVED)
    saved = unconstrained(op.operands[0])
    while (initial := initial_if_invariant(saved)) is not None:
        saved = unconstrained(initial)
    loop = require(producer(saved, "stablehlo.while"), _UNSAVED)
    update = require(sole_update(loop, ir.OpResult(saved).result_number), _UNSAVED)
    counted = require(counted_loop(loop), _UNSAVED)
    rows = require(filled_rows(counted, update), _UNSAVED)
    require(update.operands[1].type == op.result.type, "it reads no whole row")
    trip = (clamped_start(rw, op.operands[1], shape(saved), 0, 1) - rows.start) * rows.step
    rw.replace(op, _in_trip(rw, counted, trip.value, update.operands[1]))


def _in_trip(rw: Rewriter, loop: CountedLoop, trip: Value, wanted: Value) -> Value:
    """What `wanted`, which the body of `loop` makes, was in that `trip`."""
    copies: dict[Value, Value] = {}
    for slot, counter in loop.counters.items():
        value = body(loop.op, 1).arguments[slot]
        copies[value] = counter_in_trip(rw, counter, trip, element_type(value))
    seen: set[Value] = set()

    def copy(value: Value) -> Value:
        if value not in copies and (outer := before_loop(value, loop.op)) is not None:
            copies[value] = outer
        if value not in copies:
            seen.add(value)
            step = require(producer(value), _COSTLY)
            is_plain = is_pure(step) and not len(step.regions) and len(step.results) == 1
            require(is_plain and _is_index(value) and len(seen) <= _MOST_STEPS, _COSTLY)
            for operand in step.operands:
                require(_is_index(copy(operand)), _COSTLY)
            rw.clone(step, copies)
        return copies[value]

    return copy(wanted)


def _is_index(value: Value) -> bool:
    is_small = is_static_tensor(value) and math.prod(shape(value)) <= _MOST_NUMBERS
    return is_small and is_integer(element_type(value))

"""Spellings that hide what a loop carries, counts or runs over."""

from shardwright.analysis.carries import carry_at, unconstrained
from shardwright.analysis.intervals import Intervals
from shardwright.analysis.loops import before_loop, counted_loop
from shardwright.analysis.trips import MOST_TRIPS
from shardwright.errors import require
from shardwright.ir.mlir import Op
from shardwright.ir.ops import body, int_attr, ints_attr, producer, terminator, users
from shardwright.ir.strided_boxes import as_slice, with_range
from shardwright.ir.types import element_bytes, element_type, integer_range, is_integer, rank, shape
from shardwright.rewrite.known_integers import integers
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter

_WHILE = "stablehlo.while"


@pattern("carry_past_barrier", "stablehlo.optimization_barrier", group="sw-normalize")
def carry_past_barrier(op: Op, rw: Rewriter) -> None:
    """Let a loop hand on an unchanged carry directly, which shows that it is no recurrence.

    The cotangent of a total passes through a barrier if the loop's body has a `jax.checkpoint`.

    Before: `for x in xs: c, x = barrier(c, x); f(c, x)`

    After: `for x in xs: f(*barrier(c, x))`
    """
    loop, reason = op.parent.operation, "no carry of a loop only passes through it"
    require(loop.name == _WHILE and op.block == body(loop, 1), reason)
    end, sources = terminator(op.block), dict(zip(op.results, op.operands, strict=True))
    slots = {slot: x for slot, x in enumerate(map(unconstrained, end.operands)) if x in sources}
    unchanged = [s for s, x in slots.items() if unconstrained(sources[x]) == op.block.arguments[s]]
    require(bool(unchanged), reason)
    for slot in unchanged:
        end.operands[slot] = carry_at(loop, slot).current
    rw.modified(loop)


@pattern("arange_to_counter", "stablehlo.dynamic_slice", group="sw-normalize")
def arange_to_counter(op: Op, rw: Rewriter) -> None:
    """Compute the number that a `scan` over `arange` reads, so that it can be followed as an index.

    Before: `for i in range(4): f(x[arange(0, 64, 16)[i]])`

    After: `for i in range(4): f(x[16 * i])`
    """
    loop, element, reason = op.parent.operation, element_type(op.result), "it reads no `arange`"
    require(
        shape(op.result) == (1,) and is_integer(element) and element_bytes(element) >= 4, reason
    )
    require(loop.name == _WHILE and op.block == body(loop, 1), "it is in no loop's body")
    table, start = require(before_loop(op.operands[0], loop), reason), op.operands[1]
    require(1 < shape(table)[0] <= MOST_TRIPS, reason)
    numbers = require(integers(rw).array(table), reason)
    first, second = numbers[:2].tolist()
    step = second - first
    require(step in integer_range(element) and step != 0, reason)
    require((numbers[1:] - numbers[:-1] == numbers[1:2] - numbers[:1]).all(), reason)
    places = Intervals(require(counted_loop(loop), "its number of trips is unknown")).of(start)
    require(places.low >= 0 and places.high < len(numbers), "its start may be out of bounds")
    number = rw.convert(start, element)
    if step != 1:
        number = rw.elementwise("multiply", number, rw.constant(step, element))
    if first:
        number = rw.elementwise("add", number, rw.constant(first, element))
    rw.replace(op, rw.reshape(number, (1,)))


@pattern("stacked_splits_to_reshape", "stablehlo.concatenate", group="sw-normalize")
def stacked_splits_to_reshape(op: Op, rw: Rewriter) -> None:
    """Spell a loop's table of microbatches as a reshape.

    Before: `for batch in stack(split(x, 4)): f(batch)`

    After: `for batch in x.reshape(4, -1): f(batch)`
    """
    require(any(user.name == _WHILE for user in users(op.result)), "no loop runs over it")
    reason, kept = (
        "it does not stack the equal parts of one array",
        tuple(range(1, rank(op.result))),
    )
    require(int_attr(op, "dimension") == 0 and bool(kept) and all(shape(op.result)), reason)
    parts, rows = [], shape(op.result)[1]
    for operand in op.operands:
        inner = require(producer(operand, "stablehlo.broadcast_in_dim"), reason)
        is_kept = shape(operand) == (1, *shape(inner.operands[0]))
        require(is_kept and ints_attr(inner, "broadcast_dimensions") == kept, reason)
        parts.append(as_slice(inner.operands[0]))
    x = parts[0][0]
    whole, starts = tuple(map(range, shape(x))), range(0, shape(x)[0], rows)
    require(parts == [(x, with_range(whole, 0, range(n, n + rows))) for n in starts], reason)
    rw.replace(op, rw.reshape(x, shape(op.result)))

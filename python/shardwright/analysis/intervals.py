"""The numbers that an integer takes in the trips of a loop, without going through the trips.

With `i` counting from 0 to 10**9, `2 * i + 1` is a progression with step 2, and `i % 8` lies in
[0, 7]. A value that may wrap around may be any number of its type.
"""

import itertools
import operator
from dataclasses import dataclass

from shardwright.analysis.carries import carry_of
from shardwright.analysis.loops import CountedLoop, counted_loop
from shardwright.analysis.scalars import KEEP_NUMBER, MAX_DEPTH, Scalars
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import body, comparison, producer
from shardwright.ir.types import element_type, integer_range, is_bool, is_integer, shape, wrapped


@dataclass(frozen=True)
class Interval:
    low: int
    high: int
    """Included."""
    step: int | None = None
    """What each trip adds, if that is always the same."""

    @property
    def first(self) -> int:
        """The number in the first trip, provided that there is a step."""
        return self.low if (self.step or 0) >= 0 else self.high


def _constant(number: int) -> Interval:
    return Interval(number, number, 0)


def _between(*ends: int) -> Interval:
    low, high = min(ends), max(ends)
    return _constant(low) if low == high else Interval(low, high)


class Intervals:
    """The analysis of one loop's body."""

    def __init__(self, loop: CountedLoop) -> None:
        self._last = max(loop.trips - 1, 0)
        self._scalars = Scalars({})
        self._found: dict[Value, Interval] = {}
        for slot, counter in loop.counters.items():
            value = body(loop.op, 1).arguments[slot]
            self._found[value] = self._fitted(self._line(counter.start, counter.step), value)

    def of(self, value: Value, depth: int = 0) -> Interval:
        """What the integer `value` can be."""
        if value not in self._found:
            self._found[value] = self._fitted(self._infer(value, depth), value)
        return self._found[value]

    def progression(self, value: Value) -> range | None:
        """The number in each trip, if the trips move `value` by equal steps."""
        found = self.of(value)
        if not found.step:
            return None
        return range(found.first, found.first + (self._last + 1) * found.step, found.step)

    def _line(self, first: int, step: int) -> Interval:
        ends = first, first + self._last * step
        return Interval(min(ends), max(ends), step)

    def _fitted(self, found: Interval | None, value: Value) -> Interval:
        """`found` holds for unbounded integers. Wrapping keeps it if all of it wraps alike."""
        numbers = integer_range(element_type(value))
        if found is not None:
            shift = wrapped(found.low, numbers) - found.low
            if found.high + shift in numbers:
                return Interval(found.low + shift, found.high + shift, found.step)
        return Interval(numbers[0], numbers[-1])

    def _infer(self, value: Value, depth: int) -> Interval | None:
        if (number := self._scalars.number(value)) is not None:
            return _constant(number)
        op = producer(value)
        if op is None or depth > MAX_DEPTH or set(shape(value)) - {1}:
            return None
        name = op.name.partition(".")[2]
        if name not in _FOLLOWED or not all(is_integer(element_type(x)) for x in op.operands):
            return None
        if is_bool(element_type(value)) and name in ("add", "multiply", "convert"):
            return None  # these do not wrap around
        return self._apply(op, name, [self.of(operand, depth + 1) for operand in op.operands])

    def _apply(self, op: Op, name: str, operands: list[Interval]) -> Interval | None:
        match name, operands:
            case "negate", [x]:
                return self._arithmetic("subtract", _constant(0), x)
            case "not", [x]:
                return self._arithmetic("subtract", _constant(-1), x)
            case _, [x]:
                return x
            case "select", [test, x, y]:
                if test.low == test.high:
                    return x if test.low else y
                return _between(x.low, x.high, y.low, y.high)
            case "clamp", [low, x, high]:
                return _extreme("minimum", _extreme("maximum", x, low), high)
            case "compare", [x, y]:
                return _compare(comparison(op), x, y)
            case "minimum" | "maximum", [x, y]:
                return _extreme(name, x, y)
            case "add" | "subtract" | "multiply", [x, y]:
                return self._arithmetic(name, x, y)
        return self._division_or_mask(name, *operands)

    def _arithmetic(self, name: str, x: Interval, y: Interval) -> Interval:
        apply = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}[name]
        if x.step is None or y.step is None or (name == "multiply" and x.step and y.step):
            corners = itertools.product((x.low, x.high), (y.low, y.high))
            return _between(*itertools.starmap(apply, corners))
        first = apply(x.first, y.first)
        return self._line(first, apply(x.first + x.step, y.first + y.step) - first)

    def _division_or_mask(self, name: str, x: Interval, y: Interval) -> Interval | None:
        if name == "and":
            masks = [mask.high for mask in (x, y) if mask.low >= 0]
            return _between(0, min(masks)) if masks else None
        if x.low < 0 or y.low <= 0:
            return None
        if name == "remainder":
            return x if x.high < y.low else _between(0, y.high - 1)
        if x.step is not None and y.step == 0 and x.step % y.low == 0:
            return self._line(x.first // y.low, x.step // y.low)
        return _between(x.low // y.high, x.high // y.low)


def counter_interval(value: Value) -> Interval | None:
    """What `value` can be, if it is a counter in the body of a loop of known length."""
    if (carry := carry_of(value)) is None or carry.current != value or shape(value):
        return None
    loop = counted_loop(carry.result.owner.operation)
    return Intervals(loop).of(value) if loop and carry.slot in loop.counters else None


def _extreme(name: str, x: Interval, y: Interval) -> Interval:
    pick = min if name == "minimum" else max
    for lesser, greater in ((x, y), (y, x)):
        if lesser.high <= greater.low:
            return lesser if name == "minimum" else greater
    return _between(pick(x.low, y.low), pick(x.high, y.high))


def _compare(direction: str, x: Interval, y: Interval) -> Interval:
    """The outcomes for the least and the greatest difference, and for none if that is between."""
    low, high = x.low - y.high, x.high - y.low
    holds = getattr(operator, direction.lower())
    return _between(*(int(holds(gap, 0)) for gap in (low, high, min(max(low, 0), high))))


_FOLLOWED = frozenset(KEEP_NUMBER) | frozenset(
    """add and clamp compare convert divide maximum minimum multiply negate not remainder select
    subtract""".split()
)

"""How often a `while` runs, and what stays the same while it does."""

from dataclasses import dataclass

from shardwright.analysis.carries import (
    Carry,
    carries,
    initial_if_invariant,
    unconstrained,
)
from shardwright.analysis.scalars import Scalars
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import (
    ancestors,
    body,
    comparison,
    inputs_of,
    is_pure,
    producer,
    terminator,
)
from shardwright.ir.types import element_type, integer_range, is_bool, wrapped

_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE", "EQ": "EQ", "NE": "NE"}


@dataclass(frozen=True)
class Counter:
    """An integer carry that advances by a constant, and wraps around at the ends of its type."""

    start: int
    step: int
    """The shorter way round: adding 255 to a `ui8` is a step of -1."""
    numbers: range
    """All that its type holds."""

    def at(self, trip: int) -> int:
        return wrapped(self.start + trip * self.step, self.numbers)

    def wraps_within(self, trips: int) -> bool:
        """Whether it wraps around before the last of `trips` trips begins."""
        return self.start + max(trips - 1, 0) * self.step not in self.numbers

    def trips_while(self, direction: str, limit: int) -> int | None:
        """For how many trips `counter <direction> limit` holds, or None if for ever."""
        low, end = self.numbers.start, self.numbers.stop
        size = end - low
        first, count = {  # the numbers that end the loop, which may wrap around too
            "LT": (limit, end - limit),
            "LE": (limit + 1, end - limit - 1),
            "GT": (low, limit + 1 - low),
            "GE": (low, limit - low),
            "EQ": (limit + 1, size - 1),
            "NE": (limit, 1),
        }[direction]
        if (self.start - first) % size < count:
            return 0
        ahead = (first - self.start) % size
        return _first_multiple(self.step % size, size, ahead, ahead + count - 1) if count else None


def _first_multiple(step: int, size: int, low: int, high: int) -> int | None:
    """The least `k` with `low <= k * step % size <= high`, for `0 < low <= high < size`.

    If the multiples of `step` jump over the interval, the number of laps solves the same problem
    modulo `step`, as in Euclid's algorithm. Steps of 7 modulo 16 jump over [3, 4]. After `n` laps
    they land in it if `16 * n % 7` is in [7 - 4, 7 - 3], first for n = 2, so k = ceil(35 / 7) = 5.
    """
    if not step:
        return None
    if 2 * step > size:
        return _first_multiple(size - step, size, size - high, size - low)
    if (k := -(-low // step)) * step <= high:
        return k
    laps = _first_multiple(size % step, step, -high % step, -low % step)
    return None if laps is None else -(-(low + laps * size) // step)


@dataclass(frozen=True)
class CountedLoop:
    """A loop with a known number of trips."""

    op: Op
    trips: int
    """Up to 2**64 - 1, which is too many for `len(range(...))`."""
    counters: dict[int, Counter]
    """By slot."""


def counted_loop(loop: Op) -> CountedLoop | None:
    """Recognise a loop that compares a counter with a constant, as `scan` and `fori_loop` do."""
    test = producer(unconstrained(terminator(body(loop)).operands[0]), "stablehlo.compare")
    if test is None:
        return None
    scalars = Scalars({})
    counters = {c.slot: found for c in carries(loop) if (found := _counter(c, scalars))}
    left, right = map(unconstrained, test.operands)
    direction = comparison(test)
    for tested, other, way in ((left, right, direction), (right, left, _MIRRORED[direction])):
        for slot, counter in counters.items():
            if tested == body(loop).arguments[slot] and (end := scalars.number(other)) is not None:
                trips = counter.trips_while(way, end)
                return None if trips is None else CountedLoop(loop, trips, counters)
    return None


def trip_count(loop: Op) -> int | None:
    """How often the body runs. None if that is unknown, or if the loop never ends."""
    counted = counted_loop(loop)
    return None if counted is None else counted.trips


def _counter(carry: Carry, scalars: Scalars) -> Counter | None:
    op = producer(unconstrained(carry.next), "stablehlo.add", "stablehlo.subtract")
    if op is None or is_bool(element_type(carry.current)):
        return None
    left, right = map(unconstrained, op.operands)
    sign = 1 if op.name == "stablehlo.add" else -1
    if sign == 1 and right == carry.current:
        left, right = right, left
    if left != carry.current:
        return None
    start, step = scalars.number(carry.initial), scalars.number(right)
    if start is None or step is None:
        return None
    numbers = integer_range(element_type(carry.current))
    half = (numbers.stop - numbers.start) // 2
    step = wrapped(sign * step, range(-half, half))
    return Counter(start, step, numbers) if step else None


def is_inside(value: Value, loop: Op) -> bool:
    """Whether the condition or the body of `loop` defines `value`, at any depth."""
    op = producer(value)
    if op is None and (op := value.owner.owner.operation) == loop:
        return True
    return loop in ancestors(op)


def before_loop(value: Value, loop: Op) -> Value | None:
    """What `value` is called outside `loop`, if it is captured or is an unchanged carry."""
    while is_inside(value, loop):
        if (source := unconstrained(value)) != value:
            value = source
        elif (initial := initial_if_invariant(value)) is not None:
            value = initial
        else:
            return None
    return value


def is_invariant(value: Value, loop: Op, known: dict[Value, bool] | None = None) -> bool:
    """Whether `value` is the same in every trip of one execution of `loop`.

    It is if pure operations compute it from captured values and unchanged carries. Queries about
    the same loop may share `known`, for as long as the loop is not rewritten.
    """
    known = {} if known is None else known
    pending = [value]
    while pending:
        if (top := pending[-1]) in known:
            pending.pop()
        elif (sources := _sources(top, loop)) is None or False in map(known.get, sources):
            known.update(dict.fromkeys(_siblings(top), False))
        elif unknown := [source for source in sources if source not in known]:
            pending += unknown
        else:
            known.update(dict.fromkeys(_siblings(top), True))
    return known[value]


def _siblings(value: Value) -> list[Value]:
    """All results of an operation have the same sources, which take a walk to find for a loop."""
    return [value] if (op := producer(value)) is None else list(op.results)


def _sources(value: Value, loop: Op) -> list[Value] | None:
    """The values that determine `value`, or None if it changes by itself."""
    if not is_inside(value, loop):
        return []
    if (op := producer(value)) is not None:
        return inputs_of(op) if is_pure(op) else None
    initial = initial_if_invariant(value)
    return None if initial is None else [initial]

"""What the elements of an array can be, in each of many boxes.

A value has a `Range`, until it is an integer with few possibilities. From there on it has `Cases`,
which are followed exactly. At position 0 of 256, with `x` anything at all:

    i - clip(x, -2, 2)       from -2.0 to 2.0, or NaN
    floor(.).astype(int)     -2   -1  0  1  2    and 0 for NaN
    . % 256                  254 255  0  1  2        0

So no rule is needed for the many spellings of wrapping, mirroring and clamping.
"""

import functools
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from shardwright.analysis import arithmetic, ranges
from shardwright.analysis.arithmetic import ARITHMETIC, Array
from shardwright.analysis.integer_contents import compact
from shardwright.analysis.integers import Integers
from shardwright.analysis.intervals import counter_interval
from shardwright.analysis.ranges import Range
from shardwright.analysis.selections import candidates
from shardwright.analysis.spans import Place, Spans, extremes, sources
from shardwright.ir.mlir import Op, Value, ir
from shardwright.ir.ops import int_attr, literal, producer
from shardwright.ir.types import (
    element_type,
    is_bool,
    is_integer,
    is_static_tensor,
    rank,
    shape,
    storage,
)

_DEEPEST = 120
_FEW_CASES, _MOST_NUMBERS = 16, 1 << 22
_TABLES = tuple(f"stablehlo.{name}" for name in ("concatenate", "gather", "pad", "reduce"))


class Cases(NamedTuple):
    numbers: Array
    """One row for each case, with a number for each box, or one for all."""
    root: Hashable
    """Values with the same root are in the same case."""


class Pieces(NamedTuple):
    """The cases of a float that has wrapped around: a range with one row for each."""

    rows: Range
    root: Hashable
    nan: bool
    """Whether there is a further case, in which a float is NaN and a test of one is anything."""
    is_test: bool = False


Bound = Range | Cases | Pieces


def as_range(found: Bound) -> Range:
    if isinstance(found, Range):
        return found
    if isinstance(found, Pieces):
        low, high, nan = found.rows
        if found.is_test and found.nan:
            return ranges.between(0, 1)
        return ranges.between(low.min(0), high.max(0), nan or found.nan)
    low, high = (end.astype(np.float64) for end in (found.numbers.min(0), found.numbers.max(0)))
    is_vague = np.maximum(abs(low), abs(high)) >= 2.0**53
    return ranges.between(np.where(is_vague, -np.inf, low), np.where(is_vague, np.inf, high))


def _is_followed(op: Op) -> bool:
    if op.name == "stablehlo.bitcast_convert":  # between other widths it is not elementwise
        return shape(op.operands[0]) == shape(op.result)
    return op.name in ranges.FOLLOWED or op.name in ARITHMETIC


class Bounds:
    """The analysis.

    It takes the floats at the places in `numbers` not to be NaN, and those in `fractions` not to be
    whole numbers.
    """

    most_cases = 1024

    def __init__(
        self, integers: Integers, numbers: Collection[Place] = (), fractions: Collection[Place] = ()
    ) -> None:
        self.nans: list[Place] = []
        """Where a float that may be NaN was made an integer."""
        self.floors: list[Place] = []
        """Where a float was rounded down."""
        self.held = 0
        """About how many numbers it keeps."""
        self._integers, self._numbers, self._fractions = integers, numbers, fractions
        self._found: dict[Place, Bound] = {}
        self._tables: dict[Value, Array | None] = {}
        self._depth = 0

    def of(self, value: Value, spans: Spans) -> Bound:
        if (found := self._found.get(place := (value, spans))) is None:
            self._depth += 1
            with np.errstate(all="ignore"):
                is_fit = self._depth < _DEEPEST and is_static_tensor(value) and all(shape(value))
                found = self.infer(value, spans) if is_fit else self.unknown(value)
                if isinstance(found, Range) and is_integer(element_type(value)):
                    found = self._enumerated(found, place)
            self._depth -= 1
            self._found[place] = found
            self.held += (found.rows if isinstance(found, Pieces) else found)[0].size
        return found

    def range(self, value: Value, spans: Spans) -> Range:
        return as_range(self.of(value, spans))

    def forget(self) -> None:
        """Free what was found for the boxes so far."""
        self._found.clear()
        self.held = 0

    def unknown(self, value: Value) -> Range:
        return ranges.anything(element_type(value))

    def infer(self, value: Value, spans: Spans) -> Bound:
        op, element, parts = producer(value), element_type(value), sources(value, spans)
        if parts is not None and len(parts) == 1:
            return self.of(*parts[0])
        if op is not None and (table := self._table(op, value)) is not None:
            low, high = extremes(table, spans)
            if is_integer(element) and np.array_equal(low, high):
                return Cases(low[None], None)
            return ranges.fitted(ranges.between(low, high), element)
        if parts:
            return self._either([self.of(*part) for part in parts], (value, spans))
        if op is not None and op.name == "stablehlo.iota":
            span = spans[int_attr(op, "iota_dimension")]
            return ranges.fitted(ranges.between(span.first, span.last), element)
        if op is not None and _is_followed(op):
            operands = [self.of(x, spans if rank(x) else ()) for x in op.operands]
            return self.elementwise(op, operands, spans)
        return self._of_integers(op, value, spans) if is_integer(element) else self.unknown(value)

    def _of_integers(self, op: Op | None, value: Value, spans: Spans) -> Bound:
        """Floats are not followed this far, which would lead through most of a program."""
        element = element_type(value)
        if (counter := counter_interval(value)) is not None:
            return ranges.fitted(ranges.between(counter.low, counter.high), element)
        places = [] if op is None else candidates(op, value, spans)
        if places and all(element_type(x) == element for x, _ in places):
            return ranges.hull(*(self.range(*place) for place in places))
        return self.unknown(value)

    def elementwise(self, op: Op, operands: Sequence[Bound], spans: Spans) -> Bound:
        element, first = element_type(op.result), operands[0]
        is_cast = op.name == "stablehlo.convert" and is_integer(element)
        if is_cast and isinstance(first, Pieces) and not first.is_test:
            pairs, nan = zip(*first.rows[:2], strict=True), as_range(first).nan
            return self._from_float(op, [Range(low, high, nan) for low, high in pairs], spans)
        if is_cast and isinstance(first, Range) and first.nan:
            return self._from_float(op, [first], spans)
        if op.name == "stablehlo.floor" and isinstance(first, Range):
            self.floors.append(place := (op.operands[0], spans))
            if place in self._fractions:
                below = np.maximum(np.ceil(first.high) - 1, first.low)
                return ranges.apply(op, [first._replace(high=below)])
        if op.name in ranges.FOLLOWED and (pieces := self._in_pieces(op, operands, spans)):
            return pieces
        cases = [each for each in operands if isinstance(each, Cases)]
        is_exact = len(cases) == len(operands) and op.name in ARITHMETIC and is_integer(element)
        if is_exact and (found := self._by_case(op, cases, (op.result, spans))) is not None:
            return found
        if op.name not in ranges.FOLLOWED:
            return self.unknown(op.result)
        return ranges.apply(op, list(map(as_range, operands)))

    def _table(self, op: Op, value: Value) -> Array | None:
        if op.name not in (*_TABLES, "stablehlo.constant", "sdy.constant"):
            return None
        if value not in self._tables:
            if op.name in _TABLES:
                table = self._integers.contents(value).array
            else:
                is_real = not isinstance(element_type(value), ir.ComplexType)
                table = literal(value) if is_real else None
            self._tables[value] = None if table is None else compact(table)
        return self._tables[value]

    def _from_float(self, op: Op, pieces: Sequence[Range], spans: Spans) -> Bound:
        """NaN becomes 0, which is kept apart since it may lie far from the rest."""
        place, made = (op.operands[0], spans), (op.result, spans)
        found = [self._enumerated(ranges.apply(op, [x._replace(nan=False)]), made) for x in pieces]
        if pieces[0].nan and place not in self._numbers:
            self.nans.append(place)
            found.append(self._enumerated(ranges.between(0, 0), made))
        return self._either(found, made)

    def _in_pieces(self, op: Op, operands: Sequence[Bound], spans: Spans) -> Pieces | None:
        element = element_type(op.result)
        if self.most_cases == 1 or (is_integer(element) and not is_bool(element)):
            return None
        if op.name == "stablehlo.remainder" and isinstance(element, ir.FloatType):
            x, period = map(as_range, operands)
            is_fixed = period.low.min() == period.high.max() and not period.nan
            rows = ranges.remainder_pieces(x, period.low[0]) if is_fixed else None
            return None if rows is None else Pieces(rows, (op.result, spans), x.nan)
        if (first := next((x for x in operands if isinstance(x, Pieces)), None)) is None:
            return None
        own = [x if isinstance(x, Pieces) and x.root == first.root else None for x in operands]
        if not is_bool(element):  # a float must stay NaN in the case of NaN
            floats = [x is not None and not x.is_test for x in own]
            if not (all(floats[1:]) if op.name == "stablehlo.select" else any(floats)):
                return None
        given = [x.rows if x else as_range(other) for x, other in zip(own, operands, strict=True)]
        found = ranges.apply(op, given)
        return first._replace(rows=found, is_test=is_bool(element)) if found.low.ndim == 2 else None

    def _either(self, parts: Sequence[Bound], root: Hashable) -> Bound:
        rows = [part.numbers for part in parts if isinstance(part, Cases)]
        boxes = max((each.shape[1] for each in rows), default=1)
        if len(rows) == len(parts) and self._fits(sum(map(len, rows)), boxes):
            return Cases(np.concatenate([np.broadcast_to(x, (len(x), boxes)) for x in rows]), root)
        return ranges.hull(*map(as_range, parts))

    def _fits(self, cases: float, boxes: int) -> bool:
        room = _MOST_NUMBERS * (8 if cases <= _FEW_CASES else 1)
        return cases <= self.most_cases and cases * boxes <= room

    def _enumerated(self, found: Range, place: Place) -> Bound:
        count, stored = (found.high - found.low).max() + 1, storage(element_type(place[0]))
        if stored is None or not self._fits(count, found.low.size):
            return found
        numbers = np.minimum(found.low + np.arange(count)[:, None], found.high)
        return Cases(numbers.astype(stored), place if count > 1 else None)

    def _by_case(self, op: Op, operands: Sequence[Cases], place: Place) -> Bound | None:
        """Each case of one root meets each of another."""
        counts = {each.root: len(each.numbers) for each in operands if len(each.numbers) > 1}
        boxes = max(each.numbers.shape[1] for each in operands)
        total = functools.reduce(int.__mul__, counts.values(), 1)
        if not self._fits(total, boxes):
            return None
        arrays = [
            each.numbers.reshape(*(len(each.numbers) if r == each.root else 1 for r in counts), -1)
            for each in operands
        ]
        if (made := arithmetic.compute(op, arrays)) is None:
            return None
        numbers = np.broadcast_to(made, (*counts.values(), made.shape[-1])).reshape(total, -1)
        if len(counts) <= 1:
            return Cases(numbers, next(iter(counts), None))
        found = Cases(numbers, place)
        plain = as_range(found)
        return plain if (plain.high - plain.low).max() < total - 1 else found

"""The integers that follow from the counters of a loop, in each of its trips."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from shardwright.analysis.carries import carry_at, unconstrained
from shardwright.analysis.intervals import Intervals
from shardwright.analysis.loops import CountedLoop
from shardwright.analysis.scalars import Scalars
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import body, producer
from shardwright.ir.types import shape

MOST_TRIPS = 1 << 22
"""For which there is a number each."""


def in_each_trip(loop: CountedLoop, given: Mapping[Value, ArrayLike] | None = None) -> Scalars:
    """Its cases are the trips, unless they are too many."""
    if loop.trips > MOST_TRIPS:
        return Scalars({})
    trips, known = np.arange(loop.trips, dtype=np.uint64), dict(given or {})
    for slot, counter in loop.counters.items():  # these wrap around as the counter does
        start, step = (np.uint64(n % 2**64) for n in (counter.start, counter.step))
        known[body(loop.op, 1).arguments[slot]] = trips * step + start
    return Scalars(known)


def sole_update(loop: Op, slot: int) -> Op | None:
    """What writes into a carry, if nothing else changes it. So `scan` stacks its results."""
    carry = carry_at(loop, slot)
    update = producer(unconstrained(carry.next), "stablehlo.dynamic_update_slice")
    is_own = update is not None and unconstrained(update.operands[0]) == carry.current
    return update if is_own else None


def filled_rows(loop: CountedLoop, update: Op) -> range | None:
    """The row that each trip writes, if together they write all."""
    whole, part = shape(update.result), shape(update.operands[1])
    if not whole or part != (1, *whole[1:]) or loop.trips != whole[0]:
        return None
    rows = Intervals(loop).progression(update.operands[2])
    return rows if rows in (range(whole[0]), range(whole[0])[::-1]) else None

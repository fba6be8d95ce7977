"""Interval arithmetic for StableHLO's elementwise operations, on many intervals at once.

The ends of a float's range hold on every backend. An end that was computed without rounding stays,
since fusing or widening cannot move a result past it. Any other moves out by a few last places.
"""

import functools
import importlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardwright.ir.mlir import Op, Type, ir
from shardwright.ir.ops import comparison, has_attr
from shardwright.ir.types import dtype, element_type, integer_range, is_bool, is_integer

Ends = NDArray[np.float64]
_EXACT = 2.0**53 - 1
_LAST_PLACES = 4


class Range(NamedTuple):
    low: Ends
    high: Ends
    """Included."""
    nan: bool = False
    """Whether an element may also be NaN."""


def between(low: ArrayLike, high: ArrayLike, nan: bool = False) -> Range:
    first, last = (np.array(end, np.float64, copy=None, ndmin=1) for end in (low, high))
    if first.shape != last.shape:
        first, last = np.broadcast_arrays(first, last)
    return Range(first, last, nan)


def anything(element: Type) -> Range:
    return _any_of(integer_range(element) if is_integer(element) else None)


@functools.cache
def _any_of(numbers: range | None) -> Range:
    if numbers is None:
        return between(-np.inf, np.inf, True)
    if numbers.stop - numbers.start > 1 << 32:
        return between(-np.inf if numbers[0] else 0, np.inf)
    return between(numbers[0], numbers[-1])


def hull(*parts: Range) -> Range:
    lows, highs, nans = zip(*parts, strict=True)
    ends = functools.reduce(np.minimum, lows), functools.reduce(np.maximum, highs)
    return between(*ends, any(nans))


def fitted(found: Range, element: Type, is_exact: bool = True) -> Range:
    """What a value of type `element` holds, if `found` holds for real numbers."""
    low, high, nan = found
    whole = anything(element)
    is_lost = np.isnan(low) | np.isnan(high)
    if is_integer(element):
        is_lost |= (low < max(whole.low[0], -_EXACT)) | (high > min(whole.high[0], _EXACT))
        nan = False
    elif isinstance(element, ir.FloatType) and (stored := dtype(element)) is not None:
        low, above = _rounded_down(np.array([low, -high]), stored, is_exact)
        high = -above
        nan |= bool(is_lost.any())
    else:
        return whole
    if is_lost.any():
        low, high = np.where(is_lost, whole.low, low), np.where(is_lost, whole.high, high)
    return between(low, high, nan)


def _rounded_down(x: Ends, stored: np.dtype[Any], is_exact: bool) -> Ends:
    tiny, largest, last_place = _limits(stored)
    held = x.astype(stored if stored.itemsize < 8 else np.float32).astype(np.float64)
    stays = np.isinf(x) | ((held == x) & is_exact)
    x = np.where(stays, x, np.minimum(x - abs(x) * _LAST_PLACES * last_place, largest))
    x = np.where((x != 0) & (abs(x) < tiny), np.where(x > 0, 0, -tiny), x)  # it may be flushed
    return np.where(x < -largest, -np.inf, x)


@functools.cache
def _limits(stored: np.dtype[Any]) -> tuple[float, float, float]:
    limits = importlib.import_module("ml_dtypes").finfo(stored)
    return float(limits.smallest_normal), float(limits.max), float(limits.eps)


def apply(op: Op, operands: Sequence[Range]) -> Range:
    """The range of the result of an operation in `FOLLOWED`."""
    name, element = op.name.partition(".")[2], element_type(op.result)
    if any(isinstance(element_type(x), ir.ComplexType) for x in (*op.operands, op.result)):
        return anything(element)
    match name, operands:
        case "select", [test, x, y]:
            either, holds, fails = hull(x, y), test.low > 0, test.high < 1
            low, high = (np.where(holds, x[k], np.where(fails, y[k], either[k])) for k in (0, 1))
            return between(low, high, either.nan)
        case "compare", [x, y]:
            return _compare(op, x, y)
        case "convert", [x]:
            return _convert(x, element)
        case "bitcast_convert", [x]:
            return _as_floats(x, element_type(op.operands[0]), element)
        case "clamp", [low, x, high]:
            return _rising(np.minimum, _rising(np.maximum, x, low), high)
        case "minimum" | "maximum", [x, y]:
            return _rising(getattr(np, name), x, y)
    if is_bool(element):
        return _logical(name, *operands) or anything(element)
    found = (_on_integers if is_integer(element) else _on_floats)(name, *operands)
    if found is None:
        return anything(element)
    is_scaling = name == "divide" and bool((abs(np.frexp(operands[1][:2])[0]) == 0.5).all())
    # XLA multiplies by a constant's reciprocal, and approximates the others.
    return fitted(found, element, is_scaling or name not in ("divide", *_BOUNDED))


def _rising(function: Callable[..., Any], *operands: Range) -> Range:
    lows, highs, nans = zip(*operands, strict=True)
    return between(function(*lows), function(*highs), any(nans))


def _corners(function: Callable[..., Any], x: Range, y: Range) -> Range:
    """An infinite end may meet a zero inside the other range, or another infinity."""
    found = [function(a, b) for a, b in itertools.product(x[:2], y[:2])]
    is_wild = _may_be_infinite(x) or _may_be_infinite(y)
    low, high = (functools.reduce(pick, found) for pick in (np.minimum, np.maximum))
    return between(low, high, x.nan or y.nan or is_wild)


def _on_numbers(name: str, x: Range, y: Range | None = None) -> Range | None:
    if name == "negate":
        return between(-x.high, -x.low, x.nan)
    if name == "abs":
        nearest = np.clip(0, x.low, x.high)
        return between(abs(nearest), np.maximum(abs(x.low), abs(x.high)), x.nan)
    if name == "sign":
        return _rising(np.sign, x)
    if y is not None and name in ("add", "subtract", "multiply"):
        return _corners(getattr(np, name), x, y)
    if y is not None and name in ("divide", "remainder"):
        misses_zero = (y.low > 0) | (y.high < 0)
        found = _corners(np.divide, x, y) if name == "divide" else _remainder(x, y)
        return found._replace(low=np.where(misses_zero, found.low, np.nan))
    return None


def _may_be_infinite(x: Range) -> bool:
    return bool(np.isinf(x.low).any() or np.isinf(x.high).any())


def _remainder(x: Range, y: Range) -> Range:
    """It has the sign of `x`, and is `x` itself where that is the smaller."""
    least, most = np.minimum(abs(y.low), abs(y.high)), np.maximum(abs(y.low), abs(y.high))
    is_small = np.maximum(abs(x.low), abs(x.high)) < least
    low, high = np.where(x.low < 0, -most, 0), np.where(x.high > 0, most, 0)
    nan = x.nan or y.nan or _may_be_infinite(x)
    return between(np.where(is_small, x.low, low), np.where(is_small, x.high, high), nan)


def remainder_pieces(x: Range, period: float) -> Range | None:
    """A float's remainder, with one row for each of: below 0, 0, above 0, and past `period`.

    Whatever adds `period` to a negative remainder is then decided in each row. A row that `x` does
    not reach repeats one that it does. NaN is left out.
    """
    if not 0 < period < np.inf or x.low.min() <= -period or x.high.max() >= 2 * period:
        return None
    least = np.nextafter(0, 1)
    starts = np.array([[-period], [0], [least], [period]])
    stops = np.array([[-least], [0], [np.nextafter(period, 0)], [2 * period]])
    low, high = np.maximum(x.low, starts), np.minimum(x.high, stops)
    rows = np.where(low <= high, np.arange(4)[:, None], (low <= high).argmax(0))
    ends = (np.take_along_axis(end, rows, 0) - period * (rows == 3) for end in (low, high))
    return between(next(ends), next(ends))


def _on_integers(name: str, x: Range, y: Range | None = None) -> Range | None:
    if y is not None and name == "and":
        masks = [np.where(each.low >= 0, each.high, np.nan) for each in (x, y)]
        return between(0, np.fmin(*masks))
    if y is not None and name in ("or", "shift_right_logical"):
        if name == "or":
            low, high = np.maximum(x.low, y.low), x.high + y.high
        else:
            low, high = np.floor(x.low * 0.5**y.high), np.floor(x.high * 0.5**y.low)
        return between(np.where((x.low >= 0) & (y.low >= 0), low, np.nan), high)
    found = _on_numbers(name, x, y)
    if found is not None and y is not None and name == "remainder":
        most = np.maximum(abs(y.low), abs(y.high)) - 1
        return between(np.maximum(found.low, -most), np.minimum(found.high, most))
    return None if found is None else _rising(np.trunc, found)


def _on_floats(name: str, x: Range, y: Range | None = None) -> Range | None:
    if name in _ROUNDINGS:
        return _rising(_ROUNDINGS[name], x)
    if name in _BOUNDED:
        return between(*_BOUNDED[name], x.nan or _may_be_infinite(x))
    return _on_numbers(name, x, y)


def _logical(name: str, x: Range, y: Range | None = None) -> Range | None:
    if name == "not":
        return between(1 - x.high, 1 - x.low)
    if y is None or name not in ("and", "or"):
        return None
    return _rising(np.minimum if name == "and" else np.maximum, x, y)


def _compare(op: Op, x: Range, y: Range) -> Range:
    if has_attr(op, "compare_type") and "TOTALORDER" in str(op.attributes["compare_type"]):
        return between(0, 1)
    outcomes = {
        "LT": x.low < y.high,
        "EQ": (x.low <= y.high) & (y.low <= x.high),
        "GT": x.high > y.low,
        "NaN": np.array(x.nan or y.nan),
    }
    true = {"LE": "LT EQ", "GE": "GT EQ", "NE": "LT GT NaN"}.get(way := comparison(op), way).split()
    may_hold = functools.reduce(np.logical_or, (outcomes[k] for k in true))
    may_fail = functools.reduce(np.logical_or, (v for k, v in outcomes.items() if k not in true))
    return between(~may_fail, may_hold)


def _convert(x: Range, element: Type) -> Range:
    """A float is rounded toward zero. One that would saturate counts as anything."""
    if is_bool(element):
        return between((x.low > 0) | (x.high < 0), (x.low != 0) | (x.high != 0) | x.nan)
    if is_integer(element):
        x = _rising(np.trunc, hull(x, between(0, 0)) if x.nan else x)
    return fitted(x, element)


def _as_floats(bits: Range, given: Type, element: Type) -> Range:
    """Positive floats rise with their bits. `random.uniform` draws the bits of one from 1 to 2."""
    stored = dtype(element) if isinstance(element, ir.FloatType) else None
    if stored is None or not is_integer(given) or not given.width == element.width in (16, 32):
        return anything(element)
    word = np.dtype(f"u{stored.itemsize}")
    if bits.low.min() < 0 or bits.high.max() >= np.array(np.inf, stored).view(word):
        return anything(element)
    low, high = (end.astype(word).view(stored) for end in bits[:2])
    return fitted(between(low, high), element)


_ROUNDINGS: dict[str, Callable[..., Any]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_nearest_even": np.rint,
    "round_nearest_afz": lambda x: np.trunc(x) + np.sign(x) * (abs(x - np.trunc(x)) >= 0.5),
}
_BOUNDED = {"tanh": (-1, 1), "sine": (-1, 1), "cosine": (-1, 1), "logistic": (0, 1), "erf": (-1, 1)}
FOLLOWED = frozenset(
    f"{'chlo' if name == 'erf' else 'stablehlo'}.{name}"
    for name in (
        *"""abs add and bitcast_convert clamp compare convert divide maximum minimum multiply negate
        not or remainder select shift_right_logical sign subtract""".split(),
        *_ROUNDINGS,
        *_BOUNDED,
    )
)

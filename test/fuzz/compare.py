"""Which elements of two results disagree."""

import functools
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Agreement:
    tolerance: float
    """A share of the largest finite element. Zero asks for the same bits."""
    any_nan: bool = False
    """Whether two NaNs agree whatever their bits, even without a tolerance."""
    reorders: bool = False
    """Whether an infinity may become NaN: inf * (2 - 1) is inf, and inf * 2 - inf * 1 is NaN."""

    def misses(self, got, want):
        """A mask. A NaN never agrees with a number, nor an infinity with a finite one."""
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if not self.tolerance:
            differs = _bits(got) != _bits(want)
            return differs & ~((got != got) & (want != want)) if self.any_nan else differs
        a, b = got.astype(np.complex128), want.astype(np.complex128)
        scale = np.abs(b[np.isfinite(b)]).max(initial=1)
        close = functools.partial(np.isclose, rtol=0, atol=self.tolerance * scale)
        same = close(a, b, equal_nan=True)
        if got.dtype.kind == "c":
            # As in C, one infinite part makes a complex infinity. The other depends on fusing.
            same |= np.isinf(a) & np.isinf(b)
        return ~(same | (np.isinf(b) & np.isnan(a) & self.reorders))


def _bits(x):
    return np.ascontiguousarray(x).view(f"V{x.itemsize}").reshape(x.shape)


def keeps_a_given_nan(got, want, inputs):
    """A mask. XLA moves float8 as float16, so its own result has other bits for such a NaN."""
    if not got.dtype.name.startswith("float8"):
        return np.zeros(got.shape, bool)
    given = [x[x != x].view(np.uint8) for x in inputs if x.dtype == got.dtype]
    return (want != want) & np.isin(got.view(np.uint8), np.concatenate([[], *given]))


def has_the_nan_of_a_move(got, want):
    """A mask. Any move of XLA's gives a float8_e5m2 NaN these bits, even to pad uneven blocks."""
    if got.dtype.name != "float8_e5m2":
        return np.zeros(got.shape, bool)
    return (want != want) & (got.view(np.uint8) == 0x7F)


def are_complex_and_not_finite(got, want):
    """A mask. XLA's complex product that is not finite is NaN or not by its place in a row."""
    return ~is_finite(got) & ~is_finite(want) & (got.dtype.kind == "c")


def is_within_rounding(got, want, nearby):
    """A mask. `nearby` are right results with other rounding, of the inputs or on the way.

    With x near 1e24, the sum x + 1 - x is 0 or 1 by its order. Such a result also jumps when the
    inputs are rounded otherwise, and an error of that size is no fault.
    """
    a, b = got.astype(np.complex128), want.astype(np.complex128)
    with np.errstate(invalid="ignore"):
        jumps = [np.where(is_finite(each), np.abs(each - b), 0) for each in nearby]
        jump = functools.reduce(np.maximum, jumps, 0)
        return is_finite(got) & is_finite(want) & (np.abs(a - b) <= 2 * jump)


def is_saved_by_fusing(got, want, wide, tolerance):
    """A mask. `wide` is the result in double precision.

    In float32, 2e19 * 2e19 - 1e38 is infinite, unless a fused multiply-add makes it 3e38.
    """
    if not np.issubdtype(got.dtype, np.inexact):
        return np.zeros(got.shape, bool)
    is_huge = np.abs(wide) > np.finfo(got.dtype).max / 4
    return np.isinf(want) & is_huge & np.isclose(got, wide, rtol=tolerance) & is_finite(got)


def overflows_either_way(got, want, wide):
    """A mask. One is NaN and the other infinite, where the true result is past the largest float.

    XLA orders the sum of a matrix product by its shape, and the order decides which parts overflow.
    """
    if not np.issubdtype(got.dtype, np.floating):
        return np.zeros(got.shape, bool)
    is_past = np.isfinite(wide) & (np.abs(wide) > np.finfo(got.dtype).max)
    return is_past & ((np.isnan(got) & np.isinf(want)) | (np.isinf(got) & np.isnan(want)))


def is_finite(x):
    return np.isfinite(x.astype(np.complex128))


def kind_of_miss(got, want):
    """Given the elements that disagree."""
    a, b = got.astype(np.complex128), want.astype(np.complex128)
    if (got == want).all():
        return "wrong sign of zero"
    if np.isnan(b).all():
        return "lost NaN"
    return "overflow" if (np.isfinite(b) & ~np.isfinite(a)).all() else "wrong values"

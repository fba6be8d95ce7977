"""The columns of a real spectrum that JAX makes symmetric for a GPU's inverse transform.

Those are the first and the last, which stand for real numbers. Each becomes
`(s[k] + conj(s[-k])) / 2`, and that flip crosses the devices. It is the same to transform the other
dimensions first, and then keep the real parts of those columns.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from shardwright.analysis.constants import uniform_number
from shardwright.analysis.spectra import transformed_dims
from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import int_attr, ints_attr, producer
from shardwright.ir.strided_boxes import as_slice
from shardwright.ir.types import element_type, rank, shape, tensor
from shardwright.ops.fft import fft_along, fft_kind
from shardwright.passes.transforms.selections import Selections, Term
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.index_expr import IndexExpr


def unsymmetrised(rw: Rewriter, fft: Op) -> Value | None:
    """The operand as it was before, if that is what was done to it."""
    joined, last = producer(fft.operands[0], "stablehlo.concatenate"), rank(fft.result) - 1
    if fft_kind(fft) != "IRFFT" or joined is None or int_attr(joined, "dimension") != last:
        return None
    parts = list(joined.operands)
    starts = [0, *itertools.accumulate(shape(part)[last] for part in parts)]
    for column in _real_columns(ints_attr(fft, "fft_length")[-1]):
        if column not in starts or column + 1 not in starts:
            return None
        place = starts.index(column)
        if (plain := _before_symmetry(rw, fft, parts[place])) is None:
            return None
        parts[place] = plain
    # Where it was updated, the slices that miss the update read what it was made from.
    pieced, whole = rw.concatenate(parts, last), as_slice(parts[0])[0]
    selections = Selections(rw, fft.block, mixes=True)
    terms = (selections.of(x).terms for x in (pieced, whole))
    return whole if whole.type == pieced.type and _are_equal(*terms) else pieced


def real_inverse(b: Builder, x: Value, dims: Sequence[int], length: int) -> Value:
    """The last step of the transform of an `unsymmetrised` spectrum. A NaN in either part stays."""
    x = fft_along(b, x, "IFFT", dims[:-1]) if dims[:-1] else x
    part = tensor(shape(x), element_type(x).element_type)
    real, imag = (b.hlo(name, [x], part) for name in ("real", "imag"))
    zero = b.full(shape(x), 0, part.element_type)
    real = b.elementwise("add", real, b.elementwise("multiply", imag, zero))
    places = IndexExpr(b, b.iota(shape(x), rank(x) - 1))
    is_complex = b.elementwise("and", places >= 1, places < (length + 1) // 2)
    x = b.select(is_complex, x, b.hlo("complex", [real, zero], x.type))
    return fft_along(b, x, "IRFFT", dims[-1:], length)


def _real_columns(length: int) -> set[int]:
    return {0} if length % 2 else {0, length // 2}


def _before_symmetry(rw: Rewriter, fft: Op, column: Value) -> Value | None:
    match _operands(_halved(column), "add"):
        case [plain, conjugate] if (flipped := _conjugated(conjugate)) is not None:
            selections = Selections(rw, fft.block, mixes=True)
            mine = [_flipped(term, fft) for term in selections.of(plain).terms]
            return plain if _are_equal(mine, selections.of(flipped).terms) else None
    return None


def _are_equal(first: list[Term], second: list[Term]) -> bool:
    shared = sum(a.shared(b) for a in first for b in second)
    return shared == sum(a.size for a in first) == sum(b.size for b in second)


def _flipped(term: Term, fft: Op) -> Term:
    outer = transformed_dims(fft)[:-1]
    lines = (np.roll(line[::-1], 1) if d in outer else line for d, line in enumerate(term.lines))
    return Term(term.source, tuple(lines))


def _operands(value: Value | None, name: str) -> list[Value]:
    op = None if value is None else producer(value, f"stablehlo.{name}")
    return list(op.operands) if op else []


def _halved(value: Value) -> Value | None:
    """Some releases of JAX scale the two parts on their own."""
    match _operands(value, "multiply"), _operands(value, "complex"):
        case [factor, x], _ if uniform_number(factor) == 0.5:
            return x
        case _, [real, imag]:
            return _joined(_halved(real), _halved(imag))
    return None


def _conjugated(value: Value) -> Value | None:
    match _operands(value, "complex"):
        case [real, imag] if negated := _operands(imag, "negate"):
            return _joined(real, negated[0])
    return None


def _joined(real: Value | None, imag: Value | None) -> Value | None:
    """The array whose parts they are."""
    whole = _operands(real, "real")
    return whole[0] if whole and whole == _operands(imag, "imag") else None

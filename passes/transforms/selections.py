"""Arrays that rearrange each dimension of others on its own, as shifts, pads and crops do.

A *line* says for each position where it comes from, or -1 for nowhere. So `pad(fftshift(x), 1)` of
a 4x4 array has the line `[-1, 2, 3, 0, 1, -1]` in both dimensions.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.analysis.constants import uniform_number
from shardwright.analysis.spectra import MOVES
from shardwright.errors import require
from shardwright.geometry.boxes import replaced
from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Block, Op, Value
from shardwright.ir.ops import has_attr, producer
from shardwright.ir.strided_boxes import StridedBox
from shardwright.ir.types import Shape, element_type, rank, shape, with_extent
from shardwright.passes.transforms.windows import Part, parts_of, placement
from shardwright.rewrite.rewriter import Rewriter

Line = NDArray[np.int64]
_ADD = "stablehlo.add"
_LONGEST_CHAIN, _MOST_TERMS, _MOST_RUNS = 32, 32, 6


class Term(NamedTuple):
    source: Value
    lines: tuple[Line, ...]

    @property
    def size(self) -> int:
        return math.prod(int((line >= 0).sum()) for line in self.lines)

    def overlaps(self, other: "Term") -> bool:
        pairs = zip(self.lines, other.lines, strict=True)
        return all(((a >= 0) & (b >= 0)).any() for a, b in pairs)

    def shared(self, other: "Term") -> int:
        """How many positions get the same element from both."""
        pairs = zip(self.lines, other.lines, strict=True)
        size = math.prod(int(((a >= 0) & (a == b)).sum()) for a, b in pairs)
        return size if self.source == other.source else 0

    def moved(self, part: Part, extents: Shape) -> "Term":
        lines = tuple(np.full(extent, -1) for extent in extents)
        for new, old, taken, made in zip(lines, self.lines, part.taken, part.made, strict=True):
            new[made.start : made.stop] = old[taken.start :: taken.step][: len(taken)]
        return Term(self.source, lines)

    def without(self, box: StridedBox) -> Iterator["Term"]:
        """What lies outside `box`, in one term for each dimension."""
        lines = self.lines
        for dim, (line, span) in enumerate(zip(self.lines, box, strict=True)):
            is_inside = np.zeros(len(line), bool)
            is_inside[span.start : span.stop] = True
            yield Term(self.source, replaced(lines, dim, np.where(is_inside, -1, line)))
            lines = replaced(lines, dim, np.where(is_inside, line, -1))


class Selection(NamedTuple):
    terms: list[Term]
    """They do not overlap, and the rest is zero. All four corners of a spectrum are one term."""
    ops: frozenset[Op] = frozenset()

    @property
    def uses_zeros(self) -> bool:
        """Whether it holds or adds any, whose signs it does not tell."""
        adds = any(op.name == _ADD for op in self.ops)
        return adds or any((line < 0).any() for term in self.terms for line in term.lines)


class Selections:
    """Follows values back through the moves in `block`, as far as any of the `stops`.

    Unless it `mixes`, it also stops at an array that is made of several.
    """

    def __init__(self, rw: Rewriter, block: Block, *stops: Value, mixes: bool = False) -> None:
        self._rw, self._block, self._mixes = rw, block, mixes
        self._found = {value: itself(value) for value in stops}

    def of(self, value: Value, depth: int = 0) -> Selection:
        if value not in self._found:
            self._found[value] = self._followed(value, depth) or itself(value)
        return self._found[value]

    def _followed(self, value: Value, depth: int) -> Selection | None:
        if uniform_number(value) == 0:
            return Selection([])
        op = producer(value, *MOVES)
        if op is None or depth > _LONGEST_CHAIN or not (parts := self._parts(op)):
            return None
        if op.block != self._block or has_attr(op, "sdy.sharding"):
            return None
        terms, ops = list[Term](), {op}
        for part in parts:
            inner = self.of(part.source, depth + 1)
            is_plain = rank(part.source) == rank(value) and all(shape(part.source))
            if inner.terms and not (is_plain and all(abs(each.step) == 1 for each in part.taken)):
                return None
            new = [term.moved(part, shape(value)) for term in inner.terms]
            if op.name == _ADD and any(a.overlaps(b) for a in new for b in terms):
                return None
            if op.name != _ADD:
                terms = [rest for term in terms for rest in term.without(part.made)]
            terms, ops = [term for term in (*terms, *new) if term.size], ops | inner.ops
        is_mixed = len({term.source for term in terms}) > 1
        if len(terms) > _MOST_TERMS or (is_mixed and not self._mixes):
            return None
        return Selection(terms if is_mixed else _merged(terms), frozenset(ops))

    def _parts(self, op: Op) -> Sequence[Part]:
        """Each is written over those before it, or added to them."""
        whole = _whole(op.result)
        if op.name == _ADD:
            return [Part(x, whole, whole) for x in op.operands]
        if (placed := placement(self._rw, op)) is not None:
            rest, update, box = placed
            return [Part(rest, whole, whole), Part(update, _whole(update), box)]
        return parts_of(op) or ()


def itself(value: Value) -> Selection:
    return Selection([Term(value, tuple(np.arange(extent) for extent in shape(value)))])


def is_identity(line: Line, extent: int) -> bool:
    return np.array_equal(line, np.arange(extent))


def select(builder: Builder, x: Value, dim: int, line: Line) -> Value:
    """`x` along `line`, with zeros for what comes from nowhere."""
    steps = np.diff(line)
    step = -1 if (steps == -1).sum() > (steps == 1).sum() else 1
    goes_on = np.where((line[:-1] < 0) | (line[1:] < 0), steps == 0, steps == step)
    runs = np.split(line, np.flatnonzero(~goes_on) + 1)
    require(len(runs) <= _MOST_RUNS, "it is rearranged in too many pieces")

    def part(run: Line) -> Value:
        if run[0] < 0:
            return builder.full(with_extent(shape(x), dim, len(run)), 0, element_type(x))
        taken = builder.slice_dim(x, dim, int(run.min()), int(run.max()) + 1)
        return builder.reverse(taken, [dim] * (step < 0))

    return builder.concatenate(list(map(part, runs)), dim)


def _whole(value: Value) -> StridedBox:
    return tuple(map(range, shape(value)))


def _merged(terms: list[Term]) -> list[Term]:
    """One term, if they agree on each line and together fill the product of those."""
    if len(terms) < 2:
        return terms
    each_dim = zip(*(term.lines for term in terms), strict=True)
    union = Term(terms[0].source, tuple(np.max(lines, axis=0) for lines in each_dim))
    return [union] if sum(map(union.shared, terms)) == union.size else terms

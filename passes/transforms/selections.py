"""Arrays that rearrange each dimension of another on its own, as shifts, pads and crops do.

A *line* says for each position where it comes from, or -1 for a zero. So `pad(fftshift(x), 1)` of
a 4x4 array has the line `[-1, 2, 3, 0, 1, -1]` in both dimensions.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.analysis.constants import uniform_number
from shardwright.analysis.spectra import MOVES
from shardwright.errors import require
from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Block, Op, Value
from shardwright.ir.ops import has_attr, producer
from shardwright.ir.strided_boxes import StridedBox
from shardwright.ir.types import element_type, rank, shape, with_extent
from shardwright.passes.transforms.windows import Part, parts_of, placement
from shardwright.rewrite.rewriter import Rewriter

Line = NDArray[np.int64]
Lines = tuple[Line, ...]
_ADD = "stablehlo.add"
_LONGEST_CHAIN, _MOST_TERMS, _MOST_RUNS = 32, 8, 6


class Selection(NamedTuple):
    source: Value | None
    """None if it is all zeros."""
    terms: list[Lines]
    """They do not overlap. Three corners of a spectrum are two terms, and all four are one."""
    ops: frozenset[Op] = frozenset()

    @property
    def uses_zeros(self) -> bool:
        """Whether it holds or adds any, whose signs it does not tell."""
        adds = any(op.name == _ADD for op in self.ops)
        return adds or any((line < 0).any() for term in self.terms for line in term)


class Selections:
    """Follows values back through the moves in `block`, as far as any of the `stops`."""

    def __init__(self, rw: Rewriter, block: Block, *stops: Value) -> None:
        self._rw, self._block = rw, block
        self._found = {value: itself(value) for value in stops}

    def of(self, value: Value, depth: int = 0) -> Selection:
        if value not in self._found:
            self._found[value] = self._followed(value, depth) or itself(value)
        return self._found[value]

    def _followed(self, value: Value, depth: int) -> Selection | None:
        if uniform_number(value) == 0:
            return Selection(None, [])
        op = producer(value, *MOVES)
        if op is None or depth > _LONGEST_CHAIN:
            return None
        if op.block != self._block or has_attr(op, "sdy.sharding"):
            return None
        sources, terms, ops = set[Value](), list[Lines](), {op}
        for part, hidden in self._parts(op):
            inner = self.of(part.source, depth + 1)
            if inner.source is None:
                continue
            is_plain = rank(part.source) == rank(value) and all(shape(part.source))
            if not is_plain or any(each.step != 1 for each in part.taken):
                return None
            moved = [_moved(term, part, shape(value)) for term in inner.terms]
            moved = [term for term in moved if _count(term)]
            if any(_overlap(new, old) for new in moved for old in (*terms, *hidden)):
                return None
            sources, terms, ops = sources | {inner.source}, terms + moved, ops | inner.ops
        if len(sources) != 1 or not 0 < len(terms) <= _MOST_TERMS:
            return None
        return Selection(sources.pop(), _merged(terms), frozenset(ops))

    def _parts(self, op: Op) -> Iterator[tuple[Part, list[Lines]]]:
        """Each comes with the box in which it is overwritten, if any."""
        whole = _whole(op.result)
        if op.name == _ADD:
            yield from ((Part(x, whole, whole), []) for x in op.operands)
        elif (placed := placement(self._rw, op)) is not None:
            rest, update, box = placed
            part = Part(update, _whole(update), box)
            yield part, []
            hidden = _moved(itself(update).terms[0], part, shape(op.result))
            yield Part(rest, whole, whole), [hidden]
        else:
            yield from ((part, []) for part in parts_of(op) or ())


def itself(value: Value) -> Selection:
    return Selection(value, [tuple(np.arange(extent) for extent in shape(value))])


def is_identity(line: Line, extent: int) -> bool:
    return np.array_equal(line, np.arange(extent))


def select(builder: Builder, x: Value, dim: int, line: Line) -> Value:
    if is_identity(line, shape(x)[dim]):
        return x
    goes_on = np.where(line[:-1] < 0, line[1:] < 0, np.diff(line) == 1)
    runs = np.split(line, np.flatnonzero(~goes_on) + 1)
    require(len(runs) <= _MOST_RUNS, "it is rearranged in too many pieces")
    parts = [
        builder.slice_dim(x, dim, int(run[0]), int(run[-1]) + 1)
        if run[0] >= 0
        else builder.full(with_extent(shape(x), dim, len(run)), 0, element_type(x))
        for run in runs
    ]
    return builder.concatenate(parts, dim)


def _whole(value: Value) -> StridedBox:
    return tuple(map(range, shape(value)))


def _moved(term: Lines, part: Part, extents: tuple[int, ...]) -> Lines:
    lines = tuple(np.full(extent, -1) for extent in extents)
    for new, old, taken, made in zip(lines, term, part.taken, part.made, strict=True):
        new[made.start : made.stop] = old[taken.start : taken.stop]
    return lines


def _count(term: Lines) -> int:
    return math.prod(int((line >= 0).sum()) for line in term)


def _overlap(first: Lines, second: Lines) -> bool:
    return all(((a >= 0) & (b >= 0)).any() for a, b in zip(first, second, strict=True))


def _merged(terms: list[Lines]) -> list[Lines]:
    """One term, if they agree on each line and together fill the product of those."""
    union = tuple(np.max(lines, axis=0) for lines in zip(*terms, strict=True))
    pairs = (pair for term in terms for pair in zip(term, union, strict=True))
    agree = all(((own < 0) | (own == line)).all() for own, line in pairs)
    return [union] if agree and sum(map(_count, terms)) == _count(union) else terms

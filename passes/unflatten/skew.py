"""Shifting a few long rows by reading their flattened form with another row length.

Overlap-add, as in `istft`, does so. The rows are padded to 6 here, and read again in fives:

    a b c . . . | d e f . . .    becomes    a b c . . | . d e f .

Each row of the flat array lies on a few of the devices, so XLA moves all of it, twice. Yet the
result only needs each row shifted, which takes a halo.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from shardwright.errors import require
from shardwright.geometry.boxes import ceil_div
from shardwright.ir.manual import regions_around
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import ints_attr, producer, users
from shardwright.ir.types import Shape, rank, shape
from shardwright.passes.unflatten.flow import may_change
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter

_RESHAPE, _PAD, _SLICE = "stablehlo.reshape", "stablehlo.pad", "stablehlo.slice"
_MOST_ROWS = 16


class _Cut(NamedTuple):
    """A pad or slice of one dimension. Its result begins at `start` of its operand."""

    op: Op
    dim: int
    start: int


class _Run(NamedTuple):
    """So many elements of a flattened row of `source`, or copies of it if it is a scalar."""

    source: Value
    length: int
    row: int = 0
    start: int = 0


@dataclass(frozen=True)
class _Frame:
    """The dimensions on either side of those that are flattened, which no step changes."""

    ahead: Shape
    behind: Shape

    def middle(self, x: Value) -> Shape:
        """Nothing, if `x` lacks the frame."""
        found = shape(x)[len(self.ahead) : rank(x) - len(self.behind)]
        return found if self.around(*found) == shape(x) else ()

    def around(self, *extents: int) -> Shape:
        return (*self.ahead, *extents, *self.behind)


@pattern("shift_skewed_rows", _RESHAPE, group="sw-normalize", benefit=3)
def shift_skewed_rows(op: Op, rw: Rewriter) -> None:
    """Shift each of a few sharded rows, where they are flattened and cut into rows of a new length.

    Before: `pad(x, ((0, 0), (0, n))).ravel()[:-2].reshape(2, -1)` for `f32[2,n@8]`

    After: `stack([pad(x[0], (0, n - 1)), pad(x[1], (1, n - 2))])`
    """
    cut = require(_cut(producer(op.operands[0])), "its operand is not padded or sliced")
    flat = require(producer(cut.op.operands[0], _RESHAPE), "its operand was not flattened")
    x, dim = flat.operands[0], cut.dim
    frame = _Frame(shape(flat.result)[:dim], shape(flat.result)[dim + 1 :])
    old, new = frame.middle(x), frame.middle(op.result)
    require(len(old) > 1 and len(new) > 1 and all(shape(x) + new), "it regroups no rows")
    require(old[0] == new[0], "it changes the number of rows")
    require(1 < new[0] <= _MOST_ROWS, f"it has one row, or more than {_MOST_ROWS}")
    require(not regions_around(op), "it is inside a manual region")
    steps = [flat, cut.op, op]
    require(all(len(users(step.result)) == 1 for step in steps[:2]), "the flat array is used")
    require(all(may_change(rw, step) for step in steps), "it has a stated sharding")
    known = [each.dims for each in map(rw.sharding, (x, op.result)) if each]
    require(any(dims[dim + 1] for dims in known), "its rows are not sharded along their length")
    require(not any(dims[dim] for dims in known), "its rows lie on different devices")

    cuts, source = [cut], x
    if (padding := _cut(producer(x))) and padding.dim == dim + 1 and may_change(rw, padding.op):
        cuts, source = [padding, cut], padding.op.operands[0]
    total, trim = _what_follows(rw, op, dim)
    count = shape(trim.op.result)[trim.dim] if trim else new[1]
    inner, rows = math.prod(new[2:]), []
    for row in range(new[0]):
        first = (row * new[1] + (trim.start if trim else 0)) * inner
        runs = _runs(frame, source, cuts, first, count * inner)
        joined = rw.concatenate([_emit(rw, frame, run) for run in runs], dim)
        rows.append(rw.reshape(joined, frame.around(1, count, *new[2:])))
    result = rw.concatenate(rows, dim)
    if total is not None and trim is not None:
        rw.move_before(total)
        result = rw.clone_like(total, [result, total.operands[1]], [shape(trim.op.result)]).result
    rw.replace(trim.op if trim else op, result)
    rw.run.gains += 1
    rw.estimate_shardings()


def _cut(op: Op | None) -> _Cut | None:
    if op is None or op.name not in (_PAD, _SLICE):
        return None
    if op.name == _PAD:
        starts = [-low for low in ints_attr(op, "edge_padding_low")]
        has_steps = any(ints_attr(op, "interior_padding"))
    else:
        starts = list(ints_attr(op, "start_indices"))
        has_steps = any(stride > 1 for stride in ints_attr(op, "strides"))
    extents = zip(starts, shape(op.operands[0]), shape(op.result), strict=True)
    dims = [dim for dim, (start, old, new) in enumerate(extents) if start or old != new]
    if has_steps or len(dims) != 1 or not all(shape(op.operands[0]) + shape(op.result)):
        return None
    return _Cut(op, dims[0], starts[dims[0]])


def _what_follows(rw: Rewriter, op: Op, dim: int) -> tuple[Op | None, _Cut | None]:
    """The trim that leaves a part of each row, and the sum of the rows before it, if there is one.

    Half of each row is padding, which would give half of the devices nothing to hold.
    """

    def only_user(of: Op) -> Op | None:
        found = users(of.result)
        return found[0] if len(found) == 1 and may_change(rw, found[0]) else None

    user, total = only_user(op), None
    is_reduce = user is not None and user.name == "stablehlo.reduce" and len(user.results) == 1
    if user is not None and is_reduce and list(ints_attr(user, "dimensions")) == [dim]:
        user, total = only_user(user), user
    if (trim := _cut(user)) is None or trim.dim != dim + (total is None):
        return None, None
    spare = shape(op.result)[dim + 1] - trim.start - shape(trim.op.result)[trim.dim]
    return (total, trim) if min(trim.start, spare) >= 0 else (None, None)


def _runs(frame: _Frame, x: Value, cuts: list[_Cut], first: int, length: int) -> Iterator[_Run]:
    """Where `length` elements from `first` on come from, once `x` is cut and flattened."""
    if not cuts:
        for row, low, high in _by_row(first, length, math.prod(frame.middle(x)[1:])):
            yield _Run(x, high - low, row, low)
        return
    *earlier, (op, dim, start) = cuts
    old, new = (frame.middle(y)[dim - len(frame.ahead) :] for y in (op.operands[0], op.result))
    offset, width = start * math.prod(old[1:]), math.prod(old)
    for row, low, high in _by_row(first, length, math.prod(new)):
        low, high = low + offset, high + offset
        begin, end = (min(max(border, low), high) for border in (0, width))
        if low < begin:
            yield _Run(op.operands[1], begin - low)
        yield from _runs(frame, x, earlier, row * width + begin, end - begin)
        if end < high:
            yield _Run(op.operands[1], high - end)


def _by_row(first: int, length: int, width: int) -> Iterator[tuple[int, int, int]]:
    """Each row that these positions meet, with the part of it that they cover."""
    for row in range(first // width, ceil_div(first + length, width) if length else 0):
        yield row, max(first - row * width, 0), min(first + length - row * width, width)


def _emit(rw: Rewriter, frame: _Frame, run: _Run) -> Value:
    if not rank(run.source):
        return rw.broadcast(run.source, frame.around(run.length))
    dim = len(frame.ahead)
    row = rw.slice_dim(run.source, dim, run.row, run.row + 1)
    row = rw.reshape(row, frame.around(math.prod(frame.middle(row))))
    return rw.slice_dim(row, dim, run.start, run.start + run.length)

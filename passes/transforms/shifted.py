"""Fourier transforms of several dimensions that are shifted, padded or cropped on either side.

A move along one dimension commutes with the transform of another. So each can wait for the moment
when its own dimension is transformed, at which every device holds that dimension whole.
"""

import itertools
import math
from collections.abc import Callable, Collection, Container, Sequence

from shardwright.analysis.spectra import MOVES, transformed_dims
from shardwright.errors import require
from shardwright.ir.mlir import Block, Op, Value
from shardwright.ir.ops import has_attr, ints_attr, producer, users
from shardwright.ir.types import shape
from shardwright.ops.fft import FFT, fft_along, fft_kind
from shardwright.passes.transforms.hermitian import real_inverse, unsymmetrised
from shardwright.passes.transforms.order import earlier_transforms, order_of_dims
from shardwright.passes.transforms.pointwise import STEPS, Pointwise, Pointwises
from shardwright.passes.transforms.selections import Line, Selections, is_identity, itself, select
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter

_FARTHEST = 64
Moves = dict[int, Line]
"""By the dimension of the transform."""


@pattern("fft_between_moves", FFT, group="sw-spectra", exact=False)
def fft_between_moves(op: Op, rw: Rewriter) -> None:
    """Shift, pad or crop each dimension next to its own transform, where that sends nothing.

    So zeros are added after an exchange, and modes are dropped before it. The flip with which JAX
    prepares a real inverse for GPUs is left out.

    Before: `fftshift(fft2(pad(x)))` with sharded rows, which sends all of `x` three times or more

    After: `fftshift(fft(pad(fftshift(fft(pad(x, 1), 1), 1), 0), 0), 0)`
    """
    kind, dims, length = fft_kind(op), transformed_dims(op), ints_attr(op, "fft_length")[-1]
    require(len(dims) > 1, "it transforms one dimension")
    require(not has_attr(op, "sdy.sharding"), "it states a sharding")
    plain = unsymmetrised(rw, op)
    x, before, prepare = _before(rw, op.block, plain or op.operands[0])
    finish, after, end = _after(rw, op)
    # Of two dimensions, the flipped one is whole anyway, but the flip hides the moves.
    flips = plain is not None and (len(dims) > 2 or bool(before))
    require(flips or bool(before or after), "nothing around it is shifted, padded or cropped")
    groups = order_of_dims(rw, op)
    late = {
        dim: line
        for dim, line in before.items()
        if dim in dims and len(line) >= shape(x)[prepare.dims[dim]]
    }
    early = {
        dim: line
        for dim, line in after.items()
        if dim in dims and len(line) <= shape(op.result)[dim]
    }
    gains = flips or bool(late.keys() - groups[0] or early.keys() - groups[-1])
    require(gains, "its moves already lie next to the transforms of their dimensions")

    def moved(x: Value, moves: Moves, which: Collection[int]) -> Value:
        for dim in sorted(moves.keys() & which):
            x = select(rw, x, dim, moves[dim])
        return x

    rw.move_before(end)
    first = {prepare.dims[dim]: line for dim, line in before.items() if dim not in late}
    x = prepare.on(rw, moved(x, first, first))
    for group in groups:
        own = kind if dims[-1] in group else kind.replace("R", "")
        x = moved(x, late, group)
        if plain is not None and own == "IRFFT":
            x = real_inverse(rw, x, group, length)
        else:
            x = fft_along(rw, x, own, group, length)
        x = moved(x, early, group)
    last = {finish.dims.index(dim): line for dim, line in after.items() if dim not in early}
    x = moved(finish.on(rw, x), last, last)
    # The transform before may now have a single reader.
    rw.revisit([fft for fft, _ in itertools.islice(earlier_transforms(op, ()), 1)])
    rw.replace(end, x)


def _before(rw: Rewriter, block: Block, operand: Value) -> tuple[Value, Moves, Pointwise]:
    """An array, and what makes `operand` of it."""
    steps = Pointwises(block).of(operand)
    found = Selections(rw, block).of(steps.source)
    if len(found.terms) != 1 or (found.uses_zeros and not steps.keeps_zeros()):
        found = itself(steps.source)
    [(source, lines)] = found.terms
    moves = _moves(lines, shape(source))
    return source, {steps.dims.index(dim): line for dim, line in moves.items()}, steps


def _after(rw: Rewriter, fft: Op) -> tuple[Pointwise, Moves, Op]:
    """All that is done with the result, as far as an operation."""
    pointwises = Pointwises(fft.block, fft.result)

    def steps_to(x: Value) -> Collection[Op]:
        return found.ops if (found := pointwises.of(x)).source == fft.result else ()

    middle = _farthest(fft.result, STEPS, steps_to)
    steps, selections = pointwises.of(middle), Selections(rw, fft.block, middle)

    def moves_to(x: Value) -> Collection[Op]:
        match found := selections.of(x):
            case [term], _ if term.source == middle and term.size == math.prod(shape(x)):
                return found.ops
        return ()

    end = _farthest(middle, MOVES, moves_to)
    [(_, lines)] = selections.of(end).terms
    moves = {steps.dims[dim]: line for dim, line in _moves(lines, shape(middle)).items()}
    return steps, moves, require(producer(end), "it has no result")


def _farthest(start: Value, names: Container[str], way: Callable[[Value], Collection[Op]]) -> Value:
    """The last value that all uses of `start` go through, among those to which there is a `way`."""
    reached, best, longest = [start], start, 0
    for value in itertools.islice(reached, _FARTHEST):
        following = dict.fromkeys(op.result for op in users(value) if op.name in names)
        reached += [x for x in following if x not in reached]
        ops = set(way(value))
        inner = [start, *(op.result for op in ops if op.result != value)]
        if len(ops) > longest and all(ops.issuperset(users(x)) for x in inner):
            best, longest = value, len(ops)
    return best


def _moves(lines: Sequence[Line], extents: Sequence[int]) -> Moves:
    return {dim: line for dim, line in enumerate(lines) if not is_identity(line, extents[dim])}

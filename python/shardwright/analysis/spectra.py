"""The Fourier transform from which an array comes, by work that keeps its dimensions apart."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardwright.analysis.carries import carry_of
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import ELEMENTWISE, ints_attr, producer
from shardwright.ir.types import rank

MOVES = frozenset(
    f"stablehlo.{name}" for name in "add concatenate dynamic_update_slice pad reverse slice".split()
)
"""What shifts, flips, pads and crops are made of. Their gradients add."""
_TRANSPOSE, _FARTHEST = "stablehlo.transpose", 64


class Source(NamedTuple):
    value: Value
    dims: tuple[int, ...]
    """Where the dimensions that are followed lie in it."""


def permutation(op: Op) -> Sequence[int]:
    """For each dimension of the result, that of an operand."""
    return ints_attr(op, "permutation") if op.name == _TRANSPOSE else range(rank(op.result))


def transformed_dims(fft: Op) -> range:
    return range(rank(fft.result) - len(ints_attr(fft, "fft_length")), rank(fft.result))


def sources(start: Source, *, around: bool = False) -> Iterator[Source]:
    """`start` and the arrays that it is made of, nearest first. It may go `around` a loop."""
    found = [start]
    for each in itertools.islice(found, _FARTHEST):
        yield each
        found += (
            source for source in dict.fromkeys(_made_of(*each, around)) if source not in found
        )


def nearest_transform(start: Source, *, around: bool = False) -> tuple[Op, tuple[int, ...]] | None:
    found = ((producer(x, "stablehlo.fft"), dims) for x, dims in sources(start, around=around))
    return next(((fft, dims) for fft, dims in found if fft is not None), None)


def _made_of(value: Value, dims: tuple[int, ...], around: bool) -> list[Source]:
    if (op := producer(value)) is None:
        carry = carry_of(value)
        earlier = [carry.initial, *[carry.next] * around] if carry else []
        return [Source(x, dims) for x in earlier]
    if op.name not in ELEMENTWISE and op.name not in MOVES and op.name != _TRANSPOSE:
        return []
    before = tuple(permutation(op)[dim] for dim in dims)
    return [Source(x, before) for x in op.operands if rank(x) == rank(value)]

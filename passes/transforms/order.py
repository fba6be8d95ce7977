"""The order in which to transform several dimensions, so that each exchange brings a new one.

With sharded rows, `fft2` starts along the rows and ends on columns. The array is then *turned*, so
the next transform starts along the columns.
"""

import itertools
from collections.abc import Iterator

from shardwright.analysis.spectra import Source, nearest_transform, sources, transformed_dims
from shardwright.errors import require
from shardwright.ir.manual import regions_around
from shardwright.ir.mlir import Op
from shardwright.ops.fft import fft_kind
from shardwright.rewrite.rewriter import Rewriter

_MOST_TRANSFORMS = 32


def order_of_dims(rw: Rewriter, fft: Op) -> list[list[int]]:
    """Those of a group are whole together. A real one comes first, and comes back last."""
    require(not regions_around(fft), "it is inside a manual region")
    kind, dims = fft_kind(fft), transformed_dims(fft)
    split = require(
        next(filter(None, _split_dims(rw, fft)), None), "its dimensions are not sharded"
    )
    groups = [[dim for dim in dims if dim not in split], *([dim] for dim in reversed(split))]
    groups = sorted(filter(None, groups), key=lambda group: "R" in kind and dims[-1] not in group)
    is_turned = kind == "IRFFT" or (kind != "RFFT" and _is_turned(fft, groups[0][-1]))
    return groups[::-1] if is_turned else groups


def _split_dims(rw: Rewriter, fft: Op) -> Iterator[list[int]]:
    """By each array that it comes from. Shardy passes no sharding through a transform."""
    own = tuple(transformed_dims(fft))
    chain = itertools.chain([(fft, own)], earlier_transforms(fft, own))
    starts = (Source(each.operands[0], dims) for each, dims in chain)
    for value, dims in (each for start in starts for each in sources(start)):
        if (sharding := rw.sharding(value)) is not None and sharding.axes:
            yield [mine for mine, dim in zip(own, dims, strict=True) if sharding.dims[dim]]


def _is_turned(fft: Op, first: int) -> bool:
    """Whether the transforms before `fft` leave `first` sharded."""
    is_turned = False
    for other, [dim] in earlier_transforms(fft, (first,)):
        if len(transformed_dims(other)) < len(transformed_dims(fft)):
            return is_turned != (dim not in transformed_dims(other))
        if "R" in fft_kind(other):
            return is_turned != (fft_kind(other) == "RFFT")
        is_turned = not is_turned
    return is_turned


def earlier_transforms(fft: Op, dims: tuple[int, ...]) -> Iterator[tuple[Op, tuple[int, ...]]]:
    """The chain of transforms that leads to `fft`, backwards, with the places of `dims` in each."""
    for _ in range(_MOST_TRANSFORMS):
        if (found := nearest_transform(Source(fft.operands[0], dims))) is None:
            return
        yield found
        fft, dims = found

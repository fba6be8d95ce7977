"""Fourier transforms, which exchange blocks to reach one whole dimension after another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from shardwright.analysis.spectra import transformed_dims
from shardwright.errors import require
from shardwright.geometry.boxes import ceil_div
from shardwright.ir.builder import Builder, i64_array
from shardwright.ir.mlir import JAXLIB_RELEASE, Op, Value, ir, stablehlo
from shardwright.ir.ops import ints_attr
from shardwright.ir.sharding import Axes, Sharding, shard_count
from shardwright.ir.types import (
    Shape,
    element_bytes,
    element_type,
    rank,
    shape,
    tensor,
    with_extent,
)
from shardwright.ops.factors import WHOLE, Factor, Factors, same_dims
from shardwright.ops.registry import named_lowering, rule
from shardwright.ops.rule import OpRule
from shardwright.spmd.cost import Bandwidths
from shardwright.spmd.device import Device, Shard
from shardwright.spmd.lowering import Given, Lowering, Need
from shardwright.spmd.reshard import Dims, Move, Payload, Route, cheapest_route, make_move

FFT = "stablehlo.fft"
_NO_EXCHANGE = "no exchange of blocks moves less than XLA does"


@rule(FFT)
class Fft(OpRule):
    def factors(self, op: Op) -> Factors:
        return same_dims(op, dict.fromkeys(_Signal.of(op).pending, WHOLE))

    def xla_splits(self, op: Op, factor: Factor) -> bool:
        return JAXLIB_RELEASE >= (0, 12)

    def arithmetic(self, op: Op) -> int:
        return 5 * sum(length.bit_length() for length in ints_attr(op, "fft_length"))


@named_lowering(
    "fft_across_shards",
    FFT,
    group="sw-whole-axis",
    exact=False,
    loses=_NO_EXCHANGE,
    weighs_links=True,
)
def fft_across_shards(op: Op, given: Given, links: Bandwidths | None) -> Iterator[Lowering]:
    """Transform the dimensions that a device holds whole, and exchange blocks to reach the others.

    Before: `fft2(x)` with sharded rows, which gathers `x`

    After: `all_to_all(fft(all_to_all(fft(block, axis=1)), axis=0))`
    """
    signal, start, end = _Signal.of(op), given(op.operands[0]), given(op.result)
    # It may also end on the way to where a transform comes to rest, or start on its inverse's.
    origin = end if set(end.axes) >= set(start.axes) else start
    ends = [(start.dims, end.dims)]
    ends += [(start.dims, dims) for dims in _stations(signal, start, links)]
    ends += [(dims, end.dims) for dims in _stations(signal.inverse(), origin, links)]
    found = False
    for first, last in dict.fromkeys(ends):
        for each in dict.fromkeys([signal, signal.with_room(first, last)]):
            route = cheapest_route(each, first, last, links)
            kinds = {transfer.kind for transfer in route.transfers}
            if "all-to-all" in kinds:
                found = True
                yield _along(op, each, start.with_dims(first), route)
            if "all-gather" not in kinds:
                break
    require(found, _NO_EXCHANGE)


@named_lowering("fft_per_shard", FFT, group="sw-whole-axis", benefit=0)
def fft_per_shard(op: Op, given: Given) -> Iterator[Lowering]:
    """Transform each device's own part of a batch. XLA does so itself from jaxlib 0.12.

    Before: `fft(x)` with sharded rows, which gathers `x`

    After: `fft(block)`
    """
    signal, start = _Signal.of(op), given(op.operands[0])
    require(not any(start.dims[d] for d in signal.pending), "a transformed dimension is sharded")
    require(JAXLIB_RELEASE < (0, 12), "XLA already transforms a sharded batch locally")
    yield _along(op, signal, start, cheapest_route(signal, start.dims, start.dims))


@dataclass(frozen=True, kw_only=True)
class _Signal(Payload):
    """An array on its way through a transform, which makes a `spectrum` of it."""

    kind: str
    spectrum: tuple[Shape, int]

    @classmethod
    def of(cls, op: Op) -> "_Signal":
        x, y = op.operands[0], op.result
        return cls(
            whole=shape(x),
            element_size=element_bytes(element_type(x)),
            pending=tuple(transformed_dims(op)),
            kind=fft_kind(op),
            spectrum=(shape(y), element_bytes(element_type(y))),
        )

    def inverse(self) -> "_Signal":
        return _Signal(
            *self.spectrum,
            pending=self.pending,
            kind=self.kind[1:] if self.kind.startswith("I") else f"I{self.kind}",
            spectrum=(self.whole, self.element_size),
        )

    def ready(self, dims: Dims, pending: tuple[int, ...]) -> tuple[int, ...]:
        """A real dimension is transformed first, and comes back last."""
        whole, last = super().ready(dims, pending), len(dims) - 1
        if self.kind == "RFFT" and last in pending and last not in whole:
            return ()
        if self.kind == "IRFFT" and whole != pending:
            return tuple(dim for dim in whole if dim != last)
        return whole

    def array(self, pending: tuple[int, ...]) -> tuple[Shape, int]:
        """Only the transform of the last dimension changes the type."""
        after, size = self.spectrum
        extents = tuple(self.whole[dim] if dim in pending else n for dim, n in enumerate(after))
        return extents, self.element_size if len(after) - 1 in pending else size

    def with_room(self, start: Dims, end: Dims) -> "_Signal":
        """This signal, with a gap after each block so that all the other axes can split it again.

        On an 8x8 mesh, 514 rows lie in blocks of 65. As blocks of 72 they give each device 9.
        """
        devices = shard_count({axis for axes in (*start, *end) for axis in axes})

        def roomy(extents: Shape, dims: Dims) -> Shape:
            return tuple(
                _with_gaps(n, axes, devices) if dim in self.pending or start[dim] == end[dim] else n
                for dim, (n, axes) in enumerate(zip(extents, dims, strict=True))
            )

        after, size = self.spectrum
        return replace(self, whole=roomy(self.whole, start), spectrum=(roomy(after, end), size))


def _with_gaps(extent: int, axes: Axes, devices: int) -> int:
    count = shard_count(axes)
    block = ceil_div(extent, count)
    return count * (block + -block % (devices // count)) if axes else extent


def _stations(signal: _Signal, start: Sharding, links: Bandwidths | None) -> list[Dims]:
    """Where the result might rest: on the shortest way through, or with all axes on one dimension.

    All devices keep a share in each.
    """
    steps = cheapest_route(signal, start.dims, None, links).steps
    passed = [start.dims, *(step.after for step in steps if isinstance(step, Move))]
    nowhere = start.without(start.axes)
    roomy = (dim for dim, n in enumerate(signal.spectrum[0]) if n >= shard_count(start.axes))
    passed += (nowhere.with_axes({dim: start.axes}).dims for dim in roomy)
    return [dims for dims in passed if set(start.with_dims(dims).axes) == set(start.axes)]


def _along(op: Op, signal: _Signal, start: Sharding, route: Route) -> Lowering:
    end, before, after = start.with_dims(route.end), shape(op.operands[0]), shape(op.result)

    def emit(device: Device, shards: Sequence[Shard]) -> list[Value]:
        b = device.builder
        block = _resized(b, shards[0].block, start.local_shape(signal.whole))
        for step in route.steps:
            if isinstance(step, Move):
                block = make_move(device, block, step)
                continue
            for dim in step.dims:
                block = _respaced(b, block, dim, before[dim], start.dims[dim], before[dim])
            block = _transformed(b, op, block, step.dims)
            for dim in step.dims:
                block = _respaced(b, block, dim, after[dim], end.dims[dim], signal.spectrum[0][dim])
        return [_resized(b, block, end.local_shape(after))]

    return Lowering(
        operands=(Need(value=op.operands[0], sharding=start),),
        results=(end,),
        transfers=route.transfers,
        emit=emit,
    )


def _resized(builder: Builder, x: Value, extents: Sequence[int]) -> Value:
    """`x`, trimmed or padded at its ends."""
    for dim, extent in enumerate(extents):
        x = builder.slice_dim(x, dim, 0, min(extent, shape(x)[dim]))
        x = builder.pad_dim(x, dim, 0, extent - shape(x)[dim]) if extent > shape(x)[dim] else x
    return x


def _respaced(builder: Builder, x: Value, dim: int, real: int, axes: Axes, extent: int) -> Value:
    """Close or open the gaps between the blocks in which `axes` split `real` elements of `dim`."""
    have, count = shape(x), shard_count(axes)
    if have[dim] == extent:
        return x
    block = ceil_div(real, count)
    old, new = (max(block, n // count) for n in (have[dim], extent))
    x = _resized(builder, x, with_extent(have, dim, count * old))
    x = builder.reshape(x, (*have[:dim], count, old, *have[dim + 1 :]))
    x = _resized(builder, x, with_extent(shape(x), dim + 1, new))
    x = builder.reshape(x, with_extent(have, dim, count * new))
    return _resized(builder, x, with_extent(have, dim, extent))


def _transformed(builder: Builder, op: Op, block: Value, dims: tuple[int, ...]) -> Value:
    kind = fft_kind(op)
    if dims[-1] != rank(block) - 1:
        kind = kind.replace("R", "")
    return fft_along(builder, block, kind, dims, ints_attr(op, "fft_length")[-1])


def fft_kind(op: Op) -> str:
    """One of FFT, IFFT, RFFT and IRFFT."""
    return str(stablehlo.FftTypeAttr(op.attributes["fft_type"]).value)


def fft_along(
    builder: Builder, x: Value, kind: str, dims: Sequence[int], real_length: int = 0
) -> Value:
    """StableHLO transforms the last dimensions, so `dims` go there and back.

    An IRFFT makes `real_length` numbers of the last of them.
    """
    order = [dim for dim in range(rank(x)) if dim not in dims] + list(dims)
    x = builder.transpose(x, order)
    lengths, extent, element = list(shape(x)[-len(dims) :]), shape(x)[-1], element_type(x)
    if kind == "RFFT":
        extent, element = extent // 2 + 1, ir.ComplexType.get(element)
    elif kind == "IRFFT":
        lengths[-1] = extent = real_length
        element = element.element_type
    how, type_ = stablehlo.FftTypeAttr.get(kind), tensor((*shape(x)[:-1], extent), element)
    x = builder.hlo("fft", [x], type_, fft_type=how, fft_length=i64_array(lengths))
    return builder.transpose(x, [order.index(dim) for dim in range(rank(x))])

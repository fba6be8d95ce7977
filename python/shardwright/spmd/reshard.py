"""The cheapest way from one sharding to another, as a search over the shardings in between."""

import functools
import heapq
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardwright.geometry.boxes import replaced
from shardwright.ir.mlir import Value
from shardwright.ir.sharding import Axes, Axis, Sharding, are_whole, overlap, shard_count
from shardwright.ir.types import Shape, element_bytes, element_type, shape
from shardwright.spmd.bits import is_narrow_float, on_bits
from shardwright.spmd.cost import Bandwidths, Transfer
from shardwright.spmd.device import Device, Shard
from shardwright.spmd.lowering import Lowering, Need
from shardwright.spmd.moves import (
    MESSAGES_PER_BLOCK,
    Dims,
    Kind,
    Move,
    block_size,
    delivery_move,
    flat,
    make_move,
    moves,
)

__all__ = [
    "Dims",
    "Move",
    "Payload",
    "Route",
    "cheapest_route",
    "make_move",
    "needs_reshard",
    "reshard",
    "reshard_route",
]

_SPARE_DIMS, _MOST_STEPS = 2, 4000


@dataclass(frozen=True)
class Payload:
    """An array to reshard. A subclass has work to do on the way, as an FFT has."""

    whole: Shape
    element_size: int
    pending: tuple[int, ...] = ()
    """The dimensions to work on, each at a moment when every device holds it whole."""

    def ready(self, dims: Dims, pending: tuple[int, ...]) -> tuple[int, ...]:
        """Which of the dimensions that are still `pending` can be worked on now."""
        return tuple(dim for dim in pending if not dims[dim])

    def array(self, pending: tuple[int, ...]) -> tuple[Shape, int]:
        """The shape and the size of an element, while so much work remains."""
        return self.whole, self.element_size


class Stop(NamedTuple):
    """A moment to work on `dims`."""

    dims: tuple[int, ...]


class Route(NamedTuple):
    end: Dims
    steps: tuple[Move | Stop, ...] = ()
    transfers: tuple[Transfer, ...] = ()


@functools.lru_cache(maxsize=1024)
def cheapest_route(
    payload: Payload, start: Dims, end: Dims | None, links: Bandwidths | None = None
) -> Route:
    """The route with the fewest bytes, then the fewest gathers, then the fewest messages.

    Given `links`, a byte weighs as much as the time that it takes. So `[x, y]` on a 2x4 mesh is
    gathered in one message of 8 blocks; but if y is ten times slower, 4 slow blocks and then 8 fast
    ones beat that.

    A search that grows too long, as one over many axes can, takes the best route so far.

    With no `end`, it stops wherever the last of the work is done.
    """
    order = itertools.count()
    queue = [((0, 0, 0), next(order), Route(start), payload.pending)]
    settled, best = set(), math.inf
    least = 0 if end is None or payload.pending else _least_weight(payload, start, end, links)
    while True:  # gathering everything always leads to the end
        (size, gathers, messages), _, route, pending = heapq.heappop(queue)
        if ready := payload.ready(route.end, pending):
            route = route._replace(steps=(*route.steps, Stop(ready)))
            pending = tuple(dim for dim in pending if dim not in ready)
        if end in (route.end, None) and not pending:
            return route
        if (route.end, pending) in settled:
            continue
        settled.add((route.end, pending))
        if least and next(order) > _MOST_STEPS:
            found = (each for *_, each, _ in sorted(queue) if each.end == end)
            return next(found, None) or _by_gathering(payload, start, end or ())
        if size + least > best and not _slices_to(route.end, end or ()):
            continue
        whole, element_size = payload.array(pending)
        for move in moves(route.end, end or route.end, whole):
            if (move.after, pending) not in settled:
                sent, weight = _weighed(move, element_size, links)
                longer = Route(move.after, (*route.steps, move), route.transfers + sent)
                is_gather = move.kind is Kind.GATHER
                cost = size + weight, gathers + is_gather, messages + len(sent)
                heapq.heappush(queue, (cost, next(order), longer, pending))
                best = min(best, cost[0]) if least and move.after == end else best


def _by_gathering(payload: Payload, start: Dims, end: Dims) -> Route:
    """Gather each dimension that is not split as it should be, and slice it again."""
    via = tuple(old if old == new else () for old, new in zip(start, end, strict=True))
    leaving, joining = (tuple(a for a in flat(each) if a not in flat(via)) for each in (start, end))
    gather = Move(Kind.GATHER, leaving, start, via, payload.whole)
    steps = [m for m in (gather, Move(Kind.SLICE, joining, via, end, payload.whole)) if m.axes]
    sent = (each for move in steps for each in move.transfers(payload.element_size))
    return Route(end, tuple(steps), tuple(sent))


@functools.lru_cache(maxsize=1 << 14)
def _weighed(move: Move, size: int, links: Bandwidths | None) -> tuple[tuple[Transfer, ...], int]:
    sent = move.transfers(size)
    return sent, _weight(sent, links)


def _least_weight(payload: Payload, start: Dims, end: Dims, links: Bandwidths | None) -> int:
    """The last message of any route brings at least a block of `end`, on the fastest link."""
    axes = set(flat(start + end))
    size = math.prod(payload.whole) * payload.element_size // shard_count(flat(end))
    return min((_weight([Transfer.over("", (axis,), size)], links) for axis in axes), default=0)


def _slices_to(dims: Dims, end: Dims) -> bool:
    return all(wanted[: len(axes)] == axes for axes, wanted in zip(dims, end, strict=True))


def _weight(sent: Iterable[Transfer], links: Bandwidths | None) -> int:
    return sum(links.time(each) if links else each.bytes for each in sent)


@functools.lru_cache(maxsize=1024)
def reshard_route(payload: Payload, start: Dims, end: Dims, links: Bandwidths | None) -> Route:
    """The best route that parks axes on no more than a few of the unsharded dimensions.

    A state vector of 16 qubits has 16 dimensions, and thousands of shardings over 8 devices.
    Without the idle dimensions, most of its reshards are the same few.
    """
    start, end = _in_common_parts(start, end)
    whole, devices = payload.whole, max(shard_count(flat(each)) for each in (start, end))
    split = [dim for dim in range(len(whole)) if start[dim] or end[dim]]
    spare = [dim for dim in range(len(whole)) if dim not in split]
    spare.sort(key=lambda dim: (-math.gcd(whole[dim], devices), -whole[dim]))
    if not (idle := spare[_SPARE_DIMS:]):
        return _best_route(payload, start, end, links)
    kept = split + sorted(spare[:_SPARE_DIMS])

    def lifted(move: Move) -> Move:
        before, after = (
            tuple(dims[kept.index(dim)] if dim in kept else () for dim in range(len(whole)))
            for dims in (move.before, move.after)
        )
        delivered = delivery_move(before, after, whole) if move.delivery else None
        return delivered or Move(move.kind, move.axes, before, after, whole)

    size = payload.element_size * math.prod(whole[dim] for dim in idle)
    first, last = (tuple(each[dim] for dim in kept) for each in (start, end))
    route = _best_route(Payload(tuple(whole[dim] for dim in kept), size), first, last, links)
    steps = (lifted(move) for move in route.steps if isinstance(move, Move))
    return Route(end, tuple(steps), route.transfers)


@functools.lru_cache(maxsize=1024)
def _best_route(payload: Payload, start: Dims, end: Dims, links: Bandwidths | None) -> Route:
    """The best of the cheapest route and of those that begin with a delivery.

    From `[x, y]` to `[y, x]` on a 2x4 mesh, three collectives each move a whole block. But each
    new block is two halves of old ones, and two permutes deliver those.
    """
    route, whole = cheapest_route(payload, start, end, links), payload.whole
    if all(isinstance(step, Move) and step.kind is Kind.SLICE for step in route.steps[:-1]):
        return route
    elements = min(math.prod(map(block_size, whole, each)) for each in (start, end))
    toll = elements * payload.element_size // MESSAGES_PER_BLOCK

    def price(sent: Iterable[Transfer]) -> int:
        return _weight((each._replace(bytes=each.bytes + toll) for each in sent), links)

    # Where many devices want the same, each may be sent a share, and one gather does the rest.
    spare = tuple(axis for axis in flat(start) if not overlap((axis,), flat(end)))
    shared = (replaced(end, dim, axes + spare) for dim, axes in enumerate(end))
    for via in dict.fromkeys([end, *shared]):
        if via != start and (move := delivery_move(start, via, whole)) is not None:
            rest = cheapest_route(payload, via, end, links)
            sent = move.transfers(payload.element_size) + rest.transfers
            if price(sent) < price(route.transfers):
                route = Route(end, (move, *rest.steps), sent)
    return route


def _in_common_parts(start: Dims, end: Dims) -> tuple[Dims, Dims]:
    """Where one sharding names a part of an axis, the other's axis is cut at the same place."""
    axes = flat(start + end)
    if are_whole(axes):
        return start, end
    cuts = sorted({n for axis in axes for n in (axis.stride, axis.stride * axis.size)})

    def parts(axis: Axis) -> Axes:
        own = (n for n in cuts if axis.stride <= n <= axis.stride * axis.size)
        steps = list(itertools.pairwise(own))
        if any(major % minor for minor, major in steps):
            return (axis,)
        return tuple(Axis(axis.name, major // minor, minor) for minor, major in reversed(steps))

    first, second = (tuple(flat(list(map(parts, dim))) for dim in dims) for dims in (start, end))
    return first, second


def reshard(
    value: Value, start: Sharding, end: Sharding, links: Bandwidths | None = None
) -> Lowering:
    payload = Payload(shape(value), element_bytes(element_type(value)))
    route = reshard_route(payload, start.dims, end.dims, links)

    def emit(device: Device, shards: Sequence[Shard]) -> list[Value]:
        def follow(block: Value) -> Value:
            for move in route.steps:
                assert isinstance(move, Move)
                block = make_move(device, block, move)
            return block

        x = shards[0].block
        is_narrow = route.transfers and is_narrow_float(element_type(x))
        return [on_bits(device.builder, x, follow) if is_narrow else follow(x)]

    need = Need(value=value, sharding=start)
    return Lowering(operands=(need,), results=(end,), transfers=route.transfers, emit=emit)


def needs_reshard(whole: Shape, have: Sharding, want: Sharding) -> bool:
    """False if each device only cuts dimensions that it holds whole, or reads single planes."""
    if have is want or have.dims == want.dims:
        return False
    return any(a and a != b and n > 1 for a, b, n in zip(have.dims, want.dims, whole, strict=True))

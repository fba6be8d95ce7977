"""Answering a request with data that other devices hold."""

from shardwright.errors import Decline
from shardwright.geometry import box_sets, intervals
from shardwright.geometry.box_sets import RequiredRegion
from shardwright.geometry.boxes import identity, replaced
from shardwright.geometry.intervals import UNSHARDED, AxisGroup, IntervalSet, LocalToGlobal
from shardwright.geometry.ownership import DimLayout, at_owner, matchings, owners, slabs
from shardwright.passes.partition.graph.nodes import AxisGroups, Node
from shardwright.passes.partition.plan.program import (
    Buffer,
    DynamicSlice,
    LocalOp,
    Materialize,
    Message,
    Part,
    Route,
    Term,
    like,
)
from shardwright.passes.partition.plan.requests import (
    FEW_DEVICES,
    GuardedRead,
    Read,
    Request,
    RequestQueue,
    as_local,
    choice,
    choose,
    guard_along,
    moved,
    unwrapped,
)

_MOST_OWNERS = 16


def fetch(
    queue: RequestQueue, node: Node, request: Request, dim: int, layout: DimLayout
) -> LocalOp:
    """Get what lies outside a device's block along `dim` from the devices that hold it.

    They in turn ask for it along the earlier axis groups, which is how corners ride along.
    """
    axis_group, guarded, request = layout.axis_group, [], request._replace(by_local=True)
    parts = owners(box_sets.bounding_product(request.required)[dim], layout)
    if len(parts) > _MOST_OWNERS:
        raise Decline("a device would need data from most of the others")
    for neighbor_offset, part in parts:
        mine = box_sets.narrowed(request.required, dim, part)
        theirs = request._replace(
            required=at_owner(mine, dim, neighbor_offset, layout), for_sending=True
        )
        read = moved(queue.read(node, theirs), dim, -neighbor_offset * layout.block_size)
        if neighbor_offset % axis_group.devices:
            route = tuple(
                (device + neighbor_offset) % axis_group.devices
                for device in range(axis_group.devices)
            )
            read = _sent(node, request.axis_groups, read, mine, dim, axis_group, route)
        guarded.append(guard_along(read, request, dim, part))
    return choose(node, request.axis_groups, guarded)


def _sent(
    node: Node,
    axis_groups: AxisGroups,
    read: Read,
    required: RequiredRegion,
    dim: int,
    axis_group: AxisGroup,
    route: Route,
) -> Read:
    """`read` as the senders evaluate it, delivered in slabs that cover `required`."""
    payload, same = as_local(node, axis_groups, read), identity(len(axis_groups))
    common = like(node, axis_groups, node.varies_in)
    parts = []
    for box, receivers in slabs(required, dim):
        receivers = axis_group.everyone if route is None else receivers
        message = Message(
            **common,
            operands=[payload],
            boxes=[box],
            axis_group=axis_group,
            route=route,
            receivers=[receivers],
        )
        parts.append(((Buffer(**common, operands=[message], box=box), same), Part((box,), ((),))))
    return (parts[0][0][0] if len(parts) == 1 else choice(node, axis_groups, parts)), same


def realign(
    queue: RequestQueue, node: Node, request: Request, dim: int, target: LocalToGlobal
) -> LocalOp:
    """Answer a request by asking again in `target`, whose blocks along `dim` differ."""
    mapping, layout = request.mappings[dim], node.layouts[dim]
    if mapping.cyclic:
        return unwrapped(
            node, request, dim, lambda linear: realign(queue, node, linear, dim, target)
        )
    request, target = request._replace(by_local=False), target._replace(cyclic=False)
    if mapping.axis_group == UNSHARDED:
        assert layout is not None
        return _split(queue, node, request, dim, layout)

    needed = box_sets.bounding_product(request.required)[dim]
    block_skew = {
        d: d * (mapping.step - target.step) for d in intervals.members(intervals.devices(needed))
    }
    if len(block_skew) <= (1 if mapping.step == -target.step else FEW_DEVICES):
        guarded = []
        for device, by in block_skew.items():
            mine = intervals.on_devices(needed, 1 << device)
            read = moved(_skewed(queue, node, request, dim, target, {device: by}), dim, by)
            guarded.append(guard_along(read, request, dim, mine))
        return choose(node, request.axis_groups, guarded)
    is_far = max(block_skew.values()) - min(block_skew.values()) > target.step
    if is_far and layout is not None and layout.mapping[:2] == target[:2]:
        return _redistribute(queue, node, request, dim, layout)
    read = _slid(
        node,
        request.axis_groups,
        _skewed(queue, node, request, dim, target, block_skew),
        dim,
        block_skew,
    )
    return as_local(node, request.axis_groups, read)


def _skewed(
    queue: RequestQueue,
    node: Node,
    request: Request,
    dim: int,
    target: LocalToGlobal,
    block_skew: dict[int, int],
) -> Read:
    """Ask, in `target`, for what the devices in `block_skew` need, each moved by its own amount."""
    splits = target.axis_group != UNSHARDED

    def converted(needed: IntervalSet) -> IntervalSet:
        return intervals.union_of(
            (lo + by, hi + by, 1 << device if splits else 1)
            for device, by in block_skew.items()
            for lo, hi, mask in needed
            if mask >> device & 1
        )

    moved_sets = (replaced(box_set, dim, converted(box_set[dim])) for box_set in request.required)
    again = request.along(dim, target, box_sets.of(moved_sets))
    if not splits and len(block_skew) <= FEW_DEVICES:
        askers = request.mappings[dim].axis_group, sum(1 << device for device in block_skew)
        again = again._replace(only_on=(*request.only_on, askers))
    return queue.read(node, again)


def _slid(
    node: Node, axis_groups: AxisGroups, read: Read, dim: int, offsets: dict[int, int]
) -> Read:
    if len(set(offsets.values())) == 1:
        return moved(read, dim, next(iter(offsets.values())))
    common, same = like(node, axis_groups), identity(len(axis_groups))
    stored = Materialize(**common, operands=[as_local(node, axis_groups, read)], reads=[same])
    return DynamicSlice(**common, operands=[stored], reads=[same], dim=dim, offsets=offsets), same


def _redistribute(
    queue: RequestQueue, node: Node, request: Request, dim: int, layout: DimLayout
) -> LocalOp:
    """Blocks far from their owners, as after a reversal, go straight to where they are needed."""
    rounds = matchings(
        box_sets.bounding_product(request.required)[dim], request.mappings[dim], layout
    )
    if len(rounds) > _MOST_OWNERS:
        raise Decline("a device would exchange data with most of the others")

    def spanning(part: IntervalSet) -> RequiredRegion:
        return box_sets.of(replaced(box_set, dim, part) for box_set in request.required)

    guarded = []
    for deliveries in rounds:
        held = intervals.union_of(
            (d.source, d.source + d.length, 1 << d.sender) for d in deliveries
        )
        read = queue.read(
            node, request.along(dim, layout.mapping, spanning(held))._replace(for_sending=True)
        )
        if deliveries[0].sender == deliveries[0].receiver:
            offsets = {d.receiver: d.source - d.target for d in deliveries}
        else:
            senders = {d.receiver: d.sender for d in deliveries}
            route = tuple(senders.get(device, -1) for device in range(layout.axis_group.devices))
            read = _slid(
                node, request.axis_groups, read, dim, {d.sender: d.source for d in deliveries}
            )
            carried = spanning(
                intervals.union_of((0, d.length, 1 << d.receiver) for d in deliveries)
            )
            read = _sent(node, request.axis_groups, read, carried, dim, layout.axis_group, route)
            offsets = {d.receiver: -d.target for d in deliveries}
        for near in _close_together(offsets, layout.block_size):
            served = intervals.union_of(
                (d.target, d.target + d.length, 1 << d.receiver)
                for d in deliveries
                if d.receiver in near
            )
            slid = _slid(node, request.axis_groups, read, dim, near)
            guarded.append(guard_along(slid, request, dim, served))
    return choose(node, request.axis_groups, guarded)


def _close_together(offsets: dict[int, int], gap: int) -> list[dict[int, int]]:
    """A table of offsets, cut at each wider `gap`, since a slide stores all that lies between.

    The two ends of a reflected pad are as far apart as the whole array is long.
    """
    tables: list[dict[int, int]] = []
    last = None
    for device, offset in sorted(offsets.items(), key=lambda pair: pair[1]):
        if last is None or offset - last > gap:
            tables.append({})
        tables[-1][device] = last = offset
    return [dict(sorted(table.items())) for table in tables]


def _split(
    queue: RequestQueue, node: Node, request: Request, dim: int, layout: DimLayout
) -> LocalOp:
    """Answer a request for fixed indices of a sharded dimension, such as a boundary row."""
    axis_group, needed = layout.axis_group, box_sets.bounding_product(request.required)[dim]
    # The owners answer, and they lie elsewhere than the askers along every axis of this group.
    others = tuple(
        (group, askers)
        for group, askers in request.only_on
        if group != axis_group and not group.strides & axis_group.strides
    )

    def on(device: int, part: IntervalSet) -> GuardedRead:
        mine = box_sets.narrowed(request.required, dim, part)
        by, mapping = -device * layout.block_size, LocalToGlobal(axis_group, layout.block_size)
        theirs = tuple(replaced(p, dim, intervals.assigned(p[dim], 1 << device)) for p in mine)
        again = request.along(dim, mapping, box_sets.shifted(theirs, dim, by))._replace(
            only_on=others
        )
        term = Term(dim, axis_group, intervals.assigned(part, 1 << device))
        return GuardedRead(moved(queue.read(node, again), dim, by), mine, ((term,),))

    askers = dict(request.only_on).get(axis_group, axis_group.everyone)
    if askers.bit_count() <= FEW_DEVICES:
        return choose(
            node, request.axis_groups, [on(device, needed) for device in intervals.members(askers)]
        )
    # The owners each put their part among zeros, and all devices sum those. Device 0's local
    # indices are global ones, so with blocks of 8 it finds row 19 at neighbour offset 2: device 2.
    parts = owners(needed, layout)
    is_thin = sum(hi - lo for lo, hi in intervals.spans(needed)) <= layout.block_size
    if len(parts) > (_MOST_OWNERS if is_thin else FEW_DEVICES + 1):
        raise Decline("every device would need most of a sharded dimension")
    request = request._replace(for_sending=True)
    guarded = [on(neighbor_offset % axis_group.devices, part) for neighbor_offset, part in parts]
    owned = ((o.read, Part(box_sets.support(o.required), o.condition)) for o in guarded)
    masked = choice(node, request.axis_groups, owned)
    masked.zero_elsewhere = True
    return _sent(
        node,
        request.axis_groups,
        (masked, identity(len(request.axis_groups))),
        request.required,
        dim,
        axis_group,
        None,
    )[0]

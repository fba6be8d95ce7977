"""Working back from a region's results to what each device must compute and receive."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from shardwright.errors import require
from shardwright.geometry import box_sets, intervals
from shardwright.geometry.box_sets import BoxSet, Mappings, RequiredRegion
from shardwright.geometry.boxes import Box, ceil_div, whole
from shardwright.geometry.intervals import GLOBAL, UNSHARDED, AxisGroup, LocalToGlobal
from shardwright.geometry.ownership import DimLayout, owners
from shardwright.passes.partition.graph.layouts import DimLayouts, operand_layouts, placed
from shardwright.passes.partition.graph.nodes import (
    AxisGroups,
    Constant,
    ControlFlow,
    Derived,
    Dilation,
    Input,
    Kernel,
    KernelOperand,
    KernelResult,
    LoopCarried,
    Map,
    Materialized,
    Node,
    Scope,
)
from shardwright.passes.partition.plan import program
from shardwright.passes.partition.plan.exchanges import fetch, realign
from shardwright.passes.partition.plan.expand import expand, kept
from shardwright.passes.partition.plan.min_cut import HaloVolumes
from shardwright.passes.partition.plan.program import (
    Buffer,
    BufferOp,
    Control,
    Launch,
    LocalOp,
    Pending,
    like,
)
from shardwright.passes.partition.plan.requests import (
    GuardedRead,
    Request,
    RequestQueue,
    as_local,
    choose,
    guard_along,
)
from shardwright.spmd.lowering import LocalReduction

# A request's exchange phase is the order of the last axis group along which it reaches beyond the
# device's block, or 0. A node answers from the highest phase down, since each answer asks it again.
# On axes x (order 1) and y (2), a 3 x 3 stencil's request has phase 2. The y neighbours send a
# column with its two corners, which they ask for in phase 1. The x neighbours send rows of their
# own blocks, which is phase 0. A request in other blocks is realigned first.
_REALIGN, _ANY = 1 << 30, -1
_MOST_ROUNDS = 4096
"""For each request. Realigning takes a few, and would take for ever if two layouts took turns."""


@dataclass
class Plan:
    results: BufferOp
    inputs: dict[Input, Buffer]
    halos: HaloVolumes
    has_deep_halo: bool
    """Whether some stencil is recomputed beyond a device's block."""


class Planner:
    """`cuts` names the nodes to exchange in place of their operands, and along which axis groups.

    `widest_halo(block_size, face)` says how far beyond its block a device may recompute a stencil,
    before that is exchanged instead.
    """

    def __init__(
        self, cuts: Mapping[Node, set[AxisGroup]], widest_halo: Callable[[int, int], int]
    ) -> None:
        self.cuts = cuts
        self.widest_halo = widest_halo
        self.queue = RequestQueue()
        self.halos = HaloVolumes()
        self.has_deep_halo = False
        self.buffers: dict[Materialized, Buffer] = {}
        self.launches: dict[Kernel, Launch] = {}
        self.controls: dict[ControlFlow, Control] = {}
        self.stored: set[Node] = set()
        """What products read of a stencil. XLA stores it anyway, so its other readers share it."""

    def plan(
        self, nodes: Sequence[Node], outputs: Sequence[tuple[Node, AxisGroups]], top: Scope
    ) -> Plan:
        results = BufferOp(element=None, axis_groups=(), scope=top, location=None)
        for node, axis_groups in outputs:
            self._feed(results, node, placed((None,) * len(axis_groups), axis_groups, node.shape))
        for node in reversed(nodes):
            if not isinstance(node, ControlFlow):
                self._answer_all(node)
            elif node in self.controls:
                self._feed_control(node)
        inputs = {node: block for node, block in self.buffers.items() if isinstance(node, Input)}
        return Plan(results, dict(reversed(inputs.items())), self.halos, self.has_deep_halo)

    def _answer_all(self, node: Node) -> None:
        if not (requests := self.queue.take(node)):
            return
        is_stage = self._starts_a_stage(node, list(requests))
        is_cut = is_stage or isinstance(node, Materialized) or node in self.cuts
        if isinstance(node, Map) and not node.how.fuses and any(r.for_sending for r in requests):
            # What is sent shares one product with the other readers, unless they need a halo.
            is_cut |= not any(self._exchange_phase(node, each, True) for each in requests)
        waiting: dict[
            tuple[int, Mappings, tuple[tuple[AxisGroup, int], ...]], list[tuple[Request, Pending]]
        ] = {}
        rounds = _MOST_ROUNDS * len(requests)
        while requests or waiting:
            require((rounds := rounds - 1) >= 0, "its arrays do not settle on a layout")
            for request, pending in requests.items():
                key = self._exchange_phase(node, request, is_cut), request.mappings, request.only_on
                waiting.setdefault(key, []).append((request, pending))
            key = max(waiting, key=lambda key: key[0])
            exchange_phase, group = key[0], waiting.pop(key)
            request = group[0][0]._replace(
                required=box_sets.union(tuple(a.required for a, _ in group))
            )
            if exchange_phase == _REALIGN:
                answer = realign(self.queue, node, request, *_misaligned(node, request.mappings)[0])
            else:
                if node.is_local and node.varying_axes:
                    self.halos.record(
                        node, request, exchange_phase, [a for a, _ in group if not a.by_local]
                    )
                answer = self._answer(node, request, exchange_phase, is_stage)
            for _, pending in group:
                pending.operands.append(answer)
            requests = self.queue.take(node)

    def _exchange_phase(self, node: Node, request: Request, is_cut: bool) -> int:
        if _misaligned(node, request.mappings):
            return _REALIGN
        if not is_cut and not (request.for_sending and node.is_local):
            return _ANY
        bounds = box_sets.bounding_product(request.required)
        return max(
            (
                layout.axis_group.order
                for dim, layout in node.layouts_in(request.mappings)
                if any(neighbor_offset for neighbor_offset, _ in owners(bounds[dim], layout))
            ),
            default=0,
        )

    def _answer(self, node: Node, request: Request, exchange_phase: int, is_stage: bool) -> LocalOp:
        for dim, layout in node.layouts_in(request.mappings) if exchange_phase > 0 else ():
            is_cut = (
                is_stage
                or isinstance(node, Materialized)
                or layout.axis_group in self.cuts.get(node, ())
            )
            if layout.axis_group.order == exchange_phase and is_cut:
                return fetch(self.queue, node, request, dim, layout)
        if isinstance(node, Materialized):
            return self._buffer(node)
        request = request._replace(
            by_local=node.is_local, for_sending=node.is_local and exchange_phase != _ANY
        )
        assert isinstance(node, Derived)
        made = expand(self.queue, node, request)
        if isinstance(node, Map) and not (node.how.fuses or node.how.is_padded):
            self.stored.update(x for x in node.operands if not x.is_local)
        return kept(made) if is_stage or node in self.stored else made

    def _starts_a_stage(self, node: Node, requests: Sequence[Request]) -> bool:
        """Whether a stencil's halo has grown so deep that another exchange is cheaper."""
        if node.is_local or node.is_view:
            return False
        mappings = requests[0].mappings
        bounds = box_sets.bounding_product(
            box_sets.union(tuple(a.required for a in requests if a.mappings == mappings))
        )
        lengths = [sum(hi - lo for lo, hi in intervals.spans(needed)) for needed in bounds]
        for dim, layout in node.layouts_in(mappings):
            growth = lengths[dim] - layout.block_size - max(layout.overflow, 0)
            if growth > 0:
                face = math.prod(lengths) // lengths[dim]
                if growth > 2 * self.widest_halo(layout.block_size, face):
                    return True
                self.has_deep_halo = True
        return False

    def _buffer(self, node: Materialized) -> Buffer:
        if node not in self.buffers:
            mappings, _, box = _placement(node.layouts, node.shape)
            axis_groups = tuple(mapping.axis_group for mapping in mappings)
            buffer = self.buffers[node] = Buffer(**like(node, axis_groups, node.varies_in), box=box)
            if isinstance(node, KernelResult):
                buffer.operands, buffer.index = [self._launch(node)], node.index
            elif isinstance(node, LoopCarried) and node.is_result:
                control = Control(**like(node.flow, ()), node=node.flow)
                buffer.operands = [self.controls.setdefault(node.flow, control)]
                buffer.index = node.index
        return self.buffers[node]

    def _launch(self, result: KernelResult) -> Launch:
        if (launch := self.launches.get(kernel := result.kernel)) is None:
            launch = self.launches[kernel] = Launch(
                **like(result, (), result.varies_in), kernel=kernel
            )
            for operand in kernel.operands:
                if operand.need.reduction is None:
                    self._feed(launch, operand.node, operand_layouts(operand))
                else:
                    self._feed_masked(launch, operand, operand.need.reduction)
        return launch

    def _feed(self, step: BufferOp, node: Node, layouts: DimLayouts) -> None:
        """Give `step` each device's block of `node`, as `layouts` place it."""
        mappings, owned, box = _placement(layouts, node.shape)
        request = Request(mappings, (owned,))
        step.operands.append(as_local(node, request.axis_groups, self.queue.read(node, request)))
        step.boxes.append(box)

    def _feed_control(self, flow: ControlFlow) -> None:
        control, carried = self.controls[flow], [result.layouts for result in flow.results]
        fed = [flow.operands, *(body.yields for body in flow.bodies)]
        scalars = 1 if flow.is_loop else 0  # a loop's condition, or a branch's index
        for place, nodes in enumerate(fed):
            for node, layouts in zip(nodes, [()] if place == scalars else carried, strict=True):
                self._feed(control, node, layouts)
        control.arguments = [list(map(self._buffer, body.arguments)) for body in flow.bodies]

    def _feed_masked(
        self, launch: Launch, operand: KernelOperand, reduction: LocalReduction
    ) -> None:
        """Give `launch` what each device owns, and the identity in the rest of the box."""
        node = operand.node
        mappings, owned, box = _placement(operand_layouts(operand), node.shape)
        request = Request(mappings, (owned,))
        everything: RequiredRegion = (
            tuple(((*span, f.axis_group.everyone),) for span, f in zip(box, mappings, strict=True)),
        )
        identity = program.Constant(
            **like(node, ()), contents=reduction.monoid.identity_attr(node.element)
        )
        guarded = [GuardedRead(self.queue.read(node, request), (owned,), ((),))]
        for dim in reduction.dims:
            if unowned := intervals.difference(everything[0][dim], owned[dim]):
                guarded.append(
                    guard_along((identity, ()), Request(mappings, everything), dim, unowned)
                )
        launch.operands.append(choose(node, request.axis_groups, guarded, in_order=True))
        launch.boxes.append(box)


def _placement(layouts: DimLayouts, shape: Sequence[int]) -> tuple[Mappings, BoxSet, Box]:
    """The mappings of an array in `layouts`, what each device owns, and the box it stores."""
    mappings = tuple(layout.mapping if layout else GLOBAL for layout in layouts)
    held = tuple(
        layout.held if layout else ((0, n, 1),) for layout, n in zip(layouts, shape, strict=True)
    )
    owned = box_sets.clip_box_set(held, mappings, whole(shape))
    return mappings, owned, tuple(map(intervals.bounds, owned))


def _misaligned(node: Node, mappings: Mappings) -> list[tuple[int, LocalToGlobal]]:
    """The dimensions along which `node` cannot answer in `mappings`, each with a mapping to ask in.

    Those that give up an axis group come first, so that no axis group ever serves two dimensions.
    """
    if node.is_view:
        return []
    found = []
    for dim, (mapping, layout) in enumerate(zip(mappings, node.layouts, strict=True)):
        target = _mapping_for(node, dim, mapping, layout)
        if target[:2] != mapping[:2]:
            found.append(
                (dim, target if mapping.axis_group in (target.axis_group, UNSHARDED) else GLOBAL)
            )
    if not found:
        return found
    # A dimension that the node holds whole gives way too, if one of its axes is to serve another.
    taken = {target.axis_group for _, target in found} - {UNSHARDED}
    moved = dict(found)
    found += [
        (d, GLOBAL)
        for d, m in enumerate(mappings)
        if d not in moved and any(m.axis_group.strides & group.strides for group in taken)
    ]
    return sorted(found, key=lambda pair: mappings[pair[0]].axis_group == UNSHARDED)


def _mapping_for(
    node: Node, dim: int, mapping: LocalToGlobal, layout: DimLayout | None
) -> LocalToGlobal:
    if isinstance(node, Materialized | Constant):
        return layout.mapping if layout else GLOBAL
    if isinstance(node, Map) and dim not in node.parallel_dims:
        return GLOBAL
    if isinstance(node, Map) and layout and mapping == GLOBAL:
        # A fixed row, as in `u.at[0].set(u[3])`, is cut from the block. Computing it from the rows
        # that it reads would repeat the code of all that lies before it, for each edge and corner.
        return layout.mapping
    if isinstance(node, Dilation):
        factor = node.factors[dim]
        steps = ceil_div(abs(mapping.step), factor) * (1 if mapping.step > 0 else -1)
        return mapping._replace(step=steps * factor)
    if not layout or layout.axis_group != mapping.axis_group or layout.block_size == mapping.step:
        return mapping
    if node.is_local:
        return layout.mapping
    # Far from where it is made, a stencil's result is less to send than all that it reads.
    is_far = (
        abs(mapping.step - layout.block_size) * (mapping.axis_group.devices - 1) > layout.block_size
    )
    at_hand = (h[:2] == mapping[:2] for source, _ in node.reads() for h in source.layouts if h)
    return layout.mapping if is_far and not any(at_hand) else mapping

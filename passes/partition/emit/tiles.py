"""On which boxes each node of a device's program is evaluated."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from shardwright.geometry.boxes import (
    AffineAccess,
    Box,
    bounding_box,
    contains,
    image,
    intersect,
    merge_boxes,
    replaced,
    sizes,
    subtract,
    volume,
    whole,
)
from shardwright.geometry.intervals import UNSHARDED
from shardwright.passes.partition.emit.peeling import EVERYWHERE, interiors, padded_anyway
from shardwright.passes.partition.graph.nodes import AxisGroups, Scope
from shardwright.passes.partition.plan.program import (
    Buffer,
    BufferOp,
    Compute,
    Constant,
    Control,
    Dilate,
    DynamicSlice,
    Iota,
    LocalOp,
    Materialize,
    Message,
    Select,
    View,
)
from shardwright.spmd.cost import Machine

# Shifted copies of a thin strip overlap little or not at all, yet are best computed as one.
# Large boxes are joined only where they overlap, or XLA would store the whole to read its parts.
_SLACK, _LARGE_SLACK, _LARGE = 1.5, 0.9, 8192
_INTERIOR, _SEND = "interior", "send"


@dataclass(eq=False, slots=True)
class Use:
    """A use of a node's values on a box, served by the `tile` that covers it."""

    box: Box
    tile: "Tile" = field(init=False)
    is_widened: bool = False
    """Whether `box` may reach beyond the tile, where any values will do."""


@dataclass(eq=False, slots=True)
class Assembly:
    """A box put together from zones: the interior first, then the boundaries."""

    box: Box
    zones: list[Use]


@dataclass(eq=False, slots=True)
class Tile:
    """One evaluation of a node."""

    node: LocalOp
    box: Box
    scope: Scope
    uses: list[Use] = field(default_factory=list)
    parts: list[tuple[int, Box]] = field(default_factory=list)
    """For a select: which part each use is for, and where it goes."""
    assemblies: list[Assembly] = field(default_factory=list)

    def reads(self) -> list[tuple[int, Box]]:
        """For each use, which operand it is of, and the box that reads it."""
        node, box = self.node, self.box
        if isinstance(node, Select):
            return self.parts
        if isinstance(node, DynamicSlice):
            (lo, hi), offsets = box[node.dim], node.offsets.values()
            box = replaced(box, node.dim, (lo + min(offsets), hi + max(offsets)))
        elif isinstance(node, Dilate):
            box = coarse_box(box, node.factors)
        return [(k, box) for k in range(len(node.reads))]


class Tiler:
    """Uses share a tile only within a zone, so a boundary's masks stay out of the interior."""

    def __init__(
        self, order: Sequence[LocalOp], min_peeled_elements: int | None, machine: Machine
    ) -> None:
        self._order = order
        self._machine = machine
        self._min_peeled_elements = min_peeled_elements
        is_short, products = min_peeled_elements is not None, list(filter(_is_product, order))
        self._interiors = interiors(order) if is_short or products else {}
        self._padded = padded_anyway(order) if is_short and machine.writes_edges else set()
        self._repeated = _rearranged(order) if is_short and machine.repeats_halos else set()
        self._whole = {node for node in products if set(self._interiors[node]) <= {EVERYWHERE}}
        """The products that read no halo. What is sent is cut from their results."""
        self._uses: dict[LocalOp, dict[tuple[Hashable, Scope], list[Use]]] = {}

    def tiles(self) -> dict[Scope, list[Tile]]:
        """The tiles of each scope, operands first."""
        found: dict[Scope, list[Tile]] = {}
        for node in reversed(self._order):
            for tile in self._tiles_of(node):
                found.setdefault(tile.scope.host or tile.scope, []).append(tile)
        return {scope: tiles[::-1] for scope, tiles in found.items()}

    def _use(self, node: LocalOp, box: Box, zone: Hashable, scope: Scope) -> Use:
        use = Use(box)
        if isinstance(node, Materialize | Buffer | Constant) or node in self._whole:
            zone = _INTERIOR
        self._uses.setdefault(node, {}).setdefault((zone, scope), []).append(use)
        return use

    def _tiles_of(self, node: LocalOp) -> list[Tile]:
        if isinstance(node, BufferOp):
            return [self._step(node)] if node in self._uses or node is self._order[-1] else []
        groups = self._uses.pop(node, {})
        if isinstance(node, Buffer) and groups:
            tile = Tile(node, node.box, node.scope)
            for use in (use for uses in groups.values() for use in uses):
                use.tile = tile
            tile.uses = [self._use(step, (), _INTERIOR, node.scope) for step in node.operands]
            return [tile]
        tiles: list[Tile] = []
        for (zone, scope), uses in groups.items():
            wanted = [_computable(node, use.box) for use in uses]
            if _is_product(node):
                wanted = _joined(wanted, node.axis_groups)
            is_repeated = zone == _INTERIOR and node in self._repeated
            if len(uses) == 1 or isinstance(node, View) or is_repeated:
                made = {box: Tile(node, box, scope) for box in wanted}
            else:
                is_large = min(map(volume, wanted)) >= _LARGE and not _is_product(node)
                slack = _LARGE_SLACK if is_large else _SLACK
                made = {box: Tile(node, box, scope) for box in merge_boxes(tuple(wanted), slack)}
            for use, box in zip(uses, wanted, strict=True):
                use.tile = made.get(box) or next(t for t in made.values() if contains(t.box, box))
            for tile in made.values():
                self._fill(tile, zone)
            tiles += made.values()
        return tiles

    def _fill(self, tile: Tile, zone: Hashable) -> None:
        node, box = tile.node, tile.box
        if isinstance(node, Select):
            for k, part in enumerate(node.parts):
                touched = tuple(
                    f for support in part.support if (f := intersect(support, box)) is not None
                )
                tile.parts += [(k, found) for found in merge_boxes(touched, _SLACK)]
        is_cheap = isinstance(node, View | Constant | Iota) or len(tile.parts) == 1
        if not is_cheap and node.scope.depth < tile.scope.depth:
            tile.scope = node.scope
        if isinstance(node, Materialize):
            tile.assemblies = [self._assembly(node.operands[0], box, _INTERIOR, tile.scope)]
            return
        tile.uses = [
            self._use(node.operands[k], image(node.reads[k], part), zone, tile.scope)
            for k, part in tile.reads()
        ]

    def _step(self, step: BufferOp) -> Tile:
        tile = Tile(step, (), step.scope)
        for uses in self._uses.pop(step, {}).values():
            for use in uses:
                use.tile = tile
        scopes = [step.scope] * len(step.operands)
        if isinstance(step, Control):
            inner = [body.scope for body in step.node.bodies for _ in body.yields]
            scopes[len(step.node.operands) :] = inner
        zone = _SEND if isinstance(step, Message) else _INTERIOR
        for operand, box, scope in zip(step.operands, step.boxes, scopes, strict=True):
            tile.assemblies.append(self._assembly(operand, box, zone, scope))
        return tile

    def _assembly(self, node: LocalOp, box: Box, zone: Hashable, scope: Scope) -> Assembly:
        interior = None
        if (
            self._min_peeled_elements is not None
            and zone == _INTERIOR
            and volume(box) >= self._min_peeled_elements
            and (node not in self._padded or scope.steps > 1)
        ):
            interior = intersect(box, self._interiors[node])
        if interior and interior[-1] != box[-1] and sizes(box)[-1] < self._machine.min_peeled_width:
            interior = None
        if interior is None or 2 * volume(interior) < volume(box):
            return Assembly(box, [self._use(node, box, zone, scope)])
        zones = [self._use(node, interior, zone, scope)]
        for boundary in subtract(box, interior):
            dim = next(
                d
                for d, (lo, hi) in enumerate(boundary)
                if hi <= interior[d][0] or lo >= interior[d][1]
            )
            zones.append(
                self._use(
                    node, boundary, (node.axis_groups[dim], boundary[dim] < interior[dim]), scope
                )
            )
        return Assembly(box, zones)


def _is_product(node: LocalOp) -> bool:
    return isinstance(node, Compute) and not node.node.how.fuses


def _joined(boxes: Sequence[Box], groups: AxisGroups) -> list[Box]:
    """Each box, stretched over the others along the unsharded dimensions.

    The columns of `f @ m` may each be shifted their own way. A product for each would read all `f`.
    """
    hull = functools.reduce(bounding_box, boxes)
    return [
        tuple(hull[d] if groups[d] == UNSHARDED else span for d, span in enumerate(box))
        for box in boxes
    ]


def _rearranged(order: Sequence[LocalOp]) -> set[LocalOp]:
    """The nodes that only place stored or constant elements, and so are cheap to repeat."""
    found: set[LocalOp] = set()
    for node in order:
        if isinstance(node, Select | View) and all(
            x in found or isinstance(x, Buffer | Materialize | Constant) for x in node.operands
        ):
            found.add(node)
    return found


def _computable(node: LocalOp, box: Box) -> Box:
    """`box`, widened along the dimensions that `node` can only compute whole."""
    if isinstance(node, Constant):
        return whole(node.contents.type.shape)
    if isinstance(node, Compute) and len(node.node.parallel_dims) < len(box):
        spans = zip(box, node.node.shape, strict=True)
        return tuple(
            span if d in node.node.parallel_dims else (0, n) for d, (span, n) in enumerate(spans)
        )
    return box


def coarse_box(box: Box, factors: Sequence[int]) -> Box:
    """The elements before dilation that lie in `box`, or the next one if none does."""
    spans = (
        AffineAccess(0, factor).preimage(*span) for span, factor in zip(box, factors, strict=True)
    )
    return tuple((lo, max(hi, lo + 1)) for lo, hi in spans)

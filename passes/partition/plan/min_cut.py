"""Whether to exchange a value or the operands it is made from: whichever is smaller."""

from shardwright.geometry.box_sets import bounding_product
from shardwright.geometry.intervals import AxisGroup, bounds
from shardwright.geometry.min_cut import cheapest_cut
from shardwright.geometry.ownership import halo_volume
from shardwright.ir.types import element_bytes
from shardwright.passes.partition.graph.nodes import Map, Materialized, Node
from shardwright.passes.partition.plan.requests import Request


class HaloVolumes:
    """How much of each local node is needed beyond a device's block, when only inputs are sent."""

    def __init__(self) -> None:
        self._elements: dict[AxisGroup, dict[Node, int]] = {}
        self._exposed: dict[AxisGroup, dict[Node, None]] = {}
        self._dear: set[Node] = set()
        """Products and the like, of which a device would compute a second whole block."""

    def record(
        self, node: Node, request: Request, exchange_phase: int, by_stencils: list[Request]
    ) -> None:
        """Count the halo of `request`, once.

        An input that is asked for a halo along x and y answers along y first, and then asks itself
        for the halo along x. So each call counts only the axis group of its `exchange_phase`.
        """
        for dim, layout in node.layouts_in(request.mappings):
            if count := halo_volume(request.required, dim, layout):
                counts = self._elements.setdefault(layout.axis_group, {})
                is_final = layout.axis_group.order == exchange_phase or not isinstance(
                    node, Materialized
                )
                counts[node] = counts.get(node, 0) + count * is_final
                if _is_heavy(node):
                    low, high = bounds(bounding_product(request.required)[dim])
                    self._dear.update([node] * (high - low >= 2 * layout.block_size > 2))
                if any(halo_volume(part.required, dim, layout) for part in by_stencils):
                    self._exposed.setdefault(layout.axis_group, {})[node] = None

    def cheapest(self) -> dict[Node, set[AxisGroup]]:
        """The computed nodes that are worth exchanging, and along which axis groups."""
        cuts: dict[Node, set[AxisGroup]] = {}
        for axis_group, counts in self._elements.items():
            exposed = list(self._exposed.get(axis_group, ()))
            if not _only_inputs_can_be_cut(counts, exposed):
                for node in _cut(counts, exposed, self._dear):
                    if not isinstance(node, Materialized):
                        cuts.setdefault(node, set()).add(axis_group)
        return cuts


def _only_inputs_can_be_cut(counts: dict[Node, int], exposed: list[Node]) -> bool:
    """Stencils read every input directly, which saves building a flow network."""
    direct, stack = set(exposed), list(exposed)
    while stack:
        node = stack.pop()
        if node.is_view and (source := node.reads()[0][0]) not in direct:
            direct.add(source)
            stack.append(source)
    return all(node in direct for node in counts if isinstance(node, Materialized))


def _weight(node: Node) -> int:
    """The bytes that a call sends for one element. In a loop they weigh more, since one message
    before the loop beats one in every trip even if it is somewhat longer than all those."""
    return element_bytes(node.element) * node.varies_in.repeats * (1 + node.varies_in.depth)


def _cut(counts: dict[Node, int], exposed: list[Node], dear: set[Node]) -> list[Node]:
    nodes = list(counts)
    number = {node: index for index, node in enumerate(nodes)}
    weights = [None if node.is_view else counts[node] * _weight(node) for node in nodes]
    edges = [(number[s], number[node]) for node in nodes for s, _ in node.reads() if s in number]
    sources = [number[node] for node in nodes if isinstance(node, Materialized) or node in dear]
    sinks = [number[node] for node in exposed]
    early = [nodes[i] for i in cheapest_cut(weights, edges, sources, sinks)]
    if not (repeated := _heavy_after(early, exposed)):
        return early
    # A product on a widened block fuses with nothing: its operands and its result are copied.
    late = [nodes[i] for i in cheapest_cut(weights, [(b, a) for a, b in edges], sinks, sources)]
    return late if _heavy_after(late, exposed) < repeated else early


def _heavy_after(cut: list[Node], exposed: list[Node]) -> int:
    """How many heavy nodes a device also computes for its halo, if `cut` is what it is sent."""
    seen, pending, count = set(cut), list(exposed), 0
    while pending:
        if (node := pending.pop()) not in seen and node.is_local:
            seen.add(node)
            count += _is_heavy(node)
            pending += (source for source, _ in node.reads())
    return count


def _is_heavy(node: Node) -> bool:
    """Whether it takes more than one operation for each element, as a product does."""
    return isinstance(node, Map) and node.how.arithmetic > 1

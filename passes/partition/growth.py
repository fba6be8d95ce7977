"""How much more code XLA must compile for a plan than for the operations that it replaces."""

from collections.abc import Hashable, Iterable, Sequence

from shardwright.geometry.boxes import sizes
from shardwright.passes.partition.emit.tiles import Tile
from shardwright.passes.partition.graph.nodes import Map, Node
from shardwright.passes.partition.plan.program import Compute

_CONTEXT = 4
"""Operations are alike if so many levels of their operands are."""


def code_growth(nodes: Sequence[Node], tiles: Iterable[Tile]) -> int:
    """The operations that are compiled again only because their boxes differ in size.

    XLA compiles equal kernels once, so three equal steps of 300 operations cost it 300. Under one
    deep halo their blocks are 76, 70 and 64 rows long, and they cost 900: a growth of 600.
    """
    kinds: dict[Node, int] = dict.fromkeys(nodes, 0)
    alone: dict[Hashable, int] = {}
    own = {node: alone.setdefault(_kind(node), len(alone)) for node in nodes}
    sources = {node: [source for source, _ in node.reads()] for node in nodes}
    for _ in range(_CONTEXT):
        numbers: dict[Hashable, int] = {}
        keys = ((node, (own[node], *map(kinds.get, sources[node]))) for node in nodes)
        kinds = {node: numbers.setdefault(key, len(numbers)) for node, key in keys}
    computed = {(kinds[t.node.node], sizes(t.box)) for t in tiles if isinstance(t.node, Compute)}
    return len(computed) - len({kind for kind, _ in computed})


def _kind(node: Node) -> Hashable:
    reads = tuple(indices for _, indices in node.reads())
    return node.how.name if isinstance(node, Map) else None, node.shape, reads

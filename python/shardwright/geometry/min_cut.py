"""The cheapest way to separate the sources of a graph from its sinks."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping, Sequence

Network = defaultdict[Hashable, dict[Hashable, int]]
"""The capacity of each arc, by its tail and then its head."""


def source_side(room: Network, sources: Iterable[Hashable], sink: Hashable) -> set[Hashable]:
    """The nodes before the minimum cut that is nearest the sources. Uses up `room`.

    SciPy's flows are 32-bit, and importing them takes as long as compiling a small program.
    """
    # What a failed search has seen can never reach the sink again, which keeps this near linear.
    cut_off: set[Hashable] = set()
    for start in sources:
        while start not in cut_off:
            came_from, queue = {start: start}, deque([start])
            while queue and sink not in came_from:
                node = queue.popleft()
                for onward, free in room[node].items():
                    if free and onward not in came_from and onward not in cut_off:
                        came_from[onward] = node
                        queue.append(onward)
            if sink not in came_from:
                cut_off.update(came_from)
                continue
            # The nodes that still wait may lie next to the sink too, and spare a search each.
            for last in (came_from[sink], *queue):
                if room[last].get(sink):
                    _saturate(room, came_from, last, sink)
    return cut_off


def _saturate(
    room: Network, came_from: Mapping[Hashable, Hashable], last: Hashable, sink: Hashable
) -> None:
    """Send all that fits along the path that reaches `sink` through `last`."""
    path = [(last, sink)]
    while (before := came_from[last]) != last:
        path.append((before, last))
        last = before
    flow = min(room[a][b] for a, b in path)
    for a, b in path if flow else ():
        room[a][b] -= flow
        room[b][a] = room[b].get(a, 0) + flow


def cheapest_cut(
    weights: Sequence[int | None],
    edges: Iterable[tuple[int, int]],
    sources: Iterable[int],
    sinks: Iterable[int],
) -> list[int]:
    """Of the cheapest sets of nodes, the nearest to the sources. A weight of None cannot be cut."""
    unbounded, end = 2 * sum(weight or 0 for weight in weights) + 1, -1
    # A node is an arc from 2i to 2i + 1.
    room: Network = defaultdict(dict)
    for i, weight in enumerate(weights):
        room[2 * i][2 * i + 1] = unbounded if weight is None else weight
    for tail, head in edges:
        room[2 * tail + 1][2 * head] = unbounded
    for sink in sinks:
        room[2 * sink + 1][end] = unbounded
    near = source_side(room, [2 * source for source in sources], end)
    return [i for i in range(len(weights)) if 2 * i in near and 2 * i + 1 not in near]

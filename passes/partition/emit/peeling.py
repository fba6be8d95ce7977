"""Interior and boundary: most of a block needs no halo and no mask, and so no padded copy."""

import math
from collections.abc import Sequence

from shardwright.geometry.boxes import Box, IndexMap, Interval, volume
from shardwright.geometry.intervals import UNSHARDED
from shardwright.passes.partition.emit.storing import SHORTEST_VECTOR_LOOP
from shardwright.passes.partition.plan.program import Compute, LocalOp, Select, View

EVERYWHERE = (-1 << 60, 1 << 60)
# A part is boundary if it is this many times thinner than the widest, and as near to its edge.
_THIN = 4
_MUCH_LARGER = 4


def interiors(order: Sequence[LocalOp]) -> dict[LocalOp, Box]:
    """For each node, the local indices at which nothing on a boundary goes into it."""
    found: dict[LocalOp, Box] = {}
    for node in order:
        interior = [EVERYWHERE] * len(node.axis_groups)
        is_peeled = isinstance(node, Select | Compute | View) and not _is_padded(node)
        feeding = range(len(node.reads)) if is_peeled else ()
        for k in _without_boundaries(node, interior) if isinstance(node, Select) else feeding:
            for index, (lo, hi) in zip(node.reads[k], found[node.operands[k]], strict=True):
                if index.dim is not None and (lo, hi) != EVERYWHERE:
                    start, stop = index.preimage(lo, hi - index.window + 1)
                    interior[index.dim] = (
                        max(start, interior[index.dim][0]),
                        min(stop, interior[index.dim][1]),
                    )
        found[node] = tuple(interior)
    return found


def _is_padded(node: LocalOp) -> bool:
    """Joining the parts of attention's scores would copy more than padding its queries does."""
    if not isinstance(node, Compute):
        return False
    largest = max((math.prod(operand.shape) for operand in node.node.operands), default=0)
    return node.node.how.is_padded or math.prod(node.node.shape) > _MUCH_LARGER * largest


def padded_anyway(order: Sequence[LocalOp]) -> set[LocalOp]:
    """The nodes whose interiors read a padded copy too, so that peeling would save none.

    That is a block with a margin along an unsharded dimension, which is read at several shifts
    along that and along a sharded one. Nor is a stack of fields in short rows peeled: to write its
    parts one by one, or to pad it, takes XLA:CPU up to twice as long as to join them.
    """
    reads: dict[Select, set[IndexMap]] = {}
    for node in order:
        for operand, indices in zip(node.operands, node.reads, strict=False):
            if isinstance(operand, Select):
                reads.setdefault(operand, set()).add(indices)
    found: set[LocalOp] = {x for x in order if isinstance(x, Select) and _stacks_short_rows(x)}
    for node, maps in reads.items():
        shifted = [d for d, some in enumerate(zip(*maps, strict=True)) if len(set(some)) > 2]
        crosses = any(node.axis_groups[dim] != UNSHARDED for dim in shifted)
        if crosses and set(shifted).intersection(_unsharded_margins(node)):
            found.add(node)
    for node in order if found else ():
        if isinstance(node, Select | Compute | View) and not found.isdisjoint(node.operands):
            found.add(node)
    return found


def _stacks_short_rows(node: Select) -> bool:
    """Whether it interleaves arrays in short runs, as `stack([u, v, w], axis=-1)` does."""
    boxes = [box for part in node.parts for box in part.support]
    run = 1
    for dim in reversed(range(len(node.axis_groups)) if boxes else ()):
        if node.axis_groups[dim] != UNSHARDED:
            break
        widest = max(hi - lo for lo, hi in (box[dim] for box in boxes))
        extent = max(box[dim][1] for box in boxes) - min(box[dim][0] for box in boxes)
        if 2 * widest <= extent:
            return run * widest < SHORTEST_VECTOR_LOOP
        run *= extent
    return False


def _unsharded_margins(node: Select) -> list[int]:
    """The unsharded dimensions along which a thin part lies outside the widest."""
    boxes = [box for part in node.parts for box in part.support]
    widest = max(boxes, key=volume, default=())
    return [
        dim
        for dim, (start, stop) in enumerate(widest)
        if node.axis_groups[dim] == UNSHARDED
        for margin in [(stop - start) // _THIN]
        if any(
            hi - lo <= margin and (hi <= start or lo >= stop) for lo, hi in (b[dim] for b in boxes)
        )
    ]


def _without_boundaries(node: Select, interior: list[Interval]) -> list[int]:
    """Shrink `interior` to leave out the thin parts at its edges, and return the thick parts."""
    boxes = [(k, box) for k, part in enumerate(node.parts) for box in part.support]
    thick = set(range(len(boxes)))
    for dim, axis_group in enumerate(node.axis_groups if boxes else ()):
        if axis_group == UNSHARDED:
            continue
        start, stop = max((box[dim] for _, box in boxes), key=lambda span: span[1] - span[0])
        margin = (stop - start) // _THIN
        for number, (_, box) in enumerate(boxes):
            lo, hi = box[dim]
            if hi - lo <= margin:
                thick.discard(number)
                if hi <= start + margin:
                    interior[dim] = max(interior[dim][0], hi), interior[dim][1]
                elif lo >= stop - margin:
                    interior[dim] = interior[dim][0], min(interior[dim][1], lo)
    return sorted({boxes[number][0] for number in thick})

"""One stored block for a stencil that is reduced.

XLA:CPU hands a reduction, with the arithmetic before it, to a library that takes a copy of each
shifted read. So the stencil is finished first. In `v = step(u); abs(v - u).max()`, what is stored
is `v`, which is wanted anyway. In `(step(u) ** 2).sum()`, it is the square.
"""

from collections.abc import Iterator, Mapping, Sequence

from shardwright.geometry.boxes import identity, volume
from shardwright.passes.partition.plan.expand import kept
from shardwright.passes.partition.plan.program import (
    Compute,
    Launch,
    LocalOp,
    Select,
    View,
    in_order,
)

_Readers = Mapping[LocalOp, Sequence[LocalOp]]


def store_reduced_stencils(order: Sequence[LocalOp], least: int) -> list[LocalOp]:
    """For blocks of at `least` so many elements. It changes the program, and returns its order."""
    reduced = list(_reduced_blocks(order, least))
    readers: dict[LocalOp, list[LocalOp]] = {}
    for node in order if reduced else ():
        for operand in dict.fromkeys(node.operands):
            readers.setdefault(operand, []).append(node)
    wanted = {node for each in reduced for node in (each, *_first_shared(each, readers))}
    with_boundary = set[LocalOp]()
    for node in order if wanted else ():
        is_joined = isinstance(node, Select) and len(node.parts) > 1
        inherits = _is_fused(node) and not with_boundary.isdisjoint(node.operands)
        if node in wanted and inherits:
            stored = kept(node)
            for reader in readers[node]:
                reader.operands = [stored if x is node else x for x in reader.operands]
        elif is_joined or inherits:
            with_boundary.add(node)
    return in_order([order[-1]]) if wanted else list(order)


def _is_fused(node: LocalOp) -> bool:
    return isinstance(node, Compute | Select | View)


def _reduced_blocks(order: Sequence[LocalOp], least: int) -> Iterator[LocalOp]:
    for node in order:
        if isinstance(node, Launch):
            for given, x, box in zip(node.kernel.operands, node.operands, node.boxes, strict=True):
                if given.need.reduction and volume(box) >= least:
                    yield x


def _first_shared(root: LocalOp, readers: _Readers) -> Iterator[LocalOp]:
    """The nodes with several readers that `root` reads element for element, and is nearest to."""
    pending = [root]
    while pending:
        if len(readers[node := pending.pop()]) > 1:
            yield node
        elif _is_fused(node):
            same = identity(len(node.axis_groups))
            pairs = zip(node.operands, node.reads, strict=True)
            pending += dict.fromkeys(x for x, indices in pairs if indices == same)

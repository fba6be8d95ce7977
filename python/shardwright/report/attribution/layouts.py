"""The layout of an array before and after a collective that reshards it."""

from collections.abc import Iterator
from itertools import product

from shardwright.ir.sharding import Axes
from shardwright.report.attribution.blame import Culprit, Search, moved_sizes
from shardwright.report.attribution.flow import DataflowGraph, Slot, is_wiring
from shardwright.report.attribution.sites import Site, Tensor
from shardwright.xla.hlo import Instruction

_REARRANGING = frozenset({"bitcast", "concatenate", "pad", "reshape", "slice", "transpose"})
_STATES_A_LAYOUT = frozenset({"reshard", "sharding_constraint"})
_MOST_LAYOUTS = 256

Change = tuple[Tensor, Tensor]


def layout_change(
    collective: Instruction,
    axes: Axes,
    culprit: Culprit,
    site: Site | None,
    flow: DataflowGraph,
) -> Change | None:
    """None if it is no reshard, or if the array that it moves is not known."""
    if site is None:
        return None
    tensors = list(dict.fromkeys((*site.operands, *site.results)))
    if culprit.gathers:
        names = {axis.name for axis in axes}
        before, after = moved_sizes(culprit.gathers)
        gathered = (tensor for tensor in tensors if before == tensor.local_size < tensor.size)
        changes = ((old, new) for old in gathered for new in _coarser(old))
        crossed = [(old, new) for old, new in changes if names.isdisjoint(new.axis_names)]
        return min(crossed, key=lambda pair: abs(pair[1].local_size - after), default=None)
    if culprit.label.primitive in _STATES_A_LAYOUT and len(tensors) == 2:
        return tensors[0], tensors[1]
    if site.is_elementwise and collective.opcode.startswith("collective-permute"):
        [end], (sent, _) = site.results, moved_sizes(((collective, 0),))
        others = (x for x in site.operands if x.axis_names and x.dims != end.dims)
        return next(((x, end) for x in others if x.local_size == sent == end.local_size), None)
    if collective.opcode.startswith("all-to-all"):
        blocks = [_blocks(search, (collective, 0)) for search in (flow.upstream, flow.downstream)]
        return next(_transpositions(tensors, axes, *blocks), None)
    return None


def _coarser(tensor: Tensor) -> Iterator[Tensor]:
    """Each layout that keeps some of the axes where they are."""
    axes = [axis for dim in tensor.dims for axis in dim]
    for keeps in product((False, True), repeat=len(axes)):
        kept = {axis for axis, keep in zip(axes, keeps, strict=True) if keep}
        yield tensor.split_by(tuple(a for a in dim if a in kept) for dim in tensor.dims)


def _blocks(search: Search, start: Slot) -> list[tuple[int, ...]]:
    """The shapes that the data has on one side of a collective, nearest first."""

    def rearranges(instruction: Instruction) -> bool:
        return is_wiring(instruction) or instruction.opcode in _REARRANGING

    return [owner.arrays[index].dims for owner, index in search(start, rearranges)]


def _transpositions(
    tensors: list[Tensor],
    axes: Axes,
    upstream: list[tuple[int, ...]],
    downstream: list[tuple[int, ...]],
) -> Iterator[Change]:
    """Pairs of layouts that have the blocks seen on each side, and differ only in `axes`.

    HLO names no layouts. But for `f32[64,64]` on x=8, blocks of 8 by 64 can only be `f32[64@x,64]`.
    """
    for tensor in tensors:
        layouts = list(_rearranged(tensor, axes))
        sides = [
            [each for block in dict.fromkeys(blocks) for each in layouts if each.block == block]
            for blocks in (upstream, downstream)
        ]
        # Where XLA has transposed the block on one side, the stated layout is the likely one.
        for old, new in product(sides[0] or [tensor], sides[1] or [tensor]):
            if _moved(old, new) == {axis.name for axis in axes}:
                yield old, new


def _rearranged(tensor: Tensor, crossed: Axes) -> Iterator[Tensor]:
    """Its own layout, then each other one over its axes and those `crossed`."""
    axes = [axis for dim in tensor.dims for axis in dim]
    axes += [axis for axis in crossed if axis.name not in tensor.axis_names]
    dims = range(len(tensor.shape))
    yield tensor
    if len(dims) ** len(axes) <= _MOST_LAYOUTS:
        for homes in product(dims, repeat=len(axes)):
            pairs = list(zip(axes, homes, strict=True))
            # An axis that is not crossed stays the major one.
            pairs.sort(key=lambda p: crossed.index(p[0]) if p[0] in crossed else -1)
            yield tensor.split_by(tuple(a for a, home in pairs if home == dim) for dim in dims)


def _moved(old: Tensor, new: Tensor) -> set[str]:
    pairs = zip(old.dims, new.dims, strict=True)
    return {axis.name for before, after in pairs for axis in set(before) ^ set(after)}


def splitting_axes(
    kind: str, axes: tuple[str, ...], change: Change | None, site: Site | None, mesh: set[str]
) -> tuple[str, ...]:
    """The mesh axes that split what a collective delivers, which shrinks as they grow."""
    if change is not None:
        return tuple(sorted(change[1].axis_names))
    tensors = site.results if site and kind == "all-reduce" else site.operands if site else ()
    largest = max(tensors, key=lambda tensor: tensor.size, default=None)
    held = mesh if largest is None else largest.axis_names
    scatters = kind in ("all-to-all", "ragged-all-to-all", "reduce-scatter")
    return tuple(sorted(held | set(axes) if scatters else held - set(axes)))

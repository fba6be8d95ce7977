"""Where a vector's fields begin, if no flattened arrays are joined to show it.

A right-hand side reads `q, p = y[:n], y[n:]` and returns `concatenate([p, roll(q, 1)])`. That joins
three parts, with borders at `n` and `n + 1`. Reading `p` crosses the second, so only `n` counts.
"""

import functools
import itertools
from collections.abc import Iterator

from shardwright.analysis.spectra import Source, nearest_transform, transformed_dims
from shardwright.errors import require
from shardwright.ir.mlir import Op
from shardwright.ir.ops import int_attr, producer
from shardwright.ir.strided_boxes import slice_window
from shardwright.ir.types import rank, shape
from shardwright.ops.movement import resized_dims
from shardwright.ops.run_time_window import literal_starts
from shardwright.passes.unflatten.flow import WHILE, Flow, Link, is_held
from shardwright.passes.unflatten.leaf_links import CONCATENATE, RESHAPE, UPDATE, leaf_link
from shardwright.passes.unflatten.pieces import Cuts, Pieces
from shardwright.rewrite.rewriter import Rewriter

_SHORTEST, _LONGEST = 1 / 32, 3 / 4
"""Of a field, as a share of its vector. Others are edges and shifts, which need only a halo."""
_FEWEST = 16
"""Elements. Shorter vectors are mostly the indices of a gather."""


def written_dim(op: Op) -> int:
    """The dimension along which a concatenation, an update or a reshape joins its parts."""
    if op.name == CONCATENATE:
        return int_attr(op, "dimension")
    shorter = resized_dims(shape(op.operands[1]), shape(op.result)) if op.name == UPDATE else ()
    return next(iter(shorter), 0)


def may_join_fields(op: Op, dim: int) -> bool:
    """Whether `op` joins long parts. This needs no shardings, and rules out most operations."""
    if not rank(op.result) or (length := shape(op.result)[dim]) < _FEWEST:
        return False
    if op.name == RESHAPE:
        stack = producer(op.operands[0], CONCATENATE) if rank(op.result) == 1 else None
        return stack is not None and int_attr(stack, "dimension") == 0
    longest = max(shape(x)[dim] for x in (op.operands[1:2] if op.name == UPDATE else op.operands))
    return _SHORTEST * length <= longest <= _LONGEST * length


def cuts_from_use(rw: Rewriter, op: Op, dim: int) -> Cuts:
    """The borders at which the array that `op` makes is written, and that no access crosses."""
    known, state = rw.memo(cuts_from_use), (dim, rw.run.revision, rw.run.statistics.total())
    if (found := known.get(op.result)) is None or found[0] != state:
        whole = Cuts(dim, (shape(op.result)[dim],))
        require(not is_held(rw, op.result, whole), "the joined dimension is not sharded")
        link = functools.partial(leaf_link, rw, Pieces(rw))
        first = require(link(op, len(op.operands), whole), "it writes at a run-time position")
        flow = Flow(rw, first, link, exact=False)
        # Fused weights and batches have passes of their own.
        carried = (x for each in flow.links if each.op.name == WHILE for x in each.defines)
        is_carried = shape(op.result) in map(shape, carried) and not _joins_modes(op, dim)
        is_state = rank(op.result) == 1 or is_carried
        found = state, _cuts(flow, whole) if is_state else whole
        known.update((x, found) for x, mark in flow.held.items() if mark == whole)
    cuts: Cuts = found[1]
    require(len(cuts.sizes) > 1, "it is no state that is read field by field")
    return cuts


def _joins_modes(op: Op, dim: int) -> bool:
    """Whether the parts are cut from one transform, which `sw-spectra` does for free."""
    if (found := nearest_transform(Source(op.result, (dim,)), around=True)) is None:
        return False
    fft, [along] = found
    return along in transformed_dims(fft) and shape(fft.result)[along] >= shape(op.result)[dim]


def _cuts(flow: Flow[Cuts], whole: Cuts) -> Cuts:
    [length] = whole.sizes
    read, written, is_cut_flat = list[range](), list[range](), False
    for link in flow.links:
        [mark, *_] = (*link.defines.values(), *link.reads.values())
        row = length // mark.sizes[0]
        spans = [range(each[0] * row, (each[-1] + 1) * row) for each in _spans(link, mark) if each]
        (written if link.defines else read).extend(spans)
        is_cut_flat |= bool(spans) and row == 1
    # A vector that is only ever cut as a stack is better kept as that stack, by `sw-unflatten`.
    proposed = {end for span in written for end in (span.start, span.stop)} if is_cut_flat else ()
    spans = list({*read, *written})
    borders = {at for at in proposed if not any(span.start < at < span.stop for span in spans)}
    ends = sorted({0, *borders, length})
    return Cuts(whole.dim, tuple(stop - start for start, stop in itertools.pairwise(ends)))


def _spans(link: Link[Cuts], mark: Cuts) -> Iterator[range]:
    """The parts of the marked dimension that an operation reads or writes on their own."""
    op, dim = link.op, mark.dim
    if op.name == "stablehlo.slice" and not link.defines:
        yield slice_window(op)[dim]
    elif op.name == CONCATENATE and int_attr(op, "dimension") == dim:
        yield from Cuts(dim, tuple(shape(x)[dim] for x in op.operands)).spans
    elif op.name == UPDATE and (op, 1) not in link.reads and (starts := literal_starts(op)):
        yield range(starts[dim], starts[dim] + shape(op.operands[1])[dim])

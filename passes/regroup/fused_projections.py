"""Fused projections, such as QKV and SwiGLU, whose columns are sharded, and joined batches."""

import itertools
from fractions import Fraction

from shardwright.errors import require
from shardwright.ir.mlir import Op, Value, ir
from shardwright.ir.ops import CONSTRAINTS, ELEMENTWISE, producer, users
from shardwright.ir.sharding import Sharding, replicated, shard_count
from shardwright.ir.types import rank, shape, size_in_bytes
from shardwright.ops.choices import block_bytes
from shardwright.passes.regroup.fused_dimension import FusedDimension, Link, Step
from shardwright.passes.regroup.fused_parts import (
    CONCATENATE,
    PAD,
    RESHAPE,
    SLICE,
    Interleaving,
    joins_batches,
    seam_of,
    splits_evenly,
)
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.rewrite.sharded import require_sharded
from shardwright.spmd.repeats import Repeats

_SEAMS = (SLICE, CONCATENATE, PAD, RESHAPE)
_BETWEEN = ELEMENTWISE | {*CONSTRAINTS, RESHAPE}
_PRODUCTS = ("stablehlo.dot_general", "stablehlo.convolution")
_NEARBY = 8
_STOCK_COPIES = 2
"""XLA sends each element of a part at least twice, in padded permutes or there and back."""


@pattern("interleave_fused", _SEAMS, group="sw-projections", needs=_PRODUCTS)
def interleave_fused(op: Op, rw: Rewriter) -> None:
    """Give each device its columns of every matrix in a fused weight, so that splits are local.

    The products keep their shapes and shardings. Where the weight is larger than the result, as
    in decoding, the result is dealt out instead, with each element sent once. Batches that
    are concatenated for one pass through a network are interleaved in the same way.

    Before: `split(x @ w, 3, -1)`, which moves the activations

    After: `split(x @ interleave(w), 3, -1)` on each device's block
    """
    _interleave(op, rw, exact=True)


@pattern(
    "interleave_fused_sums", _SEAMS, group="sw-projections", exact=False, benefit=2, needs=_PRODUCTS
)
def interleave_fused_sums(op: Op, rw: Rewriter) -> None:
    """Also interleave a fused dimension that is summed over, as it is in a backward pass.

    Before: `concatenate([dq, dk, dv], -1) @ w.T`, which moves the activations twice

    After: a concatenation of each device's blocks, times `interleave(w).T`
    """
    _interleave(op, rw, exact=False)


def _interleave(op: Op, rw: Rewriter, exact: bool) -> None:
    fused = op.result if op.name in (CONCATENATE, PAD) else op.operands[0]
    is_near = _is_near_product(fused, fused == op.result)
    is_near = is_near or (op.name == RESHAPE and _is_near_product(op.result, True))
    require(is_near or joins_batches(op), "it is not next to a product")
    root = require(seam_of(op), "it is no split or join of one dimension")
    is_split = op.name != SLICE or sum(user.name == SLICE for user in users(fused)) > 1
    require(is_split, "it is no split or join of one dimension")
    first = require_sharded(rw, op, root.fused, what="fused array")
    axes = require(first.dims[root.dim] or None, "the fused dimension is not sharded")
    require(splits_evenly(root, shard_count(axes)), "the devices do not divide its parts")

    def sharding(value: Value) -> Sharding:
        found = rw.sharding(value) or replicated(first.mesh, rank(value))
        require(found.mesh == first.mesh and not found.unreduced, "it meets partial sums or meshes")
        return found

    devices, repeats = shard_count(axes), Repeats(rw.run.machine)
    dimension = FusedDimension(root, devices, exact)
    require(not dimension.is_tangled, "an array has the fused dimension twice")
    seams = dimension.seams
    is_frozen = any(rw.run.is_frozen(seam.op) for seam in seams.values())
    require(not is_frozen, "the audit found that XLA does better with it")
    ends = {end for seam in seams.values() for share in seam.shares for end in share}
    order = Interleaving(tuple(itertools.pairwise(sorted({Fraction(0), Fraction(1), *ends}))), axes)

    def cost(value: Value) -> int:
        """Reordering a dimension that each device holds whole only copies."""
        size = block_bytes(value, sharding(value)) * repeats.of_value(value)
        return size if sharding(value).dims[dimension.links[value].dim] else size // 16

    gains = {
        step: int(_STOCK_COPIES * cost(seam.fused) * sum(b - a for a, b in seam.shares))
        for step, seam in seams.items()
        if set(seam.shares) <= set(order.shares) and sharding(seam.fused).dims[seam.dim] == axes
        if order.fits(shape(seam.fused)[seam.dim])
    }
    require(Step(op) in gains, "its parts overlap others")
    coarse = {step for step, grain in dimension.grains.items() if not order.fits(grain)}
    inside = dimension.interleaved(gains, (seams.keys() - gains.keys()) | coarse, cost)
    require(Step(op) in inside, "dealing out the parts would send no less")

    edits = []
    for value, link in dimension.links.items():
        if others := _uses_in_other_order(link, inside):
            rw.move_to_definition(value)
            made = order.reorder(rw, value, link.dim, sharding(value), undo=link.maker in inside)
            edits += [(user, index, made) for user, index in others]
    for user, index, made in edits:
        user.operands[index] = made
        rw.modified(user)
    for step in (step for step in gains if step in inside):
        rw.point = ir.InsertionPoint(step.op)
        rw.replace(step.op, order.rebuild(rw, require(seam_of(step.op), "it has changed")))


def _uses_in_other_order(link: Link, inside: set[Step]) -> list[tuple[Op, int]]:
    return [(op, i) for op, i, step in link.uses if (step in inside) != (link.maker in inside)]


def _is_near_product(start: Value, onwards: bool) -> bool:
    """Whether a few elementwise operations lead from `start` to a product, or back to one."""
    pending = [start]
    for value in itertools.islice(pending, _NEARBY):
        for op in users(value) if onwards else filter(None, [producer(value)]):
            if op.name in _PRODUCTS:
                return bool(size_in_bytes(start))
            if op.name in _BETWEEN:
                pending += op.results if onwards else op.operands
    return False

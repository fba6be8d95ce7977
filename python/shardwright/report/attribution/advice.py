"""The one reason that a collective is still there, and what the user can do about it."""

from dataclasses import dataclass

from shardwright.ir.sharding import shard_count
from shardwright.report.attribution.blame import Culprit
from shardwright.report.attribution.causes import is_partial_result
from shardwright.report.attribution.declined import NOTHING_LESS
from shardwright.report.attribution.layouts import Change
from shardwright.report.attribution.sites import Site
from shardwright.report.subjects import Subject
from shardwright.spmd.cost import Transfer

_REWRITE = "use shardwright.jit; shardwright.compare shows what that gains"
_ELSEWHERE = "if you can, shard the array along a dimension that this operation does not work along"
_BY_HAND = "call it inside shard_map, so that each device works on its own block"
_FINITE = 'use pipeline="finite", if the data holds no NaN and no infinity'
_AUTO = "wrap this step in shardwright.auto, with an out_sharding that keeps the result split"
_EVEN = "pad it to a multiple of its number of shards, or use it inside the function"
_NOT_INDEXED = "shard the array along a dimension that is not indexed, or replicate it"
_BOUND = "if each index stays near its own position, state that with jnp.clip"
_PRODUCTS = ("dot_general", "conv_general_dilated")
_FOR_GATHERS = {
    "custom_call": _BY_HAND,
    "custom_partitioning": "give the call a sharding rule that covers this layout",
    "dynamic_slice": _ELSEWHERE,
    "dynamic_update_slice": _ELSEWHERE,
    "ffi_call": _BY_HAND,
    "pallas_call": _BY_HAND,
    "reshape": "keep the sharded dimension apart, or make it the first of those that are merged",
    "shard_map": "make in_specs match how the argument is sharded",
}
_NEEDS_WHOLE_DIMENSIONS = frozenset(
    """cholesky eig eigh fft lu qr reduce_window sort svd top_k triangular_solve
    tridiagonal_solve""".split()
)


@dataclass(frozen=True)
class Advice:
    reason: str | None = None
    remedy: str | None = None


def advice_on(
    sent: Transfer,
    culprit: Culprit,
    site: Site | None,
    change: Change | None,
    refusal: str | None,
    subject: Subject,
) -> Advice:
    """`refusal` is the most telling reason that a pass gave, if any did."""
    if asked := _asked_for(culprit, change):
        return asked
    if site and site.is_elementwise and site.has_clashing_operands and not culprit.is_ours:
        return Advice("its operands are sharded in different ways", "if you can, shard them alike")
    if site and site.is_elementwise and change and change[1].dims == site.results[0].dims:
        later = (
            "look for a sharding constraint, out_shardings or an operation on whole arrays that "
            "follows this line"
        )
        return Advice(
            f"a later step wants this result as {site.results[0].text}",
            f"if it is returned, {_EVEN}; otherwise {later}" if _unevenness(change) else later,
        )
    if culprit.is_ours:
        return Advice("it is part of shardwright's plan, in place of what XLA would send")
    if site and not culprit.label.in_gradient and _is_replicated_by_type(site, sent):
        return Advice(f"on Explicit axes, JAX types its result as {site.results[0].text}", _AUTO)
    is_band = refusal is not None and 'pipeline="finite"' in refusal
    is_final = refusal is None or refusal.endswith(NOTHING_LESS) or culprit.label.is_indexing
    is_avoidable = is_band or (culprit.label.in_loop and not is_final)
    if is_partial_result(sent.kind, culprit, site) and not is_avoidable:
        return Advice("the result depends on the data of every device in the group")
    remedy = _FINITE if is_band else _remedy(culprit, site, refusal)
    if subject.dropped:
        return Advice("the audit dropped the rewrite", remedy)
    if subject.module is None:  # a compiled program does not say whether it was rewritten
        return Advice(None, remedy)
    if subject.run is None:
        return Advice("the program is not rewritten", _REWRITE)
    if is_final and culprit.label.primitive in _PRODUCTS and site and site.has_clashing_operands:
        return Advice("its operands share a mesh axis, so one of them has to move")
    if refusal and "would reorder" in refusal and subject.pipeline == "exact":
        remedy = 'use pipeline="default", which may reorder floating-point sums'
    elif refusal and "number of trips is unknown" in refusal:
        remedy = "give the loop a fixed number of trips, as lax.scan has"
    return Advice(refusal or "no rewrite applies to this operation", remedy)


def _asked_for(culprit: Culprit, change: Change | None) -> Advice | None:
    """Where the program itself calls for the collective, so that no rewrite can remove it."""
    label = culprit.label
    if culprit.is_result and change and (uneven := _unevenness(change)):
        return Advice(f"JAX returns only arrays that are split evenly, and {uneven}", _EVEN)
    if culprit.is_result:
        computed = f", which is {change[0].text}" if change else ""
        return Advice(
            "the result is computed in another layout than it is returned in",
            f"give out_shardings the layout that it is computed in{computed}",
        )
    if label.is_collective:
        return Advice("the program asks for it")
    if label.primitive in ("sharding_constraint", "reshard"):
        return Advice(
            "the program asks for this layout",
            "remove the constraint, or ask for the layout that the array already has; if this is "
            "a result on Explicit axes, say so in out_shardings",
        )
    if label.is_callback:
        return Advice(
            "a callback runs on one device", f"pass it a summary of the array, or {_BY_HAND}"
        )
    if culprit.is_vote:
        return Advice("the loop's test depends on the data of several devices")
    return None


def _is_replicated_by_type(site: Site, sent: Transfer) -> bool:
    """Not so for weights that are gathered for a split product, or for a result that is smaller."""
    if not site.is_typed or not site.results[0].axis_names.isdisjoint(sent.axes):
        return False
    return site.results[0].size > max((x.size for x in site.operands if x.axis_names), default=0)


def _unevenness(change: Change) -> str | None:
    """Names a dimension that loses its axes, and that they do not divide."""
    before, after = change
    for extent, old, new in zip(before.shape, before.dims, after.dims, strict=True):
        if old != new and extent % (shards := shard_count(old)):
            return f"{shards} devices do not divide {extent:,}"
    return None


def _remedy(culprit: Culprit, site: Site | None, refusal: str | None) -> str | None:
    primitive = culprit.label.primitive.partition("-")[0]
    if primitive in _NEEDS_WHOLE_DIMENSIONS:
        return _ELSEWHERE
    if site and site.indexing and site.indexing.is_across_shards:
        may_be_near = site.indexing.has_positions and refusal and "run time" in refusal
        return (
            f"{_BOUND}; otherwise {_NOT_INDEXED}" if may_be_near else f"if you can, {_NOT_INDEXED}"
        )
    return _FOR_GATHERS.get(primitive) if culprit.gathers else None

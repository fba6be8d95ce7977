"""The cumulative sums of programs for GPUs."""

from shardwright.errors import require
from shardwright.ir.chlo import SCAN, plain_name
from shardwright.ir.mlir import Op
from shardwright.ir.ops import body, is_used, operations
from shardwright.ir.types import element_type, shape
from shardwright.ops.scan import Scan, build_scan
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.monoid import SUM


@pattern("scan_to_window", (SCAN, "stablehlo.composite"), group="sw-normalize")
def scan_to_window(op: Op, rw: Rewriter) -> None:
    """Spell a cumulative sum as JAX does for CPUs and TPUs, which is what the other passes know.

    The presets turn it back at their end, so that a GPU still uses its own kernel.

    Before: `cumsum(x)`, as a `chlo.scan`

    After: `cumsum(x)`, as a `reduce_window`
    """
    require(plain_name(op) == SCAN and len(op.regions) > 0, "it is no scan")
    stated = op.attributes if op.name == SCAN else op.attributes["composite_attributes"]
    require(len(op.operands) == len(op.results) == 2 and _only_adds(op), "it is no plain sum")
    is_associative = "is_associative" in stated and stated["is_associative"].value
    require(is_associative, "its order is fixed")
    (x, start), (sums, total) = op.operands, op.results
    require(SUM.is_identity(start), "it does not start from zero")
    require(not is_used(total) and "sdy.sharding" not in op.attributes, "its total is needed")
    require(x.type == sums.type and all(shape(x)), "it has no elements, or takes only some")
    is_backward = "is_reverse" in stated and stated["is_reverse"].value
    scan, zero = Scan(stated["dimension"].value, is_backward), SUM.constant(rw, element_type(x))
    rw.replace_uses(sums, build_scan(rw, lambda a, b: SUM.combine(rw, a, b), x, zero, scan))
    rw.erase(op)


def _only_adds(op: Op) -> bool:
    *steps, end = operations(body(op))
    if [step.name for step in steps] != [SUM.op_name]:
        return False
    adds_both = set(steps[0].operands) == set(body(op).arguments)
    return adds_both and list(end.operands) == [steps[0].result] * 2

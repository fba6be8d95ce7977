"""Operations that return an operand unchanged."""

from collections.abc import Callable

from shardwright.errors import require
from shardwright.ir.mlir import Op
from shardwright.ir.ops import ints_attr
from shardwright.ir.types import shape
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.split_reductions import monoid_of_reduction


def _identity(
    name: str,
    root: str,
    example: str,
    test: Callable[[Op], bool] = lambda op: True,
    operand: int = 0,
) -> None:
    """Drop a `root` that passes `test` and has the type of its operand."""
    doc = f"Drop a `{root}` that changes nothing.\n\nBefore: `{example}`\n\nAfter: `x`"

    @pattern(name, f"stablehlo.{root}", group="sw-normalize", benefit=4, doc=doc, tidies=True)
    def drop(op: Op, rw: Rewriter) -> None:
        x = op.operands[operand]
        require(x.type == op.results[0].type and test(op), "it changes its operand")
        rw.replace(op, x)


def _keeps_order(attribute: str) -> Callable[[Op], bool]:
    return lambda op: list(ints_attr(op, attribute)) == sorted(ints_attr(op, attribute))


def _pads_nothing(op: Op) -> bool:
    return not any(ints_attr(op, "edge_padding_low") + ints_attr(op, "edge_padding_high"))


def _reverses_nothing(op: Op) -> bool:
    return all(shape(op.result)[dim] <= 1 for dim in ints_attr(op, "dimensions"))


def _reduces_nothing(op: Op) -> bool:
    monoid = monoid_of_reduction(op)
    return monoid is not None and monoid.is_identity(op.operands[1])


_identity("noop_slice", "slice", "x[:]")
_identity("noop_reshape", "reshape", "x.reshape(x.shape)")
_identity("noop_convert", "convert", "x.astype(x.dtype)")
_identity("noop_pad", "pad", "pad(x, 0)", _pads_nothing)
_identity("noop_reverse", "reverse", "flip(x, ())", _reverses_nothing)
_identity("noop_reduce", "reduce", "x.sum(())", _reduces_nothing)
_identity("noop_transpose", "transpose", "x.transpose(0, 1)", _keeps_order("permutation"))
_identity(
    "noop_broadcast",
    "broadcast_in_dim",
    "broadcast_to(x, x.shape)",
    _keeps_order("broadcast_dimensions"),
)
_identity(
    "dynamic_update_slice_elim",
    "dynamic_update_slice",
    "dynamic_update_slice(empty_like(x), x, [i])",
    operand=1,
)

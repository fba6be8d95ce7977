"""A reduction of one element, from an initial value that is not neutral."""

from shardwright.errors import require
from shardwright.ir.mlir import Op
from shardwright.ir.ops import body, ints_attr
from shardwright.ir.types import element_type, shape
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.monoid import monoid_of


@pattern("reduce_lone_element", "stablehlo.reduce", group="sw-normalize", benefit=4)
def reduce_lone_element(op: Op, rw: Rewriter) -> None:
    """Take a reduction of one element for a reshape, as XLA does on one device.

    Where the dimension is sharded, XLA applies the initial value instead. A rewrite that changes
    the sharding would then change the answer.

    Before: `lax.reduce(x[:1], 50, lax.max, [0])`

    After: `x[0]`
    """
    x, dims = op.operands[0], ints_attr(op, "dimensions")
    require(bool(dims) and all(shape(x)[dim] == 1 for dim in dims), "it reduces no lone element")
    monoid = require(monoid_of(body(op)), "its combiner is not a known one")
    require(not monoid.is_identity(op.operands[1]), "its initial value is neutral")
    rw.replace(op, rw.convert(rw.reshape(x, shape(op.result)), element_type(op.result)))

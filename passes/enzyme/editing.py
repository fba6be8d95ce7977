"""What the patterns of this group share when they move and replace operations."""

from collections.abc import Hashable, Sequence

from shardwright.ir.mlir import Attribute, Op, Value, sdy
from shardwright.ir.ops import ancestors, is_used, producer
from shardwright.ir.sharding import annotated_sharding
from shardwright.rewrite.rewriter import Rewriter


def reference(summary: str, before: str, after: str) -> str:
    """The reference entry of a pattern that is derived from the table."""
    return f"{summary}\n\nBefore: {before}\n\nAfter: {after}"


def dominates(first: Op, second: Op) -> bool:
    """Whether `second` may use the results of `first`."""
    *nested, _ = second, *ancestors(second)  # asking the outermost for its block would crash
    beside = next((op for op in nested if op.block == first.block), None)
    return beside is not None and bool(first.is_before_in_block(beside))


def earliest(ops: Sequence[Op]) -> Op:
    """The first of some operations of one block."""
    first = ops[0]
    for op in ops[1:]:
        first = op if op.is_before_in_block(first) else first
    return first


def contents(value: Value) -> Hashable:
    """A key that is equal for one value, and for copies of one constant."""
    constant = producer(value, "stablehlo.constant", "sdy.constant")
    key: Hashable = value if constant is None else str(constant.attributes["value"])
    return key


def state_shardings(op: Op, shardings: Sequence[Attribute]) -> None:
    op.attributes["sdy.sharding"] = sdy.TensorShardingPerValueAttr.get(list(shardings))


def replace_results(rw: Rewriter, op: Op, values: Sequence[Value | None]) -> None:
    """Replace `op`, handing the sharding of each result to its replacement. None is for unused.

    A value that was there before keeps its own sharding, and is constrained if that differs.
    """
    for old, new in zip(op.results, values, strict=True):
        if new is None or not is_used(old):
            continue
        sharding, present, heir = annotated_sharding(old), annotated_sharding(new), producer(new)
        if sharding is not None and (present is None or present != sharding):
            if heir is not None and heir in rw.built and len(heir.results) == 1:
                state_shardings(heir, [sharding])
            else:
                new = rw.constrain_to(new, sharding)
        rw.replace_uses(old, new)
    rw.erase(op)

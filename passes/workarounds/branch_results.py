"""A conditional whose branches end in differently sharded regions."""

from shardwright.errors import require
from shardwright.ir.mlir import Attribute, Op, Value
from shardwright.ir.ops import body, has_attr, producer, terminator
from shardwright.ir.sharding import annotated_sharding, stated_sharding
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.xla.known_bugs import SHIELD_BRANCHES


@pattern(SHIELD_BRANCHES, ("stablehlo.case", "stablehlo.if"), group="sw-collectives")
def shield_branch_results(op: Op, rw: Rewriter) -> None:
    """Put a barrier after branches that state different shardings for their only result.

    XLA verifies that the shardings of such results agree before it has reconciled them, and
    refuses the program. A region that another pass made of one branch can cause this, and so can
    a sharding that it pinned on the last operation of a branch.

    Before: `cond(p, lambda: shard_map(f, out_specs=P("x"))(a), lambda: shard_map(g, ...)(a))`

    After: the same, with an `optimization_barrier` after the second `shard_map`
    """
    require(len(op.results) == 1, "it does not have exactly one result")
    ends = [terminator(body(op, index)) for index in range(len(op.regions))]
    movable = [end for end in ends if not _is_placed(end.operands[0])]
    stated = [(end, s) for end in movable if (s := _sharding(end.operands[0])) is not None]
    is_placed = len(movable) < len(ends)
    differing = [end for end, sharding in stated if is_placed or sharding != stated[0][1]]
    require(bool(differing), "its branches state no different shardings")
    for end in differing:
        rw.move_before(end)
        x = end.operands[0]
        end.operands[0] = rw.barrier(x)
    rw.modified(op)


def _is_placed(x: Value) -> bool:
    """A callback states one device, which is unlike any sharding on a mesh."""
    call = producer(x, "stablehlo.custom_call")
    return call is not None and has_attr(call, "sdy.sharding")


def _sharding(x: Value) -> Attribute | None:
    stated = stated_sharding(x)
    return annotated_sharding(x) if stated is None else stated

"""Keeping a sharding that an operation states from reaching the maker of its operand.

XLA folds `1 * x` or `x.T.T`, and gives the sharding that it states to the maker of `x`. That is
wrong for the maker's other results, and for a manual region, whose blocks have their shape. An open
constraint in between takes the sharding instead.
"""

import math
from collections.abc import Iterable

from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Module, Op, Value
from shardwright.ir.ops import CONTROL_FLOW, ELEMENTWISE, producer, users
from shardwright.ir.sharding import (
    Mesh,
    Sharding,
    read_meshes,
    read_sharding,
    read_shardings,
    replicated,
    stated_sharding,
)
from shardwright.ir.types import rank, shape
from shardwright.rewrite.run import Run

_MAY_FOLD = ELEMENTWISE | {
    f"stablehlo.{name}"
    for name in """broadcast_in_dim concatenate dynamic_slice dynamic_update_slice pad reshape
    reverse slice transpose""".split()
}
_LONGEST_FOLD = 8


def shield_from_folds(ops: Iterable[Op], module: Module) -> bool:
    """Says whether anything changed."""
    meshes = read_meshes(module)
    stating = [op for op in ops if "sdy.sharding" in op.attributes and _may_fold(op)]
    pending = [(op, read_shardings(op.attributes["sdy.sharding"], meshes)[0], 0) for op in stating]
    builder, seen, changed = Builder(), {entry[:2] for entry in pending}, False
    for op, stated, depth in pending:
        for index, x in enumerate(op.operands):
            if not shape(x) or (maker := producer(x)) is None:
                continue
            if _is_spoiled(x, maker, stated, meshes):
                builder.move_before(op)
                anything = replicated(stated.mesh, rank(x))
                op.operands[index], changed = builder.constrain(x, anything, closed=False), True
            elif depth + 1 < _LONGEST_FOLD and (maker, stated) not in seen and _may_fold(maker):
                seen.add((maker, stated))
                pending.append((maker, stated, depth + 1))
    return changed


def may_be_resharded_by_fold(run: Run, x: Value) -> bool:
    """Whether something that may fold to `x`, such as `x[:]` or `1 * x`, has another sharding."""
    shardings, alike = run.shardings(), [x]
    for _ in range(_LONGEST_FOLD):
        folding = dict.fromkeys(user for each in alike for user in users(each) if _may_fold(user))
        alike = [op.results[0] for op in folding if op.results[0].type == x.type]
        if any(shardings[each] != shardings[x] for each in alike):
            return True
    return False


def _may_fold(op: Op) -> bool:
    if op.name != "stablehlo.reduce":
        return op.name in _MAY_FOLD
    return math.prod(shape(op.operands[0])) == math.prod(shape(op.results[0]))


def _is_spoiled(x: Value, maker: Op, stated: Sharding, meshes: dict[str, Mesh]) -> bool:
    if len(maker.results) > 1 or maker.name in CONTROL_FLOW:
        return True
    is_manual = maker.name == "sdy.manual_computation"
    return is_manual and read_sharding(stated_sharding(x), meshes) != stated

"""Keeping a sharding that an operation states from reaching the maker of its operand.

XLA folds `1 * x` or `x.T.T`, and gives the sharding that it states to the maker of `x`. That is
wrong for the maker's other results, and for a manual region, whose blocks have their shape. An open
constraint in between takes the sharding instead.
"""

import math
from collections.abc import Iterable

from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Module, Op, Value
from shardwright.ir.ops import CONTROL_FLOW, ELEMENTWISE, producer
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


def _may_fold(op: Op) -> bool:
    if op.name != "stablehlo.reduce":
        return op.name in _MAY_FOLD
    return math.prod(shape(op.operands[0])) == math.prod(shape(op.results[0]))


def _is_spoiled(x: Value, maker: Op, stated: Sharding, meshes: dict[str, Mesh]) -> bool:
    if len(maker.results) > 1 or maker.name in CONTROL_FLOW:
        return True
    is_manual = maker.name == "sdy.manual_computation"
    return is_manual and read_sharding(stated_sharding(x), meshes) != stated

"""A scatter that writes every row once, as the gradient of a permutation does."""

import numpy as np

from shardwright.errors import require
from shardwright.geometry.row_tables import runs_of
from shardwright.ir.indexed_access import indexed_access, overwrites, take_along
from shardwright.ir.mlir import Op
from shardwright.ir.ops import body, combiner
from shardwright.ir.types import element_type, shape
from shardwright.ops.fixed_gather import known_rows, row_dim
from shardwright.rewrite.known_integers import integers
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.rewrite.sharded import require_sharded


@pattern("scatter_to_inverse_gather", "stablehlo.scatter", group="sw-normalize", benefit=3)
def scatter_to_inverse_gather(op: Op, rw: Rewriter) -> None:
    """Turn a scatter by a fixed permutation of a sharded dimension into a gather by its inverse.

    Before: `x.at[ORDER].add(y)`

    After: `x + y[argsort(ORDER)]`
    """
    require(len(op.results) == 1, "it has several results")
    access, (x, _, updates), block = indexed_access(op), op.operands, body(op)
    dim = row_dim(access)
    require(x.type == updates.type == op.result.type, "its updates are not of the array's type")
    adds = combiner(block) == "stablehlo.add"
    sets = len(block.operations) == 1 and overwrites(op)
    require(adds or sets, "it neither sets nor adds")
    require(element_type(block.arguments[0]) == element_type(x), "it adds in another type")
    rows = known_rows(access, integers(rw))
    inverse = np.argsort(rows)
    require(np.array_equal(rows[inverse], np.arange(shape(x)[dim])), "it is no permutation")
    require(len(runs_of(0, rows)) > 2, "it only rolls the rows")
    sharding = require_sharded(rw, op, updates, op.result, what="update")
    require(bool(sharding.dims[dim]), "the indexed dimension is not sharded")
    moved = take_along(rw, updates, rw.constant(inverse.astype(np.int32)), dim)
    rw.replace(op, rw.elementwise("add", x, moved) if adds else moved)

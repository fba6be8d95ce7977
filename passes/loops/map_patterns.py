"""The patterns for loops whose iterations are independent.

Each has a twin that may also reorder floating-point sums, tried only if it declines.
"""

from shardwright.ir.mlir import Op
from shardwright.passes.loops.maps import as_map
from shardwright.passes.loops.own_rows import loop_over_own_rows
from shardwright.passes.loops.rebatch import regroup
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter

_WHILE = "stablehlo.while"


@pattern("regroup_batches", _WHILE, group="sw-loops", benefit=5)
def regroup_batches(op: Op, rw: Rewriter) -> None:
    """Take each batch of a `lax.map`, and its remainder, from every device's own rows.

    Before: `concatenate([map(f, x[:1008].reshape(21, 48)), f(x[1008:])])`, with `x` gathered

    After: each device applies `f` to its own rows, at most 48 at a time
    """
    regroup(op, rw, exact=True)


@pattern("regroup_summed_batches", _WHILE, group="sw-loops", benefit=4, exact=False)
def regroup_summed_batches(op: Op, rw: Rewriter) -> None:
    """Do as `regroup_batches` where rows are also summed, as in the gradient of a `lax.map`.

    Before: `for batch in batches(x): total += f(batch).sum(0)`, with `x` gathered

    After: each device adds the terms of its own rows
    """
    regroup(op, rw, exact=False)


@pattern("map_own_rows", _WHILE, group="sw-loops", benefit=2)
def map_own_rows(op: Op, rw: Rewriter) -> None:
    """Let each device run the iterations whose rows it holds.

    Iterations that read windows near their own position get a halo.

    Before: `for i in range(n): y[i] = f(all_gather(x)[i])`

    After: `for i in range(n // devices): y_block[i] = f(x_block[i])`
    """
    loop_over_own_rows(as_map(op, windows=True), rw, exact=True)


@pattern("sum_own_rows", _WHILE, group="sw-loops", exact=False)
def sum_own_rows(op: Op, rw: Rewriter) -> None:
    """Do as `map_own_rows` where the iterations also add to floating-point totals.

    Before: `for i in range(n): total += f(all_gather(x)[i])`

    After: `for i in range(n // devices): part += f(x_block[i])`, then `total += all_reduce(part)`
    """
    loop_over_own_rows(as_map(op, windows=True), rw, exact=False)

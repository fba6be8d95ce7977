"""Keeping an update in place from reading what it has just written."""

from shardwright.ir.builder import Builder
from shardwright.ir.ops import producer, walk
from shardwright.ir.types import rank
from shardwright.rewrite.registry import NoOptions, module_pass
from shardwright.rewrite.run import Run
from shardwright.xla.known_bugs import SEPARATE_UPDATES

_BARRIER = "stablehlo.optimization_barrier"
_READS_NO_ARRAY = ("stablehlo.constant", "sdy.constant", "stablehlo.iota", _BARRIER)


@module_pass(SEPARATE_UPDATES)
def separate_updates(run: Run, options: NoOptions) -> None:
    """Compute the new values of each update before any is written.

    On CPUs, jaxlib 0.12.1 can fuse both into one loop over one buffer if a reshape follows, which
    gives wrong values. The audit runs this pass where it sees such a fusion.

    Before: `x.at[:, 1:].set(2 * x[:, :-1])[:, None]`

    After: `x.at[:, 1:].set(optimization_barrier(2 * x[:, :-1]))[:, None]`
    """
    builder = Builder()
    for op in walk(run.module.operation):
        if op.name == "stablehlo.dynamic_update_slice":
            updates = range(1, 2)
        elif op.name == "stablehlo.scatter":
            updates = range(len(op.results) + 1, len(op.operands))
        else:
            continue
        for index in updates:
            x = op.operands[index]
            if rank(x) and (source := producer(x)) and source.name not in _READS_NO_ARRAY:
                builder.move_before(op)
                op.operands[index] = builder.barrier(x)
                run.statistics[SEPARATE_UPDATES] += 1
                run.changed()

"""Gathers and scatters over a batch of one, which is what a device often holds of a larger batch.

XLA:CPU makes each batching dimension one more column of the indices, and computes and stores that
column even if it is all zeros. As a plain dimension that no index points into, it costs nothing.
"""

from dataclasses import replace

from shardwright.ir.builder import Builder
from shardwright.ir.indexed_access import INDEXING, build_access, indexed_access
from shardwright.ir.manual import is_per_device
from shardwright.ir.types import shape
from shardwright.rewrite.run import Run


def drop_lone_batches(run: Run) -> None:
    """Where XLA still partitions an array, the batching dimension may tell it how."""
    builder = Builder()
    for op in [op for name, op in run.named_operations() if name in INDEXING]:
        access = indexed_access(op)
        kept = {d: to for d, to in access.batching_dims.items() if shape(access.operand)[d] != 1}
        if kept != access.batching_dims and is_per_device(op, run.module):
            builder.move_before(op)
            plain = build_access(builder, op, replace(access, batching_dims=kept))
            for old, new in zip(op.results, plain.results, strict=True):
                old.replace_all_uses_with(new)
            op.erase()
            run.changed()

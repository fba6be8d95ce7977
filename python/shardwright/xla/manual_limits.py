"""What XLA cannot compile inside manual regions, in every jaxlib from 0.10 to 0.12.

A region is partly manual if it leaves some mesh axes to the partitioner.
"""

from collections.abc import Sequence

from shardwright.ir.indexed_access import INDEXING
from shardwright.ir.mlir import Op
from shardwright.ir.ops import text_attr
from shardwright.ir.sharding import Sharding, shard_count

_PARTITIONER_CALLS = ("CustomSPMDPartitioning", "Sharding", "SPMD", "xla.sdy.")


def _target(op: Op) -> str:
    return text_attr(op, "call_target_name") if op.name == "stablehlo.custom_call" else ""


def needs_the_partitioner(op: Op) -> bool:
    """Whether `op` cannot move into a manual region, as a `custom_partitioning` call cannot.

    Only the partitioner replaces such a call. It skips a manual one, and aborts on a partly manual.
    """
    return _target(op).startswith(_PARTITIONER_CALLS)


def aborts_if_partly_manual(op: Op) -> bool:
    """Whether some shardings along the other axes end the process, when it groups the devices."""
    return op.name in INDEXING


def are_safe_for_indexing(shardings: Sequence[Sharding], devices: int) -> bool:
    """Whether these sharded operands and results of such an operation need no groups.

    With 4 devices along the other axes, [8@(y,z), 8] does not. [8@y, 8@z] and [8@y, 8] do.
    """
    splits = {axes for sharding in shardings for axes in sharding.dims if axes}
    return len(splits) <= 1 and all(shard_count(axes) == devices for axes in splits)


def is_callback(op: Op) -> bool:
    """Whether `op` calls Python, which JAX supports only where all axes or none are manual."""
    return "callback" in _target(op)

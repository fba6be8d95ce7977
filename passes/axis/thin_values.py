"""Floats that are sharded along a dimension too short for most devices to hold any of it."""

import itertools
from collections.abc import Sequence

from shardwright.analysis.shardings import obstacle_to_propagation
from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Op, Value, ir
from shardwright.ir.modules import attribute_names
from shardwright.ir.ops import producer, walk
from shardwright.ir.sharding import Axes, Sharding, shard_count
from shardwright.ir.types import element_bytes, element_type, rank, shape, tensor
from shardwright.passes.axis.bits import all_on_bits, on_bits
from shardwright.rewrite.audit import MOVE_BITS
from shardwright.rewrite.registry import NoOptions, module_pass
from shardwright.rewrite.run import Run

_JOINS = ("stablehlo.concatenate", "stablehlo.dynamic_update_slice")
_USE_IN_PLACE = ("stablehlo.reduce", "stablehlo.return")


@module_pass(MOVE_BITS)
def move_bits(run: Run, options: NoOptions) -> None:
    """Replicate thin slices of floats as integers, which keeps the sign of a zero.

    XLA replicates a dimension with at most half as many elements as shards by adding up blocks
    that are zero elsewhere. The audit runs this pass where a rewrite has led to that.

    Before: `broadcast(x[:, 0:1])` with sharded columns, where -0.0 becomes 0.0

    After: `broadcast(bitcast(replicate(bitcast(x[:, 0:1]))))`, in as many bytes
    """
    if reason := obstacle_to_propagation(run.module):
        run.refuse(MOVE_BITS, run.module.operation, reason)
        return
    shardings, builder, uses, joins = run.shardings(), Builder(), [], []

    def computed_in(value: Value) -> Sharding | None:
        """XLA slices first, and only then reshards."""
        cut = producer(value, "stablehlo.slice", "stablehlo.dynamic_slice")
        before = None if cut is None else shardings[cut.operands[0]]
        return before if _thin_axes(value, before) else shardings[value]

    def keeps(user: Op, axes: Axes) -> bool:
        kept = (_thin_axes(result, shardings[result]) for result in user.results)
        return user.name in _USE_IN_PLACE or any(set(axes) <= set(each) for each in kept)

    for op in walk(run.module.operation):
        if op.name in _JOINS:
            # XLA gives the parts the sharding of the whole before it replicates them.
            parts = filter(rank, op.operands)
            ways = ((x, way) for x in parts for way in (computed_in(x), shardings[op.result]))
            if _has_signs(op.result) and any(itertools.starmap(_thin_axes, ways)):
                joins.append(op)
            continue
        for index, value in enumerate(op.operands):
            sharding = computed_in(value)
            if (axes := _thin_axes(value, sharding)) and _has_signs(value) and not keeps(op, axes):
                uses.append((op, index, sharding, axes))
    for op, index, sharding, axes in uses:
        assert sharding is not None
        builder.move_before(op)
        op.operands[index] = _replicated_as_bits(builder, op.operands[index], sharding, axes)
    for op in joins:
        builder.move_before(op)
        op.result.replace_all_uses_with(_joined_as_bits(builder, op))
        op.erase()
    if uses or joins:
        run.statistics[MOVE_BITS] += len(uses) + len(joins)
        run.changed()


def _thin_axes(value: Value, sharding: Sharding | None) -> Axes:
    if sharding is None or sharding.unreduced:
        return ()
    pairs = zip(shape(value), sharding.dims, strict=True)
    return tuple(axis for n, axes in pairs if 0 < 2 * n <= shard_count(axes) for axis in axes)


def _has_signs(value: Value) -> bool:
    element = element_type(value)
    if isinstance(element, ir.FloatType):
        return bool(element.width == 8 * element_bytes(element))
    return isinstance(element, ir.ComplexType)


def _replicated_as_bits(builder: Builder, x: Value, sharding: Sharding, axes: Axes) -> Value:
    def replicate(bits: Value) -> Value:
        return builder.constrain(builder.constrain(bits, sharding), sharding.without(axes))

    return on_bits(builder, x, replicate)


def _joined_as_bits(builder: Builder, op: Op) -> Value:
    parts = list(filter(rank, op.operands))
    starts = list(op.operands)[len(parts) :]
    attributes = {name: op.attributes[name] for name in attribute_names(op.attributes)}

    def join(bits: Sequence[Value]) -> Value:
        type_ = tensor(shape(op.result), element_type(bits[0]))
        return builder.create(op.name, [*bits, *starts], [type_], attributes).result

    return all_on_bits(builder, parts, join)

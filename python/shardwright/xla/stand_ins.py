"""Custom calls whose partitioners JAX registers, as the helper process can compile them.

The helper never imports JAX, so it would gather the operands of each such call.
"""

import math
from collections.abc import Hashable, Sequence

from shardwright.ir.builder import Builder, i64_array
from shardwright.ir.mlir import Module, Op, Value, ir, sdy
from shardwright.ir.ops import text_attr, walk
from shardwright.ir.sharding import Mesh, read_meshes
from shardwright.ir.types import element_type, is_integer, is_static_tensor, shape, tensor
from shardwright.xla.dry_compile_worker import BATCH_PARTITIONED

_RULE, _FRONTEND = "sdy.sharding_rule", "mhlo.frontend_attributes"

_Factors = dict[Hashable, int]
"""The size of each factor of an array, major first."""


def replace_partitioned_calls(module: Module) -> None:
    mesh = max(read_meshes(module).values(), key=lambda mesh: mesh.size, default=None)
    with module.context, ir.Location.unknown():
        for op in [op for op in walk(module.operation) if op.name == "stablehlo.custom_call"]:
            if _FRONTEND in op.attributes and "num_batch_dims" in op.attributes[_FRONTEND]:
                op.attributes["call_target_name"] = ir.StringAttr.get(BATCH_PARTITIONED)
            elif mesh is not None and _has_partitioner_and_rule(op):
                _replace_by_its_rule(op, mesh)


def has_custom_partitioning(module: Module) -> bool:
    return any(map(is_custom_partitioning, walk(module.operation)))


def is_custom_partitioning(op: Op) -> bool:
    is_call = op.name == "stablehlo.custom_call"
    return is_call and text_attr(op, "call_target_name") == "CustomSPMDPartitioning"


def _has_partitioner_and_rule(op: Op) -> bool:
    is_static = all(map(is_static_tensor, [*op.operands, *op.results]))
    return is_custom_partitioning(op) and is_static and _RULE in op.attributes


def _replace_by_its_rule(op: Op, mesh: Mesh) -> None:
    """Make each result from sums and broadcasts that tie the same dimensions together.

    For the rule `i k, k j -> i j` that is `0 / a.sum(1)[:, None] / b.sum(0)[None, :]`. Floats are
    divided since the real kernel, like a division, may tell -0.0 from 0.0.
    """
    rule = sdy.OpShardingRuleAttr(op.attributes[_RULE])
    builder = Builder()
    builder.move_before(op)
    operands = []
    for x, mapping in zip(op.operands, rule.operand_mappings, strict=True):
        factors = _factors(x, mapping, rule.factor_sizes)
        x = builder.reshape(x, tuple(factors.values()))
        whole = [factor in rule.need_replication_factors for factor in factors]
        if any(whole):
            dims = ", ".join("{}" if is_whole else "{?}" for is_whole in whole)
            x = builder.constrain_to(
                x, ir.Attribute.parse(f"#sdy.sharding<{mesh.reference}, [{dims}]>")
            )
        operands.append((x, list(factors)))
    for result, mapping in zip(op.results, rule.result_mappings, strict=True):
        factors, element = _factors(result, mapping, rule.factor_sizes), element_type(result)
        made = tensor(tuple(factors.values()), element)
        total = builder.hlo(
            "broadcast_in_dim",
            [builder.constant(0, element)],
            made,
            broadcast_dimensions=i64_array([]),
        )
        for x, own in operands:
            x = builder.hlo("convert", [x], tensor(shape(x), element))
            x = _sum(builder, x, [dim for dim, factor in enumerate(own) if factor not in factors])
            dims_kept = [list(factors).index(factor) for factor in own if factor in factors]
            term = builder.hlo(
                "broadcast_in_dim", [x], made, broadcast_dimensions=i64_array(dims_kept)
            )
            total = builder.elementwise("add" if is_integer(element) else "divide", total, term)
        total = builder.reshape(total, shape(result))
        result.replace_all_uses_with(builder.barrier(total))
    op.erase()


def _factors(x: Value, mapping: ir.Attribute, sizes: Sequence[int]) -> _Factors:
    """A dimension that is not the product of its factors is tied to nothing."""
    found: _Factors = {}
    for extent, dim in zip(shape(x), sdy.TensorMappingAttr(mapping).dim_mappings, strict=True):
        own: _Factors = {index: sizes[index] for index in sdy.DimMappingAttr(dim).factor_indices}
        found |= own if math.prod(own.values()) == extent else {object(): extent}
    return found


def _sum(builder: Builder, x: Value, dims: Sequence[int]) -> Value:
    if not dims:
        return x
    zero = builder.constant(0, element_type(x))
    kept = tensor([n for dim, n in enumerate(shape(x)) if dim not in dims], element_type(x))
    op = builder.create("stablehlo.reduce", [x, zero], [kept], {"dimensions": i64_array(dims)}, 1)
    block = builder.add_block(op, [zero.type] * 2)
    with builder.inside(block):
        builder.create(
            "stablehlo.return", [builder.hlo("add", list(block.arguments), zero.type)], []
        )
    return op.result

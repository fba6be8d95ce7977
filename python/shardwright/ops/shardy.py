"""Reading an operation's factors from Shardy's own sharding rules.

Shardy says where a sharding may propagate, not that the operation is local there. So a rule opts
in, and the validator checks what it gets on every supported jaxlib.
"""

from collections.abc import Hashable
from dataclasses import replace

from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Attribute, Op, func, ir, sdy
from shardwright.ir.native import parse_native
from shardwright.ir.ops import inputs_of, operations
from shardwright.ir.types import shape
from shardwright.ops.factors import PARALLEL, REDUCTION, WHOLE, Factor, Factors
from shardwright.spmd.monoid import Monoid

_RULE = "sdy.sharding_rule"
_IRRELEVANT = ("sdy.", "mhlo.", "precision_config")
_MOST_REMEMBERED = 4096
_known: dict[Hashable, Factors] = {}


def shardy_factors(op: Op, monoid: Monoid | None = None) -> Factors:
    """`monoid` combines the reductions, which Shardy does not say."""
    attributes = op.attributes.items()
    key = (
        op.name,
        monoid,
        *map(shape, op.operands),
        *map(shape, op.results),
        *((name, str(each)) for name, each in attributes if not name.startswith(_IRRELEVANT)),
    )
    if (found := _known.get(key)) is None:
        if len(_known) >= _MOST_REMEMBERED:
            _known.clear()
        found = _known[key] = tuple(
            replace(factor, monoid=monoid) if factor.kind is REDUCTION else factor
            for factor in _ask_shardy(op)
        )
    return found


def _ask_shardy(op: Op) -> Factors:
    """Populate the rule of a copy, in a scratch function."""
    inputs, location = list(dict.fromkeys(inputs_of(op))), ir.Location.unknown(op.context)
    with op.context, location:
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            block = func.FuncOp("f", ([value.type for value in inputs], [])).add_entry_block()
        builder = Builder(ir.InsertionPoint(block), location)
        copy = builder.clone(op, dict(zip(inputs, block.arguments, strict=True)))
        builder.create("func.return", [], [])
        for name in ("sdy.sharding", _RULE):
            if name in copy.attributes:
                del copy.attributes[name]
        passes = parse_native("func.func(sdy-populate-op-sharding-rules)", op.context)
        passes.enable_verifier(False)  # a combiner may name a mesh, which this module lacks
        passes.run(module.operation)
        attributes = operations(operations(module.body)[0].regions[0].blocks[0])[0].attributes
        return _read(attributes[_RULE]) if _RULE in attributes else ()


def _read(attribute: Attribute) -> Factors:
    rule = sdy.OpShardingRuleAttr(attribute)

    def places(mappings: list[Attribute], index: int) -> tuple[int | None, ...]:
        majors = (
            [sdy.DimMappingAttr(d).factor_indices[0] for d in sdy.TensorMappingAttr(m).dim_mappings]
            for m in mappings
        )
        return tuple(major.index(index) if index in major else None for major in majors)

    whole = (rule.need_replication_factors, rule.permutation_factors)
    kinds = dict.fromkeys(
        (i for some in (*whole, rule.blocked_propagation_factors) for i in some), WHOLE
    )
    kinds.update(dict.fromkeys(rule.reduction_factors, REDUCTION))
    return tuple(
        Factor(
            kind=kinds.get(index, PARALLEL),
            size=size,
            operands=places(rule.operand_mappings, index),
            results=places(rule.result_mappings, index),
        )
        for index, size in enumerate(rule.factor_sizes)
    )

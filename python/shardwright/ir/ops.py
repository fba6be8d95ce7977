"""Reading operations: producers, users, attributes, nested operations and effects."""

import re
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.ir.mlir import Block, Module, Op, Value, ir, stablehlo
from shardwright.ir.types import dtype, element_type, shape, storage

ELEMENTWISE = frozenset(
    f"stablehlo.{name}"
    for name in """abs add and atan2 cbrt ceil clamp compare complex convert cosine
    count_leading_zeros divide exp2 exponential exponential_minus_one floor fma imag is_finite log
    log2 log_plus_one logistic maximum minimum multiply negate not or popcnt power real
    reduce_precision remainder round_nearest_afz round_nearest_even rsqrt select shift_left
    shift_right_arithmetic shift_right_logical sign sine sqrt subtract tan tanh xor""".split()
) | frozenset(
    f"chlo.{name}"
    for name in """acos acosh asin asinh atan atanh bessel_i1e conj cosh digamma erf erf_inv erfc
    is_inf is_neg_inf is_pos_inf lgamma mulhi next_after polygamma sinh square tan zeta""".split()
)
"""Each result element depends on the same element of each operand, or on a scalar operand."""

_EFFECTFUL = frozenset(
    f"stablehlo.{name}" for name in "send recv infeed outfeed rng after_all create_token".split()
) | {"sdy.sharding_group", "sdy.mesh", "func.func", "func.call", "builtin.module"}
TERMINATORS = frozenset({"func.return", "stablehlo.return", "sdy.return"})
CONTROL_FLOW = ("stablehlo.while", "stablehlo.case", "stablehlo.if")
CONSTRAINTS = ("sdy.sharding_constraint", "sdy.reshard")


def producer(value: Value, *names: str) -> Op | None:
    """The operation that defines `value`, provided it has one of `names` when any are given."""
    owner = value.owner
    if isinstance(owner, ir.Block):
        return None
    op = owner.operation
    return op if not names or op.name in names else None


def use_sites(value: Value) -> list[tuple[Op, int]]:
    """Each user of `value`, with the number of the operand."""
    return [(use.owner.operation, use.operand_number) for use in value.uses]


def users(value: Value) -> list[Op]:
    """The operations that use `value`, once for each use."""
    return [use.owner.operation for use in value.uses]


def is_used(value: Value) -> bool:
    return next(iter(value.uses), None) is not None


def operations(block: Block) -> list[Op]:
    return [op.operation for op in block.operations]


def body(op: Op, region: int = 0) -> Block:
    return op.regions[region].blocks[0]


def blocks_of(op: Op) -> list[Block]:
    return [block for region in op.regions for block in region.blocks]


def block_arguments(op: Op) -> list[Value]:
    if not len(op.regions):  # most have none, and this is four times as quick as a loop
        return []
    return [argument for block in blocks_of(op) for argument in block.arguments]


def values_defined_by(op: Op) -> list[Value]:
    """The results of `op`, and the arguments of its own blocks."""
    return [*op.results, *block_arguments(op)]


def terminator(block: Block) -> Op:
    try:
        return ir.InsertionPoint.at_block_terminator(block).ref_operation.operation
    except ValueError:  # its last operation is of another kind. Counting takes linear time.
        ops = block.operations
        return ops[len(ops) - 1].operation


def walk(root: Op) -> list[Op]:
    """`root` and all operations inside it, each before those it contains."""
    found: list[Op] = []
    advance = ir.WalkResult.ADVANCE

    def visit(op: Op) -> Any:
        found.append(op)
        return advance

    root.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found


def ancestors(op: Op) -> Iterator[Op]:
    while (parent := op.parent) is not None:
        op = parent.operation
        yield op


def functions(module: Module) -> dict[str, Op]:
    tops = operations(module.body)
    return {text_attr(op, "sym_name"): op for op in tops if op.name == "func.func"}


def captured_values(op: Op) -> list[Value]:
    """The values that the regions of `op` use and do not define, in order of first use."""
    inside = {argument for block in blocks_of(op) for argument in block.arguments}
    used: list[Value] = []
    for nested in walk(op)[1:]:
        used += nested.operands
        inside.update(values_defined_by(nested))
    return [value for value in dict.fromkeys(used) if value not in inside]


def inputs_of(op: Op) -> list[Value]:
    """The operands of `op`, and what its regions capture."""
    return [*op.operands, *(captured_values(op) if len(op.regions) else ())]


def is_pure(op: Op) -> bool:
    """Whether `op` may be erased, moved or repeated. Unknown operations are not pure."""
    return all(map(_is_pure_itself, walk(op))) if len(op.regions) else _is_pure_itself(op)


def _is_pure_itself(op: Op) -> bool:
    name = op.name
    if name == "stablehlo.custom_call":
        return not bool_attr(op, "has_side_effect")
    dialect = name.partition(".")[0]
    return dialect in ("stablehlo", "chlo", "sdy", "enzymexla") and name not in _EFFECTFUL


def structure(op: Op) -> Hashable:
    """What `op` shares with its copies on other operands of the same types, regions aside."""
    operands = tuple(operand.type for operand in op.operands)
    return op.name, operands, *op.results.types, *op.attributes.items()


def has_attr(op: Op, name: str) -> bool:
    return name in op.attributes


def int_attr(op: Op, name: str) -> int:
    return int(ir.IntegerAttr(op.attributes[name]).value)


def ints_attr(op: Op, name: str, default: tuple[int, ...] | None = None) -> tuple[int, ...]:
    """An array of integers. A matrix, such as a padding, is flattened."""
    if default is not None and name not in op.attributes:
        return default
    attribute = op.attributes[name]
    if isinstance(attribute, ir.DenseI64ArrayAttr):
        return tuple(attribute)
    if isinstance(attribute, ir.DenseElementsAttr):
        return tuple(int(item) for item in _dense_array(attribute).flat)
    return tuple(int(item) for item in attribute)


def bool_attr(op: Op, name: str) -> bool:
    return name in op.attributes and bool(ir.BoolAttr(op.attributes[name]).value)


def pad_widths(op: Op) -> list[tuple[int, ...]]:
    """For each dimension, the padding before, after and between the elements."""
    names = ("edge_padding_low", "edge_padding_high", "interior_padding")
    return list(zip(*(ints_attr(op, name) for name in names), strict=True))


def text_attr(op: Op, name: str) -> str:
    """A string or the name in a symbol reference."""
    return str(op.attributes[name].value)


def comparison(op: Op) -> str:
    """The direction of a `compare`, such as "LT"."""
    return str(stablehlo.ComparisonDirectionAttr(op.attributes["comparison_direction"]).value)


def literal(value: Value) -> NDArray[Any] | None:
    """The contents of a constant, or of a scalar constant broadcast to any shape."""
    if (broadcast := producer(value, "stablehlo.broadcast_in_dim")) is not None:
        inner = literal(broadcast.operands[0])
        if inner is None or inner.size != 1:
            return None
        return np.broadcast_to(inner.reshape(()), shape(value))
    op = producer(value, "stablehlo.constant", "sdy.constant")
    if op is None or storage(element_type(value)) is None:
        return None
    attribute = op.attributes["value"]
    if not isinstance(attribute, ir.DenseElementsAttr):
        return None
    if isinstance(element_type(value), ir.ComplexType):
        return _complex_splat(op)
    if not attribute.is_splat and dtype(element_type(value)) is None:
        return None
    try:
        return _dense_array(attribute)
    except (TypeError, ValueError, BufferError):  # the buffer protocol lacks bf16
        return None


def _complex_splat(constant: Op) -> NDArray[Any] | None:
    """The bindings cannot read the numbers in a complex attribute, so this reads its text."""
    if not (attribute := constant.attributes["value"]).is_splat:
        return None
    text = str(attribute)
    if (found := re.search(r"dense<\(([^,()]+),([^,()]+)\)>", text)) is None:
        return None
    element = element_type(constant.result)
    spelled = (f"{part} : {element.element_type}" for part in found.groups())
    real, imag = (ir.FloatAttr(ir.Attribute.parse(part, element.context)).value for part in spelled)
    return np.broadcast_to(np.array(complex(real, imag), dtype(element)), shape(constant.result))


def _dense_array(attribute: ir.DenseElementsAttr) -> NDArray[Any]:
    type_ = attribute.type
    if attribute.is_splat and isinstance(type_.element_type, ir.IntegerType | ir.FloatType):
        item = np.asarray(attribute.get_splat_value().value).astype(storage(type_.element_type))
        return np.broadcast_to(item, type_.shape)
    return np.array(memoryview(attribute)).reshape(type_.shape)


def is_constant(value: Value) -> bool:
    return literal(value) is not None


def combiner(block: Block) -> str | None:
    """The name of the operation in a body of the form `(a, b) -> op(a, b)`, as reductions have."""
    ops = operations(block)
    if len(ops) != 2 or len(block.arguments) != 2:
        return None
    op, end = ops
    if list(op.operands) != list(block.arguments) or list(end.operands) != list(op.results):
        return None
    return str(op.name)

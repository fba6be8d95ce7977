"""Reductions that a rewrite splits over devices, where the original program has them whole.

XLA finishes such a reduction with an all-reduce of its own, and starts every device from the
initial value. So floats are compared as keys, and an initial value is applied afterwards. One
device's part of a sum can be far larger than the sum, so narrow floats are added in float32.
"""

from collections.abc import Callable, Sequence

from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Op, Type, Value, ir, stablehlo
from shardwright.ir.ops import blocks_of, body, has_attr, operations, use_sites
from shardwright.ir.types import element_type, scalar_type, shape, tensor
from shardwright.spmd.collectives import reduce_safely
from shardwright.spmd.floats import from_key, key_type, to_key
from shardwright.spmd.monoid import MAX, MIN, SUM, Monoid, monoid_of

_CONTRACTIONS = ("stablehlo.convolution", "stablehlo.dot_general")
REDUCTIONS = (*_CONTRACTIONS, "stablehlo.reduce", "stablehlo.scatter")


def monoid_of_reduction(op: Op) -> Monoid | None:
    if op.name in _CONTRACTIONS:
        return SUM
    return monoid_of(body(op)) if op.name in REDUCTIONS else None


def is_narrow(element: Type) -> bool:
    return isinstance(element, ir.FloatType) and element.width < 32


def accumulator(monoid: Monoid, element: Type) -> Type:
    """The type in which the parts of a reduction of `element`s are held."""
    return scalar_type("f32") if is_narrow(element) and not monoid.is_exact(element) else element


def parts_may_overflow(monoid: Monoid, element: Type) -> bool:
    """Whether parts that are held as `element`s may overflow. bf16 has the range of float32."""
    return accumulator(monoid, element) != element and str(element) != "bf16"


def accumulates_narrowly(op: Op) -> bool:
    """Whether `op` is a dot whose `algorithm` ties its sum to a narrow type."""
    if not has_attr(op, "algorithm"):
        return False
    stated = stablehlo.DotAlgorithm(op.attributes["algorithm"]).accumulation_type
    return is_narrow(stated) or is_narrow(element_type(op.result))


def reduce_sharded(
    builder: Builder, monoid: Monoid, x: Value, dims: Sequence[int], initial: Value | None = None
) -> Value:
    """Reduce dimensions that XLA partitions, and combine the result with `initial`, once.

    `reduced_as` must name a type, or XLA:CPU rejects the all-reduce.
    """

    def reduce(how: Monoid, terms: Value) -> Value:
        return builder.reduce(how.name, terms, how.constant(builder, element_type(terms)), dims)

    wide = accumulator(monoid, element_type(x))
    total = reduce_safely(builder, monoid, builder.convert(x, wide), reduce)
    if initial is None:
        return builder.convert(total, element_type(x))
    start = builder.convert(initial, wide)
    start = start if shape(start) else builder.broadcast(start, shape(total))
    return builder.convert(monoid.combine(builder, start, total), element_type(initial))


def widen(builder: Builder, op: Op, wide: Type) -> None:
    """Have `op` compute its result in the type `wide`, in place. Its users must expect that."""
    if element_type(op.result) != wide:
        # A contraction reads narrow operands as they are, which is what makes it fast.
        keep = op.name in _CONTRACTIONS
        _retype(builder, op, wide, lambda x: x if keep else builder.convert(x, wide))


def overflows_in_parts(op: Op, monoid: Monoid) -> bool:
    """Whether a part of `op` may easily leave the range of its type."""
    return parts_may_overflow(monoid, element_type(op.result))


def _compares_floats(op: Op, monoid: Monoid) -> bool:
    return monoid in (MAX, MIN) and isinstance(element_type(op.result), ir.FloatType)


def _starts_from_something(op: Op, monoid: Monoid) -> bool:
    """Even a maximum may lose it, since XLA drops it on a device that holds one element."""
    return op.name == "stablehlo.reduce" and not monoid.is_identity(op.operands[1])


def needs_preparing(op: Op, monoid: Monoid) -> bool:
    tests = (_compares_floats, overflows_in_parts, _starts_from_something)
    return any(test(op, monoid) for test in tests)


def prepare_for_splitting(builder: Builder, op: Op, monoid: Monoid) -> None:
    """Change one of `REDUCTIONS` in place so that XLA may partition what it combines."""
    element, uses, result = element_type(op.result), use_sites(op.result), op.result
    starts_from_something = _starts_from_something(op, monoid)
    on_keys = _compares_floats(op, monoid)
    with builder.before(op):
        builder.move_after(op)
        if on_keys:
            _retype(builder, op, key_type(element), lambda x: to_key(builder, x, monoid == MAX))
        elif overflows_in_parts(op, monoid):
            widen(builder, op, accumulator(monoid, element))
        if starts_from_something:
            initial = builder.broadcast(op.operands[1], shape(result))
            result = monoid.combine(builder, initial, result)
            with builder.before(op):
                op.operands[1] = monoid.constant(builder, element_type(result))
        result = from_key(builder, result, element, monoid == MAX) if on_keys else result
        result = builder.convert(result, element)
    for user, index in uses:
        user.operands[index] = result


def _retype(builder: Builder, op: Op, new: Type, convert: Callable[[Value], Value]) -> None:
    """Put `new` for the element type of the result, wherever `op` and its combiner have it."""
    old = element_type(op.result)
    with builder.before(op):
        for index, operand in enumerate(op.operands):
            if element_type(operand) == old:
                op.operands[index] = convert(operand)
    values = [op.result]
    for block in blocks_of(op):
        values += [*block.arguments, *(x for inner in operations(block) for x in inner.results)]
    for value in values:
        value.set_type(tensor(shape(value), new))

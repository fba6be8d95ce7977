"""What a `while` carries."""

from typing import NamedTuple

from shardwright.ir.mlir import Op, Value, ir
from shardwright.ir.ops import body, producer, terminator


def unconstrained(value: Value) -> Value:
    """`value` before any sharding constraints, which on Explicit meshes follow every operation."""
    while (op := producer(value, "sdy.sharding_constraint")) is not None:
        value = op.operands[0]
    return value


class Carry(NamedTuple):
    """One loop-carried value, under each of its names."""

    slot: int
    initial: Value
    tested: Value
    """The condition's argument."""
    current: Value
    """The body's argument."""
    next: Value
    result: Value

    @property
    def is_invariant(self) -> bool:
        return bool(unconstrained(self.next) == self.current)


def carry_at(loop: Op, slot: int) -> Carry:
    tested, current = (body(loop, region).arguments[slot] for region in (0, 1))
    next_ = terminator(body(loop, 1)).operands[slot]
    return Carry(slot, loop.operands[slot], tested, current, next_, loop.results[slot])


def carry_of(value: Value) -> Carry | None:
    """The carry that `value` names, if it is an argument of a loop's condition or body."""
    if producer(value) is not None:
        return None
    loop = value.owner.owner.operation
    is_loop = loop.name == "stablehlo.while"
    return carry_at(loop, ir.BlockArgument(value).arg_number) if is_loop else None


def initial_if_invariant(value: Value) -> Value | None:
    """What a loop was given for `value`, if that names a carry which no trip changes."""
    carry = carry_of(value)
    return carry.initial if carry and carry.is_invariant else None


def carries(loop: Op) -> list[Carry]:
    return [carry_at(loop, slot) for slot in range(len(loop.operands))]

"""One way to run an operation on each device's blocks, described without building anything."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardwright.ir.builder import Builder
from shardwright.ir.manual import manual_region
from shardwright.ir.mlir import Type, Value
from shardwright.ir.sharding import Sharding
from shardwright.ir.types import element_type, shape
from shardwright.spmd.cost import Transfer
from shardwright.spmd.device import Device, Shard
from shardwright.spmd.monoid import Monoid

Given = Callable[[Value], Sharding]
"""How each operand lies, and how each result is wanted."""
EmitKernel = Callable[[Device, Sequence[Shard]], Sequence[Value]]


class LocalReduction(NamedTuple):
    monoid: Monoid
    dims: tuple[int, ...]


class Need(NamedTuple):
    """How a lowering wants a value: an operand, or something that an operand is made from."""

    value: Value
    sharding: Sharding
    reduction: LocalReduction | None = None
    """Each device first reduces what it owns of these dimensions, wherever that lies.

    So `u[1:-1].sum(0)` needs no exchange to split the slice evenly. The dimensions that remain keep
    their place too, and become those of the lowering's result.
    """


@dataclass(frozen=True, kw_only=True)
class Lowering:
    operands: tuple[Need, ...]
    results: tuple[Sharding, ...]
    transfers: tuple[Transfer, ...] = ()
    """The collectives that `emit` builds."""
    skippable: tuple[Transfer, ...] = ()
    """Those among them that run-time values switch off, about every other time."""
    emit: EmitKernel | None
    """None stands for the rule's `access`, which the halo planner can evaluate on any box."""
    exact: bool = True
    """False if it may reorder a floating-point sum or product."""
    is_stock: bool = False
    """Whether XLA can do the same on its own."""
    is_summary: bool = False
    """Whether it shrinks its operands to little, and so follows a region to where those lie."""
    name: str | None = None
    """The pattern that users know it by, if any."""


def kernel_region(builder: Builder, lowering: Lowering, types: Sequence[Type]) -> list[Value]:
    """A manual region that holds only `lowering`, whose whole results have `types`."""
    device, emit = Device(builder, lowering.results[0].mesh), lowering.emit
    assert emit is not None

    def shard(need: Need, block: Value) -> Shard:
        given = Shard(block, need.sharding, shape(need.value))
        if need.reduction is None:
            return given
        monoid, dims = need.reduction
        identity = monoid.constant(builder, element_type(block))
        filled = device.fill_padding(given, dims, identity)
        return given._replace(block=builder.reduce(monoid.name, filled, identity, dims))

    return manual_region(
        builder,
        [(need.value, need.sharding) for need in lowering.operands],
        list(zip(types, lowering.results, strict=True)),
        lambda blocks: emit(device, list(map(shard, lowering.operands, blocks))),
    )

"""What one run of a pipeline knows and records."""

import functools
from collections import Counter
from dataclasses import dataclass, field

from shardwright.analysis.shardings import (
    ShardingAnalysis,
    obstacle_to_propagation,
    propagate_shardings,
)
from shardwright.errors import warn
from shardwright.ir.locations import Position, positions
from shardwright.ir.mlir import Attribute, Module, Op
from shardwright.ir.ops import walk
from shardwright.ir.origins import Origin, Origins
from shardwright.ir.sharding import read_meshes
from shardwright.spmd import hardware
from shardwright.spmd.cost import Cost, Machine
from shardwright.spmd.machines import machine_for

UNROLLED = "unrolled_region"
"""In the statistics: the regions with a loop that does several steps in a trip."""


@dataclass(frozen=True)
class Refusal:
    """Why a pattern or pass left an operation alone."""

    name: str
    operation: str
    positions: tuple[Position, ...]
    """Where the operation came from, innermost call first."""
    reason: str


@dataclass(frozen=True)
class Spoiler:
    """The operation whose cost grew most in a unit that was dropped."""

    operation: str
    positions: tuple[Position, ...]


@dataclass(frozen=True, kw_only=True)
class UnitDecision:
    """Whether a region, with the rewrites that fed it, was kept."""

    operation: str
    positions: tuple[Position, ...]
    """Of its first operation."""
    ours: Cost | None
    """What XLA compiles it to, with the operations nearest to it. None if that is not known."""
    stock: Cost | None
    dropped: str | None
    """The reason, if it was."""
    spoiler: Spoiler | None = None
    """Looked for only in a run that explains itself."""


@dataclass
class Provenance:
    """Where the operations came from, while an audit follows them."""

    origins: Origins
    inlined: Module | None = None
    """The module before any rewrite but inlining."""
    roots: set[Origin] = field(default_factory=set)
    """Where patterns fired, but for those that only tidy."""
    tied: list[set[Origin]] = field(default_factory=list)
    """The runs that took a new layout. Each pays only as a whole, and so is in one unit."""


@dataclass
class Run:
    """Shared by the passes of one pipeline, on one module."""

    module: Module
    platform: str | None = None
    """Such as "cpu" or "cuda", where known. Cost models may depend on it."""
    explain: bool = False
    """Whether to fill `refusals`."""
    refusals: list[Refusal] = field(default_factory=list)
    statistics: Counter[str] = field(default_factory=Counter)
    """How often each pattern fired, and whatever passes count."""
    gains: int = 0
    """The number of rewrites that are expected to reduce communication."""
    replaced: set[str] = field(default_factory=set)
    """The names of the operations that patterns have rewritten."""
    known_shardings: ShardingAnalysis | None = None
    revision: int = 0
    """How often `changed` was called."""
    dropped: str | None = None
    """Why an audit put the original back, if it did."""
    decisions: list[UnitDecision] = field(default_factory=list)
    """What an audit made of each unit of the rewrite."""
    provenance: Provenance | None = None
    frozen: frozenset[Origin] = frozenset()
    is_unobstructed: bool = field(default=False, init=False)
    """Whether `obstacle` has found none. Our passes make none, so that outlasts their changes."""
    _named: list[tuple[str, Op]] | None = field(default=None, init=False, repr=False)
    _positions: dict[Attribute, tuple[Position, ...]] = field(
        default_factory=dict, init=False, repr=False
    )

    @functools.cached_property
    def machine(self) -> Machine:
        """What every choice is priced for. It follows `platform`, unless it is set."""
        return machine_for(self.platform)

    def plan_for(self, machine: hardware.Machine) -> None:
        self.machine = hardware.cost_table(machine, self.platform)
        if not machine.axes:
            return
        meshes = read_meshes(self.module).values()
        axes = {axis.name: axis.size for mesh in meshes for axis in mesh.axes}
        unnamed = [name for name, size in axes.items() if size > 1 and name not in machine.axes]
        if unnamed and (unused := [name for name in machine.axes if name not in axes]):
            warn(
                f"the machine has a link for the axis {unused[0]!r}, which the program's mesh "
                f"lacks, and none for its axis {unnamed[0]!r}, which gets the machine's general one"
            )

    def shardings(self) -> ShardingAnalysis:
        """The sharding of every value, propagated at most once between changes."""
        if self.known_shardings is None:
            found = propagate_shardings(self.module, self.is_unobstructed)
            self.known_shardings = ShardingAnalysis(found)
        return self.known_shardings

    def obstacle(self) -> str | None:
        """Why the module has no shardings to work with, or None if it has."""
        reason = None if self.is_unobstructed else obstacle_to_propagation(self.module)
        self.is_unobstructed = reason is None
        return reason

    def named_operations(self) -> list[tuple[str, Op]]:
        """Every operation with its name. Ask only before a pass has touched the module."""
        if self._named is None:
            self._named = [(op.name, op) for op in walk(self.module.operation)]
        return self._named

    def distrust(self) -> None:
        """After a pass that is not ours, which may have made a change and not said so."""
        self._named, self.is_unobstructed = None, False

    def changed(self) -> None:
        """Forget what was derived from the module. A pass calls this when it changes it."""
        self.known_shardings = self._named = None
        self.revision += 1

    def is_frozen(self, op: Op) -> bool:
        """Whether an audit found that `op` is better left to XLA. A pass then leaves it alone."""
        known = self.provenance
        return bool(self.frozen) and known is not None and known.origins.of(op) in self.frozen

    def refuse(self, name: str, op: Op, reason: str) -> None:
        if self.explain:
            if (key := op.location.attr) not in self._positions:
                self._positions[key] = tuple(positions(op.location))
            self.refusals.append(Refusal(name, op.name, self._positions[key], reason))

"""Whether a rewritten program, once compiled, may replace the original."""

import enum
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from shardwright.analysis.calls import CallGraph
from shardwright.ir.mlir import Module
from shardwright.spmd.cost import AxisNames, Cost, LocalWork, Machine
from shardwright.xla.collective_stats import find_exchanges
from shardwright.xla.hlo import Program, parse_hlo
from shardwright.xla.profile import Profile

_CORNER_ALLOWANCE = 1.125
_THIN_SHARE = 1 / 8
_MOST_OPERATIONS = 1500
_DOUBT = 8
"""An estimate of time may be off by one part in so many."""
_MASKS = LocalWork(copies=1 << 14)
"""Masks and tables of positions take about so much whatever the size of the arrays."""
_WORDS = {
    "messages": "messages",
    "arithmetic": "operations on the busiest device",
    "copies": "bytes written by the busiest device",
    "launches": "kernels",
}


class _Totals(Protocol):
    @property
    def messages(self) -> int: ...

    @property
    def bytes(self) -> int: ...


def is_worth_corners(ours: _Totals, stock: _Totals) -> bool:
    """A joint halo has corners that separate ones lack. Far fewer messages pay for those."""
    return 2 * ours.messages <= stock.messages and ours.bytes <= _CORNER_ALLOWANCE * stock.bytes


class Verdict(enum.Enum):
    UNMEASURED = enum.auto()
    """The original was not compiled, or could not be."""
    NO_MORE_BYTES = enum.auto()
    DEEP_HALO = enum.auto()
    """More bytes, but `is_worth_corners`."""
    RESTORE = enum.auto()
    """The last veto: more bytes, though it may be quicker."""
    COSTS_MORE = enum.auto()
    """It takes longer, or passes a limit on memory or code."""
    FAULT = enum.auto()
    """XLA would abort on the rewritten program, fail on it, or miscompile it."""
    LOSES_SIGNS = enum.auto()
    """It would turn -0.0 into 0.0 where the original does not."""
    ORIGINAL_FAILS = enum.auto()
    UNANSWERED = enum.auto()
    """The helper failed, so nothing shows that the rewritten program is safe to compile."""

    @property
    def restores(self) -> bool:
        kept = (
            Verdict.UNMEASURED,
            Verdict.NO_MORE_BYTES,
            Verdict.DEEP_HALO,
            Verdict.ORIGINAL_FAILS,
        )
        return self not in kept


@dataclass(frozen=True)
class Weighing:
    ours: Profile
    stock: Profile
    machine: Machine
    frees_memory: bool = False
    """Whether ours was made to save memory, and does, so that it may take longer."""

    @property
    def time(self) -> int:
        return self.machine.time(self.ours.cost)


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str = ""
    """Why the original is restored, or why nothing was measured."""
    remedy: str | None = None
    """A pass for what XLA would get wrong in the rewritten program, like the original or not."""
    weighing: Weighing | None = None


def decide(original: Module, our_hlo: Callable[[], str], stock_hlo: Callable[[], str]) -> Decision:
    """Where compiling is dear: a long program, or one with thin traffic, is not measured."""
    if is_long(original):
        return Decision(Verdict.UNMEASURED)
    program = parse_hlo(our_hlo())
    if _is_thin(program):
        return Decision(Verdict.UNMEASURED)
    ours, stock = (Profile(each, (), 1).reported for each in (program, parse_hlo(stock_hlo())))
    return _limit_bytes(ours, stock)


def weigh(
    ours: Profile, stock: Profile, machine: Machine, mends: bool = False, for_memory: bool = False
) -> Decision:
    """By estimated time, within the limits on memory, code and bytes.

    A rewrite that `mends` wrong values of the original may cost more, unless it moves more bytes.
    So may one that is made `for_memory`, if it does save some.
    """
    machine = machine.for_blocks_of(max(stock.blocks, default=0))
    frees = for_memory and ours.memory + machine.spare_memory < stock.memory
    weighing = Weighing(ours, stock, machine, frees)
    decision = _limit_bytes(ours.reported, stock.reported)
    if decision.verdict is not Verdict.RESTORE and ours.cost.bytes > stock.cost.bytes:
        decision = _limit_bytes(ours.cost, stock.cost)
    is_excused = (mends or frees) and decision.verdict is not Verdict.RESTORE
    if not is_excused and (reason := _excess(ours, stock, machine)):
        decision = Decision(Verdict.COSTS_MORE, reason)
    return replace(decision, weighing=weighing)


def is_slower(ours: Cost, stock: Cost, machine: Machine) -> bool:
    """Traffic is counted and time is estimated, so less traffic gets the benefit of the doubt."""
    mine, theirs = machine.time(ours), machine.time(stock)
    if ours.bytes > stock.bytes:
        return mine >= theirs
    if ours.bytes == stock.bytes and ours.messages > stock.messages:
        return mine > theirs
    saves = ours.bytes < stock.bytes or ours.messages < stock.messages
    return mine > theirs + max(saves * theirs // _DOUBT, machine.price(_MASKS))


def why_slower(ours: Cost, stock: Cost, machine: Machine) -> str:
    """Names the measure whose growth takes longest."""
    if ours.bytes > stock.bytes:
        return _more_bytes(ours, stock)
    times = {
        "messages": 1000 * machine.link.latency * (ours.messages - stock.messages),
        "arithmetic": machine.price(LocalWork(arithmetic=ours.arithmetic - stock.arithmetic)),
        "copies": machine.price(LocalWork(copies=ours.copies - stock.copies)),
        "launches": machine.price(LocalWork(launches=ours.launches - stock.launches)),
    }
    measure = max(times, key=times.__getitem__)
    mine, theirs = getattr(ours, measure), getattr(stock, measure)
    return f"it would take longer, with {mine:,} {_WORDS[measure]} against {theirs:,}"


def _excess(ours: Profile, stock: Profile, machine: Machine) -> str | None:
    if is_slower(ours.cost, stock.cost, machine):
        return why_slower(ours.cost, stock.cost, machine)
    allowed = sum(stock.blocks) + machine.spare_memory
    if ours.memory > allowed and ours.memory > machine.memory_growth * stock.memory + allowed:
        needs = f"it needs about {ours.memory:,} bytes of temporary memory"
        return f"{needs}, and the original {stock.memory:,}"
    if ours.code > machine.code_growth * stock.code + machine.spare_code:
        return f"it compiles to {ours.code:,} instructions, and the original to {stock.code:,}"
    return None


def _limit_bytes(ours: Cost, stock: Cost) -> Decision:
    if ours.bytes <= stock.bytes:
        return Decision(Verdict.NO_MORE_BYTES)
    added = _by_kind(ours.route_messages) - _by_kind(stock.route_messages)
    added += _by_kind(ours.route_bytes) - _by_kind(stock.route_bytes)
    if set(added) == {"collective-permute"} and is_worth_corners(ours, stock):
        return Decision(Verdict.DEEP_HALO)
    return Decision(Verdict.RESTORE, _more_bytes(ours, stock))


def _more_bytes(ours: Cost, stock: Cost) -> str:
    return f"it moves {ours.bytes:,} bytes per device, and the original {stock.bytes:,}"


def _by_kind(routes: Counter[tuple[str, AxisNames]]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for (kind, _), count in routes.items():
        totals[kind] += count
    return totals


def _is_thin(program: Program) -> bool:
    """Whether the traffic, with each loop run once, is small beside the largest block."""
    ends = (*program.entry.parameters, program.entry.root)
    block = max((array.bytes for end in ends for array in end.arrays), default=0)
    return sum(exchange.bytes for exchange in find_exchanges(program)) <= _THIN_SHARE * block


def is_long(module: Module) -> bool:
    """By the number of operations once calls are inlined, as XLA does."""
    return CallGraph(module).inlined_length > _MOST_OPERATIONS

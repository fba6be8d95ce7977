"""Why the passes left a collective in place.

Every pattern that does not match says why, so most refusals have nothing to do with communication.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

from shardwright.ir.indexed_access import INDEXING
from shardwright.ir.locations import Position
from shardwright.report.attribution.blame import Culprit
from shardwright.report.attribution.labels import Label
from shardwright.report.attribution.sites import frame_at
from shardwright.report.model.findings import Source, Unit
from shardwright.rewrite.presets import IF_PROFITABLE, INLINE
from shardwright.rewrite.registry import registry
from shardwright.rewrite.run import Refusal, UnitDecision
from shardwright.xla.hlo import Frame

_FOREIGN = ("custom_call", "ffi_call", "pallas_call")
_PARTITIONER = "sw-partition"
_TELLING = re.compile(
    r"\b(would|could|may|XLA|unknown|not known|no (smaller|more|better|exchange)|side effects"
    r"|finite|var(y|ies)|run time|one before|needs it flat)\b"
)
"""In the refusal of a pattern that matched. "It is not a roll" only says that one did not."""
NOTHING_LESS = "no rewrite would send less"
_ROW_ACCESS = ("dynamic_slice", "dynamic_update_slice", "squeeze", "while")
_IDLE = ("it is settled", "no rewrite reduced communication", "the audit found")


class Refusals:
    def __init__(self, refusals: Iterable[Refusal], is_exact: bool) -> None:
        self._is_exact = is_exact
        self._at: dict[Frame, list[Refusal]] = defaultdict(list)
        self._overall: list[Refusal] = []
        for refusal in refusals:
            if refusal.operation == "builtin.module":
                self._overall.append(refusal)
            elif refusal.positions:
                self._at[frame_at(refusal.positions[0])].append(refusal)

    def about(self, kind: str, culprit: Culprit) -> tuple[str, ...]:
        """Each reason follows the name of its pass. A collective that a pass made has none."""
        reasons = (f"{_pass_of(each)}: {each.reason}" for each in self._found(kind, culprit))
        return tuple(dict.fromkeys(reasons))

    def most_telling(self, kind: str, culprit: Culprit) -> str | None:
        """The audit's word prevails, then a pattern's that matched, then the partitioner's."""
        ranked = []
        for refusal in self._found(kind, culprit):
            reason = refusal.reason.removeprefix("it splits the region: ")
            reason = reason.replace("which XLA does as well", f"and {NOTHING_LESS}")
            reason = reason.removeprefix("it is or holds a kernel, and ")
            if self._is_idle(reason, culprit.label):
                continue
            if refusal.operation == "builtin.module":
                # Other passes speak of the whole module only to say that it is not their case.
                ranked += [(2, reason)] * (refusal.name in (IF_PROFITABLE, INLINE, _PARTITIONER))
            elif refusal.name == IF_PROFITABLE:
                ranked.append((0, f"the audit dropped the rewrite: {reason}"))
            elif refusal.name == _PARTITIONER:
                # What it says of a reshard hides what it says of the operation that needs one.
                ranked.append((2 + reason.startswith("it changes a sharding"), reason))
            elif _TELLING.search(reason):
                ranked.append((1, reason))
        return min(ranked, key=lambda pair: pair[0], default=(0, None))[1]

    def _is_idle(self, reason: str, label: Label) -> bool:
        if "would reorder" in reason:  # otherwise the pattern's inexact twin had another reason
            return not self._is_exact
        if "the one before" in reason:  # it explains why rows are fetched one by one, and no more
            return label.primitive not in _ROW_ACCESS and not label.is_indexing
        return reason.startswith(_IDLE)

    def _found(self, kind: str, culprit: Culprit) -> list[Refusal]:
        label = culprit.label
        own, *outer = label.stack or (Frame("", 0),)
        if culprit.is_ours:
            return []
        if kind == "all-reduce" and label.primitive == "while" and not culprit.is_vote:
            return []  # a sum that was moved out of its loop
        found = [refusal for refusal in self._at.get(own, []) if _matters(refusal, label)]
        if label.in_loop and kind != "collective-permute":
            around = (refusal for frame in outer for refusal in self._at.get(frame, []))
            found += [refusal for refusal in around if refusal.operation == "stablehlo.while"]
        return found or self._overall


def unit_of(decision: UnitDecision) -> Unit:
    ours, stock, spoiler = decision.ours, decision.stock, decision.spoiler
    return Unit(
        source=_source_at(decision.positions),
        dropped=decision.dropped,
        messages=None if ours is None else ours.messages,
        bytes=None if ours is None else ours.bytes,
        stock_messages=None if stock is None else stock.messages,
        stock_bytes=None if stock is None else stock.bytes,
        spoiled_by=spoiler.operation.partition(".")[2] if spoiler else None,
        spoiled_at=_source_at(spoiler.positions) if spoiler else None,
    )


def _source_at(positions: tuple[Position, ...]) -> Source | None:
    return next(iter(Label(stack=tuple(map(frame_at, positions))).sources()), None)


def _matters(refusal: Refusal, label: Label) -> bool:
    name = _pass_of(refusal)
    if refusal.name == "foreign_call_per_shard":  # it also sees the library calls of JAX itself
        return label.primitive in _FOREIGN
    if refusal.operation in INDEXING:  # one line, such as a solve, may hold other operations too
        return label.is_indexing
    return name != "sw-normalize" and (label.is_collective or name != "sw-collectives")


def _pass_of(refusal: Refusal) -> str:
    pattern = registry().patterns.get(refusal.name)
    return (pattern and pattern.group) or refusal.name

"""Dividing a block into clusters: the operations that can run as one manual computation."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from shardwright.errors import Decline
from shardwright.ir.mlir import Block, Op, Value
from shardwright.ir.ops import inputs_of, is_pure, is_used, operations, producer
from shardwright.ir.sharding import Axes
from shardwright.ir.types import shape
from shardwright.ops.barrier import Barrier
from shardwright.ops.generators import Generator
from shardwright.ops.movement import Broadcast
from shardwright.passes.partition.legality import Legality, Role


@dataclass(eq=False, slots=True, kw_only=True)
class OpInfo:
    op: Op
    place: int
    sources: list["OpInfo"]
    role: Role | None
    """None if it stays outside all clusters."""
    is_split: bool
    is_member: bool = False
    phase: int = -1
    """Members run in even phases, and the operations between clusters in odd ones."""
    is_erased: bool = False


Cluster = list[OpInfo]


class Clustering:
    """The clusters of a block, each as large as the operations that cannot join allow."""

    def __init__(self, block: Block, legality: Legality, refuse: Callable[[Op, str], None]) -> None:
        self._legality, self._refuse = legality, refuse
        *ops, self._end = operations(block)
        self.infos: dict[Op, OpInfo] = {}
        self._is_sorted = False
        makers: dict[Value, OpInfo] = {}
        for op in ops:
            self.infos[op] = self._info(op, makers)
        self._ordered = list(self.infos.values())
        self._leave_idle_kernels()
        self._assign_phases()

    def _info(self, op: Op, makers: dict[Value, OpInfo]) -> OpInfo:
        """The results of `op` are added to `makers`."""
        values, results = inputs_of(op), list(op.results)
        sources = [makers[value] for value in values if value in makers]
        is_split = any(map(self._legality.is_split, results + values))
        try:
            role = self._legality.role(op)
        except Decline as refusal:
            role = None
            if is_split:
                self._refuse(op, str(refusal))
        info = OpInfo(op=op, place=len(self.infos), sources=sources, role=role, is_split=is_split)
        makers.update(dict.fromkeys(results, info))
        return info

    def _leave_idle_kernels(self) -> None:
        """What XLA does as well joins only to connect two anchors. So a lone product stays XLA's,
        whose accelerator back ends overlap it with its collectives."""
        joining = [(info, info.role) for info in self._ordered if info.role is not None]
        after, before = set[OpInfo](), set[OpInfo]()
        for info, role in joining:
            if role.is_anchor or not after.isdisjoint(info.sources):
                after.add(info)
        for info, role in reversed(joining):
            is_summary = role.lowering is not None and role.lowering.is_summary
            if role.is_anchor or info in before or (is_summary and info in after):
                before.update((info, *info.sources))
        for info, role in joining:
            # Outside, the barrier of one array would delay its slabs to a message of their own.
            is_free = isinstance(role.rule, Barrier) and len(info.op.results) == 1
            if role.moves_blocks and not ((is_free or info in after) and info in before):
                info.role = None
                why = self._legality.why_not_local(info.op, role.rule)
                self._refuse(info.op, f"{why}, which XLA does as well")

    def _assign_phases(self) -> None:
        last_effect = -1
        for info in self._ordered:
            info.phase = max((source.phase for source in info.sources), default=-1)
            if info.role is not None:
                is_own = info.is_split and not _is_copied_freely(info.role)
                info.is_member = is_own or any(source.is_member for source in info.sources)
            if info.is_member:
                info.phase += info.phase % 2
                continue
            info.phase |= 1
            if info.role is None and not is_pure(info.op):
                info.phase = last_effect = max(info.phase, last_effect)

    def phases(self) -> list[list[Cluster]]:
        """The connected clusters of each phase, the last phase first."""
        leader = {info: info for info in self._ordered if info.is_member}

        def find(info: OpInfo) -> OpInfo:
            while leader[info] is not info:
                leader[info] = leader[leader[info]]
                info = leader[info]
            return info

        for info in leader:
            for source in info.sources:
                if source.is_member and source.phase == info.phase:
                    leader[find(info)] = find(source)
        clusters: dict[OpInfo, Cluster] = {}
        for info in leader:
            clusters.setdefault(find(info), []).append(info)
        by_phase: dict[int, list[Cluster]] = {}
        for cluster in clusters.values():
            by_phase.setdefault(cluster[0].phase, []).append(cluster)
        return [by_phase[phase] for phase in sorted(by_phase, reverse=True)]

    def with_recomputed(self, cluster: Cluster) -> Cluster:
        """`cluster` and the earlier operations that it had better repeat than take as inputs.

        A value off the grid, such as a padded array, would cost an exchange to split evenly and
        another to bring back. So regions part only where values are at rest.
        """
        found, stack = set(cluster), list(cluster)
        while stack:
            for source in stack.pop().sources:
                if source in found or source.role is None or not source.role.is_mapped:
                    continue
                is_off_grid = source.is_member and not self._grids.issuperset(
                    self._extents(source.op.results)
                )
                if is_off_grid or _is_copied_freely(source.role):
                    found.add(source)
                    stack.append(source)
        return sorted(found, key=lambda info: info.place)

    @functools.cached_property
    def _grids(self) -> set[tuple[Axes, int]]:
        """The sharded extents of the arrays that enter clusters from outside."""
        found: set[tuple[Axes, int]] = set()
        for info in self._ordered:
            if info.is_member and not info.is_erased:
                found.update(self._extents(filter(self._comes_from_outside, info.op.operands)))
        return found

    def _comes_from_outside(self, value: Value) -> bool:
        source = self.infos.get(producer(value))
        return source is None or source.role is None

    def _extents(self, values: Iterable[Value]) -> Iterable[tuple[Axes, int]]:
        for value in values:
            pairs = zip(self._legality.sharding(value).dims, shape(value), strict=True)
            yield from (pair for pair in pairs if pair[0])

    def sort_by_phase(self) -> None:
        """Reorder the block, so that each cluster's inputs precede it and its users follow it."""
        if not self._is_sorted:
            self._is_sorted = True
            live = [info for info in self._ordered if not info.is_erased]
            if any(a.phase > b.phase for a, b in itertools.pairwise(live)):
                for info in sorted(live, key=lambda info: info.phase):
                    info.op.move_before(self._end)

    def erase_unused(self, infos: Sequence[OpInfo], erase: Callable[[Op], None]) -> None:
        for info in reversed(infos):
            if not info.is_erased and not any(map(is_used, info.op.results)):
                del self.infos[info.op]
                info.is_erased = True
                erase(info.op)


def _is_copied_freely(role: Role) -> bool:
    return isinstance(role.rule, Generator | Broadcast) and role.is_mapped

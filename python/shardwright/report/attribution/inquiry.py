"""From a compiled program to its findings."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from shardwright.ir.sharding import Mesh
from shardwright.report.attribution.advice import advice_on
from shardwright.report.attribution.blame import Blame, Culprit
from shardwright.report.attribution.causes import cause, operation_in_words
from shardwright.report.attribution.declined import Refusals
from shardwright.report.attribution.flow import DataflowGraph
from shardwright.report.attribution.labels import Label, Labels
from shardwright.report.attribution.layouts import layout_change, splitting_axes
from shardwright.report.attribution.placements import placements
from shardwright.report.attribution.repeated import repeated_instructions
from shardwright.report.attribution.sites import Sites, Tensor
from shardwright.report.model.findings import (
    Collective,
    Findings,
    Origin,
    RepeatedWork,
    ReplicaGroups,
    Source,
)
from shardwright.report.subjects import Subject
from shardwright.spmd.cost import Transfer
from shardwright.xla.collective_stats import Exchange
from shardwright.xla.hlo import Array, Instruction, Program
from shardwright.xla.replica_groups import axes_crossed, device_groups, in_mesh_order


class Inquiry:
    def __init__(
        self, subject: Subject, program: Program, exchanges: list[Exchange], meshes: list[Mesh]
    ) -> None:
        self._subject, self._program, self._exchanges = subject, program, exchanges
        self._flow, self._sites = DataflowGraph(program), Sites(subject.module)
        self._labels = Labels(program, self._sites.only_one_named)
        self._blame = Blame(
            self._labels, self._flow, self._sites, subject.run and subject.run.module
        )
        self._refusals = Refusals(subject.refusals, "exact" in (subject.pipeline or ""))
        self._machine = subject.cost_table()
        self._mesh_axes = {axis.name: axis for mesh in meshes[:1] for axis in mesh.axes}
        self._gathered: list[tuple[Source | None, Tensor]] = []
        self._groups = {e.done: device_groups(e, program.devices) for e in exchanges}
        distinct = dict.fromkeys(self._groups.values())
        self._axes = {groups: axes_crossed(groups, meshes) for groups in distinct}
        self._placed: dict[ReplicaGroups, ReplicaGroups] = {
            groups: in_mesh_order(groups, meshes[0]) if meshes else groups for groups in distinct
        }

    def findings(self) -> Findings:
        collectives, run = tuple(map(self._collective, self._exchanges)), self._subject.run
        arrays = placements(run.module if run else self._subject.module, self._gathered)
        return Findings(collectives, self._repeated_work(), arrays)

    def _collective(self, exchange: Exchange) -> Collective:
        sent = Transfer(exchange.kind, self._axes_of(exchange.done), exchange.bytes)
        shares: dict[Origin, int] = defaultdict(int)
        for culprit in self._blame.culprits(exchange):
            shares[self._origin(exchange, sent, culprit)] += culprit.bytes * exchange.repeats.count
        origins = (replace(origin, bytes=size) for origin, size in shares.items())
        return Collective(
            kind=exchange.kind,
            axes=sent.axes,
            type=_type_text(exchange.done.arrays),
            bytes_each=exchange.bytes,
            messages=exchange.repeats.count,
            repeats=exchange.repeats.count if exchange.repeats.known else None,
            origins=tuple(sorted(origins, key=lambda origin: -origin.bytes)),
            groups=self._placed[self._groups[exchange.done]],
            seconds=exchange.repeats.count * self._machine.price(sent) / 1e12,
        )

    def _axes_of(self, collective: Instruction) -> tuple[str, ...]:
        return self._axes[self._groups[collective]]

    def _origin(self, exchange: Exchange, sent: Transfer, culprit: Culprit) -> Origin:
        kind, axes, label = sent.kind, sent.axes, culprit.label
        site = self._sites.find(label)
        reach = math.prod(max(map(len, self._groups[g]), default=1) for g, _ in culprit.gathers)
        whole = reach >= self._program.devices
        why = cause(kind, culprit, site, self._axes_of, whole)
        sources = label.sources()
        source = next(iter(sources), None)
        crossed = tuple(self._mesh_axes[name] for name in axes if name in self._mesh_axes)
        change = layout_change(exchange.done, crossed, culprit, site, self._flow)
        refusal = self._refusals.most_telling(kind, culprit)
        advice = advice_on(sent, culprit, site, change, refusal, self._subject)
        if change and culprit.gathers:
            self._gathered.append((source, change[1]))
        # Of the gathers that assemble an array, each leaves it split by the axes of the next.
        chain = [gather for gather, _ in culprit.gathers]
        later = chain[chain.index(exchange.done) + 1 :] if exchange.done in chain else []
        split_by = {axis for gather in later for axis in self._axes_of(gather)}
        gone = axes + tuple(axis for gather in chain for axis in self._axes_of(gather))
        split_by.update(splitting_axes(kind, gone, change, site, set(self._mesh_axes)))
        return Origin(
            source,
            why,
            0,
            tuple(dict.fromkeys(sources))[1:],
            self._refusals.about(kind, culprit),
            library=label.library_source(),
            layouts=(change[0].text, change[1].text) if change else None,
            reason=advice.reason,
            remedy=advice.remedy,
            split_by=tuple(sorted(split_by)),
        )

    def _repeated_work(self) -> tuple[RepeatedWork, ...]:
        program = self._program
        blocks = self._subject.argument_blocks(program.devices)
        found = repeated_instructions(program, self._flow, self._groups, blocks)
        largest: dict[Source, tuple[Label, int]] = {}
        for instruction, elements in sorted(found, key=lambda pair: -pair[1]):
            label = self._labels[instruction]
            if elements and not label.is_callback and (sources := label.sources()):
                largest.setdefault(sources[0], (label, elements))
        return tuple(
            RepeatedWork(source, operation_in_words(label, self._sites.find(label)), elements)
            for source, (label, elements) in largest.items()
        )


def _type_text(arrays: Sequence[Array]) -> str:
    """Such as "f32[8,4]" or "3 x f32[8], s32[8]"."""
    runs = ((array, len(list(same))) for array, same in groupby(arrays))
    return ", ".join(f"{count} x {array}" if count > 1 else str(array) for array, count in runs)

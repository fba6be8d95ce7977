"""The pass that replaces clusters by manual computations."""

import sys
from dataclasses import dataclass

from shardwright.errors import Decline, InputError
from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Block, Op
from shardwright.ir.ops import CONTROL_FLOW, body, functions, walk
from shardwright.ir.sharding import read_meshes
from shardwright.ops.registry import named_lowerings, named_lowerings_of, rule_for, rules
from shardwright.ops.rule import Target
from shardwright.passes.partition.cluster import Cluster, Clustering
from shardwright.passes.partition.graph.printer import print_graph
from shardwright.passes.partition.legality import Legality, nested_roles
from shardwright.passes.partition.plan.printer import print_plan
from shardwright.passes.partition.plan.program import Launch
from shardwright.passes.partition.region import PlannedRegion
from shardwright.rewrite.driver import apply_patterns
from shardwright.rewrite.machine_files import resolve_machine
from shardwright.rewrite.registry import module_pass, registry
from shardwright.rewrite.run import UNROLLED, Run

_NAME = "sw-partition"


@dataclass(frozen=True)
class PartitionOptions:
    exact: bool = False
    """Leave out the lowerings that may reorder floating-point arithmetic."""
    dump: str = ""
    """Print each region's `graph` or `plan` to the standard error."""
    machine: str = ""
    """From this pass on, plan for this built-in machine or machine file."""

    def __post_init__(self) -> None:
        if self.dump not in ("", "graph", "plan"):
            raise ValueError(f"dump is graph or plan, not {self.dump!r}")
        try:
            resolve_machine(self.machine or "cpu")
        except InputError as error:
            raise ValueError(str(error)) from None


@module_pass(_NAME)
def partition(run: Run, options: PartitionOptions) -> None:
    """Run each cluster of data movement and kernels, and the work between, as one region.

    Before: slices, pads, rolls, updates, scans and transforms along sharded dimensions, each of
    which XLA would partition on its own.

    After: an `sdy.manual_computation` with one packed `collective_permute` for each direction.
    A cluster stays as it is where that is no better than what XLA does.
    """
    if options.machine:
        run.plan_for(resolve_machine(options.machine))
    found = (rule_for(op) for _, op in run.named_operations())
    if not any(rule and rule.may_beat_xla for rule in found):
        return
    if reason := run.obstacle():
        run.refuse(_NAME, run.module.operation, reason)
        return
    has_leftovers = False
    for mesh in read_meshes(run.module).values():
        if mesh.size > 1:
            target = Target(mesh=mesh, machine=run.machine, exact=options.exact)
            partitioner = _Partitioner(run, target, options.dump)
            for function in functions(run.module).values():
                if len(function.regions[0].blocks) == 1:
                    partitioner.block(body(function))
            has_leftovers |= partitioner.has_leftovers
            if partitioner.regions:
                run.changed()
    if has_leftovers:
        named = (each for each in named_lowerings() if each.exact or not options.exact)
        run.gains += apply_patterns(run, [registry().patterns[each.name] for each in named])


class _Partitioner:
    def __init__(self, run: Run, target: Target, dump: str) -> None:
        self.regions = 0
        self.has_leftovers = False
        """Whether a kernel that could not join may still pay as a region of its own."""
        self._run, self._target, self._dump = run, target, dump
        self._shardings = run.shardings()
        self._barred: dict[Op, str] = {}
        """The kernels and reshards of the clusters that lost, with the reason."""

    def block(self, block: Block) -> None:
        clustering, lost = self._attempt(block, None)
        if lost:  # their stencils may win without their kernels
            clustering, _ = self._attempt(block, lost)
        for op in [op for op in clustering.infos if op.name in CONTROL_FLOW]:
            for region in range(len(op.regions)):
                self.block(body(op, region))

    def _attempt(self, block: Block, only: set[Op] | None) -> tuple[Clustering, set[Op]]:
        """Returns the operations of the clusters that lost and are worth dividing."""

        def obstacle(op: Op) -> str | None:
            if self._run.is_frozen(op):
                return "the audit found that XLA does better with it"
            is_done = only is not None and op not in only and op.block == block
            return "it is settled" if is_done else self._barred.get(op)

        def refuse(op: Op, reason: str) -> None:
            if only is None or op in only:
                self._run.refuse(_NAME, op, f"it splits the region: {reason}")
                self.has_leftovers |= bool(named_lowerings_of(op, legality.sharding))

        legality = Legality(self._target, self._shardings, obstacle)
        clustering, regions, lost = Clustering(block, legality, refuse), self.regions, Cluster()
        # Later clusters go first: what they recompute, the earlier ones need not deliver.
        for clusters in clustering.phases():
            if self.regions > regions:
                clustering.erase_unused([i for cluster in clusters for i in cluster], self._erase)
            live = ([info for info in cluster if not info.is_erased] for cluster in clusters)
            worthwhile = [each for each in live if _anchors(clustering.with_recomputed(each))]
            together = sorted((i for each in worthwhile for i in each), key=lambda i: i.place)
            if len(worthwhile) > 1 and self._replace(legality, clustering, together) is None:
                continue
            for cluster in worthwhile:
                if (reason := self._replace(legality, clustering, cluster)) is not None:
                    lost += cluster if self._give_up(cluster, reason) else []
        return clustering, {info.op for info in lost if not info.is_erased}

    def _give_up(self, cluster: Cluster, reason: str) -> bool:
        """Says whether there were kernels to bar."""
        roles = {info.op: info.role for info in cluster if info.role is not None}
        kernels = [op for op, role in nested_roles(roles) if role.moves_blocks and role.rule]
        self._barred.update(dict.fromkeys(kernels, reason))
        self.has_leftovers |= any(role.gains for role in roles.values())
        if not kernels:
            for op in _anchors(cluster):
                self._run.refuse(_NAME, op, reason)
            # Moves that XLA does well are a gain if they replace a gather, or other moves.
            replaced = filter(None, map(rules().get, self._run.replaced))
            self._run.gains += any(rule.may_beat_xla for rule in replaced)
        return bool(kernels)

    def _replace(self, legality: Legality, clustering: Clustering, cluster: Cluster) -> str | None:
        """Returns the reason if the cluster stays."""
        try:
            region = PlannedRegion(legality, clustering, cluster)
        except Decline as refusal:
            return str(refusal)
        strategy, statistics = region.strategy, self._run.statistics
        if self._dump == "graph":
            print(print_graph(strategy.graph), file=sys.stderr)
        elif self._dump == "plan":
            print(print_plan(strategy.program, strategy.graph.axes), file=sys.stderr)
        made = region.build(Builder())
        for output, new, sharding in zip(region.outputs, made, strategy.outputs, strict=True):
            output.value.replace_all_uses_with(new)
            self._shardings.assume(new, sharding)
        for constant, sharding in region.assignment.constants.items():
            self._shardings.assume(constant, sharding)
        clustering.erase_unused(region.infos, self._erase)
        legality.repeats.forget()
        launches = (op.kernel.lowering for op in strategy.program if isinstance(op, Launch))
        statistics.update([_NAME, *(lowering.name for lowering in launches if lowering.name)])
        if any(op.scope.steps > 1 for op in strategy.program):
            statistics[UNROLLED] += 1
        self._run.gains += 1
        self.regions += 1
        return None

    def _erase(self, op: Op) -> None:
        """MLIR gives the address of an erased operation to a new one."""
        for inner in walk(op) if self._barred else ():
            self._barred.pop(inner, None)
        op.erase()


def _anchors(cluster: Cluster) -> list[Op]:
    return [info.op for info in cluster if info.role and info.role.is_anchor]

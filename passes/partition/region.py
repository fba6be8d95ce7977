"""Planning one cluster, and putting a manual computation in its place."""

from collections.abc import Mapping, Sequence

from shardwright.errors import require
from shardwright.ir.builder import Builder
from shardwright.ir.entry import is_hoisted_constant, is_public, state_argument_sharding
from shardwright.ir.manual import manual_region
from shardwright.ir.mlir import Op, Type, Value
from shardwright.ir.ops import ancestors, inputs_of, producer, use_sites
from shardwright.ir.sharding import signature_sharding
from shardwright.ir.types import rank
from shardwright.ops.choices import is_generated
from shardwright.passes.partition.cluster import Cluster, Clustering
from shardwright.passes.partition.emit.emitter import Emitter
from shardwright.passes.partition.emit.storing import store_costly_work
from shardwright.passes.partition.legality import Legality, Role
from shardwright.passes.partition.sharding_search import Assignment, Output, ShardingSearch
from shardwright.passes.partition.strategy import Strategy, best_strategy
from shardwright.spmd.device import Device


class PlannedRegion:
    """Making one changes no IR. It raises `Decline` if the cluster is better left to XLA."""

    def __init__(self, legality: Legality, clustering: Clustering, cluster: Cluster) -> None:
        self._clustering, self._last = clustering, cluster[-1].op
        self.outputs = require(_outputs(cluster) or None, "nothing uses it")
        self.infos = clustering.with_recomputed(cluster)
        roles = {info.op: info.role for info in self.infos if info.role is not None}
        has_choices = _has_choices(roles, self.outputs)
        self.assignment = (
            ShardingSearch(legality, roles, self.outputs) if has_choices else Assignment(legality)
        )
        self.strategy = best_strategy(legality, roles, self.outputs, self.assignment)
        # Such an input would outlive the loop that defines it, and MLIR would crash on that.
        makers = filter(None, (producer(node.value) for node in self.strategy.plan.inputs))
        is_inner = any(outer in roles for op in makers for outer in ancestors(op))
        require(not is_inner, "its plan reads a value of a loop from outside that loop")

    def build(self, builder: Builder) -> list[Value]:
        """What replaces each of `outputs`."""
        self._clustering.sort_by_phase()
        for constant, sharding in self.assignment.constants.items():
            state_argument_sharding(constant, sharding)
        builder.move_before(self._last)
        return build_region(builder, self.strategy, [output.value.type for output in self.outputs])


def build_region(builder: Builder, strategy: Strategy, types: Sequence[Type]) -> list[Value]:
    graph, inputs, tiles = strategy.graph, strategy.plan.inputs, strategy.tiles

    def build_body(blocks: list[Value]) -> Sequence[Value]:
        # A rewriter would remember the operations that the emitter builds and erases again.
        device = Device(Builder(builder.point, builder.location), strategy.outputs[0].mesh)
        arguments = dict(zip(inputs.values(), blocks, strict=True))
        emitter = Emitter(device, graph.axes, tiles, strategy.machine)
        results = emitter.scope(graph.top, arguments, tiles[graph.top][-1].assemblies)
        if strategy.machine.stores_steps and builder.point is not None:
            store_costly_work(builder.point.block, strategy.machine)
        return results

    return manual_region(
        builder,
        [(node.value, node.sharding) for node in inputs],
        list(zip(types, strategy.outputs, strict=True)),
        build_body,
    )


def _has_choices(roles: Mapping[Op, Role], outputs: Sequence[Output]) -> bool:
    """Between fixed shardings, a lone kernel has its cheapest lowering, as do local ones."""
    kernels = [(op, role) for op, role in roles.items() if role.moves_blocks]
    if not kernels or any(output.is_open for output in outputs):
        return bool(kernels)
    if not any(role.may_relayout for _, role in kernels):
        return any(is_hoisted_constant(x) for op in roles for x in inputs_of(op))
    if len(kernels) > 1:
        return True
    [(kernel, role)] = kernels
    arrays = (x for op in roles if op != kernel for x in op.results if rank(x))
    is_alone = role.rule is not None and all(map(is_generated, arrays))
    return not is_alone or any(map(is_hoisted_constant, kernel.operands))


def _outputs(cluster: Cluster) -> list[Output]:
    members, found = {info.op for info in cluster}, []
    for info in cluster:
        for result in info.op.results:
            uses = [use for use in use_sites(result) if _outermost(use[0], info.op) not in members]
            if uses:
                found.append(Output(result, all(_is_unstated_result(*use) for use in uses)))
    return found


def _is_unstated_result(user: Op, index: int) -> bool:
    function = user.parent.operation
    is_result = user.name == "func.return" and is_public(function)
    return is_result and signature_sharding(function, "res_attrs", index) is None


def _outermost(user: Op, sibling: Op) -> Op:
    """The operation that is or contains `user`, in the block of `sibling`."""
    while user.block != sibling.block:
        user = user.parent.operation
    return user

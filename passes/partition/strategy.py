"""Choosing a plan for a cluster, or leaving the cluster to XLA."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from shardwright.errors import Decline
from shardwright.geometry.boxes import volume
from shardwright.ir.mlir import Op, Value
from shardwright.ir.sharding import Sharding
from shardwright.ops.choices import Pricer, Reshard, must_move
from shardwright.passes.partition.emit.packing import buffer_layout
from shardwright.passes.partition.emit.reducing import store_reduced_stencils
from shardwright.passes.partition.emit.tiles import Tile, Tiler
from shardwright.passes.partition.emit.widening import widen_interiors
from shardwright.passes.partition.emit.wrapping import share_wraps
from shardwright.passes.partition.graph.build import Graph
from shardwright.passes.partition.graph.layouts import infer_layouts
from shardwright.passes.partition.graph.nodes import AxisGroups, Node, Scope
from shardwright.passes.partition.growth import code_growth
from shardwright.passes.partition.legality import Legality, Role, handovers, nested_roles
from shardwright.passes.partition.plan.planner import Plan, Planner
from shardwright.passes.partition.plan.program import Compute, Launch, LocalOp, Message
from shardwright.passes.partition.plan.schedule import pack_messages
from shardwright.passes.partition.sharding_search import Assignment, Output
from shardwright.passes.partition.unrolling import unrollings
from shardwright.spmd.cost import Cost, LocalWork, Machine, Transfer
from shardwright.xla.baseline import BaselineCost
from shardwright.xla.verdict import is_worth_corners

_SHALLOW_HALO, _ONE_TIME_STEP, _DEEPEST_HALO = 2, 6, 12
_MOST_GROWTH = 250
"""Operations that XLA compiles again because of a deep halo: some seconds on a CPU."""
_MOST_ARITHMETIC = 1.25
"""Times stock's, unless the rest takes less time than stock's messages do."""

_Results = list[tuple[Node, AxisGroups]]


@dataclass(kw_only=True)
class Strategy:
    machine: Machine
    graph: Graph
    outputs: list[Sharding]
    plan: Plan
    program: list[LocalOp]
    min_peeled_elements: int | None
    """The size from which blocks are split into interior and boundary, or None for never."""

    @functools.cached_property
    def tiles(self) -> dict[Scope, list[Tile]]:
        tiles = Tiler(self.program, self.min_peeled_elements, self.machine).tiles()
        if self.machine.widens_interiors:
            widen_interiors(tiles)
        return tiles

    @functools.cached_property
    def traffic(self) -> Cost:
        axes, cost = self.graph.axes, Cost()
        for op in self.program:
            if isinstance(op, Message):
                kind = "all-reduce" if op.route is None else "collective-permute"
                sent = Transfer.over(kind, axes[op.axis_group], buffer_layout(op).bytes)
                cost.add(sent, op.scope.repeats)
            elif isinstance(op, Launch):
                for sent in op.kernel.lowering.transfers:
                    cost.add(sent, op.kernel.repeats)
        return cost

    @property
    def grows_too_much(self) -> bool:
        if self.min_peeled_elements is not None:  # only a short program is peeled
            return False
        return code_growth(self.graph.nodes, itertools.chain(*self.tiles.values())) > _MOST_GROWTH

    @property
    def heavy_arithmetic(self) -> int:
        """Of the operations that do more than one for each element."""
        total = 0
        for tile in (tile for tiles in self.tiles.values() for tile in tiles):
            if isinstance(op := tile.node, Launch):
                total += op.kernel.arithmetic * op.kernel.repeats
            elif isinstance(op, Compute) and op.node.how.arithmetic > 1:
                total += op.node.how.arithmetic * volume(tile.box) * op.node.varies_in.repeats
        return total


def best_strategy(
    legality: Legality,
    roles: Mapping[Op, Role],
    outputs: Sequence[Output],
    assignment: Assignment,
    forced: bool = False,
) -> Strategy:
    """Raises `Decline` if no plan beats XLA's, unless one is `forced`."""
    machine, graph = legality.target.machine, Graph(legality, assignment, roles)
    shardings = list(map(assignment.output_sharding, outputs))
    pairs = zip(outputs, shardings, strict=True)
    wanted = [(output.value, each) for output, each in pairs]
    rolled = graph, _results(graph, wanted)
    baseline = _baseline(legality, roles, graph)
    stock, pace = baseline.cost, machine
    if gaining := [op for op, role in nested_roles(roles) if role.gains and role.rule]:
        values = (x for op in gaining for x in (*op.operands, *op.results))
        pace = Pricer(legality.target, legality.repeats, values).machine

    def planned(
        widest_halo: Callable[[int, int], int], of: tuple[Graph, _Results] = rolled
    ) -> Strategy:
        graph, results = of
        plan = Planner({}, widest_halo).plan(graph.nodes, results, graph.top)
        if cuts := plan.halos.cheapest():
            plan = Planner(cuts, widest_halo).plan(graph.nodes, results, graph.top)
        program = pack_messages(plan.results)
        if machine.shares_wraps:
            program = share_wraps(program, machine.min_peeled_elements)
        peeled = machine.min_peeled_elements if _is_short(program, machine) else None
        if machine.stores_steps and peeled is not None:
            program = store_reduced_stencils(program, peeled)
        return Strategy(
            machine=machine,
            graph=graph,
            outputs=shardings,
            plan=plan,
            program=program,
            min_peeled_elements=peeled,
        )

    def sends_less(strategy: Strategy, stock: Cost = stock) -> bool:
        ours, peeled = strategy.traffic, strategy.min_peeled_elements
        sent = replace(stock, arithmetic=0)
        if ours.bytes > stock.bytes:
            return is_worth_corners(ours, stock)
        if baseline.is_lower_bound or pace.time(ours) < pace.time(sent):
            return True
        # With equal traffic, peeling still saves a copy of the block for each shift.
        largest = max(map(volume, strategy.plan.results.boxes))
        saves_copies = stock.messages > 1 and peeled is not None and largest >= peeled
        return saves_copies and ours.messages <= stock.messages and any(graph.accesses)

    strategy = planned(functools.partial(_widest_halo, machine))
    if strategy.plan.has_deep_halo and not sends_less(strategy):
        strategy = planned(lambda block_size, face: 0)
    elif strategy.plan.has_deep_halo and strategy.grows_too_much:
        shallow = planned(lambda block_size, face: min(_SHALLOW_HALO, block_size // 2))
        strategy = shallow if sends_less(shallow) and not shallow.grows_too_much else strategy
    if loops := unrollings(strategy.program, machine):
        longer = Graph(legality, assignment, roles, {op: k.steps for op, k in loops.items()})
        depth = max(k.depth for k in loops.values())
        unrolled = planned(
            lambda *block: max(_widest_halo(machine, *block), min(depth, block[0] // 2)),
            (longer, _results(longer, wanted)),
        )
        gains = is_worth_corners(unrolled.traffic, strategy.traffic) and sends_less(unrolled)
        is_alike = unrolled.min_peeled_elements == strategy.min_peeled_elements
        strategy = unrolled if gains and is_alike and not unrolled.grows_too_much else strategy
    if forced or baseline.may_fail:
        return strategy
    # What XLA wastes is a reason for a region, but none for a deep halo that wastes less.
    if not sends_less(strategy) and not sends_less(strategy, stock := baseline.with_whole_rows):
        raise Decline(f"its plan of {strategy.traffic} is no better than XLA's {stock}")
    heavy = strategy.heavy_arithmetic if stock.arithmetic else 0
    delay = machine.price(LocalWork(heavy - stock.arithmetic))
    wait = machine.time(replace(stock, arithmetic=0))
    if heavy > _MOST_ARITHMETIC * stock.arithmetic and delay > wait:
        raise Decline(f"its plan does {heavy / stock.arithmetic:.1f} times XLA's arithmetic")
    return strategy


def _is_short(program: Sequence[LocalOp], machine: Machine) -> bool:
    """Whether a padded copy would be a large part of its work. Some kernels read one anyway."""
    computed = [op.node.how for op in program if isinstance(op, Compute)]
    is_padded = any(how.is_padded and not how.fuses for how in computed)
    return len(computed) <= machine.max_peeled_ops and not is_padded


def _results(graph: Graph, wanted: Sequence[tuple[Value, Sharding]]) -> _Results:
    """This completes the graph."""
    results = [(graph.node(value, each), graph.groups_of(each)) for value, each in wanted]
    infer_layouts(graph.nodes, graph.top)
    return results


def _widest_halo(machine: Machine, block_size: int, face: int) -> int:
    """How deep a halo is recomputed, for blocks `block_size` long with `face` cells across."""
    affordable = min(max(machine.message_updates // face, _ONE_TIME_STEP), _DEEPEST_HALO)
    return min(affordable, block_size // 2)


def _baseline(legality: Legality, roles: Mapping[Op, Role], graph: Graph) -> BaselineCost:
    given = legality.sharding
    baseline = BaselineCost(given, legality.repeats, graph.same, legality.target.machine)
    for op, role in nested_roles(roles):
        if role.rule is None:
            for value, result in handovers(op):
                if must_move(value, given(value), given(result)):
                    baseline.add_reshard(Reshard(value, given(value), given(result)))
            continue
        if role.shifts:
            hint = given(op.results[0])
            sharding, array = graph.accesses.get(op, (None, None))
            if array is None or sharding != hint:
                array = role.rule.access(op, hint, legality.target)[0]
            baseline.add_shifts(op, array)
        if role.stock is not None and (
            role.moves_blocks or role.gains or role.rule.arithmetic(op) > 1
        ):
            baseline.add_lowering(op, role.rule, role.stock)
    return baseline

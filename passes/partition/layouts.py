"""The pass that moves the sharding to a dimension that a run of operations treats independently."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from shardwright.errors import Decline
from shardwright.ir.entry import is_hoisted_constant
from shardwright.ir.mlir import Block, Location, Op, Value
from shardwright.ir.ops import (
    CONTROL_FLOW,
    ancestors,
    blocks_of,
    body,
    functions,
    inputs_of,
    operations,
    producer,
)
from shardwright.ir.sharding import read_meshes
from shardwright.ir.types import is_static_tensor
from shardwright.ops.dot import is_gram_product
from shardwright.ops.linalg import MatrixBatch
from shardwright.ops.registry import known_factors, rule_for
from shardwright.ops.rule import Target
from shardwright.ops.splits import spare_layouts
from shardwright.passes.partition.dealing import Deal
from shardwright.passes.partition.leaves import equal_leaves
from shardwright.passes.partition.legality import Legality, Role
from shardwright.passes.partition.pinning import pin_shardings
from shardwright.passes.partition.sharding_search import Output, ShardingSearch
from shardwright.rewrite.registry import module_pass
from shardwright.rewrite.run import Run

_NAME = "sw-layouts"
_DOT = "stablehlo.dot_general"
_DEEPEST_CONSTANT = 100
_Runs = list[list[Location]]
"""For each run that took a new layout, where its operations are."""


@dataclass(frozen=True)
class LayoutOptions:
    exact: bool = False
    """Leave out the layouts that may reorder floating-point arithmetic."""


@module_pass(_NAME)
def choose_layouts(run: Run, options: LayoutOptions) -> None:
    """Move the sharding to a dimension that a run of operations treats independently.

    Before: fifteen products of a stack of matrices `x[layer, row@d, column]`, each of which gathers

    After: an all-to-all to `x[layer@d, row, column]`, the same products with that sharding stated,
    and an all-to-all back
    """
    for function in functions(run.module).values():
        if len(function.regions[0].blocks) != 1 or not (heavy := _heavy_ops(function)):
            continue
        if run.obstacle():
            return
        for mesh in (each for each in read_meshes(run.module).values() if each.size > 1):
            target = Target(mesh=mesh, machine=run.machine, exact=options.exact)
            for step in (_deal_leaves, _move_runs):
                if changed := step(run, _legality(run, target), function, heavy):
                    _record(run, changed)
                    heavy = _heavy_ops(function)


def _legality(run: Run, target: Target) -> Legality:
    def obstacle(op: Op) -> str | None:
        return "the audit found that XLA does better with it" if run.is_frozen(op) else None

    return Legality(target, run.shardings(), obstacle)


def _record(run: Run, changed: _Runs) -> None:
    if (known := run.provenance) is not None:
        known.tied += (set(map(known.origins.at, places)) for places in changed)
    run.statistics[_NAME] += len(changed)
    run.gains += len(changed)
    run.changed()


def _deal_leaves(run: Run, legality: Legality, function: Op, heavy: list[Op]) -> _Runs:
    """Arrays with no dimension to spare get one, if several take the same work."""
    deals, changed = [], []
    stuck = [op for op in heavy if _works_on_one_array(op, legality)]
    blocks = (outer.block for op in stuck for outer in (op, *ancestors(op))[-3::-1])
    for block in dict.fromkeys(blocks) if len(stuck) > 1 else ():
        for leaves in equal_leaves(block, stuck, legality):
            try:
                deals.append(Deal(legality, leaves))
            except Decline as refusal:
                run.refuse(_NAME, leaves[0].ops[-1], str(refusal))
        if deals:
            break  # the analysis of another block would be out of date
    for deal in deals:
        places = [op.location for leaf in deal.leaves for op in leaf.ops]
        try:
            deal.build()
        except Decline as refusal:
            run.refuse(_NAME, deal.leaves[0].ops[-1], str(refusal))
        else:
            changed.append(places)
    return changed


def _move_runs(run: Run, legality: Legality, function: Op, heavy: list[Op]) -> _Runs:
    @functools.cache
    def becomes_region(op: Op) -> bool:
        """`sw-partition` searches such a loop itself, and knows what its halos cost."""
        try:
            return op.name == "stablehlo.while" and legality.role(op).is_anchor
        except Decline:
            return False

    is_free = _constant_test(legality)
    stuck = (op for op in heavy if _has_better_layout(op, legality, is_free))
    seeds = {op: None for op in stuck if not any(map(becomes_region, ancestors(op)))}
    if not seeds:
        return []
    outputs = dict[Output, None]()
    roles = _roles(body(function), legality, outputs)
    search = ShardingSearch(legality, roles, list(outputs), seeds.__contains__)
    try:
        return pin_shardings(search, seeds, run.module)
    except Decline as refusal:
        for op in seeds:
            run.refuse(_NAME, op, str(refusal))
        return []


def _heavy_ops(function: Op) -> list[Op]:
    rules = ((op, rule_for(op)) for op in _outside_regions(body(function)))
    return [op for op, rule in rules if rule is not None and rule.seeks_layout]


def _outside_regions(block: Block) -> list[Op]:
    found = []
    for op in operations(block):
        found.append(op)
        for inner in blocks_of(op) if op.name in CONTROL_FLOW else ():
            found += _outside_regions(inner)
    return found


def _works_on_one_array(op: Op, legality: Legality) -> bool:
    """Whether it is a Gram product, a factorisation or a sort of a sharded array."""
    is_inner = is_gram_product(op) or op.name not in (_DOT, "stablehlo.dynamic_slice")
    return is_inner and any(map(legality.is_split, op.operands))


def _has_better_layout(op: Op, legality: Legality, is_free: Callable[[Value], bool]) -> bool:
    """Whether `op` has to communicate where it lies, and would not somewhere else.

    One that has a lowering of its own which beats XLA's is for `sw-partition`, but for a
    factorisation: the solves after it, which Shardy leaves whole, would not join its region.
    """
    if not any(map(legality.is_split, op.operands)) or not (factors := known_factors(op)):
        return False
    spare = spare_layouts(op, factors, legality.sharding, is_free, is_gram_product(op))
    if next(spare, None) is None:
        return False
    try:
        role = legality.role(op)
    except Decline:
        return False
    return role.moves_blocks and (not role.gains or isinstance(role.rule, MatrixBatch))


def _constant_test(legality: Legality) -> Callable[[Value], bool]:
    """A quick guess at `Sites.is_free`, which needs no role for any operation."""
    known: dict[Value, bool] = {}

    def is_free(value: Value, depth: int = 0) -> bool:
        if (found := known.get(value)) is None:
            if not legality.is_split(value):
                found = True
            elif (op := producer(value)) is None:
                found = is_hoisted_constant(value)
            else:
                is_plain = depth < _DEEPEST_CONSTANT and rule_for(op) is not None
                found = is_plain and all(is_free(x, depth + 1) for x in op.operands)
            known[value] = found
        return found

    return is_free


def _roles(block: Block, legality: Legality, outputs: dict[Output, None]) -> dict[Op, Role]:
    """Of the operations that have one. What the others read is added to `outputs`."""
    roles: dict[Op, Role] = {}
    *ops, end = operations(block)
    for op in ops:
        try:
            if op.name in CONTROL_FLOW:
                legality.check_frame(op)
                blocks = (_roles(each, legality, outputs) for each in blocks_of(op))
                roles[op] = Role(inner={k: v for some in blocks for k, v in some.items()})
            else:
                roles[op] = legality.role(op)
        except Decline:
            read = filter(is_static_tensor, inputs_of(op))
            outputs.update((Output(value, is_open=False), None) for value in read)
    if end.name == "func.return":
        read = filter(is_static_tensor, end.operands)
        outputs.update((Output(value, is_open=False), None) for value in read)
    return roles

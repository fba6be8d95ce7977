"""The reshards that other passes have left to XLA, and that XLA does badly."""

from collections.abc import Iterator

from shardwright.ir.builder import Builder
from shardwright.ir.entry import is_public
from shardwright.ir.mlir import Attribute, Block, Op, Value, ir, sdy
from shardwright.ir.ops import (
    CONSTRAINTS,
    ELEMENTWISE,
    TERMINATORS,
    blocks_of,
    body,
    functions,
    ints_attr,
    operations,
    producer,
)
from shardwright.ir.sharding import (
    Mesh,
    Sharding,
    closed_dims,
    read_meshes,
    read_sharding,
    read_shardings,
    shard_count,
    signature_sharding,
)
from shardwright.ir.types import element_bytes, element_type, is_static_tensor, rank, shape
from shardwright.ops.choices import is_generated
from shardwright.rewrite.driver import GroupOptions, apply_patterns
from shardwright.rewrite.registry import module_pass, registry
from shardwright.rewrite.run import Run
from shardwright.spmd.bits import is_float8
from shardwright.spmd.cost import Machine
from shardwright.spmd.lowering import kernel_region
from shardwright.spmd.moves import Kind, Move
from shardwright.spmd.reshard import Payload, reshard, reshard_route

NAME = "sw-reshards"
_REGION, _TRANSPOSE, _WHILE = "sdy.manual_computation", "stablehlo.transpose", "stablehlo.while"


@module_pass(NAME)
def reshards(run: Run, options: GroupOptions) -> None:
    """Change a sharding by the shortest route, where XLA would take a detour or gather the array.

    Before: `x[y, _, x]`, returned or constrained as `[_, (x, y), _]`, which XLA gathers

    After: an `sdy.manual_computation` with one `all_to_all` over both axes
    """
    chosen = [p for p in registry().group(NAME) if p.exact or not options.exact]
    run.gains += apply_patterns(run, chosen)
    meshes = read_meshes(run.module)
    if not any(map(has_several_axes, meshes.values())):
        return
    ops = [op for function in functions(run.module).values() for op in _outside_regions(function)]
    if not _may_disagree(ops, meshes) or run.obstacle():
        return
    shardings, machine = run.shardings(), run.machine
    edges = []
    for op in ops:
        for index, end in _wanted(op, run, meshes):
            value = op.operands[index]
            # A return has no place of its own in the program, so it borrows its operand's.
            blamed = producer(value) or op if op.name in TERMINATORS else op
            start = shardings[value]
            if start and is_roundabout(value, start, end, machine) and not run.is_frozen(blamed):
                edges.append((op, index, start, end, blamed.location))
    builder, made = Builder(), dict[tuple[Value, Sharding, Block], Value]()
    for op, index, start, end, location in edges:
        if (key := (value := op.operands[index], end, op.block)) not in made:
            builder.point, builder.location = ir.InsertionPoint(op), location
            moved = reshard(value, start, end, machine.bandwidths)
            [made[key]] = kernel_region(builder, moved, [value.type])
        op.operands[index] = made[key]
    if made:
        run.statistics[NAME] += len(made)
        run.gains += len(made)
        run.changed()


def has_several_axes(mesh: Mesh) -> bool:
    return sum(axis.size > 1 for axis in mesh.axes) > 1


def is_widened(value: Value, machine: Machine) -> bool:
    """Whether XLA moves it in a wider type, which changes the bits of a NaN."""
    return machine.widens_float8 and is_float8(element_type(value))


def is_roundabout(value: Value, start: Sharding, end: Sharding, machine: Machine) -> bool:
    """Whether we reshard better than XLA.

    XLA is right where a slice and a permute do, or one gather or all-to-all of one dimension,
    unless it widens the elements for that.
    """
    if start.mesh != end.mesh or start.unreduced or end.unreduced or is_generated(value):
        return False
    counts = [(shard_count(a), shard_count(b)) for a, b in zip(start.dims, end.dims, strict=True)]
    widens = is_widened(value, machine)
    if (all(new % old == 0 for old, new in counts) and not widens) or not can_be_sent(value):
        return False
    if any(n < max(pair) for n, pair in zip(shape(value), counts, strict=True)):
        return False
    if widens:
        return not start.covers(end)
    payload = Payload(shape(value), element_bytes(element_type(value)))
    move, *rest = reshard_route(payload, start.dims, end.dims, machine.bandwidths).steps
    assert isinstance(move, Move)
    return bool(rest) or move.kind is Kind.DELIVER or not move.is_simple


def can_be_sent(value: Value) -> bool:
    element = element_type(value)
    if not is_static_tensor(value) or not all(0 < n < 1 << 30 for n in shape(value)):
        return False
    if isinstance(element, ir.FloatType):
        return element.width in (8, 16, 32, 64)
    return isinstance(element, ir.IntegerType | ir.ComplexType)


def _outside_regions(root: Op) -> Iterator[Op]:
    for op in (op for block in blocks_of(root) for op in operations(block)):
        yield op
        if op.name in (_WHILE, "stablehlo.case", "stablehlo.if"):
            yield from _outside_regions(op)


def stated_result(end: Op, index: int) -> Attribute | None:
    """The sharding that the caller has asked of one operand of a `func.return`."""
    function = end.parent.operation
    stated = signature_sharding(function, "res_attrs", index) if is_public(function) else None
    return stated if stated is not None and all(closed_dims(stated)) else None


def _may_disagree(ops: list[Op], meshes: dict[str, Mesh]) -> bool:
    """False for most programs on a grid, which spares them a propagation."""
    stated: set[Attribute] = set()
    given: set[Attribute] = set()
    for op in ops:
        if op.name == _TRANSPOSE:
            return True
        if op.name in CONSTRAINTS:
            stated.add(op.attributes["sharding"])
        elif op.name == _REGION:
            for side in ("in_shardings", "out_shardings"):
                given.update(sdy.TensorShardingPerValueAttr(op.attributes[side]).shardings)
        elif op.name == "func.return":
            function = op.parent.operation
            arguments = range(len(op.block.arguments))
            given.update(
                filter(None, (signature_sharding(function, "arg_attrs", k) for k in arguments))
            )
            stated.update(filter(None, (stated_result(op, k) for k in range(len(op.operands)))))
    layouts = set()
    for attribute in stated | given:
        dims = read_sharding(attribute, meshes).dims
        if any(dims) or (attribute in stated and len(dims) > 1):
            layouts.add(dims[next((dim for dim, axes in enumerate(dims) if axes), len(dims)) :])
    return len(layouts) > 1


def _wanted(op: Op, run: Run, meshes: dict[str, Mesh]) -> Iterator[tuple[int, Sharding]]:
    """The operands that XLA is sure to bring to a sharding, with that sharding."""
    name, shardings = op.name, run.shardings()
    if name == "func.return":
        for index in range(len(op.operands)):
            if (stated := stated_result(op, index)) is not None:
                yield index, read_sharding(stated, meshes)
    elif name in (_WHILE, "stablehlo.return"):
        flow = op if name == _WHILE else op.parent.operation
        is_condition = flow != op and flow.name == _WHILE and op.block == body(flow)
        for index, result in enumerate(() if is_condition else flow.results):
            if (end := shardings[result]) and shardings[op.operands[index]] is not end:
                yield index, end
    elif name == _REGION:
        taken = len(sdy.ManualAxesAttr(op.attributes["manual_axes"]))
        for index, each in enumerate(read_shardings(op.attributes["in_shardings"], meshes)):
            if taken == len(each.mesh.axes):
                yield index, each
    elif name in ELEMENTWISE or name in CONSTRAINTS:
        end = shardings[op.result]
        for index, value in enumerate(op.operands) if end else ():
            if end and rank(value) and shardings[value] is not end:
                yield index, end
    elif name == _TRANSPOSE and (end := shardings[op.result]):
        order = ints_attr(op, "permutation")
        yield 0, end.with_dims(end.dims[order.index(dim)] for dim in range(len(order)))

"""The sharding that Shardy will choose for each value."""

import math
from collections.abc import Iterable, Mapping
from types import MappingProxyType

from shardwright.analysis.calls import obstacle_in_calls
from shardwright.analysis.carries import carry_of
from shardwright.ir.builder import Builder
from shardwright.ir.chlo import chlo_sharding_rule
from shardwright.ir.entry import entry_function, state_argument_sharding
from shardwright.ir.mlir import Attribute, Module, Op, Value, ir
from shardwright.ir.modules import clone_module
from shardwright.ir.native import run_native
from shardwright.ir.ops import (
    CONSTRAINTS,
    body,
    ints_attr,
    users,
    values_defined_by,
    walk,
)
from shardwright.ir.sharding import (
    Sharding,
    annotated_sharding,
    closed_dims,
    read_meshes,
    read_sharding,
    read_shardings,
    replicated,
    stated_sharding,
)
from shardwright.ir.types import is_static_tensor, shape

_TAG = "shardwright.id"
_WHERE_RESULTS_ARE_SHARDED = {"sdy.manual_computation": "out_shardings"}


class ShardingAnalysis(dict[Value, Sharding | None]):
    """The sharding of each value. Passes read it, and tell it of what they change."""

    def assume(self, value: Value, sharding: Sharding | None) -> None:
        """For a value whose sharding the caller has stated in the module."""
        self[value] = sharding

    def invalidate(self, values: Iterable[Value]) -> None:
        """A pattern that asks about one of these waits for the next propagation."""
        for value in values:
            self.pop(value, None)

    @property
    def view(self) -> Mapping[Value, Sharding | None]:
        """Read-only, and always up to date."""
        return MappingProxyType(self)


def obstacle_to_propagation(module: Module) -> str | None:
    """Why the module has no shardings to work with, or None if it has."""
    if not any(mesh.size > 1 for mesh in read_meshes(module).values()):
        return "the module has no Shardy mesh of several devices"
    ops = walk(module.operation)
    bodies = (body(op) for op in ops if op.name == "func.func" and len(op.regions[0].blocks))
    types = {type_ for op in ops for type_ in op.results.types}
    types.update(type_ for block in bodies for type_ in block.arguments.types)
    if any(isinstance(each, ir.ShapedType) and not each.has_static_shape for each in types):
        return "the module has dynamic shapes"
    return obstacle_in_calls(module)


def propagate_shardings(
    module: Module, is_unobstructed: bool = False
) -> dict[Value, Sharding | None]:
    """Propagate on a copy, and read the outcome back. None stands for unsharded.

    This matches XLA's choice once calls are inlined. Inside a manual region, the shardings
    describe only the axes that are not manual.
    """
    originals = walk(module.operation)
    values = (value for op in originals for value in values_defined_by(op))
    found: dict[Value, Sharding | None] = dict.fromkeys(values)
    if not is_unobstructed and obstacle_in_calls(module):
        return found

    copy = clone_module(module)
    _replicate_on_one_mesh(copy)
    integer = ir.IntegerType.get_signless(64)
    for index, op in enumerate(walk(copy.operation)):
        op = _as_xla_reads(op)
        op.attributes[_TAG] = ir.IntegerAttr.get(integer, index)
        if (rule := chlo_sharding_rule(op)) is not None:
            op.attributes["sdy.sharding_rule"] = rule
    try:
        copy.operation.verify()  # after each of Shardy's passes, that would take most of the time
        run_native(copy, "sdy-propagation-pipeline", verify_each=False)
    except ir.MLIRError:
        if obstacle_to_propagation(module):
            return found
        raise

    named = read_meshes(module)
    # Propagation gives names to the meshes that are written in place, but only in the copy.
    meshes = {name: named.get(name) or mesh.in_place() for name, mesh in read_meshes(copy).items()}
    parsed: dict[Attribute, list[Sharding]] = {}
    for op in walk(copy.operation):
        attributes = op.attributes
        key = _WHERE_RESULTS_ARE_SHARDED.get(name := op.name, "sdy.sharding")
        if not (name == "func.func" or key in attributes) or _TAG not in attributes:
            continue
        original = originals[attributes[_TAG].value]
        if name == "func.func":
            for argument, attribute in _argument_shardings(op, original):
                found[argument] = read_sharding(attribute, meshes)
        else:
            if name == "stablehlo.concatenate" and (back := _reshard_after(op)) is not None:
                found[original.result] = read_sharding(back, meshes)
                continue
            attribute = attributes[key]
            if (shardings := parsed.get(attribute)) is None:
                shardings = parsed[attribute] = read_shardings(attribute, meshes)
            found.update(zip(original.results, shardings, strict=False))
            if name == "stablehlo.while":
                for region in (0, 1):
                    found.update(zip(body(original, region).arguments, shardings, strict=False))

    for op in originals:
        if op.name in CONSTRAINTS:
            found[op.result] = _constrained(
                op, found, read_sharding(op.attributes["sharding"], named)
            )
    # JAX puts what it knows nothing about, such as a NumPy argument, on a mesh without devices,
    # and a callback on a mesh of one device, whose shardings list no dimensions.
    if any(not mesh.axes for mesh in meshes.values()):
        blank = [v for v, s in found.items() if s and not s.mesh.axes]
        found.update(dict.fromkeys(blank))
    return found


def _replicate_on_one_mesh(module: Module) -> None:
    """XLA merges meshes of the same devices. Shardy passes nothing through an operation on two.

    So a weight that is replicated on a mesh of its own must not seem to block its products.
    """
    meshes = read_meshes(module)
    if sum(mesh.size > 1 for mesh in meshes.values()) < 2 or not (main := entry_function(module)):
        return
    given = {x: read_sharding(each, meshes) for x, each in _argument_shardings(main, main)}
    if len(used := {sharding.mesh for sharding in given.values() if sharding.axes}) == 1:
        [mesh] = used
        for x, own in given.items():
            is_alike = (own.mesh.size, own.mesh.device_ids) == (mesh.size, mesh.device_ids)
            if own.mesh != mesh and is_alike and not own.unreduced:
                state_argument_sharding(x, replicated(mesh, len(own.dims)))


def _reshard_after(op: Op) -> Attribute | None:
    """Shardy may concatenate on another sharding, and reshard to the one that it propagated."""
    readers = users(op.result)
    is_detour = len(readers) == 1 and readers[0].name == "sdy.reshard"
    return readers[0].attributes["sharding"] if is_detour else None


def _as_xla_reads(op: Op) -> Op:
    """The operation as XLA simplifies it before it propagates.

    XLA makes a reshape of `x[..., None]`. Shardy passes through that sooner than a broadcast.
    Under FSDP that decides whether activations are sharded like the tokens or like the weights.
    """
    if (name := op.name) == "sdy.sharding_constraint":
        _constrain_what_is_captured(op)
    if name != "stablehlo.broadcast_in_dim":
        return op
    x, dims = op.operands[0], list(ints_attr(op, "broadcast_dimensions"))
    if not (dims and dims == sorted(dims) and is_static_tensor(x) and is_static_tensor(op.result)):
        return op
    if math.prod(shape(x)) != math.prod(shape(op.result)) or "sdy.sharding" in op.attributes:
        return op
    reshape = Builder(ir.InsertionPoint(op), op.location).hlo("reshape", [x], op.result.type)
    op.result.replace_all_uses_with(reshape)
    op.erase()
    return reshape.owner.operation


def _constrain_what_is_captured(constraint: Op) -> None:
    """XLA has a loop read in place what it carries unchanged, so a constraint binds its maker."""
    x = constraint.operands[0]
    # Unlike `is_invariant`, XLA does not look through a constraint on what is handed on.
    while (carry := carry_of(x)) is not None and carry.next == carry.current:
        x = carry.initial
    if annotated_sharding(x) is None and stated_sharding(x) is None:
        constraint.operands[0] = x


def _argument_shardings(function: Op, original: Op) -> list[tuple[Value, Attribute]]:
    if "arg_attrs" not in function.attributes or not len(original.regions[0].blocks):
        return []
    pairs = zip(body(original).arguments, function.attributes["arg_attrs"], strict=False)
    return [(value, named["sdy.sharding"]) for value, named in pairs if "sdy.sharding" in named]


def _constrained(op: Op, found: dict[Value, Sharding | None], stated: Sharding) -> Sharding:
    """Propagation drops constraints. An open one follows an operand that satisfies it."""
    source = found[op.operands[0]]
    if source is None or source.mesh != stated.mesh:
        return stated
    closed = closed_dims(op.attributes["sharding"])
    dims = zip(stated.dims, source.dims, closed, strict=True)
    follows = all(have == want if shut else have[: len(want)] == want for want, have, shut in dims)
    return stated.with_dims(source.dims) if follows else stated

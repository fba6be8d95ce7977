"""Shardy's meshes and shardings as plain values."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace

from shardwright.ir.interning import Interned
from shardwright.ir.mlir import Attribute, Module, Op, Value, ir, sdy
from shardwright.ir.ops import operations, producer, text_attr
from shardwright.ir.types import Shape


@functools.total_ordering
@dataclass(frozen=True, eq=False)
class Axis(Interned):
    """A mesh axis or sub-axis. A device at `position` has index `position // stride % size`."""

    name: str
    size: int
    stride: int
    pre_size: int | None = None
    """Set for a sub-axis: the product of the sizes of the parts before it."""

    def overlaps(self, other: "Axis") -> bool:
        return self.stride < other.stride * other.size and other.stride < self.stride * self.size

    def __lt__(self, other: "Axis") -> bool:
        return astuple(self) < astuple(other)

    def cut(self, minor: int) -> tuple["Axis", "Axis"]:
        """Its major part, and the minor one of `minor` devices."""
        before, major = self.pre_size or 1, self.size // minor
        return (
            Axis(self.name, major, self.stride * minor, before),
            Axis(self.name, minor, self.stride, before * major),
        )

    def __str__(self) -> str:
        return self.name if self.pre_size is None else f"{self.name}:({self.pre_size}){self.size}"


Axes = tuple[Axis, ...]
"""The axes that split one dimension, major first."""


def are_whole(axes: Iterable[Axis]) -> bool:
    """Whether none is a sub-axis, which JAX cannot name and a manual region cannot take."""
    return all(axis.pre_size is None for axis in axes)


def shard_count(axes: Iterable[Axis]) -> int:
    count = 1
    for axis in axes:  # three times as quick as `math.prod`, and among the commonest calls
        count *= axis.size
    return count


def missing(extent: int, axes: Axes) -> int:
    """How much padding lets `axes` split a dimension evenly."""
    return -extent % shard_count(axes)


@functools.lru_cache(maxsize=4096)
def overlap(first: Axes, second: Axes) -> bool:
    return any(a.overlaps(b) for a in first for b in second)


@dataclass(frozen=True, eq=False)
class Mesh(Interned):
    reference: str
    """How a sharding spells this mesh: `@name`, or the mesh in full."""
    axes: Axes
    device_ids: tuple[int, ...] = ()
    """The partition at each row-major position. Empty means in order."""

    @functools.cached_property
    def size(self) -> int:
        return shard_count(self.axes)

    def axis(self, name: str) -> Axis:
        return next(axis for axis in self.axes if axis.name == name)

    def in_place(self) -> "Mesh":
        """This mesh, spelled in full instead of by a symbol."""
        axes = ", ".join(f"{quoted(axis.name)}={axis.size}" for axis in self.axes)
        order = f", device_ids={list(self.device_ids)}" if self.device_ids else ""
        return replace(self, reference=f"mesh<[{axes}]{order}>")


@dataclass(frozen=True, eq=False)
class Sharding(Interned):
    """How a tensor is split. Axes of size 1 are left out, since they split nothing."""

    mesh: Mesh
    dims: tuple[Axes, ...]
    unreduced: Axes = ()

    @functools.cached_property
    def axes(self) -> Axes:
        return tuple(axis for axes in self.dims for axis in axes)

    def with_dims(self, dims: Iterable[Axes]) -> "Sharding":
        return Sharding(self.mesh, tuple(dims), self.unreduced)

    def with_axes(self, changes: Mapping[int, Axes]) -> "Sharding":
        """This sharding, with other axes for some dimensions."""
        return self.with_dims(changes.get(dim, axes) for dim, axes in enumerate(self.dims))

    def without(self, axes: Axes) -> "Sharding":
        """This sharding, less the axes that overlap any of `axes`."""
        return self.with_dims(_without(self.dims, axes))

    def covers(self, other: "Sharding") -> bool:
        """Whether each device can slice its block under `other` from the one that it holds."""
        return all(new[: len(old)] == old for old, new in zip(self.dims, other.dims, strict=True))

    def local_shape(self, whole: Sequence[int]) -> Shape:
        """The shape of one device's block, rounded up where the split is uneven."""
        return tuple(-(-n // shard_count(axes)) for n, axes in zip(whole, self.dims, strict=True))

    def divides(self, whole: Sequence[int]) -> bool:
        return all(n % shard_count(axes) == 0 for n, axes in zip(whole, self.dims, strict=True))

    def is_nameable(self, whole: Sequence[int]) -> bool:
        """Whether JAX can give it to an array of this shape."""
        return self.divides(whole) and are_whole(self.axes)

    def describe(self, whole: Sequence[int], element: object) -> str:
        """JAX's notation, such as `f32[8@x,4]`."""
        return typed_shape(element, whole, self.dims)


@functools.lru_cache(maxsize=1024)
def _without(dims: tuple[Axes, ...], axes: Axes) -> tuple[Axes, ...]:
    return tuple(tuple(a for a in dim if not overlap((a,), axes)) for dim in dims)


def typed_shape(element: object, whole: Sequence[int], dims: Iterable[Sequence[object]]) -> str:
    """JAX's notation for a type, given the axes that split each dimension."""

    def dim(extent: int, axes: Sequence[object]) -> str:
        names = ",".join(map(str, axes))
        return f"{extent}@({names})" if len(axes) > 1 else f"{extent}@{names}".rstrip("@")

    return f"{element}[{','.join(map(dim, whole, dims))}]"


def replicated(mesh: Mesh, rank: int) -> Sharding:
    return Sharding(mesh, ((),) * rank)


def split_along(mesh: Mesh, rank: int, dim: int, axes: Axes) -> Sharding:
    return Sharding(mesh, tuple(axes if index == dim else () for index in range(rank)))


def read_meshes(module: Module) -> dict[str, Mesh]:
    """The module's meshes by symbol name."""
    meshes = {}
    for op in operations(module.body):
        if op.name == "sdy.mesh":
            name = text_attr(op, "sym_name")
            reference = str(ir.FlatSymbolRefAttr.get(name, context=module.context))
            meshes[name] = _read_mesh(op.attributes["mesh"], reference)
    return meshes


def _read_mesh(attribute: Attribute, reference: str) -> Mesh:
    mesh = sdy.MeshAttr(attribute)
    listed = [sdy.MeshAxisAttr(axis) for axis in mesh.axes]
    sizes = [axis.size for axis in listed]
    axes = (Axis(axis.name, axis.size, math.prod(sizes[i + 1 :])) for i, axis in enumerate(listed))
    return Mesh(reference, tuple(axes), tuple(mesh.device_ids))


def read_sharding(attribute: Attribute, meshes: dict[str, Mesh]) -> Sharding:
    """Read an `#sdy.sharding`."""
    sharding = sdy.TensorShardingAttr(attribute)
    owner = sharding.mesh_or_ref
    if isinstance(owner, ir.FlatSymbolRefAttr):
        mesh = meshes[owner.value]
    else:
        mesh = _read_mesh(owner, str(owner).removeprefix("#sdy."))

    def read_axes(references: Iterable[Attribute]) -> Axes:
        axes = (_read_axis(sdy.AxisRefAttr(reference), mesh) for reference in references)
        return tuple(axis for axis in axes if axis.size > 1)

    dims = (read_axes(sdy.DimensionShardingAttr(d).axes) for d in sharding.dimension_shardings)
    return Sharding(mesh, tuple(dims), read_axes(sharding.unreduced_axes))


def read_shardings(attribute: Attribute, meshes: dict[str, Mesh]) -> list[Sharding]:
    """Read an `#sdy.sharding_per_value`."""
    listed = sdy.TensorShardingPerValueAttr(attribute).shardings
    return [read_sharding(sharding, meshes) for sharding in listed]


def signature_sharding(function: Op, side: str, index: int) -> Attribute | None:
    """The `#sdy.sharding` of one argument or result. `side` is "arg_attrs" or "res_attrs"."""
    named = function.attributes[side][index] if side in function.attributes else {}
    return named["sdy.sharding"] if "sdy.sharding" in named else None  # noqa: SIM401


def stated_sharding(value: Value) -> Attribute | None:
    """The `#sdy.sharding` that a constraint or a manual region gives to its result `value`."""
    if (op := producer(value, "sdy.manual_computation")) is not None:
        stated = sdy.TensorShardingPerValueAttr(op.attributes["out_shardings"]).shardings
        return stated[ir.OpResult(value).result_number]
    op = producer(value, "sdy.sharding_constraint")
    return None if op is None else op.attributes["sharding"]


def annotated_sharding(value: Value) -> Attribute | None:
    """The `#sdy.sharding` written on a result or on a function's argument."""
    if (op := producer(value)) is not None:
        if "sdy.sharding" not in op.attributes:
            return None
        stated = sdy.TensorShardingPerValueAttr(op.attributes["sdy.sharding"]).shardings
        return stated[ir.OpResult(value).result_number]
    owner = value.owner.owner.operation
    if owner.name != "func.func":
        return None
    return signature_sharding(owner, "arg_attrs", ir.BlockArgument(value).arg_number)


def closed_dims(attribute: Attribute) -> list[bool]:
    """For each dimension of an `#sdy.sharding`, whether propagation may not split it further."""
    dims = sdy.TensorShardingAttr(attribute).dimension_shardings
    return [bool(sdy.DimensionShardingAttr(dim).is_closed) for dim in dims]


def _read_axis(reference: sdy.AxisRefAttr, mesh: Mesh) -> Axis:
    whole = mesh.axis(reference.name)
    if reference.sub_axis_info is None:
        return whole
    part = sdy.SubAxisInfoAttr(reference.sub_axis_info)
    stride = whole.stride * whole.size // (part.pre_size * part.size)
    return Axis(whole.name, part.size, stride, part.pre_size)


def quoted(name: str) -> str:
    """`name` as an MLIR string literal."""
    return str(ir.StringAttr.get(name))


def _joined(axes: Axes, mesh: Mesh) -> Axes:
    """Shardy refuses two parts of an axis side by side, where it could name them as one."""
    found: list[Axis] = []
    for axis in axes:
        if found and (found[-1].name, found[-1].stride) == (axis.name, axis.stride * axis.size):
            major, whole = found.pop(), mesh.axis(axis.name)
            size = major.size * axis.size
            axis = whole if size == whole.size else replace(major, size=size, stride=axis.stride)
        found.append(axis)
    return tuple(found)


@functools.lru_cache(maxsize=1024)
def _spell(sharding: Sharding, closed: bool) -> str:
    def axis_set(axes: Axes, *more: str) -> str:
        axes = _joined(axes, sharding.mesh)
        parts = ("" if a.pre_size is None else f":({a.pre_size}){a.size}" for a in axes)
        names = (quoted(a.name) + p for a, p in zip(axes, parts, strict=True))
        return "{" + ", ".join([*names, *more]) + "}"

    unreduced = f", unreduced={axis_set(sharding.unreduced)}" if sharding.unreduced else ""
    dims = (axis_set(axes) if closed else axis_set(axes, "?") for axes in sharding.dims)
    return f"<{sharding.mesh.reference}, [{', '.join(dims)}]{unreduced}>"


def sharding_attr(sharding: Sharding, closed: bool = True) -> Attribute:
    """An `#sdy.sharding` with every dimension closed, or every dimension open."""
    return ir.Attribute.parse(f"#sdy.sharding{_spell(sharding, closed)}")


def shardings_attr(shardings: Iterable[Sharding], closed: bool = True) -> Attribute:
    """An `#sdy.sharding_per_value` with every dimension closed, or every dimension open."""
    spelled = ", ".join(_spell(sharding, closed) for sharding in shardings)
    return ir.Attribute.parse(f"#sdy.sharding_per_value<[{spelled}]>")

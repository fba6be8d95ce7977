"""The JAX arrays among a call's arguments, and the mesh they live on."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from shardwright.ir.sharding import typed_shape


def split_arrays(
    tree: Any, is_array: Callable[[Any], bool] = lambda leaf: isinstance(leaf, jax.Array)
) -> tuple[list[Any], Callable[[Sequence[Any]], Any]]:
    """The arrays in `tree`, and a function that rebuilds it around other arrays."""
    leaves, structure = jax.tree.flatten(tree)

    def rebuild(arrays: Sequence[Any]) -> Any:
        rest = iter(arrays)
        return structure.unflatten(next(rest) if is_array(leaf) else leaf for leaf in leaves)

    return list(filter(is_array, leaves)), rebuild


def placement(array: Any) -> Any:
    """The `NamedSharding` of a concrete array that has one. Otherwise None."""
    if isinstance(array, jax.core.Tracer):
        return None
    sharding = getattr(array, "sharding", None)
    return sharding if isinstance(sharding, NamedSharding) else None


def stand_in(type_: Any, sharding: Any = None) -> Any:
    """An argument of the type `type_`, or with another `sharding`, to trace a function with."""
    sharding = sharding or type_.sharding
    return jax.ShapeDtypeStruct(
        type_.shape,
        type_.dtype,
        sharding=None if sharding.mesh.empty else sharding,
        weak_type=type_.weak_type,
    )


def mesh_in_use(arrays: Iterable[Any]) -> Any:
    """The context's abstract mesh, or else the mesh of the first array that has one.

    That is a concrete mesh where the array is concrete, and the empty mesh if there is none.
    """
    context = jax.sharding.get_abstract_mesh()
    meshes = ((placement(x) or jax.typeof(x).sharding).mesh for x in arrays)
    return next((mesh for mesh in meshes if not mesh.empty), context) if context.empty else context


def entering(mesh: Any) -> contextlib.AbstractContextManager[Any]:
    """Make `mesh` the context's mesh, whether or not a function is being traced."""
    if isinstance(mesh, Mesh):
        with contextlib.suppress(ValueError):  # JAX has no public test for "under jit"
            return jax.set_mesh(mesh)  # type: ignore[no-any-return]
    return jax.sharding.use_abstract_mesh(mesh.abstract_mesh)  # type: ignore[no-any-return]


def with_auto_axes(mesh: Any, axes: Iterable[Any] | None = None) -> Any:
    """The abstract mesh in which `axes` are Auto. By default those are all its Explicit ones."""
    types = dict.fromkeys(mesh.explicit_axes if axes is None else axes, AxisType.Auto)
    return mesh.abstract_mesh.update_axis_types(types)


def on_mesh(type_: Any, mesh: Any) -> Any:
    """The type of such an array on a mesh with no Explicit axis."""
    return type_.update(sharding=NamedSharding(mesh, PartitionSpec(*[None] * type_.ndim)))


def axes_by_dim(spec: PartitionSpec, rank: int) -> list[tuple[Any, ...]]:
    """The mesh axes that split each dimension."""
    entries = [*getattr(spec, "partitions", spec), *[None] * rank][:rank]
    return [() if e is None else e if isinstance(e, tuple) else (e,) for e in entries]


def notation(array: Any, spec: PartitionSpec) -> str:
    """JAX's notation for a sharded type, such as `f32[8@x,4]`."""
    element = jax.typeof(array).str_short(short_dtypes=True).lstrip("~").partition("[")[0]
    return typed_shape(element, array.shape, axes_by_dim(spec, array.ndim))

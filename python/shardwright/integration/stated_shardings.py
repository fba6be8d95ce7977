"""Keeping the shardings that a function states for Explicit axes, while those axes are Auto.

`jnp.einsum(..., out_sharding=P("x"))` becomes an einsum and then a constraint to `P("x")`, and so
does `jax.reshard`. A mesh that is given to a constraint, to `device_put` or to a `shard_map` gets
Auto axes too.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from shardwright.integration import private_shardings
from shardwright.integration.arrays import axes_by_dim, with_auto_axes

_explicit: ContextVar[Any] = ContextVar("explicit", default=None)
"""The abstract mesh whose Explicit axes have been made Auto."""


@contextlib.contextmanager
def as_constraints(mesh: Any) -> Iterator[None]:
    """For a function that is written for `mesh`, and traced with Auto axes."""
    _install()
    token = _explicit.set(mesh.abstract_mesh)
    try:
        yield
    finally:
        _explicit.reset(token)


@functools.cache
def _install() -> None:
    private_shardings.wrap_placing(_place)
    private_shardings.wrap_out_shardings(_read, _bind, _auto_axes)
    private_shardings.convert_meshes_of_shard_maps(_relaxed)


def _relaxed_axes() -> list[Any]:
    """There are none inside a `shard_map`, or where the function has made them Explicit again."""
    mesh, context = _explicit.get(), jax.sharding.get_abstract_mesh()
    if mesh is None or mesh.shape_tuple != context.shape_tuple:
        return []
    return [axis for axis in mesh.explicit_axes if axis in context.auto_axes]


def _relaxed(mesh: Any) -> Any:
    """None stands for the context's mesh."""
    if mesh is None and _relaxed_axes():
        return jax.sharding.get_abstract_mesh()
    axes = [each for each in _relaxed_axes() if each in getattr(mesh, "explicit_axes", ())]
    if not axes:
        return mesh
    abstract = with_auto_axes(mesh, axes)
    if isinstance(mesh, Mesh):
        return Mesh(mesh.devices, mesh.axis_names, abstract.axis_types)
    return abstract


def _is_stated(sharding: Any) -> bool:
    """`P(None, None)` is not, since `jax.typeof` shows that for every array on Auto axes."""
    spec = getattr(sharding, "spec", sharding)
    if not isinstance(spec, PartitionSpec) or not (axes := _relaxed_axes()):
        return False
    if spec.unreduced or spec.reduced:  # no constraint says that, so JAX has to refuse it
        return False
    names_one = any(axis in dim for dim in axes_by_dim(spec, len(spec)) for axis in axes)
    if not isinstance(sharding, NamedSharding):
        return names_one or not spec
    is_ours = sharding.mesh.shape_tuple == _explicit.get().shape_tuple
    return is_ours and (names_one or bool(sharding.mesh.explicit_axes))


def _on_relaxed_mesh(sharding: Any) -> Any:
    is_stated = isinstance(sharding, NamedSharding) and _is_stated(sharding)
    return sharding.update(mesh=_relaxed(sharding.mesh)) if is_stated else sharding


def _place(place: Callable[..., Any], mesh: Any, sharding: Any, *rest: Any, **kw: Any) -> Any:
    return place(mesh, _on_relaxed_mesh(sharding), *rest, **kw)


def _read(read: Callable[..., Any], sharding: Any, api_name: str, *rest: Any, **kw: Any) -> Any:
    """Every operation but a reshard wants it on the mesh of its operands."""
    if not _is_stated(sharding):
        return read(sharding, api_name, *rest, **kw)
    mesh = jax.sharding.get_abstract_mesh()
    if api_name == "reshard":  # by this mesh, `_bind` also knows a request to replicate
        mesh = mesh.update_axis_types(dict.fromkeys(_relaxed_axes(), AxisType.Explicit))
    return NamedSharding(mesh, getattr(sharding, "spec", sharding))


def _bind(bind: Callable[..., Any], /, *operands: Any, **parameters: Any) -> Any:
    if _is_stated(stated := parameters.get("dst_sharding")):  # a reshard
        return _constrained(operands[0], stated)
    if "devices" in parameters:  # `device_put`
        parameters["devices"] = tuple(map(_on_relaxed_mesh, parameters["devices"]))
    for name in ("out_sharding", "sharding"):
        if _is_stated(stated := parameters.get(name)):
            return _constrained(bind(*operands, **parameters | {name: None}), stated)
    return bind(*operands, **parameters)


def _auto_axes(auto_axes: Callable[..., Any], fun: Any, *, out_sharding: Any, **kw: Any) -> Any:
    @functools.wraps(fun)
    def decorated(*args: Any, **kwargs: Any) -> Any:
        stated = kwargs.get("out_sharding") if out_sharding is None else out_sharding
        if stated is None or not _relaxed_axes():
            return auto_axes(fun, out_sharding=out_sharding, **kw)(*args, **kwargs)
        if out_sharding is None:
            del kwargs["out_sharding"]
        return jax.sharding.reshard(fun(*args, **kwargs), stated)

    return decorated


def _constrained(result: Any, stated: Any) -> Any:
    """On a mesh that has Auto axes of its own, those stay free to split what is not named."""
    free = PartitionSpec.UNCONSTRAINED if _explicit.get().auto_axes else None

    def constrain(x: Any) -> Any:
        dims = axes_by_dim(stated.spec, max(jax.typeof(x).ndim, len(stated.spec)))
        return jax.lax.with_sharding_constraint(x, PartitionSpec(*(axes or free for axes in dims)))

    return jax.tree.map(constrain, result)

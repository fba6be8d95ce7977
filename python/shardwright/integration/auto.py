"""Tracing NumPy-style code on a mesh with Explicit axes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from shardwright.errors import ShardingError
from shardwright.integration.arrays import (
    axes_by_dim,
    entering,
    mesh_in_use,
    notation,
    split_arrays,
    with_auto_axes,
)


def auto(fun: Callable[..., Any] | None = None, out_sharding: Any = None) -> Any:
    """Let `fun` slice, roll and loop along sharded dimensions on a mesh with Explicit axes.

    Inside `fun` those axes are Auto. `out_sharding` gives the results their types again: a
    `PartitionSpec`, a `NamedSharding` or None, or a pytree of them that is a prefix of the results.
    For None, a result is sharded like the arguments of its shape, and a scalar is replicated.

    Raises:
        ShardingError: no argument has the shape of a result, or they are sharded differently.
    """
    if fun is None:
        return functools.partial(auto, out_sharding=out_sharding)

    @functools.wraps(fun)
    def relaxed(*args: Any, **kwargs: Any) -> Any:
        arrays, rebuild = split_arrays((args, kwargs))
        mesh = mesh_in_use(arrays)
        if mesh.empty:
            named = (s for s in jax.tree.leaves(out_sharding) if isinstance(s, NamedSharding))
            mesh = next((sharding.mesh for sharding in named), mesh)
        if not mesh.explicit_axes:
            return fun(*args, **kwargs)

        with entering(mesh):
            with jax.sharding.use_abstract_mesh(with_auto_axes(mesh)):
                args, kwargs = rebuild([jax.sharding.reshard(x, PartitionSpec()) for x in arrays])
                results = _explaining_closures(fun, args, kwargs)
            return _reshard_results(results, out_sharding, arrays)

    return relaxed


def _explaining_closures(fun: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    try:
        return fun(*args, **kwargs)
    except ValueError as error:
        if "should match the aval mesh" in str(error):
            error.add_note(
                "shardwright.auto converts only the function's arguments. Pass the sharded arrays"
                " that it closes over as arguments too."
            )
        raise


def _reshard_results(results: Any, out_sharding: Any, arguments: Sequence[Any]) -> Any:
    def reshard_subtree(outer: Any, sharding: Any, subtree: Any) -> Any:
        def reshard(inner: Any, result: Any) -> Any:
            if not isinstance(result, jax.Array):
                return result
            if sharding is not None:
                return jax.sharding.reshard(result, sharding)
            name = "result" + jax.tree_util.keystr((*outer, *inner))
            return jax.sharding.reshard(result, _spec_by_shape(name, result, arguments))

        return jax.tree.map_with_path(reshard, subtree)

    try:
        jax.tree.structure(out_sharding, is_leaf=_is_none).flatten_up_to(results)
    except ValueError:
        raise ShardingError(
            f"shardwright.auto: out_sharding={out_sharding} does not match the results, which"
            f" have the structure {jax.tree.structure(results)}"
        ) from None
    return jax.tree.map_with_path(reshard_subtree, out_sharding, results, is_leaf=_is_none)


def _is_none(node: Any) -> bool:
    return node is None


def _spec_by_shape(name: str, result: Any, arguments: Sequence[Any]) -> PartitionSpec:
    if result.ndim == 0:
        return PartitionSpec()
    typed = [(x, jax.typeof(x).sharding.spec) for x in arguments]
    alike = {notation(x, spec): spec for x, spec in typed if x.shape == result.shape}
    layouts = {tuple(axes_by_dim(spec, result.ndim)) for spec in alike.values()}
    if len(layouts) == 1:
        return PartitionSpec(*(axes or None for axes in layouts.pop()))
    cause = (
        f"the arguments of its shape are sharded differently: {', '.join(alike)}"
        if alike
        else "no argument has its shape"
    )
    raise ShardingError(
        f"shardwright.auto cannot tell how to shard {name}, {notation(result, PartitionSpec())},"
        f" because {cause}. Pass out_sharding, as in"
        " shardwright.auto(fun, out_sharding=PartitionSpec(...))."
    )

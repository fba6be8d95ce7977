"""Tracing a jitted function again, with Auto axes, when JAX refuses it on Explicit ones.

This happens around JAX's own tracing of a whole `jit`. So the failed attempt leaves no equation
behind, and libraries such as Flax rebuild the objects that it changed.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from shardwright.errors import Error, ShardingError
from shardwright.integration import hints, hooks, private, private_shardings, relowering
from shardwright.integration.arrays import (
    axes_by_dim,
    entering,
    on_mesh,
    placement,
    split_arrays,
    with_auto_axes,
)

_NAMES_A_SHARDING = re.compile(r"shard|\bmesh\b|replicated|\d@", re.IGNORECASE)


@dataclass
class _Trace:
    """One `jit` that is being traced."""

    may_retry: bool


@dataclass
class _Closures:
    """The concrete arrays on Explicit axes that a function reads without being given them."""

    arrays: dict[int, Any]
    mesh: Any = None
    """While it is set, they appear to be on this mesh, whose axes are Auto."""


_trace: ContextVar[_Trace | None] = ContextVar("trace", default=None)
_retries_any: ContextVar[bool] = ContextVar("retries_any", default=False)
_closures: ContextVar[_Closures | None] = ContextVar("closures", default=None)


@functools.cache
def install() -> bool:
    """Says whether this JAX lets functions be traced again."""
    relowering.install()
    return private.wrap_jit_tracing(_trace_jit, hide=__file__)


def allow_retry() -> bool:
    """Opt in the `jit` that is being traced. Says whether there is one."""
    if (trace := _trace.get()) is not None:
        trace.may_retry = True
    return trace is not None


@contextlib.contextmanager
def retrying() -> Iterator[None]:
    """Within it, the outermost `jit` need not opt in. JAX remembers the trace for its function."""
    install()
    token = _retries_any.set(True)
    try:
        yield
    finally:
        _retries_any.reset(token)


def _trace_jit(trace_: Callable[..., Any], fun: Any, info: Any, *rest: Any) -> Any:
    is_opted_in = _retries_any.get() or hooks.unmarked_pipeline() is not None
    trace = _Trace(may_retry=_trace.get() is None and is_opted_in)
    token = _trace.set(trace)
    try:
        try:
            traced = trace_(fun, info, *rest)
            if trace.may_retry and any(mesh.explicit_axes for mesh in _meshes(rest[2])):
                _refuse_now(traced)
            return traced
        except Exception as error:
            if not trace.may_retry or isinstance(error, Error):
                raise
            mesh = _explicit_mesh(error, rest[2], functools.partial(trace_, fun, info, *rest))
            if mesh is None:
                raise
            refusal = error
        if isinstance(mesh, Mesh):  # from a closure, so no argument tells JAX the devices
            rest = (mesh, *rest[1:])
        try:
            traced = trace_(_retraced(fun, mesh, private.out_shardings(info)), info, *rest)
        except Exception as error:
            hints.explain_second_failure(error, refusal)
            raise
        if any(map(_took_specs_from_types, _equations(traced))):
            raise ShardingError(hints.specs_from_types(refusal)) from refusal
        return traced
    finally:
        _trace.reset(token)


def _refuse_now(traced: Any) -> None:
    """Raise what JAX would raise once it is too late to trace again."""
    try:
        private_shardings.expand(traced)
    except Exception as error:  # a transformation around the `jit` may yet remove any other cause
        if _NAMES_A_SHARDING.search(str(error)):
            raise


def _meshes(types: Any) -> list[Any]:
    shardings = (getattr(type_, "sharding", None) for type_ in types)
    return [each.mesh for each in shardings if isinstance(each, NamedSharding)]


def _explicit_mesh(error: Exception, types: Any, trace_again: Callable[[], Any]) -> Any:
    """The mesh whose Explicit axes may have caused `error`, or None."""
    context = jax.sharding.get_abstract_mesh()
    if not context.empty:
        return context if context.explicit_axes else None
    meshes = _meshes(types)
    if all(mesh.empty for mesh in meshes) and _NAMES_A_SHARDING.search(str(error)):
        # Only what the function closes over can be on a mesh, and tracing shows what that is.
        closures = _Closures({})
        token = _watch(closures)
        try:
            trace_again()
        except Exception:
            meshes = [placed.mesh for placed in map(placement, closures.arrays.values()) if placed]
        finally:
            _closures.reset(token)
    return next((mesh for mesh in meshes if mesh.explicit_axes), None)


def _equations(traced: Any) -> Iterator[Any]:
    pending = list(private.jaxprs_of(traced.params))
    seen = set(map(id, pending))
    for jaxpr in pending:
        for eqn in jaxpr.eqns:
            yield eqn
            for inner in private.jaxprs_of(eqn.params):
                if id(inner) not in seen:
                    seen.add(id(inner))
                    pending.append(inner)


def _took_specs_from_types(eqn: Any) -> bool:
    """Whether it is a `shard_map` whose `in_specs` look like `jax.typeof(x).sharding.spec`.

    On Auto axes that is `P(None, None)`, so each device would get all of `x` in place of its block,
    and a `psum` over 8 devices would silently be 8 times too large.
    """
    if eqn.primitive.name != "shard_map":
        return False
    dims = [axes for spec in eqn.params["in_specs"] for axes in axes_by_dim(spec, len(spec))]
    return bool(dims) and not any(dims)


def _retraced(fun: Callable[..., Any], mesh: Any, out_shardings: Any) -> Callable[..., Any]:
    from shardwright.integration.result_specs import typed_results  # few programs need these
    from shardwright.integration.stated_shardings import as_constraints

    relaxed = with_auto_axes(mesh)

    def retraced(*args: Any, **kwargs: Any) -> Any:
        arrays, rebuild = split_arrays((args, kwargs))
        given = jax.tree.leaves_with_path((args, kwargs))
        closures = _Closures({}, relaxed)
        with entering(mesh):
            with jax.sharding.use_abstract_mesh(relaxed):
                untyped = [jax.sharding.reshard(x, PartitionSpec()) for x in arrays]
                args, kwargs = rebuild(untyped)
                token = _watch(closures)
                try:
                    with as_constraints(mesh):
                        results = fun(*args, **kwargs)
                finally:
                    _closures.reset(token)
            models = [(path[1:], x) for path, x in given if isinstance(x, jax.Array)]
            unchanged = {id(inner): outer for inner, outer in zip(untyped, arrays, strict=True)}
            return typed_results(
                results, mesh, out_shardings, models, list(closures.arrays.values()), unchanged
            )

    retraced.__name__ = getattr(named(fun), "__name__", "<unnamed function>")
    return retraced


def named(fun: Any) -> Any:
    """The function after which JAX names `fun`."""
    while isinstance(fun, functools.partial) and not hasattr(fun, "__name__"):
        fun = fun.func
    return fun


def _watch(closures: _Closures) -> Any:
    _wrap_types()
    return _closures.set(closures)


@functools.cache
def _wrap_types() -> None:
    private.wrap_types_of_arrays(_type_of)


def _type_of(original: Callable[[Any], Any], array: Any) -> Any:
    type_, closures = original(array), _closures.get()
    if closures is None or not type_.sharding.mesh.explicit_axes:
        return type_
    closures.arrays.setdefault(id(array), array)
    if closures.mesh is None or jax.sharding.get_abstract_mesh().explicit_axes:
        return type_
    if type_.sharding.mesh.shape_tuple != closures.mesh.shape_tuple:
        return type_
    return on_mesh(type_, closures.mesh)

"""The private names of JAX that check shardings while a function is traced or lowered.

Unlike those in `private.py`, they are optional: where one has changed, JAX refuses such a step.
"""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import jax

from shardwright.integration.private import Wrapper, exclude_frames, jaxprs_of, optional

_PJIT = "jax._src.pjit"


def _wrap(wrapper: Wrapper, module: str, name: str, *leading: str) -> list[ModuleType]:
    """In each module of JAX that knows the function by that name. Returns those modules."""
    if (original := optional(module, name, *leading)) is None:
        return []
    exclude_frames(__file__)
    exclude_frames(wrapper.__code__.co_filename)
    ours = [each for key, each in list(sys.modules.items()) if key.startswith("jax._src.")]
    users = [each for each in ours if vars(each).get(name) is original]
    for each in users:
        setattr(each, name, functools.partial(wrapper, original))
    return users


def wrap_placing(wrapper: Wrapper) -> None:
    """Wrap `(mesh, sharding, ...)`, which reads a sharding for a constraint or an inner `jit`."""
    _wrap(wrapper, _PJIT, "_create_sharding_for_array", "mesh", "x")


def wrap_out_shardings(read: Wrapper, bind: Wrapper, auto_axes: Wrapper) -> None:
    """Wrap `(sharding, ...)`, which reads an `out_sharding`, and the two that then apply it.

    Those are the `bind` of JAX's own primitives, and `(function, axes_=, out_sharding=)`.
    """
    if not _wrap(auto_axes, _PJIT, "_auto_axes", "fun", "axes_", "out_sharding"):
        return
    users = _wrap(read, "jax._src.sharding_impls", "canonicalize_sharding", "sharding", "api_name")
    kind = type(jax.lax.add_p)  # importing it from `jax.extend` would slow every start
    primitives = {x for each in users for x in vars(each).values() if isinstance(x, kind)}
    for primitive in primitives - {jax.lax.sharding_constraint_p} | {jax.lax.device_put_p}:
        primitive.bind = functools.partial(bind, primitive.bind)


class _MappedAxes(frozenset[Any]):
    given: Any
    """The mesh of the `shard_map`, or None, before it was converted."""


def convert_meshes_of_shard_maps(convert: Callable[[Any], Any]) -> None:
    """`convert` is given a mesh or None on each call of a `shard_map`.

    JAX keeps the mesh and the axes of one call for the next, so the axes carry the given mesh.
    """

    def check(original: Callable[..., Any], mesh: Any, axes: Any, *rest: Any, **kw: Any) -> Any:
        given = axes.given if isinstance(axes, _MappedAxes) else mesh
        if (converted := convert(given)) is given:
            return original(given, axes, *rest, **kw)
        mesh, axes = original(converted, axes, *rest, **kw)
        axes = _MappedAxes(axes)
        axes.given = given
        return mesh, axes

    _wrap(check, "jax._src.shard_map", "_shmap_checks", "mesh", "axis_names")


def wrap_operation_lowering(wrapper: Wrapper) -> None:
    """Wrap `(context, ...)`, which lowers one equation."""
    leading = "ctx", "description", "platform_rules", "default_rule", "effects"
    _wrap(wrapper, "jax._src.interpreters.mlir", "lower_per_platform", *leading)


def may_lower_again(arguments: Sequence[Any], parameters: Mapping[str, Any]) -> bool:
    """By what follows the context. A failure may have left an effect behind, or half a region."""
    return not arguments[3] and not any(jaxprs_of(parameters))


def expand(traced: Any) -> None:
    """Trace the code of operations such as `searchsorted`, as JAX would just before lowering."""
    lower = getattr(sys.modules.get("jax._src.interpreters.partial_eval"), "lower_jaxpr2", None)
    if lower is not None and getattr(jaxpr := traced.params["jaxpr"], "is_high", False):
        lower(jaxpr)  # JAX remembers the result


def constraint_behind(array: Any, passes_on: str) -> Any:
    """The sharding of the constraint that gives a traced array, or None.

    It looks into an inner `jit`, and past the primitive named `passes_on`.
    """
    eqn, variable = getattr(array, "parent", None), getattr(array, "val", None)
    if not isinstance(array, jax.core.Tracer) or eqn is None:
        return None
    if eqn.primitive.name == passes_on:
        return constraint_behind(eqn.invars[0], passes_on)
    while eqn is not None and eqn.primitive.name == "jit":
        inner = eqn.params["jaxpr"]
        inner = getattr(inner, "jaxpr", inner)
        variable = inner.outvars[eqn.outvars.index(variable)]
        eqn = next((each for each in reversed(inner.eqns) if variable in each.outvars), None)
    return eqn.params["sharding"] if eqn and eqn.primitive.name == "sharding_constraint" else None

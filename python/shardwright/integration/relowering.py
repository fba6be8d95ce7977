"""Lowering one operation again, with Auto axes, when JAX refuses it on Explicit ones.

Some operations, such as `ragged_dot` and sparse products, trace their own code only when they are
lowered. By then the types of the function are settled, so the results are constrained to those.
"""

from collections.abc import Callable
from typing import Any

import jax

from shardwright.integration import hooks, private_shardings
from shardwright.integration.arrays import on_mesh, with_auto_axes


def install() -> None:
    private_shardings.wrap_operation_lowering(_lower_operation)


def _lower_operation(lower: Callable[..., Any], context: Any, /, *rest: Any, **kw: Any) -> Any:
    try:
        return lower(context, *rest, **kw)
    except Exception as refusal:
        mesh, pipeline = _explicit_mesh(context), hooks.pipeline_for(context.module_context.module)
        if mesh is None or pipeline is None or not private_shardings.may_lower_again(rest, kw):
            raise
        try:
            return _relowered(mesh, context, lambda relaxed: lower(relaxed, *rest, **kw))
        except Exception:
            raise refusal from None


def _explicit_mesh(context: Any) -> Any:
    """None unless the operation is on arrays alone, and some are on Explicit axes."""
    types = [*context.avals_in, *(context.avals_out or [None])]
    if not all(isinstance(each, jax.core.ShapedArray) for each in types):
        return None
    if any(each.sharding.spec.unreduced or each.sharding.spec.reduced for each in types):
        return None
    return next((each.sharding.mesh for each in types if each.sharding.mesh.explicit_axes), None)


def _relowered(mesh: Any, context: Any, lower: Callable[[Any], Any]) -> list[Any]:
    from jax.extend.mlir import lower_with_sharding_in_types  # these would slow every start

    from shardwright.integration.stated_shardings import as_constraints

    relaxed = with_auto_axes(mesh)
    types = {
        name: [on_mesh(each, relaxed) for each in getattr(context, name)]
        for name in ("avals_in", "avals_out")
    }
    with jax.sharding.use_abstract_mesh(relaxed), as_constraints(mesh):
        results = lower(context.replace(**types))
    pairs = zip(results, context.avals_out, strict=True)
    return [lower_with_sharding_in_types(context, result, type_) for result, type_ in pairs]

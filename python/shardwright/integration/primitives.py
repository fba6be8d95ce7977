"""How a traced function says which pipeline and machine it wants.

Two primitives lower to no operation and note their request on the module. One has no operands
and is never eliminated, so it marks a function whatever that returns. The other is the identity on
each differentiable result, so the mark follows tangents into a backward pass compiled on its own.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from shardwright.integration.marks import RESULT_MARK, request_machine, request_pipeline


def _lower(context: Any, *operands: Any, pipeline: str, machine: str | None) -> list[Any]:
    request_pipeline(context.module_context.module, pipeline)
    request_machine(context.module_context.module, machine)
    return list(operands)


_function_p = Primitive("shardwright")
_function_p.multiple_results = True
_function_p.def_impl(lambda **request: [])
_function_p.def_abstract_eval(lambda **request: [])
partial_eval.dce_rules[_function_p] = lambda *given: ([], given[-1])  # the equation comes last
mlir.register_lowering(_function_p, _lower)

_result_p = Primitive(RESULT_MARK)
_result_p.def_impl(lambda x, **request: x)
_result_p.def_abstract_eval(lambda x, **request: x)
ad.deflinear2(_result_p, lambda ct, _, **request: [_mark_result(ct, **request)])
batching.defvectorized(_result_p)
mlir.register_lowering(_result_p, _lower)


def mark_function(pipeline: str, machine: str | None) -> None:
    _function_p.bind(pipeline=pipeline, machine=machine)


def mark_results(
    results: Any, arguments: Any, pipeline: str, machine: str | None, is_leaf: Any = None
) -> Any:
    """An argument that is handed back stays unmarked, so that JAX still sees it as unchanged."""
    given = {id(leaf) for leaf in jax.tree.leaves(arguments, is_leaf)}
    mark = functools.partial(_mark_result, pipeline=pipeline, machine=machine)
    return jax.tree.map(lambda x: x if id(x) in given else mark(x), results, is_leaf=is_leaf)


def _mark_result(leaf: Any, **request: str | None) -> Any:
    is_differentiable_array = (
        isinstance(leaf, jax.core.Tracer)
        and isinstance(leaf.aval, jax.core.ShapedArray)
        and not getattr(leaf.aval, "is_high", False)  # such as an unreduced array
        and jnp.issubdtype(leaf.dtype, jnp.inexact)
    )
    return _result_p.bind(leaf, **request) if is_differentiable_array else leaf

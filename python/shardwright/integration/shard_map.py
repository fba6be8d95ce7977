"""`jax.shard_map`, with replication proved from the program in place of JAX's check.

A derivative depends on JAX's varying types: without them, the gradient of `pmean(loss)` on 8
devices is 8 times too large. So the body keeps its types wherever it has any.
"""

import contextvars
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax import lax
from jax.sharding import PartitionSpec

from shardwright.errors import ReplicationError
from shardwright.integration.arrays import axes_by_dim, split_arrays, stand_in, with_auto_axes
from shardwright.integration.replication import (
    DERIVATIVE_ADVICE,
    check_module,
    lowered_module,
    user_place,
)
from shardwright.integration.varying import (
    assume_invariant,
    backward_equations,
    sums_over,
    varying_axes,
)

_in_typed_body = contextvars.ContextVar("in_typed_body", default=False)


def shard_map(
    f: Callable[..., Any] | None = None,
    /,
    *,
    out_specs: Any,
    check_vma: bool = True,
    **options: Any,
) -> Any:
    """`jax.shard_map`, accepting every output that can be proved replicated as `out_specs` say.

    It takes the same arguments, and is a decorator when `f` is left out. The proof is made while
    `f` is traced. `check_vma=False` skips it.

    Raises:
        ReplicationError: on a call, if an output may vary along an axis that its spec omits, or
            if JAX refuses the program and a derivative inside `f` has more than one meaning.
    """
    if f is None:
        return functools.partial(shard_map, out_specs=out_specs, check_vma=check_vma, **options)
    stock = jax.shard_map(f, out_specs=out_specs, check_vma=check_vma, **options)
    if not check_vma:
        return stock

    @functools.wraps(f)
    def checked(*args: Any) -> Any:
        try:
            trace = _trace_with_best_types(f, args, out_specs, options)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
            return stock(*args)  # the body needs values, which it has outside `jit`
        _refuse_doubtful_derivative(trace)
        _prove(trace)
        return trace.evaluate(trace.program.consts, trace.arrays)

    return checked


@dataclass(frozen=True)
class _Trace:
    """One trace serves the proof and the call. It also finds the tracers that `f` closes over."""

    program: Any
    arrays: list[Any]
    results: Any
    axes: frozenset[Any]
    """Those that this `shard_map` makes manual."""
    is_typed: bool
    objection: str | None
    """Why `jax.shard_map` refuses the program, if it does."""

    def evaluate(self, consts: Sequence[Any], arrays: Sequence[Any]) -> Any:
        outputs = jax.core.eval_jaxpr(self.program.jaxpr, consts, *arrays)
        return jax.tree.unflatten(self.results, outputs)


def _trace_with_best_types(
    f: Callable[..., Any], args: Any, out_specs: Any, options: dict[str, Any]
) -> _Trace:
    try:
        return _trace(f, args, out_specs, options, None)
    except ReplicationError:
        raise
    except Exception as error:  # JAX's type errors have no class of their own
        if _in_typed_body.get():
            raise  # an untyped region would give the `sw.shard_map` around it false types
        objection = " ".join(str(error).split("\n\n")[0].split()).rstrip(".:")
    return _trace(f, args, out_specs, options, objection or "its body does not type-check")


def _trace(
    f: Callable[..., Any], args: Any, out_specs: Any, options: dict[str, Any], objection: str | None
) -> _Trace:
    """With types, unless there is an `objection` to them."""
    is_typed = objection is None
    outside = set(jax.sharding.get_abstract_mesh().manual_axes)
    axes: set[Any] = set()

    def promised(spec: Any, x: Any) -> Any:
        """Give an output the type that its spec promises. The proof has to bear that out."""
        nonlocal objection
        if not isinstance(spec, PartitionSpec) or not isinstance(x, jax.Array):
            return x
        named = {axis for dim in axes_by_dim(spec, x.ndim) for axis in dim}
        omitted = varying_axes(x) & axes - named - spec.unreduced - spec.reduced
        unproved = tuple(sorted(omitted, key=str))
        if unproved:
            objection = objection or f"an output's type varies along {unproved[0]!r}"
        return assume_invariant(x, unproved)

    @functools.wraps(f)
    def body(*blocks: Any) -> Any:
        axes.update(set(jax.sharding.get_abstract_mesh().manual_axes) - outside)
        token = _in_typed_body.set(is_typed)
        try:
            outputs = f(*blocks)
        finally:
            _in_typed_body.reset(token)
        if not is_typed:
            return outputs
        return jax.tree.map(
            lambda spec, part: jax.tree.map(functools.partial(promised, spec), part),
            out_specs,
            outputs,
        )

    mapped = jax.shard_map(body, out_specs=out_specs, check_vma=is_typed, **options)
    arrays, rebuild = split_arrays(args)
    program, results = jax.make_jaxpr(lambda *xs: mapped(*rebuild(xs)), return_shape=True)(*arrays)
    structure = jax.tree.structure(results)
    return _Trace(program, arrays, structure, frozenset(axes), is_typed, objection)


def _refuse_doubtful_derivative(trace: _Trace) -> None:
    """Whether a gradient is summed over devices is for types to say, so they must be JAX's own.

    The loss `all_gather(part).mean()` is one number, but its type varies, so JAX would add up the
    gradients of 8 copies. Without any types, no sum shows where one may be due.
    """
    if trace.objection is None:
        return
    for eqn in backward_equations(trace.program.jaxpr):
        if not trace.is_typed or sums_over(eqn, trace.axes):
            raise ReplicationError(
                f"The derivative taken inside the shard_map{user_place(eqn)} has more than one"
                " meaning: it may be each device's own, or the sum over devices."
                f"\n  JAX's types would decide, but jax.shard_map refuses: {trace.objection}."
                f"\n  {DERIVATIVE_ADVICE}"
            )


def _prove(trace: _Trace) -> None:
    fun = _binding_vmap_axes(trace.evaluate, trace.program.effects)
    try:
        module = lowered_module(_traced_alone(fun, (list(trace.program.consts), trace.arrays)))
    except Exception:
        if trace.objection is None:
            return  # such as a kernel for another platform; nothing refutes JAX's types
        raise
    check_module(module, typed_axes=trace.axes if trace.objection is None else None)


def _binding_vmap_axes(fun: Callable[..., Any], effects: Any) -> Callable[..., Any]:
    """Bind the axes that `fun` takes from a `vmap` around the call. They cross no devices."""
    named = {effect.name for effect in effects if type(effect).__name__ == "NamedAxisEffect"}
    for name in sorted(named - set(jax.sharding.get_abstract_mesh().axis_names), key=str):
        fun = _first_of(jax.vmap(fun, None, axis_name=name, axis_size=lax.axis_size(name)))
    return fun


def _first_of(batched: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: jax.tree.map(lambda x: x[0], batched(*args))


def _traced_alone(fun: Callable[..., Any], args: Any) -> Any:
    """Trace `fun` as a program of its own."""
    mesh = jax.sharding.get_abstract_mesh()
    manual = mesh.manual_axes
    if not manual:
        return jax.jit(fun).trace(*jax.tree.map(lambda x: stand_in(jax.typeof(x)), args))

    # The call is nested in another shard_map. Stand in for that with one that promises nothing,
    # and whose values all vary.
    outside = with_auto_axes(mesh, manual)

    def on_blocks(*blocks: Any) -> Any:
        return jax.tree.map(lambda y: y[None], fun(*jax.tree.map(lambda x: x[0], blocks)))

    def stack(x: Any) -> Any:
        type_ = jax.typeof(x)
        spec = PartitionSpec(None, *type_.sharding.spec)
        sharding = jax.sharding.NamedSharding(outside, spec)
        return jax.ShapeDtypeStruct((mesh.size, *type_.shape), type_.dtype, sharding=sharding)

    spec = PartitionSpec(manual)
    around = jax.shard_map(
        on_blocks, in_specs=spec, out_specs=spec, axis_names=set(manual), check_vma=False
    )
    with jax.sharding.use_abstract_mesh(outside):
        return jax.jit(around).trace(*jax.tree.map(stack, args))

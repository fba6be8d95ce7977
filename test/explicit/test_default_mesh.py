"""`sw.jit` alone, on the Explicit axes that `jax.make_mesh` makes."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import sparse
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import shardwright as sw
from shardwright.integration.result_specs import Model, choose_dims
from support.programs import assert_same, sample

MESH = jax.make_mesh((2, 4), ("x", "y"), axis_types=(AxisType.Explicit,) * 2)
U = sample((8, 16))


def put(array, *spec, mesh=MESH):
    return jax.device_put(array, NamedSharding(mesh, P(*spec)))


def specs(tree):
    return jax.tree.map(lambda x: jax.typeof(x).sharding.spec, tree)


def step(u):
    return u.at[1:-1].add(u[2:] - jnp.roll(u, 1, 1)[:-2])


def solve(b):
    return jax.scipy.sparse.linalg.cg(lambda u: 4 * u - jnp.roll(u, 1, 0), b, maxiter=2)[0]


def microbatches(x):
    return lax.scan(
        lambda total, rows: (total + rows.sum(0), None), jnp.zeros(16), x.reshape(4, 2, 16)
    )[0]


@pytest.mark.parametrize(
    ("fun", "spec"),
    [
        (step, P("x", "y")),
        (solve, P("x", "y")),
        (microbatches, P("y")),
        (lambda u: u[1:-1], P("x", "y")),
        (jnp.fft.rfft2, P(("x", "y"), None)),
        (lambda u: lax.map(jnp.sum, u), P("x")),
        (lambda u: lax.scan(lambda v, _: (step(v),) * 2, u, length=3)[1], P(None, "x", "y")),
    ],
)
def test_numpy_style_code_runs(fun, spec):
    result = sw.jit(fun)(put(U, "x", "y"))
    assert result.sharding == NamedSharding(MESH, spec)
    assert_same(result, jax.jit(fun)(U), 1e-5)


@pytest.mark.parametrize(
    "fun",
    [
        lambda u: jnp.digitize(u, np.linspace(-1, 1, 5)),
        lambda u: sparse.BCOO.fromdense(jnp.eye(8, k=1), nse=7) @ u,
        lambda u: lax.ragged_dot(u, jnp.arange(128.0).reshape(2, 16, 4), np.array([3, 5])),
        lambda u: lax.scan(lambda v, _: (v + jnp.searchsorted(U[0], v), None), u, length=2)[0],
    ],
)
def test_what_jax_refuses_only_after_tracing_runs_too(fun):
    np.testing.assert_allclose(sw.jit(fun)(put(U, "x", "y")), fun(U), rtol=1e-4, atol=1e-4)


def test_jax_jit_alone_is_not_lowered_again():
    product, u = lambda u: sparse.eye(8) @ u, put(U, "x", "y")
    assert_same(sw.jit(product)(u), U)
    with pytest.raises(Exception, match="out_sharding"):
        jax.jit(product)(u)


def test_it_is_rewritten_and_a_time_loop_traces_once():
    traces = []
    jitted = sw.jit(lambda u: traces.append(1) or step(u), donate_argnums=0)
    assert "all-gather" not in sw.explain(jitted, put(U, "x", "y")).kinds
    jitted(jitted(jitted(put(U, "x", "y"))))
    assert len(traces) == 2  # the attempt that JAX refused, and one more


def test_what_traces_keeps_its_types():
    assert specs(sw.jit(jnp.transpose)(put(sample((8, 8)), "x", "y"))) == P("y", "x")


def test_the_failed_attempt_leaves_no_effect():
    seen = []

    def fun(u):
        jax.debug.callback(lambda: seen.append(1))
        return jnp.roll(u, 1, 0)

    jax.block_until_ready(sw.jit(fun)(put(U, "x", "y")))
    jax.effects_barrier()
    assert seen == [1]


@pytest.mark.parametrize("in_context", [False, True])
def test_closures(in_context):
    w = put(U + 1, "x", "y")
    with jax.set_mesh(MESH) if in_context else contextlib.nullcontext():
        looped = sw.jit(lambda u: lax.fori_loop(0, 2, lambda _, v: v + jnp.roll(u, 1, 0) * w, w))
        assert_same(looped(put(U, "x", "y")), (U + 1) * (1 + 2 * np.roll(U, 1, 0)), 1e-6)
        alone = sw.jit(lambda: jnp.roll(w, 1, 0))()
    assert_same(alone, np.roll(U + 1, 1, 0))
    assert alone.sharding == w.sharding
    assert specs(w) == P("x", "y")


def test_results_follow_names_then_order_and_stated_shardings_prevail():
    rows, columns = put(U, "x"), put(U, None, "y")
    named = sw.jit(lambda s: (s["b"][1:].sum(), {"b": step(s["b"])}))({"a": rows, "b": columns})
    assert specs(named) == (P(), {"b": P(None, "y")})
    ordered = sw.jit(lambda a, b: (a[1:].sum(), step(a), step(b)))(rows, columns)
    assert specs(ordered) == (P(), P("x", None), P(None, "y"))
    stated = sw.jit(lambda a, b: (step(a), b), out_shardings=(columns.sharding, None))
    assert specs(stated(rows, rows)) == (P(None, "y"), P("x", None))


@pytest.mark.parametrize(
    ("shape", "dims"),
    [
        ((64,), (("x",),)),
        ((62, 62), (("x",), ())),
        ((128, 128), (("x",), ("y",))),
        ((64, 64, 64), ((), ("x",), ("y",))),
        ((64, 64, 3), (("x",), ("y",), ())),
        ((4, 4), ((), ())),
        ((4096,), (("x", "y"),)),
        ((0, 64), ((), ("y",))),
    ],
)
def test_new_shapes(shape, dims):
    grid = Model((), (64, 64), (("x",), ("y",)))
    assert choose_dims([((), shape)], [grid], {"x": 2, "y": 4}, 1) == [dims]


def test_under_grad_vmap_and_a_partly_explicit_mesh():
    with jax.set_mesh(MESH):
        gradient = jax.grad(lambda u: (sw.jit(step)(u) ** 2).sum())(put(U, "x", "y"))
        rolled = jax.vmap(sw.jit(lambda row: jnp.roll(row, 1)))(put(U, "x", "y"))
    assert_same(gradient, jax.grad(lambda u: (step(u) ** 2).sum())(jnp.asarray(U)), 1e-6)
    assert_same(rolled, np.roll(U, 1, 1))
    mixed = jax.make_mesh((2, 4), ("x", "y"), axis_types=(AxisType.Explicit, AxisType.Auto))
    result = sw.jit(step)(put(U, "x", "y", mesh=mixed))
    assert specs(result) == P("x", None)
    assert_same(result, step(jnp.asarray(U)), 1e-6)


def test_enable_does_the_same_and_jax_jit_alone_does_not():
    u = put(U, "x", "y")
    sw.enable()
    try:
        assert_same(jax.jit(step)(u), step(jnp.asarray(U)), 1e-6)
    finally:
        sw.disable()
    with pytest.raises(Exception, match="shard"):
        jax.jit(step)(u)


def test_a_report_traces_a_plain_function_likewise():
    u = put(U, "x", "y")
    comparison = sw.compare(step, u)
    assert (comparison.stock.name, comparison.stock.pipeline) == ("step", None)
    assert comparison.rewritten.bytes < comparison.stock.bytes and comparison.difference == 0
    with pytest.raises(Exception, match="pass the plain function"):  # and `jax.jit` still refuses
        sw.explain(jax.jit(step), u)


def test_what_cannot_be_traced_either_way_says_what_to_change():
    u = put(U, "x", "y")
    inferred = jax.shard_map(jnp.sin, mesh=MESH, out_specs=P("x", "y"))
    with pytest.raises(TypeError, match="Wrap only the NumPy-style part"):
        sw.jit(lambda u: inferred(step(u)))(u)
    with jax.set_mesh(MESH):
        assert specs(sw.jit(lambda u: inferred(sw.auto(step)(u)))(u)) == P("x", "y")
        with pytest.raises(ValueError, match="Pass that value as an argument"):
            jax.grad(lambda w: sw.jit(lambda u: step(u) * w)(u).sum())(u)


def test_specs_that_are_read_from_types_are_not_silently_lost():
    def total(u, specs=None):
        specs = jax.typeof(u).sharding.spec if specs is None else specs
        summed = jax.shard_map(
            lambda block: lax.psum(block.sum(), ("x", "y")), in_specs=specs, out_specs=P()
        )
        return summed(u)

    u = put(np.ones((8, 16), np.float32), "x", "y")
    with jax.set_mesh(MESH):
        with pytest.raises(sw.ShardingError, match="Spell the in_specs out"):
            sw.jit(lambda u: jax.jit(total)(jnp.roll(u, 1, 0)))(u)  # it would give 8 * 128
        assert sw.jit(lambda u: total(jnp.roll(u, 1, 0), P("x", "y")))(u) == 128
        assert sw.jit(lambda u: total(sw.auto(jnp.roll)(u, 1, 0)))(u) == 128


def test_a_mistake_after_the_refusal_is_shown_alone():
    with pytest.raises(ZeroDivisionError) as caught:
        sw.jit(lambda u: (step(u), 1 / 0))(put(U, "x", "y"))
    assert caught.value.__context__ is None
    assert not any("shardwright" in note for note in getattr(caught.value, "__notes__", ()))


def test_an_error_in_lowering_shows_no_frame_of_ours():
    def fail(context, x):
        raise ZeroDivisionError

    primitive = Primitive("fails")
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, fail)
    with pytest.raises(ZeroDivisionError) as caught:
        sw.jit(lambda u: primitive.bind(step(u)))(put(U, "x", "y"))
    names = [entry.path.name for entry in caught.traceback]
    assert names[-1] == "test_default_mesh.py" and "relowering.py" not in names

"""NumPy-style steps beside steps that are written for Explicit axes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import Primitive
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import shardwright as sw
from support.programs import assert_same, sample

MESH = jax.make_mesh((2, 4), ("x", "y"), axis_types=(AxisType.Explicit,) * 2)
U = sample((8, 16))
ROWS = np.array([5, 0, 3, 3, 7, 1, 2, 6])


def put(array, *spec, mesh=MESH):
    return jax.device_put(array, NamedSharding(mesh, P(*spec)))


def step(u):
    return jnp.roll(u, 1, 1) - u


def doubled(mesh=None):
    specs = {"in_specs": P("x", "y"), "out_specs": P("x", "y")}
    return jax.shard_map(lambda block: lax.psum(block, "x") + block, mesh=mesh, **specs)


STATEMENTS = {
    "reshard": jax.reshard,
    "einsum": lambda u, s: jnp.einsum("ij,kj->ik", u, u, out_sharding=s),
    "matmul": lambda u, s: jnp.matmul(u, u.T, out_sharding=s),
    "ragged": lambda u, s: lax.ragged_dot(u, jnp.ones((2, 16, 4)), ROWS[2:4], out_sharding=s),
    "reshape": lambda u, s: u.reshape(16, 8, out_sharding=s),
    "get": lambda u, s: u.at[ROWS].get(out_sharding=s),
    "add": lambda u, s: u.at[ROWS].add(1, out_sharding=s),
    "repeat": lambda u, s: jnp.repeat(u, 2, axis=0, out_sharding=s),
    "ones": lambda u, s: jnp.ones(u.shape, out_sharding=s),
    "array": lambda u, s: jnp.array(u, jnp.int32, out_sharding=s),
    "iota": lambda u, s: lax.broadcasted_iota(jnp.int32, u.shape, 1, out_sharding=s),
    "bits": lambda u, s: jax.random.bits(jax.random.key(0), u.shape, out_sharding=s),
    "auto_axes": lambda u, s: jax.sharding.auto_axes(jnp.flip, out_sharding=s)(u),
}


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("name", STATEMENTS)
def test_a_result_has_the_value_and_type_that_explicit_axes_give(name, named):
    stated = NamedSharding(MESH, P("y", None)) if named else P("y", None)
    with jax.set_mesh(MESH):
        got = sw.jit(lambda u: STATEMENTS[name](step(u), stated))(put(U, "x", "y"))
        want = sw.jit(lambda u: STATEMENTS[name](u, stated))(put(step(U), "x", "y"))
    assert jax.typeof(got) == jax.typeof(want)
    np.testing.assert_allclose(got, want, rtol=1e-5)


@pytest.mark.parametrize(
    "state",
    [
        lambda u: jax.reshard(u, P()),
        lambda u: jax.sharding.auto_axes(jnp.flip, out_sharding=P())(u),
        lambda u: lax.with_sharding_constraint(u, NamedSharding(MESH, P())),
    ],
)
def test_a_statement_in_the_middle_is_obeyed(state):
    u, fun = put(U, "x", "y"), lambda u: jnp.sort(state(step(u)), axis=0)[:, :4].sum()
    text = sw.jit(fun).lower(u).as_text()
    assert "sdy.sharding_constraint" in text and "[{}, {}]" in text
    assert "all-gather" in sw.jit(fun, pipeline="none").lower(u).compile().as_text()


def test_an_initializer_is_given_its_sharding():
    def weights(**options):
        return jax.nn.initializers.lecun_normal()(jax.random.key(0), (8, 16), **options)

    fun, u = sw.jit(lambda u: step(u) + weights(out_sharding=P("y"))), put(U, "x", "y")
    assert '[{"y"}, {}]' in fun.lower(u).as_text()
    np.testing.assert_allclose(fun(u), step(U) + weights(), atol=1e-6)


def test_a_primitive_of_another_library_keeps_its_parameters():
    seen, foreign = [], Primitive("foreign")
    foreign.def_abstract_eval(lambda x, sharding: seen.append(sharding) or x)
    sw.jit(lambda u: foreign.bind(step(u), sharding=P("y"))).trace(put(U, "x", "y"))
    assert seen == [P("y")]


def test_a_sharding_that_is_read_from_a_type_gathers_nothing():
    def fun(u):
        zeros = jnp.zeros(u.shape, out_sharding=jax.typeof(u).sharding)
        return jax.reshard(zeros.at[1:].set(u[:-1]), jax.typeof(u).sharding.spec)

    report = sw.explain(sw.jit(fun), put(U, "x", "y"))
    assert (report.messages, report.bytes) == (1, 4 * 4)


@pytest.mark.parametrize("mesh", [None, MESH, MESH.abstract_mesh])
def test_one_shard_map_serves_both_kinds_of_axes(mesh):
    mapped, u = doubled(mesh), put(U, "x", "y")
    with jax.set_mesh(MESH):
        want = mapped(put(step(np.asarray(mapped(u))), "x", "y"))
        assert_same(sw.jit(lambda u: mapped(step(mapped(u))))(u), want)
        assert_same(jax.jit(mapped)(u), doubled(mesh)(u))


def test_the_mesh_may_be_named_without_a_context():
    rows = NamedSharding(MESH, P("x"))
    inner = jax.jit(jnp.sin, in_shardings=rows, out_shardings=rows)
    mapped = functools.partial(sw.shard_map, mesh=MESH, in_specs=P("x"), out_specs=P("x"))

    def fun(u):
        return lax.with_sharding_constraint(mapped(jnp.cos)(inner(step(u))), rows)

    got = sw.jit(fun)(put(U, "x", "y"))
    assert jax.typeof(got).sharding.spec == P("x", None)
    np.testing.assert_allclose(got, np.cos(np.sin(step(U))), rtol=1e-5)


def test_an_array_that_is_fetched_from_the_host():
    sharding = NamedSharding(MESH, P("x", "y"))
    kept = jax.device_put(U, sharding.with_memory_kind("pinned_host"))
    assert_same(sw.jit(lambda u: step(jax.device_put(u, sharding)))(kept), step(U))


def test_under_grad_vmap_and_scan():
    def loss(u, state):
        def body(v, _):
            return jnp.tanh(jax.vmap(lambda row: state(row, P("y")))(step(v))), None

        return (lax.scan(body, u, length=2)[0][1:] ** 2).sum()

    got = sw.jit(jax.grad(lambda u: loss(u, jax.reshard)))(put(U, "x", "y"))
    np.testing.assert_allclose(got, jax.grad(loss)(U, lambda x, _: x), atol=1e-5)


def test_auto_axes_of_the_mesh_itself_stay_free():
    mesh = jax.make_mesh((2, 4), ("x", "y"), axis_types=(AxisType.Auto, AxisType.Explicit))
    fun = sw.jit(lambda u: jax.reshard(step(u), P(None, "y")) + u)
    report = sw.explain(fun, put(U, "x", "y", mesh=mesh))
    assert (report.messages, report.bytes) == (1, 4 * 4)


def test_a_constraint_that_no_type_can_state_leaves_the_choice():
    got = sw.jit(lambda u: lax.with_sharding_constraint(u[1:], P("x")))(put(U, "x", "y"))
    assert_same(got, U[1:])


@pytest.mark.parametrize(
    ("spec", "cause"), [(P("x", None, "y"), "rank at least 3"), (P("x", "z"), "z of .* not found")]
)
def test_a_wrong_statement_is_refused_for_its_own_cause(spec, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        sw.jit(lambda u: jax.reshard(step(u), spec))(put(U, "x", "y"))
    assert not any("shardwright" in note for note in getattr(caught.value, "__notes__", ()))


def test_stock_jax_refuses_what_it_did():
    sw.jit(lambda u: jax.reshard(step(u), P("x")))(put(U, "x", "y"))
    auto = jax.make_mesh((2, 4), ("x", "y"), axis_types=(AxisType.Auto,) * 2)
    with jax.set_mesh(auto):
        with pytest.raises(ValueError, match="cannot contain axis names"):
            jax.jit(lambda u: jax.reshard(u, P("x")))(U)
        with pytest.raises(ValueError, match="should match the mesh"):
            jax.jit(doubled(MESH))(U)


def test_a_shard_map_still_remembers_the_mesh_of_its_first_call():
    u, mapped = put(U, "x", "y"), doubled()
    sw.jit(step)(u)
    with jax.set_mesh(MESH):
        want = mapped(u)
    assert_same(jax.jit(mapped)(u), want)

"""Partial sums are reduced once, at the smallest size, and after the loops that collect them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import shardwright as sw
from support import programs
from support.census import census
from support.programs import assert_same, mesh_of, sample

check = functools.partial(programs.check, quick=True)
LINE, GRID = mesh_of(d=8), mesh_of(x=2, y=4)
A, B, V = sample((6, 16)), sample((16, 4), seed=1), sample((6, 4), seed=2)
CLOSE = 2e-6

# Each with the number of elements in its one all-reduce.
LINEAR = {
    "two_sums": (lambda a, b, v: (a @ b).T - 2 * jnp.einsum("ik,kj->ji", a * a, b), 24),
    "whole_terms": (lambda a, b, v: (a @ b + v) * v + ((a * a) @ b) / v + 1, 24),
    "slice": (lambda a, b, v: (a @ b).reshape(3, 8)[::2, 1:4], 6),
    "further_sum": (lambda a, b, v: jnp.flip(a @ b).sum(0), 4),
    "further_product": (lambda a, b, v: v[:2] @ (a @ b).T @ v[:, 0], 2),
    "smallest_in_between": (lambda a, b, v: jnp.broadcast_to((a @ b)[0], (9, 4)) * 2, 4),
    "joined": (
        lambda a, b, v: jnp.pad(jnp.concatenate([a.sum(1), b.sum(0)]), 1)[3:8] + v[:5, 0],
        5,
    ),
    "masked": (lambda a, b, v: jnp.where(v > 1, a @ b, 0).sum(), 1),
    "run_time_slice": (lambda a, b, v: (a @ b)[jnp.argmax(v[:, 0])], 4),
}


@pytest.mark.parametrize("name", LINEAR)
def test_one_small_all_reduce(name):
    fun, elements = LINEAR[name]
    args = (A, P(None, ("y", "x"))), (B, P(("y", "x"))), (V, P())
    assert check(fun, GRID, *args, out=P(), tolerance=CLOSE).traffic == (1, 4 * elements)


@pytest.mark.parametrize("how", ["sum", "max"])
@pytest.mark.parametrize("out", [P("y", "x"), P(("x", "y"))], ids=str)
def test_two_reductions_into_a_result_sharded_like_both_do_not_overtake_each_other(how, out):
    def twice(x):
        return getattr(getattr(x, how)(1), how)(0)

    x, mesh = sample((2, 2, 64, 4)), mesh_of(x=2, y=2)
    placed = jax.device_put(x, NamedSharding(mesh, P("x", "y")))
    stock = jax.jit(twice, out_shardings=NamedSharding(mesh, out)).lower(placed).compile()
    _, size = check(twice, mesh, (x, P("x", "y")), out=out, tolerance=CLOSE).traffic
    assert size <= census(stock.as_text()).bytes


NOT_LINEAR = {
    "tanh": lambda a, b: jnp.tanh(a @ b).sum(),
    "square": lambda a, b: ((a @ b) ** 2).sum(),
    "reciprocal": lambda a, b: (1 / (a @ b)).sum(),
    "maximum": lambda a, b: (a @ b).max(),
    "narrowed": lambda a, b: (a @ b).astype(jnp.bfloat16)[0],
    "padded_with_ones": lambda a, b: jnp.pad(a @ b, 1, constant_values=1).sum(),
    "infinite_scale": lambda a, b: (((a - 1) @ b) * np.inf)[0],
    "integer_quotient": lambda a, b: lax.div((9 * a).astype(int) @ (9 * b).astype(int), 7).sum(),
    "also_used_whole": lambda a, b: (lambda c: (c, c.sum()))(a @ b),
}


@pytest.mark.parametrize("name", NOT_LINEAR)
def test_other_users_get_the_whole_sum(name):
    args = (A, P(None, "d")), (B, P("d"))
    assert check(NOT_LINEAR[name], LINE, *args, out=P(), tolerance=CLOSE).traffic == (1, 96)


@pytest.mark.parametrize(
    ("dtype", "pipeline", "elements"),
    [("float32", "exact", 48), ("int32", "exact", 24), ("complex64", "default", 24)],
)
def test_exact_pipeline_moves_only_integer_sums(dtype, pipeline, elements):
    a, b = sample(A.shape, dtype), sample(B.shape, dtype)
    args = (a, P(None, "d")), (b, P("d"))
    outcome = check(
        lambda a, b: a @ b + (a * a) @ b, LINE, *args, pipeline=pipeline, tolerance=CLOSE
    )
    assert outcome.ours.bytes == elements * a.itemsize


def test_result_sharded_on_another_axis():
    args = (A, P("x", "y")), (B, P("y"))
    outcome = check(lambda a, b: (a @ b + (a * a) @ b).T, GRID, *args, tolerance=CLOSE)
    assert outcome.traffic == (1, 48)


XS, W = sample((5, 16, 4)), sample((4, 4), seed=3) / 4
GRADIENT = jax.grad(lambda w, x: jnp.tanh(x @ w).sum())


def layers(x, ws):
    return lax.scan(lambda h, w: (jnp.tanh(h @ w), None), x, ws)[0].sum()


def until_small(w, xs):
    def step(state):
        x, total = state
        return x, total + x.T @ x

    return lax.while_loop(
        lambda s: s[0] < w.sum(), lambda s: (s[0] + 1, step(s[1])), (0, (xs[0], w))
    )[1][1]


LOOPS = {
    "accumulate": (lambda w, xs: lax.scan(lambda g, x: (g + GRADIENT(w, x), None), w, xs)[0], 16),
    "average": (lambda w, xs: lax.fori_loop(0, 5, lambda i, g: 0.9 * g + xs[i].mean(0), w[0]), 4),
    "while": (until_small, 16),
    "stack": (lambda w, xs: lax.scan(lambda h, x: (h + x, (h * x).mean(0)), xs[0], xs)[1], 20),
    "stack_then_sum": (lambda w, xs: lax.map(lambda x: x.sum(0), xs).sum(0), 4),
    "maximum": (
        lambda w, xs: lax.scan(lambda m, x: (jnp.maximum(m, x.max(0)), None), w[0], xs)[0],
        4,
    ),
    "gradient_of_layers": (lambda w, xs: jax.grad(layers, 1)(xs[0], jnp.stack([w, w.T, w])), 48),
    "gradient_of_recurrence": (
        jax.grad(
            lambda w, xs: lax.scan(lambda h, x: (jnp.tanh(h @ w + x), None), xs[0], xs)[0].sum()
        ),
        16,
    ),
    "nested": (
        lambda w, xs: lax.scan(
            lambda g, x: (g + jax.grad(layers, 1)(x, jnp.stack([w, w.T])), None),
            jnp.zeros((2, 4, 4)),
            xs,
        )[0],
        32,
    ),
    "embedding": (
        lambda w, xs: lax.scan(
            lambda g, x: (
                g + jax.grad(lambda w: (w[(2 * x[:, 0]).astype(int)] * x).sum())(w),
                None,
            ),
            w,
            xs,
        )[0],
        16,
    ),
    "histogram": (
        lambda w, xs: lax.scan(lambda g, x: (g.at[(2 * x[:, 0]).astype(int)].add(x), None), w, xs)[
            0
        ],
        16,
    ),
    "convolution": (
        lambda w, xs: lax.scan(
            lambda g, x: (
                g
                + jax.grad(lambda k: jnp.sin(lax.conv(x[:, None], k, (1,), "SAME")).sum())(
                    w[:2, None, :3]
                ),
                None,
            ),
            jnp.zeros((2, 1, 3)),
            xs,
        )[0],
        6,
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_one_all_reduce_after_the_loop(name):
    fun, elements = LOOPS[name]
    outcome = check(fun, LINE, (W, P()), (XS, P(None, "d")), out=P(), tolerance=CLOSE)
    assert outcome.traffic == (1, 4 * elements)


def test_a_sum_that_the_next_iteration_needs_stays():
    def descend(w, xs):
        return lax.scan(lambda w, x: (w - 0.01 * GRADIENT(w, x), None), w, xs)[0]

    outcome = check(descend, LINE, (W, P()), (XS, P(None, "d")), out=P(), tolerance=CLOSE)
    assert outcome.traffic == (5, 5 * W.nbytes)


def test_unreduced_result_gains_no_collective():
    mesh = jax.make_mesh((2, 4), ("x", "y"))
    partial = P("x", None, unreduced={"y"})

    def program(a, b):
        return jnp.einsum("ik,kj->ij", a, b, out_sharding=partial) + jnp.einsum(
            "ik,kj->ij", a * a, b, out_sharding=partial
        )

    with jax.set_mesh(mesh):
        inputs = jax.device_put(A, P("x", "y")), jax.device_put(B, P("y"))
        compiled = sw.jit(program).lower(*inputs).compile()
        assert census(compiled.as_text()).messages == 0
        assert_same(jax.reshard(compiled(*inputs), P()), (A + A * A) @ B, CLOSE)


def test_accumulation_on_an_explicit_mesh():
    mesh = jax.make_mesh((8,), ("d",))
    with jax.set_mesh(mesh):
        inputs = jax.device_put(W, P()), jax.device_put(XS, NamedSharding(mesh, P(None, "d")))
        compiled = sw.jit(LOOPS["accumulate"][0]).lower(*inputs).compile()
        assert str(census(compiled.as_text())) == "1 / 64"
    assert_same(compiled(*inputs), LOOPS["accumulate"][0](W, XS), CLOSE)

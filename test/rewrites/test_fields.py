"""A sharded vector that holds a few fields is dealt out once, however a step spells its cuts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

from shardwright.passes.unflatten import leaves
from support.programs import check, mesh_of, sample

LINE = mesh_of(d=8)
ROWS, WIDTH = 512, 32
SIZE = ROWS * WIDTH
CUTS = {
    "reshape": lambda y: y.reshape(3, ROWS, WIDTH),
    "split": lambda y: [field.reshape(ROWS, WIDTH) for field in jnp.split(y, 3)],
    "flat reshape": lambda y: y.reshape(3, SIZE),
    "flat slices": lambda y: (y[:SIZE], y[SIZE:-SIZE], y[-SIZE:]),
}


def updated(fields):
    y = jnp.zeros(3 * SIZE, fields[0].dtype)
    for number, field in enumerate(fields):
        y = y.at[number * SIZE : (number + 1) * SIZE].set(field.ravel())
    return y


JOINS = {
    "stack": lambda fields: jnp.stack(fields).ravel(),
    "concatenate": lambda fields: jnp.concatenate([field.ravel() for field in fields]),
    "update": updated,
}


def solver(cut, join, steps):
    def step(_, y):
        u, v, w = cut(y)
        return jnp.maximum(y, join([jnp.roll(v, 1, 0), u - w, w]))

    return lambda y: lax.fori_loop(0, steps, step, y)


@pytest.mark.parametrize("join", JOINS)
@pytest.mark.parametrize("cut", CUTS)
def test_a_block_goes_out_and_back_and_each_step_sends_a_halo(cut, join):
    outcome = check(solver(CUTS[cut], JOINS[join], 7), LINE, (sample((3 * SIZE,)), P("d")))
    block, halo = 4 * 3 * SIZE // 8, 4 * (1 if cut.startswith("flat") else WIDTH)
    assert outcome.ours.bytes == 2 * block + 7 * halo


@pytest.mark.parametrize("join", ["stack", "concatenate"])
def test_so_does_its_gradient(join):
    def loss(y):
        def step(_, y):
            u, v, w = CUTS["reshape"](y)
            return y + JOINS[join]([jnp.roll(v, 1, 0), u * w, w]) / 16

        return (lax.fori_loop(0, 16, step, y) ** 2).sum()

    outcome = check(jax.grad(loss), LINE, (sample((3 * SIZE,)), P("d")), tolerance=1e-4)
    assert outcome.ours.bytes < outcome.stock.bytes / 20


def test_fields_of_different_lengths():
    def step(_, y):
        short, long = y[:SIZE], y[SIZE:]
        return jnp.concatenate([jnp.roll(short, 1), long - short.max()])

    outcome = check(lambda y: lax.fori_loop(0, 16, step, y), LINE, (sample((3 * SIZE,)), P("d")))
    assert outcome.ours.bytes < outcome.stock.bytes / 10


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64", "float8_e5m2"])
@pytest.mark.parametrize("merges", [False, True])
def test_one_reshape_sends_each_element_once(dtype, merges):
    y = sample((3 * SIZE,), dtype)
    y[::5], y[1::7] = np.nan, -0.0
    sides = [((3 * SIZE,), P("d")), ((3, ROWS, WIDTH), P(None, "d"))][:: -1 if merges else 1]
    (old, start), (new, end) = sides
    outcome = check(lambda x: x.reshape(new), LINE, (y.reshape(old), start), out=end)
    assert outcome.traffic == (3, y.nbytes // 8)
    assert outcome.stock.bytes >= y.nbytes


def test_a_trajectory_is_put_together_once():
    def step(y, _):
        q, p = jnp.split(y, 2)
        return (jnp.concatenate([p, jnp.roll(q, 1) - q]),) * 2

    outcome = check(lambda y: lax.scan(step, y, length=5)[1], LINE, (sample((2 * SIZE,)), P("d")))
    assert outcome.ours.bytes == (1 + 5) * 4 * 2 * SIZE // 8 + 5 * 4


def halves(u):
    top, bottom = jnp.split(u, 2)
    return jnp.concatenate([bottom, jnp.roll(top, 1, 0) - top])


def groups(x):
    members = x.reshape(3, 4, -1, WIDTH)
    return (members - members.max(0)).reshape(x.shape)


@pytest.mark.parametrize("step", [halves, groups])
def test_a_state_of_two_dimensions(step):
    x = sample((3 * ROWS, WIDTH)), P("d")
    outcome = check(lambda x: lax.fori_loop(0, 16, lambda _, x: step(x), x), LINE, x)
    assert outcome.ours.bytes < outcome.stock.bytes / 10


@pytest.mark.parametrize("pipeline", ["default", "exact"])
def test_an_exact_sum_over_a_field_is_not_split(pipeline):
    def step(_, y):
        fields = y.reshape(3, SIZE)
        return (fields / fields.sum(1, keepdims=True)).ravel()

    y, options = (sample((3 * SIZE,)), P("d")), {"pipeline": pipeline, "tolerance": 1e-5}
    outcome = check(lambda y: lax.fori_loop(0, 4, step, y), LINE, y, **options)
    assert ("all-reduce" in outcome.ours.kinds) == (pipeline == "default")


def test_a_flow_that_is_refused_is_not_followed_again_from_each_join(monkeypatch):
    def unrolled(y):
        for _ in range(20):
            y = y + halves(y)
        return y

    flows, follow = [], leaves.Flow
    monkeypatch.setattr(leaves, "_MOST_COPIES", 1)
    monkeypatch.setattr(leaves, "Flow", lambda *args: flows.append(None) or follow(*args))
    check(unrolled, LINE, (sample((256,)), P("d")), pipeline="sw-inline,sw-leaves", quick=True)
    assert len(flows) == 2  # one for each of the two patterns

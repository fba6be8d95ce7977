"""A sharded vector that holds a few fields is dealt out once, however a step spells its cuts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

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
def test_each_further_step_sends_one_halo(cut, join):
    y = sample((3 * SIZE,)), P("d")
    short, long = (check(solver(CUTS[cut], JOINS[join], n), LINE, y).ours for n in (16, 32))
    halo = 4 * (1 if cut.startswith("flat") else WIDTH)
    assert long.bytes - short.bytes == 16 * halo
    assert "all-gather" not in long.kinds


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

"""Maps that index a sharded array themselves run on each device's own block and a halo."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import shardwright as sw
from support import programs
from support.programs import assert_same, mesh_of, sample

check = functools.partial(programs.check, quick=True)
LINE, GRID, ROWS = mesh_of(d=8), mesh_of(x=2, y=4), P("d")
N, CHUNK, ROW, CLOSE = 256, 8, 16, 1e-5
X = sample((N, 4))


def chunk(x, start, size=CHUNK):
    return lax.dynamic_slice_in_dim(x, start, size)


def attend(queries, keys):
    return jax.nn.softmax(queries @ keys.T) @ keys


def local_attention(x):
    def one(start):
        return attend(chunk(x, start), chunk(x, jnp.maximum(start - CHUNK, 0), 2 * CHUNK))

    return lax.map(one, jnp.arange(0, N, CHUNK)).reshape(x.shape)


def laplacian(x):
    return lax.map(lambda i: x[i - 1] + x[(i + 1) % N] - 2 * x[i], jnp.arange(N))


def interior(x):
    return lax.fori_loop(1, N - 1, lambda i, y: y.at[i].set(jnp.sort(x[i - 1] - x[i + 1])), -x)


def in_place(x):
    def write(i, y):
        return lax.dynamic_update_slice_in_dim(y, attend(*[chunk(y, i * CHUNK)] * 2), i * CHUNK, 0)

    return lax.fori_loop(0, N // CHUNK, write, x)


def listed_starts(x):
    return lax.map(lambda start: chunk(x, start, 3).max(0), np.arange(N) // 2 * 2)


def gradient(fun):
    return jax.grad(lambda x: (fun(x) ** 2).sum())


MAPS = {
    "attention": (local_attention, (1, CHUNK)),
    "its gradient": (gradient(local_attention), (2, 2 * CHUNK)),
    "periodic rows": (laplacian, (2, 2)),
    "their gradient": (gradient(laplacian), (4, 4)),
    "inner rows": (interior, (2, 2)),
    "chunks in place": (in_place, (0, 0)),
    "listed starts": (listed_starts, (1, 1)),
}


@pytest.mark.parametrize(("fun", "traffic"), MAPS.values(), ids=MAPS)
def test_only_a_halo_travels(fun, traffic):
    outcome = check(fun, LINE, (X, ROWS), out=ROWS, tolerance=CLOSE)
    assert outcome.traffic == (traffic[0], traffic[1] * ROW)


@pytest.mark.parametrize(
    ("fun", "messages"), [(local_attention, 1), (gradient(local_attention), 2)]
)
def test_a_batch_on_another_axis(fun, messages):
    spec = P("x", "y")
    outcome = check(jax.vmap(fun), GRID, (sample((4, N, 4)), spec), out=spec, tolerance=CLOSE)
    assert outcome.traffic == (messages, messages * 2 * CHUNK * ROW)


def test_a_gradient_on_explicit_axes():
    mesh = jax.make_mesh((8,), ("d",), axis_types=(AxisType.Explicit,))
    fun, x = gradient(local_attention), jax.device_put(X, NamedSharding(mesh, ROWS))
    assert_same(sw.jit(fun)(x), jax.jit(fun)(X), CLOSE)
    assert sw.explain(sw.jit(fun), x).bytes == 2 * CHUNK * ROW


def forces(x):
    return lax.map(lambda i: ((x[i] - x) / (1 + (x[i] - x) ** 2)).sum(0), jnp.arange(N))


def batched_forces(x):
    return lax.map(lambda i: jnp.tanh(x[i] - x).sum(0), jnp.arange(N), batch_size=CHUNK)


def full_attention(x):
    def step(start, _):
        return start + CHUNK, attend(chunk(x, start), x)

    return lax.scan(step, 0, length=N // CHUNK)[1].reshape(x.shape)


@pytest.mark.parametrize("fun", [forces, batched_forces, full_attention])
def test_all_pairs_take_one_gather_and_no_message_in_the_loop(fun):
    assert check(fun, LINE, (X, ROWS), out=ROWS, tolerance=CLOSE).traffic == (1, X.nbytes)


def test_the_gradient_of_all_pairs_adds_one_reduce_scatter():
    outcome = check(gradient(full_attention), LINE, (X, ROWS), out=ROWS, tolerance=CLOSE)
    assert outcome.traffic == (2, X.nbytes + X.nbytes // 8)


def overlapping(x):
    def write(i, y):
        return lax.dynamic_update_slice_in_dim(y, 2 * chunk(y, 4 * i)[::-1] + 1, 4 * i, 0)

    return lax.fori_loop(0, N // 4 - 1, write, x)


def same_place_twice(x):
    def write(i, y):
        start = (N // 4 - 1 - i) // 2 * CHUNK
        return lax.dynamic_update_slice_in_dim(y, 2 * chunk(y, start) + i, start, 0)

    return lax.fori_loop(0, N // 4, write, x)


def twice_the_same_term(x):
    def add(i, total):
        term = lax.dynamic_update_slice_in_dim(jnp.zeros_like(x), chunk(x, 4 * i), 4 * i + 1, 0)
        return total + (term + term)

    return lax.fori_loop(0, N // 4, add, x)


@pytest.mark.parametrize(
    "fun",
    [
        overlapping,
        same_place_twice,
        twice_the_same_term,
        lambda x: lax.map(lambda i: chunk(x[:201], 3 * i - 2, 7).sum(0), jnp.arange(69)),
        lambda x: lax.map(lambda i: x[N - 1 - i] - x[i], jnp.arange(N)),
    ],
)
def test_other_windows_keep_their_values(fun):
    check(fun, LINE, (sample((N, 4), "int32"), ROWS))

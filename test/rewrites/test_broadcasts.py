"""All that is computed for every pair: the small arrays move, and the pairs stay."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, vmap
from jax.sharding import PartitionSpec as P

from support.programs import check, mesh_of, sample

GRID, LINE = mesh_of(x=2, y=4), mesh_of(d=8)
N, ROWS = 128, P("d")


def rows(*shape, dtype="float32", seed=0):
    return sample(shape, dtype, seed), ROWS


def distances(a, b):
    return ((a[:, None] - b[None]) ** 2).sum(-1)


def tiled(a, b):
    return jnp.maximum(jnp.tile(a, (N, 1)), jnp.tile(b, (N, 1)).T)


def joined(a, b):
    return jnp.stack(jnp.meshgrid(a, b), -1)


def through_functions(a, b):
    x, y = jnp.meshgrid(a, b, indexing="ij")
    return jnp.abs(x) * -y


@pytest.mark.parametrize(
    "fun",
    [
        jnp.outer,
        tiled,
        joined,
        through_functions,
        lambda a, b: a[None] - b[:, None],
        lambda a, b: vmap(lambda x: vmap(lambda y: x * y)(b))(a),
        lambda a, b: (a[:, None] > b).sum(1),
        lambda a, b: (a[:, None] > b).sum(0),
        lambda a, b: (a[:, None] - b).argmin(0),
        lambda a, b: jnp.sort(a[:, None] * b, 0),
    ],
)
def test_one_vector_is_gathered(fun):
    outcome = check(fun, LINE, rows(N), rows(N, seed=1))
    assert outcome.traffic == (1, 4 * N)
    assert outcome.stock.bytes >= 4 * N * N // 8


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64", "int8", "float8_e5m2"])
def test_every_bit_arrives(dtype):
    a, b = sample((N,), dtype), sample((N,), dtype, 1)
    if dtype != "int8":
        a[:3] = b[-3:] = [np.nan, -np.inf, -0.0]
    outcome = check(joined, LINE, (a, ROWS), (b, ROWS))
    assert outcome.traffic == (1, a.nbytes)


@pytest.mark.parametrize("order", [1, -1])
def test_the_smaller_array_is_gathered(order):
    arguments = [rows(8 * N, 3), rows(16, 3, seed=1)][::order]
    outcome = check(distances, LINE, *arguments, tolerance=1e-6)
    assert outcome.traffic == (1, 16 * 3 * 4)


def test_an_image_with_fewer_rows_than_there_are_points_stays_sharded():
    def splat(points, pixels):
        return ((pixels[:, :, None] - points) ** 2).sum(-1).min(-1)

    outcome = check(splat, LINE, rows(N, 2), rows(32, 32, 2, seed=1), tolerance=1e-6)
    assert outcome.traffic == (1, N * 2 * 4)


def test_weights_that_join_later_follow_the_first_choice():
    def acceleration(p, m):
        d = p[None] - p[:, None]
        return (d * (m * ((d * d).sum(-1) + 1) ** -1.5)[..., None]).sum(1)

    outcome = check(acceleration, LINE, rows(N, 3), rows(N), tolerance=1e-4)
    assert outcome.traffic == (2, N * (3 + 1) * 4)


def test_a_gradient_sends_the_points_and_their_forces():
    force = jax.grad(lambda p: jnp.triu(1 / (1 + distances(p, p)), 1).sum())
    assert check(force, LINE, rows(N, 3), tolerance=1e-4).traffic == (2, 2 * N * 3 * 4)


def test_in_a_loop():
    def steps(a):
        return lax.fori_loop(0, 3, lambda _, a: a - (a[:, None] * a).min(1), a)

    assert check(steps, LINE, rows(N), tolerance=1e-6).traffic == (3, 3 * N * 4)


def test_a_product_of_matrices_over_min_and_plus_gathers_panels():
    a, b = ((sample((64, 64), seed=seed), P("x", "y")) for seed in (0, 1))
    outcome = check(lambda a, b: (a[:, :, None] + b).min(1), GRID, a, b)
    assert outcome.traffic == (2, (32 * 64 + 64 * 16) * 4)


def test_arrays_on_different_axes_send_nothing():
    assert check(jnp.outer, GRID, (sample((N,)), P("x")), (sample((N,)), P("y"))).traffic == (0, 0)


def test_a_stated_sharding_decides():
    outcome = check(jnp.outer, LINE, rows(4 * N), rows(N), out=P(None, "d"))
    assert outcome.traffic == (1, 4 * N * 4)


def test_the_exact_pipeline_splits_no_new_sum():
    def both(a, b):
        pairs = b * a[:, None]
        return pairs.sum(0), pairs.max(1)

    default = check(both, LINE, rows(4 * N), rows(N, seed=1), tolerance=1e-5)
    exact = check(both, LINE, rows(4 * N), rows(N, seed=1), pipeline="exact", tolerance=1e-5)
    assert default.traffic == (2, 2 * N * 4)
    assert exact.traffic == (2, 2 * 4 * N * 4)  # the longer vector moves, and then the maxima


@pytest.mark.parametrize("count", [8 * N, 33 * N])
def test_a_table_that_all_devices_read_many_times_is_gathered(count):
    table = sample((N, 3))
    table[0] = [np.nan, -0.0, np.inf]
    indices = np.random.default_rng(0).integers(-5, N + 5, count, np.int32)
    outcome = check(lambda x, i: x[i], LINE, (table, ROWS), (indices, P()), out=P())
    assert outcome.traffic == (1, table.nbytes)
    assert outcome.stock.bytes == count * 3 * 4


def test_a_few_entries_of_a_table_are_not_worth_gathering_it():
    indices = np.arange(8, dtype=np.int32)
    assert check(lambda x, i: x[i], LINE, rows(N, 3), (indices, P())).traffic == (1, 8 * 3 * 4)

"""Gathers and scatters near their own position, and the sources and receivers of time loops."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy.ndimage import map_coordinates
from jax.sharding import PartitionSpec as P

import shardwright as sw
from support.forms import emitting
from support.programs import check, mesh_of, sample

LINE, GRID = mesh_of(d=8), mesh_of(x=2, y=4)
ROWS, BOTH = P("d"), P("x", "y")
N = 64


def wild(shape, seed):
    """Displacements that often sit on their bounds, with NaN and infinities among them."""
    x = np.round(24 * sample(shape, seed=seed) - 24) / 4
    x.flat[seed :: x.size // 5] = np.nan
    x.flat[seed + 1 :: x.size // 3] = np.inf
    return x


def advect(c, u, v, order=1, mode="wrap"):
    i, j = jnp.indices(c.shape)
    return map_coordinates(c, [i - jnp.clip(u, -2, 2), j - jnp.clip(v, -2, 2)], order, mode)


def fields():
    return (sample((N, N)), BOTH), (wild((N, N), 1), BOTH), (wild((N, N), 7), BOTH)


@pytest.mark.parametrize("mode", ["wrap", "mirror"])
def test_interpolation_reads_one_halo(mode):
    outcome = check(lambda *a: advect(*a, mode=mode), GRID, *fields(), tolerance=1e-6, quick=True)
    assert outcome.traffic == (3, (4 * 4 + 1) * (32 + 16 + 5))


def test_the_halo_holds_the_cell_whose_weight_is_zero():
    """At the bound, interpolation still reads one cell further, and 0 * inf is NaN."""
    c, u = sample((N, N)), np.full((N, N), -2, np.float32)
    c[34, 18] = np.inf
    assert np.isnan(advect(c, u, u)[31, 15])
    check(advect, GRID, (c, BOTH), (u, BOTH), (u, BOTH), tolerance=1e-6, quick=True)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_cell_that_travels_as_a_byte_keeps_the_sign_of_its_product(dtype):
    def fun(c, u):
        x = jnp.arange(N) - jnp.clip(u, -1, 1)
        return c[(jnp.floor(x).astype(int) + 1) % N] * (x - jnp.floor(x))

    c = np.resize([3, -3, np.inf, -0.0, np.nan], N).astype(dtype)
    u = np.full(N, -1, dtype)
    outcome = check(
        lambda *a: jnp.nan_to_num(fun(*a), nan=7), LINE, (c, ROWS), (u, ROWS), quick=True
    )
    assert outcome.traffic == (1, c.itemsize + 1)


@pytest.mark.parametrize(
    "weigh",
    [lambda read, f: read + f, lambda read, f: read * f + read, lambda read, f: read * (1 - f)],
)
def test_a_cell_whose_value_counts_travels_whole(weigh):
    def fun(c, u):
        x = jnp.arange(N) - jnp.clip(u, -1, 1)
        return weigh(c[(jnp.floor(x).astype(int) + 1) % N], x - jnp.floor(x))

    args = (sample((N,)), ROWS), (np.full(N, -1, np.float32), ROWS)
    assert check(fun, LINE, *args, quick=True).traffic == (1, 2 * 4)


def test_a_nan_coordinate_reads_the_first_row_unless_a_weight_hides_it():
    outcome = check(lambda *a: advect(*a, order=0), GRID, *fields(), quick=True)
    assert outcome.ours.kinds == {"collective-permute": 4, "all-reduce": 2}


@pytest.mark.parametrize(("way", "traffic"), [("get", (4, 24)), ("max", (2, 16))])
def test_several_fixed_places_lie_behind_the_window(way, traffic):
    """23 and 24 are on two devices."""

    def fun(x, k):
        c = k % 5
        at = x.at[jnp.where(c < 2, (jnp.arange(N) + c) % N, jnp.where(c == 2, 3, 20 + c))]
        return at.get() if way == "get" else at.max(3 * k)

    args = (sample((N,), "int32"), ROWS), (sample((N,), "int32", 1), ROWS)
    outcome = check(fun, LINE, *args, pipeline="sw-inline,sw-normalize,sw-indexing,sw-partition")
    assert len(set(args[1][0] % 5)) == 5
    assert outcome.traffic == traffic


def test_the_corners_of_an_interpolation_share_their_arithmetic():
    arrays = [jax.device_put(x, jax.NamedSharding(GRID, spec)) for x, spec in fields()]
    original = jax.export.export(jax.jit(advect))(*arrays)
    global_view = sw.transform(original, "sw-inline,sw-normalize,sw-indexing")
    assert global_view.mlir_module().count("stablehlo.divide") == 2
    # The fences around the byte codes are stored like any barrier, and no region has one.
    stored = jax.export.deserialize(global_view.serialize())
    np.testing.assert_allclose(jax.jit(stored.call)(*arrays), advect(*arrays), rtol=1e-6)
    assert "optimization_barrier" in global_view.mlir_module()
    assert "optimization_barrier" not in sw.transform(original).mlir_module()


def analysed(fun, length):
    """The rewritten text for two long vectors, and the most memory that the passes took."""
    line = jax.ShapeDtypeStruct((length,), "int32", sharding=jax.NamedSharding(LINE, ROWS))
    text = jax.jit(fun).lower(line, line).as_text()
    tracemalloc.start()
    try:
        text = sw.transform(text, "sw-inline,sw-normalize,sw-indexing")
        return text, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_particles_that_may_be_anywhere_take_no_memory_for_each_cell():
    def peak(cells):
        return analysed(lambda mass, k: jnp.zeros(cells, int).at[k % cells].add(mass), 1 << 16)[1]

    fewer = peak(16)
    assert peak(256) < 1.5 * fewer


def test_the_analysis_of_long_indices_holds_one_gather_at_a_time():
    length = 1 << 17

    def peak(taps):
        def fun(c, k):
            return sum(c[(jnp.arange(length) + k % 5 + tap) % length] for tap in range(taps))

        text, most = analysed(fun, length)
        assert "operand_batching_dims" in text
        return most

    assert peak(8) < 1.5 * peak(2)


def test_deposits_share_one_halo_and_put_nan_where_stock_does():
    def deposit(mass, u, v):
        return jax.vjp(lambda c: advect(c, u, v), mass)[1](mass)[0]

    outcome = check(deposit, GRID, *fields(), out=BOTH, tolerance=1e-6, quick=True)
    assert outcome.ours.kinds == {"collective-permute": 3, "all-reduce": 1}
    assert outcome.ours.bytes == (4 * 4 + 1 + 2) * (32 + 16 + 7)


def test_a_sharded_batch_of_deposits_takes_a_halo():
    def deposit(mass, k):
        return jnp.zeros(N, int).at[(jnp.arange(N) + k % 3) % N].add(mass)

    args = [(sample((4, N), "int32", seed), BOTH) for seed in range(2)]
    assert check(jax.vmap(deposit), GRID, *args, quick=True).traffic == (1, 2 * 2 * 4)


def test_the_gradient_of_a_time_loop_follows_its_saved_indices():
    def loss(c, k):
        def step(c, t):
            return c[(jnp.arange(N) + jnp.clip(k + t, -1, 1)) % N] ** 2, None

        return lax.scan(step, c, jnp.arange(3))[0].sum()

    k = (sample((N,), "int32") % 7 - 4, ROWS)
    outcome = check(jax.grad(loss), LINE, (sample((N, 4)), ROWS), k, tolerance=1e-6, quick=True)
    assert outcome.traffic == (2 * 3 * 2, 2 * 3 * 2 * 4 * 4)


@pytest.mark.parametrize("way", ["add", "max"])
def test_an_uneven_scatter_drops_what_is_out_of_range(way):
    def fun(x, k):
        at = x[:61].at[jnp.arange(61) + k[:61] % 3]
        return jnp.pad(getattr(at, way)(k[:61], mode="drop"), (0, 3))

    args = (sample((N,), "int32"), ROWS), (sample((N,), "int32", 1), ROWS)
    outcome = check(fun, LINE, *args, pipeline="exact", quick=True)
    assert outcome.traffic == (1, 2 * 4)


@pytest.mark.parametrize("length", [256, 192])
def test_nearest_resizing_and_its_gradient_send_nothing(length):
    def fun(x):
        y, pull = jax.vjp(lambda x: x[jnp.arange(length) * 128 // length], x)
        return y, pull(y)[0]

    outcome = check(
        fun, LINE, (sample((128, 4), "float32"), ROWS), out=(ROWS, ROWS), tolerance=1e-6
    )
    assert outcome.traffic == (0, 0)


def test_overlapping_frames_and_their_gradient_send_one_halo_each():
    def fun(x):
        y, pull = jax.vjp(lambda x: x[8 * jnp.arange(32)[:, None] + jnp.arange(16)], x)
        return y, pull(y)[0]

    outcome = check(fun, LINE, (sample((256, 2)), ROWS), out=(ROWS, ROWS), tolerance=1e-6)
    assert outcome.traffic == (2, 2 * 8 * 2 * 4)


def test_an_unbounded_index_is_left_alone():
    args = (sample((N,)), ROWS), (sample((N,), "int32"), ROWS)
    outcome = check(lambda x, k: x[(jnp.arange(N) + k) % N], LINE, *args, quick=True)
    assert "collective-permute" not in outcome.ours.kinds


def shot(u, at, record=lambda read, t: read, source=lambda read, t: t):
    def step(u, t):
        u = 0.5 * (jnp.roll(u, 1, 0) + jnp.roll(u, -1, 1))
        read = u[at[0], at[1]]
        return u.at[at[0, :2], at[1, :2]].add(source(read[:2], t)), record(read, t)

    return lax.scan(step, u, jnp.arange(6.0))


POINTS = np.stack([np.arange(12) * 5, 63 - np.arange(12) * 5]).astype(np.int32)
HALOS = 6 * 4 * (16 + 32)


@pytest.mark.parametrize("record", [lambda read, t: read, lambda read, t: ((read - t) ** 2).sum()])
def test_fixed_receivers_are_summed_once(record):
    outcome = check(
        lambda u: shot(u, POINTS, record), GRID, fields()[0], tolerance=1e-6, quick=True
    )
    assert outcome.traffic == (6 * 2 + 1, HALOS + 6 * 12 * 4)


def test_run_time_receivers_are_summed_once_and_keep_their_bits():
    u = sample((N, N))
    u[:20], u[40:44] = -0.0, np.nan
    outcome = check(shot, GRID, (u, BOTH), (POINTS + 9, P()), pipeline="exact", quick=True)
    assert outcome.traffic == (6 * 2 + 1, HALOS + 6 * 12 * 4)


def test_receivers_are_summed_after_a_loop_that_has_two_buffers():
    with emitting("gpu"):
        outcome = check(lambda u: shot(u, POINTS), GRID, fields()[0], tolerance=1e-6, quick=True)
    assert outcome.ours.kinds["all-reduce"] == 1


def test_receivers_that_feed_a_source_are_summed_in_every_trip():
    def fun(u):
        return shot(u, POINTS, source=lambda read, t: read[::-1])

    outcome = check(fun, GRID, fields()[0], tolerance=1e-6, quick=True)
    assert outcome.ours.kinds["all-reduce"] == 6

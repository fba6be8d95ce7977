"""Rolls, slices and updates whose run-time start varies by a few cells send only a halo."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import shardwright as sw
from support.programs import assert_same, check, mesh_of, sample

LINE, GRID = mesh_of(d=8), mesh_of(x=2, y=4)
ROWS, TILES = P("d"), P("x", "y")
N, WIDTH = 128, 16
ROW = 4 * WIDTH
FIELD = sample((N, WIDTH))
FIELD[::9, 0], FIELD[::7, 1], FIELD[::5, 2] = np.nan, -0.0, np.inf
PLANE, ONE = sample((64, 128)), (np.int32(1), P())


def cropped(x, t):
    return lax.dynamic_slice_in_dim(jnp.pad(x, ((2, 2), (0, 0))), t, N)


def pasted(x, t):
    return lax.dynamic_update_slice_in_dim(-x, x[2:-2], t, 0)


def gradient(fun):
    return lambda x, t: jax.vjp(lambda u: fun(u, t), x)[1](x)[0]


def rolled(x, t):
    return jnp.roll(x, jnp.clip(t, -2, 2), 0)


SHIFTS = {
    "clipped": (rolled, (2, 4)),
    "sign": (lambda x, t: jnp.roll(x, jnp.sign(t), 0), (2, 2)),
    "one way": (lambda x, t: jnp.roll(x, t % 4, 0), (1, 3)),
    "table": (lambda x, t: jnp.roll(x, jnp.array([-1, 0, 3])[t], 0), (2, 4)),
    "unsigned": (lambda x, t: jnp.roll(x, t.astype("uint8") & 1, 0), (1, 1)),
    "padded": (cropped, (2, 4)),
    "pasted": (pasted, (2, 4)),
    "gradient of a roll": (gradient(rolled), (2, 4)),
    "gradient of a window": (gradient(cropped), (2, 4)),
}


@pytest.mark.parametrize(("fun", "traffic"), SHIFTS.values(), ids=SHIFTS)
def test_only_the_halo_travels_whatever_the_amount(fun, traffic):
    outcome = check(fun, LINE, (FIELD, ROWS), ONE, out=ROWS, quick=True)
    assert outcome.traffic == (traffic[0], traffic[1] * ROW)
    x, plain = jax.device_put(FIELD, NamedSharding(LINE, ROWS)), jax.jit(fun)
    for t in map(np.int32, (-(2**31), -N - 3, -3, -2, -1, 0, 2, 3, 4, 5, N, 2**31 - 1)):
        assert_same(outcome.compiled(x, t), plain(FIELD, t))


def convolved(u):
    padded = jnp.pad(u, 1, "wrap")

    def add(k, total):
        return total + (k + 1) * lax.dynamic_slice(padded, (k // 3, k % 3), u.shape)

    return lax.fori_loop(0, 9, add, jnp.zeros_like(u))


def neighbours(u):
    offsets = jnp.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
    return lax.scan(lambda total, k: (total + jnp.roll(u, k, (0, 1)), None), 0 * u, offsets)[0]


def counted(u):
    return lax.fori_loop(0, 9, lambda k, a: a + jnp.roll(u, (k // 3 - 1, k % 3 - 1), (0, 1)), 0 * u)


@pytest.mark.parametrize("fun", [convolved, neighbours, counted])
def test_a_loop_over_offsets_exchanges_once(fun):
    outcome = check(fun, GRID, (PLANE, TILES), out=TILES, tolerance=1e-6, quick=True)
    assert outcome.traffic == (3, 4 * (2 * 32 + 2 * 34))


@pytest.mark.parametrize(("fun", "traffic"), [(neighbours, (6, 1056)), (convolved, (9, 1336))])
def test_so_does_the_loop_of_its_gradient(fun, traffic):
    """The gradient of a pad that wraps then adds each edge to the opposite one."""
    both = jax.grad(lambda u: (fun(u) ** 2).sum())
    outcome = check(both, GRID, (PLANE, TILES), out=TILES, tolerance=1e-6, quick=True)
    assert outcome.traffic == traffic


def test_a_counter_bounds_the_indices_of_a_gather():
    def fun(u):
        return lax.fori_loop(0, 3, lambda k, a: a + u[(jnp.arange(N) + k - 1) % N], 0 * u)

    assert check(fun, LINE, (FIELD, ROWS), out=ROWS, quick=True).traffic == (2, 2 * ROW)


def test_water_flows_to_the_lowest_neighbour():
    def fun(height):
        lowest = jnp.stack([jnp.roll(height, k, 0) for k in (1, 0, -1)]).argmin(0)
        i, j = jnp.indices(height.shape)
        return jnp.zeros_like(height).at[(i + jnp.array([-1, 0, 1])[lowest]) % N, j].add(height)

    outcome = check(fun, LINE, (sample((N, WIDTH), "int32"), ROWS), out=ROWS, quick=True)
    assert outcome.traffic == (4, 4 * ROW)


def test_a_result_with_no_stated_sharding_stays_sharded():
    outcome = check(cropped, LINE, (FIELD, ROWS), ONE, quick=True)
    assert outcome.compiled.output_shardings.spec == ROWS


@pytest.mark.parametrize("rows", [67, 125, 4096])
@pytest.mark.parametrize("t", [-1, 1, 7])
def test_uneven_and_large_blocks_far_starts_and_cut_columns(rows, t):
    def fun(x, t):
        x = x[:rows]
        window = lax.dynamic_slice(x, (t % 3 + 5, t), (rows - 9, 8))
        x = lax.dynamic_update_slice(x, window, (jnp.clip(t, 0, 2) + 4, 9))
        x = lax.dynamic_update_slice(x, x[3:, :5], (t, t))
        return jnp.roll(x, rows // 2 + jnp.sign(t), 0).sum(1)

    x = sample((-(-rows // 8) * 8, 64), "int32")
    check(fun, LINE, (x, ROWS), (np.int32(t), P()), quick=True)


@pytest.mark.parametrize("amount", [lambda t: t, lambda t: t % (N // 4)])
def test_a_roll_that_may_pass_a_block_is_left_to_the_permutes(amount):
    x = jax.ShapeDtypeStruct(FIELD.shape, FIELD.dtype, sharding=NamedSharding(LINE, ROWS))
    before = jax.jit(lambda x, t: jnp.roll(x, amount(t), 0)).lower(x, 1).as_text()
    assert f"tensor<{2 * N}x{WIDTH}xf32>" in sw.transform(before, pipeline="sw-inline,sw-shifts")

"""Whole steps: one packed exchange per direction, of only what is read."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

from shardwright.ir.mlir import JAXLIB_RELEASE
from support.programs import check, mesh_of, sample

GRID = P("x", "y")
# On 4x2 devices, a 32x48 grid has blocks of 8x24. Both directions along y share a message.
SHAPE, ROW, COLUMN = (32, 48), 24 * 4, 8 * 4
STAR = 2 * ROW + 2 * COLUMN
WALLED = 2 * ROW + COLUMN  # without wrap-around, a device has one neighbour along y
BOX = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1)]


def run(step, *fields, out=GRID, **options):
    fields = [f if isinstance(f, tuple) else (sample(SHAPE, seed=f), GRID) for f in fields or [0]]
    return check(step, mesh_of(x=4, y=2), *fields, out=out, tolerance=1e-5, **options)


def laplacian(p):
    return p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * p[1:-1, 1:-1]


def rolled(u):
    return sum(jnp.roll(u, s, axis) for s in (1, -1) for axis in (0, 1)) - 4 * u


def heat(u):
    return u.at[1:-1, 1:-1].add(0.1 * laplacian(u))


def ghost_cells(u):
    u = u.at[0].set(u[-2]).at[-1].set(u[1])
    return heat(u.at[:, 0].set(u[:, -2]).at[:, -1].set(u[:, 1]))


def staggered(u):
    flux = jnp.pad(jnp.diff(u, axis=0), ((1, 1), (0, 0))) ** 2
    return u + flux[1:] - flux[:-1]


def blur(u):
    kernel = jnp.arange(9.0).reshape(1, 1, 3, 3)
    return lax.conv(jnp.pad(u, 1, "wrap")[None, None], kernel, (1, 1), "VALID")[0, 0]


def pooled(u):
    return lax.reduce_window(jnp.roll(u, 1, 0), -jnp.inf, lax.max, (3, 1), (1, 1), "SAME")


def positional(u):
    i, j = jnp.indices(u.shape)
    return rolled(u * (i + 100 * j))


STEPS = {
    "rolled": (rolled, 3, STAR),
    "box": (lambda u: sum(jnp.roll(u, step, (0, 1)) for step in BOX), 3, STAR + 4 * 4),
    "heat": (heat, 3, WALLED),
    "ghost_cells": (ghost_cells, 3, STAR + 2 * 4),
    "constant": (lambda u: laplacian(jnp.pad(u, 1)), 3, WALLED),
    "wrap": (lambda u: laplacian(jnp.pad(u, 1, "wrap")), 3, STAR),
    "edge": (lambda u: laplacian(jnp.pad(u, 1, "edge")), 3, WALLED),
    "reflect": (lambda u: laplacian(jnp.pad(u, 1, "reflect")), 3, WALLED),
    "reflect_upwind": (lambda u: jnp.pad(u, 1, "reflect")[2:, :-2] + u, 2, ROW + COLUMN),
    "gradient": (lambda u: sum(jnp.gradient(u)), 3, WALLED),
    "difference": (lambda u: jnp.diff(u, axis=0, prepend=0.0), 1, ROW),
    "staggered": (staggered, 2, 2 * ROW),
    "convolution": (blur, 3, STAR + 4 * 4),
    "pooling": (pooled, 1, 2 * ROW),
    "iota": (positional, 3, STAR),
    "transposed": (lambda u: rolled(u.T).T, 3, STAR),
    "heat_gradient": (jax.grad(lambda u: (heat(u) * jnp.arange(48.0)).sum()), 0, 0),
    "energy_gradient": (
        jax.grad(lambda u: (laplacian(jnp.pad(u, 1, "wrap")) ** 2).sum()),
        3,
        2 * STAR + 4 * 4,
    ),
}


@pytest.mark.parametrize("name", STEPS)
def test_one_exchange(name, either_form):
    step, messages, size = STEPS[name]
    assert run(step).traffic == (messages, size)


def test_a_product_is_sent_when_smaller_than_its_factors():
    assert run(lambda a, b, c: rolled(a * b * c), 0, 1, 2).traffic == (3, STAR)


def test_factors_are_sent_when_smaller_than_their_products():
    def step(a, b):
        return rolled(a * b) + rolled(a / b) + rolled(a + b)

    assert run(step, 0, 1).traffic == (3, 2 * STAR)


@pytest.mark.parametrize("vmapped", [False, True])
def test_a_lattice_sends_three_populations_through_each_face(vmapped, either_form):
    def step(f):
        f = 0.4 * f + 0.6 * f.mean(0)
        if vmapped:
            return jax.vmap(lambda plane, by: jnp.roll(plane, by, (0, 1)))(f, jnp.array(BOX))
        return jnp.stack([jnp.roll(f[q], by, (0, 1)) for q, by in enumerate(BOX)])

    spec = P(None, "x", "y")
    assert run(step, (sample((9, *SHAPE)), spec), out=spec).traffic == (3, 3 * STAR)


def test_stages_share_a_deep_halo(either_form):
    def step(u):
        return u + 0.1 * rolled(u + 0.05 * rolled(u + 0.05 * rolled(u)))

    assert run(step).ours.messages == 3


def test_a_long_chain_exchanges_again():
    def steps(u):
        for _ in range(12):
            u = u + 0.1 * (jnp.roll(u, 1, 0) + jnp.roll(u, -1, 0))
        return u

    assert run(steps).traffic == (2 * 3, 12 * 2 * ROW)


def test_a_halo_wider_than_a_shard():
    def step(u):
        return sum(s * jnp.roll(u, s, 0) for s in (-11, -3, 2, 10))

    assert run(step).traffic == (3, 21 * ROW)


def test_sharded_and_replicated_coefficients():
    def step(u, dx, dy):
        return rolled(u) / dx[:, None] + jnp.roll(dx, 1)[:, None] * jnp.roll(dy, -1)

    outcome = run(step, 0, (sample(32, seed=1), P("x")), (sample(48, seed=2), P()))
    assert outcome.traffic == (3, STAR + 4)


def test_a_reduction_over_the_grid_is_one_all_reduce(either_form):
    def step(u):
        change = laplacian(u)
        return u.at[1:-1, 1:-1].add(change / jnp.abs(change).max())

    outcome = run(step)
    assert outcome.ours.kinds == {"collective-permute": 3, "all-reduce": 1}
    assert outcome.ours.bytes == WALLED + 4


@pytest.mark.parametrize(
    "reduce", [jnp.sum, jnp.min, lambda x: (x > 1.49).any(0), lambda x: x.sum(1)]
)
def test_reductions_count_each_cell_of_an_oversize_array_once(reduce):
    outcome = run(lambda u: reduce(jnp.pad(u, ((1, 2), (2, 1)), "wrap")[:, 1:-2] + 1), out=None)
    assert outcome.ours.kinds["all-reduce"] == 1


def test_work_along_other_dimensions_joins(either_form):
    def step(u, matrix, order):
        inner = jnp.sort(jnp.cumsum(u[1:-1, 1:-1], 2) @ matrix, 2)[..., order]
        inner = inner.at[..., order[0]].add(1.0)
        inner = inner.reshape(30, 46, 2, 2).swapaxes(2, 3).reshape(30, 46, 4)
        return u.at[1:-1, 1:-1].set(inner + u[2:, 1:-1].argmax(2, keepdims=True))

    fields = (sample((*SHAPE, 4)), GRID), (sample((4, 4)), P()), (np.array([3, 0, 0, 1]), P())
    assert run(step, *fields).traffic == (1, ROW)


@pytest.mark.skipif(JAXLIB_RELEASE < (0, 12), reason="fft_per_shard makes a region of its own")
def test_a_transform_along_another_dimension_joins():
    def step(u):
        return u.at[1:-1, 1:-1].set(jnp.fft.fft(u[2:, 1:-1]).real)

    assert run(step, (sample((*SHAPE, 4)), GRID)).traffic == (1, 4 * ROW)


def test_each_cell_indexes_its_own_column():
    def step(u, level):
        inner, at = u[1:-1, 1:-1], level[1:-1, 1:-1] % 4
        each_cell = jax.vmap(jax.vmap(lambda column, k: column.at[k].add(column[3 - k])))
        return u.at[1:-1, 1:-1].set(each_cell(inner, at))

    assert run(step, (sample((*SHAPE, 4)), GRID), (sample(SHAPE, "int32"), GRID)).traffic == (0, 0)


def test_a_tridiagonal_solve_along_columns_joins():
    def step(u):
        d = u[1:-1, 1:-1]
        zero = jnp.zeros_like(d[..., :1])
        lower, upper = (
            jnp.concatenate([zero, d[..., 1:]], 2),
            jnp.concatenate([d[..., 1:], zero], 2),
        )
        solved = lax.linalg.tridiagonal_solve(lower, d + 4, upper, d[..., None])
        return u.at[1:-1, 1:-1].set(solved[..., 0])

    assert run(step, (sample((*SHAPE, 4)), GRID)).traffic == (0, 0)


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize(
    "window",
    [
        {"window_strides": (1, 1), "padding": "SAME", "rhs_dilation": (2, 1)},
        {"window_strides": (2, 1), "padding": ((1, 0), (1, 1))},
        {"window_strides": (1, 1), "padding": ((1, 1), (2, 0)), "lhs_dilation": (2, 1)},
    ],
)
def test_convolutions_of_any_layout(window, channels):
    def step(u, kernel):
        layout = ("NHWC", "HOWI", "CWNH")
        image = u.at[:, 1:-1].multiply(2.0)
        return lax.conv_general_dilated(image, kernel, dimension_numbers=layout, **window)

    image = sample((2, *SHAPE, channels)), P(None, "x", "y")
    outcome = run(
        step, image, (sample((2, channels, 3, channels)), P()), out=P(None, "y", None, "x")
    )
    assert outcome.ours.messages <= 3
    assert set(outcome.ours.kinds) == {"collective-permute"}


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("weight", [np.inf, np.nan])
def test_a_transposed_convolution_multiplies_no_weight_by_its_holes(padding, weight):
    def step(u, kernel):
        return lax.conv_transpose(u + jnp.roll(u, 1, 1), kernel, (2, 2), padding)

    kernel = sample((2, 2, 2, 2))
    kernel[1, 0, 0, 0] = weight
    run(step, (sample((2, 32, 8, 2)), P(None, "x", "y")), (kernel, P()), out=P(None, "x"))


def test_a_roll_shares_the_halo_of_a_convolution():
    def step(u):
        return jax.scipy.signal.convolve2d(u, jnp.ones((3, 3)), "same") + jnp.roll(u, 1, 1)

    assert run(step).traffic == (3, 2 * ROW + 2 * (COLUMN + 2 * 4))


def test_a_grouped_convolution_with_a_sharded_batch():
    def step(image, kernel):
        layout = ("NHC", "HIO", "NHC")
        return lax.conv_general_dilated(image, kernel, (1,), "SAME", None, None, layout, 2)

    outcome = run(step, (sample((8, 32, 4)), GRID), (sample((3, 2, 4)), P()))
    assert outcome.traffic == (1, 2 * 4 * 4)


def test_the_gradient_of_a_roll_is_a_roll():
    assert run(jax.grad(lambda u: (jnp.roll(u, 2, 0) ** 3 * u).sum())).traffic == (2, 4 * ROW)


def test_restriction_and_prolongation():
    def cycle(u):
        coarse = rolled(u)[::2, ::2]
        return u + lax.pad(coarse, 0.0, ((0, 1, 1), (1, 0, 1)))

    outcome = run(cycle)
    assert outcome.ours.messages <= 3
    assert outcome.ours.bytes <= STAR


def test_three_mesh_axes(either_form):
    def step(u):
        return sum(jnp.roll(u, s, axis) for s in (1, -1) for axis in range(3))

    spec = P("z", "x", "y")
    outcome = check(
        step, mesh_of(x=2, y=2, z=2), (sample((16,) * 3), spec), out=spec, tolerance=1e-5
    )
    assert outcome.traffic == (3, 6 * 8 * 8 * 4)


def test_a_loop_exchanges_once_for_each_step(either_form):
    outcome = run(lambda u: lax.fori_loop(0, 5, lambda _, v: heat(v), u))
    assert outcome.traffic == (5 * 3, 5 * WALLED)


def test_the_exchange_of_an_invariant_field_is_hoisted(either_form):
    def steps(u, k):
        return lax.fori_loop(0, 5, lambda _, v: v + 0.01 * rolled(v * k) * rolled(k * k), u)

    assert run(steps, 0, 1).traffic == (3 + 5 * 3, 6 * STAR)


def test_a_carry_with_ghost_cells_stays_in_place():
    def steps(u):
        padded = lax.fori_loop(0, 4, lambda _, p: heat(p), jnp.pad(u, 1, "edge"))
        return padded[1:-1, 1:-1]

    assert run(steps).traffic == (4 * 3, 4 * WALLED)


def test_a_stencil_is_computed_at_home_and_then_sent_far():
    outcome = run(lambda a, b, c: (rolled(a) * rolled(b) * rolled(c))[::-1], 0, 1, 2)
    assert outcome.traffic == (3 + 1, 3 * STAR + 8 * ROW)


def test_a_thin_carry_lives_beside_the_cells_that_it_meets():
    def steps(count):
        def step(_, state):
            u, layer = state
            layer = 0.5 * layer + u[-4:]
            return rolled(u).at[-4:].add(layer), layer

        return lambda u, layer: lax.fori_loop(0, count, step, (u, layer))[0]

    few, many = (run(steps(count), 0, (sample((4, 48)), GRID)).ours for count in (2, 3))
    assert many.messages - few.messages == 3
    assert many.bytes - few.bytes == STAR


def test_a_scan_stacks_its_outputs_in_place(either_form):
    def steps(u):
        return lax.scan(lambda v, dt: (v + dt * rolled(v), v), u, jnp.array([0.1, 0.2, 0.1]))

    assert run(steps, out=(GRID, P(None, "x", "y"))).traffic == (3 * 3, 3 * STAR)


def test_a_while_loop_on_a_residual():
    def solve(u):
        def sweep(state):
            new = heat(state[0])
            return new, jnp.abs(new - state[0]).max()

        return lax.while_loop(lambda state: state[1] > 0.02, sweep, (u, 1.0))[0]

    assert run(solve).ours.kinds == {"collective-permute": 3, "all-reduce": 1}


@pytest.mark.parametrize("flag", [False, True])
def test_branches_share_an_exchange(flag):
    outcome = run(lambda u, f: lax.cond(f, heat, rolled, u), 0, (np.bool_(flag), P()))
    assert outcome.traffic == (3, STAR)


def test_the_gradient_of_a_loop():
    def loss(u):
        return (lax.fori_loop(0, 3, lambda _, v: jnp.tanh(heat(v)), u) ** 2).sum()

    assert run(jax.grad(loss)).traffic == (6 * 3, 6 * WALLED)


def test_conjugate_gradients_flatten_nothing():
    def solve(b):
        return jax.scipy.sparse.linalg.cg(lambda u: u - 0.1 * rolled(u), b, maxiter=4)[0]

    assert set(run(solve).ours.kinds) == {"collective-permute", "all-reduce"}


def test_a_norm_of_the_flattened_grid_is_one_all_reduce():
    outcome = run(lambda u: u / jnp.linalg.norm(laplacian(u).ravel()))
    assert outcome.ours.kinds == {"collective-permute": 3, "all-reduce": 1}

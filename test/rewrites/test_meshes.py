"""Unstructured meshes and sparse matrices: only the ghost rows travel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import sparse
from jax.scipy.ndimage import map_coordinates
from jax.sharding import PartitionSpec as P

from support.programs import check, mesh_of, sample

GRID, LINE = mesh_of(x=2, y=4), mesh_of(d=8)
SIDE = 32
NODES = SIDE * SIDE
BLOCK = NODES // 8
RANDOM = np.random.default_rng(0)

# Each device holds a patch of 8 x 16 nodes.
NUMBERS = np.arange(NODES).reshape(4, 2, 8, 16).transpose(0, 2, 1, 3).reshape(SIDE, SIDE)
CELLS = np.stack([NUMBERS[:-1, :-1], NUMBERS[:-1, 1:], NUMBERS[1:, :-1], NUMBERS[1:, 1:]], -1)
CELLS = RANDOM.permutation(CELLS.reshape(-1, 4)).astype(np.int32)
EDGES = np.concatenate([CELLS[:, :2], CELLS[:, ::2], CELLS[:, ::3]])
LEFT, RIGHT = EDGES.T
WEIGHTS = sample(len(EDGES), seed=1)
EXCHANGE = 8 * 16 * 4
"""The bytes of an all-to-all with room for the longer side of a patch."""


def nodal(dtype="float32", *fields):
    return sample((NODES, *fields), dtype), P("d")


def with_flux(fun):
    return lambda u: fun(u, flux(u))


def assemble(u, cells=CELLS):
    corners = u[cells]
    return u.at[cells].add(corners * corners[:, ::-1])


def flux(u):
    return WEIGHTS * (u[RIGHT] - u[LEFT])


@pytest.mark.parametrize(
    "fun",
    [
        assemble,
        lambda u: u.at[CELLS.ravel()].add((u[CELLS] ** 2).ravel()),
        lambda u: u.at[CELLS.T].add(u[CELLS.T] * 2),
        with_flux(lambda u, f: u.at[LEFT].add(f).at[RIGHT].add(-f)),
        with_flux(lambda u, f: u.at[EDGES].add(jnp.stack([f, -f], 1))),
        with_flux(lambda u, f: u.at[EDGES.T.ravel()].add(jnp.concatenate([f, -f]))),
        with_flux(lambda u, f: jnp.bincount(LEFT, f, length=NODES) + u.at[RIGHT].add(f)),
        jax.grad(lambda u: (flux(u) ** 2).sum()),
    ],
)
def test_an_assembly_takes_one_exchange_each_way(fun):
    outcome = check(fun, LINE, nodal(), out=P("d"), tolerance=1e-5)
    assert outcome.traffic == (2, 2 * EXCHANGE)
    assert outcome.stock.bytes >= 4 * CELLS.size


def test_a_flux_that_is_computed_for_each_end_is_added_where_it_is_made():
    def fun(u):
        return u.at[LEFT].add(flux(u)).at[RIGHT].add(-flux(u))

    assert check(fun, LINE, nodal(), tolerance=1e-5).traffic == (1, EXCHANGE)


@pytest.mark.parametrize("dtype", ["int32", "uint8"])
@pytest.mark.parametrize("way", ["add", "max", "min", "multiply"])
def test_integers_keep_their_values(dtype, way):
    def fun(u):
        return getattr(u.at[CELLS], way)(u[CELLS][:, ::-1] | 1)

    assert check(fun, LINE, nodal(dtype)).traffic == (2, EXCHANGE * np.dtype(dtype).itemsize // 2)


def test_each_row_of_a_sparse_matrix_goes_to_its_owner():
    indices = np.concatenate([EDGES, EDGES[:, ::-1]])
    matrix = sparse.BCOO((np.tile(WEIGHTS, 2), indices), shape=(NODES, NODES))
    outcome = check(lambda v: matrix @ v, LINE, nodal(), out=P("d"), tolerance=1e-5)
    assert outcome.traffic == (1, EXCHANGE)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64", "float8_e5m2"])
def test_a_table_of_neighbours_reads_every_bit(dtype):
    around = np.stack([np.roll(NUMBERS, 1, axis).ravel() for axis in (0, 1)], 1)
    around = around[np.argsort(NUMBERS.ravel())]
    u, spec = nodal(dtype)
    nans = [np.nan] * (u.itemsize > 1)  # XLA:CPU may change the bits of an 8-bit NaN, as in stock
    u[: BLOCK * 3] = np.resize([*nans, -np.inf, -0.0], BLOCK * 3)
    outcome = check(lambda u: u[around], LINE, (u, spec), out=P("d"))
    assert outcome.traffic == (1, EXCHANGE // 4 * u.itemsize)


@pytest.mark.parametrize("mode", ["clip", "fill"])
def test_indices_out_of_bounds_are_clamped_filled_or_dropped(mode):
    cells = CELLS.copy()
    cells[::97, 1], cells[::89, 2], cells[5] = NODES + 7, -1, -NODES - 1

    def fun(u):
        corners = u.at[cells].get(mode=mode, fill_value=3)
        return u.at[cells].add(corners[:, ::-1], mode="drop" if mode == "fill" else mode)

    outcome = check(fun, LINE, nodal("int32"))
    assert outcome.ours.bytes < outcome.stock.bytes / 4


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("reduce", [jnp.sum, jnp.min, jnp.prod, lambda f: f.T @ f])
def test_fillers_take_no_part_in_a_reduction(reduce, is_sorted):
    cells = CELLS[np.argsort(CELLS.max(1))] if is_sorted else CELLS
    scale = sample(cells.shape, "int32") | 1

    def fun(u, scale):
        terms = (u[cells] | 1) * scale
        return u.at[cells].add(terms), reduce(terms)

    assert check(fun, LINE, nodal("int32"), (scale, P())).ours.messages == 3


@pytest.mark.parametrize("given", [False, True])
def test_rows_that_nothing_names_keep_their_sign_and_nan_spreads(given):
    u, spec = nodal()
    u[np.unique(CELLS[:9])], u[CELLS[20, 0]] = -0.0, np.nan
    cells = CELLS[~np.isin(CELLS, CELLS[:9]).any(1)]

    def fun(u, table):
        table = table if given else cells
        return u.at[table].add(jnp.sign(u[table][:, ::-1])), u.at[table].max(u[table][:, ::-1])

    want = np.asarray(jax.jit(fun)(u, cells)[0])
    outcome = check(fun, LINE, (u, spec), (cells, P()), tolerance=1e-6)
    placed = jax.device_put((u, cells), outcome.compiled.input_shardings[0])
    got = np.asarray(outcome.compiled(*placed)[0])
    assert np.signbit(got[want == 0]).all() and (want == 0).sum() > 9


def test_nodes_in_no_order_are_fetched_once_each():
    cells = RANDOM.permutation(NODES).astype(np.int32)[CELLS]
    outcome = check(lambda u: assemble(u, cells), LINE, nodal("int32"))
    assert outcome.ours.messages == 2
    assert outcome.ours.bytes < 2 * 4 * 3 * BLOCK


@pytest.mark.parametrize("spec", [P(), P("d")])
def test_edges_that_are_an_argument_take_a_gather_and_a_reduce_scatter(spec):
    def fun(u, edges):
        change = u[edges[:, 0]] - u[edges[:, 1]]
        return u.at[edges[:, 0]].add(-change).at[edges[:, 1]].add(change)

    edges = EDGES[: len(EDGES) // 8 * 8] if spec else EDGES
    outcome = check(fun, LINE, nodal("int32"), (edges, spec))
    assert outcome.traffic == (2, 4 * (NODES + BLOCK))


def test_a_linearised_step_keeps_its_entries_through_an_inner_loop():
    def fun(u):
        change, jacobian = jax.linearize(lambda u: assemble(0.1 * u), u)
        return lax.fori_loop(0, 3, lambda _, v: jacobian(v), change)

    assert check(fun, LINE, nodal(), tolerance=1e-5).traffic == (8, 8 * EXCHANGE)


@pytest.mark.parametrize(
    ("fun", "shape", "spec"),
    [
        (assemble, (NODES,), P(("x", "y"))),
        (assemble, (NODES, 6), P("y", "x")),
        (jax.vmap(assemble), (4, NODES), P("x", "y")),
        (lambda u: u.at[LEFT, 0].add(u[RIGHT, 1] - u[LEFT, 2]), (NODES, 3), P("y")),
    ],
)
def test_other_axes_and_components(fun, shape, spec):
    outcome = check(fun, GRID, (sample(shape, "int32"), spec))
    assert outcome.ours.bytes < outcome.stock.bytes / 8


WET = RANDOM.random((64, 64)) < 0.7
ROWS, COLUMNS = np.nonzero(WET)


@pytest.mark.parametrize("spec", [P("x", "y"), P(("y", "x")), P(None, "y")])
@pytest.mark.parametrize(
    ("fun", "messages"),
    [
        (lambda u: u.at[WET].set(3 * u[WET]), 0),
        (lambda u: u.at[WET, 0].set(u[WET, 2]), 0),
        (lambda u: u.at[WET].max(u[WET][:, ::-1]), 0),
        (lambda u: u.at[ROWS, COLUMNS].set(u[ROWS, (COLUMNS + 1) % 64] - u[ROWS - 1, COLUMNS]), 1),
    ],
)
def test_cells_under_a_fixed_mask_stay_on_their_devices(fun, messages, spec):
    outcome = check(fun, GRID, (sample((64, 64, 3), "int32"), spec))
    assert outcome.ours.messages == messages
    assert outcome.ours.bytes <= outcome.stock.bytes / 16


def test_a_vector_of_free_values_is_set_through_ghosts():
    free = np.flatnonzero(WET)[:2800]
    values = sample(len(free))
    values[::3], values[1::7] = -0.0, np.nan
    outcome = check(lambda u, v: u.at[free].set(v), LINE, (sample(4096), P("d")), (values, P("d")))
    assert outcome.ours.bytes < outcome.stock.bytes / 4


def test_an_element_that_is_set_twice_keeps_its_last_value():
    check(lambda u: u.at[LEFT].set(u[RIGHT]), LINE, nodal("int32"))


@pytest.mark.parametrize("spec", [P("x", "y"), P("y")])
def test_a_warp_gathers_the_image_once(spec):
    i, j = np.indices((64, 64), np.float32)

    def turned(u):
        return map_coordinates(u, [0.8 * i + 0.6 * j - 9, 0.8 * j - 0.6 * i + 25], 1)

    outcome = check(turned, GRID, (sample((64, 64)), spec), tolerance=1e-5)
    assert outcome.ours.bytes <= outcome.stock.bytes / 3


def test_a_grid_of_indices_keeps_its_smaller_halo():
    doubled, starts = np.arange(128) // 2, np.arange(56)[:, None] * 16
    image = sample((64, 64)), P("x", "y")
    assert check(lambda u: u[np.ix_(doubled, doubled)], GRID, image).traffic == (0, 0)
    frames = check(lambda u: jnp.sort(u[starts + np.arange(64)]).max(0), LINE, nodal("int32"))
    assert frames.ours.bytes < 4 * NODES / 2


def test_particles_that_every_device_has_are_shared_out():
    def fun(field, cells):
        return field.at[cells[:, 0], cells[:, 1]].add(field[cells[:, 1], cells[:, 0]])

    cells = sample((20_001, 2), "int32") - 20
    outcome = check(fun, GRID, (sample((64, 64), "int32"), P("x", "y")), (cells, P()))
    assert outcome.ours.bytes < outcome.stock.bytes / 4


def test_a_sum_over_the_entries_may_give_something_for_each_entry():
    cells = CELLS[:601, 0]

    def fun(u, pairs):
        values = u[cells]
        return u.at[cells].add(values * (values[:, None] * pairs).sum(0))

    check(fun, LINE, nodal("int32"), (sample((601, 601), "int32"), P()))


def test_a_state_on_the_cells_stays_in_its_order():
    cells = CELLS[np.argsort(CELLS.max(1))][:960]

    def fun(u, state):
        state = state + u[cells].sum(1)
        return u.at[cells].add(state[:, None]), state

    outcome = check(fun, LINE, nodal("int32"), (sample(960, "int32"), P("d")))
    assert outcome.ours.messages == 2
    assert outcome.ours.bytes < outcome.stock.bytes / 2


def test_a_table_of_megabytes_is_seen_too():
    cells = np.tile(CELLS, (80, 1))
    assert cells.nbytes > 1 << 20
    assert check(lambda u: assemble(u, cells), LINE, nodal("int32")).traffic == (2, 2 * EXCHANGE)


def test_a_permutation_that_is_a_numpy_table_is_not_gathered():
    order = np.random.default_rng(1).permutation(8 * NODES)
    outcome = check(lambda u: u[order], LINE, (sample(8 * NODES), P("d")), out=P("d"))
    assert outcome.ours.bytes < 2 * 4 * NODES


def test_the_exact_pipeline_reorders_no_sum():
    check(lambda u: u.at[LEFT].add(u[RIGHT]), LINE, nodal(), pipeline="exact", tolerance=0)

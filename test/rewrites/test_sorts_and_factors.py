"""Sorts along a sharded dimension, and factorisations of tall matrices."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import shardwright as sw
from support.census import census
from support.execute import Executable
from support.programs import assert_same, check, mesh_of, sample

LINE, GRID = mesh_of(d=8), mesh_of(x=2, y=4)
ROWS, COLUMNS, WHOLE, FLAT = P("d"), P(None, "d"), P(), P(("x", "y"))


def awkward(shape):
    """Many ties, with both zeros, both infinities and NaNs of both signs among them."""
    x = np.round(8 * sample(shape) - 8)
    special = np.resize([-0.0, 0.0, np.nan, np.inf, -np.nan, -np.inf], x.size // 6)
    x.flat[np.random.default_rng(1).permutation(x.size)[: special.size]] = special
    return x


@pytest.mark.parametrize(
    ("fun", "size"),
    [
        (lambda x: jnp.sort(x, 1)[:, -4:], 256),
        (lambda x: jnp.sort(x, 1, descending=True)[:, 1:4:2], 256),
        (lambda x: jnp.argsort(x, 1)[:, :4], 512),
        (lambda x: jnp.argsort(x, 1, descending=True)[:, :4], 512),
        (lambda x: jnp.argsort(x[:, :-3], 1)[:, -1], 128),
    ],
)
def test_the_ends_of_a_sort_are_all_that_travels(fun, size):
    outcome = check(fun, LINE, (awkward((2, 256)), COLUMNS), pipeline="exact", quick=True)
    assert outcome.traffic == (1, size)


@pytest.mark.parametrize(("machine", "is_rewritten"), [("h100", True), ("tpu-v6e", False)])
def test_top_k_is_left_to_a_compiler_that_splits_it(machine, is_rewritten):
    x = jax.ShapeDtypeStruct((8, 512), "float32", sharding=NamedSharding(LINE, COLUMNS))
    before = jax.jit(lambda x: lax.top_k(x, 4)).lower(x).as_text()
    after = sw.transform(before, pipeline=f"sw-partition{{machine={machine}}},sw-whole-axis")
    assert ("all_gather" in after) == is_rewritten


def test_both_ends_of_a_flattened_grid():
    def fun(x):
        order = jnp.argsort(x.ravel())
        return order[:3], order[-2:]

    outcome = check(fun, GRID, (awkward((16, 32)), P("x", "y")), quick=True)
    assert outcome.traffic == (2, 5 * 8 * 8)


@pytest.mark.parametrize("fun", [jnp.sort, jnp.argsort])
def test_a_whole_sort_takes_four_messages(fun):
    grid = (awkward((64, 64)), P("x", "y"))
    outcome = check(lambda x: fun(x.ravel()), GRID, grid, out=FLAT, pipeline="exact", quick=True)
    assert outcome.traffic == (4, 8 * (2 * 512 + 2 * 56))


def test_a_whole_sort_is_right_for_the_worst_orders():
    """Blocks of zeros and ones leave the widest mixed zone for the halo to mend."""
    counts = np.array([[c] * 8 for c in (1, 7, 129, 255)] + [[0, 256] * 4])
    ones = (np.arange(256) >= counts[..., None]).reshape(5, -1).astype(np.int32)
    rows = np.concatenate([ones, np.arange(2048, dtype=np.int32)[None, ::-1]])
    outcome = check(lambda x: jnp.argsort(x, 1), LINE, (rows, COLUMNS), out=COLUMNS, quick=True)
    assert outcome.traffic == (4, 6 * 8 * (2 * 256 + 2 * 56))


def test_uneven_blocks_and_several_keys():
    def fun(x, y):
        keys = [each[:-1, :-3].ravel() for each in (x, y)]
        return [jnp.pad(each, (0, 5)) for each in lax.sort(keys, num_keys=2)]

    x, y = awkward((64, 64)), sample((64, 64), "int8")
    outcome = check(fun, GRID, (x, P("x", "y")), (y, P("y", "x")), out=FLAT, quick=True)
    assert "all-gather" not in outcome.compiled.as_text()


@pytest.mark.parametrize(
    "fun",
    [
        jnp.median,
        lambda x: jnp.quantile(x, jnp.array([0.1, 0.9])),
        lambda x: jax.random.permutation(jax.random.key(0), x),
    ],
)
def test_medians_quantiles_and_shuffles_gather_nothing(fun):
    outcome = check(fun, LINE, (sample(4096), ROWS), tolerance=1e-6, quick=True)
    assert "all-gather" not in outcome.compiled.as_text()


def test_a_vector_goes_along_with_its_keys_and_a_gradient_comes_back():
    def fun(keys, x):
        return x[jnp.argsort(keys)], *jax.vjp(jnp.sort, keys)[1](x)

    outcome = check(fun, LINE, (awkward(4096), ROWS), (sample(4096), ROWS), out=ROWS, quick=True)
    assert outcome.traffic == (3 * 4, (3 + 2 + 3) * 4 * (2 * 512 + 2 * 56))


def test_vectors_that_one_order_indexes_share_a_sort():
    """Alone, the flags would be cheaper to gather."""

    def fun(keys, x, flags):
        order = jnp.argsort(keys)
        return flags[order], (2 * x)[order]

    arrays = awkward(4096), sample(4096), sample(4096, "bool")
    outcome = check(fun, LINE, *((each, ROWS) for each in arrays), out=ROWS, quick=True)
    assert outcome.ours.bytes == (4 + 4 + 1 + 4) * (2 * 512 + 2 * 56)


def test_a_vector_that_is_indexed_twice_takes_two_sorts():
    def fun(keys, x):
        order = jnp.argsort(keys)
        return x[order][order]

    outcome = check(fun, LINE, (awkward(4096), ROWS), (sample(4096), ROWS), out=ROWS, quick=True)
    assert outcome.traffic == (2 * 4, 2 * 3 * 4 * (2 * 512 + 2 * 56))


LONG = 1 << 18


def assert_only_counts_travel(outcome):
    assert outcome.ours.bytes < 4096


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int8", "int32", "uint32"])
def test_the_middle_of_a_long_row_is_found_by_counting(dtype):
    x = (50 * sample(LONG) - 50).astype(np.int32 if "int" in dtype else float).astype(dtype)
    outcome = check(lambda x: jnp.sort(x)[LONG // 2], LINE, (x, ROWS), pipeline="exact", quick=True)
    assert_only_counts_travel(outcome)


def test_a_median_takes_one_sum_for_each_bit():
    """One guess for each of two places, and the test for NaN."""
    outcome = check(jnp.median, LINE, (sample(LONG), ROWS), quick=True)
    assert outcome.traffic == (32 + 1, 32 * 2 * 4 + 1)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("order", [jnp.sort, jnp.argsort])
def test_counting_breaks_ties_as_a_stable_sort_does(order, descending):
    """The places fall among the infinities, the zeros of both signs and the NaNs."""
    x = awkward(LONG)
    zeros = (x[:-3] < 0).sum() if not descending else LONG - (x[:-3] <= 0).sum()
    places = np.array([2500, zeros + 7, zeros + 8, -2000], np.int32)

    def fun(x, places):
        return order(x[:-3], descending=descending)[places]

    outcome = check(fun, LINE, (x, ROWS), (places, WHOLE), pipeline="exact", quick=True)
    assert_only_counts_travel(outcome)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float32", "complex64"])
def test_counting_finds_what_is_sorted_along(dtype):
    def fun(keys, x):
        return lax.sort_key_val(keys, x)[1][LONG // 3 : LONG // 3 + 4]

    outcome = check(fun, LINE, (awkward(LONG), ROWS), (sample(LONG, dtype), ROWS), quick=True)
    assert_only_counts_travel(outcome)


def test_quantiles_of_a_grid_with_gaps_are_counted_where_it_lies():
    x = np.where(sample((256, 256), seed=1) < 0.6, np.nan, sample((256, 256)))
    fun = functools.partial(jnp.nanquantile, q=jnp.array([0.1, 0.9]))
    assert_only_counts_travel(check(fun, GRID, (x, P("x", "y")), tolerance=1e-6, quick=True))


def test_floats_that_are_sorted_to_be_added_stay_sorted():
    x = jax.ShapeDtypeStruct((LONG,), "float32", sharding=NamedSharding(LINE, ROWS))
    before = jax.jit(lambda x: jnp.sort(x).sum()).lower(x).as_text()
    assert "stablehlo.sort" in sw.transform(before)


def test_each_row_may_ask_for_its_own_place():
    def fun(x, k):
        return jax.vmap(lambda row, place: jnp.sort(row)[place])(x, k)

    k = np.array([9000, -5, LONG + 1, 30000], np.int32)
    outcome = check(fun, GRID, (awkward((4, LONG)), P("x", "y")), (k, P("x")), quick=True)
    assert_only_counts_travel(outcome)


def test_a_place_that_is_read_from_the_sort_itself_is_right():
    def fun(x):
        ordered = jnp.sort(x)
        return ordered[ordered[LONG // 2] * 300]

    outcome = check(fun, LINE, (sample(LONG, "int32"), ROWS), quick=True)
    assert outcome.ours.bytes <= outcome.stock.bytes


def test_the_median_of_a_grid_is_not_flattened_first():
    x = awkward((64, 64)) + 0  # its sort is not stable, so which zero it picks is not defined
    outcome = check(jnp.nanmedian, GRID, (x, P("x", "y")), quick=True)
    assert "all-gather" not in outcome.compiled.as_text()


def test_a_shuffle_of_rows_and_its_gradient_go_by_columns():
    def fun(x, order):
        y, pull = jax.vjp(lambda u: u[order], x)
        return y, *pull(y)

    order = np.random.default_rng(0).permutation(32).astype(np.int32)
    outcome = check(fun, LINE, (sample((32, 16)), ROWS), (order, WHOLE), out=ROWS, quick=True)
    assert outcome.traffic == (4, 4 * 4 * 16 * 4)


def test_a_shuffle_that_is_returned_whole_is_left_to_xla():
    order = np.random.default_rng(0).permutation(32).astype(np.int32)
    arguments = (sample((32, 16)), ROWS), (order, WHOLE)
    outcome = check(lambda x, order: 2 * x[order], LINE, *arguments, out=WHOLE, quick=True)
    assert outcome.ours == outcome.stock


def test_argmax_of_a_grid_is_one_message_and_finds_the_first_nan():
    outcome = check(jnp.argmax, GRID, (awkward((16, 32)), P("x", "y")), quick=True)
    assert outcome.traffic == (1, 8 * 8)


def thin_svd(x):
    return tuple(jnp.linalg.svd(x, full_matrices=False))


@pytest.mark.parametrize(
    ("fun", "dtype", "rows"),
    [
        (lambda x: jnp.linalg.svd(x, compute_uv=False), "float32", 4),
        (lambda x: tuple(jnp.linalg.qr(x)), "float32", 8),
        (lambda x: tuple(jnp.linalg.qr(x)), "complex64", 8),
        (lambda x: jnp.linalg.qr(x[:-5], mode="r"), "float32", 8),
        (thin_svd, "float32", 8),
    ],
)
def test_tall_factors_keep_their_signs(fun, dtype, rows):
    x = (sample((256, 4), dtype) - 1) * np.arange(1, 5, dtype=dtype)
    outcome = check(fun, LINE, (x, ROWS), tolerance=1e-4, quick=True)
    assert outcome.traffic == (1, 8 * rows * 4 * x.itemsize)


def test_a_nan_spoils_only_what_it_does_on_one_device():
    x = sample((2, 128, 4)) - 1
    x[0, 77, 2] = np.nan
    qr = jax.vmap(lambda a: tuple(jnp.linalg.qr(a)))
    outcome = check(qr, GRID, (x, P("x", "y")), tolerance=1e-4, quick=True)
    assert outcome.traffic == (1, 4 * 8 * 4 * 4)


def test_exact_leaves_a_factorisation_whole():
    tall = (sample((256, 4)), ROWS)
    outcome = check(lambda x: jnp.linalg.qr(x, mode="r"), LINE, tall, pipeline="exact", quick=True)
    assert outcome.traffic == (1, 256 * 4 * 4)


@pytest.mark.parametrize(
    "fun", [jnp.linalg.svdvals, lambda x: jnp.linalg.qr(x, mode="complete")[1][1:4]]
)
def test_a_full_qr_for_tpus_of_which_only_the_triangle_is_read(fun):
    x = jax.device_put(sample((256, 4)) - 1, NamedSharding(LINE, ROWS))
    before = jax.jit(fun).trace(x).lower(lowering_platforms=("tpu",)).as_text()
    program = Executable(sw.transform(before), True)
    assert_same(program(np.asarray(x))[0], fun(np.asarray(x)), 1e-5)
    assert census(program.as_text()).kinds == {"all-gather": 1}
    assert census(program.as_text()).bytes == 8 * 8 * 4 * 4

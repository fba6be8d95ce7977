"""NaN, overflow, initial values and padding in the reductions that rewrites split or move."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import shardwright as sw
from support import programs
from support.programs import assert_same, mesh_of, sample

check = functools.partial(programs.check, quick=True)
LINE = mesh_of(d=8)
ROWS, COLUMNS = P("d"), P(None, "d")


def edges(dtype, rows=32):
    """Columns whose extremes are NaN on one device, an infinity, and zeros of both signs."""
    x = np.ones((rows, 8), np.float32)
    x[17, 0], x[rows - 1, 1], x[:, 2], x[:, 3], x[:, 4] = np.nan, np.nan, -np.inf, np.inf, -0.0
    x[:, 5], x[9, 5], x[:, 6], x[9, 6] = -0.0, 0.0, 0.0, -0.0
    return x.astype(dtype)


def one_nan(fun):
    """Which NaN a computation gives is up to the backend."""

    def plain(y):
        return jnp.where(jnp.isnan(y), np.nan, y) if jnp.issubdtype(y.dtype, jnp.floating) else y

    return lambda *args: jax.tree.map(plain, fun(*args))


def total(combine, start, rows, batch=lambda row: row):
    return lax.scan(lambda c, row: (combine(c, batch(row)), None), start, rows)[0]


def extremes(reduce_with):
    return lambda x: (reduce_with(jnp.maximum, jnp.max, x), reduce_with(jnp.minimum, jnp.min, x))


def negative_zeros(x):
    return jnp.full(x.shape[-1:], -0.0, x.dtype)


EXTREMES = {
    "own_rows": lambda two, _, x: total(two, negative_zeros(x), x),
    "regrouped": lambda two, many, x: total(
        two, negative_zeros(x), x[:30].reshape(10, 3, 8), lambda rows: many(rows, 0)
    ),
    "deferred": lambda two, many, x: lax.fori_loop(
        0, 3, lambda i, c: two(c, many(jnp.where(i < 5, x, 0), 0)), negative_zeros(x)
    ),
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e5m2"])
@pytest.mark.parametrize("name", EXTREMES)
def test_extremes_keep_nan_infinities_and_signed_zeros(name, dtype):
    outcome = check(one_nan(extremes(EXTREMES[name])), LINE, (edges(dtype), ROWS), out=P())
    assert re.search(r"s(8|16|32)\[8\].* all-reduce", outcome.compiled.as_text())
    assert "all-gather" not in outcome.compiled.as_text()
    assert outcome.ours.messages <= 2


def test_a_pipeline_of_ones_own_keeps_nan():
    fun = one_nan(lambda x: lax.map(jnp.negative, x).max(0))
    outcome = check(fun, LINE, (edges("float32"), ROWS), pipeline="sw-inline,sw-loops")
    assert outcome.traffic == (1, 32)


def test_a_regrouped_scatter_keeps_nan():
    def fun(x, i):
        batches = x[:30].reshape(10, 3, 8), i[:30].reshape(10, 3)
        return total(lambda c, b: c.at[b[1]].max(b[0]), jnp.full((2, 8), -0.0), batches)

    outcome = check(
        one_nan(fun), LINE, (edges("float32"), ROWS), (np.arange(32) % 2, ROWS), out=P()
    )
    assert "all-gather" not in outcome.compiled.as_text()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_flattened_reduction_keeps_nan_and_starts_once(dtype):
    def fun(x, y, start):
        flat = y.ravel()
        return (
            *(x.ravel().max(), x.ravel().min()),
            *(lax.reduce(flat, start, op, (0,)) for op in (lax.add, lax.mul, lax.max)),
        )

    args = (edges(dtype), COLUMNS), (np.ones((32, 8), dtype), COLUMNS), (np.array(3, dtype), P())
    assert check(one_nan(fun), LINE, *args).ours.bytes <= 20


def test_reductions_of_a_mapped_result_keep_their_values():
    def fun(x, halves, i, start):
        y, h, j = lax.map(lambda rows: tuple(-row for row in rows), (x, halves, i))
        return (
            *(y.max(0), y.min(0), jnp.zeros((2, 8)).at[j[:, 0] % 2].max(y)),
            *(lax.reduce(h, np.float16(1), lax.add, (0,)), jnp.ones(32, h.dtype) @ h),
            *(lax.reduce(j, start, lax.add, (0,)), jnp.bitwise_xor.reduce(j)),
            lax.reduce(j, np.int32(0), lambda a, b: a + b + a * b, (0,)),
        )

    halves = np.zeros((32, 8), "float16")
    halves[3], halves[4], halves[5], halves[8] = -49152, 49152, 49152, -49152
    arrays = edges("float32"), halves, sample((32, 1), "int32")
    args = [*(jax.device_put(array, NamedSharding(LINE, ROWS)) for array in arrays), np.int32(7)]
    compiled = sw.jit(one_nan(fun)).lower(*args).compile()
    want = list(jax.jit(one_nan(fun))(*arrays, args[-1]))
    want[3:5] = np.ones(8, "float16"), np.zeros(8, "float16")
    assert_same(compiled(*args), want)
    assert not re.search(r"f(16|32)\[32,8\]\S* all-gather", compiled.as_text())


def test_merged_maxima_keep_nan():
    def body(a, b, c):
        return jnp.maximum(jnp.maximum(lax.pmax(a, "d"), lax.pmax(b, "d")), c)

    fun = jax.shard_map(body, mesh=LINE, in_specs=(ROWS, ROWS, P()), out_specs=P())
    x, c = sample((8, 2)), np.array([[np.nan, 0]], np.float32)
    x[5, 1] = np.nan
    assert np.isnan(sw.jit(fun)(x, x, c)).all()


@pytest.mark.parametrize("combine", [jnp.bitwise_or, jnp.bitwise_and])
def test_bitwise_totals_are_gathered(combine):
    x = sample((32, 4), "int32") << np.arange(32, dtype=np.int32)[:, None] // 2 & 0x7777 | 0x1010
    outcome = check(lambda x: total(combine, jnp.full(4, 0xFF0), x), LINE, (x, ROWS), out=P())
    assert outcome.traffic == (1, 8 * 4 * 4)


def cancelling(shape, dtype, size):
    """Rows that alternate in sign between the devices, so that only their parts are large."""
    signs = np.where(np.arange(shape[0]) * 8 // shape[0] % 2, -size, size)
    return np.broadcast_to(signs[:, None], shape).astype(dtype)


def accumulated(x, w):
    step = lambda i, c: c + (w * (i >= 0)) @ x  # noqa: E731
    return lax.fori_loop(0, 400, step, jnp.ones((4, 4), x.dtype))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    ("fun", "elements"), [(accumulated, 16), (lambda x, w: (w @ x * 1024 + 1)[0], 4)]
)
def test_narrow_parts_are_held_in_float32(fun, elements, dtype):
    args = (cancelling((32, 4), dtype, 96), ROWS), (np.ones((4, 32), dtype), COLUMNS)
    assert check(fun, LINE, *args, out=P()).traffic == (1, 4 * elements)


def test_narrow_psums_are_accumulated_in_float32():
    def body(x):
        step = lambda i, c: c + 2 * lax.psum(x * (i >= 0), "d")  # noqa: E731
        return lax.fori_loop(0, 400, step, jnp.ones(x.shape, x.dtype))

    fun = jax.shard_map(body, mesh=LINE, in_specs=ROWS, out_specs=P())
    x = cancelling((8, 4), "float16", 96)
    compiled = sw.jit(fun).lower(x).compile()
    assert_same(compiled(x), np.ones((1, 4), "float16"))
    assert str(programs.census(compiled.as_text())) == "1 / 16"


def test_narrow_sums_over_own_rows_and_blocks_do_not_overflow():
    def fun(x, i):
        histogram = total(lambda c, r: c.at[r[1]].add(r[0]), jnp.zeros((2, 8), x.dtype), (x, i))
        return total(jnp.add, jnp.zeros(8, x.dtype), x), histogram, jnp.cumsum(x, 0)

    x = np.zeros((32, 8), "float16")
    x[3], x[4], x[5], x[8] = -49152, 49152, 49152, -49152
    args = [jax.device_put(a, NamedSharding(LINE, ROWS)) for a in (x, np.tile([0, 1], (32, 1)))]
    compiled = sw.jit(fun).lower(*args).compile()
    zeros = np.zeros((2, 8), "float16")
    assert_same(compiled(*args), (zeros[0], zeros, x.astype("f4").cumsum(0).astype("float16")))
    assert "f16[32,8]{1,0} all-gather" not in compiled.as_text()


def test_a_float16_product_that_the_original_splits_is_not_widened():
    def fun(x):
        return lax.map(jnp.negative, x), jax.jit(lambda x: x.T @ x)(x)

    outcome = check(fun, LINE, (np.ones((32, 8), "float16"), ROWS))
    assert outcome.traffic == (1, 8 * 8 * 2)
    assert "as_written" not in transformed(fun, (np.ones((32, 8), "float16"), ROWS))


def test_batches_of_a_float16_sum_stay_as_they_are():
    def fun(x):
        batch = lambda rows: lax.reduce(rows, np.float16(0), lax.add, (0,))  # noqa: E731
        return total(jnp.add, jnp.zeros(8, x.dtype), x[:30].reshape(5, 6, 8), batch)

    x = np.tile(np.array([[32768], [-32768]], "float16"), (16, 8))
    x[:] = np.where(np.arange(32)[:, None] % 4 < 2, x, 0)
    check(fun, LINE, (x, ROWS), out=P())


@pytest.mark.parametrize("how", [lax.max, lax.add, lax.bitwise_xor], ids=lambda how: how.__name__)
def test_an_initial_value_counts_once_where_a_pass_joins_pieces(how):
    def smoothed(x):
        y = lax.reduce(x[:, np.array([5, 0])], jnp.int32(50), how, [1])
        return y + jnp.roll(y, 1) + jnp.roll(y, -1) + jnp.roll(y, 2)

    x = np.arange(96, dtype="int32").reshape(16, 6)
    rows = jax.device_put(x, NamedSharding(LINE, ROWS))
    y = np.asarray(how(how(x[:, 5], x[:, 0]), 50))
    assert_same(sw.jit(smoothed)(rows), y + np.roll(y, 1) + np.roll(y, -1) + np.roll(y, 2))


@pytest.mark.parametrize("how", [lax.add, lax.mul, lax.bitwise_xor], ids=lambda how: how.__name__)
@pytest.mark.parametrize(("padding", "spread"), [((1, 1), 1), ((2, -1), 1), ((0, 2), 2)])
def test_a_window_skips_its_padding_where_a_pass_has_sharded_its_operand(how, padding, spread):
    def fun(x):
        rows = lax.map(lambda row: row * 2, x)
        window = (3, 1), (1, 1), (padding, (0, 0)), (spread, 1)
        return lax.reduce_window(rows, jnp.int32(7), how, *window)

    x = np.arange(64, dtype="int32").reshape(32, 2)
    check(fun, LINE, (x, ROWS), pipeline="sw-if-profitable(sw-inline,sw-loops)")


@pytest.mark.parametrize(
    ("how", "start"),
    [
        (lax.max, np.float32(99)),
        (lax.min, np.float32(-np.inf)),
        (lax.max, np.float32(np.nan)),
        (lax.min, np.int32(-7)),
        (lax.bitwise_or, np.bool_(True)),
    ],
)
def test_an_initial_value_counts_where_each_device_holds_one_element(how, start):
    def fun(x):
        return lax.reduce(lax.map(lambda row: row[::-1], x), start, how, [0])

    x = jax.device_put(np.zeros((8, 4), start.dtype), NamedSharding(LINE, ROWS))
    assert_same(sw.jit(fun)(x), np.full(4, start))


def test_the_initial_value_of_a_remainder_is_applied_once():
    def fun(x, start):
        rows = lax.map(lambda row: row * 2, x, batch_size=5)
        return rows, lax.reduce(x[30:] * 3, start, lax.add, (0,))

    check(fun, LINE, (sample((32, 8), "int32"), ROWS), (np.int32(7), P()))


UNSAFE_FACTORS = {
    "some_infinite": lambda c: c * np.array([1, np.inf, 1, 1], "f4"),
    "selected_infinite": lambda c: c * jnp.where(jnp.arange(4) > 1, jnp.inf, 1),
    "some_zero_divisors": lambda c: c / np.array([1, 0, 1, 1], "f4"),
    "huge": lambda c: c * 3e37,
    "infinite_matrix": lambda c: c @ np.array([[np.inf], [1], [1], [1]], "f4"),
}


@pytest.mark.parametrize("name", UNSAFE_FACTORS)
def test_parts_meet_no_infinite_factor(name):
    x = cancelling((32, 4), "float32", 96).copy()
    x[0] += 1
    args = (x, ROWS), (np.ones((4, 32), "f4"), COLUMNS)
    check(lambda x, w: UNSAFE_FACTORS[name](w @ x)[0], LINE, *args, out=P())


def transformed(fun, *args):
    shapes = [jax.device_put(array, NamedSharding(LINE, spec)) for array, spec in args]
    jitted = jax.jit(fun, out_shardings=NamedSharding(LINE, P()))
    return sw.transform(jax.export.export(jitted, platforms=["cuda"])(*shapes)).mlir_module()


def test_dots_do_not_round_parts():
    def fun(algorithm):
        return lambda x, w, v: jnp.dot(w @ x, v, precision=algorithm)

    args = (sample((32, 4)), ROWS), (sample((4, 32)), COLUMNS), (sample((4,)), P())
    assert "precision = [HIGHEST, DEFAULT]" in transformed(fun(None), *args)
    assert "manual_computation" not in transformed(fun("TF32_TF32_F32"), *args)


def test_a_padded_scatter_drops_its_padding_and_its_promises():
    def fun(i, u):
        rows = jnp.zeros((64, 4), u.dtype).at[i[:61]]
        return sum(
            rows.add(w[:61], unique_indices=True, indices_are_sorted=True) for w in (u, u * u)
        )

    args = (np.arange(64, dtype="i4"), ROWS), (sample((64, 4), "int32"), ROWS)
    assert check(fun, LINE, *args, out=P()).traffic == (1, 64 * 4 * 4)
    text = transformed(fun, *args)
    assert "manual_computation" in text
    assert not re.search("(unique_indices|indices_are_sorted) = true", text)
    fill = re.search(r"stablehlo.pad %\w+, (%\w+), .*tensor<61x1xi32>", text)[1]
    assert re.search(rf"{fill} = \w+.constant dense<-1>", text)


def test_regrouped_rows_promise_no_order():
    def fun(i, table):
        look_up = lambda k: table.at[k].get(indices_are_sorted=True)  # noqa: E731
        return lax.map(look_up, i[:30].reshape(10, 3)).sum()

    text = transformed(fun, (np.arange(32, dtype="i4"), ROWS), (sample((32,), "int32"), P()))
    assert "indices_are_sorted = true" not in text


@pytest.mark.parametrize(
    "dtype", ["float8_e5m2", "float8_e4m3fnuz", "float8_e8m0fnu", "bfloat16", "float16", "int8"]
)
def test_the_padding_of_top_k_never_wins(dtype):
    # Stock XLA does not keep the sign of a float8 NaN that it moves.
    nan = np.nan if "float8" in dtype else -np.nan
    lowest = [-128] * 3 if dtype == "int8" else [-np.inf, nan, 2.0**-7]
    x = np.repeat(np.array(lowest)[:, None], 128, 1)
    x[:, 124] = 1
    with np.errstate(invalid="ignore"):
        x = x.astype(jnp.dtype(dtype))
    check(lambda x: (lax.top_k(x[:, :125], 3), lax.top_k(x, 3)), LINE, (x, COLUMNS))


@pytest.mark.parametrize("groups", [8, 16])
def test_a_nan_weight_reaches_the_holes_of_a_transposed_convolution_with_groups(groups):
    def spread(x, kernel):
        layout = ("NWC", "WIO", "NWC")
        return lax.conv_general_dilated(x, kernel, (1,), [(0, 0)], (2,), None, layout, groups)

    kernel = np.ones((1, 2, 2 * groups), "float32")
    kernel[0, 0, 3] = np.nan
    arrays = np.ones((3, 3, 2 * groups), "float32"), kernel
    got = sw.jit(spread)(*jax.device_put(arrays, NamedSharding(LINE, P(None, None, "d"))))
    assert_same(got, jax.jit(spread)(*arrays))


@pytest.mark.parametrize("fun", [lambda x: jnp.roll(x, 8, 1), lambda x: jnp.tile(x, (1, 2))])
def test_an_empty_batch_is_left_as_it_is(fun):
    assert check(fun, LINE, (sample((0, 16)), COLUMNS)).traffic == (0, 0)

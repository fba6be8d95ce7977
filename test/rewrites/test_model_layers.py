"""Fused projections, sorted experts, embeddings and kernel gradients."""

import functools

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import shardwright as sw
from support import programs
from support.programs import mesh_of, sample

LINE, GRID = mesh_of(d=4), mesh_of(x=2, d=4)
ROWS, COLUMNS, WHOLE = P("d"), P(None, "d"), P()
check = functools.partial(programs.check, tolerance=1e-5, quick=True)


def centred(shape, seed=0):
    return sample(shape, seed=seed) - 1


def with_vjp(fun):
    def both(*args):
        y, pull = jax.vjp(fun, *args)
        return y, *pull(y)

    return both


def rewritten(fun, mesh, *args, pipeline):
    shapes = [
        jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=NamedSharding(mesh, s)) for x, s in args
    ]
    before = sw.transform(jax.jit(fun).lower(*shapes).as_text(), pipeline="sw-inline,sw-normalize")
    return sw.transform(before, pipeline=pipeline) != sw.transform(before, pipeline="none")


# Fused projections

X, W = centred((64, 8)), centred((8, 48), 1)
SPLITS = {
    "split": lambda y: jnp.split(y, 3, -1),
    "slices": lambda y: (y[:, :16], y[:, 16:32], y[:, 32:]),
    "heads": lambda y: [q.reshape(64, 16) for q in jnp.split(y.reshape(64, 12, 4), 3, 1)],
    "stack": lambda y: [q.reshape(64, 16) for q in y.reshape(64, 3, 4, 4).transpose(1, 0, 2, 3)],
}


def mixed(q, k, v):
    return jnp.tanh(q) * k + v


@pytest.mark.parametrize("split", SPLITS.values(), ids=SPLITS)
def test_a_fused_weight_and_its_gradient_move_once(split):
    fun = with_vjp(lambda x, w: mixed(*split(x @ w)))
    outcome = check(fun, LINE, (X, WHOLE), (W, COLUMNS), out=(COLUMNS, WHOLE, COLUMNS))
    assert outcome.ours.bytes <= 2 * W.nbytes // 4 + X.nbytes
    assert outcome.ours.messages <= 7


def test_unequal_parts_with_a_bias_beside_data_parallelism():
    def fun(x, w, bias):
        q, k, v = jnp.split(x @ w + bias, [32, 40], -1)
        return q, k * v

    args = (X, P("x")), (W, COLUMNS), (centred((48,)), WHOLE)
    outcome = check(fun, GRID, *args, out=(P("x", "d"),) * 2, pipeline="exact")
    assert outcome.ours.bytes <= 2 * W.nbytes // 4 < outcome.stock.bytes


def test_a_loop_carries_the_weight_and_its_gradient_interleaved():
    def accumulate(xs, w):
        grad = jax.grad(lambda w, x: mixed(*jnp.split(x @ w, 3, -1)).sum())
        return lax.scan(lambda g, x: (g + grad(w, x), None), jnp.zeros_like(w), xs)[0]

    outcome = check(accumulate, LINE, (centred((5, 64, 8)), WHOLE), (W, COLUMNS), out=COLUMNS)
    assert outcome.ours.messages <= 6 and outcome.ours.bytes <= 2 * W.nbytes // 4


def test_a_result_smaller_than_the_weight_moves_instead():
    def fun(x, w):
        return mixed(*jnp.split(x @ w, 3, -1))

    outcome = check(fun, LINE, (X[:2], WHOLE), (W, COLUMNS), out=COLUMNS)
    assert outcome.ours.bytes <= 2 * 48 * 4 // 4


# Joined batches


def convolved(x, k):
    return lax.conv_general_dilated(x, k, (1,), "SAME", dimension_numbers=("NWC", "WIO", "NWC"))


def normed_layer(x, w):
    return x + jnp.tanh(jax.nn.standardize(x) @ w)


def pooled_and_joined(x, w):
    pooled = lax.reduce_window(convolved(x, w), -jnp.inf, lax.max, (1, 2, 1), (1, 2, 1), "VALID")
    return jnp.concatenate([x, pooled.repeat(2, 1)], -1)[..., 4:12]


NETWORKS = {
    "convolutions": pooled_and_joined,
    "unrolled": lambda x, w: functools.reduce(normed_layer, [*w] * 3, x),
    "scanned": lambda x, w: lax.scan(lambda x, w: (normed_layer(x, w), None), x, w)[0],
    "lookups": lambda x, w: jnp.take_along_axis(x @ w[0], (x > 0).astype(int), -1),
}
BATCHES = [(centred((8, 16, 8), seed), ROWS) for seed in (0, 1)]
LAYERS = centred((3, 8, 8), 2) / 4


def guided(network):
    def step(w, a, b):
        first, second = jnp.split(network(jnp.concatenate([a, b]), w), 2)
        return first - second / 2

    return step


@pytest.mark.parametrize("name", NETWORKS)
def test_joined_batches_stay_where_they_are(name):
    step = guided(NETWORKS[name])
    assert check(step, LINE, (LAYERS, WHOLE), *BATCHES, out=ROWS).traffic == (0, 0)
    gradient = jax.grad(lambda a, w, b: (step(w, a, b) ** 2).sum())
    assert check(gradient, LINE, BATCHES[0], (LAYERS, WHOLE), BATCHES[1], out=ROWS).traffic == (
        0,
        0,
    )


@pytest.mark.parametrize(
    "network",
    [
        lambda x, w: x @ w[0] * jnp.arange(16.0)[:, None, None],
        lambda x, w: jnp.cumsum(x @ w[0], 0),
        lambda x, w: (x @ w[0])[jnp.arange(16) // 2],
    ],
    ids=["weights", "cumsum", "gather"],
)
def test_a_network_sees_joined_rows_in_the_written_order(network):
    outcome = check(guided(network), LINE, (LAYERS, WHOLE), *BATCHES, out=ROWS)
    assert outcome.ours.bytes < outcome.stock.bytes


# Sorted experts

TOKENS, KEYS = centred((16, 8)), sample((16, 2), "int32") % 7 - 1
EXPERTS = centred((5, 8, 8), 1)
"""Some keys are negative, and some name no expert."""
UNSORT = {
    "argsort": lambda h, order: h[jnp.argsort(order)],
    "take": lambda h, order: jnp.take(h, jnp.argsort(order), axis=0),
    "scatter": lambda h, order: jnp.zeros_like(h).at[order].set(h, unique_indices=True),
    "inverse": lambda h, order: h[jnp.zeros_like(order).at[order].set(jnp.arange(len(order)))],
    "add": lambda h, order: jnp.zeros((16, 8)).at[order // 2].add(h),
}


def experts(x, w, keys, unsort=UNSORT["argsort"], count=lambda k: jnp.bincount(k, length=5)):
    order = jnp.argsort(keys.ravel())
    return unsort(jnp.tanh(lax.ragged_dot(x[order // 2], w, count(keys.ravel()))), order)


@pytest.mark.parametrize("unsort", UNSORT.values(), ids=UNSORT)
def test_tokens_are_sorted_where_they_lie(unsort):
    def fun(x, w, keys):
        return with_vjp(lambda x, w: experts(x, w, keys, unsort))(x, w)

    outcome = check(
        fun, LINE, (TOKENS, ROWS), (EXPERTS, WHOLE), (KEYS, ROWS), out=(ROWS, ROWS, WHOLE)
    )
    assert outcome.traffic == (1, EXPERTS.nbytes)


def test_experts_chosen_by_top_k_and_counted_by_one_hot():
    def fun(x, w):
        def count(keys):
            return jax.nn.one_hot(keys, 5).sum(0).astype("int32")

        return experts(x, w, lax.top_k(x[:, :5], 2)[1], count=count)

    args = (TOKENS, ROWS), (EXPERTS, P(None, None, "x"))
    assert check(fun, GRID, *args, out=P("d", "x"), pipeline="exact").traffic == (0, 0)


def test_a_scan_over_checkpointed_layers_with_sharded_weights():
    @jax.grad
    def fun(stack, x):
        @jax.checkpoint
        def layer(x, w):
            return x + experts(x, w, lax.top_k(x[:, :5], 2)[1]).reshape(-1, 2, 8).sum(1), None

        return lax.scan(layer, x, stack)[0].sum()

    stack, by_rows = centred((2, 5, 8, 8)), P(None, None, "d")
    args = (stack, by_rows), (centred((256, 8)), ROWS)
    assert check(fun, LINE, *args, out=by_rows).ours.bytes <= 3 * stack.nbytes


def test_one_hot_dispatch_and_its_gradient_exchange_each_array_once():
    def fun(x, w, gates):
        dispatch = (gates > 0).astype(x.dtype)
        h = jnp.einsum("egcd,edf->egcf", jnp.einsum("gsec,gsd->egcd", dispatch, x), w)
        return jnp.einsum("gsec,egcd->gsd", gates, h)

    shapes = (4, 32, 16), (4, 16, 16), (4, 32, 4, 10)
    outcome = check(with_vjp(fun), LINE, *((centred(s), ROWS) for s in shapes), out=(ROWS,) * 4)
    assert outcome.ours.bytes <= 4 * (4 * 10 * 16 * 4)


ORDER_SHOWS = {
    "stays sorted": {"unsort": lambda h, order: h},
    "is sorted twice": {"unsort": lambda h, order: h[order]},
    "running sum": {"unsort": lambda h, order: h.cumsum(0)[jnp.argsort(order)]},
    "position": {"unsort": lambda h, order: (h * jnp.arange(32)[:, None])[jnp.argsort(order)]},
    "rank": {"unsort": lambda h, order: h[jnp.argsort(order)] * jnp.argsort(order)[:, None]},
    "shifted": {"unsort": lambda h, order: h[jnp.argsort(order) - 1]},
    "reversed": {"unsort": lambda h, order: h[jnp.argsort(order, descending=True)]},
    "capacity": {"count": lambda k: jnp.minimum(jnp.bincount(k, length=5), 4)},
    "other keys": {"count": lambda k: jnp.bincount(k + 1, length=5)},
    "negatives dropped": {"count": lambda k: jax.nn.one_hot(k, 5, dtype="int32").sum(0)},
}


@pytest.mark.parametrize("options", ORDER_SHOWS.values(), ids=ORDER_SHOWS)
def test_a_sort_whose_order_shows_stays_global(options):
    args = (TOKENS, ROWS), (EXPERTS, WHOLE), (KEYS, ROWS)
    pipeline = "sw-apply{patterns=sort_own_summed_rows}"
    assert not rewritten(functools.partial(experts, **options), LINE, *args, pipeline=pipeline)


def test_the_same_sort_is_local_if_its_order_does_not_show():
    args = (TOKENS, ROWS), (EXPERTS, WHOLE), (KEYS, ROWS)
    assert rewritten(experts, LINE, *args, pipeline="sw-apply{patterns=sort_own_rows}")


# Embeddings, masks and decoding

TABLE, IDS = centred((512, 8)), sample((8, 4), "int32") * 7 - 50


@pytest.mark.parametrize(("spec", "width"), [(WHOLE, 8), (COLUMNS, 2)])
def test_an_embedding_gradient_sends_its_rows(spec, width):
    def fun(table, ids, dy):
        return jax.vjp(lambda t: t[ids], table)[1](dy)[0]

    args = (TABLE, spec), (IDS, ROWS), (centred((8, 4, 8)), ROWS)
    outcome = check(fun, LINE, *args, out=spec, pipeline="exact")
    assert outcome.traffic == (2, IDS.nbytes * (1 + width))


def test_a_tied_embedding_is_reduced_with_its_head():
    fun = jax.grad(lambda table, ids: jnp.tanh(table[ids] @ table.T).sum())
    args = (TABLE, WHOLE), (IDS, ROWS)
    assert not rewritten(fun, LINE, *args, pipeline="sw-apply{patterns=gather_sparse_updates}")


def test_a_mask_indexed_by_arange_stays_local():
    def fun(keep):
        per_row = jax.vmap(lambda row, column: keep[row, column], (None, 0))
        return jax.vmap(per_row, (0, None))(jnp.arange(len(keep)), jnp.arange(3) + 1)

    assert check(fun, LINE, (IDS, ROWS), out=ROWS).traffic == (0, 0)


def test_greedy_decoding_gathers_once_for_each_token():
    def fun(head, x):
        def step(x, _):
            tokens = jnp.argmax(x @ head, -1)
            return x + tokens[:, None] % 3, tokens

        return lax.scan(step, x, length=5)[1]

    assert check(fun, LINE, (W, COLUMNS), (X[:2], WHOLE), out=WHOLE).traffic == (5, 5 * 64)


# Images

NHWC = ("NHWC", "HWIO", "NHWC")
IMAGE = centred((2, 16, 8, 2))


def convolution(**options):
    options = {"window_strides": (1, 1), "padding": "SAME", "dimension_numbers": NHWC} | options
    return functools.partial(lax.conv_general_dilated, **options)


def transposed(padding):
    return lambda x, kernel: lax.conv_transpose(x, kernel, (2, 2), padding)


CONVOLUTIONS = {  # with the taps, the input features of the kernel, and the permutes that it needs
    "plain": (convolution(), 3, 2, 4),
    "strided": (convolution(window_strides=(2, 2)), 3, 2, 2),
    "dilated": (convolution(rhs_dilation=(2, 1)), 3, 2, 4),
    "grouped": (convolution(feature_group_count=2), 3, 1, 4),
    "transposed": (transposed("SAME"), 2, 2, 0),
    "transposed, overlapping": (transposed("SAME"), 4, 2, 4),
}


@pytest.mark.parametrize(
    ("conv", "taps", "features", "permutes"), CONVOLUTIONS.values(), ids=CONVOLUTIONS
)
def test_a_kernel_gradient_reuses_the_forward_halo(conv, taps, features, permutes):
    args = (IMAGE, COLUMNS), (centred((taps, taps, features, 4)), WHOLE)
    outcome = check(with_vjp(conv), LINE, *args, out=(COLUMNS, COLUMNS, WHOLE))
    assert outcome.ours.messages == permutes + 1


def test_a_kernel_gradient_on_tiles():
    tiles = P(None, "d", "x")
    args = (IMAGE, tiles), (centred((3, 3, 2, 4)), WHOLE)
    outcome = check(with_vjp(convolution()), GRID, *args, out=(tiles, tiles, WHOLE))
    assert outcome.ours.messages == 9


def test_a_transposed_convolution_with_an_odd_result_gathers_nothing():
    fun = jax.grad(lambda kernel, x: (transposed("VALID")(x, kernel) ** 2).sum())
    x = centred((2, 64, 8, 2))
    outcome = check(fun, LINE, (centred((3, 3, 2, 4)), WHOLE), (x, COLUMNS), out=WHOLE)
    assert outcome.ours.bytes < x.nbytes // 2 < outcome.stock.bytes


def test_a_class_token_costs_no_copy_of_the_scores():
    def attend(x):
        y = jnp.concatenate([jnp.ones((2, 1, 32)), x], 1)
        for _ in range(2):
            y = y + jax.nn.softmax(y @ y.mT / 64) @ y
        return y[:, 0]

    outcome = check(attend, GRID, (centred((2, 1000, 32)), P("x", "d")), quick=False)
    ours, stock = (each.memory_analysis() for each in (outcome.compiled, outcome.compile_stock()))
    assert outcome.ours.bytes < outcome.stock.bytes
    assert ours.temp_size_in_bytes < 1.2 * stock.temp_size_in_bytes

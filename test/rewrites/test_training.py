"""Microbatches, weights in loops, stacks of layers and pipelines."""

import functools
import runpy
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import shardwright as sw
from benchmarks import deep_gpt
from support import programs
from support.observe import ROOT
from support.programs import mesh_of, sample

check = functools.partial(programs.check, quick=True, tolerance=1e-5)
LINE, GRID = mesh_of(d=8), mesh_of(d=4, t=2)
ROWS, WHOLE = P("d"), P()
W, X = sample((16, 16), seed=1) - 1, sample((96, 16)) - 1


def loss(w, x):
    return jnp.tanh(x @ w).mean()


def accumulate(w, x, loss=loss, trips=3):
    step = lambda total, batch: (total + jax.grad(loss)(w, batch), None)  # noqa: E731
    return lax.scan(step, jnp.zeros_like(w), x.reshape(trips, -1, 16))[0]


def windows(w, x):
    batch = lambda i: lax.dynamic_slice_in_dim(x, 32 * i, 32)  # noqa: E731
    return lax.fori_loop(0, 3, lambda i, total: total + jax.grad(loss)(w, batch(i)), 0 * w)


def mixed(w, x):
    narrow = (a.astype("bfloat16") for a in (x, w))
    return jnp.tanh(jnp.dot(*narrow, preferred_element_type="float32")).sum()


SUMS_OVER_ROWS = {
    "gradient_inside": accumulate,
    "gradient_outside": jax.grad(
        lambda w, x: lax.map(lambda batch: loss(w, batch), x.reshape(3, -1, 16)).mean()
    ),
    "weight_decay": functools.partial(accumulate, loss=lambda w, x: loss(w, x) + (w * w).sum()),
    "stacked_gradients": lambda w, x: lax.map(
        lambda batch: jax.grad(loss)(w, batch), x.reshape(3, -1, 16)
    ).mean(0),
    "windows": windows,
    "numbered_stack": lambda w, x: lax.scan(
        functools.partial(
            lambda xs, g, i: (g + jax.grad(loss)(w, xs[i]), None), jnp.stack(jnp.split(x, 3))
        ),
        0 * w,
        jnp.arange(3),
    )[0],
}


@pytest.mark.parametrize("name", SUMS_OVER_ROWS)
def test_each_device_cuts_its_own_rows(name):
    outcome = check(SUMS_OVER_ROWS[name], LINE, (W, WHOLE), (X, ROWS), out=WHOLE)
    assert outcome.traffic == (1, W.nbytes)


def test_microbatches_still_save_memory():
    x = jax.ShapeDtypeStruct((1 << 15, 16), "float32", sharding=NamedSharding(LINE, ROWS))

    def temporary(trips):
        fun = sw.jit(functools.partial(accumulate, trips=trips))
        return fun.lower(W, x).compile().memory_analysis().temp_size_in_bytes

    assert 3 * temporary(16) < temporary(4) < 4 * (1 << 15) * 16 // 8


def test_rows_that_come_out_are_in_their_old_order():
    def fun(w, h):
        chunks = h.reshape(2, 3, -1, 16).swapaxes(0, 1)
        total, ys = lax.scan(lambda t, c: (t + loss(w, c), (c @ w).mT), 0.0, chunks)
        return total, ys.mT.swapaxes(0, 1).reshape(h.shape)

    sequence = P(None, "d")
    outcome = check(fun, LINE, (W, WHOLE), (X.reshape(2, 48, 16), sequence), out=(WHOLE, sequence))
    assert outcome.traffic == (1, 4)


def dropout(w, x):
    def step(state, batch):
        key, own = jax.random.split(state[0])
        kept = batch * jax.random.bernoulli(own, 0.5, batch.shape)
        return (key, state[1] + jax.grad(loss)(w, kept)), None

    return lax.scan(step, (jax.random.key(0), 0 * w), x.reshape(4, -1, 16))[0][1]


def scaled_by_trip(w, x):
    step = lambda total, pair: (total + pair[0] * jax.grad(loss)(w, pair[1]), None)  # noqa: E731
    return lax.scan(step, 0 * w, (jnp.arange(4.0), x.reshape(4, -1, 16)))[0]


def with_each_loss(w, x):
    step = lambda total, batch: (total + jax.grad(loss)(w, batch), loss(w, batch))  # noqa: E731
    total, losses = lax.scan(step, 0 * w, x.reshape(4, -1, 16))
    return total + losses[1]


def four_of(loss):
    return functools.partial(accumulate, loss=loss, trips=4)


ROWS_THAT_STAY_TOGETHER = {
    "batch_statistics": four_of(lambda w, x: loss(w, x - x.mean(0))),
    "masked_mean": four_of(lambda w, x: jnp.where(x > 0, x @ w, 0).sum() / (x > 0).sum()),
    "position": four_of(lambda w, x: loss(w, x * jnp.arange(24.0)[:, None])),
    "dropout": dropout,
    "scaled_by_trip": scaled_by_trip,
    "with_each_loss": with_each_loss,
}


@pytest.mark.parametrize("name", ROWS_THAT_STAY_TOGETHER)
def test_other_microbatches_keep_their_rows(name):
    outcome = check(ROWS_THAT_STAY_TOGETHER[name], LINE, (W, WHOLE), (X, ROWS), out=WHOLE)
    assert "all-gather" not in outcome.ours.kinds
    assert "f32[3,16]" in outcome.compiled.as_text()


def test_a_constraint_on_the_microbatches_costs_nothing():
    def fun(w, x):
        batches = lax.with_sharding_constraint(
            x.reshape(4, -1, 16), NamedSharding(LINE, P(None, "d"))
        )
        return lax.scan(lambda g, batch: (g + jax.grad(loss)(w, batch), None), 0 * w, batches)[0]

    assert check(fun, LINE, (W, WHOLE), (X, ROWS), out=WHOLE).traffic == (1, W.nbytes)


def first_then_the_rest(w, x):
    grad = lambda i: jax.grad(loss)(w, lax.dynamic_slice_in_dim(x, 24 * i, 24))  # noqa: E731
    return lax.fori_loop(1, 4, lambda i, total: total + grad(i), grad(0))


def running_mean(w, x):
    step = lambda i, mean: mean + (jax.grad(loss)(w, x.reshape(4, -1, 16)[i]) - mean) / (i + 1)  # noqa: E731
    return lax.fori_loop(0, 4, step, jnp.zeros_like(w))


def unrolled(w, x):
    step = lambda total, batch: (total + jax.grad(loss)(w, batch), None)  # noqa: E731
    return lax.scan(step, 0 * w, x.reshape(4, -1, 16), unroll=2)[0]


def descent(w, x):
    return lax.scan(lambda w, batch: (w - jax.grad(loss)(w, batch), None), w, x.reshape(4, -1, 16))[
        0
    ]


@pytest.mark.parametrize(
    ("fun", "sums"), [(first_then_the_rest, 2), (running_mean, 1), (unrolled, 1), (descent, 4)]
)
def test_other_loops_over_microbatches_split_them_too(fun, sums):
    outcome = check(fun, LINE, (W, ROWS), (X, ROWS), out=ROWS)
    assert outcome.ours.kinds["all-reduce"] + outcome.ours.kinds["reduce-scatter"] == sums
    assert "f32[3,16]" in outcome.compiled.as_text()


@pytest.mark.parametrize("cut", [lambda x: x.reshape(4, -1, 16), lambda x: jnp.split(x, 4)])
def test_a_python_loop_moves_its_microbatches_together(cut):
    grad = jax.grad(lambda w, batch: loss(w[1], jnp.tanh(batch @ w[0])))

    def fun(first, second, x):
        return jax.tree.map(lambda *parts: sum(parts), *(grad((first, second), b) for b in cut(x)))

    x = np.tile(X, (4, 1))
    outcome = check(fun, LINE, (W, ROWS), (W.T, ROWS), (x, ROWS), out=(ROWS, ROWS))
    assert outcome.traffic == (5, 4 * W.nbytes + 2 * x.nbytes // 8)


def test_a_checkpointed_scan_is_dealt_in_its_backward_pass_too():
    def chunked(w, x):
        add = jax.checkpoint(lambda total, batch: (total + loss(w, batch), None))
        return lax.scan(add, 0.0, x.reshape(3, -1, 16))[0]

    outcome = check(jax.grad(chunked, (0, 1)), LINE, (W, WHOLE), (X, ROWS), out=(WHOLE, ROWS))
    assert outcome.traffic == (1, W.nbytes)


def test_fused_layers_that_are_fully_sharded_move_each_weight_once():
    def layer(h, w):
        gate, up = jnp.split(h @ w[0], 2, -1)
        return h + (jnp.tanh(gate) * up) @ w[1], None

    def fun(up, down, x):
        grad = jax.grad(lambda w, batch: jnp.tanh(lax.scan(layer, batch, w)[0]).mean())
        add = lambda g, batch: (jax.tree.map(jnp.add, g, grad((up, down), batch)), None)  # noqa: E731
        return lax.scan(add, (jnp.zeros_like(up), jnp.zeros_like(down)), x.reshape(3, -1, 16))[0]

    up, down, inner = sample((2, 16, 32)) - 1, sample((2, 16, 16)) - 1, P(None, "d")
    x = np.tile(X, (8, 1))
    outcome = check(fun, LINE, (up, inner), (down, inner), (x, ROWS), out=(inner, inner))
    assert outcome.ours.kinds == {"all-gather": 2, "reduce-scatter": 1}


def test_the_exact_pipeline_leaves_microbatches_alone():
    outcome = check(accumulate, LINE, (W, WHOLE), (X, ROWS), out=WHOLE, pipeline="exact")
    assert outcome.traffic == (outcome.stock.messages, outcome.stock.bytes)


def test_weights_are_gathered_once_and_gradients_scattered_together():
    def fun(first, second, x):
        grad = jax.grad(lambda w, batch: loss(w[1], jnp.tanh(batch @ w[0])))
        step = lambda g, batch: (jax.tree.map(jnp.add, g, grad((first, second), batch)), None)  # noqa: E731
        total = lax.scan(step, (0 * first, 0 * second), x.reshape(3, -1, 16))[0]
        return first - total[0], second - total[1]

    columns = P(None, "d")
    outcome = check(fun, LINE, (W, ROWS), (W.T, columns), (X, ROWS), out=(ROWS, columns))
    assert outcome.ours.kinds == {"all-gather": 2, "reduce-scatter": 1}
    assert outcome.ours.bytes == 2 * W.nbytes + 2 * W.nbytes // 8


def test_both_passes_of_a_gradient_outside_the_loop_share_one_gather():
    def fun(w, x):
        each = lambda batch: loss(w, jnp.tanh(batch @ w))  # noqa: E731
        return lax.map(each, x.reshape(3, -1, 16)).mean()

    outcome = check(jax.grad(fun), LINE, (W, ROWS), (X, ROWS), out=ROWS)
    assert outcome.ours.kinds == {"all-gather": 1, "reduce-scatter": 1}


def test_inference_in_microbatches_only_gathers_the_weights():
    fun = lambda w, x: lax.map(lambda batch: batch @ w, x.reshape(3, -1, 16)).reshape(x.shape)  # noqa: E731
    assert check(fun, LINE, (W, ROWS), (X, ROWS), out=ROWS).traffic == (1, W.nbytes)


def test_fully_sharded_and_tensor_parallel():
    outcome = check(accumulate, GRID, (W, P("d", "t")), (X, ROWS), out=P("d", "t"))
    assert outcome.traffic == (2, W.nbytes // 2 + W.nbytes // 8)


def test_weights_that_are_sharded_within_each_replica():
    outcome = check(accumulate, GRID, (W, P("t")), (X, P(("d", "t"))), out=P("t"))
    assert outcome.ours.kinds == {"all-gather": 1, "reduce-scatter": 1, "all-reduce": 1}
    assert outcome.ours.bytes == 2 * W.nbytes


def test_mixed_precision():
    fun = functools.partial(accumulate, loss=mixed)
    assert check(fun, LINE, (W, WHOLE), (X, ROWS), tolerance=1e-2).traffic == (1, W.nbytes)


def test_whole_weights_must_fit_the_limit_on_memory():
    def deep(ws, x):
        grad = jax.grad(lambda ws, h: functools.reduce(lambda h, w: jnp.tanh(h @ w), ws, h).sum())
        step = lambda g, batch: (jax.tree.map(jnp.add, g, grad(ws, batch)), None)  # noqa: E731
        return lax.scan(step, jax.tree.map(jnp.zeros_like, ws), x)[0]

    def rewritten(rows):
        w = jax.ShapeDtypeStruct((512, 512), "float32", sharding=NamedSharding(LINE, ROWS))
        x = jax.ShapeDtypeStruct(
            (4, rows, 512), "float32", sharding=NamedSharding(LINE, P(None, "d"))
        )
        return sw.transform(jax.jit(deep).lower([w] * 16, x).as_text(), platform="cuda")

    gathered, parts = "<@mesh, [{}, {}]> : tensor<512x512xf32>", "tensor<8x512x512xf32>"
    assert gathered in (text := rewritten(1 << 14)) and parts in text
    assert gathered not in (text := rewritten(256)) and parts not in text


def test_a_stack_that_is_sharded_by_layer_is_never_whole(monkeypatch):
    def layers(h, stack):
        return lax.scan(lambda h, w: (jnp.tanh(h @ w), None), h, stack)[0]

    monkeypatch.setenv("SHARDWRIGHT_AUDIT", "1")
    stack = (sample((16, 64, 64)) - 1) / 4
    outcome = check(layers, LINE, (sample((16, 64)), ROWS), (stack, ROWS))
    assert outcome.traffic == (16, stack.nbytes)
    assert outcome.compiled.memory_analysis().temp_size_in_bytes < stack.nbytes // 4


def test_activations_follow_the_batch():
    def layers(x, w):
        return functools.reduce(lambda h, _: h + jnp.tanh(h @ w), range(3), x @ w)

    outcome = check(layers, LINE, (X, ROWS), (W, ROWS), out=P(None, "d"))
    assert outcome.traffic == (2, W.nbytes + X.nbytes // 8)
    assert outcome.stock.bytes > 3 * X.nbytes


@pytest.mark.slow
def test_a_gpt_trains_to_the_losses_of_stock_within_its_allowance():
    model = deep_gpt.Gpt(layers=2, scanned=True, width=16, vocabulary=16, batch=32, length=8)
    quick = {"compiler_options": {"xla_backend_optimization_level": 0}}
    stock, ours = (
        deep_gpt.train(model, functools.partial(jit, **quick), LINE, 3) for jit in (jax.jit, sw.jit)
    )
    assert deep_gpt.faults(model, stock, ours) == []
    assert ours.losses[-1] < ours.losses[0]


def pipeline(w, micro):
    def tick(state, x):
        state = jnp.roll(state, 1, 0).at[0].set(x)
        state = jax.vmap(lambda w, h: jnp.tanh(h @ w))(w, state)
        return state, state[-1]

    fed = jnp.pad(micro, [(0, len(w) - 1), (0, 0), (0, 0)])
    return lax.scan(tick, jnp.zeros((len(w), *micro.shape[1:])), fed)[1][len(w) - 1 :]


@pytest.mark.parametrize(("mesh", "micro", "share"), [(LINE, WHOLE, 1), (GRID, P(None, "t"), 2)])
def test_a_pipeline_sends_one_permute_a_tick(mesh, micro, share):
    x = X.reshape(6, 16, 16).copy()
    x[0, 0, 0], x[1, 1] = np.nan, -0.0
    outcome = check(pipeline, mesh, (sample((8, 16, 16)) - 1, ROWS), (x, micro), out=micro)
    assert outcome.ours.kinds == {"collective-permute": 13, "all-reduce": 1}
    assert outcome.ours.bytes == (13 + 6) * x[0].nbytes // share


def test_a_pipeline_with_data_parallel_stages_reduces_its_gradient_once():
    def mean_square(w, micro):
        def tick(t, carry):
            state = jnp.concatenate([micro[t][None], carry[0][:-1]])
            state = jax.vmap(lambda w, h: jnp.tanh(h @ w))(w, state)
            # The first ticks are out of bounds, and so store nothing.
            return state, carry[1].at[jnp.where(t < 3, 99, t - 3)].set(state[-1])

        outputs = lax.fori_loop(0, 9, tick, (jnp.zeros((4, 4, 16)), micro))[1]
        return (outputs**2).mean()

    w, micro = sample((4, 16, 16)) - 1, X[:24].reshape(6, 4, 16)
    outcome = check(jax.grad(mean_square), GRID, (w, ROWS), (micro, P(None, "t")), out=ROWS)
    assert outcome.ours.kinds == {"collective-permute": 18, "all-reduce": 2}


@pytest.mark.slow
def test_the_flax_example_trains_as_stock_does(monkeypatch, capsys):
    for library in ("flax", "optax"):
        pytest.importorskip(library)
    main = runpy.run_path(str(ROOT / "examples" / "train.py"))["main"]
    monkeypatch.setattr(sys, "argv", ["train.py", "--layers", "0", "--steps", "2"])
    jax.config.update("jax_disable_most_optimizations", True)
    try:
        main()
    finally:
        jax.config.update("jax_disable_most_optimizations", False)
    first, second = (
        list(map(float, row.split())) for row in capsys.readouterr().out.splitlines()[-2:]
    )
    assert second[1] < first[1]
    assert [first[2], second[2]] == pytest.approx([first[1], second[1]], abs=2e-5)

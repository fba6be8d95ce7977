"""The preset "finite": banded matrices and window attention."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import shardwright as sw
from support.programs import check, mesh_of, sample

LINE, GRID = mesh_of(d=8), mesh_of(x=2, y=4)
ROWS, BOTH = P("d"), P("x", "y")
T, ROW = 128, 2 * 4 * 4
QKV = [(sample((T, 2, 4), seed=seed) - 1, ROWS) for seed in range(3)]


def finite(fun, mesh, *args, out=None):
    return check(fun, mesh, *args, out=out, pipeline="finite", tolerance=1e-5, quick=True)


def near(length, back=3, ahead=0):
    gap = jnp.arange(length)[:, None] - jnp.arange(length)
    return (gap <= back) & (gap >= -ahead)


def attend(q, k, v, masked=lambda s: jnp.where(near(s.shape[-1]), s, -1e30)):
    weights = jax.nn.softmax(masked(jnp.einsum("qhd,khd->hqk", q, k)))
    return jnp.einsum("hqk,khd->qhd", weights, v)


def upsample(u):
    return jax.image.resize(u, (2 * u.shape[0], 2 * u.shape[1]), "linear")


def test_an_image_gets_both_halos_before_it_grows():
    outcome = finite(upsample, GRID, (sample((32, 64)), BOTH), out=BOTH)
    assert outcome.traffic == (3, 4 * 2 * (16 + 18))


@pytest.mark.parametrize(("machine", "barriers"), [("cpu", 1), ("h100", 0)])
def test_cpus_store_an_image_between_its_two_halos(machine, barriers):
    u = jax.device_put(sample((64, 32)), NamedSharding(GRID, BOTH))
    text = sw.transform(jax.jit(upsample).lower(u).as_text(), "finite", machine=machine)
    assert text.count("optimization_barrier") == barriers


def test_the_default_keeps_the_nan_that_a_zero_weight_spreads():
    u = sample((32, 64))
    u[3, 3] = np.inf
    assert np.isnan(upsample(u)[-1, -1])
    check(upsample, GRID, (u, BOTH), out=BOTH, tolerance=1e-5, quick=True)


def test_a_constant_band_is_found_and_its_values_are_used():
    for scale in (1, 3):
        matrix = scale * np.triu(np.tril(sample((T, T)), 2), -1)
        outcome = finite(lambda x, m=matrix: m @ x, LINE, (sample((T, 4)), ROWS), out=ROWS)
        assert outcome.traffic == (2, 3 * 4 * 4)


@pytest.mark.parametrize(
    ("attention", "traffic"),
    [
        (lambda *a: attend(*a, lambda s: s + jnp.where(near(T, 2, 1), 0, -np.inf)), (2, 6 * ROW)),
        (lambda *a: jax.nn.dot_product_attention(*a, local_window_size=(3, 2)), (2, 10 * ROW)),
    ],
)
def test_window_attention_sends_a_halo_of_keys_and_values(attention, traffic):
    assert finite(attention, LINE, *QKV, out=ROWS).traffic == traffic


def test_a_mask_that_the_data_switches_on_may_empty_a_row():
    def masked(s):
        keep = jnp.floor(s[:, :1] / 100)  # -1 or 0
        return jnp.where(near(T), s + keep * 1e30, -1e30)

    assert "all-gather" in finite(lambda *a: attend(*a, masked), LINE, *QKV).ours.kinds


def test_the_gradient_sends_the_halo_back():
    gradient = jax.grad(lambda *a: (attend(*a) ** 2).sum(), (0, 1, 2))
    assert finite(gradient, LINE, *QKV, out=(ROWS,) * 3).traffic == (2, 2 * 6 * ROW)


def test_a_scan_over_checkpointed_layers_keeps_its_band():
    def layer(x, _):
        return jax.nn.dot_product_attention(x, 2 * x, -x, local_window_size=(3, 0)), None

    gradient = jax.grad(lambda x: jax.lax.scan(jax.checkpoint(layer), x, length=2)[0].sum())
    assert set(finite(gradient, LINE, QKV[0], out=ROWS).ours.kinds) == {"collective-permute"}


def test_an_uneven_sequence_ignores_its_padding():
    def loss(*qkv):
        return (attend(*(x[:123] for x in qkv)) ** 2).sum()

    outcome = finite(jax.grad(loss, 1), LINE, *QKV, out=ROWS)
    assert set(outcome.ours.kinds) == {"collective-permute"}


def test_a_row_that_may_be_masked_throughout_is_left_alone():
    """Its softmax is the mean over the whole sequence."""

    def fun(q, k, v, is_real):
        return attend(q, k, v, lambda s: jnp.where(near(T) & is_real, s, -1e30))

    finite(fun, LINE, *QKV, (np.arange(T) < 100, P()), out=ROWS)


def test_memory_grows_with_the_band():
    def temporary(length):
        x = jax.ShapeDtypeStruct((length, 1, 4), "float32", sharding=NamedSharding(LINE, ROWS))
        compiled = sw.jit(attend, pipeline="finite").lower(x, x, x).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert temporary(32768) < 4.5 * temporary(8192) < 8192**2 // 4


def test_explain_says_what_finite_would_save():
    x = jax.ShapeDtypeStruct((T, 1, 4), "float32", sharding=NamedSharding(LINE, ROWS))
    text = str(sw.explain(sw.jit(attend), x, x, x))
    assert 'with pipeline="finite" it would do 6.7 times less arithmetic' in text
    assert "fetch 3 positions from other devices, in place of 112" in text


def test_finite_yields_to_a_function_that_did_not_ask_for_it():
    u = sample((32, 64))
    u[3, 3] = np.inf
    fun = sw.jit(lambda u: sw.jit(upsample)(u) + 1, pipeline="finite")
    assert np.isnan(fun(jax.device_put(u, NamedSharding(GRID, BOTH)))[-1, -1])

"""Counts and decisions that differ from the CPU's. `python3 dev.py accelerators` runs these."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

import shardwright as sw
from support.forms import stream_d2q9
from support.programs import mesh_of

pytestmark = pytest.mark.parametrize("target", ["tpu:v5e:2x4", "gpu:h100:8"])


@pytest.fixture(autouse=True)
def audited(monkeypatch):
    monkeypatch.delenv("SHARDWRIGHT_AUDIT", raising=False)


def array(shape, *spec):
    sharding = NamedSharding(mesh_of(d=8), PartitionSpec(*spec))
    return jax.ShapeDtypeStruct(shape, "float32", sharding=sharding)


def test_a_sum_in_every_trip_is_counted_and_deferred(target):
    def means(x):
        return lax.scan(lambda h, _: (jnp.tanh(h), h.mean(0)), x, None, length=64)

    x = array((64, 256), "d")
    jitted = jax.jit(means, out_shardings=(x.sharding, array(()).sharding))
    comparison = sw.compare(jitted, x, target=target)
    assert (comparison.stock.messages, comparison.rewritten.messages) == (64, 1)


def test_a_stack_of_layers_is_not_gathered_in_every_trip(target):
    def layers(h, stack):
        return lax.scan(lambda h, w: (jnp.tanh(h * w), None), h, stack)[0]

    h, stack = array((64, 64)), array((32, 64, 64), "d")
    comparison = sw.compare(jax.jit(layers, out_shardings=h.sharding), h, stack, target=target)
    assert comparison.stock.kinds["all-gather"] == 32
    assert comparison.rewritten.bytes <= 4 * 32 * 64 * 64


def test_a_shift_that_is_wanted_whole_gathers_its_argument_first(target):
    tiles = NamedSharding(mesh_of(x=4, y=2), PartitionSpec("x", "y"))
    x = jax.ShapeDtypeStruct((64, 256), "float32", sharding=tiles)
    whole = tiles.update(spec=PartitionSpec(None, "y"))
    jitted = jax.jit(lambda x: x[(jnp.arange(64) + 3) % 64], out_shardings=whole)
    rewritten = sw.compare(jitted, x, target=target).rewritten
    assert (dict(rewritten.kinds), rewritten.bytes) == ({"all-gather": 1}, 4 * 64 * 128)


def test_a_map_over_windows_sends_only_its_halo(target):
    def maxima(x):
        return lax.map(lambda i: lax.dynamic_slice_in_dim(x, i, 3).max(0), jnp.arange(len(x)))

    x = array((512, 128), "d")
    comparison = sw.compare(jax.jit(maxima, out_shardings=x.sharding), x, target=target)
    assert comparison.rewritten.bytes <= 4 * 2 * 128


def test_fields_that_stream_after_a_product_send_only_halos(target):
    tiles = NamedSharding(mesh_of(x=2, y=4), PartitionSpec("x", "y"))
    f = jax.ShapeDtypeStruct((8192, 8192, 9), "float32", sharding=tiles)
    jitted = jax.jit(lambda f: stream_d2q9(f @ jnp.tri(9)), out_shardings=tiles)
    assert sw.compare(jitted, f, target=target).rewritten.bytes <= 4 * 6 * (4098 + 2050)


def guided(x):
    first, second = jnp.split(jnp.tanh(jnp.concatenate([x, 2 * x]) @ jnp.tri(512)), 2)
    return first - second


@pytest.mark.parametrize(
    ("program", "most_bytes"),
    [
        (lambda x: x[200:216, 96:112], 4 * 16 * 16),
        (lambda x: jnp.cumsum(x[::-1], 0)[::-1], 4 * 8 * 512),
        (lambda x: x.at[1:-1].set(jnp.cumsum(x[2:] - x[:-2], 1)), 4 * 2 * 512),
        (guided, 0),
    ],
    ids=["box", "tail sums", "sums in a stencil", "joined batches"],
)
def test_rows_stay_where_they_are(program, most_bytes, target):
    x = array((512, 512), "d")
    comparison = sw.compare(jax.jit(program, out_shardings=x.sharding), x, target=target)
    assert comparison.rewritten.bytes <= most_bytes < comparison.stock.bytes // 8

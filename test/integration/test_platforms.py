"""Exports for accelerators, and for several platforms at once."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from jax.sharding import NamedSharding, PartitionSpec

import shardwright as sw
from support.programs import mesh_of


@pytest.fixture(autouse=True)
def audited(monkeypatch):
    monkeypatch.delenv("SHARDWRIGHT_AUDIT", raising=False)


def placed(shape, *spec):
    values = np.random.default_rng(0).integers(-3, 4, shape).astype("float32")
    return jax.device_put(values, NamedSharding(mesh_of(d=8), PartitionSpec(*spec)))


def exported(function, platforms, out, *arguments):
    jitted = jax.jit(function, out_shardings=NamedSharding(mesh_of(d=8), PartitionSpec(*out)))
    return sw.transform(export.export(jitted, platforms=platforms)(*arguments))


def layers(h, stack):
    return lax.scan(lambda h, w: (jnp.tanh(h * w), None), h, stack)[0]


def accumulate(xs):
    scale = lax.platform_dependent(cpu=lambda: 2.0, default=lambda: 3.0)
    return scale * lax.scan(lambda g, x: (g + x.T @ x, None), jnp.zeros((16, 16)), xs)[0]


@pytest.mark.parametrize("platforms", [("cpu", "tpu"), ("cuda", "tpu", "cpu")])
def test_each_platform_keeps_its_rewrites_and_its_branches(platforms):
    xs = placed((8, 32, 16), None, "d")
    result = exported(accumulate, platforms, (), xs)
    call = jax.jit(export.deserialize(result.serialize()).call)
    np.testing.assert_array_equal(call(xs), jax.jit(accumulate)(xs))
    assert sw.explain(call.lower(xs).compile()).messages == 1
    assert result.mlir_module().count("sdy.manual_computation") == len(platforms)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_gather_that_only_cpus_hoist_leaves_the_loop(platform):
    result = exported(layers, [platform], (), placed((64, 64)), placed((32, 64, 64), "d"))
    assert "manual_computation" in result.mlir_module()


@pytest.mark.parametrize(("machine", "is_kept"), [(None, True), ("h100", False)])
def test_an_export_keeps_a_small_convolution_unless_it_names_its_gpu(machine, is_kept):
    def blur(u):
        return lax.conv(jnp.pad(u, 1, "wrap")[None, None], jnp.ones((1, 1, 3, 3)), (1, 1), "VALID")

    original = export.export(jax.jit(blur), platforms=["cuda"])(placed((64, 64), "d"))
    text = sw.transform(original, machine=machine).mlir_module()
    assert "manual_computation" in text
    assert ("stablehlo.convolution" in text) == is_kept


@pytest.mark.parametrize("function", [jnp.linalg.inv, lambda a: jnp.linalg.qr(a)[0]])
def test_a_map_of_factorisations_is_regrouped_for_tpus(function):
    u = placed((64, 8, 8), "d")
    result = exported(lambda u: lax.map(function, u, batch_size=12), ["tpu"], ["d"], u)
    assert "tensor<5x12x8x8xf32>" not in result.mlir_module()

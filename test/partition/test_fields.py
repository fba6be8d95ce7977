"""Grids with several fields in each cell, which products mix and stencils shift one by one."""

import re

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

from support.forms import GRID, emitted, smooth, stream_d2q9
from support.programs import check, mesh_of, sample

MESH = mesh_of(x=2, y=4)
MATRIX = np.linspace(-0.2, 0.2, 81, dtype="float32").reshape(9, 9)


def results_of(name, text):
    return re.findall(rf"stablehlo\.{name}\b.*tensor<([\dx]+)xf32>\n", text)


def streamed(f, axis=-1):
    fields = enumerate(jnp.unstack(f, axis=axis))
    return jnp.stack([jnp.roll(u, (k // 3 - 1, k % 3 - 1), (0, 1)) for k, u in fields], axis)


def collide_and_stream(f):
    return streamed(f - jnp.tanh(f @ MATRIX) @ MATRIX.T)


def stream_and_collide(f):
    f = streamed(f)
    return f - jnp.tanh(f @ MATRIX) @ MATRIX.T


def normalize_between(f):
    """The halo of `f` is as large as that of `g`, from which a device could compute it."""
    g = f @ MATRIX
    g = (g / jnp.sqrt(jnp.mean(g * g))) @ MATRIX
    return smooth(g)


WITH_PRODUCTS = [collide_and_stream, stream_and_collide, normalize_between]


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
@pytest.mark.parametrize("step", WITH_PRODUCTS)
def test_each_product_is_one_kernel_on_the_block(step, platform):
    text = emitted(step, platform, (4096, 8192, 9), mesh=MESH)
    assert results_of("dot_general", text) == ["2048x2048x9"] * 2


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_the_corners_of_a_joint_halo_do_not_cost_it_its_plan(platform):
    text = emitted(stream_d2q9, platform, (8192, 8192, 9), mesh=MESH)
    assert results_of("collective_permute", text) == ["12288", "12292", "12292"]


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("step", WITH_PRODUCTS)
def test_products_between_shifts_keep_their_values(step):
    outcome = check(step, MESH, (sample((24, 64, 9)), GRID), out=GRID, tolerance=1e-5)
    assert outcome.ours.kinds["collective-permute"] == 3


def residual_block(x):
    def layer(y):
        weights, names = MATRIX * np.ones((3, 3, 1, 1), "float32") / 9, ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(y[None], weights, (1, 1), "SAME", None, None, names)[0]

    y = smooth(x)
    return y + layer(jnp.tanh(layer(y)))


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_a_convolution_of_several_channels_is_one_kernel(platform):
    text = emitted(residual_block, platform, (4096, 8192, 9), mesh=MESH)
    assert len(results_of("convolution", text)) == 2


@pytest.mark.usefixtures("either_form")
def test_convolutions_between_shifts_keep_their_values():
    outcome = check(residual_block, MESH, (sample((24, 64, 9)), GRID), out=GRID, tolerance=1e-5)
    assert outcome.ours.kinds == {"collective-permute": 9}


def test_a_cpu_joins_interleaved_fields_and_peels_separate_ones():
    interleaved = emitted(streamed, "cpu", (512, 1024, 9), mesh=MESH)
    assert "256x256x9" in results_of("concatenate", interleaved)
    assert "256x256x9" not in results_of("dynamic_update_slice", interleaved)
    spec = P(None, "x", "y")
    separate = emitted(lambda f: streamed(f, 0), "cpu", (9, 512, 1024), spec, given=spec, mesh=MESH)
    assert "9x256x256" in results_of("dynamic_update_slice", separate)


@pytest.mark.parametrize(("function", "stored"), [(jnp.tanh, 1), (jnp.square, 0)])
def test_a_cpu_stores_a_function_that_it_would_compute_inside_a_join(function, stored):
    text = emitted(lambda u: smooth(function(u)), "cpu", (64, 128, 8), mesh=MESH)
    assert len(results_of("optimization_barrier", text)) == stored

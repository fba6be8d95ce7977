"""Running a JAX function unsharded, sharded as it is, and rewritten."""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding

import shardwright as sw
from support.census import census


def mesh_of(**axes):
    """An Auto mesh over the first devices, as in `mesh_of(x=2, y=4)`."""
    return jax.make_mesh(tuple(axes.values()), tuple(axes), axis_types=(AxisType.Auto,) * len(axes))


def sample(shape, dtype="float32", seed=0):
    """Floats in [0.5, 1.5), integers in [0, 100), or booleans."""
    rng, dtype = np.random.default_rng(seed), jnp.dtype(dtype)
    if dtype.kind in "biu":
        return np.asarray(rng.integers(0, 2 if dtype.kind == "b" else 100, shape)).astype(dtype)
    values = rng.random(shape) + 0.5
    return np.asarray(values + 1j * rng.random(shape) if dtype.kind == "c" else values).astype(
        dtype
    )


def assert_same(got, want, tolerance=0.0):
    """Bit for bit, or within `tolerance` of the largest value where floats were computed."""
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        a, b = np.asarray(a), np.asarray(b)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if tolerance and jnp.issubdtype(b.dtype, jnp.inexact):
            a, b = a.astype(np.complex128), b.astype(np.complex128)
            scale = np.abs(b[np.isfinite(b)]).max(initial=0)
            np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * scale)
        elif a.tobytes() != b.tobytes():
            np.testing.assert_array_equal(a, b)
            raise AssertionError("equal values, but different bits")


@dataclass
class Outcome:
    """`ours` and `stock` are censuses. Stock is compiled only when asked for."""

    compiled: object
    compile_stock: object

    @functools.cached_property
    def ours(self):
        return census(self.compiled.as_text())

    @functools.cached_property
    def stock(self):
        return census(self.compile_stock().as_text())

    @property
    def traffic(self):
        return self.ours.messages, self.ours.bytes


def check(fun, mesh, *args, out=None, pipeline="default", tolerance=0.0, quick=False):
    """Assert that `fun` rewritten agrees with `fun` unsharded. `args` are (array, spec) pairs.

    `quick` does not optimise machine code, which leaves the collectives as they are.
    """
    effort = {"xla_backend_optimization_level": 0} if quick else None
    inputs = [jax.device_put(array, NamedSharding(mesh, spec)) for array, spec in args]
    options = {"compiler_options": effort}
    if out is not None:
        options["out_shardings"] = jax.tree.map(lambda spec: NamedSharding(mesh, spec), out)
    compiled = sw.jit(fun, pipeline=pipeline, **options).lower(*inputs).compile()
    want = jax.jit(fun, compiler_options=effort)(*(array for array, _ in args))
    assert_same(compiled(*inputs), want, tolerance)
    return Outcome(compiled, lambda: jax.jit(fun, **options).lower(*inputs).compile())


FOLDED = """
sdy.mesh @mesh = <["x"=4, "y"=2]>
func.func public @main(%x: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {"y"}]>})
    -> tensor<8x8xf32> {
  %negated = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"x"}, {"y"}]>]
      out_shardings=[<@mesh, [{"x"}, {"y"}]>] manual_axes={"x", "y"} (%block: tensor<2x4xf32>) {
    %each = stablehlo.negate %block : tensor<2x4xf32>
    sdy.return %each : tensor<2x4xf32>
  } : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %zeros = stablehlo.broadcast_in_dim %zero, dims = [] : (tensor<f32>) -> tensor<8x8xf32>
  %idle = stablehlo.add %zeros, %negated
      {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"y"}, {"x"}]>]>} : tensor<8x8xf32>
  %twice = stablehlo.add %idle, %idle : tensor<8x8xf32>
  return %twice : tensor<8x8xf32>
}"""
"""An idle sum that states another sharding than the region before it. It gives `-2 * x`."""

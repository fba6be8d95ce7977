"""The main job, through each way in: a heat equation that exchanges only its halo."""

import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export
from jax.sharding import NamedSharding, PartitionSpec

import shardwright as sw
from shardwright.integration.hooks import compile_observed
from support.census import census
from support.observe import heat, python
from support.programs import assert_same, mesh_of, sample

HALO = "3 / 96"
"""Messages and bytes for the blocks of `grid`: edges of eight floats, one swap along x."""


def traffic(fun, *args):
    return str(census(fun.lower(*args).compile().as_text()))


def test_at_full_size():
    sharding = NamedSharding(mesh_of(x=2, y=4), PartitionSpec("x", "y"))
    u = jax.ShapeDtypeStruct((2048, 2048), jnp.float32, sharding=sharding)
    assert traffic(sw.jit(heat, donate_argnums=0), u) == "3 / 10,240"
    assert census(jax.jit(heat).lower(u).compile().as_text()).bytes > 10_000_000


def test_enable(grid):
    step = jax.jit(lambda u: heat(u))
    try:
        sw.enable()
        assert traffic(step, grid) == HALO
        assert_same(step(grid), heat(jnp.asarray(np.asarray(grid))), 1e-6)
    finally:
        sw.disable()
    assert traffic(step, grid) != HALO


def test_an_eager_backward_pass(grid, given_to_xla):
    _, backward = jax.vjp(sw.jit(lambda u: heat(u)), grid)
    given_to_xla.clear()
    result = backward(grid)
    assert any("collective_permute" in text for text in given_to_xla)
    whole = np.asarray(grid)
    assert_same(result, jax.vjp(jax.jit(heat), whole)[1](whole), 1e-6)


def test_a_transformed_export_runs_without_shardwright(grid, tmp_path):
    exported = export.export(jax.jit(heat, out_shardings=grid.sharding))(grid)
    (tmp_path / "heat.bin").write_bytes(sw.transform(exported).serialize(vjp_order=1))
    np.save(tmp_path / "u.npy", grid)
    code = """
import sys
sys.modules["shardwright"] = None
import jax, numpy as np
exported = jax.export.deserialize(bytearray(open("heat.bin", "rb").read()))
mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 4)), ("x", "y"))
u = jax.device_put(np.load("u.npy"), jax.NamedSharding(mesh, jax.P("x", "y")))
step = jax.jit(exported.call).lower(u).compile()
np.save("result.npy", [step(u), jax.jit(jax.grad(lambda u: exported.call(u).sum()))(u)])
print(step.as_text())
"""
    assert str(census(python("-c", code, cwd=tmp_path, XLA_FLAGS=None).stdout)) == HALO
    whole = np.asarray(grid)
    want = jax.jit(lambda u: jnp.stack([heat(u), jax.grad(lambda u: heat(u).sum())(u)]))(whole)
    assert_same(np.load(tmp_path / "result.npy"), want, 1e-6)


def test_a_symbolic_export_is_rewritten_once_its_shapes_are_known(grid):
    shape = export.symbolic_shape("8*a, 8*b")
    u = jax.ShapeDtypeStruct(shape, grid.dtype, sharding=grid.sharding)
    symbolic = export.export(jax.jit(heat, out_shardings=grid.sharding))(u)
    assert sw.transform(symbolic).mlir_module_serialized == symbolic.mlir_module_serialized

    static = sw.transform(export.export(jax.jit(symbolic.call))(grid))
    for step in (sw.jit(symbolic.call), jax.jit(static.call)):
        assert traffic(step, grid) == HALO
        assert_same(step(grid), jax.jit(heat)(np.asarray(grid)), 1e-6)


def test_the_persistent_cache_keeps_stock_and_rewritten_apart(grid, persistent_cache, given_to_xla):
    seen = [traffic(jit(lambda u: heat(u)), grid) for jit in (jax.jit, sw.jit) * 2]
    assert seen[1] == seen[3] == HALO != seen[0] == seen[2]
    assert len(given_to_xla) == 2


def test_compiling_from_several_threads(grid):
    together = threading.Barrier(4)
    shared = sw.jit(lambda u: heat(u))

    def work(shift):
        together.wait()
        return shared(grid), sw.jit(lambda u: jnp.roll(u, shift, 1))(grid)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(1, 5)))
    whole = np.asarray(grid)
    want = [(jax.jit(heat)(whole), np.roll(whole, shift, 1)) for shift in range(1, 5)]
    assert_same(results, want, 1e-6)


class TestIndexTables:
    """JAX 0.12.1 hides constants over 1 kB from the module."""

    @pytest.fixture
    def u(self):
        sharding = NamedSharding(mesh_of(x=4), PartitionSpec("x"))
        return jax.device_put(sample((512, 2)), sharding)

    def test_they_are_seen(self, u):
        inner = np.arange(1, 511)
        for rows in (inner + 1, jnp.asarray(inner - 1)):
            f = sw.jit(lambda u, rows=rows: u.at[inner].set(u[rows]), out_shardings=u.sharding)
            want = np.array(u)
            want[inner] = want[rows]
            assert traffic(f, u) == "1 / 8"
            assert_same(f(u), want)

    def test_one_that_does_not_help_is_left_as_it_was(self, u):
        offsets = np.arange(512)[:, None] ** 2
        lowered = sw.jit(lambda u: u + offsets).lower(u)
        given = str(compile_observed(lowered).module)
        assert given.splitlines()[1:] == lowered.as_text().splitlines()[1:]

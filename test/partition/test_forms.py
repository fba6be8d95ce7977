"""The code that each kind of machine gets, executed on CPU devices."""

import math
import re

import jax.numpy as jnp
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

from shardwright.ir.mlir import JAXLIB_RELEASE
from shardwright.passes.partition.emit import emitter
from support.forms import GRID, emitted, emitting, smooth
from support.programs import check, mesh_of, sample


def steps(first, last):
    """The step reads the loop's own counter, so that a lost or repeated step shows."""
    return lambda u: lax.fori_loop(first, last, lambda i, v: smooth(v) + i, u)


@pytest.mark.parametrize(("form", "trips"), [("gpu", 1), ("gpu", 2), ("gpu", 5), ("tpu", 4)])
def test_two_steps_a_trip_make_as_many_steps(form, trips):
    with emitting(form):
        outcome = check(
            steps(3, 3 + trips),
            mesh_of(x=4, y=2),
            (sample((32, 48)), GRID),
            out=GRID,
            tolerance=1e-5,
        )
    assert outcome.ours.messages == 3 * trips


@pytest.mark.parametrize(("platform", "copies"), [("cpu", 1), ("cuda", 2), ("tpu", 2)])
def test_accelerators_double_buffer_a_counted_loop(platform, copies):
    assert emitted(steps(0, 8), platform).count("collective_permute") == 3 * copies


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_a_gpu_joins_a_halo_for_each_shift_and_masks_only_strips(mode):
    def box_sum(u):
        padded = jnp.pad(u, 1, mode)
        return sum(padded[i : i + 32, j : j + 48] for i in range(3) for j in range(3))

    with emitting("gpu"):
        outcome = check(
            box_sum, mesh_of(x=4, y=2), (sample((32, 48)), GRID), out=GRID, tolerance=1e-5
        )
    assert outcome.ours.messages == 3


def test_a_tpu_computes_the_interior_on_the_whole_block():
    interiors = "tensor<2046x4094xf32>", f"tensor<{2046 * 4096}xf32>"
    assert any(each in emitted(smooth, "cuda") for each in interiors)
    assert not any(each in emitted(smooth, "tpu") for each in interiors)


@pytest.mark.parametrize(("form", "writes"), [("gpu", 4), ("cpu", 6)])
def test_a_gpu_joins_the_parts_of_a_stack_and_writes_only_its_boundaries(form, writes):
    def stream(u):
        return jnp.stack([jnp.roll(u, by, (0, 1)) for by in ((1, -1), (0, 0), (-1, 1))])

    u, out = sample((512, 256)), P(None, *GRID)
    u[::128, ::64], u[127::128, 63::64] = jnp.nan, -0.0
    with emitting(form):
        check(stream, mesh_of(x=4, y=2), (u, GRID), out=out)
        assert emitted(stream, "cpu", u.shape, out).count("dynamic_update_slice") == writes


def test_a_tpu_pads_a_narrow_block():
    assert "dynamic_update_slice" in emitted(smooth, "tpu", (65536, 2048))
    assert "dynamic_update_slice" not in emitted(smooth, "tpu", (65536, 1024))


def near(u, *offsets):
    return sum((k + 2) * jnp.roll(u, each, (-2, -1)) for k, each in enumerate(offsets))


def cross(u):
    return near(u, (1, 0), (-1, 0), (0, 1), (0, -1))


ON_WHOLE_ROWS = {
    "cross": cross,
    "box": lambda u: near(u, (1, 1), (-1, -1), (1, -1), (0, 0)),
    "first corner": lambda u: near(u, (1, 2), (-1, 0)),
    "last corner": lambda u: near(u, (1, 0), (-2, -1)),
    "one side": lambda u: near(u, (0, 0), (0, -1), (0, -2)),
    "two stages": lambda u: cross(jnp.maximum(cross(u), u)),
    "computed first": lambda u: cross(u * u),
    "walls": lambda u: u.at[..., 1:-1, 1:-1].add(u[..., 2:, 1:-1] - u[..., 1:-1, :-2]),
}


@pytest.mark.parametrize("name", ON_WHOLE_ROWS)
@pytest.mark.parametrize("batch", [(), (3,)])
def test_an_interior_on_whole_rows_takes_nothing_from_the_next_row(name, batch, monkeypatch):
    """Small integers add exactly, and each NaN or infinity lies at the end of a block's row."""
    u = sample((*batch, 80, 44), "int32").astype("float32")
    u[..., 5::20, 21], u[..., 9::20, 22], u[..., 14::20, 0] = jnp.nan, jnp.inf, -jnp.inf
    made, on_whole_rows = [], emitter.on_whole_rows
    monkeypatch.setattr(
        emitter, "on_whole_rows", lambda *given: made.append(on_whole_rows(*given)) or made[-1]
    )
    spec = P(*[None] * len(batch), *GRID)
    with emitting("peeled"):
        check(ON_WHOLE_ROWS[name], mesh_of(x=4, y=2), (u, spec), out=spec, tolerance=1e-9)
    assert any(made)


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_rows_are_merged_only_where_a_stencil_reads_nothing_else(platform):
    merged = f"tensor<{2046 * 4096}xf32>"
    assert merged in emitted(smooth, platform)
    assert merged not in emitted(lambda u: smooth(u) * jnp.arange(8192.0), platform)


def chained(function, *offsets, count=3):
    def run(u):
        for _ in range(count):
            u = function(near(u, *offsets) / 16)
        return u

    return run


STORED_STEPS = {
    "cross": ((1, 0), (-1, 0), (0, 1), (0, -1)),
    "box": ((1, 1), (-1, -1), (1, -1), (0, 0)),
    "upwind": ((0, 0), (1, 0), (0, -1)),
    "downwind": ((0, 0), (-1, 0), (0, 1)),
}


def stored_shapes(text):
    found = re.findall(r"optimization_barrier .* tensor<([\dx]+)xf32>", text)
    return [tuple(map(int, dims.split("x"))) for dims in found]


@pytest.mark.parametrize("name", STORED_STEPS)
@pytest.mark.parametrize("width", [1024, 1018])
def test_a_cpu_stores_costly_steps_in_rows(name, width):
    step = chained(jnp.tanh, *STORED_STEPS[name])
    stored = stored_shapes(emitted(step, "cpu", (4096, width)))
    interiors = [dims for dims in stored if math.prod(dims) > 1000 * 500]
    assert len(interiors) == 2 and all(len(dims) == 2 and min(dims) >= 32 for dims in interiors)
    assert not stored_shapes(emitted(step, "cuda", (4096, width)))


def test_a_cheap_step_is_computed_again():
    assert not stored_shapes(emitted(lambda u: smooth(smooth(u)), "cpu"))


@pytest.mark.parametrize("name", STORED_STEPS)
def test_stored_steps_give_the_same_values(name):
    u = sample((528, 266))
    u[5::132, 132], u[131::132, 7], u[14::132, 0] = jnp.nan, jnp.inf, -jnp.inf
    step = chained(jnp.tanh, *STORED_STEPS[name])
    assert stored_shapes(emitted(step, "cpu", u.shape))
    outcome = check(step, mesh_of(x=4, y=2), (u, GRID), out=GRID, tolerance=1e-5, quick=True)
    assert outcome.ours.messages <= 3


REDUCED = {
    "energy": lambda u: (u, (cross(u) ** 2).sum()),
    "residual": lambda u: (v := cross(u), jnp.abs(v - u).max()),
    "normalised": lambda u: ((v := cross(u)) / jnp.abs(v).max(), v.min()),
    "next step": lambda u: (cross(v := cross(u)), (v * v).sum()),
}


@pytest.mark.parametrize("name", REDUCED)
@pytest.mark.parametrize("special", [0.0, jnp.nan])
def test_a_reduced_stencil_is_finished_first(name, special):
    u = sample((528, 266), "int32").astype("float32") % 2
    u[131, 132] = special
    outcome = check(
        REDUCED[name], mesh_of(x=4, y=2), (u, GRID), out=(GRID, P()), tolerance=1e-5, quick=True
    )
    assert outcome.ours.messages < outcome.stock.messages
    text = emitted(REDUCED[name], "cpu", u.shape, (GRID, P()))
    reductions = re.findall(r"stablehlo.reduce\(.*", text)
    assert reductions and all("(tensor<132x133xf32>" in each for each in reductions)


def with_latitude(u):
    return smooth(u) * jnp.sin(jnp.linspace(0, 1, u.shape[1]))


SLOW_WHEN_FUSED = {
    "broadcast": (with_latitude, (511,)),
    "padded rows": (lambda u: smooth(u) * jnp.arange(1026.0) + jnp.exp(u), (254, 511)),
    "coarsened": (lambda u: smooth(u).reshape(512, 2, 1026).sum(1), (126, 2, 511)),
}


@pytest.mark.parametrize("name", SLOW_WHEN_FUSED)
def test_a_cpu_stores_what_is_slow_when_fused(name):
    step, stored = SLOW_WHEN_FUSED[name]
    u = sample((1024, 1026))
    assert stored in stored_shapes(emitted(step, "cpu", u.shape))
    check(step, mesh_of(x=4, y=2), (u, GRID), out=GRID, tolerance=1e-5, quick=True)


def test_the_steps_in_a_trip_of_a_loop_are_stored():
    step = chained(jnp.tanh, *STORED_STEPS["cross"], count=2)
    looped = emitted(lambda u: lax.fori_loop(0, 3, lambda _, v: step(v), u), "cpu", (4096, 1024))
    assert max(map(math.prod, stored_shapes(looped))) > 1000 * 500


def test_no_block_is_copied_to_send_the_edge_of_a_flux():
    def step(u, k):
        for axis in (0, 1):
            flux = k * (jnp.roll(u, -1, axis) - u) * jnp.roll(k, -1, axis)
            u += flux - jnp.roll(flux, 1, axis)
        return u

    u = sample((1024, 512))
    outcome = check(step, mesh_of(x=4, y=2), (u, GRID), (u, GRID), out=GRID, tolerance=1e-5)
    if JAXLIB_RELEASE < (0, 11):
        pytest.skip("the values are right, but this jaxlib fuses across barriers")
    assert not re.findall(r"f32\[256,256\]\S* copy\(", outcome.compiled.as_text())


@pytest.mark.parametrize("mode", ["reflect", "symmetric"])
@pytest.mark.parametrize("devices", [2, 8])
def test_a_mirrored_pad_stores_nothing_longer_than_a_block(mode, devices):
    def wide(u):
        padded = jnp.pad(u, ((3, 3), (0, 0)), mode)
        return padded[:-6] + padded[6:] + padded[1:-5]

    u = sample((16 * devices, 5), "int32")
    outcome = check(wide, mesh_of(x=devices), (u, P("x")), out=P("x"))
    assert max(map(int, re.findall(r"s32\[(\d+),5\]", outcome.compiled.as_text()))) <= 16 + 6
    assert outcome.ours.bytes <= 2 * 3 * 5 * 4

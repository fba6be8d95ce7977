"""What XLA's partitioner would crash on or get wrong is right, once the program is rewritten."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import shardwright as sw
from shardwright.ir.mlir import JAXLIB_RELEASE
from support.census import most_updates_in_a_kernel
from support.execute import Executable
from support.observe import heat
from support.passes import legalized
from support.programs import FOLDED, assert_same, mesh_of, sample


@pytest.mark.parametrize(
    ("axes", "old", "given", "new", "wanted"),
    [
        ({"x": 5}, (1, 10, 5), P(None, "x"), (2, 25), P("x")),
        ({"x": 2}, (12, 2, 2), P("x"), (3, 16), P("x")),
        ({"x": 2}, (1, 1, 12, 1), P(None, None, "x"), (3, 4), P("x")),
        ({"x": 2, "y": 2}, (12, 2, 2), P("x"), (3, 16), P("y")),
        ({"x": 2, "y": 4}, (4, 12, 2, 2), P("y", "x"), (4, 3, 16), P("y", "x")),
    ],
)
def test_a_reshape_to_fewer_dimensions_that_splits_one_unevenly(axes, old, given, new, wanted):
    mesh = mesh_of(**axes)

    def both(x, u):
        split = lax.with_sharding_constraint(x.reshape(new), NamedSharding(mesh, wanted))
        return (2 * split).sum(0), heat(u)

    x, u = sample(old, "int32"), sample((40, 8))
    placed = jax.device_put((x, u), (NamedSharding(mesh, given), NamedSharding(mesh, P("x"))))
    assert sw.explain(sw.jit(both), *placed).dropped is None
    assert_same(sw.jit(both)(*placed), (jnp.sum(2 * x.reshape(new), 0), heat(jnp.asarray(u))), 1e-6)


def pooled(x):
    return lax.reduce_window(x, 0.0, lax.add, [3, 3], [1, 1], [(1, 0), (2, 0)], [2, 1], [2, 2])


def padded(x):
    return lax.pad(x, 7.0, [(1, 2, 1), (9, 0, 0)])


def convolved(x):
    kernel, edges = jnp.arange(6.0).reshape(1, 1, 2, 3), [(1, 0), (2, 0)]
    return lax.conv_general_dilated(x[None, None], kernel, [1, 1], edges, [2, 1], [2, 2])[0, 0]


@pytest.mark.parametrize("given", [P(), P("y"), P("y", "x")])
@pytest.mark.parametrize("dilate", [pooled, padded, convolved])
def test_holes_in_an_operand_that_xla_takes_whole(dilate, given):
    mesh, x = mesh_of(x=4, y=2), sample((12, 5), "int32").astype("float32")

    def sharded(x):
        x = lax.with_sharding_constraint(x, NamedSharding(mesh, given))
        return lax.with_sharding_constraint(dilate(x), NamedSharding(mesh, P("y", "x")))

    whole = NamedSharding(mesh, P())
    text = jax.jit(sharded, in_shardings=whole, out_shardings=whole).lower(x).as_text()
    assert_same(compiled(text)(x), [dilate(x)])


def test_an_idle_operation_that_states_a_sharding_after_a_manual_region():
    x = sample((8, 8))
    assert_same(compiled(FOLDED)(x), [-2 * x])


def compiled(text):
    return Executable(legalized(text, None), quick=True)


@pytest.mark.parametrize(
    ("image", "kernel", "result"),
    [
        (P(None, None, "z"), P("y"), P(None, "y", "z")),
        (P(None, None, "z"), P(None, "z"), P()),
        (P("y", None, "z"), P("y", "z"), P(None, "y", "z")),
        (P(None, "y", "z"), P("y"), P("y", None, "z")),
        (P(None, "y", "z"), P("z", "y"), P(None, None, "z")),
    ],
)
def test_a_sharded_kernel_spreads_no_nan_past_its_window(image, kernel, result):
    mesh = mesh_of(y=2, z=2)
    x, weights = sample((12, 4, 12)), sample((4, 4, 3))
    x[range(12), 0, range(12)] = jnp.nan

    def convolve(x, weights):
        return lax.conv(x, weights, [1], "SAME")

    *given, wanted = (NamedSharding(mesh, spec) for spec in (image, kernel, result))
    text = jax.jit(convolve, in_shardings=given, out_shardings=wanted).lower(x, weights).as_text()
    assert_same(compiled(text)(x, weights), [convolve(x, weights)], 1e-6)


@pytest.mark.parametrize(("window", "stride"), [(2, 1), (3, 1), (4, 2), (5, 2), (6, 3)])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_the_gradient_of_a_max_pooling_whose_windows_overlap(window, stride, padding):
    def pooled(x):
        return lax.reduce_window(x, -jnp.inf, lax.max, [window, 2], [stride, 2], padding).sum()

    x, grid, slope = (
        sample((48, 8)),
        NamedSharding(mesh_of(x=4, y=2), P("x", "y")),
        jax.grad(pooled),
    )
    text = jax.jit(slope, in_shardings=grid).lower(x).as_text()
    assert_same(compiled(text)(x), [slope(x)])
    assert_same(sw.jit(slope, in_shardings=grid)(x), slope(x))


@pytest.mark.parametrize("given", [P("x", "y"), P("x"), P(None, "y")])
@pytest.mark.parametrize("low", [2, 5])
def test_a_pad_that_puts_a_short_operand_across_two_blocks(given, low):
    mesh, x, widths = mesh_of(x=2, y=4), sample((2, 4), "int32"), [(low, 22 - low), (0, 0)]
    specs = {"in_shardings": given, "out_shardings": P(("y", "x"))}
    shardings = {side: NamedSharding(mesh, spec) for side, spec in specs.items()}
    text = jax.jit(lambda x: lax.pad(x, 0, [(*each, 0) for each in widths]), **shardings).lower(x)
    assert_same(compiled(text.as_text())(x), [jnp.pad(x, widths)])


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("given", [P("x"), P("x", "y"), P()])
def test_an_update_out_of_bounds_in_a_dimension_that_its_result_splits(given, rows):
    mesh, x, far = mesh_of(x=2, y=4), sample((8, 8), "int32"), jnp.int32(99)

    def updated(x, column):
        return lax.dynamic_update_slice(x, jnp.full((rows, 1), -1), [jnp.int32(1), column])

    def sharded(x, column):
        return lax.with_sharding_constraint(updated(x, column), NamedSharding(mesh, P("x", "y")))

    text = jax.jit(sharded, in_shardings=(NamedSharding(mesh, given), None)).lower(x, far).as_text()
    assert_same(compiled(text)(x, far), [updated(x, far)])


@pytest.mark.parametrize(
    ("groups", "shapes", "specs"),
    [
        ({"feature_group_count": 4}, [(8, 16, 16), (16, 4, 1)], [P("y", "x"), P("x"), P("y", "x")]),
        ({"feature_group_count": 6}, [(4, 24, 8), (12, 4, 1)], [P("x", "y"), P("x"), P("x", "y")]),
        ({"batch_group_count": 8}, [(8, 2, 16), (8, 2, 1)], [P(None, "x", "y"), P(), P("y")]),
    ],
)
def test_a_grouped_convolution_that_is_left_to_xla(groups, shapes, specs):
    mesh, (x, weights) = mesh_of(x=2, y=2), map(sample, shapes)
    *given, wanted = (NamedSharding(mesh, spec) for spec in specs)

    def convolve(x, weights):
        return lax.conv_general_dilated(x, weights, [1], "VALID", **groups)

    def sharded(x, weights):
        return lax.with_sharding_constraint(convolve(x, weights), wanted)

    whole = NamedSharding(mesh, P())
    text = jax.jit(sharded, in_shardings=given, out_shardings=whole).lower(x, weights).as_text()
    assert_same(compiled(text)(x, weights), [convolve(x, weights)], 1e-6)


@pytest.mark.skipif(JAXLIB_RELEASE < (0, 11), reason="it fuses across barriers, but compiles fast")
@pytest.mark.parametrize("dtype", ["float8_e3m4", "float8_e5m2"])
def test_a_chain_of_float8_updates_is_not_fused(dtype):
    def both(x, rows, starts, u):
        for i in range(5):
            x = lax.dynamic_update_slice(x, rows[i : i + 1], (starts[i], 0))
        return x, heat(u)

    split = NamedSharding(mesh_of(x=4), P("x"))
    x, rows, u = sample((16, 8)).astype(dtype), sample((5, 8)).astype(dtype), sample((40, 8))
    starts = jnp.array([3, 15, 4, 0, 3])
    placed = jax.device_put(x, split), rows, starts, jax.device_put(u, split)
    compiled = sw.jit(both).lower(*placed).compile()
    assert most_updates_in_a_kernel(compiled) == 1
    assert_same(compiled(*placed), jax.jit(both)(x, rows, starts, u), 1e-6)

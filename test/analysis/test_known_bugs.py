"""Each bug in the table shows in plain JAX on just the releases that the table lists."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from shardwright.ir.mlir import JAXLIB_RELEASE
from shardwright.rewrite.registry import registry
from shardwright.xla.dry_compile import AbortedError, RejectedError, dry_compile
from shardwright.xla.known_bugs import KNOWN_BUGS
from shardwright.xla.miscompilations import has_twin_names
from support.census import most_updates_in_a_kernel
from support.execute import Executable
from support.programs import FOLDED, mesh_of, sample


def on(mesh, *spec):
    return NamedSharding(mesh, P(*spec))


def fails(error, f, shape, given, wanted=None):
    x = jax.ShapeDtypeStruct(shape, "float32", sharding=given)
    text = jax.jit(f, out_shardings=wanted).lower(x).as_text()
    try:
        dry_compile(text.encode(), given.mesh.size)
    except error:
        return True
    return False


def zero_signs():
    x = jax.device_put(np.full((8, 4), -0.0, "float32"), on(mesh_of(x=4), "x"))
    return not np.signbit(jax.jit(lambda x, i: x[i])(x, np.array([1, 6]))).all()


def overwritten_source():
    x = np.arange(64, dtype="float32").reshape(4, 16)
    got = jax.jit(lambda x: x.at[:, 1:].set(2 * x[:, :-1])[:, None], donate_argnums=0)(jnp.array(x))
    return not np.array_equal(got[:, 0, 1:], 2 * x[:, :-1])


def depends_on_sharding(f, rows):
    x = np.ones((rows, 2), "int32")
    split = jax.jit(lambda x: f(lax.with_sharding_constraint(x, on(mesh_of(x=4), "x"))))
    return not np.array_equal(jax.jit(f)(x), split(x))


def lone_element():
    return depends_on_sharding(lambda x: lax.reduce(x, jnp.int32(50), lax.max, [0]), 1)


def window_padding():
    window = (2, 1), (1, 1), ((1, 1), (0, 0))
    return depends_on_sharding(lambda x: lax.reduce_window(x, jnp.int32(10), lax.add, *window), 16)


def saturated_int8():
    x = np.full((64, 64, 64), 100, "int8")
    return not np.array_equal(jax.jit(lambda x: (x + x).max(2))(x), (x + x).max(2))


def chained_float8_updates():
    def f(x, rows):
        for i in range(4):
            x = lax.dynamic_update_slice(x, rows[i : i + 1], (i, 0))
        return x

    x = jax.device_put(np.ones((16, 8), jnp.float8_e4m3fn), on(mesh_of(x=4), "x"))
    return most_updates_in_a_kernel(jax.jit(f).lower(x, np.ones((4, 8), x.dtype)).compile()) == 4


def twin_names():
    run = Executable("""func.func @main(%x: tensor<8xf32>, %y: tensor<8xf32>) -> tensor<8xf32> {
      %a = stablehlo.add %x, %y : tensor<8xf32> loc("twin_name")
      %b = stablehlo.subtract %x, %y : tensor<8xf32> loc("twin-name")
      %c = stablehlo.reverse %a, dims = [0] : tensor<8xf32>
      %d = stablehlo.reverse %b, dims = [0] : tensor<8xf32>
      %e = stablehlo.multiply %a, %d : tensor<8xf32>
      %f = stablehlo.subtract %b, %c : tensor<8xf32>
      %g = stablehlo.add %e, %f : tensor<8xf32>
      return %g : tensor<8xf32>
    }""")
    x, y = np.arange(8, dtype="float32"), np.ones(8, "float32")
    a, b = x + y, x - y
    assert has_twin_names(run.as_text())
    assert not has_twin_names(run.as_text().replace("twin-name", "other-name"))
    return not np.array_equal(run(x, y)[0], a * b[::-1] + b - a[::-1])


def unclamped_update():
    x = jax.device_put(np.zeros(8, "float32"), on(mesh_of(x=4), "x"))
    return not jax.jit(lambda x, i: lax.dynamic_update_slice(x, jnp.ones(1), [i]))(x, 11).any()


def branch_shardings():
    mesh = mesh_of(x=2, y=2)
    first, second = (
        jax.shard_map(jnp.sin, mesh=mesh, in_specs=P(axis), out_specs=P(axis)) for axis in "xy"
    )
    return fails(RejectedError, lambda x: lax.cond(x[0] > 0, first, second, x), (8,), on(mesh, "x"))


def trimming_pad():
    rows = on(mesh_of(x=4), "x")
    return fails(AbortedError, lambda x: lax.pad(x, 3.0, [(-1, 2, 1)]), (48,), rows, rows)


def mixed_radix_reshard():
    mesh = mesh_of(x=3, z=2)
    return fails(AbortedError, jnp.sin, (6, 5, 6), on(mesh, "z", None, "x"), on(mesh, ("x", "z")))


def transposed_fft():
    mesh = mesh_of(x=2, y=2)
    x = jax.device_put(np.ones((4, 8), "complex64"), on(mesh, None, "x"))
    try:
        jax.jit(lambda x: jnp.fft.fft(2 * x), out_shardings=on(mesh))(x).block_until_ready()
    except jax.errors.JaxRuntimeError:
        return True
    return False


def reshard_cache():
    mesh = mesh_of(x=2, y=4)
    given, wanted = on(mesh, ("x", "y")), on(mesh, None, "x")

    def rolled(x):
        head = lax.with_sharding_constraint(x[:31], wanted)
        return lax.with_sharding_constraint(x, wanted) + jnp.concatenate([x[31:], head])

    return fails(RejectedError, rolled, (32, 8), given, wanted)


def outreaching_window():
    mesh = mesh_of(x=3)

    def convolved(x):
        result = lax.conv_general_dilated(x[..., :6], x, (1,), [(1, 1)], lhs_dilation=(2,))
        return lax.with_sharding_constraint(result, on(mesh, None, None, "x")).sum(0)

    return fails(RejectedError, convolved, (2, 2, 12), on(mesh))


def dilated_windows():
    mesh, x = mesh_of(x=2), np.arange(1, 7, dtype="float32")

    def spread(x):
        return lax.reduce_window(x, 0.0, lax.add, [1], [1], [(2, 1)], [2])

    got = jax.jit(spread, in_shardings=on(mesh), out_shardings=on(mesh, "x"))(x)
    return not np.array_equal(got, spread(x))


def overlapping_windows():
    slope = jax.grad(lambda x: lax.reduce_window(x, -np.inf, lax.max, [2], [1], "VALID").sum())
    x = np.arange(12, dtype="float32")
    return not np.array_equal(jax.jit(slope, in_shardings=on(mesh_of(x=2), "x"))(x), slope(x))


def straddling_pad():
    rows, x = on(mesh_of(x=8), "x"), np.ones((2, 8), "int32")

    def padded(x):
        return jnp.pad(lax.with_sharding_constraint(x, rows), [(2, 20), (0, 0)])

    return int(jax.jit(padded, out_shardings=rows)(x).sum()) != x.sum()


def is_wrong(f, mesh, result, *operands):
    """Each operand is a shape and a spec. The specs need not divide the shapes."""

    def sharded(*arrays):
        specs = (on(mesh, *spec) for _, spec in operands)
        placed = map(lax.with_sharding_constraint, arrays, specs)
        return lax.with_sharding_constraint(f(*placed), on(mesh, *result))

    arrays = [sample(shape) for shape, _ in operands]
    return not np.allclose(jax.jit(sharded, out_shardings=on(mesh))(*arrays), f(*arrays))


def early_window():
    def pooled(x):
        return lax.reduce_window(x, 0.0, lax.add, [3], [2], [(1, 0)])

    return is_wrong(pooled, mesh_of(x=4), P("x"), ((3,), P("x")))


def crossed_product():
    left, right = ((12, 8), P(("y", "x"), "z")), ((8, 4), P("z", ("x", "y")))
    return is_wrong(jnp.matmul, mesh_of(x=2, y=2, z=2), P(("x", "y"), "z"), left, right)


def padded_kernel():
    mesh, x, kernel = mesh_of(x=2), np.ones((1, 2, 12), "float32"), np.ones((2, 2, 3), "float32")
    x[..., 4] = np.nan

    def convolved(x, kernel):
        return lax.conv(x, kernel, [1], "SAME")

    got = jax.jit(convolved, in_shardings=(on(mesh, None, None, "x"), on(mesh, "x")))(x, kernel)
    return not np.array_equal(got, convolved(x, kernel), equal_nan=True)


def split_groups():
    def convolved(x, kernel):
        return lax.conv_general_dilated(x, kernel, [1], "VALID", feature_group_count=8)

    image, kernel = ((5, 16, 15), P(None, "x")), ((32, 2, 1), P("x"))
    return is_wrong(convolved, mesh_of(x=4), P(None, "x"), image, kernel)


def crossed_gather():
    mesh, columns = mesh_of(x=2, y=2, z=2), np.arange(16) // 4
    given, wanted = on(mesh, None, None, "z"), on(mesh, "x", "y")
    return fails(RejectedError, lambda x: x[:, columns], (64, 4, 12), given, wanted)


def needless_stride():
    mesh = mesh_of(x=4)

    def sliced(x):
        return lax.with_sharding_constraint(lax.slice(x, (3, 0), (4, 2), (3, 1)), on(mesh, "x"))

    return fails(RejectedError, lambda x: sliced(x).sum(1), (4, 2), on(mesh, "x"), on(mesh))


def shrinking_reshape():
    rows = on(mesh_of(x=2), "x")

    def reshaped(x):
        return lax.with_sharding_constraint(jnp.sin(x.reshape(3, 16)), rows).sum()

    return any(fails(AbortedError, reshaped, (12, 2, 2), rows) for _ in range(5))


def partitioner_on_sub_axes():
    call = custom_partitioning(lambda x: jnp.sin(x))
    call.def_partition(
        lambda mesh, _, result: (mesh, jnp.sin, result.sharding, (result.sharding,)),
        sharding_rule="i j -> i j",
    )
    x = jax.device_put(np.ones(8, "float32"), on(mesh_of(x=4), "x"))
    try:
        jax.jit(lambda x: call(x.reshape(2, 4)).ravel())(x)
    except jax.errors.JaxRuntimeError:
        return True
    return False


def folded_sharding():
    try:
        dry_compile(FOLDED.encode(), 8)
    except RejectedError:
        return True
    return False


def uneven_result():
    rows = on(mesh_of(x=8), "x")
    x = jax.device_put(np.ones(40, "float32"), rows)
    try:
        jax.jit(lambda x: lax.with_sharding_constraint(jnp.pad(x, 2), rows))(x)
    except (ValueError, AssertionError):
        return True
    return False


def uneven_argument():
    rows = on(mesh_of(x=8), "x")
    x = jax.device_put(np.ones(40, "float32"), rows)
    try:
        jax.jit(lambda x, y: x + lax.with_sharding_constraint(y, rows).sum())(x, np.ones(12))
    except (ValueError, AssertionError):
        return True
    return False


@pytest.mark.parametrize("bug", KNOWN_BUGS, ids=lambda bug: bug.name)
def test_the_table_says_which_releases_have_it(bug):
    assert bug.rewrite is None or bug.rewrite in {*registry().passes, *registry().patterns}
    assert globals()[bug.name]() == (JAXLIB_RELEASE in bug.releases)

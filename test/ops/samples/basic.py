"""Samples of moves, windows, reductions, products and indexing."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ops.samples.arrays import CUBE, GRID, N, floats, index, ints


def convolve(groups=1, **options):
    return lambda x, k: lax.conv_general_dilated(
        x, k, dimension_numbers=("NWC", "WIO", "NWC"), feature_group_count=groups, **options
    )


def pool_gradient(window, strides, padding):
    def gradient(x):
        x = jnp.round(4 * x)  # with ties
        pooled, back = jax.vjp(
            lambda x: lax.reduce_window(x, -jnp.inf, lax.max, window, strides, padding), x
        )
        return back(pooled + 1)

    return gradient


def window(x, t, size=3):
    return lax.dynamic_slice_in_dim(x, t % 12 - 1, size, allow_negative_indices=False)


def written(x, y, t):
    return lax.dynamic_update_slice_in_dim(x, y, t % 12 - 1, 0, allow_negative_indices=False)


def modified(x, t):
    t = t % 12 - 1
    old = lax.dynamic_slice_in_dim(x, t, 3, allow_negative_indices=False)
    return lax.dynamic_update_slice_in_dim(x, old * old, t, 0, allow_negative_indices=False)


def spread(i):
    """Indices in and just out of bounds."""
    return i % 14 - 2


def triangular(a):
    return jnp.tril(a) + 9 * jnp.eye(a.shape[-1])


SAMPLES = {
    "Elementwise": [
        (lambda x, y: x - y, GRID, GRID),
        (lambda x, y: x * y, GRID, GRID),
        (lambda x, y: lax.select(x > 1, x, y), GRID, GRID),
    ],
    "Bitcast": [(lambda x: lax.bitcast_convert_type(x, jnp.int8), ints(N, 8))],
    "Constant": [(lambda _: np.arange(14, dtype="int32").reshape(2, 7), index)],
    "Iota": [(lambda x: lax.broadcasted_iota("int32", x.shape, 0), GRID)],
    "Constraint": [(lambda x: lax.with_sharding_constraint(x, jax.P()), GRID)],
    "Transpose": [(lambda x: x.transpose(1, 2, 0), CUBE)],
    "Broadcast": [(lambda x: lax.broadcast_in_dim(x, (len(x), 4, 8), (0, 2)), floats(N, 1))],
    "Slice": [(lambda x: lax.slice(x, (1, 0), x.shape, (2, 1)), GRID)],
    "Reverse": [(lambda x: lax.rev(x, (0,)), GRID)],
    "Pad": [(lambda x: lax.pad(x, 0.0, ((2, 1, 1), (0, 0, 0))), GRID)],
    "Concatenate": [(lambda x, y: lax.concatenate([x, y], 0), GRID, GRID)],
    "Reshape": [
        (lambda x: x.reshape(-1, 2, 4), GRID),
        (lambda x: x.reshape(-1), GRID),
        (lambda x: x.reshape(-1, 1, 8), GRID),
    ],
    "Barrier": [(lambda x, y: lax.optimization_barrier((x, y)), GRID, floats(8))],
    "Sort": [(lambda x, y: lax.sort((x % 5, y), 0), ints(N, 8), GRID)],
    "MatrixBatch": [
        (
            lambda a, b: lax.linalg.triangular_solve(triangular(a), b, lower=True, left_side=True),
            floats(N, 4, 4),
            floats(N, 4, 2),
        ),
    ],
    "LibraryCall": [(lambda a: lax.linalg.lu(triangular(a))[:2], floats(N, 4, 4))],
    "Dot": [(lambda x, y: jnp.einsum("bij,bik->bjk", x, y), CUBE, CUBE)],
    "Reduce": [
        (lambda x: lax.reduce(x, 0.0, lax.add, [0]), GRID),
        (lambda x: lax.reduce(x, 5, lax.add, [0]), ints(N, 8)),
        (lambda x: lax.reduce(x, -1, lax.bitwise_and, [0, 1]), ints(N, 8)),
        (lambda x: jnp.argmax(x % 5, 0), ints(N, 8)),
    ],
    "ReduceWindow": [
        (
            lambda x: lax.reduce_window(x, 1, lax.add, (3, 1), (1, 1), ((1, 1), (0, 0)), (2, 1)),
            ints(N, 8),
        ),
        (lambda x: lax.reduce_window(x, 1.0, lax.max, (3, 2), (2, 1), "SAME"), GRID),
        (lambda x: lax.cumsum(x, 0), GRID),
        (lambda x: lax.cummin(x, 0, reverse=True), ints(N, 8)),
    ],
    "SelectAndScatter": [
        (pool_gradient((2, 1), (2, 1), "VALID"), GRID),
        (pool_gradient((3, 2), (2, 1), "SAME"), GRID),
    ],
    "Convolution": [
        (convolve(window_strides=(2,), padding="SAME"), CUBE, floats(3, 8, 4)),
        (convolve(4, window_strides=(1,), padding="VALID"), floats(N, 4, 8), floats(3, 2, 8)),
        (
            lambda x, k: jax.grad(
                lambda k: convolve(4, window_strides=(1,), padding="VALID")(x, k).sum()
            )(k),
            floats(N, 4, 8),
            floats(3, 2, 8),
        ),
    ],
    "Fft": [
        (jnp.fft.rfft2, CUBE),
        (lambda x: jnp.fft.irfft2(lax.complex(x, x), (len(x), 7)), floats(N, 4)),
        (lambda x: jnp.fft.fft(lax.complex(x, x)), GRID),
    ],
    "TopK": [(lambda x: lax.top_k(x.reshape(4, -1) % 7, 2), ints(N, 16))],
    "Gather": [
        (lambda x, i: x.at[spread(i)].get(mode="clip"), GRID, ints(3)),
        (lambda x, i: x.at[spread(i), i % 8].get(mode="promise_in_bounds"), GRID, ints(3)),
        (lambda x, i: jax.vmap(lambda row, i: row[spread(i)])(x, i), GRID, ints(N)),
    ],
    "Scatter": [
        (lambda x, i, y: x.at[spread(i)].add(y), ints(N, 8), ints(3), ints(3, 8)),
        (lambda x, i: x.at[spread(i), i % 8].max(50), ints(N, 8), ints(3)),
        (lambda x, i: jax.vmap(lambda row, i: row.at[spread(i)].set(0))(x, i), GRID, ints(N)),
    ],
    "DynamicSlice": [
        (window, GRID, index),
        (lambda x: window(x, 3), GRID),
        (lambda x, t: window(x, t, len(x) - 1), GRID, index),
        (lambda x, t: jnp.roll(x, t, 0), GRID, index),
    ],
    "DynamicUpdate": [
        (written, GRID, floats(3, 8), index),
        (written, GRID, floats(1, 8), index),
        (lambda x, y: written(x, y, 3), GRID, floats(3, 8)),
        (modified, GRID, index),
    ],
}

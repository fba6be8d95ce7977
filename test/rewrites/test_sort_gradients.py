"""Gradients of a few places of a sorted row, which flow back to a few of its elements."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

from support.programs import check, mesh_of, sample

LINE, GRID = mesh_of(d=8), mesh_of(x=2, y=4)
N = 1 << 17


def tied(shape):
    return np.round(64 * sample(shape))


def gradient(read):
    return jax.grad(lambda x: (read(x) ** 2).sum())


def middle(x):
    """A median of the elements above 40, whose number is known only at run time."""
    row, below = jnp.sort(x, -1), (x <= 40).sum(-1, keepdims=True)
    places = (below + x.shape[-1] + step for step in (-1, 0))
    return sum(jnp.take_along_axis(row, place // 2, -1, mode="clip") for place in places)


READS = {
    "middle": middle,
    "window": lambda x: lax.dynamic_slice_in_dim(jnp.sort(x, -1), (x > 70).sum() // 4, 2, -1),
    "repeats": lambda x: jnp.take(jnp.sort(x, -1), N // 4 + jnp.arange(2) * (x.max() < 0), -1),
    "largest": lambda x: jnp.sort(x, -1, descending=True)[..., 1:4],
    "flipped": lambda x: jnp.sort(x, -1)[..., ::-1][..., :3],
}


@pytest.mark.parametrize("shape", [(N,), (2, N)])
@pytest.mark.parametrize("read", READS)
def test_the_gradient_of_a_few_places_moves_no_block(read, shape):
    spec = P(*[None] * (len(shape) - 1), "d")
    outcome = check(gradient(READS[read]), LINE, (tied(shape), spec), out=spec, quick=True)
    assert outcome.ours.bytes < 4 * N // 8 // 16


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32"])
def test_a_place_out_of_range_gets_no_gradient(dtype):
    def flowed(x, places, weights):
        back = jax.vjp(lambda x: jnp.take(jnp.sort(x), places, mode="fill", fill_value=0), x)[1]
        return back(weights)[0]

    places, weights = np.array([3, 64, 127, 63], dtype), np.arange(1, 5, dtype="float32")
    check(flowed, LINE, (tied((64,)), P("d")), (places, P()), (weights, P()), out=P("d"))


@pytest.mark.parametrize("read", [jnp.median, lambda x: jnp.quantile(x, jnp.array([0.1, 0.9]))])
@pytest.mark.parametrize(("shape", "spec"), [((N,), P(("x", "y"))), ((256, 256), P("x", "y"))])
def test_an_unstable_sort_gives_the_gradient_to_the_same_one_of_equal_elements(read, shape, spec):
    check(gradient(read), GRID, (tied(shape), spec), out=spec, quick=True)

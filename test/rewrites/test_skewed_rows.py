"""A few long rows that are shifted by way of their flattened form, as overlap-add does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy.signal import istft, stft
from jax.sharding import PartitionSpec as P

from support.programs import check, mesh_of, sample

GRID, LINE = mesh_of(x=2, y=4), mesh_of(d=8)
HALOS = {"collective-permute"}


def skewed(x, by=1, fill=0):
    """Row `i` moves `i * by` places to the right, and keeps its length."""
    rows, n = x.shape[:2]
    wide = lax.pad(x, jnp.array(fill, x.dtype), [(0, 0, 0), (0, n, 0)] + [(0, 0, 0)] * (x.ndim - 2))
    flat = wide.reshape(rows * 2 * n, *x.shape[2:])
    ends = [(0, -rows * by, 0)] + [(0, 0, 0)] * (x.ndim - 2)
    return lax.pad(flat, jnp.array(7, x.dtype), ends).reshape(rows, -1, *x.shape[2:])[:, :n]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "complex64"])
@pytest.mark.parametrize("by", [1, 3, -2])
def test_rows_are_shifted_with_one_halo(by, dtype):
    x = sample((4, 4096), dtype)
    outcome = check(lambda x: skewed(x, by, 5), LINE, (x, P(None, "d")), out=P(None, "d"))
    assert outcome.ours.kinds == {"collective-permute": 1}
    assert outcome.ours.bytes <= 8 * (1 + 2 + 3) * abs(by) < outcome.stock.bytes / 10


def test_dimensions_on_either_side_keep_their_axes():
    x, mesh = sample((4, 3, 512, 6)), mesh_of(a=2, b=2, c=2)
    spec = P("a", None, "b", "c")
    outcome = check(jax.vmap(skewed), mesh, (x, spec), out=spec)
    assert outcome.traffic == (1, 4 * 2 * (1 + 2) * 3)


def test_nans_and_negative_zeros_keep_their_bits():
    x = np.full((3, 512), -0.0, "float32")
    x[0, 63], x[1, 127], x[2, 127] = np.nan, np.inf, -np.nan
    outcome = check(lambda x: skewed(x, 1, -0.0), LINE, (x, P(None, "d")), out=P(None, "d"))
    assert set(outcome.ours.kinds) == HALOS


def test_a_sum_of_the_rows_meets_the_same_terms():
    def total(x):
        return jnp.pad(x, ((0, 0), (0, 512))).ravel()[:-6].reshape(3, -1).sum(0)[2:514]

    x = np.arange(1, 1537, dtype="float32").reshape(3, 512)
    x[0, 63], x[1, 127], x[2, 125] = np.nan, np.inf, 1e30
    assert set(check(total, LINE, (x, P(None, "d")), out=P("d")).ours.kinds) == HALOS


def filtered(x, width, hop):
    options = {"nperseg": width, "noverlap": width - hop}
    return istft(0.5 * stft(x, **options)[2], **options)[1][..., : x.shape[-1]]


@pytest.mark.parametrize(("width", "hop"), [(32, 16), (32, 8), (20, 8)])
@pytest.mark.parametrize("spec", [P(None, ("x", "y")), P("x", "y")])
def test_a_signal_is_filtered_without_a_gather(spec, width, hop):
    x = sample((2, 1 << 14))
    outcome = check(lambda x: filtered(x, width, hop), GRID, (x, spec), out=spec, tolerance=1e-5)
    assert set(outcome.ours.kinds) == HALOS
    assert outcome.ours.bytes < outcome.stock.bytes / 20


def test_the_gradient_of_an_inverse_transform_needs_only_halos():
    gradient = jax.grad(lambda z: (istft(z + 0j)[1] ** 2).sum())
    spec = P(None, "d")
    outcome = check(gradient, LINE, (sample((17, 1024)), spec), out=spec, tolerance=1e-4)
    assert set(outcome.ours.kinds) == HALOS
    assert outcome.ours.bytes < outcome.stock.bytes / 100

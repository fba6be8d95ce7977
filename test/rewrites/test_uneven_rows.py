"""Reshapes into rows that the mesh does not divide: a halo moves, and nothing is gathered."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

from support.programs import check, mesh_of, sample

GRID, LINE = mesh_of(x=2, y=4), mesh_of(d=8)
DAYS, HOURS, WIDTH = 365, 24, 16
ROW = 4 * WIDTH
HALO = 7 * (46 * HOURS - DAYS * HOURS // 8) * ROW
"""The last of the seven borders moves furthest."""


def year(dtype="float32"):
    return sample((DAYS * HOURS, WIDTH), dtype), P("d")


def by_day(x):
    return x.reshape(DAYS, HOURS, -1)


def anomalies(x):
    return (by_day(x) - by_day(x).max(1, keepdims=True)).reshape(x.shape)


def mirrored(x):
    return by_day(x)[:, ::-1].reshape(x.shape)


def in_a_loop(x):
    return lax.fori_loop(0, 3, lambda _, d: d - d.min(1, keepdims=True), by_day(x)).reshape(x.shape)


@pytest.mark.parametrize(
    "fun", [anomalies, mirrored, in_a_loop, lambda x: jnp.sort(by_day(x), 1).reshape(x.shape)]
)
def test_work_within_rows_needs_a_halo_there_and_one_back(fun):
    outcome = check(fun, LINE, year())
    assert outcome.traffic == (2, 2 * HALO)
    assert outcome.stock.bytes >= DAYS * HOURS * ROW


@pytest.mark.parametrize(("axis", "rows"), [(0, HOURS), (1, 368)])
def test_only_what_is_left_after_a_mean_is_shared(axis, rows):
    outcome = check(lambda x: by_day(x).mean(axis), LINE, year(), tolerance=1e-5)
    assert outcome.traffic == (2, HALO + rows * ROW)


@pytest.mark.parametrize("reduce", [jnp.max, jnp.prod, jnp.argmax])
def test_the_padding_takes_no_part_in_a_reduction(reduce):
    x = -np.ones((DAYS * HOURS, WIDTH), np.int32)
    outcome = check(lambda x: reduce(by_day(x), 0), LINE, (x, P("d")))
    assert outcome.ours.bytes < x.nbytes / 10


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64", "float8_e5m2"])
def test_every_bit_arrives(dtype):
    x, spec = year(dtype)
    x[:, :3] = [np.nan, -np.inf, -0.0]
    assert check(mirrored, LINE, (x, spec)).ours.bytes < x.nbytes / 10


def test_a_grid_is_pooled_along_two_axes():
    def pooled(u):
        return u.reshape(75, 4, 75, 4).max((1, 3)).min()

    outcome = check(pooled, GRID, (sample((300, 300)), P("x", "y")))
    assert outcome.ours.bytes < 4 * 300 * 3
    assert outcome.stock.bytes >= 4 * 300 * 300


def relative_attention(x):
    scores = x @ x.mT
    batch, n, _ = scores.shape
    shifted = jnp.pad(scores, ((0, 0), (0, 0), (1, 0))).reshape(batch, n + 1, n)[:, 1:]
    return jax.nn.softmax(shifted) @ x


@pytest.mark.parametrize(
    "fun", [relative_attention, jax.grad(lambda x: (relative_attention(x) ** 2).sum())]
)
def test_the_scores_of_relative_attention_stay_where_they_are(fun):
    outcome = check(fun, GRID, (sample((2, 256, 4)) / 4, P("x", "y")), tolerance=1e-4)
    assert outcome.ours.bytes < 4 * 256 * 256 / 8
    assert outcome.stock.bytes > 4 * 256 * 256


@pytest.mark.parametrize(
    ("fun", "pipeline"),
    [
        (lambda x: -by_day(x), "default"),
        (lambda x: x[:, 0].reshape(3, -1).max(1), "default"),
        (lambda x: by_day(x).max(0), "exact"),
    ],
    ids=["the rows are returned", "three short rows", "exact"],
)
def test_the_gather_stays(fun, pipeline):
    outcome = check(fun, LINE, year(), pipeline=pipeline)
    assert outcome.ours == outcome.stock

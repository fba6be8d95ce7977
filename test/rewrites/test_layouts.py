"""Runs of operations move to a dimension that they treat independently, and stay there."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy.fft import dctn, idctn
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import shardwright as sw
from shardwright.passes.partition.search.offers import Offers
from support.census import census
from support.execute import Executable
from support.programs import assert_same, check, mesh_of, sample

LINE, GRID, CUBE = mesh_of(d=8), mesh_of(x=2, y=4), mesh_of(x=2, y=2, z=2)
ROWS, COLUMNS, TILES = P("d"), P(None, "d"), P("x", "y")
BASIS, TABLE = sample((32, 32), seed=1) / 32, sample((32, 17), seed=2)


def polish(x):
    return 1.5 * x - 0.001 * x @ x.mT @ x


def iterate(x):
    return lax.fori_loop(0, 3, lambda _, x: polish(x), x)


def attend(q):
    scores = jnp.einsum("qhd,khd->hqk", q, 2 * q)
    weights = jax.nn.softmax(jnp.where(jnp.tri(len(q), dtype=bool), scores, -1e9))
    return jnp.einsum("hqk,khd->qhd", weights, q + 1)


def sweep(x):
    def step(carry, row):
        jax.debug.callback(lambda: None)
        return (jnp.tanh(carry + row),) * 2

    return lax.scan(step, jnp.zeros(x.shape[1]), x)[1]


def solve(x):
    ones = jnp.ones(len(x))
    return lax.linalg.tridiagonal_solve(ones.at[0].set(0), 4 * ones, ones.at[-1].set(0), x)


def spectral_steps(x):
    def step(_, h):
        return h + jnp.fft.rfft2(jnp.fft.irfft2(TABLE * h) ** 2) / 64

    return jnp.fft.irfft2(lax.fori_loop(0, 2, step, jnp.fft.rfft2(x - 1)))


def low_pass(x):
    f = jnp.fft.rfft2(x)
    corners = jnp.zeros_like(f).at[:2, :3].set(2 * f[:2, :3]).at[-2:, :3].set(f[-2:, :3])
    return jnp.fft.irfft2(corners, x.shape)


def shells(x):
    return jnp.bincount(
        (9 * TABLE).astype(int).ravel(), jnp.abs(jnp.fft.rfft2(x)).ravel(), length=8
    )


def gradient(f):
    return jax.grad(lambda x: (f(x) ** 2).sum())


CASES = {
    "stack": (lambda x: polish(polish(x)), LINE, (8, 16, 32), COLUMNS, (2, 4096)),
    "uneven stack in a loop": (iterate, CUBE, (13, 8, 16), P(None, ("x", "z"), "y"), (2, 2048)),
    "heads": (attend, LINE, (64, 8, 4), ROWS, (2, 2048)),
    "heads and back": (gradient(attend), LINE, (64, 8, 4), ROWS, (2, 2048)),
    "one matrix": (iterate, LINE, (8, 256), ROWS, (5, 2816)),
    "sweep with an effect": (sweep, LINE, (16, 20), ROWS, (2, 384)),
    "right-hand sides": (solve, GRID, (16, 16), TILES, (2, 256)),
    "ranks": (lambda x: jnp.argsort(x, 0), LINE, (32, 8), ROWS, (2, 256)),
    "dense": (
        lambda x: BASIS @ (2 * (BASIS.T @ x @ BASIS)) @ BASIS.T,
        GRID,
        (32, 32),
        TILES,
        (4, 2048),
    ),
    "cosine": (lambda x: idctn(2 * dctn(x)), GRID, (32, 32), TILES, (4, 2048)),
    "spectral steps": (spectral_steps, GRID, (32, 32), TILES, (8, 5632)),
    "small tiles": (
        lambda x: jnp.fft.irfft2(2 * jnp.fft.rfft2(x)),
        GRID,
        (18, 20),
        TILES,
        (4, 1344),
    ),
    "long line": (jnp.fft.ifft, GRID, (128,), P(("y", "x")), (3, 384)),
    "few modes": (low_pass, GRID, (32, 40), TILES, (2, 192)),
    "few modes and back": (gradient(low_pass), LINE, (32, 31), ROWS, (2, 192)),
}


@pytest.mark.parametrize(("fun", "mesh", "shape", "spec", "traffic"), CASES.values(), ids=CASES)
def test_traffic(fun, mesh, shape, spec, traffic):
    outcome = check(fun, mesh, (sample(shape), spec), out=spec, tolerance=1e-4, quick=True)
    assert outcome.traffic == traffic


def test_a_spectrum_is_binned_where_it_lies():
    outcome = check(shells, GRID, (sample((32, 32)), TILES), out=P(), tolerance=1e-5, quick=True)
    assert outcome.traffic == (3, 1312)


def rewritten(fun, *shapes, spec=COLUMNS, pipeline="default"):
    sharding = NamedSharding(LINE, spec)
    arguments = [jax.ShapeDtypeStruct(shape, "float32", sharding=sharding) for shape in shapes]
    return sw.transform(jax.jit(fun).lower(*arguments).as_text(), pipeline=pipeline)


def test_products_stay_with_xla():
    text = rewritten(lambda x: polish(polish(x)), (8, 16, 32))
    regions = [part.partition("sdy.return")[0] for part in text.split("manual_computation")[1:]]
    assert len(regions) == 2 and not any("dot_general" in region for region in regions)


def test_a_stated_sharding_is_kept():
    def pinned(x):
        return polish(lax.with_sharding_constraint(polish(x), NamedSharding(LINE, COLUMNS)))

    outcome = check(
        pinned, LINE, (sample((8, 16, 32)), COLUMNS), out=COLUMNS, tolerance=1e-5, quick=True
    )
    assert outcome.traffic == (4, 4 * 16 * 32 * 4)


def test_equal_leaves_are_dealt_out_whatever_comes_between_them():
    def step(*leaves):
        return [
            leaf - iterate(2 * leaf + other)
            for leaf, other in zip(leaves, leaves[::-1], strict=True)
        ]

    leaves = [(sample((16, 32), seed=seed), ROWS) for seed in range(6)]
    outcome = check(step, LINE, *leaves, out=[ROWS] * 6, tolerance=1e-5, quick=True)
    assert outcome.traffic == (2, 2 * 16 * 32 * 4)


def test_tall_and_wide_leaves_are_dealt_out_together():
    def step(*leaves):
        return [iterate(x) if len(x) == 16 else iterate(x.T).T for x in leaves]

    shapes = [(16, 32), (32, 16)] * 3
    leaves = [(sample(dims, seed=seed), ROWS) for seed, dims in enumerate(shapes)]
    outcome = check(step, LINE, *leaves, out=[ROWS] * 6, tolerance=1e-5, quick=True)
    assert outcome.traffic == (2, 2 * 16 * 32 * 4)


@pytest.mark.parametrize(
    "fun",
    [lambda a, b: iterate(iterate(a) + b), lambda a, b: (iterate(a + 1), iterate(b + 2))],
    ids=["one waits for the other", "they differ"],
)
def test_other_leaves_are_not_dealt_out(fun):
    assert rewritten(fun, (16, 32), (16, 32), spec=ROWS).count("stablehlo.while") == 2


def test_a_zero_that_meets_an_unknown_weight_is_not_skipped():
    def filtered(x, weights):
        return jnp.fft.ifft2(weights * jnp.pad(x[:2, :2], (0, 30)))

    weights = np.where(np.eye(32), np.nan, 1).astype("complex64")
    weights[:2] = 1
    args = (sample((32, 32), "complex64"), ROWS), (weights, ROWS)
    check(filtered, LINE, *args, out=ROWS, tolerance=1e-5, quick=True)


def test_few_modes_are_seen_through_the_mirroring_that_jax_adds_for_gpus():
    x = sample((64, 32))
    given = jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=NamedSharding(LINE, ROWS))
    traced = jax.jit(low_pass, out_shardings=given.sharding).trace(given)
    program = Executable(sw.transform(traced.lower(lowering_platforms=("cuda",)).as_text()), True)
    assert_same(program(x)[0], jax.jit(low_pass)(x), 1e-5)
    assert census(program.as_text()).kinds == {"all-reduce": 1}


@pytest.mark.parametrize(("rows", "mesh", "spec"), [(128, LINE, ROWS), (104, GRID, TILES)])
def test_the_unrolled_tridiagonal_solve_of_tpus_goes_by_columns(rows, mesh, spec):
    def solve(x):
        off = -jnp.ones(rows)
        return lax.linalg.tridiagonal_solve(off.at[0].set(0), -4 * off, off.at[-1].set(0), x)

    x, sharding = sample((rows, 32)), NamedSharding(mesh, spec)
    given = jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding)
    traced = jax.jit(solve, out_shardings=sharding).trace(given)
    program = Executable(sw.transform(traced.lower(lowering_platforms=("tpu",)).as_text()), True)
    assert_same(program(x)[0], solve(x), 1e-5)
    assert census(program.as_text()).kinds == {"all-to-all": 2}
    assert census(program.as_text()).bytes == 2 * x.nbytes // 8


def attend_in_groups(q, groups):
    keys = q[:, : q.shape[1] // groups] if groups > 1 else q
    return jax.nn.dot_product_attention(q, 2 * keys, keys + 1, is_causal=True)


@pytest.mark.parametrize(
    ("f", "heads"),
    [
        (attend, 8),
        (lambda q: attend_in_groups(q, 1), 8),
        (lambda q: attend_in_groups(q, 1), 16),
        (lambda q: attend_in_groups(q, 2), 16),
    ],
)
def test_the_scores_of_a_device_s_heads_are_not_transposed(f, heads):
    q = sample((128, heads, 4))
    outcome = check(gradient(f), LINE, (q, ROWS), out=ROWS, tolerance=1e-4)
    assert set(outcome.ours.kinds) == {"all-to-all"}
    text = outcome.compiled.as_text()
    assert not re.findall(r"f32\[(?:1,)?128,128\]\S* transpose\(", text)
    scores = r"f32\[[\d,]*128,[\d,]*128[\d,]*\]\S* transpose\(.*?dimensions=\{([\d,]+)\}"
    orders = [found.split(",") for found in re.findall(scores, text)]
    assert all(order[-1] == max(order) for order in orders)  # whole rows are cheap to move


def smooth_and_solve(x):
    """Equal operations, inside a loop and outside, on values that are free to make and not."""

    def smooth(u):
        ends = (jnp.pad(u[:, k : k + 30], ((0, 0), (k, 2 - k))) for k in (0, 2))
        return u + sum(ends) + jnp.pad(u[:, 1:], ((0, 0), (0, 1)))

    def step(_, u):
        return jnp.fft.irfft2(jnp.fft.rfft2(smooth(u) * BASIS))

    return smooth(lax.fori_loop(0, 5, step, smooth(x))) * jnp.sin(jnp.arange(32.0))


def test_equal_operations_share_the_offers_that_each_would_get(monkeypatch):
    offers, shared = Offers.of, []

    def compared(self, site):
        found = offers(self, site)
        if site.rule is not None and site.rule.is_self_contained:
            with monkeypatch.context() as patch:
                patch.setattr(type(site.rule), "is_self_contained", False)
                alone = offers(self, site)
            if all(offer.lowering.emit is None for offer in alone):
                shared.append(found == alone)
        return found

    monkeypatch.setattr(Offers, "of", compared)
    rewritten(smooth_and_solve, (32, 32))
    assert shared and all(shared)

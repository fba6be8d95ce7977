"""Shifts, pads and crops around a Fourier transform send nothing of their own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.numpy import fft
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import shardwright as sw
from support.census import census
from support.execute import Executable
from support.programs import assert_same, check, mesh_of, sample

LINE, GRID, ROWS = mesh_of(d=8), mesh_of(x=2, y=4), P("d")
N = 256
PLANE, REAL_PLANE = sample((N, N), "complex64") - 1, sample((N, N)) - 1
BLOCK = PLANE.nbytes // 8


def centred(x, transform=fft.fft2):
    return fft.fftshift(transform(fft.ifftshift(x)))


def widened(spectrum):
    return fft.ifftshift(jnp.pad(fft.fftshift(spectrum), N // 4))


def narrowed(spectrum):
    return fft.ifftshift(fft.fftshift(spectrum)[N // 4 : -N // 4, N // 4 : -N // 4])


def by_corners(spectrum):
    wide, ends = jnp.zeros((3 * N // 2,) * 2, spectrum.dtype), (np.s_[: N // 2], np.s_[-N // 2 :])
    for corner in ((rows, columns) for rows in ends for columns in ends):
        wide = wide.at[corner].set(spectrum[corner])
    return wide


def propagated(x):
    def step(u, _):
        return centred(jnp.tanh(centred(u).real / N) + 0j, fft.ifft2), None

    return lax.scan(step, x, length=3)[0]


CASES = {
    "centred": (centred, (2, 2)),
    "there and back": (lambda x: centred(centred(x) ** 2, fft.ifft2), (2, 2)),
    "there twice": (lambda x: centred(centred(x) ** 2), (2, 2)),
    "scaled": (lambda x: fft.fftshift(fft.fft2(fft.ifftshift(x), norm="ortho")), (2, 2)),
    "power": (lambda x: fft.fftshift(abs(fft.fft2(x)) ** 2), (2, 1.5)),
    "dealiased": (lambda x: narrowed(fft.fft2(fft.ifft2(widened(x)) ** 2)), (2, 3)),
    "corners": (lambda x: narrowed(fft.fft2(fft.ifft2(2.25 * by_corners(x)) ** 2)), (2, 3)),
    "free space": (lambda x: fft.ifft2(fft.fft2(x, (2 * N, 2 * N)) ** 2)[:N, :N], (2, 4)),
    "loop": (propagated, (6, 6)),
}


@pytest.mark.parametrize(("fun", "traffic"), CASES.values(), ids=CASES)
def test_only_the_transforms_exchange(fun, traffic):
    outcome = check(fun, LINE, (PLANE, ROWS), out=ROWS, tolerance=1e-5, quick=True)
    assert set(outcome.ours.kinds) == {"all-to-all"}
    assert outcome.traffic == (traffic[0], traffic[1] * BLOCK)


def test_real_modes_are_padded_after_their_exchange():
    """The 129 modes of a row lie in blocks of 17, and the rows grow from 256 to 384."""

    def fun(x):
        modes, half = fft.rfft2(x), N // 2
        wide = jnp.zeros((3 * half, 3 * half // 2 + 1), modes.dtype)
        wide = wide.at[:half, : half + 1].set(modes[:half]).at[-half:, : half + 1].set(modes[half:])
        return fft.irfft2(wide)

    outcome = check(fun, LINE, (REAL_PLANE, ROWS), out=ROWS, tolerance=1e-5, quick=True)
    assert outcome.traffic == (2, (256 + 384) * 17 * 8)


@pytest.mark.parametrize("spec", [P("x", "y"), P(None, "y", "x"), P(("x", "y"))])
def test_a_cube_with_channels_and_odd_shifts(spec):
    def fun(x):
        axes = (0, 1, 2)
        spectrum = fft.fftshift(fft.fftn(fft.ifftshift(x, axes), axes=axes), axes)
        return fft.ifftn(fft.ifftshift(spectrum**2, axes), axes=axes)

    x = sample((16, 16, 14, 2), "complex64") - 1
    outcome = check(fun, GRID, (x, spec), out=spec, tolerance=1e-5, quick=True)
    assert set(outcome.ours.kinds) == {"all-to-all"}


@pytest.mark.parametrize(
    "fun",
    [
        lambda x: fft.fft2(jnp.exp(jnp.pad(x, 32))),
        lambda x: fft.fft2(jnp.copysign(1, jnp.pad(x, 32, constant_values=-0.0))),
        lambda x: fft.fft2(jnp.pad(x, 32).at[:8, :8].set(x[:8, :8])),
        lambda x: fft.fft2(jnp.pad(x, 32).at[40:48].set(0)),
        lambda x: fft.fft2(jnp.pad(x, ((0, 32), (0, 0))) + jnp.pad(x, ((32, 0), (0, 0)))),
        lambda x: (lambda f: (fft.fftshift(f), f.sum()))(fft.fft2(fft.ifftshift(x))),
        lambda x: fft.fftshift(fft.fft2(x.at[3, 5].set(jnp.nan), (300, 300))).real,
    ],
)
def test_what_is_not_a_move_of_each_dimension_keeps_its_value(fun):
    check(fun, LINE, (REAL_PLANE, ROWS), tolerance=1e-5, quick=True)


def poisson(x):
    return fft.irfftn((fft.rfftn(x) * (1 + 2j)).at[0, 0, 0].set(0), x.shape)


def refined(x):
    modes = jnp.pad(fft.fftshift(fft.rfftn(x), (0, 1)), ((8, 8), (8, 8), (0, 8)))
    return fft.irfftn(fft.ifftshift(modes, (0, 1)) * 3.375)


@pytest.mark.parametrize(
    ("fun", "length", "mesh", "spec"),
    [
        (poisson, 32, GRID, P("x", "y")),
        (poisson, 31, LINE, ROWS),
        (lambda x: fft.irfftn(fft.rfftn(x) ** 2), 32, LINE, ROWS),
        (refined, 32, LINE, ROWS),
    ],
)
def test_a_real_inverse_for_gpus_needs_no_flip(fun, length, mesh, spec):
    """The spectrum is not symmetric, so the flip that JAX adds does change it."""
    x, sharding = sample((32, 32, length)) - 1, NamedSharding(mesh, spec)
    given = jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding)
    traced = jax.jit(fun, out_shardings=sharding).trace(given)
    program = Executable(sw.transform(traced.lower(lowering_platforms=("cuda",)).as_text()), True)
    assert_same(program(x)[0], jax.jit(fun)(x), 1e-5)
    assert census(program.as_text()).kinds == {"all-to-all": 2}


def test_a_batch_of_whole_planes_keeps_its_transform():
    x = jax.ShapeDtypeStruct((8, 32, 32), "complex64", sharding=NamedSharding(LINE, ROWS))
    before = jax.jit(lambda x: fft.fft2(fft.ifftshift(x, (1, 2)))).lower(x).as_text()
    assert sw.transform(before, pipeline="sw-inline,sw-spectra").count("stablehlo.fft") == 1

"""The forms of emitted code, which are for large blocks or other machines, on small CPU blocks."""

import contextlib
import dataclasses
from unittest import mock

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from shardwright.ir.modules import module_text, parse_module
from shardwright.rewrite.pipeline import run_pipeline
from shardwright.rewrite.run import Run
from shardwright.spmd import machines
from support.programs import mesh_of

GRID = P("x", "y")
_FIELDS = (
    "writes_edges shares_wraps repeats_halos widens_interiors merges_rows overlaps_interiors "
    "max_unrolled_ops stores_steps joins_stacks fuses_products"
).split()


def _like(machine):
    return {name: getattr(machine, name) for name in _FIELDS}


FORMS = {
    "cpu": {},
    "peeled": {"min_peeled_elements": 1, "strip_bytes": 1 << 14},
    "tpu": {"min_peeled_elements": 1, **_like(machines.TPU_V6E)},
    "gpu": _like(machines.H100),
}


@contextlib.contextmanager
def emitting(form):
    with mock.patch.object(machines, "CPU", dataclasses.replace(machines.CPU, **FORMS[form])):
        yield


def emitted(step, platform, shape=(8192, 8192), out=GRID, *, given=GRID, mesh=None):
    """The module that `platform` gets for a step on one array, which need not fit in memory."""
    sharding = NamedSharding(mesh or mesh_of(x=4, y=2), given)
    u = jax.ShapeDtypeStruct(shape, "float32", sharding=sharding)
    jitted = jax.jit(step, out_shardings=jax.tree.map(lambda s: sharding.update(spec=s), out))
    run = Run(parse_module(jitted.lower(u).as_text()), platform)
    run_pipeline(run, "default")
    return module_text(run.module)


def smooth(u):
    return sum(jnp.roll(u, s, axis) for s in (1, -1) for axis in (0, 1)) / 4


def stream_d2q9(f):
    """The streaming step of lattice Boltzmann, with its directions in their usual order."""
    moves = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
    return jnp.stack([jnp.roll(f[..., k], move, (0, 1)) for k, move in enumerate(moves)], -1)

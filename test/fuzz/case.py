"""A case is Python source: a mesh, inputs and a function `program`. It is its own reproducer."""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

import shardwright as sw
from support.programs import mesh_of

_TOLERANCES = {"bfloat16": 0.05, "float16": 0.01, "float64": 1e-10, "complex128": 1e-10}


def names(mesh, sharded):
    """What the source of a case may use. Unless `sharded`, all of it runs on one device."""

    def constrain(x, spec):
        return lax.with_sharding_constraint(x, NamedSharding(mesh, spec)) if sharded else x

    def shard_map(f, in_specs, out_specs):
        if sharded:
            specs = {"in_specs": in_specs, "out_specs": out_specs}
            return jax.shard_map(f, mesh=mesh, check_vma=False, **specs)
        for dim, entry in enumerate(in_specs):
            for axis in reversed(axes_of(entry)):
                f = functools.partial(_on_blocks, f, dim, axis, mesh.shape[axis])
        return f

    return {
        **{"jax": jax, "jnp": jnp, "np": np, "lax": lax, "P": PartitionSpec},
        "constrain": constrain,
        "shard_map": shard_map,
    }


def axes_of(entry):
    """The mesh axes in an entry of a PartitionSpec."""
    return (entry,) if isinstance(entry, str) else entry or ()


def _on_blocks(f, dim, axis, count, x):
    blocks = x.reshape(*x.shape[:dim], count, -1, *x.shape[dim + 1 :])
    return jax.vmap(f, dim, dim, axis_name=axis)(blocks).reshape(x.shape)


def precision_for(dtype):
    return jax.enable_x64(dtype in ("int64", "float64", "complex128"))


@dataclass(frozen=True)
class Case:
    source: str

    def _run(self, mesh, sharded):
        scope = names(mesh, sharded)
        exec(compile(self.source, "<case>", "exec"), scope)
        return scope

    @functools.cached_property
    def settings(self):
        return self._run(None, False)

    @property
    def tolerance(self):
        """Zero for pure data movement and for integers."""
        dtype = self.settings["DTYPE"]
        rounds = self.settings["ARITHMETIC"] and jnp.issubdtype(dtype, jnp.inexact)
        return _TOLERANCES.get(dtype, 2e-4) if rounds else 0

    @functools.cached_property
    def arguments(self):
        """The arrays, then the run-time integers. Pure movement must keep special values too."""
        rng, dtype = np.random.default_rng(0), jnp.dtype(self.settings["DTYPE"])
        arrays = []
        for shape, _ in self.settings["INPUTS"]:
            if dtype.kind in "biu":
                values = rng.integers(0, 2 if dtype.kind == "b" else 120, shape)
            else:
                values = rng.uniform(-1, 1, shape)
                if not self.settings["ARITHMETIC"]:
                    special = rng.choice([np.nan, np.inf, -np.inf, -0.0], shape)
                    values = np.where(rng.random(shape) < 0.2, special, values)
            arrays.append(values.astype(dtype))
            if dtype.kind == "c":
                arrays[-1].imag = rng.uniform(-1, 1, shape)
        return [*arrays, *map(np.int32, self.settings["INTEGERS"])]

    def lower(self, sharded):
        return self._lowered(jax.jit, sharded).as_text()

    def compile(self, pipeline):
        """As a user would, with `sw.jit`."""
        quick = {"xla_backend_optimization_level": 0}
        jit = functools.partial(sw.jit, pipeline=pipeline, compiler_options=quick)
        with precision_for(self.settings["DTYPE"]):
            return self._lowered(jit, sharded=True).compile()

    def step_by_step(self):
        """The results on one device, with each operation compiled on its own."""
        program = self._run(mesh_of(**self.settings["MESH"]), sharded=False)["program"]
        with jax.disable_jit(), precision_for(self.settings["DTYPE"]):
            return list(map(np.asarray, program(*map(jnp.asarray, self.arguments))))

    def _lowered(self, jit, sharded):
        mesh = mesh_of(**self.settings["MESH"])
        options = {"keep_unused": True}
        if sharded:
            specs = [spec for _, spec in self.settings["INPUTS"]]
            specs += [PartitionSpec()] * len(self.settings["INTEGERS"])
            for key, chosen in (("in_shardings", specs), ("out_shardings", self.settings["OUT"])):
                options[key] = tuple(None if s is None else NamedSharding(mesh, s) for s in chosen)
        with precision_for(self.settings["DTYPE"]):
            program = self._run(mesh, sharded)["program"]
            return jit(program, **options).lower(*self.arguments)

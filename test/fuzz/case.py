"""A case is Python source: a mesh, inputs and a function `program`. It is its own reproducer."""

import functools
import math
import re
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import shardwright as sw
from fuzz.internals import compile_audited, hoisted, mark_foreign_batches
from fuzz.samples import nudged, samples
from support.execute import Executable
from support.programs import mesh_of

DEVICES = 8
"""As many as the tests have."""
_TOLERANCES = {"bfloat16": 0.05, "float16": 0.01, "float64": 1e-10, "complex128": 1e-10}
_WIDER = {"float32": "float64", "complex64": "complex128"}
_QUICK = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}


def names(mesh, sharded, ours=False):
    """What the source of a case may use.

    Unless `sharded`, all of it but `typed_shard_map` runs on one device. That one is
    `sw.shard_map` in `ours`, and else `jax.shard_map`.
    """

    def constrain(x, spec):
        state = jax.reshard if mesh.explicit_axes else lax.with_sharding_constraint
        return state(x, NamedSharding(mesh, spec)) if sharded else x

    def shard_map(f, in_specs, out_specs):
        if sharded:
            specs = {"in_specs": in_specs, "out_specs": out_specs}
            return jax.shard_map(f, mesh=mesh, check_vma=False, **specs)
        for dim, entry in enumerate(in_specs):
            for axis in reversed(axes_of(entry)):
                f = functools.partial(_on_blocks, f, dim, axis, mesh.shape[axis])
        return f

    def typed_shard_map(f, **specs):
        mapped = (sw.shard_map if ours else jax.shard_map)(f, mesh=mesh, **specs)
        if sharded:
            return mapped
        # What is around it must stay whole: XLA's maximum over devices drops NaN.
        whole = functools.partial(
            lax.with_sharding_constraint, shardings=NamedSharding(mesh, PartitionSpec())
        )
        return lambda *arrays: whole(mapped(*whole(arrays)))

    return {
        **{"jax": jax, "jnp": jnp, "np": np, "lax": lax, "P": PartitionSpec},
        "constrain": constrain,
        "foreign_cholesky": _foreign_cholesky,
        "pallas_difference": _pallas_difference,
        "shard_map": shard_map,
        "typed_shard_map": typed_shard_map,
        "kernel": _partitioned_kernel if sharded else _kernel,
    }


def _kernel(x):
    return jnp.where(x == 1, jnp.zeros_like(x), x)


def _partitioned_kernel(x):
    """An elementwise `custom_partitioning` call."""
    call, dims = custom_partitioning(_kernel), " ".join("abcdef"[: x.ndim])
    call.def_partition(
        lambda mesh, _, result: (mesh, _kernel, result.sharding, (result.sharding,)),
        sharding_rule=f"{dims} -> {dims}",
    )
    return call(x)


def _foreign_cholesky(matrix, method):
    """LAPACK's stands in for a kernel of the user's."""
    mark_foreign_batches()
    jax.jit(jnp.linalg.cholesky).lower(np.eye(2, dtype="float32"))  # loads LAPACK
    results = jax.ShapeDtypeStruct(matrix.shape, "float32"), jax.ShapeDtypeStruct((), "int32")
    call = jax.ffi.ffi_call("lapack_spotrf_ffi", results, vmap_method=method)
    return call(matrix, uplo=np.uint8(ord("L")))[0]


def _pallas_difference(x, y):
    from jax.experimental import pallas

    def kernel(left, right, out):
        out[...] = left[...] - right[...]

    return pallas.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype), interpret=True)(x, y)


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

    def _scope(self, mesh, sharded, ours=False):
        scope = names(mesh, sharded, ours)
        exec(compile(self.source, "<case>", "exec"), scope)
        return scope

    @functools.cached_property
    def settings(self):
        return self._scope(None, False)

    @property
    def devices(self):
        return math.prod(self.settings["MESH"].values())

    @property
    def tolerance(self):
        """Zero for pure data movement and for integers."""
        dtype = self.settings["DTYPE"]
        rounds = self.settings["ARITHMETIC"] and jnp.issubdtype(dtype, jnp.inexact)
        return _TOLERANCES.get(dtype, 2e-4) if rounds else 0

    @property
    def compares(self):
        """Whether it orders values, which may change the bits of a NaN."""
        return bool(re.search("max|min|sort|top_k|kernel", self.source))

    @property
    def makes_promises(self):
        return bool(re.search("unique_indices|indices_are_sorted", self.source))

    @property
    def uses_our_shard_map(self):
        return "typed_shard_map" in self.source

    @property
    def is_explicit(self):
        return self.settings.get("EXPLICIT", False)

    @property
    def is_lowered_otherwise(self):
        """Whether the passes get another module than stock XLA does."""
        return self.uses_our_shard_map or "pallas" in self.source

    @functools.cached_property
    def samples(self):
        """For each sample of inputs, the arrays and then the run-time integers."""
        shapes = [shape for shape, _ in self.settings["INPUTS"]]
        found = samples(shapes, self.settings["DTYPE"], self.settings["ARITHMETIC"])
        if re.search(
            r"fft\.i?(r?fft|dct)[n2(]", self.source
        ):  # where inf - inf arises is up to the FFT
            found = {name: arrays for name, arrays in found.items() if "infinite" not in name}
        if self.settings["PIPELINE"] == "finite":
            found = {name: found[name] for name in ("plain", "zero")}
        integers = list(map(np.int32, self.settings["INTEGERS"]))
        found = {name: [*arrays, *integers] for name, arrays in found.items()}
        if integers and re.search(r"\b[ij]\b", self.source.partition(", i, j):")[2]):
            for name, pair in {"far": (2**31 - 1, -(2**31)), "negative": (-1, -3)}.items():
                if not self.makes_promises:
                    found[f"{name} index"] = [*found["plain"][:-2], *map(np.int32, pair)]
        return found

    def run(self, executable):
        """The results for each sample."""
        constants = hoisted(self.stock) if isinstance(executable, Executable) else []
        with precision_for(self.settings["DTYPE"]):
            return {
                name: list(map(np.asarray, executable(*constants, *arguments)))
                for name, arguments in self.samples.items()
            }

    def run_nudged(self, executable, sample):
        """The results for some inputs that differ from the sample by rounding."""
        with precision_for(self.settings["DTYPE"]):
            inputs = nudged(self.samples[sample])
            return [list(map(np.asarray, executable(*arguments))) for arguments in inputs]

    def run_widened(self, sample):
        """The results on one device in double precision. Empty unless the case has single."""
        narrow = self.settings["DTYPE"]
        if (wide := _WIDER.get(narrow)) is None:
            return []
        inputs = [x.astype(wide) if x.dtype == narrow else x for x in self.samples[sample]]
        with precision_for(wide):
            return list(map(np.asarray, self._wide_executable(*inputs)))

    @functools.cached_property
    def _wide_executable(self):
        narrow = self.settings["DTYPE"]
        case = Case(self.source.replace(narrow, _WIDER[narrow]))
        return case.lower(jax.jit, sharded=False).compile()

    def given(self, sample):
        """The inputs, and the NaN that the program spells out, if it does."""
        dtype, inputs = self.settings["DTYPE"], self.samples[sample]
        is_spelled = "np.nan" in self.source and jnp.issubdtype(dtype, jnp.floating)
        return [*inputs, np.array([np.nan], dtype)] if is_spelled else inputs

    @property
    def stock_jit(self):
        """On Explicit axes only `sw.jit` traces most programs, so it does that and no more."""
        return functools.partial(sw.jit, pipeline="none") if self.is_explicit else jax.jit

    @functools.cached_property
    def stock(self):
        return self.lower(self.stock_jit)

    def lower_ours(self, pipeline):
        return self.lower(functools.partial(sw.jit, pipeline=pipeline), ours=True)

    def compile(self, pipeline):
        """As a user would, with `sw.jit`. Also says why the audit dropped the rewrite."""
        with precision_for(self.settings["DTYPE"]):
            return compile_audited(self.lower_ours(pipeline))

    def step_by_step(self, sample):
        """The results on one device, with each operation compiled on its own."""
        program = self._scope(mesh_of(**self.settings["MESH"]), sharded=False)["program"]
        with jax.disable_jit(not self.uses_our_shard_map), precision_for(self.settings["DTYPE"]):
            return list(map(np.asarray, program(*map(jnp.asarray, self.samples[sample]))))

    @functools.cached_property
    def without_shortcuts(self):
        """The results on one device without YNNPACK, whose minimum of 0.0 and -0.0 is either, and
        without XLA's count of trips, which is wrong for some counters that wrap around."""
        options = {
            "xla_cpu_experimental_ynn_fusion_type": "",
            "xla_disable_hlo_passes": "simplify-while-loops,while-loop-trip-count-annotator",
        }
        return self.run(self.lower(jax.jit, sharded=False).compile(options))

    @functools.cached_property
    def _lowerings(self):
        """A module's `custom_partitioning` calls work only while its lowering is alive."""
        return []

    def lower(self, jit, sharded=True, ours=False):
        mesh = mesh_of(**self.settings["MESH"])
        arguments = self.samples["plain"]
        options = {"keep_unused": True, "compiler_options": _QUICK}
        if sharded and self.is_explicit:
            mesh = mesh.update(axis_types=(AxisType.Explicit,) * len(mesh.shape))
        if sharded:
            specs = [spec for _, spec in self.settings["INPUTS"]]
            specs += [PartitionSpec()] * len(self.settings["INTEGERS"])
            for key, chosen in (("in_shardings", specs), ("out_shardings", self.settings["OUT"])):
                options[key] = tuple(None if s is None else NamedSharding(mesh, s) for s in chosen)
        with precision_for(self.settings["DTYPE"]):
            if mesh.explicit_axes:  # a type shows only the sharding that the array itself has
                arguments = list(map(jax.device_put, arguments, options["in_shardings"]))
            program = self._scope(mesh, sharded, ours)["program"]
            self._lowerings.append(jit(program, **options).lower(*arguments))
        return self._lowerings[-1]

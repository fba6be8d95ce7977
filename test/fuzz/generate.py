"""Writing the source of a random case."""

import itertools
import math
import random

import jax.numpy as jnp

import fuzz.families  # noqa: F401 (they register)
from fuzz.case import DEVICES, axes_of, precision_for
from fuzz.shrink import without_dead_code
from fuzz.writer import FAMILIES, STORAGE_TYPES, Array, Writer, indented, partition_spec
from support.forms import FORMS
from support.programs import mesh_of

_MESHES = [(2,), (4,), (2, 4), (4, 2), (2, 3), (3,), (8,), (2, 2), (2, 2, 2), (5,), (3, 1, 2)]
_MESHES += [(2, 2, 2)] * 2
_LONG_AXES = (2, 3, 4, 4, 5, 6, 8, 8, 9, 12, 16, 32, 64)
_DTYPES = ["float32"] * 8 + ["int32"] * 3 + ["float16", "float8_e5m2", "storage", "storage"]
_DTYPES += "bool int8 uint8 int16 uint16 uint32 int64 bfloat16 float16 float64 complex64".split()
_SMALL_BLOCKS = (4, 1, 2, 3, 5, 6, 8, 12)
_LARGE_BLOCKS = {2: (132, 135, 150), 3: (27, 28, 32)}


def _traits(dtype, arithmetic):
    holds = {
        "arithmetic": arithmetic,
        "sums": arithmetic and dtype not in ("bool", "bfloat16", "float16"),
        "inexact": jnp.issubdtype(dtype, jnp.inexact),
        "exact": not arithmetic or not jnp.issubdtype(dtype, jnp.inexact),
        "bits": not jnp.issubdtype(dtype, jnp.inexact),
        "storage": dtype in STORAGE_TYPES,
        "half": dtype == "float16",
        "real": not dtype.startswith("complex"),
    }
    return frozenset({"kinks", "nesting", "placing", *filter(holds.get, holds)})


def mesh_shapes(devices):
    """With more devices than usual, only meshes that need them."""
    if devices == DEVICES:
        return _MESHES
    shapes = (itertools.product(_LONG_AXES, repeat=rank) for rank in (1, 2, 2, 2, 3))
    return [sizes for each in shapes for sizes in each if DEVICES < math.prod(sizes) <= devices]


def seeded_source(seed, families=(), devices=DEVICES):
    """A case with a step of one of the `families`, if any are named."""
    if unknown := [name for name in families if not any(f.is_among([name]) for f in FAMILIES)]:
        raise ValueError(f"no family is called {unknown[0]}")
    between = random.Random(seed).randint
    for _ in itertools.count():
        w = _writer(between, tuple(families), mesh_shapes(devices))
        if not families or any(f.is_among(families) and f.needs <= w.traits for f in FAMILIES):
            source = _write(w)
            if not families or any(f.is_among(families) for f in w.used):
                return source


def _writer(between, families, meshes):
    axes = dict(zip("xyz", meshes[between(0, len(meshes) - 1)], strict=False))
    dtype = _DTYPES[between(0, len(_DTYPES) - 1)]
    if dtype == "storage":
        dtype = STORAGE_TYPES[between(0, len(STORAGE_TYPES) - 1)]
    arithmetic = between(0, 3) > 0 and dtype not in STORAGE_TYPES
    traits = _traits(dtype, arithmetic)
    finite = [f for f in FAMILIES if "finite" in f.needs]
    # Beside other families they get their usual share, or no sum of floats would meet a NaN.
    are_alone = families and all(any(f.is_among([name]) for f in finite) for name in families)
    if {"sums", "inexact"} <= traits and (are_alone or between(1, 12) == 12):
        traits = traits - {"kinks"} | {"finite"}  # without kinks, no constant is NaN or infinite
        families = families or ("bands",)
    return Writer(between, mesh_of(**axes), dtype, traits, [], families)


def _write(w):
    axes, dtype, arithmetic = dict(w.mesh.shape), w.dtype, "arithmetic" in w.traits
    spec = w.spec(rank=w.pick(2, 1, 2, 3))
    if w.one_in(3):  # one axis to a dimension, so that loops run over sharded rows
        spec = [*axes, None][: max(2, len(axes))]
    counts = [math.prod(axes[name] for name in axes_of(entry)) for entry in spec]
    # The partitioner treats large blocks differently: it computes their core apart from their rim.
    sides = _LARGE_BLOCKS[len(spec)] if len(spec) > 1 and w.one_in(3) else _SMALL_BLOCKS
    shape = tuple(count * w.pick(*sides) for count in counts)
    specs = [spec] + [w.spec(shape) if w.one_in(4) else spec for _ in range(w.between(0, 2))]
    # Families name the parameters of their lambdas with letters, which must hide no input.
    w.arrays += [Array(f"x{number}", shape) for number in range(len(specs))]
    parameters = ", ".join(x.name for x in w.arrays)

    with precision_for(dtype):
        w.steps(w.between(1, 2 if w.favoured else 6))
    results = [w.arrays[-1], *[w.pick(*w.arrays[::-1])] * w.one_in(3)]
    out = []
    for x in results:
        inherits = x.rank == len(shape) and not any(map(int.__mod__, x.shape, counts))
        entries = w.pick(*[spec] * 4 * inherits, None, w.spec(x.shape))
        out.append(entries and partition_spec(entries))
    header = [
        f"MESH = {axes}",
        f"DTYPE, ARITHMETIC = {dtype!r}, {arithmetic}",
        f"PIPELINE = {'finite' if 'finite' in w.traits else w.pick('exact', *['default'] * 5)!r}",
        f"INTEGERS = [{w.between(0, 9)}, {w.between(-20, 40)}]",
        f"FORM = {w.pick('cpu', 'tpu', *FORMS)!r}",
        f"OUT = [{', '.join(map(str, out))}]",
    ]
    # A NumPy argument has no sharding, so the compiler chooses one.
    stated = [None if n and w.one_in(4) else partition_spec(s) for n, s in enumerate(specs)]
    lines = [
        *header,
        *["EXPLICIT = True"] * (w.one_in(8) and "UNCONSTRAINED" not in "".join(w.lines)),
        f"INPUTS = [{', '.join(f'({shape}, {spec})' for spec in stated)}]",
        f"def program({parameters}, i, j):",
        *indented([*w.lines, f"return {', '.join(map(str, results))},"]),
    ]
    return without_dead_code("\n".join(lines))

"""The inputs of a case. Running costs little beside compiling, so each case gets several."""

import jax.numpy as jnp
import numpy as np


def samples(shapes, dtype, arithmetic):
    """Lists of arrays, by the name of what is special about them."""
    rng, dtype = np.random.default_rng(0), jnp.dtype(dtype)

    def plain(shape):
        if dtype.kind == "b":
            return rng.integers(0, 2, shape).astype(dtype)
        if jnp.issubdtype(dtype, jnp.integer):
            return rng.integers(0, min(120, jnp.iinfo(dtype).max), shape).astype(dtype)
        real, imaginary = rng.uniform(-1, 1, (2, *shape))
        if dtype.name == "float8_e8m0fnu":  # it has no sign
            real = np.abs(real)
        return (real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)

    def sprinkled(shape, values, share):
        """With a small share, a single element: more would hide all that lies behind a sum."""
        x = plain(shape)
        places = rng.choice(x.size, max(1, int(share * x.size)), replace=False)
        x.flat[places] = np.array(values, dtype)[rng.integers(0, len(values), len(places))]
        return x

    found = {"plain": list(map(plain, shapes))}
    for name, (values, share) in _specials(dtype, arithmetic).items():
        found[name] = [sprinkled(shape, values, share) for shape in shapes]
    return found


def nudged(arrays, count=8):
    """Copies of `arrays` with other last bits. Narrow floats get none: their last bit is large."""
    rng = np.random.default_rng(0)

    def nudge(x):
        if x.dtype.kind not in "fc":
            return x
        steps = rng.integers(-1, 2, x.shape) * np.finfo(x.dtype).eps
        return (x * (1 + steps)).astype(x.dtype)

    is_wide = arrays[0].dtype.kind in "fc" and arrays[0].itemsize >= 4
    return [list(map(nudge, arrays)) for _ in range(count * is_wide)]


def _specials(dtype, arithmetic):
    if dtype.kind == "b":
        return {"mostly false": ([False], 0.95), "mostly true": ([True], 0.95)}
    if jnp.issubdtype(dtype, jnp.integer):
        low, high = int(jnp.iinfo(dtype).min), int(jnp.iinfo(dtype).max)
        edges = [low, low + 1, max(low, -1), 0, high - 1, high]
        return {"extreme": (edges, 0.3), "lowest": ([low], 1), "highest": ([high], 1)}
    specials = {
        "one NaN": ([np.nan], 0),
        "some NaN": ([np.nan], 0.02),
        "one infinite": ([np.inf, -np.inf], 0),
        "some infinite": ([np.inf, -np.inf], 0.02),
        "zero": ([0.0, -0.0], 0.9),
    }
    if not arithmetic:  # whether a sum of the largest numbers overflows depends on its order
        limits = jnp.finfo(dtype)
        edges = [np.nan, np.inf, -np.inf, -0.0, limits.min, limits.max, limits.tiny]
        if dtype.name == "float8_e8m0fnu":
            # Its least number is subnormal in float32, so XLA's maximum of it and itself is NaN.
            edges = [np.nan, limits.max, 2 * float(limits.tiny)]
        specials |= {"extreme": (edges, 0.3), "lowest": ([-np.inf], 1)}
    return specials

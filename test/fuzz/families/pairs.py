"""Arrays that are broadcast against each other, and small tables that are read many times."""

from fuzz.writer import along, family, with_extent


def _spread(w, text, shape, dim, place, count):
    """`text` with a new dimension just before or after `dim`, in one of NumPy's spellings."""
    at = dim + place
    thin = f"jnp.expand_dims({text}, {at})"
    whole = (*shape[:at], count, *shape[at:])
    other = (*shape[: dim + 1 - place], count, *shape[dim + 1 - place :])
    turned = f"jnp.broadcast_to(jnp.expand_dims({text}, {dim + 1 - place}), {other})"
    return w.pick(
        f"jnp.broadcast_to({thin}, {whole})",
        f"jnp.broadcast_to({thin}, {whole})",
        f"jnp.tile({thin}, {with_extent([1] * len(whole), at, count)})",
        f"jnp.swapaxes({turned}, {dim}, {dim + 1})",
    )


def _two_ways(w, x):
    """A dimension, and two arrays of one shape that are sharded along it and along the next."""
    if "placing" in w.traits and not w.one_in(3):
        dim, sizes = w.between(0, 1), (w.mesh.size * 4, w.mesh.size * 6, w.between(17, 60))
        shape = (*[w.pick(2, 4)] * dim, w.pick(*sizes), *w.pick((), (), (3,)))
        other = with_extent(shape, dim, w.pick(shape[dim], *sizes))
        a, b = w.laid_out(x, shape, dim), w.laid_out(w.pick(*w.arrays), other, dim)
    elif x.rank < 4 and max(x.shape) <= 100:
        dim, shape, other, a, b = w.dim(x), x.shape, x.shape, x.name, w.like(x.shape)
    else:
        return None
    rows = _spread(w, a, shape, dim, 1, other[dim])
    return dim, *w.shuffled([rows, _spread(w, b, other, dim, 0, shape[dim])])


@family(4)
def all_pairs(w, x):
    if not (found := _two_ways(w, x)):
        return None
    dim, a, b = found
    return w.pick(
        w.combine(a, b),
        w.combine(w.combine(a, b), b),
        w.combine(b, w.combine(a, a)),
        f"jnp.stack([{a}, {b}], -1)[..., {w.between(0, 1)}]",
        f"jnp.concatenate([{a}, {b}], {w.pick(-1, dim, dim + 1)})",
    )


@family(4, "sums real kinks")
def reduced_pairs(w, x):
    if not (found := _two_ways(w, x)):
        return None
    dim, a, b = found
    pairs, axis = w.combine(a, b), dim + w.between(0, 1)
    total = f"jnp.sum({pairs}, {axis}, jnp.{w.dtype})"
    return w.pick(
        f"({total} / 64)" if "inexact" in w.traits else total,
        f"jnp.{w.pick('max', 'min')}({pairs}, {axis})",
        f"jnp.where({a} < {b}, {a}, {b}).max({w.pick(axis, (dim, dim + 1))}, keepdims=True)",
        f"jnp.any({a} > {b}, {axis}).astype(jnp.{w.dtype})",
    )


@family(2)
def read_many_times(w, x):
    dim = w.dim(x)
    if (n := x.shape[dim]) > 64:
        return None
    indices = (
        f"(jnp.arange({n * w.pick(8, 9, 16) + w.between(0, 1)}) ** 2 + i) % {n + w.pick(0, 2)}"
    )
    return w.pick(f"{x}{along(dim, indices)}", f"jnp.take({x}, {indices}, {dim}, mode='clip')")

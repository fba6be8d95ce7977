"""Reshapes into rows that the mesh does not divide, and vectors that hold a few fields."""

import math

from fuzz.writer import along, family, partition_spec, with_extent


def _in_rows(w, x):
    """An array, its shape, the same with one dimension cut into rows, and that dimension."""
    if "placing" in w.traits and not w.one_in(3):
        fewest = max(w.mesh.size - 2, 1)
        dim, count, length = w.between(0, 1), w.between(fewest, 60), w.pick(2, 3, 8, 12)
        shape = (*[w.pick(2, 4, 5)] * dim, count * length, *w.pick((), (), (3,), (6,)))
        y = w.laid_out(x, shape, dim)
    else:
        dim, shape, y = w.dim(x), x.shape, x.name
        length = w.pick(*[k for k in range(1, 8) if shape[dim] % k == 0][-2:])
        count = shape[dim] // length
    return y, shape, f"{y}.reshape({(*shape[:dim], count, length, *shape[dim + 1 :])})", dim


@family(4)
def within_rows(w, x):
    if x.rank < 4:
        y, shape, rows, dim = _in_rows(w, x)
        first, turned = f"{rows}{along(dim + 1, ':1')}", f"jnp.flip({rows}, {dim + 1})"
        shifted = f"jnp.roll({rows}, {w.between(-2, 2)}, {dim})"
        same = w.pick(turned, shifted, w.combine(rows, first), w.combine(turned, shifted))
        return w.pick(
            f"{same}.reshape({shape})",
            w.combine(f"{same}.reshape({shape})", y),
            f"{same}{along(dim + 1, '0')}",
        )


@family(3, "sums real kinks")
def reduced_rows(w, x):
    if x.rank < 4:
        _, _, rows, dim = _in_rows(w, x)
        axis = w.pick(dim, dim + 1, (dim, dim + 1))
        return w.pick(
            f"jnp.sum({rows}, {axis}, jnp.{w.dtype}, keepdims=True)",
            f"jnp.{w.pick('max', 'min')}({rows}, {axis}, keepdims=True)",
        )


@family(2, "placing")
def skewed(w, x):
    """Each row is shifted by its index, as relative positions in attention are."""
    dim, n, m = w.between(0, 1), w.pick(w.mesh.size * 3, w.between(9, 40)), w.between(8, 40)
    shape = (*[w.pick(2, 3)] * dim, n, m)
    y, widths = w.laid_out(x, shape, dim), with_extent([(0, 0)] * len(shape), dim + 1, (1, 0))
    turned = f"jnp.pad({y}, {widths}{w.filling}).reshape({(*shape[:dim], m + 1, n)})"
    return w.pick(f"{turned}{along(dim, '1:')}.reshape({shape})", f"{turned}{along(dim, '1:')}")


@family(2, "placing")
def skewed_rows(w, x):
    """A few long rows are read again with another length, as in overlap-add and its gradient."""
    ahead, behind, inner = w.pick((), (), (2,)), w.pick((), (), (3,)), w.pick((), (), (2,))
    dim, rows, n = len(ahead), w.between(2, 5), w.pick(w.mesh.size * 3, w.between(9, 40))
    y = w.laid_out(x, (*ahead, rows, n, *inner, *behind), dim + 1)
    unpadded = [(0, 0)] * (dim + 1 + len(behind))
    low, high, by = w.pick(0, 0, 2), w.pick(0, n, w.between(1, 5)), w.pick(1, 1, 2, -1, -3)
    widths = [*unpadded[: dim + 1], (low, high), *[(0, 0)] * len(inner + behind)]
    flat = f"jnp.pad({y}, {widths}{w.filling}).reshape({(*ahead, -1, *behind)})"
    change = rows * abs(by) * math.prod(inner)
    first = w.pick(0, 0, w.between(0, change))
    if by > 0:
        flat += along(dim, f"{first}:{first - change or ''}")
    else:
        flat = f"jnp.pad({flat}, {with_extent(unpadded, dim, (first, change - first))}{w.filling})"
    turned = f"{flat}.reshape({(*ahead, rows, -1, *w.pick((), inner), *behind)})"
    part = f"{w.pick(0, 0, 1)}:{w.pick(n, n - 3, n + 2)}"
    return w.pick(
        turned, turned + along(dim + 1, part), f"jnp.max({turned}, {dim}){along(dim, part)}"
    )


def _right_hand_side(w, count, size, width):
    """A function of `c`, which cuts it into fields and joins new ones, in the usual spellings."""
    field = w.pick((size,), (size // width, width))
    cut = w.pick(
        f"c.reshape({count}, *{field})",
        f"[z.reshape({field}) for z in jnp.split(c, {count})]",
        f"[c[k * {size} : (k + 1) * {size}].reshape({field}) for k in range({count})]",
    )

    def any_field():
        plain = f"u[{w.between(0, count - 1)}]"
        return w.pick(plain, f"jnp.roll({plain}, {w.between(-2, 2)}, 0)")

    made = [w.pick(any_field(), w.combine(any_field(), any_field())) for _ in range(count)]
    written = [f".at[{k * size} : {(k + 1) * size}].set({z}.ravel())" for k, z in enumerate(made)]
    joined = w.pick(
        f"jnp.stack([{', '.join(made)}]).ravel()",
        f"jnp.concatenate([{', '.join(f'{z}.ravel()' for z in made)}])",
        w.pick("c", "jnp.ones_like(c)") + "".join(w.shuffled(written)[w.between(0, 1) :]),
    )
    return f"(lambda u: {joined})({cut})"


@family(4, "placing")
def fields_in_a_vector(w, x):
    count, width = w.pick(2, 2, 3, 3, 5), w.pick(1, 2, 3)
    size = width * w.pick(w.mesh.size, w.mesh.size * 2, w.mesh.size * 3, w.between(5, 20))
    y, rates = w.laid_out(x, (count * size,), 0), _right_hand_side(w, count, size, width)
    step = f"(lambda c: {w.pick(rates, w.combine('c', rates))})"
    return w.pick(
        f"lax.fori_loop(0, 3, lambda _, c: {step}(c), {y})",
        f"lax.scan(lambda c, _: ({step}(c), c), {y}, length=3)[1]",
        f"{step}({step}({step}({y})))",
        f"lax.cond({w.integer()} > 1, {step}, lambda c: c, {step}({y}))",
    )


@family(2, "placing")
def fields_and_their_vector(w, x):
    """One reshape, with the mesh on the vector and on each of its fields."""
    ahead, behind = w.pick((), (), (2,)), w.pick((), (), (3,))
    parts = (w.between(2, 11), w.mesh.size * w.between(1, 2), *w.pick((), (2,)))
    axes, dim = tuple(w.shuffled(w.mesh.axis_names)[w.pick(0, 0, -1) :]), len(ahead)
    sides = [((*ahead, math.prod(parts), *behind), dim), ((*ahead, *parts, *behind), dim + 1)]
    (old, at), (new, to) = w.shuffled(sides)
    start, end = (partition_spec([*[None] * place, axes]) for place in (at, to))
    return f"constrain(constrain(jnp.resize({x}, {old}), {start}).reshape({new}), {end})"

"""Steps that compute: stencils, reductions, and operations along a whole dimension."""

import math

from fuzz.writer import along, family, partition_spec, with_extent

_LONGEST_SCAN = 1500
"""Stock XLA may take quadratic time."""


@family(5)
def rolled_stencil(w, x):
    total = x.name
    for _ in range(w.between(1, 4)):
        dims = sorted({w.dim(x) for _ in range(w.pick(1, 1, 2))})
        shifted = f"jnp.roll({x}, {[w.shift(x.shape[dim]) for dim in dims]}, {dims})"
        if "arithmetic" not in w.traits:
            return w.combine(x, shifted)
        total = w.combine(total, shifted)
    return total


@family(4, "arithmetic")
def sliced_stencil(w, x):
    inner = tuple(n - w.pick(2, 0, 1, 4) if n > 4 else n for n in x.shape)
    total = w.fit(x, inner)
    for _ in range(w.between(1, 3)):
        total = w.combine(total, w.fit(x, inner))
    if w.one_in(2):
        return total
    at = ", ".join(f"{(n - m) // 2}:{(n + m) // 2}" for n, m in zip(x.shape, inner, strict=True))
    return f"{x}.at[{at}].set({total})"


@family(1, "arithmetic inexact")
def differences(w, x):
    dim = w.dim(x)
    if x.shape[dim] > 2:
        return f"jnp.{w.pick('diff', 'gradient')}({x}, axis={dim})"


@family(1, "arithmetic inexact real")
def nonlinear(w, x):
    """Not a sine, which would turn the last bit of a large sum into a difference that counts."""
    return f"jnp.{w.pick('tanh', 'arctan')}({x})"


@family(2, "sums")
def reduce(w, x):
    how = w.pick("sum", *["max", "min"] * ({"real", "kinks"} <= w.traits))
    dims = sorted({w.dim(x) for _ in range(w.between(1, 3))})
    total = f"{x}.{how}({dims}, keepdims=True).astype({x}.dtype)"
    return w.pick(f"{x} - {total}", total, f"{total}.squeeze({dims})")


@family(2, "sums placing")
def reduce_in_stages(w, x):
    """One reduction after another, each perhaps across other devices, into a sharded result."""
    how = w.pick("sum", "sum", *["max"] * ({"real", "kinks"} <= w.traits))
    shape = [w.pick(8, 8, 6, 16) for _ in range(w.between(3, 4))]
    text = f"constrain(jnp.resize({x}, {tuple(shape)}), {partition_spec(w.spec(shape))})"
    for _ in range(w.between(2, len(shape) - 1)):
        shape.pop(dim := w.between(0, len(shape) - 1))
        text += f".{how}({dim})" + w.pick("", "", "[..., :5]", "[::-1]")
    return f"constrain({text}.astype({x}.dtype), {partition_spec(w.spec(rank=len(shape)))})"


@family(2, "sums")
def cumulative(w, x):
    if max(x.shape) > _LONGEST_SCAN:
        return None
    how = w.pick("sum", *["max", "min"] * ({"real", "kinks"} <= w.traits), "prod")
    if how == "prod" and "inexact" in w.traits:
        return f"lax.cumprod(1 + jnp.arctan({x}.real).astype({x}.dtype) / 8, {w.dim(x)})"
    return f"lax.cum{how}({x}, {w.dim(x)}, reverse={w.one_in(2)})"


@family(2, "sums real")
def pool(w, x):
    sizes = [min(w.pick(1, 3, 2), n) for n in x.shape]
    strides = [w.pick(1, 1, size) for size in sizes]
    start, how = f"np.{w.dtype}(0)", "add"
    if {"inexact", "kinks"} <= w.traits and w.one_in(2):
        start, how = "-np.inf", "max"
    padding = w.pick("SAME", "VALID")
    return f"lax.reduce_window({x}, {start}, lax.{how}, {sizes}, {strides}, {padding!r})"


@family(2, "sums inexact real")
def convolve(w, x):
    data, shape = x.name, x.shape
    if x.rank < 3 or w.one_in(2):
        data, shape = f"{x}[None, None]", (1, 1, *x.shape)
    if len(shape) <= 5:
        groups = w.pick(1, shape[1])
        sizes = [min(w.pick(3, 1, 2), n) for n in shape[2:]]
        dims = (shape[1], shape[1] // groups, *sizes)
        kernel = f"jnp.cos(jnp.arange(np.prod({dims}), dtype={x}.dtype)).reshape({dims})"
        if "placing" in w.traits and w.one_in(2):
            kernel = f"constrain({kernel}, {partition_spec(w.spec(dims))})"
        strides = [w.pick(1, 1, 1, 2) for _ in sizes]
        options = f"{strides}, {w.pick('SAME', 'VALID')!r}, feature_group_count={groups}"
        return f"lax.conv_general_dilated({data}, {kernel}, {options})" + "[0, 0]" * (
            data != x.name
        )


@family(2, "sums")
def contract(w, x):
    dim = w.dim(x)
    other = (x.shape[dim], w.pick(*x.shape, 3))
    first, second = (f"jnp.tensordot({x}, {w.like(other)}, ({dim}, 0))" for _ in range(2))
    return w.pick(
        first, f"{first} + 2 * {second}", f"{first}.T{along(0, '1:')}", f"({first} - {second}).T"
    )


@family(2, "sums")
def streamed_fields(w, x):
    """As in a lattice Boltzmann step: a product mixes the fields, and each moves its own way."""
    count, axis = w.between(2, 5), w.pick(-1, -1, 0)
    mixing = w.like((count, count))

    def mixed(f):
        return f"({f} @ {mixing})" if axis else f"jnp.tensordot({mixing}, {f}, 1)"

    def streamed(f):
        moves = [(w.pick(0, 1, -1, 2), w.dim(x)) for _ in range(count)]
        moved = f"jnp.roll(u, *move) for u, move in zip(jnp.unstack({f}, axis={axis}), {moves})"
        return f"jnp.stack([{moved}], {axis})"

    fields = (
        f"jnp.stack([{', '.join([x.name, *(w.like(x.shape) for _ in range(count - 1))])}], {axis})"
    )
    for step in w.pick([mixed, streamed], [streamed, mixed], [mixed, streamed, mixed], [streamed]):
        fields = f"(lambda f: {w.pick(step('f'), w.combine('f', step('f')))})({fields})"
    return w.pick(fields, f"{fields}.sum({axis}, dtype={x}.dtype)")


@family(2, "real kinks")
def top_k(w, x):
    if w.dtype not in ("bool", "int4", "uint4"):  # XLA fails on these
        n = max(1, x.shape[-1] - w.pick(0, 0, 1, 3))
        x, k = f"{w.with_one_nan(x)}[..., :{n}]", w.between(1, min(n, 4))
        if "exact" not in w.traits or w.one_in(2):  # rounding may reorder near ties
            return f"lax.top_k({x}, {k})[0]"
        ties = " % 4" * ({"bits", "arithmetic"} <= w.traits)
        return f"lax.top_k({x}{ties}, {k})[1].astype({x}.dtype)"


@family(6, "real kinks storage")
def narrow_top_k(w, x):
    """The padding of an uneven shard must rank last in types that lack an infinity, too."""
    return top_k(w, x)


@family(1, "real kinks")
def sort(w, x):
    return f"jnp.sort({x}, {w.dim(x)})"


@family(2, "sums inexact")
def fourier(w, x):
    dims = list(range(max(x.rank - w.between(1, 3), 0), x.rank))
    if "real" not in w.traits:
        return f"jnp.fft.{w.pick('fftn', 'ifftn')}({x}, axes={dims}, norm='ortho')"
    sizes = [x.shape[dim] for dim in dims]
    spectrum = f"jnp.fft.rfftn({x}, axes={dims}, norm='ortho')"
    if w.one_in(2) or sizes[-1] < 2:
        return f"{spectrum}.real"
    weights = w.like(with_extent(x.shape, x.rank - 1, sizes[-1] // 2 + 1))
    weights = w.pick("2", f"jnp.cos({weights})")
    return f"jnp.fft.irfftn({spectrum} * {weights}, {sizes}, {dims}, norm='ortho')"


@family(needs="arithmetic")
def cross_or_box(w, x):
    """Shifts along the last two dimensions at once, which are computed on whole rows."""
    if x.rank < 2:
        return None
    total = x.name
    for _ in range(w.between(2, 4)):
        shifts = w.pick(1, 0, -1, 2), w.pick(-1, 1, 0, -2)
        total = w.combine(total, f"jnp.roll({w.pick(x, x, w.like(x.shape))}, {shifts}, (-2, -1))")
    return total


@family(needs="sums inexact real")
def costly_steps(w, x):
    """Steps under one halo, of which each is stored, since the next reads it with shifts."""
    dims = tuple(range(-min(x.rank, 2), 0))
    shifts = [tuple(w.pick(1, 0, -1) for _ in dims) for _ in range(w.between(1, 3))]
    near = " + ".join(f"jnp.roll(u, {each}, {dims})" for each in shifts)
    step = f"lambda _, u: jnp.tanh((u + {near}) / 4)"
    return f"lax.fori_loop(0, {w.between(2, 4)}, {step}, {x}, unroll=True)"


@family(needs="sums")
def diagnosed_step(w, x):
    """A stencil that is both kept and reduced, as for a residual."""
    near = " + ".join(f"jnp.roll({x}, {w.pick(1, -1)}, {w.dim(x)})" for _ in range(w.between(1, 3)))
    reduction = w.pick("sum", *["max"] * ({"real", "kinks"} <= w.traits))
    scale = f" / {math.prod(x.shape)}" if reduction == "sum" and "inexact" in w.traits else ""
    return f"(lambda v: v + (v - {x}).{reduction}().astype(v.dtype){scale})({near})"

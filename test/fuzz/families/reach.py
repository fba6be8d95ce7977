"""Indices near their own position, and loops that read and write scattered points."""

from fuzz.writer import along, family, with_extent


def _near(w, shape, dim, extent):
    """Indices of `shape` into `extent` elements. Their jitter comes from an argument."""
    noise, width = w.fit(w.arrays[0], shape), w.pick(1, 1, 2, 3)
    position = f"lax.broadcasted_iota('int32', {tuple(shape)}, {dim})"
    if extent != shape[dim]:
        position = f"({position} * {extent} // {shape[dim]})"
    real = f"jnp.real({noise}).astype('float32')"
    jitter = [
        f"({real} * 4).astype('int32') % {2 * width + 1} - {width}",
        f"jnp.clip(({real} * 4).astype('int32') + i, -{width}, {w.pick(0, width)})",
        f"jnp.where({real} > 0.5, {width}, -1)",
        f"jnp.array([1, -{width}, 0])[jnp.stack([{real}, 1 - {real}, 0 * {real} + 0.6]).argmax(0)]",
        f"({real}.view('uint32') >> 30 | {w.pick(0, 1)}).astype('int32') - 1",
        f"np.arange({shape[dim]}).reshape({with_extent((1,) * len(shape), dim, -1)}) * 7 % 3 - 1",
    ]
    index = w.pick(
        *(f"({position} + ({each}))" for each in jitter),
        f"jnp.floor({position} - jnp.clip(4 * {real}, -{width}, {width})).astype('int32')",
        f"(({position} + jnp.round(8 * {real}).clip(-3, 2) / 2) % {extent}).astype('int32')",
        f"jnp.round({position} + {width} * jnp.sign({real})).astype('int32')",
    )
    return w.pick(
        index,
        f"({index} % {extent})",
        f"(({index} + {w.shift(extent)}) % {extent})",
        f"jnp.abs({index})",
        f"jnp.clip({index}, 0, {extent - 1}).astype('{w.pick('uint32', 'int16', 'uint8')}')",
    )


def _data_shape(w, x):
    resized = (w.pick(n, n, n, n, 2 * n, n + 1, max(n - 2, 1), -(-n // 2)) for n in x.shape)
    return tuple(resized) if w.one_in(3) else x.shape


@family(2)
def gather_nearby(w, x):
    mode = f"mode={w.pick('clip', 'fill')!r}, fill_value=1"
    if w.one_in(2):
        shape = _data_shape(w, x)
        index = ", ".join(_near(w, shape, dim, n) for dim, n in enumerate(x.shape))
        return f"{x}.at[{index}].get({mode})"
    dim = w.dim(x)
    n = x.shape[dim]
    line = _near(w, (_data_shape(w, x)[dim],), 0, n)
    window = f"lambda k: lax.dynamic_slice_in_dim({x}, k, {min(3, n)}, {dim})"
    return w.pick(
        f"jnp.take_along_axis({x}, {_near(w, x.shape, dim, n)}, {dim}, mode='clip')",
        f"{x}.at{along(dim, line)}.get({mode})",
        f"jax.vmap({window}, out_axes={dim})({line}){along(dim + 1, -1)}",
    )


@family(2, "arithmetic")
def scatter_nearby(w, x):
    ways = ["add"] * 2 * ("sums" in w.traits) + ["max", "min"] * ({"real", "kinks"} <= w.traits)
    if not ways:
        return None
    way, shape, dim, text = w.pick(*ways), _data_shape(w, x), w.dim(x), x.name
    is_line = w.one_in(3)
    for _ in range(w.pick(1, 1, 2)):
        if is_line:
            index = along(dim, _near(w, (shape[dim],), 0, x.shape[dim]))
        else:
            index = f"[{', '.join(_near(w, shape, d, n) for d, n in enumerate(x.shape))}]"
        updates = w.like(with_extent(x.shape, dim, shape[dim]) if is_line else shape)
        scattered = f".at{index}.{way}({updates}, mode={w.pick('clip', 'drop')!r})"
        is_apart = way == "add" and w.one_in(2)
        text = f"({text} + jnp.zeros_like({x}){scattered})" if is_apart else text + scattered
    return text


@family(1, "sums inexact real")
def interpolate(w, x):
    """The coordinates are multiples of a quarter, so no rounding moves them to a new cell."""
    if x.rank > 2 or min(x.shape) < 2:
        return None
    shifts = (
        f"jnp.clip(jnp.round(8 * {w.fit(w.arrays[0], x.shape)}) / 4, -1, {w.pick(1, 1.5)})"
        for _ in x.shape
    )
    at = f"[k - d for k, d in zip(jnp.indices({x.shape}), [{', '.join(shifts)}])]"
    mode = w.pick("wrap", "nearest", "mirror", "reflect", "constant")
    read = f"lambda u: jax.scipy.ndimage.map_coordinates(u, {at}, {w.pick(1, 1, 0)}, {mode!r})"
    return w.pick(f"({read})({x})", f"jax.vjp({read}, {x})[1]({x})[0]")


@family(1)
def resize_nearest(w, x):
    """Powers of two, since XLA rounds other ratios as it fuses them."""
    shape = tuple(
        w.pick(n, 2 * n, 4 * n if n < 40 else n) if n & (n - 1) == 0 else n for n in x.shape
    )
    return f"jax.image.resize({x}, {shape}, 'nearest')"


@family(2, "sums nesting")
def receivers(w, x):
    """A time loop with sources, whose traces are stacked, summed or fed back."""
    count, trips = w.pick(2, 5, 12), w.pick(3, 4, 7)
    moved = w.pick("", " + i")
    at = ", ".join(f"(np.arange({count}) * {w.pick(5, 7, 11)}{moved}) % {n}" for n in x.shape)
    step = w.function(x.shape, x.shape, script=[("rolled_stencil", "sliced_stencil")])
    name, read = (
        f"f{next(w.numbers)}",
        w.pick(f"u[{at}]", f"u[{at}] * u[{at}][::-1]", f"u[{at}] + s"),
    )
    w.lines += [
        f"def {name}(state, t):",
        "    s = state[1]",
        f"    u = {step}(state[0]).at[{at}].add({w.pick('t', 't', 't', 's[0]')})",
        f"    return (u, s + u[{at}]), {read}",
    ]
    start = f"({x}, jnp.ones({count}, {x}.dtype))"
    scan = f"lax.scan({name}, {start}, jnp.arange({trips}).astype({x}.dtype))"
    return f"(lambda end, traces: traces + end[1] + end[0][{at}])(*{scan})"


@family(2, "nesting")
def long_time_loop(w, x):
    """Long enough to be unrolled, or split by a call that cannot join, with invariant fields."""
    if "arithmetic" in w.traits and "exact" not in w.traits and "sums" not in w.traits:
        return None
    dims = [w.dim(x) for _ in range(2)]
    moved = w.pick(
        f"jnp.roll(u, {w.pick(1, -1, 2)}, {dims[0]})",
        f"u.at{along(dims[0], '1:')}.set(u{along(dims[0], ':-1')})",
    )
    field = f"jnp.roll({w.like(x.shape)}, {w.pick(1, -1)}, {dims[1]})"
    other = f"jnp.roll(u, {w.pick(1, -1)}, {dims[1]})"
    mixed = f"jnp.where((jnp.indices({x.shape}).sum(0) + t) % 3 == 0, {moved}, {other})"
    step = f"jnp.where(jnp.indices({x.shape}).sum(0) % 7 == 0, {field}, {mixed})"
    if "sums" in w.traits and w.one_in(2):
        step = (
            f"{moved} + {other} - {field}"
            if "bits" in w.traits
            else f"({moved} + {other} + {field}) / 3"
        )
    step = (
        f"kernel({step})" if w.one_in(3) and "exact" in w.traits and "placing" in w.traits else step
    )
    trips = w.pick(24, 25, 29, 32, 3)
    if w.one_in(3):  # two time levels, which swap their slots
        both = f"lambda t, s: (s[1], jnp.where(t % 5 == 0, s[0], (lambda u: {step})(s[1])))"
        return f"lax.fori_loop(0, {trips}, {both}, ({x}, {w.like(x.shape)}))[{w.pick(0, 1)}]"
    return f"lax.fori_loop(0, {trips}, lambda t, u: {step}, {x})"


@family(1)
def short_rolls(w, x):
    """Along the last dimension, beside a halo along another."""
    first, second = (f"jnp.roll({x}, {w.pick(1, -1, 2, -3)}, -1)" for _ in range(2))
    other, place = f"jnp.roll({x}, 1, {w.dim(x)})", f"jnp.indices({x.shape}).sum(0) % 3"
    return f"jnp.where({place} == 0, {first}, jnp.where({place} == 1, {second}, {other}))"


@family(2, "placing")
def own_windows(w, x):
    """Each row reads or writes a window at a position of its own, as in a cache of keys."""
    rows, length, size = w.pick(2, 3, 4), w.mesh.size * w.pick(16, 24), w.pick(2, 3, 5, 0)
    shape = (rows, length - w.pick(0, 0, 1), *[w.pick(2, 3)] * w.one_in(2))
    cache, part = w.laid_out(x, shape, 1), w.like(with_extent(shape, 1, max(size, 1)))
    starts = f"jnp.arange({rows}) * {w.pick(7, 15, 31)} + {w.integer()}"
    write = f"lambda r, k, p: lax.dynamic_update_slice_in_dim(r, p[:{size}], k, 0)"
    return w.pick(
        f"jax.vmap(lambda r, k: lax.dynamic_slice_in_dim(r, k, {size}))({cache}, {starts})",
        f"jax.vmap({write})({cache}, {starts}, {part})",
        f"lax.dynamic_update_slice_in_dim({cache}, {part}[:, :{size}], i, 1)",
    )


@family(1, "sums inexact real")
def roll_gradient(w, x):
    rolled = f"lambda u: jnp.roll(u, {w.integer()}, {w.dim(x)})"
    return f"jax.vjp({rolled}, {x})[1]({w.like(x.shape)})[0]"


def _few_cells(w, extent, source):
    """An integer that takes a few neighbouring values, as `source` decides."""
    k, base = w.pick(1, 1, 2, 3), w.pick(0, 0, 0, 1, extent // 2, -extent, extent - 1)
    near = w.pick(
        f"jnp.clip({source}, -{k}, {w.pick(0, k)})",
        f"({source} % {k + 1})",
        f"({source} % {2 * k + 1} - {k})",
        f"jnp.sign({source})",
        f"jnp.argmax((jnp.arange({k + 1}) * 5 + {source}) % 7)",
        f"jnp.argsort((jnp.arange({k + 1}) * 5 + {source}) % 7)[0]",
        f"lax.cond({source} > 1, lambda: {k}, lambda: -1)",
        f"({k} * jax.random.uniform(jax.random.key({source}), (), 'float32', -1)).astype('int32')",
        f"jnp.where({source} % 2 == 0, {k}, -1)",
        f"jnp.array([0, {k}, -1])[{source} % 3]",
        f"({source}.astype('{w.pick('uint8', 'uint32', 'int8')}') % {k + 1}).astype('int32')",
    )
    return f"({near} + {base})"


@family(3, "nesting")
def near_shifts(w, x):
    """Rolls, windows and updates that move by a few cells, once or in each trip of a loop."""
    dims = sorted(w.shuffled(range(x.rank))[: w.between(1, 2)])
    in_loop = w.one_in(2)

    def starts(others="0"):
        sources = ["t", "t", "(t // 2)", "(t + i)"] if in_loop else ["i", "j"]
        near = {dim: _few_cells(w, x.shape[dim], w.pick(*sources)) for dim in dims}
        near |= {dims[0]: w.pick("t", "t - 2")} if in_loop and w.one_in(2) else {}
        return [near.get(dim, others) for dim in range(x.rank)]

    def listed(items):
        return f"[{', '.join(f'jnp.int32({each})' for each in items)}]"

    k, mode = w.pick(1, 2, 3), w.pick("wrap", "edge", "reflect")
    widths = [(k, k) if dim in dims else (0, 0) for dim in range(x.rank)]
    short = [max(n - w.pick(1, 2, 4), 1) if d in dims else n for d, n in enumerate(x.shape)]
    if w.one_in(4):
        short[w.dim(x)] = 1
    source = w.pick("u", x.name)
    window = f"lax.dynamic_slice({source}, {listed(starts())}, {short})"
    step = w.pick(
        *[f"jnp.roll({source}, {listed(starts()[d] for d in dims)}, {dims})"] * 2,
        f"lax.dynamic_slice(jnp.pad({source}, {widths}, {mode!r}), {listed(starts())}, {x.shape})",
        f"lax.dynamic_update_slice(u, {w.pick(window, w.like(short))}, {listed(starts('j'))})",
        f"u.at{along(dims[0], f'(jnp.arange({x.shape[dims[0]]}) + {starts()[dims[0]]})')}.get()",
    )
    step = f"(lambda a, b: {w.combine('a', 'b')})({step}, u)" if w.one_in(2) else step
    loop = f"lax.fori_loop({w.pick(0, 0, 1)}, {w.pick(2, 3, 5)}, lambda t, u: {step}, {x})"
    f = f"lambda {x}: " + (loop if in_loop else f"(lambda u: {step})({x})")
    if {"sums", "inexact", "real"} <= w.traits and w.one_in(3):
        return f"jax.vjp({f}, {x})[1]({w.like(x.shape)})[0]"
    return f"({f})({x})"

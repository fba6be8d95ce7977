"""Scans, sorts and factorisations along a dimension that is long enough to summarise."""

from fuzz.writer import along, family, partition_spec, with_extent

_COMBINERS = {
    "bits sums": (
        "lambda l, r: (l[0] * r[0], r[0] * l[1] + r[1])",
        "lambda l, r: (l[0] - r[1], l[1] ^ r[0] + 3)",  # the tree is kept, associative or not
    ),
    "inexact sums": (
        "lambda l, r: (l[0] * r[0], r[0] * l[1] + r[1])",
        "lambda l, r: (l[0] + r[0], jnp.sin(l[1]) / 2 + r[1] * {scale})",
    ),
    "real kinks": ("lambda l, r: (jnp.maximum(l[0], r[0]), jnp.where(r[0] > l[0], r[1], l[1]))",),
    "": ("lambda l, r: (l[0], r[1])",),
}


def _long(w, blocks):
    """A shape with one long dimension, and that dimension."""
    shape = [w.pick(2, 1, 3, 4) for _ in range(w.between(0, 2))]
    dim = w.between(0, len(shape))
    shape.insert(dim, w.mesh.size * w.pick(*blocks) - w.pick(0, 0, 0, 1, 3))
    return shape, dim


def _tamed(w, text):
    """Below one, so that long products stay finite. A NaN stays."""
    return (
        f"jnp.cos(jnp.clip({text}.real, -9, 9)).astype({text}.dtype)"
        if "inexact" in w.traits
        else text
    )


def _with_gradient(w, f, *arguments):
    """For gradients the inputs are finite, since one term that is not spoils a whole sum."""
    if "inexact" not in w.traits or "sums" not in w.traits or w.one_in(2):
        return f"({f})({', '.join(arguments)})"
    finite = ", ".join(f"jnp.nan_to_num({each})" for each in arguments)
    loss = w.pick("jnp.sin({} / 8).real.sum()", "{}.real.sum()").format(f"({f})(*p)")
    return f"sum(jax.grad(lambda p: {loss})(({finite},)))"


@family(1, "placing")
def tree_scan(w, x):
    if "storage" in w.traits:
        return None
    shape, dim = _long(w, (8, 4, 16, 6, 15))
    usable = [f for needs, some in _COMBINERS.items() if {*needs.split()} <= w.traits for f in some]
    combiner = w.pick(*usable).format(scale=w.pick("0.5", "jnp.cos(u.sum() / u.size) / 2"))
    f = f"lambda u, v: lax.associative_scan({combiner}, (u, v), {w.one_in(3)}, {dim})[1]"
    sources = (w.arrays[0], x) if ">" in combiner else (w.pick(*w.arrays), x)
    pair = [w.laid_out(each, shape, dim) for each in sources]
    if "sums" in w.traits and ">" not in combiner:
        return _with_gradient(w, f, *(_tamed(w, each) for each in pair))
    if {"inexact", "exact"} <= w.traits:
        pair = [_without_negative_zeros(w, each) for each in pair]
    return f"({f})({', '.join(pair)})"


def _without_negative_zeros(w, text):
    """JAX interleaves the halves of a scan by adding zeros, which XLA is free to leave out."""
    part = "(lambda p: jnp.where(p == 0, jnp.zeros_like(p), p))"
    if "real" in w.traits:
        return f"{part}({text})"
    return f"(lambda c: lax.complex({part}(c.real), {part}(c.imag)))({text})"


@family(1, "placing sums")
def affine_scan(w, x):
    shape, dim = _long(w, (40, 64, 75))
    shape.insert(0, shape.pop(dim))
    gains, offsets = (w.laid_out(each, shape, 0) for each in (w.pick(*w.arrays), x))
    step = w.pick(
        "(s[0] * h[0] + s[1], h[1])",
        "(s[1] - s[0] * h[0], h[1] + s[1] * s[0])",
        "(jnp.where(jnp.arange(h[0].size).reshape(h[0].shape) % 2, s[1], s[0] * h[0]), h[0])",
        "(s[0] * h[1] + s[1], -h[0] * s[0])",
    )
    options = f"(u[0], v[0]), (u, v), reverse={w.one_in(3)}"
    scan = f"lax.scan(lambda h, s: ({step}, h[0] * s[0]), {options})"
    f = f"lambda u, v: (lambda last, rows: rows + last[0] - last[1])(*{scan})"
    is_wild = (
        "kinks" in w.traits and "real" in w.traits and "+ s[1] * s[0]" not in step and w.one_in(3)
    )
    if is_wild:  # overflow and NaN must appear where they do in order
        return f"(lambda u, v: {scan}[1])({_tamed(w, gains)}, {offsets})"
    return _with_gradient(w, f, _tamed(w, gains), _tamed(w, offsets))


@family(1, "placing sums")
def mixing_scan(w, x):
    """A few elements of state that feed each other, as in a recursive filter."""
    rows = _tamed(w, w.laid_out(x, (w.mesh.size * w.pick(300, 400) - w.pick(0, 0, 3), 3), 0))
    step = w.pick(
        "jnp.array([[0, 1, 0], [0, 0, 2], [1, 0, 1]], h.dtype) @ h + s",
        "jnp.roll(h, 1).at[0].set(s[0] * h[1] + s[2])",
        "jnp.stack([h[2] - s[0], h.sum(dtype=h.dtype) * s[1], h[0]])",
        "jnp.pad(h[1:], (0, 1)) + s * h[::-1] + s",
    )
    step = f"({step}) / 4" if "inexact" in w.traits else step
    f = f"lambda u: lax.scan(lambda h, s: ({step}, h), u[0], u, reverse={w.one_in(3)})[1]"
    return _with_gradient(w, f, rows)


@family(1, "placing")
def frames(w, x):
    shape, dim = _long(w, (40, 64))
    hop, width, first = w.pick(2, 1, 3), w.between(2, 7), w.pick(0, 0, 1, 5)
    window = f"lambda k: lax.dynamic_slice_in_dim({w.laid_out(x, shape, dim)}, k, {width}, {dim})"
    starts = f"jnp.arange({first}, {shape[dim] - width + w.pick(1, 1, -4, 9)}, {hop})"
    return f"jax.vmap({window}, out_axes={w.between(0, len(shape))})({starts})"


@family(1, "placing real kinks")
def sorted_lines(w, x):
    """Each line is read or written in an order of its own."""
    shape = [w.mesh.size * w.pick(2, 3) - w.pick(0, 0, 1) for _ in range(2)]
    dim = w.between(0, 1)
    keys, values = (w.laid_out(each, shape, w.between(0, 1)) for each in (w.arrays[0], x))
    order = f"jnp.argsort({keys}, {dim}, descending={w.one_in(3)})"
    taken = f"jnp.take_along_axis({values}, {order}, {dim}, mode='clip')"
    return w.pick(
        taken,
        taken + along(dim, w.pick(":2", "-1:")),
        f"jnp.put_along_axis({keys}, {order}, {values}, {dim}, inplace=False)",
    )


@family(1, "placing")
def known_order(w, x):
    """Indices that JAX sorts, sums and scatters before it uses them."""
    shape, dim = _long(w, (4, 6))
    rows, n = w.laid_out(x, shape, dim), shape[dim]
    return w.pick(
        f"jnp.insert({rows}, {w.between(-n, n)}, {w.fill()}, {dim})",
        rows + along(dim, f"jnp.argsort(jnp.arange({n}) % {w.pick(2, 3)})"),
        rows + along(dim, f"jnp.flatnonzero(jnp.arange({n}) % 5 != 1, size={n})"),
        f"jnp.full({shape}, {w.fill()}).at{along(dim, '1:')}.set({rows}{along(dim, ':-1')})",
    )


@family(1, "placing real kinks")
def long_sort(w, x):
    shape, dim = _long(w, (150, 128, 300))
    keys = x if "exact" in w.traits else w.arrays[0]
    keys, values = (w.laid_out(each, shape, dim) for each in (keys, x))
    if len(shape) > 1 and w.one_in(3):
        keys, values, dim = f"{keys}.ravel()", f"{values}.ravel()", 0
    down = w.one_in(3)
    whole = w.pick(
        f"jnp.sort({keys}, {dim}, descending={down})",
        f"lax.sort_key_val({keys}, {values}, {dim})[1]",
        f"(jnp.argsort({keys}, {dim}, descending={down}) % 7).astype({x}.dtype)",
    )
    k = w.between(1, 9)
    return whole + along(dim, w.pick(":", ":", f":{k}", f"-{k}:", f"-{k + 2}:-1:2"))


@family(1, "placing real kinks")
def order_statistic(w, x):
    """A few places in the middle of a row that is so long that counting beats sorting."""
    shape, dim = _long(w, (16384, 18000))
    shape = [min(extent, 2) if each != dim else extent for each, extent in enumerate(shape)]
    keys = x if "exact" in w.traits else w.arrays[0]
    keys, values = (w.laid_out(each, shape, dim) for each in (keys, x))
    if len(shape) > 1 and w.one_in(3):
        keys, values, dim = f"{keys}.ravel()", f"{values}.ravel()", 0
    n, down = max(shape), w.one_in(3)
    whole = w.pick(
        f"jnp.sort({keys}, {dim}, descending={down})",
        f"lax.sort_key_val({keys}, {values}, {dim})[1]",
        f"(jnp.argsort({keys}, {dim}, descending={down}) % 7).astype({x}.dtype)",
    )
    k = w.between(n // 8, n - n // 8)
    count = f"(row != 0).sum({dim}, keepdims=True)"
    return w.pick(
        f"(lambda row: jnp.take_along_axis(row, {count} // 2, {dim}, mode='clip'))({whole})",
        whole + along(dim, w.pick(f"{k}:{k + 2}", f"{k % 99}::{n // 3}")),
        whole + along(dim, f"jnp.array([{k}, 0, -1]) + {w.integer()}"),
        f"lax.dynamic_slice_in_dim({whole}, {w.integer()} * {k}, {w.pick(1, 2)}, {dim})",
    )


@family(1, "placing real kinks")
def sorted_order(w, x):
    shape = (w.mesh.size * w.pick(512, 600) - w.pick(0, 0, 3),)
    keys, values = (w.laid_out(each, shape, 0) for each in (w.arrays[0], x))
    writes = ["set", "max", *["add"] * ("sums" in w.traits)]
    return f"{values}" + w.pick(
        f"[jnp.argsort({keys})]",
        f"[jnp.argsort({keys})][:{w.between(1, 9)}]",
        f"[(order := jnp.argsort({keys}))][order]",
        f"[(order := jnp.argsort({keys}))].clip(max={keys}[::-1][order])",
        f".at[jnp.argsort({keys})].{w.pick(*writes)}({keys})",
    )


@family(1, "placing")
def shuffle(w, x):
    shape = [w.mesh.size * w.pick(2, 3) - w.pick(0, 0, 1) for _ in range(2)]
    dim = w.between(0, 1)
    rows, n = w.laid_out(x, shape, dim), shape[dim]
    at = along(dim, f"(jnp.arange({n}) * {w.pick(5, 7)} + {w.integer()}) % {n + 2} - 1")
    adds = [f"{rows}.at{at}.add({w.laid_out(x, shape, dim)})"] * ("sums" in w.traits)
    return w.pick(f"{rows}.at{at}.get(mode='clip')", *adds)


@family(1, "placing sums inexact kinks")
def tall_factors(w, x):
    """The matrix is well conditioned. Singular vectors may flip their signs with any rounding."""
    width = w.pick(2, 1, 3, 4)
    shape = (*[2] * w.one_in(3), w.mesh.size * w.pick(16, 24) - w.pick(0, 0, 1), width)
    waves = f"jnp.sin(jnp.outer(1 + jnp.arange({shape[-2]}), 1 + jnp.arange({width})))"
    noise = _tamed(w, f"jnp.nan_to_num({w.laid_out(x, shape, len(shape) - 2)})")
    a = f"({noise} / 64 + {waves}.astype({x}.dtype))"
    return w.pick(
        f"jnp.concatenate(jnp.linalg.qr({a}), -2)",
        f"jnp.linalg.qr({a}, mode='r')",
        f"(lambda u, s, v: u * s[..., None, :] @ v)(*jnp.linalg.svd({a}.mT, full_matrices=False))",
        f"jnp.linalg.svd({a}, compute_uv=False).astype({x}.dtype)",
        f"(lambda u, s, v: u * s[..., None, :] @ v)(*jnp.linalg.svd({a}, full_matrices=False))",
    )


@family(1, "placing real kinks sums inexact")
def sorted_end_gradient(w, x):
    """Only the inputs are sorted, since rounding may reorder near ties."""
    shape, dim = _long(w, (16, 128))
    k = w.between(1, 5)
    end = f"jnp.sort(u, {dim}){along(dim, w.pick(f':{k}', f'-{k}:', f'1:{k + 1}'))}"
    keys, weights = w.laid_out(w.arrays[0], shape, dim), w.fit(x, with_extent(shape, dim, k))
    return f"jax.vjp(lambda u: {end}, {keys})[1]({weights})[0]"


@family(1, "placing real kinks sums inexact")
def order_statistic_gradient(w, x):
    """Places that are found at run time, with repeats and out of range, and ties among the keys."""
    shape, dim = _long(w, (16, 128, 4096))
    k, row = w.between(1, 3), f"lax.sort(u, {dim}, is_stable={not w.one_in(4)})"
    places = f"jnp.array({[w.between(-2, 20) for _ in range(k)]}) * {w.integer()}"
    reads = [
        f"jnp.take(s, {places}, {dim}, mode={w.pick('clip', 'fill')!r}, fill_value=1)",
        f"lax.dynamic_slice_in_dim(s, {w.integer()} * 3, {k}, {dim})",
        f"jnp.flip(s, {dim}){along(dim, f'1:{k + 1}')}",
        f"jnp.take_along_axis(s, (s > 1).sum({dim}, keepdims=True), {dim}, mode='clip')",
    ]
    terms = [
        f"jnp.zeros({with_extent(shape, dim, k)}, u.dtype)",
        *w.shuffled(reads)[: w.pick(1, 2)],
    ]
    keys, weights = w.laid_out(w.arrays[0], shape, dim), w.fit(x, with_extent(shape, dim, k))
    return f"jax.vjp(lambda u: (lambda s: {' + '.join(terms)})({row}), {keys})[1]({weights})[0]"


@family(1, "placing")
def uneven_rows(w, x):
    """Each row is written at places of its own, and the devices do not divide the rows."""
    rows, width = w.mesh.size * w.pick(1, 2) + w.pick(1, 2, 3), w.pick(5, 8)
    places = f"(jnp.arange({2 * rows}).reshape(-1, 2) * 3 + {w.integer()}) % {width + 2}"
    axes = partition_spec([tuple(w.shuffled(w.mesh.axis_names))])
    table, at = (f"constrain({each}, {axes})" for each in (w.fit(x, (rows, width)), places))
    return f"jax.vmap(lambda r, k: r.at[k].set({w.fill()}))({table}, {at})"

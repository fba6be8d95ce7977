"""Runs of operations that take whole lines or matrices, and so gain from another layout."""

from dataclasses import replace

from fuzz.writer import along, family, with_extent, without_dim


def _matrix(w, rows, columns):
    """A constant of zeros and ones. JAX would pass a large NumPy one as an argument."""
    library = "np" if rows * columns <= 128 else "jnp"
    entries = f"{library}.arange({rows * columns}).reshape({rows}, {columns}) * {w.pick(3, 7)} % 5"
    return f"({entries} < 2).astype(jnp.{w.dtype})"


def _tamed(w, text, terms):
    return f"(({text}) / {terms})" if "inexact" in w.traits else f"({text})"


@family(1, "sums")
def stacked_products(w, x):
    """A few steps of an iteration on each matrix of a stack, as in Muon."""
    if x.rank < 3 or max(x.shape) > 100:
        return None
    dim, terms = w.between(0, x.rank - 3), x.shape[-1] * x.shape[-2]
    step = f"lambda u: u + {_tamed(w, 'u @ u.mT @ u', 8 * terms)}"
    start = w.pick(f"{x}", f"jnp.flip({x}, {dim})")
    return w.pick(
        f"({step})(({step})({start}))",
        f"lax.fori_loop(0, 2, lambda _, c: ({step})(c), {start})",
        f"lax.cond(i > 4, {step}, lambda u: u, {start})",
    )


@family(1, "sums placing")
def few_layers(w, x):
    """A stack with fewer matrices than devices, which take a part of an axis or padding."""
    shape = (*w.pick((2,), (3,), (4,), (6,), (2, 2), (2, 3)), 2 * w.mesh.size, 8 * w.mesh.size)
    rows = f"P({'None, ' * (len(shape) - 2)}{tuple(w.shuffled(w.mesh.axis_names))})"
    step = f"lambda u: u + {_tamed(w, 'u @ u.mT @ u', 8 * shape[-1] * shape[-2])}"
    return f"constrain(({step})(({step})(constrain(jnp.resize({x}, {shape}), {rows}))), {rows})"


@family(1, "sums")
def attention(w, x):
    """One dimension is the sequence, and one other holds the heads."""
    if x.rank < 2 or max(x.shape) > 100:
        return None
    letters, along = "abcd"[: x.rank], w.dim(x)
    other = letters.replace(letters[along], "t")
    kept = letters.replace(w.pick(*without_dim(letters, along)), "") if x.rank > 2 else letters
    scores = f"jnp.einsum('{letters},{other}->{kept}t', {x}, {w.like(x.shape)})"
    if w.one_in(2):
        scores = f"jnp.tril({scores})"
    mixed = f"jnp.einsum('{kept}t,{other}->{letters}', {scores}, {w.like(x.shape)})"
    return _tamed(w, mixed, x.shape[along] * max(x.shape))


@family(1, "sums placing")
def grouped_attention(w, x):
    """The products of attention's backward pass, where query heads share keys."""
    axes, steps = tuple(w.shuffled(w.mesh.axis_names)), w.mesh.size * w.pick(4, 8)
    heads, groups = w.mesh.size * w.pick(1, 1, 2), w.pick(1, 1, 2)
    q = f"constrain(jnp.resize({x}, {(steps, heads, groups, 2)}), P({axes}))"
    k = f"constrain(jnp.resize({w.like(x.shape)}, {(steps, heads, 2)}), P({axes}))"
    order = w.pick("ngts", "ntgs", "gnts", "nstg")
    scores = f"jnp.where(jnp.tri({steps}, dtype=bool){_spread(order)}, s, jnp.zeros_like(s))"
    product = w.pick(f"'{order},tngh->snh', {scores}, q", f"'{order},snh->tngh', {scores}, k")
    both = f"lambda q, k: (lambda s: jnp.einsum({product}))(jnp.einsum('tngh,snh->{order}', q, k))"
    return _tamed(w, f"constrain(({both})({q}, {k}), P({axes}))", 4 * steps)


def _spread(order):
    """The index that gives a matrix of `t` and `s` the other dimensions too."""
    return f"[{', '.join(':' if letter in 'ts' else 'None' for letter in order)}]"


@family(1, "sums")
def dense_transforms(w, x):
    """A constant matrix along each of some dimensions, and maybe the way back."""
    if max(x.shape) > 300:
        return None
    dims, text = w.shuffled(range(x.rank))[: w.between(1, 3)], f"{x}"
    sizes = {dim: w.pick(x.shape[dim], x.shape[dim], x.shape[dim] // 2 + 1) for dim in dims}
    ways = [[(dim, x.shape[dim], sizes[dim]) for dim in dims]]
    ways += [[(dim, sizes[dim], x.shape[dim]) for dim in dims]] * w.between(0, 1)
    for way in ways:
        for dim, old, new in way:
            product = f"jnp.tensordot({text}, {_matrix(w, old, new)}, ({dim}, 0))"
            text = f"jnp.moveaxis({product}, -1, {dim})"
        text = _tamed(w, f"3 * {text}", 3 * max(x.shape) ** len(dims))
    return text


@family(1, "sums")
def scan_along(w, x):
    """A recurrence that no summary describes, along one dimension after another."""
    text = f"{x}"
    for dim in w.shuffled(range(x.rank))[: w.between(1, 2)]:
        if x.rank < 2 or x.shape[dim] > 100:
            return None
        first = w.pick(w.like, lambda shape: f"jnp.zeros({shape}, {x}.dtype)")
        mixed = "jnp.cos(c.real) + r" if "inexact" in w.traits else "c * r + 1"
        start, lines = first(without_dim(x.shape, dim)), f"jnp.moveaxis({text}, {dim}, 0)"
        scan = f"lax.scan(lambda c, r: ({mixed},) * 2, {start}, {lines}, reverse={w.one_in(3)})"
        text = f"jnp.moveaxis({scan}[1], 0, {dim})"
    return text


@family(1, "sums inexact real")
def line_solve(w, x):
    """A tridiagonal system with many right-hand sides, or one system for each line."""
    dim = w.dim(x)
    n = x.shape[dim]
    if x.rank < 2 or n < 3:
        return None
    if x.rank == 2 and w.one_in(2):
        ones, lines, to = f"jnp.ones({n}, {x}.dtype)", f"jnp.moveaxis({x}, {dim}, 0)", 0
    else:
        ones = f"jnp.ones({(*without_dim(x.shape, dim), n)}, {x}.dtype)"
        lines, to = f"jnp.moveaxis({x}, {dim}, -1)[..., None]", -1
    bands = f"{ones}.at[..., 0].set(0), 4 * {ones}, {ones}.at[..., -1].set(0)"
    solved = f"lax.linalg.tridiagonal_solve({bands}, {lines}){'[..., 0]' * (to == -1)}"
    return f"jnp.moveaxis({solved}, {to}, {dim})"


@family(1, "real kinks exact")
def sorted_lines(w, x):
    """Several steps along one dimension, which can all share a layout."""
    dim = w.dim(x)
    half = with_extent(x.shape, dim, (x.shape[dim] + 1) // 2)
    again = f"jnp.sort(jnp.roll(jnp.sort({x}, {dim}), 1, {dim}), {dim}, descending=True)"
    return w.pick(again, f"lax.slice({again}, {(0,) * x.rank}, {half})")


@family(1, "sums inexact real")
def few_modes(w, x):
    """A spectral filter that keeps the corners of the spectrum, as a neural operator does."""
    dims = sorted(w.shuffled(range(x.rank))[: w.between(2, 3)])
    if len(dims) < 2:
        return None
    sizes = [max(n, w.pick(16, 17, 24)) if dim in dims else n for dim, n in enumerate(x.shape)]
    x = replace(x, name=w.fit(x, sizes), shape=tuple(sizes))
    is_real, kept = not w.one_in(3), [max(x.shape[dim] // w.pick(6, 8), 1) for dim in dims]
    forth, back = ("rfftn", "irfftn") if is_real else ("fftn", "ifftn")
    index = [":"] * x.rank
    for dim, count in zip(dims, kept, strict=True):
        index[dim] = f":{count}"
    corners = [", ".join(index)]
    if w.one_in(2):
        index[dims[0]] = f"-{kept[0]}:"
        corners.append(", ".join(index))
    updates = "".join(f".at[{corner}].set(2 * f[{corner}])" for corner in corners)
    spectrum = f"(lambda f: jnp.zeros_like(f){updates})(jnp.fft.{forth}({x}, axes={dims}))"
    return f"jnp.fft.{back}({spectrum}, {[x.shape[dim] for dim in dims]}, {dims}).real"


@family(1, "sums inexact real")
def framed_transforms(w, x):
    """Transforms of several dimensions between shifts, pads and crops, as for dealiasing."""
    dims = sorted(w.shuffled(range(x.rank))[: w.between(2, 3)])
    if len(dims) < 2 or min(x.shape[dim] for dim in dims) < 2:
        return None

    def moved(text):
        dim, k = w.pick(*dims), w.between(1, 9)
        widths = [(w.between(0, k), k) if d in dims else (0, 0) for d in range(x.rank)]
        third = f"((u.shape[{dim}] + 2) // 3)"
        low, high = along(dim, f":{third}"), along(dim, f"-{third}:")
        wider = f"jnp.zeros_like(jnp.concatenate([u, u], {dim}))"
        step = w.pick(
            f"jnp.fft.fftshift(u, {dims})",
            f"jnp.fft.ifftshift(u, {dims})",
            f"jnp.roll(u, {k}, {w.between(0, x.rank - 1)})",
            f"jnp.pad(u, {widths})",
            f"jnp.concatenate([u{low}, u{high}], {dim})",
            f"{wider}.at{low}.set(u{low}).at{high}.set(u{high})",
            f"u{low}",
            w.pick("0.5 * u", "u + 1", "jnp.conj(u)", "-u"),
        )
        return f"(lambda u: {step})({text})"

    def some(text):
        for _ in range(w.between(0, 3)):
            text = moved(text)
        return text

    is_real, norm = w.one_in(2), w.pick("None", "'ortho'")
    forth = f"jnp.fft.{'r' * is_real}fftn({some('v')}, axes={dims}, norm={norm})"
    sizes = [x.shape[dim] + w.pick(0, 0, 3, 8) for dim in dims] if is_real else None
    back = w.pick(f"i{'r' * is_real}fftn", f"i{'r' * is_real}fftn", "fftn")
    f = f"lambda v: {some(f'jnp.fft.{back}({some(forth)}, {sizes}, {dims}, {norm})')}.real"
    gradient = f"(lambda y, pull: pull(y)[0])(*jax.vjp({f}, {x}))"
    return gradient if w.one_in(4) else f"({f})({x})"


@family(1, "sums inexact real")
def symmetrised_inverse(w, x):
    """As JAX prepares a real inverse for GPUs, or nearly so."""
    count = min(x.rank, w.pick(3, 3, 2))
    if count < 2 or x.shape[-1] < 4:
        return None
    dims, corner = tuple(range(-count, 0)), ", ".join(["...", *"0" * count])
    spectrum = f"(jnp.fft.rfftn({x}, axes={dims}) * (1 + 2j))" + w.pick(
        "", f".at[{corner}].set({w.pick(0, 3)})", ".at[..., 0].set(0)", ".at[..., 1:, -1].set(0)"
    )
    widths = [(0, w.pick(0, 0, 5) * (dim >= x.rank - count)) for dim in range(x.rank)]
    flip = f"jnp.roll(jnp.flip(s, {dims[:-1]}), {w.pick(1, 1, 1, 0)}, {dims[:-1]})"
    half = f"lambda s: {w.pick(0.5, 0.5, 0.5, 0.25)} * (s + jnp.conj({flip}))"
    parts = "[h(f[..., :1]), f[..., 1:-1], h(f[..., -1:])]"
    joined = f"(lambda f, h: jnp.concatenate({parts}, -1))(jnp.pad({spectrum}, {widths}), {half})"
    return f"jnp.fft.irfftn({joined}, axes={dims})"


@family(1, "placing sums")
def unrolled_sweep(w, x):
    """Down the rows and up again, as JAX solves a tridiagonal system on TPUs."""
    shape = [w.mesh.size * w.pick(2, 3, 5), *(w.pick(8, 9, 16, 3) for _ in range(w.between(1, 2)))]
    rows, unroll = w.laid_out(x, shape, 0), w.pick(2, 3, 4, 8)
    step = _tamed(w, w.pick("r - h", "r + jnp.roll(h, 1, 0)", "r + h.sum(0, dtype=h.dtype)"), 16)
    down = f"lax.scan(lambda h, r: ({step},) * 2, u[0], u[1:], unroll={unroll})"
    up = f"lax.scan(lambda h, r: ({step}, h), last, ys, reverse=True, unroll={unroll})"
    joined = f"(lambda end, zs: jnp.concatenate([end[None], zs]))(*{up})"
    return f"(lambda u: (lambda last, ys: {w.pick('ys', joined)})(*{down}))({rows})"


@family(1, "sums inexact real")
def cosine_transform(w, x):
    dims = w.shuffled(range(x.rank))[: w.between(1, 2)]
    options = f"axes={dims}, norm='ortho'"
    there = f"jax.scipy.fft.dctn({x}, {options})"
    return w.pick(there, f"jax.scipy.fft.idctn(2 * {there}, {options})")


@family(1, "sums inexact placing")
def long_line(w, x):
    """A convolution of sharded lines, with no other dimension to move the axes to."""
    length = w.mesh.size * (w.mesh.size * w.pick(1, 2, 3) + w.pick(0, 0, 1, 3))
    axes = tuple(w.shuffled(w.mesh.axis_names))
    lines = f"constrain(jnp.resize({x}, ({w.pick(1, 2)}, {length})), P(None, {axes}))"
    if "real" in w.traits and w.one_in(2):
        half = f"jnp.fft.rfft({lines}.astype('float32')) * jnp.cos(jnp.arange({length // 2 + 1}))"
        return f"jnp.fft.irfft({half}, {length}).astype({x}.dtype)"
    back = f"jnp.fft.ifft(jnp.fft.fft({lines}) * jnp.cos(jnp.arange({length})))"
    return f"{back}{'.real' * ('real' in w.traits)}.astype({x}.dtype)"


@family(1, "sums")
def binned(w, x):
    """Many points into a few bins, of which one is out of range, after a stencil."""
    bins, shifted = w.pick(2, 3, 5), f"jnp.roll({x}, 1, {w.dim(x)}) + {x}"
    how = w.pick("add", *["max", "min"] * ({"real", "kinks"} <= w.traits))
    places = f"(jnp.indices({x.shape}).sum(0) + i) % {bins + 1}"
    return f"jnp.ones({bins}, {x}.dtype).at[{places}].{how}({shifted}, mode='drop')"


@family(1, "sums")
def equal_leaves(w, x):
    """The same iteration on several arrays."""
    if x.rank != 2 or max(x.shape) > 100:
        return None
    step = f"lambda u: u + {_tamed(w, 'u @ u.T @ u', 8 * x.shape[0] * x.shape[1])}"
    run = w.pick(
        f"({step})(({step})(leaf))", f"lax.fori_loop(0, 3, lambda _, c: ({step})(c), leaf)"
    )
    leaves = [f"{x} - {w.like(x.shape)}" for _ in range(w.pick(2, 3, 4, 8, 9))]
    if "placing" in w.traits and w.one_in(2):  # every other one is stored transposed
        rows = f"P({w.mesh.axis_names})"
        turned = ("constrain({}, {})", "constrain(({}).T, {}).T")
        leaves = [turned[k % 2].format(leaf, rows) for k, leaf in enumerate(leaves)]
    return f"sum((k + 1) * {run} for k, leaf in enumerate([{', '.join(leaves)}]))"


@family(1, "sums")
def diagonalised(w, x):
    """A solve in the eigenvectors of each dimension, written without regard to their order."""
    if x.rank != 2 or max(x.shape) > 300:
        return None
    a, b = (_matrix(w, n, n) for n in x.shape)
    there = _tamed(w, f"a.T @ {x} @ b", x.shape[0] * x.shape[1])
    back = _tamed(w, f"a @ ({there} * {w.like(x.shape)}) @ b.T", x.shape[0] * x.shape[1])
    return f"(lambda a, b: {back})({a}, {b})"


@family(1, "placing real kinks exact")
def crowded_lines(w, x):
    """Work along one dimension of a grid, whose other has blocks that cannot be split evenly."""
    if len(w.mesh.axis_names) < 2:
        return None
    first, second = w.shuffled(w.mesh.axis_names)[:2]
    shape = w.mesh.shape[first] * w.pick(4, 8), w.mesh.shape[second] * w.pick(9, 11, 17, 33)
    grid = f"constrain(jnp.resize({x}, {shape}), P({first!r}, {second!r}))"
    step = "lambda c, r: (jnp.where(c > r, c, r), c)"
    work = w.pick(
        "jnp.sort(u, 0)",
        "jnp.where(u > 0, jnp.sort(u, 0, descending=True), u)",
        "jnp.take_along_axis(u[::-1], jnp.argsort(u, 0), 0)",
        f"u[(jnp.arange({shape[0]}) * 5 + i) % {shape[0]}]",
        f"lax.scan({step}, u[0], u, reverse={w.one_in(3)})[1]",
    )
    return f"constrain((lambda u: {work})({grid}), P({first!r}, {second!r}))"

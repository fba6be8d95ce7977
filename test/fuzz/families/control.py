"""Steps that call a function: loops, branches, `vmap` and gradients."""

from dataclasses import replace

from fuzz.writer import family, without_dim


@family(3, "nesting")
def time_loop(w, x):
    f, count = w.function(x.shape, x.shape), w.between(1, 3)
    return w.pick(
        f"lax.fori_loop(0, {count}, lambda _, c: {f}(c), {x})",
        f"lax.scan(lambda c, _: ({f}(c), c), {x}, length={count})[{w.between(0, 1)}]",
        *[f"lax.fori_loop(0, {w.integer()} % 3, lambda _, c: {f}(c), {x})"] * ("kinks" in w.traits),
    )


@family(1, "nesting")
def branch(w, x):
    first, second = w.function(x.shape, x.shape), w.function(x.shape, x.shape)
    return f"lax.cond({w.integer()} > 1, {first}, {second}, {x})"


@family(2, "nesting")
def map_rows(w, x):
    if x.has_rows:
        f = w.function(x.shape[1:], without="placing")
        return f"lax.map({f}, {x}, batch_size={w.pick(None, w.between(1, x.shape[0]))})"


@family(1, "nesting")
def vmap(w, x):
    if x.rank > 1:
        dim = w.dim(x)
        return f"jax.vmap({w.function(without_dim(x.shape, dim), without='placing')}, {dim})({x})"


@family(2, "nesting sums")
def scan_rows(w, x):
    """Accumulation, stacked statistics, or a true recurrence."""
    if x.has_rows:
        row = x.shape[1:]
        f, dims = w.function(row, row), [w.between(0, len(row) - 1)]
        total = f"{f}(r).sum({dims}, keepdims=True, dtype=r.dtype)"
        zeros = f"jnp.zeros_like({x}[0].sum({dims}, keepdims=True), {x}.dtype)"
        return w.pick(
            f"lax.scan(lambda c, r: (c + {total}, None), {zeros}, {x})[0]",
            f"lax.scan(lambda c, r: (c - r, {total} + c.max().astype(r.dtype)), {x}[0], {x})[1]"
            if {"real", "kinks"} <= w.traits
            else f"lax.map(lambda r: {total}, {x})",
            f"lax.scan(lambda c, r: (c + r, {f}(c)), {x}[0], {x}, reverse={w.one_in(2)})[1]",
        )


@family(1, "nesting kinks")
def vmapped_while(w, x):
    if x.rank > 1:
        f = w.function(x.shape[1:], x.shape[1:], without="placing")
        loop = f"lambda r, n: lax.fori_loop(0, n, lambda _, c: {f}(c), r)"
        return f"jax.vmap({loop})({x}, (jnp.arange({x.shape[0]}) + {w.integer()}) % 3)"


@family(4, "nesting sums inexact real")
def gradient(w, x):
    f = w.function(x.shape, without="kinks")
    return f"jax.grad(lambda v: jnp.arctan({f}(v)).sum())({x})"


@family(1, "nesting placing")
def unrolled_map(w, x):
    """The rows of a trip may lie on two devices."""
    row, rows = (w.pick(4, 6, 8),), w.mesh.size * w.pick(2, 4, 5)
    table = w.laid_out(x, (rows, *row), 0)
    f = w.function(row, without="placing")
    scan = f"lax.scan(lambda _, r: (None, {f}(r)), None, {table}, unroll={w.pick(3, 3, 2, 5, 7)})"
    return f"{scan}[1]"


def _windowed_map(w, x):
    """A function and its argument. Each trip reads windows near its own position."""
    hop, trips = w.pick(1, 1, 2, 3), w.mesh.size * w.pick(1, 2, 3, 4) - w.pick(0, 0, 0, 1)
    length, trips = max(hop * trips + w.pick(0, 0, 0, 1, 2), 1), max(trips, 1)
    size, rest = min(hop + w.pick(0, 0, 1, 2), length), (w.pick(2, 4, 6),) * w.between(0, 1)
    array, f = w.laid_out(x, (length, *rest), 0), w.function((size, *rest), (hop, *rest), "placing")

    def window():
        start = f"(t * {hop} + {w.pick(0, 0, -1, 1, -2)})"
        start = w.pick(start, start, f"jnp.maximum({start}, 0)", f"({start} % {length})")
        start = f"({length - size} - {start})" if w.one_in(8) else start
        return f"lax.dynamic_slice_in_dim(u, {start}, {size})"

    both = f"(lambda a, b: {w.combine('a', 'b')})"
    made = f"{f}({w.pick(window(), f'{both}({window()}, {window()})')})"
    if w.one_in(5):  # every trip reads all of it too
        made = f"{both}({made}, jnp.resize(u[::-1], {(hop, *rest)}))"
    order = w.pick("t", "t", f"({trips - 1} - t)")
    place = f"{order} * {hop} + {w.pick(0, 0, 0, 1)}"
    write = f"lax.dynamic_update_slice_in_dim(o, (lambda t: {made})({order}), {place}, 0)"
    loops = [
        f"lax.map(lambda t: {made}, jnp.arange({trips}))",
        f"lax.map(lambda t: {made}, np.arange({trips}) // 2 * 2, batch_size={w.pick(None, 2)})",
        f"lax.scan(lambda t, _: (t + 1, {made}), 0, length={trips}, reverse={w.one_in(4)})[1]",
        f"lax.fori_loop(0, {trips}, lambda t, o: {write}, {w.pick('u', 'jnp.ones_like(u)')})",
    ]
    if "sums" in w.traits and w.dtype != "bool":
        zeros = f"jnp.zeros({(hop, *rest)}, u.dtype)"
        loops.append(f"lax.fori_loop(0, {trips}, lambda t, s: s + {made}, {zeros})")
    return f"lambda u: {w.pick(*loops)}", array


@family(2, "nesting placing")
def windowed_map(w, x):
    f, array = _windowed_map(w, x)
    return f"({f})({array})"


@family(1, "nesting placing sums inexact real")
def windowed_gradient(w, x):
    f, array = _windowed_map(replace(w, traits=w.traits - {"kinks"}), x)
    return f"(lambda y, pull: pull(y)[0])(*jax.vjp({f}, {array}))"


@family(1, "placing kinks")
def callback_branch(w, x):
    """As for a check of errors, which hardly ever calls back."""
    if w.dtype.endswith("64") and w.dtype != "complex64":
        return None  # a callback's thread does not see `jax.enable_x64`
    like = f"jax.ShapeDtypeStruct({x.shape}, {x}.dtype)"
    call = w.pick(
        f"jax.pure_callback(lambda k: np.ones({x.shape}, jnp.{w.dtype}), {like}, j)",
        f"jax.pure_callback(np.flip, {like}, {x})",
    )
    # The judge tells rounding by nudging the inputs, so they must show in either branch.
    return w.combine(f"lax.cond({w.integer()} > {w.pick(4, 50)}, lambda: {call}, lambda: {x})", x)

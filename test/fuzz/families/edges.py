"""Steps at the edges of a type: constants, initial values, accumulators, counters and promises."""

import jax.numpy as jnp

from fuzz.writer import family, partition_spec

_CONSTANTS = {
    "float32": ("np.inf", "-np.inf", "np.nan", "-1.0", "300.7", "-0.5", "3e9", "-1e20"),
    "float16": ("np.inf", "np.nan", "-2.5", "65504"),
    "int32": ("-1", "2**31 - 1", "-2**31", "257"),
    "uint32": ("np.uint32(2**32 - 1)", "np.uint32(2**31)"),
    "int8": ("-128", "127"),
}
_COUNTERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "uint32")


def _combiner(w):
    """The name in `lax` of an associative operation on the writer's type, or None."""
    names = ["add"] * ("sums" in w.traits)
    names += ["max", "min"] * ("real" in w.traits)
    names += ["bitwise_and", "bitwise_or", "bitwise_xor"] * ("bits" in w.traits)
    names += ["mul"] * ({"bits", "sums"} <= w.traits)
    return w.pick(*names) if names else None


@family(4, "kinks bits")
def saturating_cast(w, x):
    return cast_constant(w, x)


@family(2, "kinks")
def cast_constant(w, x):
    source = w.pick(*["float32"] * 3, *_CONSTANTS)
    value = w.pick(*_CONSTANTS[source])
    if "exact" not in w.traits:  # a huge finite value would swamp the tolerance
        source, value = "float32", w.pick("np.inf", "-np.inf", "np.nan", "-0.0", "-1.3")

    def full(shape):
        return f"jnp.full({shape}, {value}, {source!r}).astype({x}.dtype)"

    how = _combiner(w)
    options = [f"jnp.concatenate([{full((1, *x.shape[1:]))}, {x}[:-1]])"]
    if how and x.has_rows:
        size = w.pick(None, 3, 3)
        options += [
            f"lax.map(lambda r: lax.{how}(*r), ({x}, {full(x.shape)}), batch_size={size})"
        ] * 2
    if {"sums", "bits"} <= w.traits and x.rank > 1:
        first, second = (f"({y}).sum(0, dtype={x}.dtype)" for y in (x, f"{x} * {x}"))
        options.append(f"{first} * {full(x.shape[1:])} + {second}")
    return w.pick(*options)


@family(3, "real kinks")
def extremum(w, x):
    how, dim = w.pick("max", "min"), w.dim(x)
    first, second = (f"{y}.{how}({dim}, keepdims=True)" for y in (x, w.like(x.shape)))
    hits = f"{x} == {first}"
    if "exact" not in w.traits:  # rounding may pick among near ties, but some element must be equal
        hits = f"~({hits}).any({dim}, keepdims=True)"
    return w.pick(
        f"{x}.ravel().{how}(keepdims=True)",
        f"jnp.{how}imum({first}, {second})",
        f"jnp.where({hits}, {w.fill()}, {x})",
    )


@family(4, "kinks")
def accumulate_rows(w, x):
    """A scan whose carry starts from any value."""
    if x.has_rows and (how := _combiner(w)):
        row, shape = "r", x.shape[1:]
        if how in ("max", "min") and w.one_in(2):
            row, shape = f"r.{how}()", ()
        start = w.pick(f"jnp.full({shape}, {w.fill()})", f"{x}[0]" if shape else w.fill())
        step = f"lambda c, r: (lax.{how}(c, {row}), None)"
        return f"lax.scan({step}, {start}, {x}, reverse={w.one_in(3)})[0]" + "[None]" * (not shape)


@family(2, "kinks")
def reduce_from(w, x):
    """XLA may apply an initial value more than once, so sums and products get theirs outside."""
    if how := _combiner(w):
        dims = sorted({w.dim(x) for _ in range(w.between(1, 2))})
        start, after = w.fill(), ""
        if how in ("add", "mul", "bitwise_xor"):
            sign = {"add": "+", "mul": "*", "bitwise_xor": "^"}[how]
            start, after = f"jnp.{w.dtype}({int(how == 'mul')})", f" {sign} {start}"
        return f"jnp.expand_dims(lax.reduce({x}, {start}, lax.{how}, {dims}), {dims}){after}"


@family(3, "kinks")
def window_from(w, x):
    how = "add" if "sums" in w.traits and w.one_in(2) else _combiner(w)
    if how and min(x.shape) > 1:
        sizes = [w.pick(1, 2, 3) if n > 4 else 1 for n in x.shape]
        strides, gaps = ([w.pick(1, 1, 1, 2) for _ in sizes] for _ in range(2))
        spread = [w.pick(1, 2) for _ in sizes]
        padding = [(w.between(0, size - 1), w.between(0, size - 1)) for size in sizes]
        window = f"{sizes}, {strides}, {padding}, {spread}, {gaps}"
        start = w.pick(w.fill(), f"jnp.{w.dtype}(1)")
        return f"lax.reduce_window({x}[1:], {start}, lax.{how}, {window})[1:]"


@family(24, "half arithmetic kinks")
def cancelling_sum(w, x):
    """Halves of 64 and -64 sum to exactly 0 in any order, but a scaled part overflows."""
    dim = w.dim(x)
    n = x.shape[dim]
    if x.rank > 1 and 4 <= n <= 1000:
        halves = f"(64 * jnp.sign(2 * jnp.indices({x.shape})[{dim}] - {n - 1})).astype('float16')"
        terms = f"jnp.where(jnp.isnan({x}), {x}, {halves})"
        ones = f"jnp.full((4, {n}), k != 1000, 'float16')"
        total = w.pick(
            f"jnp.tensordot({ones}, {terms}, (1, {dim}))",
            f"lax.reduce({terms} * (k != 1000), np.float16(0), lax.add, [{dim}])",
        )
        zeros = f"jnp.zeros_like((lambda k: {total})(0))"
        return w.pick(
            f"((lambda k: {total})(i) * jnp.float16(1024 * (j != 1000)))[:2]",
            f"lax.fori_loop(0, 600, lambda k, s: s + {total}, {zeros})"
            if x.shape[0] * x.shape[1] < 2000 and x.rank == 2
            else None,
        )


@family(3, "kinks")
def counted_rows(w, x):
    """A `while_loop` over rows, whose counter may count down, skip, or wrap around."""
    n, counter = x.shape[0], w.pick(*_COUNTERS)
    if x.rank > 1 and n <= 100:
        low, high = int(jnp.iinfo(counter).min), int(jnp.iinfo(counter).max)

        def literal(value):
            return f"np.{counter}({(value - low) % (high - low + 1) + low})"

        down = f">= {literal(0)}" if low else f"< {literal(n)}"
        start, step, test = w.pick(
            *[(n - 1, -1, down)] * 5,
            (n - 1, -1, f"!= {literal(-1)}"),
            (0, w.pick(1, 2, 3), f"< {literal(n)}"),
            (high - n + 1, 1, f">= {literal(high - n + 1)}"),
            (high - 1, 1, f"!= {literal(high - 1 + n)}"),
            (0, 1, f"< ({w.integer()} % {n + 1}).astype({counter!r})"),
        )
        at = "s[0]" if start < n else f"s[0] - {literal(start)}"
        row = w.combine(f"{x}[{at}]", w.like(x.shape[1:])) if w.one_in(2) else f"{x}[{at}]"
        body = f"lambda s: (s[0] + {literal(step)}, s[1].at[{at}].set({row}))"
        first = f"({literal(start)}, jnp.full_like({x}, {w.fill()}))"
        return f"lax.while_loop(lambda s: s[0] {test}, {body}, {first})[1]"


@family(2, "sums kinks placing")
def promised_scatter(w, x):
    """Its indices are unique and sorted, and often too few to divide among the devices."""
    n = x.shape[0]
    count = max(1, n - w.pick(0, 1, 3, 3))
    rows = partition_spec(w.spec(rank=1))
    at = f"constrain(jnp.arange({n}) + (i == 1000), {rows})[:{count}]"
    promise = w.pick("unique_indices=True", "indices_are_sorted=True")
    how = w.pick("add", "add", "add", "set", *["max"] * ("real" in w.traits))
    start = f"jnp.full({x.shape}, {w.pick(0, 0, w.fill())}, {x}.dtype)"
    terms = (f"{start}.at[{at}].{how}({y}[:{count}], {promise})" for y in (x, f"({x} * {x})"))
    return f"constrain({' + '.join(terms)}, {w.pick('P()', 'P()', rows)})"


@family(3, "kinks")
def indexed_rows(w, x):
    """A map whose body gathers or scatters, at indices that come from an argument."""
    if x.has_rows:
        source = w.fit(w.arrays[0], x.shape)
        keys = f"({source}.real.astype('float32') * 64).astype('int32')"
        table, n = w.pick(*w.arrays), x.shape[1]
        if table.rank > 1 and "placing" in w.traits and w.one_in(2):  # an embedding
            rows, *others = w.mesh.axis_names
            tokens = f"constrain({keys} % {table.shape[0]}, P({rows!r}))"
            placed = f"constrain({table}, {partition_spec(others)})"
            return f"(lambda t: lax.map(lambda r: t[r], {tokens}))({placed})"
        first = f"r[1].reshape({n}, -1)[:, 0] % {n}"
        bodies = [f"{table}[{first} % {table.shape[0]}]", f"r[0][{first}]"]
        if n % 2 == 0:
            bodies.append("r[0].reshape(2, -1)[r[1].reshape(2, -1)[:, 0] % 2]")
        if "sums" in w.traits:
            bodies.append(f"r[0].at[{first}].add(r[0])")
        return f"lax.map(lambda r: {w.pick(*bodies)}, ({x}, {keys}))"

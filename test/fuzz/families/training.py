"""Loops over microbatches, stacks of layers and the stages of a pipeline."""

import math

from fuzz.writer import Array, family, partition_spec


def _axes(w):
    """Some mesh axes for one dimension, their number of devices, and an axis that is left."""
    names = w.shuffled(w.mesh.axis_names)
    taken = names[: w.between(1, len(names))]
    spare = names[-1] if len(taken) < len(names) and w.one_in(2) else None
    return tuple(taken), math.prod(w.mesh.shape[name] for name in taken), spare


def _filled(w, x, shape, spec):
    """Every element comes from `x`, and no two rows are alike."""
    name = f"v{next(w.numbers)}"
    flat = f"jnp.resize({x}.ravel()[:997], {math.prod(shape)})"
    w.lines.append(f"{name} = constrain({flat}.reshape{shape}, {partition_spec(spec)})")
    return Array(name, shape)


def _microbatches(w, x):
    axes, devices, spare = _axes(w)
    trips, rows = w.pick(2, 3, 5, 7, devices), w.pick(1, 2, 3) * devices + w.one_in(8)
    rows_of = _filled(w, x, (trips * rows, 6), [axes, w.pick(None, None, spare)])
    weight = _filled(w, x, (6, 6), w.pick([None, spare], [axes, spare], [spare, axes]))
    return rows_of, weight, trips, rows


@family(3, "sums placing")
def microbatches(w, x):
    """Totals and outputs, of which some depend on which rows share a microbatch."""
    data, weight, trips, rows = _microbatches(w, x)
    position = f"jnp.arange({rows}).astype(r.dtype)[:, None]"
    batch = w.pick(*["r"] * 9, "r - r[:1]", f"r * {position}", "r + r.sum(0, dtype=r.dtype)")
    y = w.pick(f"({batch}) @ {weight}", f"({batch}) * {weight}[0]", f"({batch})[:, ::-1]")
    term = w.pick(f"r.T @ ({y})", f"({y}).sum(0, dtype=r.dtype) * {weight}", f"2 * r.T @ ({y}) + 1")
    term = w.pick(*[term] * 10, f"({term}) ** 2", f"({term}) * jnp.astype(k, r.dtype)")
    step = w.pick(*[f"t + {term}"] * 9, f"t - ({term})", f"2 * t + {term}")
    if {"real", "kinks"} <= w.traits and w.one_in(6):
        step = f"jnp.maximum(t, {w.pick(f'({y}).max(0)', term)})"
    start, table = w.pick(weight, f"jnp.zeros_like({weight})"), f"{data}.reshape({trips}, -1, 6)"
    if w.one_in(5):
        window = f"lax.dynamic_slice_in_dim({data}, k * {rows}, {rows})"
        first = w.pick(0, 0, 1)
        return (
            f"lax.fori_loop({first}, {trips}, lambda k, t: (lambda r: {step})({window}), {start})"
        )
    if w.one_in(8):
        tick = f"lambda t, k: ((lambda r: {step})(b[k]), None)"
        numbers = w.pick(f"jnp.arange({trips})", f"jnp.arange({trips} - 1, -1, -1)")
        stack = f"jnp.stack(jnp.split({data}, {trips}))"
        return f"(lambda b: lax.scan({tick}, {start}, {numbers})[0])({stack})"
    if "astype(k" in step:
        return f"lax.fori_loop(0, {trips}, lambda k, t: (lambda r: {step})({table}[k]), {start})"
    output, use = w.pick(
        ("None", "t"),
        (y, "(ys + t[0]).reshape(-1, 6)"),
        (f"({y}).T", "ys.swapaxes(1, 2).reshape(-1, 6) + t[0]"),
        (y, w.pick("ys.sum((0, 1), dtype=t.dtype) + t", "ys.sum(0, dtype=t.dtype) + t[0]")),
        (f"r.T @ ({y})", w.pick("t + ys.sum(0, dtype=t.dtype)", "t + ys", "t + ys[1]")),
    )
    table = w.pick(
        table, table, f"2 * {table}", f"{data}.T.reshape(6, {trips}, -1).transpose(1, 2, 0)"
    )
    options = f"reverse={w.one_in(3)}, unroll={w.pick(1, 1, 1, 2)}"
    loop = f"lax.scan(lambda t, r: ({step}, {output}), {start}, {table}, {options})"
    return f"(lambda t, ys: {use})(*{loop})"


@family(3, "sums placing inexact real")
def accumulated_gradient(w, x):
    data, weight, trips, _ = _microbatches(w, x)
    hidden = w.pick("jnp.sin(r @ p)", "jnp.sin(r @ p) @ p.T", "jnp.sin(r @ p - r.mean(0))")
    loss, table = f"jnp.sin({hidden}).{w.pick('sum', 'mean')}()", f"d.reshape({trips}, -1, 6)"
    each = w.pick(f"(lambda p, r: {loss})", f"jax.checkpoint(lambda p, r: {loss})")
    step = w.pick(*["t + G(p, r)"] * 3, "t + (G(p, r) - t) / (2 + p[0, 0])", "t - G(p + t, r) / 64")
    step = step.replace("G", f"jax.grad({each})")
    inside = f"lax.scan(lambda t, r: ({step}, None), jnp.zeros_like(p), {table})"
    outside = w.pick(
        f"lax.map(lambda r: {each}(p, r), {table}).mean()",
        f"lax.scan(lambda t, r: (t + {each}(p, r), None), p[0, 0], {table})[0]",
        f"lax.scan(jax.checkpoint(lambda t, r: (t + {each}(p, r), None)), p[0, 0], {table})[0]",
    )
    fun = w.pick(f"(lambda p, d: {inside}[0])", f"jax.grad(lambda p, d: {outside}, {w.pick(0, 1)})")
    return f"{fun}(jnp.tanh({weight}), jnp.tanh({data}))"


@family(1, "sums placing")
def stack_of_layers(w, x):
    axes, devices, spare = _axes(w)
    layers = devices * -(-6 // devices) - w.one_in(4)
    stack = _filled(w, x, (layers, 72, 72), [axes, None, spare])
    state = _filled(w, x, (2 * devices, 72), [w.pick(axes, None), None])
    step = "jnp.tanh(h @ m / 512)" if {"inexact", "real"} <= w.traits else "h @ m"
    if "inexact" in w.traits and "real" not in w.traits:
        step = "h @ m / 128"
    return f"lax.scan(lambda h, m: ({step}, None), {state}, {stack}, reverse={w.one_in(2)})[0]"


@family(1, "sums placing")
def pipeline(w, x):
    axes, devices, spare = _axes(w)
    stages, ticks = devices * w.pick(1, 1, 2) + w.one_in(8), w.between(2, 5)
    weights = _filled(w, x, (stages, 4, 4), [axes, None, w.pick(None, spare)])
    state = _filled(w, x, (stages, 3, 4), [axes, w.pick(None, spare), None])
    fed = _filled(w, x, (ticks, 3, 4), [None] * 3)
    shifted = w.pick("jnp.roll(s, 1, 0).at[0].set(r)", "jnp.concatenate([r[None], s[:-1]])")
    output = f"n[{w.pick(-1, -1, 0, stages // 2)}]"
    if w.one_in(2):
        stored = w.pick(
            f"ys.at[k + 1].set({output})", f"jnp.where(k > 0, ys.at[k - 1].set({output}), ys)"
        )
        tick = f"(lambda s, ys, r: (lambda n: (n, {stored}))({shifted} @ {weights}))(*c, {fed}[k])"
        return f"lax.fori_loop(0, {ticks}, lambda k, c: {tick}, ({state}, {fed}))[1]"
    tick = f"lambda s, r: (lambda n: (n, {output}))({shifted} @ {weights})"
    return f"lax.scan({tick}, {state}, {fed})[1]{w.pick('', '[1:]', '[::2, 1:]')}"


@family(1, "sums placing inexact real")
def fully_sharded_layers(w, x):
    """The gradient of scanned layers, whose sharding Shardy may spread to the activations."""
    axes, devices, spare = _axes(w)
    rows = _filled(w, x, (16 * devices + w.one_in(4), devices), [axes, None])
    stack = _filled(w, x, (2, devices, devices), w.pick([None, axes, spare], [None, spare, axes]))
    layer = "lambda h, m: (h + jnp.sin(h @ m) @ m.T / 8, None)"
    loss = f"lambda p: jnp.sin(lax.scan({layer}, jnp.tanh({rows}), p)[0]).mean()"
    return f"{stack} - jax.grad({loss})(jnp.tanh({stack}))"


@family(1, "sums placing")
def layers_on_an_argument(w, x):
    """The weights and another term draw the activations away from the sharding of the rows."""
    if (first := w.arrays[0]).rank == 2:
        axis = w.pick(w.mesh.axis_names[0], w.mesh.axis_names[0], *w.mesh.axis_names)
        width = w.mesh.shape[axis]
        weight = _filled(w, x, (width, width), [axis, None])
        once = f"{w.fit(first, (first.shape[0], width))} @ {weight}"
        layers = f"(lambda h: h + h @ {weight} + h @ {weight} @ {weight})({once})"
        return f"{layers} + {_filled(w, x, (first.shape[0], width), [None, axis])}"


@family(1, "sums placing")
def unrolled_microbatches(w, x):
    """A Python loop over equal parts of an argument."""
    first = w.arrays[0]
    counts = [
        n for n in (2, 3, 4) if first.rank == 2 and all(first.shape) and not first.shape[0] % n
    ]
    if counts:
        count, width = w.pick(*counts), first.shape[1]
        weight = _filled(w, x, (width, 4), [w.pick(None, w.mesh.axis_names[0]), None])
        parts = w.pick(f"jnp.split({first}, {count})", f"{first}.reshape({count}, -1, {width})")
        return f"sum({w.pick(f'r @ {weight}', f'r.T @ (r @ {weight})')} for r in {parts})"

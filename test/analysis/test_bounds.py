"""Whatever XLA computes lies within the bounds that the analysis gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shardwright as sw
from shardwright.analysis.bounds import Bounds, Cases
from shardwright.analysis.integers import Integers
from shardwright.analysis.spans import Span, extremes
from shardwright.ir.modules import parse_module
from shardwright.ir.ops import body, functions, terminator

N = 48
EDGES = [np.nan, np.inf, -np.inf, 0, -0.0, 1e-40, -1e-40, 3e38, 2, -2, 7.9, -7.9, 0.5, -0.49999997]
INPUTS = np.concatenate([EDGES, np.linspace(-9, 9, 200)]).astype(np.float32)[:, None].repeat(N, 1)


def whole(x):
    return x.astype(jnp.int32)


def bits(x):
    return x.view(jnp.uint32)


@pytest.mark.parametrize(
    ("index", "most"),
    [
        (lambda i, x: whole(jnp.floor(i - jnp.clip(x, -2, 2))) % N, 6),
        (lambda i, x: whole(jnp.round(i + 2 * jnp.tanh(x))), 6),
        (lambda i, x: whole(jnp.ceil(i * 0.1 + jnp.sin(x) / 3)), 3),
        (lambda i, x: whole((i + jnp.clip(x, 0, 1)).astype(jnp.bfloat16) * 7), 8 + 7),
        (lambda i, x: whole((i + 0.5) * 32 / 48), 2),
        (lambda i, x: whole(jnp.floor((i - jnp.clip(x, -4, 4)) % N)), 11),
        (lambda i, x: whole((i + 1.5 * jnp.cos(x)) % float(N) + 0.5) % N, 6),
        (lambda i, x: abs(i + whole(x) % 5 - 2), 5),
        (lambda i, x: jnp.where(x > 0, i + 3, i[::-1]), 2),
        (lambda i, x: i.astype(jnp.int8) * 5 + (whole(x) & 1).astype(jnp.int8), 2),
        (lambda i, x: i + jnp.stack([x, x * x, 1 - x]).argmin(0), 3),
        (lambda i, x: i + jnp.argsort(jnp.stack([x, x * x, 1 - x]), 0)[1], 3),
        (lambda i, x: i + jnp.array([-1, 0, 2])[whole(x)], 4),
        (lambda i, x: i + jnp.take(jnp.array([-1, 0, 2]), whole(x) & 1), 4),
        (lambda i, x: i - (x > 2).any(), 2),
        (lambda i, x: i + jax.lax.cond(x[0] > 0, lambda: 2, lambda: -1), 4),
        (lambda i, x: i + (bits(x) >> 30 | 4).astype(jnp.int32), 4),
        (lambda i, x: i + whole(4 * jax.random.uniform(jax.random.key(bits(x)[0]), (N,))), 4),
        (lambda i, x: i + whole(jax.random.uniform(jax.random.key(0), (N,), "bfloat16", -3, 2)), 6),
        (lambda i, x: jnp.stack([i, 2 * i])[1].reshape(6, 8).T.reshape(N) + whole(jnp.sign(x)), 3),
    ],
)
def test_every_index_is_among_few_cases(index, most):
    def fun(x):
        return index(jnp.arange(N), x)

    module = parse_module(
        sw.transform(jax.jit(fun).lower(INPUTS[0]).as_text(), pipeline="sw-inline")
    )
    with module.context:
        result = terminator(body(functions(module)["main"])).operands[0]
        found = Bounds(Integers()).of(result, (Span(np.arange(N), np.arange(N)),))
    assert isinstance(found, Cases)
    computed = np.asarray(jax.jit(jax.vmap(fun))(INPUTS))
    assert (computed[:, None] == found.numbers).any(1).all()
    assert len(np.unique(found.numbers[:, 3])) <= most


@pytest.mark.parametrize("table", [np.arange(30), np.arange(30) * 7 % 11])
def test_extremes_of_boxes(table):
    first, last = np.array([0, 4, 29]), np.array([9, 4, 29])
    low, high = extremes(table, [Span(first, last)])
    parts = [table[a : b + 1] for a, b in zip(first, last, strict=True)]
    assert (list(low), list(high)) == (list(map(min, parts)), list(map(max, parts)))

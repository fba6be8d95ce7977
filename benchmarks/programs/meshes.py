"""Unstructured meshes and sparse matrices, whose tables the program closes over.

The mesh is a square of triangles. Its nodes are numbered along a Z-shaped curve, and its cells and
edges are listed row by row. By hand, each goes to the owner of its first node.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec as P
from numpy.typing import NDArray

from benchmarks.programs.program import Arg, Function, Program

BITS, DEVICES, STEPS = 8, 8, 8
NODES = 4**BITS
BLOCK = NODES // DEVICES


def triangles() -> NDArray[Any]:
    i, j = np.indices((2**BITS,) * 2, np.int32)
    node = np.sum([(i >> b & 1) << 2 * b + 1 | (j >> b & 1) << 2 * b for b in range(BITS)], 0)
    a, b, c, d = node[:-1, :-1], node[:-1, 1:], node[1:, :-1], node[1:, 1:]
    return np.stack([a, b, d, a, d, c], -1).reshape(-1, 3).astype(np.int32)


CELLS = triangles()
EDGES = np.concatenate([CELLS[::2, :2], CELLS[1::2, ::2], CELLS[::2, ::2]])
ENTRIES = np.concatenate([EDGES, EDGES[:, ::-1]])


class Plain:
    """A table of nodes, and a weight for each of its entries."""

    def __init__(self, table: NDArray[Any]) -> None:
        self.table, self.weights = table, np.linspace(0.5, 1, len(table), dtype="float32")

    def weight(self) -> Any:
        return self.weights

    def read(self, u: Array, *columns: Any) -> list[Array]:
        return [u[self.table[:, column]] for column in columns]

    def add(self, u: Array, *updates: tuple[Any, Array]) -> Array:
        for column, values in updates:
            u = u.at[self.table[:, column]].add(values)
        return u


class Partitioned(Plain):
    """The same for one device. The entries that fill up its list have no weight."""

    def __init__(self, table: NDArray[Any]) -> None:
        super().__init__(table)
        lists = [np.flatnonzero(table[:, 0] // BLOCK == d) for d in range(DEVICES)]
        lists = [own[np.argsort(table[own, 0], kind="stable")] for own in lists]
        longest, named = max(map(len, lists)), [np.unique(table[own]) for own in lists]
        owed = {
            (s, d): named[d][named[d] // BLOCK == s]
            for s, d in np.ndindex(DEVICES, DEVICES)
            if s != d
        }
        room = max(map(len, owed.values()))
        self.sent = np.zeros((DEVICES, DEVICES, room), np.int32)
        places = np.tile(np.arange(NODES, dtype=np.int32) % BLOCK, (DEVICES, 1))
        for (sender, receiver), rows in owed.items():
            self.sent[sender, receiver, : len(rows)] = rows % BLOCK
            places[receiver, rows] = BLOCK + sender * room + np.arange(len(rows))
        filled = [np.resize(own, longest) for own in lists]
        self.table = np.stack(
            [place[table[own]] for place, own in zip(places, filled, strict=True)]
        )
        is_real = np.arange(longest) < np.array(list(map(len, lists)))[:, None]
        self.weights = self.weights[np.stack(filled)] * is_real

    def weight(self) -> Array:
        return _own(self.weights)

    def read(self, u: Array, *columns: Any) -> list[Array]:
        held = jnp.concatenate([u, _swapped(u[_own(self.sent).ravel()])])
        return [held[_own(self.table[:, :, column])] for column in columns]

    def add(self, u: Array, *updates: tuple[Any, Array]) -> Array:
        sent = _own(self.sent).ravel()
        held = jnp.concatenate([u, jnp.zeros((len(sent), *u.shape[1:]))])
        for column, values in updates:
            held = held.at[_own(self.table[:, :, column])].add(values)
        return held[:BLOCK].at[sent].add(_swapped(held[BLOCK:]))


def _own(table: NDArray[Any]) -> Array:
    return lax.dynamic_index_in_dim(table, lax.axis_index("x"), keepdims=False)


def _swapped(x: Array) -> Array:
    return lax.all_to_all(x, "x", 0, 0, tiled=True)


def finite_elements(cells: Plain, u: Array) -> Array:
    [corners] = cells.read(u, slice(None))
    forces = cells.weight()[:, None] * (corners.mean(1, keepdims=True) - corners)
    return cells.add(u, (slice(None), 0.1 * forces))


def finite_volumes(edges: Plain, q: Array) -> Array:
    left, right = edges.read(q, 0, 1)
    speed = jnp.maximum(abs(left[:, :1]), abs(right[:, :1]))
    flux = 0.01 * edges.weight()[:, None] * (left**2 + right**2 - speed * (right - left))
    return edges.add(q, (0, -flux), (1, flux))


def sparse_product(entries: Plain, v: Array) -> Array:
    [terms] = entries.read(v, 1)
    return entries.add(jnp.zeros_like(v), (0, 0.2 * entries.weight() * terms))


def graph_gradient(edges: Plain, h: Array) -> Array:
    def loss(h: Array) -> Array:
        receivers, senders = edges.read(h, 0, 1)
        messages = edges.weight()[:, None] * jnp.tanh(senders - receivers)
        return (edges.add(h, (0, messages)) ** 2).sum()

    return jax.grad(loss)(h)


def given_edges(u: Array, edges: Array) -> Array:
    """The edges are an argument, so a device may need any node."""
    flux = 0.1 * jnp.tanh(u[edges[:, 0]] - u[edges[:, 1]])
    return u.at[edges[:, 0]].add(-flux).at[edges[:, 1]].add(flux)


def given_edges_expert(u: Array, edges: Array) -> Array:
    count, whole = len(edges) // DEVICES, lax.all_gather(u, "x", tiled=True)
    left, right = lax.dynamic_slice_in_dim(edges, lax.axis_index("x") * count, count).T
    flux = 0.1 * jnp.tanh(whole[left] - whole[right])
    change = jnp.zeros_like(whole).at[left].add(-flux).at[right].add(flux)
    return u + lax.psum_scatter(change, "x", tiled=True)


LINE, NODAL = {"x": DEVICES}, P("x")


def on_mesh(step: Function, table: NDArray[Any], *fields: int, steps: int = STEPS) -> Program:
    def repeated(view: Plain) -> Function:
        return lambda u: lax.fori_loop(0, steps, lambda _, u: step(view, u), u)

    plain, expert = repeated(Plain(table)), repeated(Partitioned(table))
    return Program(step.__name__, plain, (Arg((NODES, *fields), NODAL),), NODAL, expert, axes=LINE)


GIVEN = Arg((NODES, 4), NODAL), Arg((4 * NODES, 2), P(), "int32", NODES)
PROGRAMS = [
    on_mesh(finite_elements, CELLS),
    on_mesh(finite_volumes, EDGES, 4),
    on_mesh(sparse_product, ENTRIES),
    on_mesh(graph_gradient, ENTRIES, 16, steps=1),
    Program("given_edges", given_edges, GIVEN, NODAL, given_edges_expert, axes=LINE),
]

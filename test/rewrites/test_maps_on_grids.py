"""Maps whose bodies XLA cannot compile in every manual region. A fault here ends the process."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import NamedSharding, P, lax
from jax.experimental.custom_partitioning import custom_partitioning

import shardwright as sw
from shardwright.ir.modules import parse_module
from shardwright.rewrite.pipeline import run_pipeline
from shardwright.rewrite.run import Run
from support.census import census
from support.programs import assert_same, check, mesh_of, sample

CUBE, GRID = mesh_of(x=2, y=2, z=2), mesh_of(x=2, y=4)
INDICES, TABLE = sample((32, 8, 4), "int32") % 8, sample((8, 4), "int32", seed=1)
BODIES = {
    "gather": lambda row, table: table[row],
    "scatter": lambda row, table: table.at[row[:, 0]].add(row),
    "along": lambda row, table: jnp.take_along_axis(row, row % 4, 1) + table,
    "reshaped": lambda row, table: row.reshape(2, 16)[row.reshape(2, 16)[:, 0] % 2],
    "callback": lambda row, table: jax.pure_callback(np.negative, row, row) + table,
}


@pytest.fixture(autouse=True)
def _unaudited(monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_AUDIT", "0")


@pytest.mark.parametrize(
    ("name", "mesh", "rows", "shared", "is_rewritten"),
    [
        ("gather", CUBE, P("x"), P("y", "z"), False),
        ("gather", CUBE, P(("x", "y")), P("z"), True),
        ("gather", CUBE, P("y"), P(None, "z"), True),
        ("gather", GRID, P("x"), P(None, "y"), True),
        ("scatter", CUBE, P("x", "y", "z"), P("z", "y"), False),
        ("scatter", GRID, P("x", "y"), P(), True),
        ("along", CUBE, P("y", None, "z"), P(), True),
        ("reshaped", GRID, P("x", "y"), P(), False),
        ("callback", GRID, P("y"), P("x"), True),
    ],
)
def test_indexing_and_callbacks_beside_other_axes(name, mesh, rows, shared, is_rewritten):
    def program(x, table):
        return lax.map(lambda row: BODIES[name](row, table), x)

    outcome = check(program, mesh, (INDICES, rows), (TABLE, shared), quick=True)
    inputs = jax.device_put((INDICES, TABLE), tuple(NamedSharding(mesh, s) for s in (rows, shared)))
    run = Run(parse_module(jax.jit(program).lower(*inputs).as_text()), "cpu")
    run_pipeline(run, "default")
    assert bool(run.statistics["map_own_rows"]) == is_rewritten
    is_changed = is_rewritten or bool(run.statistics["gather_small_table"])
    assert (outcome.traffic != (outcome.stock.messages, outcome.stock.bytes)) == is_changed


def _twice():
    def partition(mesh, arguments, result):
        return mesh, lambda x: 2 * x, arguments[0].sharding, (arguments[0].sharding,)

    call = custom_partitioning(lambda x: 2 * x)
    call.def_partition(partition, sharding_rule="... -> ...")
    return call


@pytest.mark.parametrize("rows", [P("x", "y"), P(("x", "y"))])
def test_custom_partitioning_stays_out_of_manual_regions(rows):
    twice = _twice()

    def program(x):
        def grow(row):
            return lax.while_loop(lambda r: r[0, 0] < 9, lambda r: r + twice(TABLE + 1), row)

        return lax.map(twice, x), jax.vmap(grow)(x)

    placed = jax.device_put(INDICES, jax.NamedSharding(GRID, rows))
    with jax.set_mesh(GRID):
        assert_same(sw.jit(program)(placed), jax.jit(program)(placed))


def test_sw_map_around_a_gather_on_explicit_axes():
    with jax.set_mesh(jax.make_mesh((2, 2, 2), ("x", "y", "z"))):
        x, table = jax.device_put(INDICES, P("x")), jax.device_put(TABLE, P("y", "z"))
        got = sw.map(lambda row: table.at[row].get(out_sharding=P(None, None, "z")), x)
    assert_same(got, TABLE[INDICES])


def test_a_counter_that_counts_down_by_wrapping_around():
    def program(x):
        def step(state):
            i, y = state
            return i + np.uint32(2**32 - 1), y.at[i].set(2 * x[i])

        return lax.while_loop(lambda s: s[0] < 32, step, (jnp.uint32(31), jnp.zeros_like(x)))

    x = jax.device_put(INDICES, jax.NamedSharding(GRID, P(("x", "y"))))
    compiled = sw.jit(program).lower(x).compile()
    # Before jaxlib 0.12, XLA itself takes this for a loop of one trip, so it is no reference.
    assert_same(compiled(x), (np.uint32(2**32 - 1), 2 * INDICES))
    assert census(compiled.as_text()).messages == 0

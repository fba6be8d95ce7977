"""The sharding analysis finds what XLA chooses."""

import jax
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from fuzz.internals import rewrite
from shardwright.analysis.shardings import propagate_shardings
from shardwright.ir.mlir import ir
from shardwright.ir.modules import parse_module
from shardwright.ir.ops import body, functions, terminator
from support.programs import mesh_of


def propagated(text, values):
    """The axes on each dimension of the `values` that it picks from the main block."""
    module = parse_module(text)
    with module.context, ir.Location.unknown():
        found = propagate_shardings(module)
    chosen = values(body(functions(module)["main"]))
    return [[[axis.name for axis in dim] for dim in found[value].dims] for value in chosen]


@pytest.mark.parametrize("exported", [False, True])
def test_shardings_pass_through_chlo(exported):
    fun = jax.jit(lambda x: (-lax.erf(lax.square(x)), -lax.top_k(x, 4)[1]))
    sharding = NamedSharding(mesh_of(x=2, y=4), P("x", "y"))
    x = jax.ShapeDtypeStruct((8, 16), "float32", sharding=sharding)
    text = jax.export.export(fun)(x).mlir_module() if exported else fun.lower(x).as_text()
    assert propagated(text, lambda main: terminator(main).operands) == [
        [["x"], ["y"]],
        [["x"], []],
    ]


@pytest.mark.parametrize("depth", [1, 2])
def test_a_constraint_in_a_loop_binds_what_the_loop_carries_unchanged(depth):
    mesh = mesh_of(x=2, y=4)
    swapped = NamedSharding(mesh, P("y", "x"))

    def steps(x, y, depth):
        if not depth:
            return x * lax.with_sharding_constraint(y, swapped).sum()
        return lax.fori_loop(0, 3, lambda _, x: steps(x, y, depth - 1), x)

    x = jax.ShapeDtypeStruct((8, 16), "float32", sharding=NamedSharding(mesh, P("x", "y")))
    lowered = jax.jit(lambda x: (steps(y := -x, y, depth), y)).lower(x)
    assert lowered.compile().output_shardings[1].is_equivalent_to(swapped, 2)
    inlined = rewrite(lowered.as_text(), "sw-inline").text
    assert propagated(inlined, lambda main: terminator(main).operands)[1] == [["y"], ["x"]]


def test_a_weight_that_is_replicated_on_another_mesh_blocks_nothing():
    rows, weight = (
        jax.ShapeDtypeStruct((8, 8), "float32", sharding=NamedSharding(mesh, spec))
        for mesh, spec in [(mesh_of(x=2, y=4), P("y")), (mesh_of(d=8), P())]
    )
    lowered = jax.jit(lambda x, w: x @ w).lower(rows, weight)
    assert lowered.compile().output_shardings.is_equivalent_to(rows.sharding, 2)
    assert propagated(lowered.as_text(), lambda main: terminator(main).operands) == [[["y"], []]]

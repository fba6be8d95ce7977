"""The rewritten program is measured, and the original runs if that moves fewer bytes."""

import json

import jax
import jax.numpy as jnp
import pytest
from jax._src import compiler
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import shardwright as sw
from support.census import census
from support.observe import heat
from support.programs import assert_same, mesh_of, sample

STOCK, REWRITTEN = (1, 400), (5, 608)


def ranks(x, i):
    """XLA gathers `x` to sort it. It scatters the result again once the slice is static."""
    return jnp.sort(x, 2)[i, 0:2, 15:21].T


def smooth(u):
    return u + 0.1 * sum(jnp.roll(u, shift, axis) for axis in (0, 1) for shift in (1, -1))


@pytest.fixture
def arguments():
    sharding = NamedSharding(mesh_of(x=5), P(None, None, "x"))
    return jax.device_put(sample((1, 4, 25), "int32"), sharding), 0


def jit_ranks(jit=sw.jit, fun=ranks, **options):
    """A new function each time, which JAX has not compiled yet."""
    return jit(lambda x, i: fun(x, i), out_shardings=NamedSharding(mesh_of(x=5), P()), **options)


def traffic(jitted, *arguments):
    counted = census(jitted.lower(*arguments).compile().as_text())
    return counted.messages, counted.bytes


def grid_of(*shape):
    sharding = NamedSharding(mesh_of(x=2, y=4), P("x", "y"))
    return jax.ShapeDtypeStruct(shape, "float32", sharding=sharding)


@pytest.mark.parametrize("pipeline", ["default", "exact"])
def test_an_original_that_moves_less_is_restored(arguments, given_to_xla, pipeline):
    assert traffic(jit_ranks(pipeline=pipeline), *arguments) == STOCK
    assert len(given_to_xla) == 2


def test_enable_restores_too(arguments):
    sw.enable()
    try:
        assert traffic(jit_ranks(jax.jit), *arguments) == STOCK
    finally:
        sw.disable()


def test_a_pipeline_of_your_own_is_not_measured(arguments):
    assert traffic(jit_ranks(pipeline="sw-inline,sw-normalize"), *arguments) == REWRITTEN


def test_a_restored_program_keeps_its_callbacks(arguments, given_to_xla):
    heard = []

    def logged(x, i):
        jax.debug.callback(lambda: heard.append("called"))
        return ranks(x, i)

    result = jit_ranks(fun=logged)(*arguments)
    jax.effects_barrier()
    assert (heard, len(given_to_xla)) == (["called"], 2)
    assert_same(result, ranks(sample((1, 4, 25), "int32"), 0))


def test_the_rewrite_stays_if_xla_rejects_the_original(arguments, monkeypatch):
    compile_and_load = compiler.backend_compile_and_load

    def choosy(backend, module, *args, **kwargs):
        if "stablehlo.dynamic_slice" in str(module):
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED")
        return compile_and_load(backend, module, *args, **kwargs)

    monkeypatch.setattr(compiler, "backend_compile_and_load", choosy)
    assert traffic(jit_ranks(), *arguments) == REWRITTEN


def test_the_persistent_cache_gives_the_same_decision(arguments, given_to_xla, persistent_cache):
    assert [traffic(jit_ranks(), *arguments) for _ in range(2)] == [STOCK, STOCK]
    assert len(given_to_xla) == 2


def test_reports_show_the_original_and_say_why(arguments):
    why = "it moves 608 bytes per device, and the original 400"
    report, comparison = sw.explain(jit_ranks(), *arguments), sw.compare(jit_ranks(), *arguments)
    for each in (report, comparison.rewritten):
        assert (each.messages, each.bytes, each.pipeline, each.dropped) == (*STOCK, None, why)
    assert json.loads(report.to_json())["dropped"] == why
    for view in (str(report), report.to_html(), str(comparison), comparison.to_html()):
        assert view.count(f"The rewrite was dropped, so the original runs: {why}.") == 1


def test_a_deep_halo_keeps_its_corners(given_to_xla):
    u = grid_of(64, 128)
    assert traffic(sw.jit(lambda u: smooth(smooth(u))), u) == (3, 1040)
    assert len(given_to_xla) == 1
    assert traffic(jax.jit(lambda u: smooth(smooth(u))), u) == (8, 1024)


@pytest.mark.parametrize("steps", [1, 50])
def test_thin_traffic_is_compiled_once(given_to_xla, steps):
    run = sw.jit(lambda u: jax.lax.fori_loop(0, steps, lambda _, u: heat(u), u))
    assert traffic(run, grid_of(128, 256)) == (3 * steps, 768 * steps)
    assert len(given_to_xla) == 1

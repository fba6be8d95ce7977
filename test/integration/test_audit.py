"""XLA is asked about each rewrite, and the original stays where that is better."""

import json
import signal
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src import compiler
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import shardwright as sw
from shardwright.cli.opt import main as opt
from shardwright.integration import restoring
from shardwright.ir.mlir import JAXLIB_RELEASE
from shardwright.rewrite import audit
from shardwright.xla import dry_compile, verdict
from shardwright.xla.hlo import parse_hlo
from support.census import census
from support.observe import heat, python
from support.programs import assert_same, mesh_of, sample

STOCK, REWRITTEN = (1, 400), (4, 584)


def ranks(x, i):
    """XLA gathers `x` to sort it. It scatters the result again once the slice is static."""
    return jnp.sort(x, 2)[i, 0:2, 15:21].T


def smooth(u):
    return u + 0.1 * sum(jnp.roll(u, shift, axis) for axis in (0, 1) for shift in (1, -1))


@pytest.fixture
def arguments():
    sharding = NamedSharding(mesh_of(x=5), P(None, None, "x"))
    return jax.device_put(sample((1, 2, 50), "int32"), sharding), 0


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
    assert len(given_to_xla) == 1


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
    assert (heard, len(given_to_xla)) == (["called"], 1)
    assert_same(result, ranks(sample((1, 2, 50), "int32"), 0))


def test_failing_to_compile_the_better_original_is_no_verdict(arguments, monkeypatch):
    compile_and_load = compiler.backend_compile_and_load

    def choosy(backend, module, *args, **kwargs):
        if "stablehlo.dynamic_slice" in str(module):
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED")
        return compile_and_load(backend, module, *args, **kwargs)

    monkeypatch.setattr(compiler, "backend_compile_and_load", choosy)
    with pytest.raises(sw.Error, match=r"cannot compile the original.*RESOURCE_EXHAUSTED"):
        traffic(jit_ranks(), *arguments)
    monkeypatch.setenv("SHARDWRIGHT_STRICT", "0")
    with pytest.warns(sw.RewriteWarning, match="cannot compile the original"):
        assert traffic(jit_ranks(), *arguments) == REWRITTEN


def test_the_persistent_cache_gives_the_same_decision(arguments, given_to_xla, persistent_cache):
    assert [traffic(jit_ranks(), *arguments) for _ in range(2)] == [STOCK, STOCK]
    assert len(given_to_xla) == 1


def test_reports_show_the_original_and_say_why(arguments):
    why = "it moves 584 bytes per device, and the original 400"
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


@pytest.mark.parametrize(("steps", "sent"), [(1, (3, 768)), (50, (42, 41_472))])
def test_a_rewrite_that_gains_is_compiled_once(given_to_xla, steps, sent):
    """Of the 50 steps, 48 share a halo in fours."""
    run = sw.jit(lambda u: jax.lax.fori_loop(0, steps, lambda _, u: heat(u), u))
    assert traffic(run, grid_of(128, 256)) == sent
    assert len(given_to_xla) == 1


def test_thin_traffic_is_measured_too(arguments):
    def beside_a_large_array(x, i, large):
        return ranks(x, i), large

    large = jax.device_put(sample((1, 4096, 25), "int32"), arguments[0].sharding)
    shardings = NamedSharding(mesh_of(x=5), P()), large.sharding
    assert (
        traffic(sw.jit(beside_a_large_array, out_shardings=shardings), *arguments, large) == STOCK
    )


def test_the_audit_can_be_switched_off(arguments, monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_AUDIT", "0")
    assert traffic(jit_ranks(), *arguments) == REWRITTEN
    text = jit_ranks(jax.jit).lower(*arguments).as_text()
    assert sw.explain(sw.transform(text)).bytes == REWRITTEN[1]


def test_stored_programs_are_audited(arguments, tmp_path, capfd):
    exported = jax.export.export(jit_ranks(jax.jit))(*arguments)
    assert sw.transform(exported).mlir_module_serialized == exported.mlir_module_serialized
    marked = jax.export.export(jit_ranks())(*arguments)
    assert "stablehlo.dynamic_slice" in marked.mlir_module()

    text = jit_ranks(jax.jit).lower(*arguments).as_text()
    assert sw.transform(text) == sw.transform(text, "none")
    assert sw.compare(text).rewritten.dropped.startswith("it moves 584 bytes")
    (tmp_path / "in.mlir").write_text(text)
    assert opt([str(tmp_path / "in.mlir"), "--pipeline=default", "--why-not"]) == 0
    printed = capfd.readouterr()
    assert printed.out.strip() == text.strip()
    assert "it moves 584 bytes per device, and the original 400" in printed.err


def test_without_a_helper_process_the_original_runs(arguments, given_to_xla, monkeypatch, tmp_path):
    dry_compile._worker.stop()
    monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))
    with pytest.raises(sw.Error, match=r"cannot audit.*cannot start.*missing"):
        traffic(jit_ranks(), *arguments)
    given_to_xla.clear()
    monkeypatch.setenv("SHARDWRIGHT_STRICT", "0")
    with pytest.warns(sw.RewriteWarning, match=r"cannot audit.*cannot start.*missing"):
        assert traffic(jit_ranks(), *arguments) == STOCK
    assert len(given_to_xla) == 1
    text = jit_ranks(jax.jit).lower(*arguments).as_text()
    with pytest.warns(sw.RewriteWarning, match="cannot audit"):
        assert sw.transform(text) == sw.transform(text, "none")


@pytest.fixture
def as_an_accelerator(monkeypatch):
    audit_of = restoring.audit_of
    monkeypatch.setattr(restoring, "audit_of", lambda m, _, *rest: audit_of(m, "cuda", *rest))


def test_an_accelerator_compiles_each_version_of_a_lone_unit_once(given_to_xla, as_an_accelerator):
    assert traffic(sw.jit(lambda u: heat(u)), grid_of(16, 32))[0] == 3
    assert sorted("manual_computation" in text for text in given_to_xla) == [False, True]


def test_an_accelerator_compiles_several_units_once_more(given_to_xla, as_an_accelerator):
    grids = grid_of(16, 32), grid_of(32, 64)
    assert traffic(sw.jit(lambda u, v: (heat(u), jnp.cumsum(v, 0))), *grids)[0] == 4
    assert sorted("manual_computation" in text for text in given_to_xla) == [False, True, True]


@pytest.fixture
def compiling_threads(monkeypatch, as_an_accelerator):
    seen, compile_and_load = set(), compiler.backend_compile_and_load

    def spy(*args, **kwargs):
        seen.add(threading.current_thread())
        return compile_and_load(*args, **kwargs)

    monkeypatch.setattr(compiler, "backend_compile_and_load", spy)
    return seen


@pytest.mark.parametrize(("processes", "threads"), [(1, 2), (2, 1)])
def test_only_a_lone_process_compiles_two_versions_at_once(
    monkeypatch, compiling_threads, processes, threads
):
    monkeypatch.setattr(restoring.private, "job_size", lambda: processes)
    assert traffic(sw.jit(lambda u: heat(u)), grid_of(16, 32))[0] == 3
    assert [thread.daemon for thread in compiling_threads] == [False] * threads


@pytest.fixture
def negated():
    function = custom_partitioning(lambda x: -x)
    function.def_partition(
        lambda mesh, _, result: (mesh, jnp.negative, result.sharding, (result.sharding,)),
        sharding_rule="i j -> i j",
    )
    return function


def test_a_program_with_a_users_partitioner_is_compiled_in_their_thread(compiling_threads, negated):
    assert traffic(sw.jit(lambda u: negated(heat(u))), grid_of(16, 32))[0] == 3
    assert compiling_threads == {threading.current_thread()}


@pytest.mark.parametrize(("copies", "compilations"), [(0, 1), (64, 2)])
def test_a_partitioner_that_moves_much_is_weighed_as_it_really_is(
    given_to_xla, copies, compilations
):
    """The audit's stand-in for it sends nothing."""

    def lowered(x):
        spread = jnp.arange(copies, dtype=x.dtype)[:, None, None] * x
        return jax.lax.psum(spread, "y").prod(0) - x

    function = custom_partitioning(lambda x: -x)
    function.def_partition(
        lambda mesh, _, result: (mesh, lowered, result.sharding, (result.sharding,)),
        sharding_rule="i j -> i j",
    )
    sw.jit(lambda u: function(heat(u))).lower(grid_of(16, 32)).compile()
    assert len(given_to_xla) == compilations


def test_a_users_partitioner_whose_code_cannot_be_read_costs_the_rewrite(monkeypatch, negated):
    def unreadable(text):
        raise sw.InputError("an unknown spelling")

    monkeypatch.setattr(restoring, "parse_hlo", unreadable)
    monkeypatch.setenv("SHARDWRIGHT_STRICT", "0")
    with pytest.warns(sw.RewriteWarning, match="an unknown spelling"):
        sent = traffic(sw.jit(lambda u: negated(heat(u))), grid_of(16, 32))
    assert sent == traffic(jax.jit(lambda u: negated(heat(u))), grid_of(16, 32))


def test_a_failed_second_compilation_for_an_accelerator_is_no_verdict(
    monkeypatch, as_an_accelerator
):
    compile_and_load = compiler.backend_compile_and_load

    def starved(backend, module, *args, **kwargs):
        if "manual_computation" not in str(module):
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED")
        return compile_and_load(backend, module, *args, **kwargs)

    monkeypatch.setattr(compiler, "backend_compile_and_load", starved)
    with pytest.raises(sw.Error, match=r"cannot compile the original.*RESOURCE_EXHAUSTED"):
        traffic(sw.jit(lambda u: heat(u)), grid_of(16, 32))


def test_a_stalled_helper_costs_the_rewrite_and_no_more(given_to_xla, monkeypatch):
    traffic(sw.jit(lambda u: heat(u)), grid_of(16, 32))
    dry_compile._worker.process.send_signal(signal.SIGSTOP)
    monkeypatch.setenv("SHARDWRIGHT_AUDIT_TIMEOUT", "0.2")
    monkeypatch.setenv("SHARDWRIGHT_STRICT", "0")
    with pytest.warns(sw.RewriteWarning, match=r"no answer in 0\.2 s.*SHARDWRIGHT_AUDIT_TIMEOUT"):
        sent = traffic(sw.jit(lambda u: heat(u)), grid_of(16, 32))
    assert "manual_computation" not in given_to_xla[-1]
    assert sent == traffic(jax.jit(heat), grid_of(16, 32))


def test_moved_zeros_keep_their_sign_and_the_gain():
    mesh, x = mesh_of(x=2), np.full((64, 6), -0.0, np.float32)
    placed = jax.device_put(x, NamedSharding(mesh, P(None, "x")))
    column = sw.jit(
        lambda x, i: jax.lax.dynamic_slice(x, (i, 4), (32, 1)),
        out_shardings=NamedSharding(mesh, P()),
    )
    assert_same(column(placed, 3), x[:32, :1])
    assert traffic(column, placed, 3) == (2, 256)


def test_a_lone_region_is_judged_by_its_real_executable(monkeypatch):
    asked, ask = [], audit.dry_compile
    monkeypatch.setattr(audit, "dry_compile", lambda *given: asked.append(given) or ask(*given))
    assert traffic(sw.jit(lambda u: heat(u)), grid_of(128, 256))[0] == 3
    assert len(asked) == 1


@pytest.mark.parametrize("spoiled", ["ours", "both"])
def test_an_fft_that_would_fail_restores_a_sound_original(monkeypatch, spoiled):
    def with_an_fft(text):
        before, root, after = text.rpartition("\n  ROOT ")
        if spoiled == "both" or "all-gather" not in text:
            before += "\n  %w = c64[2,2]{0,1} fft(), fft_type=FFT"
        return parse_hlo(before + root + after)

    for reader in (audit, restoring):
        monkeypatch.setattr(reader, "parse_hlo", with_an_fft)
    stock = traffic(jax.jit(lambda u: heat(u)), grid_of(128, 256))[0]
    expected = stock if spoiled == "ours" else 3
    assert stock > 3
    assert traffic(sw.jit(lambda u: heat(u)), grid_of(128, 256))[0] == expected


ON_A_MESH = """
import jax, jax.numpy as jnp, numpy as np, shardwright as sw
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
mesh = jax.make_mesh((3, 2), ("x", "z"), axis_types=(AxisType.Auto,) * 2)
def check(f, x, given, wanted):
    placed = jax.device_put(x, NamedSharding(mesh, given))
    jitted = sw.jit(f, out_shardings=NamedSharding(mesh, wanted))
    np.testing.assert_array_equal(jitted(placed), jax.jit(f)(x))
    print(sw.explain(jitted, placed).dropped)
"""


def test_a_rewrite_that_would_abort_the_process_is_never_compiled():
    script = """
ghosts = lambda c: c.at[:, :, 0].set(c[:, :, -2]).at[:, :, -1].set(c[:, :, 1])
check(ghosts, np.arange(180).reshape(6, 5, 6), P("z", None, "x"), P(("x", "z")))
"""
    why = "XLA would abort the process on it" if JAXLIB_RELEASE >= (0, 11) else "None"
    assert python("-c", ON_A_MESH + script).stdout.strip() == why


def test_an_original_that_would_abort_the_process_is_never_compiled():
    script = """
check(lambda x: jax.lax.pad(x, 3, [(-1, 2, 1)]), np.arange(48), P("z"), P("z"))
"""
    assert python("-c", ON_A_MESH + script).stdout.strip() == "None"


@pytest.mark.parametrize(
    "ending",
    [
        lambda y: (y * y).max(2),
        lambda y: y.min(2) * 3,
        lambda y: (y + y).astype("float32").sum(2),
        lambda y: (y.astype("float32") * 0.75).astype("int8").max(2),
        lambda y: y.astype("uint8").max(2),
    ],
)
def test_int8_still_wraps_and_truncates_beside_a_reduction(ending):
    def f(x):
        return ending(jnp.pad(x, [(1, 1), (0, 0), (0, 0)], "wrap")[2:])

    x = np.random.default_rng(0).integers(-128, 128, (256, 64, 64), "int8")
    placed = jax.device_put(x, NamedSharding(mesh_of(x=4), P("x")))
    report, want = sw.explain(sw.jit(f), placed), f(jnp.asarray(x))
    if JAXLIB_RELEASE < (0, 11) and report.dropped:  # no barrier helps there
        assert "saturate" in report.dropped
    else:
        assert report.dropped is None
        np.testing.assert_array_equal(sw.jit(f)(placed), want)


def test_an_executable_with_twin_names_is_compiled_again_without_any(monkeypatch):
    x = jax.device_put(sample((32, 16), "float32"), NamedSharding(mesh_of(x=4), P("x")))
    named = sw.jit(lambda u: heat(u)).lower(x).compile()
    monkeypatch.setattr(restoring, "has_twin_names", lambda hlo: True)
    unnamed = sw.jit(lambda u: heat(u)).lower(x).compile()
    assert "jit(<lambda>)" in named.as_text() and "jit(<lambda>)" not in unnamed.as_text()
    assert census(unnamed.as_text()) == census(named.as_text())
    assert_same(unnamed(x), named(x))


def test_a_program_compiled_as_python_exits_is_audited():
    script = """
import atexit
atexit.register(check, lambda x: jax.lax.pad(x, 3, [(-1, 2, 1)]), np.arange(48), P("z"), P("z"))
check(lambda x: x.at[1:].set(x[:-1]), np.arange(48), P("z"), P("z"))
"""
    done = python("-c", ON_A_MESH + script)
    assert (done.stdout.split(), done.stderr) == (["None", "None"], "")


@pytest.mark.parametrize(
    ("fun", "axes", "is_early"),
    [
        (heat, {"x": 2, "y": 4}, True),
        (heat, {"x": 2, "y": 3}, False),
        (lambda u: jax.lax.top_k(jnp.linalg.inv(heat(u)), 1), {"x": 2, "y": 4}, False),
    ],
)
def test_only_what_cannot_abort_is_compiled_before_the_helper_answers(
    given_to_xla, monkeypatch, fun, axes, is_early
):
    compiled_by_then, weigh = [], audit.weigh
    monkeypatch.setattr(
        audit, "weigh", lambda *a: compiled_by_then.append(len(given_to_xla)) or weigh(*a)
    )
    sharding = NamedSharding(mesh_of(**axes), P("x", "y"))
    traffic(sw.jit(lambda u: fun(u)), jax.ShapeDtypeStruct((24, 24), "float32", sharding=sharding))
    assert compiled_by_then[0] == is_early


@pytest.mark.parametrize("cpu_objects", [False, True])
def test_a_long_program_goes_to_the_target_only_to_save_a_good_rewrite(
    given_to_xla, as_an_accelerator, monkeypatch, cpu_objects
):
    objections = iter(["it needs too much memory"] * cpu_objects)
    monkeypatch.setattr(verdict, "_MOST_OPERATIONS", 0)
    monkeypatch.setattr(verdict, "_excess", lambda *_: next(objections, None))
    assert traffic(sw.jit(lambda u: heat(u)), grid_of(16, 32))[0] == 3
    assert len(given_to_xla) == (2 if cpu_objects else 1)

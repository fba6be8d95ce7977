"""Each unit of a rewrite is kept or dropped alone, by one cost."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import shardwright as sw
from shardwright.ir.builder import Builder
from shardwright.ir.modules import module_text, parse_module
from shardwright.ir.ops import walk
from shardwright.rewrite.audit import Audit
from shardwright.rewrite.decisions import audit_stored, follow
from shardwright.rewrite.pipeline import run_pipeline
from shardwright.rewrite.presets import PRESETS
from shardwright.rewrite.registry import registry
from shardwright.rewrite.run import Run
from shardwright.xla.hlo import parse_hlo
from shardwright.xla.profile import Profile
from support.census import census
from support.observe import heat
from support.programs import assert_same, check, mesh_of, sample


def array(shape, *spec, dtype="float32", **axes):
    sharding = NamedSharding(mesh_of(**axes or {"x": 8}), P(*spec))
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)


def lowered(f, *arguments, **options):
    return jax.jit(f, **options).lower(*arguments).as_text(debug_info=True)


def audited(text, pipeline="default"):
    run = Run(parse_module(text), "cpu", explain=True)
    follow(run)
    run_pipeline(run, pipeline)
    return run, audit_stored(run, parse_module(text), pipeline)


def moved(jit, f, *arguments, **options):
    return census(jit(f, **options).lower(*arguments).compile().as_text()).bytes


def diffuse(u, k):
    def step(_, u):
        jax.debug.callback(lambda: None)
        flux = sum((k + jnp.roll(k, s, 0)) * (jnp.roll(u, s, 0) - u) for s in (1, -1))
        return u + 0.1 * flux

    return lax.fori_loop(0, 100, step, u)


@pytest.mark.parametrize("side", [128, 256])
def test_a_loop_whose_field_xla_sends_once_beside_a_heat_step(side):
    field = array((256, 256), "x")
    arguments = field, field, array((side, side), "x")
    total = moved(sw.jit, lambda u, k, v: (diffuse(u, k), heat(v)), *arguments)
    assert total == 206_848 + 2 * 4 * (side - 2)


def ranks(x, i):
    return jnp.sort(x, 2)[i, 0:2, 15:21].T


@pytest.mark.parametrize("stencil_feeds_it", [False, True])
def test_a_normalising_rewrite_that_loses_beside_a_stencil(stencil_feeds_it):
    def both(x, i, u):
        u = heat(u)
        return ranks(x + (u[:1] > 0) if stencil_feeds_it else x, i), u

    x, u = array((1, 2, 50), None, None, "x", dtype="int32", x=5), array((40, 50), None, "x", x=5)
    f = sw.jit(both, out_shardings=(NamedSharding(mesh_of(x=5), P()), u.sharding))
    values = sample(x.shape, "int32"), 0, sample(u.shape)
    placed = jax.device_put(values[0], x.sharding), 0, jax.device_put(values[2], u.sharding)
    assert_same(f(*placed), jax.jit(both)(*values), 1e-6)
    report = sw.explain(f, *placed)
    assert (report.messages, report.bytes, report.dropped) == (1 + 2, 400 + 2 * 4 * 38, None)
    (dropped,) = [unit for unit in report.units if unit.dropped]
    assert dropped.source.function == "ranks"
    assert dropped.bytes > dropped.stock_bytes == 400
    assert f"test_units.py:{dropped.source.line} was dropped: it moves" in str(report)
    assert dropped.spoiled_at.function == "ranks"
    assert f"The {dropped.spoiled_by} at {dropped.spoiled_at} spoiled it." in str(report)


def test_equal_layers_are_dropped_in_one_trial(monkeypatch):
    asked, decide = [], Audit.decide
    monkeypatch.setattr(Audit, "decide", lambda *given: asked.append(1) or decide(*given))
    layer, xs = jax.jit(ranks), [array((1, 2, 50), None, None, "x", dtype="int32", x=5)] * 6
    u, whole = array((40, 50), None, "x", x=5), NamedSharding(mesh_of(x=5), P())
    text = lowered(
        lambda xs, i, u: ([layer(x, i) for x in xs], heat(u)),
        *(xs, 0, u),
        out_shardings=(whole, u.sharding),
    )
    # Another layout would make the layers gain.
    run, decision = audited(text, PRESETS["default"].replace("sw-layouts,", ""))
    assert [unit.dropped is None for unit in run.decisions] == [False] * 6 + [True]
    assert (decision.weighing.ours.cost.bytes, len(asked)) == (6 * 400 + 304, 2)
    assert sum("it moves" in refusal.reason for refusal in run.refusals) == 6


def test_a_rewrite_of_generated_values_alone_has_no_unit():
    rows = array((64,), "x").sharding
    text = lowered(
        lambda: lax.top_k(lax.with_sharding_constraint(jnp.sin(jnp.arange(512.0)), rows), 2)
    )
    run, decision = audited(text)
    assert (run.decisions, run.dropped) == ([], None)
    assert decision.weighing.ours.cost.bytes < decision.weighing.stock.cost.bytes


def test_a_change_that_xla_would_make_too_is_no_unit():
    def both(u, v):
        return heat(u), jnp.sin(v.reshape(64, 2, 4).reshape(64, 4, 2))

    run, _ = audited(lowered(both, *[array((64, 8), "x")] * 2))
    assert run.statistics["reshape_of_reshape"] == len(run.decisions) == 1


def test_a_pass_that_records_nothing_makes_units_too():
    def gather_first(run, options):
        builder = Builder()
        for op in walk(run.module.operation):
            if op.name == "stablehlo.sine" and not run.is_frozen(op):
                builder.move_before(op)
                whole = run.shardings()[op.result].with_dims([(), ()])
                op.operands[0] = builder.constrain(op.operands[0], whole)
        run.changed()

    passes, u = registry().passes, array((64, 8), "x")
    text = lowered(lambda u, v: (jnp.sin(u), heat(v)), u, u, out_shardings=u.sharding)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(
            passes, "sw-collectives", replace(passes["sw-collectives"], apply=gather_first)
        )
        run, decision = audited(text)
    assert [(unit.operation, unit.dropped is None) for unit in run.decisions] == [
        ("stablehlo.sine", False),
        ("stablehlo.slice", True),
    ]
    assert decision.weighing.ours.cost.bytes == 2 * 4 * 6


def test_the_numbers_leave_no_trace():
    text = lowered(
        lambda u: lax.fori_loop(0, 3, lambda _, u: jax.jit(heat)(u), u), array((64, 8), "x")
    )
    plain = Run(parse_module(text), "cpu")
    run_pipeline(plain, "default")
    assert plain.gains
    assert module_text(audited(text)[0].module, True) == module_text(plain.module, True)


def test_fewer_bytes_do_not_pay_for_more_arithmetic():
    def swiglu(x, w, out):
        gate, up = jnp.split(x @ w, 2, -1)
        return (jax.nn.silu(gate) * up) @ out

    x = array((4, 512, 512))
    arguments = x, array((512, 4096), None, "x"), array((2048, 512), "x")
    stock, ours = (
        jit(swiglu, out_shardings=x.sharding).lower(*arguments).compile()
        for jit in (jax.jit, sw.jit)
    )
    flops = stock.cost_analysis()["flops"]
    assert ours.cost_analysis()["flops"] < 1.25 * flops
    assert Profile(parse_hlo(stock.as_text()), [], 1).cost.arithmetic == pytest.approx(flops, 0.01)


def test_a_loop_of_unknown_length_runs_many_times():
    def f(x, n):
        def window(i, c):
            return jnp.tanh(c + lax.dynamic_slice_in_dim(x, 7 * i % 250, 6))

        return lax.fori_loop(0, n, window, jnp.zeros((6, 64)))

    report = sw.explain(sw.jit(f), array((256, 64), "x"), 1)
    assert [(each.kind, each.repeats) for each in report.collectives] == [
        ("all-to-all", 1),
        ("all-gather", 1),
    ]
    assert sum(each.bytes for each in report.collectives) == 32 * 64 * 4 + 6 * 64 * 4


def test_a_shift_that_is_wanted_whole_gathers_its_argument_first():
    def f(x):
        return x[(jnp.arange(16) + 3) % 16]

    x = sample((16, 8))
    x[[3, 13], 2] = -0.0, jnp.nan
    outcome = check(f, mesh_of(x=4, y=2), (x, P("x", "y")), out=P(None, "y"))
    assert (outcome.traffic, set(outcome.ours.kinds)) == ((1, 256), {"all-gather"})
    assert (outcome.stock.bytes, set(outcome.stock.kinds)) == (256, {"all-reduce"})


def test_the_units_of_a_lighter_plan_have_its_costs():
    mesh = mesh_of(x=4, y=2)
    x = jax.ShapeDtypeStruct((16, 8), "float32", sharding=NamedSharding(mesh, P("x", "y")))
    whole = NamedSharding(mesh, P(None, "y"))
    report = sw.explain(sw.jit(lambda x: x[(jnp.arange(16) + 3) % 16], out_shardings=whole), x)
    assert [(unit.bytes, unit.dropped) for unit in report.units] == [(256, None)]


@pytest.mark.parametrize(("devices", "padding"), [(8, 1600), (512, 0)])
def test_no_size_escapes_the_audit(devices, padding):
    mesh = jax.sharding.AbstractMesh((devices,), ("x",), (jax.sharding.AxisType.Auto,))
    u = jax.ShapeDtypeStruct((4 * devices, 8), "float32", sharding=NamedSharding(mesh, P("x")))

    def f(u, scale):
        for _ in range(padding):
            scale = lax.sin(scale)
        return heat(u), scale

    text = jax.jit(f).trace(u, 1.0).lower(lowering_platforms=("cpu",)).as_text()
    ours = audited(text)[1].weighing.ours.cost
    assert ours.route_bytes == {("collective-permute", ("x",)): 2 * 4 * 6}


def partitioned(f, rule):
    """`f`, which each device applies to its own block, summed over contracted axes."""
    call = custom_partitioning(f)

    def partition(mesh, arguments, result):
        given = tuple(each.sharding for each in arguments)
        if "k" in rule and (axis := given[0].spec[1]):
            return mesh, lambda *blocks: lax.psum(f(*blocks), axis), result.sharding, given
        return mesh, f, result.sharding, given

    call.def_partition(partition, sharding_rule=rule, reduction_factors=("k",) * ("k" in rule))
    return call


@pytest.mark.parametrize(
    ("f", "shapes", "specs"),
    [
        (jnp.linalg.cholesky, [(16, 4, 4)], [("x",)]),
        (partitioned(lambda a: 2 * a, "i j -> i j"), [(16, 16)], [(None, "x")]),
        (partitioned(lambda a: a.reshape(-1), "i j -> (i j)"), [(16, 4)], [("x",)]),
        (
            partitioned(lambda a, b: a @ b, "i k, k j -> i j"),
            [(4, 16), (16, 4)],
            [(None, "x"), ("x",)],
        ),
    ],
)
def test_the_helper_partitions_custom_calls_as_jax_does(f, shapes, specs):
    arguments = [array(shape, *spec) for shape, spec in zip(shapes, specs, strict=True)]
    program = jax.jit(lambda u, *rest: (heat(u), f(*rest))).lower(array((64, 8), "x"), *arguments)
    stock = audited(program.as_text())[1].weighing.stock.cost
    real = census(program.compile().as_text())
    summed = stock.route_bytes["all-reduce", ("x",)]  # the stand-in sums each operand on its own
    assert (stock.messages, stock.bytes + summed) == (real.messages, real.bytes)

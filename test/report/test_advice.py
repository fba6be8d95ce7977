"""What reports lead with: costs, layouts, reasons and remedies, and the projection."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import shardwright as sw
from shardwright.integration import restoring
from shardwright.report.attribution import labels
from shardwright.report.model.findings import Origin, Source
from shardwright.report.views.leads import leads
from support.observe import heat
from support.programs import mesh_of

MESH = mesh_of(x=2, y=4)


def array(*spec, shape=(64, 64), mesh=MESH, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, P(*spec)))


def constrained(*spec):
    return lambda u: lax.with_sharding_constraint(u * 2, NamedSharding(MESH, P(*spec)))


def lead_of(report):
    return dict(leads(report.collectives, report.temporary_bytes)[0].facts)


@pytest.mark.parametrize(
    ("fun", "layouts"),
    [
        (constrained("x"), [("f32[64@x,64@y]", "f32[64@x,64]")]),
        (constrained(("x", "y")), [("f32[64@x,64@y]", "f32[64@(x,y),64]")]),
        (
            lambda u: jnp.sort(u, 0),
            [("f32[64@x,64@y]", "f32[64,64@(y,x)]"), ("f32[64,64@(y,x)]", "f32[64@x,64@y]")],
        ),
        (lambda u: jnp.roll(u, 1, 0), [None]),
    ],
)
def test_both_layouts_of_a_reshard(fun, layouts):
    report = sw.explain(fun, array("x", "y"))
    assert [each.origins[0].layouts for each in report.collectives] == layouts


def test_a_stock_program_is_told_to_opt_in():
    text = str(sw.explain(heat, array("x")))
    lead, _, table = text.partition("collective  ")
    assert "layout:  f32[64@x,64] -> f32[64,64]" in lead
    assert "why:     the program is not rewritten\n   remedy:  use shardwright.jit" in lead
    assert "all-gather" in table


def opaque(u):
    return jax.pure_callback(np.sin, jax.ShapeDtypeStruct(u.shape, u.dtype), u)


@pytest.mark.parametrize(
    ("fun", "why", "remedy"),
    [
        (constrained(), "wants this result as f32[64,64]", "look for a sharding constraint"),
        (lambda u: lax.with_sharding_constraint(u, NamedSharding(MESH, P())), "asks for", "remove"),
        (opaque, "runs on one device", "shard_map"),
        (jnp.sum, "depends on the data of every device", None),
        (heat, "shardwright's plan", None),
    ],
)
def test_one_reason_and_its_remedy(fun, why, remedy):
    facts = lead_of(sw.explain(sw.jit(fun), array("x", "y")))
    assert why in facts["why"]
    assert remedy in facts["remedy"] if remedy else "remedy" not in facts


@pytest.mark.parametrize("access", [lambda at, u: at.get(), lambda at, u: at.max(u)])
@pytest.mark.parametrize("is_bounded", [True, False])
def test_only_an_unbounded_index_is_told_to_state_its_bound(access, is_bounded):
    def fun(u, k):
        return access(u.at[(jnp.arange(64) + (k % 3 if is_bounded else k)) % 64], u)

    line = array("d", shape=(64,), mesh=mesh_of(d=8), dtype="int32")
    facts = lead_of(sw.explain(sw.jit(fun), line, line))
    assert ("shardwright's plan" in facts["why"]) == is_bounded
    assert ("jnp.clip" in facts.get("remedy", "")) != is_bounded


LINE = mesh_of(d=8)
ROWS, COLUMNS = array("d", mesh=LINE), array(None, "d", mesh=LINE)
TOKENS = array("d", shape=(256,), mesh=LINE, dtype="int32")
DEPENDS = "the result depends on the data of every device in the group"
SHARES = "its operands share a mesh axis, so one of them has to move"
DIFFERS = "its operands are sharded in different ways"


def iterated(step):
    return lambda *args: lax.fori_loop(0, 4, lambda _, h: step(*args[:-1], h), args[-1])


@pytest.mark.parametrize(
    ("fun", "arguments", "cause", "why"),
    [
        (jnp.add, (ROWS, COLUMNS), "reshards an array", DIFFERS),
        (jnp.add, (array(("x", "y")), array(("y", "x"))), "needs elements", DIFFERS),
        (jnp.matmul, (ROWS, ROWS), "gathers the whole array", SHARES),
        (lambda i: jnp.bincount(i, length=16), (TOKENS,), "update of s32[16] combines", DEPENDS),
        (
            iterated(lambda a, b, h: jnp.tanh(h @ a) @ b),
            (COLUMNS, ROWS, array(shape=(8, 64), mesh=LINE)),
            "combines each device's partial result",
            DEPENDS,
        ),
        (
            iterated(lambda a, v: jnp.tanh(a @ v)),
            (ROWS, array("d", shape=(64,), mesh=LINE)),
            "gathers f32[64@d]",
            SHARES,
        ),
    ],
)
def test_the_reason_is_about_the_collective(fun, arguments, cause, why):
    facts = lead_of(sw.explain(sw.jit(fun), *arguments))
    assert cause in facts["cause"]
    assert facts["why"] == why


def test_a_row_that_all_devices_read_is_no_partial_result():
    facts = lead_of(sw.explain(sw.jit(lambda u: u - u[0]), array("d", shape=(512, 64), mesh=LINE)))
    assert facts["cause"].endswith("needs elements that other devices hold")


def test_a_lookup_names_its_table_and_is_not_told_to_bound_its_index():
    facts = lead_of(sw.explain(sw.jit(lambda table, i: table[i]), ROWS, TOKENS))
    assert facts["cause"].startswith("an indexed read of f32[64@d,64]")
    assert facts["why"] == "its indices into dimension 0 are known only at run time"
    assert "not indexed" in facts["remedy"] and "jnp.clip" not in facts["remedy"]


def test_a_solve_does_not_borrow_the_reason_of_its_pivots():
    vector = array("d", shape=(256,), mesh=LINE)
    report = sw.explain(sw.jit(jnp.linalg.solve), array("d", shape=(256, 256), mesh=LINE), vector)
    assert lead_of(report)["why"].startswith("it needs a whole sharded dimension")


def test_a_permute_of_whole_blocks_shows_both_layouts():
    turned = sw.jit(lambda u: 2 * u, out_shardings=NamedSharding(MESH, P(("y", "x"))))
    facts = lead_of(sw.explain(turned, array(("x", "y"))))
    assert facts["layout"] == "f32[64@(x,y),64] -> f32[64@(y,x),64]"


def test_the_exact_pipeline_names_the_default_one():
    report = sw.explain(
        sw.jit(lambda u: jnp.cumsum(u, 0), pipeline="exact"), array("y", shape=(64,))
    )
    assert 'pipeline="default"' in lead_of(report)["remedy"]


def test_a_result_that_cannot_be_split_evenly_says_so():
    explicit = jax.make_mesh((4,), ("y",), axis_types=(jax.sharding.AxisType.Explicit,))
    vector = array("y", shape=(64,), mesh=explicit)
    facts = lead_of(sw.explain(sw.jit(lambda u: u[1:] * 2), vector))
    assert "pad it to a multiple of its number of shards" in facts["remedy"]


def test_a_type_that_replicates_a_result_is_named_and_its_remedy_works():
    explicit = jax.make_mesh((8,), ("x",), axis_types=(jax.sharding.AxisType.Explicit,))
    rows, weights = array("x", shape=(64, 64, 16), mesh=explicit), array("x", mesh=explicit)

    def resize(image):
        return jax.image.resize(image, (128, 128, 16), "linear")

    facts = lead_of(sw.explain(sw.jit(resize, pipeline="finite"), rows))
    assert "JAX types its result as" in facts["why"] and "shardwright.auto" in facts["remedy"]
    assert (
        sw.explain(sw.jit(sw.auto(resize, P("x")), pipeline="finite"), rows).bytes
        == 2 * 64 * 16 * 4
    )
    for fine in (lambda w: w @ w, lambda w: w.argmax(0)):
        assert "types" not in lead_of(sw.explain(sw.jit(fine), weights))["why"]


def test_a_factorisation_is_told_why_it_gathers():
    facts = lead_of(sw.explain(sw.jit(jnp.linalg.cholesky), array("x", shape=(512, 512))))
    assert facts["why"].startswith("it needs a whole sharded dimension")


def test_a_dropped_rewrite_keeps_the_advice_of_the_passes(monkeypatch):
    def both(u, image):
        smooth = heat(u)
        return smooth, jax.image.resize(image, (1024, 64), "linear")

    def original(run, audit, decision, compile_, text):
        return compile_(audit.original), "it lost"

    monkeypatch.setattr(restoring, "better_executable", original)
    report = sw.explain(sw.jit(both), array("y"), array("y", shape=(512, 64)))
    facts = lead_of(report)
    assert (report.dropped, facts["why"]) == ("it lost", "the audit dropped the rewrite")
    assert 'pipeline="finite"' in facts["remedy"]


def test_the_line_of_a_library_is_below_the_users(monkeypatch):
    inner = heat.__code__.co_filename
    monkeypatch.setattr(labels, "_is_library", lambda file: file == inner)
    origin = sw.explain(lambda u: heat(u), array("x")).collectives[0].origins[0]
    assert (origin.source.file, origin.library.file) == (__file__, inner)
    monkeypatch.undo()
    assert sw.explain(lambda u: heat(u), array("x")).collectives[0].origins[0].library is None


def test_leads_go_by_time_and_then_by_memory():
    def collective(line, kind, size, seconds):
        origin = Origin(Source("a.py", line), "", size)
        return sw.Collective(kind, (), "", size, 1, 1, (origin,), (), seconds)

    slow = [collective(line, "all-reduce", 4, line) for line in (7, 8, 9, 10)]
    found = [*slow, collective(1, "all-gather", 1000, 0.1)]
    assert [x.origin.source.line for x in leads(found, 2000)] == [10, 9, 8, 1]
    assert [x.origin.source.line for x in leads(found, 10**6)] == [10, 9, 8]


def test_compare_shows_arithmetic():
    comparison = sw.compare(lambda a, b: a @ b, array("y"), array())
    assert comparison.stock.arithmetic == 2 * 16 * 64 * 64
    assert "131 kop" in str(comparison)


def test_where_arrays_live():
    report = sw.explain(lambda u, w: constrained("x")(u) + w, array("x", "y"), array("x"))
    assert {(each.role, each.name, each.type, each.block_bytes) for each in report.arrays} == {
        ("argument", "u", "f32[64@x,64@y]", 2048),
        ("argument", "w", "f32[64@x,64]", 8192),
        ("result", "result 0", "f32[64@x,64]", 8192),
        ("gathered", "", "f32[64@x,64]", 8192),
    }


@pytest.mark.parametrize("fun", [heat, jnp.sum, lambda u: jnp.sort(u, 0)])
def test_the_projection_agrees_with_a_program_for_four_times_the_devices(fun):
    few, many = (sw.explain(fun, array("x", mesh=mesh_of(x=n))) for n in (2, 8))
    now, later, *_ = json.loads(few.to_json())["growth"]
    assert (now["bytes"], now["memory_bytes"]) == (few.bytes, few.memory_bytes)
    assert later["devices"] == 8
    assert later["bytes"] == pytest.approx(many.bytes, rel=0.1)
    assert later["memory_bytes"] == pytest.approx(many.memory_bytes, rel=0.5)

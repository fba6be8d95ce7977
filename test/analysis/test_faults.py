"""Recognising the programs on which XLA goes wrong."""

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from shardwright.ir.mlir import ir
from shardwright.ir.modules import parse_module
from shardwright.rewrite.pipeline import run_pipeline
from shardwright.rewrite.run import Run
from shardwright.xla.aborts import encloses_partitioner, spares_the_partitioner
from shardwright.xla.hlo import parse_hlo
from shardwright.xla.miscompilations import (
    has_transposed_fft,
    overwrites_what_it_reads,
    results_losing_signs,
)
from support.programs import mesh_of


def test_a_partitioner_that_a_pass_put_into_a_region():
    call = "stablehlo.custom_call @CustomSPMDPartitioning() : () -> ()"
    region = f"""sdy.manual_computation() in_shardings=[] out_shardings=[] manual_axes={{}} () {{
        {call}
        sdy.return }} : () -> ()"""
    outside, inside = (
        parse_module(f"func.func @main() {{ {x}\n return }}") for x in (call, region)
    )
    assert encloses_partitioner(outside, inside)
    assert not encloses_partitioner(outside, outside)
    assert not encloses_partitioner(inside, inside)


def program(body):
    return parse_hlo(f"""HloModule m
%add {{
  %p = f32[] parameter(0)
  %q = f32[] parameter(1)
  ROOT %r = f32[] add(%p, %q)
}}
%max {{
  %p = f32[] parameter(0)
  %q = f32[] parameter(1)
  ROOT %r = f32[] maximum(%p, %q)
}}
%mask {{
  %mine = pred[4] parameter(0)
  %data = f32[4] parameter(1)
  %zero = f32[] constant(0)
  %zeros = f32[4] broadcast(%zero), dimensions={{}}
  ROOT %kept = f32[4] select(%mine, %data, %zeros)
}}
ENTRY %main {{
  %x = f32[4] parameter(0)
  %mine = pred[4] parameter(1)
  {body}
}}
""")


@pytest.mark.parametrize(
    ("layouts", "fails"), [(("1,0", "1,0"), False), (("0,1", "1,0"), True), (("1,0", "0,1"), True)]
)
def test_an_fft_must_be_row_major(layouts, fails):
    body = "%y = c64[2,2]{{{}}} copy(%x)\n ROOT %z = c64[2,2]{{{}}} fft(%y), fft_type=FFT"
    assert has_transposed_fft(program(body.format(*layouts))) is fails


@pytest.mark.parametrize(
    ("before", "combiner", "after", "losing"),
    [
        ("copy", "add", "copy", {1}),
        ("sine", "add", "copy", set()),
        ("copy", "add", "sine", set()),
        ("copy", "add", "sort", {1}),
        ("copy", "add", "maximum", {1}),
        ("copy", "max", "copy", set()),
    ],
)
def test_signs_are_lost_only_where_floats_merely_move(before, combiner, after, losing):
    body = f"""%a = f32[4] {before}(%x)
      %b = f32[4] fusion(%mine, %a), kind=kLoop, calls=%mask
      %c = (f32[4], f32[4]) all-reduce(%x, %b), to_apply=%{combiner}
      %plain = f32[4] get-tuple-element(%c), index=0
      %masked = f32[4] get-tuple-element(%c), index=1
      %d = f32[4] {after}(%masked)
      ROOT %e = (f32[4], f32[4]) tuple(%plain, %d)"""
    assert results_losing_signs(program(body)) == losing


@pytest.mark.parametrize(
    ("values", "losing"),
    [("1, -0, 2, 3", {0}), ("1, 0, 2, 3", set()), ("-0.5, 1e-05, 2, 3", set())],
)
def test_a_constant_loses_a_sign_if_it_has_a_negative_zero(values, losing):
    body = f"""%a = f32[4] constant({{{values}}})
      %b = f32[4] fusion(%mine, %a), kind=kLoop, calls=%mask
      ROOT %c = f32[4] all-reduce(%b), to_apply=%add"""
    assert results_losing_signs(program(body)) == losing


@pytest.mark.parametrize(
    ("read", "losing"),
    [
        ("divide(%x, %b)", {-1}),
        ("divide(%b, %x)", set()),
        ("atan2(%b, %x)", {-1}),
        ("power(%b, %x)", {-1}),
        ("rsqrt(%b)", {-1}),
        ('custom-call(%x, %b), custom_call_target="kernel"', {-1}),
    ],
)
def test_signs_are_lost_to_an_operand_whose_sign_decides_a_value(read, losing):
    body = f"""%a = f32[4] fusion(%mine, %x), kind=kLoop, calls=%mask
      %b = f32[4] all-reduce(%a), to_apply=%add
      %c = f32[4] {read}
      ROOT %d = f32[4] sine(%c)"""
    assert results_losing_signs(program(body)) == losing


@pytest.mark.parametrize(("cast", "losing"), [("bitcast-convert", {0}), ("convert", set())])
def test_signs_are_lost_after_arithmetic_on_bits(cast, losing):
    body = f"""%bits = s32[4] {cast}(%x)
      %keys = s32[4] add(%bits, %bits)
      %back = f32[4] {cast}(%keys)
      %a = f32[4] fusion(%mine, %back), kind=kLoop, calls=%mask
      ROOT %b = f32[4] all-reduce(%a), to_apply=%add"""
    assert results_losing_signs(program(body)) == losing


@pytest.mark.parametrize(("cast", "losing"), [("bitcast-convert", {0}), ("convert", set())])
def test_signs_are_lost_to_a_choice_by_the_sign_bit(cast, losing):
    body = f"""%a = f32[4] fusion(%mine, %x), kind=kLoop, calls=%mask
      %b = f32[4] all-reduce(%a), to_apply=%add
      %bits = s32[4] {cast}(%b)
      %zeros = s32[4] constant({{0, 0, 0, 0}})
      %negative = pred[4] compare(%bits, %zeros), direction=LT
      %c = f32[4] sine(%x)
      ROOT %d = f32[4] select(%negative, %c, %x)"""
    assert results_losing_signs(program(body)) == losing


@pytest.mark.parametrize("reduction", ["reduce", "reduce-window"])
@pytest.mark.parametrize(("combiner", "losing"), [("max", {0}), ("add", set())])
def test_signs_are_lost_through_a_reduction_that_chooses(reduction, combiner, losing):
    body = f"""%a = f32[4] fusion(%mine, %x), kind=kLoop, calls=%mask
      %b = f32[4] all-reduce(%a), to_apply=%add
      %start = f32[] constant(-1)
      ROOT %c = f32[] {reduction}(%b, %start), to_apply=%{combiner}"""
    assert results_losing_signs(program(body)) == losing


@pytest.mark.parametrize(
    ("target", "read", "is_wrong"),
    [
        ("%view", "slice(%x), slice={[0:6]}", True),
        ("%view", "dynamic-slice(%x, %other), dynamic_slice_sizes={6}", True),
        ("%view", "dynamic-slice(%x, %at), dynamic_slice_sizes={6}", False),
        ("%view", "slice(%y), slice={[0:6]}", False),
        ("%x", "slice(%x), slice={[0:6]}", False),
    ],
)
def test_an_update_through_a_bitcast_must_not_read_its_array_elsewhere(target, read, is_wrong):
    text = f"""HloModule m
%fused {{
  %x = f32[8] parameter(0)
  %y = f32[8] parameter(1)
  %at = s32[] constant(1)
  %other = s32[] constant(0)
  %view = f32[8] bitcast(%x)
  %read = f32[6] {read}
  %new = f32[6] sine(%read)
  ROOT %updated = f32[8] dynamic-update-slice({target}, %new, %at)
}}
ENTRY %main {{
  %a = f32[8] parameter(0)
  ROOT %b = f32[8] fusion(%a, %a), kind=kLoop, calls=%fused
}}
"""
    assert overwrites_what_it_reads(parse_hlo(text)) is is_wrong


ROWS, COLUMNS = P("x"), P(None, "x")


def pick(table, places):
    return jax.vmap(lambda row, place: row[place])(table, places[:, 0])


@pytest.mark.parametrize(
    ("fun", "spec", "is_spared"),
    [
        (pick, ROWS, True),
        (pick, COLUMNS, False),
        (lambda x, i: x[i[:, 0]], ROWS, False),
        (lambda x, i: pick(x[:10], i[:10]), ROWS, False),
        (lambda x, i: jnp.concatenate([x, x], 1), ROWS, True),
        (lambda x, i: jnp.concatenate([x, x], 0), ROWS, False),
        (lambda x, i: jax.lax.pad(x, 0, [(4, 0, 0), (0, 0, 0)]), ROWS, True),
        (lambda x, i: jax.lax.pad(x, 0, [(4, -4, 0), (0, 0, 0)]), ROWS, False),
        (lambda x, i: jax.lax.pad(x, 0, [(1, 0, 1), (0, 0, 0)]), ROWS, False),
    ],
)
def test_what_spares_the_partitioner(fun, spec, is_spared):
    given = jax.ShapeDtypeStruct((16, 8), "int32", sharding=NamedSharding(mesh_of(x=4), spec))
    run = Run(parse_module(jax.jit(fun).lower(given, given).as_text()))
    run_pipeline(run, "sw-inline")
    with run.module.context, ir.Location.unknown():
        assert spares_the_partitioner(run.module, run.shardings) == is_spared

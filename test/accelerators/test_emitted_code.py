"""What the real compilers make of a stencil. `python3 dev.py accelerators` runs these."""

import functools
import re

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from shardwright.integration.targets import checked_target, compiler_for
from shardwright.ir.modules import parse_module
from shardwright.rewrite.pipeline import run_pipeline
from shardwright.rewrite.run import Run
from shardwright.spmd.machines import machine_for
from support.programs import mesh_of

TPU, GPU = "tpu:v6e:2x4", "gpu:h100:8"


def heat(u):
    around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    return u.at[1:-1, 1:-1].add(0.1 * (around - 4 * u[1:-1, 1:-1]))


def heat_loop(u):
    return lax.fori_loop(0, 8, lambda _, v: heat(v), u)


def box_sum(u):
    return sum(jnp.roll(u, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1))


def difference(u):
    return jnp.diff(u, axis=1, prepend=0.0)


def streamed(u):
    return jnp.stack([jnp.roll(u, (i, j), (0, 1)) for i in (-1, 1) for j in (-1, 1)])


def blur(u):
    weights = jnp.arange(81.0).reshape(1, 1, 9, 9)
    return lax.conv(jnp.pad(u, 4, "wrap")[None, None], weights, (1, 1), "VALID")[0, 0]


@functools.cache
def compiled(target, step, side, rewritten=True):
    """Scheduled HLO, for blocks of `side / 2` by `side / 4`."""
    hardware = checked_target(target)
    sharding = NamedSharding(mesh_of(x=2, y=4), PartitionSpec("x", "y"))
    u = jax.ShapeDtypeStruct((side, side), "float32", sharding=sharding)
    stacked = [None] * (jax.eval_shape(step, u).ndim - 2)
    result = sharding.update(spec=PartitionSpec(*stacked, "x", "y"))
    text = jax.jit(step, out_shardings=result).lower(u).as_text()
    run = Run(parse_module(text), hardware.platform)
    run.machine = machine_for(hardware.platform, hardware.device_kind)
    if rewritten:
        run_pipeline(run, "default")
    with compiler_for(hardware, run.module) as compile_:
        return compile_(run.module).hlo


def loop_body(hlo):
    [name] = re.findall(r" while\(.*body=(%[\w.\-]+)", hlo)
    return re.search(rf"^{re.escape(name)} \(.*?^}}", hlo, re.MULTILINE | re.DOTALL)[0]


def copies(hlo, side):
    return re.findall(rf"= \(?f32\[{side // 2},{side // 4}\].* copy(?:-start)?\(", hlo)


def cycles(hlo):
    return sum(map(int, re.findall(r'"estimated_cycles":"(\d+)', hlo)))


@pytest.mark.parametrize("side", [1024, 8192])
def test_a_gpu_copies_no_block(side):
    hlo = compiled(GPU, heat, side)
    assert "collective-permute" in hlo and not copies(hlo, side)


def test_a_gpu_stores_no_padded_block():
    entry = compiled(GPU, box_sum, 1024).partition("ENTRY")[2]
    assert len(re.findall(r"= f32\[5\d\d,2\d\d\]\S* (?:fusion|copy)\(", entry)) == 1


def test_a_gpu_computes_an_interior_on_whole_rows():
    hlo = compiled(GPU, box_sum, 8192)
    assert re.search(r"= f32\[\d{7}\]\S* add\(", hlo) and not copies(hlo, 8192)


def test_a_gpu_writes_the_interior_of_a_stack_in_one_kernel():
    entry = compiled(GPU, streamed, 8192).partition("ENTRY")[2]
    writers = re.findall(r"%(\S+) = f32\[4,4096,2048\]\S* fusion\(", entry)
    assert ["update" in name for name in writers] == [False, *[True] * 4]  # and four boundaries


def test_a_gpu_sums_the_shifts_of_a_small_convolution():
    hlo = compiled(GPU, blur, 1024)
    assert "collective-permute" in hlo and "cudnn" not in hlo and " convolution(" not in hlo


@pytest.mark.parametrize("target", [TPU, GPU])
def test_a_loop_does_not_copy_its_carry(target):
    body = loop_body(compiled(target, heat_loop, 8192))
    assert "collective-permute" in body and not copies(body, 8192)


@pytest.mark.parametrize(("target", "messages"), [(TPU, 3), (GPU, 1)])
def test_the_interior_runs_while_messages_travel(target, messages):
    """XLA:GPU has one message in flight at a time."""
    in_flight, interiors = 0, []
    for line in loop_body(compiled(target, heat_loop, 8192)).splitlines():
        in_flight += (" collective-permute-start(" in line) - (" collective-permute-done(" in line)
        if re.search(r"%(?!\S*update)\S+ = f32\[4096,2048\]\S* fusion\(", line):
            interiors.append(in_flight)
    assert interiors == [messages] * 2


@pytest.mark.parametrize("side", [2048, 8192])
def test_equal_traffic_costs_a_tpu_no_more_cycles(side):
    ours, stock = (compiled(TPU, difference, side, rewritten) for rewritten in (True, False))
    assert 0 < cycles(ours) <= 1.05 * cycles(stock)

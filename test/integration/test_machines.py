"""`machine=`, from each way in to the plan."""

import json
import pickle
import re
import shlex
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shardwright as sw
from shardwright.cli import opt
from shardwright.integration import rewriting
from shardwright.rewrite.machine_files import machine_file, resolve_machine, spell_machine
from shardwright.spmd.hardware import cost_table
from shardwright.spmd.machines import CPU, machine_for
from support.observe import heat, python

SLOW = sw.Link(latency=26e-6, bandwidth=1e7)
RACK = sw.Machine(base="h100", name="räck", axes={"x": SLOW}, flops=1e12)
HEADER = {"format": "shardwright-machine", "version": 1}


@pytest.fixture
def planned_for(monkeypatch):
    """The name of the machine of each run of a pipeline, which then does nothing."""
    names = []
    monkeypatch.setattr(rewriting, "run_pipeline", lambda run, _: names.append(run.machine.name))
    monkeypatch.setenv("SHARDWRIGHT_AUDIT", "0")
    yield names
    sw.disable()


def crossings(compiled):
    return sorted("".join(each.axes) for each in sw.explain(compiled).collectives)


def gathered(grid, **options):
    """The axes that each message of a gather of `grid` crosses, with the blocks that it brings."""
    whole = jax.NamedSharding(grid.sharding.mesh, jax.P())
    compiled = sw.jit(jnp.copy, out_shardings=whole, **options).lower(grid).compile()
    np.testing.assert_array_equal(compiled(grid), grid)
    block = grid.addressable_data(0).nbytes
    return {"".join(each.axes): each.bytes // block for each in sw.explain(compiled).collectives}


@pytest.mark.parametrize("slow", ["x", "y"])
def test_a_transform_crosses_each_axis_only_twice(grid, slow):
    spectrum, machine = grid.astype(jnp.complex64), sw.Machine(axes={slow: SLOW})
    jitted = sw.jit(jnp.fft.fft2, machine=machine, out_shardings=grid.sharding)
    compiled = jitted.lower(spectrum).compile()
    assert crossings(compiled) == ["x", "xy", "y"]
    np.testing.assert_allclose(compiled(spectrum), np.fft.fft2(grid), atol=1e-3)


def test_a_gather_sends_less_over_a_slow_axis(grid):
    assert gathered(grid) == {"xy": 8}
    assert gathered(grid, machine=sw.Machine(axes={"x": SLOW})) == {"x": 2, "y": 8}
    assert gathered(grid, machine=sw.Machine(axes={"y": SLOW})) == {"y": 4, "x": 8}


def test_the_machine_reaches_the_passes_from_every_way_in(grid, planned_for, tmp_path):
    path = tmp_path / "rack.json"
    path.write_text(machine_file(RACK))
    jitted = sw.jit(heat, machine=path)
    path.unlink()
    jitted(grid)
    sw.jit(heat)(grid)
    jax.export.export(sw.jit(heat, machine="tpu-v5e"))(grid)
    sw.transform(jax.jit(heat).lower(grid).as_text(), machine="H100")
    sw.transform(jax.export.export(jax.jit(heat))(grid), machine=RACK).vjp()
    sw.jit(lambda u: sw.jit(heat, machine="h100")(u), machine="tpu-v6e")(grid)
    assert planned_for == ["räck", "cpu", "tpu-v5e", "h100", "räck", "räck", "tpu-v6e"]


def test_a_backward_pass_keeps_the_machine(grid, planned_for):
    _, backward = jax.vjp(sw.jit(lambda u: heat(u) ** 2, machine="h100"), grid)
    backward(grid)
    assert planned_for == ["h100", "h100"]


def test_a_function_overrides_enable_and_that_the_environment(grid, planned_for, monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_MACHINE", "tpu-v5e")
    sw.jit(lambda u: heat(u))(grid)
    for machine in ("h100", RACK):
        sw.enable(machine=machine)
        jax.jit(heat)(grid)
    sw.jit(heat, machine="cpu")(grid)
    assert planned_for == ["tpu-v5e", "h100", "räck", "cpu"]


def test_the_default_follows_the_platform_and_the_device():
    kinds = {
        "cpu": ("cpu", "cpu"),
        "h100": ("cuda", "NVIDIA H200"),
        "gpu": ("cuda", ""),
        "tpu-v5e": ("tpu", "TPU v5 lite"),
        "tpu-v6e": ("tpu", "TPU v6 lite"),
    }
    assert [machine_for(*kind).name for kind in kinds.values()] == list(kinds)
    assert cost_table(sw.Machine(), None) == CPU
    table = cost_table(sw.Machine(link=SLOW, memory_bandwidth=2e9), "tpu")
    assert (table.name, table.link.latency, table.link.bandwidth) == ("modified tpu-v6e", 26000, 10)
    assert (table.memory_bandwidth, table.throughput) == (2000, machine_for("tpu").throughput)


def test_a_reproducer_needs_no_machine_file(grid, monkeypatch, tmp_path):
    monkeypatch.setenv("SHARDWRIGHT_REPRODUCER_DIR", str(tmp_path))
    monkeypatch.setattr(rewriting, "run_pipeline", lambda *_: 1 / 0)
    with pytest.raises(sw.Error, match="ZeroDivisionError"):
        sw.jit(lambda u: heat(u), machine=RACK)(grid)
    (saved,) = tmp_path.iterdir()
    tables = []
    monkeypatch.setattr(opt, "run_pipeline", lambda run, *_: tables.append(run.machine))
    assert opt.main(shlex.split(saved.read_text().splitlines()[1])[2:]) == 0
    assert tables == [cost_table(RACK, "cpu")]


def test_the_option_of_the_partitioner(grid, tmp_path):
    path = tmp_path / "slow x.json"
    path.write_text(machine_file(sw.Machine(axes={"x": SLOW})))
    pipeline = f"sw-inline,sw-partition{{machine='{path}'}},sw-reshards"
    assert gathered(grid, pipeline=pipeline) == {"x": 2, "y": 8}
    with pytest.raises(sw.PipelineError, match="did you mean 'h100'"):
        sw.jit(heat, pipeline="sw-partition{machine=h10}")


def test_the_run_command_hands_the_machine_over(tmp_path):
    (tmp_path / "rack.json").write_text(machine_file(RACK))
    (tmp_path / "show.py").write_text("import os; print(os.environ['SHARDWRIGHT_MACHINE'])")
    done = python("-m", "shardwright", "run", "--machine=rack.json", "show.py", cwd=tmp_path)
    assert resolve_machine(done.stdout) == RACK


def test_a_misspelt_axis_is_warned_of(grid, planned_for):
    with pytest.warns(sw.RewriteWarning, match="link for the axis 'X'.*none for its axis 'x'"):
        sw.jit(heat, machine=sw.Machine(axes={"X": SLOW}))(grid)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_read_however_they_were_saved(tmp_path, encoding):
    text = json.dumps(json.loads(machine_file(RACK)), indent="\t", ensure_ascii=False)
    (tmp_path / "rack").write_text(text, encoding, newline="\r\n")
    assert resolve_machine(str(tmp_path / "rack")) == RACK


def test_a_machine_is_a_value():
    assert resolve_machine(spell_machine(RACK)) == pickle.loads(pickle.dumps(RACK)) == RACK
    assert len({RACK, resolve_machine(machine_file(RACK)), resolve_machine("h100")}) == 2


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"format": "shardwright-lock"}, "it is not a machine file"),
        ({"version": 2}, "version 2, which is newer"),
        ({"base": "a100"}, "base must be one of cpu, h100"),
        ({"base": []}, "base must be one of"),
        ({"flop": 1e12}, "no key 'flop'; did you mean 'flops'"),
        ({"flops": "1e12"}, "flops must be a number of operations per second"),
        ({"flops": True}, "flops must be a number"),
        ({"memory_bandwidth": float("nan")}, "memory_bandwidth must be a number"),
        ({"link": {"latency": 0}}, 'in "link": a link is an object with a "latency" and a "band'),
        ({"axes": []}, '"axes" must map'),
        ({"axes": {"x": {"latency": 0, "bandwidth": 50}}}, "axis 'x': bandwidth .* bytes per sec"),
        ({"axes": {"x": {"latency": 26, "bandwidth": 1e9}}}, "latency .* seconds from 0 to 10"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, fields, complaint):
    (path := tmp_path / "bad.json").write_text(json.dumps(HEADER | fields))
    with pytest.raises(sw.InputError, match=f"{re.escape(str(path))}: .*{complaint}"):
        sw.jit(heat, machine=path)


@pytest.mark.parametrize(
    ("machine", "complaint"),
    [
        ("tpu_v5e", "did you mean 'tpu-v5e'"),
        ("", "neither a file nor a built-in machine"),
        ("absent.json", "cannot read absent.json"),
        (Path("h100"), "cannot read h100"),
        (8, "not int"),
    ],
)
def test_a_bad_choice_fails_at_once(machine, complaint):
    with pytest.raises(sw.InputError, match=complaint):
        sw.enable(machine=machine)

import json
import re
from xml.etree import ElementTree

import jax
import pytest

from benchmarks import supervisor, tables, wire
from benchmarks.__main__ import main
from benchmarks.contest import agrees
from benchmarks.overhead import STEPS, long_program
from benchmarks.programs import BEYOND_STENCILS, NEEDS
from benchmarks.programs.program import load
from benchmarks.results import Entry, Results, Row
from benchmarks.targets import targets
from benchmarks.worker import Job
from shardwright.ir.modules import parse_module

SETTING = {"command": "c", "machine": "m", "versions": {"jax": "0"}}

FRAGILE_TASK = """
import os
from benchmarks.results import Row

def task(worker):
    for name in "abc":
        row = Row("speed", "group", name)
        if row.key not in worker.job.finished:
            print("noise")
            worker.attempt(row, "fine", lambda entry: setattr(entry, "seconds", 1.0))
            worker.attempt(row, "fatal", lambda _: name == "b" and os.kill(os.getpid(), 9))
            worker.attempt(row, "raising", lambda _: 1 / (name != "c"))
            worker.deliver(row)
"""


@pytest.mark.slow
def test_one_small_program_from_end_to_end(tmp_path, capsys):
    arguments = ["stencils:roll_5pt", "--entrants=stock,expert,ours,copy", "--shrink=64"]
    assert main([*arguments, "--rounds=1", f"--output={tmp_path}"]) == 0
    record = json.loads((tmp_path / "benchmark-results.json").read_text())
    (row,) = record["rows"]
    # Two rows of 8 floats, then two columns of 16 with their corners.
    assert (row["entries"]["expert"]["messages"], row["entries"]["expert"]["bytes"]) == (4, 208)
    assert (record["version"], row["allowance"]) == (1, [4, 260])
    assert all(entry["seconds"] > 0 and not entry["failure"] for entry in row["entries"].values())
    assert "4 / 208" in capsys.readouterr().out


def test_a_crash_is_reported_and_the_run_goes_on(tmp_path):
    (tmp_path / "fragile.py").write_text(FRAGILE_TASK)
    rows = list(supervisor.run(Job("fragile:task", {}, variables={"PYTHONPATH": str(tmp_path)})))
    failures = {(r.name, n): e.failure for r in rows for n, e in r.entries.items() if e.failure}
    assert [(row.name, row.figure("fine", "seconds")) for row in rows] == [(n, 1.0) for n in "abc"]
    assert failures == {
        ("b", "fatal"): "crashed: SIGKILL",
        ("c", "raising"): "ZeroDivisionError: division by zero",
    }
    with pytest.raises(supervisor.JobError, match="No module named 'absent'"):
        list(supervisor.run(Job("absent:task", {})))


def results_with(**ours):
    rows = [
        Row("speed", "stencils", name, entries={"stock": Entry(seconds=8, bytes=9), "ours": entry})
        for name, entry in ours.items()
    ]
    return Results(SETTING, rows)


def test_targets_are_ratios_and_a_failure_voids_them():
    fast, slow = Entry(seconds=0.05), Entry(seconds=10)
    found = {t.what: (t.measured, t.verdict) for t in targets(results_with(a=fast, b=slow))}
    assert found["stencils, mean speed over stock"] == (pytest.approx(128**0.5), "met")
    assert found["lowest speed over the slower of stock and hand-written (b)"] == (0.8, "missed")
    assert found["fluid, mean speed over stock"] == (None, "not measured")
    assert next(targets(results_with(a=fast, b=Entry("wrong result")))).verdict == "failed"


def test_estimates_are_judged_where_times_clearly_differ():
    times = [(1, 0.5), (9, 3), (1, 1), (1, 2), (1.9, 2)]  # stock takes 2, and is estimated at 1
    stock = Entry(seconds=2, estimated_seconds=1)
    entries = [{"stock": stock, "ours": Entry(seconds=s, estimated_seconds=e)} for s, e in times]
    results = Results(SETTING, [Row("wire", "g", "p", entries=e, megabits=250) for e in entries])
    (target,) = (t for t in targets(results) if "limited wire" in t.what)
    assert (target.measured, target.verdict) == (0.5, "missed")
    assert re.search(r"g:p at 250 Mbit/s +\| 2,000.00 / 1,000.00", tables.markdown(results))


def test_the_loopback_of_other_programs_is_never_limited(monkeypatch):
    monkeypatch.setattr(wire, "namespace", lambda: "shared")
    monkeypatch.setattr(wire, "subprocess", None)
    with pytest.raises(RuntimeError, match="refusing"):
        wire.race_on_wire(None, "shared", {}, megabits=1)


def test_results_without_estimates_still_open():
    entries = {"ours": {"failure": None, "seconds": 1.0}}
    row = {"section": "speed", "group": "g", "name": "p", "allowance": None, "entries": entries}
    record = {"version": 1, "setting": SETTING, "rows": [row], "notes": []}
    assert Results.from_json(json.dumps(record)).rows[0].figure("ours", "seconds") == 1


def test_stored_results_give_tables_and_a_chart(tmp_path):
    pytest.importorskip("matplotlib")
    results = results_with(a=Entry(seconds=2, messages=1, bytes=4), b=Entry("wrong result"))
    assert Results.from_json(results.to_json()) == results
    (tmp_path / "run.json").write_text(results.to_json())
    assert main([f"--load={tmp_path / 'run.json'}", f"--output={tmp_path}"]) == 1
    page = (tmp_path / "benchmark-results.md").read_text()
    assert "4.00 (1 of 2)" in page and "ours on stencils:b (speed): `wrong result`" in page
    assert ElementTree.parse(tmp_path / "benchmark-results.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize("argument", ["stencil", "--sections=fast", "--rounds=0", "--load=absent"])
def test_bad_arguments(argument, tmp_path, capsys):
    with pytest.raises(SystemExit):
        main([argument, f"--output={tmp_path}"])
    assert argument.partition("=")[2] in capsys.readouterr().err


@pytest.mark.parametrize(
    "program", load("stencils", ["ghost_cells", "slope"]), ids=lambda p: p.name
)
def test_experts_hold_at_other_sizes(program):
    small = program.shrunk(64)
    arrays = small.samples()
    want = jax.jit(small.fn)(*arrays)
    got = jax.jit(small.by_hand())(*small.place(arrays))
    assert agrees(got, want, small.tolerance)
    assert not agrees(got.at[0, 0].add(1), want, small.tolerance)


@pytest.mark.parametrize("group", [g for g in (*BEYOND_STENCILS, "meshes") if g != "models"])
def test_every_program_has_an_allowance_and_the_last_one_traces(group):
    programs = load(group)
    assert all(program.expert or program.budget for program in programs)
    last = programs[-1 if group != "apps" else [p.name for p in programs].index("cg")]
    results = jax.eval_shape(last.fn, *last.input_types())
    assert len(jax.tree.leaves(results)) == len(jax.tree.leaves(last.out))


def test_a_missing_package_costs_only_its_own_programs(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(NEEDS, "apps", {"diffrax": "no_such_package"})
    assert [program.name for program in load("apps")][-2:] == ["cg", "gmres"]
    with pytest.raises(SystemExit):
        main(["apps:diffrax", f"--output={tmp_path}"])
    assert "diffrax needs the package no_such_package" in capsys.readouterr().err


@pytest.mark.parametrize("kind", STEPS)
def test_long_programs_have_the_stated_length(kind):
    text = long_program(kind, 40)
    assert parse_module(text).operation.verify() and text.count("stablehlo.") == 40

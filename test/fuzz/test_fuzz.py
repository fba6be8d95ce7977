"""The quick set, the kept cases, and proof that the fuzzer sees faults."""

import contextlib
import functools
import os
from pathlib import Path

import numpy as np
import pytest

from fuzz.case import DEVICES, Case
from fuzz.generate import seeded_source
from fuzz.judge import AVOIDED, BASELINE, COSTS_MORE, DEEP_HALO, RESCUED, RESTORED, Judgement, judge
from fuzz.record import Record
from fuzz.shrink import shrink
from fuzz.summary import summary
from fuzz.worker import Worker
from shardwright.ir.builder import Builder
from shardwright.spmd import collectives

KEPT = sorted((Path(__file__).parent / "cases").glob("*.case"))
_EXCUSES = {
    "traffic": (),
    "zero": (),
    "abort": (AVOIDED,),
    "avoided": (AVOIDED,),
    "fft": (AVOIDED, RESCUED),
    "stock": (RESCUED,),
}
"""By the first word of a kept case's name, what may become of it besides a plain rewrite."""
QUICK = range(36)
SAMPLE = sorted((Path(__file__).parent / "sample").glob("*.case"))
"""Random programs. They are stored, since each new family changes what a seed gives."""
HEADER = """
MESH = {"x": 2, "y": 4}
DTYPE, ARITHMETIC, PIPELINE = "int32", False, "default"
INPUTS, INTEGERS, OUT = [((16, 16), P("x", "y"))], [], [P("x", "y")]
"""


@pytest.mark.parametrize("seed", QUICK)
@pytest.mark.slow
def test_quick_set(seed):
    verdict = judge(seeded_source(seed))
    assert not verdict.is_fault, seeded_source(seed)


@pytest.mark.slow
def test_the_sample_is_rewritten_to_move_less():
    """XLA's traffic is estimated, and differs between releases: a few tiny programs may lose."""
    verdicts = [judge(path.read_text()) for path in SAMPLE]
    assert not any(verdict.is_fault for verdict in verdicts)
    assert sum(verdict.outcome == "rewritten" for verdict in verdicts) >= len(SAMPLE) / 3
    assert (
        sum(verdict.outcome.endswith((RESTORED, COSTS_MORE, DEEP_HALO)) for verdict in verdicts)
        <= 2
    )
    ours, stock = map(sum, zip(*(verdict.bytes for verdict in verdicts), strict=True))
    assert ours < 0.75 * stock


@pytest.mark.parametrize("path", KEPT, ids=lambda path: path.stem)
@pytest.mark.slow
def test_kept_case(path):
    if (devices := Case(source := path.read_text()).devices) > DEVICES:
        with contextlib.closing(Worker(devices=devices)) as worker:
            verdict = worker(source)
    else:
        verdict = judge(source)
    excused = _EXCUSES.get(path.stem.partition("_")[0], (RESTORED, COSTS_MORE, DEEP_HALO))
    assert verdict.outcome in ("rewritten", "unchanged", *excused), verdict.detail


def plant_off_by_one(monkeypatch):
    """Each slice that the passes build starts one position early, where it can."""
    take = Builder.slice

    def early(self, x, starts, limits, strides=None):
        room = np.minimum(starts, 1)
        return take(self, x, (starts - room).tolist(), (limits - room).tolist(), strides)

    monkeypatch.setattr(Builder, "slice", early)


def plant_swapped_axes(monkeypatch):
    """Devices are grouped as if the mesh listed its axes in reverse."""
    device_groups = collectives.device_groups

    def swapped(mesh, axes):
        sizes = [axis.size for axis in mesh.axes]
        return np.arange(mesh.size).reshape(sizes[::-1]).T.ravel()[device_groups(mesh, axes)]

    monkeypatch.setattr(collectives, "device_groups", swapped)


@pytest.mark.parametrize("plant", [plant_off_by_one, plant_swapped_axes])
@pytest.mark.slow
def test_a_planted_fault_is_caught(plant, monkeypatch):
    with monkeypatch.context() as patch:
        plant(patch)
        caught = next(n for n in QUICK if judge(seeded_source(n)).outcome == "wrong values")
    assert judge(seeded_source(caught)).outcome in ("rewritten", RESTORED, COSTS_MORE, DEEP_HALO)


def test_a_wrong_value_is_a_fault_even_if_an_excuse_cannot_be_tried(monkeypatch):
    plant_off_by_one(monkeypatch)
    monkeypatch.setattr(Case, "step_by_step", lambda *given: 1 / 0)
    source = HEADER + "def program(a):\n    return (a[jnp.arange(2, 10)],)"
    assert judge(source, "sw-inline,sw-normalize").outcome == "failure in a second reference"


def test_a_fault_is_shrunk(monkeypatch):
    plant_off_by_one(monkeypatch)
    normalize = functools.partial(judge, pipeline="sw-inline,sw-normalize")
    steps = ["v0 = a + 1", "v1 = v0[jnp.arange(2, 9)]", "v2 = jnp.flip(v1)", "return v2, v0"]
    long = HEADER + "OUT = [None, None]\ndef program(a):\n    "
    long += "\n    ".join(steps)
    source, verdict = shrink(normalize, long, normalize(long), tries=8)
    assert verdict.outcome == "wrong values"
    assert "arange" in source and "flip" not in source and "+ 1" not in source


def test_the_worker_outlives_a_crash():
    program = HEADER + "def program(a):\n    return (a.at[1:-1].set(a[2:]),)\n"
    with contextlib.closing(Worker()) as worker:
        assert "ended with code 7" in worker(program + "import os; os._exit(7)").detail
        assert worker(program).outcome == "rewritten"


def crash_in_xla(source, pipeline, announce):
    announce("XLA")
    os._exit(7)


@pytest.mark.parametrize(
    ("stock", "outcome"),
    [("(a,)", "failure in XLA"), ("1 / 0", "failure in XLA"), ("os._exit(7)", BASELINE)],
)
def test_a_crash_is_excused_only_if_stock_ends_the_process_too(stock, outcome):
    with contextlib.closing(Worker(judge=crash_in_xla)) as worker:
        program = f"{HEADER}import os\ndef program(a):\n    return {stock}\n"
        assert worker(program).outcome == outcome


def test_a_record_gives_a_later_run_its_verdicts(tmp_path):
    verdicts = [Judgement("rewritten", "", ["sw-inline"], (8, 64)), Judgement("wrong values")]
    first = Record(path := tmp_path / "new" / "record.jsonl")
    for number, verdict in enumerate(verdicts):
        first.add(f"program 1 of seed {number}", f"source {number}", verdict)
    later = Record(path)
    assert later.names == {"program 1 of seed 0", "program 1 of seed 1"}
    assert summary(later, []) == summary(first, [])
    assert "`reroll_map`" in summary(later, []).partition("never fired")[2]
    assert "| Seed 0 | 1 |\n| Seed 1 | 1 |" in summary(later, [])


def test_families_for_finite_data_leave_the_others_their_share():
    def pipelines(*families):
        cases = [Case(seeded_source(seed, families)).settings for seed in range(24)]
        floats = [each for each in cases if each["ARITHMETIC"] and each["DTYPE"] == "float32"]
        return [each["PIPELINE"] for each in floats]

    assert set(pipelines("bands")) == {"finite"}
    mixed = pipelines("bands", "computation")
    assert 2 * mixed.count("finite") < len(mixed)

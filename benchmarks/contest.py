"""Compiling, checking and timing the entrants side by side. These tasks run in a worker."""

import functools
import gc
import importlib
import itertools
import math
import statistics
import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from numpy.typing import NDArray

import shardwright as sw
from benchmarks.programs import ANY_SIZE
from benchmarks.programs.program import Program, load
from benchmarks.results import Entry, Row
from benchmarks.worker import Worker

FLAG = {"xla_enable_enzyme_comms_opt": True}
SLACK_OVER_EXPERT = 1.25
MOST_ROUNDS = 201


def race(
    worker: Worker,
    section: str,
    groups: dict[str, list[str]],
    entrants: list[str],
    rounds: int,
    shrink: int,
    megabits: int | None = None,
    seconds: float = 0,
) -> None:
    """Run each program with each entrant in turn, so that drift in the machine hits all alike.

    On a wire of so many `megabits`, plans and estimates are for the machine as calibrated.
    """
    programs = {group: _programs(group, names, shrink) for group, names in groups.items()}
    warm_up(worker, entrants)
    calibrated = functools.cache(sw.calibrate)
    for group in groups:
        for program, row in pending(worker, section, group, programs[group], megabits):
            machine = calibrated(program.mesh()) if megabits else None
            pace = _rounds(rounds, seconds)
            _race_one(worker, program, row, taking_part(entrants, program), pace, machine)
            deliver(worker, program, row)


def count(
    worker: Worker, group: str, names: list[str], entrants: list[str], devices: list[int]
) -> None:
    """Compile each program for meshes of several sizes. Nothing runs."""
    programs = [program.on_devices(n) for program in load(group, names) for n in devices]
    for program, row in pending(worker, "scale", group, list(filter(_splits_evenly, programs))):
        for entrant in taking_part(entrants, program):
            worker.attempt(row, entrant, functools.partial(compile_entrant, program, entrant))
        deliver(worker, program, row)


def _programs(group: str, names: list[str], shrink: int) -> list[Program]:
    return [program.shrunk(shrink if group in ANY_SIZE else 1) for program in load(group, names)]


def _splits_evenly(program: Program) -> bool:
    return all(
        axis is None or extent % math.prod(map(program.axes.__getitem__, _names(axis))) == 0
        for arg in program.args
        for extent, axis in zip(arg.shape, arg.spec, strict=False)
    )


def _names(axes: str | tuple[str, ...]) -> tuple[str, ...]:
    return (axes,) if isinstance(axes, str) else axes


def pending(
    worker: Worker, section: str, group: str, programs: list[Program], megabits: int | None = None
) -> Iterator[tuple[Program, Row]]:
    pairs = ((p, Row(section, group, p.name, p.devices, megabits=megabits)) for p in programs)
    return ((program, row) for program, row in pairs if row.key not in worker.job.finished)


def taking_part(entrants: list[str], program: Program) -> list[str]:
    return [entrant for entrant in entrants if entrant != "expert" or program.expert]


def deliver(worker: Worker, program: Program, row: Row) -> None:
    row.allowance = program.budget
    messages, size = row.figure("expert", "messages"), row.figure("expert", "bytes")
    if row.allowance is None and messages is not None and size is not None:
        row.allowance = int(messages), int(SLACK_OVER_EXPERT * size)
    worker.deliver(row)


def warm_up(worker: Worker, entrants: list[str]) -> None:
    """Load what the entrants load on first use, so that no program is charged for it."""
    (small,) = _programs("stencils", ["roll_5pt"], shrink=64)
    row = Row("warm-up", "stencils", small.name)
    for entrant in entrants:
        worker.attempt(row, entrant, functools.partial(compile_entrant, small, entrant))


def _jitted(program: Program, entrant: str, machine: sw.Machine | None) -> Any:
    jit = functools.partial(jax.jit, out_shardings=program.out_shardings())
    match entrant:
        case "stock":
            return jit(program.fn)
        case "flag":
            return jit(program.fn, compiler_options=FLAG)
        case "enzyme":
            optimized = importlib.import_module("enzyme_ad.jax").enzyme_jax_ir()(program.fn)
            return jit(optimized, compiler_options=FLAG)
        case "expert":
            return jit(program.by_hand())
        case "ours":
            chosen: dict[str, Any] = {"pipeline": program.pipeline, "machine": machine}
            return sw.jit(program.fn, out_shardings=program.out_shardings(), **chosen)
        case _:
            return jax.jit(lambda *arrays: [jnp.copy(array) for array in arrays])


def compile_entrant(
    program: Program, entrant: str, entry: Entry, machine: sw.Machine | None = None
) -> Any:
    jitted, types = _jitted(program, entrant, machine), program.input_types()
    jax.clear_caches()  # or later entrants would reuse the first one's traces
    gc.collect()  # or one of them would pay for the garbage of all
    with jax.set_mesh(program.mesh() if entrant == "enzyme" else None):
        start = time.perf_counter()
        compiled = jitted.lower(*types).compile()
        entry.compile_seconds = time.perf_counter() - start
    report = sw.explain(compiled, machine=machine)
    entry.messages, entry.bytes = report.messages, report.bytes
    entry.temporary_bytes, entry.estimated_seconds = (
        report.temporary_bytes,
        report.estimated_seconds,
    )
    return compiled


def _rounds(fewest: int, seconds: float) -> Iterator[None]:
    """The median of a few short calls is mostly noise, so those go on for `seconds`."""
    end = time.perf_counter() + seconds
    for number in range(max(fewest, MOST_ROUNDS)):
        if number >= fewest and time.perf_counter() >= end:
            return
        yield


def _race_one(
    worker: Worker,
    program: Program,
    row: Row,
    entrants: list[str],
    rounds: Iterator[None],
    machine: sw.Machine | None,
) -> None:
    arrays = program.samples()
    want = worker.attempt(row, "unsharded", lambda _: jax.device_get(jax.jit(program.fn)(*arrays)))
    if want is None:
        return
    del row.entries["unsharded"]
    inputs = program.place(arrays)
    compiled: dict[str, Any] = {}
    samples: dict[str, list[float]] = {entrant: [] for entrant in entrants}

    def call(entrant: str) -> tuple[Any, float]:
        start = time.perf_counter()
        return jax.block_until_ready(compiled[entrant](*inputs)), time.perf_counter() - start

    def first_call(entrant: str, entry: Entry) -> None:
        compiled[entrant] = compile_entrant(program, entrant, entry, machine)
        got, seconds = call(entrant)
        entry.first_call_seconds = (entry.compile_seconds or 0) + seconds
        if entrant != "copy" and not agrees(got, want, program.tolerance):
            entry.failure = "wrong result"

    def another_call(entrant: str, entry: Entry) -> None:
        samples[entrant].append(call(entrant)[1])
        entry.seconds = statistics.median(samples[entrant])

    for step in itertools.chain([first_call], (another_call for _ in rounds)):
        for entrant in entrants:
            worker.attempt(row, entrant, functools.partial(step, entrant))


def agrees(got: Any, want: Any, tolerance: float) -> bool:
    """Integers exactly, and floats within `tolerance` of the largest value."""
    pairs = zip(jax.tree.leaves(got), map(np.asarray, jax.tree.leaves(want)), strict=True)
    here = all(_blocks_agree(a, b, tolerance) for a, b in pairs)
    return bool(multihost_utils.process_allgather(np.int32(here)).all())


def _blocks_agree(got: jax.Array, want: NDArray[Any], tolerance: float) -> bool:
    slack = tolerance * np.abs(want).max() if np.issubdtype(want.dtype, np.inexact) else 0
    return (got.shape, got.dtype) == (want.shape, want.dtype) and all(
        np.allclose(block.data, want[block.index], 0, slack) for block in got.addressable_shards
    )

"""Timing one device's share of each program, on a GPU that stands in for all of them.

XLA compiles for the whole mesh and skips the collectives, so the values mean nothing. This task
runs in a worker.
"""

import fcntl
import functools
import math
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.contest import compile_entrant, deliver, pending, taking_part, warm_up
from benchmarks.programs import ANY_SIZE
from benchmarks.programs.program import Program, load
from benchmarks.results import Entry, Row
from benchmarks.worker import Worker
from shardwright.xla.hlo import parse_hlo

LARGE_BLOCK = 1 << 24
"""Elements. Such a block fills the GPU, and does not fit into its cache."""
ROUNDS = 5
_MARGIN_SECONDS = 5e-4
"""The clocks of the host and the GPU differ by less."""


def race(
    worker: Worker, group: str, names: list[str], entrants: list[str], part: list[int], lock: str
) -> None:
    """`part` is `[k, n]`, for every nth program. Workers time in turn, each holding `lock`."""
    programs = load(group, names)[part[0] :: part[1]]
    warm_up(worker, entrants)
    large = [grown(program) for program in programs if group in ANY_SIZE]
    for section, chosen in (("kernels", programs), ("large kernels", large)):
        for program, row in pending(worker, section, group, chosen):
            _race_one(worker, program, row, taking_part(entrants, program), Path(lock))
            deliver(worker, program, row)


def grown(program: Program) -> Program:
    """With its sharded dimensions doubled until the first input's blocks are large."""
    first = program.input_types(abstract=True)[0]
    if math.prod(first.sharding.shard_shape(first.shape)) >= LARGE_BLOCK:
        return program
    return grown(replace(program, args=tuple(arg.scaled(2) for arg in program.args), budget=None))


def _local_inputs(program: Program) -> list[Any]:
    """Only the blocks of this process are made."""
    rng, inputs = np.random.default_rng(0), []
    for arg, type_ in zip(program.args, program.input_types(), strict=True):
        block = replace(arg, shape=type_.sharding.shard_shape(arg.shape)).sample(rng)
        blocks = [jax.device_put(block, device) for device in type_.sharding.addressable_devices]
        inputs.append(jax.make_array_from_single_device_arrays(arg.shape, type_.sharding, blocks))
    return inputs


def _has_open_loop(hlo: str) -> bool:
    steps = (step for each in parse_hlo(hlo).computations for step in each.instructions)
    return any(step.opcode == "while" and step.trips is None for step in steps)


def _race_one(worker: Worker, program: Program, row: Row, entrants: list[str], lock: Path) -> None:
    compiled = {
        entrant: worker.attempt(row, entrant, functools.partial(compile_entrant, program, entrant))
        for entrant in entrants
    }
    # Without its messages, a loop that runs until it converges would run for any time at all.
    if any(each and _has_open_loop(each.as_text()) for each in compiled.values()):
        return
    inputs = _local_inputs(program)

    def call(entrant: str, _: Entry) -> None:
        with jax.profiler.TraceAnnotation(entrant):
            time.sleep(_MARGIN_SECONDS)
            jax.block_until_ready(compiled[entrant](*inputs))  # type: ignore[misc]
            time.sleep(_MARGIN_SECONDS)

    def take_turns(rounds: int) -> None:
        for entrant in entrants * rounds:
            worker.attempt(row, entrant, functools.partial(call, entrant))

    options = jax.profiler.ProfileOptions()
    options.python_tracer_level, options.host_tracer_level, options.enable_hlo_proto = 0, 1, False
    with tempfile.TemporaryDirectory() as folder:
        with lock.open("w") as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            take_turns(1)
            with jax.profiler.trace(folder, profiler_options=options):
                take_turns(ROUNDS)
        [trace] = Path(folder).rglob("*.xplane.pb")
        planes = jax.profiler.ProfileData.from_file(str(trace)).planes
        for entrant, (kernels, seconds) in busy_times(planes, entrants).items():
            row.entries[entrant].operations, row.entries[entrant].seconds = kernels, seconds


def busy_times(planes: Iterable[Any], names: list[str]) -> dict[str, tuple[int, float]]:
    """The kernels and copies within each named span of a trace, and the seconds that they take.

    Of the spans with one name, the quickest counts, unless the profiler lost some of its events.
    """
    spans, kernels = [], []
    for plane in planes:
        for line in plane.lines:
            if plane.name.startswith("/device:") and line.name.startswith("Stream"):
                kernels += [(event.start_ns, event.duration_ns) for event in line.events]
            else:
                spans += [(e.name, e.start_ns, e.end_ns) for e in line.events if e.name in names]
    found = defaultdict(list)
    for name, start, end in spans:
        within = [duration for begin, duration in kernels if start <= begin <= end]
        found[name].append((len(within), sum(within) / 1e9))
    return {name: min(each, key=lambda call: (-call[0], call[1])) for name, each in found.items()}

"""Resolving a pipeline, and running it on a module."""

import contextlib
import gc
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TypeAlias

from shardwright.analysis.calls import CallGraph
from shardwright.errors import CycleError, PassError, PipelineError, describe_failure
from shardwright.ir.diagnostics import diagnostics_of
from shardwright.ir.mlir import ir
from shardwright.ir.modules import clone_module, restore_module
from shardwright.rewrite.initial_values import guard_initial_values
from shardwright.rewrite.legalize import erase_dead_operations, legalize_for_xla
from shardwright.rewrite.locks import is_lock_path, resolve_lock_file
from shardwright.rewrite.presets import IF_PROFITABLE, INLINE, PRESETS
from shardwright.rewrite.resolve import IfProfitable, Pipeline, Stage, resolve_text
from shardwright.rewrite.run import Run
from shardwright.rewrite.sharded_reductions import (
    forget_notes,
    guard_split_reductions,
    note_split_reductions,
)

__all__ = ["Pipeline", "PipelineSpec", "resolve_pipeline", "run_pipeline", "shortest_name"]

PipelineSpec: TypeAlias = str | os.PathLike[str] | Pipeline
Instrument: TypeAlias = Callable[[str, Run], AbstractContextManager[object]]
"""Given a pass's name, a context to run it in."""

ONE_AT_A_TIME = threading.RLock()
"""Passes load on first use and may keep caches. Being Python, they gain nothing from threads."""


def resolve_pipeline(spec: PipelineSpec) -> Pipeline:
    """Check a preset, a pipeline string or a lock file against this installation.

    Raises one `PipelineError` that lists every unknown pass, pattern and option.
    """
    if isinstance(spec, Pipeline):
        return spec
    if not isinstance(spec, str | os.PathLike):
        raise PipelineError(
            f"a pipeline is a preset, a pipeline string or a lock file, not {type(spec).__name__}"
        )
    return resolve_lock_file(spec) if is_lock_path(spec) else resolve_text(str(spec))


def shortest_name(spec: PipelineSpec) -> str:
    """The name of the preset that `spec` amounts to, or else its text."""
    text = str(resolve_pipeline(spec))
    return next((name for name in PRESETS if str(resolve_pipeline(name)) == text), text)


def run_pipeline(run: Run, pipeline: PipelineSpec, instrument: Instrument | None = None) -> None:
    """Run a pipeline on `run.module`, in place. A `PassError` may leave it half rewritten."""
    with ONE_AT_A_TIME:
        stages = resolve_pipeline(pipeline).stages
        with run.module.context, ir.Location.unknown(), collector_paused():
            run.distrust()
            _refuse_if_unguarded(run, stages)
            is_exposed = False
            for stage in stages:
                gains = run.gains
                _run_stages(run, [stage], instrument)
                is_exposed |= run.gains > gains and not isinstance(stage, IfProfitable)
            if is_exposed and not run.obstacle():
                guard_split_reductions(run)
                guard_initial_values(run)


def _refuse_if_unguarded(run: Run, stages: Sequence[Stage | IfProfitable]) -> None:
    """A guard leaves a module that is too deep or long alone. Without one, our passes refuse it."""
    plain = [stage for stage in stages if not isinstance(stage, IfProfitable)]
    ours = [stage.name for stage in plain if stage.is_ours]
    if ours and len(plain) == len(stages) and (reason := CallGraph(run.module).excess()):
        raise PassError(ours[0], reason)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Passes build many objects that all stay alive, which Python would scan again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _run_stages(
    run: Run, stages: Sequence[Stage | IfProfitable], instrument: Instrument | None
) -> None:
    for stage in stages:
        if isinstance(stage, IfProfitable):
            _run_if_profitable(run, stage, instrument)
        else:
            with instrument(stage.name, run) if instrument else contextlib.nullcontext():
                _run_pass(run, stage)
            if _is_inlining(stage) and run.provenance and run.provenance.inlined is None:
                run.provenance.inlined = clone_module(run.module)


def prepare_for_xla(run: Run) -> None:
    guard_split_reductions(run)
    guard_initial_values(run)
    legalize_for_xla(run)


def _run_if_profitable(run: Run, guard: IfProfitable, instrument: Instrument | None) -> None:
    if reason := run.obstacle():
        run.refuse(IF_PROFITABLE, run.module.operation, reason)
        return
    original, gains, revision = clone_module(run.module), run.gains, run.revision
    erase_dead_operations(run)
    # The notes foresee XLA's shardings, which it chooses only once calls are inlined.
    inlining = list(itertools.takewhile(_is_inlining, guard.stages))
    _run_stages(run, inlining, instrument)
    noted = note_split_reductions(run)
    _run_stages(run, guard.stages[len(inlining) :], instrument)
    if run.gains > gains:
        prepare_for_xla(run)
    elif run.revision != revision:
        run.changed()
        restore_module(run.module, original)
        run.refuse(IF_PROFITABLE, run.module.operation, "no rewrite reduced communication")
    if noted:
        forget_notes(run)


def _is_inlining(stage: Stage | IfProfitable) -> bool:
    return isinstance(stage, Stage) and stage.name == INLINE


def _run_pass(run: Run, stage: Stage) -> None:
    revision, prefix = run.revision, ""
    try:
        stage.apply(run)
        if not stage.is_ours:
            run.distrust()
        if run.revision != revision:
            prefix = "it left invalid IR: "
            run.module.operation.verify()
    except CycleError as cycle:
        raise CycleError(cycle.patterns, stage.name) from None
    except Exception as error:
        cause = "\n".join(map(str, diagnostics_of(error))) or describe_failure(error)
        raise PassError(stage.name, prefix + cause) from error

"""Where shardwright steps into JAX: before XLA compiles a module, and after one is exported.

The rest of shardwright is imported late, so programs that need no rewriting do not pay for it.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax

from shardwright.errors import Error
from shardwright.integration import failures, kernels, marks, private, stock
from shardwright.integration.pipelines import checked_pipeline
from shardwright.ir.mlir import Module
from shardwright.rewrite.presets import PRESETS

if TYPE_CHECKING:
    from shardwright.integration.rewriting import Job
    from shardwright.rewrite.run import Refusal, Run, UnitDecision
    from shardwright.xla.verdict import Verdict


@dataclass
class Observation:
    """What `compile_observed` saw."""

    pipeline: str | None
    """The pipeline that applied. None if the program asked for none and `enable` is off."""
    machine: str | None = None
    """What the observer chose, if anything."""
    compiled: Any = None
    """The `jax.stages.Compiled`."""
    module: Module = None
    """What XLA was given."""
    run: "Run | None" = None
    """The run that made `module`. None if XLA was given the original."""
    refusals: "Sequence[Refusal]" = ()
    """What the passes declined, even if their result was then dropped."""
    dropped: str | None = None
    """Why the program was rewritten, but the original is used."""
    decisions: "list[UnitDecision]" = field(default_factory=list)
    verdict: "Verdict | None" = None
    """The audit's, on the whole module."""


@dataclass
class _Lowering:
    """What passes between the compilation of a lowering and that of its module."""

    constants: Sequence[Any] = ()
    checks: list[Callable[[], None]] = field(default_factory=list)
    """To be made before the executable first runs."""
    pipeline: str | None = None
    """It overrides what the program asks for."""
    job: "Callable[[], Job] | None" = None
    """Set once XLA has compiled a rewritten module, where the original may take its place."""


_observation: ContextVar[Observation | None] = ContextVar("observation", default=None)
_lowering: ContextVar[_Lowering | None] = ContextVar("lowering", default=None)
_installing = threading.Lock()
_installed = False
_unmarked_pipeline: str | None = None


def install() -> None:
    global _installed
    with _installing:
        if not _installed:
            private.wrap_lowering_compilation(_compile_lowering)
            private.wrap_module_compilation(_compile_module)
            private.wrap_export(_export)
            kernels.install(pipeline_for)
            _installed = True


def set_unmarked_pipeline(pipeline: str | None) -> bool:
    """Choose the pipeline for programs that ask for none. Says whether that is a change."""
    global _unmarked_pipeline
    if pipeline is not None:
        install()
    previous, _unmarked_pipeline = _unmarked_pipeline, pipeline
    return previous != pipeline


def compile_observed(
    lowered: Any, pipeline: str | None = None, machine: str | None = None
) -> Observation:
    """Compile any `jax.stages.Lowered` afresh, leaving JAX's caches in memory as they are.

    `pipeline` overrides what the program asks for, so "none" gives what stock JAX compiles.
    """
    install()
    observation = Observation(None if pipeline is None else checked_pipeline(pipeline), machine)
    token = _observation.set(observation)
    try:
        observation.compiled = lowered.compile()
    finally:
        _observation.reset(token)
    return observation


def compile_elsewhere(job: "Job", compile_: Callable[[Module], Any]) -> Observation:
    """Decide as a compilation on the job's platform would. `compiled` is what `compile_` gave."""
    seen = Observation(job.pipeline, module=job.module)
    if job.pipeline == "none":
        seen.compiled = compile_(job.module)
    else:
        seen.compiled = _compile_job(job, None, compile_, seen, explain=True)
    return seen


def unmarked_pipeline() -> str | None:
    return _unmarked_pipeline


def pipeline_for(module: Module) -> str | None:
    """None if neither the module nor the process has opted in."""
    return marks.requested_pipeline(module) or _unmarked_pipeline


def _compile_lowering(compile_: Callable[..., Any], lowering: Any, *args: Any, **kw: Any) -> Any:
    def attempt(current: _Lowering, afresh: bool) -> Any:
        token = _lowering.set(current)
        try:
            return compile_(_uncached(lowering) if afresh else lowering, *args, **kw)
        finally:
            _lowering.reset(token)

    current = _Lowering(private.hoisted_constants(lowering))
    try:
        executable = attempt(current, afresh=_observation.get() is not None)
    except Exception as error:
        if current.job is None:
            raise
        # If this raises too, the fault is not ours.
        executable = attempt(_Lowering(pipeline="none"), afresh=True)
        failures.report_failure(
            Error(f"JAX rejected the rewritten program: {error}"), current.job()
        )
    for check in current.checks:
        private.before_first_run(executable, check)
    return executable


def _uncached(lowering: Any) -> Any:
    from shardwright.ir.modules import clone_module

    return private.with_module(lowering, clone_module(lowering.stablehlo()))


def _compile_module(
    compile_: Callable[..., Any], backend: Any, module: Module, *args: Any, **kw: Any
) -> Any:
    observer, lowering = _observation.get(), _lowering.get() or _Lowering()
    seen = observer or Observation(lowering.pipeline)
    pipeline = seen.pipeline or pipeline_for(module)
    seen.pipeline, seen.module = pipeline, module

    def compile_this(chosen: Module) -> Any:
        return compile_(backend, chosen, *args, **kw)

    if pipeline is None or pipeline == "none":
        return compile_this(module)
    devices, options = private.devices_and_options(compile_, backend, module, *args, **kw)
    members = list(getattr(devices, "flat", devices))
    if len(members) == 1 and pipeline in PRESETS and observer is None:
        return compile_this(module)
    if len(members) > 1 and not getattr(jax.config, "jax_use_shardy_partitioner", True):
        failures.warn_shardy_is_off()
        return compile_this(module)

    @functools.cache
    def job() -> "Job":
        from shardwright.integration.rewriting import Job

        kind = members[0].device_kind
        return Job(module, pipeline, backend.platform, lowering.constants, seen.machine, kind)

    if observer is not None:
        return _compile_job(job(), options, compile_this, seen, explain=True)

    from shardwright.integration.outcomes import CachedOutcome, Outcome

    def rewrite() -> tuple[Any, Outcome | None]:
        if not stock.can_import("rewriting", "restoring", "head_start"):
            return compile_this(module), None
        executable = _compile_job(job(), options, compile_this, seen, explain=False)
        return executable, Outcome(seen.module, seen.dropped)

    cached = CachedOutcome(backend, module, devices, options, pipeline, lowering.constants)
    processes = {device.process_index for device in members}
    if len(processes) == 1:
        executable, outcome = cached.recall_or_rewrite(compile_this, rewrite)
        lowering.job = None if outcome.module is module else job
        return executable

    from shardwright.integration.peers import Agreement

    agreement = Agreement(module, pipeline, job().machine, processes)
    with agreement.reporting_failure():
        executable, outcome = cached.recall_or_rewrite(compile_this, rewrite)
    agreement.settle(outcome.module, outcome.dropped)
    lowering.checks.append(lambda: agreement.wait(executable))
    return executable


def _compile_job(
    job: "Job", options: Any, compile_: Callable[[Module], Any], seen: Observation, explain: bool
) -> Any:
    from shardwright.integration.head_start import HeadStart
    from shardwright.integration.restoring import audit_of, better_executable
    from shardwright.rewrite.decisions import settle

    try:
        is_preset = job.pipeline in PRESETS
        audit = audit_of(job.module, job.platform, options, compile_) if is_preset else None
        run = job.run_for_xla(explain)
        early = HeadStart(run, audit, compile_)
        begin = early.begin if early.is_safe else None
        decision = None if audit is None else settle(run, audit, job.pipeline, begin)
        seen.refusals = run.refusals
        seen.decisions, seen.verdict = run.decisions, decision.verdict if decision else None
    except Exception as error:
        failures.report_failure(error, job)
        return compile_(job.module)
    try:
        if audit is not None and decision is not None and run.gains:
            executable, seen.dropped = better_executable(
                run, audit, decision, early.compile, early.text
            )
        else:
            executable = compile_(run.module)
    except jax.errors.JaxRuntimeError as error:
        rejection = Error(f"XLA rejected the result of the pipeline '{job.pipeline}': {error}")
    except (Error, MemoryError) as error:
        failures.report_failure(error, job)
        return compile_(job.module)
    else:
        if not seen.dropped:
            seen.module, seen.run = run.module, run
        return executable
    executable = compile_(job.module)  # If this raises too, the fault is not ours.
    failures.report_failure(rejection, job)
    return executable


def _export(export: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    exported = export(*args, **kwargs)
    if marks.ATTRIBUTE.encode() not in exported.mlir_module_serialized:
        return exported

    from shardwright.integration.exports import rewrite_marked_export

    return rewrite_marked_export(exported)

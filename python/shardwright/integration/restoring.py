"""Going back to the original program where the rewritten one turns out to be worse."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from shardwright import settings
from shardwright.errors import InputError
from shardwright.integration import private
from shardwright.integration.failures import warn_or_raise
from shardwright.ir.entry import device_count
from shardwright.ir.mlir import Module, ir
from shardwright.ir.ops import walk
from shardwright.rewrite.audit import Audit
from shardwright.rewrite.run import Run
from shardwright.xla.hlo import Program, parse_hlo
from shardwright.xla.miscompilations import NO_KERNEL, has_twin_names
from shardwright.xla.profile import Profile
from shardwright.xla.stand_ins import has_custom_partitioning
from shardwright.xla.verdict import Decision, Verdict, decide, is_long


def audit_of(
    original: Module, platform: str | None, options: Any, compile_: Callable[[Module], Any]
) -> Audit | None:
    """None if audits are off. `options` are the `CompileOptions` that JAX chose."""
    if not settings.audits():
        return None
    given = options.SerializeAsString() if platform == "cpu" else None
    asks_target = platform not in (None, "cpu")
    target = functools.partial(_compiled_program, compile_) if asks_target else None
    is_concurrent = asks_target and options is not None and _may_use_threads(original)
    audit = Audit(original, platform, given, warn_or_raise, target, is_concurrent=is_concurrent)
    # The passes leave the other cores idle. Little is wasted if they then change nothing.
    if device_count(original) > 1 and not is_long(original):
        audit.start()
    return audit


def _may_use_threads(module: Module) -> bool:
    """The processes of a job share out the tuning of kernels, so they compile in one order.

    A user's partitioner is Python, which may read the settings of its thread.
    """
    return private.job_size() == 1 and not has_custom_partitioning(module)


def _compiled_program(compile_: Callable[[Module], Any], module: Module) -> Program | None:
    with private.caching_by_locations():
        return shown_program(lambda: hlo_text(compile_(module)))


def shown_program(hlo: Callable[[], str]) -> Program | None:
    """None if the backend fails or shows nothing. `better_executable` then meets that itself."""
    try:
        return parse_hlo(text) if (text := hlo()) else None
    except (InputError, jax.errors.JaxRuntimeError):
        return None


def better_executable(
    run: Run,
    audit: Audit,
    decision: Decision,
    compile_: Callable[[Module], Any],
    text: Callable[[Any], str],
) -> tuple[Any, str | None]:
    """The executable to run, and why, if that is not the rewritten one. `text` gives its HLO."""
    verdict = decision.verdict
    if verdict.restores:
        try:
            return compile_(audit.original), decision.reason
        except jax.errors.JaxRuntimeError as error:  # such as for lack of memory
            if verdict not in (Verdict.RESTORE, Verdict.COSTS_MORE):
                raise
            _complain_of_original(error)
    rewritten = (
        _without_twin_names(run, compile_, text) if audit.is_for_cpu else compile_(run.module)
    )
    is_misjudged = audit.is_for_cpu and _is_misjudged(run, decision, lambda: text(rewritten))
    if verdict is Verdict.UNMEASURED or is_misjudged:
        return lighter_executable(rewritten, audit.original, lambda: compile_(audit.original))
    return rewritten, None


def _is_misjudged(run: Run, decision: Decision, hlo: Callable[[], str]) -> bool:
    """Whether a `custom_partitioning` call moves so much more than its stand-in that it matters."""
    whole = decision.weighing
    if whole is None or not has_custom_partitioning(run.module):
        return False
    estimated = max(whole.ours.reported.bytes, whole.stock.reported.bytes)
    real = hlo()
    return bool(real) and Profile(parse_hlo(real), (), 1).reported.bytes > estimated


def _without_twin_names(
    run: Run, compile_: Callable[[Module], Any], text: Callable[[Any], str]
) -> Any:
    """The executable of the run's module, which loses its locations if XLA would confuse them."""
    try:
        if not has_twin_names(text(executable := compile_(run.module))):
            return executable
    except jax.errors.JaxRuntimeError as error:
        if NO_KERNEL not in str(error):
            raise
    context = run.module.context
    for op in walk(run.module.operation):
        op.location = ir.Location.unknown(context)
    # JAX's cache ignores locations, and would give the first executable again.
    run.module.operation.attributes["shardwright.unnamed"] = ir.UnitAttr.get(context)
    run.changed()
    return compile_(run.module)


def lighter_executable(
    rewritten: Any, original: Module, compile_original: Callable[[], Any]
) -> tuple[Any, str | None]:
    """Where the audit cannot speak for this backend, compare what the backend itself compiles."""
    stock = functools.cache(compile_original)
    try:
        decision = decide(original, lambda: hlo_text(rewritten), lambda: hlo_text(stock()))
    except InputError:  # this backend does not show its programs
        return rewritten, None
    except jax.errors.JaxRuntimeError as error:
        _complain_of_original(error)
        return rewritten, None
    return (stock(), decision.reason) if decision.verdict is Verdict.RESTORE else (rewritten, None)


def _complain_of_original(error: Exception) -> None:
    cause = str(error).partition("\n")[0]
    warn_or_raise(f"shardwright cannot compile the original of a rewritten program: {cause}")


def hlo_text(executable: Any) -> str:
    """Empty if the backend does not show its programs."""
    try:
        return "".join(str(module.to_string()) for module in executable.hlo_modules()[:1])
    except jax.errors.JaxRuntimeError as error:
        if not str(error).startswith("UNIMPLEMENTED"):
            raise
        return ""

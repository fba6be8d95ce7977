"""Going back to the original program where the rewritten one turns out to be worse."""

import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

from shardwright.analysis.faults import may_abort
from shardwright.analysis.traffic import Decision, Ruling, decide
from shardwright.integration.failures import warn
from shardwright.ir.mlir import Module
from shardwright.ir.rehearsal import NoRehearsalError
from shardwright.rewrite.audit import Audit, is_switched_on, mend, unaudited
from shardwright.rewrite.run import Run


def better_executable(
    run: Run, original: Module, compile_: Callable[[Module], Any], options: Any
) -> tuple[Any, str | None]:
    """The executable to run, and why, if that is not the rewritten one."""
    if not is_switched_on():
        return compile_(run.module), None
    is_for_cpu = run.platform == "cpu"
    given = options.SerializeAsString() if is_for_cpu else None
    audit = Audit(original, run.module, run.platform, given)
    # The audit runs beside the real compilation, unless it has to prevent that.
    threads = ThreadPoolExecutor(1, "shardwright-audit")
    decided = functools.cache(functools.partial(_awaited, threads.submit(audit.decide)))
    threads.shutdown(wait=False)
    is_doomed = may_abort(run.module) and decided().ruling is Ruling.FAULT
    rewritten = None if is_doomed else compile_(run.module)

    if mend(run, decided()):
        return better_executable(run, original, compile_, options)
    ruling = decided().ruling
    if ruling.restores:
        try:
            return compile_(original), decided().reason
        except jax.errors.JaxRuntimeError:  # such as for lack of memory
            if ruling is Ruling.FAULT:
                raise
    elif ruling is Ruling.UNMEASURED or not (is_for_cpu or ruling is Ruling.ORIGINAL_FAILS):
        return lighter_executable(rewritten, original, lambda: compile_(original))
    return rewritten, None


def _awaited(pending: Future[Decision]) -> Decision:
    try:
        return pending.result()
    except NoRehearsalError as error:
        warn(unaudited(error))
        return Decision(Ruling.UNMEASURED)


def lighter_executable(
    rewritten: Any, original: Module, compile_original: Callable[[], Any]
) -> tuple[Any, str | None]:
    """Where the audit cannot speak for this backend, compare what the backend itself compiles."""
    stock = functools.cache(compile_original)
    try:
        decision = decide(original, lambda: _hlo(rewritten), lambda: _hlo(stock()))
    except Exception:  # XLA rejects the original, or this backend does not show its programs
        return rewritten, None
    return (stock(), decision.reason) if decision.ruling is Ruling.RESTORE else (rewritten, None)


def _hlo(executable: Any) -> str:
    return str(executable.hlo_modules()[0].to_string())

"""Asking XLA itself whether a rewritten program may replace the original.

The passes run before XLA partitions, so they can only estimate what it will do with either.
"""

import os
import warnings

from shardwright.analysis.faults import has_transposed_fft, may_abort, results_losing_signs
from shardwright.analysis.hlo import Program, parse_hlo
from shardwright.analysis.traffic import Decision, Ruling, is_long, weigh
from shardwright.errors import InputError, RewriteWarning
from shardwright.ir.entry import device_count, with_main
from shardwright.ir.mlir import Module
from shardwright.ir.modules import module_bytecode, parse_module, restore_module
from shardwright.ir.rehearsal import AbortedError, NoRehearsalError, RejectedError, rehearse
from shardwright.rewrite.pipeline import run_pipeline
from shardwright.rewrite.presets import IF_PROFITABLE
from shardwright.rewrite.run import Run

VARIABLE = "SHARDWRIGHT_AUDIT"
MOVE_BITS = "sw-move-bits"
_MOST_STORED_DEVICES = 256


def is_switched_on() -> bool:
    return os.environ.get(VARIABLE, "").strip().lower() not in ("0", "false", "no", "off")


class Audit:
    """Holds copies of both modules, so that `decide` can run on any thread."""

    def __init__(
        self, original: Module, rewritten: Module, platform: str | None, options: bytes | None
    ) -> None:
        self._modules = [module_bytecode(with_main(each)) for each in (original, rewritten)]
        self._devices, self._options = device_count(original), options
        self._is_for_cpu = platform in (None, "cpu")

    def decide(self) -> Decision:
        """Raises `NoRehearsalError` if XLA cannot be asked."""
        try:
            stock = self._rehearse(self._modules[0])
        except RejectedError as error:
            return Decision(Ruling.UNMEASURED, f"XLA rejects the original on CPUs: {error}")
        except AbortedError:
            return Decision(Ruling.ORIGINAL_FAILS, "XLA aborts on the original")
        try:
            ours = self._rehearse(self._modules[1])
        except RejectedError as error:
            return Decision(Ruling.FAULT, f"XLA rejects it: {error}")
        except AbortedError:
            return Decision(Ruling.FAULT, "XLA would abort the process on it")
        if self._is_for_cpu and has_transposed_fft(stock):
            return Decision(Ruling.ORIGINAL_FAILS, "a Fourier transform of the original would fail")
        if self._is_for_cpu and has_transposed_fft(ours):
            return Decision(Ruling.FAULT, "XLA would fail to run a Fourier transform in it")
        if (lost := results_losing_signs(ours)) and lost - results_losing_signs(stock):
            return Decision(Ruling.LOSES_SIGNS, "XLA would turn -0.0 into 0.0 as it moves data")
        return weigh(ours, stock)

    def _rehearse(self, module: bytes) -> Program:
        try:
            return parse_hlo(rehearse(module, self._devices, self._options))
        except InputError as error:
            raise NoRehearsalError(f"XLA's answer cannot be read: {error}") from None


def mend(run: Run, decision: Decision) -> bool:
    """Change the rewritten program, if that may answer the objection. It is tried once."""
    if decision.ruling is Ruling.LOSES_SIGNS and not run.statistics[MOVE_BITS]:
        run_pipeline(run, MOVE_BITS)
        return bool(run.statistics[MOVE_BITS])
    return False


def unaudited(error: NoRehearsalError) -> str:
    """The warning for a rewrite that is kept on trust."""
    return f"shardwright could not audit a rewrite, because {error}; {VARIABLE}=0 skips the audit"


def audit_stored(run: Run, original: Module) -> Decision:
    """For a program that is not being compiled: undo `run`, in place, if the audit says so."""
    if not run.gains or not is_switched_on():
        return Decision(Ruling.UNMEASURED)
    is_large = is_long(original) or device_count(original) > _MOST_STORED_DEVICES
    if is_large and not may_abort(run.module):
        return Decision(Ruling.UNMEASURED, "the program is large")
    try:
        decision = Audit(original, run.module, run.platform, None).decide()
    except InputError as error:
        return Decision(Ruling.UNMEASURED, str(error))
    except NoRehearsalError as error:
        warnings.warn(unaudited(error), RewriteWarning, stacklevel=2)
        return Decision(Ruling.UNMEASURED, str(error))
    if mend(run, decision):
        return audit_stored(run, original)
    if decision.ruling.restores:
        run.changed()
        with run.module.context as context:
            restore_module(run.module, parse_module(module_bytecode(original), context))
        run.dropped = decision.reason
        run.refuse(IF_PROFITABLE, run.module.operation, decision.reason)
    return decision

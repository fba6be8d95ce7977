"""Deciding whether the pipeline did right by one case."""

import contextlib
import functools
import re
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import jax
import numpy as np

from fuzz import internals
from fuzz.case import Case, precision_for
from fuzz.compare import (
    Agreement,
    are_complex_and_not_finite,
    has_the_nan_of_a_move,
    is_finite,
    is_saved_by_fusing,
    is_within_rounding,
    keeps_a_given_nan,
    kind_of_miss,
    overflows_either_way,
)
from fuzz.promises import with_promises_checked
from support.census import census
from support.execute import Executable
from support.forms import emitting

BASELINE = "baseline"
"""The stage that runs only JAX and XLA. A case that fails there says nothing about the pipeline."""
MORE_BYTES = "more bytes"
"""A fault: what the audit lets through moves more than stock."""
RESTORED = "restored"
"""The last veto: right results, and quicker by the audit's estimate, but more bytes than stock."""
COSTS_MORE = "costs more"
"""Right results, but by the audit's estimate no unit gains, so all are dropped."""
AVOIDED = "avoided"
"""XLA would go wrong on what the passes give, so the audit undoes them."""
DEEP_HALO = "deep halo"
"""More bytes than stock, which the audit accepts for at most half the messages."""
RESCUED = "rescued"
"""Stock XLA fails on the original, and the rewritten program gives right results."""
_NO_FAULTS = ("unchanged", "rewritten", RESTORED, COSTS_MORE, AVOIDED, DEEP_HALO, RESCUED, BASELINE)
_SECOND_RUN = "second run: "


@dataclass
class Judgement:
    outcome: str
    """One of `_NO_FAULTS`, or the kind of fault."""
    detail: str = ""
    fired: list[str] = field(default_factory=list)
    bytes: tuple[int, int] = (0, 0)
    """What the passes' own result and the stock program move."""
    shared: list[str] = field(default_factory=list)
    """The kinds of wrong elements that stock XLA gets wrong too, such as a NaN that both lose."""
    units: tuple[int, int] = (0, 0)
    """How many the audit weighed, and how many it dropped."""

    @property
    def is_fault(self):
        return self.outcome not in _NO_FAULTS


def failure_in(stage, detail):
    return Judgement(BASELINE if stage == BASELINE else f"failure in {stage}", detail)


def judge(source, pipeline=None, announce=lambda stage: None):
    """`announce` hears of each stage as it starts, so that a crash can be attributed."""
    stages = []

    def enter(stage):
        stages.append(stage)
        announce(stage)

    try:
        case = Case(source)
        with precision_for(case.settings["DTYPE"]), emitting(case.settings.get("FORM", "cpu")):
            return _Trial(case, pipeline or case.settings["PIPELINE"], enter).judge()
    except Exception:
        if not stages:
            raise
        return failure_in(stages[-1], traceback.format_exc(limit=-3))


def run_stock(source, pipeline=None, announce=None):
    """Like `judge`, but it only runs the original. An exception is no excuse for a crash."""
    case = Case(source)
    with precision_for(case.settings["DTYPE"]), contextlib.suppress(Exception):
        case.run(case.stock.compile())
    return Judgement("unchanged")


@dataclass
class _Trial:
    """It counts bytes itself, and trusts no audit. It compiles only what the verdict needs."""

    case: Case
    pipeline: str
    enter: Callable
    shared: set[str] = field(default_factory=set)

    def judge(self):
        self.enter(BASELINE)
        original = internals.text_of(self.case.stock, self.pipeline)
        if self.case.is_lowered_otherwise:
            self.enter("lowering")
            original = internals.text_of(self.case.lower_ours(self.pipeline), self.pipeline)
        self.enter("the pipeline")
        once = internals.rewrite(original, self.pipeline)
        if not once.is_changed and not self.case.is_lowered_otherwise:
            return Judgement("unchanged")

        self._enter_xla()
        compiled, audit = self._unless_stock_fails(lambda: self.case.compile(self.pipeline))
        if (dropped := audit.dropped) or audit.units[1] or audit.fired not in (None, once.fired):
            self.enter("the pipeline")
            once = internals.rewrite(original, self.pipeline, audit=True)
        once.audit = audit
        if dropped and self.case.is_lowered_otherwise:
            restored = internals.Rewritten(original, False, [], internals.Audited())
            if (verdict := self._weigh(restored, compiled)).is_fault:
                return verdict
            # It is no worse than stock, and it is what the audit weighed the rewrite against.
            self.stock, self.estimate = compiled, census(compiled.as_text())
        verdict = self._weigh(once, None if dropped else compiled)
        if not once.is_changed and verdict.outcome == "rewritten":
            return replace(verdict, outcome="unchanged")
        if verdict.outcome in ("rewritten", DEEP_HALO):
            self.enter("the pipeline")
            twice = internals.rewrite(once.text, self.pipeline, audit=True)
            if twice.is_changed and (again := self._weigh(twice, is_second=True)).is_fault:
                return replace(again, outcome=_SECOND_RUN + again.outcome)
        return verdict

    def _weigh(self, rewritten, ours=None, is_second=False):
        def verdict(outcome, detail="", moved=(0, 0)):
            # Some patterns read source locations, which only the real compilation has.
            fired = sorted({*rewritten.fired, *(rewritten.audit.fired or ())})
            return Judgement(
                outcome, detail, fired, moved, sorted(self.shared), rewritten.audit.units
            )

        if rewritten.is_unsafe:  # it is not run, but a veto counts towards the share of those
            outcome = RESTORED if rewritten.audit.is_vetoed else AVOIDED
            return verdict(outcome, rewritten.audit.dropped)
        self._enter_xla()
        ours = ours or self._load(rewritten.text)
        results = self._unless_stock_fails(lambda: self.case.run(ours))
        wrong = self._wrong(results)
        is_unmended = wrong and rewritten.audit.dropped  # the audit mends only what it keeps
        if is_unmended and (mended := internals.with_signs_kept(rewritten.text, ours.as_text())):
            wrong = self._wrong(self.case.run(self._load(mended)))
        if wrong:
            return verdict(*wrong)
        if self.case.makes_promises and (broken := self._broken_promise(rewritten, results)):
            return verdict("false promise", broken)
        if self.estimate is None:
            return verdict(RESCUED, "XLA aborts on the original")

        moved, allowed = census(ours.as_text()), self.estimate
        outcome = functools.partial(self._traffic_outcome, rewritten.audit, is_second)
        if outcome(moved, allowed) not in _NO_FAULTS:
            if self.stock_results is None:
                return verdict(RESCUED, "XLA fails to run the original")
            # The limit on bytes must hold whether a loop of unknown length runs once or often.
            for trips in (1, 100) if rewritten.audit.dropped else (1,):
                moved, allowed = (census(each.as_text(), trips) for each in (ours, self.stock))
                if outcome(moved, allowed) in _NO_FAULTS:
                    break
        detail = f"messages / bytes: {moved}, stock {allowed}"
        detail += f"; {why}" if (why := rewritten.audit.dropped) else ""
        return verdict(outcome(moved, allowed), detail, (moved.bytes, allowed.bytes))

    def _load(self, text):
        return Executable(text, quick=True, callbacks=internals.callbacks_of(self.case.stock))

    def _traffic_outcome(self, audit, is_second, moved, allowed):
        if audit.dropped and audit.costs_more:
            return COSTS_MORE
        if audit.dropped:
            return RESTORED if is_second or moved.bytes > allowed.bytes else "restored without need"
        if moved.bytes <= allowed.bytes or not internals.is_audited(self.pipeline):
            return "rewritten"
        halves = 2 * moved.messages <= allowed.messages
        return DEEP_HALO if halves and 8 * moved.bytes <= 9 * allowed.bytes else MORE_BYTES

    @functools.cached_property
    def estimate(self):
        """Stock's traffic, or None if XLA aborts on the original."""
        self.enter(BASELINE)
        try:
            hlo = internals.optimized_hlo(self.case.stock.as_text())
        except internals.StockAbortsError:
            return None
        return census(hlo or self.stock.as_text())

    @functools.cached_property
    def stock(self):
        self.enter(BASELINE)
        return self.case.stock.compile()

    @functools.cached_property
    def stock_results(self):
        try:
            return None if self.estimate is None else self.case.run(self.stock)
        except jax.errors.JaxRuntimeError:
            return None

    @functools.cached_property
    def unsharded(self):
        self.enter(BASELINE)
        return self.case.lower(jax.jit, sharded=False).compile()

    @functools.cached_property
    def want(self):
        return self.case.run(self.unsharded)

    def _enter_xla(self):
        self.enter(BASELINE if self.estimate is None else "XLA")

    def _unless_stock_fails(self, work):
        try:
            return work()
        except Exception:
            self.enter(BASELINE)
            self.enter(BASELINE if self.stock_results is None else "XLA")
            raise

    @functools.cached_property
    def agreement(self):
        return Agreement(self.case.tolerance, self.case.compares, self.pipeline != "exact")

    def _wrong(self, results):
        """The kind and place of an element that is unlike the unsharded and the stock one."""
        misses = self.agreement.misses
        strict = replace(self.agreement, tolerance=self.agreement.tolerance / 4, reorders=False)
        for sample, arrays in results.items():
            for index, (got, want) in enumerate(zip(arrays, self.want[sample], strict=True)):
                wrong = misses(got, want) & ~keeps_a_given_nan(got, want, self.case.given(sample))
                if "infinite" in sample and self.case.tolerance:
                    wrong &= ~are_complex_and_not_finite(got, want)
                if not wrong.any():
                    continue
                if self.stock_results is not None:
                    theirs = self.stock_results[sample][index]
                    excused = strict.misses(theirs, want)
                    finite = is_finite(want) & is_finite(theirs)
                    if strict.tolerance and (excused & finite).any():  # rounding is amplified
                        excused |= finite & is_finite(got)
                    if (both := wrong & excused).any():
                        self.shared.add(kind_of_miss(got[both], want[both]))
                else:  # stock cannot show that it shares this fault
                    excused = has_the_nan_of_a_move(got, want)
                if not (wrong := wrong & ~excused).any():
                    continue
                # XLA miscompiles some programs even on one device, where it fuses operations.
                # An excuse that cannot be had is none, so a failure from here on is a fault.
                self.enter("a second reference")
                wrong = wrong & misses(got, self.case.without_shortcuts[sample][index])
                if wrong.any() and self.agreement.reorders and self.case.tolerance:
                    nearby = self.case.run_nudged(self.unsharded, sample) + self._widened(sample)
                    wrong &= ~is_within_rounding(got, want, [each[index] for each in nearby])
                overflows = self.case.tolerance and (wrong & ~is_finite(want)).any()
                if overflows and (wide := self.case.run_widened(sample)):
                    wrong &= ~is_saved_by_fusing(got, want, wide[index], self.case.tolerance)
                    wrong &= ~(are_complex_and_not_finite(got, want) & is_finite(wide[index]))
                    if "dot_general" in self.case.stock.as_text():
                        wrong &= ~overflows_either_way(got, want, wide[index])
                if wrong.any() and self._spreads_nans() and (wide := self.case.run_widened(sample)):
                    wrong &= ~np.isnan(want) | misses(got, wide[index].astype(got.dtype))
                if wrong.any():  # the slowest comes last
                    wrong &= misses(got, self.case.step_by_step(sample)[index])
                if wrong.any():
                    at = tuple(map(int, np.argwhere(wrong)[0]))
                    where = f"{wrong.sum()} of result {index}, on {sample} inputs; at {at}"
                    return kind_of_miss(
                        got[wrong], want[wrong]
                    ), f"{where}: {got[at]}, not {want[at]}"
        return None

    def _spreads_nans(self):
        """In a grouped kernel's gradient, XLA gives one group's NaN to all, except in float64."""
        return bool(re.search(r"batch_group_count = (?!1 )", self.case.stock.as_text()))

    def _widened(self, sample):
        """The results in double precision, unless the type changes more than their rounding."""
        found, close = self.case.run_widened(sample), Agreement(0.01)
        pairs = zip(found, self.want[sample], strict=False)
        with np.errstate(over="ignore"):
            differs = any(close.misses(wide.astype(want.dtype), want).any() for wide, want in pairs)
        return [found] if found and not differs else []

    def _broken_promise(self, rewritten, results):
        self.enter(BASELINE)
        if checked := with_promises_checked(rewritten.text):
            marked = self.case.run(self._load(checked))["plain"]
            for index, pair in enumerate(zip(marked, results["plain"], strict=True)):
                if self.agreement.misses(*pair).any():
                    return f"a scatter behind result {index} has repeated or unsorted indices"
        return None

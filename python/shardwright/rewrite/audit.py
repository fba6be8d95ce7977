"""Asking XLA itself whether a rewritten program may replace the original.

The passes run before XLA partitions, so they can only estimate what it will do with either.
"""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import TypeVar

from shardwright.errors import InputError, warn
from shardwright.ir.entry import device_count, with_main
from shardwright.ir.mlir import Module
from shardwright.ir.modules import module_bytecode, parse_module
from shardwright.ir.origins import label_original
from shardwright.ir.sharding import Mesh, read_meshes
from shardwright.rewrite.pipeline import run_pipeline
from shardwright.rewrite.run import Provenance, Run
from shardwright.settings import AUDIT_VARIABLE
from shardwright.spmd.cost import Cost, Machine
from shardwright.spmd.machines import machine_for
from shardwright.spmd.memory import FETCH_LAYER
from shardwright.xla.aborts import encloses_partitioner
from shardwright.xla.dry_compile import AbortedError, HelperError, RejectedError, dry_compile
from shardwright.xla.hlo import Program, parse_hlo
from shardwright.xla.known_bugs import KNOWN_BUGS, MOVE_BITS, SEPARATE_INT8, SEPARATE_UPDATES
from shardwright.xla.miscompilations import (
    has_transposed_fft,
    overwrites_what_it_reads,
    results_losing_signs,
    saturates_int8,
)
from shardwright.xla.profile import Profile
from shardwright.xla.stand_ins import has_custom_partitioning, replace_partitioned_calls
from shardwright.xla.verdict import Decision, Verdict, is_long, weigh

EarlyCompile = Callable[[], Program | None]
_T = TypeVar("_T")
_TIME_TO_ASK = 0.001
"""Seconds. A thread that competes for Python's lock would wait far longer at each write."""
_TIME_TO_ENTER = 0.005
"""Seconds for the main thread to reach the compiler, where it lets go of that lock."""


class Audit:
    """Of the rewrites of one module.

    `options` are serialised `CompileOptions` for CPUs. `complain` hears of what should not happen.
    `target` is an accelerator's own compiler, and gives None where it fails. With one, the CPU's
    compiler only looks for faults. A long program takes the target minutes, so there it is asked
    only before a rewrite that halves the bytes is dropped on the CPU compiler's word. If it
    `is_concurrent`, it compiles the original in another thread.
    """

    def __init__(
        self,
        original: Module,
        platform: str | None,
        options: bytes | None = None,
        complain: Callable[[str], None] = warn,
        target: Callable[[Module], Program | None] | None = None,
        machine: Machine | None = None,
        is_concurrent: bool = False,
    ) -> None:
        self._complain, self._target, self._is_concurrent = complain, target, is_concurrent
        # A machine tells the compiler where no platform does.
        assumed = machine if machine and platform is None else machine_for(platform)
        self._hoists = assumed.hoists_collectives
        self.original = original
        self.is_for_cpu = platform in (None, "cpu")
        self._devices, self._options = device_count(original), options
        self._stock: Future[str] | None = None
        self._profiles: dict[bool, Profile] = {}
        """Of the original, by whether the target compiled it."""
        self._asks_target = target is not None and not is_long(original)

    def start(self) -> None:
        """Ask about the original in the background, while the caller rewrites or compiles."""
        with contextlib.suppress(InputError):
            self._started()

    def decide(
        self,
        run: Run,
        meanwhile: Callable[[], object] = lambda: None,
        for_use: EarlyCompile | None = None,
    ) -> Decision:
        """`meanwhile` is work for this thread while the helper compiles.

        `for_use` has the target make the run's executable, which then speaks for the run.
        """
        try:
            return self._decide(run, meanwhile, for_use)
        except HelperError as error:
            remedy = f"{AUDIT_VARIABLE}=0 skips it"
            self._complain(f"shardwright cannot audit a rewrite: {error}; {remedy}")
            return Decision(Verdict.UNANSWERED, str(error))

    def accept(self, run: Run, compile_: EarlyCompile) -> Decision | None:
        """Keep a rewrite by its real executable. None leaves any other verdict to `decide`."""
        try:
            self._started()
        except InputError:
            return None
        meshes = list(read_meshes(run.module).values())

        def price() -> Cost:
            time.sleep(_TIME_TO_ENTER)
            return self._stock_profile(meshes, run.machine).cost

        priced = _in_background(price, 0)
        ours = compile_()
        if priced.exception() is not None or ours is None:
            return None
        decision = self._compare(run, replace(ours, devices=self._devices))
        return None if decision.verdict.restores or decision.remedy else decision

    def _decide(
        self, run: Run, meanwhile: Callable[[], object], for_use: EarlyCompile | None
    ) -> Decision:
        if encloses_partitioner(self.original, run.module):
            return Decision(Verdict.FAULT, "XLA would abort the process on it")
        try:
            asked, module = self._started(), _runnable(run.module, run.provenance)
        except InputError as error:  # such as a module without an entry function
            return Decision(Verdict.UNMEASURED, str(error))
        answer = _in_background(lambda: self._dry_compile(module, after=asked))
        meanwhile()
        if (failure := asked.exception()) is None:
            # These go on while the helper works.
            if self._asks_target:
                self._stock_on_target  # noqa: B018
            self._stock_program  # noqa: B018
        try:
            ours = self._read(answer.result())
        except RejectedError as error:
            if isinstance(failure, RejectedError):
                return Decision(Verdict.UNMEASURED, f"XLA rejects the original on CPUs: {failure}")
            self._complain(f"shardwright made a program that XLA rejects: {error}")
            return Decision(Verdict.FAULT, f"XLA rejects it: {error}")
        except AbortedError:
            return Decision(Verdict.FAULT, "XLA would abort the process on it")
        if isinstance(failure, RejectedError):
            return Decision(Verdict.UNMEASURED, f"XLA rejects the original on CPUs: {failure}")
        return self._compare(run, ours, for_use)

    def _compare(self, run: Run, ours: Program, for_use: EarlyCompile | None = None) -> Decision:
        if self.is_for_cpu and overwrites_what_it_reads(ours):
            reason = "XLA would overwrite an array in it while it still reads that array"
            return Decision(Verdict.FAULT, reason, SEPARATE_UPDATES)
        if self.is_for_cpu and saturates_int8(ours):
            reason = "XLA would saturate 8-bit integers in it that should wrap"
            return Decision(Verdict.FAULT, reason, SEPARATE_INT8)
        lost = results_losing_signs(ours)
        if failure := self._why_original_fails():
            return Decision(Verdict.ORIGINAL_FAILS, failure, MOVE_BITS if lost else None)
        if self.is_for_cpu and has_transposed_fft(ours):
            return Decision(Verdict.FAULT, "XLA would fail to run a Fourier transform in it")
        if lost and lost - results_losing_signs(self._stock_program):
            reason = "XLA would turn -0.0 into 0.0 as it moves data"
            return Decision(Verdict.LOSES_SIGNS, reason, MOVE_BITS)
        decision = self._weigh(run, ours, for_use)
        if self._target is not None and not self._asks_target and _is_contested(decision):
            self._asks_target = True
            decision = self._weigh(run, ours, for_use)
        # Around a real kernel, XLA may choose a sum that its stand-in does not show.
        may_lose = lost or has_custom_partitioning(run.module)
        is_worth_mending = may_lose and decision.weighing and not decision.verdict.restores
        return replace(decision, remedy=MOVE_BITS) if is_worth_mending else decision

    def _why_original_fails(self) -> str | None:
        if self._started().exception() is not None:
            return "XLA aborts on the original"
        if self.is_for_cpu and has_transposed_fft(self._stock_program):
            return "a Fourier transform of the original would fail"
        return None

    def _weigh(self, run: Run, ours: Program, for_use: EarlyCompile | None) -> Decision:
        """`ours` is the CPU compiler's. If the target is asked, its own program replaces that."""
        if self._target is not None and self._asks_target:
            compiled = for_use() if for_use else self._target(_labelled(run.module, run.provenance))
            if compiled is None or self._stock_on_target() is None:
                return Decision(Verdict.UNMEASURED, "the target's compiler shows no program")
            ours = replace(compiled, devices=self._devices)
        meshes, machine = list(read_meshes(run.module).values()), run.machine
        mine = Profile(ours, meshes, machine.unknown_trips)
        aims = mends(run) > 0, run.statistics[FETCH_LAYER] > 0
        return weigh(mine, self._stock_profile(meshes, machine), machine, *aims)

    def _stock_profile(self, meshes: Sequence[Mesh], machine: Machine) -> Profile:
        if self._asks_target not in self._profiles:
            stock = (self._asks_target and self._stock_on_target()) or self._stock_program
            stock = replace(stock, devices=self._devices)
            self._profiles[self._asks_target] = Profile(stock, meshes, machine.unknown_trips)
        return self._profiles[self._asks_target]

    @functools.cached_property
    def _stock_program(self) -> Program:
        return self._read(self._started().result())

    @functools.cached_property
    def _stock_on_target(self) -> Callable[[], Program | None]:
        """It waits for the program."""
        target, module = self._target, _labelled(self.original, None)
        assert target is not None
        if not self._is_concurrent:
            return functools.cache(lambda: target(module))
        own = parse_module(module_bytecode(module))  # in a context that no other thread uses
        # XLA must not be at work while Python shuts down.
        return _in_background(lambda: target(own), delays_exit=True).result

    def _started(self) -> Future[str]:
        if self._stock is None:
            module = _runnable(self.original, None)
            self._stock = _in_background(lambda: self._dry_compile(module))
        return self._stock

    def _dry_compile(self, module: bytes, after: Future[str] | None = None) -> str:
        """A helper that has failed the question before is not asked again."""
        failure = None if after is None else after.exception()
        if failure is not None and not isinstance(failure, RejectedError | AbortedError):
            raise failure
        return dry_compile(module, self._devices, self._options, self._hoists)

    def _read(self, text: str) -> Program:
        return replace(parse_hlo(text), devices=self._devices)  # the helper's text does not say


def _is_contested(decision: Decision) -> bool:
    whole = decision.weighing
    halves = whole is not None and 2 * whole.ours.cost.bytes < whole.stock.cost.bytes
    return halves and decision.verdict.restores


def _in_background(
    work: Callable[[], _T], lead: float = _TIME_TO_ASK, delays_exit: bool = False
) -> Future[_T]:
    """Unlike an executor, this works after the main thread has ended."""
    future: Future[_T] = Future()

    def fulfil() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    try:
        threading.Thread(target=fulfil, name="shardwright-audit", daemon=not delays_exit).start()
    except RuntimeError:  # Python is shutting down
        fulfil()
    wait([future], lead)
    return future


def _labelled(module: Module, provenance: Provenance | None) -> Module:
    """A copy in which each operation is named after its origin."""
    module = with_main(module)
    if provenance is None:
        label_original(module)
    else:
        provenance.origins.label(module)
    return module


def _runnable(module: Module, provenance: Provenance | None) -> bytes:
    module = _labelled(module, provenance)
    replace_partitioned_calls(module)
    return module_bytecode(module)


def mends(run: Run) -> int:
    """How many of the run's rewrites keep XLA from computing wrong values."""
    return sum(run.statistics[bug.rewrite] for bug in KNOWN_BUGS if bug.rewrite and bug.is_silent)


def apply_workaround(run: Run, decision: Decision) -> bool:
    """Apply the decision's remedy, if that is yet to be tried. Says whether anything changed."""
    if decision.remedy is None or run.statistics[decision.remedy]:
        return False
    run_pipeline(run, decision.remedy)
    return bool(run.statistics[decision.remedy])

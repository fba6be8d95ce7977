"""Compiling a rewritten program before the audit has judged it, where that cannot abort."""

import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from shardwright.integration.restoring import hlo_text, shown_program
from shardwright.ir.mlir import Module, ir
from shardwright.ir.modules import clone_module
from shardwright.rewrite.audit import Audit
from shardwright.rewrite.run import Run
from shardwright.xla.aborts import spares_the_partitioner
from shardwright.xla.hlo import Program


class HeadStart:
    """A compiler that may already have the executable of the run's module."""

    def __init__(self, run: Run, audit: Audit | None, compile_: Callable[[Module], Any]) -> None:
        self._run, self._compile = run, compile_
        with run.module.context, ir.Location.unknown():
            # For an accelerator, the audit begins it only once the helper has found no fault.
            self.is_safe = (
                audit is not None
                and bool(run.gains)
                and (not audit.is_for_cpu or spares_the_partitioner(run.module, run.shardings))
            )
        self._made: dict[int, Future[Any]] = {}
        """By the revision of the run."""
        self.text = functools.lru_cache(maxsize=1)(hlo_text)
        """An executable's HLO, which is slow to print and is read twice."""

    def begin(self) -> Program | None:
        """What XLA makes of the run's module, if it succeeds and shows that."""
        run = self._run
        if run.revision not in self._made:
            plain = clone_module(run.module)
            if run.provenance is not None:
                run.provenance.origins.strip(plain)
            made = self._made[run.revision] = Future()
            try:
                made.set_result(self._compile(plain))
            except Exception as error:  # it counts only if the audit keeps this module
                made.set_exception(error)
        made = self._made[run.revision]
        return None if made.exception() else shown_program(lambda: self.text(made.result()))

    def compile(self, module: Module) -> Any:
        made = self._made.get(self._run.revision) if module is self._run.module else None
        return self._compile(module) if made is None else made.result()

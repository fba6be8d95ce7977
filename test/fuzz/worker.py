"""Judging cases in another process, since XLA aborts on some programs."""

import gc
import multiprocessing
import os
import resource

import jax

import shardwright as sw
from fuzz.case import DEVICES
from fuzz.judge import BASELINE, Judgement, failure_in, judge, run_stock

_PATIENCE_SECONDS = 180
_CASES_PER_PROCESS = 400
"""JAX's caches and XLA's compiled code only grow."""


def use_virtual_devices(count):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", count)


def _serve(connection, pipeline, devices):
    use_virtual_devices(devices)
    sw.set_strict()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    gc.freeze()
    gc.set_threshold(100_000)  # collecting JAX's caches finds little
    while True:
        work, source = connection.recv()
        connection.send(work(source, pipeline, announce=connection.send))


class Worker:
    """Call it like `judge`. A crash or a hang is a verdict, and a new process takes over."""

    def __init__(self, pipeline=None, devices=DEVICES, judge=judge):
        self._settings, self._judge = (pipeline, devices), judge
        self.process, self.served = None, 0

    def __call__(self, source):
        verdict = self._ask(self._judge, source)
        # Stock runs only if needed, so nothing has yet shown that it neither stalls nor aborts.
        if verdict.outcome == "failure in XLA":
            stock = self._ask(run_stock, source)
            return stock if stock.outcome == BASELINE else verdict
        return verdict

    def _ask(self, work, source):
        if self.process is None:
            os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"  # XLA warns of each slow reshard
            context = multiprocessing.get_context("forkserver")
            context.set_forkserver_preload(["fuzz.judge"])  # a restart then imports nothing
            self.connection, theirs = context.Pipe()
            arguments = (theirs, *self._settings)
            self.process = context.Process(target=_serve, args=arguments, daemon=True)
            self.process.start()
            theirs.close()
        self.connection.send((work, source))
        self.served += 1
        heard, detail = BASELINE, f"no answer in {_PATIENCE_SECONDS} s"
        try:
            while self.connection.poll(_PATIENCE_SECONDS):
                if isinstance(heard := self.connection.recv(), Judgement):
                    if self.served == _CASES_PER_PROCESS:
                        self.close()
                    return heard
        except (EOFError, ConnectionError):
            self.process.join()
            detail = f"the process ended with code {self.process.exitcode}"
        self.close()
        return failure_in(heard, detail)

    def close(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
        self.process, self.served = None, 0

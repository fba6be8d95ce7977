"""Rewriting every program that this process compiles."""

import jax

from shardwright import settings
from shardwright.errors import CompatibilityError, Error
from shardwright.integration import explicit, failures, hooks
from shardwright.integration.machines import MachineChoice, checked_machine, set_process_machine
from shardwright.integration.pipelines import PipelineChoice, checked_pipeline

_chosen_in_code = False


def enable(pipeline: PipelineChoice = "default", *, machine: MachineChoice = None) -> None:
    """Rewrite every program that JAX compiles from now on, in every thread.

    Functions that were compiled before are compiled again when next called. A `shardwright.jit`
    function keeps its own pipeline, and its own machine if it names one.
    """
    from shardwright.integration.jit import install  # `SHARDWRIGHT=1` starts sooner without it

    chosen = checked_pipeline(pipeline), checked_machine(machine)
    if install():
        _switch(*chosen)


def disable() -> None:
    """Undo `enable` or `SHARDWRIGHT=1`. `shardwright.jit` functions are still rewritten."""
    _switch(None, None)


def _switch(pipeline: str | None, machine: str | None) -> None:
    global _chosen_in_code
    if hooks.set_unmarked_pipeline(pipeline) | set_process_machine(machine):
        jax.clear_caches()
    _chosen_in_code = True


def enable_from_environment(setting: str) -> None:
    """Act on `SHARDWRIGHT`. JAX calls this as it starts its backends, so nothing is cached yet."""
    if _chosen_in_code or settings.as_boolean(setting) is False:
        return
    try:
        pipeline = "default" if settings.as_boolean(setting) else checked_pipeline(setting)
        hooks.set_unmarked_pipeline(pipeline)
        explicit.install()
    except Error as error:
        # JAX would swallow an exception here, so a strict run fails at its first compilation.
        if failures.is_strict() and not isinstance(error, CompatibilityError):
            hooks.set_unmarked_pipeline(setting)
        else:
            failures.warn(f"SHARDWRIGHT={setting} is ignored: {error}")

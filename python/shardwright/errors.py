"""The errors that shardwright raises, and its warnings."""

import sys
import traceback
import warnings
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from shardwright.terminal import printable

T = TypeVar("T")

warnings_given = ContextVar("warnings_given", default=0)
"""How many times `warn` has been called in this thread."""


class Error(Exception):
    """The base of every error that shardwright raises."""

    def __str__(self) -> str:
        return printable(super().__str__())


class InputError(Error):
    """A module, or another file, cannot be read or is invalid."""


class PipelineError(Error):
    """A pipeline is malformed, or names passes, patterns or options that do not exist."""


class PluginError(Error):
    """A plugin cannot be loaded, or takes a name that is in use."""


class PassError(Error):
    """A pass failed. `pass_name` says which."""

    def __init__(self, pass_name: str, cause: str) -> None:
        super().__init__(f"pass '{pass_name}' failed: {cause}")
        self.pass_name, self._cause = pass_name, cause

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.pass_name, self._cause)


class CycleError(PassError):
    """Patterns keep undoing each other. `patterns` names them."""

    def __init__(self, patterns: tuple[str, ...], pass_name: str = "sw-apply") -> None:
        super().__init__(pass_name, f"these patterns rewrite without end: {', '.join(patterns)}")
        self.patterns = patterns

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.patterns, self.pass_name)


class BudgetError(Error, AssertionError):
    """A program communicates more than `assert_budget` allows."""


class CompatibilityError(Error):
    """The installed JAX lacks something that shardwright relies on."""


class RewriteWarning(UserWarning):
    """A program was not rewritten as asked, or shardwright is not tested with this JAX."""


class ShardingError(Error, ValueError):
    """Shardings given to `auto`, `map` or `jit` do not fit together, or leave a choice open."""


class ReplicationError(Error, ValueError):
    """An output of a `shard_map` may vary along a mesh axis that its `out_specs` omit."""


class Decline(Exception):  # noqa: N818 (a refusal is no error)
    """Raised by a pattern that does not apply, with the reason. What it has built is erased."""


def require(found: T | None, reason: str) -> T:
    """Return `found`, or decline if it is None or False. Zero and `[]` count as found."""
    if found is None or found is False or found is np.False_:
        raise Decline(reason)
    return found


def describe_failure(error: BaseException) -> str:
    """The message of an error of ours. Any other also gets its type, and where it was raised."""
    if isinstance(error, Error):
        return str(error)
    frames = [f for f in traceback.extract_tb(error.__traceback__) if "importlib" not in f.filename]
    is_placed = isinstance(error, SyntaxError) or not frames
    place = "" if is_placed else f" (at {frames[-1].filename}:{frames[-1].lineno})"
    return f"{type(error).__name__}: {error}{place}"


_PACKAGES = ("shardwright", "jax", "jaxlib", "jax_plugins", "contextlib")


def warn(message: str) -> None:
    """Warn at the user's line: the innermost frame that is neither ours nor JAX's."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _PACKAGES:
        frame, level = frame.f_back, level + 1
    warnings_given.set(warnings_given.get() + 1)
    warnings.warn(printable(message), RewriteWarning, stacklevel=level)

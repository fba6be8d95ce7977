"""Patterns and passes register themselves here, by name."""

import dataclasses
import functools
import importlib
import inspect
import pkgutil
import re
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar, get_type_hints

from shardwright.errors import Error, PluginError
from shardwright.ir.mlir import Op
from shardwright.rewrite.plugins import build_of_module, load_installed_plugins
from shardwright.rewrite.presets import IF_PROFITABLE, PRESETS
from shardwright.rewrite.providers import Build, Jaxlib, Kind, Provider
from shardwright.rewrite.run import Run
from shardwright.rewrite.syntax import Request
from shardwright.version import __version__

PatternFunction = Callable[..., None]
Function = TypeVar("Function", bound=Callable[..., None])

SHARDWRIGHT = Build("shardwright", __version__)


@dataclass(frozen=True)
class Pattern:
    name: str
    roots: tuple[str, ...]
    apply: PatternFunction
    doc: str
    group: str | None = None
    exact: bool = True
    benefit: int = 1
    needs: str | tuple[str, ...] | None = None
    tidies: bool = False

    def may_fire(self, names: Container[str]) -> bool:
        """In a module whose operations have these `names`."""
        needs = (self.needs,) if isinstance(self.needs, str) else self.needs
        return needs is None or any(name in names for name in needs)


@dataclass(frozen=True)
class NoOptions:
    pass


@dataclass(frozen=True)
class Pass:
    name: str
    apply: Callable[[Run, Any], None]
    doc: str
    options: type = NoOptions
    """A frozen dataclass whose fields all have defaults."""
    requests: Callable[[Any], Iterable[Request]] | None = None
    """The patterns that its options ask for."""


def build_of(entry: Pattern | Pass) -> Build:
    """Who provides `entry`: shardwright, or a plugin."""
    function: Any = entry.apply
    while isinstance(function, functools.partial):
        function = function.func
    module = getattr(function, "__module__", None) or "unknown"
    return SHARDWRIGHT if module.startswith("shardwright.") else build_of_module(module)


@dataclass
class Registry:
    patterns: dict[str, Pattern] = dataclasses.field(default_factory=dict)
    passes: dict[str, Pass] = dataclasses.field(default_factory=dict)
    verifiers: dict[str, Callable[[Op], None]] = dataclasses.field(default_factory=dict)
    providers: list[Provider] = dataclasses.field(default_factory=lambda: [Jaxlib()])
    """Asked in order, for the names that are not registered."""

    def table(self, kind: Kind) -> dict[str, Any]:
        return self.patterns if kind == "pattern" else self.passes

    def add(self, entry: Pattern | Pass) -> None:
        kind: Kind = "pattern" if isinstance(entry, Pattern) else "pass"
        name, build = entry.name, build_of(entry)
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][\w-]*", name, re.ASCII):
            raise PluginError(f"{name!r} cannot name a {kind}: use letters, digits, _ and -")
        if build != SHARDWRIGHT:
            _load_built_ins()
        owner = build_of(self.table(kind)[name]).name if name in self.table(kind) else None
        if kind == "pass" and build != SHARDWRIGHT and owner is None:
            reserved = name in (*PRESETS, IF_PROFITABLE)
            owner = "shardwright" if reserved else "jaxlib" if Jaxlib().offers(kind, name) else None
        if owner and not owner == build.name == "__main__":  # a notebook's cell may run again
            raise PluginError(f"{build.name} adds the {kind} '{name}', which {owner} already has")
        self.table(kind)[name] = entry

    def group(self, name: str) -> list[Pattern]:
        members = [pattern for pattern in self.patterns.values() if pattern.group == name]
        return sorted(members, key=lambda pattern: pattern.name)


_REGISTRY = Registry()


@functools.cache
def _load_built_ins() -> None:
    try:
        package = importlib.import_module("shardwright.passes")
    except ModuleNotFoundError:
        raise Error(
            "this installation has no rewrites: it was built without the passes symlink"
        ) from None
    for found in pkgutil.walk_packages(package.__path__, "shardwright.passes."):
        importlib.import_module(found.name)
    if not _REGISTRY.patterns:
        raise Error("this installation has no rewrites: its passes folder is empty")


def registry() -> Registry:
    """The registry, with every built-in rewrite and installed plugin loaded."""
    _load_built_ins()
    load_installed_plugins()
    return _REGISTRY


def add_provider(provider: Provider) -> None:
    """Have `provider` asked for the names that nothing before it has."""
    _REGISTRY.providers.append(provider)


def pattern(
    name: str,
    root: str | Iterable[str],
    *,
    group: str | None = None,
    exact: bool = True,
    benefit: int = 1,
    doc: str | None = None,
    needs: str | tuple[str, ...] | None = None,
    tidies: bool = False,
) -> Callable[[Function], Function]:
    """Register a function `(op, rewriter)` that rewrites a `root` operation or raises `Decline`.

    Further positional parameters, annotated as int, float, bool or str, are the arguments that a
    pipeline gives as in `name(1024)`. In a group they need defaults.

    Args:
        name: What pipelines call it.
        root: The name or names of the operations it is tried on.
        group: The pass that runs it. Without one, it runs only when asked for by name.
        exact: False if it may reorder a floating-point sum or product.
        benefit: Patterns are tried by falling benefit, then by name.
        doc: Its reference entry, with a before and an after. By default, the docstring.
        needs: An operation, or a tuple of them. It is not tried in a module that has none of them.
        tidies: True if XLA makes the same change, so that the audit need not try without it.
    """
    roots = (root,) if isinstance(root, str) else tuple(sorted(root))

    def register(function: Function) -> Function:
        text = inspect.cleandoc(doc or function.__doc__ or "")
        _REGISTRY.add(Pattern(name, roots, function, text, group, exact, benefit, needs, tidies))
        return function

    return register


def module_pass(
    name: str,
    doc: str | None = None,
    *,
    requests: Callable[[Any], Iterable[Request]] | None = None,
) -> Callable[[Function], Function]:
    """Register a function `(run, options)`. The annotation of `options` declares its options.

    A pass that changes the module calls `run.changed()`. One whose options name patterns gives
    `requests`, a function from its options to those, so that they are checked before anything runs.
    """

    def register(function: Function) -> Function:
        options = get_type_hints(function).get("options", NoOptions)
        if not dataclasses.is_dataclass(options):
            raise PluginError(f"the options of the pass '{name}' must be a dataclass")
        text = inspect.cleandoc(doc or function.__doc__ or "")
        _REGISTRY.add(Pass(name, function, text, options, requests))  # type: ignore[arg-type]
        return function

    return register


def verifier(*names: str) -> Callable[[Function], Function]:
    """Register a function `(op)` that raises `ValueError` for an invalid operation.

    It checks the operations called `names`, which MLIR does not know, in every module that is read.
    """

    def register(function: Function) -> Function:
        _REGISTRY.verifiers.update(dict.fromkeys(names, function))
        return function

    return register

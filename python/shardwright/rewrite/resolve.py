"""Checking a whole pipeline against the installed builds, before any of it runs."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from shardwright.errors import PipelineError
from shardwright.ir.native import is_operation
from shardwright.rewrite.availability import Offer, explain_missing, find, provider_of
from shardwright.rewrite.options import read_options, suggestion
from shardwright.rewrite.presets import IF_PROFITABLE, PRESETS
from shardwright.rewrite.providers import Kind, Provider
from shardwright.rewrite.registry import SHARDWRIGHT, Pass, registry
from shardwright.rewrite.requests import by_provider, requested_pattern
from shardwright.rewrite.run import Run
from shardwright.rewrite.syntax import Request, Step, parse_steps

_MODULE = "builtin.module"
# Our passes see the whole module, which amounts to running them on each function.
_ANCHORS_OF_OUR_PASSES = ("func.func", "any")


@dataclass(frozen=True)
class Stage:
    """A pass, with its options bound."""

    name: str
    apply: Callable[[Run], None]
    is_ours: bool = False
    """Whether it is built in, and so reports its changes and makes no obstacle to propagation."""


@dataclass(frozen=True)
class IfProfitable:
    stages: "tuple[Stage | IfProfitable, ...]"


@dataclass(frozen=True)
class Pipeline:
    """A pipeline that is known to be runnable here. `str` gives text that resolves to it."""

    steps: tuple[Step, ...]
    """With presets written out."""
    stages: tuple[Stage | IfProfitable, ...]
    uses: tuple[Offer, ...]
    """Every pass and pattern that it may run."""

    def __str__(self) -> str:
        return ",".join(map(str, self.steps))


def resolve_text(text: str) -> Pipeline:
    """Raises one `PipelineError` that lists everything wrong with `text`."""
    if text not in PRESETS:
        return _resolve(text)
    known = registry()
    return _resolve_preset(text, (*known.passes.values(), *known.patterns.values()))


@functools.lru_cache(maxsize=len(PRESETS))
def _resolve_preset(name: str, registered: tuple[object, ...]) -> Pipeline:
    """A preset depends only on what is `registered`."""
    return _resolve(name)


def _resolve(text: str) -> Pipeline:
    steps, resolver = _expand(parse_steps(text)), _Resolver()
    stages = resolver.stages(steps, ())
    problems = list(dict.fromkeys(resolver.problems))
    if missing := [key for key, offer in resolver.found.items() if offer is None]:
        problems += explain_missing(missing)
    if problems:
        lines = "\n".join(problems).splitlines()
        raise PipelineError("\n  ".join(["the pipeline cannot run:", *lines]))
    return Pipeline(steps, stages, tuple(sorted(filter(None, resolver.found.values()))))


def _expand(steps: Sequence[Step], outermost: bool = True) -> tuple[Step, ...]:
    """Write out the presets, and drop the anchor that stands for the module itself."""
    expanded: list[Step] = []
    for step in steps:
        if step.nested is None:
            is_preset = step.name in PRESETS and not step.options
            expanded += parse_steps(PRESETS[step.name]) if is_preset else [step]
        elif outermost and step.name == _MODULE:
            expanded += _expand(step.nested)
        else:
            inner = _expand(step.nested, outermost and step.name == IF_PROFITABLE)
            expanded.append(Step(step.name, nested=inner))
    return tuple(expanded)


class _Resolver:
    def __init__(self) -> None:
        self.problems: list[str] = []
        self.found: dict[tuple[Kind, str], Offer | None] = {}

    def _find(self, kind: Kind, name: str) -> Offer | None:
        if (kind, name) not in self.found:
            self.found[kind, name] = find(kind, name)
        return self.found[kind, name]

    def stages(
        self, steps: Sequence[Step], anchors: tuple[str, ...]
    ) -> tuple[Stage | IfProfitable, ...]:
        stages: list[Stage | IfProfitable] = []
        for step in steps:
            if step.nested is None:
                try:
                    stages += self._pass(step, anchors)
                except PipelineError as error:
                    self.problems.append(str(error))
            elif step.name == IF_PROFITABLE:
                stages.append(IfProfitable(self.stages(step.nested, anchors)))
            elif step.name == "any" or is_operation(step.name):
                stages += self.stages(step.nested, (*anchors, step.name))
            else:
                self.problems.append(_not_an_anchor(step.name))
                self.stages(step.nested, anchors)
        return tuple(stages)

    def _pass(self, step: Step, anchors: tuple[str, ...]) -> list[Stage]:
        if step.name in PRESETS:
            raise PipelineError(f"the preset '{step.name}' takes no options")
        if step.name == IF_PROFITABLE:
            raise PipelineError(f"'{step.name}' needs passes to judge: {step.name}(a,b)")
        if (offer := self._find("pass", step.name)) is None:
            return []
        if (entry := registry().passes.get(step.name)) is None:
            provider = provider_of("pass", step.name)
            assert provider is not None
            text = provider.prepare_pass(step, anchors)
            return [Stage(step.name, functools.partial(_run_foreign, provider, text))]
        if misplaced := [anchor for anchor in anchors if anchor not in _ANCHORS_OF_OUR_PASSES]:
            self.problems.append(f"pass '{step.name}' cannot be nested in '{misplaced[0]}'")
        options = read_options(entry.name, entry.options, step.options)
        for member in registry().group(entry.name):
            self._find("pattern", member.name)
        if entry.requests:
            self._requests(list(entry.requests(options)))
        is_ours = offer.build == SHARDWRIGHT
        apply = functools.partial(_run_registered, entry, options, is_ours)
        return [Stage(step.name, apply, is_ours)]

    def _requests(self, requests: Sequence[Request]) -> None:
        available = [request for request in requests if self._find("pattern", request.name)]
        for request in available:
            try:
                if request.name in registry().patterns:
                    requested_pattern(request)
            except PipelineError as error:
                self.problems.append(str(error))
        for provider, theirs in by_provider(available).items():
            provider.check_requests(theirs)


def _not_an_anchor(name: str) -> str:
    if find("pass", name):
        return f"the options of '{name}' go in braces, not parentheses"
    near = suggestion(name, [_MODULE, IF_PROFITABLE, *_ANCHORS_OF_OUR_PASSES])
    return f"unknown anchor '{name}'{near}"


def _run_foreign(provider: Provider, text: str, run: Run) -> None:
    run.changed()
    provider.run_passes(run, text)


def _run_registered(entry: Pass, options: Any, is_ours: bool, run: Run) -> None:
    entry.apply(run, options)
    if not is_ours:  # a plugin that forgets to say so would leave handles to erased values
        run.changed()

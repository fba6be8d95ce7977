"""Applies patterns until none fires."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from shardwright.errors import CycleError, Decline, Error, describe_failure
from shardwright.ir.locations import positions
from shardwright.ir.mlir import Op, ir
from shardwright.ir.types import is_static_tensor
from shardwright.rewrite.registry import Pattern, module_pass, registry
from shardwright.rewrite.rewriter import Rewriter, ShardingUnknownError
from shardwright.rewrite.run import Run
from shardwright.xla.known_bugs import KNOWN_BUGS

# Rewriting that converges takes a few steps for each operation; far more means a cycle.
_STEPS_PER_OP = 50
_SPARE_STEPS = 2000
_STEPS_PER_PROPAGATION = 25
"""It reads the whole module, so a cycle that needs one at each turn has to end sooner."""
_STEPS_REMEMBERED = 200
_WORKAROUNDS = {bug.rewrite for bug in KNOWN_BUGS}
"""An operation that is left to XLA needs these all the more."""


def apply_patterns(run: Run, patterns: Sequence[Pattern]) -> int:
    """Rewrite the module to a fixed point, and return the number of rewrites."""
    names = {name for name, _ in run.named_operations()}
    hopeful = [each for each in patterns if each.may_fire(names)]
    if all(names.isdisjoint(each.roots) for each in hopeful):
        return 0
    steps = _Driver(run, hopeful).drive()
    if steps and (missed := [each for each in patterns if not each.may_fire(names)]):
        names = {name for name, _ in run.named_operations()}
        steps += apply_patterns(run, patterns) if any(p.may_fire(names) for p in missed) else 0
    return steps


class _Driver:
    def __init__(self, run: Run, patterns: Sequence[Pattern]) -> None:
        self.run = run
        self.rewriter = Rewriter(run)
        self.by_root: dict[str, list[Pattern]] = {}
        for pattern in sorted(patterns, key=lambda p: (-p.benefit, p.name)):
            for root in pattern.roots:
                self.by_root.setdefault(root, []).append(pattern)
        self.recent: deque[str] = deque(maxlen=_STEPS_REMEMBERED)
        self.patient = True

    def drive(self) -> int:
        rw, steps, last_round = self.rewriter, 0, (0, 0)
        ops = self.run.named_operations()
        limit = _SPARE_STEPS + _STEPS_PER_OP * len(ops)
        rw.revisit([op for name, op in reversed(ops) if name in self.by_root])
        while rw.worklist:
            op, _ = rw.worklist.popitem()
            steps += self._visit(op)
            if steps > limit:
                raise CycleError(tuple(sorted(set(self.recent))))
            if not rw.worklist and rw.waiting:
                # After a round with no progress, another propagation would tell nothing new.
                self.patient = (steps, len(rw.waiting)) != last_round
                last_round = steps, len(rw.waiting)
                limit -= _STEPS_PER_PROPAGATION
                self.run.changed()
                rw.revisit(list(reversed(rw.waiting)))
                rw.waiting.clear()
        if steps > last_round[0]:  # otherwise the last propagation still holds for the next pass
            self.run.changed()
        for op, reasons in rw.refusals.items():
            for name, reason in reasons.items():
                self.run.refuse(name, op, reason)
        return steps

    def _visit(self, op: Op) -> bool:
        patterns = self.by_root.get(root := op.name)
        if patterns and self.run.is_frozen(op):
            patterns = [pattern for pattern in patterns if pattern.name in _WORKAROUNDS]
        if not patterns:
            return False
        rw = self.rewriter
        rw.refusals.pop(op, None)
        rw.read_estimate = False
        static = self.run.is_unobstructed or not _has_dynamic_shapes(op)
        point, location = ir.InsertionPoint(op), op.location
        for pattern in patterns:
            rw.point, rw.location, rw.committed = point, location, False
            try:
                if not static:
                    raise Decline("it has a dynamic shape")
                pattern.apply(op, rw)
                if not rw.committed:
                    raise Decline("the pattern changed nothing")
            except (Decline, ShardingUnknownError) as refusal:
                if rw.committed:
                    raise self._failure(pattern, root, "it declined after a change") from refusal
                rw.roll_back()
                if isinstance(refusal, ShardingUnknownError) and self.patient:
                    rw.waiting[op] = None
                    return False
                if self.run.explain:
                    rw.refusals.setdefault(op, {})[pattern.name] = str(refusal)
            except Exception as error:
                raise self._failure(pattern, root, describe_failure(error)) from error
            else:
                self.recent.append(pattern.name)
                self.run.replaced.add(root)
                if (known := self.run.provenance) is not None and not pattern.tidies:
                    known.roots.add(known.origins.at(location))
                self.run.statistics[pattern.name] += 1
                rw.settle()
                return True
        if rw.read_estimate:
            rw.waiting[op] = None
        return False

    def _failure(self, pattern: Pattern, root: str, cause: str) -> Error:
        place = "".join(f" at {position}" for position in positions(self.rewriter.location)[:1])
        return Error(f"pattern '{pattern.name}', on {root}{place}: {cause}")


def _has_dynamic_shapes(op: Op) -> bool:
    values = (*op.operands, *op.results)
    return any(not is_static_tensor(x) and isinstance(x.type, ir.ShapedType) for x in values)


@dataclass(frozen=True)
class GroupOptions:
    exact: bool = False
    """Leave out the patterns that may reorder floating-point arithmetic."""


def pattern_group(name: str, doc: str, *, saves_traffic: bool) -> None:
    """Register a pass that runs the patterns whose `group` is `name`.

    With `saves_traffic`, each rewrite counts as a gain. Without, the rewrites only prepare others.
    """

    @module_pass(name, doc)
    def run_group(run: Run, options: GroupOptions) -> None:
        chosen = [p for p in registry().group(name) if p.exact or not options.exact]
        rewrites = apply_patterns(run, chosen)
        run.gains += rewrites if saves_traffic else 0

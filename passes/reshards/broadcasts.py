"""Arrays that are broadcast against each other, as in all that is computed for every pair.

In `p[:, None] - p[None]`, one mesh axis splits the rows of the first operand and the columns of the
second. XLA broadcasts both, and then transposes the blocks of one. Gathering `p` is far cheaper.
"""

import itertools
from collections.abc import Iterable, Iterator

from shardwright.errors import Decline, require
from shardwright.ir.manual import regions_around
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import use_sites
from shardwright.ir.sharding import Axes, Sharding, overlap, replicated
from shardwright.ir.types import element_type, rank, shape, size_in_bytes
from shardwright.ops.choices import block_bytes
from shardwright.ops.factors import PARALLEL
from shardwright.ops.registry import known_factors
from shardwright.passes.reshards.direct import can_be_sent
from shardwright.passes.reshards.repetitions import VIEWS, Repetitions, View, places_of
from shardwright.rewrite.driver import GroupOptions
from shardwright.rewrite.registry import module_pass
from shardwright.rewrite.rewriter import Rewriter
from shardwright.rewrite.run import Run
from shardwright.spmd.lowering import kernel_region
from shardwright.spmd.reshard import needs_reshard, reshard

_NAME = "sw-broadcasts"
_MOST_ROUNDS = 3
"""Sums over pairs may lie otherwise afterwards, and be broadcast in their turn."""

Moves = dict[Value, tuple[Sharding, Sharding]]
"""For a view, how its base lies and how it should."""


@module_pass(_NAME)
def reshard_before_broadcast(run: Run, options: GroupOptions) -> None:
    """Reshard an array before it is broadcast, where XLA would reshard what is made of it.

    Of two arrays that want one mesh axis, the larger keeps it. Of equals it is the one along which
    nothing is reduced or sorted, and otherwise the one that gives the rows.

    Before: `p[:, None] - p[None]` for a sharded `p`, with an all-to-all of all the differences

    After: `p[:, None] - all_gather(p)[None]`
    """
    for _ in range(_MOST_ROUNDS):
        found = Repetitions(run.named_operations())
        if not found.meetings or run.obstacle():
            return
        planner = _Planner(run, found, options.exact)
        if not (moves := planner.moves()):
            return
        rw = Rewriter(run)
        for value, start in planner.kept.items():
            if value not in moves:
                _pin(rw, found.views[value], start)
        for value, (start, end) in moves.items():
            _rebuild(rw, found.views[value], start, end)
        rw.erase_if_dead([x.owner.operation for x in found.views if x in moves])
        rw.settle()
        run.statistics[_NAME] += len(moves)
        run.gains += len(moves)
        run.changed()


class _Planner:
    def __init__(self, run: Run, found: Repetitions, exact: bool) -> None:
        self._run, self._found, self._exact = run, found, exact
        self._shardings = run.shardings()
        self.kept: dict[Value, Sharding] = {}
        """The views that others were moved to suit, each with the sharding of its base."""
        self._crossed: set[tuple[Value, int]] = set()
        """Each view, with the dimensions of its base that some operation works along."""
        self._rounded: set[tuple[Value, int]] = set()
        """Those of them that a floating-point sum runs over, and that Shardy leaves whole."""

    def moves(self) -> Moves:
        # Shardy may put its reshard anywhere among the arrays that have a view under them.
        resharding = (op for op in self._found.readers if any(self._reshards(op)))
        troubled = {view.value for op in resharding for view in self._found.under_operands(op)}
        moves = Moves()
        if not troubled:
            return moves
        self._find_crossings()
        for op in self._found.meetings:
            views = self._found.under_operands(op)
            if not troubled.isdisjoint(view.value for view in views):
                try:
                    moves = self._settle(op, views) | moves
                except Decline as refusal:
                    self._run.refuse(_NAME, op, str(refusal))
        return moves

    def _reshards(self, op: Op) -> Iterator[bool]:
        """For each dimension that an operand shares with the result, whether its axes change."""
        end = self._shardings[op.results[0]]
        for index, start in enumerate(self._shardings[x] for x in op.operands):
            if start and end and start is not end:
                for dim, place in places_of(op, index).items():
                    yield start.dims[dim] not in ((), end.dims[place])

    def _find_crossings(self) -> None:
        for x, views in self._found.under.items():
            lying = self._shardings[x]
            for user, index in use_sites(x) if views else ():
                for factor in known_factors(user):
                    if factor.kind is PARALLEL or (along := factor.operands[index]) is None:
                        continue
                    dims = {(view.value, d) for view in views for d, at in view.dims if at == along}
                    self._crossed |= dims
                    rounds = factor.monoid and not factor.monoid.is_exact(element_type(x))
                    if rounds and not (lying and lying.dims[along]):
                        self._rounded |= dims

    def _settle(self, op: Op, views: list[View]) -> Moves:
        """The reshards after which `views` agree with each other."""
        result = require(self._shardings[op.result], "its result is not sharded")
        starts = {view: s for view in views if (s := self._shardings[view.base]) and s.axes}
        granted = self._granted(starts)
        moves, sent = Moves(), 0
        for view, start in starts.items():
            wanted = {dim: granted.get(at, ()) for dim, at in view.dims}
            end = start.without(tuple(itertools.chain(*wanted.values()))).with_axes(wanted)
            if needs_reshard(shape(view.base), start, end):
                require(not _turns(start, end), "an operand has both dimensions")
                require(can_be_sent(view.base), "an operand cannot be sent")
                moves[view.value], sent = (start, end), max(sent, block_bytes(view.base, end))
        if not moves:
            return moves
        lying = [*filter(None, (self._shardings[x] for x in op.operands)), *starts.values()]
        require(all(each.mesh == result.mesh for each in lying), "it spans two meshes")
        require(not any(each.unreduced for each in lying), "it works on partial sums")
        require(not regions_around(op), "it is inside a manual region")
        require(not self._run.is_frozen(op), "the audit found that XLA does better with it")
        block = max(block_bytes(x, result) for x in op.operands if rank(x))
        require(sent < block, "what it broadcasts would be no smaller than a block of the result")
        reorders = self._exact and not _places(views, self._rounded).isdisjoint(granted)
        require(not reorders, "it would reorder a floating-point sum")
        self.kept.update((view.value, start) for view, start in starts.items())
        return moves

    def _granted(self, starts: dict[View, Sharding]) -> dict[int, Axes]:
        """Each dimension and each mesh axis goes to the strongest claim on it."""
        crossed, granted = _places(starts, self._crossed), dict[int, Axes]()
        claims = [
            (-size_in_bytes(view.base), at in crossed, at, start.dims[dim])
            for view, start in starts.items()
            for dim, at in view.dims
        ]
        for *_, at, axes in sorted(claims):
            if axes and not any(overlap(axes, taken) for taken in granted.values()):
                granted.setdefault(at, axes)
        return granted


def _places(views: Iterable[View], marked: set[tuple[Value, int]]) -> set[int]:
    return {at for view in views for dim, at in view.dims if (view.value, dim) in marked}


def _turns(start: Sharding, end: Sharding) -> bool:
    """Whether a dimension is newly split by an axis of another. `sw-layouts` weighs such moves."""
    return any(
        not old and overlap(new, start.axes) for old, new in zip(start.dims, end.dims, strict=True)
    )


def _pin(rw: Rewriter, view: View, start: Sharding) -> None:
    """Otherwise a sharding that is stated for a sum of the pairs would turn them around again."""
    rw.move_after(view.value.owner.operation)
    uses, whole = use_sites(view.value), replicated(start.mesh, rank(view.value))
    lying = whole.with_axes({at: start.dims[dim] for dim, at in view.dims})
    _hand_to(uses, rw.constrain(view.value, lying, closed=False))


def _rebuild(rw: Rewriter, view: View, start: Sharding, end: Sharding) -> None:
    rw.move_before(view.value.owner.operation)
    # After a constraint, Shardy would hand the gathered array to every later reader of the base.
    [x] = kernel_region(rw, reshard(view.base, start, end), [view.base.type])
    x = rw.reshape(x, [shape(x)[dim] for dim, _ in view.dims])
    made = rw.broadcast(x, shape(view.value), [at for _, at in view.dims])
    _hand_to(use_sites(view.value), made)


def _hand_to(uses: Iterable[tuple[Op, int]], made: Value) -> None:
    """A further view of the same array, as `m.T` is in `m - m.T`, has a plan of its own."""
    for user, index in uses:
        if user.name not in VIEWS:
            user.operands[index] = made

"""The steps of a recurrence that fall on one device's rows."""

from collections.abc import Callable, Sequence

from shardwright.errors import require
from shardwright.ir.manual import manual_region
from shardwright.ir.mlir import Type, Value
from shardwright.ir.ops import CONTROL_FLOW, has_attr, inputs_of, walk
from shardwright.ir.sharding import (
    Axes,
    Mesh,
    Sharding,
    are_whole,
    replicated,
    shard_count,
    split_along,
)
from shardwright.ir.types import element_type, rank, shape, with_extent, wrapped
from shardwright.passes.summaries.recurrences import Recurrence
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.index_expr import IndexExpr, window_dim
from shardwright.xla.manual_limits import (
    aborts_if_partly_manual,
    is_callback,
    needs_the_partitioner,
)

Values = dict[Value, Value]
Extra = Callable[[Values, list[Value]], list[Value]]
"""Advances further carries, given the values of the step under their names in the original."""


class BlockSteps:
    """Only the axes of the rows are manual if the loop uses others, which stay with XLA."""

    def __init__(self, rw: Rewriter, found: Recurrence, mesh: Mesh, axes: Axes) -> None:
        self._rw, self._found, self._mesh, self._axes = rw, found, mesh, axes
        self.count = shard_count(axes)
        self.rows = -(-found.steps // self.count)
        self._manual = self._manual_axes()
        self._inputs = dict(found.constants)
        for x in found.streams:
            self._inputs[x] = rw.pad_dim(
                self._inputs[x], 0, 0, self.rows * self.count - found.steps
            )

    def _manual_axes(self) -> Axes:
        loop = self._found.loop
        shardings = filter(None, map(self._rw.sharding, [*inputs_of(loop), *loop.results]))
        is_partial = any(each.without(self._axes).axes for each in shardings)
        require(not is_partial or are_whole(self._axes), "it splits an axis")
        for op in walk(loop)[1:]:
            states = op.name.startswith("sdy.") or has_attr(op, "sdy.sharding")
            require(not states and not needs_the_partitioner(op), "its body states shardings")
            require(not is_callback(op), "it has a callback")
            is_even = self.rows * self.count == self._found.steps
            require(is_even or op.name != loop.name, "a loop in it might never end on padding")
            is_risky = aborts_if_partly_manual(op) or op.name in CONTROL_FLOW
            require(not (is_partial and is_risky), f"it has a {op.name}, and uses other axes")
        return self._axes if is_partial else self._mesh.axes

    def by_rows(self, dims: int) -> Sharding:
        return split_along(self._mesh, dims, 0, self._axes)

    def region(
        self, starts: Value, types: Sequence[Type], build: Callable[["Block"], Sequence[Value]]
    ) -> list[Value]:
        """Results that are split by rows. `starts[k]` holds the states before the `k`th block."""
        b, streams = self._rw, self._found.streams
        inputs = [(b.iota([self.count], 0), self.by_rows(1)), (starts, self._whole(starts))]
        inputs += [
            (x, self.by_rows(rank(x)) if name in streams else self._whole(x))
            for name, x in self._inputs.items()
        ]

        def inside(blocks: list[Value]) -> Sequence[Value]:
            index, every, *rest = blocks
            values = dict(zip(self._inputs, rest, strict=True))
            return build(Block(b, self._found, self, b.reshape(index, ()), every, values))

        outputs = [(type_, self.by_rows(type_.rank)) for type_ in types]
        return manual_region(b, inputs, outputs, inside, self._manual)

    def _whole(self, x: Value) -> Sharding:
        return replicated(self._mesh, rank(x))


def unstacked(b: Rewriter, x: Value, at: IndexExpr) -> list[Value]:
    """The rows of `x[at]`."""
    own, dims = window_dim(b, x, 0, at, 1), shape(x)[2:]
    return [b.reshape(b.slice_dim(own, 1, k, k + 1), dims) for k in range(shape(x)[1])]


def stacked(b: Rewriter, rows: Sequence[Value]) -> Value:
    """An array that has `rows` at its only index."""
    return b.concatenate([b.reshape(x, (1, 1, *shape(x))) for x in rows], 1)


def counted(
    b: Rewriter,
    trips: int,
    initial: Sequence[Value],
    step: Callable[[IndexExpr, list[Value]], Sequence[Value]],
) -> list[Value]:
    def advance(carried: list[Value]) -> list[Value]:
        trip = IndexExpr(b, carried[0])
        return [(trip + 1).value, *step(trip, carried[1:])]

    return b.while_loop([b.index(0), *initial], lambda c: IndexExpr(b, c[0]) < trips, advance)[1:]


class Block:
    """One device's view, inside `BlockSteps.region`."""

    def __init__(
        self,
        b: Rewriter,
        found: Recurrence,
        steps: BlockSteps,
        index: Value,
        starts: Value,
        constants: Values,
    ) -> None:
        self._b, self._found, self._rows, self._constants = b, found, steps.rows, constants
        self._index, self._is_even = IndexExpr(b, index), found.steps % steps.count == 0
        place = -self._index + (steps.count - 1) if found.is_backward else self._index
        self._start = found.linear.states(b, unstacked(b, starts, place))

    def summarise(self, initial: Sequence[Value], extra: Extra) -> list[Value]:
        """The components of the last states, and the last of the further carries."""
        count = len(self._start)

        def step(trip: IndexExpr, carried: list[Value]) -> list[Value]:
            values, row = self._step(trip, carried[:count], {})
            states = [values[state.next] for state in self._found.states]
            return self._if_real(row, [*states, *extra(values, carried[count:])], carried)

        made = counted(self._b, self._rows, [*self._start, *initial], step)
        return [*self._found.linear.components(self._b, made[:count]), *made[count:]]

    def finish(self) -> list[Value]:
        """This device's rows of each output, and its part of each sum."""
        b, found = self._b, self._found
        others, count = [*found.sums, *found.outputs], len(self._start) + len(found.sums)

        def step(trip: IndexExpr, carried: list[Value]) -> list[Value]:
            rest = zip((each.current for each in others), carried[len(self._start) :], strict=True)
            values, row = self._step(trip, carried[: len(self._start)], dict(rest))
            made = [values[each.next] for each in (*found.states, *others)]
            return [*self._if_real(row, made[:count], carried[:count]), *made[count:]]

        shapes = [shape(each.current) for each in found.sums]
        shapes += [with_extent(shape(each.current), 0, self._rows) for each in found.outputs]
        pairs = zip(shapes, others, strict=True)
        zeros = [b.full(dims, 0, element_type(each.current)) for dims, each in pairs]
        made = counted(b, self._rows, [*self._start, *zeros], step)
        sums = [b.reshape(x, (1, *shape(x))) for x in made[len(self._start) : count]]
        return [*made[count:], *sums]

    def _step(self, trip: IndexExpr, states: list[Value], more: Values) -> tuple[Values, IndexExpr]:
        """Copies the body. Returns its values, and the row in the whole arrays."""
        b, found = self._b, self._found
        local = -trip + (self._rows - 1) if found.is_backward else trip
        row = self._index * self._rows + local
        step = -row + (found.steps - 1) if found.is_backward else row
        values = (
            self._constants
            | more
            | {s.current: x for s, x in zip(found.states, states, strict=True)}
        )
        for slot, counter in found.counters.items():
            name = found.arguments[slot]
            count = IndexExpr(b, b.convert(step.value, element_type(name)))
            values[name] = (count * wrapped(counter.step, counter.numbers) + counter.start).value
        streams, outputs = set(found.streams), {each.current for each in found.outputs}
        for op in found.ops:
            array = op.operands[0] if len(op.operands) else None
            if array in streams:
                values[op.result] = window_dim(b, values[array], 0, local, 1)
            elif array in outputs and array in values:
                starts = [local.value, *[0] * (rank(array) - 1)]
                values[op.result] = b.update(values[array], values[op.operands[1]], starts)
            elif all(x in values for x in inputs_of(op)):
                b.clone(op, values)
        return values, row

    def _if_real(self, row: IndexExpr, new: list[Value], old: list[Value]) -> list[Value]:
        """A step on the padding of an uneven split changes nothing."""
        if self._is_even:
            return new
        is_real = row < self._found.steps
        return [self._b.select(is_real, *pair) for pair in zip(new, old, strict=True)]

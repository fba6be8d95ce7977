"""Recognising a loop whose iterations are independent, such as `lax.map`, and repeating it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from shardwright.analysis.carries import Carry, carries
from shardwright.analysis.intervals import Intervals
from shardwright.analysis.loops import CountedLoop, counted_loop
from shardwright.errors import require
from shardwright.ir.indexed_access import indexed_access
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import ancestors, body, captured_values, operations, terminator, use_sites
from shardwright.ir.types import element_type, shape, size_in_bytes, with_extent, wrapped
from shardwright.ops.linearity import MOVABLE
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.monoid import SUM, Monoid, monoid_named, monoid_of

_FIRST_INDEX = {"stablehlo.dynamic_slice": 1, "stablehlo.dynamic_update_slice": 2}


@dataclass(frozen=True, eq=False)
class ScannedOperand:
    """An array of which each iteration reads or writes only one row, its own."""

    inner: Value
    outer: Value
    dim: int
    rows: range
    """The row of each iteration."""
    accesses: dict[Op, int]
    """Each with the number of the operand that names the row."""
    written: Carry | None

    @property
    def is_overwritten(self) -> bool:
        """Whether nothing of `outer` is ever seen."""
        if len(self.accesses) != 1 or len(self.rows) != shape(self.outer)[self.dim]:
            return False
        [op] = self.accesses
        row = with_extent(shape(self.inner), self.dim, 1)
        return op.name == "stablehlo.dynamic_update_slice" and shape(op.operands[1]) == row


@dataclass(frozen=True)
class ReductionCarry:
    """A carry that terms are combined into, and that nothing else looks at."""

    carry: Carry
    monoid: Monoid
    chain: list[Op]


@dataclass(frozen=True)
class RowMap:
    loop: Op
    counted: CountedLoop
    tables: list[ScannedOperand]
    totals: list[ReductionCarry]
    shared: dict[Value, Value]
    """The other values from outside, by their names in the body."""

    @property
    def rows(self) -> range:
        return self.tables[0].rows

    @property
    def extent(self) -> int:
        return shape(self.tables[0].outer)[self.tables[0].dim]

    @property
    def outputs(self) -> list[Carry]:
        return [t.written for t in self.tables if t.written] + [t.carry for t in self.totals]

    @property
    def reorders_floats(self) -> bool:
        return not all(t.monoid.is_exact(element_type(t.carry.current)) for t in self.totals)


def as_map(loop: Op, recurrences: bool = False) -> RowMap:
    """Declines unless every carry is a constant, a counter, a table or a total.

    With `recurrences` any other carry is left out, and the result is only good for reading.
    """
    counted = require(counted_loop(loop), "its number of trips is unknown")
    require(counted.trips > 0, "it has no trips")
    indices, carried = Intervals(counted), {}
    tables, totals = [], []
    for carry in carries(loop):
        if carry.is_invariant:
            carried[carry.current] = carry.initial
        elif carry.slot in counted.counters:
            continue
        elif table := _table(loop, carry.current, carry, indices):
            tables.append(table)
        elif total := as_total(loop, carry):
            totals.append(total)
        else:
            require(recurrences, "each trip of the loop depends on the one before")
    shared = {value: value for value in captured_values(loop)} | carried
    read = [t for value in shared if (t := _table(loop, value, None, indices))]
    read = [ScannedOperand(t.inner, shared[t.inner], t.dim, t.rows, t.accesses, None) for t in read]
    first = max(tables or read, key=lambda table: size_in_bytes(table.outer), default=None)
    first = require(first, "its iterations have no rows of their own")
    require_countable(shape(first.outer)[first.dim])

    def fits(table: ScannedOperand) -> bool:
        same_extent = shape(table.outer)[table.dim] == shape(first.outer)[first.dim]
        return same_extent and table.rows == first.rows

    require(all(map(fits, tables)), "it writes different rows of different arrays")
    tables += filter(fits, read)
    for table in tables:
        shared.pop(table.inner, None)
    found = RowMap(loop, counted, tables, totals, shared)
    require(recurrences or bool(found.outputs), "it has no results")
    return found


def require_countable(rows: int) -> None:
    """The new loops count rows in i32, padding included."""
    require(rows <= 1 << 30, "it has more than 2**30 rows")


def _table(
    loop: Op, inner: Value, written: Carry | None, indices: Intervals
) -> ScannedOperand | None:
    end = terminator(body(loop, 1))
    accesses: dict[Op, int] = {}
    places: list[tuple[int, range]] = []
    versions = [inner]
    for version in versions:
        for op, index in use_sites(version):
            if op == end:
                own = body(loop, 1).arguments[index] == inner
            elif op.name == "sdy.sharding_constraint":
                own = True
                versions += [op.result] if loop in ancestors(op) else []
            elif index == 0 and op.block == end.block and (found := _access(op, indices)):
                accesses[op], *_ = found
                places.append(found[1:])
                own = written is not None or op.name == "stablehlo.dynamic_slice"
                versions += [] if op.name == "stablehlo.dynamic_slice" else [op.result]
            else:
                own = loop not in ancestors(op)
            if not own:
                return None
    if len(set(places)) != 1 or (written and written.next not in versions):
        return None
    return ScannedOperand(
        inner, written.initial if written else inner, *places[0], accesses, written
    )


def _access(op: Op, indices: Intervals) -> tuple[int, int, range] | None:
    """The operand that walks along a dimension one row at a time, that dimension, and the rows."""
    candidates = []
    if (first := _FIRST_INDEX.get(op.name)) is not None:
        window = shape(op.result if first == 1 else op.operands[1])
        candidates = [(first + dim, dim) for dim, extent in enumerate(window) if extent == 1]
    elif op.name == "stablehlo.scatter" and len(op.results) == 1:
        access = indexed_access(op)
        candidates = [(1, dim) for dim in access.indexed_dims if dim not in access.window_dims]
    for index, dim in candidates:
        rows = indices.progression(op.operands[index])
        whole = range(shape(op.operands[0])[dim])
        if rows is not None and abs(rows.step) == 1 and rows[0] in whole and rows[-1] in whole:
            return index, dim, rows
    return None


def as_total(loop: Op, carry: Carry) -> ReductionCarry | None:
    value = carry.current
    monoids: set[Monoid | None] = set()
    chain: list[Op] = []
    while len(uses := list(value.uses)) == 1:
        op, index = uses[0].owner.operation, uses[0].operand_number
        if op == terminator(body(loop, 1)):
            monoid = monoids.pop() if index == carry.slot and len(monoids) == 1 else None
            if monoid is None or monoid not in MOVABLE:
                return None
            known = monoid.identity(element_type(value)) is not None
            return ReductionCarry(carry, monoid, chain) if known else None
        if monoid := monoid_named(op.name):
            monoids.add(monoid)
        elif (op.name, index) == ("stablehlo.subtract", 0):
            monoids.add(SUM)
        elif (op.name, index) == ("stablehlo.scatter", 0) and len(op.results) == 1:
            monoids.add(monoid_of(body(op)))
        elif op.name != "sdy.sharding_constraint":
            return None
        chain.append(op)
        value = op.results[0]
    return None


def repeat(
    rw: Rewriter,
    found: RowMap,
    start: Value,
    stop: Value,
    values: Mapping[Value, Value],
    trip_of: Callable[[Value], Value],
    placeholder: Value | None = None,
) -> Op:
    """A loop over rows `start` to `stop` of other tables, with `found.outputs` as its last results.

    `values` has what stands for each table, total and shared value, by its name in the body.
    `trip_of` tells which trip of the original a row stands for. Where the body uses
    `placeholder`, the new loop uses the number of the row.
    """
    accesses = {op: index for table in found.tables for op, index in table.accesses.items()}
    carried = [carry.current for carry in found.outputs]

    def step(state: list[Value]) -> list[Value]:
        row, *rest = state
        mapping = {**values, **dict(zip(carried, rest, strict=True))}
        for slot, counted in found.counted.counters.items():
            counter = body(found.loop, 1).arguments[slot]
            numbers = counted.start, wrapped(counted.step, counted.numbers)
            first, by = (rw.constant(n, element_type(counter)) for n in numbers)
            trip = rw.convert(trip_of(row), element_type(counter))
            mapping[counter] = rw.elementwise("add", first, rw.elementwise("multiply", trip, by))
        for op in operations(body(found.loop, 1))[:-1]:
            copy = rw.clone(op, mapping)
            if placeholder is not None and placeholder in list(op.results):
                mapping[placeholder] = row
            if (index := accesses.get(op)) is not None:
                old = op.operands[index]
                with rw.before(copy):
                    own = rw.convert(row, element_type(old))
                    copy.operands[index] = rw.reshape(own, shape(old))
            is_write = op in accesses and op.name != "stablehlo.dynamic_slice"
            if is_write or op.name == "sdy.sharding_constraint":
                copy.result.set_type(copy.operands[0].type)
        returned = terminator(body(found.loop, 1)).operands
        outputs = (mapping[returned[carry.slot]] for carry in found.outputs)
        return [rw.elementwise("add", row, rw.index(1)), *outputs]

    initial = [start, *(values[value] for value in carried)]
    results = rw.while_loop(initial, lambda state: rw.compare("LT", state[0], stop), step)
    return results[0].owner.operation


def final_values(rw: Rewriter, found: RowMap, outputs: list[Value]) -> list[Value]:
    """Replacements for all of the loop's results, given those for `found.outputs`."""
    results = list(found.loop.operands)
    for slot, counted in found.counted.counters.items():
        last = counted.at(found.counted.trips)
        results[slot] = rw.full(shape(results[slot]), last, element_type(results[slot]))
    for carry, value in zip(found.outputs, outputs, strict=True):
        results[carry.slot] = value
    return results

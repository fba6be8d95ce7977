"""Recognising a loop whose iterations are independent, such as `lax.map`, and repeating it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from shardwright.analysis.carries import Carry, carries, unconstrained
from shardwright.analysis.intervals import Intervals
from shardwright.analysis.loops import CountedLoop, counted_loop
from shardwright.errors import require
from shardwright.ir.indexed_access import indexed_access
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import ancestors, body, captured_values, operations, terminator, use_sites
from shardwright.ir.types import element_type, shape, size_in_bytes, with_extent
from shardwright.ops.linearity import MOVABLE
from shardwright.ops.run_time_window import SLICE, UPDATE
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.index_expr import counter_in_trip
from shardwright.spmd.monoid import SUM, Monoid, monoid_named, monoid_of

_FIRST_INDEX, _WRITES = {SLICE: 1, UPDATE: 2}, (UPDATE, "stablehlo.scatter")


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
        return op.name == UPDATE and shape(op.operands[1]) == row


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
    windowed: list[Carry]
    """The carries of which the iterations read and write windows."""
    is_backward: bool = False
    """Without tables each trip counts as a row. This numbers them from the last."""

    @property
    def rows(self) -> range:
        trips = range(self.counted.trips)
        return self.tables[0].rows if self.tables else trips[::-1] if self.is_backward else trips

    @property
    def extent(self) -> int:
        first = self.tables[0] if self.tables else None
        return shape(first.outer)[first.dim] if first else self.counted.trips

    @property
    def outputs(self) -> list[Carry]:
        written = [table.written for table in self.tables if table.written]
        return [*written, *self.windowed, *(total.carry for total in self.totals)]

    @property
    def reorders_floats(self) -> bool:
        return not all(t.monoid.is_exact(element_type(t.carry.current)) for t in self.totals)


def as_map(loop: Op, recurrences: bool = False, windows: bool = False) -> RowMap:
    """Declines unless every carry is a constant, a counter, a table or a total.

    With `recurrences` any other carry is left out, and the result is only good for reading.
    With `windows` it needs no table, and the caller must see that the `windowed` carries are
    written at separate places.
    """
    counted = require(counted_loop(loop), "its number of trips is unknown")
    require(counted.trips > 0, "it has no trips")
    indices, carried = Intervals(counted), dict[Value, Value]()
    tables, totals, windowed = [], [], []
    for carry in carries(loop):
        if carry.is_invariant:
            is_read = len(use_sites(carry.current)) > 1 or carry.next != carry.current
            carried |= {carry.current: carry.initial} if is_read else {}
        elif carry.slot in counted.counters:
            continue
        elif table := _table(loop, carry.current, carry, indices):
            tables.append(table)
        elif total := as_total(loop, carry):
            totals.append(total)
        elif windows and windows_of(loop, carry.current, carry):
            windowed.append(carry)
        else:
            require(recurrences, "each trip of the loop depends on the one before")
    shared = {value: value for value in captured_values(loop)} | carried
    read = [t for value in shared if (t := _table(loop, value, None, indices))]
    read = [ScannedOperand(t.inner, shared[t.inner], t.dim, t.rows, t.accesses, None) for t in read]
    first = max(tables or read, key=lambda table: size_in_bytes(table.outer), default=None)
    require(windows or first, "its iterations have no rows of their own")
    require_countable(extent := shape(first.outer)[first.dim] if first else counted.trips)

    def fits(table: ScannedOperand) -> bool:
        same_extent = shape(table.outer)[table.dim] == extent
        return same_extent and first is not None and table.rows == first.rows

    require(all(map(fits, tables)), "it writes different rows of different arrays")
    tables += filter(fits, read)
    for table in tables:
        shared.pop(table.inner, None)
    found = RowMap(loop, counted, tables, totals, shared, windowed)
    require(recurrences or bool(found.outputs), "it has no results")
    return found


def require_countable(rows: int) -> None:
    """The new loops count rows in i32, padding included."""
    require(rows <= 1 << 30, "it has more than 2**30 rows")


def _table(
    loop: Op, inner: Value, written: Carry | None, indices: Intervals
) -> ScannedOperand | None:
    accesses: dict[Op, int] = {}
    places: list[tuple[int, range]] = []
    for op in _accesses(loop, inner, written):
        if (found := _access(op, indices)) is None:
            return None
        accesses[op], *_ = found
        places.append(found[1:])
    if len(set(places)) != 1:
        return None
    return ScannedOperand(
        inner, written.initial if written else inner, *places[0], accesses, written
    )


def windows_of(loop: Op, inner: Value, written: Carry | None) -> list[Op]:
    """The dynamic slices and updates of `inner` in the body, unless anything else uses it."""
    found = _accesses(loop, inner, written)
    return found if all(op.name in _FIRST_INDEX for op in found) else []


def _accesses(loop: Op, inner: Value, written: Carry | None) -> list[Op]:
    """As `windows_of`, with scatters too."""
    end, found, versions = terminator(body(loop, 1)), [], [inner]
    for version in versions:
        for op, index in uses_in(loop, version):
            is_write = written is not None and op.name in _WRITES and len(op.results) == 1
            if op == end and body(loop, 1).arguments[index] == inner:
                continue
            if index or op.block != end.block or not (is_write or op.name == SLICE):
                return []
            found.append(op)
            versions += [op.result] if is_write else []
    return found if not written or unconstrained(written.next) in versions else []


def uses_in(loop: Op, value: Value) -> Iterator[tuple[Op, int]]:
    """Those within `loop`, past any constraints."""
    for op, index in use_sites(value):
        if loop in ancestors(op):
            is_constraint = op.name == "sdy.sharding_constraint"
            yield from uses_in(loop, op.result) if is_constraint else [(op, index)]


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
    finish: Callable[[dict[Value, Value]], None] = lambda copies: None,
) -> Op:
    """A loop over rows `start` to `stop` of other tables, with `found.outputs` as its last results.

    `values` has what stands for each table, total and shared value, by its name in the body.
    `trip_of` tells which trip of the original a row stands for. Where the body uses
    `placeholder`, the new loop uses the number of the row. `finish` may change the copied body.
    """
    accesses = {op: index for table in found.tables for op, index in table.accesses.items()}
    carried = [carry.current for carry in found.outputs]

    def step(state: list[Value]) -> list[Value]:
        row, *rest = state
        mapping = {**values, **dict(zip(carried, rest, strict=True))}
        for slot, counted in found.counted.counters.items():
            counter = body(found.loop, 1).arguments[slot]
            mapping[counter] = counter_in_trip(rw, counted, trip_of(row), element_type(counter))
        for op in operations(body(found.loop, 1))[:-1]:
            copy = rw.clone(op, mapping)
            if placeholder is not None and placeholder in list(op.results):
                mapping[placeholder] = row
            if (index := accesses.get(op)) is not None:
                old = op.operands[index]
                with rw.before(copy):
                    own = rw.convert(row, element_type(old))
                    copy.operands[index] = rw.reshape(own, shape(old))
            is_write = op.name == UPDATE or (op in accesses and op.name != SLICE)
            if is_write or op.name == "sdy.sharding_constraint":
                copy.result.set_type(copy.operands[0].type)
        finish(mapping)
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

"""The elements that a sort would put at a few places, found digit by digit.

Each element has an unsigned key that orders it. The key at place `k` is the largest number that
has at most `k` keys below it, so each digit takes one count of the keys below some guesses. For
place 2 of the keys 5, 1, 6, 5:

    below 0b100: 1, so it starts 1      below 0b110: 3, so it starts 10      below 0b101: 1

It is 5, and since one key is smaller, it is the 5 that has one other 5 before it. Where it matters
which of the equal elements that is, the same search over their positions tells.
"""

import math
from collections.abc import Set

from shardwright.analysis.constants import uniform_number
from shardwright.errors import require
from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Op, Value, ir
from shardwright.ir.ops import body, bool_attr, comparison, literal, producer, terminator
from shardwright.ir.types import element_type, is_integer, rank, scalar_type, shape
from shardwright.ops.sort import sort_arithmetic
from shardwright.passes.summaries.sharded_sort import ShardedSort
from shardwright.spmd.bits import bitcast, on_bits
from shardwright.spmd.cost import LocalWork, Machine, Transfer
from shardwright.spmd.device import Device
from shardwright.spmd.floats import from_key, to_key
from shardwright.spmd.index_expr import IndexExpr
from shardwright.spmd.monoid import SUM

_MOST_GUESSES = 8
"""For each row and digit. XLA:CPU stores a block of counts for each."""
_COUNT_BYTES, _KERNELS = 4, 4
_SORTS = 3
"""Of a block, in the columnsort that would run otherwise."""


class RadixSelect:
    """Of `count` places of each row, for the results that are `read`. Declines unless it pays."""

    def __init__(self, sort: ShardedSort, count: int, read: Set[int], machine: Machine) -> None:
        self._sort, self._element = sort, element_type(sort.op.operands[0])
        require(_ascends(sort.op), "it does not sort by one array in JAX's order")
        require(producer(sort.op.operands[0], "stablehlo.iota") is None, "its keys are indices")
        is_wide = self._element.width >= (8 if is_integer(self._element) else 16)
        require(is_wide, "its keys are too narrow")
        require(count <= _MOST_GUESSES, "more than a few places of it are read")
        most = min(_MOST_GUESSES, 2 * sort.devices * sort.element_bytes // _COUNT_BYTES)
        require(count <= most, "the counts would need more memory than a gathered sort")
        has_twins = not is_integer(self._element) and bool_attr(sort.op, "is_stable")
        self._breaks_ties = has_twins or read != {0}
        self._position_bits = sort.extent.bit_length() * self._breaks_ties
        dims = shape(sort.op.operands[0])
        rows = math.prod(sort.sharding.with_axes({sort.dim: ()}).local_shape(dims)) // sort.extent
        held = rows * sort.block

        def sent(digit: int) -> Transfer:
            guesses = count * ((1 << digit) - 1)
            return Transfer.over("all-reduce", sort.axes, rows * guesses * _COUNT_BYTES)

        def rounds(digit: int) -> int:
            return int(self._element.width) // digit - (-self._position_bits // digit)

        def price(digit: int) -> int:
            compared = held * count * ((1 << digit) - 1)
            work = LocalWork(2 * compared, _COUNT_BYTES * compared, _KERNELS)
            return rounds(digit) * (machine.price(sent(digit)) + machine.price(work))

        self._digit = min((d for d in (1, 2) if count * (2**d - 1) <= most), key=price)
        block = Transfer.over("all-to-all", sort.axes, held * sort.element_bytes)
        is_thin = rounds(self._digit) * sent(self._digit).bytes < block.bytes
        sorting = LocalWork(held * sort_arithmetic(len(sort.op.operands), sort.block))
        otherwise = machine.price(block) + machine.price(sorting)
        otherwise *= 1 if sort.has_room else min(_SORTS, sort.devices)
        require(is_thin and price(self._digit) < otherwise, "to sort so short a row is quicker")

    def emit(self, device: Device, rows: list[Value]) -> list[Value]:
        """The last two of `rows` are the positions and the places."""
        b, sort, (*arrays, positions, places) = device.builder, self._sort, rows
        keys = self._keys(b, arrays[0])
        if sort.block * sort.devices != sort.extent:
            highest = b.full(shape(keys), 2**self._element.width - 1, element_type(keys))
            keys = b.select(IndexExpr(b, positions) < sort.extent, keys, highest)
        dims = (*shape(places), sort.block)

        def for_each_place(x: Value) -> Value:
            return b.broadcast(x, dims, [*range(rank(x) - 1), rank(x)])

        def matches(x: Value, found: Value) -> Value:
            return b.compare("EQ", for_each_place(x), b.broadcast(found, dims, range(rank(x))))

        key, below = self._search(device, keys, places, self._element.width)
        if not self._breaks_ties:
            unread = [b.full(shape(key), 0, element_type(x)) for x in (*arrays[1:], positions)]
            return [self._from_keys(b, key), *unread]
        last = b.broadcast(b.index(sort.extent), dims)
        tied = b.select(matches(keys, key), for_each_place(positions), last)
        among = b.elementwise("subtract", places, below)
        position, _ = self._search(device, tied, among, self._position_bits)

        def picked(bits: Value) -> Value:
            word = element_type(bits)
            zero = b.constant(0, word if word.width >= 8 else scalar_type("i8"))
            each = for_each_place(b.convert(bits, element_type(zero)))
            own = b.select(matches(positions, position), each, b.broadcast(zero, dims))
            total = device.all_reduce(SUM, b.reduce("add", own, zero, [rank(bits)]), sort.axes)
            return b.convert(total, word)

        return [*(on_bits(b, x, picked) for x in arrays), position]

    def _search(self, device: Device, keys: Value, places: Value, bits: int) -> list[Value]:
        """The key at each place, and how many are below it. Each place may have its own keys."""
        b, word, last = device.builder, element_type(keys), rank(places)
        trips, tried = -(-bits // self._digit), (*shape(places), 2**self._digit - 1)
        compared = (*tried, shape(keys)[-1])

        def spread(x: Value) -> Value:
            return b.broadcast(x, tried, range(last))

        def step(trip: Value, state: list[Value]) -> list[Value]:
            shift = (-IndexExpr(b, trip) + (trips - 1)) * self._digit
            digits = IndexExpr(b, b.iota(tried, last, word)) + 1
            digits = digits.apply("shift_left", IndexExpr(b, b.convert(shift.value, word)))
            guesses = b.elementwise("or", spread(state[0]), digits.value)
            each = b.broadcast(keys, compared, [*range(rank(keys) - 1), last + 1])
            is_below = b.compare("LT", each, b.broadcast(guesses, compared, range(last + 1)))
            own = b.reduce("add", b.convert(is_below, scalar_type("i32")), b.index(0), [last + 1])
            counts = device.all_reduce(SUM, own, self._sort.axes)
            fits = b.compare("LE", counts, spread(places))
            zeros = b.constant(0, word), b.index(0)
            return [
                b.reduce("maximum", b.select(fits, new, spread(old)), zero, [last])
                for new, old, zero in zip((guesses, counts), state, zeros, strict=True)
            ]

        start = [b.full(shape(places), 0, each) for each in (word, element_type(places))]
        return b.counted_loop(trips, start, step)

    def _keys(self, b: Builder, x: Value) -> Value:
        """Where ties are broken, the two zeros tie, and so do all NaNs."""
        element = self._element
        if not is_integer(element):
            if self._breaks_ties:
                zero, nan = (b.full(shape(x), number, element) for number in (0, math.nan))
                x = b.select(
                    b.compare("NE", x, x), nan, b.select(b.compare("EQ", x, zero), zero, x)
                )
            x = to_key(b, x, nan_is_highest=True)
        return self._flipped(b, bitcast(b, x, scalar_type(f"ui{element.width}")))

    def _from_keys(self, b: Builder, keys: Value) -> Value:
        element, bits = self._element, self._flipped(b, keys)
        if is_integer(element):
            return bitcast(b, bits, element)
        signed = bitcast(b, bits, scalar_type(f"i{element.width}"))
        return from_key(b, signed, element, nan_is_highest=True)

    def _flipped(self, b: Builder, bits: Value) -> Value:
        """Flipping the sign puts the negative numbers below the others."""
        if isinstance(self._element, ir.IntegerType) and self._element.is_unsigned:
            return bits
        return IndexExpr(b, bits).apply("xor", 1 << self._element.width - 1).value


def _ascends(sort: Op) -> bool:
    block = body(sort)
    test = producer(terminator(block).operands[0], "stablehlo.compare")
    if test is None or comparison(test) != "LT":
        return False
    pairs = zip(test.operands, block.arguments, strict=False)
    return all(
        x == key if is_integer(element_type(key)) else _is_tidied(x, key) for x, key in pairs
    )


def _is_tidied(value: Value, x: Value) -> bool:
    """Whether it is `where(x != x, nan, where(x == 0, 0, x))`, by which JAX sorts floats."""
    for direction, number in (("NE", "nan"), ("EQ", "0.0")):
        if (select := producer(value, "stablehlo.select")) is None:
            return False
        condition, chosen, value = select.operands
        test, constant = producer(condition, "stablehlo.compare"), literal(chosen)
        if test is None or constant is None or comparison(test) != direction:
            return False
        left, right = test.operands
        is_test = left == x and (right == x if direction == "NE" else uniform_number(right) == 0)
        if not is_test or str(float(constant)) != number or math.copysign(1, constant) < 0:
            return False
    return bool(value == x)

"""Creating StableHLO operations."""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from shardwright.ir.mlir import Attribute, Block, Location, Op, Type, Value, ir, stablehlo
from shardwright.ir.ops import operations, walk
from shardwright.ir.sharding import Sharding, sharding_attr
from shardwright.ir.types import dtype, element_type, scalar_type, shape, tensor, type_of_dtype

FENCE = "shardwright.fence"


def i64(number: int) -> Attribute:
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), number)


def i64_array(numbers: Sequence[int]) -> Attribute:
    return ir.DenseI64ArrayAttr.get([int(number) for number in numbers])


class Builder:
    """Creates operations at one place, with one source location.

    A method that would create an operation with no effect, such as a whole slice, returns its
    operand instead.
    """

    def __init__(self, point: ir.InsertionPoint | None = None, location: Location = None) -> None:
        self.point = point
        self.location = location
        self._shared: dict[Hashable, Value] | None = None

    def move_before(self, op: Op) -> None:
        """Build in front of `op`, with its location."""
        self.point, self.location = ir.InsertionPoint(op), op.location

    def move_after(self, op: Op) -> None:
        self.point, self.location = ir.InsertionPoint.after(op), op.location

    def move_to_definition(self, value: Value) -> None:
        """Build where `value` has just come to be, with the location as it is."""
        if isinstance(owner := value.owner, ir.Block):
            self.point = ir.InsertionPoint.at_block_begin(owner)
        else:
            self.point = ir.InsertionPoint.after(owner.operation)

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Build at the end of `block` for a while."""
        outer = self.point, self._shared
        self.point, self._shared = ir.InsertionPoint(block), None
        try:
            yield
        finally:
            self.point, self._shared = outer

    @contextlib.contextmanager
    def before(self, op: Op) -> Iterator[None]:
        """Build in front of `op` for a while."""
        outer = self.point, self.location
        self.move_before(op)
        try:
            yield
        finally:
            self.point, self.location = outer

    @contextlib.contextmanager
    def sharing(self) -> Iterator[None]:
        """Build equal operations only once for a while, which spares each later pass the copies.

        Meanwhile nothing may be erased, and the builder may only move on within its block.
        """
        self._shared = {}
        try:
            yield
        finally:
            self._shared = None

    def created(self, op: Op) -> None:
        """Told of every operation that this builder inserts."""

    def create(
        self,
        name: str,
        operands: Sequence[Value],
        results: Sequence[Type],
        attributes: Mapping[str, Attribute] | None = None,
        regions: int = 0,
    ) -> Op:
        op = ir.Operation.create(
            name,
            list(results),
            list(operands),
            attributes,
            None,
            regions,
            self.location,
            self.point,
        ).operation
        self.created(op)
        return op

    def hlo(self, name: str, operands: Sequence[Value], result: Type, **attributes: Any) -> Value:
        """The result of `stablehlo.NAME`."""
        if self._shared is None:
            return self.create(f"stablehlo.{name}", operands, [result], attributes).result
        if (key := (name, result, *operands, *attributes.items())) not in self._shared:
            op = self.create(f"stablehlo.{name}", operands, [result], attributes)
            self._shared[key] = op.result
        return self._shared[key]

    def add_block(self, op: Op, arguments: Sequence[Type], region: int = 0) -> Block:
        locations = [self.location] * len(arguments)
        return ir.Block.create_at_start(op.regions[region], list(arguments), locations)

    def clone(self, op: Op, mapping: dict[Value, Value]) -> Op:
        """Copy `op`, reading operands through `mapping`, which then maps its results too."""
        copy = op.clone(ip=self.point).operation
        for nested in walk(copy) if len(copy.regions) else (copy,):
            operands = nested.operands
            for index, operand in enumerate(operands):
                if (new := mapping.get(operand)) is not None:
                    operands[index] = new
        mapping.update(zip(op.results, copy.results, strict=True))
        self.created(copy)
        return copy

    def clone_like(self, op: Op, operands: Sequence[Value], shapes: Sequence[Sequence[int]]) -> Op:
        """Copy `op` with other operands and result shapes, and without its sharding."""
        copy = op.clone(ip=self.point).operation
        for index, operand in enumerate(operands):
            copy.operands[index] = operand
        for result, dims in zip(copy.results, shapes, strict=True):
            result.set_type(tensor(dims, element_type(result)))
        for name in ("sdy.sharding", "sdy.sharding_rule"):
            if name in copy.attributes:
                del copy.attributes[name]
        self.created(copy)
        return copy

    def inline(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        """Copy the operations of `block`, and return what it returns."""
        mapping = dict(zip(block.arguments, arguments, strict=True))
        *ops, end = operations(block)
        for op in ops:
            self.clone(op, mapping)
        return [mapping.get(value, value) for value in end.operands]

    def constant(self, contents: ArrayLike, element: Type | None = None) -> Value:
        """A constant of `element` type. By default that is the array's own type."""
        array = np.asarray(contents)
        element = type_of_dtype(array.dtype) if element is None else element
        stored = dtype(element)
        if isinstance(element, ir.ComplexType):
            parts = [self.constant(part, element.element_type) for part in (array.real, array.imag)]
            return self.hlo("complex", parts, tensor(array.shape, element))
        if stored is None or stored.kind not in "biuf":
            return self.convert(self.constant(array.astype("f4")), element)
        array = np.array(array, order="C").astype(stored)
        type_ = tensor(array.shape, element)
        if stored.kind == "b":  # how booleans are packed differs between jaxlib releases
            items = [ir.BoolAttr.get(bool(item)) for item in array.flat]
            value = ir.DenseElementsAttr.get(items, type=type_)
        else:
            value = ir.DenseElementsAttr.get(array, type=element, shape=array.shape)
        return self.hlo("constant", [], type_, value=value)

    def index(self, number: int) -> Value:
        return self.constant(np.int32(number))

    def full(self, dims: Sequence[int], fill: float, element: Type) -> Value:
        return self.broadcast(self.constant(fill, element), dims, ())

    def iota(self, dims: Sequence[int], dim: int, element: Type | None = None) -> Value:
        element = scalar_type("i32") if element is None else element
        return self.hlo("iota", [], tensor(dims, element), iota_dimension=i64(dim))

    def elementwise(self, name: str, first: Value, *rest: Value) -> Value:
        """An operation such as "add", whose result has the type of its first operand."""
        return self.hlo(name, [first, *rest], first.type)

    def convert(self, x: Value, element: Type) -> Value:
        same = element_type(x) == element
        return x if same else self.hlo("convert", [x], tensor(shape(x), element))

    def compare(self, direction: str, x: Value, y: Value) -> Value:
        """`direction` is one of EQ, NE, LT, LE, GT and GE."""
        how = stablehlo.ComparisonDirectionAttr.get(direction)
        result = tensor(shape(x), ir.IntegerType.get_signless(1))
        return self.hlo("compare", [x, y], result, comparison_direction=how)

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return self.hlo("select", [condition, if_true, if_false], if_true.type)

    def slice(
        self,
        x: Value,
        starts: Sequence[int],
        limits: Sequence[int],
        strides: Sequence[int] | None = None,
    ) -> Value:
        strides = strides or [1] * len(starts)
        dims = tuple(len(range(*bounds)) for bounds in zip(starts, limits, strides, strict=True))
        if dims == shape(x):
            return x
        return self.hlo(
            "slice",
            [x],
            tensor(dims, element_type(x)),
            start_indices=i64_array(starts),
            limit_indices=i64_array(limits),
            strides=i64_array(strides),
        )

    def slice_dim(self, x: Value, dim: int, start: int, limit: int) -> Value:
        starts, limits = [0] * len(shape(x)), list(shape(x))
        starts[dim], limits[dim] = start, limit
        return self.slice(x, starts, limits)

    def pad(
        self,
        x: Value,
        fill: Value,
        low: Sequence[int],
        high: Sequence[int],
        interior: Sequence[int] | None = None,
    ) -> Value:
        interior = interior or [0] * len(low)
        if not (any(low) or any(high) or any(interior)):
            return x
        widths = zip(shape(x), low, high, interior, strict=True)
        dims = [n + before + after + max(n - 1, 0) * gap for n, before, after, gap in widths]
        return self.hlo(
            "pad",
            [x, fill],
            tensor(dims, element_type(x)),
            edge_padding_low=i64_array(low),
            edge_padding_high=i64_array(high),
            interior_padding=i64_array(interior),
        )

    def pad_dim(self, x: Value, dim: int, low: int, high: int) -> Value:
        """Pad one dimension with zeros."""
        lows, highs = [0] * len(shape(x)), [0] * len(shape(x))
        lows[dim], highs[dim] = low, high
        return self.pad(x, self.constant(0, element_type(x)), lows, highs)

    def concatenate(self, parts: Sequence[Value], dim: int) -> Value:
        parts = [part for part in parts if shape(part)[dim]] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        dims = list(shape(parts[0]))
        dims[dim] = sum(shape(part)[dim] for part in parts)
        result = tensor(dims, element_type(parts[0]))
        return self.hlo("concatenate", parts, result, dimension=i64(dim))

    def reshape(self, x: Value, dims: Sequence[int]) -> Value:
        same = tuple(dims) == shape(x)
        return x if same else self.hlo("reshape", [x], tensor(dims, element_type(x)))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return x
        result = tensor([shape(x)[dim] for dim in order], element_type(x))
        return self.hlo("transpose", [x], result, permutation=i64_array(order))

    def barrier(self, x: Value) -> Value:
        return self.hlo("optimization_barrier", [x], x.type)

    def fence(self, x: Value) -> Value:
        """A barrier that only our partitioner heeds: in its regions, XLA may fuse across it."""
        return self.hlo("optimization_barrier", [x], x.type, **{FENCE: ir.BoolAttr.get(True)})

    def reverse(self, x: Value, dims: Sequence[int]) -> Value:
        return self.hlo("reverse", [x], x.type, dimensions=i64_array(dims)) if dims else x

    def broadcast(self, x: Value, dims: Sequence[int], placed: Sequence[int] = ()) -> Value:
        """Broadcast to shape `dims`. Dimension `i` of `x` becomes dimension `placed[i]`."""
        if tuple(dims) == shape(x) and list(placed) == sorted(placed):
            return x
        result = tensor(dims, element_type(x))
        return self.hlo("broadcast_in_dim", [x], result, broadcast_dimensions=i64_array(placed))

    def _starts(self, starts: Sequence[Value | int]) -> list[Value]:
        """StableHLO wants all start indices in one type."""
        run_time = [start for start in starts if not isinstance(start, int)]
        element = element_type(run_time[0]) if run_time else scalar_type("i32")
        return [self.constant(s, element) if isinstance(s, int) else s for s in starts]

    def dynamic_slice(self, x: Value, starts: Sequence[Value | int], dims: Sequence[int]) -> Value:
        result = tensor(dims, element_type(x))
        operands = [x, *self._starts(starts)]
        return self.hlo("dynamic_slice", operands, result, slice_sizes=i64_array(dims))

    def update(self, x: Value, window: Value, starts: Sequence[Value | int]) -> Value:
        """`dynamic_update_slice`."""
        return self.hlo("dynamic_update_slice", [x, window, *self._starts(starts)], x.type)

    def add_combiner(self, op: Op, name: str, element: Type) -> None:
        """Give a reduction the body `(a, b) -> stablehlo.NAME(a, b)`."""
        block = self.add_block(op, [tensor((), element)] * 2)
        with self.inside(block):
            self.create("stablehlo.return", [self.elementwise(name, *block.arguments)], [])

    def reduce(self, name: str, x: Value, init: Value, dims: Sequence[int]) -> Value:
        """Reduce `dims` with an operation such as "add"."""
        kept = [n for dim, n in enumerate(shape(x)) if dim not in dims]
        result = tensor(kept, element_type(x))
        op = self.create(
            "stablehlo.reduce", [x, init], [result], {"dimensions": i64_array(dims)}, 1
        )
        self.add_combiner(op, name, element_type(x))
        return op.result

    def while_loop(
        self,
        initial: Sequence[Value],
        condition: Callable[[list[Value]], Value],
        step: Callable[[list[Value]], Sequence[Value]],
    ) -> list[Value]:
        types = [value.type for value in initial]
        op = self.create("stablehlo.while", initial, types, regions=2)
        with self.inside(block := self.add_block(op, types, 0)):
            self.create("stablehlo.return", [condition(list(block.arguments))], [])
        with self.inside(block := self.add_block(op, types, 1)):
            self.create("stablehlo.return", step(list(block.arguments)), [])
        return list(op.results)

    def counted_loop(
        self,
        trips: int,
        initial: Sequence[Value],
        step: Callable[[Value, list[Value]], Sequence[Value]],
    ) -> list[Value]:
        """`step` takes the number of the trip, and the carry."""
        return self.while_loop(
            [self.index(0), *initial],
            lambda x: self.compare("LT", x[0], self.index(trips)),
            lambda x: [self.elementwise("add", x[0], self.index(1)), *step(x[0], x[1:])],
        )[1:]

    def constrain(self, x: Value, sharding: Sharding, closed: bool = True) -> Value:
        """Unless `closed`, propagation may split any dimension further."""
        return self.constrain_to(x, sharding_attr(sharding, closed))

    def constrain_to(self, x: Value, sharding: Attribute) -> Value:
        """Constrain by an `#sdy.sharding` exactly as it is written."""
        return self.create("sdy.sharding_constraint", [x], [x.type], {"sharding": sharding}).result

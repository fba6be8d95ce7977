"""Replacing each value of a flow by the pieces that it is cut into."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Self

from shardwright.ir.mlir import Op, Value, ir
from shardwright.ir.modules import attribute_names
from shardwright.ir.ops import TERMINATORS, blocks_of, int_attr, producer, walk
from shardwright.ir.types import element_type, shape, tensor, with_extent
from shardwright.passes.unflatten.flow import (
    PASS_THROUGH,
    Flow,
    Use,
    finish,
    is_generated,
)
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.index_expr import IndexExpr, index_type


@dataclass(frozen=True)
class Cuts:
    """A dimension as consecutive pieces of these sizes."""

    dim: int
    sizes: tuple[int, ...]

    @property
    def spans(self) -> list[range]:
        ends = itertools.accumulate(self.sizes, initial=0)
        return list(itertools.starmap(range, itertools.pairwise(ends)))

    def holding(self, part: range) -> int | None:
        """The number of the piece in which all of `part` lies."""
        found = (
            k for k, span in enumerate(self.spans) if part and part[0] in span and part[-1] in span
        )
        return next(found, None)

    def at(self, dim: int) -> Self:
        return replace(self, dim=dim)

    def holds(self, shards: int) -> bool:
        return shards == 1


class Pieces:
    """Links are rewritten in the program's order. Each reads pieces here, and defines others."""

    def __init__(self, rw: Rewriter) -> None:
        self._rw = rw
        self._known: dict[Value, list[Value]] = {}
        self._held: dict[Value, Cuts] = {}
        self._reads: dict[Use, tuple[Value, Cuts]] = {}
        self._exits: dict[Value, list[Use]] = {}
        self._generators: list[Op] = []

    def of(self, op: Op, index: int) -> list[Value]:
        """The pieces of an operand that a link reads."""
        original, cuts = self._reads[op, index]
        if self._held.get(original) == cuts:
            return list(self._known[original])
        whole = self._joined(original) if original in self._held else op.operands[index]
        return [self._cut(whole, cuts.dim, span) for span in cuts.spans]

    def define(self, value: Value, pieces: list[Value]) -> None:
        self._known[value] = pieces
        if uses := self._exits.get(value):
            whole = self._joined(value)
            for user, index in uses:
                user.operands[index] = whole

    def rebuild(self, flow: Flow[Cuts]) -> None:
        rw, carried = self._rw, defaultdict[Op, dict[int, Cuts]](dict)
        self._held, self._exits = flow.held, dict(flow.exits())
        self._reads = {(op, i): (op.operands[i], cuts) for (op, i), cuts in flow.reads.items()}
        rewrites = {link.op: link.rewrite for link in flow.links if link.rewrite}
        for link in (link for link in flow.links if link.slot is not None):
            for op in {link.op, *(user for user, _ in link.reads)}:
                carried[op][link.slot or 0] = next(iter(link.defines.values()))
        changed = [op for op in walk(rw.run.module.operation) if op in rewrites or op in carried]
        ends = [op for op in changed if op.name in TERMINATORS]
        others = [op for op in changed if op.name not in TERMINATORS]
        for op in changed:
            rw.move_before(op)
            if op in rewrites:
                rewrites[op](rw)
            elif op.name in TERMINATORS:
                rw.create(op.name, self._operands(op, carried[op]), [])
            else:
                self._carry(op, carried[op])
        rw.run.shardings().invalidate(flow.held)
        rw.erase_if_dead([*self._generators, *others])
        for op in ends:
            rw.erase(op)
        finish(rw)

    def _operands(self, op: Op, slots: dict[int, Cuts]) -> list[Value]:
        """A first piece takes the place of the whole, and the others come last."""
        operands = list(op.operands)
        for slot in slots:
            operands[slot], *others = self.of(op, slot)
            operands += others
        return operands

    def _carry(self, op: Op, slots: dict[int, Cuts]) -> None:
        """Move the blocks of a loop or branch to one with more results."""
        rw, types, places = self._rw, [result.type for result in op.results], {}
        for slot, cuts in slots.items():
            dims, element = shape(op.results[slot]), element_type(op.results[slot])
            places[slot] = [slot, *range(len(types), len(types) + len(cuts.sizes) - 1)]
            types[slot], *others = (
                tensor(with_extent(dims, cuts.dim, n), element) for n in cuts.sizes
            )
            types += others
        operands = self._operands(op, slots) if op.name in PASS_THROUGH else list(op.operands)
        attributes = {name: op.attributes[name] for name in attribute_names(op.attributes)}
        new = rw.create(op.name, operands, types, attributes, len(op.regions))
        for slot, result in enumerate(op.results):
            if slot in slots:
                self.define(result, [new.results[place] for place in places[slot]])
            else:
                rw.replace_uses(result, new.results[slot])
        for block, region in zip(blocks_of(op), new.regions, strict=True):
            block.append_to(region)
        for block in blocks_of(new) if op.name in PASS_THROUGH else ():
            for type_ in types[len(op.results) :]:
                block.add_argument(type_, op.location)
            for slot in slots:
                block.arguments[slot].set_type(types[slot])
                rw.point = ir.InsertionPoint.at_block_begin(block)
                self.define(block.arguments[slot], [block.arguments[k] for k in places[slot]])

    def _joined(self, value: Value) -> Value:
        return self._rw.concatenate(self._known[value], self._held[value].dim)

    def _cut(self, value: Value, dim: int, span: range) -> Value:
        rw, op, dims = self._rw, producer(value), with_extent(shape(value), dim, len(span))
        if op is None or not is_generated(value):
            return rw.slice_dim(value, dim, span.start, span.stop)
        self._generators.append(op)
        if op.name != "stablehlo.iota":
            return rw.broadcast(op.operands[0], dims)
        along = int_attr(op, "iota_dimension")
        index = IndexExpr(rw, rw.iota(dims, along, index_type(shape(value))))
        return rw.convert((index + span.start * (along == dim)).value, element_type(value))

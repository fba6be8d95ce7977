"""Evaluating integer scalars for many cases at once: every iteration, or every device."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardwright.analysis.arithmetic import ARITHMETIC, compute, wrap
from shardwright.analysis.carries import initial_if_invariant
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import body, ints_attr, literal, producer, terminator
from shardwright.ir.types import element_type, is_integer, is_static_tensor, rank, shape, storage

Cases = NDArray[Any]
"""One number for each case, or a single number of rank 0 that holds for all."""

MAX_DEPTH = 100
KEEP_NUMBER = ("reshape", "broadcast_in_dim", "sharding_constraint")


class Scalars:
    """Evaluates integers of one element, given `known` values and each case's `partition_id`."""

    def __init__(self, known: Mapping[Value, ArrayLike], partitions: Cases | None = None) -> None:
        self._found: dict[Value, Cases | None] = {
            value: wrap(np.asarray(cases), element_type(value)) for value, cases in known.items()
        }
        self._partitions = partitions
        self._entries: dict[tuple[Value, int], Cases | None] = {}

    def __call__(self, value: Value, depth: int = 0) -> Cases | None:
        if value not in self._found:
            self._found[value] = self._evaluate(value, depth)
        return self._found[value]

    def number(self, value: Value) -> int | None:
        """The value, if it is the same in every case."""
        found = self(value)
        return None if found is None or found.ndim else int(found)

    def _evaluate(self, value: Value, depth: int) -> Cases | None:
        if depth > MAX_DEPTH or not is_static_tensor(value):
            return None
        if (op := producer(value)) is None:
            initial = initial_if_invariant(value)
            return None if initial is None else self(initial, depth + 1)
        element = element_type(value)
        if not is_integer(element) or storage(element) is None or set(shape(value)) - {1}:
            return None
        name, result = op.name.partition(".")[2], None
        if name == "constant":
            contents = literal(value)
            result = None if contents is None else contents.reshape(())
        elif name == "partition_id":
            result = self._partitions
        elif name == "manual_computation" and not op.operands and len(op.results) == 1:
            # JAX's `axis_index`, in a region that leaves some axes to Shardy.
            result = self(terminator(body(op)).operands[0], depth + 1)
        elif name in KEEP_NUMBER:
            result = self(op.operands[0], depth + 1)
        elif name == "slice" and rank(value) == 1:
            result = self._entry(op.operands[0], ints_attr(op, "start_indices")[0], depth + 1)
        elif op.name in ARITHMETIC:
            result = _computed(op, [self(operand, depth + 1) for operand in op.operands])
        return None if result is None else wrap(np.asarray(result), element)

    def _entry(self, vector: Value, place: int, depth: int) -> Cases | None:
        """One component of an index vector, as `vmap` makes of the starts of a window."""
        if shape(vector) in ((), (1,)):
            return self(vector, depth)
        if (op := producer(vector)) is None or depth > MAX_DEPTH:
            return None
        if (vector, place) not in self._entries:
            found = None
            if (contents := literal(vector)) is not None:
                found = np.asarray(contents[place]) if is_integer(element_type(vector)) else None
            elif op.name == "stablehlo.concatenate" and len(op.operands) == shape(vector)[0]:
                is_plain = all(shape(x) == (1,) for x in op.operands)
                found = self(op.operands[place], depth + 1) if is_plain else None
            elif op.name in ARITHMETIC and is_integer(element_type(vector)):
                found = _computed(op, [self._entry(x, place, depth + 1) for x in op.operands])
            self._entries[vector, place] = found
        return self._entries[vector, place]


def _computed(op: Op, operands: Sequence[Cases | None]) -> Cases | None:
    known = [operand for operand in operands if operand is not None]
    return compute(op, known) if len(known) == len(operands) else None

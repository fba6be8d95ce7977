"""The part of a loop's step that is linear in its states."""

import itertools
import math
from collections.abc import Mapping, Sequence

from shardwright.analysis.carries import Carry
from shardwright.errors import Decline, require
from shardwright.ir.builder import Builder
from shardwright.ir.indexed_access import overwrites
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import body, has_attr, inputs_of, ints_attr
from shardwright.ir.types import Shape, element_type, is_integer, shape
from shardwright.spmd.monoid import SUM, monoid_of

_MOST_STATES, _MOST_MIXED = 4, 8
_MOVES = "broadcast_in_dim concatenate pad reshape reverse slice transpose".split()
_TERMS = {"dynamic_slice": (0,), "dynamic_update_slice": (0, 1), "gather": (0,), "select": (1, 2)}


class LinearStep:
    """Declines unless the next `states` are affine in the current ones.

    A summary is made of components, which have one shape and meet only element by element. Those
    are the states themselves, or else each of their few elements, as where `h = a @ h + x`.
    """

    def __init__(self, ops: Sequence[Op], states: Sequence[Carry]) -> None:
        self._states, self._terms = states, _terms_between(ops, states)
        self.element = element_type(states[0].current)
        is_alike = all(element_type(x) == self.element for x in self._linear_values())
        require(is_alike, "its states differ in type")
        self._shapes = [shape(state.current) for state in states]
        self.mixes = len(set(self._shapes)) > 1 or not all(map(_keeps_places, self._terms))
        self.dims: Shape = () if self.mixes else self._shapes[0]
        self.count = sum(map(math.prod, self._shapes)) if self.mixes else len(states)
        if self.mixes:
            require(self.count <= _MOST_MIXED, f"it mixes over {_MOST_MIXED} elements of its state")
        else:
            require(self.count <= _MOST_STATES, f"it has over {_MOST_STATES} states")

    def _linear_values(self) -> list[Value]:
        terms = (op.operands[k] for op, places in self._terms.items() for k in places)
        return [*(state.current for state in self._states), *terms]

    def components(self, b: Builder, states: Sequence[Value]) -> list[Value]:
        if not self.mixes:
            return list(states)
        flat = (b.reshape(x, [math.prod(shape(x))]) for x in states)
        return [b.reshape(b.slice_dim(x, 0, k, k + 1), ()) for x in flat for k in range(*shape(x))]

    def states(self, b: Builder, components: Sequence[Value]) -> list[Value]:
        if not self.mixes:
            return list(components)
        each = (b.reshape(x, [1]) for x in components)
        return [
            b.reshape(b.concatenate([*itertools.islice(each, math.prod(dims))], 0), dims)
            for dims in self._shapes
        ]

    def applied(
        self, b: Builder, values: Mapping[Value, Value], changes: Sequence[Value]
    ) -> list[Value]:
        """What a step with these `values` makes of `changes` to the components."""
        known = {s.current: x for s, x in zip(self._states, self.states(b, changes), strict=True)}

        def change(x: Value) -> Value:
            return known[x] if x in known else b.full(shape(x), 0, self.element)

        for op, terms in self._terms.items():
            operands = [change(x) if k in terms else values[x] for k, x in enumerate(op.operands)]
            known[op.result] = b.clone_like(op, operands, [shape(op.result)]).result
        return self.components(b, [change(state.next) for state in self._states])


def _terms_between(ops: Sequence[Op], states: Sequence[Carry]) -> dict[Op, Sequence[int]]:
    """The operations between the states and the next ones, with the operands that are terms."""
    varying, needed = {each.current for each in states}, {each.next for each in states}
    for op in ops:
        if not varying.isdisjoint(inputs_of(op)):
            varying.update(op.results)
    found = {}
    for op in reversed(ops):
        if any(x in needed and x in varying for x in op.results):
            places = [k for k, x in enumerate(op.operands) if x in varying]
            found[op] = _terms(op, places)
            if not places or not set(places) <= set(found[op]) or len(op.results) != 1:
                name = op.name.removeprefix("stablehlo.")
                raise Decline(f"its state goes through a {name}, and so is not affine")
            needed.update(op.operands)
    return dict(reversed(found.items()))


def _terms(op: Op, varying: Sequence[int]) -> Sequence[int]:
    """The operands in which `op` is linear together. The others are its coefficients."""
    name = op.name.removeprefix("stablehlo.")
    if name in ("add", "subtract", "negate", "convert", *_MOVES):
        return range(len(op.operands))
    if name == "multiply" or (name == "dot_general" and not has_attr(op, "algorithm")):
        return varying[:1]
    if name == "divide":
        return () if is_integer(element_type(op.result)) else (0,)
    if name == "reduce":
        return (0, 1) if monoid_of(body(op)) == SUM else ()
    if name == "scatter":
        sets = overwrites(op)
        return (0, 2) if sets or monoid_of(body(op)) == SUM else ()
    return _TERMS.get(name, ())


def _keeps_places(op: Op) -> bool:
    """JAX converts a state that began as a Python number, and sums its gradient over nothing."""
    name = op.name.removeprefix("stablehlo.")
    if name == "reduce":
        return not ints_attr(op, "dimensions")
    if name == "reshape":
        return bool(op.operands[0].type == op.result.type)
    return name in ("add", "convert", "divide", "multiply", "negate", "select", "subtract")

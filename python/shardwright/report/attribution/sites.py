"""The operations of the program as the user wrote it, with their whole shapes and shardings.

Compiled HLO has only each device's block. This finds the StableHLO behind an instruction's label.
"""

import itertools
import math
import re
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass

from shardwright.analysis.shardings import obstacle_to_propagation
from shardwright.integration.rewriting import rewrite_copy
from shardwright.ir.indexed_access import INDEXING, indexed_access
from shardwright.ir.locations import Position, operation_names, positions
from shardwright.ir.mlir import Module, Op, Value
from shardwright.ir.ops import CONSTRAINTS, ELEMENTWISE, body, producer, users, walk
from shardwright.ir.sharding import Axes, Sharding, shard_count, typed_shape
from shardwright.ir.types import element_type, is_static_tensor, rank, shape
from shardwright.report.attribution.labels import Key, Label
from shardwright.xla.collective_stats import KINDS
from shardwright.xla.hlo import Frame

_WHILE, _CONCATENATE = "stablehlo.while", "stablehlo.concatenate"
_READS_ACROSS = frozenset(
    f"stablehlo.{name}"
    for name in """concatenate convolution dynamic_slice dynamic_update_slice gather pad
    reduce_window reverse scatter slice""".split()
)

_CallStack = tuple[bool, tuple[Frame, ...]]
"""Whether it is in the gradient, and its stack."""


@dataclass(frozen=True)
class Tensor:
    element: str
    shape: tuple[int, ...]
    dims: tuple[Axes, ...]

    @property
    def text(self) -> str:
        """Such as `f32[8@x,4]`."""
        return typed_shape(self.element, self.shape, self.dims)

    @property
    def block(self) -> tuple[int, ...]:
        pairs = zip(self.shape, self.dims, strict=True)
        return tuple(-(-extent // shard_count(axes)) for extent, axes in pairs)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def local_size(self) -> int:
        return math.prod(self.block)

    @property
    def axis_names(self) -> set[str]:
        return {axis.name for axes in self.dims for axis in axes}

    def split_by(self, dims: Iterable[Axes]) -> "Tensor":
        return Tensor(self.element, self.shape, tuple(dims))


def tensor_of(value: Value, sharding: Sharding | None) -> Tensor:
    whole, element = tuple(shape(value)), _hlo_spelling(str(element_type(value)))
    return Tensor(element, whole, sharding.dims if sharding else ((),) * len(whole))


@dataclass(frozen=True)
class Indexing:
    """Of a gather or scatter."""

    is_across_shards: bool
    """Whether it indexes a sharded dimension."""
    has_positions: bool
    """Whether it has one index for each position along one, so that each could stay near that."""


@dataclass(frozen=True)
class Site:
    operands: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    updates_a_slice: bool = False
    is_elementwise: bool = False
    is_typed: bool = False
    """Whether it ends in a constraint, as every operation on Explicit axes does."""
    indexing: Indexing | None = None

    @property
    def subject(self) -> Tensor | None:
        """The operand to name the operation by: the indexed one, or the first of the largest."""
        if self.indexing:
            return self.operands[0]
        return max(self.operands, key=lambda x: (x.size, bool(x.axis_names)), default=None)

    @property
    def has_clashing_operands(self) -> bool:
        """Whether two of them are split by one mesh axis. If it is elementwise, in two ways."""
        return any(
            a.axis_names & b.axis_names and not (self.is_elementwise and a.dims == b.dims)
            for a, b in itertools.combinations(self.operands, 2)
        )


@dataclass(frozen=True)
class User:
    label: Label
    gathers: bool
    """Whether it is a constraint that asks for larger blocks."""
    permutes: bool
    """Whether it is one that asks for other blocks, or is a reversal."""


class Sites:
    def __init__(self, module: Module | None) -> None:
        self._ops: dict[Key | None, dict[_CallStack, list[Op]]] = defaultdict(dict)
        self._users: dict[Key | None, list[tuple[Label, Op, Value]]] = defaultdict(list)
        self._named: dict[str, dict[Key | None, Label]] = defaultdict(dict)
        self._keys: dict[Op | None, Key | None] = {}
        self._shardings: dict[Value, Sharding | None] = {}
        if module is None or obstacle_to_propagation(module):
            return
        self._run = rewrite_copy(module, "sw-inline", None)
        with self._run.module.context:
            self._shardings = self._run.shardings()
        for op in walk(self._run.module.operation):
            if len(op.operands) and len(op.results) and (label := _label(op)).stack:
                self._ops[label.key].setdefault((label.in_gradient, label.stack), []).append(op)
                self._keys[op] = label.key
                self._named[label.path.rpartition("/")[2]][label.key] = label
                for value in () if self._is_idle(op) else filter(is_static_tensor, op.operands):
                    self._users[self._origin(producer(value))].append((label, op, value))

    def find(self, label: Label) -> Site | None:
        if not (ops := self._steps(label)):
            return None

        def given(op: Op) -> int:
            """The size of its largest operand that is not from an earlier step."""
            inputs = [v for v in op.operands if self._keys.get(producer(v)) != label.key]
            return max((tensor.size for tensor in self._tensors(inputs)), default=0)

        op = max([op for op in ops if label.is_indexing and op.name in INDEXING] or ops, key=given)
        one_index = op.name == "stablehlo.scatter" and rank(op.operands[len(op.results)]) <= 1
        last = _last(ops)
        ends = self._tensors(op.operands), self._tensors(last.results)
        is_elementwise, is_typed = {op.name, last.name} <= ELEMENTWISE, last.name in CONSTRAINTS
        indexing = self._indexing(op) if op.name in INDEXING else None
        return Site(*ends, one_index, is_elementwise, is_typed, indexing)

    def only_one_named(self, path: str) -> Label | None:
        """Before jaxlib 0.12, an operation that was inlined reaches XLA with a name and no line."""
        labels = list(self._named.get(path.rpartition("/")[2], {}).values())
        return labels[0] if len(labels) == 1 else None

    def has_name(self, path: str) -> bool:
        return path.rpartition("/")[2] in self._named

    def users(self, value: Label, block_size: int) -> list[User]:
        """The users of what `value` labels, or of any argument if it labels nothing."""
        found = []
        last = _last(steps) if (steps := self._steps(value)) else None
        for label, op, operand in self._users.get(self._origin(last), []):
            if label.key != value.key and self._tensor(operand).local_size == block_size:
                is_constraint = op.name in CONSTRAINTS
                grows = is_constraint and self._tensor(op.result).local_size > block_size
                permutes = op.name == "stablehlo.reverse" or (is_constraint and not grows)
                found.append(User(label, grows, permutes))
        return found

    def next_shift(self, value: Label) -> Label | None:
        """The nearest operation, from `value` onwards, that reads across a sharded dimension."""
        if not (steps := self._steps(value)) or any(op.name in _READS_ACROSS for op in steps):
            return None
        start = _last(steps)
        if (parent := start.parent.operation).name == _WHILE and start.block == body(parent):
            start = parent  # a value that a loop carries has the location of its condition
        # An argument has the location of its first user.
        arguments = [operand for operand in start.operands if producer(operand) is None]
        reached, queue = {start}, deque([*_outputs(start), *arguments])
        while queue:
            given = queue.popleft()
            sharding = self._shardings.get(given)
            for user in reversed(users(given)):
                if user.name in _READS_ACROSS and sharding and sharding.axes:
                    return _label(user)
                if user not in reached:
                    reached.add(user)
                    queue.extend(_outputs(user))
        return None

    def _indexing(self, op: Op) -> Indexing:
        access = indexed_access(op)
        table, counts = self._tensor(access.operand), shape(access.indices)
        cut = {table.shape[dim] for dim in access.indexed_dims if table.dims[dim]}
        return Indexing(bool(cut), any(counts[dim] in cut for dim in access.batch_dims))

    def _is_idle(self, op: Op) -> bool:
        """Whether it is a constraint that its operand already meets."""
        held = self._shardings.get
        return op.name in CONSTRAINTS and held(op.operands[0]) in (None, held(op.result))

    def _origin(self, op: Op | None) -> Key | None:
        """The key of `op`, or of what it hands on if it is idle. Arguments have none."""
        while op is not None and self._is_idle(op):
            op = producer(op.operands[0])
        return self._keys.get(op)

    def _steps(self, label: Label) -> list[Op]:
        """The operations that one expression lowers to, in the call that is most like `label`."""

        def likeness(call: _CallStack) -> tuple[bool, int]:
            in_gradient, stack = call
            shared = sum(a == b for a, b in zip(stack, label.stack, strict=False))
            return in_gradient == label.in_gradient, shared

        calls = self._ops.get(label.key)
        return calls[max(calls, key=likeness)] if calls else []

    def _tensors(self, values: list[Value]) -> tuple[Tensor, ...]:
        return tuple(self._tensor(value) for value in values if is_static_tensor(value))

    def _tensor(self, value: Value) -> Tensor:
        return tensor_of(value, self._shardings.get(value))


def _outputs(op: Op) -> list[Value]:
    """Where an operation's operands go next: for a loop, into its body."""
    return list(body(op, 1).arguments if op.name == _WHILE else op.results)


def _last(steps: list[Op]) -> Op:
    """The step that gives the result. The scalar bodies of reductions and scatters follow it."""

    def highest_rank(op: Op) -> int:
        return max(map(rank, filter(is_static_tensor, op.results)), default=0)

    return max(reversed(steps), key=highest_rank)


def written_collectives(module: Module | None) -> frozenset[tuple[str, Frame]]:
    """The kind and position of each collective that a module spells out.

    So does a halo that a pass has joined to the operand of a gather or scatter, and left to XLA.
    """
    kinds = {f"stablehlo.{kind.replace('-', '_')}": kind for kind in KINDS}
    kinds[_CONCATENATE] = "collective-permute"
    ops = [op for op in walk(module.operation) if op.name in kinds] if module else []
    return frozenset(
        (kinds[op.name], frame)
        for op, label in zip(ops, map(_label, ops), strict=True)
        if op.name != _CONCATENATE or label.is_indexing
        for frame in label.stack[:1]
    )


def frame_at(position: Position) -> Frame:
    return Frame(position.file, position.line, position.column, position.function)


def _label(op: Op) -> Label:
    stack = tuple(map(frame_at, positions(op.location)))
    # An inlined operation has its own name first, then those of the calls around it.
    own, *outer = operation_names(op.location) or [""]
    return Label("/".join([*outer, own]), stack)


def _hlo_spelling(element: str) -> str:
    special = {"i1": "pred", "complex<f32>": "c64", "complex<f64>": "c128"}
    return special.get(element) or re.sub(r"^i", "s", element).replace("ui", "u").lower()

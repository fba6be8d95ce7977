"""Several reads of one block, served at once where the first of them stands."""

from collections.abc import Iterable, Sequence

from shardwright.errors import require
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import inputs_of, is_pure, operations
from shardwright.rewrite.rewriter import Rewriter


class JointReads:
    def __init__(self, reads: Sequence[Op]) -> None:
        ops = operations(reads[0].block)
        self._late, self._reads = ops[min(map(ops.index, reads)) :], set(reads)

    def can_precede(self, values: Iterable[Value]) -> bool:
        """Whether `values` need no read and no side effect that comes later."""
        return all(is_pure(op) and op not in self._reads for op in self._needed(values))

    def made_earlier(self, rw: Rewriter, values: Sequence[Value]) -> dict[Value, Value]:
        """Each of `values` as it can be used before the first read, where `rw` then stands."""
        require(self.can_precede(values), "one read depends on another, or on a side effect")
        rw.move_before(self._late[0])
        mapping = {value: value for value in values}
        for op in self._needed(values):
            rw.clone(op, mapping)
        return mapping

    def _needed(self, values: Iterable[Value]) -> list[Op]:
        needed, pending = [], set(values)
        for op in reversed(self._late):
            if not pending.isdisjoint(op.results):
                needed.append(op)
                pending.update(inputs_of(op))
        return needed[::-1]

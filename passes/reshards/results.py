"""Results that have no stated sharding."""

from shardwright.errors import require
from shardwright.ir.entry import is_public
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import ELEMENTWISE, body, producer
from shardwright.ir.sharding import (
    Sharding,
    closed_dims,
    read_meshes,
    read_sharding,
    signature_sharding,
    stated_sharding,
)
from shardwright.ir.types import Shape, element_type, is_static_tensor, shape
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.bits import is_float8


@pattern("result_like_argument", "func.return", group="sw-results")
def result_like_argument(op: Op, rw: Rewriter) -> None:
    """Give a result that would be replicated the sharding of an argument of its shape.

    It then fits where the argument did, and a loop in Python compiles once. A result stays as it is
    if its sharding is stated, or if some argument of its shape lies like it.

    Before: `sort(x[i@x, j@y], 0)`, returned as `[i, j@y]`

    After: the same, constrained to `[i@x, j@y]`
    """
    function = op.parent.operation
    require(is_public(function) and op.block == body(function), "it does not end the program")
    meshes, arguments = read_meshes(rw.run.module), dict[Shape, list[Value]]()
    stated: dict[Value, Sharding] = {}
    for index, x in enumerate(op.block.arguments):
        if is_static_tensor(x):
            arguments.setdefault(shape(x), []).append(x)
            attribute = signature_sharding(function, "arg_attrs", index)
            if (
                attribute
                and (found := read_sharding(attribute, meshes)).axes
                and not found.unreduced
            ):
                stated[x] = found

    changes = []
    for index, result in enumerate(op.operands):
        alike = arguments.get(shape(result), []) if is_static_tensor(result) else []
        models = [x for x in alike if x in stated]
        maker = producer(result)
        if not models or maker is None or signature_sharding(function, "res_attrs", index):
            continue
        if is_float8(element_type(result)):  # cutting a block would change the bits of a NaN
            continue
        have = rw.sharding(result)
        if _is_placed(result) or rw.run.is_frozen(maker) or (have and have.unreduced):
            continue
        if any(_dims(stated.get(x) or rw.sharding(x)) == _dims(have) for x in alike):
            continue
        models.sort(key=lambda x: element_type(x) != element_type(result))
        finer = (s for s in map(stated.__getitem__, models) if _is_finer(s, have, shape(result)))
        if (sharding := next(finer, None)) is not None:
            changes.append((index, maker, sharding))
    require(bool(changes), "no result would be replicated where an argument of its shape is not")
    for index, maker, sharding in changes:
        rw.location = maker.location
        op.operands[index] = rw.constrain(op.operands[index], sharding)
    rw.modified(op)
    rw.run.changed()


def _dims(sharding: Sharding | None) -> object:
    return sharding.dims if sharding and sharding.axes else None


def _is_finer(sharding: Sharding, have: Sharding | None, whole: Shape) -> bool:
    """Whether each device can cut its block from what it would hold, and JAX can name that."""
    is_whole = have is None or not have.axes
    return sharding.is_nameable(whole) and (
        is_whole or bool(have and have.mesh == sharding.mesh and have.covers(sharding))
    )


def _is_placed(result: Value) -> bool:
    """Whether it is made, element by element, from an array whose sharding the user has stated."""
    pending, seen = [result], {result}
    while pending:
        value = pending.pop()
        if (stated := stated_sharding(value)) is not None and all(closed_dims(stated)):
            return True
        if (op := producer(value, *ELEMENTWISE)) is not None:
            new = [x for x in op.operands if x not in seen and shape(x) == shape(result)]
            seen.update(new)
            pending += new
    return False

"""Vectors that are read or written in the order that a sort gives."""

from collections.abc import Iterator

from shardwright.analysis.constants import uniform_number
from shardwright.errors import require
from shardwright.ir.indexed_access import GATHER, SCATTER, indexed_access
from shardwright.ir.mlir import Op, Value, ir
from shardwright.ir.ops import body, comparison, producer, terminator, use_sites
from shardwright.ir.types import element_bytes, element_type, rank, shape, tensor
from shardwright.passes.summaries.column_sort import ColumnSort
from shardwright.passes.summaries.joint_reads import JointReads
from shardwright.passes.summaries.sharded_sort import POSITION_BYTES, ShardedSort, counts_along
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.spmd.monoid import monoid_of

_SORT = "stablehlo.sort"


@pattern("sort_along", _SORT, group="sw-whole-axis", benefit=4)
def sort_along(op: Op, rw: Rewriter) -> None:
    """Sort sharded vectors along with the keys whose order indexes them.

    The gradient of a sort is the way back, which is a sort by that order.

    Before: `x[argsort(keys)]` or `y.at[argsort(keys)].add(x)`, which gathers `x`

    After: `sort_key_val(keys, x)[1]` or `y + sort_key_val(argsort(keys), x)[1]`
    """
    require(rank(op.operands[0]) == 1, "it sorts no vector")
    pairs = zip(op.operands, op.results, strict=True)
    orders = [result for x, result in pairs if counts_along(x, 0)]
    found = {
        user: order for order in orders for user in _indexed_by(order) if not rw.run.is_frozen(user)
    }
    require(bool(found), "its order indexes no vector")
    sort = ShardedSort(op, rw)
    paying = (group for group in _groups(list(found)) if _pays(sort, group))
    group = require(next(paying, None), "a gather of so few blocks moves no more")
    if group[0].name == GATHER:
        early = JointReads(group).made_earlier(rw, [user.operands[0] for user in group])
        made = _read(rw, op, [early[user.operands[0]] for user in group])
    else:
        rw.move_before(group[0])
        made = [_write(rw, found[group[0]], group[0])]
    for user, value in zip(group, made, strict=True):
        rw.replace_uses(user.result, value)
    rw.modified(op)
    rw.erase_if_dead(group)


def _groups(users: list[Op]) -> Iterator[list[Op]]:
    """Those that can share a sort: the gathers of a block that need nothing from each other."""
    while users:
        group = users[:1]
        if group[0].name == GATHER:
            reads = [user for user in users if user.name == GATHER and user.block == group[0].block]
            joint = JointReads(reads)
            group = [read for read in reads if joint.can_precede([read.operands[0]])]
        yield group
        users = [user for user in users if user not in group]


def _pays(sort: ShardedSort, group: list[Op]) -> bool:
    size = sum(element_bytes(element_type(user.result)) for user in group)
    keys = sort.element_bytes if group[0].name == GATHER else POSITION_BYTES
    return ColumnSort(sort).sent * (keys + size + POSITION_BYTES) < sort.extent * size


def _indexed_by(order: Value) -> Iterator[Op]:
    """The gathers and scatters of single elements of a vector, at all of `order`."""
    for user, index in use_sites(order):
        if user.name in (GATHER, SCATTER):
            access, extent = indexed_access(user), shape(order)[:1]
            is_whole = shape(access.operand) == access.data_shape == extent
            is_plain = index == len(user.results) == 1 and not access.window_dims
            if is_whole and is_plain and access.indexed_dims == (0,) and _is_simple(user):
                yield user
        elif user.name in ("stablehlo.broadcast_in_dim", "stablehlo.reshape"):
            if shape(user.result) == (shape(order)[0], 1):
                yield from _indexed_by(user.result)
        elif user.name == "stablehlo.select" and index == 2 and _is_negative(user, order):
            yield from _indexed_by(user.result)


def _is_negative(select: Op, order: Value) -> bool:
    """Whether it is the test with which JAX counts negative indices from the end."""
    test = producer(select.operands[0], "stablehlo.compare")
    if test is None or comparison(test) != "LT" or test.operands[0] != order:
        return False
    return bool(uniform_number(test.operands[1]) == 0)


def _is_simple(op: Op) -> bool:
    if op.name == GATHER:
        return True
    overwrites = terminator(body(op)).operands[0] == body(op).arguments[1]
    return op.operands[2].type == op.result.type and (overwrites or bool(monoid_of(body(op))))


def _read(rw: Rewriter, sort: Op, vectors: list[Value]) -> list[Value]:
    made = _new_sort(rw, [*sort.operands, *vectors])
    with rw.inside(body(made)):
        keys = list(body(made).arguments)[: 2 * len(sort.operands)]
        rw.create("stablehlo.return", rw.inline(body(sort), keys), [])
    return list(made.results)[len(sort.operands) :]


def _write(rw: Rewriter, order: Value, scatter: Op) -> Value:
    made = _new_sort(rw, [order, scatter.operands[2]])
    with rw.inside(body(made)):
        rw.create("stablehlo.return", [rw.compare("LT", *list(body(made).arguments)[:2])], [])
    monoid, updates = monoid_of(body(scatter)), made.results[1]
    return monoid.combine(rw, scatter.operands[0], updates) if monoid else updates


def _new_sort(rw: Rewriter, operands: list[Value]) -> Op:
    stable = {"is_stable": ir.BoolAttr.get(True)}
    op = rw.create(_SORT, operands, [x.type for x in operands], stable, regions=1)
    rw.add_block(op, [tensor((), element_type(x)) for x in operands for _ in range(2)])
    return op

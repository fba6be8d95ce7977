"""Operations with several results, each of which shifts the same array by one more."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

from shardwright.errors import Decline, require
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import ints_attr, is_used, users
from shardwright.ir.sharding import annotated_sharding
from shardwright.ir.types import rank, shape
from shardwright.passes.enzyme.editing import (
    contents,
    dominates,
    earliest,
    reference,
    replace_results,
    state_shardings,
)
from shardwright.passes.enzyme.operations import (
    MultiPad,
    MultiRotate,
    MultiSlice,
    Operation,
    Rotate,
)
from shardwright.passes.enzyme.reading import read
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter

# A multi_pad has a result for every way to share out its amount, used or not.
_WIDEST_MULTI_PAD = 256


def _siblings(op: Op) -> list[Op]:
    """The operations of the same kind and block on the same first operand, `op` among them."""
    x = op.operands[0]
    alike = (user for user in users(x) if user.name == op.name and user.block == op.block)
    return [user for user in dict.fromkeys(alike) if user.operands[0] == x]


def _run_around(start: int, present: Collection[int]) -> range:
    """The longest range of integers around `start` whose other members are all present."""
    low = high = start
    while low - 1 in present:
        low -= 1
    while high + 1 in present:
        high += 1
    return range(low, high + 1)


def _state_for_all(results: Sequence[Value], heirs: Mapping[Value, int]) -> None:
    """Shard each result like the value that it replaces, and the others like any of those."""
    stated = {i: s for old, i in heirs.items() if (s := annotated_sharding(old)) is not None}
    if stated:
        usual = stated[min(stated)]
        state_shardings(results[0].owner, [stated.get(i, usual) for i in range(len(results))])


def _merge(rw: Rewriter, family: Operation, members: Mapping[Op, int]) -> None:
    """Replace each member by the result of `family` with its index."""
    first = earliest(list(members))
    rw.move_before(first)
    results = family.build_all(rw, *first.operands)
    _state_for_all(results, {member.result: index for member, index in members.items()})
    for member, index in members.items():
        rw.replace_uses(member.result, results[index])
    for member in members:
        rw.erase(member)


@pattern("recognize_multirotate", Rotate.name)
def recognize_multirotate(op: Op, rw: Rewriter) -> None:
    """Merge the rotations of one array by consecutive amounts next to zero.

    Before: `rotate(x, 1), rotate(x, n-1)`

    After: the first and last results of `multi_rotate(x, 1, 1)`
    """
    dim = read(op, Rotate).dimension
    extent = max(shape(op.result)[dim], 1)
    shifts = {}
    for sibling in _siblings(op):
        rotation = read(sibling, Rotate)
        if rotation.dimension == dim:
            left = rotation.amount % extent
            shifts[sibling] = left if left <= extent // 2 else left - extent
    run = _run_around(0, set(shifts.values()))
    require(len(run) > 2 and shifts[op] in run, "no consecutive rotations lead from zero to it")
    members = {sibling: run[-1] - shift for sibling, shift in shifts.items() if shift in run}
    _merge(rw, MultiRotate(dim, run[-1], -run[0]), members)


def _as_family(op: Op, dim: int) -> MultiSlice:
    bounds = (ints_attr(op, name) for name in ("start_indices", "limit_indices", "strides"))
    return MultiSlice(dim, 0, *bounds)


@pattern("recognize_multislice", "stablehlo.slice")
def recognize_multislice(op: Op, rw: Rewriter) -> None:
    """Merge the slices of one array that lie one element apart along one dimension.

    Before: `x[0:4], x[1:5], x[2:6]`

    After: `multi_slice(x, [0:4], 2)`
    """
    slices = {sibling: _as_family(sibling, 0) for sibling in _siblings(op)}
    for dim in range(rank(op.result)):
        own, distances = _as_family(op, dim), {}
        for sibling, other in slices.items():
            distance = other.start_indices[dim] - own.start_indices[dim]
            if dataclasses.replace(own.moved(distance), dimension=0) == other:
                distances[sibling] = distance
        run = _run_around(0, set(distances.values()))
        if len(run) > 1:
            family = dataclasses.replace(own.moved(run.start), amount=len(run) - 1)
            _merge(rw, family, {s: d - run.start for s, d in distances.items() if d in run})
            return
    raise Decline("no other slice of its operand lies one element away")


def _as_multi_pad(op: Op) -> tuple[MultiPad, int] | None:
    """The `multi_pad` of which a pad is a result, and which result."""
    low, high = ints_attr(op, "edge_padding_low"), ints_attr(op, "edge_padding_high")
    padded = [dim for dim in range(len(low)) if low[dim] or high[dim]]
    if len(padded) != 1 or min(*low, *high) < 0 or any(ints_attr(op, "interior_padding")):
        return None
    return MultiPad(padded[0], sum(low) + sum(high)), sum(high)


def _recognize_multipad(op: Op, rw: Rewriter) -> None:
    """Merge the pads of one array that share out one amount differently between its ends.

    Before: `pad(x, fill, 1, 0), pad(x, fill, 0, 1)`

    After: `multi_pad(x, fill, 1)`
    """
    family, _ = require(_as_multi_pad(op), "it does not just grow the ends of one dimension")
    require(family.amount <= _WIDEST_MULTI_PAD, "a multi_pad this wide has too many results")
    members = {}
    for sibling in _siblings(op):
        found = _as_multi_pad(sibling)
        if (
            found
            and found[0] == family
            and contents(sibling.operands[1]) == contents(op.operands[1])
        ):
            members[sibling] = found[1]
    require(len(set(members.values())) > 1, "no other pad shares out the same amount")
    _merge(rw, family, members)


for _name in ("recognize_multipad", "recognize_multi_pad"):
    pattern(_name, "stablehlo.pad")(_recognize_multipad)


@pattern("use_multirotate_neutral_result", MultiRotate.name)
def use_multirotate_neutral_result(op: Op, rw: Rewriter) -> None:
    """Let later operations read the unrotated result, so that the operand dies earlier.

    Before: `a, b, c = multi_rotate(x, 1, 1); negate(x)`

    After: `a, b, c = multi_rotate(x, 1, 1); negate(b)`
    """
    x, neutral = op.operands[0], op.results[read(op, MultiRotate).left_amount]
    later = [user for user in dict.fromkeys(users(x)) if dominates(op, user)]
    require(bool(later), "no later operation uses its operand")
    for user in later:
        for index, operand in enumerate(user.operands):
            if operand == x:
                user.operands[index] = neutral
        rw.modified(user)


def _narrowed(family: Operation, first: int, last: int) -> tuple[Operation, int]:
    """The smallest family with results `first` to `last`, and how many it drops in front."""
    if isinstance(family, MultiRotate):  # the unrotated result always stays
        left, right = max(family.left_amount - first, 0), max(last - family.left_amount, 0)
        return MultiRotate(family.dimension, left, right), family.left_amount - left
    assert isinstance(family, MultiSlice)
    return dataclasses.replace(family.moved(first), amount=last - first), first


def _define_reduce(word: str, kind: type[Operation], before: str, after: str) -> None:
    summary = f"Drop the unused results at the ends of `{kind.name}`."

    @pattern(f"reduce_unused_{word}", kind.name, doc=reference(summary, before, after))
    def reduce_unused(op: Op, rw: Rewriter) -> None:
        family = read(op, kind)
        used = [index for index, result in enumerate(op.results) if is_used(result)]
        values: dict[int, Value] = {}
        if len(used) == 1:
            values[used[0]] = family.expand(rw, list(op.operands), used[0])
        elif used:
            narrow, dropped = _narrowed(family, used[0], used[-1])
            require(narrow != family, "it needs both its first and its last result")
            results = narrow.build_all(rw, *op.operands)
            _state_for_all(results, {op.results[index]: index - dropped for index in used})
            values = dict(enumerate(results, dropped))
        replace_results(rw, op, [values.get(index) for index in range(len(op.results))])


_define_reduce(
    "multirotate",
    MultiRotate,
    "`_, a, b, c, _ = multi_rotate(x, 2, 2)`",
    "`a, b, c = multi_rotate(x, 1, 1)`",
)
_define_reduce(
    "multislice",
    MultiSlice,
    "`_, a, b = multi_slice(x, [0:4], 2)`",
    "`a, b = multi_slice(x, [1:5], 1)`",
)

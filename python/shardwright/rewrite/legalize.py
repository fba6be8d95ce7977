"""What `sw-if-profitable` does before and after its passes, for the sake of XLA and JAX."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from shardwright.ir.builder import Builder, i64_array
from shardwright.ir.entry import is_public, state_argument_sharding, state_result_sharding
from shardwright.ir.manual import takes_every_axis
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import (
    body,
    functions,
    ints_attr,
    operations,
    pad_widths,
    producer,
    terminator,
    use_sites,
    walk,
)
from shardwright.ir.sharding import (
    Mesh,
    Sharding,
    read_meshes,
    replicated,
    shard_count,
    sharding_attr,
    signature_sharding,
)
from shardwright.ir.types import rank, shape
from shardwright.rewrite.all_to_all_parts import share_kernels_of_parts
from shardwright.rewrite.driver import apply_patterns
from shardwright.rewrite.float8_updates import unchain_float8_updates
from shardwright.rewrite.gpu_scans import restore_scans
from shardwright.rewrite.lone_batches import drop_lone_batches
from shardwright.rewrite.registry import registry
from shardwright.rewrite.rewriter import is_dead
from shardwright.rewrite.run import Run
from shardwright.rewrite.shielding import may_be_resharded_by_fold, shield_from_folds
from shardwright.xla.known_bugs import CLAMP_UPDATES, SHIELD_BRANCHES
from shardwright.xla.miscut_dims import split_dims
from shardwright.xla.sound_shardings import may_be_unsound, sound_shardings
from shardwright.xla.stand_ins import is_custom_partitioning


def erase_dead_operations(run: Run) -> None:
    """Shardy gives them no sharding, so a pass would take their values to be replicated."""
    erased = False
    for function in functions(run.module).values():
        for op in reversed(walk(function)[1:]):
            if is_dead(op) and op.name != "stablehlo.custom_call":  # those are kept as they are
                op.erase()
                erased = True
    if erased:
        run.changed()


def left_to_xla(run: Run) -> Iterator[Op]:
    return _outside_manual_regions(run.module.operation, list(read_meshes(run.module).values()))


def legalize_for_xla(run: Run) -> None:
    """Steer the rewritten program around what XLA or JAX would reject."""
    apply_patterns(run, [registry().patterns[CLAMP_UPDATES]])
    left = list(left_to_xla(run))
    _drop_needless_strides(run, left)
    _pin_sound_shardings(run, left)
    _pin_trimming_slices(run, left)
    _pin_partitioned_calls(run, left)
    _keep_rank_while_splitting(run, left)
    if shield_from_folds(left, run.module):
        run.changed()
    apply_patterns(run, [registry().patterns[SHIELD_BRANCHES]])  # a branch may now end in a pin
    _round_signatures(run)
    if run.platform == "cpu":
        drop_lone_batches(run)
        share_kernels_of_parts(run)
        unchain_float8_updates(run)
    else:
        restore_scans(run)


def _round_signatures(run: Run) -> None:
    """Keep the shardings of arguments and results to whole axes, the only kind that JAX can name.

    One without a sharding would take that of a constraint on it, or of its maker, as final.
    Shardy rounds a result that is left open, but XLA forgets that an argument was.
    """

    def unnameable(function: Op, side: str, values: Iterable[Value]) -> dict[int, Sharding]:
        return {
            index: sharding
            for index, x in enumerate(values)
            if signature_sharding(function, side, index) is None
            if (sharding := run.shardings()[x]) and not sharding.is_nameable(shape(x))
        }

    for function in functions(run.module).values():
        if len(function.regions[0].blocks) != 1 or not is_public(function):
            continue
        block = body(function)
        results = terminator(block).operands
        for index, sharding in unnameable(function, "arg_attrs", block.arguments).items():
            state_argument_sharding(block.arguments[index], _on_whole_axes(sharding))
            run.changed()
        for index, sharding in unnameable(function, "res_attrs", results).items():
            anything = replicated(sharding.mesh, len(sharding.dims))
            state_result_sharding(function, index, sharding_attr(anything, closed=False))
            run.changed()


def _drop_needless_strides(run: Run, ops: Sequence[Op]) -> None:
    """`x[3:4:3]` becomes `x[3:4]`. XLA fails to partition a stride that is never taken."""
    for op in (op for op in ops if op.name == "stablehlo.slice"):
        strides, extents = ints_attr(op, "strides"), shape(op.result)
        needed = tuple(1 if n == 1 else step for n, step in zip(extents, strides, strict=True))
        if needed != strides:
            parts = zip(ints_attr(op, "start_indices"), extents, needed, strict=True)
            limits = [start + max((n - 1) * step + 1, 0) for start, n, step in parts]
            op.attributes["limit_indices"] = i64_array(limits)
            op.attributes["strides"] = i64_array(needed)
            run.changed()


def _pin_sound_shardings(run: Run, ops: Sequence[Op]) -> None:
    """Have each operation work in shardings that XLA gets right, and reshard around it."""
    meshes, pins = list(read_meshes(run.module).values()), []
    for op in (op for op in ops if may_be_unsound(op, meshes)):
        values = [*op.operands, *op.results]
        found = [run.shardings()[x] for x in values]
        if (some := next(filter(None, found), None)) and not any(s and s.unreduced for s in found):
            pairs = zip(found, values, strict=True)
            given = [each or replicated(some.mesh, rank(x)) for each, x in pairs]
            sound = sound_shardings(op, given)
            if sound != given or any(may_be_resharded_by_fold(run, x) for x in op.results):
                pins.append((op, list(zip(given, sound, strict=True))))
    for op, changes in pins:
        for index, (made, read) in enumerate(changes[: len(op.operands)]):
            if rank(op.operands[index]):
                _pin_operand(run, op, index, made, read)
        for result, (read, made) in zip(op.results, changes[len(op.operands) :], strict=True):
            _pin(run, result, made, read)


def _keep_rank_while_splitting(run: Run, ops: Sequence[Op]) -> None:
    """`[1, 10, 5] -> [2, 25]` goes through `[2, 25, 1]`, if five devices are to share the 2."""
    uneven = []
    for op in ops:
        dims = split_dims(op)
        after = run.shardings()[op.result] if dims else None
        if after and any(shape(op.result)[dim] % shard_count(after.dims[dim]) for dim in dims):
            uneven.append((op, after))
    builder = Builder()
    for op, after in uneven:
        builder.move_before(op)
        extra = rank(op.operands[0]) - rank(op.result)
        split = builder.reshape(op.operands[0], shape(op.result) + (1,) * extra)
        op.operands[0] = builder.constrain(split, after.with_dims(after.dims + ((),) * extra))
        run.changed()


def _pin_partitioned_calls(run: Run, ops: Sequence[Op]) -> None:
    """Keep parts of mesh axes from a `custom_partitioning` call, since JAX cannot name them."""
    pins = []
    for op in filter(is_custom_partitioning, ops):
        found = [run.shardings()[x] for x in (*op.operands, *op.results)]
        if any(each and _on_whole_axes(each) != each for each in found):
            pins.append((op, found))
    builder = Builder()
    for op, found in pins:
        builder.move_before(op)
        for index, (x, sharding) in enumerate(zip(list(op.operands), found, strict=False)):
            if sharding is not None:
                op.operands[index] = builder.constrain(x, _on_whole_axes(sharding))
        for result, sharding in zip(op.results, found[len(op.operands) :], strict=True):
            if sharding is not None:
                _pin(run, result, _on_whole_axes(sharding), sharding)
        run.changed()


def _on_whole_axes(sharding: Sharding) -> Sharding:
    return sharding.with_dims(
        tuple(itertools.takewhile(lambda axis: axis.pre_size is None, axes))
        for axes in sharding.dims
    )


def _pin_trimming_slices(run: Run, ops: Sequence[Op]) -> None:
    """Split each slice that only trims the end of the last blocks from the reshard of its result.

    On each device such a slice is its operand, and XLA's cache of reshards confuses the two.
    """
    meshes = list(read_meshes(run.module).values())
    devices = max((mesh.size for mesh in meshes), default=1)
    candidates = [op for op in ops if _may_only_trim(op, devices)]
    pins = []
    for op in candidates:
        x, shardings = op.operands[0], run.shardings()
        if (before := shardings[x]) is not None and not before.unreduced:
            after = shardings[op.result] or replicated(before.mesh, rank(x))
            is_same_block = before.local_shape(shape(x)) == before.local_shape(shape(op.result))
            # A pin would hide a roll's slices from XLA, but it hides nothing behind a pad.
            may_reshard = after.dims != before.dims or op.name == "stablehlo.pad"
            if is_same_block and may_reshard:
                pins.append((op, before, after))
    for op, before, after in pins:
        _pin(run, op.result, before, after)


def _pin(run: Run, result: Value, made: Sharding, read: Sharding) -> None:
    """State how a result is made, and apart from that how it is read."""
    builder, uses, op = Builder(), list(use_sites(result)), producer(result)
    assert op is not None
    if "sdy.sharding" in op.attributes:
        del op.attributes["sdy.sharding"]
    builder.move_after(op)
    pinned = builder.constrain(builder.constrain(result, made), read)
    for user, index in uses:
        user.operands[index] = pinned
    run.changed()


def _pin_operand(run: Run, op: Op, index: int, made: Sharding, read: Sharding) -> None:
    builder = Builder()
    builder.move_before(op)
    op.operands[index] = builder.constrain(builder.constrain(op.operands[index], made), read)
    run.changed()


def _outside_manual_regions(root: Op, meshes: Sequence[Mesh]) -> Iterator[Op]:
    """A region that leaves some axis to XLA does not count."""
    for block in (block for region in root.regions for block in region.blocks):
        for op in operations(block):
            yield op
            if op.name != "sdy.manual_computation" or not takes_every_axis(op, meshes):
                yield from _outside_manual_regions(op, meshes)


def _may_only_trim(op: Op, devices: int) -> bool:
    """Whether it takes less than one element for each device from the ends of a shared array."""
    if not _keeps_the_start(op):
        return False
    x = op.operands[0]
    trimmed = [whole - part for whole, part in zip(shape(x), shape(op.result), strict=True)]
    is_shared = len(list(itertools.islice(x.uses, 2))) == 2
    return is_shared and 0 < max(trimmed, default=0) < devices


def _keeps_the_start(op: Op) -> bool:
    """Whether it is a leading part of its operand. The gradient of a pad spells that as a pad."""
    if op.name == "stablehlo.pad":
        return all(high <= low == interior == 0 for low, high, interior in pad_widths(op))
    is_dense = op.name == "stablehlo.slice" and set(ints_attr(op, "strides")) == {1}
    return is_dense and not any(ints_attr(op, "start_indices"))

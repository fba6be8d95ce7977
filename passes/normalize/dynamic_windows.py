"""Dynamic slices and updates with some starts that are known."""

from shardwright.errors import Decline, require
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import literal, producer
from shardwright.ir.strided_boxes import take
from shardwright.ir.types import shape
from shardwright.ops.run_time_window import window_starts
from shardwright.passes.normalize.access import widened
from shardwright.rewrite.known_integers import static_starts
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter

_SLICE, _UPDATE = "stablehlo.dynamic_slice", "stablehlo.dynamic_update_slice"


@pattern("dynamic_slice_to_static", _SLICE, group="sw-normalize", benefit=3)
def dynamic_slice_to_static(op: Op, rw: Rewriter) -> None:
    """Turn a dynamic slice whose starts are all known into a slice.

    Before: `dynamic_slice(x, [2], [4])`

    After: `x[2:6]`
    """
    starts = [require(start, "a start is not known") for start in static_starts(op, rw)]
    window = [range(s, s + size) for s, size in zip(starts, shape(op.result), strict=True)]
    rw.replace(op, take(rw, op.operands[0], window))


@pattern("dynamic_slice_split", _SLICE, group="sw-normalize", benefit=2)
def dynamic_slice_split(op: Op, rw: Rewriter) -> None:
    """Split a dynamic slice into its run-time and its static dimensions.

    Static cuts that keep most of a dimension come last, so that the dynamic slice stays aligned
    with the shards. Narrow ones come first, so that it reads little.

    Before: `dynamic_slice(x, [2, t], [n - 4, 1])`

    After: `dynamic_slice(x, [0, t], [n, 1])[2:-2]`
    """
    x, sizes, known = op.operands[0], shape(op.result), static_starts(op, rw)
    require(None in known, "no start is run-time")
    before, after = list(map(range, shape(x))), list(map(range, sizes))
    middle = list(sizes)
    cut = [(d, s) for d, s in enumerate(known) if s is not None and sizes[d] < shape(x)[d]]
    require(bool(cut), "it cuts no dimension at a known start")
    for dim, start in cut:
        if _is_broad(sizes[dim], shape(x)[dim]):
            after[dim], middle[dim] = range(start, start + sizes[dim]), shape(x)[dim]
        else:
            before[dim] = range(start, start + sizes[dim])
    starts = _mixed(op, rw, [None if start is None else 0 for start in known])
    rw.replace(op, take(rw, rw.dynamic_slice(take(rw, x, before), starts, middle), after))


@pattern("dynamic_update_split", _UPDATE, group="sw-normalize", benefit=2)
def dynamic_update_split(op: Op, rw: Rewriter) -> None:
    """Split an update into its run-time and its static dimensions.

    A narrow window is not split off, since that would copy much more than it writes.

    Before: `dynamic_update_slice(x, y, [2, t])`

    After: `dynamic_update_slice(x, dynamic_update_slice(x[:, t:t+1], y, [2, 0]), [0, t])`
    """
    x, y, known = op.operands[0], op.operands[1], static_starts(op, rw)
    require(None in known, "no start is run-time")
    outer, inner, sizes = list(known), [0] * len(known), list(shape(y))
    for dim, (start, extent) in enumerate(zip(known, shape(x), strict=True)):
        if start is not None and _is_broad(sizes[dim], extent):
            outer[dim], inner[dim], sizes[dim] = 0, start, extent
    require(tuple(sizes) != shape(y), "it has no broad window at a known start")
    starts = _mixed(op, rw, outer)
    rw.replace(op, rw.update(x, rw.update(rw.dynamic_slice(x, starts, sizes), y, inner), starts))


@pattern("clamp_known_starts", (_SLICE, _UPDATE), group="sw-normalize")
def clamp_known_starts(op: Op, rw: Rewriter) -> None:
    """Spell each known start of a dynamic slice or update as a constant that is in bounds.

    Before: `dynamic_update_slice(x, y, [i, 3 - 5])`

    After: `dynamic_update_slice(x, y, [i, 0])`
    """
    known = static_starts(op, rw)
    for start, number in zip(window_starts(op), known, strict=True):
        if number is not None and not (
            producer(start, "stablehlo.constant") and literal(start) == number
        ):
            x, starts = op.operands[0], _mixed(op, rw, known)
            if op.name == _SLICE:
                return rw.replace(op, rw.dynamic_slice(x, starts, shape(op.result)))
            return rw.replace(op, rw.update(x, op.operands[1], starts))
    raise Decline("every known start is a constant in bounds")


def _is_broad(size: int, extent: int) -> bool:
    return 2 * size >= extent


def _mixed(op: Op, rw: Rewriter, numbers: list[int | None]) -> list[Value | int]:
    """The starts of `op`, with those in `numbers` instead where there is one."""
    pairs = zip(window_starts(op), numbers, strict=True)
    return [widened(rw, start) if number is None else number for start, number in pairs]

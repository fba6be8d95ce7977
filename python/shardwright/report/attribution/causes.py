"""Saying in one line why a collective is there."""

from collections.abc import Callable

from shardwright.report.attribution.blame import Culprit, moved_sizes
from shardwright.report.attribution.flow import Slot
from shardwright.report.attribution.labels import Label
from shardwright.report.attribution.sites import Site
from shardwright.xla.collective_stats import start_of
from shardwright.xla.hlo import Instruction

AxesOf = Callable[[Instruction], tuple[str, ...]]

_MOVES = {
    "concatenate": "a concatenation of",
    "dynamic_slice": "a run-time slice of",
    "dynamic_update_slice": "a slice update of",
    "gather": "an indexed read of",
    "pad": "padding of",
    "reshape": "a reshape of",
    "rev": "a reversal of",
    "reverse": "a reversal of",
    "roll": "a roll of",
    "scatter": "an indexed update of",
    "slice": "a slice of",
    "split": "a split of",
    "squeeze": "a slice of",
    "stack": "stacking of",
    "transpose": "a transpose of",
}
_COMPUTATIONS = {
    "add": "an addition of",
    "add_any": "an addition of",
    "conv_general_dilated": "a convolution of",
    "convolution": "a convolution of",
    "custom_call": "a custom call on",
    "div": "a division of",
    "dot_general": "a matrix product of",
    "fft": "an FFT of",
    "mul": "a multiplication of",
    "reduce": "a reduction of",
    "reduce_max": "a maximum of",
    "reduce_min": "a minimum of",
    "reduce_sum": "a sum of",
    "reduce_window": "a running or windowed reduction of",
    "reshard": "resharding of",
    "shard_map": "a shard_map over",
    "sharding_constraint": "a sharding constraint on",
    "sort": "a sort of",
    "sub": "a subtraction of",
    "while": "a loop over",
}


def operation_in_words(label: Label, site: Site | None, subject: str | None = None) -> str:
    """Such as "a slice of f32[8@x,4]"."""
    family = _family(label.primitive)
    words = _MOVES.get(family) or _COMPUTATIONS.get(family) or f"{family} of"
    if not family or family.startswith("jit("):  # XLA kept only the function's name
        words = "an operation on"
    if label.is_callback:
        words = "a callback on"
    if site and site.updates_a_slice:
        words = _MOVES["dynamic_update_slice"]
    subject = site.subject.text if site and site.subject else subject
    phrase = f"{words} {subject}" if subject else words.rpartition(" ")[0]
    is_loop_step = label.in_loop and family == "dynamic_slice"
    return phrase + " in a loop" * is_loop_step + " in the gradient" * label.in_gradient


def cause(kind: str, culprit: Culprit, site: Site | None, axes_of: AxesOf, whole: bool) -> str:
    """`whole` says whether the culprit's gathers span all devices."""
    label = culprit.label
    family = _family(label.primitive)
    if culprit.is_result:
        verb = "gathered" if culprit.gathers else "resharded"
        return f"a result is {verb} to match its output sharding"
    if label.is_collective:
        where = "the gradient" if label.in_gradient else "the program"
        return f"{where} calls {family.removesuffix('_invariant')}"
    if culprit.gathers:
        return _gather_cause(culprit, site, axes_of, whole)
    if culprit.is_vote:
        return "a loop needs all devices to agree on when to stop"
    if kind == "all-reduce" and label.is_callback:
        effect = "runs on one device, which sends its result to the others"
    elif is_partial_result(kind, culprit, site):
        effect = "combines each device's partial result"
    elif kind == "all-to-all":
        is_subject = site is None or len({x for x in site.operands if x.axis_names}) < 2
        effect = (
            f"reshards {'it' if is_subject else 'an array'}, to split it along another dimension"
        )
    else:
        effect = "needs elements that other devices hold"
    return f"{operation_in_words(label, site, 'an array')} {effect}"


def is_partial_result(kind: str, culprit: Culprit, site: Site | None) -> bool:
    """XLA also hands a few elements to all devices by an all-reduce, with zeros from the others."""
    if kind not in ("all-reduce", "reduce-scatter"):
        return False
    family = _family(culprit.label.primitive)
    if site and site.indexing and family == "scatter":
        return not site.indexing.is_across_shards
    # In `x - x[0]`, the subtraction has the label of a row that is far smaller than its block.
    is_thin = site and site.is_elementwise and culprit.bytes < site.results[0].local_size
    return family not in _MOVES and not is_thin


def _gather_cause(culprit: Culprit, site: Site | None, axes_of: AxesOf, whole: bool) -> str:
    before, after = moved_sizes(culprit.gathers)
    gathered = _gathered_type(culprit.gathers, axes_of)
    operation = operation_in_words(culprit.label, site, gathered)
    if site and site.subject:
        split = (t for t in (site.subject, *site.operands) if before == t.local_size < t.size)
        operand = next(split, None)
        if operand is None or operand != site.subject:
            return f"{operation} gathers {operand.text if operand else gathered}"
        whole = after >= operand.size
    axes = [axis for gather, _ in culprit.gathers for axis in axes_of(gather)]
    if whole:
        return f"{operation} gathers the whole array"
    return f"{operation} gathers it" + f" along {', '.join(sorted(set(axes)))}" * bool(axes)


def _gathered_type(gathers: tuple[Slot, ...], axes_of: AxesOf) -> str:
    """The type that the gathers assemble, with the axes that each dimension was split over."""
    last, index = gathers[-1]
    if index >= len(last.arrays):
        return "an array"
    array = last.arrays[index]
    dims = []
    for dim, extent in enumerate(array.dims):
        along = (g for g, _ in reversed(gathers) if start_of(g).number("dimensions") == dim)
        axes = list(dict.fromkeys(axis for gather in along for axis in axes_of(gather)))
        names = f"({','.join(axes)})" if len(axes) > 1 else "".join(axes)
        dims.append(f"{extent}@{names}" if axes else str(extent))
    return f"{array.element}[{','.join(dims)}]"


def _family(primitive: str) -> str:
    if primitive.startswith(("reduce_window", "cum")):
        return "reduce_window"
    return "scatter" if primitive.startswith("scatter") else primitive

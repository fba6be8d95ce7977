"""Recognising XLA's known bugs in the programs that it has compiled."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardwright.xla.hlo import Computation, Instruction, Program

NO_KERNEL = "Failed to translate module to LLVM IR"
"""XLA's complaint if twin names have different types."""
_SYMBOL = str.maketrans(".-", "__")
_SUMS = ("all-reduce", "reduce-scatter")
_MOVED_OPERANDS = {
    **dict.fromkeys(
        "all-gather bitcast bitcast-convert broadcast collective-permute convert copy "
        "dynamic-slice gather reshape reverse slice transpose".split(),
        slice(1),
    ),
    **dict.fromkeys(("all-to-all", "concatenate", "pad", "sort", "tuple", *_SUMS), slice(None)),
    **dict.fromkeys(("clamp", "complex", "imag", "maximum", "minimum", "real"), slice(None)),
    "dynamic-update-slice": slice(2),
    "scatter": slice(0, 3, 2),
    "select": slice(None),
}
"""For each operation that only moves or chooses data, the operands that make up its result."""
_EXACT_IN_INT8 = {*_MOVED_OPERANDS, "constant", "parameter", "reduce", "reduce-window"} - {
    "convert"
}


def has_transposed_fft(program: Program) -> bool:
    """XLA may give a Fourier transform a layout that it refuses, on CPUs, once it runs."""
    return any(
        not _is_row_major(array.type)
        for computation in program.computations
        for instruction in computation.instructions
        if instruction.opcode == "fft"
        for array in (instruction, *instruction.operands)
    )


def _is_row_major(type_: str) -> bool:
    layout = re.search(r"\]\{([\d,]+)", type_)
    order = list(map(int, layout[1].split(","))) if layout else []
    return order == sorted(order, reverse=True)


class _Origin(NamedTuple):
    """A place from which floats get to another by movement alone."""

    instruction: Instruction
    part: int | None = None
    """Which member of a tuple, or None for all."""


def results_losing_signs(program: Program) -> set[int]:
    """The results to which given floats move in a sum with zeros: -0.0 + 0.0 is 0.0.

    Given are the arguments, and the constants that show a -0.0.
    Index -1 stands for the operands whose sign decides other values, as in `1 / x`.
    """
    homes = {each: home for home in program.computations for each in home.instructions}
    if not any(_is_float_sum(_Origin(each)) for each in homes if each.opcode in _SUMS):
        return set()
    callers: dict[Computation, list[Instruction]] = {}
    for instruction in homes:
        for _, callee in instruction.callees:
            callers.setdefault(callee, []).append(instruction)

    def upstream(*starts: _Origin) -> set[_Origin]:
        found, pending = set(starts), list(starts)
        while pending:
            origin = pending.pop()
            sources = _sources(origin, callers.get(homes[origin.instruction], []))
            pending += (new := set(sources) - found)
            found |= new
        return found

    @functools.cache
    def adds_zeros_to_given_floats(origin: _Origin) -> bool:
        terms = {term.instruction for term in upstream(origin) if _holds_floats(term)}
        literals = [_literals(term) for term in terms]
        has_argument = not terms.isdisjoint(program.entry.parameters)
        is_given = has_argument or any("-0" in each for each in literals)
        return is_given and any(each and each <= {"0", "-0"} for each in literals)

    root = program.entry.root
    parts = range(len(root.arrays)) if root.type.startswith("(") else [None]
    ends = {part or 0: [_Origin(root, part)] for part in parts}
    ends[-1] = [_Origin(x) for each in homes for x in _signed_operands(each)]
    return {
        index
        for index, starts in ends.items()
        for origin in upstream(*starts)
        if _is_float_sum(origin) and adds_zeros_to_given_floats(origin)
    }


def _signed_operands(instruction: Instruction) -> Sequence[Instruction]:
    """A foreign kernel may read any sign, and `top_k` ranks 0.0 above -0.0.

    XLA may have made a sort of a `top_k`, and then names the order.
    """
    opcode, operands = instruction.opcode, instruction.operands
    if opcode in ("atan2", "custom-call", "divide", "power", "rsqrt"):
        return operands[opcode == "divide" :]
    orders = (callee.name for _, callee in instruction.callees)
    ranks = opcode == "topk" or any(name.startswith("compare-greater-than") for name in orders)
    return operands[:1] if ranks else ()


def _literals(instruction: Instruction) -> set[str]:
    is_constant = instruction.opcode == "constant"
    return set(re.findall(r"[-\w.]+", instruction.arguments)) if is_constant else set()


def _holds_floats(origin: _Origin) -> bool:
    arrays = origin.instruction.arrays
    chosen = arrays if origin.part is None else arrays[origin.part : origin.part + 1]
    return any(array.element[0] in "fbc" for array in chosen)


def _sources(origin: _Origin, callers: list[Instruction]) -> Iterator[_Origin]:
    instruction, part = origin
    opcode, operands, is_float = instruction.opcode, instruction.operands, _holds_floats(origin)
    if opcode == "get-tuple-element":
        yield _Origin(operands[0], instruction.number("index"))
    elif opcode == "parameter":
        for caller in callers:
            given = caller.operands[int(instruction.arguments) :][:1]
            if caller.opcode == "conditional":
                given = caller.operands[1:]
            elif caller.opcode == "while":
                given = [caller]
            yield from (_Origin(each, part) for each in given)
    elif opcode in ("fusion", "call", "conditional", "while"):
        roots = [callee.root for role, callee in instruction.callees if role != "condition"]
        for each in roots + operands * (opcode == "while"):
            yield _Origin(each, part)
    elif opcode == "opt-barrier":
        yield _Origin(operands[0], part)
    elif opcode in ("compare", "convert") and is_float != _holds_floats(_Origin(operands[0])):
        return  # both zeros count as the same number
    elif opcode in _MOVED_OPERANDS or _chooses(instruction) or not is_float:
        # Any integer may stem from a float's bits, as in `signbit` or the keys of a maximum.
        moved = operands[_MOVED_OPERANDS.get(opcode, slice(None))]
        yield from map(_Origin, moved if part is None else moved[part : part + 1])


def _steps(reduction: Instruction) -> set[str]:
    return {each.opcode for _, callee in reduction.callees for each in callee.instructions}


def _chooses(instruction: Instruction) -> bool:
    """Whether it is a reduction that gives one of its elements, as a maximum does."""
    is_reduction = instruction.opcode in ("reduce", "reduce-window")
    return is_reduction and _steps(instruction).isdisjoint(("add", "multiply"))


def _is_float_sum(origin: _Origin) -> bool:
    instruction = origin.instruction
    return instruction.opcode in _SUMS and _holds_floats(origin) and "add" in _steps(instruction)


def saturates_int8(program: Program) -> bool:
    """Whether one of YNNPACK's kernels, which are the custom fusions, computes 8-bit integers."""
    return any(
        step.type.startswith(("s8[", "u8[")) and step.opcode not in _EXACT_IN_INT8
        for computation in program.computations
        for instruction in computation.instructions
        if instruction.opcode == "fusion" and "kind=kCustom" in instruction.attributes
        for _, callee in instruction.callees
        for step in callee.instructions
    )


def has_twin_names(hlo: str) -> bool:
    """Whether two names in one fusion differ only in punctuation, which its symbols leave out.

    XLA names an instruction after its location, or else after its opcode. The audit compiles other
    locations, so only the real executable can show this.
    """
    fusions = (each.partition("\n}")[0] for each in hlo.split("\n%fused_computation")[1:])
    named = (re.findall(r"\n +(?:ROOT )?%(\S+) = ", each) for each in fusions)
    return any(len({name.translate(_SYMBOL) for name in names}) < len(names) for names in named)


def overwrites_what_it_reads(program: Program) -> bool:
    """Whether a fused update works in place on an array from which it also reads other positions.

    XLA keeps the two apart, unless a bitcast in the fusion hides that they are the same array.
    """
    return any(
        _updates_its_own_source(callee)
        for computation in program.computations
        for instruction in computation.instructions
        if instruction.opcode == "fusion"
        for _, callee in instruction.callees
    )


def _updates_its_own_source(fusion: Computation) -> bool:
    update = _behind_bitcasts(fusion.root)
    if update.opcode != "dynamic-update-slice" or update.operands[0].opcode != "bitcast":
        return False
    array = _behind_bitcasts(update.operands[0])
    reached = {update.operands[1]}
    for instruction in reversed(fusion.instructions):
        if instruction in reached and not _reads_what_it_replaces(instruction, update):
            reached.update(instruction.operands)
    return array.opcode == "parameter" and array in reached


def _reads_what_it_replaces(read: Instruction, update: Instruction) -> bool:
    """A bitcast may add or drop dimensions of size 1, and with them their starts."""
    fewer, more = sorted((read.operands[1:], update.operands[2:]), key=len)
    in_order = iter(more)
    return read.opcode == "dynamic-slice" and all(start in in_order for start in fewer)


def _behind_bitcasts(instruction: Instruction) -> Instruction:
    while instruction.opcode == "bitcast":
        instruction = instruction.operands[0]
    return instruction

"""What a compiled program spends: the one cost, read from optimised HLO."""

import functools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from shardwright.ir.origins import Origin, labelled_origin
from shardwright.ir.sharding import Mesh
from shardwright.ops.sort import sort_arithmetic
from shardwright.spmd.cost import Cost, LocalWork, Transfer, Work
from shardwright.xla.collective_stats import Exchange, count_repeats, find_exchanges
from shardwright.xla.hlo import Computation, Instruction, Program
from shardwright.xla.replica_groups import axes_crossed, device_groups

_CONTROL = frozenset(("call", "conditional", "while"))
_VIEWS = frozenset(("add-dependency", "bitcast", "get-tuple-element", "opt-barrier", "tuple"))
_FREE = _CONTROL | _VIEWS | {"after-all", "constant", "parameter", "partition-id", "replica-id"}
_MOVES = frozenset(
    "broadcast concatenate copy dynamic-slice dynamic-update-slice gather iota pad reshape "
    "reverse slice transpose".split()
)
_UNEVEN = frozenset(
    "convolution custom-call dot fft reduce reduce-window scatter select-and-scatter sort".split()
)
"""These do other than one operation for each element of their result."""
_WRITTEN_OPERAND = {"dynamic-update-slice": 1, "scatter": -1}
"""These work in place."""


class Profile:
    """Of one device. A loop of unknown length runs `unknown_trips` times."""

    def __init__(self, program: Program, meshes: Sequence[Mesh], unknown_trips: int) -> None:
        self.program = program
        fitting = [mesh for mesh in meshes if mesh.size == program.devices]
        self._repeats = count_repeats(program, unknown_trips)
        # With `self` in it, every instruction would be left for the garbage collector to find.
        self._axes = functools.cache(lambda groups: axes_crossed(groups, fitting))

    @functools.cached_property
    def cost(self) -> Cost:
        return Cost.of((work, repeats) for _, work, repeats in self._work)

    @functools.cached_property
    def reported(self) -> Cost:
        """The traffic as reports count it, with each loop of unknown length run once."""
        if all(each.known for each in self._repeats.values()):
            return self.cost
        exchanges = find_exchanges(self.program)
        return Cost.of((self._transfer(each), each.repeats.count) for each in exchanges)

    @functools.cached_property
    def code(self) -> int:
        """The number of instructions. Equal kernels for the parts of an all-to-all count once."""
        computations = self.program.computations
        exchanges = (i for c in computations for i in c.instructions if i.opcode == "all-to-all")
        cuts = (part for each in exchanges for part in each.operands if part.opcode == "fusion")
        kernels = {kernel for cut in cuts for _, kernel in cut.callees}
        distinct = {
            tuple((i.opcode, i.type, i.attributes) for i in k.instructions) for k in kernels
        }
        others = (each.instructions for each in computations if each not in kernels)
        return sum(map(len, (*distinct, *others)))

    @property
    def blocks(self) -> list[int]:
        """The bytes of each argument and result."""
        ends = (*self.program.entry.parameters, self.program.entry.root)
        return [array.bytes for end in ends for array in end.arrays]

    @functools.cached_property
    def memory(self) -> int:
        """The most bytes that are live at once, besides arguments, in the order of the text."""
        peaks: dict[Computation, int] = {}
        for computation in reversed(self._sequences):
            peaks[computation] = _peak(computation, peaks)
        return peaks[self.program.entry]

    def shares(self, owners: Mapping[Origin, int]) -> defaultdict[int | None, Cost]:
        """The cost, split by the owner of the operation that each instruction came from.

        XLA gives a reshard no name, or that of an argument. It belongs to whatever reads it.
        """
        found: dict[Instruction, int | None] = {}
        inherited: dict[Computation, int | None] = {}
        for computation in self._sequences:
            for each in computation.instructions:
                is_named = each.opcode != "parameter"
                found[each] = owners.get(labelled_origin(each.op_name)) if is_named else None
            for each in reversed(computation.instructions):
                for operand in each.operands:
                    if found[operand] is None:
                        found[operand] = found[each]
            for each in computation.instructions:
                if found[each] is None:
                    known = (found[x] for x in each.operands if found[x] is not None)
                    found[each] = next(known, inherited.get(computation))
                inherited.update((callee, found[each]) for _, callee in each.callees)
        costs: defaultdict[int | None, Cost] = defaultdict(Cost)
        for instruction, work, repeats in self._work:
            costs[found.get(instruction)].add(work, repeats)
        return costs

    @functools.cached_property
    def _sequences(self) -> list[Computation]:
        """The computations whose instructions are launched one by one, callers first."""
        reached = {self.program.entry}
        for computation in self.program.computations:
            if computation in reached:
                reached.update(
                    callee for each in computation.instructions for callee in _runs(each)
                )
        return [each for each in self.program.computations if each in reached]

    @functools.cached_property
    def _work(self) -> list[tuple[Instruction, Work, int]]:
        exchanges = find_exchanges(self.program, self._repeats)
        work: list[tuple[Instruction, Work, int]] = [
            (each.done, self._transfer(each), each.repeats.count) for each in exchanges
        ]
        homes = {each: home for home in self._sequences for each in home.instructions}
        remote = {end for each in exchanges for end in (each.start, each.done)}
        local = {
            each: _local_work(each)
            for computation in self._sequences
            for each in computation.instructions
            if not _is_free(each) and each not in remote
        }
        busy = self._busiest_path(local)
        return work + [
            (each, piece, self._repeats[homes[each]].count)
            for each, piece in local.items()
            if homes[each] in busy
        ]

    def _busiest_path(self, local: Mapping[Instruction, LocalWork]) -> set[Computation]:
        """The computations that run on a device that takes the heaviest branch of each choice."""
        weights: Counter[Computation] = Counter()
        taken: defaultdict[Computation, list[Computation]] = defaultdict(list)
        for computation in reversed(self._sequences):
            for each in computation.instructions:
                if each in local:
                    weights[computation] += sum(local[each]) * self._repeats[computation].count
                elif callees := _runs(each):
                    if each.opcode == "conditional":
                        callees = [max(callees, key=weights.__getitem__)]
                    taken[computation] += callees
                    weights[computation] += sum(weights[callee] for callee in callees)
        busy = {self.program.entry}
        for computation in self._sequences:
            busy.update(taken[computation] if computation in busy else ())
        return busy

    def _transfer(self, exchange: Exchange) -> Transfer:
        axes = self._axes(device_groups(exchange, self.program.devices))
        return Transfer(exchange.kind, tuple(sorted(axes)), exchange.bytes)


def _is_free(instruction: Instruction) -> bool:
    """An asynchronous operation is counted where it is done."""
    is_pending = instruction.opcode.endswith(("-start", "-update"))
    return instruction.opcode in _FREE or is_pending


def _runs(instruction: Instruction) -> list[Computation]:
    return [callee for _, callee in instruction.callees] if instruction.opcode in _CONTROL else []


def _local_work(instruction: Instruction) -> LocalWork:
    steps, last = [instruction], instruction
    if instruction.opcode == "fusion":
        fused = instruction.callees[0][1]
        steps, last = fused.instructions, fused.root
        while last.opcode == "bitcast" and last.operands:
            last = last.operands[0]
    written = last.operands[_WRITTEN_OPERAND[last.opcode]] if _is_in_place(last) else last
    return LocalWork(sum(map(_arithmetic, steps)), _bytes(written) - _workspace(last), launches=1)


def _workspace(instruction: Instruction) -> int:
    """cuBLAS and cuDNN return their scratch memory last: megabytes, however small the call."""
    arrays = instruction.arrays
    is_library = instruction.opcode == "custom-call" and 'target="__cu' in instruction.attributes
    has_one = is_library and len(arrays) > 1 and arrays[-1].element in ("s8", "u8")
    return arrays[-1].bytes if has_one else 0


def _is_in_place(instruction: Instruction) -> bool:
    return instruction.opcode in _WRITTEN_OPERAND and len(instruction.operands) > 1


def _arithmetic(instruction: Instruction) -> int:
    opcode = instruction.opcode.removesuffix("-done")
    if opcode == "fusion" and instruction.is_tiled:  # XLA:TPU nests them
        return sum(map(_arithmetic, instruction.callees[0][1].instructions))
    if opcode in _FREE or opcode in _MOVES or not instruction.arrays:
        return 0
    size = instruction.arrays[0].size
    if instruction.opcode not in _UNEVEN:
        return size
    read = [array for operand in instruction.operands for array in operand.arrays]
    match opcode:
        case "dot":
            contracted = _listed(instruction, r"lhs_contracting_dims=\{([\d,]*)")
            return 2 * size * math.prod(read[0].dims[dim] for dim in contracted)
        case "convolution":
            labels = re.search(r"dim_labels=\w+_(\w+)", instruction.attributes)
            features = read[1].dims[labels[1].index("o")] if labels else 1
            if instruction.is_tiled:  # a product's batch is a window that meets one element
                features *= math.prod(_listed(instruction, r"lhs_dilate=([\dx]*)"))
            return 2 * size * read[1].size // max(features, 1)
        case "reduce-window" | "select-and-scatter":
            windows = size if opcode == "reduce-window" else read[1].size
            return windows * math.prod(_listed(instruction, r"window=\{size=([\dx]*)"))
        case "sort":
            extent = read[0].dims[instruction.number("dimensions") or 0]
            return size * sort_arithmetic(len(read), extent)
        case "fft":
            return 5 * size * math.prod(_listed(instruction, r"fft_length=\{([\d,]*)")).bit_length()
        case "scatter":
            return read[-1].size
    return sum(array.size for array in read)


def _listed(instruction: Instruction, pattern: str) -> list[int]:
    found = re.search(pattern, instruction.attributes)
    return list(map(int, re.findall(r"\d+", found[1]))) if found else []


def _bytes(instruction: Instruction) -> int:
    return sum(array.bytes for array in instruction.arrays)


def _peak(computation: Computation, peaks: Mapping[Computation, int]) -> int:
    """A loop works in its operand's buffers, and a view keeps alive what it looks at."""
    instructions = computation.instructions
    last_use = {computation.root: len(instructions)}
    for place, each in reversed(list(enumerate(instructions))):
        end = last_use.setdefault(each, place)
        for operand in each.operands:
            until = end if each.opcode in _VIEWS or each.opcode == "while" else place
            last_use[operand] = max(last_use.get(operand, 0), until)

    def levels() -> Iterator[int]:
        live, freed = 0, Counter[int]()
        for place, each in enumerate(instructions):
            yield live + max((peaks[callee] for callee in _runs(each)), default=0)
            if not _is_free(each) or each.opcode in ("call", "conditional"):
                live += (size := _bytes(each))
                freed[last_use[each]] += size
            yield live
            live -= freed[place]

    return max(levels())

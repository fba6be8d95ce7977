"""Following operations through the passes, by numbers in their locations.

A builder gives what it makes the location of what it replaces, so any pass hands the numbers on.
"""

import functools
import re

from shardwright.ir.mlir import Attribute, Context, Location, Module, Op, ir
from shardwright.ir.ops import block_arguments, walk

Origin = tuple[int, ...]
"""The number of an operation of the original, after those of the inlined calls around it.

If call 7 runs a function that holds operation 40, the inlined copy has the origin (7, 40).
"""

_LABEL = re.compile(r"\bsw(\d{1,9})\b")
_EDGES = ("sdy.manual_computation", "sdy.return")
"""XLA would name the reshards of all of a region's operands and results after these."""


class Origins:
    """Numbers the operations of `module`, in place. Its clones in one context share the numbers."""

    def __init__(self, module: Module) -> None:
        self._known: dict[Attribute, tuple[Origin, Location]] = {}
        context = module.context
        integer = ir.IntegerType.get_signless(32, context)
        for number, op in enumerate(walk(module.operation)[1:]):
            plain = op.location
            tagged = ir.Location.fused([plain], ir.IntegerAttr.get(integer, number), context)
            self._known[tagged.attr] = (number,), plain
            op.location = tagged

    def of(self, op: Op) -> Origin:
        """Empty if a pass gave it a location of its own."""
        return self.at(op.location)

    def at(self, location: Location) -> Origin:
        return self._read(location)[0]

    def strip(self, module: Module) -> None:
        """Leave the locations that the passes would have given without numbers."""
        with module.context:
            for op in walk(module.operation):
                op.location = self._read(op.location)[1]
                for argument in block_arguments(op):
                    argument.set_location(self._read(argument.location)[1])

    def label(self, module: Module) -> None:
        """Replace each location by a name that XLA keeps, for `labelled_origin` to read."""
        labels: dict[Origin, Location] = {(): ir.Location.unknown(module.context)}
        for op in walk(module.operation):
            origin = () if op.name in _EDGES else self.of(op)
            if (label := labels.get(origin)) is None:
                label = labels[origin] = _label(origin, module.context)
            op.location = label

    def _read(self, location: Location) -> tuple[Origin, Location]:
        key = location.attr
        if (found := self._known.get(key)) is None:
            found = self._known[key] = self._take_apart(location)
        return found

    def _take_apart(self, location: Location) -> tuple[Origin, Location]:
        context = location.context
        if isinstance(location, ir.CallSiteLoc):
            (inner, callee), (outer, caller) = map(self._read, (location.callee, location.caller))
            if inner or outer:
                return outer + inner, ir.Location.callsite(callee, [caller], context)
        elif isinstance(location, ir.FusedLoc):
            parts = list(map(self._read, location.locations))
            if origin := next((origin for origin, _ in parts if origin), ()):
                return origin, ir.Location.fused([plain for _, plain in parts], context=context)
        elif isinstance(location, ir.NameLoc):
            origin, child = self._read(location.child_loc)
            if origin:
                return origin, ir.Location.name(location.name_str, child, context)
        return (), location


def label_original(module: Module) -> None:
    """What `Origins(module).label(module)` does, in one walk."""
    context = module.context
    for number, op in enumerate(walk(module.operation)[1:]):
        op.location = _label((number,), context)


def _label(origin: Origin, context: Context) -> Location:
    return ir.Location.name("/".join(f"sw{number}" for number in origin), context=context)


@functools.lru_cache(maxsize=4096)
def labelled_origin(op_name: str) -> Origin:
    """From the name of a compiled instruction. XLA joins those of merged ones with semicolons."""
    return tuple(map(int, _LABEL.findall(op_name.partition(";")[0])))

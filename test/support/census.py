"""Count the collectives in a compiled program, independently of `shardwright.report`."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field

_COLLECTIVE = re.compile(
    r"= (?P<type>\(.*?\)|\S+) (?P<kind>all-gather|all-reduce|all-to-all|ragged-all-to-all"
    r"|reduce-scatter|collective-permute|collective-broadcast)(?:-done)?\("
)
_ARRAY = re.compile(r"\b(pred|[a-z]+\d+)\w*\[([\d,]*)\]")
_HEADER = re.compile(r"^(ENTRY )?%?([\w.\-]+) \(.*\{$")
_CALLEES = re.compile(
    r"(?:body|condition|calls|to_apply|true_computation|false_computation)=%?([\w.\-]+)"
    r"|branch_computations=\{([^}]*)\}"
)
_TRIPS = re.compile(r'known_trip_count"?:\s*\{"?n"?:\s*"?(\d+)')


@dataclass
class Census:
    """Collectives per call and their result bytes per device, loops multiplied out.

    A loop whose trip count XLA does not know counts `unknown_trips` times. Every branch counts.
    """

    kinds: Counter[str] = field(default_factory=Counter)
    bytes: int = 0

    @property
    def messages(self) -> int:
        return sum(self.kinds.values())

    def __str__(self) -> str:
        return f"{self.messages} / {self.bytes:,}"


def _size(hlo_type: str) -> int:
    total = 0
    for element, dims in _ARRAY.findall(hlo_type):
        bits = 8 if element == "pred" else int(re.sub(r"\D", "", element))
        total += max(bits // 8, 1) * math.prod(int(d) for d in dims.split(",") if d)
    return total


def census(hlo_text: str, unknown_trips: int = 1) -> Census:
    """Take the census of `compiled.as_text()`."""
    bodies: dict[str, list[str]] = {}
    entry, lines = None, []
    for line in hlo_text.splitlines():
        if header := _HEADER.match(line):
            lines = bodies[header[2]] = []
            entry = header[2] if header[1] else entry
        else:
            lines.append(line)
    if entry is None:
        raise ValueError("no ENTRY computation: expected the text of a compiled program")

    result = Census()

    def visit(name: str, times: int) -> None:
        for line in bodies[name]:
            if op := _COLLECTIVE.search(line):
                result.kinds[op["kind"]] += times
                result.bytes += times * _size(op["type"])
            elif " async-done(" not in line:
                known = _TRIPS.search(line)
                trips = int(known[1]) if known else unknown_trips if " while(" in line else 1
                for one, many in _CALLEES.findall(line):
                    for callee in re.findall(r"[\w.\-]+", one or many):
                        visit(callee, times * trips)

    visit(entry, 1)
    return result


def most_updates_in_a_kernel(compiled) -> int:
    """The largest number of `dynamic-update-slice` instructions that XLA has fused."""
    fused = re.findall(r"^%fused.*?^}", compiled.as_text(), re.MULTILINE | re.DOTALL)
    return max((each.count(" dynamic-update-slice(") for each in fused), default=0)

"""The user's operation that an HLO instruction was made for."""

import functools
import re
import site
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from shardwright.report.model.findings import Source
from shardwright.xla.collective_stats import start_of
from shardwright.xla.hlo import Frame, Instruction, Program

_COLLECTIVES = frozenset(
    """all_gather all_gather_invariant all_gather_reduced all_reduce all_to_all collective_broadcast
    collective_permute pbroadcast pmax pmin ppermute psum psum_invariant psum_scatter
    ragged_all_to_all reduce_scatter unreduced_psum unreduced_reduce_scatter""".split()
)
_COMPOSITE = re.compile(r"\bjit\(_(roll|pad)(?:_static|_dynamic)?\)")
_REPORT, _OURS = map(str, Path(__file__).parents[1:3])

Key = tuple[Frame, str]


@dataclass(frozen=True)
class Label:
    path: str = ""
    """JAX's path to the operation, such as "jit(step)/while/body/add"."""
    stack: tuple[Frame, ...] = ()
    """Innermost call first."""

    @property
    def primitive(self) -> str:
        """Such as "slice". Where XLA merged operations, the last of them."""
        if composite := self.composite:
            return composite
        return self.path.rpartition("/")[2].partition("[")[0].rstrip(":)")

    @property
    def key(self) -> Key | None:
        """What identifies the operation both before and after compiling."""
        return (self.stack[0], self.primitive) if self.stack else None

    @property
    def composite(self) -> str | None:
        """The `jax.numpy` function that it is a step of, where the steps would be unfamiliar."""
        found = _COMPOSITE.search(self.path)
        return found[1] if found else None

    @property
    def is_collective(self) -> bool:
        return self.primitive in _COLLECTIVES

    @property
    def is_indexing(self) -> bool:
        return self.primitive.startswith(("gather", "scatter"))

    @property
    def is_callback(self) -> bool:
        return self.primitive in ("pure_callback", "io_callback", "debug_callback", "debug_print")

    @property
    def in_loop(self) -> bool:
        return "while/" in self.path

    @property
    def in_gradient(self) -> bool:
        return "transpose(" in self.path

    def sources(self) -> tuple[Source, ...]:
        """The stack from the user's innermost line outwards.

        Failing that, it starts in a library, or else at the line that asked for the report.
        """
        traced = list(takewhile(lambda frame: not _is_under(frame.file, (_REPORT,)), self.stack))
        for frames in (traced, self.stack):
            others = [frame for frame in frames if not _is_under(frame.file, (_OURS,))]
            if chosen := [frame for frame in others if not _is_library(frame.file)] or others:
                return tuple(map(_source, chosen))
        return ()

    def library_source(self) -> Source | None:
        """The innermost line, if it is in an installed package that a line of the user's called."""
        frames = (frame for frame in self.stack if not _is_under(frame.file, (_OURS,)))
        innermost = next(map(_source, frames), None)
        return None if innermost in self.sources()[:1] else innermost


def _source(frame: Frame) -> Source:
    return Source(frame.file, frame.line, frame.function.rpartition(">.")[2])


class Labels:
    """The label of each instruction of a program."""

    def __init__(self, program: Program, by_name: Callable[[str], Label | None]) -> None:
        distinct = {i.metadata: i for each in program.computations for i in each.instructions}
        stated = {key: Label(_own_path(i.op_name), program.stack(i)) for key, i in distinct.items()}
        # Some of XLA's rewrites keep the stack and lose the name. Of "mul" and "scatter-mul",
        # the longer is the operation's and the shorter its body's.
        by_length = sorted(stated.values(), key=lambda label: len(label.path))
        named = {label.stack: label for label in by_length if label.stack}

        def completed(label: Label) -> Label:
            if not label.stack:
                return by_name(label.path) or label
            return label if label.path else named[label.stack]

        self._labels = {key: completed(label) for key, label in stated.items()}

    def __getitem__(self, instruction: Instruction) -> Label:
        return self._labels[start_of(instruction).metadata or instruction.metadata]

    def keys(self) -> frozenset[Key | None]:
        return frozenset(label.key for label in self._labels.values())


def _own_path(path: str) -> str:
    """In a region that a pass made, XLA puts the region's path before the operation's own."""
    top = path.partition("/")[0]
    return path[path.rfind(f"/{top}/") + 1 :]


def _is_library(file: str) -> bool:
    return file.startswith("<frozen ") or _is_under(file, _library_folders())


@functools.cache
def _library_folders() -> tuple[str, ...]:
    return (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())


@functools.lru_cache(maxsize=1024)
def _is_under(file: str, folders: tuple[str, ...]) -> bool:
    return any(Path(file).is_relative_to(folder) for folder in folders)

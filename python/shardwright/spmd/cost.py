"""One cost for every choice: our plans, the estimate of stock XLA, and compiled programs.

Everything is in integers from fixed tables, so every process of a job makes the same choice.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple

from shardwright.ir.sharding import Axes

AxisNames = tuple[str, ...]

_SENT_TWICE = "all-reduce"  # a reduce-scatter, and then an all-gather


class Transfer(NamedTuple):
    """One collective. `kind` is its name in HLO, and `bytes` its result on one device."""

    kind: str
    axes: AxisNames
    bytes: int

    @classmethod
    def over(cls, kind: str, axes: Axes, size: int) -> "Transfer":
        return cls(kind, tuple(sorted({axis.name for axis in axes})), size)


class LocalWork(NamedTuple):
    """What the busiest device does on its own."""

    arithmetic: int = 0
    """Operations on elements."""
    copies: int = 0
    """Bytes written to memory."""
    launches: int = 0


Work = Transfer | LocalWork


@dataclass(kw_only=True)
class Cost:
    """What one call spends, with loops multiplied out."""

    route_messages: Counter[tuple[str, AxisNames]] = field(default_factory=Counter)
    """By the kind of collective, and the mesh axes that it crosses."""
    route_bytes: Counter[tuple[str, AxisNames]] = field(default_factory=Counter)
    arithmetic: int = 0
    copies: int = 0
    launches: int = 0

    @classmethod
    def of(cls, work: Iterable[tuple[Work, int]]) -> "Cost":
        """The sum of pieces of work, each with how often it runs."""
        cost = cls()
        for piece, repeats in work:
            cost.add(piece, repeats)
        return cost

    def add(self, work: Work, repeats: int = 1) -> None:
        if isinstance(work, Transfer):
            self.route_messages[work.kind, work.axes] += repeats
            self.route_bytes[work.kind, work.axes] += repeats * work.bytes
        else:
            self.arithmetic += repeats * work.arithmetic
            self.copies += repeats * work.copies
            self.launches += repeats * work.launches

    def __add__(self, other: "Cost") -> "Cost":
        names = (each.name for each in fields(self))
        return Cost(**{name: getattr(self, name) + getattr(other, name) for name in names})

    @property
    def messages(self) -> int:
        return self.route_messages.total()

    @property
    def bytes(self) -> int:
        return self.route_bytes.total()

    def __str__(self) -> str:
        return f"{self.messages} message{'s' * (self.messages != 1)} and {self.bytes:,} bytes"


@dataclass(frozen=True, kw_only=True)
class Link:
    latency: int
    """Nanoseconds for each message."""
    bandwidth: int
    """Bytes for each microsecond."""


class Bandwidths(NamedTuple):
    """All that a search for a route needs of a machine."""

    general: int
    special: tuple[tuple[str, int], ...]

    def time(self, sent: Transfer) -> int:
        special = dict(self.special)
        return 10**9 * sent.bytes // min(special.get(name, self.general) for name in sent.axes)


@dataclass(frozen=True, kw_only=True)
class Machine:
    """What work costs on one kind of hardware, and the limits that plans keep to."""

    name: str
    link: Link
    axis_links: tuple[tuple[str, Link], ...] = ()
    """The mesh axes whose links are not `link`."""
    memory_bandwidth: int
    """Bytes written for each microsecond."""
    throughput: int
    """Operations on elements for each microsecond."""
    launch: int
    """Nanoseconds for each kernel."""
    unknown_trips: int = 100
    """How often a loop of unknown length is taken to run."""
    hoists_collectives: bool = False
    """Whether the compiler sends what a loop never changes once, before the loop."""
    splits_top_k: bool = False
    """Whether it gathers only the candidates for a `top_k` along the sharded rows of a matrix."""
    merges_slices: bool = False
    """Whether it merges the slices of a slice first, and so rolls whole blocks for a thin part."""
    widens_float8: bool = False
    """Whether it sends float8 as float16, which doubles the bytes and changes the bits of NaNs."""
    memory_growth: int = 2
    """A rewrite may need so many times stock's temporary memory, a copy of its arguments and
    results, and `spare_memory` bytes."""
    spare_memory: int = 1 << 16
    code_growth: int = 16
    """It may compile to so many times stock's instructions, and `spare_code` more."""
    spare_code: int = 4096

    message_updates: int
    """Updating so many more cells of a stencil takes as long as one more message."""
    min_peeled_elements: int
    """A smaller block is padded: peeling its boundary costs more launches than the copy."""
    max_peeled_ops: int
    """So is a block in a longer program, where the copy is a small part of the work."""
    writes_edges: bool = True
    """Whether the thin edges of a padded block are written in place, rather than selected."""
    shares_wraps: bool = False
    """Whether short rolls along the last dimension read one wrapped copy: none is fused."""
    repeats_halos: bool = False
    """Whether each shifted read joins block and halo anew. Shared, the result would be stored."""
    widens_interiors: bool = False
    """Whether to pad an interior's operands, since the compiler would store it to pad it."""
    merges_rows: bool = False
    """Whether an interior is computed on whole rows, since a pad of rows slows their loop."""
    joins_stacks: bool = False
    """Whether an interior that is a stack is concatenated from padded parts, in one kernel."""
    fuses_products: bool = False
    """Whether products and convolutions fuse with their operands. If not, none is peeled."""
    stores_steps: bool = False
    """Whether a stencil that is costly or reduced is stored, since the compiler fuses it badly."""
    overlaps_interiors: bool = False
    """Whether a barrier makes the compiler compute a widened interior while messages travel.

    That is for loops only: elsewhere XLA:TPU spends the wait on fetching the block.
    """
    min_peeled_width: int = 0
    """A narrower block is padded, since each thin column would be stored as wide as a tile."""
    max_unrolled_ops: int = 0
    """A shorter step of a loop runs twice in each trip, which saves the copy of its carry."""
    most_steps: int = 8
    """So many steps of a loop may share one deep halo."""
    strip_bytes: int = 0
    """Steps that share a halo work on strips of about this size, which stay in the cache."""
    max_shifted_taps: int
    """A convolution of one channel with so few weights is faster as a sum of shifts."""

    @property
    def bandwidths(self) -> "Bandwidths | None":
        """None if all links are alike in that."""
        special = tuple(
            (n, k.bandwidth) for n, k in self.axis_links if k.bandwidth != self.link.bandwidth
        )
        return Bandwidths(self.link.bandwidth, special) if special else None

    def time(self, cost: Cost) -> int:
        """In picoseconds, so that a few bytes still count."""
        total = self._local(LocalWork(cost.arithmetic, cost.copies, cost.launches))
        for (kind, axes), messages in cost.route_messages.items():
            total += self._remote(kind, axes, messages, cost.route_bytes[kind, axes])
        return total

    def price(self, work: Work) -> int:
        """The time of one piece of work. An all-to-all also cuts up a block and joins one."""
        if isinstance(work, Transfer):
            packing = LocalWork(copies=2 * work.bytes * (work.kind == "all-to-all"))
            return self._remote(work.kind, work.axes, 1, work.bytes) + self._local(packing)
        return self._local(work)

    def _remote(self, kind: str, axes: AxisNames, messages: int, size: int) -> int:
        """A collective over several axes goes at the pace of the slowest."""
        special = dict(self.axis_links)
        links = [special.get(name, self.link) for name in axes] or [self.link]
        sent = size * (2 if kind == _SENT_TWICE else 1)
        return max(1000 * messages * k.latency + 10**6 * sent // k.bandwidth for k in links)

    def _local(self, work: LocalWork) -> int:
        computing = 10**6 * work.arithmetic // self.throughput
        copying = 10**6 * work.copies // self.memory_bandwidth
        return computing + copying + 1000 * work.launches * self.launch

    def for_blocks_of(self, size: int) -> "Machine":
        """This machine, with overheads cut to suit blocks of `size` bytes.

        People try a program at a toy size, and expect the plan that it gets at its real size. With
        256-byte blocks, one gather of eight blocks is quicker than two exchanges of one, though
        it is the plan that cannot grow. So a message costs at most an eighth of a block.
        """
        latency = max(1000 * size // (8 * self.link.bandwidth), 1)
        if latency >= self.link.latency:
            return self

        def cut(link: Link) -> Link:
            return replace(link, latency=link.latency * latency // self.link.latency)

        links = tuple((name, cut(link)) for name, link in self.axis_links)
        launch = self.launch * latency // self.link.latency
        return replace(self, link=cut(self.link), axis_links=links, launch=launch)

"""Orders in which the entries of a table of rows can be dealt to the devices, a block to each."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.geometry.row_tables import Table

_SPARE = 8
"""Fillers may lengthen a list by one part in this many."""


class Order(NamedTuple):
    """A new list, made of `length` entries and of fillers, which repeat entries."""

    length: int
    entries: Table
    is_filler: NDArray[np.bool_]

    def of_items(self, extent: int) -> "Order":
        """The order [1, 0] of two entries is the order [3, 4, 5, 0, 1, 2] of their six items."""
        items = np.arange(extent).reshape(self.length, -1)[self.entries]
        return Order(extent, items.ravel(), self.is_filler.repeat(items.shape[1]))

    @property
    def only_fills(self) -> bool:
        return np.array_equal(self.entries[: self.length], np.arange(self.length))


def in_blocks(entries: Table, devices: int) -> Order:
    """`entries` as they are, and fillers at the end if a few make the blocks equal."""
    return _filled([entries], len(entries) + -len(entries) % devices) or _as_it_is(entries)


def by_owner(rows: Table, block: int, devices: int) -> Order:
    """Each entry on the device that holds its last row, or nearby where some hold many more.

    Each line of `rows` is what one entry names.
    """
    keys = rows.max(1)
    entries = np.argsort(keys, kind="stable")
    lists = np.split(entries, np.searchsorted(keys[entries], np.arange(1, devices) * block))
    return _filled(lists, max(map(len, lists))) or in_blocks(entries, devices)


def _as_it_is(entries: Table) -> Order:
    return Order(len(entries), entries, np.zeros(len(entries), bool))


def _filled(lists: list[Table], length: int) -> Order | None:
    lengths = np.array(list(map(len, lists)))
    count = int(lengths.sum())
    if not lengths.all() or _SPARE * (length * len(lists) - count) > count:
        return None
    entries = np.concatenate([np.pad(each, (0, length - len(each)), "edge") for each in lists])
    return Order(count, entries, (np.arange(length) >= lengths[:, None]).ravel())


def breadth_first(rows: Table, extent: int) -> Table:
    """The entries, with those that share a row near one another."""
    from scipy.sparse import coo_array, csgraph  # slow to import, and seldom needed

    def graph(starts: Table, ends: Table) -> Any:
        return coo_array((np.ones(len(starts)), (starts, ends)), (extent + 1,) * 2).tocsr()

    leaders = rows.max(1).clip(0)
    starts, ends = np.broadcast_to(leaders[:, None], rows.shape)[rows >= 0], rows[rows >= 0]
    # One search reaches every part of the graph, from a spare node that is joined to them all.
    _, parts = csgraph.connected_components(graph(starts, ends), directed=False)
    _, seeds = np.unique(parts, return_index=True)
    joined = graph(np.append(starts, seeds), np.append(ends, np.full_like(seeds, extent)))
    ranks = np.argsort(csgraph.breadth_first_order(joined, extent, False, False))
    return np.asarray(np.lexsort((ranks[leaders], parts[leaders])), np.int64)

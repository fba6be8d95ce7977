"""The rows that each device indexes and another holds, and the messages that bring them.

Take 2 devices with 3 rows each. The second indexes rows 4, 1, 3 and 1, so row 1 is its one ghost.
That row arrives behind its own three, and its indices become 1, 3, 0 and 3.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from shardwright.geometry.boxes import ceil_div
from shardwright.geometry.row_tables import Table, Tables, Tiles

NO_ROW = -1


def dealt(rows: Table, devices: int) -> Table:
    """The first dimension cut into one block for each device, with `NO_ROW` after its end."""
    spare = [(0, -len(rows) % devices)] + [(0, 0)] * (rows.ndim - 1)
    return np.pad(rows, spare, constant_values=NO_ROW).reshape(devices, -1, *rows.shape[1:])


@dataclass(frozen=True, eq=False)
class Ghosts:
    devices: int
    block: int
    codes: Table
    """In order, `receiver * period + row` for each ghost."""

    @classmethod
    def of(cls, rows: Table, block: int) -> "Ghosts":
        """`rows` holds, for each device, those that it indexes."""
        none = cls(len(rows), block, np.zeros(0, np.int64))
        return none._with(none._foreign(rows)[2])

    def __or__(self, other: "Ghosts") -> "Ghosts":
        return self._with(other.codes)

    def _with(self, codes: Table) -> "Ghosts":
        # With counts, this sorts. Hashing takes far longer.
        distinct, _ = np.unique(np.concatenate([self.codes, codes]), return_counts=True)
        return replace(self, codes=distinct)

    @property
    def period(self) -> int:
        return self.block * self.devices

    def _foreign(self, rows: Table) -> tuple[Table, NDArray[np.bool_], Table]:
        """Rows counted from each device's block, which are foreign, and the codes of those."""
        flat = rows.reshape(self.devices, -1)
        local = flat - np.arange(self.devices)[:, None] * self.block
        is_foreign = ((local < 0) | (local >= self.block)) & (flat != NO_ROW)
        codes = is_foreign.nonzero()[0] * self.period + flat[is_foreign]
        return np.where(flat == NO_ROW, NO_ROW, local), is_foreign, codes

    @property
    def most(self) -> int:
        """How many ghosts the device with the most has."""
        return int(np.bincount(self.codes // self.period, minlength=1).max())

    def plans(self, most_rounds: int, most_rows: int) -> list[Tables]:
        """The ways to send the ghosts within these limits. Spare room is packed with `NO_ROW`."""
        if not len(self.codes):
            return [Tables((), self.codes)]
        receiver, row = np.divmod(self.codes, self.period)
        sender, place = np.divmod(row, self.block)
        wanted = ceil_div(len(place), self.devices)
        # The packing has 0 in its spare room, so places count from 1 for now.
        tiles = Tiles(1, self.devices, self.block, wanted, sender, place + 1, receiver)
        return [
            plan._replace(messages=tuple(m._replace(packing=m.packing - 1) for m in plan.messages))
            for plan in (tiles.in_rounds(most_rounds), tiles.at_once(most_rows))
            if plan and plan.width <= most_rows
        ]

    def local(self, rows: Table, plan: Tables) -> Table:
        """Where `rows` lie in each device's block, once the messages follow it."""
        local, is_foreign, codes = self._foreign(rows)
        local[is_foreign] = plan.unpacking.ravel()[np.searchsorted(self.codes, codes)]
        return local.reshape(rows.shape)

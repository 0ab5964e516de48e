"""Registers that are simple enough for the core to serve without calling their model."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from enum import IntEnum
from typing import TYPE_CHECKING

from ringcheck_protocol.frozen import frozen

if TYPE_CHECKING:
    Cells = ctypes.Array[ctypes.c_uint64]

WORD_MASK = 0xFFFF_FFFF
_ACCESSES = frozenset(("read", "write", "read_narrow", "write_narrow"))


def make_cells(values: Iterable[int]) -> Cells:
    """Numbers of 64 bits that a model shares with the core. Change them only in place."""
    listed = list(values)
    return (ctypes.c_uint64 * len(listed))(*listed)


class WritesSeen(IntEnum):
    """Which of the controller's writes still go to the block's `write`."""

    ALL = 0
    CHANGES = 1
    """Those that differ from what the register reads."""
    NONE = 2


@frozen
class PlainRegister:
    """A word that reads as one half of a cell, and that reading does not change."""

    cells: Cells
    """From `make_cells`, and kept in an attribute of the block so that snapshots save it."""
    index: int = 0
    is_high_half: bool = False
    cycles_per_tick: int = 0
    """If not zero, the register counts time: `now // cycles_per_tick` is added to the cell."""
    writes_seen: WritesSeen = WritesSeen.ALL
    stored_bits: int = WORD_MASK
    """With `WritesSeen.NONE`, the bits that keep what is written."""
    cleared_bits: int = 0
    """With `WritesSeen.NONE`, the bits that a written one clears."""

    def __post_init__(self) -> None:
        if getattr(self.cells, "_type_", None) is not ctypes.c_uint64:
            raise ValueError("cells: must come from make_cells")
        if not 0 <= self.index < len(self.cells):
            raise ValueError(f"index: there is no cell {self.index}")
        if not 0 <= self.cycles_per_tick < 1 << 64:
            raise ValueError(f"a tick cannot last {self.cycles_per_tick:,} cycles")

    def read(self, now: int) -> int:
        ticks = now // self.cycles_per_tick if self.cycles_per_tick else 0
        return int(self.cells[self.index] + ticks) >> 32 * self.is_high_half & WORD_MASK


def declares_accesses(*owners: object) -> bool:
    """Whether `plain_register` is found no later than the accesses that it stands in for."""
    for owner in owners:
        if "plain_register" in vars(owner):
            return True
        if not _ACCESSES.isdisjoint(vars(owner)):
            break
    return False

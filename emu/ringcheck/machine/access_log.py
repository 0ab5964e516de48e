"""A batch of watched accesses as the core logged it. Nothing is decoded until it is asked for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from ringcheck.cpu.bindings import LOGGED_ACCESS

WORD_BYTES = 4
_ENTRY_BYTES = LOGGED_ACCESS.size

AccessFields = tuple[int, int, int, bool, int, int]
"""An `Access` as a plain tuple, which is quicker to make."""


class Access(NamedTuple):
    """One load or store by the controller."""

    address: int
    size: int
    """In bytes."""
    value: int
    is_write: bool
    fence_count: int
    """`Machine.fence_count` at the time."""
    pc: int


_make_access = partial(tuple.__new__, Access)  # Runs no Python for each access.
_VALUE_COLUMN = Access._fields.index("value")


class AccessLog(Sequence[Access]):
    """Equals the tuple of its accesses."""

    __slots__ = ("_entries", "_runs")

    def __init__(self, entries: bytes, runs: bytes) -> None:
        self._entries = entries
        self._runs = runs

    def __len__(self) -> int:
        return len(self._entries) // _ENTRY_BYTES

    def __iter__(self) -> Iterator[Access]:
        return map(_make_access, LOGGED_ACCESS.iter_unpack(self._entries))

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AccessLog | tuple) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return repr(tuple(self))

    def joined(self) -> Iterator[AccessFields]:
        """The accesses, with one entry for each run. Its value is the index of its first word.

        A run is two or more words at rising addresses within one aligned 64 bytes, in one direction
        and with no fence between them. Only a run's size is more than a word.
        """
        return LOGGED_ACCESS.iter_unpack(self._runs)

    def fields(self, index: int) -> AccessFields:
        return LOGGED_ACCESS.unpack_from(self._entries, index * _ENTRY_BYTES)

    def words(self, index: int, size_bytes: int) -> bytes:
        """The data of this much of a run."""
        step = _ENTRY_BYTES // WORD_BYTES
        values = memoryview(self._entries).cast("I")[index * step + _VALUE_COLUMN :: step]
        return values[: size_bytes // WORD_BYTES].tobytes()

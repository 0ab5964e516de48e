"""The native sanitizers. native/sanitizer.h explains each structure."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from ringcheck.cpu import bindings
from ringcheck.cpu.bindings import NO_PAGE, PAGE_BYTES, TAG_SCALE, NativeRegion, load_library
from ringcheck_protocol.frozen import frozen

MAX_TAGGED_BYTES = 128 << 20
"""Of all the memories together, the smallest first."""
MAX_GLOBALS = 1 << 16


class Flaw(IntEnum):
    UNDEFINED_BRANCH = 0
    UNDEFINED_ADDRESS = auto()
    UNDEFINED_REGISTER = auto()
    UNDEFINED_READ = auto()
    GLOBAL_OVERRUN = auto()
    STACK_OVERRUN = auto()
    HEAP_OVERRUN = auto()
    USE_AFTER_FREE = auto()
    DOUBLE_FREE = auto()
    RETURN_OVERWRITTEN = auto()
    STACK_COLLISION = auto()
    UNDEFINED_BEHAVIOUR = auto()


class FunctionRole(IntEnum):
    ALLOCATOR = 0
    LOAD = auto()
    STORE = auto()
    UNDEFINED_BEHAVIOUR = auto()


class KnownFunction(NamedTuple):
    """Each argument is a register's number, or 0 for none."""

    role: FunctionRole
    size: int = 0
    size_argument: int = 0
    count_argument: int = 0
    pointer_argument: int = 0
    frees: bool = False
    zeroes: bool = False


@frozen
class Suspicion:
    """What the core found. Which fields have a meaning depends on the flaw."""

    flaw: Flaw
    pc: int
    address: int
    size: int
    is_write: bool
    start: int
    end: int
    made_pc: int
    freed_pc: int
    may_be_folded: bool


class NativeSanitizer:
    """Takes pages of the arena from `first_page` to `end_page`."""

    def __init__(self, regions: Iterable[NativeRegion], first_page: int) -> None:
        self._state_page = first_page
        self.end_page = first_page + bindings.SANITIZER_PAGES
        self._tag_pages = np.full(first_page, NO_PAGE, np.uint32)
        self.untagged: list[range] = []
        """The addresses that are past the limit."""
        room = MAX_TAGGED_BYTES // PAGE_BYTES
        for region in sorted(regions, key=lambda region: region.size_bytes):
            count = min(room, region.size_bytes // PAGE_BYTES)
            end_page = self.end_page + count * TAG_SCALE
            self._tag_pages[region.first_page :][:count] = np.arange(
                self.end_page, end_page, TAG_SCALE
            )
            self.end_page, room = end_page, room - count
            rest = range(region.base + count * PAGE_BYTES, region.base + region.size_bytes)
            self.untagged += [rest] * bool(rest)

    def attach(self, handle: ctypes.c_void_p) -> None:
        library, self._handle = load_library(), handle
        table = ctypes.c_void_p(self._tag_pages.ctypes.data)
        address = library.core_sanitize(handle, self._state_page, table)
        self._finding = bindings.NativeFinding.from_address(address)
        self.reads_undefined: Callable[[int, int], bool] = functools.partial(
            library.core_reads_undefined, handle
        )
        """Call with an address and a length. If it is true, see `suspicion`."""

    def describe_image(
        self,
        globals_: Sequence[tuple[int, int]],
        guards: Sequence[tuple[int, int]],
        merged: Sequence[tuple[int, int]],
        functions: dict[int, KnownFunction],
        marks: Sequence[int],
    ) -> None:
        rows = [(address, *function) for address, function in sorted(functions.items())]
        lists = (globals_[:MAX_GLOBALS], guards, merged, rows, marks[: bindings.MARK_CAPACITY])
        self._arrays = [
            np.array(each, bindings.KNOWN_FUNCTION if each is rows else np.uint32) for each in lists
        ]
        checks = (FunctionRole.LOAD, FunctionRole.STORE)
        known = bindings.Knowledge(
            *(each.ctypes.data for each in self._arrays),
            *map(len, lists),
            any(function.role in checks for function in functions.values()),
        )
        load_library().core_describe_image(self._handle, ctypes.byref(known))

    def suspicion(self) -> Suspicion:
        found = self._finding
        return Suspicion(
            Flaw(found.flaw),
            found.pc,
            found.address,
            found.size,
            bool(found.is_write),
            found.start,
            found.end,
            found.made_pc,
            found.freed_pc,
            bool(found.may_be_folded),
        )

    def forget_register(self, number: int, is_float: bool = False) -> None:
        """Its value came from outside, so it counts as written, and points into no object."""
        load_library().core_forget_register(self._handle, number, is_float)

    def aim_interrupt(self, cycles: int) -> None:
        load_library().core_aim_interrupt(self._handle, cycles)

    @property
    def race_windows(self) -> int:
        """How many accesses a handler could have split."""
        return int(load_library().core_race_windows(self._handle))

"""The controller with its RAM: owns the native core and all the memory that it points to."""

from __future__ import annotations

import ctypes
import functools
import mmap
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringcheck.cpu import bindings
from ringcheck.cpu.bindings import NO_PAGE, PAGE_BYTES
from ringcheck.cpu.features import CpuFeatures
from ringcheck.cpu.isa import native_mask
from ringcheck.cpu.sanitizer import NativeSanitizer
from ringcheck_models.plain_register import PlainRegister
from ringcheck_protocol.frozen import frozen

MAX_SHADOWED_BYTES = 256 << 10
CODE_PAGES = 2048
"""How many different pages of code keep their translations. One more discards them all."""

_PERMISSIONS = {"r": bindings.MAY_READ, "w": bindings.MAY_WRITE, "x": bindings.MAY_EXECUTE}
_ZEROS = bytes(PAGE_BYTES)
_UNTOUCHED_PAGE = (_ZEROS, 0)


@frozen
class Span:
    """Whole pages of the address space: a RAM, or a window onto pages of RAM."""

    base: int
    size_bytes: int
    access: str
    is_window: bool = False
    alias_of: int | None = None
    """The address of the same pages in a RAM that comes earlier."""


class WatchedRange(NamedTuple):
    address: int
    length_bytes: int
    reads: bool
    at_once: bool


@frozen
class CoreState:
    hart: bytes
    pages: dict[int, tuple[bytes, int]]
    """The bytes and write epoch of each arena page that was ever written."""
    window_pages: dict[int, int]
    watches: tuple[WatchedRange, ...]


class Core:
    """Set the limits in `port`, call `run`, and act on the `EXIT_*` code that it returns."""

    def __init__(
        self,
        spans: Sequence[Span],
        boot_address: int,
        features: CpuFeatures,
        sanitized: bool = False,
    ) -> None:
        library = self._library = bindings.load_library()
        self._executed: dict[int, NDArray[np.uint8]] = {}
        self._window_targets: list[NDArray[np.uint32]] = []
        self._regions = (bindings.NativeRegion * len(spans))()
        ram_pages = 0
        for span, region in zip(spans, self._regions, strict=True):
            ram_pages = self._place(span, region, ram_pages)
        self.sanitizer: NativeSanitizer | None = None
        if sanitized:
            rams = (
                region
                for span, region in zip(spans, self._regions, strict=True)
                if "w" in span.access and span.alias_of is None
            )
            self.sanitizer = NativeSanitizer(rams, ram_pages)
            ram_pages = self.sanitizer.end_page

        # The system gives a page memory only when it is first touched.
        self.arena = mmap.mmap(-1, (ram_pages + CODE_PAGES) * PAGE_BYTES, flags=mmap.MAP_PRIVATE)
        arena_address = _address_of(self.arena)
        self._dirty_pages = np.zeros(ram_pages, np.uint32)
        write_epochs = np.zeros(ram_pages, np.uint32)
        self._write_epochs = write_epochs.data
        edges = np.zeros(2 * bindings.EDGE_COUNT, np.uint8)
        self._edges = edges[: bindings.EDGE_COUNT]
        self.edges = self._edges.view()
        self.edges.flags.writeable = False
        log_bytes = bindings.LOG_CAPACITY * bindings.LOGGED_ACCESS.size
        self._log, self._joined_log = (
            mmap.mmap(-1, log_bytes, flags=mmap.MAP_PRIVATE) for _ in range(2)
        )
        self._trace = np.zeros(bindings.TRACE_CAPACITY, bindings.TRACE_ENTRY)
        call_bytes = bindings.ROUTINE_CAPACITY * bindings.ROUTINE_CALL.size
        self._calls = mmap.mmap(-1, call_bytes, flags=mmap.MAP_PRIVATE)
        self._engine = None
        if not sanitized:  # The sanitizers step every instruction.
            from ringcheck.cpu.engine import UnicornEngine

            sizes = ram_pages * PAGE_BYTES, CODE_PAGES * PAGE_BYTES
            self._engine = UnicornEngine(arena_address, *sizes)
        layout = bindings.Layout(
            unicorn=self._engine.describe() if self._engine else bindings.Unicorn(),
            arena=arena_address,
            ram_pages=ram_pages,
            code_pages=CODE_PAGES,
            region_count=len(spans),
            boot_address=boot_address,
            regions=ctypes.addressof(self._regions),
            dirty_pages=self._dirty_pages.ctypes.data,
            write_epochs=write_epochs.ctypes.data,
            edges=edges.ctypes.data,
            log=_address_of(self._log),
            joined_log=_address_of(self._joined_log),
            trace=self._trace.ctypes.data,
            calls=_address_of(self._calls),
            features=_describe(features),
        )
        address = library.core_create(ctypes.byref(layout))
        if address is None:
            raise MemoryError
        self._handle = ctypes.c_void_p(address)
        weakref.finalize(self, library.core_destroy, self._handle).atexit = False
        self.translates_all = self._engine is not None and self._engine.attach(self._handle)
        if self.sanitizer is not None:
            self.sanitizer.attach(self._handle)

        self.hart = bindings.Hart.from_address(address)
        self.port = bindings.Port.from_address(address + ctypes.sizeof(bindings.Hart))
        self.port.passed_retired = bindings.NEVER
        self.run: Callable[[], int] = functools.partial(library.core_run, self._handle)
        self.announce_write: Callable[[int, int], object] = functools.partial(
            library.core_foreign_write, self._handle
        )
        """Call with an address and a length just before another master writes to one RAM."""
        self._clean_pages: dict[int, tuple[bytes, int]] = {}  # What every page not dirty holds.
        self._window_pages: dict[int, int] = {}
        self.watches: tuple[WatchedRange, ...] = ()
        self.reports_at_once = False
        self._native_watches = b""
        self._plain_registers: list[PlainRegister] = []  # The library points into their cells.

    def reset(self) -> None:
        self._library.core_reset(self._handle)

    def set_timebase(self, offset_ticks: int, cycles_per_tick: int) -> None:
        if not 0 < cycles_per_tick < 1 << 64:
            raise ValueError(f"a tick cannot last {cycles_per_tick:,} cycles")
        self.hart.time_offset, self.hart.cycles_per_tick = offset_ticks, cycles_per_tick

    def add_plain_register(self, address: int, plain: PlainRegister) -> None:
        self._plain_registers.append(plain)
        native = bindings.NativePlainRegister(
            ctypes.addressof(plain.cells) + ctypes.sizeof(ctypes.c_uint64) * plain.index,
            plain.cycles_per_tick,
            address,
            32 * bool(plain.is_high_half),
            plain.writes_seen,
            plain.stored_bits,
            plain.cleared_bits,
        )
        self._library.core_add_plain_register(self._handle, ctypes.byref(native))

    def set_edges(self, counts: NDArray[np.uint8] | int) -> None:
        self._edges[:] = counts

    def arena_offset(self, address: int) -> int:
        """Where an address of RAM lies in `arena`."""
        region = self._regions[self._region_index(address)]
        return int(region.first_page * PAGE_BYTES + address - region.base)

    def written_pages(self) -> set[int]:
        """The arena pages that may hold something other than zeros."""
        return {*self._clean_pages, *self._dirty()}

    def map_window_page(self, address: int, arena_offset: int | None) -> None:
        page = NO_PAGE if arena_offset is None else arena_offset // PAGE_BYTES
        self._window_pages[address] = page
        self._library.core_map_window(self._handle, address, page)

    def set_watches(self, watches: tuple[WatchedRange, ...]) -> None:
        self.watches = watches
        self._native_watches = b"".join(
            [
                bindings.WATCH.pack(
                    first, first + length - 1, reads, at_once or self.reports_at_once
                )
                for first, length, reads, at_once in watches
            ]
        )
        self._library.core_set_watches(self._handle, self._native_watches, len(watches))

    def take_log(self) -> tuple[bytes, bytes]:
        """Empty the log of watched accesses. Gives them one by one, and with runs joined."""
        port, entry_bytes = self.port, bindings.LOGGED_ACCESS.size
        count, port.log_count = port.log_count, 0
        return self._log[: count * entry_bytes], self._joined_log[: port.joined_count * entry_bytes]

    def take_calls(self) -> bytes:
        """Empty the log of `ROUTINE_CALL`s."""
        count, self.port.call_count = self.port.call_count, 0
        return self._calls[: count * bindings.ROUTINE_CALL.size]

    def take_trace(self) -> NDArray[Any]:
        entries = self._trace[: self.port.trace_count].copy()
        self.port.trace_count = 0
        return entries

    def set_breakpoints(self, addresses: Sequence[int]) -> None:
        self._breakpoints = (ctypes.c_uint32 * len(addresses))(*addresses)
        self._library.core_set_breakpoints(self._handle, self._breakpoints, len(addresses))

    def read_csr(self, number: int) -> int | None:
        value: int = self._library.core_read_csr(self._handle, number)
        return None if value < 0 else value

    def write_csr(self, number: int, value: int) -> None:
        self._library.core_write_csr(self._handle, number, ctypes.c_uint32(value))

    def is_woken(self) -> bool:
        return bool(self._library.core_is_woken(self._handle))

    def access(self, address: int, size_bytes: int, is_write: bool) -> int:
        """With the value in the port. Gives one of `ACCESS_*`, or an exception's cause."""
        return int(self._library.core_access(self._handle, address, size_bytes, is_write))

    def note_access(self, size_bytes: int, is_write: bool, was_refused: bool) -> None:
        self._library.core_note_access(self._handle, size_bytes, is_write, was_refused)

    def spins_in_place(self) -> bool:
        return bool(self._library.core_spins_in_place(self._handle))

    def offset_behind(self, address: int) -> int | None:
        """Where any address that the controller can reach lies in `arena`."""
        page: int = self._library.core_page_behind(self._handle, ctypes.c_uint32(address))
        return None if page == NO_PAGE else page * PAGE_BYTES + address % PAGE_BYTES

    def start_shadow(self, address: int) -> None:
        """Copy the RAM at this address at each fence from now on."""
        if self._regions[self._region_index(address)].shadow_page == NO_PAGE:
            raise ValueError(f"only a RAM of up to {MAX_SHADOWED_BYTES:,} bytes can be tracked")
        self._library.core_start_shadow(self._handle, address)

    def differs_from_shadow(self, address: int, length_bytes: int) -> bool:
        """The bytes must lie in one RAM."""
        order: int = self._library.core_compare_with_shadow(self._handle, address, length_bytes)
        if order < 0:
            raise ValueError(f"the RAM at {address:#010x} is not being tracked")
        return order > 0

    def executed_ranges(self) -> list[tuple[int, int]]:
        ranges: list[tuple[int, int]] = []
        for base, bitmap in sorted(self._executed.items()):
            used = np.flatnonzero(bitmap)
            rows, bits = np.nonzero(np.unpackbits(bitmap[used, None], axis=1, bitorder="little"))
            for address in (base + 2 * (8 * used[rows] + bits)).tolist():
                start = ranges.pop()[0] if ranges and ranges[-1][1] == address else address
                ranges.append((start, address + 2))
        return ranges

    def save(self) -> CoreState:
        self._library.core_settle_shadows(self._handle)
        pages = dict(self._clean_pages)
        for page in self._dirty():
            data = self.arena[page * PAGE_BYTES : (page + 1) * PAGE_BYTES]
            # Large buffers are mostly zeros, and their pages can share one copy.
            pages[page] = (_ZEROS if data == _ZEROS else data, self._write_epochs[page])
        self._clean_pages = pages
        self._library.core_clean_pages(self._handle)
        return CoreState(bytes(self.hart), pages, dict(self._window_pages), self.watches)

    def restore(self, state: CoreState) -> None:
        library, handle, pages = self._library, self._handle, state.pages
        library.core_settle_shadows(handle)
        if pages is not self._clean_pages:
            for page in pages.keys() | self._clean_pages.keys():
                if pages.get(page) is not self._clean_pages.get(page):
                    library.core_mark_dirty(handle, page)
            self._clean_pages = pages
        arena, write_epochs = self.arena, self._write_epochs
        for page in self._dirty():
            start = page * PAGE_BYTES
            arena[start : start + PAGE_BYTES], write_epochs[page] = pages.get(page, _UNTOUCHED_PAGE)
        library.core_clean_pages(handle)

        for address, page in self._window_pages.items():
            saved_page = state.window_pages.get(address, NO_PAGE)
            if saved_page != page:
                self._window_pages[address] = saved_page
                library.core_map_window(handle, address, saved_page)
        if state.watches is not self.watches:
            self.set_watches(state.watches)
        ctypes.memmove(handle, state.hart, len(state.hart))
        library.core_decode_hart(handle)
        self.port.reply = self.port.log_count = self.port.trace_count = 0

    def _dirty(self) -> list[int]:
        pages: list[int] = self._dirty_pages[: self.port.dirty_count].tolist()
        return pages

    def _region_index(self, address: int) -> int:
        for index, addresses in enumerate(self._addresses):
            if address in addresses:
                return index
        raise ValueError(f"nothing is at {address:#010x}")

    @functools.cached_property
    def _addresses(self) -> list[range]:
        return [range(region.base, region.base + region.size_bytes) for region in self._regions]

    def _place(self, span: Span, region: bindings.NativeRegion, free_page: int) -> int:
        """Fill in one region, and return the next free page of the arena."""
        page_count = span.size_bytes // PAGE_BYTES
        region.base, region.size_bytes = span.base, span.size_bytes
        region.permissions = sum(_PERMISSIONS[letter] for letter in span.access)
        region.first_page = region.shadow_page = NO_PAGE
        if "x" in span.access:
            self._executed[span.base] = np.zeros(span.size_bytes // 16, np.uint8)
            region.executed = self._executed[span.base].ctypes.data
        if span.is_window:
            self._window_targets.append(np.full(page_count, NO_PAGE, np.uint32))
            region.window_targets = self._window_targets[-1].ctypes.data
            return free_page
        if span.alias_of is not None:
            ram = next(r for r in self._regions if 0 <= span.alias_of - r.base < r.size_bytes)
            region.first_page = ram.first_page + (span.alias_of - ram.base) // PAGE_BYTES
            return free_page
        region.first_page = free_page
        if span.size_bytes > MAX_SHADOWED_BYTES:
            return free_page + page_count
        region.shadow_page = free_page + page_count
        return free_page + 2 * page_count


def _address_of(memory: mmap.mmap) -> int:
    return np.frombuffer(memory, np.uint8).ctypes.data


def _describe(features: CpuFeatures) -> bindings.Features:
    native = bindings.Features(
        features.misa,
        native_mask(features.extensions),
        features.pmp_entries,
        features.triggers,
        features.cache_block_bytes,
        features.interrupt_lines,
        nmi=bindings.NativeNmi(**vars(features.nmi)),
        interrupt_order=features.interrupt_order,
        has_user_mode=features.user_mode,
        traps_misaligned=features.traps_misaligned,
        has_clic=features.has_clic,
        has_custom_instructions=bool(features.custom_instructions),
    )
    for number in features.csr_names:
        native.csr_slots[number] = bindings.STANDARD_SLOT
    # In this order, no reset value of a PMP register locks out the next.
    for index, csr in enumerate(sorted(features.vendor_csrs, key=lambda csr: -csr.number)):
        native.csr_slots[csr.number] = bindings.FIRST_VENDOR_SLOT + index
        native.vendor_resets[index], native.vendor_masks[index] = csr.reset_value, csr.writable_mask
        native.constrained_csrs[index] = csr.number * features.is_constrained(csr.number)
    for _, modelled in features.custom_csrs:
        native.csr_slots[modelled.number] = bindings.MODELLED_SLOT
    return native

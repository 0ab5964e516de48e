"""Checks paging, and that code and read-only data stay as they are."""

from __future__ import annotations

import zlib

from ringcheck.checks.dma_ranges import DmaRanges, DmaWindow
from ringcheck.checks.reporter import Breach
from ringcheck.machine.events import StaleFetch
from ringcheck.targets.npu.monitors.device import CODE_CHANNEL, DeviceModel, JobModel, Phase
from ringcheck.targets.npu.reference.objects import Verdicts
from ringcheck.targets.npu.reference.work import work_of_job
from ringcheck_models.block import Memory
from ringcheck_models.events import JobEnded, JobOutcome, SlotMapped, SlotUnmapped
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import PAGE_BYTES, PAGE_FETCH_CYCLES
from ringcheck_protocol.image import PageEntry, page_table
from ringcheck_protocol.jobs import JobTag

_FETCHES = "from the image to a slot past the resident bytes"


class CodeMonitor:
    shared_attributes = ("_pages", "_stored_pages")

    def __init__(self, device: DeviceModel, image_bytes: bytes) -> None:
        self._device = device
        self._image_bytes = image_bytes[: device.header.image_bytes]
        self._itcm = device.machine.memories["itcm"]
        self._pages = {page.window_address: page for page in page_table(device.header, image_bytes)}
        self._stored_pages = {page.image_offset: page for page in self._pages.values()}
        self._allowed = DmaRanges("ENG-002", _FETCHES, ())
        self._judged = Verdicts()  # Of job records, for as long as `_allowed` holds.
        self._mapped: dict[int, int] = {}  # Window addresses, by slot.
        self._corrupted: dict[int, int] = {}  # The same, until the slot is filled again.
        self._filling = range(0)
        self._read_only: tuple[Memory, bytes] | None = None
        device.reporter.listen(StaleFetch, self._on_stale_fetch)
        device.reporter.listen(SlotMapped, self._on_map)
        device.reporter.listen(SlotUnmapped, self._on_unmap)

    def is_loaded(self) -> bool:
        """Whether the host has put the image in place. Its pages may be damaged."""
        resident = self._image_bytes[: self._device.header.resident_bytes]
        is_resident = self._itcm.holds(self._itcm.base, len(resident)) and (
            self._itcm.read(self._itcm.base, len(resident)) == resident
        )
        return is_resident and self.is_intact_but_for_pages()

    def is_intact_but_for_pages(self) -> bool:
        image = self._device.image
        found = bytearray(self._device.ddr.read(image.start, len(image)))
        for page in self._pages.values():
            stored = slice(page.image_offset, page.image_offset + page.length_bytes)
            found[stored] = self._image_bytes[stored]
        return found == self._image_bytes

    def has_damaged_page(self) -> bool:
        device = self._device
        return device.page_is_corrupt or not all(
            _holds_page(device.ddr, device.image.start + page.image_offset, page)
            for page in self._pages.values()
        )

    def released(self) -> None:
        device, itcm = self._device, self._itcm
        first_slot = itcm.base + -(-device.header.resident_bytes // PAGE_BYTES) * PAGE_BYTES
        slots = DmaWindow(range(first_slot, itcm.end), readable=False)
        self._allowed = DmaRanges(
            "ENG-002", _FETCHES, (DmaWindow(device.image, writable=False), slots)
        )
        self._judged = Verdicts()

    def announced(self) -> None:
        header = self._device.header
        address, length_bytes = header.read_only_address, header.read_only_bytes
        for memory in self._device.machine.memories.values():
            if length_bytes and memory.holds(address, length_bytes):
                self._read_only = (memory, memory.read(address, length_bytes))

    def reset(self) -> None:
        self._mapped.clear()
        self._corrupted.clear()
        self._read_only = None

    def slot_corrupted(self, address: int) -> None:
        """It shows nothing now, so it may be filled as it stands."""
        slot = (address - self._itcm.base) // PAGE_BYTES
        if (window_address := self._mapped.pop(slot, None)) is not None:
            self._corrupted[slot] = window_address

    def check(self) -> None:
        device = self._device
        if device.phase is not Phase.HELD:
            resident = self._image_bytes[: device.header.resident_bytes]
            _require_unchanged("resident code", self._itcm, self._itcm.base, resident)
        if self._read_only is not None:
            memory, data = self._read_only
            _require_unchanged("read-only data", memory, device.header.read_only_address, data)

    def fetch_started(self, record: JobTag) -> None:
        if (fetch := self._judged.by_key.get(record)) is None:
            self._judged.remember(record, fetch := self._judge_fetch(record))
        self._filling, address, page = fetch
        for slot in self._filling:
            self._corrupted.pop(slot, None)
            if slot in self._mapped:
                observed = f"it still shows the page at {self._mapped[slot]:#010x}"
                raise Breach(
                    "CODE-004", f"slot {slot} unmapped before it is filled", observed, field="unmap"
                )
        if page is not None and not _holds_page(self._device.ddr, address, page):
            self._device.page_is_corrupt = True

    def _judge_fetch(self, record: JobTag) -> tuple[range, int, PageEntry | None]:
        """The slots that it fills, the address that it reads, and the page that is stored there."""
        work, base = work_of_job(record), self._itcm.base
        if work is None or work.opcode != Opcode.COPY or record.context_id:
            observed = f"context {record.context_id}: {work or 'no operation'}"
            raise Breach(
                "ENG-002",
                "only the firmware's own copies on the code channel",
                observed,
                field="code channel",
            )
        self._allowed.check_all(work.spans())
        rows, address = work.destination.rows, work.sources[0].rows.low
        slots = range((rows.low - base) // PAGE_BYTES, (rows.high - 1 - base) // PAGE_BYTES + 1)
        return slots, address, self._stored_pages.get(address - self._device.image.start)

    def fetch_ended(self, job: JobModel, event: JobEnded) -> None:
        is_late = event.cycle - job.start_cycle >= PAGE_FETCH_CYCLES
        self._device.fetch_has_failed |= is_late or event.outcome is JobOutcome.ERROR

    def _on_map(self, event: SlotMapped) -> None:
        slot, page = event.slot, self._pages.get(event.window_address)
        if CODE_CHANNEL in self._device.jobs and slot in self._filling:
            raise Breach(
                "CODE-004", f"slot {slot} mapped once it is full", "it is being filled", field="map"
            )
        address = self._itcm.base + slot * PAGE_BYTES
        if page is None or not _holds_page(self._itcm, address, page):
            raise Breach(
                "ECC-004" if self._corrupted.get(slot) == event.window_address else "CODE-005",
                f"slot {slot} holds the page at {event.window_address:#010x}",
                "its bytes fail that page's CRC" if page else "the image has no such page",
            )
        self._mapped[slot] = event.window_address

    def _on_unmap(self, event: SlotUnmapped) -> None:
        self._mapped.pop(event.slot, None)

    def _on_stale_fetch(self, event: StaleFetch) -> None:
        observed = f"it ran {event.pc:#010x} with none since that code was written"
        raise Breach("CODE-004", "a fence.i before new code runs", observed, field="fence.i")


def _holds_page(memory: Memory, address: int, page: PageEntry) -> bool:
    length_bytes = page.length_bytes
    return memory.holds(address, length_bytes) and (
        zlib.crc32(memory.read(address, length_bytes)) == page.crc
    )


def _require_unchanged(what: str, memory: Memory, address: int, data: bytes) -> None:
    found = memory.read(address, len(data))
    if found != data:
        offset = next(n for n in range(len(data)) if found[n] != data[n])
        expected = f"{what} stays {data[offset]:#04x} at {address + offset:#010x}"
        raise Breach("CODE-003", expected, f"{found[offset]:#04x}")

"""Checks the trace's timestamps, and the syncs that put them on the host's clock."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from ringcheck.checks.deadlines import Deadline
from ringcheck.checks.reporter import Breach
from ringcheck.machine.events import HostRegisterWrite
from ringcheck.targets.npu.monitors.device import DeviceModel
from ringcheck.targets.npu.monitors.trace_ring import RecordRing
from ringcheck_models.events import ClockChanged
from ringcheck_protocol.constants import RESPONSE_CYCLES
from ringcheck_protocol.registers import CLOCK_BASE, TIMER_BASE, ClockUnitRegisters, TimerRegisters
from ringcheck_protocol.trace import MAX_SYNC_CYCLES, ClockSync

SYNC_READING_CYCLES = 1_000
"""A sync's other fields are read this close to its timestamp."""

_NOW = TIMER_BASE + TimerRegisters.NOW
_MASK = 0xFFFF_FFFF
_REMEMBERED_CHANGES = 64


class TimeCheck:
    def __init__(self, device: DeviceModel) -> None:
        self._device = device
        self._machine = device.machine
        self._mhz = device.read_register(CLOCK_BASE + ClockUnitRegisters.MHZ, absent=0)
        # Of each change: its cycle, and the MHZ or NOW that it replaced.
        self._mhz_changes: deque[tuple[int, int]] = deque(maxlen=_REMEMBERED_CHANGES)
        self._now_writes: deque[tuple[int, int]] = deque(maxlen=_REMEMBERED_CHANGES)
        self._live: RecordRing | None = None
        self._unsynced: RecordRing | None = None  # Named by a SET_TRACE, and with no sync since.
        self._owed: Deadline | None = None  # A sync, for a change.
        self._previous_cycle = self._sync_cycle = 0
        device.machine.subscribe(ClockChanged, self._on_clock)
        device.machine.subscribe(HostRegisterWrite, self._on_register_write)
        device.deadlines.add_source(self._deadlines)

    def reset(self) -> None:
        self._live = self._unsynced = self._owed = None

    def requested(self, ring: RecordRing) -> None:
        self._unsynced = ring
        if self._live is None:
            self._previous_cycle = self._sync_cycle = self._machine.now - 1

    def switch(self, ring: RecordRing | None) -> None:
        """The reply to a SET_TRACE."""
        self._live = ring
        if ring is None:
            self.reset()
        elif self._unsynced is ring and not ring.was_full:
            raise Breach(
                "TRACE-001",
                "a CLOCK_SYNC before the reply to SET_TRACE",
                "none",
                field="CLOCK_SYNC",
            )

    def on_record(self, ring: RecordRing, timestamp: int) -> None:
        cycle, _ = self._place(timestamp)
        owed = self._owed
        if ring is self._unsynced:
            if ring is self._live and ring.was_full:
                expected = "the sync that SET_TRACE owes as the next record"
                raise Breach("TRACE-006", expected, "another kind", field="owed sync")
        elif owed is not None:
            # A stuck controller owes nothing promptly, though it may trace the watchdog's fault.
            if cycle > self._device.deadlines.due_cycle(owed) and not self._device.was_cpu_stuck:
                expected = f"{owed.expected} at cycle {owed.start_cycle:,} as the next record"
                raise Breach("TRACE-006", expected, "another kind", field="owed sync")
        elif cycle - self._sync_cycle > MAX_SYNC_CYCLES:
            expected = f"no record more than {MAX_SYNC_CYCLES:,} cycles after the last sync"
            raise Breach(
                "TRACE-006",
                expected,
                f"one {cycle - self._sync_cycle:,} cycles after it",
                field="interval",
            )

    def on_sync(self, ring: RecordRing, sync: ClockSync) -> None:
        if sync.reserved0:
            expected, name = "only zero in a sync's reserved0", "ClockSync.reserved0"
            raise Breach("RING-014", expected, f"{sync.reserved0:#x}", field=name)
        earliest, latest = self._place(sync.timestamp)
        self._check_fields(sync, earliest - SYNC_READING_CYCLES, latest + SYNC_READING_CYCLES)
        self._sync_cycle, self._owed = latest, None
        if ring is self._unsynced:
            self._unsynced = None
        # A change that came while the device was making this sync needs another.
        if self._now_writes and latest < (cycle := self._now_writes[-1][0]):
            self._owe(cycle, "the write to NOW")
        if self._mhz_changes:
            cycle = self._mhz_changes[-1][0]
            if sync.mhz != self._mhz or latest + SYNC_READING_CYCLES < cycle:
                self._owe(cycle, "the change of MHZ")

    def _place(self, timestamp: int) -> tuple[int, int]:
        """The first and last cycle, since the record before, at which NOW read this."""
        end, timer = self._machine.now, self._machine.read_register(_NOW)
        previous, writes = self._previous_cycle, self._now_writes
        cycle = end - ((timer - timestamp) & _MASK)
        if cycle > previous and not (writes and writes[-1][0] > previous):
            self._previous_cycle = cycle
            return cycle, cycle
        cycles = []
        for start, replaced in (*reversed(writes), (0, 0)):
            cycle = end - ((timer - timestamp) & _MASK)
            if cycle >= start and cycle > previous:
                cycles.append(cycle)
            end, timer = start, replaced
        if not cycles:
            expected = f"a timestamp that NOW has shown since cycle {previous:,}"
            observed = f"{timestamp:,}, and NOW is {self._machine.read_register(_NOW):,}"
            raise Breach("TRACE-005", expected, observed, field="timestamp")
        self._previous_cycle = cycles[-1]
        return cycles[-1], cycles[0]

    def _check_fields(self, sync: ClockSync, first_cycle: int, last_cycle: int) -> None:
        """Works back from the clock as it is now, through its changes."""
        # Reading REFERENCE_LOW would latch the high half, and a monitor must change nothing.
        count: int | None = getattr(self._machine.blocks.get("clock"), "nanoseconds", None)
        changes = self._mhz_changes
        if count is None or (len(changes) == changes.maxlen and changes[0][0] > first_cycle):
            return
        least = most = count
        end, mhz, frequencies = self._machine.now, self._mhz, set()
        for start, replaced in (*reversed(changes), (0, 0)):
            least -= (end - max(start, first_cycle)) * 1000 // mhz + 2
            most -= max(end - max(start, last_cycle), 0) * 1000 // mhz
            if start <= last_cycle:
                frequencies.add(mhz)
            if start < first_cycle or not replaced:
                break
            end, mhz = start, replaced
        if sync.mhz not in frequencies:
            expected = " or ".join(f"{mhz:,}" for mhz in sorted(frequencies))
            raise Breach(
                "TRACE-005", f"a sync with {expected} MHz", f"{sync.mhz:,} MHz", field="mhz"
            )
        reference = sync.reference_high << 32 | sync.reference_low
        if not least <= reference <= most:
            expected = f"a sync with a reference from {max(least, 0):,} to {most:,} ns"
            raise Breach("TRACE-005", expected, f"{reference:,} ns", field="reference")

    def _owe(self, cycle: int, change: str) -> None:
        ring = self._live or self._unsynced
        if self._owed is None:
            self._owed = Deadline(cycle, RESPONSE_CYCLES, "TRACE-006", f"a CLOCK_SYNC for {change}")
            if ring is not None and ring is not self._unsynced:
                ring.was_full = ring.may_be_full

    def _deadlines(self) -> Iterator[Deadline]:
        """A sync that may have found the ring full is owed only before the next record."""
        if self._owed is not None and self._live is not None and not self._live.was_full:
            yield self._owed

    def _on_clock(self, event: ClockChanged) -> None:
        if event.mhz != self._mhz:
            self._mhz_changes.append((event.cycle, self._mhz))
            self._mhz = event.mhz
            self._owe(event.cycle, "the change of MHZ")

    def _on_register_write(self, event: HostRegisterWrite) -> None:
        if event.address == _NOW:
            self._now_writes.append((event.cycle, self._machine.read_register(_NOW)))
            self._owe(event.cycle, "the write to NOW")

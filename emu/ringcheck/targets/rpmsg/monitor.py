"""Watches what the remote does in the rings and buffers."""

from ringcheck.checks.cpu import TrapMonitor
from ringcheck.checks.reporter import Breach, Reporter
from ringcheck.checks.requirements import Level
from ringcheck.checks.transfers import Transfers
from ringcheck.machine.events import WatchedAccesses
from ringcheck.target.remoteproc import overlap
from ringcheck.targets.rpmsg.layout import HostLayout
from ringcheck.targets.rpmsg.requirements import REQUIREMENTS
from ringcheck.targets.rpmsg.vring import USED_ENTRY, Offer, Vring
from ringcheck_models.block import DmaEnded, DmaStarted
from ringcheck_models.events import HostNotified

_RESERVED = range(8, 12)


class UsedRing:
    """As the remote's stores left it, since memory has moved on when they are reported."""

    def __init__(self, vring: Vring, data: bytes) -> None:
        self.vring, self.data, self.descriptor_loads = vring, bytearray(data), 0
        self.written = -1 if vring.published else 0  # An entry may have been begun unwatched.
        self.fences: dict[int, int] = {}
        self.unnotified_fence: int | None = None


class RingMonitor:
    def __init__(self, reporter: Reporter, layout: HostLayout, is_enforcing: bool) -> None:
        self.lapses: dict[str, tuple[str, str, int | None]] = {}
        """The first of each requirement that ends no run: a SHOULD, or one that is waived."""
        self.buffers: dict[int, Offer] = {}
        """The latest offer of each, by its address."""
        self.is_ready, self.focus = False, ""
        self._reporter, self._layout, self._is_enforcing = reporter, layout, is_enforcing
        self._rings: list[UsedRing] = []
        self._watches: list[tuple[int, int, bool]] = []
        self._transfers: dict[str, DmaStarted] = {}
        """The latest of each engine, while it runs."""
        reporter.listen(WatchedAccesses, self._on_accesses)
        reporter.listen(HostNotified, self._on_notified)
        Transfers(reporter, self._on_dma, self._on_dma_ended)
        if "RUN-001" not in layout.waived:
            TrapMonitor(reporter, "RUN-001", allows_ecall=True)

    def enforces(self, rule: str) -> bool:
        """With the monitors off, that is only the `focus` of a conformance case."""
        is_on = (self._is_enforcing or rule == self.focus) and rule not in self._layout.waived
        return is_on and REQUIREMENTS[rule].level is Level.MUST

    def object(self, rule: str, expected: str, observed: str, pc: int | None = None) -> None:
        if self.enforces(rule):
            raise Breach(rule, expected, observed, pc)
        self.lapses.setdefault(rule, (expected, observed, pc))

    def watch(self, *vrings: Vring) -> None:
        """With none, it stops. The index that a remote may poll is watched only for stores."""
        machine, pool = self._reporter.machine, self._layout.pool
        for each in self._watches:
            machine.unwatch(*each)
        self._transfers.clear()
        self._rings = [UsedRing(e, machine.read(e.used, e.end - e.used)) for e in vrings]
        self._watches = [(pool.start, pool.stop - pool.start, True)] * bool(vrings)
        for vring in vrings:
            after = vring.available + 4
            self._watches += [(vring.table, 16 * vring.size, True), (vring.available, 4, False)]
            self._watches += [(after, vring.end - after, True)]
        for each in self._watches:
            machine.watch(*each)

    def _on_accesses(self, event: WatchedAccesses) -> None:
        for access in event.accesses:
            self._on_access(*access)

    def _on_dma_ended(self, event: DmaEnded) -> None:
        self._transfers.pop(event.source, None)

    def _on_dma(self, event: DmaStarted) -> None:
        self._transfers[event.source] = event
        for spans, is_write in ((event.reads, False), (event.writes, True)):
            for span in spans:
                for start, length, _ in self._watches:
                    first, end = max(span.start, start), min(span.stop, start + length)
                    is_used_ring = any(r.vring.used <= first < r.vring.end for r in self._rings)
                    if first < end and not is_used_ring:
                        self._on_access(first, end - first, 0, is_write, -1, None)

    def _on_access(
        self, address: int, size: int, value: int, is_write: bool, fence: int, pc: int | None
    ) -> None:
        pool = self._layout.pool
        if pool.start <= address < pool.stop:
            offset = (address - pool.start) % pool.step
            buffer = self.buffers.get(address - offset)
            # A load of a word may take in a little more than is there.
            last = address + (size - 1 if is_write or size > 4 else 0)
            if not (buffer and buffer.is_out and address in buffer.span and last in buffer.span):
                self._on_stray(address, last, is_write, pc, buffer)
            elif is_write and buffer.is_writable:
                buffer.written |= (1 << size) - 1 << offset
                buffer.fence = fence
            elif is_write:
                is_reserved = offset in _RESERVED and offset + size - 1 in _RESERVED
                rule = "MEMORY-004" if is_reserved else "MEMORY-003"
                self.object(rule, "no store", f"one to byte {offset} of buffer {buffer.head}", pc)
            return
        for ring in self._rings:
            vring = ring.vring
            if vring.used <= address < vring.end:
                if is_write:
                    self._on_used_store(ring, address - vring.used, size, value, fence, pc)
            elif vring.table <= address < vring.used_event + 2:
                if is_write:
                    rule = "MEMORY-001" if address < vring.available else "MEMORY-002"
                    self.object(rule, "no store", f"one to {address:#010x}, in {vring.name}", pc)
                elif address < vring.available and vring.is_looped:
                    ring.descriptor_loads += 1
                    # Enough for the longest chain, read several times and a byte at a time.
                    if ring.descriptor_loads > 128 * vring.size + 1024:
                        raise Breach("HOSTILE-003", "an end to a chain", "a walk that has none", pc)
            elif vring.table <= address < vring.end:
                self._on_stray(address, address, is_write, pc, None)

    def _on_stray(
        self, address: int, last: int, is_write: bool, pc: int | None, buffer: Offer | None
    ) -> None:
        for other in (each for ring in self._rings for each in ring.vring.out.values()):
            if address in other.span and last in other.span and other.is_writable >= is_write:
                return
        observed = f"a {'store to' if is_write else 'load from'} {last:#010x}"
        if buffer is not None and buffer.is_out:
            expected = f"only the {len(buffer.span):,} bytes at {buffer.span.start:#010x}"
        elif self._layout.pool.start <= address < self._layout.pool.stop:
            return self.object("MEMORY-007", "only buffers that are out", observed, pc)
        else:
            expected = "only the parts of the vring"
        self.object("MEMORY-005" if is_write else "MEMORY-006", expected, observed, pc)

    def _on_used_store(
        self, ring: UsedRing, offset: int, size: int, value: int, fence: int, pc: int | None
    ) -> None:
        vring, data = ring.vring, ring.data
        old, size = data[offset : offset + size], min(size, len(data) - offset)
        data[offset : offset + size] = new = (value % (1 << 8 * size)).to_bytes(size, "little")
        if offset < 2 and data[0] + 256 * data[1] > (not vring.has_events):
            self.object("NOTIFY-006", "no other flags", f"{data[0] + 256 * data[1]:#x}", pc)
        if offset < 4 and offset + size > 2 and new != old:
            if size == 1:
                self.object("USED-009", "a store of 16 bits", "one of a byte", pc)
                vring.may_be_torn = True
            for _ in range(vring.distance_to(data[2] + 256 * data[3], pc)):
                self._on_published(ring, fence, pc)
        elif 4 <= offset < len(data) - 2:
            slot = (offset - 4) // 8
            if (vring.published - 1 - slot) % vring.size < len(vring.returned) and new != old:
                self.object("USED-008", "no store", f"one to entry {slot} of {vring.name}", pc)
            ring.written |= (1 << size) - 1 << offset - 4
            ring.fences[slot] = fence

    def _on_published(self, ring: UsedRing, fence: int, pc: int | None) -> None:
        vring = ring.vring
        slot = vring.published % vring.size
        if not self.is_ready:
            self.object("START-002", "no used buffer yet", f"one on {vring.name}", pc)
        if ring.written >> 8 * slot & 0xFF != 0xFF:
            self.object("USED-001", f"a new entry {slot} in {vring.name}", "the index first", pc)
        ring.written &= ~(0xFF << 8 * slot)
        head, length = USED_ENTRY.unpack_from(ring.data, 4 + 8 * slot)
        buffer, ring.descriptor_loads = vring.claim(head, length, pc), 0
        if fence in (ring.fences.get(slot), buffer.fence):
            self.object("USED-002", f"a fence before the index of {vring.name}", "none", pc)
        for engine, transfer in self._transfers.items():
            if any(overlap(buffer.span, each) for each in (*transfer.reads, *transfer.writes)):
                rule = "USED-006" if buffer.is_writable else "MEMORY-007"
                self.object(rule, f"{engine} to be done with buffer {head}", "the index first", pc)
        if ring.unnotified_fence is None:
            ring.unnotified_fence = fence
        observed = f"{length:,} for buffer {head} of {vring.name}"
        if buffer.is_writable and length > len(buffer.span):
            self.object("USED-005", f"a length of at most {len(buffer.span):,}", observed, pc)
        elif buffer.is_corrupt and buffer.is_writable and length:
            if any(overlap(buffer.span[:length], each) for each in self._layout.remoteproc.private):
                raise Breach("HOSTILE-005", "no message over its own memory", observed, pc)
        elif length > (buffer.written ^ buffer.written + 1).bit_length() - 1:
            self.object("USED-010", "the length of what was written", observed, pc)

    def _on_notified(self, event: HostNotified) -> None:
        if not self.is_ready:
            self.object("START-003", "no notification yet", "one")
        rings = [ring for ring in self._rings if ring.vring.number in event.channels]
        if {r.unnotified_fence for r in rings} - {None} == {self._reporter.machine.fence_count}:
            self.object("NOTIFY-005", "a fence after the used index", "none")
        for ring in rings:
            ring.unnotified_fence = None

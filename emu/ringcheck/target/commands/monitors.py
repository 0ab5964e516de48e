"""Watches what the device does in the host's memory."""

from __future__ import annotations

from collections.abc import Iterator

from ringcheck.checks.fences import require_fence
from ringcheck.checks.reporter import Breach, Reporter
from ringcheck.checks.transfers import Transfers
from ringcheck.machine.events import Access, WatchedAccesses
from ringcheck.machine.machine import Machine
from ringcheck.target.commands.channel import Channel
from ringcheck.target.commands.ledger import Ledger, holds
from ringcheck_models.block import DmaEnded, DmaStarted
from ringcheck_models.events import HostInterrupted

_IDLE_REASONS = {
    "HANDLE": "no command had a dead handle",
    "REFUSAL": "no command had a field that is not valid",
    "GRANT": "no DMA or store reached the host's memory",
    "DEAD-QUEUE": "no queue was deleted or reset",
    "OVERWRITE": "the controller stored no result",
    "ORDER": "no publication was checked for a fence",
    "READ-ONCE": "no load of a command was checked",
    "FALSE-ALARM": "the target gives no fault_statuses",
    "PROGRESS": "the host made no resource of its own accord",
}


class MemoryMonitor:
    def __init__(self, ledger: Ledger, host_memory: range) -> None:
        self.channels: list[Channel] = []
        """Those that are alive."""
        self.granted: list[range] = []
        """Memory that is the device's until the next reset."""
        self.used_rules: set[str] = set()
        self.is_booting = self.is_resetting = False
        self._ledger, self._host_memory = ledger, host_memory
        self._machine: Machine | None = None
        self._index_registers: set[int] = set()
        self._transfers: dict[tuple[str, int], DmaStarted] = {}
        self._publication_fence: int | None = None

    def attach(self, reporter: Reporter) -> None:
        """On a board it is not attached, and only keeps the list of channels."""
        self._machine = reporter.machine
        self._machine.watch(self._host_memory.start, len(self._host_memory), reads=True)
        reporter.listen(WatchedAccesses, self._on_accesses)
        reporter.listen(HostInterrupted, self._on_interrupt)
        Transfers(reporter, self._on_dma, self._on_dma_end)

    def add(self, channel: Channel) -> None:
        self.channels.append(channel)
        for address in (channel.pair.complete.tail, channel.pair.submit.head):
            is_new = address is not None and address not in self._index_registers
            if self._machine and address and is_new and address not in self._host_memory:
                self._index_registers.add(address)
                self._machine.watch(address, 4)

    def reset(self) -> None:
        """Transfers that survive it are the business of RESET-WRITES."""
        self.channels, self.granted, self._transfers = [], [], {}
        self._publication_fence = None

    def check_transfers(self) -> None:
        """A result ends its command's grants, so each running transfer needs another."""
        for event in self._transfers.values():
            self._check_transfer(event, "still ")

    def unchecked(self) -> Iterator[str]:
        for rule, reason in _IDLE_REASONS.items():
            if rule not in self.used_rules:
                yield f"{rule}: {reason}"
        if "ORDER" in self.used_rules and "interrupt" not in self.used_rules:
            yield "the fence before an interrupt: no block emitted HostInterrupted"

    def _on_dma(self, event: DmaStarted) -> None:
        if not self.is_resetting:
            self._transfers[event.source, event.transfer] = event
            self._check_transfer(event, "")

    def _on_dma_end(self, event: DmaEnded) -> None:
        own = [number for source, number in self._transfers if source == event.source]
        self._transfers.pop((event.source, event.transfer or max(own, default=0)), None)

    def _check_transfer(self, event: DmaStarted, still: str) -> None:
        memory = self._host_memory
        for spans, is_write, verb in (
            (event.reads, False, "reads"),
            (event.writes, True, "writes"),
        ):
            for span in filter(None, spans):
                if span.start < memory.stop and memory.start < span.stop:
                    self._require_grant(span, is_write, f"DMA {still}{verb}", None)

    def _require_grant(self, span: range, is_write: bool, act: str, pc: int | None) -> None:
        self.used_rules.add("GRANT")
        if self._ledger.grants(span, is_write) or any(holds(m, span) for m in self._ring_memory()):
            return
        observed = f"{act} {span.start:#010x} to {span.stop:#010x}"
        for each in self._ledger.holdings:
            if each.channel and is_write and any(span.start in m for m in each.channel.memory):
                expected = f"nothing more for {each.name}, which is {each.cause}"
                raise Breach("DEAD-QUEUE", expected, observed, pc, field=each.cause)
        flights = [f"{each.name} {each.tag}" for each in self._ledger.flights.values()]
        shown = ", ".join(flights[:4]) + ", and more" * (len(flights) > 4)
        expected = f"only what the commands in flight grant: {shown or 'there is none'}"
        raise Breach("GRANT", expected, observed, pc, field=act)

    def _ring_memory(self) -> Iterator[range]:
        yield from self.granted
        for channel in self.channels:
            yield from channel.memory
        for flight in self._ledger.flights.values():  # A new queue may be set up at once.
            if flight.made is not None:
                yield from flight.made.memory

    def _on_accesses(self, event: WatchedAccesses) -> None:
        for access in () if self.is_resetting else event.accesses:
            address = access.address
            is_shared = address in self._host_memory
            if not is_shared and address not in self._index_registers:  # Another monitor's watch.
                continue
            for channel in self.channels:
                pair = channel.pair
                if address in pair.submit.memory or address == pair.submit.head:
                    if access.is_write:
                        channel.note_hand_back(access)
                    elif address != pair.submit.head:
                        self._on_command_load(channel, access)
                    break
                if address in pair.complete.memory or address == pair.complete.tail:
                    if access.is_write and not self.is_booting:
                        self._on_result_store(channel, access)
                    break
            else:
                if is_shared:
                    self._on_other_access(access)

    def _on_other_access(self, access: Access) -> None:
        address, end = access.address, access.address + access.size
        if access.is_write:
            if access.value or not self.is_booting:  # Start-up code may clear all memory.
                self._require_grant(
                    range(address, end), True, "the controller stores to", access.pc
                )
        # A load of a whole word may take in a little more than is granted, at either end.
        elif not self.is_booting and not self._ledger.grants(range(end - 1, end), False):
            self._require_grant(
                range(address, address + 1), False, "the controller loads", access.pc
            )

    def _on_command_load(self, channel: Channel, access: Access) -> None:
        ring = channel.pair.submit
        offset = access.address - ring.memory.start
        if not channel.unread >> offset & 1:
            return
        if channel.returned >> offset & 1:
            expected = "no load from a command that has been handed back"
            raise Breach(
                "ORDER", expected, f"one {_source(channel, access)}", access.pc, field="handed back"
            )
        is_first = channel.reads.take(offset, access.size)
        if channel.pair.read_once:
            self.used_rules.add("READ-ONCE")
            if not is_first:
                observed = f"a second load {_source(channel, access)}"
                raise Breach("READ-ONCE", "one load of each byte", observed, access.pc)

    def _on_result_store(self, channel: Channel, access: Access) -> None:
        ring = channel.pair.complete
        self.used_rules.add("OVERWRITE")
        channel.published = max(channel.published, channel.collected)
        if access.address == ring.tail:
            if not ring.marker:
                self._follow_tail(channel, access.value)
                self._on_publication(channel, access)
            return
        offset = access.address - ring.memory.start
        distance = (offset - channel.collected) % ring.size_bytes
        waiting = channel.published - channel.collected
        if distance < waiting:
            observed = f"a store to {access.address:#010x}, in the ring of {channel.name}"
            if waiting - distance <= ring.entry.size_bytes and waiting < ring.size_bytes:
                expected = "no store to a result after its publication"
                raise Breach("ORDER", expected, observed, access.pc, field="late body")
            expected = "no store to a result that the host has yet to collect"
            raise Breach("OVERWRITE", expected, observed, access.pc)
        mark = ring.stored_mark(channel.published, access.address, access.size, access.value)
        if mark == ring.mark(channel.published, False):
            channel.published += channel.result_bytes(channel.published)
            if ring.padding and ring.bytes_to_end(channel.published) < ring.entry.size_bytes:
                channel.published += ring.bytes_to_end(channel.published)
            self._on_publication(channel, access)
            return
        channel.body_fence = access.fence_count

    def _follow_tail(self, channel: Channel, index: int) -> None:
        channel.published += channel.pair.complete.distance(channel.published, index)

    def _on_publication(self, channel: Channel, access: Access) -> None:
        if channel.pair.fences:
            self.used_rules.add("ORDER")
            between = "a result's body and its publication"
            require_fence("ORDER", between, channel.body_fence, access.fence_count, "publication")
            self._publication_fence = access.fence_count
        channel.body_fence = None

    def _on_interrupt(self, _: HostInterrupted) -> None:
        self.used_rules.add("interrupt")
        assert self._machine is not None
        between, fence = "a result's publication and its interrupt", self._machine.fence_count
        require_fence("ORDER", between, self._publication_fence, fence, "interrupt")


def _source(channel: Channel, load: Access) -> str:
    return f"from {load.address:#010x}, in the ring of {channel.name}"

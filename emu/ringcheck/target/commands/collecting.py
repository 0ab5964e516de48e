"""The half of a command session that opens queues, waits, and takes results."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from construct import Container

from ringcheck.checks.reporter import Breach
from ringcheck.describe.rings import RingPair
from ringcheck.scenario import StepFailed
from ringcheck.target.commands.channel import Channel
from ringcheck.target.commands.ledger import Flight, Holding, Ledger, holds
from ringcheck.target.commands.monitors import MemoryMonitor
from ringcheck.target.polling import MessageSent, PollingSession
from ringcheck_models.block import Event
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

if TYPE_CHECKING:
    from ringcheck.target.commands.target import RingTarget

ALIGNMENT_BYTES = 64


@frozen
class CommandEnded(Event):
    """The host has collected a result."""

    kind: ClassVar[str] = "result_collected"
    queue: str
    command: str
    tag: int
    status: int
    in_flight: int


@frozen
class CommandSent(MessageSent):
    queue: str
    command: str
    tag: int
    in_flight: int


class CollectingSession(PollingSession):
    def __init__(self, target: RingTarget) -> None:
        super().__init__(target)
        self.ledger = Ledger()
        self._host_memory = target.host_memory
        self._free = self._host_memory
        self._watch = MemoryMonitor(self.ledger, self._host_memory)
        if self._monitors:
            self._watch.attach(self._monitors.reporter)
        self._watch.used_rules |= {"FALSE-ALARM"} if target.fault_statuses else set()
        self._is_interrupt_driven = self._declaration.gives(target, "acknowledge")
        self._is_holding = self._is_waiting = False
        self._lost_expectations: tuple[str, ...] = ()

    def allocate(self, size_bytes: int, is_granted: bool = False) -> range | None:
        """None if the memory is used up. No byte is used twice, so that a late access shows.

        The target's own memory comes from the top, since its fixed rings are not known in `start`.
        """
        free = self._free
        if is_granted:
            start = (free.stop - size_bytes) & -ALIGNMENT_BYTES
        else:
            start = free.start + -free.start % ALIGNMENT_BYTES
        memory = range(start, start + size_bytes)
        if size_bytes < 0 or not holds(free, memory):
            return None
        # With a gap, so that an overrun lands in no neighbour.
        self._free = (
            range(free.start, start - 1) if is_granted else range(memory.stop + 1, free.stop)
        )
        self._watch.granted += [memory] * is_granted
        return memory

    def hold(self) -> None:
        self.boot()
        self._is_holding = True
        self._deadline = None
        self.tell("The host stopped collecting results.")

    def await_results(self) -> None:
        self._await(lambda: not self.ledger.flights)

    def finish(self) -> None:
        self.await_results()
        super().finish()
        if self._is_ready:  # A result that nobody asked for may come with no interrupt.
            self._take_all()

    def queue_lines(self) -> list[str]:
        """For gdb and for fault bundles."""
        lines = []
        for channel in self._watch.channels:
            pair = channel.pair
            tail, head = (
                pair.submit.index(channel.submitted),
                pair.complete.index(channel.collected),
            )
            lines.append(f"{channel.name}: submitted up to {tail}, collected up to {head}")
            for flight in self.ledger.flights.values():
                if flight.channel is channel:
                    lines.append(f"  {flight.name} {flight.tag} is in flight: {flight.data.hex()}")
        return lines

    def _await(self, is_done: Callable[[], bool]) -> None:
        """Wait for the device, or for a reset. A hold ends once the rings could fill."""
        if is_done():
            return
        epoch = self._reset_count
        if self._is_holding:
            self.run(self._cycles())
            self._is_holding = False
            if self._is_ready:
                self._take_all()
        self._is_waiting = True
        self._expect_progress()
        self._wait_until(lambda: self._reset_count != epoch or is_done())
        self._is_waiting = False
        self._expect_progress()

    def _cycles(self) -> int:
        if self._result_cycles is None:
            self._result_cycles = int(self._setting("result_cycles"))
        return self._result_cycles

    def _expect_progress(self) -> None:
        """Commands may queue behind any others, so only the gap between results is bounded."""
        flights = self.ledger.flights
        if not self._is_ready:
            return
        if self._is_holding or not (flights or self._is_waiting):
            self._deadline = None
        elif self._deadline is None:
            oldest = next(iter(flights.values()), None)
            expected = "a command's entry to be handed back"
            if oldest is not None:
                expected = (
                    f"a result for {oldest.name} {oldest.tag} on {oldest.channel.name}, or any"
                )
            self._expect("ONE-RESULT", expected, self._cycles())

    def _open(self, queue: Holding | None) -> Channel:
        pair = self._declaration.call_plainly(self.target.rings, queue)
        place = f"{self._declaration.place}: rings"
        if not isinstance(pair, RingPair):
            raise InputError(f"{place}: must return a RingPair, not {pair!r}")
        for ring in (pair.submit, pair.complete):
            if not holds(self._host_memory, ring.memory):
                raise InputError(
                    f"{place}: the ring at {ring.memory.start:#x} is not in host_memory"
                )
        for name, message in self.messages.items():
            command = message.definition
            if command.on is (queue and queue.resource):
                if not pair.submit.length and command.size_bytes > pair.submit.entry.size_bytes:
                    raise InputError(f"{place}: the command {name} is larger than an entry")
                if command.makes and not (pair.handle or command.chosen_handle):
                    raise InputError(f"{place}: needs a handle, for what the command {name} makes")
        for check, is_on in (("fences", pair.fences), ("READ-ONCE", pair.read_once)):
            if not is_on:
                self._note_off(f"{check}: a RingPair turns that off")
        name = queue.name if queue else "the first queue"
        channel = Channel(self.chip, pair, self._host_memory, name)
        self._reserve(*channel.memory, *self.target.always_granted, *self.target.never_allocated)
        self._watch.add(channel)
        return channel

    def _reserve(self, *ranges: range) -> None:
        for fixed in ranges:
            if self._free.start < fixed.stop and fixed.start < self._free.stop:
                parts = range(self._free.start, fixed.start), range(fixed.stop, self._free.stop)
                self._free = max(parts, key=len)

    def _start(self) -> None:
        self._watch.reset()
        self._watch.granted += self.target.always_granted
        self._reserve(*self.target.always_granted, *self.target.never_allocated)
        self._watch.is_booting = self._watch.is_resetting = True
        super()._start()
        self._watch.is_resetting = False
        self._open(None)

    def _begin_epoch(self) -> None:
        super()._begin_epoch()
        if self.ledger.flights:
            self.tell(f"A reset dropped the commands in flight: {len(self.ledger.flights):,}.")
        self._drop(None)
        for holding in self.ledger.holdings:
            if holding.died is None:
                self._watch.used_rules |= {"DEAD-QUEUE"} if holding.channel else set()
                self.ledger.end(holding, "from before a reset")
        self._is_holding = False

    def _drop(self, channel: Channel | None) -> None:
        for flight in self.ledger.drop(channel):
            if flight.rewrite and self._rewrites:
                self._rewrites.withdraw(flight.rewrite[0])
            if flight.expected is not None:
                self._lost_expectations += (f"{flight.name} {flight.tag}",)

    def doubts(self) -> list[str]:
        lost = (
            f"{each} was dropped, so it had no status to expect" for each in self._lost_expectations
        )
        return [*super().doubts(), *lost]

    def _poll(self) -> None:
        super()._poll()
        self._watch.is_booting = not self._is_ready

    def _collect(self) -> None:
        """As a driver does: only at an interrupt, if the device has one."""
        if self._is_holding:
            if self.machine is None and self._is_interrupted:  # Or no wait would let time pass.
                self._ask("acknowledge")
        elif self._is_interrupted or not self._is_interrupt_driven:
            self._take_all()

    def _take_all(self) -> None:
        if self._is_interrupt_driven:
            self._ask("acknowledge")
        for channel in tuple(self._watch.channels):
            if channel in self._watch.channels and self._take(channel):
                channel.give_back()
        self._expect_progress()

    def _take(self, channel: Channel) -> bool:
        before = channel.collected
        try:
            while (result := channel.take()) is not None:
                self._on_result(channel, result)
        except Breach as breach:
            self._fail(breach)
        return channel.collected != before

    def _on_result(self, channel: Channel, result: dict[str, Any]) -> None:
        pair, ledger = channel.pair, self.ledger
        width = pair.complete.entry.fields[pair.result_tag].width
        tag = result[pair.result_tag] % (1 << width)  # It may be signed.
        status = result[pair.status]
        flight = ledger.flights.pop((channel, tag), None)
        if flight is None:
            observed = f"one on {channel.name} for {tag}, which is not in flight"
            raise Breach("ONE-RESULT", "one result for each command", observed, field="unasked")
        flight.is_done, self._deadline, self.last_result = True, None, Container(result)
        versions = [flight.as_sent()]
        if flight.rewrite and self._rewrites:
            self._rewrites.withdraw(flight.rewrite[0])
            versions += [versions[0] | flight.rewrite[1]] * flight.rewrite[0].is_made
        self.tell(f"{flight.name} {tag} on {channel.name} ended with status {status}.")
        facts = channel.name, flight.name, tag, status, len(ledger.flights)
        self._emit(CommandEnded(self._transport.now, "host", *facts))
        self._note_state((flight.name, status, len(ledger.flights).bit_length()))
        if status in self.target.fault_statuses and not self.chip.injected:
            observed = f"status {status} for {flight.name} {tag}"
            raise Breach("FALSE-ALARM", "no sign of a fault", observed, field=f"status {status}")
        if flight.is_plain and len(versions) == 1 and status in self.target.malformed_statuses:
            expected, observed = f"a valid {flight.name} to be understood", f"status {status}"
            raise Breach("REFUSAL", expected, observed, field=f"valid {flight.name}")
        if status == pair.ok:
            ledger.check_success(flight)
            self._take_effect(flight, result)
        elif flight.made is not None:
            ledger.holdings.remove(flight.made)
        self._watch.check_transfers()
        if flight.expected not in (None, status):
            what = f"{flight.name} {tag} had another status"
            raise StepFailed(what, flight.expected, status, flight.name)
        commands = [Container(each, command=flight.name) for each in versions]
        self._check_result(flight.name, commands, self.last_result)

    def _take_effect(self, flight: Flight, result: dict[str, Any]) -> None:
        command, ledger = flight.command, self.ledger
        for name in command.frees:
            freed = next((each for each in ledger.candidates(flight, name) if each.is_alive), None)
            for ended in ledger.end(freed, "freed") if freed else ():
                if ended.channel in self._watch.channels:
                    assert ended.channel is not None
                    self._watch.used_rules.add("DEAD-QUEUE")
                    self._watch.channels.remove(ended.channel)
                    self._take(ended.channel)
                    self._drop(ended.channel)
        if (made := flight.made) is not None:
            chosen = command.chosen_handle
            handle = flight.fields[chosen] if chosen else result[flight.channel.pair.handle or ""]
            ledger.name_handle(made, handle)
            is_queue = any(each.definition.on is made.resource for each in self.messages.values())
            if is_queue and made.died is None:
                made.channel = self._open(made)

    def _idle_checks(self, granted: str = "host_memory") -> Iterator[str]:
        yield from super()._idle_checks(granted)
        yield from self._watch.unchecked()

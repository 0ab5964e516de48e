"""The session of a target with rings: it turns names into handles, and submits commands."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ringcheck.checks.reporter import Breach
from ringcheck.describe.commands import RESETS, Command, Resource, host_actions, operand
from ringcheck.describe.messages import Fields
from ringcheck.scenario import Inconclusive
from ringcheck.target.commands.collecting import CollectingSession, CommandSent
from ringcheck.target.commands.ledger import Flight, Holding
from ringcheck.target.commands.steps import REFERENCE, Enqueue
from ringcheck.target.rewrites import PendingRewrite, changed_span

if TYPE_CHECKING:
    from ringcheck.target.commands.target import RingTarget

_POLL_CYCLES = 64


class _Unsent(Exception):
    """The host cannot send a command, and the device is not at fault."""


class CommandSession(CollectingSession):
    """A resource that a step names is made if it does not exist, so any steps can be left out."""

    def __init__(self, target: RingTarget) -> None:
        super().__init__(target)
        self._names: dict[tuple[Resource, str], Holding] = {}
        self._tags: dict[str, int] = {}
        self._actions = host_actions(type(target))
        self.next_tag = 1

    def boot(self) -> None:
        if self.machine is None and self._must_start and not self._reset_count:
            # A board is as the last run left it.
            for name in [each for each in self._actions if self._resets(each)][:1]:
                self._act(name)
        super().boot()

    def submit(self, step: Enqueue) -> bool:
        """Returns whether it was sent."""
        try:
            self._submit(step)
        except _Unsent as cause:
            if step.expect is not None:
                raise Inconclusive(f"{step.command} was not sent: {cause}") from None
            self.tell(f"A {step.command} was not sent: {cause}.")
            self._note_off(f"a command that could not be sent: {cause}")
            return False
        return True

    def churn(self, label: str, count: int) -> None:
        """A handle that comes round again is freed under its first name, which must be refused."""
        self.boot()
        field, resource = next(iter(self.messages[label].definition.frees.items()))
        first_names: dict[int | None, str] = {}
        for _ in range(count):
            try:
                made = self._make(resource, None, None, size_index=0)
            except _Unsent as cause:
                self._note_off(f"a command that could not be sent: {cause}")
                return
            name = first_names.setdefault(made.handle, made.name) if made.is_unique else made.name
            self.submit(Enqueue(label, fields={field: name}))
            self.await_results()

    def act(self, name: str) -> None:
        self.boot()
        self._act(name)

    def _resets(self, action: str) -> bool:
        return bool(getattr(getattr(self.target, self._actions[action]), RESETS))

    def _act(self, name: str) -> None:
        resets = self._resets(name)
        self.tell(f"The host's action {name} began.")
        if resets:
            self._begin_epoch()
        self._is_starting = self._watch.is_resetting = resets
        self._ask(self._actions[name])
        self._end_starting()
        self._pass_time(0)
        self._poll()

    def pause_until(self, condition: Callable[[], object], what: str) -> None:
        """For a target's own methods. A fault ends it early, as that may undo what they did."""
        cycles = self._setting("boot_cycles")
        start_cycle, fault_count = self._transport.now, self._fault_count
        while not condition() and self._fault_count == fault_count:
            if (waited := self._transport.now - start_cycle) > cycles:
                self._fail(Breach("BOOT", f"{what} within {cycles:,} cycles", "none", field="wait"))
            self._pass_time(max(_POLL_CYCLES, waited // 4))

    def check_progress(self) -> None:
        self._stop_faults()
        self.await_results()
        self._forget_faults()
        commands = {name: each.definition for name, each in self.messages.items()}
        working = [name for name, each in commands.items() if each.reads or each.writes]
        for name in working or list(commands)[:1]:
            self.submit(Enqueue(name))
            self.await_results()

    def _submit(self, step: Enqueue) -> Flight:
        self.boot()
        command: Command = self.messages[step.command].definition
        epoch, ledger = self._reset_count, self.ledger
        queue = self._holding(command.on, step.on, None, must_live=True) if command.on else None
        fields, stale = self._fields(command, step, queue)
        if (made := command.makes) is not None:
            # Or the doorbell of a queue that is already freed could reach its successor.
            self._await(lambda: not ledger.is_freeing(made))
        if self._reset_count != epoch or (queue and not queue.is_alive):
            raise _Unsent("a reset or a deletion came first")
        channel = queue.channel if queue else self._watch.channels[0]
        assert channel is not None
        ring = channel.pair.submit
        memory = tuple(self._allocated(command, fields))
        data = command.encode(fields)
        if ring.length and step.size is not None:
            size = max(min(step.size, ring.longest_bytes), ring.entry.size_bytes)
            data = data.ljust(size, b"\0")[:size]
            fields = command.decode(data)
        flaw: str | None = "size"
        if len(data) >= command.size_bytes:
            flaw = command.flaw(fields, data.ljust(ring.entry.size_bytes, b"\0"))
        header = ring.entry.decode(data)
        if ring.padding and all(header[name] == value for name, value in ring.padding.items()):
            raise _Unsent("it would pass for padding")
        if len(data) > ring.longest_bytes or not channel.fits(len(data)):
            raise _Unsent("it is too long for its ring")
        self._await(lambda: channel not in self._watch.channels or channel.has_room(len(data)))
        if self._reset_count != epoch or channel not in self._watch.channels:
            raise _Unsent("a reset or a deletion came first")
        tag = self.next_tag % channel.pair.tag_count
        while (channel, tag) in ledger.flights:
            tag = (tag + 1) % channel.pair.tag_count
        ledger.serial += 1
        self.next_tag += 1
        flight = Flight(step.command, command, fields, channel, queue, tag, ledger.serial, flaw)
        flight.expected, flight.stale = step.expect, stale
        flight.is_plain = command.is_plain(fields) and len(data) == len(command.encode(fields))
        self._note(flight, step.name, memory)
        position = channel.put(flight, data)
        if step.rewrite:
            self._plan_rewrite(flight, position, step.rewrite)
        facts = channel.name, step.command, tag, len(ledger.flights)
        self._emit(CommandSent(self._transport.now, "host", *facts))
        self._expect_progress()
        return flight

    def _plan_rewrite(self, flight: Flight, position: int, values: Fields) -> None:
        command, ring = flight.command, flight.channel.pair.submit
        given = command.shape.values(values)
        changes = {name: given[name] for name in values}
        mask = command.mask(changes)
        old = int.from_bytes(flight.data, "little")
        new = old & ~mask | int.from_bytes(command.encode(changes), "little") & mask
        data = (new % (1 << 8 * len(flight.data))).to_bytes(len(flight.data), "little")
        span = changed_span(flight.data, data)
        if not span or len(span) > ring.bytes_to_end(position + span.start):
            self._note_off("a rewrite: it changes nothing, or crosses the end of its ring")
            return
        address = ring.memory.start + (position + span.start) % ring.size_bytes
        label = f"the {' and '.join(changes)} of a {flight.name}"
        part = slice(span.start, span.stop)
        pending = PendingRewrite(label, address, data[part], replaced=flight.data[part])
        self._rewrite(pending)
        flight.rewrite = pending, changes

    def _note(self, flight: Flight, name: str | None, memory: tuple[range, ...]) -> None:
        ledger, rules = self.ledger, self._watch.used_rules
        self.command_count += 1
        if flight.flaw:
            rules.add("REFUSAL")
        if flight.stale or not all(
            any(ledger.candidates(flight, each)) for each in flight.command.handles
        ):
            rules.add("HANDLE")
        ledger.flights[flight.channel, flight.tag] = flight
        if (resource := flight.command.makes) is not None:
            name = name or f"{resource.name}_{flight.serial}"
            owner = ledger.owner_for(flight, resource)
            fields = flight.command.decode(b"") | flight.fields
            flight.made = Holding(resource, name, owner, fields, memory)
            flight.made.is_unique = not (resource.reuses_handles or flight.command.chosen_handle)
            self._names[resource, name] = flight.made
            ledger.holdings.append(flight.made)
        elif name is not None:
            self._tags[name] = flight.tag

    def _fields(
        self, command: Command, step: Enqueue, queue: Holding | None
    ) -> tuple[dict[str, Any], Holding | None]:
        """And any resource that they name, which has died and must be known as dead."""
        given = {n: v for n, v in step.fields.items() if n not in command.reserved}
        fields, related = command.shape.values(given), queue
        stale = None
        for name, array in command.counts.items():
            if name not in given:
                fields[name] = len(fields.get(array, b""))
        # Owners first, so that what is made on the way belongs to them.
        for name in sorted(command.handles, key=lambda name: bool(command.handles[name].owner)):
            value = step.fields.get(name)
            if not isinstance(value, int):
                reference = REFERENCE.fullmatch((value or "").strip().lower())
                holding = self._holding(command.handles[name], reference and reference[1], related)
                value = (holding.handle or 0) + int((reference and reference[2]) or 0)
                related = related or holding
                if holding.died is not None and value == holding.handle and holding.is_unique:
                    stale = holding
            fields[name] = value & command.fields[name].limits[-1]
        if command.cancels is not None:
            value = step.fields.get(command.cancels)
            if not isinstance(value, int):
                flights = reversed(self.ledger.flights.values())
                newest = next((each.tag for each in flights if related in (None, each.queue)), 0)
                value = self._tags.get((value or "").strip().lower(), newest)
            fields[command.cancels] = value
        return fields, stale

    def _allocated(self, command: Command, fields: dict[str, Any]) -> list[range]:
        """A count that is too large must be refused, so it needs no more than the largest."""
        taken = []
        for name, (count, item_bytes) in command.allocates.items():
            items = max(operand(count, fields), 0)
            if isinstance(count, str) and command.valid.get(count, ...) is not ...:
                items = min(items, command.valid[count][-1])
            if (memory := self.allocate(items * item_bytes)) is None:
                raise _Unsent("host_memory has no room for it")
            fields[name] = memory.start
            taken.append(memory)
        return taken

    def _holding(
        self, resource: Resource, name: str | None, related: Holding | None, must_live: bool = False
    ) -> Holding:
        """The one of this name, dead or alive, or else the newest that is alive."""
        ledger, epoch = self.ledger, self._reset_count
        owner = related if related and related.resource is resource.owner else None
        if name is None:
            fitting = [e for e in ledger.holdings if e.resource is resource and e.died is None]
            found = next((each for each in reversed(fitting) if owner in (None, each.owner)), None)
        else:
            found = self._names.get((resource, name))
        if (holding := found) is not None:
            self._await(lambda: all(e.made is not holding for e in ledger.flights.values()))
            if must_live and holding.is_alive:
                self._await(lambda: not ledger.is_freeing(resource, holding.handle))
            if holding.is_alive or (holding.handle is not None and name and not must_live):
                return holding
        if self._reset_count != epoch:
            raise _Unsent("a reset or a deletion came first")
        return self._make(resource, name, owner)

    def _make(
        self, resource: Resource, name: str | None, owner: Holding | None, size_index: int = -1
    ) -> Holding:
        """By default as large as is valid, so that most commands fit it."""
        label = next(n for n, each in self.messages.items() if each.definition.makes is resource)
        maker: Command = self.messages[label].definition
        # With no host memory to go by, any range may be its size.
        counts = [count for count, _ in maker.allocates.values()] or [
            name for name, valid in maker.valid.items() if isinstance(valid, range)
        ]
        fields: dict[str, Any] = {
            count: maker.valid[count][size_index]
            for count in counts
            if isinstance(count, str) and maker.valid.get(count, ...) is not ...
        }
        others = [e for e in self.ledger.holdings if e.resource is resource and e.died is None]
        if (chosen := maker.chosen_handle) is not None:
            used = {each.fields.get(chosen) for each in others}
            fields[chosen] = next((each for each in maker.valid[chosen] if each not in used), None)
        if owner is not None:
            fields |= {n: owner.name for n, each in maker.handles.items() if each is owner.resource}
        on = owner.name if owner and maker.on is owner.resource else None
        epoch, flight = self._reset_count, self._submit(Enqueue(label, on, name, fields))
        self._await(lambda: flight.is_done)
        self._watch.used_rules.add("PROGRESS")
        made = flight.made
        assert made is not None
        if made.is_alive:
            return made
        was_refused = made not in self.ledger.holdings and self._reset_count == epoch
        has_owner = made.owner.is_alive if made.owner else resource.owner is None
        if was_refused and has_owner and not others and not self.chip.injected:
            expected = f"a valid {label} to succeed"
            self._fail(Breach("PROGRESS", expected, "a refusal", field=label))
        raise _Unsent(f"no {resource.name} could be made for it")

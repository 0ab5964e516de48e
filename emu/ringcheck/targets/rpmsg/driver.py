"""The host's rings at work, as Linux's virtio_rpmsg_bus runs them."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar, NoReturn

from ringcheck import InputError
from ringcheck.checks.deadlines import Deadlines
from ringcheck.target.chip import Chip, ChipSession
from ringcheck.target.rewrites import LoadAlarm, Rewrites
from ringcheck.targets.rpmsg.corruption import corrupt
from ringcheck.targets.rpmsg.endpoints import NAME_SERVICE, Endpoints, ReplyCheck
from ringcheck.targets.rpmsg.layout import HostLayout
from ringcheck.targets.rpmsg.monitor import RingMonitor
from ringcheck.targets.rpmsg.requirements import VdevFeature
from ringcheck.targets.rpmsg.steps import CorruptNext
from ringcheck.targets.rpmsg.vring import HEADER, WRITE, Offer, Vring
from ringcheck_models.block import Event
from ringcheck_models.events import HostNotified
from ringcheck_models.ipc_mailbox.model import IpcMailbox
from ringcheck_protocol.frozen import frozen

_MESSAGE_BYTES_MASK = ~0xF00
"""All but the header's reserved word."""


@frozen
class MessageMoved(Event):
    kind: ClassVar[str] = "message_moved"
    vring: str
    endpoint: str
    length_bytes: int
    out: int
    """How many of that vring's buffers the remote has."""


class RingDriver(ChipSession):
    def __init__(self, chip: Chip, layout: HostLayout, check: ReplyCheck) -> None:
        super().__init__(chip)
        self.layout, self.reporter = layout, chip.emulated.reporter
        machine = self.reporter.machine
        mailboxes = [each for each in machine.blocks.values() if isinstance(each, IpcMailbox)]
        if len(mailboxes) != 1:
            cause = f"has {len(mailboxes)} blocks of type ipc_mailbox, and RPMsg needs one"
            raise InputError(f"{machine.platform.source}: {cause}")
        self.mailbox = mailboxes[0]
        self.monitor = RingMonitor(self.reporter, layout, chip.setup.monitors)
        self.endpoints = Endpoints(layout, self.monitor, partial(self.reporter.run, check))
        self.vrings: tuple[Vring, ...] = ()
        self.features = layout.features
        self.held_until = self.notification_count = self.return_count = 0
        self.corruption: CorruptNext | None = None
        """The latest since the remote started."""
        self.is_unsound = self.is_reversed = False
        self.planned: dict[str, CorruptNext] = {}
        self.notified: set[int] = set()
        self.rewrites, self.load_alarm = Rewrites(machine, self.tell), LoadAlarm(machine)
        machine.subscribe(HostNotified, self._on_notified)

    def vring(self, name: str) -> Vring:
        return self.vrings[name == "tx"]

    def run(self, cycles: int) -> None:
        end_cycle = self.chip.transport.now + cycles
        while (left := end_cycle - self.chip.transport.now) > 0:
            self._pass_time(left)

    def wait_until(self, condition: Callable[[], bool], max_cycles: int) -> None:
        """Polls grow apart, and a notification brings one on."""
        start_cycle = now = self.chip.transport.now
        while not condition() and now < start_cycle + max_cycles:
            self._pass_time(min(max(512, now - start_cycle), start_cycle + max_cycles - now))
            now = self.chip.transport.now

    def await_progress(self, is_done: Callable[[], bool], cycles: int) -> bool:
        """Work may queue, so only the gap between returns and replies is bounded."""

        def has_moved() -> bool:
            return is_done() or self.return_count + self.endpoints.reply_count != before

        while not is_done():
            before = self.return_count + self.endpoints.reply_count
            self.wait_until(has_moved, cycles + max(self.held_until - self.chip.transport.now, 0))
            if not has_moved():
                return False
        return True

    def stall(self, rule: str, expected: str, cycles: int) -> NoReturn:
        """What the remote has published, and the host has not heard of, is the likelier cause."""
        vring = self.vrings[rule == "BUFFER-001"]
        if unheard := [each for each in self.vrings if each.returned]:
            rule, expected, vring = unheard[0].notify_rule, "a notification", unheard[0]
        texts = f"{expected} within {cycles:,} cycles", f"none ({vring})"
        self.reporter.fail(Deadlines(self.reporter).overdue(rule, *texts, cycles))

    def ask_interrupts(self, vring: Vring, is_wanted: bool) -> None:
        """Then it looks once more, for what came while they were off."""
        vring.ask_interrupts(is_wanted)
        self.notified.add(vring.number)
        self._serve()

    def offer(self, vring: Vring, message: bytes | None = None) -> None:
        """A message, or else an empty buffer."""
        head = vring.free.popleft()
        address = vring.slots[-1 - head if self.is_reversed else head]
        length = self.layout.buffer_bytes if message is None else len(message)
        buffer = Offer(head, range(address, address + length), message is None, (head,))
        if message is not None:
            self.chip.write(address, message)
        vring.describe(head, address, length, WRITE * buffer.is_writable)
        vring.add(buffer)
        self.monitor.buffers[address] = buffer
        if step := self.planned.pop(vring.name, None):
            self.corruption = step
            self.endpoints.drop_replies()
            self.is_unsound |= corrupt(step, vring, buffer, self.chip, self.layout, self.rewrites)
            self.tell(f"The host offered {step}.")

    def expose(self, vring: Vring) -> None:
        if vring.exposed != vring.offered + vring.jump and vring.expose():
            self.mailbox.kick(vring.number)

    def note_moved(self, vring: Vring, endpoint: str, length_bytes: int) -> None:
        facts = vring.name, endpoint, length_bytes, len(vring.out)
        self.reporter.machine.emit(MessageMoved(self.chip.transport.now, "host", *facts))
        self.reporter.states.add((vring.name, len(vring.out).bit_length(), vring.has_events))

    def _on_notified(self, event: HostNotified) -> None:
        self.notification_count += 1
        self.notified.update(event.channels)
        if any(vring.wants_interrupts for vring in self.vrings):
            self.reporter.machine.request_stop()

    def _pass_time(self, cycles: int) -> None:
        held = self.held_until - self.chip.transport.now
        self.chip.emulated.run(min(cycles, held) if held > 0 else cycles, False)
        self._serve()

    def _serve(self) -> None:
        """It polls a ring whose interrupts are off, or of which the remote need not notify."""
        for vring in self.vrings if self.monitor.is_ready else ():
            is_notified = self.monitor.enforces(vring.notify_rule) and not self.is_unsound
            is_polled = not (vring.wants_interrupts and is_notified)
            is_held = vring.number == 0 and self.chip.transport.now < self.held_until
            if (is_polled or vring.number in self.notified) and not is_held:
                self.notified.discard(vring.number)
                self.reporter.run(self._collect, vring)
                self.reporter.raise_violation()

    def _collect(self, vring: Vring) -> None:
        for buffer in vring.collect():
            vring.free += buffer.heads
            if vring.number == 1:
                self.return_count += 1
                self.note_moved(vring, "", 0)
            elif not buffer.is_corrupt:
                self._receive(vring, buffer)
        while vring.number == 0 and vring.free and not vring.jump:
            self.offer(vring)
            if not vring.free or vring.jump:
                self.expose(vring)

    def _receive(self, vring: Vring, buffer: Offer) -> None:
        start, room = buffer.span.start, min(buffer.used_bytes, len(buffer.span)) - HEADER.size
        _, destination, _, length, _ = HEADER.unpack(self.chip.read(start, HEADER.size))
        if length > room:
            observed = f"a header of {HEADER.size} and a payload of {length:,}"
            self.monitor.object("MESSAGE-001", f"at most {buffer.used_bytes:,} bytes", observed)
            return
        if missing := (1 << HEADER.size + length) - 1 & _MESSAGE_BYTES_MASK & ~buffer.written:
            first = (missing & -missing).bit_length() - 1
            self.monitor.object("USED-006", "a whole message", f"no store to its byte {first}")
        if destination == NAME_SERVICE and VdevFeature.NAME_SERVICE not in self.features:
            self.monitor.object("START-006", "no announcement", "one")
            return
        sender = self.endpoints.receive(destination, self.chip.read(start + HEADER.size, length))
        self.tell(f"A message of {length:,} bytes came from {sender}.")
        self.note_moved(vring, sender, length)

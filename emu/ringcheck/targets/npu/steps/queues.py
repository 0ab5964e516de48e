"""Steps that submit commands, collect their results, and work a queue's doorbells."""

from __future__ import annotations

from functools import partial

from ringcheck.scenario import Inconclusive, Scope, Step, StepError, StepFailed
from ringcheck.scenario.keys import (
    MAX_CYCLES,
    Boolean,
    Choice,
    Data,
    Inline,
    Integer,
    Member,
    Name,
    Size,
    key,
)
from ringcheck.target.rewrites import NO_LOADS, PendingRewrite
from ringcheck.targets.npu.driver.buffer import Buffer
from ringcheck.targets.npu.driver.queue import Queue
from ringcheck.targets.npu.session import RingSession, Sent
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.fields import (
    CommandMaker,
    Fields,
    FieldTable,
    build,
    check_fields,
    name_of,
)
from ringcheck.targets.npu.steps.objects import (
    MakeBuffer,
    MakeQueue,
    expect_bytes,
    renew_command_buffers,
)
from ringcheck_protocol.commands import Fill, Opcode
from ringcheck_protocol.constants import Permission, Status
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.registers import MAILBOX_BASE, MailboxRegisters
from ringcheck_protocol.rings import COMMAND_BYTES, Descriptor, doorbell_value

DEFAULT_WAIT_CYCLES = 50_000_000
PROGRESS_ATTEMPTS = 4

_CYCLES = Integer(0, MAX_CYCLES)
_SIGNED_16 = Integer(-0xFFFF, 0xFFFF)


@frozen
class Submit(CommandMaker):
    queue: str = key(Name())
    command: CommandSpec = key(Inline(CommandSpec))
    descriptor: Fields = key(FieldTable(), {})
    name: str | None = key(Name(), None)
    wait: bool = key(Boolean(), True)
    timeout_cycles: int = key(_CYCLES, DEFAULT_WAIT_CYCLES)
    expect: Status | None = key(Member(Status), None)
    expect_value: int | None = key(Integer(), None)

    @property
    def own_cycles(self) -> int:
        return 2 * self.timeout_cycles

    def check(self, scope: Scope) -> None:
        scope.find("queue", self.queue, MakeQueue)
        self.command.check(scope)
        check_fields(Descriptor, self.descriptor, scope, "descriptor")
        if (size_bytes := self.command.size_bytes) > COMMAND_BYTES:
            cause = f"makes the command {size_bytes} bytes, and a descriptor holds {COMMAND_BYTES}"
            raise StepError("trailing", cause)
        if self.name is not None:
            scope.define(self.name, self)

    def play(self, session: RingSession) -> None:
        queue, device = session.queues[self.queue], session.device
        ring = queue.raw
        if not queue.wait_for_room(self.timeout_cycles):
            raise Inconclusive(f"queue {self.queue} was full for {self.timeout_cycles:,} cycles")
        renew_command_buffers(session)
        session.command_count += 1
        # As a descriptor, the driver sends it untouched and never runs it a second time.
        descriptor = build(
            Descriptor,
            self.descriptor,
            session,
            epoch=ring.epoch,
            queue_generation=ring.generation,
            correlation_id=device.next_correlation_id(),
            command=self.command.encode(session),
        )
        label = f"{name_of(Opcode, self.command.opcode)} on queue {self.queue}"
        submission = queue.submit(descriptor, correlation_id=descriptor.correlation_id)
        sent = Sent(label, submission, self.expect, self.expect_value)
        session.unreported.append(sent)
        if self.name is not None:
            session.commands[self.name] = sent
        if self.wait:
            _await_results(session, [sent], self.timeout_cycles)


@frozen
class Wait(Step):
    action = "wait"
    name: str | None = key(Name(), None)
    """Of a command or a queue. By default, it waits for every command."""
    timeout_cycles: int = key(_CYCLES, DEFAULT_WAIT_CYCLES)
    required: bool = key(Boolean(), True)
    """Whether running out of time is a failure."""

    @property
    def own_cycles(self) -> int:
        return self.timeout_cycles

    def check(self, scope: Scope) -> None:
        if self.name is not None:
            scope.find("name", self.name, Submit, MakeQueue)

    def play(self, session: RingSession) -> None:
        awaited = session.unreported
        if self.name in session.commands:
            awaited = [session.commands[self.name]]
        elif self.name is not None:
            queue = session.queues[self.name]
            awaited = [sent for sent in awaited if sent.submission.queue is queue]
        _await_results(session, awaited, self.timeout_cycles, self.required)


def _await_results(
    session: RingSession, awaited: list[Sent], timeout_cycles: int, required: bool = True
) -> None:
    def first_unfinished() -> Sent | None:
        for sent in awaited:
            if sent.submission.result is None:
                return sent
        return None

    session.device.wait_until(lambda: first_unfinished() is None, timeout_cycles)
    _report_results(session)
    if required and (late := first_unfinished()):
        raise StepFailed(
            f"{late.label} has no result",
            f"a result within {timeout_cycles:,} cycles",
            "none",
            "result",
        )


def _report_results(session: RingSession) -> None:
    finished = [(sent, sent.submission.result) for sent in session.unreported]
    session.unreported = [sent for sent, result in finished if result is None]
    for sent, result in finished:
        if result is None:
            continue
        duration = f" after {result.cycles:,} cycles" if result.cycles else ""
        value = f", with the value {result.value:,}" if result.value else ""
        session.tell(f"{sent.label} ended with {result.status.name}{duration}{value}.")
        expect_result(sent.label, (sent.status, sent.value), result.status, result.value)


def expect_result(
    label: str, expected: tuple[Status | None, int | None], status: int, value: int
) -> None:
    """`expected` is a status and a value, either of which may be left open."""
    if expected[0] not in (None, status):
        wanted, found = name_of(Status, expected[0] or 0), name_of(Status, status)
        raise StepFailed(f"{label} ended with the wrong status", wanted, found, wanted)
    if expected[1] not in (None, value):
        raise StepFailed(f"{label} gave the wrong value", f"{expected[1]:,}", f"{value:,}", "value")


@frozen
class RestartQueue(Step):
    action = "reset_queue"
    queue: str = key(Name())

    def check(self, scope: Scope) -> None:
        scope.find("queue", self.queue, MakeQueue)

    def play(self, session: RingSession) -> None:
        queue = session.queues[self.queue]
        queue.reset()
        session.tell(
            f"Reset queue {self.queue}, which is now in generation {queue.raw.generation}."
        )


def doorbell_address(register: str, queue_index: int) -> int:
    first = MailboxRegisters.SUBMITTED if register == "submitted" else MailboxRegisters.CONSUMED
    return MAILBOX_BASE + first + 4 * queue_index


@frozen
class RingDoorbell(Step):
    """Writes a doorbell behind the driver's back: `value`, or its right value plus offsets."""

    action = "doorbell"
    queue: str = key(Name())
    register: str = key(Choice(("submitted", "consumed")), "submitted")
    value: int | None = key(Integer(), None)
    sequence_offset: int = key(_SIGNED_16, 0)
    epoch_offset: int = key(_SIGNED_16, 0)
    restore_after_cycles: int | None = key(_CYCLES, None)
    """If given, the step lets this time pass and then writes the right value."""
    hold: bool = key(Boolean(), False)
    """Whether the driver's writes to this register are dropped, until its next doorbell step."""

    @property
    def own_cycles(self) -> int:
        return self.restore_after_cycles or 0

    def check(self, scope: Scope) -> None:
        scope.find("queue", self.queue, MakeQueue)
        if self.value is not None and (self.sequence_offset or self.epoch_offset):
            raise StepError("value", "cannot stand beside an offset")

    def play(self, session: RingSession) -> None:
        queue, write = session.queues[self.queue], session.transport.write_doorbell
        address = doorbell_address(self.register, queue.index)
        holder = queue if self.hold else None
        value = self.value
        if value is None:
            value = self._shifted(queue, self.epoch_offset, self.sequence_offset)
        write(address, value, holder)
        session.tell(f"Wrote {value:#010x} to {self.register.upper()} of queue {self.queue}.")
        if self.restore_after_cycles is not None:
            session.run(self.restore_after_cycles)
            write(address, self._shifted(queue, 0, 0), holder)

    def _shifted(self, queue: Queue, epoch_offset: int, sequence_offset: int) -> int:
        ring = queue.raw
        count = ring.written if self.register == "submitted" else ring.acknowledged
        epoch = (ring.epoch + epoch_offset) & 0xFFFF
        return doorbell_value(epoch, ring.sequence(count + sequence_offset))


@frozen
class Rewrite(Step):
    """Replaces bytes as soon as the controller has loaded the last of them."""

    action = "rewrite"
    name: str = key(Name())
    """Of a buffer, or of a queue, for the descriptor that is submitted next."""
    data: bytes = key(Data())
    offset: int = key(Size(), 0)

    def check(self, scope: Scope) -> None:
        maker = scope.find("name", self.name, MakeBuffer, MakeQueue)
        if not self.data:
            raise StepError("data", "is empty")
        if isinstance(maker, MakeBuffer):
            maker.check_room("data", self.offset, len(self.data))
        elif self.offset + len(self.data) > Descriptor.size_bytes:
            raise StepError("data", f"passes the {Descriptor.size_bytes} bytes of a descriptor")

    def play(self, session: RingSession) -> None:
        if session.rewrites is None:
            raise Inconclusive(NO_LOADS)
        owner: Queue | Buffer
        if (queue := session.queues.get(self.name)) is not None:
            owner, what = queue, "a descriptor of queue"
            start = queue.raw.descriptor_address(queue.raw.sequence(queue.raw.written))
        else:
            owner = buffer = session.buffers[self.name]
            start, what = buffer.physical_address, "buffer"
        label, is_live = f"offset {self.offset} of {what} {self.name}", partial(_is_live, owner)
        session.rewrites.add(PendingRewrite(label, start + self.offset, self.data, is_live))


def _is_live(owner: Queue | Buffer) -> bool:
    return bool(owner.handle)


@frozen
class CheckProgress(Step):
    """Stops the faults and drops unfinished work. A fill of the buffer must then succeed."""

    action = "check_progress"
    queue: str = key(Name())
    buffer: str = key(Name())

    def check(self, scope: Scope) -> None:
        queue = scope.find("queue", self.queue, MakeQueue)
        buffer = scope.find("buffer", self.buffer, MakeBuffer)
        if buffer.context != queue.context or Permission.WRITE not in buffer.permissions:
            raise StepError("buffer", f"must be a writable buffer of context {queue.context}")

    def play(self, session: RingSession) -> None:
        if session.faults is not None:
            session.faults.stop()
        if session.rewrites is not None:
            session.rewrites.stop()
        held, session.transport.held_doorbells = session.transport.held_doorbells.values(), {}
        for holder in dict.fromkeys(held):
            if holder.handle:
                holder.reset()
        queue, buffer = session.queues[self.queue], session.buffers[self.buffer]
        session.device.poll()
        for other in session.queues.values():
            if other.raw.written != other.raw.taken:
                other.reset()
        _report_results(session)
        byte = buffer.read(0, 1)[0] ^ 0xFF
        # A reset or quarantine that was already under way may still take an attempt with it.
        for _ in range(PROGRESS_ATTEMPTS):
            if queue.is_quarantined:
                queue.reset()
            fill = Fill(
                destination=buffer.handle, row_bytes=buffer.size_bytes, pattern=byte * 0x01010101
            )
            session.command_count += 1
            status = queue.submit(fill, replay=False).wait(DEFAULT_WAIT_CYCLES).status
            if status not in (Status.DEVICE_RESET, Status.QUARANTINED):
                break
        expect_result("fresh work after the faults", (Status.OK, None), status, 0)
        expect_bytes(session, self.buffer, 0, bytes([byte]) * buffer.size_bytes)
        session.tell(f"Fresh work on queue {self.queue} completed.")


STEPS = (Submit, Wait, RestartQueue, RingDoorbell, Rewrite, CheckProgress)

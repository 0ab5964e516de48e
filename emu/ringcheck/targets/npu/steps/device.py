"""Steps that act on the whole device: boot, reset, the mailbox, the fault record, a network."""

from __future__ import annotations

from ringcheck.convert import sample_network
from ringcheck.convert.lowering import lower_model
from ringcheck.convert.profile import load_profile
from ringcheck.scenario import Inconclusive, Scope, Step, StepError, StepFailed
from ringcheck.scenario.keys import Boolean, Choice, Data, Flags, Integer, Member, Name, key
from ringcheck.targets.npu.bare_epochs import BareEpochs
from ringcheck.targets.npu.driver.device import ALL_FEATURES
from ringcheck.targets.npu.driver.errors import StatusError
from ringcheck.targets.npu.runtime.session import Session as NetworkSession
from ringcheck.targets.npu.session import RingSession
from ringcheck.targets.npu.steps.fields import (
    Code,
    Fields,
    FieldTable,
    HandleMaker,
    build,
    check_fields,
    name_of,
)
from ringcheck.targets.npu.steps.objects import needing_room
from ringcheck.targets.npu.steps.queues import expect_result
from ringcheck_protocol import mailbox
from ringcheck_protocol.constants import PAGE_BYTES, Feature, Status
from ringcheck_protocol.control import (
    ControlBlock,
    FaultCause,
    FaultRecord,
    Log,
    RecoveryAction,
    StatusPage,
)
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.image import page_table
from ringcheck_protocol.mailbox import (
    REQUEST_PAYLOAD_BYTES,
    REQUESTS,
    MailboxReply,
    MailboxRequest,
    RequestCode,
)
from ringcheck_protocol.registers import TIMER_BASE, TimerRegisters

_DESTROYERS: dict[int, type[mailbox.ObjectRequest]] = {
    RequestCode.CREATE_CONTEXT: mailbox.DestroyContext,
    RequestCode.MAP_BUFFER: mailbox.UnmapBuffer,
    RequestCode.CREATE_QUEUE: mailbox.DestroyQueue,
    RequestCode.CREATE_TOKEN: mailbox.DestroyToken,
}


@frozen
class Boot(Step):
    action = "boot"
    features: Feature = key(Flags(Feature), ALL_FEATURES)
    epoch: int = key(Integer(1, 0xFFFF), 1)
    now: int | None = key(Integer(), None)
    """For the timer's NOW."""
    heartbeat: int = key(Integer(), 0)
    fault_count: int = key(Integer(), 0)
    log_position: int = key(Integer(), 0)

    def check(self, scope: Scope) -> None:
        if scope.step_count:
            raise StepError("action", "boot can only be the first step", "hint: use reset")

    def play(self, session: RingSession) -> None:
        transport = session.transport
        if self.now is not None:
            transport.write_register(TIMER_BASE + TimerRegisters.NOW, self.now)
        if self.heartbeat or self.fault_count or self.log_position:
            status = StatusPage(heartbeat=self.heartbeat, fault=FaultRecord(count=self.fault_count))
            control = ControlBlock(status=status, log=Log(written_bytes=self.log_position))
            transport.write(session.raw.control_address, control.pack())
        start_cycle = transport.now
        session.boot(self.features, self.epoch)
        cycles = session.transport.now - start_cycle
        session.tell(
            f"The firmware booted in {cycles:,} cycles and began epoch {session.raw.epoch}."
        )


@frozen
class Reset(Step):
    action = "reset"
    kind: str = key(Choice(("warm", "cold")), "warm")
    recover: bool = key(Boolean(), True)
    """If not, the step ends as the boot begins, and the driver waits for a step that needs it."""
    features: Feature | None = key(Flags(Feature), None)
    """What the driver asks for from now on."""

    def play(self, session: RingSession) -> None:
        if self.features is not None:
            session.device.ask_for(self.features)
        start_cycle, cold = session.transport.now, self.kind == "cold"
        if self.recover and session.bare is None:
            session.device.reset(cold=cold)
        else:
            session.bare = session.bare or BareEpochs(session.raw, session.machine)
            session.bare.reset(cold)
            if not self.recover:
                session.tell(f"{self.kind.capitalize()} reset, with no recovery by the driver.")
                return
            session.recover()
        session.tell(
            f"{self.kind.capitalize()} reset: the device was working again "
            f"after {session.transport.now - start_cycle:,} cycles, in epoch {session.raw.epoch}."
        )


@frozen
class SetTimer(Step):
    action = "set_timer"
    now: int = key(Integer())

    def play(self, session: RingSession) -> None:
        session.transport.write_register(TIMER_BASE + TimerRegisters.NOW, self.now)
        session.tell(f"Set the timer to {self.now:#x}.")


@frozen
class SendRequest(HandleMaker):
    """A mailbox request behind the driver's back."""

    action = "request"
    code: int = key(Code(RequestCode, 0xFFFF))
    fields: Fields = key(FieldTable(), {})
    header: Fields = key(FieldTable(), {})
    trailing: bytes = key(Data(), b"")
    name: str | None = key(Name(), None)
    """For the handle in the reply."""
    undo: bool = key(Boolean(), False)
    """Whether to destroy at once any object that it makes, or undo its SET_TRACE."""
    expect: Status | None = key(Member(Status), None)
    expect_value: int | None = key(Integer(), None)

    @property
    def label(self) -> str:
        return name_of(RequestCode, self.code)

    def check(self, scope: Scope) -> None:
        shape = REQUESTS.get(self.code)
        check_fields(shape, self.fields, scope, "fields")
        check_fields(MailboxRequest, self.header, scope, "header")
        size_bytes = (shape.size_bytes if shape else 0) + len(self.trailing)
        if size_bytes > REQUEST_PAYLOAD_BYTES:
            cause = f"makes the payload {size_bytes} bytes, and it holds {REQUEST_PAYLOAD_BYTES}"
            raise StepError("trailing", cause)
        if self.name is not None:
            self.define(self.name, scope)

    def play(self, session: RingSession) -> None:
        raw, label = session.raw, self.label
        session.poll()
        shape = REQUESTS.get(self.code)
        payload = build(shape, self.fields, session).pack() if shape else b""
        message = build(
            MailboxRequest,
            self.header,
            session,
            sequence=raw.next_sequence(),
            epoch=raw.epoch,
            code=self.code,
            payload=payload + self.trailing,
        )
        reply = raw.request(message)
        if reply is None:
            if not raw.has_epoch_ended():
                raise StepFailed(f"{label} was not answered", "a reply", "none", "reply")
            reply = MailboxReply(status=Status.DEVICE_RESET)
        session.last_reply = reply
        if self.name is not None:
            session.name_handle(self.name, reply.handle)
        value = f", with the value {reply.value:#x}" if reply.value else ""
        session.tell(f"The request {label} ended with {name_of(Status, reply.status)}{value}.")
        expect_result(label, (self.expect, self.expect_value), reply.status, reply.value)
        is_power = message.code in (RequestCode.SUSPEND, RequestCode.RESUME)
        if is_power and reply.status == Status.OK:
            session.device.is_suspended = message.code == RequestCode.SUSPEND
        is_made = reply.status == Status.OK and message.code in _DESTROYERS
        if self.undo and is_made and not raw.has_epoch_ended():
            raw.request(_DESTROYERS[message.code](handle=reply.handle))
        is_moved = reply.status == Status.OK and message.code == RequestCode.SET_TRACE
        if self.undo and is_moved and session.bare is None and not raw.has_epoch_ended():
            raw.request(session.device.trace.plan)
        session.poll()


@frozen
class CorruptPage(Step):
    """Inverts a byte of the image in DDR. The driver loads the image again at a cold reset."""

    action = "corrupt_page"
    page: int = key(Integer(0, 0xFFFF))
    offset: int = key(Integer(0, PAGE_BYTES - 1), 0)
    """Past the end of a short page, it means the last byte."""

    def play(self, session: RingSession) -> None:
        raw = session.raw
        pages = page_table(raw.header, raw.image)
        if self.page >= len(pages):
            raise Inconclusive(f"the image has {len(pages)} pages")
        page = pages[self.page]
        position = page.image_offset + min(self.offset, page.length_bytes - 1)
        session.transport.write(raw.image_address + position, bytes([raw.image[position] ^ 0xFF]))
        session.tell(f"Corrupted page {self.page} of the image.")


@frozen
class ExpectFault(Step):
    action = "expect_fault"
    cause: FaultCause = key(Member(FaultCause))
    recovery: RecoveryAction | None = key(Member(RecoveryAction), None)

    def play(self, session: RingSession) -> None:
        fault = session.raw.fault()
        cause, recovery = name_of(FaultCause, fault.cause), name_of(RecoveryAction, fault.action)
        names = [name for name, each in session.contexts.items() if each.id == fault.context_id]
        guilty = f"context {(*names, fault.context_id)[0]}" if fault.context_id else "no context"
        session.tell(f"The fault record shows {cause}, blames {guilty}, and gives {recovery}.")
        if fault.cause != self.cause:
            raise StepFailed(
                "the fault record has the wrong cause", self.cause.name, cause, "cause"
            )
        if self.recovery is not None and fault.action != self.recovery:
            raise StepFailed(
                "the fault record has the wrong action", self.recovery.name, recovery, "action"
            )


@frozen
class RunSampleNetwork(Step):
    action = "sample_network"
    stripes: str = key(Choice(sample_network.LABELS), "rising diagonal")
    """What the input shows, and so the answer that is expected."""
    required: bool = key(Boolean(), True)
    """Whether it is a failure if one of its commands is not carried out."""

    def play(self, session: RingSession) -> None:
        if session.network is None:
            session.require(Feature.COMMAND_BUFFERS | Feature.COMPUTE)
            try:
                free_bytes = session.device.status().free_tensor_bytes
                program = lower_model(sample_network.sample_model(), load_profile().fit(free_bytes))
            except InputError as error:
                raise Inconclusive(error.message) from None
            with needing_room():
                session.network = NetworkSession(session.device, program)
        try:
            inference = session.network.run(sample_network.sample_input(self.stripes))
        except StatusError as error:
            if self.required:
                raise
            session.tell(f"The network gave no answer: {error}.")
            return
        scores = inference.outputs[0].ravel()
        session.note_read(scores.tobytes())
        answer = sample_network.LABELS[scores.argmax()]
        percent = (int(scores.max()) + 128) * 100 // 256
        session.tell(
            f'The network answered "{answer}" ({percent}%), '
            f"after {inference.records} commands and {inference.cycles:,} cycles."
        )
        if answer != self.stripes:
            raise StepFailed(
                "the sample network gave the wrong answer", self.stripes, answer, "answer"
            )


STEPS = (Boot, Reset, SetTimer, SendRequest, CorruptPage, ExpectFault, RunSampleNetwork)

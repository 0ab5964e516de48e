"""What the NPU's cases work with.

A case changes the device only by playing steps, and may read anything through `raw`. Objects and
commands go by name, and a name stands for a handle or a sequence number in any field.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ringcheck.conformance.probe import Probe
from ringcheck.scenario import Step
from ringcheck.targets.npu.driver.context import READ_WRITE
from ringcheck.targets.npu.driver.raw import RawDevice
from ringcheck.targets.npu.engine_kinds import KIND_BY_NAME, KIND_OF_OPCODE
from ringcheck.targets.npu.session import RingSession
from ringcheck.targets.npu.steps.commands import CommandSpec, records_bytes
from ringcheck.targets.npu.steps.device import Boot, Reset, SendRequest
from ringcheck.targets.npu.steps.fields import Fields, Value, name_of
from ringcheck.targets.npu.steps.objects import (
    ExpectData,
    MakeBuffer,
    MakeContext,
    MakeQueue,
    MakeToken,
    WriteCommands,
)
from ringcheck.targets.npu.steps.queues import RingDoorbell, Submit, Wait
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import BOOT_CYCLES, RESPONSE_CYCLES, Feature, Permission, Status
from ringcheck_protocol.control import Capabilities, FaultCause, QueueStatus, StatusPage
from ringcheck_protocol.jobs import EngineState
from ringcheck_protocol.mailbox import MailboxReply, RequestCode
from ringcheck_protocol.registers import EngineRegisters
from ringcheck_protocol.rings import Completion

START_CYCLES = 3 * RESPONSE_CYCLES
"""From a doorbell to a job, at one step each for the descriptor, a record and the start."""
SILENT_JOB_CYCLES = 40_000
"""How much longer `submit_faulty` makes a job that drops its interrupt."""
_PATIENCE_CYCLES = 20_000_000


def command(
    opcode: int,
    *,
    header: Fields | None = None,
    trailing: bytes = b"",
    body_records: int = 0,
    **fields: Value,
) -> CommandSpec:
    """A command, for a descriptor or a command buffer. `header` overrides its header's fields."""
    return CommandSpec(opcode, fields, header or {}, trailing, body_records)


NOP = command(Opcode.NOP)


class NpuProbe(Probe):
    session: RingSession
    setup_types = (Boot, MakeContext, MakeBuffer, MakeQueue, MakeToken)

    @property
    def raw(self) -> RawDevice:
        return self.session.raw

    # Objects

    def context(self, tensor_bytes: int = 0) -> str:
        return self._make(MakeContext, "context", tensor_bytes=tensor_bytes)

    def buffer(
        self, context: str, size_or_data: int | bytes, permissions: Permission = READ_WRITE
    ) -> str:
        """Given a size, it holds seeded random bytes."""
        content: dict[str, Any] = (
            {"size_bytes": size_or_data, "random": True}
            if isinstance(size_or_data, int)
            else {"data": size_or_data}
        )
        return self._make(MakeBuffer, "buffer", context=context, permissions=permissions, **content)

    def command_buffer(self, context: str, *records: CommandSpec) -> str:
        name = self.buffer(context, bytes(records_bytes(records)), Permission.EXECUTE)
        self.play(WriteCommands(name, records))
        return name

    def queue(self, context: str, **keys: Any) -> str:
        """`keys` are those of the queue step."""
        return self._make(MakeQueue, "queue", context=context, **keys)

    def token(self, context: str, value: int = 0) -> str:
        return self._make(MakeToken, "token", context=context, value=value)

    # Commands and requests

    def submit(self, queue: str, spec: CommandSpec, **descriptor: Value) -> str:
        """Submit without waiting. `descriptor` overrides its fields, such as `deadline_cycles`."""
        return self._make(
            Submit, "command", queue=queue, command=spec, descriptor=descriptor, wait=False
        )

    def wait(self, name: str | None = None, timeout_cycles: int = _PATIENCE_CYCLES) -> None:
        """For a command, a queue, or all commands. It is a failure if the time runs out."""
        self.play(Wait(name, timeout_cycles))

    def completion(self, name: str) -> Completion | None:
        """None until it comes, and for a command that a reset dropped."""
        return self.session.commands[name].submission.completion

    def finished(self, name: str, status: Status, what: str = "") -> Completion:
        """Wait for a command, which must complete with this status."""
        self.wait(name)
        sent = self.session.commands[name]
        result, completion = sent.submission.result, sent.submission.completion
        assert result is not None
        if completion is None or result.status != status:
            self.fail(f"{what or sent.label}: {status.name}", result.status.name)
        return completion

    def expect(
        self, queue: str, spec: CommandSpec, status: Status, what: str = "", **descriptor: Value
    ) -> Completion:
        """Submit a command, which must complete with this status. `what` names it in a failure."""
        return self.finished(self.submit(queue, spec, **descriptor), status, what)

    def request(
        self,
        code: int,
        status: Status,
        what: str = "",
        *,
        header: Fields | None = None,
        trailing: bytes = b"",
        **fields: Value,
    ) -> MailboxReply:
        """Send a request behind the driver's back. It must be answered with this status."""
        reply = self.send(SendRequest(code, fields, header or {}, trailing))
        if reply.status != status:
            what = what or name_of(RequestCode, code)
            self.fail(f"{what}: {status.name}", name_of(Status, reply.status))
        return reply

    def send(self, request: SendRequest) -> MailboxReply:
        """As `request`, with any status."""
        self.play(request)
        return self.session.last_reply

    def doorbell(self, queue: str, register: str = "submitted", **keys: Any) -> None:
        """`keys` are those of the doorbell step. With none, it ends a hold."""
        self.play(RingDoorbell(queue, register, **keys))

    # Time, faults and resets

    def engines(self, kind: str) -> dict[str, int]:
        """The chip's blocks of a kind, such as "dma" or "core", with the address of each."""
        each = KIND_BY_NAME[kind]
        count = self.raw.chip_info(each.count_register)
        return {each.block_name(n): each.base + n * each.stride for n in range(count)}

    def busy_engines(self, kind: str) -> set[str]:
        read = self.session.transport.read_register
        return {
            name
            for name, base in self.engines(kind).items()
            if read(base + EngineRegisters.STATE) == EngineState.BUSY
        }

    def submit_faulty(
        self, queue: str, spec: CommandSpec, fault: str, cycles: int = 0, **descriptor: Value
    ) -> str:
        """Submit a command whose job gets this fault on whichever engine.

        It returns once the job has started. No other job of its kind may start meanwhile.
        """
        kind = KIND_OF_OPCODE[spec.opcode].name
        return self.strike(kind, fault, cycles, lambda: self.submit(queue, spec, **descriptor))

    def strike(self, kind: str, fault: str, cycles: int, submit: Callable[[], str]) -> str:
        """As `submit_faulty`, for the first job of the command whose name `submit` returns."""
        busy = self.busy_engines(kind)
        idle = [name for name in self.engines(kind) if name not in busy]
        for engine in idle:
            self.fault(engine, fault, cycles)
            if fault == "drop_interrupt":
                # A silent job could otherwise come and go between two looks.
                self.fault(engine, "late", SILENT_JOB_CYCLES)
        name = submit()
        sent = self.session.commands[name]
        has_started = self.run_until(
            lambda: sent.submission.result or self.busy_engines(kind) - busy,
            START_CYCLES,
            polls=2 * START_CYCLES // SILENT_JOB_CYCLES,
        )
        self.check(has_started, f"a job for {sent.label} within {START_CYCLES:,} cycles", "none")
        for engine in idle:
            self.fault(engine, "disarm")
        return name

    def reset(self, kind: str = "warm", recover: bool = True) -> None:
        self.play(Reset(kind, recover))

    def announcement(self) -> StatusPage:
        """Wait for it, after a reset without recovery."""
        raw = self.raw
        self.run_until(raw.has_epoch_ended, BOOT_CYCLES)
        expected = f"an announcement within {BOOT_CYCLES:,} cycles"
        if raw.is_held():
            self.fail(expected, f"a cold reset, for {name_of(FaultCause, raw.fault().cause)}")
        self.check(raw.has_epoch_ended(), expected, f"the status page still has epoch {raw.epoch}")
        return raw.status()

    # Observing

    @property
    def capabilities(self) -> Capabilities:
        return self.status().capabilities

    def status(self) -> StatusPage:
        if not self.steps:
            self.play(Boot())
        return self.raw.status()

    @property
    def interrupts(self) -> int:
        """How many host interrupts have been taken."""
        return self.session.transport.interrupts

    def offers(self, features: Feature) -> bool:
        return self.capabilities.features & features == features

    def queue_status(self, queue: str) -> QueueStatus:
        return self.status().queues[self.session.queues[queue].index]

    def handle(self, name: str) -> int:
        return self.session.handle(name)

    def read(self, buffer: str) -> bytes:
        return self.session.buffers[buffer].read()

    # Verdicts

    def expect_data(self, buffer: str, data: bytes, offset: int = 0) -> None:
        self.play(ExpectData(buffer, data, offset))

    def _make(self, step_type: Callable[..., Step], kind: str, **keys: Any) -> str:
        name = f"{kind}{len(self.steps)}"
        self.play(step_type(name=name, **keys))
        return name

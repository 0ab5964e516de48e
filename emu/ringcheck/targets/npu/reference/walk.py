"""The steps of one descriptor: its command, then each record that a call runs."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Protocol

from ringcheck.targets.npu.reference.commands import (
    HEADER_BYTES,
    STEPPED,
    Accepted,
    CommandScope,
    validate_descriptor,
    validate_record,
)
from ringcheck.targets.npu.reference.objects import KnownBuffer, KnownContext, ObjectTable, Refusal
from ringcheck_protocol.commands import Call, Loop
from ringcheck_protocol.constants import MAX_RECORDS, Status
from ringcheck_protocol.rings import COMMAND_BYTES, Descriptor

_TOO_MANY = Refusal(Status.LIMIT_EXCEEDED, "CALL-006", "it has more than MAX_RECORDS records")


class Readable(Protocol):
    def read(self, address: int, length_bytes: int) -> bytes: ...


@dataclass(slots=True)
class CallFrame:
    """The body of a call or loop in progress."""

    start: int
    end: int
    handles: tuple[int, ...]
    """The buffer and bindings of the innermost call."""
    opened_by: int
    """The number of the record that opened it; 0 for the descriptor."""
    position: int
    loop: Loop | None = None
    iteration: int = 0


class Walk:
    """`step` is the verdict on the command or record in hand, or None after the last."""

    def __init__(
        self,
        table: ObjectTable,
        context: KnownContext,
        generation: int,
        descriptor: Descriptor,
        ddr: Readable,
    ) -> None:
        self._table = table
        self._context = context
        self._generation = generation
        self._descriptor = descriptor
        self._ddr = ddr
        self.frames: list[CallFrame] = []
        self.records = 0
        """How many records have been read, the one in hand included."""
        self.step: Accepted | Refusal | None = self._judge()

    def revalidate(self) -> None:
        """Judge the step in hand again, after the table has changed."""
        if self.step is not None and self.step is not _TOO_MANY:
            self.step = self._judge()

    def advance(self) -> None:
        """Go past the step in hand, which must be accepted."""
        step, frames = self.step, self.frames
        assert isinstance(step, Accepted)
        command = step.command
        if frames:
            frames[-1].position += HEADER_BYTES + command.size_bytes
        if isinstance(command, Call):
            body = self.body_of(step)
            frames.append(CallFrame(body.start, body.stop, step.handles, self.records, body.start))
        elif isinstance(command, Loop):
            outer = frames[-1]
            start = outer.position
            outer.position = end = start + command.body_bytes
            frames.append(CallFrame(start, end, outer.handles, self.records, start, command))

        while frames and (frame := frames[-1]).position == frame.end:
            frame.iteration += 1
            if frame.loop is not None and frame.iteration < frame.loop.iterations:
                frame.position = frame.start
            else:
                frames.pop()
        if not frames:
            self.step = None
        elif self.records == MAX_RECORDS:
            self.step = _TOO_MANY
        else:
            self.records += 1
            self.step = self._judge()

    def skip_repeats(self) -> int:
        """If the NOP in hand is a loop's whole body, go to its last turn. Returns how far."""
        frame = self.frames[-1] if self.frames else None
        if frame is None or frame.loop is None or frame.end - frame.start != HEADER_BYTES:
            return 0
        count = min(frame.loop.iterations - 1 - frame.iteration, MAX_RECORDS - self.records)
        frame.iteration += count
        self.records += count
        return count

    def body_of(self, step: Accepted) -> range:
        """The physical addresses of a call's records."""
        call, buffer = step.command, self._table.objects[step.handles[0]]
        assert isinstance(call, Call)
        assert isinstance(buffer, KnownBuffer)
        start = buffer.physical_address + call.offset
        return range(start, start + call.body_bytes)

    def _judge(self) -> Accepted | Refusal:
        table, context = self._table, self._context
        key: Hashable
        verdict: Accepted | Refusal | None
        if not self.frames:
            descriptor, generation = self._descriptor, self._generation
            stamps = (descriptor.epoch, descriptor.queue_generation, descriptor.deadline_cycles)
            key = (context.context_id, descriptor.command, generation, stamps)
            if (verdict := table.verdicts.by_key.get(key)) is None:
                verdict = validate_descriptor(table, context, generation, descriptor)
                table.verdicts.remember(key, verdict)
            return verdict
        frame = self.frames[-1]
        room_bytes = frame.end - frame.position
        steps = None
        if frame.loop is not None:
            count = frame.iteration
            steps = (count * frame.loop.source_step, count * frame.loop.destination_step)
        data = self._ddr.read(frame.position, min(room_bytes, COMMAND_BYTES))
        if not data[1] & STEPPED:
            steps = None  # So that every iteration shares one verdict.
        place = (room_bytes, len(self.frames), frame.handles[1:], steps)
        key = (context.context_id, data, place)
        if (verdict := table.verdicts.by_key.get(key)) is None:
            verdict = validate_record(table, context, data, CommandScope(*place))
            table.verdicts.remember(key, verdict)
        return verdict

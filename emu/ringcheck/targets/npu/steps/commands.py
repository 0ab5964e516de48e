"""A command as a scenario writes it, for a descriptor or for a command buffer."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from ringcheck.scenario import Scope, StepError
from ringcheck.scenario.keys import Data, Integer, key
from ringcheck.targets.npu.session import RingSession
from ringcheck.targets.npu.steps.fields import Code, Fields, FieldTable, build, check_fields
from ringcheck_protocol.commands import COMMANDS, Call, Cancel, CommandHeader, Opcode
from ringcheck_protocol.frozen import frozen


@frozen
class CommandSpec:
    opcode: int = key(Code(Opcode, 0xFF))
    fields: Fields = key(FieldTable(), {})
    header: Fields = key(FieldTable(), {})
    trailing: bytes = key(Data(), b"")
    """Raw bytes after the payload. The header's length does not count them."""
    body_records: int = key(Integer(), 0)
    """How many of the records that follow make up its `body_bytes`."""

    @property
    def size_bytes(self) -> int:
        shape = COMMANDS.get(self.opcode)
        return CommandHeader.size_bytes + (shape.size_bytes if shape else 0) + len(self.trailing)

    def check(self, scope: Scope, prefix: str = "", following_records: int = 0) -> None:
        shape = COMMANDS.get(self.opcode)
        check_fields(shape, self.fields, scope, f"{prefix}fields")
        check_fields(CommandHeader, self.header, scope, f"{prefix}header")
        if self.body_records and not (shape and "body_bytes" in shape.fields):
            raise StepError(f"{prefix}body_records", "this opcode has no body")
        if self.body_records > following_records:
            cause = f"is {self.body_records:,}, and {following_records:,} records follow"
            raise StepError(f"{prefix}body_records", cause)

    def encode(self, session: RingSession, body: Sequence[CommandSpec] = ()) -> bytes:
        payload = b""
        if shape := COMMANDS.get(self.opcode):
            payload = build(shape, self.fields, session, **self._implied(session, body)).pack()
        length_bytes = CommandHeader.size_bytes + len(payload)
        if not self.header:
            return _plain_header(self.opcode, length_bytes) + payload + self.trailing
        header = build(
            CommandHeader, self.header, session, opcode=self.opcode, length_bytes=length_bytes
        )
        return header.pack() + payload + self.trailing

    def _implied(self, session: RingSession, body: Sequence[CommandSpec]) -> dict[str, int]:
        """Defaults for the fields that follow from others."""
        fields, implied = self.fields, {}
        if self.opcode == Call.opcode:
            bindings, name = fields.get("bindings", ()), fields.get("buffer")
            offset = fields.get("offset", 0)
            implied["binding_count"] = len(bindings) if isinstance(bindings, tuple) else 0
            if not body and isinstance(name, str) and isinstance(offset, int):
                body = session.command_buffers.get((name, offset), ())
        elif self.opcode == Cancel.opcode and (name := fields.get("queue")) in session.queues:
            implied["queue_generation"] = session.queues[str(name)].raw.generation
        if body:
            implied["body_bytes"] = records_bytes(body)
        return implied


@cache
def _plain_header(opcode: int, length_bytes: int) -> bytes:
    return CommandHeader(opcode=opcode, length_bytes=length_bytes).pack()


def records_bytes(records: Sequence[CommandSpec]) -> int:
    return sum(record.size_bytes for record in records)


def encode_records(records: Sequence[CommandSpec], session: RingSession) -> bytes:
    return b"".join(
        record.encode(session, records[number : number + record.body_records])
        for number, record in enumerate(records, 1)
    )

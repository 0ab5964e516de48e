"""Reading back a command buffer that the firmware has accepted."""

from collections.abc import Iterator

from ringcheck.targets.npu.engine_kinds import CHANNELS, KIND_OF_OPCODE
from ringcheck_protocol.commands import (
    COMMANDS,
    CommandHeader,
    Copy,
    Decode,
    Fill,
    Loop,
    NpuCommand,
)
from ringcheck_protocol.frozen import frozen


@frozen
class CommandRecord:
    offset: int
    end_offset: int
    flags: int
    command: NpuCommand


def starts_a_job(record: CommandRecord) -> bool:
    command = record.command
    return (
        isinstance(command, Copy | Fill | Decode) or KIND_OF_OPCODE[command.opcode] is not CHANNELS
    )


def records_in(
    commands: bytes, offset: int = 0, end_offset: int | None = None
) -> Iterator[CommandRecord]:
    """In the order in which they are written."""
    while offset < (len(commands) if end_offset is None else end_offset):
        header = CommandHeader.unpack(commands, offset)
        command = COMMANDS[header.opcode].unpack(commands, offset + CommandHeader.size_bytes)
        yield CommandRecord(offset, offset + header.length_bytes, header.flags, command)
        offset += header.length_bytes


def records_run(
    commands: bytes, offset: int = 0, end_offset: int | None = None
) -> Iterator[CommandRecord]:
    """In the order in which they run, with each pass of a loop."""
    for record in records_in(commands, offset, end_offset):
        if record.offset < offset:
            continue  # It is in the body of a loop.
        yield record
        if isinstance(loop := record.command, Loop):
            offset = record.end_offset + loop.body_bytes
            body = list(records_run(commands, record.end_offset, offset))
            for _ in range(loop.iterations if body else 0):
                yield from body

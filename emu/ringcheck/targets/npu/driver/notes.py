"""What the driver tells a transport that has `emit`, for traces. None of it changes a run."""

from typing import ClassVar

from ringcheck_models.block import Event
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.mailbox import MailboxReply, MailboxRequest


@frozen
class Note(Event):
    kind: ClassVar[str] = ""
    """It is nothing that happened on the chip, so no fault is timed from it."""


@frozen
class TraceRead(Note):
    """The driver took records from the trace ring."""

    data: bytes
    lost: int
    """Events dropped since the last of these."""


@frozen
class EpochAdopted(Note):
    epoch: int


@frozen
class Asked(Note):
    request: MailboxRequest


@frozen
class Answered(Note):
    request: MailboxRequest
    reply: MailboxReply | None
    """None if the epoch ended first, or the device stayed silent."""


@frozen
class Submitted(Note):
    """Once for each command, however often the driver replays it."""

    queue: int
    correlation_id: int
    opcode: int


@frozen
class Finished(Note):
    """The driver has a command's final result."""

    queue: int
    correlation_id: int
    status: int

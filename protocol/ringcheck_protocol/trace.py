"""The trace ring in DDR, in which the firmware says what it does and when."""

from enum import IntEnum

from ringcheck_protocol.record import U8, U16, U32, Record, reserved, wire

TRACE_MAGIC = int.from_bytes(b"RCTR", "little")
TRACE_VERSION = 1
MIN_TRACE_ENTRIES = 8
MAX_TRACE_ENTRIES = 65536
MAX_SYNC_CYCLES = 1 << 30


class TraceKind(IntEnum):
    CLOCK_SYNC = 1
    COMMAND_STARTED = 2
    COMMAND_ENDED = 3
    JOB_STARTED = 4
    JOB_ENDED = 5
    WAIT = 6
    FAULT = 7


class TraceHeader(Record):
    magic: int = wire(U32, '"RCTR".')
    version: int = wire(U32, "`TRACE_VERSION`.")
    written: int = wire(U32, "How many records the device has written. Written after each.")
    lost: int = wire(U32, "How many events it has dropped.")
    consumed: int = wire(U32, "How many records the host has read. The host writes it.")
    reserved0: tuple[int, ...] = reserved(U32, count=11)


class TraceRecord(Record):
    timestamp: int = wire(U32, "The timer's NOW.")
    kind: int = wire(U8, "What happened.", names=TraceKind)
    queue: int = wire(U8, "The queue's index, or `NO_QUEUE`.")
    detail: int = wire(U16, "As the kind defines.")
    correlation_id: int = wire(U32, "Of the queue's command in hand; zero if there is none.")
    value: int = wire(U32, "As the kind defines.")


class ClockSync(Record):
    timestamp: int = wire(U32, "The timer's NOW.")
    kind: int = wire(U8, "CLOCK_SYNC.", names=TraceKind, default=TraceKind.CLOCK_SYNC)
    reserved0: int = reserved(U8)
    mhz: int = wire(U16, "The clock's MHZ.")
    reference_low: int = wire(U32, "The clock's REFERENCE_LOW.")
    reference_high: int = wire(U32, "The clock's REFERENCE_HIGH.")

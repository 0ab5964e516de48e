"""The events that the machine itself emits. Blocks define their own."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import ClassVar

from ringcheck.machine.access_log import Access as Access
from ringcheck_models.block import Event
from ringcheck_protocol.frozen import frozen

CAUSE_MASK = 0x8000_0FFF
"""With a CLIC, `mcause` holds more than the cause."""


class TrapCause(IntEnum):
    """Exception codes, as in `mcause`."""

    INSTRUCTION_MISALIGNED = 0
    INSTRUCTION_ACCESS_FAULT = 1
    ILLEGAL_INSTRUCTION = 2
    BREAKPOINT = 3
    LOAD_MISALIGNED = 4
    LOAD_ACCESS_FAULT = 5
    STORE_MISALIGNED = 6
    STORE_ACCESS_FAULT = 7
    USER_ECALL = 8
    MACHINE_ECALL = 11


@frozen
class Trap(Event):
    """The controller took an exception. A fetch from an unmapped window page is one."""

    kind: ClassVar[str] = "trap"
    cause: int
    """`mcause`: one of `TrapCause`."""
    pc: int
    value: int
    """`mtval`."""
    handler: int

    def __str__(self) -> str:
        name = TrapCause(self.cause).name
        has_address = name.endswith(("ACCESS_FAULT", "MISALIGNED"))
        address = f" on address {self.value:#010x}" if has_address else ""
        return f"{name.lower().replace('_', ' ')}{address} at pc {self.pc:#010x}"


@frozen
class HostWrite(Event):
    """The host wrote to memory. The bytes have landed."""

    kind: ClassVar[str] = "host_write"
    address: int
    length_bytes: int


@frozen
class HostRegisterWrite(Event):
    """The host is writing to a register. The block has not seen it yet."""

    kind: ClassVar[str] = "host_register_write"
    address: int
    value: int


@frozen
class WatchedAccesses(Event):
    """The controller's accesses to watched ranges since the last event, oldest first."""

    kind: ClassVar[str] = "watched_accesses"
    accesses: Sequence[Access]


@frozen
class StaleFetch(Event):
    """The controller ran code from a page that another master wrote, with no fence.i since."""

    kind: ClassVar[str] = "stale_fetch"
    pc: int


@frozen
class StackOverflow(Event):
    """The instruction at `pc` took the stack pointer out of its bounds."""

    kind: ClassVar[str] = "stack_overflow"
    pc: int
    sp: int


@frozen
class SanitizerAlarm(Event):
    """The sanitizers object to the instruction at `pc`. It may yet be suppressed."""

    kind: ClassVar[str] = "sanitizer_alarm"
    pc: int


@frozen
class FaultInjected(Event):
    """The source, a block or "cpu", is about to be told to misbehave."""

    kind: ClassVar[str] = "fault_injected"
    fault: str
    amount: int


@frozen
class CpuRestart(Event):
    """The controller was reset, and is about to run from the boot address."""

    kind: ClassVar[str] = "cpu_restart"

"""Why a run ended, and what the controller is doing."""

from enum import Enum
from typing import NamedTuple


class StopReason(Enum):
    CYCLE_LIMIT = "cycle_limit"
    INSTRUCTION_LIMIT = "instruction_limit"
    HOST_INTERRUPT = "host_interrupt"
    REQUESTED = "requested"
    BREAKPOINT = "breakpoint"
    ASLEEP = "asleep"
    """There is no cycle limit, nothing to execute, and no action pending."""
    TRAP_LOOP = "trap_loop"
    """The trap handler's first instruction traps. Any cycle limit has been run out."""


class Stop(NamedTuple):
    reason: StopReason
    cycle: int
    instructions: int


class Activity(Enum):
    RUNNING = "running"
    ASLEEP = "asleep"
    HELD = "held"
    STALLED = "stalled"
    """By an injected fault, or in a trap loop."""

"""What the blocks of the reference chip show on the bus."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from ringcheck_models.block import Event, ResetKind
from ringcheck_protocol.frozen import frozen

if TYPE_CHECKING:
    from ringcheck_protocol.control import ResetCause
    from ringcheck_protocol.jobs import JobTag


class JobOutcome(Enum):
    DONE = "done"
    ERROR = "error"
    ABORTED = "aborted"
    RESET = "reset"


class Stalls(NamedTuple):
    """The cycles that a job lost, by cause."""

    bank_conflict: int = 0
    ddr_traffic: int = 0
    throttling: int = 0


NO_STALLS = Stalls()


@frozen
class JobStarted(Event):
    """A write to START, seen before the job is checked or has any effect."""

    kind: ClassVar[str] = "job_started"
    job_address: int
    job: JobTag | None
    """None if the address is not that of a record in data TCM."""


@frozen
class StartIgnored(Event):
    """A write to START while the engine was busy."""

    kind: ClassVar[str] = "start_ignored"
    job_address: int


@frozen
class JobHung(Event):
    """The running job's PROGRESS stands still from now on."""

    kind: ClassVar[str] = "job_hung"


@frozen
class JobEnded(Event):
    """Every started job that ends has one, after its last byte has landed."""

    kind: ClassVar[str] = "job_ended"
    outcome: JobOutcome
    written_bytes: int
    interrupted: bool
    """Whether the engine pulsed its line."""
    reason: str = ""
    """Why, for an ERROR."""
    injected: bool = False
    """Whether an ERROR came from an injected fault rather than from the job."""
    corrupted_address: int | None = None
    """The corrupted byte that caused an ERROR."""
    stalls: Stalls = NO_STALLS


@frozen
class EngineReset(Event):
    """A write to this engine's bit of ENGINE_RESET, seen before the job ends."""

    kind: ClassVar[str] = "engine_reset"
    stuck: bool


@frozen
class IommuUpdated(Event):
    """With neither permission, the mapping was removed."""

    kind: ClassVar[str] = "iommu_updated"
    context_id: int
    device_address: int
    physical_address: int
    length_bytes: int
    readable: bool
    writable: bool


@frozen
class SlotMapped(Event):
    """A page-in: the slot now shows this window page."""

    kind: ClassVar[str] = "page_in"
    slot: int
    window_address: int


@frozen
class SlotUnmapped(Event):
    """An eviction: the firmware took a page out of its slot. A reset is not one."""

    kind: ClassVar[str] = "eviction"
    slot: int
    window_address: int


@frozen
class DoorbellRead(Event):
    """A read of SUBMITTED."""

    kind: ClassVar[str] = "doorbell_read"
    queue: int
    value: int


@frozen
class DoorbellWritten(Event):
    """A write to SUBMITTED or CONSUMED, by either side."""

    kind: ClassVar[str] = "doorbell"
    queue: int
    value: int
    is_consumed: bool


@frozen
class HostInterrupted(Event):
    """A write of 1 to HOST_INTERRUPT, whether or not it was already raised."""

    kind: ClassVar[str] = "host_interrupt"


@frozen
class HostNotified(HostInterrupted):
    """The controller has written to an `ipc_mailbox`."""

    channels: tuple[int, ...]


@frozen
class WatchdogBarked(Event):
    kind: ClassVar[str] = "bark"


@frozen
class ChipReset(Event):
    """Seen before anything is reset. The cause of a bite is WATCHDOG."""

    kind: ClassVar[str] = "reset"
    reset_kind: ResetKind
    cause: ResetCause


@frozen
class ControllerReleased(Event):
    kind: ClassVar[str] = "release"


@frozen
class ClockChanged(Event):
    """The values that hold from now on."""

    kind: ClassVar[str] = "clock_change"
    mhz: int
    throttle: int


@frozen
class TrafficChanged(Event):
    """What the rest of the SoC asks of DDR from now on."""

    kind: ClassVar[str] = "traffic_change"
    percent: int
    priority: int


@frozen
class PowerChanged(Event):
    """A write to CONTROL, seen before its effects, or a change of GOOD. A reset is neither."""

    kind: ClassVar[str] = "power_change"
    control: int
    is_good: bool


@frozen
class BitsFlipped(Event):
    """A memory error. An uncorrectable one has changed this byte, and failed no job yet."""

    kind: ClassVar[str] = "memory_error"
    address: int
    is_correctable: bool


@frozen
class Scrubbed(Event):
    kind: ClassVar[str] = "scrub"


@frozen
class Renewed(Event):
    kind: ClassVar[str] = "renewal"
    address: int
    length_bytes: int


@frozen
class KeyCommitted(Event):
    """The slot now holds a key, which no event shows."""

    kind: ClassVar[str] = "key_commit"
    slot: int


@frozen
class KeyErased(Event):
    """A write to ERASE has emptied a slot that held a key."""

    kind: ClassVar[str] = "key_erase"
    slot: int

"""What the monitors know of the device, all of it learnt from the bus."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING

from ringcheck.checks.deadlines import Deadlines
from ringcheck.checks.fences import require_fence
from ringcheck.checks.read_once import ReadBudget, ReadOnce
from ringcheck.checks.reporter import BrokenDuty, Reporter
from ringcheck.machine.machine import Machine
from ringcheck.targets.npu.engine_kinds import KINDS
from ringcheck.targets.npu.monitors.status_page import FaultFields, StatusCopy
from ringcheck.targets.npu.reference.commands import Accepted
from ringcheck.targets.npu.reference.objects import KnownBuffer, KnownContext, ObjectTable
from ringcheck.targets.npu.reference.rows import Rows
from ringcheck.targets.npu.reference.tokens import TokenHistory
from ringcheck_models.block import BusError
from ringcheck_protocol.constants import MAX_QUEUES, MAX_RECORDS, RESPONSE_CYCLES
from ringcheck_protocol.control import Capabilities, ControlBlock
from ringcheck_protocol.image import ImageHeader
from ringcheck_protocol.mailbox import CreateQueue
from ringcheck_protocol.rings import COMMAND_BYTES, Completion, Descriptor

if TYPE_CHECKING:
    from ringcheck.targets.npu.monitors.execution import Execution

CODE_CHANNEL = "code_dma"
_NO_CAPABILITIES = Capabilities()


def meets(addresses: range, low: int, high: int) -> bool:
    return addresses.start < high and low < addresses.stop


class Phase(Enum):
    HELD = "held"
    BOOTING = "booting"
    RUNNING = "running"


@dataclass(eq=False, slots=True)
class JobModel:
    engine: str
    start_cycle: int
    context_id: int
    execution: Execution | None = None
    step: Accepted | None = None
    """The command or record that it serves, if that is known."""
    hung_cycle: int | None = None
    earliest_timeout_cycle: int | None = None
    latest_timeout_cycle: int | None = None
    """Both are None while it has no deadline and has not hung."""
    slowest_throttle: int = 1
    is_stuck: bool = False
    reads: list[Rows] = field(default_factory=list)
    writes: list[Rows] = field(default_factory=list)
    """At physical addresses."""
    is_raced: bool = False
    """Its result is unspecified."""
    flipped: tuple[int, ...] = ()
    """Its destination's bytes that were corrupted while it ran, perhaps after it wrote them."""
    may_be_refused: bool = False
    """By the IOMMU."""
    stale_reads: int = 0
    """The channels' cache's count at its start."""
    key: bytes | None = field(default=None, repr=False)
    """Its context's, if it decrypts."""


@dataclass(eq=False, slots=True)
class Story:
    """What the trace has told of one command, and what it has yet to."""

    cycle: int
    """When the device began to read its descriptor."""
    losses_before: int
    untraced: int = 2
    """Its own start and end, and those of its jobs so far."""
    is_begun: bool = False
    traced_status: int | None = None
    job_starts: dict[int, int] = field(default_factory=dict)
    """The record that started each, by engine bit."""
    job_ends: list[int] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Fetch:
    """A descriptor that the device has begun to read."""

    data: bytes
    story: Story
    loads: ReadOnce = field(default_factory=ReadOnce)
    is_torn: bool = False
    deadline_bits: int = 0
    """Every bit that `deadline_cycles` has had in a rewritten form of it."""


@dataclass(eq=False)
class ContextState:
    share: KnownContext
    queues: list[QueueModel] = field(default_factory=list)
    jobs_started: list[int] = field(default_factory=lambda: [0] * len(KINDS))
    """On each kind of engine."""
    is_void: bool = False
    """HOST-007 was broken: only its jobs' confinement is checked."""
    is_unspecified: bool = False
    """HOST-006 was broken: its tokens may hold anything."""
    active_cycle: int = 0
    """It was not quiet at this cycle."""

    def executions(self) -> list[Execution]:
        return [queue.execution for queue in self.queues if queue.execution is not None]


class QueueModel:
    """One generation of a queue. Commands are counted from 0, and the counts never wrap."""

    def __init__(
        self, handle: int, layout: CreateQueue, generation: int, context: ContextState, epoch: Epoch
    ) -> None:
        self.handle = handle
        self.layout = layout
        self.index = layout.index
        self.generation = generation
        self.context = context
        self.epoch = epoch
        self._first_sequence = layout.first_sequence
        start = layout.descriptor_address
        self.descriptors = range(start, start + layout.descriptor_entries * Descriptor.size_bytes)
        start = layout.completion_address
        self.completions = range(start, start + layout.completion_entries * Completion.size_bytes)

        self.completed = 0
        self.submitted = 0
        """As far as the device has read from the doorbell."""
        self.submitted_at_most = 0
        self.rung = 0
        """As far as the device will find when it next reads the doorbell."""
        self.consumed_at_most = 0
        self.consumed_at_least = 0
        self.consumed_early: set[int] = set()
        """CONSUMED values that were once past the latest completion."""
        self.judged_doorbell = epoch.table.epoch << 16 | layout.first_sequence
        self.refused_doorbells: tuple[int, ...] = ()
        """The latest few. The device may ignore one that comes again."""
        self.doorbell_cycle = 0
        """The first write that the device has not read, or else the last that it has."""
        self.is_doorbell_read = True
        self.submissions: deque[tuple[int, int]] = deque()
        """A count of commands, and a cycle no later than their doorbell."""
        self.timed_from = 0
        """The host set the timer under the commands before this one."""

        self.fetches: dict[int, Fetch] = {}
        self.execution: Execution | None = None
        self.cancelled: dict[int, bool] = {}
        """By command: whether it is certain."""
        self.is_quarantined = False
        self.has_bad_doorbell = False
        self.is_dropping = False
        """A request that destroys or resets it is pending."""
        self.is_rewound = False
        """The device has set the doorbells for the next generation."""
        self.fault: FaultFields | None = None
        """Recorded against the oldest unfinished command."""

        self.slot_address = self.slot_of(0)
        self.slot_fence: int | None = None
        """The fence count at the latest store to the next completion."""
        self.turn = (0,) * (len(KINDS) + 1)
        self.turn_cycle = 0

    def sequence(self, count: int) -> int:
        return (self._first_sequence + count) & 0xFFFF

    def count_of(self, sequence: int) -> int:
        """The first command, from the oldest unfinished one on, to have this sequence number."""
        return self.completed + ((sequence - self.sequence(self.completed)) & 0xFFFF)

    def slot_of(self, count: int) -> int:
        entry = self.sequence(count) % self.layout.completion_entries
        return self.completions.start + entry * Completion.size_bytes

    def descriptor_of(self, count: int) -> int:
        entry = self.sequence(count) % self.layout.descriptor_entries
        return self.descriptors.start + entry * Descriptor.size_bytes

    def rung_cycle(self) -> int:
        """No later than the doorbell of the oldest unfinished command, once it is submitted."""
        while self.submissions[0][0] <= self.completed:
            self.submissions.popleft()
        return self.submissions[0][1]

    def may_have_slot(self) -> bool:
        return self.completed < self.consumed_at_most + self.layout.completion_entries

    def has_slot(self) -> bool:
        return self.completed < self.consumed_at_least + self.layout.completion_entries

    def begin_turn(self, cycle: int) -> None:
        """What the queue waits for has changed: its deadlines count from here."""
        epoch = self.epoch
        self.turn = (*epoch.jobs_started, epoch.completions)
        self.turn_cycle = cycle

    def __str__(self) -> str:
        return f"queue {self.index}, command {self.sequence(self.completed)}"


class Epoch:
    """Everything that a reset ends. Between epochs there is an empty one, numbered 0."""

    def __init__(self, table: ObjectTable, cycle: int, throttle: int) -> None:
        self.table = table
        self.start_cycle = cycle
        self.slowest_throttle = throttle
        self.contexts: dict[int, ContextState] = {}
        self.queues: dict[int, QueueModel] = {}
        self.tokens: dict[int, TokenHistory] = {}
        self.record_reads = ReadBudget("RING-013")
        self.jobs_started = [0] * len(KINDS)
        self.completions = 0
        self.engine_resets = 0
        self.lost_engines: set[str] = set()
        """Those whose last job failed or was stopped."""
        self.step_cycle = 0
        """The latest visible step, of any queue."""
        self.record_cycle = 0
        """The latest read of a command buffer."""
        self.engine_cycle = 0
        """The latest start or end of a job."""
        self.object_cycle = 0
        """The latest reply that changed an object."""
        self.requested_handle = 0
        """What the pending request would destroy."""
        self.was_requested_in_use = False
        self.trace_rings: list[range] = []
        """The live ones. There are two while a SET_TRACE is pending."""
        self.trace_losses = 0
        self.is_resuming = False
        """It is suspended, but may have taken the pending RESUME."""
        self.resume_cycle = -1
        self.unannounced: list[QueueModel] = []
        """Queues with completions that no host interrupt has told of."""
        self.publication_fence: int | None = None

    def forget_records(self) -> None:
        """It is not known which records a call reads."""
        self.record_reads.excuse(MAX_RECORDS * COMMAND_BYTES)

    def executions(self) -> list[Execution]:
        return [queue.execution for queue in self.queues.values() if queue.execution is not None]

    def offers(self, feature: int) -> bool:
        return bool(self.table.capabilities.features & feature)

    def must_stay_suspended(self) -> bool:
        return self.table.is_suspended and not self.is_resuming

    def count_record_reads(self) -> None:
        if not any(execution.bodies or execution.is_loose for execution in self.executions()):
            self.record_reads.settle()


class DeviceModel:
    shared_attributes = ("machine",)

    def __init__(self, reporter: Reporter, header: ImageHeader) -> None:
        self.machine: Machine = reporter.machine
        self.reporter = reporter
        self.header = header
        self.ddr = self.machine.memories["ddr"]
        self.tensor = self.machine.memories["tensor"]
        self.deadlines = Deadlines(reporter)
        self.states = reporter.states
        self.status = StatusCopy()

        self.throttle = 1
        self.is_coherent = True
        self.power_control = 0
        self.corrupted: dict[int, int | None] = {}
        """Bytes of tensor TCM, and since which cycle. None if one may have been repaired."""
        self.phase = Phase.HELD
        self.image = range(0)
        self.control = range(0)
        self.epoch = self.make_epoch(0, _NO_CAPABILITIES)
        self.jobs: dict[str, JobModel] = {}
        self.submitted_registers = [0] * MAX_QUEUES
        self.consumed_registers = [0] * MAX_QUEUES
        self.host_register: int | None = None
        """The register that the host is writing, until the block has shown the effect."""
        self.cpu_fault: str | None = None
        self.fetch_has_failed = False
        self.page_is_corrupt = False
        self.latest_fault: FaultFields | None = None
        """Recorded since the latest announcement."""
        self.has_recorded_watchdog = False
        """Since then too. A fault in the boot may have overwritten the record."""
        self.was_cpu_stuck = False
        """At any time since then."""
        self._watches: dict[object, tuple[range, bool]] = {}

    def make_epoch(self, number: int, capabilities: Capabilities) -> Epoch:
        ddr = range(self.ddr.base, self.ddr.end)
        table = ObjectTable(number, capabilities, ddr, self.tensor.base)
        return Epoch(table, self.machine.now, self.throttle)

    def read_register(self, address: int, absent: int) -> int:
        """For the blocks of a shared SoC, which a platform may leave out."""
        try:
            return self.machine.read_register(address)
        except BusError:
            return absent

    def control_field(self, name: str) -> range:
        part = ControlBlock.fields[name]
        start = self.control.start + part.offset
        return range(start, start + part.size_bytes)

    def reserved_ranges(self) -> list[range]:
        """The DDR that no buffer may overlap."""
        ranges = [self.image, self.control, *self.epoch.trace_rings]
        for queue in self.epoch.queues.values():
            ranges += (queue.descriptors, queue.completions)
        return ranges

    def require_room(self, addresses: range, sharing_context_id: int | None = None) -> None:
        taken = self.reserved_ranges()
        for buffer in self.epoch.table.of_kind(KnownBuffer):
            if buffer.context_id != sharing_context_id:
                start = buffer.physical_address
                taken.append(range(start, start + buffer.length_bytes))
        if any(meets(other, addresses.start, addresses.stop) for other in taken):
            raise BrokenDuty("HOST-002")

    def must_reset(self) -> bool:
        """Whether the device has a cause to stop everything."""
        causes = self.cpu_fault or self.fetch_has_failed or self.page_is_corrupt
        return bool(causes) or any(job.is_stuck for job in self.jobs.values())

    def publish(self, data: str, flag: str, data_fence: int | None, fence: int) -> None:
        """The controller has made the store that tells the host to look at some data."""
        require_fence("RING-015", f"the {data} and its {flag}", data_fence, fence, data)
        if self.epoch.publication_fence is None:
            requirement = "RING-006" if self.epoch.unannounced else "MBOX-001"
            if self.phase is Phase.BOOTING:
                requirement = "BOOT-001"
            self.deadlines.expect(
                "interrupt", RESPONSE_CYCLES, requirement, "a host interrupt", "interrupt"
            )
        self.epoch.publication_fence = fence

    def watch(self, key: object, addresses: range, reads: bool) -> None:
        if addresses:
            self._watches[key] = (addresses, reads)
            self.machine.watch(addresses.start, len(addresses), reads)

    def unwatch(self, key: object) -> None:
        if key in self._watches:
            addresses, reads = self._watches.pop(key)
            self.machine.unwatch(addresses.start, len(addresses), reads)

    def unwatch_all(self) -> None:
        for key in tuple(self._watches):
            self.unwatch(key)

"""The control block in DDR: the status page, the mailbox and the firmware's log."""

from enum import IntEnum

from construct import Bytes

from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import MAX_QUEUES, Feature, Status
from ringcheck_protocol.mailbox import MailboxReply, MailboxRequest
from ringcheck_protocol.record import U8, U16, U32, Record, reserved, wire
from ringcheck_protocol.rings import Descriptor

STATUS_MAGIC = int.from_bytes(b"RCST", "little")
LOG_BYTES = 2048
NO_QUEUE = 0xFF


class ResetCause(IntEnum):
    COLD = 0
    WARM_REQUEST = 1
    WATCHDOG = 2


class SchedulerState(IntEnum):
    IDLE = 0
    BUSY = 1
    RECOVERING = 2
    SUSPENDED = 3


class QueueState(IntEnum):
    UNUSED = 0
    ACTIVE = 1
    QUARANTINED = 2


class WaitReason(IntEnum):
    NOTHING = 0
    DMA_CHANNEL = 1
    COMPUTE_CORE = 2
    ENGINE_JOB = 3
    TOKEN = 4
    COMPLETION_SLOT = 5
    RESUME = 6
    VISION_UNIT = 7
    AUDIO_UNIT = 8


class FaultCause(IntEnum):
    NONE = 0
    COMMAND_REFUSED = 1
    BAD_DOORBELL = 2
    ENGINE_ERROR = 3
    ENGINE_TIMEOUT = 4
    DEPENDENCY_TIMEOUT = 5
    ENGINE_STUCK = 6
    WATCHDOG = 7
    PAGE_CORRUPT = 8
    PAGE_FETCH_FAILED = 9
    FIRMWARE_TRAP = 10
    MEMORY_ERROR = 11


class RecoveryAction(IntEnum):
    """The rungs of the recovery ladder, lowest first."""

    NONE = 0
    FAIL_COMMAND = 1
    QUARANTINE_QUEUE = 2
    RESET_ENGINE = 3
    WARM_RESET = 4
    COLD_RESET = 5


class Capabilities(Record):
    features: int = wire(U32, "The features that the device offers.", names=Feature)
    tensor_bytes: int = wire(U32, "Tensor TCM that contexts can share.")
    max_contexts: int = wire(U16, "Context IDs run from 1 to this.")
    max_queues: int = wire(U16, "Queue indices are below this.")
    max_buffers: int = wire(U16, "Buffers at one time, over all contexts.")
    max_tokens: int = wire(
        U16, "Tokens at one time, over all contexts; may be zero without TOKENS."
    )
    dma_channels: int = wire(U16, "How many channels commands can use; any of the chip's.")
    compute_cores: int = wire(U16, "How many cores they can use; may be zero without COMPUTE.")
    vision_units: int = wire(U16, "1 with VISION; otherwise zero.")
    audio_units: int = wire(U16, "1 with AUDIO; otherwise zero.")
    key_slots: int = wire(U32, "Contexts that can have a key at one time; zero without ENCRYPTION.")
    reserved0: tuple[int, ...] = reserved(U32, count=9)


class FaultRecord(Record):
    count: int = wire(U32, "Goes up by one with each fault. Written last.")
    cause: int = wire(U8, "What went wrong.", names=FaultCause)
    action: int = wire(U8, "The highest rung taken.", names=RecoveryAction)
    context_id: int = wire(U8, "The guilty context; zero if all are innocent.")
    queue: int = wire(U8, "The guilty queue's index, or `NO_QUEUE`.")
    epoch: int = wire(U16, "The latest epoch; may be zero if none has followed a cold reset.")
    sequence: int = wire(U16, "Of the guilty command; zero if there is none.")
    status: int = wire(U16, "What that command completes with; zero if it does not.", names=Status)
    reserved0: int = reserved(U16)
    detail: int = wire(U32, "For people: a doorbell value, an engine, or an address.")
    reserved1: tuple[int, ...] = reserved(U32, count=11)
    descriptor: Descriptor = wire(Descriptor, "The guilty descriptor; zeros if there is none.")


class QueueStatus(Record):
    state: int = wire(U8, "Whether it takes commands.", names=QueueState)
    context_id: int = wire(U8, "Its owner.")
    generation: int = wire(U16, "Its generation.")
    opcode: int = wire(U8, "Of the command or record in hand; zero if none.", names=Opcode)
    wait_reason: int = wire(U8, "What it waits for.", names=WaitReason)
    last_completed: int = wire(U16, "The latest completion's sequence number; zero before one.")
    retired: int = wire(U32, "Completions written in this generation.")
    reserved0: tuple[int, ...] = reserved(U32, count=5)


class StatusPage(Record):
    magic: int = wire(U32, '"RCST".')
    abi_major: int = wire(U16, "The firmware's major version.")
    abi_minor: int = wire(U16, "The firmware's minor version.")
    epoch: int = wire(U16, "Zero until the first boot ends. Written last at each boot.")
    reset_cause: int = wire(U8, "What began this epoch.", names=ResetCause)
    scheduler_state: int = wire(U8, "What the firmware is doing.", names=SchedulerState)
    heartbeat: int = wire(U32, "Goes up while the firmware makes progress.")
    busy_dma_channels: int = wire(U8, "A bit for each channel that has a job.")
    busy_compute_cores: int = wire(U8, "A bit for each core that has a job.")
    busy_vision_units: int = wire(U8, "1 while the vision unit has a job.")
    busy_audio_units: int = wire(U8, "1 while the audio unit has a job.")
    free_tensor_bytes: int = wire(U32, "Tensor TCM in no context's share.")
    stale_doorbells: int = wire(U32, "Doorbells ignored for their epoch, in this epoch.")
    clock_mhz: int = wire(U16, "The clock's MHZ; may be zero without THROTTLING.")
    throttle: int = wire(U16, "The clock's THROTTLE; may be zero without THROTTLING.")
    correctable_errors: int = wire(U32, "The ECC unit's CORRECTABLE; may be zero without ECC.")
    uncorrectable_errors: int = wire(U32, "Its UNCORRECTABLE; may be zero without ECC.")
    reserved1: tuple[int, ...] = reserved(U32, count=6)
    capabilities: Capabilities = wire(Capabilities, "What the device offers.")
    fault: FaultRecord = wire(FaultRecord, "The latest fault. It outlives resets.")
    queues: tuple[QueueStatus, ...] = wire(QueueStatus, "By index.", count=MAX_QUEUES)


class Log(Record):
    written_bytes: int = wire(U32, "How much text was ever written. It outlives resets.")
    text: bytes = wire(Bytes(LOG_BYTES), "Lines; byte n of the log is at n mod `LOG_BYTES`.")


class ControlBlock(Record):
    status: StatusPage = wire(StatusPage, "The device writes it.")
    reserved0: bytes = reserved(Bytes(512))
    request: MailboxRequest = wire(MailboxRequest, "The host writes it.")
    reply: MailboxReply = wire(MailboxReply, "The device writes it.")
    log: Log = wire(Log, "The device writes it.")
    reserved1: bytes = reserved(Bytes(892))

"""The protocol's numbers: versions, limits, time bounds, features and status codes."""

from enum import IntEnum, IntFlag

ABI_MAJOR = 1
ABI_MINOR = 0

ITCM_BASE = 0x0000_0000
DTCM_BASE = 0x0004_0000
RETENTION_BASE = 0x0008_0000
WINDOW_BASE = 0x0010_0000
REQUEST_LINE = 8

PAGE_BYTES = 4096
MAX_CONTEXTS = 15
MAX_QUEUES = 8
PRIORITY_LEVELS = 4
MIN_RING_ENTRIES = 2
MAX_RING_ENTRIES = 256
TENSOR_SHARE_ALIGNMENT = 64

TENSOR_HANDLE = 0x0001
FIRST_BINDING_HANDLE = 0x0100
MAX_BINDINGS = 8

MAX_DEPTH = 4
MAX_RECORDS = 65536
MAX_TRANSFER_BYTES = 1 << 24
MAX_MULTIPLIES = 1 << 26
MAX_SOFTMAX_DEPTH = 4095
SOFTMAX_TABLE_BYTES = 1024
LOOKUP_TABLE_BYTES = 256
CORE_LANES = 16
MAX_PICTURE_SIDE = 4096
STREAM_BLOCK_BYTES = 128
KEY_BYTES = 32
NONCE_BYTES = 16
MAX_KEY_SLOTS = 16

STARVATION_BOUND = 64
MAX_DEADLINE_CYCLES = 1 << 30
RESPONSE_CYCLES = 1_000_000
STALL_CYCLES = 1_000_000
WATCHDOG_CYCLES = 4_000_000
BOOT_CYCLES = 4_000_000
PAGE_FETCH_CYCLES = 100_000
POWER_UP_CYCLES = 50_000
MAX_THROTTLE = 256


class Feature(IntFlag):
    """Optional parts of the protocol. The other bits are kept for later ones."""

    TOKENS = 1 << 0
    COMMAND_BUFFERS = 1 << 1
    COMPUTE = 1 << 2
    CANCEL = 1 << 3
    COUNTERS = 1 << 4
    PRIORITIES = 1 << 5
    INT16 = 1 << 6
    TRACE = 1 << 7
    SUSPEND = 1 << 8
    ECC = 1 << 9
    THROTTLING = 1 << 10
    DDR_PRIORITY = 1 << 11
    NON_COHERENT = 1 << 12
    ELEMENTWISE = 1 << 13
    COMPRESSION = 1 << 14
    ENCRYPTION = 1 << 15
    VISION = 1 << 16
    AUDIO = 1 << 17


class Permission(IntFlag):
    READ = 1 << 0
    WRITE = 1 << 1
    EXECUTE = 1 << 2


class Status(IntEnum):
    """The result of a command or a mailbox request."""

    OK = 0x00

    STALE_EPOCH = 0x01
    STALE_GENERATION = 0x02
    BAD_OPCODE = 0x03
    FEATURE_DISABLED = 0x04
    BAD_LENGTH = 0x05
    RESERVED_BITS = 0x06
    BAD_ARGUMENT = 0x07
    BAD_HANDLE = 0x08
    NO_PERMISSION = 0x09
    MISALIGNED = 0x0A
    OUT_OF_RANGE = 0x0B
    OVERLAP = 0x0C
    LIMIT_EXCEEDED = 0x0D

    ENGINE_ERROR = 0x20
    ENGINE_TIMEOUT = 0x21
    DEPENDENCY_TIMEOUT = 0x22
    CANCELLED = 0x23
    QUARANTINED = 0x24

    ABI_MISMATCH = 0x40
    BAD_STATE = 0x41
    BUSY = 0x42
    NO_RESOURCES = 0x43

    # The host gives these to commands whose completion will never come.
    DEVICE_RESET = 0x80
    DISCARDED = 0x81


def next_nonzero(counter: int) -> int:
    """The 16-bit epoch or queue generation that follows. Both skip zero."""
    return counter % 0xFFFF + 1


def handle_epoch(handle: int) -> int:
    return handle >> 16

"""Generated from registers.rdl. Do not edit."""

from typing import Final

INFO_BASE: Final = 0x10000000
RESET_BASE: Final = 0x10001000
RESET_LINE: Final = 9
INTC_BASE: Final = 0x10002000
TIMER_BASE: Final = 0x10003000
TIMER_LINE: Final = 11
MAILBOX_BASE: Final = 0x10004000
MAILBOX_LINE: Final = 0
REMAP_BASE: Final = 0x10005000
IOMMU_BASE: Final = 0x10006000
CODE_DMA_BASE: Final = 0x10007000
DMA_BASE: Final = 0x10008000
DMA_STRIDE: Final = 0x100
DMA_LINE: Final = 16
CORE_BASE: Final = 0x10009000
CORE_STRIDE: Final = 0x100
CORE_LINE: Final = 24
VISION_BASE: Final = 0x10009800
VISION_LINE: Final = 13
AUDIO_BASE: Final = 0x10009900
AUDIO_LINE: Final = 14
KEYS_BASE: Final = 0x10009A00
CLOCK_BASE: Final = 0x1000A000
CLOCK_LINE: Final = 10
ARBITER_BASE: Final = 0x1000B000
POWER_BASE: Final = 0x1000C000
ECC_BASE: Final = 0x1000D000
ECC_LINE: Final = 12
CACHE_BASE: Final = 0x1000E000


class ChipInfoRegisters:
    ITCM_BYTES: Final = 0x00
    DTCM_BYTES: Final = 0x04
    TENSOR_BASE: Final = 0x08
    TENSOR_BYTES: Final = 0x0C
    DDR_BASE: Final = 0x10
    DDR_BYTES: Final = 0x14
    DMA_CHANNELS: Final = 0x18
    COMPUTE_CORES: Final = 0x1C
    VISION_UNITS: Final = 0x20
    AUDIO_UNITS: Final = 0x24
    DECODES: Final = 0x28
    KEY_SLOTS: Final = 0x2C


class ResetControllerRegisters:
    REQUEST: Final = 0x00
    REQUEST_WARM: Final = 0x1
    REQUEST_WARM_SHIFT: Final = 0
    REQUEST_COLD: Final = 0x2
    REQUEST_COLD_SHIFT: Final = 1
    REQUEST_RELEASE: Final = 0x4
    REQUEST_RELEASE_SHIFT: Final = 2
    STATUS: Final = 0x04
    STATUS_CAUSE: Final = 0x3
    STATUS_CAUSE_SHIFT: Final = 0
    STATUS_HELD: Final = 0x100
    STATUS_HELD_SHIFT: Final = 8
    ENGINE_RESET: Final = 0x08
    ENGINE_RESET_DMA: Final = 0xFF
    ENGINE_RESET_DMA_SHIFT: Final = 0
    ENGINE_RESET_CORE: Final = 0xFF00
    ENGINE_RESET_CORE_SHIFT: Final = 8
    ENGINE_RESET_CODE_DMA: Final = 0x10000
    ENGINE_RESET_CODE_DMA_SHIFT: Final = 16
    ENGINE_RESET_VISION: Final = 0x20000
    ENGINE_RESET_VISION_SHIFT: Final = 17
    ENGINE_RESET_AUDIO: Final = 0x40000
    ENGINE_RESET_AUDIO_SHIFT: Final = 18
    BARK_CYCLES: Final = 0x10
    BITE_CYCLES: Final = 0x14
    FEED: Final = 0x18


class InterruptControllerRegisters:
    PENDING: Final = 0x00
    ENABLE: Final = 0x04


class TimerRegisters:
    NOW: Final = 0x00
    ALARM: Final = 0x04


class MailboxRegisters:
    IMAGE_ADDRESS: Final = 0x00
    CONTROL_ADDRESS: Final = 0x04
    BOOT_EPOCH: Final = 0x08
    REQUEST: Final = 0x0C
    HOST_INTERRUPT: Final = 0x10
    SUBMITTED: Final = 0x40
    SUBMITTED_COUNT: Final = 8
    SUBMITTED_SEQUENCE: Final = 0xFFFF
    SUBMITTED_SEQUENCE_SHIFT: Final = 0
    SUBMITTED_EPOCH: Final = 0xFFFF0000
    SUBMITTED_EPOCH_SHIFT: Final = 16
    CONSUMED: Final = 0x80
    CONSUMED_COUNT: Final = 8
    CONSUMED_SEQUENCE: Final = 0xFFFF
    CONSUMED_SEQUENCE_SHIFT: Final = 0
    CONSUMED_EPOCH: Final = 0xFFFF0000
    CONSUMED_EPOCH_SHIFT: Final = 16


class RemapUnitRegisters:
    SLOT: Final = 0x00
    SLOT_COUNT: Final = 64
    SLOT_VALID: Final = 0x1
    SLOT_VALID_SHIFT: Final = 0
    SLOT_PAGE: Final = 0xFFFFF000
    SLOT_PAGE_SHIFT: Final = 12


class IommuRegisters:
    DEVICE_ADDRESS: Final = 0x00
    PHYSICAL_ADDRESS: Final = 0x04
    LENGTH_BYTES: Final = 0x08
    UPDATE: Final = 0x0C
    UPDATE_CONTEXT_ID: Final = 0xFF
    UPDATE_CONTEXT_ID_SHIFT: Final = 0
    UPDATE_READ: Final = 0x100
    UPDATE_READ_SHIFT: Final = 8
    UPDATE_WRITE: Final = 0x200
    UPDATE_WRITE_SHIFT: Final = 9
    FAULTS: Final = 0x10


class EngineRegisters:
    START: Final = 0x00
    STATE: Final = 0x04
    PROGRESS: Final = 0x08
    ABORT: Final = 0x0C


class KeyStoreRegisters:
    COMMIT: Final = 0x00
    ERASE: Final = 0x04
    LOADED: Final = 0x08
    KEY: Final = 0x20
    KEY_COUNT: Final = 8


class ClockUnitRegisters:
    MHZ: Final = 0x00
    THROTTLE: Final = 0x04
    ENGINE_NOW: Final = 0x08
    REFERENCE_LOW: Final = 0x0C
    REFERENCE_HIGH: Final = 0x10


class DdrArbiterRegisters:
    PRIORITY: Final = 0x00
    PRIORITY_COUNT: Final = 8
    PRIORITY_RANK: Final = 0x3
    PRIORITY_RANK_SHIFT: Final = 0


class PowerControllerRegisters:
    CONTROL: Final = 0x00
    CONTROL_RETAIN: Final = 0x1
    CONTROL_RETAIN_SHIFT: Final = 0
    CONTROL_ISOLATE: Final = 0x2
    CONTROL_ISOLATE_SHIFT: Final = 1
    CONTROL_OFF: Final = 0x4
    CONTROL_OFF_SHIFT: Final = 2
    STATUS: Final = 0x04
    STATUS_GOOD: Final = 0x1
    STATUS_GOOD_SHIFT: Final = 0


class EccUnitRegisters:
    CORRECTABLE: Final = 0x00
    UNCORRECTABLE: Final = 0x04
    FAILED_ENGINES: Final = 0x08
    FAILED_ADDRESS: Final = 0x0C
    SCRUB: Final = 0x10
    RENEW_ADDRESS: Final = 0x14
    RENEW_BYTES: Final = 0x18


class CacheUnitRegisters:
    COHERENT: Final = 0x00
    INVALIDATE: Final = 0x04
    HOST_ADDRESS: Final = 0x10
    HOST_CLEAN_BYTES: Final = 0x14
    HOST_INVALIDATE_BYTES: Final = 0x18
    HOST_CACHED_BYTES: Final = 0x1C
    HOST_UNCACHED_BYTES: Final = 0x20

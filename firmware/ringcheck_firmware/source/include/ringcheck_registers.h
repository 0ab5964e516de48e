// Generated from registers.rdl. Do not edit.
#ifndef RINGCHECK_REGISTERS_H
#define RINGCHECK_REGISTERS_H

#include <stddef.h>
#include <stdint.h>

// The sizes and counts of this chip.
struct rc_chip_info_registers {
    uint32_t itcm_bytes; // Size of instruction TCM.
    uint32_t dtcm_bytes; // Size of data TCM.
    uint32_t tensor_base; // Bus address of tensor TCM.
    uint32_t tensor_bytes; // Size of tensor TCM.
    uint32_t ddr_base; // Bus address of DDR.
    uint32_t ddr_bytes; // Size of DDR.
    uint32_t dma_channels; // Data mover channels for commands, 1 to 8.
    uint32_t compute_cores; // Compute cores, 1 to 8.
    uint32_t vision_units; // Vision units, 0 or 1.
    uint32_t audio_units; // Audio units, 0 or 1.
    uint32_t decodes; // 1 if the channels for commands can decode streams.
    uint32_t key_slots; // Slots in the key store, up to `MAX_KEY_SLOTS`; zero if there is none.
};
_Static_assert(offsetof(struct rc_chip_info_registers, itcm_bytes) == 0x00, "offset");
_Static_assert(offsetof(struct rc_chip_info_registers, dtcm_bytes) == 0x04, "offset");
_Static_assert(offsetof(struct rc_chip_info_registers, tensor_base) == 0x08, "offset");
_Static_assert(offsetof(struct rc_chip_info_registers, tensor_bytes) == 0x0c, "offset");
_Static_assert(offsetof(struct rc_chip_info_registers, ddr_base) == 0x10, "offset");
_Static_assert(offsetof(struct rc_chip_info_registers, ddr_bytes) == 0x14, "offset");
_Static_assert(offsetof(struct rc_chip_info_registers, dma_channels) == 0x18, "offset");
_Static_assert(offsetof(struct rc_chip_info_registers, compute_cores) == 0x1c, "offset");
_Static_assert(offsetof(struct rc_chip_info_registers, vision_units) == 0x20, "offset");
_Static_assert(offsetof(struct rc_chip_info_registers, audio_units) == 0x24, "offset");
_Static_assert(offsetof(struct rc_chip_info_registers, decodes) == 0x28, "offset");
_Static_assert(offsetof(struct rc_chip_info_registers, key_slots) == 0x2c, "offset");

// Resets and the watchdog. Its interrupt is the watchdog's bark.
struct rc_reset_controller_registers {
    uint32_t request; // Write 1 to one bit. A cold reset wins over a warm one, and both over a release.
    uint32_t status; // The latest reset.
    uint32_t engine_reset; // Write 1 to reset an engine at once. Its job is dropped, with no interrupt.
    uint32_t gap_0c[1];
    uint32_t bark_cycles; // Cycles from a feed to the bark; zero for none.
    uint32_t bite_cycles; // Cycles from a feed to the bite, a warm reset; zero for none.
    uint32_t feed; // Any write starts both counts afresh.
};
_Static_assert(offsetof(struct rc_reset_controller_registers, request) == 0x00, "offset");
#define RC_RESET_CONTROLLER_REQUEST_WARM 0x00000001u
#define RC_RESET_CONTROLLER_REQUEST_WARM_SHIFT 0
#define RC_RESET_CONTROLLER_REQUEST_COLD 0x00000002u
#define RC_RESET_CONTROLLER_REQUEST_COLD_SHIFT 1
#define RC_RESET_CONTROLLER_REQUEST_RELEASE 0x00000004u
#define RC_RESET_CONTROLLER_REQUEST_RELEASE_SHIFT 2
_Static_assert(offsetof(struct rc_reset_controller_registers, status) == 0x04, "offset");
#define RC_RESET_CONTROLLER_STATUS_CAUSE 0x00000003u
#define RC_RESET_CONTROLLER_STATUS_CAUSE_SHIFT 0
#define RC_RESET_CONTROLLER_STATUS_HELD 0x00000100u
#define RC_RESET_CONTROLLER_STATUS_HELD_SHIFT 8
_Static_assert(offsetof(struct rc_reset_controller_registers, engine_reset) == 0x08, "offset");
#define RC_RESET_CONTROLLER_ENGINE_RESET_DMA 0x000000ffu
#define RC_RESET_CONTROLLER_ENGINE_RESET_DMA_SHIFT 0
#define RC_RESET_CONTROLLER_ENGINE_RESET_CORE 0x0000ff00u
#define RC_RESET_CONTROLLER_ENGINE_RESET_CORE_SHIFT 8
#define RC_RESET_CONTROLLER_ENGINE_RESET_CODE_DMA 0x00010000u
#define RC_RESET_CONTROLLER_ENGINE_RESET_CODE_DMA_SHIFT 16
#define RC_RESET_CONTROLLER_ENGINE_RESET_VISION 0x00020000u
#define RC_RESET_CONTROLLER_ENGINE_RESET_VISION_SHIFT 17
#define RC_RESET_CONTROLLER_ENGINE_RESET_AUDIO 0x00040000u
#define RC_RESET_CONTROLLER_ENGINE_RESET_AUDIO_SHIFT 18
_Static_assert(offsetof(struct rc_reset_controller_registers, bark_cycles) == 0x10, "offset");
_Static_assert(offsetof(struct rc_reset_controller_registers, bite_cycles) == 0x14, "offset");
_Static_assert(offsetof(struct rc_reset_controller_registers, feed) == 0x18, "offset");

// Latches 32 lines. It holds the machine external interrupt while PENDING & ENABLE is not zero.
struct rc_interrupt_controller_registers {
    uint32_t pending; // A bit for each line that has pulsed. Write 1 to clear it.
    uint32_t enable; // A bit for each line that may interrupt.
};
_Static_assert(offsetof(struct rc_interrupt_controller_registers, pending) == 0x00, "offset");
_Static_assert(offsetof(struct rc_interrupt_controller_registers, enable) == 0x04, "offset");

// Counts cycles, and raises the machine timer interrupt.
struct rc_timer_registers {
    uint32_t now; // Cycles, modulo 2 to the 32nd. No reset changes it. A write sets it, pulses the timer's line, and moves no alarm.
    uint32_t alarm; // A write lowers the interrupt, and raises it again after this many cycles; zero for never.
};
_Static_assert(offsetof(struct rc_timer_registers, now) == 0x00, "offset");
_Static_assert(offsetof(struct rc_timer_registers, alarm) == 0x04, "offset");

// Boot values, doorbells and the host interrupt. Queue n pulses line n, and a request `REQUEST_LINE`.
struct rc_mailbox_registers {
    uint32_t image_address; // Of the whole image, in DDR.
    uint32_t control_address; // Of the control block, in DDR.
    uint32_t boot_epoch; // The epoch that follows a cold reset.
    uint32_t request; // Any write pulses `REQUEST_LINE`.
    uint32_t host_interrupt; // The controller writes 1 to raise the host interrupt, and the host 0 to lower it.
    uint32_t gap_14[11];
    uint32_t submitted[8]; // The sequence number after the last descriptor. A write pulses the queue's line.
    uint32_t gap_60[8];
    uint32_t consumed[8]; // The sequence number after the last completion read. A write pulses the queue's line.
};
_Static_assert(offsetof(struct rc_mailbox_registers, image_address) == 0x00, "offset");
_Static_assert(offsetof(struct rc_mailbox_registers, control_address) == 0x04, "offset");
_Static_assert(offsetof(struct rc_mailbox_registers, boot_epoch) == 0x08, "offset");
_Static_assert(offsetof(struct rc_mailbox_registers, request) == 0x0c, "offset");
_Static_assert(offsetof(struct rc_mailbox_registers, host_interrupt) == 0x10, "offset");
_Static_assert(offsetof(struct rc_mailbox_registers, submitted) == 0x40, "offset");
#define RC_MAILBOX_SUBMITTED_SEQUENCE 0x0000ffffu
#define RC_MAILBOX_SUBMITTED_SEQUENCE_SHIFT 0
#define RC_MAILBOX_SUBMITTED_EPOCH 0xffff0000u
#define RC_MAILBOX_SUBMITTED_EPOCH_SHIFT 16
_Static_assert(offsetof(struct rc_mailbox_registers, consumed) == 0x80, "offset");
#define RC_MAILBOX_CONSUMED_SEQUENCE 0x0000ffffu
#define RC_MAILBOX_CONSUMED_SEQUENCE_SHIFT 0
#define RC_MAILBOX_CONSUMED_EPOCH 0xffff0000u
#define RC_MAILBOX_CONSUMED_EPOCH_SHIFT 16

// Points pages of the code window at slots. Slot n is the nth 4 KiB of instruction TCM.
struct rc_remap_unit_registers {
    uint32_t slot[64]; // What each slot shows. If two show one page, the lower slot wins.
};
_Static_assert(offsetof(struct rc_remap_unit_registers, slot) == 0x00, "offset");
#define RC_REMAP_UNIT_SLOT_VALID 0x00000001u
#define RC_REMAP_UNIT_SLOT_VALID_SHIFT 0
#define RC_REMAP_UNIT_SLOT_PAGE 0xfffff000u
#define RC_REMAP_UNIT_SLOT_PAGE_SHIFT 12

// Translates the data mover's DDR addresses, by context. The host programs it.
struct rc_iommu_registers {
    uint32_t device_address; // Where a mapping starts for the data mover.
    uint32_t physical_address; // Where it starts in DDR.
    uint32_t length_bytes; // Its size.
    uint32_t update; // Removes the context's mapping that starts at DEVICE_ADDRESS, then adds one unless both permissions are 0.
    uint32_t faults; // How many jobs it has refused.
};
_Static_assert(offsetof(struct rc_iommu_registers, device_address) == 0x00, "offset");
_Static_assert(offsetof(struct rc_iommu_registers, physical_address) == 0x04, "offset");
_Static_assert(offsetof(struct rc_iommu_registers, length_bytes) == 0x08, "offset");
_Static_assert(offsetof(struct rc_iommu_registers, update) == 0x0c, "offset");
#define RC_IOMMU_UPDATE_CONTEXT_ID 0x000000ffu
#define RC_IOMMU_UPDATE_CONTEXT_ID_SHIFT 0
#define RC_IOMMU_UPDATE_READ 0x00000100u
#define RC_IOMMU_UPDATE_READ_SHIFT 8
#define RC_IOMMU_UPDATE_WRITE 0x00000200u
#define RC_IOMMU_UPDATE_WRITE_SHIFT 9
_Static_assert(offsetof(struct rc_iommu_registers, faults) == 0x10, "offset");

// A data mover channel, a compute core, or the vision or audio unit. Engine n has the nth line from the first, and pulses it when a job is DONE or in ERROR.
struct rc_engine_registers {
    uint32_t start; // Write the address of a job record in data TCM: the engine copies it and starts. Ignored while BUSY.
    uint32_t state; // An `EngineState`.
    uint32_t progress; // Changes at least every 10,000 cycles while a job advances, from any starting value.
    uint32_t abort; // Any write stops the job within 64 cycles, with no interrupt. A hung engine ignores it.
};
_Static_assert(offsetof(struct rc_engine_registers, start) == 0x00, "offset");
_Static_assert(offsetof(struct rc_engine_registers, state) == 0x04, "offset");
_Static_assert(offsetof(struct rc_engine_registers, progress) == 0x08, "offset");
_Static_assert(offsetof(struct rc_engine_registers, abort) == 0x0c, "offset");

// Holds the keys of DECRYPT jobs. Nothing can read a key back.
struct rc_key_store_registers {
    uint32_t commit; // Write a slot's number to move KEY into it. KEY becomes zero.
    uint32_t erase; // Write 1 to a slot's bit to empty it.
    uint32_t loaded; // A bit for each slot that holds a key.
    uint32_t gap_0c[5];
    uint32_t key[8]; // The next key, which the host writes. It reads as zero, and every reset clears it.
};
_Static_assert(offsetof(struct rc_key_store_registers, commit) == 0x00, "offset");
_Static_assert(offsetof(struct rc_key_store_registers, erase) == 0x04, "offset");
_Static_assert(offsetof(struct rc_key_store_registers, loaded) == 0x08, "offset");
_Static_assert(offsetof(struct rc_key_store_registers, key) == 0x20, "offset");

// Shows the clock that the rest of the SoC gives the chip. It pulses its line when MHZ or THROTTLE changes.
struct rc_clock_unit_registers {
    uint32_t mhz; // The frequency of the chip's clock, 1 to 65,535.
    uint32_t throttle; // The engines for commands get one cycle in this many, 1 to `MAX_THROTTLE`.
    uint32_t engine_now; // The cycles that those engines have got, modulo 2 to the 32nd.
    uint32_t reference_low; // The low half of a count of nanoseconds, which the host shares. A read latches the high half.
    uint32_t reference_high; // The latched high half.
};
_Static_assert(offsetof(struct rc_clock_unit_registers, mhz) == 0x00, "offset");
_Static_assert(offsetof(struct rc_clock_unit_registers, throttle) == 0x04, "offset");
_Static_assert(offsetof(struct rc_clock_unit_registers, engine_now) == 0x08, "offset");
_Static_assert(offsetof(struct rc_clock_unit_registers, reference_low) == 0x0c, "offset");
_Static_assert(offsetof(struct rc_clock_unit_registers, reference_high) == 0x10, "offset");

// Shares DDR's bandwidth between the data mover and the rest of the SoC.
struct rc_ddr_arbiter_registers {
    uint32_t priority[8]; // For each channel. It counts from the channel's next START.
};
_Static_assert(offsetof(struct rc_ddr_arbiter_registers, priority) == 0x00, "offset");
#define RC_DDR_ARBITER_PRIORITY_RANK 0x00000003u
#define RC_DDR_ARBITER_PRIORITY_RANK_SHIFT 0

// Gates the power of the engines for commands and of tensor TCM.
struct rc_power_controller_registers {
    uint32_t control; // A write changes one bit. They are set from the lowest up, and cleared from the highest down.
    uint32_t status; // The state of the supply.
};
_Static_assert(offsetof(struct rc_power_controller_registers, control) == 0x00, "offset");
#define RC_POWER_CONTROLLER_CONTROL_RETAIN 0x00000001u
#define RC_POWER_CONTROLLER_CONTROL_RETAIN_SHIFT 0
#define RC_POWER_CONTROLLER_CONTROL_ISOLATE 0x00000002u
#define RC_POWER_CONTROLLER_CONTROL_ISOLATE_SHIFT 1
#define RC_POWER_CONTROLLER_CONTROL_OFF 0x00000004u
#define RC_POWER_CONTROLLER_CONTROL_OFF_SHIFT 2
_Static_assert(offsetof(struct rc_power_controller_registers, status) == 0x04, "offset");
#define RC_POWER_CONTROLLER_STATUS_GOOD 0x00000001u
#define RC_POWER_CONTROLLER_STATUS_GOOD_SHIFT 0

// Finds flipped bits in tensor TCM and in mapped slots, and pulses its line for each error.
struct rc_ecc_unit_registers {
    uint32_t correctable; // How many correctable errors there have been.
    uint32_t uncorrectable; // How many uncorrectable errors there have been.
    uint32_t failed_engines; // The engines whose latest job failed on a corrupted byte, with the bits of ENGINE_RESET.
    uint32_t failed_address; // The corrupted byte on which a job last failed.
    uint32_t scrub; // Any write repairs every correctable error.
    uint32_t renew_address; // Where the next renewal starts.
    uint32_t renew_bytes; // A write takes this many bytes of tensor TCM, as they stand, to be right.
};
_Static_assert(offsetof(struct rc_ecc_unit_registers, correctable) == 0x00, "offset");
_Static_assert(offsetof(struct rc_ecc_unit_registers, uncorrectable) == 0x04, "offset");
_Static_assert(offsetof(struct rc_ecc_unit_registers, failed_engines) == 0x08, "offset");
_Static_assert(offsetof(struct rc_ecc_unit_registers, failed_address) == 0x0c, "offset");
_Static_assert(offsetof(struct rc_ecc_unit_registers, scrub) == 0x10, "offset");
_Static_assert(offsetof(struct rc_ecc_unit_registers, renew_address) == 0x14, "offset");
_Static_assert(offsetof(struct rc_ecc_unit_registers, renew_bytes) == 0x18, "offset");

// The two caches in front of DDR: the host's, and that of the channels for commands.
struct rc_cache_unit_registers {
    uint32_t coherent; // 1 if hardware keeps both right. It changes only at a reset.
    uint32_t invalidate; // Any write empties the channels' cache.
    uint32_t gap_08[2];
    uint32_t host_address; // Where the next of the host's operations starts.
    uint32_t host_clean_bytes; // A write sends what the host has written in this many bytes to DDR.
    uint32_t host_invalidate_bytes; // A write makes the host's cache forget this many bytes, cleaned or not.
    uint32_t host_cached_bytes; // A write makes this many bytes cacheable for the host.
    uint32_t host_uncached_bytes; // A write makes this many bytes uncached again, as all DDR is at first, and forgets them.
};
_Static_assert(offsetof(struct rc_cache_unit_registers, coherent) == 0x00, "offset");
_Static_assert(offsetof(struct rc_cache_unit_registers, invalidate) == 0x04, "offset");
_Static_assert(offsetof(struct rc_cache_unit_registers, host_address) == 0x10, "offset");
_Static_assert(offsetof(struct rc_cache_unit_registers, host_clean_bytes) == 0x14, "offset");
_Static_assert(offsetof(struct rc_cache_unit_registers, host_invalidate_bytes) == 0x18, "offset");
_Static_assert(offsetof(struct rc_cache_unit_registers, host_cached_bytes) == 0x1c, "offset");
_Static_assert(offsetof(struct rc_cache_unit_registers, host_uncached_bytes) == 0x20, "offset");

#define RC_INFO ((volatile struct rc_chip_info_registers *)0x10000000u)
#define RC_RESET ((volatile struct rc_reset_controller_registers *)0x10001000u)
#define RC_RESET_LINE 9
#define RC_INTC ((volatile struct rc_interrupt_controller_registers *)0x10002000u)
#define RC_TIMER ((volatile struct rc_timer_registers *)0x10003000u)
#define RC_TIMER_LINE 11
#define RC_MAILBOX ((volatile struct rc_mailbox_registers *)0x10004000u)
#define RC_MAILBOX_LINE 0
#define RC_REMAP ((volatile struct rc_remap_unit_registers *)0x10005000u)
#define RC_IOMMU ((volatile struct rc_iommu_registers *)0x10006000u)
#define RC_CODE_DMA ((volatile struct rc_engine_registers *)0x10007000u)
#define RC_DMA(index) ((volatile struct rc_engine_registers *)(0x10008000u + 0x100u * (index)))
#define RC_DMA_LINE 16
#define RC_CORE(index) ((volatile struct rc_engine_registers *)(0x10009000u + 0x100u * (index)))
#define RC_CORE_LINE 24
#define RC_VISION ((volatile struct rc_engine_registers *)0x10009800u)
#define RC_VISION_LINE 13
#define RC_AUDIO ((volatile struct rc_engine_registers *)0x10009900u)
#define RC_AUDIO_LINE 14
#define RC_KEYS ((volatile struct rc_key_store_registers *)0x10009a00u)
#define RC_CLOCK ((volatile struct rc_clock_unit_registers *)0x1000a000u)
#define RC_CLOCK_LINE 10
#define RC_ARBITER ((volatile struct rc_ddr_arbiter_registers *)0x1000b000u)
#define RC_POWER ((volatile struct rc_power_controller_registers *)0x1000c000u)
#define RC_ECC ((volatile struct rc_ecc_unit_registers *)0x1000d000u)
#define RC_ECC_LINE 12
#define RC_CACHE ((volatile struct rc_cache_unit_registers *)0x1000e000u)
#endif

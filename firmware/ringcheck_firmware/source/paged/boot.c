#include "device.h"
#include "engine.h"
#include "fault.h"
#include "soc.h"

static const char *const reset_names[] = {
    [RC_RESET_CAUSE_COLD] = "a cold reset",
    [RC_RESET_CAUSE_WARM_REQUEST] = "a warm reset",
    [RC_RESET_CAUSE_WATCHDOG] = "the watchdog's bite",
};

static _Noreturn void escalate_stuck_engine(uint32_t number) {
    volatile struct rc_fault_record *record = &device.control->status.fault;
    if (record->cause != RC_FAULT_CAUSE_ENGINE_STUCK || record->epoch != retention.epoch ||
        record->detail != number) {
        fault_reset(RC_FAULT_CAUSE_ENGINE_STUCK, RC_RECOVERY_ACTION_COLD_RESET, NULL, number);
    }
    // The warm reset was for this engine, and its record still names the guilty command.
    struct queue guilty = {
        .context_id = record->context_id,
        .index = record->queue,
        .sequence = record->sequence,
        .descriptor = record->descriptor,
    };
    fault_reset(RC_FAULT_CAUSE_ENGINE_STUCK, RC_RECOVERY_ACTION_COLD_RESET, &guilty, number);
}

// A warm reset leaves the engines running the last epoch's jobs.
static void reset_engines(uint32_t channels, uint32_t cores) {
    engines_present = ((1u << channels) - 1) | ((1u << cores) - 1) << FIRST_CORE;
    engines_present |= RC_INFO->vision_units * VISION_ENGINE | RC_INFO->audio_units * AUDIO_ENGINE;
    RC_RESET->engine_reset = engines_present;
    for (uint32_t number = 0; number < ENGINE_LIMIT; number++) {
        if (engines_present >> number & 1 &&
            engine_registers(number)->state == RC_ENGINE_STATE_BUSY) {
            escalate_stuck_engine(number);
        }
    }
}

static void show_fresh_status(enum rc_reset_cause cause, uint32_t channels, uint32_t cores) {
    volatile struct rc_status_page *status = &device.control->status;
    bool has_vision = engines_present & VISION_ENGINE;
    bool has_audio = engines_present & AUDIO_ENGINE;
    device.offered_features =
        OFFERED_FEATURES | has_vision * RC_FEATURE_VISION | has_audio * RC_FEATURE_AUDIO;
    if (RC_INFO->decodes) {
        device.key_slots = RC_INFO->key_slots;
        device.offered_features |=
            RC_FEATURE_COMPRESSION | (device.key_slots != 0) * RC_FEATURE_ENCRYPTION;
    }
    const struct rc_capabilities capabilities = {
        .features = device.offered_features,
        .tensor_bytes = device.tensor_bytes,
        .max_contexts = CONTEXT_LIMIT,
        .max_queues = RC_MAX_QUEUES,
        .max_buffers = BUFFER_LIMIT,
        .max_tokens = TOKEN_LIMIT,
        .dma_channels = (uint16_t)channels,
        .compute_cores = (uint16_t)cores,
        .vision_units = has_vision,
        .audio_units = has_audio,
        .key_slots = device.key_slots,
    };
    status->magic = RC_STATUS_MAGIC;
    status->abi_major = RC_ABI_MAJOR;
    status->abi_minor = RC_ABI_MINOR;
    status->reset_cause = cause;
    status->scheduler_state = RC_SCHEDULER_STATE_IDLE;
    status->busy_dma_channels = 0;
    status->busy_compute_cores = 0;
    status->busy_vision_units = 0;
    status->busy_audio_units = 0;
    status->free_tensor_bytes = device.tensor_bytes;
    status->stale_doorbells = 0;
    copy_words(&status->capabilities, &capabilities, sizeof capabilities);
    memset((void *)status->queues, 0, sizeof status->queues);
}

void boot_announce(void) {
    enum rc_reset_cause cause = RC_RESET->status & RC_RESET_CONTROLLER_STATUS_CAUSE;
    uint32_t channels = RC_INFO->dma_channels;
    uint32_t cores = RC_INFO->compute_cores;
    device.ddr_base = RC_INFO->ddr_base;
    device.ddr_bytes = RC_INFO->ddr_bytes;
    device.tensor_base = RC_INFO->tensor_base;
    device.tensor_bytes = RC_INFO->tensor_bytes;
    device.is_coherent = RC_CACHE->coherent;

    if (cause == RC_RESET_CAUSE_WATCHDOG) {
        fault_record(RC_FAULT_CAUSE_WATCHDOG, RC_RECOVERY_ACTION_WARM_RESET, NULL, RC_STATUS_OK, 0);
    }
    reset_engines(channels, cores);
    // A warm reset leaves the power gate as it was.
    if (RC_POWER->control != 0) {
        soc_power_up();
    }
    show_fresh_status(cause, channels, cores);
    // It leaves the keys too.
    if (device.key_slots != 0) {
        RC_KEYS->erase = UINT32_MAX;
    }

    // Retained first: a reset in between then skips an epoch, and never repeats one.
    retention.epoch = retention.epoch != 0 ? next_nonzero(retention.epoch) : RC_MAILBOX->boot_epoch;
    log_line("epoch %u, after %s", (unsigned)retention.epoch, reset_names[cause]);
    cpu_fence();
    device.control->status.epoch = (uint16_t)retention.epoch;
    device_interrupt_host();
}

#include "fault.h"

#include "device.h"
#include "trace.h"

static const char *const cause_names[] = {
    [RC_FAULT_CAUSE_COMMAND_REFUSED] = "command refused",
    [RC_FAULT_CAUSE_BAD_DOORBELL] = "bad doorbell",
    [RC_FAULT_CAUSE_ENGINE_ERROR] = "engine error",
    [RC_FAULT_CAUSE_ENGINE_TIMEOUT] = "engine timed out",
    [RC_FAULT_CAUSE_DEPENDENCY_TIMEOUT] = "token wait timed out",
    [RC_FAULT_CAUSE_ENGINE_STUCK] = "engine stuck",
    [RC_FAULT_CAUSE_WATCHDOG] = "watchdog",
    [RC_FAULT_CAUSE_PAGE_CORRUPT] = "page failed its CRC",
    [RC_FAULT_CAUSE_PAGE_FETCH_FAILED] = "page not fetched",
    [RC_FAULT_CAUSE_FIRMWARE_TRAP] = "unexpected trap",
    [RC_FAULT_CAUSE_MEMORY_ERROR] = "memory error",
};

static const char *const action_names[] = {
    [RC_RECOVERY_ACTION_QUARANTINE_QUEUE] = "queue quarantined",
    [RC_RECOVERY_ACTION_RESET_ENGINE] = "engine reset, queue quarantined",
    [RC_RECOVERY_ACTION_WARM_RESET] = "warm reset",
    [RC_RECOVERY_ACTION_COLD_RESET] = "cold reset",
};

void fault_record(enum rc_fault_cause cause, enum rc_recovery_action action, struct queue *guilty,
                  enum rc_status status, uint32_t detail) {
    static const struct rc_descriptor no_descriptor;
    volatile struct rc_fault_record *record = &device.control->status.fault;
    // A bad doorbell is the queue's fault, not that of the command it happens to have in hand.
    bool blames_command = guilty != NULL && cause != RC_FAULT_CAUSE_BAD_DOORBELL;
    record->cause = cause;
    record->action = action;
    record->context_id = guilty != NULL ? guilty->context_id : 0;
    record->queue = guilty != NULL ? guilty->index : RC_NO_QUEUE;
    record->epoch = (uint16_t)retention.epoch;
    record->sequence = blames_command ? guilty->sequence : 0;
    record->status = status;
    record->detail = detail;
    copy_words(&record->descriptor, blames_command ? &guilty->descriptor : &no_descriptor,
               sizeof no_descriptor);
    cpu_fence();
    record->count++;
    // A host can be refused without end, which would push all else out of the log.
    if (action != RC_RECOVERY_ACTION_FAIL_COMMAND) {
        trace_event(RC_TRACE_KIND_FAULT, guilty, cause, action);
        log_line("%s (0x%x): %s", cause_names[cause], (unsigned)detail, action_names[action]);
    }
}

void fault_reset(enum rc_fault_cause cause, enum rc_recovery_action action, struct queue *guilty,
                 uint32_t detail) {
    cpu_mask_interrupts();
    fault_record(cause, action, guilty, RC_STATUS_OK, detail);
    cpu_fence();
    for (;;) {
        RC_RESET->request = action == RC_RECOVERY_ACTION_COLD_RESET
                                ? RC_RESET_CONTROLLER_REQUEST_COLD
                                : RC_RESET_CONTROLLER_REQUEST_WARM;
    }
}

#include "device.h"
#include "engine.h"
#include "fault.h"

#define ABORT_CYCLES 64

static bool is_busy(uint32_t number) {
    return engine_registers(number)->state == RC_ENGINE_STATE_BUSY;
}

bool recovery_stop_jobs(struct queue *queue) {
    bool has_reset_engine = false;
    for (uint32_t number = 0; queue->work.engines != 0; number++) {
        if ((queue->work.engines >> number & 1) == 0) {
            continue;
        }
        engine_registers(number)->abort = 1;
        cpu_delay(ABORT_CYCLES);
        if (is_busy(number)) {
            RC_RESET->engine_reset = 1u << number;
            has_reset_engine = true;
            if (is_busy(number)) {
                fault_reset(RC_FAULT_CAUSE_ENGINE_STUCK, RC_RECOVERY_ACTION_WARM_RESET, queue,
                            number);
            }
        }
        engine_release(number);
    }
    return has_reset_engine;
}

static void quarantine(struct queue *queue) {
    queue->state = RC_QUEUE_STATE_QUARANTINED;
    device.control->status.queues[queue->index].state = RC_QUEUE_STATE_QUARANTINED;
}

void recovery_fail_command(struct queue *queue, enum rc_status status, enum rc_fault_cause cause,
                           uint32_t detail) {
    device.control->status.scheduler_state = RC_SCHEDULER_STATE_RECOVERING;
    enum rc_recovery_action action = recovery_stop_jobs(queue)
                                         ? RC_RECOVERY_ACTION_RESET_ENGINE
                                         : RC_RECOVERY_ACTION_QUARANTINE_QUEUE;
    quarantine(queue);
    fault_record(cause, action, queue, status, detail);
    ring_complete(queue, status);
}

void recovery_fail_job(struct queue *queue, uint32_t number) {
    if (RC_ECC->failed_engines >> number & 1) {
        recovery_fail_command(queue, RC_STATUS_ENGINE_ERROR, RC_FAULT_CAUSE_MEMORY_ERROR,
                              RC_ECC->failed_address);
    } else {
        recovery_fail_command(queue, RC_STATUS_ENGINE_ERROR, RC_FAULT_CAUSE_ENGINE_ERROR, number);
    }
}

void recovery_refuse_doorbell(struct queue *queue, uint32_t doorbell) {
    quarantine(queue);
    fault_record(RC_FAULT_CAUSE_BAD_DOORBELL, RC_RECOVERY_ACTION_QUARANTINE_QUEUE, queue,
                 RC_STATUS_OK, doorbell);
}

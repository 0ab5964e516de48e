#include "engine.h"

#include "fault.h"

struct engine engines[ENGINE_LIMIT];
uint32_t engines_present;
uint32_t engines_busy;

void engine_start(struct queue *queue, uint32_t kind) {
    uint32_t number = 0;
    while ((engines_free(kind) >> number & 1) == 0) {
        number++;
    }
    queue->job.tag = (struct rc_job){
        .context_id = queue->context_id,
        .queue = queue->index,
        .sequence = queue->sequence,
        .correlation_id = queue->descriptor.correlation_id,
    };
    cpu_fence();
    engine_registers(number)->start = (uint32_t)&queue->job;
    engines[number] = (struct engine){.queue = queue, .watched_since = RC_TIMER->now};
    engines_busy |= 1u << number;
    queue->work.engines |= 1u << number;
}

bool engine_collect(uint32_t number) {
    struct queue *queue = engines[number].queue;
    uint32_t state = engine_registers(number)->state;
    if (state == RC_ENGINE_STATE_BUSY) {
        return false;
    }
    engine_release(number);
    if (state != RC_ENGINE_STATE_DONE) {
        recovery_fail_command(queue, RC_STATUS_ENGINE_ERROR, RC_FAULT_CAUSE_ENGINE_ERROR, number);
    }
    return true;
}

void engine_release(uint32_t number) {
    engines[number].queue->work.engines &= ~(1u << number);
    engines_busy &= ~(1u << number);
}

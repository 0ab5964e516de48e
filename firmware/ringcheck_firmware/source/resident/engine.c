#include "engine.h"

#include "device.h"
#include "fault.h"
#include "trace.h"

struct engine engines[ENGINE_LIMIT];
uint32_t engines_present;
uint32_t engines_busy;

// As the arbiter has them: a reset zeros both.
static uint8_t channel_priorities[FIRST_CORE];

static void prepare_channel(uint32_t number, const struct queue *queue) {
    if (channel_priorities[number] != queue->priority) {
        RC_ARBITER->priority[number] = channel_priorities[number] = queue->priority;
    }
    // For each job, since a call may have waited for a token while the host wrote.
    if (!device.is_coherent && queue->job.dma.source_space == RC_ADDRESS_SPACE_IOMMU) {
        RC_CACHE->invalidate = 1;
    }
}

void engine_start(struct queue *queue, uint32_t kind) {
    uint32_t number = 0;
    while ((engines_free(kind) >> number & 1) == 0) {
        number++;
    }
    if (kind == DMA_ENGINES) {
        prepare_channel(number, queue);
    } else if (kind != CORE_ENGINES && !device.is_coherent) {
        RC_CACHE->invalidate = 1; // The units read through the channels' cache.
    }
    queue->job.tag = (struct rc_job){
        .context_id = queue->context_id,
        .queue = queue->index,
        .sequence = queue->sequence,
        .correlation_id = queue->descriptor.correlation_id,
    };
    cpu_fence();
    engine_registers(number)->start = (uint32_t)&queue->job;
    engines[number] = (struct engine){.queue = queue, .watched_since = RC_CLOCK->engine_now};
    engines_busy |= 1u << number;
    queue->work.engines |= 1u << number;
    trace_event(RC_TRACE_KIND_JOB_STARTED, queue, number, queue->work.records);
}

bool engine_collect(uint32_t number) {
    struct queue *queue = engines[number].queue;
    uint32_t state = engine_registers(number)->state;
    if (state == RC_ENGINE_STATE_BUSY) {
        return false;
    }
    engine_release(number);
    if (state != RC_ENGINE_STATE_DONE) {
        recovery_fail_job(queue, number);
    }
    return true;
}

void engine_release(uint32_t number) {
    engines[number].queue->work.engines &= ~(1u << number);
    engines_busy &= ~(1u << number);
    trace_event(RC_TRACE_KIND_JOB_ENDED, engines[number].queue, number, 0);
}
